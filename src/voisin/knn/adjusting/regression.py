"""Stacking of the additive model and the neighbors' residuals, to minimize the held-out squared error."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voisin.additive.model import AdditiveModel
from voisin.jit.arrays import IndexVector, Matrix, Vector
from voisin.knn.adjusting.held_out import HeldOutFit
from voisin.knn.adjustment import RegressionAdjustment
from voisin.knn.leave_one_out import search_leave_one_out
from voisin.knn.model import KNNModel
from voisin.knn.voting.counting import WeightedNeighbors, average_targets
from voisin.prediction.protocols import Prediction
from voisin.search.index import Neighbors

_ITERATION_COUNT = 8


class _RegressionStacking(NamedTuple):
    """A fit of a g(x) + s Σ w (y − a g), where the sum is over the neighbors with vote weights w."""

    loss: float
    additive_weight: float
    """The coefficient a."""
    residual_weight: float
    """The coefficient s."""
    predictions: Vector[np.float64]


def fit_regression_adjustment(
    models: Sequence[KNNModel], held_out: HeldOutFit, *, force_additive: bool, jobs: int
) -> tuple[KNNModel, Prediction]:
    """Return the adjusted one of `models` with the lowest held-out squared error, and its predictions.

    Unless `force_additive` is set, return `models[0]` unadjusted if its error is no higher.
    """
    target_mean = held_out.target_mean
    target_std = held_out.target_std
    additive_fit = held_out.additive_fit
    target = (models[0].training_rows.target[held_out.row_indices] - target_mean) / target_std
    additive_values = np.zeros(len(target)) if additive_fit is None else additive_fit.held_out_scores[:, 0]
    neighbor_means = [_compute_neighbor_means(model, held_out, jobs) for model in models]
    stackings = [
        _fit_stacking(
            target, additive_values, totals * target_means, totals * additive_means, held_out.weights
        )
        for target_means, additive_means, totals in neighbor_means
    ]
    candidates = zip(stackings, models, strict=True)
    stacking, model = min(candidates, key=lambda candidate: float(f"{candidate[0].loss:.6g}"))
    if not force_additive:
        unadjusted_values = neighbor_means[0][0]
        unadjusted_loss = np.average((target - unadjusted_values) ** 2, weights=held_out.weights)
        if unadjusted_loss <= stacking.loss + 1e-12:
            return models[0], Prediction(target_mean + target_std * unadjusted_values)

    additive = AdditiveModel.from_intercept(np.zeros(1)) if additive_fit is None else additive_fit.model
    term_scale = stacking.additive_weight * target_std
    additive = additive.scale_terms(term_scale, target_mean + term_scale * additive.intercept)
    term_sums = additive.sum_terms(model.training_rows.encoded_rows, jobs)[:, 0]
    residuals = model.training_rows.target - additive.intercept[0] - term_sums
    adjustment = RegressionAdjustment(additive, round(1 - stacking.residual_weight, 4), residuals)
    return replace(model, adjustment=adjustment), Prediction(target_mean + target_std * stacking.predictions)


def _compute_neighbor_means(model: KNNModel, held_out: HeldOutFit, jobs: int) -> Matrix[np.float64]:
    """Compute the neighbors' means of the standardized target and of g, and the sum of their weights.

    The result has the shape (3, rows). For each held-out row, g is the additive model of the fold that
    excludes the row. The weights sum to 1, except for the kriging vote.
    """
    means = np.ones((3, len(held_out.row_indices)))
    target_means, additive_means, weight_sums = means
    batches: list[tuple[Neighbors, WeightedNeighbors, Vector[np.float64]]] = []

    def count_votes(neighbors: Neighbors, excluded_rows: IndexVector | None) -> None:
        weighted_neighbors = model.get_weighted_neighbors(neighbors, excluded_rows)
        votes = model.vote_rule.compute_vote_weights(weighted_neighbors, scale_by_tie_size=True)
        batches.append((neighbors, weighted_neighbors, votes))

    search_leave_one_out(model, model.settings.k, held_out.row_indices, count_votes, jobs)
    item_scores = held_out.compute_neighbor_scores(model, [batch[0] for batch in batches], jobs)
    for (neighbors, weighted_neighbors, votes), scores in zip(batches, item_scores, strict=True):
        average_targets(weighted_neighbors, votes, target_means)
        average_targets(weighted_neighbors._replace(targets=scores[:, 0]), votes, additive_means)
        if model.covariance is not None:
            weight_sums[neighbors.query_indices] = np.add.reduceat(votes, neighbors.offsets[:-1])
    means[0] = (target_means - held_out.target_mean) / held_out.target_std
    return means


def _fit_stacking(
    target: Vector[np.float64],
    additive_values: Vector[np.float64],
    target_means: Vector[np.float64],
    additive_means: Vector[np.float64],
    weights: Vector[np.float64],
) -> _RegressionStacking:
    """Fit the coefficients a in [0, 2] and s in [0, 1] by alternating least squares.

    `additive_values` is g at each row. `target_means` and `additive_means` are the means over its neighbors.
    """
    additive_weight = 1.0
    residual_weight = 1.0
    for _ in range(_ITERATION_COUNT):
        residual_weight = fit_least_squares_slope(
            target - additive_weight * additive_values,
            target_means - additive_weight * additive_means,
            weights,
            max_slope=1,
        )
        additive_weight = fit_least_squares_slope(
            target - residual_weight * target_means,
            additive_values - residual_weight * additive_means,
            weights,
            max_slope=2,
        )
    residual_means = target_means - additive_weight * additive_means
    predictions = additive_weight * additive_values + residual_weight * residual_means
    loss = float(np.average((target - predictions) ** 2, weights=weights))
    return _RegressionStacking(loss, additive_weight, residual_weight, predictions)


def fit_least_squares_slope(
    response: Vector[np.float64], regressor: Vector[np.float64], weights: Vector[np.float64], max_slope: float
) -> float:
    """Return the weighted least-squares slope through the origin, in [0, `max_slope`], to 4 decimals."""
    slope = (weights * response * regressor).sum() / ((weights * regressor * regressor).sum() + 1e-12)
    return round(float(np.clip(slope, 0, max_slope)), 4)
