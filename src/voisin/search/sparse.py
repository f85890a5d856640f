"""Search over sparse rows with an inverted index.

If the metric sums its terms, the reduced distance is norm(query) + norm(row) minus a correction for each
column in which both are nonzero, where a reduced norm is Σ |x| or Σ x². That subtraction loses precision, so
the estimate only selects candidates. Their exact distances are then computed column by column.
"""

import threading
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from voisin.base.progress import track_progress
from voisin.base.threads import Threads, make_slices
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import OutVector, Vector, make_read_only
from voisin.jit.compiler import inline, kernel
from voisin.search.exhaustive import ExhaustiveIndex
from voisin.search.filtering.robust_statistics import insert_sorted
from voisin.search.index import ALL_NEIGHBORS, Neighbors, ResultCallback
from voisin.search.ordering import argsort_by_distance
from voisin.search.space import SearchSpace
from voisin.search.terms import MAX_DIFFERENCE
from voisin.search.ties import TIE_TOLERANCE, get_tie_bounds

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PAIRS_PER_SLICE = 1 << 22
# The capacity of a candidate buffer, in addition to one item per training row.
_EXTRA_CANDIDATE_CAPACITY = 1 << 16
# An upper bound on the rounding error of an estimate, relative to the sum of the two reduced norms.
_RELATIVE_ERROR = 1e-10
_NO_GROUPS = np.empty(0, np.int32)


class _CompressedMatrix(NamedTuple):
    """The arrays of a CSR or CSC matrix, which SciPy calls `indptr`, `indices` and `data`."""

    offsets: Vector[np.int64]
    indices: Vector[np.int32]
    values: Vector[np.float64]


class _InvertedIndex(NamedTuple):
    """The training rows in both CSR and CSC format, with the parameters of the metric."""

    rows: _CompressedMatrix
    columns: _CompressedMatrix
    """The posting list of each column. Unlike those of `rows`, the values are scaled."""
    reduced_norms: Vector[np.float64]
    """The reduced norm of each scaled row."""
    scales: Vector[np.float64]
    groups: Vector[np.int32]
    is_squared: bool
    is_sum: bool


class _Candidates(NamedTuple):
    """The concatenated candidate lists of consecutive queries, delimited by `offsets`."""

    offsets: OutVector[np.int64]
    row_indices: OutVector[np.int32]
    reduced_distances: OutVector[np.float64]


class SparseIndex:
    """An index over the sparse rows of `space`. The first search builds its inverted index."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self._lock = threading.Lock()
        self._inverted_index: _InvertedIndex | None = None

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
        """Pass the neighbors of `queries` to `callback`. See `Index.find_nearest`."""
        space = self.space
        with self._lock:
            if self._inverted_index is None:
                self._inverted_index = _build_inverted_index(space)
            inverted_index = self._inverted_index
        query_matrix = _get_compressed_arrays(queries.numbers)
        row_count = len(space.encoded_rows)
        query_groups = _NO_GROUPS if groups is None else groups
        reduced_radius = space.metric.to_reduced_distance(radius, len(space.weights))

        def search_slice(query_slice: slice) -> int:
            """Search for the queries in `query_slice`, one candidate buffer at a time. Return their count."""
            capacity = row_count + _EXTRA_CANDIDATE_CAPACITY
            estimates = np.empty(row_count)
            top_k = np.empty(k if k < ALL_NEIGHBORS else 0)
            start = query_slice.start
            while start < query_slice.stop:
                candidates = _Candidates(
                    offsets=np.zeros(query_slice.stop - start + 1, np.int64),
                    row_indices=np.empty(capacity, np.int32),
                    reduced_distances=np.empty(capacity),
                )
                completed_count = _find_candidates(
                    inverted_index,
                    query_matrix,
                    query_groups,
                    start,
                    reduced_radius,
                    estimates,
                    top_k,
                    candidates,
                )
                query_indices = np.arange(start, start + completed_count, dtype=np.int32)
                callback(self._select_neighbors(query_indices, candidates, k, radius))
                start += completed_count
            query_count: int = query_slice.stop - query_slice.start
            return query_count

        slice_size = min(1 + _PAIRS_PER_SLICE // row_count, 1 + len(queries) // jobs)
        with track_progress("Searching", len(queries)) as advance_progress:
            for completed_count in Threads(jobs).map(search_slice, make_slices(len(queries), slice_size)):
                advance_progress(completed_count)

    def _select_neighbors(
        self, query_indices: Vector[np.int32], candidates: _Candidates, k: int, radius: float
    ) -> Neighbors:
        """Select each query's `k` nearest candidates and their ties, or the candidates within `radius`."""
        offsets = candidates.offsets[: len(query_indices) + 1]
        candidate_count = offsets[-1]
        distances = self.space.metric.to_distances(
            candidates.reduced_distances[:candidate_count], len(self.space.weights)
        )
        if k == ALL_NEIGHBORS:
            kth_distance = np.full(len(query_indices), radius)
        else:
            kth_distance = distances[argsort_by_distance(offsets, distances)[offsets[:-1] + k - 1]]
        neighbor_mask = distances <= np.repeat(get_tie_bounds(kth_distance)[1], np.diff(offsets))
        return Neighbors(
            source=ExhaustiveIndex(self.space),
            query_indices=query_indices,
            offsets=np.append(0, neighbor_mask.cumsum())[offsets],
            kth_distance=kth_distance,
            distances=distances[neighbor_mask],
            row_indices=candidates.row_indices[:candidate_count][neighbor_mask],
            row_counts=np.ones(np.count_nonzero(neighbor_mask), np.int32),
        )

    def __reduce__(self) -> tuple[object, ...]:
        return SparseIndex, (self.space,)


