"""Clipping of predictions and interval bounds to the sign that all training targets share."""

import numpy as np
from numpy.typing import NDArray


def get_common_sign(targets: NDArray[np.float64]) -> int:
    """Return 1 if no target is negative, -1 if none is positive, and else 0."""
    if targets.min() >= 0:
        return 1
    return -1 if targets.max() <= 0 else 0


def clip_to_sign(values: NDArray[np.float64], sign: int) -> NDArray[np.float64]:
    """Replace the `values` whose sign is opposite to `sign` with 0. If `sign` is 0, return `values`."""
    return np.where(values * sign < 0, 0.0, values) if sign else values
