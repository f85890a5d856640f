import os
import signal
import subprocess
import sys

import pytest

from voisin.base.temp_directories import create_temp_directory

WRITER_SCRIPT = """
import os, sys
from voisin.base.atomic import write_atomically
vars(os).pop("O_TMPFILE", None)
with write_atomically(sys.argv[1]) as stream:
    stream.write(b"rows")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("is_killed", [True, False])
def test_cleanup_removes_temp_directory_only_if_owner_process_terminated(tmp_path, is_killed):
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        [temp_directory] = tmp_path.iterdir()
        if is_killed:
            process.kill()
            process.wait()
        with create_temp_directory(tmp_path):
            assert temp_directory.exists() != is_killed
    assert process.returncode == (-signal.SIGKILL if is_killed else 0)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == ([] if is_killed else [b"rows"])


def test_cleanup_skips_temp_directory_of_current_process(tmp_path):
    with create_temp_directory(tmp_path) as first_directory, create_temp_directory(tmp_path):
        assert first_directory.exists()
    assert not list(tmp_path.iterdir())


def test_cleanup_removes_temp_directory_without_lock_only_if_stale(tmp_path):
    names = [".voisin-old_1234.part", ".voisin-new_1234.part", ".voisin-notes"]
    for name in names:
        (tmp_path / name).mkdir()
        if "new" not in name:
            os.utime(tmp_path / name, (0, 0))
    with create_temp_directory(tmp_path):
        pass
    assert {path.name for path in tmp_path.iterdir()} == set(names[1:])
