"""The neighbors that an explanation lists."""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import IndexVector, TargetVector, Vector


class NeighborRecords(NamedTuple):
    """Records sorted by query, then distance. Each is one training row, or one class of a large tie."""

    query_indices: IndexVector
    row_indices: Vector[np.int32]
    """Indices into the model's training rows. An aggregated record has the index of its first row."""
    row_counts: Vector[np.int32]
    targets: TargetVector
    votes: Vector[np.float64]
    distances: Vector[np.float64]
    vote_targets: TargetVector
    """The targets that the vote counts: the residuals for adjusted regression, and else `targets`."""

    def take(self, selection: IndexVector | Vector[np.bool_]) -> "NeighborRecords":
        """Return the records that the indices or the mask `selection` select."""
        return NeighborRecords._make(column[selection] for column in self)
