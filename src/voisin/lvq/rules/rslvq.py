"""Robust soft LVQ (Seo and Obermayer): gradient ascent on log P(y | x) under a Gaussian mixture.

Each prototype w is a component with density proportional to exp(−‖x − w‖² / `softness`), where `softness`
is 2σ². For a row x of class y and the decayed learning rate α, every prototype is updated by

    w ← w + α (P(w | x, y) − P(w | x)) (x − w)

which is α σ² times the gradient. P(w | x, y) is 0 for a prototype of another class.
"""

import math

from voisin.jit.compiler import inline, kernel
from voisin.jit.lanes import LANE_COUNT, load, reduce_sum
from voisin.lvq.geometry import PLAIN
from voisin.lvq.kernels.distances import compute_euclidean_distances
from voisin.lvq.kernels.network import Network, find_nearest_same_and_other, move_lanes
from voisin.lvq.training_loop import Hyperparameters, LearningRule, Schedule, run_euclidean_steps

# A component whose density is at most exp(−16) times that of the nearest component is ignored.
_MAX_EXPONENT = 16.0
# A SIMD vector of prototypes is not updated unless its absolute posterior differences sum to more than this.
_MIN_POSTERIOR_DIFFERENCE = 1e-6


@inline
def _compute_relative_density(exponent: float) -> float:
    """Return exp(−`exponent`), or 0 if `exponent` is at least `_MAX_EXPONENT`."""
    return math.exp(-exponent) if exponent < _MAX_EXPONENT else 0.0


@inline
def _apply_step(network: Network, params: Hyperparameters, label: int, decay: float) -> None:
    """Move every prototype by the difference between its posteriors with and without `label`."""
    correct_index, incorrect_index = find_nearest_same_and_other(network.classes, label, network.distances)
    correct_distance = network.distances[correct_index]
    min_distance = min(correct_distance, network.distances[incorrect_index])
    if (
        network.distances[incorrect_index] - correct_distance > _MAX_EXPONENT * params.softness
        or correct_distance > params.max_distance
    ):
        return
    inverse_softness = 1 / params.softness
    class_density_sum = 0.0
    density_sum = 0.0
    for i in range(network.prototype_count):
        if network.classes[i] == label:
            class_density = _compute_relative_density(
                (network.distances[i] - correct_distance) * inverse_softness
            )
        else:
            class_density = 0.0
        density = _compute_relative_density((network.distances[i] - min_distance) * inverse_softness)
        params.scratch[0, i] = class_density
        params.scratch[1, i] = density
        class_density_sum = class_density_sum + class_density
        density_sum = density_sum + density
    for lane in range(0, len(network.distances), LANE_COUNT):
        class_posteriors = load(params.scratch, (0, lane)) * (1 / class_density_sum)
        posteriors = load(params.scratch, (1, lane)) * (1 / density_sum)
        differences = class_posteriors - posteriors
        if reduce_sum(abs(differences)) > _MIN_POSTERIOR_DIFFERENCE:
            step_sizes = differences * (params.learning_rate * decay)
            move_lanes(network.prototypes, lane, network.input_vector, step_sizes)


@kernel
def _train(network: Network, params: Hyperparameters, schedule: Schedule, start: int, stop: int) -> None:
    """Run the RSLVQ steps from `start` to `stop`."""
    run_euclidean_steps(compute_euclidean_distances, _apply_step, network, params, schedule, start, stop)


RULE = LearningRule(_train, PLAIN, learning_rate=0.05, hyperparameter_names=("softness",))
