import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.assertions import assert_diagnostic
from voisin import KNNClassifier

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
TRAINING_OPTIONS = ["--training", EXAMPLES_DIRECTORY / "penguins.tab"]
KNN_COMMAND = ["knn", *TRAINING_OPTIONS, "--sample", EXAMPLES_DIRECTORY / "new-penguins.tsv"]
EVALUATE_COMMAND = ["evaluate", "knn", *TRAINING_OPTIONS]


@pytest.fixture
def run_unprivileged_python(tmp_path):
    """Run Python in `tmp_path`, where the directory `locked` is read-only even for root."""
    if sys.platform == "win32" or (os.geteuid() == 0 and not shutil.which("setpriv")):
        pytest.skip("requires a non-root POSIX user, or setpriv")
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    (tmp_path / "locked").mkdir(0o555)

    def run_python(*arguments):
        command = [*prefix, sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    probe = run_python("-c", "open('locked/file', 'w')")
    if probe.returncode == 0 or "PermissionError" not in probe.stderr:
        pytest.skip("directory permissions are not enforced")
    return run_python


@pytest.mark.parametrize(
    "command_line",
    [
        "knn --sample absent --output locked/out.xlsx",
        "knn --sample absent --explain locked/explanation.csv",
        "evaluate knn --output locked/out.csv",
        "evaluate knn --report locked/report.html",
        "fit knn --model locked/m.voisin",
        "study --output locked",
    ],
)
def test_read_only_directory_is_rejected_before_reading_input(run_unprivileged_python, command_line):
    arguments = command_line.split()
    output_path = arguments[-1]
    result = run_unprivileged_python("-m", "voisin", *arguments, "--training", "absent")
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: {output_path}: ")
    assert "directory is not writable (Permission denied)" in result.stderr


def test_save_reports_destination_path_on_read_only_file_system(tmp_path, monkeypatch):
    def raise_read_only_error(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", os.fspath(path))

    model = KNNClassifier(1).fit([[0], [1]], [0, 1])
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Read-only") as exception_info:
        for function_name in ("os.open", "os.mkdir", "os.unlink", "pathlib.Path.open"):
            patch.setattr(function_name, raise_read_only_error)
        model.save(tmp_path / "m.voisin")
    assert exception_info.value.filename == str(tmp_path / "m.voisin")


@pytest.mark.parametrize(
    ("file_name", "content"),
    [("data.tab", "x\ty\n1\ta\n"), ("index.html", "<!DOCTYPE html>\n<p>My page</p>")],
)
def test_report_does_not_overwrite_other_file_kinds(run_command, tmp_path, file_name, content):
    path = tmp_path / file_name
    path.write_text(content)
    result = run_command(*EVALUATE_COMMAND, "--report", path, exit_code=2)
    assert_diagnostic(result.error, "output_kind_mismatch", file_kind="report")
    assert path.read_text() == content


def test_report_can_be_overwritten_by_report_but_not_by_table(run_command, tmp_path):
    report_path = tmp_path / "report"
    for _ in range(2):
        run_command(*EVALUATE_COMMAND, "--report", report_path)
    result = run_command(*KNN_COMMAND, "--output", report_path, exit_code=2)
    assert_diagnostic(result.error, "output_kind_mismatch", file_kind="table")


@pytest.mark.parametrize(
    "command", [[*KNN_COMMAND, "--output"], [*KNN_COMMAND, "--explain"], [*EVALUATE_COMMAND, "--output"]]
)
def test_table_overwrites_table_but_not_model_or_executable(run_command, tmp_path, command):
    run_command("fit", "knn", *TRAINING_OPTIONS, "--model", tmp_path / "model")
    (tmp_path / "executable").write_bytes(b"\x7fELF\0\0")
    for path in (tmp_path / "model", tmp_path / "executable"):
        original_content = path.read_bytes()
        result = run_command(*command, path, exit_code=2)
        assert_diagnostic(result.error, "output_kind_mismatch", file_kind="table")
        assert path.read_bytes() == original_content
    for file_name in ("rows", "rows.parquet"):
        for _ in range(2):
            run_command(*command, tmp_path / file_name)
