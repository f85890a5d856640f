"""Stacking of the additive scores and the vote, to minimize the log loss on held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voisin.additive.model import AdditiveModel, count_outputs
from voisin.base.threads import Threads
from voisin.jit.arrays import Matrix
from voisin.knn.adjusting.held_out import HeldOutFit, estimate_base_rates
from voisin.knn.adjustment import (
    ClassificationAdjustment,
    compute_log_lifts,
    expand_to_class_scores,
    reduce_to_outputs,
)
from voisin.knn.leave_one_out import vote_leave_one_out
from voisin.knn.model import KNNModel
from voisin.prediction.logistic import StackingWeights, fit_stacking_weights
from voisin.prediction.protocols import Prediction

_SMOOTHING_VALUES = (0.1, 0.02, 0.4)
# Feature weights were fitted on the held-out rows. Each lowers the vote's log loss there by about this much.
_PENALTY_PER_WEIGHT = 0.2
# Below this many rows × classes, stacking spends most of its time holding the GIL.
_MIN_PARALLEL_SCORES = 1 << 15


class _StackingCandidate(NamedTuple):
    """A model and a smoothing value, with the model's leave-one-out vote and the stacking fitted to it."""

    model: KNNModel
    vote_fractions: Matrix[np.float64]
    smoothing: float
    stacking: StackingWeights


def fit_classification_adjustment(
    models: Sequence[KNNModel], held_out: HeldOutFit, *, force_additive: bool, jobs: int
) -> tuple[KNNModel, Prediction]:
    """Return the adjusted one of `models` with the lowest held-out log loss, and its held-out predictions.

    Keep the additive model if `force_additive` is set or it lowers that loss.
    """
    true_classes = models[0].training_rows.target[held_out.row_indices]
    class_count = len(models[0].labels)
    base_rates = estimate_base_rates(models[0], true_classes, held_out.weights)
    log_base_rates = np.log(base_rates)
    additive_fit = held_out.additive_fit
    additive_scores = None if additive_fit is None else expand_to_class_scores(additive_fit.held_out_scores)

    def fit_stacking(
        model: KNNModel,
        vote_fractions: Matrix[np.float64],
        smoothing: float,
        additive_scores: Matrix[np.float64] | None,
    ) -> StackingWeights:
        log_lifts = compute_log_lifts(vote_fractions, base_rates, smoothing)
        features = [np.broadcast_to(log_base_rates, log_lifts.shape), log_lifts]
        if additive_scores is not None:
            features.append(additive_scores - log_base_rates)
        feature_weights = model.settings.feature_weights or {}
        penalty = _PENALTY_PER_WEIGHT * np.count_nonzero(list(feature_weights.values()))
        stacked_features = np.array([feature.T for feature in features])
        return fit_stacking_weights(stacked_features, true_classes, held_out.weights, penalty)

    def fit_candidates(model: KNNModel) -> list[_StackingCandidate]:
        _, vote_fractions = vote_leave_one_out(
            model, row_indices=held_out.row_indices, probabilities=True, jobs=jobs
        )
        assert vote_fractions is not None

        def fit_candidate(smoothing: float) -> _StackingCandidate:
            stacking = fit_stacking(model, vote_fractions, smoothing, additive_scores)
            return _StackingCandidate(model, vote_fractions, smoothing, stacking)

        thread_count = jobs if vote_fractions.size >= _MIN_PARALLEL_SCORES else 1
        return list(Threads(thread_count).map(fit_candidate, _SMOOTHING_VALUES))

    candidates = [candidate for model in models for candidate in fit_candidates(model)]
    best = min(candidates, key=lambda candidate: round(candidate.stacking.loss, 3))
    stacking = best.stacking
    if additive_scores is not None and not force_additive:
        vote_only_stacking = fit_stacking(best.model, best.vote_fractions, best.smoothing, None)
        if vote_only_stacking.loss <= stacking.loss:
            stacking = vote_only_stacking

    base_rate_weight, vote_weight, *additive_weights = stacking.coefficients.tolist()
    # The sum is 0 if the stacking has no additive feature.
    additive_weight = sum(additive_weights)
    if additive_fit is None:
        additive = AdditiveModel.from_intercept(np.zeros(count_outputs(class_count)))
    else:
        additive = additive_fit.model
    intercept = base_rate_weight * log_base_rates + stacking.intercepts
    intercept += additive_weight * (expand_to_class_scores(additive.intercept) - log_base_rates)
    additive = additive.scale_terms(additive_weight, reduce_to_outputs(intercept))
    adjustment = ClassificationAdjustment(additive, base_rates, vote_weight, best.smoothing)
    prediction = Prediction(stacking.probabilities.argmax(axis=1), stacking.probabilities)
    return replace(best.model, adjustment=adjustment), prediction
