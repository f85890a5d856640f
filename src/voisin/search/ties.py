"""The tie rule: the distances that count as equal to the k-th, and the vote fraction of each tied row."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from voisin.jit.compiler import inline

Distance = TypeVar("Distance", float, NDArray[np.float64])

# The relative tolerance for ties between distances, and between votes.
TIE_TOLERANCE = 1e-9
# The ratio of a pruning bound to the k-th reduced distance. It covers the tolerance, also when squared.
TIE_BOUND_FACTOR = 1 + 4 * TIE_TOLERANCE


@inline
def get_tie_bounds(kth_distance: Distance) -> tuple[Distance, Distance]:
    """Return the minimum and the maximum distance that tie with `kth_distance`, a scalar or an array."""
    return kth_distance * (1 - TIE_TOLERANCE), kth_distance * (1 + TIE_TOLERANCE)


@inline
def compute_tied_vote(k: int, nearer_count: int, tied_count: int, full_vote: float) -> float:
    """Return the vote of one tied row: the remaining `k - nearer_count` votes, divided by `tied_count`."""
    return (k - nearer_count) * full_vote / tied_count
