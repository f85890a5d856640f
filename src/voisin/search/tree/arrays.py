"""The array tuples of the tree kernels. Entries are stored leaf by leaf."""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import OutArray3D, OutMatrix, OutVector, Vector
from voisin.search.terms import Scaling

TILE_SIZE = 64
# The subtiles of a leaf must fit in one 64-bit mask, also with the smallest `SUBTILE_SIZE`, 16.
MAX_LEAF_SIZE = 1024
# The value of `Tree.left` for a leaf.
LEAF = -1
# Clipping errors are capped at this value, so that a float32 score cannot overflow.
MAX_CLIPPING_ERROR = 1e18


class TreeMetric(NamedTuple):
    """The column scaling, and the quantization parameters that all leaves share."""

    scaling: Scaling
    mismatch_costs: Vector[np.uint8]
    """The mismatch term of each padded column, rounded down, in units of `cost_unit` (or its square)."""
    cost_unit: float
    costs_per_accumulator: int
    """The number of mismatch costs that an 8-bit accumulator can sum without overflow."""
    grid_radius: int
    """The number of steps on each side of a grid's center: 127, or fewer if a 32-bit sum could overflow."""
    time_per_leaf: float
    """The value of `CostModel.tree_leaf`, which is charged to a query's budget for each scored leaf."""
    time_per_row: float
    """The value of `CostModel.tree_row`, which is charged for each scored entry."""


class Tree(NamedTuple):
    """A k-d tree, as arrays indexed by node. The root is node 0, and a child's index exceeds its parent's."""

    left: OutVector[np.int32]
    """The index of the left child, or `LEAF`. The right child is `left + 1`."""
    column: OutVector[np.int32]
    """The padded index of the split column."""
    threshold: OutVector[np.float64]
    start: OutVector[np.int32]
    """The first entry of the node's range `start:stop`."""
    stop: OutVector[np.int32]
    first_tile: OutVector[np.int32]
    """The index of a leaf's first tile."""
    low: OutMatrix[np.float64]
    """The lower corner of the bounding box, as a padded row. `high` is the upper corner."""
    high: OutMatrix[np.float64]


class Grids(NamedTuple):
    """The uniform quantization grids of the leaves, indexed by node, and the quantized entries, by tile."""

    center: OutMatrix[np.float64]
    step: OutVector[np.float64]
    """The quantization step, as a scaled difference. It is the same for all numeric columns."""
    unit: OutVector[np.float64]
    """The scaled distance that corresponds to a score of 1."""
    rounding_error: OutVector[np.float64]
    """The maximum norm of the rounding error of the leaf's entries, in steps."""
    tiles: OutArray3D[np.uint8]
    """The quantized entries, indexed by tile, group of 8 columns and byte. See `voisin.search.tree.simd`."""
    clipping_error: OutMatrix[np.float32]
    """The distance from each entry to the grid, in units, indexed by tile and lane."""
    squared_norms: OutMatrix[np.int32]
    """The squared norm of each quantized entry, in squared steps. Only Euclidean distance uses it."""


class QueryBatch(NamedTuple):
    """The scratch memory of the tree search. All arrays except `stack` are indexed by slot.

    The fields from `quantized` to `scores` refer to the leaf that is being scored.
    """

    leaf_start: OutVector[np.int32]
    """The first entry of the query's home leaf, to which the split thresholds route it."""
    absent_cost: OutVector[np.float64]
    """The sum of `TreeMetric.mismatch_costs` over the query's absent columns."""
    absent_masks: OutMatrix[np.uint8]
    """For each padded column, 255 if it is absent from the query, and 0 otherwise."""
    absent_groups: OutMatrix[np.int32]
    """The indices of the groups of 8 numeric columns that include an absent column."""
    absent_group_counts: OutVector[np.int64]
    quantized: OutMatrix[np.uint8]
    rounding_error: OutVector[np.float64]
    """An upper bound on the sum of the rounding errors of the query and any entry, in units."""
    clipping_error: OutVector[np.float32]
    offset: OutVector[np.int64]
    """The part of a squared distance on the grid that depends only on the query."""
    limit: OutVector[np.float32]
    """The maximum score of a candidate."""
    integer_limit: OutVector[np.int32]
    """The value of `limit` on the scale of the integer prefilter."""
    subtile_masks: OutVector[np.int64]
    """A bit mask of the subtiles that contain a candidate."""
    candidate_masks: OutMatrix[np.int64]
    """A bit mask of the candidates in each subtile of `subtile_masks`."""
    scores: OutMatrix[np.float32]
    stack: OutMatrix[np.int64]
    """The traversal stack. A row holds a node and the bit mask of the slots that must visit it."""
