"""The Adam optimizer, with short moment averages for runs of a few dozen steps."""

import numpy as np

from voisin.jit.arrays import Vector

_BETA1 = 0.8
_BETA2 = 0.95


class Adam:
    """The moment estimates for `parameter_count` parameters. `epsilon` is added to the RMS gradient."""

    def __init__(self, parameter_count: int, epsilon: float) -> None:
        self._first_moment, self._second_moment = np.zeros((2, parameter_count))
        self._epsilon = epsilon
        self._step_count = 0

    def compute_step(self, gradient: Vector[np.float64]) -> Vector[np.float64]:
        """Add `gradient` to the estimates, and return the step to subtract for a learning rate of 1."""
        self._step_count += 1
        self._first_moment += (1 - _BETA1) * (gradient - self._first_moment)
        self._second_moment += (1 - _BETA2) * (gradient**2 - self._second_moment)
        mean_gradient = self._first_moment / (1 - _BETA1**self._step_count)
        gradient_rms = np.sqrt(self._second_moment / (1 - _BETA2**self._step_count))
        step: Vector[np.float64] = mean_gradient / (gradient_rms + self._epsilon)
        return step
