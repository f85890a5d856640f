"""The kernels of the box tree: a depth-first branch-and-bound search, for one query at a time."""

from typing import NamedTuple

import numpy as np

from voisin.encoding.rows import ABSENT
from voisin.jit.arrays import Array3D, LaneVector, OutArray3D, OutVector, Vector
from voisin.jit.compiler import inline, kernel
from voisin.jit.lanes import (
    LANE_COUNT,
    broadcast,
    disable_loop_unrolling,
    load,
    reduce_max,
    reduce_min,
    reduce_sum,
    select_max,
    select_min,
    store,
)
from voisin.jit.scalars import to_int64
from voisin.search.filtering.arrays import CandidateBuffers, Entries, Queries, SearchOutput
from voisin.search.filtering.candidates import add_candidates, start_batch, write_neighbors
from voisin.search.terms import RowArrays, Scaling, compute_term, get_value, load_values
from voisin.search.tree.arrays import LEAF, Tree

# A tile holds two SIMD vectors of entries per column.
BOX_TILE_SIZE = 2 * LANE_COUNT


class TraversalBuffers(NamedTuple):
    """The scratch memory of one query."""

    scales: OutVector[np.float64]
    """A copy of `Scaling.scales`, with 0 for the columns that are absent from the query."""
    tile_columns: OutVector[np.int64]
    """The columns that are present in the query, as indices along the second axis of the tiles."""
    node_stack: OutVector[np.int64]
    distance_stack: OutVector[np.float64]
    """The lower bound on the reduced distance to each node of `node_stack`."""


