"""The kriging weights of the results of a search.

A row's uniform vote, which includes its row weight and its fraction of a tie, divides its noise variance. So
duplicates act as one row with less noise, whether or not the search has merged them.

The rows that tie at the k-th distance form one unknown of the system, which keeps its size at most k. They
divide its weight in proportion to their votes. Its variance is that of identical rows, an upper bound.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import OutMatrix, OutVector, Vector, make_read_only
from voisin.jit.compiler import inline, kernel, routine
from voisin.jit.lanes import (
    LANE_COUNT,
    add_product,
    broadcast,
    disable_loop_unrolling,
    load,
    select_min,
    store,
)
from voisin.knn.voting.counting import WeightedNeighbors
from voisin.knn.voting.kriging_system import (
    MAX_DISTANCE,
    Covariance,
    Workspace,
    allocate_workspace,
    compute_covariances,
    compute_distances,
    get_weight,
    solve_system,
)
from voisin.search.space import SearchSpace
from voisin.search.terms import MAX_DIFFERENCE, RowArrays
from voisin.search.ties import get_tie_bounds

# The limits of the noise variance of an item. The lower one keeps the system of duplicates well conditioned.
_MIN_NOISE = 1e-6
_MAX_NOISE = 1e100


class ScaledColumns(NamedTuple):
    """The columns with a positive weight, in the order of the rows of `Workspace.coordinates`."""

    numeric_indices: Vector[np.int64]
    nominal_indices: Vector[np.int64]
    factors: Vector[np.float64]
    """The factor of each column's differences, including the scale of the covariance."""
    max_differences: Vector[np.float64]
    is_squared: bool


def _scale_columns(space: SearchSpace, scale: float) -> ScaledColumns:
    """Return the columns of `space`, with factors that multiply its distance by `scale` × count^(1/power)."""
    numeric_count = len(space.scales)
    factors = scale * space.weights ** (1 / space.metric.power)
    max_differences = factors.copy()
    factors[:numeric_count] *= space.scales
    max_differences[:numeric_count] = MAX_DISTANCE
    indices = np.flatnonzero(factors)
    is_numeric = indices < numeric_count
    return make_read_only(
        ScaledColumns,
        indices[is_numeric],
        indices[~is_numeric] - numeric_count,
        factors[indices],
        max_differences[indices],
        space.metric.power == 2,
    )


