"""OLVQ1 (Kohonen): LVQ1 with one adaptive learning rate α per prototype. For the nearest prototype w:

    w ← w + s α (x − w)
    α ← min(`learning_rate`, α / (1 + s α))

s is +1 if w has the class of the row x and −1 otherwise, so α falls after a correct classification.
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
    """Move the nearest prototype at its individual rate, and update that rate. `decay` is unused."""
    winner = find_winner(network)
    rate = params.prototype_rates[winner]
    step_size = get_update_sign(network, params, winner, label) * rate
    move_winner(network, winner, step_size)
    params.prototype_rates[winner] = min(params.learning_rate, rate / (1 + step_size))


@kernel
def _train(network: Network, params: Hyperparameters, schedule: Schedule, start: int, stop: int) -> None:
    """Run the OLVQ1 steps from `start` to `stop`."""
    run_euclidean_steps(skip_distances, _apply_step, network, params, schedule, start, stop)


RULE = LearningRule(_train, PLAIN, learning_rate=0.3)
