"""The correction of the scan's scores for the columns that are absent from a query.

In an absent numeric column, the query is quantized as the center, so the score includes the entry's term
against the center. An absent nominal column counts as a mismatch, or as a match that only lowers the score.
Subtracting an upper bound on these terms leaves a lower bound on the distance over the other columns.
"""

import numpy as np

from voisin.jit.arrays import Matrix
from voisin.jit.compiler import routine
from voisin.jit.lanes import Broadcaster, disable_loop_unrolling, store
from voisin.search.filtering.simd import to_float32
from voisin.search.scan.quantization import FLOAT32_ERROR, MAX_BYTE_VALUE, Quantizer, TiledMatrix
from voisin.search.scan.scoring import ScanBatch
from voisin.search.scan.simd import ROW_TILE_SIZE, extract_values, load_scores, load_words

_broadcast_score = Broadcaster(np.float32, ROW_TILE_SIZE)


@routine
def subtract_absent_terms(
    quantizer: Quantizer,
    tiles: TiledMatrix,
    chunk_start: int,
    chunk_size: int,
    batch: ScanBatch,
    padded_queries: Matrix[np.float64],
    slot: int,
) -> None:
    """Lower the scores of the query in `slot` by the terms of its absent columns, for one chunk of entries.

    With step f and quantized value x, a numeric term is f |x| (Manhattan), or at most f² (|x| + 1/2)².
    """
    disable_loop_unrolling()
    scaling = quantizer.scaling
    absent_count = 0
    mismatch_cost = 0
    for j in range(len(scaling.scales)):
        # Only NaN differs from itself.
        if padded_queries[slot, j] == padded_queries[slot, j]:
            continue
        if j < scaling.numeric_width:
            batch.absent_columns[absent_count] = j
            absent_count += 1
        else:
            short_index = 2 * quantizer.numeric_word_count + j - scaling.numeric_width
            mismatch_cost += quantizer.mismatch_costs[short_index // 2] >> 16 * (short_index % 2) & 0xFFFF
    bit_count = 8 if quantizer.is_8_bit else 16 if scaling.is_squared else 32
    zero_point = MAX_BYTE_VALUE * quantizer.is_8_bit
    # Each addition to `sums` has a rounding error.
    margin = 1 + FLOAT32_ERROR * (1 + absent_count)
    for offset in range(0, chunk_size, ROW_TILE_SIZE):
        tile_index = (chunk_start + offset) // ROW_TILE_SIZE
        sums = _broadcast_score(0.0)
        for i in range(absent_count):
            first_bit = batch.absent_columns[i] * bit_count
            words = load_words(tiles.words, (tile_index, first_bit // 32, 0))
            magnitudes = abs(to_float32(extract_values(words, first_bit % 32, bit_count, zero_point)))
            sums += (magnitudes + 0.5) * (magnitudes + 0.5) if scaling.is_squared else magnitudes
        steps = load_scores(tiles.factors, chunk_start + offset)
        terms = sums * steps * steps if scaling.is_squared else sums * steps
        terms += mismatch_cost * quantizer.cost_scale
        store(batch.scores, (slot, offset), load_scores(batch.scores, (slot, offset)) - terms * margin)
