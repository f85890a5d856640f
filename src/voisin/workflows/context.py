"""The arguments common to all workflows: the input tables and the runtime."""

from collections.abc import Sequence
from dataclasses import dataclass

from voisin.base.diagnostics import PYTHON_STYLE, Diagnostic, MessageStyle
from voisin.base.threads import Executor, Threads
from voisin.tables.table import Table


@dataclass(frozen=True)
class WorkflowInput:
    """The input tables of a run, read from files or from data frames."""

    table: Table
    test: Table | None = None
    """The test table, whose labels start with the labels of `table`."""
    notices: Sequence[Diagnostic] = ()
    """The notices issued while reading the tables, for the record of the run."""


@dataclass(frozen=True)
class Runtime:
    """The compute resources of a run, and the message style of its result."""

    executor: Executor
    jobs: int
    """The number of threads on this machine."""
    task_jobs: int
    """The number of threads that the executor's tasks share."""
    style: MessageStyle = PYTHON_STYLE

    @classmethod
    def from_jobs(cls, jobs: int, style: MessageStyle = PYTHON_STYLE) -> "Runtime":
        """Create a runtime of `jobs` threads on this machine."""
        return cls(Threads(jobs), jobs, jobs, style)
