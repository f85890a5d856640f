"""The scan's scores: lower bounds on the distances between a chunk of entries and a batch of queries.

`voisin.search.scan.quantization` derives the lower bound. A stored score omits the query's bias, which is
subtracted from the limit instead.
"""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import LaneVector, OutMatrix, OutVector
from voisin.jit.compiler import inline, routine, template
from voisin.jit.lanes import add_product, disable_loop_unrolling, store
from voisin.search.filtering.simd import to_float32
from voisin.search.scan.quantization import WORDS_PER_BLOCK, QuantizedRows, Quantizer, TiledMatrix
from voisin.search.scan.simd import (
    ROW_TILE_SIZE,
    WordOperation,
    add_byte_products,
    add_halves,
    add_maxima,
    add_products,
    broadcast_int32,
    convert_maxima_to_l1,
    load_broadcast,
    load_scores,
    load_words,
    subtract_matches,
)

# The number of queries that share each load from a tile. The kernels are unrolled by hand for this value.
QUERY_TILE_SIZE = 4

_Accumulators = tuple[LaneVector, LaneVector, LaneVector, LaneVector]
"""One accumulator for each of `QUERY_TILE_SIZE` queries, with one lane per entry of a tile."""


class ScanBatch(NamedTuple):
    """The scratch memory of the scan.

    All arrays except the last three are indexed by slot, and are padded to a multiple of `QUERY_TILE_SIZE`.
    """

    quantized: QuantizedRows
    biases: OutVector[np.float64]
    factors: OutVector[np.float32]
    """The query's coefficient in a score: −2 × its quantization step (Euclidean), or 1 (Manhattan)."""
    norms: OutVector[np.float32]
    """The query's norm bound times −2, for 8-bit quantization."""
    errors: OutVector[np.float32]
    """The norm of the query's rounding error times −2, for 8-bit quantization."""
    scores: OutMatrix[np.float32]
    """The lower bounds for the current chunk, minus the query's bias."""
    bucket_minima: OutVector[np.float32]
    """The minimum score of one query in each bucket of the chunk. There are at least 2 k buckets."""
    candidate_offsets: OutVector[np.int32]
    """The offsets in the chunk of the tile pairs that have a score within one query's limit."""
    absent_columns: OutVector[np.int64]
    """The numeric columns that are absent from one query."""


@inline
def _broadcast_accumulators(value: int) -> _Accumulators:
    """Return 4 accumulators with `value` in every lane."""
    return broadcast_int32(value), broadcast_int32(value), broadcast_int32(value), broadcast_int32(value)


@template
def _accumulate_words(
    operation: WordOperation,
    accumulators: _Accumulators,
    quantizer: Quantizer,
    tiles: TiledMatrix,
    tile_index: int,
    word_range: tuple[int, int],
    batch: ScanBatch,
    slot: int,
) -> _Accumulators:
    """Fold the words in `word_range` into `accumulators` with `operation`, for the 4 queries from `slot` on.

    This is the innermost loop. As in a matrix multiplication microkernel, the accumulators stay in registers,
    and each word of the tile is loaded once for all 4 queries.
    """
    sums_0, sums_1, sums_2, sums_3 = accumulators
    for j in range(word_range[0], word_range[1]):
        entry_words = load_words(tiles.words, (tile_index, j, 0))
        costs = load_broadcast(quantizer.mismatch_costs, j)
        sums_0 = operation(sums_0, entry_words, load_broadcast(batch.quantized.words, (slot, j)), costs)
        sums_1 = operation(sums_1, entry_words, load_broadcast(batch.quantized.words, (slot + 1, j)), costs)
        sums_2 = operation(sums_2, entry_words, load_broadcast(batch.quantized.words, (slot + 2, j)), costs)
        sums_3 = operation(sums_3, entry_words, load_broadcast(batch.quantized.words, (slot + 3, j)), costs)
    return sums_0, sums_1, sums_2, sums_3


