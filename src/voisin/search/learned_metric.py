"""The learned metric: a Euclidean distance after a warp of each numeric column and a linear map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from voisin.base.array_checks import require, validate_array
from voisin.base.json_values import State
from voisin.base.threads import Threads, make_slices
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Matrix, Vector
from voisin.search.adaptive import AdaptiveIndex
from voisin.search.index import ResultCallback
from voisin.search.metrics import get_metric
from voisin.search.space import SearchSpace
from voisin.search.warps import PIECE_COUNT, Pieces, apply_warps, multiply_rows
from voisin.tables.sparse import to_dense

_ELEMENTS_PER_SLICE = 1 << 17
# The limit on the magnitude of a stored parameter, with which no distance can overflow.
_MAX_PARAMETER = 1e30


@dataclass(frozen=True, eq=False)
class LearnedMetric:
    """The squared distance ‖(u − u′) `matrix`‖² + Σ `nominal_weights` over the levels that differ.

    u holds the warped values of `numeric_columns`. Columns that neither index vector lists are ignored.
    """

    numeric_columns: Vector[np.int64]
    knots: Matrix[np.float64]
    """The ascending ends of the pieces of each warp, in the column's units. The last may be repeated."""
    increments: Matrix[np.float64]
    """The increase of each warp over each of its pieces."""
    matrix: Matrix[np.float64] | None
    """None is the identity."""
    nominal_columns: Vector[np.int64]
    nominal_weights: Vector[np.float64]

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces.from_knots(self.numeric_columns, self.knots)

    def warp(self, numbers: Matrix[np.float64]) -> Matrix[np.float64]:
        """Return the warped `numeric_columns` of `numbers`."""
        warped = np.empty((len(numbers), len(self.numeric_columns)))
        apply_warps(self.pieces, self.increments, np.ascontiguousarray(numbers), warped)
        return warped

    def transform(self, rows: EncodedRows, jobs: int = 1) -> EncodedRows:
        """Return the rows of the Euclidean space. The result for a row does not depend on the others."""
        numbers = np.zeros((len(rows), len(self.numeric_columns)))

        def transform_slice(row_slice: slice) -> None:
            warped = self.warp(to_dense(rows.numbers[row_slice]))
            if self.matrix is None:
                numbers[row_slice] = warped
            else:
                multiply_rows(warped, self.matrix, numbers[row_slice])

        rows_per_slice = 1 + _ELEMENTS_PER_SLICE // max(1, rows.numbers.shape[1])
        Threads(jobs).run(transform_slice, make_slices(len(rows), rows_per_slice))
        return EncodedRows(numbers, rows.codes.take(self.nominal_columns, axis=1))

    def create_index(
        self, rows: EncodedRows, duplicate_keys: Vector[np.int32] | None, groups: Vector[np.int32] | None
    ) -> "LearnedMetricIndex":
        """Create an index of `rows`. `duplicate_keys` and `groups` are passed to `SearchSpace`."""
        scales = np.ones(len(self.numeric_columns))
        weights = np.append(scales, self.nominal_weights)
        space = SearchSpace(
            self.transform(rows), get_metric("euclidean"), scales, weights, duplicate_keys, groups
        )
        return LearnedMetricIndex(self, space)

    def compute_terms(self, first_rows: EncodedRows, second_rows: EncodedRows) -> Matrix[np.float64]:
        """Split the squared distance of each pair of rows among all features, with shape (features, pairs).

        A cross product of two columns is divided equally between them. So a column in which the rows agree
        has the term 0, and a difference that offsets another one can have a negative term.
        """
        numeric_count = first_rows.numbers.shape[1]
        terms = np.zeros((numeric_count + first_rows.codes.shape[1], len(first_rows)))
        differences = self.warp(first_rows.numbers) - self.warp(second_rows.numbers)
        factors = differences if self.matrix is None else differences @ (self.matrix @ self.matrix.T)
        terms[self.numeric_columns] = (differences * factors).T
        mismatch_mask = (first_rows.codes != second_rows.codes)[:, self.nominal_columns]
        terms[numeric_count + self.nominal_columns] = (mismatch_mask * self.nominal_weights).T
        return terms

    def to_state(self) -> State:
        """Serialize the metric for a model file."""
        return {
            "numeric_columns": self.numeric_columns,
            "knots": self.knots,
            "increments": self.increments,
            "matrix": self.matrix,
            "nominal_columns": self.nominal_columns,
            "nominal_weights": self.nominal_weights,
        }

    @classmethod
    def from_state(cls, state: State, numeric_count: int, nominal_count: int) -> Self:
        """Validate the result of `to_state` for a table with these feature counts, and restore the metric."""

        def validate_columns(key: str, column_count: int) -> Vector[np.int64]:
            columns = validate_array(state[key], np.int64, (None,), min_value=0, upper_bound=column_count)
            require(len(np.unique(columns)) == len(columns), "the learned metric repeats a column")
            return columns

        def validate_parameters(key: str, shape: tuple[int, ...], min_value: float) -> Matrix[np.float64]:
            return validate_array(
                state[key], np.float64, shape, min_value=min_value, upper_bound=_MAX_PARAMETER
            )

        numeric_columns = validate_columns("numeric_columns", numeric_count)
        nominal_columns = validate_columns("nominal_columns", nominal_count)
        width = len(numeric_columns)
        require(width + len(nominal_columns) > 0, "the learned metric has no column")
        knots = validate_array(state["knots"], np.float64, (width, PIECE_COUNT + 1))
        require((np.diff(knots) >= 0).all(), "the knots of a warp are not ascending")
        matrix = None
        if state["matrix"] is not None:
            matrix = validate_parameters("matrix", (width, width), -_MAX_PARAMETER)
        return cls(
            numeric_columns=numeric_columns,
            knots=knots,
            increments=validate_parameters("increments", (width, PIECE_COUNT), 0),
            matrix=matrix,
            nominal_columns=nominal_columns,
            nominal_weights=validate_parameters("nominal_weights", nominal_columns.shape, 0),
        )

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle without the cached `pieces`, whose arrays would be writable after unpickling."""
        return LearnedMetric, tuple(self.to_state().values())


class LearnedMetricIndex:
    """An index that transforms its queries by `metric`. `space` holds the transformed training rows."""

    def __init__(self, metric: LearnedMetric, space: SearchSpace) -> None:
        self.metric = metric
        self.space = space
        self._euclidean_index = AdaptiveIndex(space)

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
        self._euclidean_index.find_nearest(
            self.metric.transform(queries, jobs), k, callback, groups=groups, radius=radius, jobs=jobs
        )
