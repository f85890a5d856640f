"""Generalized matrix LVQ (Schneider, Biehl and Hammer): GLVQ with d = ‖Ω δ‖², where δ = x − w.

    w₊ ← w₊ + α g₊ (x − w₊)
    w₋ ← w₋ − α g₋ (x − w₋)
    Δ ← Δ − β (g₊ (Ω δ₊) δ₊ᵀ − g₋ (Ω δ₋) δ₋ᵀ) / (d₊ + d₋)

α and β are the decayed learning rates of the prototypes and the metric; see `glvq_cost` for w±, d± and g±.
After each batch, Ω ← Ω + Δ with ‖Δ‖ limited to `MAX_METRIC_STEP`, Ω is normalized to Frobenius norm 1, and Δ
is reset to 0.
"""

import math

from voisin.jit.compiler import inline, kernel
from voisin.jit.lanes import LANE_COUNT, broadcast, load, reduce_sum, store
from voisin.lvq.geometry import PROJECTED
from voisin.lvq.kernels.classification import classify_projected
from voisin.lvq.kernels.distances import compute_projected_distances, project_prototypes
from voisin.lvq.kernels.network import Network
from voisin.lvq.rules.glvq_cost import MAX_METRIC_STEP, compute_pair_gradient, move_pair, normalize_metric
from voisin.lvq.training_loop import Hyperparameters, LearningRule, Schedule, run_steps


@inline
def _apply_step(network: Network, params: Hyperparameters, label: int, decay: float) -> None:
    """Accumulate the update of Ω, using ∂d/∂Ω = 2 (Ω δ) δᵀ, and move the pair of prototypes.

    A prototype moves along δ instead of its gradient Ωᵀ Ω δ. That is also a descent direction, and it does
    not stall in the directions that Ω shrinks.
    """
    gradient = compute_pair_gradient(network, params, label)
    if not gradient.distance_sum:
        return
    rate = params.metric_learning_rate * decay / gradient.distance_sum
    for axis in range(network.projected_prototypes.shape[0]):
        params.scratch[0, axis] = (
            rate
            * gradient.attraction
            * (network.projected_input[axis] - network.projected_prototypes[axis, gradient.correct_index])
        )
        params.scratch[1, axis] = (
            rate
            * gradient.repulsion
            * (network.projected_input[axis] - network.projected_prototypes[axis, gradient.incorrect_index])
        )
    for j in range(network.prototypes.shape[0]):
        correct_delta = network.input_vector[j] - network.prototypes[j, gradient.correct_index]
        incorrect_delta = network.input_vector[j] - network.prototypes[j, gradient.incorrect_index]
        for lane in range(0, network.metric.shape[2], LANE_COUNT):
            increment = incorrect_delta * load(params.scratch, (1, lane)) - correct_delta * load(
                params.scratch, (0, lane)
            )
            store(params.metric_update, (j, lane), load(params.metric_update, (j, lane)) + increment)
    move_pair(network.prototypes, network.input_vector, gradient, params.learning_rate * decay)
    move_pair(network.projected_prototypes, network.projected_input, gradient, params.learning_rate * decay)


@inline
def _update_metric(network: Network, params: Hyperparameters) -> None:
    """Add the accumulated update to Ω, normalize Ω, and project the prototypes again."""
    squared_sum = broadcast(0.0)
    for j in range(network.metric.shape[1]):
        for lane in range(0, network.metric.shape[2], LANE_COUNT):
            increment = load(params.metric_update, (j, lane))
            squared_sum = squared_sum + increment * increment
    step_size = min(1.0, MAX_METRIC_STEP / math.sqrt(reduce_sum(squared_sum)))
    for j in range(network.metric.shape[1]):
        for lane in range(0, network.metric.shape[2], LANE_COUNT):
            increment = step_size * load(params.metric_update, (j, lane))
            store(network.metric, (0, j, lane), load(network.metric, (0, j, lane)) + increment)
            store(params.metric_update, (j, lane), broadcast(0.0))
    normalize_metric(network.metric, 0)
    project_prototypes(network)


@kernel
def _train(network: Network, params: Hyperparameters, schedule: Schedule, start: int, stop: int) -> None:
    """Run the GMLVQ steps from `start` to `stop`."""
    run_steps(
        compute_projected_distances,
        classify_projected,
        _apply_step,
        _update_metric,
        network,
        params,
        schedule,
        start,
        stop,
    )


RULE = LearningRule(
    _train, PROJECTED, learning_rate=0.2, hyperparameter_names=("steepness",), metric_learning_rate=0.001
)
