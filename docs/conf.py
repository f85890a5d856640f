"""The Sphinx configuration of the documentation site."""

import voisin

project = "Voisin"
release = voisin.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 4
default_role = "literal"

autodoc_typehints = "none"
autodoc_member_order = "groupwise"
numpydoc_show_class_members = False
# Each parameter is documented, in the order of the signature and with a type; results and examples exist.
numpydoc_validation_checks = {"GL08", "PR01", "PR02", "PR03", "PR04", "PR07", "RT01", "RT03", "EX01"}
numpydoc_validation_exclude = {r"\.(InputError|Notice|Table|EvaluationResult|StudyResult)$"}
smartquotes = False
