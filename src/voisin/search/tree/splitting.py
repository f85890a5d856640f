"""Construction of the k-d tree by median splits on numeric and nominal columns, and routing of queries."""

from functools import partial

import numpy as np

from voisin.base.threads import Threads
from voisin.jit.arrays import Matrix, OutMatrix, OutVector, Vector
from voisin.jit.compiler import inline, kernel
from voisin.jit.lanes import (
    LANE_COUNT,
    allocate_aligned_zeros,
    broadcast,
    compute_sqrt,
    disable_loop_unrolling,
    load,
    select_if_less_equal,
    select_max,
    select_min,
    store,
)
from voisin.jit.scalars import to_int64
from voisin.search.filtering.robust_statistics import insert_sorted, sample_position
from voisin.search.terms import RowArrays, Scaling, get_value, load_values, prefetch_value
from voisin.search.tree.arrays import LEAF, Tree

# Each child gets more than 1/64 of its parent's entries, which bounds the depth.
MAX_DEPTH = 1400
_MIN_LEAF_SIZE = 16
_SAMPLE_SIZE = 32
_PREFETCH_DISTANCE = 32
# A smaller table is split on one thread. The splits do not depend on the thread count.
_MIN_PARALLEL_ENTRY_COUNT = 16_384
# The number of subtrees per thread that balances the last round.
_SUBTREES_PER_THREAD = 4
# The factor on the spread of a nominal column. A nominal split separates the two boxes by a full mismatch,
# whereas a numeric split leaves almost no gap.
_NOMINAL_SPREAD_FACTOR = 2.0
# If a column has fewer than _MIN_ROWS_PER_LEVEL entries per level, most neighbors have a different level. Its
# spread then gets _RARE_LEVEL_SPREAD_FACTOR instead, in nodes with under 1 / _RARE_LEVEL_BRANCH_COUNT of all
# entries, so that it is used only for the first few splits.
_MIN_ROWS_PER_LEVEL = 16
_RARE_LEVEL_SPREAD_FACTOR = 0.1
_RARE_LEVEL_BRANCH_COUNT = 6

# The columns of the `nodes` matrix, which holds the fields of `Tree` during construction.
_LEFT = 0
_COLUMN = 1
_START = 2
_STOP = 3


