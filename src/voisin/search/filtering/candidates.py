"""Top-k selection: each query's list of possible neighbors, and the pruning bound that follows from it.

A search kernel calls `start_batch`, then `evaluate_candidates` or `add_candidates` any number of times, and
finally `write_neighbors`. A list is unsorted, and may hold entries beyond the bound until it is pruned.
"""

import operator

import numpy as np

from voisin.encoding.rows import ABSENT
from voisin.jit.arrays import Vector
from voisin.jit.compiler import inline, routine, template
from voisin.jit.lanes import (
    LANE_COUNT,
    broadcast,
    disable_loop_unrolling,
    load,
    reduce_max,
    reduce_min,
    reduce_sum,
    select_if_equal,
    select_if_less_equal,
    select_max,
    select_min,
    shift_lanes,
    store,
)
from voisin.jit.scalars import to_int64
from voisin.search.filtering.arrays import (
    BUDGET_EXCEEDED,
    OVERFLOWED,
    CandidateBuffers,
    Entries,
    Queries,
    SearchOutput,
)
from voisin.search.index import ALL_NEIGHBORS
from voisin.search.terms import (
    MAX_DIFFERENCE,
    RowArrays,
    Scaling,
    combine_terms,
    load_values,
    prefetch_row,
    sum_unclipped_terms,
)
from voisin.search.ties import TIE_BOUND_FACTOR, get_tie_bounds

# Up to this k, the smallest distances are kept sorted. For a larger k, the k-th is recomputed periodically.
MAX_SORTED_K = 24
# From this many numeric columns on, candidates are evaluated in pairs by `sum_unclipped_terms`.
_MIN_PAIRED_WIDTH = 48


# With `@inline`, which leaves the inlining to LLVM, the search is a third slower with AVX-512.
@template
def start_batch(
    buffers: CandidateBuffers,
    scaling: Scaling,
    queries: Queries,
    query_indices: Vector[np.int32],
    batch_start: int,
) -> int:
    """Initialize `buffers` for the batch that starts at `query_indices[batch_start]`, and return its size."""
    remaining_count = len(query_indices) - batch_start
    batch_size = remaining_count if remaining_count < len(buffers.kth_distance) else len(buffers.kth_distance)
    for slot in range(batch_size):
        prefetch_row(queries.rows, query_indices[batch_start + slot])
    for slot in range(batch_size):
        query_index = query_indices[batch_start + slot]
        for j in range(0, len(scaling.scales), LANE_COUNT):
            values = load_values(queries.rows, scaling.numeric_width, query_index, j)
            if j >= scaling.numeric_width:
                values = select_if_equal(values, broadcast(ABSENT), broadcast(np.nan), values)
            store(buffers.queries, (slot, j), values)
        for j in range(0, buffers.sorted_distances.shape[1], LANE_COUNT):
            store(buffers.sorted_distances, (slot, j), broadcast(np.inf if j else 0.0))
        buffers.kth_distance[slot] = queries.reduced_radius
        buffers.bound[slot] = queries.reduced_radius * TIE_BOUND_FACTOR
        buffers.entry_counts[slot] = 0
        buffers.rows_until_prune[slot] = buffers.k
        buffers.groups[slot] = queries.groups[query_index] if len(queries.groups) else -1
        buffers.query_budget[slot] = queries.query_budget
    return batch_size


@inline
def check_budget_exceeded(buffers: CandidateBuffers, slot: int, cost: float) -> bool:
    """Subtract `cost` from the query's budget, and any overrun from the shared budget.

    If both are exhausted, mark the query as `BUDGET_EXCEEDED` and return True.
    """
    buffers.query_budget[slot] -= cost
    if buffers.query_budget[slot] >= 0:
        return False
    if buffers.shared_budget[0] + buffers.query_budget[slot] >= 0:
        buffers.shared_budget[0] = buffers.shared_budget[0] + buffers.query_budget[slot]
        buffers.query_budget[slot] = 0.0
        return False
    buffers.entry_counts[slot] = BUDGET_EXCEEDED
    buffers.bound[slot] = -1.0
    return True