@inline
def _compute_byte_dot_products(
    quantizer: Quantizer, tiles: TiledMatrix, tile_index: int, batch: ScanBatch, slot: int
) -> _Accumulators:
    """Compute the 8-bit dot products between the entries of a tile and the 4 queries from `slot` on.

    Each block of `WORDS_PER_BLOCK` words is summed in 16-bit accumulators, whose initial values cancel the
    entries' zero point. These are then added to 32-bit accumulators.
    """
    sums_0, sums_1, sums_2, sums_3 = _broadcast_accumulators(0)
    initial_sums = batch.quantized.initial_sums
    for block_index in range((quantizer.numeric_word_count + WORDS_PER_BLOCK - 1) // WORDS_PER_BLOCK):
        word_start = block_index * WORDS_PER_BLOCK
        word_stop = (block_index + 1) * WORDS_PER_BLOCK
        word_stop = word_stop if word_stop < quantizer.numeric_word_count else quantizer.numeric_word_count
        block_sums = (
            load_broadcast(initial_sums, (slot, block_index)),
            load_broadcast(initial_sums, (slot + 1, block_index)),
            load_broadcast(initial_sums, (slot + 2, block_index)),
            load_broadcast(initial_sums, (slot + 3, block_index)),
        )
        block_sums = _accumulate_words(
            add_byte_products, block_sums, quantizer, tiles, tile_index, (word_start, word_stop), batch, slot
        )
        sums_0 = add_halves(sums_0, block_sums[0])
        sums_1 = add_halves(sums_1, block_sums[1])
        sums_2 = add_halves(sums_2, block_sums[2])
        sums_3 = add_halves(sums_3, block_sums[3])
    return sums_0, sums_1, sums_2, sums_3


@inline
def _dequantize_sums(
    quantizer: Quantizer, tiles: TiledMatrix, entry_start: int, batch: ScanBatch, slot: int, sums: LaneVector
) -> LaneVector:
    """Convert one query's integer `sums` to float32 scores, for the tile that starts at `entry_start`.

    A score is entry bias + sum × entry factor × query factor. With 8-bit quantization, twice the error bound
    of the dot product is subtracted: entry error × query norm + entry norm × query error.
    """
    products = to_float32(sums) * load_scores(tiles.factors, entry_start)
    scores: LaneVector = add_product(
        load_scores(tiles.biases, entry_start), products, load_broadcast(batch.factors, slot)
    )
    if quantizer.is_8_bit:
        scores = add_product(
            scores, load_scores(tiles.errors, entry_start), load_broadcast(batch.norms, slot)
        )
        scores = add_product(
            scores, load_scores(tiles.norms, entry_start), load_broadcast(batch.errors, slot)
        )
    return scores


@routine
def score_chunk(
    quantizer: Quantizer,
    tiles: TiledMatrix,
    chunk_start: int,
    chunk_size: int,
    batch: ScanBatch,
    batch_size: int,
) -> None:
    """Write the scores of the `chunk_size` entries from `chunk_start` on to `batch.scores`.

    For each tile and each 4 queries, the numeric words are accumulated as dot products (Euclidean) or as
    2 Σ max(q, x) − Σ q − Σ x (Manhattan), and dequantized. The nominal cost is then added: the cost of all
    nominal columns minus that of the matching ones.
    """
    disable_loop_unrolling()
    numeric_range = (0, quantizer.numeric_word_count)
    nominal_range = (quantizer.numeric_word_count, tiles.words.shape[1])
    for offset in range(0, chunk_size, ROW_TILE_SIZE):
        tile_index = (chunk_start + offset) // ROW_TILE_SIZE
        for slot in range(0, batch_size, QUERY_TILE_SIZE):
            if quantizer.is_8_bit:
                sums = _compute_byte_dot_products(quantizer, tiles, tile_index, batch, slot)
            elif quantizer.scaling.is_squared:
                sums = _broadcast_accumulators(quantizer.rounding_bias)
                sums = _accumulate_words(
                    add_products, sums, quantizer, tiles, tile_index, numeric_range, batch, slot
                )
            else:
                sums = _broadcast_accumulators(0)
                value_range = (0, numeric_range[1] - 1)
                sums = _accumulate_words(
                    add_maxima, sums, quantizer, tiles, tile_index, value_range, batch, slot
                )
                row_sum_range = (numeric_range[1] - 1, numeric_range[1])
                sums = _accumulate_words(
                    convert_maxima_to_l1, sums, quantizer, tiles, tile_index, row_sum_range, batch, slot
                )
            scores_0 = _dequantize_sums(quantizer, tiles, chunk_start + offset, batch, slot, sums[0])
            scores_1 = _dequantize_sums(quantizer, tiles, chunk_start + offset, batch, slot + 1, sums[1])
            scores_2 = _dequantize_sums(quantizer, tiles, chunk_start + offset, batch, slot + 2, sums[2])
            scores_3 = _dequantize_sums(quantizer, tiles, chunk_start + offset, batch, slot + 3, sums[3])
            if nominal_range[1] > nominal_range[0]:
                sums = _broadcast_accumulators(quantizer.total_mismatch_cost)
                sums = _accumulate_words(
                    subtract_matches, sums, quantizer, tiles, tile_index, nominal_range, batch, slot
                )
                scores_0 = scores_0 + to_float32(sums[0]) * quantizer.cost_scale
                scores_1 = scores_1 + to_float32(sums[1]) * quantizer.cost_scale
                scores_2 = scores_2 + to_float32(sums[2]) * quantizer.cost_scale
                scores_3 = scores_3 + to_float32(sums[3]) * quantizer.cost_scale
            store(batch.scores, (slot, offset), scores_0)
            store(batch.scores, (slot + 1, offset), scores_1)
            store(batch.scores, (slot + 2, offset), scores_2)
            store(batch.scores, (slot + 3, offset), scores_3)