def build_tree(
    rows: RowArrays,
    scaling: Scaling,
    row_order: OutVector[np.int32],
    leaf_size: int,
    tile_size: int,
    jobs: int,
) -> tuple[Tree, Vector[np.int64], int]:
    """Build a tree with at most `leaf_size` entries per leaf, and permute `row_order` into leaf order.

    Return the tree with zeroed bounding boxes, its leaf nodes in storage order, and their total tile count.
    """
    nodes, thresholds = _split_into_leaves(rows, scaling, row_order, leaf_size, jobs)
    left, column, start, stop = nodes.T.copy()
    leaves = np.flatnonzero(left == LEAF)
    leaves = leaves[np.argsort(start[leaves])]
    tile_counts = -((start - stop)[leaves] // tile_size)
    first_tile = np.zeros(len(nodes), np.int32)
    first_tile[leaves] = np.cumsum(tile_counts) - tile_counts
    low, high = allocate_aligned_zeros((2, len(nodes), len(scaling.scales)), np.float64)
    tree = Tree(left, column, thresholds, start, stop, first_tile, low, high)
    return tree, leaves, int(tile_counts.sum())


def order_by_leaf(
    tree: Tree, tile_count: int, numeric_width: int, queries: RowArrays
) -> tuple[Vector[np.int32], Vector[np.int32]]:
    """Return the home leaf of each query, and the query indices sorted by the storage order of the leaves."""
    query_count = len(queries.numbers)
    home_leaves = np.empty(query_count, np.int32)
    query_order = np.empty(query_count, np.int32)
    bucket_ends = np.zeros(tile_count if query_count > 1 else 0, np.int32)
    _find_leaves(tree, numeric_width, queries, home_leaves, query_order, bucket_ends)
    return home_leaves, query_order


def _split_into_leaves(
    rows: RowArrays, scaling: Scaling, row_order: OutVector[np.int32], leaf_size: int, jobs: int
) -> tuple[Matrix[np.int32], Vector[np.float64]]:
    """Permute `row_order` into leaf order, and return the `nodes` matrix and the split thresholds.

    A large table is split in rounds. Each round replaces all leaves with subtrees, in parallel.
    """

    def build_subtree(
        max_leaf_size: int, entry_range: list[int]
    ) -> tuple[Matrix[np.int32], Vector[np.float64]]:
        """Return the nodes and the thresholds of a tree over the `entry_range` of `row_order`."""
        start, stop = entry_range
        max_node_count = 2 * ((stop - start) // _MIN_LEAF_SIZE) + 1
        nodes = np.zeros((max_node_count, 4), np.int32)
        nodes[0, _START] = start
        nodes[0, _STOP] = stop
        thresholds = np.zeros(max_node_count)
        scratch = np.empty(len(scaling.scales) + _SAMPLE_SIZE)
        right_rows = np.empty(stop - start, np.int32)
        stack = np.empty(MAX_DEPTH, np.int32)
        node_count = _split_nodes(
            rows, scaling, max_leaf_size, row_order, nodes, thresholds, scratch, right_rows, stack
        )
        return nodes[:node_count], thresholds[:node_count].copy()

    entry_count = len(row_order)
    leaf_sizes = [leaf_size]
    if jobs > 1 and entry_count >= _MIN_PARALLEL_ENTRY_COUNT:
        subtree_counts = sorted({2, 2 * _SUBTREES_PER_THREAD, jobs * _SUBTREES_PER_THREAD})
        # A median of a sample is inexact, so a subtree may be 1.5 times as large as the mean.
        leaf_sizes[:0] = [max(leaf_size, 3 * entry_count // (2 * count)) for count in subtree_counts]
    nodes, thresholds = build_subtree(leaf_sizes[0], [0, entry_count])
    for max_leaf_size in leaf_sizes[1:]:
        leaves = np.flatnonzero(nodes[:, _LEFT] == LEAF)
        entry_ranges = nodes[leaves, _START:].tolist()
        subtrees = Threads(jobs).map(partial(build_subtree, max_leaf_size), entry_ranges)
        nodes, thresholds = _attach_subtrees(nodes, thresholds, dict(zip(leaves, subtrees, strict=True)))
    return nodes, thresholds


def _attach_subtrees(
    top_nodes: Matrix[np.int32],
    top_thresholds: Vector[np.float64],
    subtrees: dict[int, tuple[Matrix[np.int32], Vector[np.float64]]],
) -> tuple[Matrix[np.int32], Vector[np.float64]]:
    """Return the nodes and the thresholds of the top tree, with each leaf i replaced by `subtrees[i]`."""
    node_blocks = [top_nodes]
    threshold_blocks = [top_thresholds]
    node_count = len(top_nodes)
    # The root of each subtree replaces a leaf of the top tree. Its other nodes are renumbered and appended.
    for root, (nodes, thresholds) in subtrees.items():
        nodes[nodes[:, _LEFT] != LEAF, _LEFT] += node_count - 1
        top_nodes[root] = nodes[0]
        top_thresholds[root] = thresholds[0]
        node_blocks.append(nodes[1:])
        threshold_blocks.append(thresholds[1:])
        node_count += len(nodes) - 1
    return np.concatenate(node_blocks), np.concatenate(threshold_blocks)


@kernel
def _split_nodes(
    rows: RowArrays,
    scaling: Scaling,
    leaf_size: int,
    row_order: OutVector[np.int32],
    nodes: OutMatrix[np.int32],
    thresholds: OutVector[np.float64],
    scratch: OutVector[np.float64],
    right_rows: OutVector[np.int32],
    stack: OutVector[np.int32],
) -> int:
    """Split node 0 recursively until no leaf exceeds `leaf_size` entries, and return the node count.

    A split takes the column with the largest spread, and partitions the node's range of `row_order` at the
    median of a sample. Nodes are split depth first, so that the rows of a subtree stay in the CPU cache.
    """
    disable_loop_unrolling()
    stack[0] = 0
    stack_size = 1
    node_count = 1
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        start, stop = to_int64(nodes[node, _START]), to_int64(nodes[node, _STOP])
        nodes[node, _LEFT] = LEAF
        if stop - start > leaf_size:
            column_index = _select_split_column(rows, scaling, row_order, start, stop, scratch)
            for sample_index in range(_SAMPLE_SIZE):
                row_index = row_order[sample_position(start, stop, sample_index)]
                insert_sorted(
                    scratch, sample_index, get_value(rows, scaling.numeric_width, row_index, column_index)
                )
            threshold = _select_split_threshold(scratch)

            # Branchless stable partition: each row is written to both sides, and only one side advances.
            right_count = 0
            split_position = start
            for position in range(start, stop):
                if position + _PREFETCH_DISTANCE < stop:
                    next_row_index = row_order[position + _PREFETCH_DISTANCE]
                    prefetch_value(rows, scaling.numeric_width, next_row_index, column_index)
                row_index = row_order[position]
                row_order[split_position] = right_rows[right_count] = row_index
                is_right = get_value(rows, scaling.numeric_width, row_index, column_index) > threshold
                right_count += is_right
                split_position += 1 - is_right
            for position in range(right_count):
                row_order[split_position + position] = right_rows[position]
            min_child_size = _MIN_LEAF_SIZE + (stop - start) // 64
            if split_position - start < min_child_size or right_count < min_child_size:
                # Repeated unbalanced splits would take quadratic time. The search is exact for any split,
                # because it prunes by bounding boxes and not by thresholds.
                split_position = (start + stop) // 2

            nodes[node, _LEFT] = node_count
            nodes[node, _COLUMN] = column_index
            thresholds[node] = threshold
            nodes[node_count, _START] = start
            nodes[node_count, _STOP] = split_position
            nodes[node_count + 1, _START] = split_position
            nodes[node_count + 1, _STOP] = stop
            stack[stack_size] = node_count + 1
            stack[stack_size + 1] = node_count
            stack_size += 2
            node_count += 2
    return node_count


@inline
def _select_split_column(
    rows: RowArrays,
    scaling: Scaling,
    row_order: Vector[np.int32],
    start: int,
    stop: int,
    spreads: OutVector[np.float64],
) -> int:
    """Return the padded index of the column with the largest spread in a sample of `row_order[start:stop]`.

    The spread is Σ √(scaled difference) over consecutive sampled rows. The square root limits the
    influence of outliers.
    """
    for j in range(0, len(scaling.scales), LANE_COUNT):
        spread = broadcast(0.0)
        previous = low = high = load_values(rows, scaling.numeric_width, row_order[stop - 1], j)
        for sample_index in range(_SAMPLE_SIZE):
            row_index = row_order[sample_position(start, stop, sample_index)]
            current = load_values(rows, scaling.numeric_width, row_index, j)
            difference = abs(current - previous) * load(scaling.scales, j)
            spread += compute_sqrt(select_min(difference, load(scaling.max_differences, j)))
            previous = current
            low, high = select_min(current, low), select_max(current, high)
        if j >= scaling.numeric_width:
            if (stop - start) * _RARE_LEVEL_BRANCH_COUNT < len(row_order):
                max_level_count = (stop - start) / _MIN_ROWS_PER_LEVEL
            else:
                max_level_count = np.inf
            # The range of the sampled codes estimates the number of levels.
            spread *= select_if_less_equal(
                high - low,
                broadcast(max_level_count),
                broadcast(_NOMINAL_SPREAD_FACTOR),
                broadcast(_RARE_LEVEL_SPREAD_FACTOR),
            )
        store(spreads, j, spread)
    # Padding is never selected: its spread cannot exceed that of column 0, which is not padding.
    best_index = 0
    for j in range(len(scaling.scales)):
        if spreads[j] > spreads[best_index]:
            best_index = j
    return best_index


@inline
def _select_split_threshold(sorted_sample: Vector[np.float64]) -> float:
    """Return the midpoint of the two adjacent distinct values nearest to the median of `sorted_sample`.

    If the sample is constant, return its value.
    """
    for step in range(_SAMPLE_SIZE - 1):
        # The offsets from the middle are 0, 1, -1, 2, -2, and so on.
        i = _SAMPLE_SIZE // 2 + ((step + 1) // 2 if step & 1 else -(step // 2))
        if sorted_sample[i - 1] < sorted_sample[i]:
            midpoint: float = 0.5 * sorted_sample[i - 1] + 0.5 * sorted_sample[i]
            return midpoint
    constant_value: float = sorted_sample[0]
    return constant_value


@kernel
def _find_leaves(
    tree: Tree,
    numeric_width: int,
    queries: RowArrays,
    home_leaves: OutVector[np.int32],
    query_order: OutVector[np.int32],
    bucket_ends: OutVector[np.int32],
) -> None:
    """Route each query to its home leaf, and order the queries by a counting sort on that leaf's first tile.

    `bucket_ends` must hold one zero per tile. If it is empty, `query_order` is the identity permutation.
    """
    for query_index in range(len(home_leaves)):
        node = 0
        while tree.left[node] != LEAF:
            value = get_value(queries, numeric_width, query_index, to_int64(tree.column[node]))
            is_right = value > tree.threshold[node]
            node = tree.left[node] + is_right
        home_leaves[query_index] = node
        query_order[query_index] = query_index
    if not len(bucket_ends):
        return
    for query_index in range(len(home_leaves)):
        bucket_ends[tree.first_tile[home_leaves[query_index]]] += 1
    for tile_index in range(1, len(bucket_ends)):
        bucket_ends[tile_index] += bucket_ends[tile_index - 1]
    for query_index in range(len(home_leaves) - 1, -1, -1):
        tile_index = tree.first_tile[home_leaves[query_index]]
        bucket_ends[tile_index] -= 1
        query_order[bucket_ends[tile_index]] = query_index
