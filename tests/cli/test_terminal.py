import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

pty = pytest.importorskip("pty")

RAW_TEXT = "\x1b]title\x07\x9b2J"
ESCAPED_TEXT = r"\x1b]title\x07\x9b2J"
KNN_COMMAND = ["knn", "--training", "train.csv", "--sample", "sample.csv", "--k", "1"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.csv").write_text(f"x,y\n1,é{RAW_TEXT}\n2,b\n3,b\n4,é{RAW_TEXT}\n", encoding="utf-8")
    (tmp_path / "sample.csv").write_text(f"x,note{RAW_TEXT}\n1,cell{RAW_TEXT}\n", encoding="utf-8")


def run_in_terminal(*arguments, exit_code=0):
    """Run a command on a pseudoterminal, assert that it prints no control codes, and return its output.

    The argument "TTY" is replaced by the device path of the terminal.
    """
    master_fd, slave_fd = pty.openpty()
    arguments = [os.ttyname(slave_fd) if argument == "TTY" else argument for argument in arguments]
    command = [sys.executable, "-m", "voisin", *arguments]
    # TERM=dumb disables the progress bar, which emits escape sequences.
    environment = os.environ | {"TERM": "dumb"}
    output = b""
    with subprocess.Popen(command, stdout=slave_fd, stderr=slave_fd, env=environment) as process:
        os.close(slave_fd)
        with suppress(OSError):
            while chunk := os.read(master_fd, 4096):
                output += chunk
    os.close(master_fd)
    text = output.decode().replace("\r\n", "\n")
    assert process.returncode == exit_code, text
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)
    return text


@pytest.mark.parametrize("output_options", [[], ["--output", "TTY"]])
def test_output_rows_are_escaped_on_terminal_but_not_in_pipe(run_process, output_options):
    template = "x\tnote{0}\tprediction\n1\tcell{0}\té{0}\n"
    assert run_in_terminal(*KNN_COMMAND, *output_options, "--quiet") == template.format(ESCAPED_TEXT)
    assert run_process(*KNN_COMMAND, text=False).stdout.decode() == template.format(RAW_TEXT)


def test_file_names_in_notices_and_errors_are_escaped():
    output = run_in_terminal("fit", "knn", "--training", "train.csv", "--k", "1", "--model", f"m{RAW_TEXT}")
    assert f"Saved m{ESCAPED_TEXT}" in output
    output = run_in_terminal("inspect", f"absent{RAW_TEXT}", exit_code=2)
    assert f"error: absent{ESCAPED_TEXT}" in output


def test_file_name_in_inspect_report_is_escaped(tmp_path):
    (tmp_path / f"t{RAW_TEXT}.csv").write_text("x,x,y\n1,1,a\n2,2,b\n3,3,a\n")
    assert f"notice: t{ESCAPED_TEXT}.csv" in run_in_terminal("inspect", f"t{RAW_TEXT}.csv")
