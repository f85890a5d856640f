"""Squared distances from the input vector x to every prototype w, for one training step. δ is x − w."""

import numpy as np

from voisin.jit.arrays import Array3D, OutVector, Vector
from voisin.jit.compiler import inline
from voisin.jit.lanes import LANE_COUNT, broadcast, load, reduce_sum, store
from voisin.lvq.kernels.network import Network, compute_squared_distances


@inline
def project_vector(
    metric: Array3D[np.float64], matrix_index: int, vector: Vector[np.float64], out: OutVector[np.float64]
) -> None:
    """Write Ω `vector` to `out`, where Ω is the transpose of `metric[matrix_index]`."""
    lane = 0
    while lane + 2 * LANE_COUNT <= metric.shape[2]:
        sum0 = broadcast(0.0)
        sum1 = broadcast(0.0)
        for j in range(metric.shape[1]):
            x = broadcast(vector[j])
            sum0 = sum0 + x * load(metric, (matrix_index, j, lane))
            sum1 = sum1 + x * load(metric, (matrix_index, j, lane + LANE_COUNT))
        store(out, lane, sum0)
        store(out, lane + LANE_COUNT, sum1)
        lane += 2 * LANE_COUNT
    if lane < metric.shape[2]:
        sum0 = broadcast(0.0)
        for j in range(metric.shape[1]):
            sum0 = sum0 + vector[j] * load(metric, (matrix_index, j, lane))
        store(out, lane, sum0)


@inline
def compute_euclidean_distances(network: Network) -> None:
    """Fill `network.distances` with ‖δ‖²."""
    compute_squared_distances(network.prototypes, network.input_vector, network)


@inline
def compute_weighted_distances(network: Network) -> None:
    """Fill `network.distances` with Σ λⱼ δⱼ². `network.metric` holds √λ."""
    for j in range(network.prototypes.shape[0]):
        network.projected_input[j] = network.metric[0, j, 0] * network.input_vector[j]
    compute_squared_distances(network.projected_prototypes, network.projected_input, network)


@inline
def compute_projected_distances(network: Network) -> None:
    """Fill `network.distances` with ‖Ω δ‖², computed as ‖Ω x − Ω w‖² from the cached Ω w."""
    project_vector(network.metric, 0, network.input_vector, network.projected_input)
    compute_squared_distances(network.projected_prototypes, network.projected_input, network)


@inline
def compute_prototype_distance(network: Network, prototype_index: int) -> float:
    """Return ‖Ω δ‖² with the local Ω of one prototype, and write Ω δ to `network.projected_input`."""
    squared_sum = broadcast(0.0)
    for lane in range(0, network.metric.shape[2], LANE_COUNT):
        projection = broadcast(0.0)
        for j in range(network.metric.shape[1]):
            delta = network.input_vector[j] - network.prototypes[j, prototype_index]
            projection = projection + delta * load(network.metric, (prototype_index, j, lane))
        store(network.projected_input, lane, projection)
        squared_sum = squared_sum + projection * projection
    return reduce_sum(squared_sum)


@inline
def compute_local_distances(network: Network) -> None:
    """Fill `network.distances` with ‖Ω δ‖², using one Ω per prototype. Padding lanes get infinity."""
    for i in range(len(network.distances)):
        network.distances[i] = (
            compute_prototype_distance(network, i) if i < network.prototype_count else np.inf
        )


@inline
def scale_prototypes(network: Network) -> None:
    """Write √λⱼ wⱼ to `network.projected_prototypes` for every prototype w."""
    for j in range(network.prototypes.shape[0]):
        for lane in range(0, network.prototypes.shape[1], LANE_COUNT):
            scaled = network.metric[0, j, 0] * load(network.prototypes, (j, lane))
            store(network.projected_prototypes, (j, lane), scaled)


@inline
def project_prototypes(network: Network) -> None:
    """Write Ω w to `network.projected_prototypes` for every prototype w."""
    for axis in range(network.projected_prototypes.shape[0]):
        for lane in range(0, network.prototypes.shape[1], LANE_COUNT):
            projection = broadcast(0.0)
            for j in range(network.prototypes.shape[0]):
                projection = projection + network.metric[0, j, axis] * load(network.prototypes, (j, lane))
            store(network.projected_prototypes, (axis, lane), projection)
