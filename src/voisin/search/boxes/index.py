"""Construction of the box tree, and its `FilteredIndex` interface."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.jit.arrays import Array3D, Vector
from voisin.jit.lanes import allocate_aligned_zeros
from voisin.search.boxes.search import BOX_TILE_SIZE, TraversalBuffers, fill_leaves, traverse_box_tree
from voisin.search.filtering.arrays import CandidateBuffers, Queries, SearchOutput
from voisin.search.filtering.batches import FilteredIndex, SliceSearch
from voisin.search.filtering.duplicates import DistinctRows
from voisin.search.terms import RowArrays
from voisin.search.tree import splitting
from voisin.search.tree.arrays import Tree
from voisin.search.tree.quantization import merge_child_boxes
from voisin.search.tree.splitting import MAX_DEPTH, build_tree, order_by_leaf

_BASE_LEAF_SIZE = 64
_LEAVES_PER_SLICE = 1024


@dataclass(frozen=True, eq=False)
class BoxIndex(FilteredIndex):
    """A k-d tree that prunes by bounding boxes only, and computes float64 distances in each visited leaf."""

    kernel_sources = (traverse_box_tree, splitting, fill_leaves)
    tree: Tree
    tiles: Array3D[np.float64]
    """The values of the entries, indexed by tile, active column and lane."""
    active_columns: Vector[np.int64]
    """The padded indices of the columns with a nonzero scale."""

    @classmethod
    def from_rows(cls, distinct_rows: DistinctRows, jobs: int) -> Self:
        """Build the tree over `distinct_rows`, and copy the entries of each leaf into tiles."""
        rows = distinct_rows.space.row_arrays
        scaling = distinct_rows.space.scaling
        row_order = distinct_rows.row_indices.copy()
        active_columns = np.flatnonzero(scaling.scales)
        # Bounding boxes prune less as the column count grows.
        leaf_size = _BASE_LEAF_SIZE * (1 + len(active_columns) // 16)
        tree, leaves, tile_count = build_tree(rows, scaling, row_order, leaf_size, BOX_TILE_SIZE, jobs)
        tiles = allocate_aligned_zeros((tile_count, len(active_columns), BOX_TILE_SIZE), np.float64)

        def fill_slice(leaf_slice: slice) -> None:
            fill_leaves(
                rows, scaling.numeric_width, active_columns, row_order, leaves[leaf_slice], tree, tiles
            )

        Threads(jobs).run(fill_slice, make_slices(len(leaves), _LEAVES_PER_SLICE))
        merge_child_boxes(tree.left, tree.low, tree.high)
        return cls(
            distinct_rows=distinct_rows,
            entries=distinct_rows.build_entries(row_order),
            max_candidates=BOX_TILE_SIZE,
            batch_size=1,
            tree=tree,
            tiles=tiles,
            active_columns=active_columns,
        )

    def _prepare_search(self, query_rows: RowArrays) -> tuple[Vector[np.int32], SliceSearch]:
        """Order the queries by leaf, so that consecutive queries reuse the tiles in the CPU cache."""
        numeric_width = self.distinct_rows.space.scaling.numeric_width
        _, query_order = order_by_leaf(self.tree, len(self.tiles), numeric_width, query_rows)
        return query_order, self._run_kernel

    def _run_kernel(
        self,
        queries: Queries,
        query_indices: Vector[np.int32],
        buffers: CandidateBuffers,
        output: SearchOutput,
    ) -> int:
        """Allocate the traversal buffers and call `traverse_box_tree`."""
        space = self.distinct_rows.space
        traversal = TraversalBuffers(
            scales=np.zeros(len(space.scaling.scales)),
            tile_columns=np.empty_like(self.active_columns),
            node_stack=np.empty(MAX_DEPTH, np.int64),
            distance_stack=np.empty(MAX_DEPTH),
        )
        return traverse_box_tree(
            space.scaling,
            space.metric.is_sum,
            self.tree,
            self.tiles,
            self.active_columns,
            self.entries,
            traversal,
            queries,
            query_indices,
            buffers,
            output,
        )
