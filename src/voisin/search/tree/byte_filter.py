"""The 8-bit filter that selects the candidates in one leaf for a batch of queries.

A score is the reduced distance between a quantized entry and the quantized query, in the leaf's units. By the
triangle inequality, the quantized distance exceeds the exact one by at most the rounding errors of the two
rows. A query's limit is its bound plus those errors, so an entry that scores above the limit can be pruned.
The other entries are candidates. Sets of queries, of subtiles and of a subtile's entries are bit masks.

In an absent numeric column, the query is placed at the grid's center, and the entry's term against the center
is subtracted again. The mismatch cost of an absent nominal column is added to the limit.
"""

import numpy as np

from voisin.jit.arrays import LaneVector, Matrix
from voisin.jit.compiler import inline, routine
from voisin.jit.lanes import (
    LANE_COUNT,
    broadcast,
    disable_loop_unrolling,
    load,
    load_word,
    reduce_max,
    reduce_min,
    reduce_sum,
    select_if_equal,
    select_max,
    select_min,
    store,
)
from voisin.jit.scalars import to_float64, to_int64
from voisin.search.filtering.arrays import CandidateBuffers, Entries
from voisin.search.filtering.candidates import check_budget_exceeded, evaluate_candidates
from voisin.search.filtering.simd import count_bits, find_lowest_bit, mask_less_equal, to_float32
from voisin.search.terms import RowArrays, prefetch_row
from voisin.search.tree.arrays import TILE_SIZE, Grids, QueryBatch, Tree, TreeMetric
from voisin.search.tree.geometry import quantize_row
from voisin.search.tree.simd import (
    QUERY_STEP_FACTOR,
    SUBTILE_SIZE,
    add_byte_counts,
    add_center_distances,
    add_center_squares,
    add_differences,
    add_mismatches,
    add_multiple,
    add_products,
    compute_squared_distances,
    has_less_equal,
    load_scores,
    load_squared_norms,
    make_zero_sums,
    reduce_plane_sums,
    reduce_row_sums,
)

# An upper bound on the relative rounding error of a float32 score.
_FLOAT32_ERROR = 1e-5
_MAX_COST_FACTOR = 2.0**20
_INT32_MAX = 2.0**31 - 1


@inline
def _compute_score_limit(
    metric: TreeMetric, bound: float, unit: float, batch: QueryBatch, slot: int
) -> float:
    """Convert `bound` to the maximum score of a candidate, with margins for rounding errors and float32."""
    is_squared = metric.scaling.is_squared
    distance = np.sqrt(bound) if is_squared else bound
    limit: float = (distance / unit + batch.rounding_error[slot]) * (1 + _FLOAT32_ERROR) + 1e-15
    limit = limit * limit if is_squared else limit
    if batch.absent_cost[slot]:
        cost_scale = metric.cost_unit / unit * (1 + _FLOAT32_ERROR)
        limit += batch.absent_cost[slot] * (cost_scale * cost_scale if is_squared else cost_scale)
    return limit


@routine
def mask_absent_columns(
    metric: TreeMetric, padded_queries: Matrix[np.float64], slot: int, batch: QueryBatch
) -> None:
    """Set the fields of `batch` from `absent_cost` to `absent_group_counts`, for the query in `slot`."""
    disable_loop_unrolling()
    absent_group_count = 0
    absent_costs = broadcast(0.0)
    for j in range(0, len(metric.scaling.scales), LANE_COUNT):
        # Only NaN differs from itself.
        x = load(padded_queries, (slot, j))
        absent_costs += select_if_equal(x, x, broadcast(0.0), load(metric.mismatch_costs, j))
        store(batch.absent_masks, (slot, j), select_if_equal(x, x, broadcast(0.0), broadcast(255.0)))
        if j < metric.scaling.numeric_width and load_word(batch.absent_masks, (slot, j)):
            batch.absent_groups[slot, absent_group_count] = j // LANE_COUNT
            absent_group_count += 1
    batch.absent_group_counts[slot] = absent_group_count
    batch.absent_cost[slot] = reduce_sum(absent_costs)


