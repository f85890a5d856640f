"""An executor that distributes independent training tasks over a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import TYPE_CHECKING

from voisin.base.threads import Item, Result
from voisin.distributed.workers import wait_for_result

if TYPE_CHECKING:
    from distributed import Client


def make_constant_task(value: Item) -> Callable[[], Item]:
    """Create a task that returns `value`. Dask does not traverse it, and can rerun it if a worker dies."""
    return partial(_return_value, value)


def _return_value(value: Item) -> Item:
    return value


@dataclass(frozen=True)
class ClusterExecutor:
    """An `Executor` that runs its tasks on the cluster of `client`."""

    client: "Client"

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield `task(item)` for each of `items`, in order."""
        submit = partial(self.client.submit, pure=False)
        # `task` contains the table, so it is sent once instead of with every item.
        task_future = submit(make_constant_task(task))
        futures = [submit(call, task_future, submit(make_constant_task(item))) for item in items]
        futures.reverse()
        while futures:
            yield wait_for_result(futures.pop())
