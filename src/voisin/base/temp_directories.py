"""Hidden temporary directories for incomplete output, and the cleanup of those that killed processes left."""

import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_TEMP_NAME_PATTERN = re.compile(r"\.voisin-\w{8,12}\.part")
_LOCK_FILE_NAME = "lock"
_STALE_AGE_SECONDS = 86_400


def generate_temp_name() -> str:
    """Generate a random name for a hidden temporary file or directory."""
    return f".voisin-{os.urandom(6).hex()}.part"


@contextmanager
def create_temp_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty directory under `parent`, and remove it with its contents when the block exits.

    Stale temporary directories in `parent` are removed first.
    """
    _remove_stale_directories(parent)
    temp_directory = parent / generate_temp_name()
    try:
        temp_directory.mkdir()
        # The operating system releases the lock when this process exits, even if it is killed.
        with (temp_directory / _LOCK_FILE_NAME).open("xb", buffering=0) as lock_file:
            if _try_lock_file(lock_file):
                lock_file.write(b"locked")
            (temp_directory / "files").mkdir()
            yield temp_directory / "files"
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)


@contextmanager
def set_error_filename(path: str | os.PathLike[str]) -> Iterator[None]:
    """Set the `filename` of an OSError from the block to `path`, if it is None or a temporary path."""
    try:
        yield
    except OSError as error:
        if error.filename is None or _TEMP_NAME_PATTERN.search(str(error.filename)):
            error.filename = os.fspath(path)
            del error.filename2
        raise


def _remove_stale_directories(parent: Path) -> None:
    """Remove the stale temporary directories in `parent`, ignoring any OSError."""
    with suppress(OSError):
        names = os.listdir(parent)  # noqa: PTH208, because the directory may be large
        for name in filter(_TEMP_NAME_PATTERN.fullmatch, names):
            with suppress(OSError):
                if _is_stale(parent / name):
                    shutil.rmtree(parent / name)


def _is_stale(temp_directory: Path) -> bool:
    """Return whether `temp_directory` belongs to the current user and its process has exited."""
    status = temp_directory.lstat()
    lock_path = temp_directory / _LOCK_FILE_NAME
    if temp_directory.is_symlink() or (sys.platform != "win32" and status.st_uid != os.geteuid()):
        return False
    if not lock_path.exists():
        # The owning process may be about to create the lock file.
        return time.time() - status.st_mtime > _STALE_AGE_SECONDS
    if not lock_path.stat().st_size:
        # The owning process is about to acquire the lock, or the file system does not support locks.
        return False
    if sys.platform == "win32":
        lock_path.unlink()  # This fails while a process has the file open.
        return True
    with lock_path.open("r+b") as lock_file:
        return _try_lock_file(lock_file)


def _try_lock_file(lock_file: BinaryIO) -> bool:
    """Acquire an exclusive lock without blocking, and return whether that succeeded (always, on Windows)."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
