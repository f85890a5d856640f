"""The disk cache of compiled kernels: one checksummed file each, named by a hash of its dependencies."""

import hashlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numba
import numpy as np
import platformdirs

from voisin.base.atomic import check_writable, write_atomically
from voisin.base.progress import report_compilation
from voisin.jit.numba_internals import get_cpu_target, serialize_closure

_CHECKSUM_SIZE = hashlib.sha256().digest_size


class KernelCacheFile:
    """The cache file of one kernel.

    It replaces Numba's cache, which detects changes only in the kernel's source file, and loads corrupt code
    without a check.

    Parameters
    ----------
    function : callable
        The Python function of the kernel.
    sources : bytes or None
        The digest of the source files that `function` depends on. If None, nothing is loaded or saved.
    options : mapping
        The compiler options.
    """

    def __init__(
        self, function: Callable[..., object], sources: bytes | None, options: Mapping[str, object]
    ) -> None:
        self.path: Path | None = None
        if sources is not None:
            code = function.__code__
            # The iteration order of a set, such as the fastmath flags, differs between runs.
            sorted_options = {
                name: sorted(value) if isinstance(value, set) else value for name, value in options.items()
            }
            settings = sorted_options, function.__annotations__
            cache_key = (_get_toolchain(), function.__qualname__, code.co_firstlineno, code.co_code, settings)
            digest = hashlib.sha256(sources + repr(cache_key).encode() + serialize_closure(function))
            file_name = f"{function.__module__}.{function.__name__}-{digest.hexdigest()[:16]}.bin"
            self.path = get_cache_directory() / file_name

    def load(self) -> bytes | None:
        """Return the cached code. If the file is missing or corrupt, report a compilation and return None."""
        with suppress(OSError):
            content = self.path.read_bytes() if self.path else b""
            code = content[_CHECKSUM_SIZE:]
            if content[:_CHECKSUM_SIZE] == _compute_checksum(code):
                return code
        report_compilation()
        return None

    def save(self, code: bytes) -> None:
        """Write `code` with its checksum. Ignore a full or read-only cache: the next run compiles again."""
        if self.path:
            with suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with write_atomically(self.path) as stream:
                    stream.write(_compute_checksum(code) + code)

    def exists(self) -> bool:
        """Return whether the file exists. It may still be corrupt."""
        with suppress(OSError):
            return self.path is not None and self.path.is_file()
        return False

    def can_create(self) -> bool:
        """Return whether the file is missing and its directory is writable."""
        with suppress(OSError):
            if self.path and not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                check_writable(self.path.parent)
                return True
        return False


def _compute_checksum(code: bytes) -> bytes:
    return hashlib.sha256(code).digest()


@cache
def _get_toolchain() -> tuple[object, ...]:
    """Return the CPU target, whether bounds are checked, and the versions of Python and the compilers."""
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return get_cpu_target(), numba.config.BOUNDSCHECK, *versions


def get_cache_directory() -> Path:
    """Return the directory of the cache files, which may not exist yet."""
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("voisin", appauthor=False), "kernels")
