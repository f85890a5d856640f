"""LVQ2.1 (Kohonen): a row x near the boundary between two classes shifts that boundary.

The two nearest prototypes, at squared distances d₁ ≤ d₂, are updated if exactly one of them (w₊) has the
class of x, and d₁ / d₂ > (1 − `window`) / (1 + `window`). With the decayed learning rate α:

    w₊ ← w₊ + α (x − w₊)
    w₋ ← w₋ − α (x − w₋)
"""

from voisin.jit.compiler import inline, kernel
from voisin.lvq.geometry import PLAIN
from voisin.lvq.kernels.distances import compute_euclidean_distances
from voisin.lvq.kernels.network import Network
from voisin.lvq.rules.kohonen import apply_window_update, find_two_nearest
from voisin.lvq.training_loop import Hyperparameters, LearningRule, Schedule, run_euclidean_steps


@inline
def _apply_step(network: Network, params: Hyperparameters, label: int, decay: float) -> None:
    """Apply the window update to the two nearest prototypes."""
    nearest, runner_up = find_two_nearest(network)
    apply_window_update(network, params, label, nearest, runner_up, params.learning_rate * decay)


@kernel
def _train(network: Network, params: Hyperparameters, schedule: Schedule, start: int, stop: int) -> None:
    """Run the LVQ2.1 steps from `start` to `stop`."""
    run_euclidean_steps(compute_euclidean_distances, _apply_step, network, params, schedule, start, stop)


RULE = LearningRule(_train, PLAIN, learning_rate=0.03, hyperparameter_names=("window",), full_rate_steps=400)
