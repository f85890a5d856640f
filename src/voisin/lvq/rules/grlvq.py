"""Generalized relevance LVQ (Hammer and Villmann): GLVQ with d = Σ λⱼ δⱼ², where δ = x − w.

    w₊ ← w₊ + α g₊ (x − w₊)
    w₋ ← w₋ − α g₋ (x − w₋)
    Δⱼ ← Δⱼ − β λⱼ (g₊ δ₊ⱼ² − g₋ δ₋ⱼ²) / (d₊ + d₋)

α and β are the decayed learning rates of the prototypes and the metric; see `glvq_cost` for w±, d± and g±.
All dimensions of a feature share one relevance λ and one accumulator Δ. After each batch, with m features,
λ ← λ exp(clip(m Δ, −0.5, 0.5)), the relevances are normalized to sum to 1, and Δ is reset to 0.
"""

import math

from voisin.jit.compiler import inline, kernel
from voisin.lvq.geometry import WEIGHTED
from voisin.lvq.kernels.classification import classify_weighted
from voisin.lvq.kernels.distances import compute_weighted_distances, scale_prototypes
from voisin.lvq.kernels.network import Network
from voisin.lvq.rules.glvq_cost import compute_pair_gradient, move_pair
from voisin.lvq.training_loop import Hyperparameters, LearningRule, Schedule, run_steps


@inline
def _apply_step(network: Network, params: Hyperparameters, label: int, decay: float) -> None:
    """Accumulate the update of the log relevances, and move the pair of prototypes."""
    gradient = compute_pair_gradient(network, params, label)
    if gradient.distance_sum:
        rate = params.metric_learning_rate * decay / gradient.distance_sum
        for j in range(network.projected_prototypes.shape[0]):
            correct_delta = (
                network.projected_input[j] - network.projected_prototypes[j, gradient.correct_index]
            )
            incorrect_delta = (
                network.projected_input[j] - network.projected_prototypes[j, gradient.incorrect_index]
            )
            params.metric_update[params.feature_indices[j], 0] -= rate * (
                gradient.attraction * correct_delta * correct_delta
                - gradient.repulsion * incorrect_delta * incorrect_delta
            )
        move_pair(network.prototypes, network.input_vector, gradient, params.learning_rate * decay)
        move_pair(
            network.projected_prototypes, network.projected_input, gradient, params.learning_rate * decay
        )


@inline
def _update_metric(network: Network, params: Hyperparameters) -> None:
    """Apply the accumulated update to log λ, which keeps every λ positive, and normalize Σ λ to 1.

    The update is multiplied by the number of features, because one feature's fraction of the distance, and
    therefore its gradient, is inversely proportional to that number.
    """
    dimension_count = network.metric.shape[1]
    feature_count = 0
    relevance_sum = 0.0
    for j in range(dimension_count):
        feature_count = max(feature_count, params.feature_indices[j] + 1)
    for j in range(dimension_count):
        log_update = min(max(feature_count * params.metric_update[params.feature_indices[j], 0], -0.5), 0.5)
        network.metric[0, j, 0] = max(network.metric[0, j, 0] * math.exp(log_update / 2), 1e-8)
        if j == 0 or params.feature_indices[j] != params.feature_indices[j - 1]:
            relevance_sum += network.metric[0, j, 0] ** 2
    for j in range(dimension_count):
        network.metric[0, j, 0] /= math.sqrt(relevance_sum)
        params.metric_update[j, 0] = 0.0
    scale_prototypes(network)


@kernel
def _train(network: Network, params: Hyperparameters, schedule: Schedule, start: int, stop: int) -> None:
    """Run the GRLVQ steps from `start` to `stop`."""
    run_steps(
        compute_weighted_distances,
        classify_weighted,
        _apply_step,
        _update_metric,
        network,
        params,
        schedule,
        start,
        stop,
    )


RULE = LearningRule(
    _train, WEIGHTED, learning_rate=0.2, hyperparameter_names=("steepness",), metric_learning_rate=0.002
)