@template
def evaluate_candidates(
    buffers: CandidateBuffers,
    slot: int,
    candidate_count: int,
    rows: RowArrays,
    scaling: Scaling,
    entries: Entries,
    cost: float,
) -> None:
    """Compute the pending candidates' exact distances and add them, unless `cost` exceeds the budget."""
    if check_budget_exceeded(buffers, slot, cost):
        return
    # The distances are computed in a separate loop from the insertions, so that the cache misses overlap.
    unclipped_width = rows.numbers.shape[1] & -LANE_COUNT
    next_sums = broadcast(0.0)
    for i in range(candidate_count):
        entry_index = buffers.candidates[i]
        row_index = to_int64(entries.row_indices[entry_index])
        sums = next_sums
        start = 0
        if unclipped_width >= _MIN_PAIRED_WIDTH:
            if i % 2 == 0:
                row_pair = (row_index, _get_candidate_row(buffers, entries, i + 1, candidate_count))
                next_row_pair = (
                    _get_candidate_row(buffers, entries, i + 2, candidate_count),
                    _get_candidate_row(buffers, entries, i + 3, candidate_count),
                )
                sums, next_sums = sum_unclipped_terms(
                    scaling, buffers.queries, slot, rows, row_pair, next_row_pair
                )
            if reduce_sum(sums) < MAX_DIFFERENCE:
                start = unclipped_width
            else:
                sums = broadcast(0.0)
        sums = combine_terms(operator.add, scaling, buffers.queries, slot, rows, row_index, sums, start)
        buffers.candidate_distances[i] = reduce_sum(sums)
        buffers.candidate_row_counts[i] = entries.row_counts[entry_index]
    add_candidates(buffers, slot, candidate_count)


@inline
def _get_candidate_row(
    buffers: CandidateBuffers, entries: Entries, position: int, candidate_count: int
) -> int:
    """Return the row index of the pending candidate at `position`, or of the last if there is none."""
    return to_int64(entries.row_indices[buffers.candidates[min(position, candidate_count - 1)]])


@inline
def add_candidates(buffers: CandidateBuffers, slot: int, candidate_count: int) -> None:
    """Append the pending candidates that are within the bound to the query's list, and tighten the bound.

    A full list is pruned. If it is then more than 3/4 full, the query is marked as `OVERFLOWED`.
    """
    if buffers.k <= MAX_SORTED_K:
        for i in range(candidate_count):
            _insert_distance(buffers, slot, buffers.candidate_distances[i], buffers.candidate_row_counts[i])
        buffers.kth_distance[slot] = buffers.sorted_distances[slot, LANE_COUNT + buffers.k - 1]
        buffers.bound[slot] = buffers.kth_distance[slot] * TIE_BOUND_FACTOR
    entry_count = buffers.entry_counts[slot]
    capacity = buffers.entries.shape[1]
    bound = buffers.bound[slot]
    added_row_count = 0
    for i in range(candidate_count):
        # Branchless append: every candidate is written, but the count advances only within the bound.
        distance = buffers.candidate_distances[i]
        buffers.distances[slot, entry_count] = distance
        entry_index = buffers.candidates[i]
        row_count = buffers.candidate_row_counts[i]
        buffers.entries[slot, entry_count] = entry_index
        buffers.row_counts[slot, entry_count] = row_count
        entry_count += distance <= bound
        added_row_count += buffers.candidate_row_counts[i] * (distance <= bound)
        if entry_count == capacity:
            entry_count = _prune_list(buffers, slot, entry_count)
            bound = buffers.bound[slot]
            if 4 * entry_count > 3 * capacity:
                # There are too many ties. A negative bound prunes all remaining entries, and the caller
                # retries the query with a larger capacity.
                buffers.entry_counts[slot] = OVERFLOWED
                buffers.bound[slot] = -1.0
                return
    buffers.rows_until_prune[slot] -= added_row_count
    if buffers.k > MAX_SORTED_K and buffers.rows_until_prune[slot] <= 0:
        entry_count = _prune_list(buffers, slot, entry_count)
    buffers.entry_counts[slot] = entry_count


