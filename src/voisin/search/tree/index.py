"""Construction of the quantized k-d tree, and its `FilteredIndex` interface."""

import math
from dataclasses import dataclass

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.jit.arrays import OutVector, Vector, make_read_only
from voisin.jit.lanes import LANE_COUNT, allocate_aligned, allocate_aligned_zeros
from voisin.search.cost_model import CostModel
from voisin.search.filtering.arrays import QUERY_BATCH_SIZE, CandidateBuffers, Queries, SearchOutput
from voisin.search.filtering.batches import FilteredIndex, SliceSearch, get_scratch_buffers
from voisin.search.filtering.duplicates import DistinctRows
from voisin.search.filtering.robust_statistics import RADIUS_SAMPLE_SIZE, SCRATCH_ROW_COUNT
from voisin.search.space import SearchSpace
from voisin.search.terms import RowArrays
from voisin.search.tree import quantization, splitting
from voisin.search.tree.arrays import LEAF, MAX_LEAF_SIZE, TILE_SIZE, Grids, QueryBatch, Tree, TreeMetric
from voisin.search.tree.quantization import merge_child_boxes, quantize_leaves
from voisin.search.tree.simd import SUBTILE_SIZE
from voisin.search.tree.splitting import MAX_DEPTH, build_tree, order_by_leaf
from voisin.search.tree.traversal import traverse_tree

_ELEMENTS_PER_SLICE = 1 << 18


