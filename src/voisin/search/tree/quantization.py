"""The kernels that compute the tree's bounding boxes and quantize the entries of each leaf to bytes."""

import numpy as np

from voisin.jit.arrays import Matrix, OutMatrix, OutVector, Vector
from voisin.jit.compiler import kernel
from voisin.jit.lanes import (
    LANE_COUNT,
    broadcast,
    disable_loop_unrolling,
    load,
    load_word,
    select_max,
    select_min,
    store,
)
from voisin.jit.scalars import to_int64
from voisin.search.filtering.robust_statistics import estimate_center_and_radius
from voisin.search.terms import MAX_DIFFERENCE, RowArrays, load_values, prefetch_row
from voisin.search.tree.arrays import LEAF, TILE_SIZE, Grids, TreeMetric
from voisin.search.tree.geometry import quantize_row
from voisin.search.tree.simd import store_half_word

# The half-width of a grid, relative to the median radius of its entries. A grid that covered all entries
# would be too coarse on heavy-tailed data.
_GRID_RADIUS_FACTOR = 1.5
_PREFETCH_DISTANCE = 8


@kernel
def quantize_leaves(
    rows: RowArrays,
    metric: TreeMetric,
    row_order: Vector[np.int32],
    leaves: Matrix[np.int32],
    low: OutMatrix[np.float64],
    high: OutMatrix[np.float64],
    grids: Grids,
    scratch: OutMatrix[np.float64],
    quantized_row: OutMatrix[np.uint8],
    radii: OutVector[np.float64],
) -> None:
    """Write the grid and the tiles of each leaf to `grids`, and its bounding box to `low` and `high`.

    A row of `leaves` is (node, start, stop, first tile). A grid's center and step are estimated from a sample
    of the leaf. Each entry is then quantized with a zero point of 128, and stored in the tile layout of
    `voisin.search.tree.simd`. `scratch`, `quantized_row` and `radii` are scratch memory.
    """
    disable_loop_unrolling()
    padded_width = len(metric.scaling.scales)
    for leaf_index in range(len(leaves)):
        node = to_int64(leaves[leaf_index, 0])
        start = to_int64(leaves[leaf_index, 1])
        stop = to_int64(leaves[leaf_index, 2])
        radius = estimate_center_and_radius(
            rows, metric.scaling, row_order, start, stop, grids.center, node, scratch, radii
        )
        step = _GRID_RADIUS_FACTOR * radius / metric.grid_radius
        step = step if step > 1 / MAX_DIFFERENCE else 0.0
        unit = step if step > metric.cost_unit else metric.cost_unit
        unit = unit if unit > 0 else 1.0
        grids.step[node] = step
        grids.unit[node] = unit
        for j in range(0, padded_width, LANE_COUNT):
            store(low, (node, j), broadcast(np.inf))
            store(high, (node, j), broadcast(-np.inf))
        for position in range(stop - start):
            if start + position + _PREFETCH_DISTANCE < stop:
                prefetch_row(rows, row_order[start + position + _PREFETCH_DISTANCE])
            for j in range(0, padded_width, LANE_COUNT):
                x = load_values(rows, metric.scaling.numeric_width, row_order[start + position], j)
                store(scratch, (0, j), x)
                store(low, (node, j), select_min(x, load(low, (node, j))))
                store(high, (node, j), select_max(x, load(high, (node, j))))
            rounding_error, clipping_error, _, squared_norm = quantize_row(
                metric, scratch, 0, grids, node, 1, 128.0, quantized_row, 0
            )
            tile_index = leaves[leaf_index, 3] + position // TILE_SIZE
            lane = position % TILE_SIZE
            for j in range(0, padded_width, LANE_COUNT):
                word = load_word(quantized_row, (0, j))
                is_planar = metric.scaling.is_squared and j < metric.scaling.numeric_width
                if is_planar:
                    low_offset, high_offset = 4 * lane, 4 * (TILE_SIZE + lane)
                else:
                    low_offset, high_offset = 8 * lane, 8 * lane + 4
                store_half_word(grids.tiles, (tile_index, j // LANE_COUNT, low_offset), word)
                store_half_word(grids.tiles, (tile_index, j // LANE_COUNT, high_offset), word >> 32)
            grids.clipping_error[tile_index, lane] = clipping_error
            grids.squared_norms[tile_index, lane] = squared_norm
            if rounding_error > grids.rounding_error[node]:
                grids.rounding_error[node] = rounding_error


@kernel
def merge_child_boxes(
    left: Vector[np.int32], low: OutMatrix[np.float64], high: OutMatrix[np.float64]
) -> None:
    """Set the bounding box of each internal node to enclose those of its two children, bottom up."""
    for node in range(len(left) - 1, -1, -1):
        if left[node] != LEAF:
            for j in range(0, low.shape[1], LANE_COUNT):
                minima = select_min(load(low, (left[node], j)), load(low, (left[node] + 1, j)))
                store(low, (node, j), minima)
                maxima = select_max(load(high, (left[node], j)), load(high, (left[node] + 1, j)))
                store(high, (node, j), maxima)