@kernel
def fill_leaves(
    rows: RowArrays,
    numeric_width: int,
    active_columns: Vector[np.int64],
    row_order: Vector[np.int32],
    leaves: Vector[np.int64],
    tree: Tree,
    tiles: OutArray3D[np.float64],
) -> None:
    """Compute the bounding box of each of `leaves`, and copy its entries' `active_columns` into `tiles`."""
    disable_loop_unrolling()
    for leaf in leaves:
        for j in range(0, tree.low.shape[1], LANE_COUNT):
            low = high = load_values(rows, numeric_width, row_order[tree.start[leaf]], j)
            for entry_index in range(tree.start[leaf], tree.stop[leaf]):
                x = load_values(rows, numeric_width, row_order[entry_index], j)
                low, high = select_min(x, low), select_max(x, high)
            store(tree.low, (leaf, j), low)
            store(tree.high, (leaf, j), high)
        for i in range(tree.stop[leaf] - tree.start[leaf]):
            for j in range(len(active_columns)):
                value = get_value(rows, numeric_width, row_order[tree.start[leaf] + i], active_columns[j])
                tiles[tree.first_tile[leaf] + i // BOX_TILE_SIZE, j, i % BOX_TILE_SIZE] = value


@inline
def _accumulate_terms(is_sum: bool, accumulator: LaneVector, terms: LaneVector) -> LaneVector:
    """Return the lane-wise sum of `accumulator` and `terms` if `is_sum`, else their maximum."""
    return accumulator + terms if is_sum else select_max(terms, accumulator)


@inline
def _compute_box_distance(
    scaling: Scaling, is_sum: bool, tree: Tree, node: int, buffers: CandidateBuffers
) -> float:
    """Compute a lower bound on the reduced distance from the query to any entry in the box of `node`.

    The distance to the box is lowered by a relative 1e-10, because a leaf sums its terms in another order.
    """
    accumulator = broadcast(0.0)
    for j in range(0, len(scaling.scales), LANE_COUNT):
        x = load(buffers.queries, (0, j))
        clipped = select_min(select_max(x, load(tree.low, (node, j))), load(tree.high, (node, j)))
        accumulator = _accumulate_terms(is_sum, accumulator, compute_term(scaling, j, clipped - x))
    return (reduce_sum(accumulator) if is_sum else reduce_max(accumulator)) * (1 - 1e-10)


@inline
def _search_leaf(
    scaling: Scaling,
    is_sum: bool,
    tree: Tree,
    node: int,
    tiles: Array3D[np.float64],
    active_columns: Vector[np.int64],
    tile_columns: Vector[np.int64],
    entries: Entries,
    buffers: CandidateBuffers,
) -> None:
    """Compute the exact reduced distances to the entries of leaf `node`, and add those within the bound.

    Each tile is processed with one lane per entry, in two accumulators.
    """
    for tile_start in range(tree.start[node], tree.stop[node], BOX_TILE_SIZE):
        tile_index = tree.first_tile[node] + (tile_start - tree.start[node]) // BOX_TILE_SIZE
        distances_0 = broadcast(0.0)
        distances_1 = broadcast(0.0)
        for tile_column in tile_columns:
            j = np.uint64(active_columns[np.uint64(tile_column)])
            x = buffers.queries[0, j]
            scale = scaling.scales[j]
            max_difference = scaling.max_differences[j]
            terms_0 = select_min(abs(load(tiles, (tile_index, tile_column, 0)) - x) * scale, max_difference)
            terms_1 = select_min(
                abs(load(tiles, (tile_index, tile_column, LANE_COUNT)) - x) * scale, max_difference
            )
            if scaling.is_squared:
                terms_0 = terms_0 * terms_0
                terms_1 = terms_1 * terms_1
            distances_0 = _accumulate_terms(is_sum, distances_0, terms_0)
            distances_1 = _accumulate_terms(is_sum, distances_1, terms_1)
        if reduce_min(select_min(distances_0, distances_1)) > buffers.bound[0]:
            continue
        store(buffers.candidate_distances, 0, distances_0)
        store(buffers.candidate_distances, LANE_COUNT, distances_1)
        # Compact in place: every entry is written, but the count advances only for a candidate.
        candidate_count = 0
        tile_stop = (
            tile_start + BOX_TILE_SIZE if tile_start + BOX_TILE_SIZE < tree.stop[node] else tree.stop[node]
        )
        for entry_index in range(tile_start, tile_stop):
            distance = buffers.candidate_distances[entry_index - tile_start]
            buffers.candidate_distances[candidate_count] = distance
            row_count = entries.row_counts[entry_index]
            buffers.candidates[candidate_count] = entry_index
            buffers.candidate_row_counts[candidate_count] = row_count
            candidate_count += distance <= buffers.bound[0] and (
                buffers.groups[0] < 0 or entries.groups[entry_index] != buffers.groups[0]
            )
        add_candidates(buffers, 0, candidate_count)
        if buffers.entry_counts[0] < 0:
            return


@kernel
def traverse_box_tree(
    full_scaling: Scaling,
    is_sum: bool,
    tree: Tree,
    tiles: Array3D[np.float64],
    active_columns: Vector[np.int64],
    entries: Entries,
    traversal: TraversalBuffers,
    queries: Queries,
    query_indices: Vector[np.int32],
    buffers: CandidateBuffers,
    output: SearchOutput,
) -> int:
    """Find the neighbors of the queries `query_indices`, and return the number of entries in `output`.

    For each query, the columns whose value is NaN or `ABSENT` get a scale of 0. The tree is then traversed
    depth first, nearer child first, and a node is pruned if the distance to its bounding box exceeds the
    query's bound. `buffers` must have exactly one slot.
    """
    disable_loop_unrolling()
    output_count = to_int64(0)
    scaling = Scaling(
        traversal.scales, full_scaling.max_differences, full_scaling.numeric_width, full_scaling.is_squared
    )
    for query_position in range(len(query_indices)):
        start_batch(buffers, full_scaling, queries, query_indices, query_position)
        present_count = 0
        for tile_column in range(len(active_columns)):
            j = active_columns[tile_column]
            # Only NaN differs from itself.
            is_absent = buffers.queries[0, j] != buffers.queries[0, j] or (
                j >= scaling.numeric_width and buffers.queries[0, j] == ABSENT
            )
            traversal.scales[j] = 0.0 if is_absent else full_scaling.scales[j]
            traversal.tile_columns[present_count] = tile_column
            present_count += not is_absent
        for j in range(len(traversal.scales)):
            buffers.queries[0, j] = buffers.queries[0, j] if traversal.scales[j] else 0.0

        traversal.node_stack[0] = 0
        traversal.distance_stack[0] = 0.0
        stack_size = 1
        while stack_size:
            stack_size -= 1
            node = traversal.node_stack[stack_size]
            if traversal.distance_stack[stack_size] > buffers.bound[0]:
                continue
            if tree.left[node] == LEAF:
                tile_columns = traversal.tile_columns[:present_count]
                _search_leaf(
                    scaling, is_sum, tree, node, tiles, active_columns, tile_columns, entries, buffers
                )
                continue
            left_child = tree.left[node]
            left_distance = _compute_box_distance(scaling, is_sum, tree, left_child, buffers)
            right_distance = _compute_box_distance(scaling, is_sum, tree, left_child + 1, buffers)
            # Push the nearer child on top.
            left_offset = to_int64(left_distance <= right_distance)
            traversal.node_stack[stack_size + left_offset] = left_child
            traversal.distance_stack[stack_size + left_offset] = left_distance
            traversal.node_stack[stack_size + 1 - left_offset] = left_child + 1
            traversal.distance_stack[stack_size + 1 - left_offset] = right_distance
            stack_size += 2
        output_count = write_neighbors(
            buffers, 0, scaling.is_squared, queries.feature_count, output, query_position, output_count
        )
    return output_count
