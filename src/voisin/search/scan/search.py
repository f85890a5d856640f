"""The search kernel of the scan, and the selection of candidates from the scores of a chunk of entries."""

import numpy as np

from voisin.jit.arrays import LaneVector, OutVector, Vector
from voisin.jit.compiler import inline, kernel, routine
from voisin.jit.lanes import disable_loop_unrolling, reduce_max, reduce_min, select_max, select_min, store
from voisin.jit.scalars import to_bool, to_int64
from voisin.search.filtering.arrays import CandidateBuffers, Entries, Queries, SearchOutput
from voisin.search.filtering.candidates import evaluate_candidates, start_batch, write_neighbors
from voisin.search.filtering.simd import count_bits, find_lowest_bit, mask_less_equal
from voisin.search.scan.absent_columns import subtract_absent_terms
from voisin.search.scan.quantization import FLOAT32_ERROR, MAX_OFFSET, Quantizer, TiledMatrix, quantize_row
from voisin.search.scan.scoring import ScanBatch, score_chunk
from voisin.search.scan.simd import ROW_TILE_SIZE, load_scores
from voisin.search.terms import RowArrays

# A limit is finite, so that it excludes the infinite scores of padding and of excluded groups.
_MAX_LIMIT = 1e38


@kernel
def scan_entries(
    rows: RowArrays,
    quantizer: Quantizer,
    tiles: TiledMatrix,
    entries: Entries,
    batch: ScanBatch,
    queries: Queries,
    query_indices: Vector[np.int32],
    buffers: CandidateBuffers,
    output: SearchOutput,
) -> int:
    """Find the neighbors of the queries `query_indices`, and return the number of entries in `output`.

    Each batch of queries is quantized once. For each chunk of entries, `score_chunk` computes lower bounds
    for the batch, and `_evaluate_chunk_candidates` computes the exact distances that they cannot prune.
    """
    disable_loop_unrolling()
    output_count = to_int64(0)
    max_chunk_size = len(buffers.candidates)
    for batch_start in range(0, len(query_indices), len(buffers.kth_distance)):
        batch_size = start_batch(buffers, quantizer.scaling, queries, query_indices, batch_start)
        for slot in range(batch_size):
            bias, factor, norm, error = quantize_row(
                quantizer,
                queries.rows,
                query_indices[batch_start + slot],
                batch.quantized,
                slot,
                to_bool(False),
            )
            batch.biases[slot] = bias
            batch.norms[slot], batch.errors[slot] = -2 * norm, -2 * error
            batch.factors[slot] = -2 * factor if quantizer.scaling.is_squared else 1.0
        for chunk_start in range(0, len(tiles.biases), max_chunk_size):
            if chunk_start + max_chunk_size < len(tiles.biases):
                chunk_size = max_chunk_size
            else:
                chunk_size = len(tiles.biases) - chunk_start
            score_chunk(quantizer, tiles, chunk_start, chunk_size, batch, batch_size)
            for slot in range(batch_size):
                if buffers.entry_counts[slot] >= 0:
                    if queries.is_partial:
                        subtract_absent_terms(
                            quantizer, tiles, chunk_start, chunk_size, batch, buffers.queries, slot
                        )
                    _evaluate_chunk_candidates(
                        rows,
                        quantizer,
                        entries,
                        chunk_start,
                        chunk_size,
                        batch,
                        buffers,
                        slot,
                        queries.exact_distance_cost,
                    )
        for slot in range(batch_size):
            output_count = write_neighbors(
                buffers,
                slot,
                quantizer.scaling.is_squared,
                queries.feature_count,
                output,
                batch_start + slot,
                output_count,
            )
    return output_count


@inline
def _compute_score_limit(quantizer: Quantizer, bound: float, query_bias: float) -> np.float32:
    """Convert `bound` to the maximum score of a candidate, with a margin for float32 rounding."""
    inverse_unit = quantizer.inverse_unit
    bound *= inverse_unit * inverse_unit if quantizer.scaling.is_squared else inverse_unit
    limit = bound * (1 + FLOAT32_ERROR) - query_bias + 1 / (MAX_OFFSET * MAX_OFFSET)
    return np.float32(limit if limit < _MAX_LIMIT else _MAX_LIMIT)


@routine
def _evaluate_chunk_candidates(
    rows: RowArrays,
    quantizer: Quantizer,
    entries: Entries,
    chunk_start: int,
    chunk_size: int,
    batch: ScanBatch,
    buffers: CandidateBuffers,
    slot: int,
    exact_distance_cost: float,
) -> None:
    """Compute exact distances for the entries of a chunk that score within the limit of the query in `slot`.

    If there are more than 2 k + 4 candidates, about k of the best-scored are evaluated first, to tighten the
    bound. Each further pass evaluates the entries that score between the previous limit and the new one.
    """
    disable_loop_unrolling()
    if buffers.groups[slot] >= 0:
        chunk_groups = entries.groups[chunk_start : chunk_start + chunk_size]
        _exclude_group(chunk_groups, buffers.groups[slot], batch.scores[slot])
    previous_limit = np.float32(-np.inf)
    limit = _compute_score_limit(quantizer, buffers.bound[slot], batch.biases[slot])
    if chunk_start:
        candidate_count = _collect_candidates(
            batch, chunk_start, chunk_size, previous_limit, limit, buffers, slot
        )
    else:
        # No neighbor has set the bound yet, so assume that every entry is a candidate.
        candidate_count = chunk_size
    if candidate_count > 2 * buffers.k + 4:
        limit = _find_top_k_limit(batch, slot, chunk_size, limit, buffers.k)
    if candidate_count > 2 * buffers.k + 4 or not chunk_start:
        candidate_count = _collect_candidates(
            batch, chunk_start, chunk_size, previous_limit, limit, buffers, slot
        )
    while candidate_count:
        cost = candidate_count * exact_distance_cost
        evaluate_candidates(buffers, slot, candidate_count, rows, quantizer.scaling, entries, cost)
        previous_limit = limit
        limit = _compute_score_limit(quantizer, buffers.bound[slot], batch.biases[slot])
        if limit > previous_limit and buffers.entry_counts[slot] >= 0:
            candidate_count = _collect_candidates(
                batch, chunk_start, chunk_size, previous_limit, limit, buffers, slot
            )
        else:
            candidate_count = 0


