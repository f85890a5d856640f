"""Quantization of rows to 32-bit words, with the bias and the factor that turn a sum into a lower bound.

Numbers are centered, scaled, divided by a common unit and clipped. Clipping never increases a distance. With
b the bias of a row, f its factor, and sum(q, x) the integer accumulated over the words of q and x:

    distance(q, x) ≥ b(q) + b(x) − 2 f(q) f(x) sum(q, x)     (Euclidean, squared)
    distance(q, x) ≥ b(q) + b(x) + f(x) sum(q, x)            (Manhattan)

Euclidean, 16 bits: ‖q − x‖² = ‖q‖² + ‖x‖² − 2 q·x, so b is the squared norm. Each row is scaled to the norm
R = `QUANTIZED_NORM`, with step f, and rounded to integers. With p numeric columns, the rounding error has a
norm of at most √p / 2. The exact dot product therefore exceeds the quantized one by at most R √p + p / 4,
which is the initial value of the accumulator.

Euclidean, 8 bits: a row is scaled until a value reaches 90, or until the values that share a 16-bit
accumulator reach the norm 178, so that the accumulator cannot overflow. The error of a dot product is bounded
by each row's rounding error times the other row's norm, and is subtracted from the lower bound.

Manhattan, 32 bits: Σ |q − x| = 2 Σ max(q, x) − Σ q − Σ x, on integer multiples of a common step f. The
rounding error of a row is at most p f / 2, which its bias subtracts. A row's last numeric word holds its sum.
Overflow can only lower a score.
"""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import LaneVector, Matrix, OutArray3D, OutMatrix, OutVector, Vector
from voisin.jit.compiler import inline, kernel, routine
from voisin.jit.lanes import (
    LANE_COUNT,
    broadcast,
    compute_sqrt,
    disable_loop_unrolling,
    load,
    reduce_max,
    reduce_sum,
    replace_nan,
    round_lanes,
    select_max,
    select_min,
    store,
)
from voisin.jit.scalars import to_bool, to_int64
from voisin.search.filtering.robust_statistics import estimate_center_and_radius
from voisin.search.scan.simd import ROW_TILE_SIZE, transpose_words
from voisin.search.terms import RowArrays, Scaling, load_values

# With this norm, every value fits in 16 bits, and every dot product in 32 bits.
QUANTIZED_NORM = 32_000
# Offsets from the center are clipped to this many units, so that a squared norm cannot overflow a float32.
MAX_OFFSET = 1e14
# With 8-bit quantization, the number of words whose products are summed in 16-bit accumulators.
WORDS_PER_BLOCK = 16
_COLUMNS_PER_BLOCK = 4 * WORDS_PER_BLOCK
# The maximum magnitude of an 8-bit value. It is also the zero point of the entries, because one operand of a
# byte product must be unsigned.
MAX_BYTE_VALUE = 90.0
# The maximum norm of the values that share a 16-bit accumulator.
_MAX_BLOCK_NORM = 178.0
LOW_HALF_MASK = np.array([1.0, 1, 0, 0, 1, 1, 0, 0])
# The maximum magnitude of a 32-bit value.
_MAX_WORD_VALUE = 2.0**30
# An upper bound on the relative error of the float32 operations that convert a sum to a score.
FLOAT32_ERROR = 1e-6


class Quantizer(NamedTuple):
    """The quantization parameters that the entries and the queries share."""

    scaling: Scaling
    center: Matrix[np.float64]
    inverse_unit: float
    """The reciprocal of the scaled distance that corresponds to a score of 1."""
    numeric_word_count: int
    rounding_bias: int
    """The initial accumulator value that bounds the rounding error of a 16-bit dot product."""
    step: float
    """The quantization step for Manhattan distance, in units."""
    is_8_bit: bool
    low_half_mask: Vector[np.float64]
    """A mask over 8 consecutive bytes, which is 1 for those in the low half of their word."""
    mismatch_costs: Vector[np.int32]
    """The 16-bit mismatch costs of the two columns of each word, rounded down, in units of `cost_scale`."""
    total_mismatch_cost: int
    cost_scale: float


class QuantizedRows(NamedTuple):
    """Quantized rows, as three views of the same memory. Each row has `LANE_COUNT` words of padding."""

    words: OutMatrix[np.int32]
    shorts: OutMatrix[np.int16]
    bytes: OutMatrix[np.uint8]
    initial_sums: OutMatrix[np.int32]
    """For an 8-bit query, the two initial 16-bit sums of each block, which cancel the entries' zero point."""
    initial_half_sums: OutMatrix[np.int16]
    """A 16-bit view of `initial_sums`."""


