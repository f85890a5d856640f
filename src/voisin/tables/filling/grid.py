"""The precision of a training column: the evenly spaced values to which an imputed mean is rounded."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.jit.arrays import Vector
from voisin.tables.arrow import TICKS_PER_SECOND
from voisin.tables.sparse import is_sparse
from voisin.tables.table import Table

SECONDS_PER_DAY = 86_400
_MICROSECONDS_PER_SECOND = 10**6


@dataclass(frozen=True, eq=False)
class ValueGrid:
    """The values (`origin` + n × `step`) / `ticks_per_unit` for integer n, in exact integer arithmetic.

    Averaging n rather than the values keeps the digits of 64-bit integers and of nanosecond timestamps.
    """

    origin: int
    step: int
    ticks_per_unit: int
    """The number of ticks per unit of the column. For a time, the unit is a second."""
    max_index: int
    indices: Vector[np.float64]
    """The grid index n of each training row, or NaN for a missing value."""

    def round_to_ticks(self, mean_indices: Vector[np.float64]) -> NDArray[np.object_]:
        """Return the nearest grid values, as Python integers that count ticks."""
        # The tolerance keeps the order of a sum from deciding a tie.
        indices = np.floor(mean_indices + (0.5 + 1e-9)).tolist()
        ticks = [self.origin + min(int(index), self.max_index) * self.step for index in indices]
        return np.array(ticks, object)


def infer_file_grids(table: Table) -> dict[str, ValueGrid | None]:
    """Return the grid of each numeric and time feature of a table that was read from a file."""
    if is_sparse(table.numbers):
        return {}
    is_used = True if table.weights is None else table.weights > 0
    return {
        column.name: _infer_parsed_grid(np.where(is_used, values, np.nan), is_time=column.kind == "time")
        for column, values in zip(table.schema.numeric, table.numbers.T, strict=True)
        if column.kind != "ordinal"
    }


def infer_typed_grid(array: pa.Array, *, round_integers: bool) -> ValueGrid | None:
    """Return the grid of a temporal `array`, or of an integer one if `round_integers` is set, else None."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"))
    is_time = pa.types.is_temporal(array.type)
    has_grid_type = is_time or (round_integers and pa.types.is_integer(array.type))
    if not has_grid_type or array.null_count == len(array):
        return None
    is_present = array.is_valid().to_numpy(zero_copy_only=False)
    if not is_time:
        return _create_grid(array.drop_null().to_numpy(), is_present, None)
    max_step_seconds = 1 if pa.types.is_duration(array.type) else SECONDS_PER_DAY
    ticks = array.drop_null().view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return _create_grid(ticks.to_numpy(), is_present, TICKS_PER_SECOND[array.type.unit], max_step_seconds)


def _infer_parsed_grid(values: Vector[np.float64], *, is_time: bool) -> ValueGrid | None:
    """Return the grid of a parsed column of times, integers or at most two distinct values, else None."""
    is_present = ~np.isnan(values)
    present_values = values[is_present]
    if not len(present_values):
        return None
    min_value = float(present_values.min())
    max_value = float(present_values.max())
    max_magnitude = max(-min_value, max_value)
    if is_time and max_magnitude * _MICROSECONDS_PER_SECOND < 2**62:
        microseconds = np.rint(present_values * _MICROSECONDS_PER_SECOND).astype(np.int64)
        return _create_grid(microseconds, is_present, _MICROSECONDS_PER_SECOND)
    if ((present_values == min_value) | (present_values == max_value)).all():
        # The denominator of a float is a power of two, so the larger one is a common denominator.
        min_numerator, min_denominator = min_value.as_integer_ratio()
        max_numerator, max_denominator = max_value.as_integer_ratio()
        denominator = max(min_denominator, max_denominator)
        origin = min_numerator * (denominator // min_denominator)
        step = max_numerator * (denominator // max_denominator) - origin
        return ValueGrid(origin, step, denominator, 1, np.where(is_present, values > min_value, np.nan))
    if (present_values % 1).any():
        return None
    return ValueGrid(int(min_value), 1, 1, int(max_value) - int(min_value), values - min_value)


def _create_grid(
    ticks: NDArray[np.integer],
    is_present: Vector[np.bool_],
    ticks_per_second: int | None,
    max_step_seconds: int = SECONDS_PER_DAY,
) -> ValueGrid:
    """Create the grid of the non-missing `ticks`: integers, or times unless `ticks_per_second` is None.

    The step for times is the largest of a day, minute, second, millisecond and microsecond that divides all
    of them and is at most `max_step_seconds`, or else one tick.
    """
    origin = int(ticks.min())
    # Unsigned subtraction wraps around, which gives the exact difference for either signedness.
    offsets = ticks.astype(np.uint64) - np.uint64(origin % 2**64)
    max_offset = int(offsets.max())
    if ticks_per_second is None:
        has_two_values = ((offsets == 0) | (offsets == max_offset)).all()
        step = max(max_offset, 1) if has_two_values else 1
    else:
        common_divisor = math.gcd(origin, int(np.gcd.reduce(offsets)))
        candidate_steps = [
            ticks_per_second * seconds for seconds in (SECONDS_PER_DAY, 60, 1) if seconds <= max_step_seconds
        ]
        candidate_steps += [
            max(1, ticks_per_second // divisor) for divisor in (1000, _MICROSECONDS_PER_SECOND)
        ]
        step = next((candidate for candidate in candidate_steps if common_divisor % candidate == 0), 1)
    indices = np.full(len(is_present), np.nan)
    indices[is_present] = offsets // np.uint64(step)
    return ValueGrid(origin, step, ticks_per_second or 1, max_offset // step, indices)
