"""The runtime of a command's workflow, on threads or on a Dask cluster, and the printing of its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from voisin.base.threads import count_jobs
from voisin.cli.message_style import COMMAND_STYLE

if TYPE_CHECKING:
    from voisin.report.results import Result
    from voisin.workflows.context import Runtime


@contextmanager
def open_runtime(scheduler: str | None, jobs: int | None) -> Iterator["Runtime"]:
    """Open a runtime of `jobs` local threads, or on the Dask cluster `scheduler` if it is not None."""
    from voisin.workflows.context import Runtime

    if scheduler is None:
        yield Runtime.from_jobs(count_jobs(jobs), COMMAND_STYLE)
        return
    from voisin.distributed.connection import connect_to_scheduler
    from voisin.distributed.executor import ClusterExecutor

    with connect_to_scheduler(scheduler, jobs) as client:
        yield Runtime(ClusterExecutor(client), count_jobs(jobs), task_jobs=1, style=COMMAND_STYLE)


def print_result(result: "Result", as_json: bool) -> None:
    """Print `result` as text or JSON. JSON is read by a program, so its warnings also go to stderr."""
    if as_json:
        result.emit_warnings()
    print(result.to_json() if as_json else result.to_text())
