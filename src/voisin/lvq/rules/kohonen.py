"""The routines that Kohonen's rules (LVQ1, OLVQ1, LVQ2.1 and LVQ3) share."""

import numpy as np

from voisin.jit.compiler import inline
from voisin.lvq.kernels.network import Network, find_nearest, move_prototype
from voisin.lvq.training_loop import Hyperparameters


@inline
def get_update_sign(network: Network, params: Hyperparameters, prototype_index: int, label: int) -> float:
    """Return 1 if the prototype has class `label`. Otherwise return −1, or 0 beyond `params.max_distance`."""
    index = np.uint64(prototype_index)
    is_correct: bool = network.classes[index] == label
    return 2.0 * is_correct - 1.0 if network.distances[index] < params.max_distance else 1.0 * is_correct


@inline
def find_two_nearest(network: Network) -> tuple[int, int]:
    """Return the indices of the nearest and the second-nearest prototype."""
    nearest = find_nearest(network.distances)
    min_distance = network.distances[nearest]
    network.distances[nearest] = np.inf
    runner_up = find_nearest(network.distances)
    network.distances[nearest] = min_distance
    return nearest, runner_up


@inline
def apply_window_update(
    network: Network, params: Hyperparameters, label: int, nearest: int, runner_up: int, rate: float
) -> None:
    """Apply the LVQ2.1 update if exactly one prototype has class `label` and the row is within the window."""
    if (network.classes[nearest] == label) == (network.classes[runner_up] == label):
        return
    if network.distances[nearest] / network.distances[runner_up] > (1 - params.window) / (1 + params.window):
        nearest_step = get_update_sign(network, params, nearest, label) * rate
        move_prototype(network.prototypes, nearest, network.input_vector, nearest_step)
        runner_up_step = get_update_sign(network, params, runner_up, label) * rate
        move_prototype(network.prototypes, runner_up, network.input_vector, runner_up_step)