@dataclass(frozen=True, eq=False)
class TreeIndex(FilteredIndex):
    """A k-d tree that prunes nodes by bounding boxes, and the entries of a leaf by 8-bit scores."""

    kernel_sources = (traverse_tree, quantization, splitting)
    metric: TreeMetric
    tree: Tree
    grids: Grids

    @classmethod
    def from_rows(cls, distinct_rows: DistinctRows, jobs: int) -> "TreeIndex":
        """Build the tree over `distinct_rows`, and quantize its leaves."""
        space = distinct_rows.space
        row_order = distinct_rows.row_indices.copy()
        metric = _create_tree_metric(space, distinct_rows.cost_model)
        tree, grids = _build_quantized_tree(space.row_arrays, metric, row_order, jobs)
        max_leaf_size = int((tree.stop - tree.start)[tree.left == LEAF].max())
        return cls(
            distinct_rows=distinct_rows,
            entries=distinct_rows.build_entries(row_order),
            max_candidates=-(-max_leaf_size // TILE_SIZE) * TILE_SIZE,
            batch_size=QUERY_BATCH_SIZE,
            metric=metric,
            tree=tree,
            grids=grids,
        )

    def _prepare_search(self, query_rows: RowArrays) -> tuple[Vector[np.int32], SliceSearch]:
        """Order the queries by home leaf, so that the queries of a batch visit the same nodes."""
        scaling = self.metric.scaling
        padded_width = len(scaling.scales)
        rows = self.distinct_rows.space.row_arrays
        home_leaves, query_order = order_by_leaf(
            self.tree, len(self.grids.tiles), scaling.numeric_width, query_rows
        )

        def run_kernel(
            queries: Queries, query_indices: Vector[np.int32], buffers: CandidateBuffers, output: SearchOutput
        ) -> int:
            batch_size = len(buffers.kth_distance)
            batch = get_scratch_buffers(
                _allocate_query_batch,
                batch_size * padded_width,
                batch_size,
                padded_width,
                self.max_candidates,
            )
            return traverse_tree(
                rows,
                self.metric,
                self.tree,
                self.grids,
                self.entries,
                home_leaves,
                batch,
                queries,
                query_indices,
                buffers,
                output,
            )

        return query_order, run_kernel


def _allocate_query_batch(batch_size: int, padded_width: int, leaf_capacity: int) -> QueryBatch:
    """Allocate uninitialized buffers for `batch_size` queries and leaves of up to `leaf_capacity` entries."""
    return QueryBatch(
        leaf_start=np.empty(batch_size, np.int32),
        absent_cost=np.empty(batch_size),
        absent_masks=np.empty((batch_size, padded_width), np.uint8),
        absent_groups=np.empty((batch_size, padded_width // LANE_COUNT), np.int32),
        absent_group_counts=np.empty(batch_size, np.int64),
        quantized=np.empty((batch_size, padded_width), np.uint8),
        rounding_error=np.empty(batch_size),
        clipping_error=np.empty(batch_size, np.float32),
        offset=np.empty(batch_size, np.int64),
        limit=np.empty(batch_size, np.float32),
        integer_limit=np.empty(batch_size, np.int32),
        subtile_masks=np.empty(batch_size, np.int64),
        candidate_masks=np.empty((batch_size, leaf_capacity // SUBTILE_SIZE), np.int64),
        # A row spans an odd number of cache lines, so that the rows do not all map to the same cache set.
        scores=allocate_aligned((batch_size, leaf_capacity + 16), np.float32),
        stack=np.empty((QUERY_BATCH_SIZE + MAX_DEPTH, 2), np.int64),
    )


def _create_tree_metric(space: SearchSpace, cost_model: CostModel) -> TreeMetric:
    """Quantize the nominal weights of `space` to 8-bit mismatch costs, and choose the grid radius."""
    numeric_count = len(space.scales)
    nominal_start = space.scaling.numeric_width
    nominal_weights = space.weights[numeric_count:]
    max_weight = float(nominal_weights.max(initial=0))
    # Equal weights can all have a cost of 1, which lets an 8-bit accumulator sum 255 mismatches.
    max_cost = 1 if (nominal_weights == max_weight).all() else 127
    mismatch_costs = np.zeros(len(space.scaling.scales), np.uint8)
    nominal_slice = slice(nominal_start, nominal_start + len(nominal_weights))
    mismatch_costs[nominal_slice] = nominal_weights / (max_weight or 1) * max_cost
    cost_unit = (max_weight / max_cost) ** (1 / space.metric.power)
    costs_per_accumulator = 255 // max_cost
    grid_radius = min(127, math.isqrt(2**31 // max(1, numeric_count)) // 2 - 1)
    return make_read_only(
        TreeMetric,
        space.scaling,
        mismatch_costs,
        cost_unit,
        costs_per_accumulator,
        grid_radius,
        cost_model.tree_leaf,
        cost_model.tree_row,
    )


def _build_quantized_tree(
    rows: RowArrays, metric: TreeMetric, row_order: OutVector[np.int32], jobs: int
) -> tuple[Tree, Grids]:
    """Build the tree and the grids of its leaves. `row_order` is permuted in place into leaf order."""
    padded_width = len(metric.scaling.scales)
    # With wider rows, bounding boxes prune less, and quantizing a query for each leaf costs more.
    leaf_size = min(MAX_LEAF_SIZE, max(256, 32 * padded_width))
    tree, leaves, tile_count = build_tree(rows, metric.scaling, row_order, leaf_size, TILE_SIZE, jobs)
    node_count = len(tree.left)
    step, unit, rounding_error = np.zeros((3, node_count))
    grids = Grids(
        center=allocate_aligned_zeros((node_count, metric.scaling.numeric_width), np.float64),
        step=step,
        unit=unit,
        rounding_error=rounding_error,
        tiles=allocate_aligned_zeros(
            (tile_count, padded_width // LANE_COUNT, TILE_SIZE * LANE_COUNT), np.uint8
        ),
        clipping_error=allocate_aligned_zeros((tile_count, TILE_SIZE), np.float32),
        squared_norms=allocate_aligned_zeros((tile_count, TILE_SIZE), np.int32),
    )
    leaf_records = np.column_stack(
        [leaves.astype(np.int32), tree.start[leaves], tree.stop[leaves], tree.first_tile[leaves]]
    )

    def quantize_slice(leaf_slice: slice) -> None:
        scratch = allocate_aligned_zeros((SCRATCH_ROW_COUNT, padded_width), np.float64)
        quantized_row = np.empty((1, padded_width), np.uint8)
        radii = np.empty(RADIUS_SAMPLE_SIZE)
        records = leaf_records[leaf_slice]
        quantize_leaves(
            rows, metric, row_order, records, tree.low, tree.high, grids, scratch, quantized_row, radii
        )

    leaves_per_slice = 1 + _ELEMENTS_PER_SLICE // (leaf_size * padded_width)
    Threads(jobs).run(quantize_slice, make_slices(len(leaves), leaves_per_slice))
    merge_child_boxes(tree.left, tree.low, tree.high)
    return tree, grids
