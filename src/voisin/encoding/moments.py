"""Numerically stable means and standard deviations of columns, from partial results that can be merged."""

from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from voisin.base.array_checks import require, validate_array
from voisin.base.json_values import State
from voisin.base.threads import Threads, make_slices
from voisin.jit.arrays import Matrix, OutMatrix, Vector
from voisin.jit.compiler import kernel
from voisin.jit.lanes import (
    LANE_COUNT,
    broadcast,
    compute_sqrt,
    load,
    load_row,
    pad_to_lanes,
    replace_nan,
    select_max,
    select_min,
    store,
)
from voisin.tables.sparse import is_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A column is constant if its range is at most this fraction of its magnitude.
_CONSTANT_TOLERANCE = 1e-14
# A smaller range has no finite reciprocal.
_MIN_RANGE = 1e-300
_ELEMENTS_PER_SLICE = 1 << 19
# Rows are processed in blocks, so that they are still cached when the next `LANE_COUNT` columns are read.
_ROWS_PER_BLOCK = 16

# The indices of the fields of `Moments` in the kernels' output.
_COUNT, _MEAN, _REMAINDER, _STD, _LOW, _HIGH = range(6)
# The sparse kernel counts a column's stored elements in this field, and finally resets it to 0.
_STORED_COUNT = _REMAINDER