def _get_compressed_arrays(matrix: "csr_array") -> _CompressedMatrix:
    """Return the arrays of `matrix`, read-only and with the integer types that the kernels require."""
    offsets = matrix.indptr.astype(np.int64)
    indices = matrix.indices.astype(np.int32, copy=False)
    return make_read_only(_CompressedMatrix, offsets, indices, matrix.data)


def _build_inverted_index(space: SearchSpace) -> _InvertedIndex:
    """Build the posting lists and the reduced norms of the rows of `space`."""
    rows = _get_compressed_arrays(space.encoded_rows.numbers)
    scales = space.scaling.scales
    is_squared = space.scaling.is_squared
    column_offsets = np.append(0, np.bincount(rows.indices, minlength=len(space.weights)).cumsum())
    row_indices = np.empty_like(rows.indices)
    scaled_values = np.empty_like(rows.values)
    reduced_norms = np.zeros(len(space.encoded_rows))
    _transpose_rows(
        rows, scales, is_squared, column_offsets.copy(), row_indices, scaled_values, reduced_norms
    )
    columns = make_read_only(_CompressedMatrix, column_offsets, row_indices, scaled_values)
    groups = _NO_GROUPS if space.groups is None else space.groups
    return make_read_only(
        _InvertedIndex, rows, columns, reduced_norms, scales, groups, is_squared, space.metric.is_sum
    )


@inline
def _get_scaled_value(rows: _CompressedMatrix, position: int, scales: Vector[np.float64]) -> float:
    """Return `rows.values[position]` times the scale of its column, clipped to ±`MAX_DIFFERENCE`."""
    scaled_value: float = rows.values[position] * scales[rows.indices[position]]
    return min(max(scaled_value, -MAX_DIFFERENCE), MAX_DIFFERENCE)


@kernel
def _transpose_rows(
    rows: _CompressedMatrix,
    scales: Vector[np.float64],
    is_squared: bool,
    write_positions: OutVector[np.int64],
    row_indices: OutVector[np.int32],
    scaled_values: OutVector[np.float64],
    reduced_norms: OutVector[np.float64],
) -> None:
    """Convert `rows` from CSR to scaled CSC, and accumulate `reduced_norms`.

    `write_positions` initially holds the offset of each column, and advances as values are appended.
    """
    for row_index in range(len(reduced_norms)):
        for position in range(rows.offsets[row_index], rows.offsets[row_index + 1]):
            x = _get_scaled_value(rows, position, scales)
            write_position = write_positions[rows.indices[position]]
            next_position = write_position + 1
            row_indices[write_position] = row_index
            scaled_values[write_position] = x
            write_positions[rows.indices[position]] = next_position
            reduced_norms[row_index] += x * x if is_squared else abs(x)


