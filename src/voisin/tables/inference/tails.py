"""The lowest and the highest distinct values of each column, found in one pass instead of by sorting."""

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.jit.arrays import Matrix, OutMatrix, Vector
from voisin.jit.compiler import kernel, routine
from voisin.jit.hashing import mix_word
from voisin.jit.lanes import LANE_COUNT, prefetch

_HASH_BITS = 6
_PREFETCH_DISTANCE = 8
# The working memory of this many columns stays in the first-level cache.
_MAX_BLOCK_COLUMNS = 32
_MAX_SERIAL_ELEMENT_COUNT = 1 << 18


def select_tails(
    numbers: Matrix[np.float64], tail_length: int, column_indices: Vector[np.intp], jobs: int = 1
) -> Matrix[np.float64]:
    """Return the `tail_length` lowest and highest distinct values of the columns at `column_indices`.

    The result has one row per column, of `2 * tail_length` values. If a column has fewer distinct values than
    that, some occur twice or are NaN.
    """
    numbers = np.ascontiguousarray(numbers)
    tails = np.full((2 * len(column_indices), tail_length), np.inf)

    def collect_block(block: slice) -> None:
        indices = column_indices[block].astype(np.int64)
        limits = np.full((len(indices), 2), np.inf)
        recent_values = np.full((len(indices), 1 << _HASH_BITS), np.nan)
        block_tails = tails[2 * block.start : 2 * block.stop]
        _collect_tails(numbers, numbers.view(np.uint64), indices, limits, recent_values, block_tails)

    thread_count = jobs if len(numbers) * len(column_indices) > _MAX_SERIAL_ELEMENT_COUNT else 1
    block_size = min(_MAX_BLOCK_COLUMNS, -(-len(column_indices) // thread_count))
    Threads(thread_count).run(collect_block, make_slices(len(column_indices), block_size))
    tails[tails == np.inf] = np.nan
    tails[1::2] *= -1
    return tails.reshape(len(column_indices), -1)


@routine
def _insert_distinct(tails: OutMatrix[np.float64], tail_index: int, value: float) -> float:
    """Insert `value` into the ascending `tails[tail_index]` unless it is there. Return the last element.

    `value` must be below the last element, which it displaces.
    """
    position = 0
    while tails[tail_index, position] < value:
        position += 1
    if tails[tail_index, position] != value:
        for i in range(tails.shape[1] - 1, position, -1):
            tails[tail_index, i] = tails[tail_index, i - 1]
        tails[tail_index, position] = value
    last_value: float = tails[tail_index, tails.shape[1] - 1]
    return last_value


@kernel(
    interpreter_cost=lambda numbers, _, column_indices, *rest: (
        4e3 * (len(numbers) + 200) * len(column_indices)
    )
)
def _collect_tails(
    numbers: Matrix[np.float64],
    number_bits: Matrix[np.uint64],
    column_indices: Vector[np.int64],
    limits: OutMatrix[np.float64],
    recent_values: OutMatrix[np.float64],
    tails: OutMatrix[np.float64],
) -> None:
    """Fill row 2 j of `tails` with the lowest values of column j, and row 2 j + 1 with the negated highest.

    `limits[j]` holds the last element of both rows. `recent_values[j]` is a hash table of values that were
    already inserted, for a column with too few distinct values for its limits to exclude any.
    """
    for i in range(len(numbers)):
        # The hardware prefetcher does not follow the stride between the rows of a wide table.
        for j in range(0, len(column_indices), LANE_COUNT):
            prefetch(numbers, (i + _PREFETCH_DISTANCE, column_indices[j]))
        for j in range(len(column_indices)):
            column_index = np.uint64(column_indices[j])
            value = numbers[i, column_index]
            if (value < limits[j, 0]) | (-value < limits[j, 1]):
                slot = mix_word(np.uint64(0), number_bits[i, column_index]) >> np.uint64(64 - _HASH_BITS)
                if recent_values[j, slot] == value:
                    continue
                recent_values[j, slot] = value
                if value < limits[j, 0]:
                    limits[j, 0] = _insert_distinct(tails, 2 * j, value)
                if -value < limits[j, 1]:
                    limits[j, 1] = _insert_distinct(tails, 2 * j + 1, -value)
