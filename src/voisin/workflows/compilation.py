"""Compilation of every kernel into the cache, ahead of its first use."""

from importlib import import_module
from pathlib import Path

from voisin.base.errors import InputError
from voisin.base.progress import track_progress
from voisin.jit.code_cache import get_cache_directory
from voisin.jit.compiler import Kernel
from voisin.jit.workers import compile_in_parallel, list_kernels

# More processes would only wait for the largest kernels.
_MAX_PROCESSES = 8


def find_all_kernels() -> list[Kernel]:
    """Import the modules of the package that define a kernel, and return their kernels."""
    package_directory = Path(__file__).parents[1]
    kernels = []
    for path in sorted(package_directory.rglob("*.py")):
        # Importing every module would require the optional dependencies.
        if b"\n@kernel" in path.read_bytes():
            parts = path.relative_to(package_directory.parent).with_suffix("").parts
            kernels += list_kernels(import_module(".".join(parts)))
    return kernels


def fill_kernel_cache(jobs: int) -> Path:
    """Compile the uncached kernels in `jobs` processes, and return the cache directory."""
    kernels = find_all_kernels()
    uncached_kernels = [kernel for kernel in kernels if not kernel.cache_file.exists()]
    if all(kernel.cache_file.can_create() for kernel in uncached_kernels):
        with track_progress("Compiling", len(uncached_kernels)) as advance_progress:
            compile_in_parallel(uncached_kernels, min(jobs, _MAX_PROCESSES), advance_progress)
        # Loading replaces a corrupt file, and compiles the kernel of any worker that has failed.
        for kernel in kernels:
            kernel.load()
    if not all(kernel.cache_file.exists() for kernel in kernels):
        raise InputError(
            "kernel_cache_not_writable",
            "The kernel cache cannot be written. Set NUMBA_CACHE_DIR to a writable directory.",
            file=str(get_cache_directory()),
        )
    return get_cache_directory()
