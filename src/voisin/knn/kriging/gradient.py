"""The kriging weights of a training batch, and the gradient of a loss through them.

A batch lists k neighbors and then the query for each of its queries, as indices into the rows of `Points`.

The active neighbors satisfy A w = b, so a change of the system changes the loss by vᵀ (db − dA w), where
A v is the gradient of the loss with respect to w. The weights of the other neighbors stay 0.
"""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import Array3D, Matrix, OutArray3D, OutMatrix, OutVector, Vector
from voisin.jit.compiler import kernel, routine
from voisin.jit.lanes import (
    LANE_COUNT,
    add_product,
    broadcast,
    disable_loop_unrolling,
    load,
    reduce_sum,
    select_min,
    store,
)
from voisin.knn.voting.kriging_system import (
    Covariance,
    Workspace,
    compute_covariances,
    compute_decay,
    compute_distances,
    compute_matern,
    get_weight,
    solve_system,
)

# The rows of the scratch matrix of `add_gradients`: the weights w, and the adjoint weights v.
_WEIGHT, _ADJOINT = range(2)
# Keeps the derivative with respect to a squared distance finite at 0.
_DISTANCE_EPSILON = 1e-9


class Points(NamedTuple):
    """The rows that a batch refers to. Distances between them include the scale of the covariance."""

    coordinates: Matrix[np.float64]
    """The scaled numbers of each row, followed by its level codes times their `max_differences`."""
    max_differences: Vector[np.float64]
    numeric_count: int
    is_squared: bool
    precisions: Vector[np.float64]
    """The weight of each row, by which the noise variance is divided."""


@routine
def _gather_point(points: Points, row_index: int, coordinates: OutMatrix[np.float64], point: int) -> None:
    for j in range(len(coordinates)):
        coordinates[j, point] = points.coordinates[row_index, j]


@kernel
def solve_batch(
    points: Points,
    covariance: Covariance,
    batch: Matrix[np.int32],
    workspace: Workspace,
    tableaus: OutArray3D[np.float64],
    weights: OutMatrix[np.float64],
) -> None:
    """Write the solved tableau of each query of `batch` to `tableaus`, and its weights to `weights`."""
    disable_loop_unrolling()
    size = batch.shape[1] - 1
    coordinates = workspace.coordinates
    for query in range(len(batch)):
        tableau = tableaus[query]
        for i in range(size + 1):
            _gather_point(points, batch[query, i], coordinates, i)
        for i in range(size + 1):
            for start in range(0, i + 1, LANE_COUNT):
                distances = compute_distances(
                    coordinates, points.max_differences, points.is_squared, i, start
                )
                store(tableau, (i, start), compute_covariances(covariance, distances))
        for i in range(size):
            tableau[i, i] += covariance.noise / points.precisions[batch[query, i]]
        solve_system(tableau, workspace.pivot_column, size)
        for i in range(size):
            weights[query, i] = get_weight(tableau, size, i)


@kernel
def add_gradients(
    points: Points,
    covariance: Covariance,
    batch: Matrix[np.int32],
    tableaus: Array3D[np.float64],
    weight_gradients: Matrix[np.float64],
    workspace: Workspace,
    active_indices: OutVector[np.int64],
    scratch: OutMatrix[np.float64],
    covariance_gradient: OutVector[np.float64],
    coordinate_gradients: OutMatrix[np.float64],
) -> None:
    """Backpropagate `weight_gradients`, the gradient of the loss with respect to the weights of `batch`.

    `covariance_gradient` accumulates the derivatives with respect to the logarithm of a factor on all
    distances, and to the other three fields of `Covariance`. Unless `coordinate_gradients` is empty, it
    accumulates the derivatives with respect to the numeric coordinates. The sum of one of its nominal columns
    is the derivative with respect to the logarithm of that column's maximum difference.
    """
    disable_loop_unrolling()
    size = batch.shape[1] - 1
    coordinates = workspace.coordinates
    pair_gradients = workspace.tableau
    for query in range(len(batch)):
        tableau = tableaus[query]
        count = 0
        for i in range(size):
            active_indices[count] = i
            count += tableau[i, i] < 0
        for start in range(0, scratch.shape[1], LANE_COUNT):
            store(scratch, (_WEIGHT, start), broadcast(0.0))
            store(scratch, (_ADJOINT, start), broadcast(0.0))
        for a in range(count):
            i = active_indices[a]
            adjoint = -tableau[i, i] * weight_gradients[query, i]
            for b in range(a):
                adjoint -= tableau[i, active_indices[b]] * weight_gradients[query, active_indices[b]]
                scratch[_ADJOINT, b] -= tableau[i, active_indices[b]] * weight_gradients[query, i]
            scratch[_WEIGHT, a] = tableau[size, i]
            scratch[_ADJOINT, a] = adjoint
        for a in range(count):
            precision = points.precisions[batch[query, active_indices[a]]]
            covariance_gradient[3] -= scratch[_ADJOINT, a] * scratch[_WEIGHT, a] / precision
        # With the query as a point of weight −1, the loss changes by −Σ v[a] w[b] dA[a, b] over all pairs.
        active_indices[count] = size
        scratch[_WEIGHT, count] = -1.0
        count += 1
        for a in range(count):
            _gather_point(points, batch[query, active_indices[a]], coordinates, a)

        scale_sums = smoothness_sums = constant_sums = broadcast(0.0)
        for a in range(count):
            for start in range(0, count, LANE_COUNT):
                distances = compute_distances(
                    coordinates, points.max_differences, points.is_squared, a, start
                )
                decay = compute_decay(distances)
                matern_slopes = distances * (4 / 3 + distances * (8 / 3)) * decay * decay
                slopes = covariance.smoothness * (decay - matern_slopes) - decay
                # Each pair is visited twice, so this is twice the derivative with respect to its covariance.
                factors = load(scratch, (_WEIGHT, start)) * -scratch[_ADJOINT, a]
                factors = factors - load(scratch, (_ADJOINT, start)) * scratch[_WEIGHT, a]
                scale_sums += factors * slopes * distances
                smoothness_sums += factors * (compute_matern(distances, decay) - decay)
                constant_sums += factors
                store(pair_gradients, (a, start), factors * slopes / (distances + _DISTANCE_EPSILON))
        covariance_gradient[0] += reduce_sum(scale_sums) / 2
        covariance_gradient[1] += reduce_sum(smoothness_sums) / 2
        covariance_gradient[2] += reduce_sum(constant_sums) / 2

        for start in range(0, count, LANE_COUNT):
            for j in range(coordinate_gradients.shape[1]):
                values = load(coordinates, (j, start))
                sums = broadcast(0.0)
                if j < points.numeric_count:
                    for a in range(count):
                        sums = add_product(sums, load(pair_gradients, (a, start)), values - coordinates[j, a])
                else:
                    for a in range(count):
                        gaps = select_min(abs(values - coordinates[j, a]), points.max_differences[j])
                        sums = add_product(sums, load(pair_gradients, (a, start)), gaps)
                    sums = sums * (points.max_differences[j] / 2)
                store(workspace.pivot_column, 0, sums)
                for a in range(start, start + LANE_COUNT if start + LANE_COUNT < count else count):
                    coordinate_gradients[batch[query, active_indices[a]], j] += workspace.pivot_column[
                        a - start
                    ]
