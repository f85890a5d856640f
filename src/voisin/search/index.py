"""The `Index` and `RowSource` protocols, and the `Neighbors` result type."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector, Vector
from voisin.search.space import SearchSpace

# The value of `k` for a radius query.
ALL_NEIGHBORS = 1 << 30


class Neighbors(NamedTuple):
    """The unsorted neighbor lists of a batch of queries, including every row that ties with the k-th.

    The lists are concatenated, as in a CSR matrix. Duplicate rows may be merged into one item, which has the
    index of the first duplicate in `row_indices` and their number in `row_counts`.
    """

    source: "RowSource"
    query_indices: Vector[np.int32]
    offsets: Vector[np.int64]
    """The list boundaries: the items of query `query_indices[i]` are `offsets[i] : offsets[i + 1]`."""
    kth_distance: Vector[np.float64]
    distances: Vector[np.float64]
    row_indices: Vector[np.int32]
    row_counts: Vector[np.int32]

    def reorder_items(self, order: Vector[np.int64]) -> "Neighbors":
        """Return a copy with the items permuted by `order`, which must keep each item in its query's list."""
        return self._replace(
            distances=self.distances[order],
            row_indices=self.row_indices[order],
            row_counts=self.row_counts[order],
        )


ResultCallback = Callable[[Neighbors], object]


class Index(Protocol):
    """An exact nearest-neighbor index over the rows of `space`."""

    @property
    def space(self) -> SearchSpace: ...

    def find_nearest(
        self,
        queries: EncodedRows,
        k: int,
        callback: ResultCallback,
        *,
        groups: Vector[np.int32] | None = None,
        radius: float = np.inf,
        jobs: int = 1,
    ) -> None:
        """Pass the neighbors of `queries` to `callback` in batches, each query once, from any thread.

        With `groups`, query i excludes the training rows of group `groups[i]`. With a finite `radius`, `k`
        must be `ALL_NEIGHBORS`, and `radius` replaces the k-th distance.
        """


class RowSource(Protocol):
    """The mapping between the items of a `Neighbors` result and the training rows that they represent."""

    def expand_duplicates(
        self, row_indices: Vector[np.int32], row_counts: Vector[np.int32]
    ) -> Vector[np.int32]:
        """Concatenate the indices of the first `row_counts[i]` duplicates of each `row_indices[i]`."""

    def get_representative_rows(self, row_indices: IndexVector) -> IndexVector:
        """Return the index of the row that represents each of `row_indices` in a result."""
