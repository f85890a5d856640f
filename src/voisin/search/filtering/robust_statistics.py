"""Outlier-resistant estimates of the center and the spread of entries, from a small deterministic sample."""

import numpy as np

from voisin.jit.arrays import OutMatrix, OutVector, Vector
from voisin.jit.compiler import inline
from voisin.jit.lanes import LANE_COUNT, broadcast, load, reduce_max, select_max, select_min, store
from voisin.search.terms import RowArrays, Scaling, load_values

RADIUS_SAMPLE_SIZE = 15
# 9 sampled rows, the 3 medians of their triples, and the median of those medians.
SCRATCH_ROW_COUNT = 13


@inline
def sample_position(start: int, stop: int, sample_index: int) -> int:
    """Return element `sample_index` of a golden-ratio sequence over `range(start, stop)`.

    The sequence covers the range evenly, and has no period that could coincide with one in the table.
    """
    return start + (((sample_index + 1) * 0x9E3779B9 & 0xFFFFFFFF) * (stop - start) >> 32)


@inline
def insert_sorted(values: OutVector[np.float64], length: int, value: float) -> None:
    """Insert `value` into the ascending prefix `values[:length]`, overwriting `values[length]`."""
    while length > 0 and values[length - 1] > value:
        values[length] = values[length - 1]
        length -= 1
    values[length] = value


@inline
def estimate_center_and_radius(
    rows: RowArrays,
    scaling: Scaling,
    row_order: Vector[np.int32],
    start: int,
    stop: int,
    centers: OutMatrix[np.float64],
    center_index: int,
    scratch: OutMatrix[np.float64],
    radii: OutVector[np.float64],
) -> float:
    """Write a center of the rows `row_order[start:stop]` to `centers[center_index]`, and return their radius.

    In each numeric column, the center is the median of 3 medians of 3 sampled values. That value occurs in
    the data, so a dominant value such as 0 is quantized without error. The radius is the median, over
    `RADIUS_SAMPLE_SIZE` sampled rows, of the largest scaled deviation from the center in any column.
    """
    for j in range(0, scaling.numeric_width, LANE_COUNT):
        for sample_index in range(9):
            row_index = row_order[sample_position(start, stop, sample_index)]
            store(scratch, (sample_index, j), load_values(rows, scaling.numeric_width, row_index, j))
        # The fourth triple consists of the medians of the first three.
        for triple_index in range(4):
            first = load(scratch, (3 * triple_index, j))
            second = load(scratch, (3 * triple_index + 1, j))
            median = select_max(
                select_min(first, second),
                select_min(select_max(first, second), load(scratch, (3 * triple_index + 2, j))),
            )
            store(scratch, (9 + triple_index, j), median)
        store(centers, (center_index, j), load(scratch, (12, j)))
    for sample_index in range(RADIUS_SAMPLE_SIZE):
        max_deviations = broadcast(0.0)
        for j in range(0, scaling.numeric_width, LANE_COUNT):
            x = load_values(
                rows, scaling.numeric_width, row_order[sample_position(start, stop, sample_index)], j
            )
            deviations = abs(x - load(centers, (center_index, j))) * load(scaling.scales, j)
            max_deviations = select_max(deviations, max_deviations)
        insert_sorted(radii, sample_index, reduce_max(max_deviations))
    median_radius: float = radii[RADIUS_SAMPLE_SIZE // 2]
    return median_radius
