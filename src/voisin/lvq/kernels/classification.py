"""Classification of a block of rows, with one row per SIMD lane.

Prediction and the error counts of training both use these routines, so they agree exactly. Lanes are
independent, so the prediction for a row does not depend on its batch.

A block is four SIMD vectors wide. The suffixes 0 to 3 name these vectors.
"""

from collections.abc import Callable

import numpy as np

from voisin.jit.arrays import LaneVector, Matrix, OutMatrix
from voisin.jit.compiler import inline, routine, template
from voisin.jit.lanes import (
    LANE_COUNT,
    add_product,
    broadcast,
    disable_loop_unrolling,
    load,
    select_if_less,
    select_min,
    store,
)
from voisin.lvq.embedding import ONE_HOT_VALUE, EmbeddedRows
from voisin.lvq.kernels.network import BLOCK_ROWS, Network

# One value for each of the BLOCK_ROWS rows of a block.
_BlockValues = tuple[LaneVector, LaneVector, LaneVector, LaneVector]


@inline
def clear_block(network: Network, vectors: EmbeddedRows) -> None:
    """Set the one-hot dimensions of `network.block_rows` to 0."""
    zero = broadcast(0.0)
    for j in range(vectors.numbers.shape[1], network.prototypes.shape[0]):
        _store_block_values(network.block_rows, j, (zero, zero, zero, zero))


@inline
def load_into_block(network: Network, vectors: EmbeddedRows, row_index: int, lane: int) -> None:
    """Copy row `row_index` of `vectors` to `lane` of `network.block_rows`. Call `clear_block` first."""
    source = np.uint64(row_index)
    destination = np.uint64(lane)
    for j in range(vectors.numbers.shape[1]):
        network.block_rows[j, destination] = vectors.numbers[source, j]
    for j in range(vectors.level_dimensions.shape[1]):
        network.block_rows[np.uint32(vectors.level_dimensions[source, j]), destination] = ONE_HOT_VALUE


@inline
def _load_block_values(block: Matrix[np.float64], j: int) -> _BlockValues:
    """Load `block[j]` as four SIMD vectors."""
    return (
        load(block, (j, 0)),
        load(block, (j, LANE_COUNT)),
        load(block, (j, 2 * LANE_COUNT)),
        load(block, (j, 3 * LANE_COUNT)),
    )


@inline
def _store_block_values(block: OutMatrix[np.float64], j: int, values: _BlockValues) -> None:
    """Store four SIMD vectors in `block[j]`."""
    store(block, (j, 0), values[0])
    store(block, (j, LANE_COUNT), values[1])
    store(block, (j, 2 * LANE_COUNT), values[2])
    store(block, (j, 3 * LANE_COUNT), values[3])


@inline
def _compute_block_distances(
    block: Matrix[np.float64], prototypes: Matrix[np.float64], prototype_index: int
) -> _BlockValues:
    """Compute ‖x − w‖² for each row x of the block, where w is column `prototype_index` of `prototypes`."""
    sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
    for j in range(prototypes.shape[0]):
        x0, x1, x2, x3 = _load_block_values(block, j)
        coordinate = broadcast(prototypes[j, prototype_index])
        delta0 = x0 - coordinate
        delta1 = x1 - coordinate
        delta2 = x2 - coordinate
        delta3 = x3 - coordinate
        sum0 = add_product(sum0, delta0, delta0)
        sum1 = add_product(sum1, delta1, delta1)
        sum2 = add_product(sum2, delta2, delta2)
        sum3 = add_product(sum3, delta3, delta3)
    return sum0, sum1, sum2, sum3


@inline
def _project_block(block: Matrix[np.float64], network: Network, matrix_index: int, axis: int) -> _BlockValues:
    """Compute component `axis` of Ω x for each row x of the block, where Ω is matrix `matrix_index`."""
    sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
    for j in range(network.metric.shape[1]):
        x0, x1, x2, x3 = _load_block_values(block, j)
        weight = broadcast(network.metric[matrix_index, j, axis])
        sum0 = add_product(sum0, weight, x0)
        sum1 = add_product(sum1, weight, x1)
        sum2 = add_product(sum2, weight, x2)
        sum3 = add_product(sum3, weight, x3)
    return sum0, sum1, sum2, sum3


