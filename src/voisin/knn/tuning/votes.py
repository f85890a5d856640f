"""Selection of k and the vote rule for a fixed distance.

The best of many scores on the same rows mostly reflects noise. Each setting therefore has a default, which
experiments on other tables support, and an alternative must outperform it by a number of standard errors.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import Vector
from voisin.knn.hubness import is_within_hubness_budget, reduce_hubs
from voisin.knn.model import KNNModel, override_settings
from voisin.knn.settings import KNNSettings
from voisin.knn.tuning.scorer import LeaveOneOutScorer
from voisin.prediction.protocols import Prediction

MAX_K = 50

_SOFTMAX_K = 30
_SMALLER_SOFTMAX_K_VALUES = (10, 20)
_SIMPLE_VOTE_K_VALUES = (1, 3, 5, 7, 11, 15, 21, 30)
# A smaller k is faster and easier to explain. It is used if the row losses change by at most this fraction.
_MAX_RELATIVE_LOSS_CHANGE = 0.05


class Candidate(NamedTuple):
    """A model with its leave-one-out scores for each scored row."""

    model: KNNModel
    row_scores: Vector[np.float64]
    brier_scores: Vector[np.float64]


def select_best_k(model: KNNModel, scorer: LeaveOneOutScorer) -> Candidate:
    """Return the candidate with the best k from 1 to `MAX_K`. Ties go to the smallest k."""
    k_values = range(1, min(MAX_K, model.max_leave_one_out_k) + 1)
    scores_by_k = [
        scorer.compute_row_scores(prediction)
        for prediction in scorer.predict_per_k(model, k_values, probabilities=False)
    ]
    best_index = scorer.find_best_index(scores_by_k)
    row_scores = scores_by_k[best_index]
    return Candidate(override_settings(model, k=k_values[best_index]), row_scores, row_scores)


@dataclass(frozen=True)
class VoteTuner:
    """A tuner for the vote settings that `fixed_k` and `user_params` leave unset."""

    scorer: LeaveOneOutScorer
    fixed_k: int | None
    user_params: Mapping[str, object]

    def select_initial_vote(self, model: KNNModel, bandwidth: float) -> Candidate:
        """Select a vote that is adequate for comparing distances: softmax, unless the user set another."""
        if self.user_params.get("vote") not in (None, "softmax"):
            return self._select_simple_vote(model)
        if "bandwidth" not in self.user_params:
            bandwidth = float(f"{np.clip(bandwidth, 1e-99, 1e99):.3g}")
            model = override_settings(model, vote="softmax", bandwidth=bandwidth)
        return self._score(
            override_settings(model, k=self.fixed_k or min(_SOFTMAX_K, model.max_leave_one_out_k))
        )

    def refine_vote(self, initial: Candidate) -> Candidate:
        """Try hubness reduction and a smaller k, if `initial` uses softmax."""
        model = initial.model
        scorer = self.scorer
        if model.settings.vote != "softmax":
            return initial
        best = initial
        user_reduce_hubs = self.user_params.get("reduce_hubs")
        if user_reduce_hubs or (user_reduce_hubs is None and is_within_hubness_budget(model)):
            hub_reduced = self._score(reduce_hubs(model, scorer.jobs))
            if user_reduce_hubs or not scorer.is_significantly_better(
                initial.brier_scores, hub_reduced.brier_scores, standard_errors=2
            ):
                best = hub_reduced
        smaller_k_values = [k for k in _SMALLER_SOFTMAX_K_VALUES if k < model.settings.k]
        if self.fixed_k is not None or not smaller_k_values:
            return best
        for candidate in self._score_k_values(best.model, smaller_k_values):
            loss_change = scorer.compute_weighted_mean(np.abs(candidate.brier_scores - best.brier_scores))
            if loss_change <= _MAX_RELATIVE_LOSS_CHANGE * -scorer.compute_weighted_mean(best.brier_scores):
                return candidate
        return best

    def select_untuned_if_better(self, base_model: KNNModel, tuned: Candidate) -> Candidate | None:
        """Return `base_model` with the fixed or default k if it scores higher than `tuned`, and else None.

        If the rows form a grid of levels, the ties of the unweighted distance can outperform learned weights.
        """
        if self.user_params.get("reduce_hubs"):
            return None
        k = self.fixed_k or min(KNNSettings.k, base_model.max_leave_one_out_k)
        untuned = self._score(override_settings(base_model, k=k))
        is_better = self.scorer.is_significantly_better(
            untuned.row_scores, tuned.row_scores, standard_errors=0
        )
        return untuned if is_better else None

    def _select_simple_vote(self, model: KNNModel) -> Candidate:
        """Return `model`, which has a uniform or distance vote, with the best k."""
        if self.fixed_k:
            k_values = [self.fixed_k]
        else:
            k_values = [k for k in _SIMPLE_VOTE_K_VALUES if k <= model.max_leave_one_out_k]
        candidates = self._score_k_values(model, k_values)
        return candidates[self.scorer.find_best_index([candidate.row_scores for candidate in candidates])]

    def _score(self, model: KNNModel) -> Candidate:
        return self._create_candidate(model, self.scorer.predict(model))

    def _score_k_values(self, model: KNNModel, k_values: list[int]) -> list[Candidate]:
        """Score `model` with each of `k_values`, from one search."""
        variants = [override_settings(model, k=k) for k in k_values]
        return list(map(self._create_candidate, variants, self.scorer.predict_per_k(model, k_values)))

    def _create_candidate(self, model: KNNModel, prediction: Prediction) -> Candidate:
        return Candidate(
            model, self.scorer.compute_row_scores(prediction), self.scorer.compute_brier_scores(prediction)
        )
