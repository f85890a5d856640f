import ast
import importlib
from pathlib import Path

import pytest

import voisin
from voisin.jit.source_digest import hash_reachable_sources

PACKAGE_DIRECTORY = Path(voisin.__file__).parent
PATHS_BY_MODULE = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}


def test_digest_includes_every_import_found_by_ast():
    for module, path in PATHS_BY_MODULE.items():
        imported_modules = {module}
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                imported_modules |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                imported_modules |= {alias.name for alias in node.names}
        assert imported_modules & PATHS_BY_MODULE.keys() <= hash_reachable_sources(module).keys()


def test_rule_digest_includes_training_loop_but_not_cli_or_report():
    source_digests = hash_reachable_sources("voisin.lvq.rules.glvq")
    assert "voisin.lvq.training_loop" in source_digests
    assert not [name for name in source_digests if name.startswith(("voisin.cli", "voisin.report"))]


@pytest.mark.parametrize(
    ("package", "statement"),
    [
        ("relative", "from . import b"),
        ("relative_name", "from .b import x"),
        ("aliased", "import os, aliased.b as c"),
        ("wrapped", "from wrapped import (\n    x,  # (comment)\n    b,\n)"),
        ("continued", "from continued import x, \\\n    b"),
        ("indented", "def f():\n    from indented.b import x"),
    ],
)
def test_digest_follows_all_import_forms(tmp_path, monkeypatch, package, statement):
    (tmp_path / package).mkdir()
    for name, source in {"__init__": "", "a": statement, "b": "", "c": ""}.items():
        (tmp_path / package / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module(package)
    assert hash_reachable_sources(f"{package}.a").keys() - {package} == {f"{package}.a", f"{package}.b"}
