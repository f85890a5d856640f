"""The cost function of the generalized rules: Σ f(μ), with μ = (d₊ − d₋) / (d₊ + d₋).

d₊ is the squared distance to w₊, the nearest prototype of the row's class, and d₋ is that to w₋, the nearest
prototype of another class. f is a sigmoid with slope 1 at 0, or the identity if `steepness` is 0.

The rules use the gradient coefficients

    g₊ = c ∂f/∂d₊ = 2 c f'(μ) d₋ / (d₊ + d₋)²
    g₋ = −c ∂f/∂d₋ = 2 c f'(μ) d₊ / (d₊ + d₋)²

where c = min(d₊ + d₋, `outlier_distance_sum`). The factor c makes the learning rate independent of the scale
of the data, and bounds the step where d₊ + d₋ is near 0.
"""

import math
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import OutArray3D, OutMatrix, Vector
from voisin.jit.compiler import inline
from voisin.jit.lanes import LANE_COUNT, broadcast, load, reduce_sum, store
from voisin.lvq.kernels.network import Network, find_nearest_same_and_other, move_prototype
from voisin.lvq.training_loop import Hyperparameters

# A step is skipped, to save time, unless the slope of the sigmoid exceeds this.
_MIN_SLOPE = 1e-3
# The maximum Frobenius norm of one update to a matrix of norm 1.
MAX_METRIC_STEP = 0.05


class PairGradient(NamedTuple):
    """The prototypes w₊ and w₋ of one row, and their gradient coefficients."""

    correct_index: int
    incorrect_index: int
    attraction: float
    """The coefficient g₊."""
    repulsion: float
    """The coefficient g₋."""
    distance_sum: float
    """d₊ + d₋, or 0 if the step is to be skipped."""


@inline
def compute_pair_gradient(network: Network, params: Hyperparameters, label: int) -> PairGradient:
    """Find w₊ and w₋ for a row of class `label` from `network.distances`, and compute g₊ and g₋."""
    correct_index, incorrect_index = find_nearest_same_and_other(network.classes, label, network.distances)
    correct_distance = network.distances[correct_index]
    incorrect_distance = network.distances[incorrect_index]
    distance_sum = correct_distance + incorrect_distance
    exponential = math.exp(-params.steepness * abs(correct_distance - incorrect_distance) / distance_sum)
    slope = 4 * exponential / ((1 + exponential) * (1 + exponential))
    if not (
        slope > _MIN_SLOPE
        and 1e-200 < distance_sum < params.max_distance
        and network.classes[incorrect_index] != label
    ):
        return PairGradient(correct_index, incorrect_index, 0.0, 0.0, 0.0)
    scale = 2 * slope / distance_sum * min(1.0, params.outlier_distance_sum / distance_sum)
    attraction = scale * incorrect_distance
    repulsion = scale * correct_distance
    return PairGradient(correct_index, incorrect_index, attraction, repulsion, distance_sum)


@inline
def move_pair(
    prototypes: OutMatrix[np.float64], vector: Vector[np.float64], gradient: PairGradient, rate: float
) -> None:
    """Move w₊ toward `vector` with step size `rate` g₊, and w₋ away from it with step size `rate` g₋."""
    move_prototype(prototypes, gradient.correct_index, vector, rate * gradient.attraction)
    move_prototype(prototypes, gradient.incorrect_index, vector, -rate * gradient.repulsion)


@inline
def normalize_metric(metric: OutArray3D[np.float64], matrix_index: int) -> None:
    """Scale `metric[matrix_index]` in place to Frobenius norm 1."""
    squared_sum = broadcast(0.0)
    for j in range(metric.shape[1]):
        for lane in range(0, metric.shape[2], LANE_COUNT):
            entries = load(metric, (matrix_index, j, lane))
            squared_sum = squared_sum + entries * entries
    factor = 1 / math.sqrt(reduce_sum(squared_sum))
    for j in range(metric.shape[1]):
        for lane in range(0, metric.shape[2], LANE_COUNT):
            store(metric, (matrix_index, j, lane), factor * load(metric, (matrix_index, j, lane)))
