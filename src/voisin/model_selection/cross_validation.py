"""The driver of all held-out predictions, which runs one task per fold and collects its notices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from voisin.base.diagnostics import Diagnostic
from voisin.base.notices import collect_notices
from voisin.base.threads import Executor
from voisin.tables.table import Table

Output = TypeVar("Output")

SplitGetter = Callable[[int], tuple[Table, Table]]
"""A function from a fold index to its training and test tables. It is called only when the fold runs."""


@dataclass(frozen=True)
class FoldResult(Generic[Output]):
    """The return value and the notices of one fold's task."""

    output: Output
    notices: list[Diagnostic]
    """The notices that the task collected. They have not been issued."""


def cross_validate(
    predict_fold: Callable[[Table, Table], Output],
    get_split: SplitGetter,
    fold_count: int,
    executor: Executor,
) -> Iterator[FoldResult[Output]]:
    """Yield the result of `predict_fold(training, test)` for each fold, in order.

    A test table is a single fold. So is leave-one-out: its training and test rows are the same, and its
    task excludes each row from one shared search instead of fitting a model per row.
    """
    return iter(executor.map(partial(_run_fold, predict_fold, get_split), range(fold_count)))


def _run_fold(
    predict_fold: Callable[[Table, Table], Output], get_split: SplitGetter, fold_index: int
) -> FoldResult[Output]:
    """Run `predict_fold` on the split at `fold_index`, collecting its notices."""
    with collect_notices() as notices:
        return FoldResult(predict_fold(*get_split(fold_index)), notices)
