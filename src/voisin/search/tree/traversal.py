"""The search kernel of the tree: a branch-and-bound traversal for a batch of queries."""

import numpy as np

from voisin.jit.arrays import Vector
from voisin.jit.compiler import kernel
from voisin.jit.lanes import disable_loop_unrolling
from voisin.jit.scalars import to_int64
from voisin.search.filtering.arrays import CandidateBuffers, Entries, Queries, SearchOutput
from voisin.search.filtering.candidates import start_batch, write_neighbors
from voisin.search.filtering.simd import find_lowest_bit
from voisin.search.terms import RowArrays, get_value
from voisin.search.tree.arrays import LEAF, Grids, QueryBatch, Tree, TreeMetric
from voisin.search.tree.byte_filter import evaluate_leaf_candidates, mask_absent_columns, score_leaf
from voisin.search.tree.geometry import compute_box_distance


@kernel
def traverse_tree(
    rows: RowArrays,
    metric: TreeMetric,
    tree: Tree,
    grids: Grids,
    entries: Entries,
    home_leaves: Vector[np.int32],
    batch: QueryBatch,
    queries: Queries,
    query_indices: Vector[np.int32],
    buffers: CandidateBuffers,
    output: SearchOutput,
) -> int:
    """Find the neighbors of the queries `query_indices`, and return the number of entries in `output`.

    Up to 64 queries share one depth-first traversal, so that a leaf is loaded once for all of them. A stack
    item is a node and a bit mask of slots.

    1. Each query searches its leaf in `home_leaves`, which gives it a tight initial bound.
    2. The batch descends from the root. A query is removed from the mask of a node if the distance to the
       node's bounding box exceeds its bound, and a node with an empty mask is pruned.
    3. At a leaf, `score_leaf` selects the candidates, and `evaluate_leaf_candidates` computes their exact
       distances and tightens the bounds.
    """
    disable_loop_unrolling()
    output_count = to_int64(0)
    for batch_start in range(0, len(query_indices), len(batch.leaf_start)):
        batch_size = start_batch(buffers, metric.scaling, queries, query_indices, batch_start)
        # The root is at the bottom of the stack. The home leaves, encoded as ~node, are popped before it.
        batch.stack[0, 0] = 0
        batch.stack[0, 1] = 0
        stack_size = 1
        for slot in range(batch_size):
            query_index = query_indices[batch_start + slot]
            batch.absent_cost[slot] = 0.0
            if queries.is_partial:
                mask_absent_columns(metric, buffers.queries, slot, batch)
            batch.leaf_start[slot] = tree.start[home_leaves[query_index]]
            if batch.stack[stack_size - 1, 0] != ~home_leaves[query_index]:
                batch.stack[stack_size, 0] = ~home_leaves[query_index]
                batch.stack[stack_size, 1] = 0
                stack_size += 1
            batch.stack[0, 1] |= 1 << slot
            batch.stack[stack_size - 1, 1] |= 1 << slot
        while stack_size:
            stack_size -= 1
            active_mask = 0
            node, pending_mask = batch.stack[stack_size, 0], batch.stack[stack_size, 1]
            if node < 0:
                # A home leaf is searched without a box test.
                node = ~node
                active_mask = pending_mask
                pending_mask = 0
            while pending_mask:
                slot = find_lowest_bit(pending_mask)
                pending_mask &= pending_mask - 1
                # An ancestor of the home leaf is at least as near as that leaf, so it needs no box test. The
                # home leaf itself has already been searched.
                if tree.start[node] <= batch.leaf_start[slot] < tree.stop[node]:
                    active_mask |= to_int64(tree.left[node] != LEAF) << slot
                else:
                    box_distance = compute_box_distance(metric, buffers.queries, slot, tree, node)
                    active_mask |= to_int64(box_distance <= buffers.bound[slot]) << slot
            if active_mask and tree.left[node] == LEAF:
                score_leaf(
                    rows, metric, tree, grids, entries, node, active_mask, batch, buffers, queries.is_partial
                )
                evaluate_leaf_candidates(
                    rows,
                    metric,
                    tree,
                    grids,
                    entries,
                    node,
                    active_mask,
                    batch,
                    buffers,
                    queries.exact_distance_cost,
                )
            elif active_mask:
                # The child on the side of the first active query is pushed on top.
                first_query_index = query_indices[batch_start + find_lowest_bit(active_mask)]
                query_value = get_value(
                    queries.rows, metric.scaling.numeric_width, first_query_index, to_int64(tree.column[node])
                )
                is_right = query_value > tree.threshold[node]
                batch.stack[stack_size, 0] = tree.left[node] + 1 - is_right
                batch.stack[stack_size + 1, 0] = tree.left[node] + is_right
                batch.stack[stack_size, 1] = batch.stack[stack_size + 1, 1] = active_mask
                stack_size += 2
        for slot in range(batch_size):
            output_count = write_neighbors(
                buffers,
                slot,
                metric.scaling.is_squared,
                queries.feature_count,
                output,
                batch_start + slot,
                output_count,
            )
    return output_count
