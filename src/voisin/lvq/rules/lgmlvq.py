"""Localized generalized matrix LVQ: GMLVQ with one matrix Ω per prototype. With δ = x − w:

    Ω₊ ← Ω₊ − β g₊ (Ω₊ δ₊) δ₊ᵀ / (d₊ + d₋)
    Ω₋ ← Ω₋ + β g₋ (Ω₋ δ₋) δ₋ᵀ / (d₊ + d₋)
    w₊ ← w₊ + α g₊ (x − w₊)
    w₋ ← w₋ − α g₋ (x − w₋)

α and β are the decayed learning rates of the prototypes and the metric; see `glvq_cost` for w±, d± and g±.
The norm of each matrix update is limited to `MAX_METRIC_STEP`, and Ω is then normalized to Frobenius norm 1.
"""

import math

from voisin.jit.compiler import inline, kernel
from voisin.jit.lanes import LANE_COUNT, load, store
from voisin.lvq.geometry import LOCAL
from voisin.lvq.kernels.classification import classify_local
from voisin.lvq.kernels.distances import compute_local_distances, compute_prototype_distance
from voisin.lvq.kernels.network import Network
from voisin.lvq.rules.glvq_cost import MAX_METRIC_STEP, compute_pair_gradient, move_pair, normalize_metric
from voisin.lvq.training_loop import Hyperparameters, LearningRule, Schedule, run_steps, skip_metric_update


@inline
def _update_matrix(network: Network, prototype_index: int, rate: float) -> None:
    """Update one prototype's matrix by Ω ← Ω + `rate` (Ω δ) δᵀ, and normalize it."""
    distance = compute_prototype_distance(network, prototype_index)
    squared_norm = 0.0
    for j in range(network.prototypes.shape[0]):
        squared_norm += (network.input_vector[j] - network.prototypes[j, prototype_index]) ** 2
    rate *= min(1.0, MAX_METRIC_STEP / (abs(rate) * math.sqrt(distance) * math.sqrt(squared_norm)))
    for j in range(network.prototypes.shape[0]):
        scaled_delta = rate * (network.input_vector[j] - network.prototypes[j, prototype_index])
        for lane in range(0, network.metric.shape[2], LANE_COUNT):
            increment = scaled_delta * load(network.projected_input, lane)
            updated = load(network.metric, (prototype_index, j, lane)) + increment
            store(network.metric, (prototype_index, j, lane), updated)
    normalize_metric(network.metric, prototype_index)


@inline
def _apply_step(network: Network, params: Hyperparameters, label: int, decay: float) -> None:
    """Update the matrices of the pair of prototypes, and then move the prototypes."""
    gradient = compute_pair_gradient(network, params, label)
    if gradient.distance_sum:
        rate = params.metric_learning_rate * decay / gradient.distance_sum
        _update_matrix(network, gradient.correct_index, -rate * gradient.attraction)
        _update_matrix(network, gradient.incorrect_index, rate * gradient.repulsion)
        move_pair(network.prototypes, network.input_vector, gradient, params.learning_rate * decay)


@kernel
def _train(network: Network, params: Hyperparameters, schedule: Schedule, start: int, stop: int) -> None:
    """Run the LGMLVQ steps from `start` to `stop`."""
    run_steps(
        compute_local_distances,
        classify_local,
        _apply_step,
        skip_metric_update,
        network,
        params,
        schedule,
        start,
        stop,
    )


RULE = LearningRule(
    _train, LOCAL, learning_rate=0.2, hyperparameter_names=("steepness",), metric_learning_rate=0.003
)