class TiledMatrix(NamedTuple):
    """The quantized entries in tiles, and the results of `quantize_row` for each entry."""

    words: OutArray3D[np.int32]
    """The words, indexed by tile, word and lane."""
    biases: OutVector[np.float32]
    """The bias of each entry. It is infinite for the padding after the last entry."""
    factors: OutVector[np.float32]
    norms: OutVector[np.float32]
    errors: OutVector[np.float32]


def allocate_quantized_rows(row_count: int, word_count: int) -> QuantizedRows:
    """Allocate zeroed storage for `row_count` rows of `word_count` words."""
    words = np.zeros((row_count, word_count + LANE_COUNT), np.int32)
    initial_sums = np.zeros((row_count, word_count // WORDS_PER_BLOCK + 1), np.int32)
    return QuantizedRows(
        words, words.view(np.int16), words.view(np.uint8), initial_sums, initial_sums.view(np.int16)
    )


@inline
def _load_offsets(quantizer: Quantizer, rows: RowArrays, row_index: int, column_index: int) -> LaneVector:
    """Return the scaled offsets from the center of 8 columns, in units and clipped to ±`MAX_OFFSET`.

    The offset of an absent column is 0.
    """
    x = load_values(rows, quantizer.scaling.numeric_width, row_index, column_index)
    difference = x - load(quantizer.center, (0, column_index))
    offsets = difference * load(quantizer.scaling.scales, column_index) * quantizer.inverse_unit
    return select_min(select_max(replace_nan(offsets, 0.0), -MAX_OFFSET), MAX_OFFSET)


@routine
def _quantize_to_bytes(
    quantizer: Quantizer,
    rows: RowArrays,
    row_index: int,
    output: QuantizedRows,
    output_index: int,
    zero_point: float,
) -> tuple[float, float, float]:
    """Quantize the numbers of a row to bytes, and return its squared norm, its step and its rounding error.

    The first pass finds the smallest step that satisfies `MAX_BYTE_VALUE` and `_MAX_BLOCK_NORM`. The second
    writes the rounded values plus `zero_point`, and the initial sums of each block, at `output_index`.
    """
    disable_loop_unrolling()
    numeric_width = quantizer.scaling.numeric_width
    low_half_mask = load(quantizer.low_half_mask, 0)
    squared_norm = 0.0
    max_squared_block_norm = broadcast(0.0)
    max_magnitudes = broadcast(0.0)
    squared_errors = broadcast(0.0)
    for block_start in range(0, numeric_width, _COLUMNS_PER_BLOCK):
        square_sums = broadcast(0.0)
        if block_start + _COLUMNS_PER_BLOCK < numeric_width:
            block_stop = block_start + _COLUMNS_PER_BLOCK
        else:
            block_stop = numeric_width
        for j in range(block_start, block_stop, LANE_COUNT):
            x = _load_offsets(quantizer, rows, row_index, j)
            square_sums = square_sums + x * x
            max_magnitudes = select_max(abs(x), max_magnitudes)
        low_half_sum = reduce_sum(square_sums * low_half_mask)
        high_half_sum = reduce_sum(square_sums * (1.0 - low_half_mask))
        squared_norm = squared_norm + low_half_sum + high_half_sum
        max_squared_block_norm = select_max(select_max(max_squared_block_norm, low_half_sum), high_half_sum)
    min_steps = select_max(
        max_magnitudes / MAX_BYTE_VALUE, compute_sqrt(max_squared_block_norm) / _MAX_BLOCK_NORM
    )
    step = reduce_max(min_steps) + 1 / MAX_OFFSET
    inverse_step = 1 / step
    for block_start in range(0, numeric_width, _COLUMNS_PER_BLOCK):
        value_sums = broadcast(0.0)
        if block_start + _COLUMNS_PER_BLOCK < numeric_width:
            block_stop = block_start + _COLUMNS_PER_BLOCK
        else:
            block_stop = numeric_width
        for j in range(block_start, block_stop, LANE_COUNT):
            x = _load_offsets(quantizer, rows, row_index, j) * inverse_step
            value_sums = value_sums + round_lanes(x)
            squared_errors = squared_errors + (x - round_lanes(x)) * (x - round_lanes(x))
            store(output.bytes, (output_index, j), round_lanes(x) + zero_point)
        # Each block has two half sums.
        output.initial_half_sums[output_index, block_start // (2 * WORDS_PER_BLOCK)] = to_int64(
            -MAX_BYTE_VALUE * reduce_sum(value_sums * low_half_mask)
        )
        output.initial_half_sums[output_index, block_start // (2 * WORDS_PER_BLOCK) + 1] = to_int64(
            -MAX_BYTE_VALUE * reduce_sum(value_sums * (1.0 - low_half_mask))
        )
    return squared_norm, step, np.sqrt(reduce_sum(squared_errors)) * step


@inline
def quantize_row(
    quantizer: Quantizer,
    rows: RowArrays,
    row_index: int,
    output: QuantizedRows,
    output_index: int,
    is_entry: bool,
) -> tuple[float, float, float, float]:
    """Write the words of a row to `output` at `output_index`: the numbers, then the 16-bit level codes.

    Return the row's bias, its factor, an upper bound on its norm before and after rounding, and the norm of
    its rounding error. The last two are 0 unless `quantizer.is_8_bit`. `is_entry` is False for a query, whose
    bytes are signed.
    """
    numeric_width = quantizer.scaling.numeric_width
    accumulator = broadcast(0.0)
    norm = error = 0.0
    if quantizer.is_8_bit:
        zero_point = MAX_BYTE_VALUE * is_entry
        squared_norm, factor, error = _quantize_to_bytes(
            quantizer, rows, row_index, output, output_index, zero_point
        )
        bias, norm = squared_norm * (1 - 2 * FLOAT32_ERROR), np.sqrt(squared_norm) + error
    elif quantizer.scaling.is_squared:
        for j in range(0, numeric_width, LANE_COUNT):
            x = _load_offsets(quantizer, rows, row_index, j)
            accumulator += x * x
        # The step has a minimum, so that the factor of a row near the center does not underflow.
        step = np.sqrt(reduce_sum(accumulator)) / QUANTIZED_NORM + 1 / MAX_OFFSET
        inverse_step = 1 / step
        for j in range(0, numeric_width, LANE_COUNT):
            quantized = round_lanes(_load_offsets(quantizer, rows, row_index, j) * inverse_step)
            store(output.shorts, (output_index, j), quantized)
        bias = reduce_sum(accumulator) * (1 - FLOAT32_ERROR)
        factor = step
    else:
        inverse_step = 1 / quantizer.step
        for j in range(0, numeric_width, LANE_COUNT):
            x = _load_offsets(quantizer, rows, row_index, j) * inverse_step
            quantized = round_lanes(select_min(select_max(x, -_MAX_WORD_VALUE), _MAX_WORD_VALUE))
            accumulator += quantized
            store(output.words, (output_index, j), quantized)
        output.words[output_index, quantizer.numeric_word_count - 1] = to_int64(reduce_sum(accumulator))
        bias = -0.5 * quantizer.numeric_word_count * quantizer.step * (1 + FLOAT32_ERROR)
        factor = quantizer.step
    for j in range(numeric_width, len(quantizer.scaling.scales), LANE_COUNT):
        short_index = 2 * quantizer.numeric_word_count + j - numeric_width
        store(output.shorts, (output_index, short_index), load_values(rows, numeric_width, row_index, j))
    return bias, factor, norm, error


@kernel
def find_center(
    rows: RowArrays,
    scaling: Scaling,
    row_order: Vector[np.int32],
    center: OutMatrix[np.float64],
    scratch: OutMatrix[np.float64],
    radii: OutVector[np.float64],
) -> float:
    """Write a robust center of the rows `row_order` to `center[0]`, and return their median radius."""
    disable_loop_unrolling()
    return estimate_center_and_radius(rows, scaling, row_order, 0, len(row_order), center, 0, scratch, radii)


@kernel
def quantize_entries(
    rows: RowArrays,
    quantizer: Quantizer,
    row_order: Vector[np.int32],
    tile_start: int,
    tile_stop: int,
    tiles: TiledMatrix,
    scratch: QuantizedRows,
) -> None:
    """Quantize the entries of the tiles from `tile_start` to `tile_stop`.

    Each tile is quantized into the `ROW_TILE_SIZE` rows of `scratch`, and then transposed into `tiles.words`.
    """
    disable_loop_unrolling()
    for tile_index in range(tile_start, tile_stop):
        for lane in range(ROW_TILE_SIZE):
            entry_index = tile_index * ROW_TILE_SIZE + lane
            bias = np.inf
            factor = 0.0
            norm = 0.0
            error = 0.0
            if entry_index < len(row_order):
                bias, factor, norm, error = quantize_row(
                    quantizer, rows, row_order[entry_index], scratch, lane, to_bool(True)
                )
            tiles.biases[entry_index] = bias
            tiles.factors[entry_index] = factor
            tiles.norms[entry_index] = norm
            tiles.errors[entry_index] = error
        block_word_count = tiles.words.shape[1] & -8
        for word_index in range(0, block_word_count, 8):
            for lane in range(0, ROW_TILE_SIZE, 8):
                transpose_words(
                    scratch.words, (lane, word_index), tiles.words, (tile_index, word_index, lane)
                )
        for word_index in range(block_word_count, tiles.words.shape[1]):
            for lane in range(ROW_TILE_SIZE):
                tiles.words[tile_index, word_index, lane] = scratch.words[lane, word_index]