@routine
def _collect_candidates(
    batch: ScanBatch,
    chunk_start: int,
    chunk_size: int,
    previous_limit: np.float32,
    limit: np.float32,
    buffers: CandidateBuffers,
    slot: int,
) -> int:
    """List the entries with `previous_limit` < score ≤ `limit` in `buffers.candidates`, and count them."""
    disable_loop_unrolling()
    scores = batch.scores
    pair_count = 0
    candidate_count = 0
    # First list the tile pairs that have a score within `limit`. The loop is branchless, to avoid branch
    # mispredictions.
    for offset in range(0, chunk_size, 2 * ROW_TILE_SIZE):
        batch.candidate_offsets[np.uint64(pair_count)] = offset
        min_scores = select_min(
            load_scores(scores, (slot, offset)), load_scores(scores, (slot, offset + ROW_TILE_SIZE))
        )
        pair_count += mask_less_equal(min_scores, limit) != 0
    for i in range(pair_count):
        offset = int(batch.candidate_offsets[i])
        candidate_mask = _mask_between(load_scores(scores, (slot, offset)), previous_limit, limit)
        second_scores = load_scores(scores, (slot, offset + ROW_TILE_SIZE))
        candidate_mask |= _mask_between(second_scores, previous_limit, limit) << ROW_TILE_SIZE
        while candidate_mask:
            buffers.candidates[candidate_count] = chunk_start + offset + find_lowest_bit(candidate_mask)
            candidate_mask &= candidate_mask - 1
            candidate_count += 1
    return candidate_count


@inline
def _mask_between(scores: LaneVector, low: np.float32, high: np.float32) -> int:
    """Return a bit mask of the lanes with `low` < score ≤ `high`."""
    return mask_less_equal(scores, high) & ~mask_less_equal(scores, low)


@routine
def _exclude_group(groups: Vector[np.int32], excluded_group: int, scores: OutVector[np.float32]) -> None:
    """Set `scores` to infinity for the entries of `excluded_group`."""
    for i in range(len(groups)):
        scores[i] = np.float32(np.inf) if groups[i] == excluded_group else scores[i]


@inline
def _count_buckets_within(bucket_minima: Vector[np.float32], bucket_count: int, limit: np.float32) -> int:
    """Count the elements of `bucket_minima[:bucket_count]` that are at most `limit`."""
    match_count = 0
    for i in range(0, bucket_count, ROW_TILE_SIZE):
        match_count += count_bits(mask_less_equal(load_scores(bucket_minima, i), limit))
    return match_count


@inline
def _find_top_k_limit(batch: ScanBatch, slot: int, chunk_size: int, limit: np.float32, k: int) -> np.float32:
    """Return a score limit, at most `limit`, that selects about `k` of the chunk's best-scored entries.

    The entries are assigned to buckets by offset modulo the bucket count. Bisection then finds a limit that
    selects the minima of `k` or slightly more buckets, and therefore at least `k` entries. If there is no
    such limit, the result is the smaller of `limit` and the largest finite bucket minimum.
    """
    bucket_minima = batch.bucket_minima
    bucket_count = len(batch.bucket_minima) if len(batch.bucket_minima) < chunk_size else chunk_size
    for i in range(0, bucket_count, ROW_TILE_SIZE):
        min_scores = load_scores(batch.scores, (slot, i))
        offset = i + bucket_count
        while offset < chunk_size:
            min_scores = select_min(load_scores(batch.scores, (slot, offset)), min_scores)
            offset = offset + bucket_count
        store(bucket_minima, i, min_scores)
    min_scores = load_scores(bucket_minima, 0)
    max_scores = select_min(min_scores, -np.inf)
    for i in range(0, bucket_count, ROW_TILE_SIZE):
        scores = load_scores(bucket_minima, i)
        min_scores = select_min(scores, min_scores)
        # An infinite score becomes NaN, which `select_max` skips.
        max_scores = select_max(scores + 0.0 * scores, max_scores)
    low, high = reduce_min(min_scores), reduce_max(select_min(max_scores, limit))
    for _ in range(24):
        pivot = np.float32(0.5) * (low + high)
        match_count = _count_buckets_within(bucket_minima, bucket_count, pivot)
        low, high = (pivot, high) if match_count < k else (low, pivot)
        if k <= match_count <= k + k // 8:
            break
    return high
