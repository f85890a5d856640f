"""Counting of values that are missing or far outside the training range, and filling of missing values."""

from typing import NamedTuple

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.jit.arrays import Matrix, OutMatrix, Vector
from voisin.jit.compiler import kernel
from voisin.jit.lanes import (
    LANE_COUNT,
    broadcast,
    load,
    load_row,
    reduce_sum,
    select_if_equal,
    select_max,
    select_min,
    store,
)

# The indices of the fields of `RangeCheckResult` in the kernel's output.
_MISSING_COUNT, _OUT_OF_RANGE_COUNT, _EXAMPLE = range(3)
_ELEMENTS_PER_SLICE = 1 << 19


class RangeCheckResult(NamedTuple):
    """The counts of missing and out-of-range values in each column, and its first out-of-range value."""

    missing_counts: Vector[np.float64]
    out_of_range_counts: Vector[np.float64]
    out_of_range_examples: Vector[np.float64]


def find_missing_or_out_of_range(
    numbers: Matrix[np.float64], bounds: Matrix[np.float64]
) -> RangeCheckResult | None:
    """Count the `numbers` that are NaN or outside `bounds`, or return None if there are none.

    `bounds` has a row of lower bounds and a row of upper bounds, padded to the SIMD width.
    """
    statistics = np.zeros((3, bounds.shape[1]))
    if not _count_missing_and_out_of_range(numbers, bounds, statistics):
        return None
    return RangeCheckResult(*statistics[:, : numbers.shape[1]])


def fill_missing(
    numbers: Matrix[np.float64], fill_values: Vector[np.float64], jobs: int = 1
) -> tuple[Matrix[np.float64], Matrix[np.bool_] | None]:
    """Return a copy of `numbers` with `fill_values` for NaN, and the mask of NaN; or `numbers` and None."""
    missing_mask = np.isnan(numbers)
    if not missing_mask.any():
        return numbers, None
    filled_numbers = np.empty(numbers.shape)

    def fill_slice(row_slice: slice) -> None:
        _fill_missing_into(numbers[row_slice], fill_values, filled_numbers[row_slice])

    Threads(jobs).run(fill_slice, make_slices(len(numbers), 1 + _ELEMENTS_PER_SLICE // numbers.shape[1]))
    return filled_numbers, missing_mask


@kernel(interpreter_cost=lambda numbers, bounds, _: 6e3 * len(numbers) * bounds.shape[1])
def _count_missing_and_out_of_range(
    numbers: Matrix[np.float64], bounds: Matrix[np.float64], statistics: OutMatrix[np.float64]
) -> bool:
    """Fill the zeroed `statistics`, and return whether any value is NaN or outside `bounds`.

    A value is flagged if it differs from itself clipped to `bounds`, which is also true of NaN.
    """
    zero = broadcast(0.0)
    one = broadcast(1.0)
    flagged_counts = broadcast(0.0)
    # Iterate in reverse, so that the first out-of-range value is written last.
    for i in range(len(numbers) - 1, -1, -1):
        for j in range(0, numbers.shape[1], LANE_COUNT):
            x = load_row(numbers, (i, j))
            clipped = select_min(select_max(x, load(bounds, (0, j))), load(bounds, (1, j)))
            is_flagged = select_if_equal(clipped, x, zero, one)
            is_out_of_range = select_if_equal(x, x, is_flagged, zero)
            flagged_counts = flagged_counts + is_flagged
            missing_counts = load(statistics, (_MISSING_COUNT, j)) + (is_flagged - is_out_of_range)
            store(statistics, (_MISSING_COUNT, j), missing_counts)
            out_of_range_counts = load(statistics, (_OUT_OF_RANGE_COUNT, j)) + is_out_of_range
            store(statistics, (_OUT_OF_RANGE_COUNT, j), out_of_range_counts)
            examples = select_if_equal(is_out_of_range, one, x, load(statistics, (_EXAMPLE, j)))
            # Adding 0 keeps LLVM from making this a masked store, which would stall the next load.
            store(statistics, (_EXAMPLE, j), examples + 0.0)
    has_flagged_values: bool = reduce_sum(flagged_counts) > 0
    return has_flagged_values


@kernel(interpreter_cost=lambda numbers, *_: 700 * numbers.size)
def _fill_missing_into(
    numbers: Matrix[np.float64],
    fill_values: Vector[np.float64],
    filled_numbers: OutMatrix[np.float64],
) -> None:
    """Copy `numbers` to `filled_numbers`, replacing NaN in column j with `fill_values[j]`."""
    for i in range(len(numbers)):
        for j in range(len(fill_values)):
            x = numbers[i, j]
            fill_value = fill_values[j]
            filled_numbers[i, j] = x if x == x else fill_value
