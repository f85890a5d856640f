"""LVQ1 (Kohonen): the nearest prototype w moves toward a row x of its class, and away from any other row.

    w ← w + s α (x − w)

s is +1 if w has the class of x and −1 otherwise, and α is the decayed learning rate.
"""

from voisin.jit.compiler import inline, kernel
from voisin.lvq.geometry import PLAIN
from voisin.lvq.kernels.network import Network
from voisin.lvq.kernels.winner import find_winner, move_winner
from voisin.lvq.rules.kohonen import get_update_sign
from voisin.lvq.training_loop import (
    Hyperparameters,
    LearningRule,
    Schedule,
    run_euclidean_steps,
    skip_distances,
)


@inline
def _apply_step(network: Network, params: Hyperparameters, label: int, decay: float) -> None:
    """Move the nearest prototype toward the input vector if its class is `label`, and otherwise away."""
    winner = find_winner(network)
    sign = get_update_sign(network, params, winner, label)
    move_winner(network, winner, sign * (params.learning_rate * decay))


@kernel
def _train(network: Network, params: Hyperparameters, schedule: Schedule, start: int, stop: int) -> None:
    """Run the LVQ1 steps from `start` to `stop`."""
    run_euclidean_steps(skip_distances, _apply_step, network, params, schedule, start, stop)


RULE = LearningRule(_train, PLAIN, learning_rate=0.03)
