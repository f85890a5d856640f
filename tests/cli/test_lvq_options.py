import subprocess
import sys

import pytest

from tests.assertions import assert_diagnostic, raises_input_error
from voisin import load
from voisin.cli.options.lvq import LVQOptions

TRAINING_OPTIONS = ("--training", "examples/penguins.tab")


@pytest.mark.parametrize(
    ("text", "expected"),
    [("4", 4), ("sick=6, well = 2,", {"sick": 6, "well": 2}), ("<=50K=2,a, b=1", {"<=50K": 2, "a, b": 1})],
)
def test_prototypes_option_parses_integer_or_per_class_counts(text, expected):
    assert LVQOptions(prototypes=text).to_settings("glvq").prototypes_per_class == expected


@pytest.mark.parametrize("text", ["", "many", "2.5", "-1", "a=1,b"])
def test_prototypes_option_rejects_malformed_counts(text):
    with raises_input_error("invalid_prototypes_option", value=text):
        LVQOptions(prototypes=text).to_settings("glvq")


def test_fit_applies_lvq_options(run_command, tmp_path):
    options = ("--prototypes", "Adelie=1,Chinstrap=2,Gentoo=4", "--epochs", 6, "--learning-rate", 0.01)
    run_command("fit", "lvq3", *TRAINING_OPTIONS, "--model", tmp_path / "m", *options)
    model = load(tmp_path / "m")
    assert len(model.prototypes_) == 7
    assert len(model.history_) == 6
    assert model.learning_rate == 0.01


def test_fit_lvq_rejects_regression_target(run_command, tmp_path):
    result = run_command(
        "fit", "glvq", *TRAINING_OPTIONS, "--target", "body_mass_g", "--model", tmp_path / "m", exit_code=2
    )
    assert_diagnostic(result.error, "regression_unsupported", column_name="body_mass_g")


def test_lvq_model_module_imports_no_training_code_or_optional_libraries():
    script = "import sys, voisin.lvq.model; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"sklearn", "scipy.optimize", "pandas", "voisin.lvq.rules"} & set(imported_modules)
