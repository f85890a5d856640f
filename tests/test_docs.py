"""Tests of the manual: its examples, its links and the completeness of its reference page."""

import doctest
import inspect
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from typer.main import get_command

import voisin
from voisin.cli.app import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
DOCTEST_MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted((ROOT / "src").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def extract_examples(page):
    """Return the language and the code of each example, except for installation commands."""
    blocks = CODE_BLOCK_PATTERN.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for language, code in blocks if "-m venv" not in code]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """A copy of the example tables, as the working directory."""
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.skipif(not shutil.which("bash"), reason="the examples require a Unix shell")
@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
def test_manual_examples_run(page, example_directory, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    namespace = {"__name__": "example"}
    for language, code in extract_examples(page):
        if language == "python":
            exec(code, namespace)
        else:
            result = subprocess.run(["bash", "-eo", "pipefail", "-c", code], capture_output=True, text=True)
            assert result.returncode == 0, f"{code}\n{result.stderr}"


def test_tutorial_matches_explain_output(run_command, example_directory):
    run_command("fit", "knn", "--training", "penguins.tab", "--model", "m.voisin", "--carry", "year")
    output = run_command("explain", "--model", "m.voisin", "--sample", "new-penguins.tsv", "--row", 11).stdout
    assert output
    assert output in (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_docstring_examples_pass(module_name, example_directory):
    module = import_module(module_name)
    source = inspect.getsource(module)
    result = doctest.testmod(module)
    assert result.failed == 0
    assert result.attempted == source.count(">>> ")
    assert "+SKIP" not in source


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            assert anchor in list_anchors(target)


def test_reference_lists_all_options_and_parameters():
    documented_names = set(
        re.findall(r"[-\w]+", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8"))
    )
    expected_names = set(voisin.__all__)
    for command in get_command(build_app()).commands.values():
        options = [parameter for parameter in command.params if parameter.opts[0].startswith("--")]
        expected_names |= {(option.secondary_opts or option.opts)[0] for option in options}
    for public_callable in (voisin.KNNClassifier, voisin.LVQClassifier, voisin.run_study):
        expected_names |= set(inspect.signature(public_callable).parameters)
    assert expected_names - documented_names == set()
