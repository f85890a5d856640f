"""Generalized LVQ (Sato and Yamada): stochastic gradient descent on the GLVQ cost, with d = ‖x − w‖².

    w₊ ← w₊ + α g₊ (x − w₊)
    w₋ ← w₋ − α g₋ (x − w₋)

α is the decayed learning rate. `glvq_cost` defines the prototypes w₊ and w₋ and the coefficients g₊ and g₋.
"""

from voisin.jit.compiler import inline, kernel
from voisin.lvq.geometry import PLAIN
from voisin.lvq.kernels.distances import compute_euclidean_distances
from voisin.lvq.kernels.network import Network
from voisin.lvq.rules.glvq_cost import compute_pair_gradient, move_pair
from voisin.lvq.training_loop import Hyperparameters, LearningRule, Schedule, run_euclidean_steps


@inline
def _apply_step(network: Network, params: Hyperparameters, label: int, decay: float) -> None:
    """Attract the nearest prototype of class `label`, and repel the nearest of another class."""
    gradient = compute_pair_gradient(network, params, label)
    if gradient.distance_sum:
        move_pair(network.prototypes, network.input_vector, gradient, params.learning_rate * decay)


@kernel
def _train(network: Network, params: Hyperparameters, schedule: Schedule, start: int, stop: int) -> None:
    """Run the GLVQ steps from `start` to `stop`."""
    run_euclidean_steps(compute_euclidean_distances, _apply_step, network, params, schedule, start, stop)


RULE = LearningRule(_train, PLAIN, learning_rate=0.2, hyperparameter_names=("steepness",))