@inline
def _estimate_distances(
    index: _InvertedIndex, queries: _CompressedMatrix, query_index: int, estimates: OutVector[np.float64]
) -> float:
    """Write each row's approximate reduced distance, minus the query's reduced norm. Return that norm.

    An estimate starts at the row's reduced norm. For each nonzero x of the query and each y in the posting
    list of its column, the correction is 2 x y (Euclidean) or |x| + |y| − |x − y| (Manhattan).
    """
    columns = index.columns
    query_norm = 0.0
    for row_index in range(len(estimates)):
        estimates[row_index] = index.reduced_norms[row_index]
    for position in range(queries.offsets[query_index], queries.offsets[query_index + 1]):
        column_index = queries.indices[position]
        x = _get_scaled_value(queries, position, index.scales)
        query_norm += x * x if index.is_squared else abs(x)
        row_indices = columns.indices[columns.offsets[column_index] : columns.offsets[column_index + 1]]
        values = columns.values[columns.offsets[column_index] : columns.offsets[column_index + 1]]
        if index.is_squared:
            for i in range(len(row_indices)):
                estimates[np.uint32(row_indices[i])] -= 2 * x * values[i]
        else:
            for i in range(len(row_indices)):
                estimates[np.uint32(row_indices[i])] -= abs(x) + abs(values[i]) - abs(x - values[i])
    return query_norm


@inline
def _compute_reduced_distance(
    index: _InvertedIndex, queries: _CompressedMatrix, query_index: int, row_index: int
) -> float:
    """Compute the exact reduced distance by merging the sorted column indices of the query and the row."""
    rows = index.rows
    distance = 0.0
    i = queries.offsets[query_index]
    query_stop = queries.offsets[query_index + 1]
    j = rows.offsets[row_index]
    row_stop = rows.offsets[row_index + 1]
    while i < query_stop or j < row_stop:
        query_column = queries.indices[i] if i < query_stop else len(index.scales)
        row_column = rows.indices[j] if j < row_stop else len(index.scales)
        query_value = queries.values[i] if query_column <= row_column else 0.0
        row_value = rows.values[j] if row_column <= query_column else 0.0
        term = min(abs(query_value - row_value) * index.scales[min(query_column, row_column)], MAX_DIFFERENCE)
        term = term * term if index.is_squared else term
        distance = distance + term if index.is_sum else max(distance, term)
        i = i + (query_column <= row_column)
        j = j + (row_column <= query_column)
    return distance


@inline
def _insert_top_k(top_k: OutVector[np.float64], value: float) -> float:
    """Insert `value` into the ascending array `top_k` in place of its maximum. Return the new maximum."""
    insert_sorted(top_k, len(top_k) - 1, value)
    kth_value: float = top_k[-1]
    return kth_value


@kernel
def _find_candidates(
    index: _InvertedIndex,
    queries: _CompressedMatrix,
    query_groups: Vector[np.int32],
    query_start: int,
    reduced_radius: float,
    estimates: OutVector[np.float64],
    top_k: OutVector[np.float64],
    candidates: _Candidates,
) -> int:
    """Write the candidates of the queries from `query_start` on, and return the number of completed queries.

    An estimate plus or minus its rounding error gives an upper and a lower bound on the reduced distance. A
    row is a candidate if its lower bound exceeds neither the k-th smallest upper bound nor `reduced_radius`.
    Chebyshev has no estimate, and uses the exact distance to every row. `top_k` is empty for a radius query.

    The kernel returns early when `candidates` has too little capacity for a query that matches every row.
    """
    candidate_count = 0
    for completed_count in range(len(candidates.offsets) - 1):
        if candidate_count + len(estimates) > len(candidates.row_indices):
            return completed_count
        query_index = query_start + completed_count
        query_norm = 0.0
        relative_error = _RELATIVE_ERROR * index.is_sum
        if index.is_sum:
            query_norm = _estimate_distances(index, queries, query_index, estimates)
        else:
            for i in range(len(estimates)):
                estimates[i] = _compute_reduced_distance(index, queries, query_index, i)
        for i in range(len(estimates) if len(query_groups) else 0):
            estimates[i] = np.inf if index.groups[i] == query_groups[query_index] else estimates[i]

        kth_upper_bound = np.inf
        for j in range(len(top_k)):
            top_k[j] = np.inf
        for i in range(len(estimates) if len(top_k) else 0):
            if estimates[i] + relative_error * index.reduced_norms[i] < kth_upper_bound:
                kth_upper_bound = _insert_top_k(top_k, estimates[i] + relative_error * index.reduced_norms[i])

        bound = min(kth_upper_bound + query_norm * (1 + relative_error), reduced_radius)
        limit = bound * (1 + 4 * TIE_TOLERANCE) - query_norm * (1 - relative_error)
        for i in range(len(estimates)):
            if estimates[i] - relative_error * index.reduced_norms[i] <= limit and estimates[i] < np.inf:
                distance = _compute_reduced_distance(index, queries, query_index, i)
                candidates.row_indices[candidate_count] = i
                candidates.reduced_distances[candidate_count] = distance
                candidate_count += 1
        candidates.offsets[completed_count + 1] = candidate_count
    return len(candidates.offsets) - 1
