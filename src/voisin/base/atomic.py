"""Atomic file writes: the destination is replaced completely or left unchanged."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from voisin.base.temp_directories import create_temp_directory, generate_temp_name, set_error_filename

_FILE_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")


def is_special_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` exists but is not a regular file. A device or a pipe must never be replaced."""
    return Path(path).exists() and not Path(path).is_file()


def check_writable(directory: Path) -> None:
    """Raise OSError unless a file can be created in `directory`. Permission bits do not guarantee that."""
    with set_error_filename(directory), create_temp_directory(directory):
        pass


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block exits without an exception.

    A device or a pipe is written directly.
    """
    if is_special_file(path):
        with Path(path).open("wb") as stream:
            yield stream
        return
    destination = Path(path).resolve()
    with set_error_filename(path), ExitStack() as cleanup:
        anonymous_file = _open_anonymous_file(destination.parent)
        if anonymous_file:
            temp_path = destination.with_name(generate_temp_name())
        else:
            temp_path = cleanup.enter_context(create_temp_directory(destination.parent)) / destination.name
        with anonymous_file or temp_path.open("xb") as stream:
            stream_path = _FILE_DESCRIPTOR_DIRECTORY / str(stream.fileno()) if anonymous_file else temp_path
            if destination.exists():
                stream_path.chmod(stat.S_IMODE(destination.stat().st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if anonymous_file:
                cleanup.callback(temp_path.unlink, missing_ok=True)
                # `os.link` follows the symlink in /proc only if it gets a `src_dir_fd`, even an unused one.
                os.link(stream_path, temp_path, src_dir_fd=stream.fileno())
        temp_path.replace(destination)


def _open_anonymous_file(directory: Path) -> BinaryIO | None:
    """Open an `O_TMPFILE` file in `directory`, or return None if the system does not support that.

    The operating system deletes such a file when the process exits, even after SIGKILL.
    """
    if hasattr(os, "O_TMPFILE") and _FILE_DESCRIPTOR_DIRECTORY.is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