@dataclass(frozen=True, eq=False)
class KrigingVote:
    """The covariance of a model, with what it needs to weight the neighbors in `space`."""

    covariance: Covariance
    space: SearchSpace
    class_weights: Vector[np.float64] | None
    """The weight of each class. Unlike a row weight, it multiplies a kriging weight, relative to the mean."""
    mean_class_weight: float

    @property
    def distance_factor(self) -> float:
        """The factor that converts a distance in `space` to the argument of the covariance."""
        return float(self.covariance.scale * len(self.space.weights) ** (1 / self.space.metric.power))

    def compute_weights(
        self, neighbors: WeightedNeighbors, uniform_votes: Vector[np.float64], k: int
    ) -> Vector[np.float64]:
        """Return the kriging weight of each item of `neighbors`, for `uniform_votes` that sum to `k` rows."""
        assert neighbors.row_indices is not None
        columns = self._columns
        class_weights = 1.0 if self.class_weights is None else self.class_weights[neighbors.targets]
        weights = uniform_votes / class_weights
        _replace_votes_with_weights(
            self.space.row_arrays,
            columns,
            self.covariance,
            neighbors.offsets,
            neighbors.kth_distance,
            neighbors.distances,
            neighbors.row_indices,
            self.distance_factor,
            allocate_workspace(len(columns.factors), k + 1),
            np.empty(k + 1, np.int64),
            weights,
        )
        return weights if self.class_weights is None else weights * (class_weights / self.mean_class_weight)

    @cached_property
    def _columns(self) -> ScaledColumns:
        return _scale_columns(self.space, self.covariance.scale)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle without the cached `_columns`, whose arrays would be writable after unpickling."""
        return KrigingVote, (self.covariance, self.space, self.class_weights, self.mean_class_weight)


@routine
def _gather_point(
    rows: RowArrays,
    columns: ScaledColumns,
    row_index: int,
    origin_index: int,
    coordinates: OutMatrix[np.float64],
    point: int,
) -> None:
    """Write the scaled values of a row to `coordinates[:, point]`.

    Numbers are relative to the row `origin_index`, so that a large offset does not cost their precision.
    """
    numeric_count = len(columns.numeric_indices)
    for j in range(numeric_count):
        column = np.uint64(columns.numeric_indices[j])
        offset = (rows.numbers[row_index, column] - rows.numbers[origin_index, column]) * columns.factors[j]
        coordinates[j, point] = max(min(offset, MAX_DIFFERENCE), -MAX_DIFFERENCE)
    for j in range(len(columns.nominal_indices)):
        code = rows.codes[row_index, np.uint64(columns.nominal_indices[j])]
        coordinates[numeric_count + j, point] = code * columns.factors[numeric_count + j]


@routine
def _add_covariances(
    columns: ScaledColumns, covariance: Covariance, workspace: Workspace, point: int, fraction: float
) -> None:
    """Add `fraction` times the covariances of `point` with the earlier points to its row of the tableau."""
    disable_loop_unrolling()
    for start in range(0, point, LANE_COUNT):
        distances = compute_distances(
            workspace.coordinates, columns.max_differences, columns.is_squared, point, start
        )
        covariances = compute_covariances(covariance, distances)
        sums = add_product(load(workspace.tableau, (point, start)), covariances, broadcast(fraction))
        store(workspace.tableau, (point, start), sums)


@inline
def _clear_row(tableau: OutMatrix[np.float64], point: int) -> None:
    for start in range(0, point + 1, LANE_COUNT):
        store(tableau, (point, start), broadcast(0.0))


@inline
def _compute_variance(covariance: Covariance, precision: float) -> float:
    """Return the variance of the target of an item whose uniform vote is `precision`."""
    return 1 + covariance.constant + min(max(covariance.noise / precision, _MIN_NOISE), _MAX_NOISE)


@kernel
def _replace_votes_with_weights(
    rows: RowArrays,
    columns: ScaledColumns,
    covariance: Covariance,
    offsets: Vector[np.int64],
    kth_distance: Vector[np.float64],
    distances: Vector[np.float64],
    row_indices: Vector[np.int32],
    distance_factor: float,
    workspace: Workspace,
    item_indices: OutVector[np.int64],
    votes: OutVector[np.float64],
) -> None:
    """Replace the uniform `votes` of each query's items with their kriging weights."""
    disable_loop_unrolling()
    tableau = workspace.tableau
    for query in range(len(kth_distance)):
        first_item = offsets[query]
        stop_item = offsets[query + 1]
        min_tied_distance = get_tie_bounds(kth_distance[query])[0]
        origin_index = row_indices[first_item]
        size = 0
        tied_votes = 0.0
        for item in range(first_item, stop_item):
            if votes[item] > 0 and distances[item] < min_tied_distance:
                _gather_point(rows, columns, row_indices[item], origin_index, workspace.coordinates, size)
                _clear_row(tableau, size)
                _add_covariances(columns, covariance, workspace, size, 1.0)
                tableau[size, size] = _compute_variance(covariance, votes[item])
                item_indices[size] = item
                size += 1
            else:
                tied_votes += votes[item]
        nearer_count = size
        if tied_votes > 0:
            _clear_row(tableau, size)
            for item in range(first_item, stop_item):
                if votes[item] > 0 and distances[item] >= min_tied_distance:
                    _gather_point(rows, columns, row_indices[item], origin_index, workspace.coordinates, size)
                    _add_covariances(columns, covariance, workspace, size, votes[item] / tied_votes)
            tableau[size, size] = _compute_variance(covariance, tied_votes)
            size += 1

        for i in range(size):
            tableau[size, i] = distances[item_indices[i]] if i < nearer_count else kth_distance[query]
        for start in range(0, size, LANE_COUNT):
            query_distances = select_min(abs(load(tableau, (size, start))) * distance_factor, MAX_DISTANCE)
            store(tableau, (size, start), compute_covariances(covariance, query_distances))
        tableau[size, size] = 1 + covariance.constant
        solve_system(tableau, workspace.pivot_column, size)

        for i in range(nearer_count):
            votes[item_indices[i]] = get_weight(tableau, size, i)
        if tied_votes > 0:
            tied_factor = get_weight(tableau, size, nearer_count) / tied_votes
            for item in range(first_item, stop_item):
                votes[item] *= tied_factor if distances[item] >= min_tied_distance else 1.0