@template
def _scan_prototypes(compute_distances: Callable[[Network, int], _BlockValues], network: Network) -> None:
    """Fill `network.block_distances` and `network.winners`. Ties go to the lowest prototype index."""
    min0 = min1 = min2 = min3 = broadcast(np.inf)
    argmin0 = argmin1 = argmin2 = argmin3 = current_index = broadcast(0.0)
    for prototype_index in range(network.prototype_count):
        distances0, distances1, distances2, distances3 = compute_distances(network, prototype_index)
        _store_block_values(
            network.block_distances, prototype_index, (distances0, distances1, distances2, distances3)
        )
        argmin0 = select_if_less(distances0, min0, current_index, argmin0)
        argmin1 = select_if_less(distances1, min1, current_index, argmin1)
        argmin2 = select_if_less(distances2, min2, current_index, argmin2)
        argmin3 = select_if_less(distances3, min3, current_index, argmin3)
        min0 = select_min(distances0, min0)
        min1 = select_min(distances1, min1)
        min2 = select_min(distances2, min2)
        min3 = select_min(distances3, min3)
        current_index = current_index + 1.0
    store(network.winners, 0, argmin0)
    store(network.winners, LANE_COUNT, argmin1)
    store(network.winners, 2 * LANE_COUNT, argmin2)
    store(network.winners, 3 * LANE_COUNT, argmin3)


@inline
def _compute_euclidean_block_distances(network: Network, prototype_index: int) -> _BlockValues:
    """Compute ‖x − w‖² from each row of the block to one prototype."""
    return _compute_block_distances(network.block_rows, network.prototypes, prototype_index)


@inline
def _compute_projected_block_distances(network: Network, prototype_index: int) -> _BlockValues:
    """Compute ‖Ω x − Ω w‖² from each row of `network.block_projected` to one projected prototype."""
    return _compute_block_distances(network.block_projected, network.projected_prototypes, prototype_index)


@inline
def _compute_local_block_distances(network: Network, prototype_index: int) -> _BlockValues:
    """Compute ‖Ω (x − w)‖² from each row of the block to one prototype, with that prototype's Ω."""
    for j in range(network.prototypes.shape[0]):
        x0, x1, x2, x3 = _load_block_values(network.block_rows, j)
        coordinate = broadcast(network.prototypes[j, prototype_index])
        _store_block_values(
            network.block_projected, j, (x0 - coordinate, x1 - coordinate, x2 - coordinate, x3 - coordinate)
        )
    sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
    for axis in range(network.metric.shape[2]):
        y0, y1, y2, y3 = _project_block(network.block_projected, network, prototype_index, axis)
        sum0 = add_product(sum0, y0, y0)
        sum1 = add_product(sum1, y1, y1)
        sum2 = add_product(sum2, y2, y2)
        sum3 = add_product(sum3, y3, y3)
    return sum0, sum1, sum2, sum3


@routine
def classify_euclidean(network: Network) -> None:
    """Classify `network.block_rows` by the distance ‖x − w‖²."""
    disable_loop_unrolling()
    _scan_prototypes(_compute_euclidean_block_distances, network)


@routine
def classify_weighted(network: Network) -> None:
    """Classify `network.block_rows` by the distance Σ λⱼ (xⱼ − wⱼ)². Call `scale_prototypes` first."""
    disable_loop_unrolling()
    for j in range(network.prototypes.shape[0]):
        for lane in range(0, BLOCK_ROWS, LANE_COUNT):
            scaled = network.metric[0, j, 0] * load(network.block_rows, (j, lane))
            store(network.block_projected, (j, lane), scaled)
    _scan_prototypes(_compute_projected_block_distances, network)


@routine
def classify_projected(network: Network) -> None:
    """Classify `network.block_rows` by the distance ‖Ω (x − w)‖². Call `project_prototypes` first."""
    disable_loop_unrolling()
    for axis in range(network.projected_prototypes.shape[0]):
        _store_block_values(
            network.block_projected, axis, _project_block(network.block_rows, network, 0, axis)
        )
    _scan_prototypes(_compute_projected_block_distances, network)


@routine
def classify_local(network: Network) -> None:
    """Classify `network.block_rows` by the distance ‖Ω (x − w)‖², with one Ω per prototype."""
    disable_loop_unrolling()
    _scan_prototypes(_compute_local_block_distances, network)