@routine
def score_leaf(
    rows: RowArrays,
    metric: TreeMetric,
    tree: Tree,
    grids: Grids,
    entries: Entries,
    node: int,
    active_mask: int,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    is_partial: bool,
) -> None:
    """Score the entries of leaf `node` for the queries in `active_mask`, and mark the candidates in `batch`.

    Each query is quantized on the leaf's grid. Then, for each subtile and each query:

    1. The numeric distances and the nominal mismatch costs are accumulated as integers.
    2. An integer prefilter skips the subtile if every entry exceeds `batch.integer_limit`. It rejects most
       subtiles. Truncation and overflow only lower its scores, so they cannot prune a neighbor.
    3. The totals are converted to float32 scores, and the difference of the clipping errors is added.
    4. The entries within `batch.limit` are recorded in `batch.candidate_masks`.
    """
    step = grids.step[node]
    unit = grids.unit[node]
    is_squared = metric.scaling.is_squared
    # Dot products take signed query bytes, and absolute differences unsigned ones.
    step_factor, zero_point = (QUERY_STEP_FACTOR, 0.0) if is_squared else (1, 128.0)
    numeric_scale, nominal_scale = step / unit, metric.cost_unit / unit
    if is_squared:
        numeric_scale, nominal_scale = numeric_scale * numeric_scale, nominal_scale * nominal_scale
    # The score that corresponds to 1 in the integer prefilter.
    if numeric_scale > 0:
        integer_unit = numeric_scale
    elif nominal_scale > 0:
        integer_unit = nominal_scale
    else:
        integer_unit = 1.0
    integer_scale = 1 / integer_unit
    cost_factor = nominal_scale * integer_scale
    cost_factor = cost_factor if cost_factor < _MAX_COST_FACTOR else _MAX_COST_FACTOR

    pending_mask = active_mask
    while pending_mask:
        slot = find_lowest_bit(pending_mask)
        pending_mask &= pending_mask - 1
        rounding_error, clipping_error, value_sum, squared_norm = quantize_row(
            metric, buffers.queries, slot, grids, node, step_factor, zero_point, batch.quantized, slot
        )
        error_in_steps = rounding_error + grids.rounding_error[node] + _FLOAT32_ERROR
        batch.rounding_error[slot] = error_in_steps * (step / unit) + clipping_error * _FLOAT32_ERROR
        limit = _compute_score_limit(metric, buffers.bound[slot], unit, batch, slot)
        batch.limit[slot] = limit
        integer_limit = limit * integer_scale
        batch.integer_limit[slot] = integer_limit if integer_limit < _INT32_MAX else _INT32_MAX
        # The query's squared norm, plus a term that cancels the entries' zero point in the dot product.
        offset = step_factor * (step_factor * squared_norm + 256 * value_sum)
        batch.clipping_error[slot] = clipping_error
        batch.offset[slot] = offset
        batch.subtile_masks[slot] = 0

    numeric_group_count = metric.scaling.numeric_width // LANE_COUNT
    group_count = len(metric.scaling.scales) // LANE_COUNT
    leaf_size = tree.stop[node] - tree.start[node]
    # Subtiles are the outer loop, so that each stays in the L1 cache while all queries read it.
    for subtile_start in range(0, leaf_size, SUBTILE_SIZE):
        tile_index = tree.first_tile[node] + subtile_start // TILE_SIZE
        lane = subtile_start % TILE_SIZE
        valid_mask = (
            (1 << (leaf_size - subtile_start)) - 1 if leaf_size - subtile_start < SUBTILE_SIZE else -1
        )
        pending_mask = active_mask
        while pending_mask:
            slot = find_lowest_bit(pending_mask)
            pending_mask &= pending_mask - 1
            numeric_totals = _compute_grid_distances(metric, grids, tile_index, lane, batch, slot)
            if is_partial:
                absent_totals = _sum_absent_terms(metric, grids, tile_index, lane, batch, slot)
                numeric_totals = add_multiple(numeric_totals, absent_totals, -1)
            if group_count > numeric_group_count:
                nominal_totals = _sum_mismatch_costs(metric, grids, tile_index, lane, batch, slot)
                integer_scores = add_multiple(numeric_totals, nominal_totals, cost_factor)
                if not has_less_equal(integer_scores, batch.integer_limit[slot]):
                    continue
                scores = (
                    to_float32(numeric_totals) * numeric_scale + to_float32(nominal_totals) * nominal_scale
                )
            elif has_less_equal(numeric_totals, batch.integer_limit[slot]):
                scores = to_float32(numeric_totals) * numeric_scale
            else:
                continue
            # By the reverse triangle inequality, the clipping residuals of the entry and the query differ by
            # at least the difference of their norms.
            clipping_differences = (
                load_scores(grids.clipping_error, (tile_index, lane)) - batch.clipping_error[slot]
            )
            if is_partial:
                # The entry's residual may lie in absent columns, so its norm is only an upper bound.
                clipping_differences = select_min(clipping_differences, 0.0)
            scores += clipping_differences * clipping_differences if is_squared else abs(clipping_differences)
            candidate_mask = mask_less_equal(scores, batch.limit[slot]) & valid_mask
            if candidate_mask:
                batch.candidate_masks[slot, subtile_start // SUBTILE_SIZE] = candidate_mask
                batch.subtile_masks[slot] |= 1 << subtile_start // SUBTILE_SIZE
                store(batch.scores, (slot, subtile_start), scores)
                has_single_candidate = candidate_mask & (candidate_mask - 1) == 0
                if has_single_candidate:
                    entry_index = tree.start[node] + subtile_start + find_lowest_bit(candidate_mask)
                    prefetch_row(rows, entries.row_indices[entry_index])


@inline
def _compute_grid_distances(
    metric: TreeMetric, grids: Grids, tile_index: int, lane: int, batch: QueryBatch, slot: int
) -> LaneVector:
    """Compute the integer distances over the numeric columns, for the subtile that starts at `lane`.

    The result is Σ |x − q| (Manhattan) or ‖x‖² + ‖q‖² − 2 x·q (Euclidean), in grid steps. The first column
    group is peeled from the loop, because on a narrow table adding it to zeros is much of the work.
    """
    group_count = metric.scaling.numeric_width // LANE_COUNT
    first_word = load_word(batch.quantized, (slot, 0))
    if not group_count:
        return reduce_row_sums(make_zero_sums())
    if metric.scaling.is_squared:
        accumulator = add_products(make_zero_sums(), grids.tiles, (tile_index, 0, lane), first_word)
        for group_index in range(1, group_count):
            word = load_word(batch.quantized, (slot, group_index * LANE_COUNT))
            accumulator = add_products(accumulator, grids.tiles, (tile_index, group_index, lane), word)
        squared_norms = load_squared_norms(grids.squared_norms, (tile_index, lane))
        return compute_squared_distances(reduce_plane_sums(accumulator), squared_norms, batch.offset[slot])
    accumulator = add_differences(make_zero_sums(), grids.tiles, (tile_index, 0, lane), first_word)
    for group_index in range(1, group_count):
        word = load_word(batch.quantized, (slot, group_index * LANE_COUNT))
        accumulator = add_differences(accumulator, grids.tiles, (tile_index, group_index, lane), word)
    return reduce_row_sums(accumulator)


@inline
def _sum_absent_terms(
    metric: TreeMetric, grids: Grids, tile_index: int, lane: int, batch: QueryBatch, slot: int
) -> LaneVector:
    """Compute the part of `_compute_grid_distances` that the query's absent columns contribute."""
    accumulator = make_zero_sums()
    if metric.scaling.is_squared:
        for i in range(batch.absent_group_counts[slot]):
            group_index = to_int64(batch.absent_groups[slot, i])
            mask = load_word(batch.absent_masks, (slot, group_index * LANE_COUNT))
            accumulator = add_center_squares(accumulator, grids.tiles, (tile_index, group_index, lane), mask)
        return reduce_plane_sums(accumulator)
    for i in range(batch.absent_group_counts[slot]):
        group_index = to_int64(batch.absent_groups[slot, i])
        mask = load_word(batch.absent_masks, (slot, group_index * LANE_COUNT))
        accumulator = add_center_distances(accumulator, grids.tiles, (tile_index, group_index, lane), mask)
    return reduce_row_sums(accumulator)


@inline
def _sum_mismatch_costs(
    metric: TreeMetric, grids: Grids, tile_index: int, lane: int, batch: QueryBatch, slot: int
) -> LaneVector:
    """Sum the costs of the nominal columns that differ from the query, for the subtile that starts at `lane`.

    Costs are summed in an 8-bit accumulator, which is flushed to 32-bit totals after every
    `metric.costs_per_accumulator` column groups. There must be at least one nominal column.
    """
    group_index = metric.scaling.numeric_width // LANE_COUNT
    group_count = len(metric.scaling.scales) // LANE_COUNT
    totals = reduce_row_sums(make_zero_sums())
    while True:
        byte_accumulator = make_zero_sums()
        group_stop = group_index + metric.costs_per_accumulator
        group_stop = group_stop if group_stop < group_count else group_count
        while True:
            word = load_word(batch.quantized, (slot, group_index * LANE_COUNT))
            costs = load_word(metric.mismatch_costs, group_index * LANE_COUNT)
            byte_accumulator = add_mismatches(
                byte_accumulator, grids.tiles, (tile_index, group_index, lane), word, costs
            )
            group_index += 1
            if group_index == group_stop:
                break
        totals = add_multiple(totals, reduce_row_sums(add_byte_counts(make_zero_sums(), byte_accumulator)), 1)
        if group_index == group_count:
            return totals


@routine
def evaluate_leaf_candidates(
    rows: RowArrays,
    metric: TreeMetric,
    tree: Tree,
    grids: Grids,
    entries: Entries,
    node: int,
    active_mask: int,
    batch: QueryBatch,
    buffers: CandidateBuffers,
    exact_distance_cost: float,
) -> None:
    """Charge the queries in `active_mask` for `score_leaf`, and compute their candidates' exact distances.

    A query with more than 2 k + 4 candidates takes two passes. The first evaluates about k of the best-scored
    candidates, which tightens the bound. The second evaluates those that remain within the new limit.
    """
    disable_loop_unrolling()
    pending_mask = 0
    k = buffers.k
    scoring_cost = metric.time_per_leaf + metric.time_per_row * (tree.stop[node] - tree.start[node])
    while active_mask:
        slot = find_lowest_bit(active_mask)
        active_mask &= active_mask - 1
        is_over_budget = check_budget_exceeded(buffers, slot, scoring_cost)
        pending_mask |= to_int64(not is_over_budget and batch.subtile_masks[slot] != 0) << slot
    while pending_mask:
        slot = find_lowest_bit(pending_mask)
        pending_mask &= pending_mask - 1
        limit = to_float64(batch.limit[slot])
        pass_count = 2 if _count_candidates(batch, slot, limit) > 2 * k + 4 else 1
        if pass_count == 2:
            limit = _find_top_k_limit(batch, slot, k)
        for _ in range(pass_count):
            subtile_mask = batch.subtile_masks[slot]
            candidate_count = 0
            while subtile_mask:
                subtile_index = find_lowest_bit(subtile_mask)
                subtile_mask &= subtile_mask - 1
                selected_mask = batch.candidate_masks[slot, subtile_index] & mask_less_equal(
                    load_scores(batch.scores, (slot, subtile_index * SUBTILE_SIZE)), limit
                )
                batch.candidate_masks[slot, subtile_index] ^= selected_mask
                while selected_mask:
                    entry_index = (
                        tree.start[node] + subtile_index * SUBTILE_SIZE + find_lowest_bit(selected_mask)
                    )
                    buffers.candidates[candidate_count] = entry_index
                    selected_mask &= selected_mask - 1
                    # The count does not advance for an entry of the excluded group.
                    candidate_count += (
                        buffers.groups[slot] < 0 or entries.groups[entry_index] != buffers.groups[slot]
                    )
            cost = candidate_count * exact_distance_cost
            evaluate_candidates(buffers, slot, candidate_count, rows, metric.scaling, entries, cost)
            if buffers.entry_counts[slot] < 0:
                break
            limit = _compute_score_limit(metric, buffers.bound[slot], grids.unit[node], batch, slot)


@inline
def _count_candidates(batch: QueryBatch, slot: int, limit: float) -> int:
    """Count the candidates of the query in `slot` whose score is at most `limit`."""
    subtile_mask = batch.subtile_masks[slot]
    candidate_count = 0
    while subtile_mask:
        subtile_index = find_lowest_bit(subtile_mask)
        subtile_mask &= subtile_mask - 1
        candidate_count += count_bits(
            batch.candidate_masks[slot, subtile_index]
            & mask_less_equal(load_scores(batch.scores, (slot, subtile_index * SUBTILE_SIZE)), limit)
        )
    return candidate_count


@inline
def _find_top_k_limit(batch: QueryBatch, slot: int, k: int) -> float:
    """Return a score limit that selects at least `k` candidates.

    The bisection stops after 10 steps, or when the limit selects at most 1.5 `k` + 3 candidates.
    """
    subtile_mask = batch.subtile_masks[slot]
    min_scores = max_scores = load_scores(batch.scores, (slot, find_lowest_bit(subtile_mask) * SUBTILE_SIZE))
    while subtile_mask:
        scores = load_scores(batch.scores, (slot, find_lowest_bit(subtile_mask) * SUBTILE_SIZE))
        min_scores, max_scores = select_min(scores, min_scores), select_max(scores, max_scores)
        subtile_mask &= subtile_mask - 1
    low, high = (
        to_float64(reduce_min(min_scores)),
        to_float64(reduce_max(select_min(max_scores, batch.limit[slot]))),
    )
    for _ in range(10):
        # The pivot is biased toward `low`, because the k best scores lie near it.
        pivot = 0.75 * low + 0.25 * high
        candidate_count = _count_candidates(batch, slot, pivot)
        low, high = (pivot, high) if candidate_count < k else (low, pivot)
        if k <= candidate_count <= k + k // 2 + 3:
            break
    return high
