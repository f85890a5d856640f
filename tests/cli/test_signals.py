import os
import signal
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from tests.polling import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.tab"
KILL_ON_SAVE_SCRIPT = """
import os, signal, voisin.persistence.model_file as model_file
from voisin.cli.app import main
model_file.save_model = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.fixture
def temp_directory(tmp_path):
    """The directory that `start_knn` passes as TMPDIR."""
    directory = tmp_path / "temp"
    directory.mkdir()
    return directory


@pytest.fixture
def start_knn(tmp_path, temp_directory):
    """Start `voisin knn`, and return once it has opened its output workbook and is blocked on stdin."""
    (tmp_path / "train.csv").write_text("x,y\n1,a\n2,b\n3,a\n")

    def start_process(sighup_handler=signal.SIG_DFL):
        existing_paths = set(temp_directory.iterdir())

        def has_new_temp_file():
            new_paths = set(temp_directory.iterdir()) - existing_paths
            return any(any(path.rglob("tmp*")) for path in new_paths)

        arguments = ["knn", "--training", "train.csv", "--sample", "-", "--k", "1", "--output", "out.xlsx"]
        original_handler = signal.signal(signal.SIGHUP, sighup_handler)
        process = subprocess.Popen(
            [sys.executable, "-m", "voisin", *arguments],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(temp_directory)},
            stdin=subprocess.PIPE,
        )
        signal.signal(signal.SIGHUP, original_handler)
        wait_until(has_new_temp_file)
        return process

    return start_process


def test_sighup_removes_temporary_workbook_files(start_knn, temp_directory, tmp_path):
    with start_knn() as process:
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 130
    assert list(temp_directory.iterdir()) == []
    assert not (tmp_path / "out.xlsx").exists()


def test_workbook_writer_removes_temp_files_of_killed_process_but_not_of_nohup_process(
    start_knn, temp_directory, tmp_path
):
    with start_knn(sighup_handler=signal.SIG_IGN) as nohup_process:
        nohup_process.send_signal(signal.SIGHUP)
        with start_knn() as killed_process:
            killed_process.kill()
        assert killed_process.returncode == -signal.SIGKILL
        assert len(list(temp_directory.iterdir())) == 2
        with start_knn() as next_process:
            next_process.communicate(b"x\n1\n")
        nohup_process.communicate(b"x\n2\n")
    assert nohup_process.returncode == 0
    assert next_process.returncode == 0
    assert list(temp_directory.iterdir()) == []
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1] == (2, "b")


def test_study_removes_temp_files_of_killed_study(run_command, tmp_path):
    arguments = ["study", "--training", PENGUINS_PATH, "--output", tmp_path]
    arguments += ["--features", "bill_length_mm,island", "--patterns", "2", "--folds", "2", "--epochs", "2"]
    killed_process = subprocess.run([sys.executable, "-c", KILL_ON_SAVE_SCRIPT, *arguments])
    assert killed_process.returncode == -signal.SIGKILL
    assert list(tmp_path.glob("*.part"))
    run_command(*arguments)
    assert not list(tmp_path.glob(".*"))
    assert (tmp_path / "report.html").exists()
