"""Stacking of the additive scores and the kriging vote, to minimize the log loss on held-out rows."""

from dataclasses import replace

import numpy as np

from voisin.additive.model import AdditiveModel
from voisin.jit.arrays import IndexVector, Matrix, Vector
from voisin.knn.adjusting.held_out import HeldOutFit, estimate_base_rates
from voisin.knn.adjustment import (
    INITIAL_COUNT_COEFFICIENTS,
    DistanceTerm,
    KrigedClassificationAdjustment,
    compute_count_features,
    expand_to_class_scores,
    reduce_to_outputs,
)
from voisin.knn.leave_one_out import search_leave_one_out
from voisin.knn.model import KNNModel
from voisin.knn.voting.rule import VoteResult
from voisin.prediction.logistic import StackingPrior, fit_stacking_weights, softmax
from voisin.prediction.protocols import Prediction
from voisin.search.index import Neighbors

_COEFFICIENT_PRECISION = 3.0
_DISTANCE_SLOPE_PRECISION = 20.0
# With more classes, the distance term has no slopes.
_MAX_CLASSES_WITH_SLOPES = 8
# The offset of `DistanceTerm`, in units of the covariance.
_DISTANCE_OFFSET = 0.2


def fit_kriged_classification_adjustment(
    model: KNNModel, held_out: HeldOutFit, smoothing: float, jobs: int
) -> tuple[KNNModel, Prediction]:
    """Return `model`, which must have a covariance, with an adjustment, and its held-out predictions."""
    assert model.vote_rule.kriging is not None
    true_classes = model.training_rows.target[held_out.row_indices]
    class_count = len(model.labels)
    base_rates = estimate_base_rates(model, true_classes, held_out.weights)
    log_base_rates = np.log(base_rates)
    vote_result = _vote_held_out(model, held_out, jobs)
    assert vote_result.mean_distances is not None
    distance_term = DistanceTerm.from_distances(
        vote_result.mean_distances, _DISTANCE_OFFSET / model.vote_rule.kriging.distance_factor, class_count
    )

    additive_fit = held_out.additive_fit
    if additive_fit is None:
        prior = AdditiveModel.from_intercept(reduce_to_outputs(log_base_rates))
        additive_lifts = np.zeros((len(true_classes), class_count))
    else:
        prior = additive_fit.model
        additive_lifts = expand_to_class_scores(additive_fit.held_out_scores) - log_base_rates
    features = [
        np.broadcast_to(log_base_rates, additive_lifts.shape),
        additive_lifts,
        *compute_count_features(*vote_result.get_class_counts(base_rates), smoothing),
    ]
    prior_means = [1.0, 1.0, *INITIAL_COUNT_COEFFICIENTS]
    # The additive probabilities of the neighbors may count for their class, so the last is not bounded.
    lower_bounds = [0.0, 0.0, 0.0, 0.0, -np.inf]
    precisions = [_COEFFICIENT_PRECISION] * len(features)
    if class_count <= _MAX_CLASSES_WITH_SLOPES:
        z_scores = distance_term.standardize(vote_result.mean_distances)
        features += [np.outer(z_scores, indicator) for indicator in np.eye(class_count)]
        prior_means += [0.0] * class_count
        lower_bounds += [-np.inf] * class_count
        precisions += [_DISTANCE_SLOPE_PRECISION] * class_count
    stacking = fit_stacking_weights(
        np.array([feature.T for feature in features]),
        true_classes,
        held_out.weights,
        prior=StackingPrior(*np.array([prior_means, precisions, lower_bounds])),
    )

    (base_rate_weight, additive_weight), count_coefficients, slopes = np.split(stacking.coefficients, [2, 5])
    intercept = base_rate_weight * log_base_rates + stacking.intercepts
    if additive_fit is not None:
        intercept += additive_weight * (expand_to_class_scores(prior.intercept) - log_base_rates)
    adjustment = KrigedClassificationAdjustment(
        additive=prior.scale_terms(additive_weight, reduce_to_outputs(intercept)),
        base_rates=base_rates,
        prior=prior,
        training_rows=model.training_rows.encoded_rows,
        coefficients=count_coefficients,
        smoothing=smoothing,
        distance_term=distance_term._replace(slopes=slopes) if len(slopes) else distance_term,
    )
    prediction = Prediction(stacking.probabilities.argmax(axis=1), stacking.probabilities)
    return replace(model, adjustment=adjustment), prediction


def _vote_held_out(model: KNNModel, held_out: HeldOutFit, jobs: int) -> VoteResult:
    """Return the leave-one-out vote, with expected counts from the fold that holds out each scored row."""
    tally = model.create_tally(len(held_out.row_indices))
    batches: list[tuple[Neighbors, Vector[np.float64]]] = []

    def count_votes(neighbors: Neighbors, excluded_rows: IndexVector | None) -> None:
        batches.append((neighbors, tally.add(neighbors, excluded_rows)[1]))

    search_leave_one_out(model, model.settings.k, held_out.row_indices, count_votes, jobs)
    if held_out.additive_fit is None:
        return tally.result
    expected_counts: Matrix[np.float64] = np.empty((len(held_out.row_indices), len(model.labels)))
    item_scores = held_out.compute_neighbor_scores(model, [neighbors for neighbors, _ in batches], jobs)
    for (neighbors, votes), scores in zip(batches, item_scores, strict=True):
        probabilities = softmax(expand_to_class_scores(scores))
        expected_counts[neighbors.query_indices] = np.add.reduceat(
            probabilities * votes[:, None], neighbors.offsets[:-1]
        )
    return tally.result._replace(expected_counts=expected_counts)
