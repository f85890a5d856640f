"""Cosine search by reduction to Euclidean search: for unit vectors u and v, 1 − cos = ‖u − v‖² / 2.

A zero row has no direction, and is defined to be at distance 1 from every row. It is mapped to a unit vector
along an extra column. Training rows use one extra column and queries another.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector, Matrix, OutVector, Vector
from voisin.jit.compiler import inline, kernel
from voisin.search.index import Index, Neighbors, ResultCallback
from voisin.search.space import SearchSpace
from voisin.search.terms import reduce_leave_one_out
from voisin.tables.sparse import is_sparse, to_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ELEMENTS_PER_SLICE = 1 << 18
# Normalized values are rounded to multiples of 1 / _ROUNDING_SCALE, so that proportional rows become equal.
_ROUNDING_SCALE = 2.0**46


class AngularIndex:
    """A cosine index that wraps a Euclidean index of the normalized rows, created by `index_factory`."""

    def __init__(self, space: SearchSpace, index_factory: Callable[[SearchSpace], Index]) -> None:
        self.space = space
        self._index_factory = index_factory
        self._lock = threading.Lock()
        self._euclidean_index: Index | None = None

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
        with self._lock:
            if self._euclidean_index is None:
                self._euclidean_index = self._index_factory(normalize_space(self.space, jobs))
        # The Euclidean index returns d = √(‖u − v‖² / p) for p features, so 1 − cos = d² p / 2.
        distance_scale = len(self._euclidean_index.space.weights) / 2

        def convert_distances(neighbors: Neighbors) -> None:
            kth_distance = distance_scale * neighbors.kth_distance**2
            distances = distance_scale * neighbors.distances**2
            callback(neighbors._replace(kth_distance=kth_distance, distances=distances))

        unit_queries = normalize_rows(queries, self.space.weights, is_query=True, jobs=jobs)
        euclidean_radius = (radius / distance_scale) ** 0.5
        self._euclidean_index.find_nearest(
            unit_queries, k, convert_distances, groups=groups, radius=euclidean_radius, jobs=jobs
        )

    def __reduce__(self) -> tuple[object, ...]:
        return AngularIndex, (self.space, self._index_factory)


def normalize_space(space: SearchSpace, jobs: int) -> SearchSpace:
    """Return the Euclidean space of the normalized rows of `space`, with scales and weights of 1."""
    unit_rows = normalize_rows(space.encoded_rows, space.weights, is_query=False, jobs=jobs)
    ones = np.ones(len(space.weights) + 2)
    metric = space.metric._replace(is_angular=False)
    return replace(space, encoded_rows=unit_rows, metric=metric, scales=ones, weights=ones)


def normalize_rows(
    rows: EncodedRows, weights: Vector[np.float64], *, is_query: bool, jobs: int = 1
) -> EncodedRows:
    """Scale `rows` to unit norm, and append the two indicator columns for zero rows.

    Each column is first multiplied by the square root of its weight, which weights its products.
    """
    column_factors = np.sqrt(weights / weights.max())
    if is_sparse(rows.numbers):
        return EncodedRows(_normalize_sparse_rows(rows.numbers, column_factors, is_query), rows.codes)
    row_count, column_count = rows.numbers.shape
    unit_rows = np.empty((row_count, column_count + 2))

    def normalize_slice(row_slice: slice) -> None:
        block = unit_rows[row_slice]
        np.multiply(rows.numbers[row_slice], column_factors, out=block[:, :column_count])
        block[:, column_count:] = 0
        zero_indicators = np.empty(len(block))
        _normalize_segments(block.ravel(), np.arange(len(block) + 1) * (column_count + 2), zero_indicators)
        block[:, column_count + is_query] = zero_indicators

    Threads(jobs).run(normalize_slice, make_slices(row_count, 1 + _ELEMENTS_PER_SLICE // column_count))
    return EncodedRows(unit_rows, rows.codes)


def _normalize_sparse_rows(
    matrix: "csr_array", column_factors: Vector[np.float64], is_query: bool
) -> "csr_array":
    """Multiply `matrix` by `column_factors`, normalize its rows and append the zero-row indicator columns."""
    from scipy.sparse import csr_array, hstack

    values = matrix.data * column_factors[matrix.indices]
    zero_indicators = np.empty(matrix.shape[0])
    _normalize_segments(values, matrix.indptr.astype(np.int64), zero_indicators)
    unit_rows = csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
    indicator_columns = csr_array(np.outer(zero_indicators, [not is_query, is_query]))
    return to_sparse(hstack([unit_rows, indicator_columns], "csr"))


def _compute_unit_vectors(rows: EncodedRows, weights: Vector[np.float64]) -> Matrix[np.float64]:
    """Normalize dense `rows` without the indicator columns, so that a zero row stays zero."""
    return normalize_rows(rows, weights, is_query=False).numbers[:, :-2]


def compute_angular_terms(
    space: SearchSpace, queries: EncodedRows, query_indices: IndexVector, row_indices: IndexVector
) -> Matrix[np.float64]:
    """Compute the cosine equivalent of `SearchSpace.compute_terms`, for dense rows.

    The terms are squared differences of unit vectors. For a pair of zero rows, every term is 1.
    """
    unit_queries = _compute_unit_vectors(queries.take(query_indices), space.weights)
    unit_rows = _compute_unit_vectors(space.encoded_rows.take(row_indices), space.weights)
    terms = (unit_queries - unit_rows) ** 2
    terms[~(unit_queries.any(axis=1) | unit_rows.any(axis=1))] = 1
    return terms.T


def compute_drop_column_cosine_distances(
    space: SearchSpace, query: EncodedRows, row_indices: IndexVector
) -> Matrix[np.float64]:
    """Compute the distances from one `query` to the rows `row_indices`, with each column dropped in turn.

    The result has shape (column count, row count).
    """
    unit_query = _compute_unit_vectors(query, space.weights).T
    unit_rows = _compute_unit_vectors(space.encoded_rows.take(row_indices), space.weights).T
    dot_products = reduce_leave_one_out(np.add, unit_query * unit_rows)
    row_squared_norms = reduce_leave_one_out(np.add, unit_rows**2)
    query_squared_norms = reduce_leave_one_out(np.add, unit_query**2)
    norm_products = np.sqrt(row_squared_norms * query_squared_norms)
    distances: Matrix[np.float64] = 1 - dot_products / np.where(norm_products > 0, norm_products, np.inf)
    return distances.clip(0).round(14)


@inline
def _normalize_vector(values: OutVector[np.float64]) -> bool:
    """Scale `values` to unit norm in place. Return False, and leave them unchanged, for a zero vector.

    The values are divided by the largest magnitude first, so that no square overflows.
    """
    max_magnitude = 0.0
    squared_norm = 0.0
    for j in range(len(values)):
        max_magnitude = max(max_magnitude, abs(values[j]))
    if max_magnitude < 1e-300:
        return False
    inverse_max = 1 / max_magnitude
    for j in range(len(values)):
        squared_norm += (values[j] * inverse_max) ** 2
    factor = _ROUNDING_SCALE / np.sqrt(squared_norm)
    for j in range(len(values)):
        # Adding 0 turns -0.0 into 0.0.
        values[j] = np.rint(values[j] * inverse_max * factor) * (1 / _ROUNDING_SCALE) + 0.0
    return True


@kernel
def _normalize_segments(
    values: OutVector[np.float64], offsets: Vector[np.int64], zero_indicators: OutVector[np.float64]
) -> None:
    """Normalize each `values[offsets[i] : offsets[i + 1]]`. Set `zero_indicators[i]` to 1 if it is zero."""
    for i in range(len(zero_indicators)):
        zero_indicators[i] = not _normalize_vector(values[offsets[i] : offsets[i + 1]])
