"""The kriging system of one query, and its solution under the constraint that no weight is negative.

With K the covariances among the neighbors, k their covariances with the query, and N the diagonal matrix of
their noise variances, the weights minimize wᵀ (K + N) w − 2 wᵀ k subject to w ≥ 0.

The tableau is the lower triangle of the symmetric matrix [[K + N, k], [kᵀ, variance of the query]]. Its last
row belongs to the query. Each step of the solver is one application of the sweep operator.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from voisin.base.array_checks import require
from voisin.base.json_values import State
from voisin.jit.arrays import LaneVector, Matrix, OutMatrix, OutVector, Vector
from voisin.jit.compiler import inline, routine
from voisin.jit.lanes import (
    LANE_COUNT,
    add_product,
    allocate_aligned_zeros,
    broadcast,
    compute_sqrt,
    disable_loop_unrolling,
    load,
    pad_to_lanes,
    select_min,
    store,
)

# The correlation at this distance is about 1e-13, and is used for all larger distances.
MAX_DISTANCE = 30.0
# A neighbor is added only if it reduces the residual covariance by more than this.
_TOLERANCE = 1e-12
# The solver needs about one step per neighbor. This limit guards against cycling due to rounding.
_MAX_STEPS_PER_NEIGHBOR = 8


class Covariance(NamedTuple):
    """The covariance of the targets of two rows at the distance d, for t = `scale` × d:

    `constant` + (1 − `smoothness`) exp(−t) + `smoothness` (1 + 2t + 4t²/3) exp(−2t)

    The last term is the Matérn function of order 5/2. A row of weight w has the additional variance
    `noise` / w.
    """

    scale: float
    smoothness: float
    constant: float
    noise: float

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Validate the result of `_asdict`, and restore the covariance from it."""
        covariance = cls(**{name: float(value) for name, value in state.items()})
        require(
            all(0 <= value < math.inf for value in covariance) and covariance.smoothness <= 1,
            "a parameter of the covariance is out of range",
        )
        return covariance


class Workspace(NamedTuple):
    """The scratch memory for one system. A point is a neighbor or the query."""

    coordinates: OutMatrix[np.float64]
    """The scaled values, with one row per column of the table and one column per point."""
    tableau: OutMatrix[np.float64]
    pivot_column: OutVector[np.float64]


def allocate_workspace(column_count: int, point_count: int) -> Workspace:
    """Allocate a workspace for up to `point_count` points with `column_count` values each."""
    width = pad_to_lanes(point_count)
    return Workspace(
        coordinates=allocate_aligned_zeros((column_count, width), np.float64),
        tableau=allocate_aligned_zeros((point_count, width), np.float64),
        pivot_column=allocate_aligned_zeros((width,), np.float64),
    )


@inline
def compute_distances(
    coordinates: Matrix[np.float64],
    max_differences: Vector[np.float64],
    is_squared: bool,
    point: int,
    start: int,
) -> LaneVector:
    """Compute the distances from `point` to the 8 points from `start` on, capped at `MAX_DISTANCE`."""
    sums = broadcast(0.0)
    if is_squared:
        for j in range(len(max_differences)):
            gaps = select_min(abs(load(coordinates, (j, start)) - coordinates[j, point]), max_differences[j])
            sums = add_product(sums, gaps, gaps)
        sums = compute_sqrt(sums)
    else:
        for j in range(len(max_differences)):
            sums += select_min(abs(load(coordinates, (j, start)) - coordinates[j, point]), max_differences[j])
    return select_min(sums, MAX_DISTANCE)


@inline
def compute_decay(distances: LaneVector) -> LaneVector:
    """Compute exp(−`distances`) to 1e-11, by squaring the Taylor series of exp(−`distances` / 64) 6 times."""
    x = distances * (-1 / 64)
    square = x * x
    high_terms = 1 / 24 + x * (1 / 120) + square * (1 / 720 + x * (1 / 5040) + square * (1 / 40320))
    decay: LaneVector = 1.0 + x + square * (1 / 2 + x * (1 / 6) + square * high_terms)
    for _ in range(6):
        decay = decay * decay
    return decay


@inline
def compute_matern(distances: LaneVector, decay: LaneVector) -> LaneVector:
    """Compute the Matérn function of `Covariance`, given `decay` = exp(−`distances`)."""
    return (1.0 + distances * (2.0 + distances * (4 / 3))) * decay * decay


@inline
def compute_covariances(covariance: Covariance, distances: LaneVector) -> LaneVector:
    """Evaluate `covariance` at `distances`, which must already be multiplied by its scale."""
    decay = compute_decay(distances)
    return covariance.constant + decay + covariance.smoothness * (compute_matern(distances, decay) - decay)


@routine
def _sweep(
    tableau: OutMatrix[np.float64], pivot_column: OutVector[np.float64], size: int, pivot: int
) -> None:
    """Add the neighbor `pivot` to the active set, or remove it if it is active. Row `size` is the query."""
    disable_loop_unrolling()
    for i in range(pivot):
        pivot_column[i] = tableau[pivot, i]
    for i in range(pivot, size + 1):
        pivot_column[i] = tableau[i, pivot]
    inverse = 1 / pivot_column[pivot]
    for start in range(0, size + 1, LANE_COUNT):
        factors = load(pivot_column, start) * -inverse
        for i in range(start, size + 1):
            updated = add_product(load(tableau, (i, start)), factors, broadcast(pivot_column[np.uint64(i)]))
            store(tableau, (i, start), updated)
    for i in range(pivot):
        tableau[pivot, i] = pivot_column[i] * abs(inverse)
    for i in range(pivot + 1, size + 1):
        tableau[i, pivot] = pivot_column[i] * abs(inverse)
    tableau[pivot, pivot] = -inverse


@routine
def solve_system(tableau: OutMatrix[np.float64], pivot_column: OutVector[np.float64], size: int) -> None:
    """Solve the system of `size` neighbors in place, by principal pivoting.

    Afterwards a neighbor is active if its diagonal element is negative. The active block holds the negated
    inverse of K + N, row `size` holds the weights of the active neighbors, and the last diagonal element is
    the kriging variance.

    Each step removes the active neighbor with the most negative weight, or else adds the neighbor that
    reduces the variance most.
    """
    disable_loop_unrolling()
    for _ in range(_MAX_STEPS_PER_NEIGHBOR * size):
        added = removed = -1
        max_gain = min_weight = 0.0
        for i in range(size):
            value = tableau[size, i]
            diagonal = tableau[i, i]
            gain = value * value / diagonal if value > _TOLERANCE else 0.0
            added = i if gain > max_gain else added
            max_gain = gain if gain > max_gain else max_gain
            is_lowest = (diagonal < 0) & (value < min_weight)
            removed = i if is_lowest else removed
            min_weight = value if is_lowest else min_weight
        if added < 0 and removed < 0:
            return
        _sweep(tableau, pivot_column, size, added if removed < 0 else removed)


@inline
def get_weight(tableau: Matrix[np.float64], size: int, neighbor: int) -> float:
    """Return the weight of `neighbor` in a solved `tableau`."""
    weight: float = tableau[size, neighbor]
    return weight if (tableau[neighbor, neighbor] < 0) & (weight > 0) else 0.0
