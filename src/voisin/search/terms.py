"""Terms: the contribution of each column to the distance between two rows, for all indexes and explanations.

A padded row has the numeric columns followed by the level codes. Each of the two sections is padded with
zeros to a multiple of `LANE_COUNT` (8), so that a SIMD vector never mixes numbers and codes.
In a padded query, NaN marks an absent column of either section, whose term is 0.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import LaneVector, Matrix, OutMatrix, Vector
from voisin.jit.compiler import inline, kernel, template
from voisin.jit.lanes import LANE_COUNT, broadcast, load, load_row, prefetch, select_max, select_min, store

# Scaled differences are clipped to this value, so that their squares cannot overflow.
MAX_DIFFERENCE = 1e150
_MAX_PREFETCH_COLUMNS = 256


class RowArrays(NamedTuple):
    """The unpadded arrays of `EncodedRows`, in a form that kernels accept."""

    numbers: Matrix[np.float64]
    codes: Matrix[np.int32]


class Scaling(NamedTuple):
    """The parameters of the terms, per column of a padded row.

    A term is min(|x − x′| × scale, max_difference), squared if `is_squared`. A nominal column's maximum
    difference equals its scale, so that all mismatches have the same term. Padding has a scale of 0.
    """

    scales: Vector[np.float64]
    max_differences: Vector[np.float64]
    numeric_width: int
    """The padded width of the numeric section, which is also the index of the first nominal column."""
    is_squared: bool


@inline
def load_values(rows: RowArrays, numeric_width: int, row_index: int, column_index: int) -> LaneVector:
    """Load the 8 values of a row that start at the padded index `column_index`."""
    if column_index < numeric_width:
        return load_row(rows.numbers, (row_index, column_index))
    return load_row(rows.codes, (row_index, column_index - numeric_width))


@inline
def get_value(rows: RowArrays, numeric_width: int, row_index: int, column_index: int) -> float:
    """Return the value of a row at the padded index `column_index`, which must not refer to padding."""
    if column_index < numeric_width:
        return rows.numbers[row_index, column_index]
    return rows.codes[row_index, column_index - numeric_width]


@inline
def prefetch_value(rows: RowArrays, numeric_width: int, row_index: int, column_index: int) -> None:
    """Prefetch the value that `get_value` returns."""
    if column_index < numeric_width:
        prefetch(rows.numbers, (row_index, column_index))
    else:
        prefetch(rows.codes, (row_index, column_index - numeric_width))


@inline
def prefetch_row(rows: RowArrays, row_index: int) -> None:
    """Prefetch the start of a row. The hardware prefetcher loads the remainder."""
    numeric_count = rows.numbers.shape[1]
    stop = numeric_count + LANE_COUNT - 1 if numeric_count < _MAX_PREFETCH_COLUMNS else _MAX_PREFETCH_COLUMNS
    for j in range(0, stop, LANE_COUNT):
        prefetch(rows.numbers, (row_index, j))
    prefetch(rows.codes, (row_index, 0))


@inline
def compute_term(scaling: Scaling, column_index: int, difference: LaneVector) -> LaneVector:
    """Compute the terms of the 8 columns that start at `column_index`, from their unscaled `difference`."""
    return compute_gap_term(scaling, column_index, abs(difference))


@inline
def compute_gap_term(scaling: Scaling, column_index: int, gap: LaneVector) -> LaneVector:
    """Act as `compute_term` for an absolute difference. The term is 0 where `gap` is negative or NaN."""
    gap = select_max(gap * load(scaling.scales, column_index), 0.0)
    gap = select_min(gap, load(scaling.max_differences, column_index))
    return gap * gap if scaling.is_squared else gap


@template
def combine_terms(
    combine: Callable[[LaneVector, LaneVector], LaneVector],
    scaling: Scaling,
    padded_queries: Matrix[np.float64],
    query_index: int,
    rows: RowArrays,
    row_index: int,
    accumulator: LaneVector,
    start: int,
) -> LaneVector:
    """Fold the terms between a query and a row into `accumulator`, from the numeric column `start` on."""
    # The numeric columns that fill complete vectors need no masked load.
    unmasked_width = rows.numbers.shape[1] & -LANE_COUNT
    for j in range(start, unmasked_width, LANE_COUNT):
        difference = load(rows.numbers, (row_index, j)) - load(padded_queries, (query_index, j))
        accumulator = combine(accumulator, compute_term(scaling, j, difference))
    for j in range(unmasked_width, len(scaling.scales), LANE_COUNT):
        row_values = load_values(rows, scaling.numeric_width, row_index, j)
        difference = row_values - load(padded_queries, (query_index, j))
        accumulator = combine(accumulator, compute_term(scaling, j, difference))
    return accumulator


@inline
def sum_unclipped_terms(
    scaling: Scaling,
    padded_queries: Matrix[np.float64],
    query_index: int,
    rows: RowArrays,
    row_pair: tuple[int, int],
    next_row_pair: tuple[int, int],
) -> tuple[LaneVector, LaneVector]:
    """Sum the terms of the complete numeric vectors for two rows, and prefetch `next_row_pair`.

    This omits half the operations of `compute_term`. An accumulator equals that of `combine_terms` if its sum
    is below `MAX_DIFFERENCE`, because no difference is then clipped or NaN.
    """
    first_sums = second_sums = broadcast(0.0)
    for j in range(0, rows.numbers.shape[1] & -LANE_COUNT, LANE_COUNT):
        prefetch(rows.numbers, (next_row_pair[0], j))
        prefetch(rows.numbers, (next_row_pair[1], j))
        query_values = load(padded_queries, (query_index, j))
        scales = load(scaling.scales, j)
        first = (load(rows.numbers, (row_pair[0], j)) - query_values) * scales
        second = (load(rows.numbers, (row_pair[1], j)) - query_values) * scales
        if scaling.is_squared:
            first_sums += first * first
            second_sums += second * second
        else:
            first_sums += abs(first)
            second_sums += abs(second)
    return first_sums, second_sums


def estimate_interpreted_scan(query_count: int, row_count: int, scaling: Scaling) -> float:
    """Estimate the nanoseconds in which the interpreter compares each query with `row_count` rows."""
    return query_count * (3e4 + len(scaling.scales) * (4e3 + 12 * row_count))


@kernel(interpreter_cost=lambda *arguments: 3e3 * arguments[-1].size)
def write_terms(
    rows: RowArrays,
    scaling: Scaling,
    queries: RowArrays,
    index_pairs: Matrix[np.int32],
    terms: OutMatrix[np.float64],
) -> None:
    """Write the padded terms between query `index_pairs[0, i]` and row `index_pairs[1, i]` to `terms[i]`."""
    numeric_width = scaling.numeric_width
    for i in range(len(terms)):
        for j in range(0, len(scaling.scales), LANE_COUNT):
            row_values = load_values(rows, numeric_width, index_pairs[1, i], j)
            query_values = load_values(queries, numeric_width, index_pairs[0, i], j)
            store(terms, (i, j), compute_term(scaling, j, row_values - query_values))


def reduce_leave_one_out(reduction: np.ufunc, terms: Matrix[np.float64]) -> Matrix[np.float64]:
    """Return a matrix whose row i is the `reduction` of all rows of `terms` except row i.

    Prefix and suffix reductions are combined, because subtracting from the total would leave rounding error.
    """
    reduced = np.zeros_like(terms)
    reduced[1:] = reduction.accumulate(terms[:-1])
    reduced[:-1] = reduction(reduced[:-1], reduction.accumulate(terms[:0:-1])[::-1])
    return reduced