@inline
def _insert_distance(buffers: CandidateBuffers, slot: int, distance: float, row_count: int) -> None:
    """Insert `distance` into the query's `sorted_distances` `row_count` times, or until it is the k-th.

    One insertion sets s[i] to min(max(s[i − 1], distance), s[i]), 8 lanes at a time from the end.
    """
    while True:
        for j in range(buffers.sorted_distances.shape[1] - LANE_COUNT, 0, -LANE_COUNT):
            previous_block = load(buffers.sorted_distances, (slot, j - LANE_COUNT))
            block = load(buffers.sorted_distances, (slot, j))
            updated_block = select_min(select_max(shift_lanes(previous_block, block), distance), block)
            # Adding 0 prevents LLVM from emitting a masked store, which would stall the next load.
            store(buffers.sorted_distances, (slot, j), updated_block + 0.0)
        row_count -= 1
        if not row_count or distance >= buffers.sorted_distances[slot, LANE_COUNT + buffers.k - 1]:
            return


@routine
def _prune_list(buffers: CandidateBuffers, slot: int, entry_count: int) -> int:
    """Remove the entries beyond the bound from the query's list, and return the new entry count.

    For k > `MAX_SORTED_K`, the bound is first recomputed by bisection. Each step counts the rows within
    `pivot`, and moves one end of the interval to a distance in the list, so the result is exactly the k-th
    distance. It is infinite if the list has fewer than k rows.
    """
    disable_loop_unrolling()
    if MAX_SORTED_K < buffers.k < ALL_NEIGHBORS:
        # NaN padding fails every comparison, so the last vector needs no mask.
        store(buffers.distances, (slot, entry_count), broadcast(np.nan))
        pivot = np.inf
        low, high = 0.0, np.inf
        while low < high:
            min_above = broadcast(np.inf)
            max_below = broadcast(0.0)
            counts_below = broadcast(0.0)
            for i in range(0, entry_count, LANE_COUNT):
                distances = load(buffers.distances, (slot, i))
                counts_below += select_if_less_equal(
                    distances, broadcast(pivot), load(buffers.row_counts, (slot, i)), broadcast(0.0)
                )
                max_below = select_max(
                    select_if_less_equal(distances, broadcast(pivot), distances, max_below), max_below
                )
                min_above = select_min(
                    select_if_less_equal(distances, broadcast(pivot), min_above, distances), min_above
                )
            is_pivot_too_low = reduce_sum(counts_below) < buffers.k
            low, high = (reduce_min(min_above), high) if is_pivot_too_low else (low, reduce_max(max_below))
            pivot = 0.5 * low + 0.5 * high
            pivot = pivot if pivot < high else low
        bound = high * TIE_BOUND_FACTOR
        prune_interval = buffers.k // 3
        buffers.kth_distance[slot] = high
        buffers.bound[slot] = bound
        buffers.rows_until_prune[slot] = prune_interval
    retained_count = 0
    for i in range(entry_count):
        buffers.distances[slot, retained_count] = buffers.distances[slot, i]
        entry_index = buffers.entries[slot, i]
        row_count = buffers.row_counts[slot, i]
        buffers.entries[slot, retained_count] = entry_index
        buffers.row_counts[slot, retained_count] = row_count
        retained_count += buffers.distances[slot, i] <= buffers.bound[slot]
    return retained_count


@inline
def write_neighbors(
    buffers: CandidateBuffers,
    slot: int,
    is_squared: bool,
    feature_count: int,
    output: SearchOutput,
    query_position: int,
    output_count: int,
) -> int:
    """Append the query's neighbors to `output`, which has `output_count` entries, and return the new count.

    Reduced distances are converted to distances, and the query's unspent budget is added to the shared
    budget. For a failed query, only the status code is written, at `query_position`.
    """
    entry_count = buffers.entry_counts[slot]
    if entry_count < 0:
        output.entry_counts[query_position] = entry_count
        return output_count
    buffers.shared_budget[0] += buffers.query_budget[slot]
    if buffers.k > MAX_SORTED_K:
        entry_count = _prune_list(buffers, slot, entry_count)
    if is_squared:
        kth_distance = np.sqrt(buffers.kth_distance[slot] / feature_count)
    else:
        kth_distance = buffers.kth_distance[slot] / feature_count
    output_start = output_count
    for i in range(entry_count):
        if is_squared:
            distance = np.sqrt(buffers.distances[slot, i] / feature_count)
        else:
            distance = buffers.distances[slot, i] / feature_count
        entry_index = buffers.entries[slot, i]
        output.distances[output_count] = distance
        output.entries[output_count] = entry_index
        output_count += distance <= get_tie_bounds(kth_distance)[1]
    output.entry_counts[query_position] = output_count - output_start
    output.kth_distance[query_position] = kth_distance
    return output_count
