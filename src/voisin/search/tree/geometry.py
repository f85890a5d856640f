"""Box distances and grid quantization for padded rows."""

import numpy as np

from voisin.jit.arrays import Matrix, OutMatrix
from voisin.jit.compiler import inline
from voisin.jit.lanes import (
    LANE_COUNT,
    broadcast,
    load,
    reduce_sum,
    replace_nan,
    round_lanes,
    select_max,
    select_min,
    store,
)
from voisin.search.terms import MAX_DIFFERENCE, compute_gap_term
from voisin.search.tree.arrays import MAX_CLIPPING_ERROR, Grids, Tree, TreeMetric

# `select_min` replaces the NaN of an absent level with this code, whose low byte few levels share.
_MAX_CODE = 2.0**31 - 1


@inline
def compute_box_distance(
    metric: TreeMetric, padded_queries: Matrix[np.float64], slot: int, tree: Tree, node: int
) -> float:
    """Compute the reduced distance from the query in `slot` to the bounding box of `node`.

    The operations and their order are those of `combine_terms`, so the result is a lower bound on the reduced
    distance to every entry in the box, even after floating-point rounding.
    """
    accumulator = broadcast(0.0)
    for j in range(0, len(metric.scaling.scales), LANE_COUNT):
        x = load(padded_queries, (slot, j))
        gap = select_max(load(tree.low, (node, j)) - x, x - load(tree.high, (node, j)))
        accumulator += compute_gap_term(metric.scaling, j, gap)
    return reduce_sum(accumulator)


@inline
def quantize_row(
    metric: TreeMetric,
    padded_rows: Matrix[np.float64],
    row_index: int,
    grids: Grids,
    node: int,
    step_factor: int,
    zero_point: float,
    output: OutMatrix[np.uint8],
    output_index: int,
) -> tuple[float, float, float, float]:
    """Quantize `padded_rows[row_index]` on the grid of leaf `node`, and write it to `output[output_index]`.

    A number's scaled offset from the center is clipped to the grid, divided by `step_factor` × step, rounded,
    and stored plus `zero_point`. A level code is stored as its low byte. An absent number is placed at the
    center.

    Return the norm of the rounding error in steps, the norm of the clipping error in units, and the sum and
    the sum of squares of the rounded values. Those two sums are 0 for Manhattan distance.
    """
    step = grids.step[node]
    max_offset = metric.grid_radius * step
    inverse_step = 1.0 / (step_factor * step) if step > 0 else 0.0
    rounding_sums = clipping_sums = value_sums = square_sums = broadcast(0.0)
    for j in range(0, metric.scaling.numeric_width, LANE_COUNT):
        difference = load(padded_rows, (row_index, j)) - load(grids.center, (node, j))
        offset = replace_nan(difference * load(metric.scaling.scales, j), 0.0)
        clipped = select_min(select_max(offset, -max_offset), max_offset)
        quantized = round_lanes(clipped * inverse_step)
        rounding_terms = abs(clipped * inverse_step - quantized)
        clipping_terms = select_min(abs(offset - clipped), MAX_DIFFERENCE)
        if metric.scaling.is_squared:
            rounding_terms = rounding_terms * rounding_terms
            clipping_terms = clipping_terms * clipping_terms
            value_sums += quantized
            square_sums += quantized * quantized
        rounding_sums += rounding_terms
        clipping_sums += clipping_terms
        store(output, (output_index, j), quantized + zero_point)
    for j in range(metric.scaling.numeric_width, len(metric.scaling.scales), LANE_COUNT):
        store(output, (output_index, j), select_min(load(padded_rows, (row_index, j)), _MAX_CODE))
    rounding_error = reduce_sum(rounding_sums)
    clipping_error = reduce_sum(clipping_sums)
    value_sum = 0.0
    squared_norm = 0.0
    if metric.scaling.is_squared:
        rounding_error = np.sqrt(rounding_error)
        clipping_error = np.sqrt(clipping_error)
        value_sum = reduce_sum(value_sums)
        squared_norm = reduce_sum(square_sums)
    clipping_error /= grids.unit[node]
    rounding_error = rounding_error * step_factor
    clipping_error = clipping_error if clipping_error < MAX_CLIPPING_ERROR else MAX_CLIPPING_ERROR
    return rounding_error, clipping_error, value_sum, squared_norm
