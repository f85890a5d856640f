"""LVQ3 (Kohonen): LVQ2.1, with an additional update if both nearest prototypes have the class of the row x.

With the decayed learning rate α, each of the two nearest prototypes w is updated by

    w ← w + `epsilon` α (x − w)    if both have the class of x,
    w ← w + s α (x − w)            if exactly one has, and d₁ / d₂ > (1 − `window`) / (1 + `window`).

s is +1 if w has the class of x and −1 otherwise, and d₁ ≤ d₂ are the two squared distances.
"""

from voisin.jit.compiler import inline, kernel
from voisin.lvq.geometry import PLAIN
from voisin.lvq.kernels.distances import compute_euclidean_distances
from voisin.lvq.kernels.network import Network, move_prototype
from voisin.lvq.rules.kohonen import apply_window_update, find_two_nearest
from voisin.lvq.training_loop import Hyperparameters, LearningRule, Schedule, run_euclidean_steps


@inline
def _apply_step(network: Network, params: Hyperparameters, label: int, decay: float) -> None:
    """Attract the two nearest prototypes if both have class `label`, or else apply the window update."""
    nearest, runner_up = find_two_nearest(network)
    rate = params.learning_rate * decay
    if network.classes[nearest] == label and network.classes[runner_up] == label:
        move_prototype(network.prototypes, nearest, network.input_vector, params.epsilon * rate)
        move_prototype(network.prototypes, runner_up, network.input_vector, params.epsilon * rate)
    else:
        apply_window_update(network, params, label, nearest, runner_up, rate)


@kernel
def _train(network: Network, params: Hyperparameters, schedule: Schedule, start: int, stop: int) -> None:
    """Run the LVQ3 steps from `start` to `stop`."""
    run_euclidean_steps(compute_euclidean_distances, _apply_step, network, params, schedule, start, stop)


RULE = LearningRule(
    _train, PLAIN, learning_rate=0.03, hyperparameter_names=("window", "epsilon"), full_rate_steps=2000
)
