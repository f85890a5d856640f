"""The `compile_kernels` function."""

from pathlib import Path

from voisin.base.progress import enable_progress
from voisin.base.threads import count_jobs
from voisin.workflows.compilation import fill_kernel_cache


def compile_kernels(*, jobs: int | None = None) -> Path:
    """Compile every kernel for this processor, and cache it, so that no later call waits for the compiler.

    Use it when building a container image or starting a server. It takes about a minute on two cores, or a
    second if the cache is already full. It shows a progress bar if standard error is a terminal.

    Parameters
    ----------
    jobs : int, default=None
        The number of processes. None is every available core, up to 8.

    Returns
    -------
    pathlib.Path
        The cache directory, which the environment variable `NUMBA_CACHE_DIR` can move.

    Raises
    ------
    InputError
        If a kernel is not cached and the directory cannot be written.

    See Also
    --------
    load : Read a model file.

    Examples
    --------
    >>> from voisin import compile_kernels
    >>> compile_kernels().is_dir()
    True
    """
    with enable_progress():
        return fill_kernel_cache(count_jobs(jobs))
