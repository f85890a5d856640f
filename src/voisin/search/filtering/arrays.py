"""The array tuples that the tree and scan kernels share."""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import OutMatrix, OutVector, Vector
from voisin.search.terms import RowArrays

# The tree represents a set of queries as a 64-bit mask.
QUERY_BATCH_SIZE = 64
# Status codes, stored in place of an entry count. The query has too many ties for the capacity of its list:
OVERFLOWED = -1
# The query was abandoned because it exceeded its cost budget:
BUDGET_EXCEEDED = -2


class Entries(NamedTuple):
    """The distinct training rows, in the storage order of an index."""

    row_indices: OutVector[np.int32]
    """The index of the first training row that each entry represents."""
    row_counts: OutVector[np.int32]
    """The number of training rows that each entry represents."""
    groups: OutVector[np.int32]
    """The group of each entry. Empty if the rows have no groups."""


class Queries(NamedTuple):
    """The query rows and the parameters of one search. Costs are in the nanoseconds of `CostModel`."""

    rows: RowArrays
    is_partial: bool
    """Whether a query may have absent columns. See `EncodedRows.is_partial`."""
    groups: Vector[np.int32]
    """The group that each query excludes. Empty if no query excludes a group."""
    feature_count: int
    """The divisor of a reduced distance, which is 1 for Chebyshev."""
    query_budget: float
    """The cost budget of each query."""
    shared_budget: float
    """The initial budget for all overruns of `query_budget`. Unspent query budgets are added to it."""
    exact_distance_cost: float
    reduced_radius: float
    """The search radius as a reduced distance, or infinity if there is no radius."""


class CandidateBuffers(NamedTuple):
    """The search state of a batch of queries. All distances are reduced distances.

    Arrays are indexed by slot, except `shared_budget` and the last three, which hold the pending candidates
    of one query.
    """

    k: int
    queries: OutMatrix[np.float64]
    """The padded query rows, with NaN in their absent columns."""
    groups: OutVector[np.int32]
    """The excluded group, or -1."""
    query_budget: OutVector[np.float64]
    """The remaining cost budget."""
    shared_budget: OutVector[np.float64]
    """The remaining shared budget, as a single element."""
    kth_distance: OutVector[np.float64]
    bound: OutVector[np.float64]
    """The pruning bound: `kth_distance` plus the tie tolerance, or -1 after the query has failed."""
    sorted_distances: OutMatrix[np.float64]
    """For k ≤ `MAX_SORTED_K`: 8 sentinel zeros, then the smallest distances so far in ascending order."""
    rows_until_prune: OutVector[np.int64]
    """For k > `MAX_SORTED_K`: the number of rows to add before the bound is recomputed."""
    entry_counts: OutVector[np.int64]
    """The length of the list in `entries`, `distances` and `row_counts`, or a negative status code."""
    entries: OutMatrix[np.int32]
    distances: OutMatrix[np.float64]
    row_counts: OutMatrix[np.int32]
    candidates: OutVector[np.int32]
    """The entry indices of the pending candidates."""
    candidate_distances: OutVector[np.float64]
    candidate_row_counts: OutVector[np.int32]


class SearchOutput(NamedTuple):
    """The output of a search kernel. `distances` and `entries` hold the concatenated neighbor lists."""

    entry_counts: OutVector[np.int64]
    """The list length of each query, or the status code `OVERFLOWED` or `BUDGET_EXCEEDED`."""
    kth_distance: OutVector[np.float64]
    distances: OutVector[np.float64]
    entries: OutVector[np.int32]