class Moments(NamedTuple):
    """Statistics of the non-missing values of each column. `std` is the population standard deviation."""

    value_count: Vector[np.float64]
    mean: Vector[np.float64]
    remainder: Vector[np.float64]
    """The rounding error of `mean`. It makes even a mean near 1e15 independent of the row order."""
    std: Vector[np.float64]
    low: Vector[np.float64]
    high: Vector[np.float64]

    @classmethod
    def from_array(cls, numbers: Matrix[np.float64], jobs: int = 1) -> "Moments":
        """Compute the moments of each column of a dense or sparse matrix, in which NaN is missing."""
        if is_sparse(numbers):
            return cls._from_sparse(numbers)
        column_count = numbers.shape[1]

        def compute_slice_moments(row_slice: slice) -> Moments:
            statistics = np.zeros((len(cls._fields), pad_to_lanes(column_count)))
            _compute_dense_moments(np.ascontiguousarray(numbers[row_slice]), statistics)
            return cls(*statistics[:, :column_count])

        rows_per_slice = max(256, _ELEMENTS_PER_SLICE // max(1, column_count))
        row_slices = make_slices(max(1, len(numbers)), rows_per_slice)
        return reduce(cls.merge, Threads(jobs).map(compute_slice_moments, row_slices))

    @classmethod
    def _from_sparse(cls, matrix: "csr_array") -> "Moments":
        row_count, column_count = matrix.shape
        statistics = np.zeros((column_count, len(cls._fields)))
        _compute_sparse_moments(
            matrix.indices.astype(np.int32, copy=False), matrix.data, row_count, statistics
        )
        return cls(*statistics.T.copy())

    def to_state(self) -> State:
        """Serialize the moments for a model file."""
        return {
            "present": self.value_count,
            "mean": self.mean,
            "remainder": self.remainder,
            "std": self.std,
            "low": self.low,
            "high": self.high,
        }

    @classmethod
    def from_state(cls, state: State, column_count: int) -> "Moments":
        """Validate the result of `to_state`, and restore the moments of `column_count` columns from it."""
        shape = (column_count,)
        moments = cls(
            value_count=validate_array(state["present"], np.float64, shape),
            mean=validate_array(state["mean"], np.float64, shape),
            remainder=validate_array(state["remainder"], np.float64, shape),
            std=validate_array(state["std"], np.float64, shape),
            low=validate_array(state["low"], np.float64, shape, require_finite=False),
            high=validate_array(state["high"], np.float64, shape, require_finite=False),
        )
        require((moments.std[moments.has_variance] > 0).all(), "a standard deviation is not positive")
        return moments

    def merge(self, other: "Moments") -> "Moments":
        """Combine the moments of two sets of rows by Chan's update.

        The update uses standard deviations, because variances could overflow.
        """
        value_count = self.value_count + other.value_count
        self_fraction = self.value_count / np.maximum(value_count, 1)
        other_fraction = other.value_count / np.maximum(value_count, 1)
        origin = np.where(self_fraction > 0, self.mean, other.mean)
        mean_difference = (other.mean - origin) + (other.remainder - self.remainder)
        offset = self.remainder + other_fraction * mean_difference
        mean = origin + offset
        pooled_std = np.hypot(np.sqrt(self_fraction) * self.std, np.sqrt(other_fraction) * other.std)
        return Moments(
            value_count=value_count,
            mean=mean,
            remainder=offset - (mean - origin),
            std=np.hypot(pooled_std, np.sqrt(self_fraction * other_fraction) * mean_difference),
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
        )

    @property
    def has_variance(self) -> Vector[np.bool_]:
        """The mask of non-constant columns. It tests the range, as `std` of a constant 0.1 may not be 0."""
        magnitude = np.maximum(np.abs(self.low), np.abs(self.high))
        tolerance: Vector[np.float64] = np.maximum(_CONSTANT_TOLERANCE * magnitude, _MIN_RANGE)
        return self.high - self.low > tolerance

    @property
    def rounded_mean(self) -> Vector[np.float64]:
        """The mean, rounded to a short decimal where the two differ only by floating-point error.

        The fill value for 0.1, 0.2 and 0.3 must be at distance 0 from 0.2, in any summation order.
        """
        decimals = np.clip(6 - np.floor(np.log10(np.maximum(self.std, _MIN_RANGE))), 0, 22)
        multiplier = 10.0**decimals
        rounded = np.rint(np.clip(self.mean, -1e18, 1e18) * multiplier) / multiplier
        tolerance = 1e-13 * self.std + np.spacing(np.abs(self.mean))
        return np.where(np.abs(rounded - self.mean) <= tolerance, rounded, self.mean)


@kernel(interpreter_cost=lambda numbers, statistics: 4e3 * (len(numbers) + 5) * statistics.shape[1])
def _compute_dense_moments(numbers: Matrix[np.float64], statistics: OutMatrix[np.float64]) -> None:
    """Fill the zeroed `statistics`, one row per field of `Moments`, by the corrected two-pass algorithm.

    The first pass computes the count, the range r and a provisional mean m. The second sums d = (x − m) / r
    and d². Then the mean is m + r × mean(d), and the standard deviation is r × √(mean(d²) − mean(d)²).
    """
    row_count, column_count = numbers.shape
    for j in range(0, column_count, LANE_COUNT):
        store(statistics, (_LOW, j), broadcast(np.inf))
        store(statistics, (_HIGH, j), broadcast(-np.inf))
    for start in range(0, row_count, _ROWS_PER_BLOCK):
        for j in range(0, column_count, LANE_COUNT):
            counts = load(statistics, (_COUNT, j))
            sums = load(statistics, (_MEAN, j))
            minima = load(statistics, (_LOW, j))
            maxima = load(statistics, (_HIGH, j))
            stop = start + _ROWS_PER_BLOCK if start + _ROWS_PER_BLOCK < row_count else row_count
            for i in range(start, stop):
                x = load_row(numbers, (i, j))
                counts += select_max(x * 0.0 + 1.0, 0.0)
                sums += replace_nan(x, 0.0)
                minima = select_min(x, minima)
                maxima = select_max(x, maxima)
            store(statistics, (_COUNT, j), counts)
            store(statistics, (_MEAN, j), sums)
            store(statistics, (_LOW, j), minima)
            store(statistics, (_HIGH, j), maxima)
    for j in range(0, column_count, LANE_COUNT):
        means = load(statistics, (_MEAN, j)) / select_max(load(statistics, (_COUNT, j)), 1.0)
        store(statistics, (_MEAN, j), means)

    for start in range(0, row_count, _ROWS_PER_BLOCK):
        for j in range(0, column_count, LANE_COUNT):
            ranges = select_max(load(statistics, (_HIGH, j)) - load(statistics, (_LOW, j)), _MIN_RANGE)
            inverse_ranges = 1.0 / ranges
            means = load(statistics, (_MEAN, j))
            deviation_sums = load(statistics, (_REMAINDER, j))
            square_sums = load(statistics, (_STD, j))
            stop = start + _ROWS_PER_BLOCK if start + _ROWS_PER_BLOCK < row_count else row_count
            for i in range(start, stop):
                deviations = replace_nan(load_row(numbers, (i, j)) - means, 0.0) * inverse_ranges
                deviation_sums += deviations
                square_sums += deviations * deviations
            store(statistics, (_REMAINDER, j), deviation_sums)
            store(statistics, (_STD, j), square_sums)
    for j in range(0, column_count, LANE_COUNT):
        ranges = select_max(load(statistics, (_HIGH, j)) - load(statistics, (_LOW, j)), _MIN_RANGE)
        counts = select_max(load(statistics, (_COUNT, j)), 1.0)
        means = load(statistics, (_MEAN, j))
        corrections = load(statistics, (_REMAINDER, j)) / counts
        store(statistics, (_MEAN, j), means + corrections * ranges)
        store(statistics, (_REMAINDER, j), corrections * ranges - (load(statistics, (_MEAN, j)) - means))
        variances = select_max(load(statistics, (_STD, j)) / counts - corrections * corrections, 0.0)
        store(statistics, (_STD, j), ranges * compute_sqrt(variances))


@kernel
def _compute_sparse_moments(
    column_indices: Vector[np.int32],
    values: Vector[np.float64],
    row_count: int,
    statistics: OutMatrix[np.float64],
) -> None:
    """Fill the zeroed `statistics`, one row per column, in two passes over the stored `values`.

    Elements that are not stored are 0. Deviations are divided by the column's range before they are squared.
    """
    for moments in statistics:
        moments[_COUNT] = row_count
        moments[_LOW] = np.inf
        moments[_HIGH] = -np.inf
    for i in range(len(values)):
        moments = statistics[column_indices[i]]
        x = values[i]
        moments[_STORED_COUNT] += 1
        if x != x:
            moments[_COUNT] -= 1
        else:
            moments[_MEAN] += x
            moments[_LOW] = min(moments[_LOW], x)
            moments[_HIGH] = max(moments[_HIGH], x)
    for moments in statistics:
        moments[_MEAN] /= max(moments[_COUNT], 1.0)
        if moments[_STORED_COUNT] < row_count:
            moments[_LOW] = min(moments[_LOW], 0.0)
            moments[_HIGH] = max(moments[_HIGH], 0.0)
            value_range = max(moments[_HIGH] - moments[_LOW], _MIN_RANGE)
            moments[_STD] = (row_count - moments[_STORED_COUNT]) * (moments[_MEAN] / value_range) ** 2
    for i in range(len(values)):
        moments = statistics[column_indices[i]]
        x = values[i]
        if x == x:
            moments[_STD] += ((x - moments[_MEAN]) / max(moments[_HIGH] - moments[_LOW], _MIN_RANGE)) ** 2
    for moments in statistics:
        value_range = max(moments[_HIGH] - moments[_LOW], _MIN_RANGE)
        moments[_STD] = value_range * np.sqrt(moments[_STD] / max(moments[_COUNT], 1.0))
        moments[_REMAINDER] = 0.0
