"""All uses of Dask's private expression classes. pyproject.toml limits Dask to the tested versions."""

from collections import Counter
from typing import Protocol

import dask.dataframe as dd
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Expr, Head, Tail
from dask.delayed import Delayed


class PartitionTasks(Protocol):
    """A factory of the task graph for each partition of a frame."""

    def create_tasks(self, partition: Delayed, partition_index: int, /) -> Delayed:
        """Create the tasks that map `partition` to a result with the same rows."""


def map_partitions_to_tasks(
    frame: dd.DataFrame, meta: object, task_factory: PartitionTasks
) -> dd.DataFrame | dd.Series:
    """Return a collection aligned with `frame`, whose partitions are computed by `task_factory`'s graphs."""
    return new_collection(_Predictions(frame.expr, meta, task_factory))


def count_repartitioning_steps(collection: dd.DataFrame | dd.Series) -> Counter[type]:
    """Count, by type, the expressions of `collection` that may move rows between partitions."""
    return Counter(type(step) for step in collection.expr.walk() if not isinstance(step, Blockwise))


class _PartitionwiseExpr(Expr):
    """The base class of expressions with one output partition per partition of `frame`."""

    _parameters = ("frame", "meta", "task_factory")

    @property
    def _meta(self) -> object:
        return self.operand("meta")

    @property
    def _projection_columns(self) -> object:
        """All columns. Otherwise Dask would run a merge twice, with different columns, and misalign rows."""
        return self.frame.columns

    def _divisions(self) -> object:
        return self.frame.divisions


class _Predictions(_PartitionwiseExpr, Blockwise):
    """The logical expression of predictions.

    It is blockwise so that Dask treats it as aligned with `frame`. Dask joins other expressions on the index.
    """

    def _simplify_up(self, parent: Expr, dependents: object) -> Expr | None:
        """Push `head` and `tail` down to `frame`, so that Dask selects the same rows from both."""
        if isinstance(parent, Head | Tail):
            return self.substitute_parameters({"frame": parent.substitute_parameters({"frame": self.frame})})
        return None

    def _lower(self) -> Expr:
        return _PredictionTasks(*self.operands)


class _PredictionTasks(_PartitionwiseExpr):
    """The physical expression of predictions.

    It is not blockwise, because Dask would fuse a partition's searches into one task that needs every shard.
    """

    def _layer(self) -> dict[object, object]:
        """Build the task graph of all partitions."""
        graph: dict[object, object] = {}
        for partition_index in range(self.npartitions):
            partition = Delayed((self.frame._name, partition_index), {})
            predictions = self.task_factory.create_tasks(partition, partition_index)
            graph.update(predictions.dask)
            graph[self._name, partition_index] = predictions.key
        return graph
