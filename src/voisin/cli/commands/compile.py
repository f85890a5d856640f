"""`voisin compile`: fill the kernel cache."""

from voisin.base.threads import count_jobs
from voisin.cli.options.common import Jobs


def compile(jobs: Jobs = None) -> None:
    """Compile everything for this processor now, so that no later run waits. Print the cache directory.

    Example: voisin compile
    """
    from voisin.workflows.compilation import fill_kernel_cache

    print(fill_kernel_cache(count_jobs(jobs)))
