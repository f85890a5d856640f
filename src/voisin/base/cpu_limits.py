"""The number of cores that this process may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")


def count_usable_cores() -> int:
    """Return the lowest of the CPU affinity, the cgroup CPU quota and `OMP_NUM_THREADS`.

    joblib and Dask set that variable in their worker processes, to each worker's number of cores.
    """
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [core_count or 1, *read_cgroup_quotas(_CGROUP_ROOT, _PROCESS_CGROUP_FILE)]
    thread_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if thread_limit.isdecimal():
        limits.append(int(thread_limit))
    return min(limit for limit in limits if limit > 0)


@cache
def read_cgroup_quotas(root: Path, process_cgroup_file: Path) -> list[int]:
    """Return the CPU quotas, in cores rounded up, of this process's cgroup and of its ancestors.

    `joblib.cpu_count` reads only the root cgroup, and importing it would slow the start of every command.
    """
    directories = {Path("/")}
    with suppress(OSError):
        for line in process_cgroup_file.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                directories |= {Path(path), *Path(path).parents}
    quotas = []
    for directory in (directory.relative_to("/") for directory in directories):
        version_1_files = [root / "cpu" / directory / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([root / directory / "cpu.max"], version_1_files):
            # Without a limit, the quota is "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                quotas.append(math.ceil(quota / period))
    return [quota for quota in quotas if quota > 0]
