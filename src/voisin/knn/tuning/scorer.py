"""Paired comparison of k-NN models by leave-one-out, on the same sample of training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voisin.jit.arrays import TargetVector, Vector
from voisin.knn.leave_one_out import predict_leave_one_out_per_k, vote_leave_one_out
from voisin.knn.model import KNNModel
from voisin.knn.settings import SCORE_NAMES
from voisin.model_selection.metrics import compute_placement_values
from voisin.model_selection.sampler import Sampler
from voisin.prediction.protocols import Prediction

_RELATIVE_TOLERANCE = 1e-12
_PROBABILITY_DECIMALS = 9


@dataclass(frozen=True, eq=False)
class LeaveOneOutScorer:
    """A scorer on the rows `row_indices`. Scores are weighted means of row scores, to allow paired tests."""

    sampler: Sampler
    row_indices: Vector[np.intp]
    scoring: str
    jobs: int

    def predict(self, model: KNNModel) -> Prediction:
        """Predict the scored rows by the vote of `model`."""
        return vote_leave_one_out(model, row_indices=self.row_indices, probabilities=True, jobs=self.jobs)

    def predict_per_k(
        self, model: KNNModel, k_values: Sequence[int], *, probabilities: bool = True
    ) -> list[Prediction]:
        """Predict the scored rows for each of `k_values`. Scoring by AUC always computes probabilities."""
        return predict_leave_one_out_per_k(
            model,
            k_values,
            row_indices=self.row_indices,
            probabilities=probabilities or self.scoring == "auc",
            jobs=self.jobs,
        )

    def compute_row_scores(self, prediction: Prediction) -> Vector[np.float64]:
        """Score each row: by its negated scaled squared error, its AUC placement value, or 1 if correct."""
        row_scores: Vector[np.float64]
        if self.sampler.table.is_regression:
            row_scores = -(((prediction.values - self._targets) / self._target_range) ** 2)
        elif self.scoring == "auc":
            assert prediction.probabilities is not None
            probabilities = prediction.probabilities.round(_PROBABILITY_DECIMALS)
            row_scores = np.nan_to_num(compute_placement_values(self._targets, probabilities), nan=0.5)
        else:
            row_scores = (prediction.values == self._targets).astype(np.float64)
        return row_scores

    def compute_brier_scores(self, prediction: Prediction) -> Vector[np.float64]:
        """Return each row's negated Brier score, or its row score if `prediction` has no probabilities.

        The Brier score distinguishes similar settings with fewer rows than accuracy does.
        """
        probabilities = prediction.probabilities
        if probabilities is None:
            return self.compute_row_scores(prediction)
        true_class_probabilities = probabilities[np.arange(len(self.row_indices)), self._targets]
        squared_norms = np.einsum("ij,ij->i", probabilities, probabilities)
        brier_scores: Vector[np.float64] = 2 * true_class_probabilities - squared_norms - 1
        return brier_scores

    def compute_weighted_mean(self, row_scores: Vector[np.float64]) -> float:
        """Average `row_scores` with the importance weights of the scored rows."""
        return float((self._importance_weights * row_scores).sum())

    def find_best_index(self, candidate_scores: Sequence[Vector[np.float64]]) -> int:
        """Return the index of the row scores with the highest mean. Ties go to the lowest index."""
        means = np.array([self.compute_weighted_mean(row_scores) for row_scores in candidate_scores])
        return int(np.argmax(means >= means.max() - _RELATIVE_TOLERANCE * abs(means.max())))

    def is_significantly_better(
        self, row_scores: Vector[np.float64], baseline_scores: Vector[np.float64], *, standard_errors: float
    ) -> bool:
        """Return whether the t statistic of `row_scores - baseline_scores` exceeds `standard_errors`."""
        differences = row_scores - baseline_scores
        mean_difference = self.compute_weighted_mean(differences)
        standard_error = np.sqrt(((self._importance_weights * (differences - mean_difference)) ** 2).sum())
        tolerance = _RELATIVE_TOLERANCE * abs(self.compute_weighted_mean(baseline_scores))
        return bool(mean_difference > standard_errors * standard_error + tolerance)

    @property
    def metric_name(self) -> str:
        """The display name of the result of `compute_metric`."""
        return "RMSE" if self.sampler.table.is_regression else SCORE_NAMES[self.scoring]

    def compute_metric(self, row_scores: Vector[np.float64]) -> float:
        """Convert `row_scores` to the reported metric: the RMSE in target units, or else their mean."""
        mean = self.compute_weighted_mean(row_scores)
        return self._target_range * abs(mean) ** 0.5 if self.sampler.table.is_regression else mean

    @cached_property
    def _targets(self) -> TargetVector:
        return self.sampler.target[self.row_indices]

    @cached_property
    def _target_range(self) -> float:
        return float(np.ptp(self.sampler.target)) or 1.0

    @cached_property
    def _importance_weights(self) -> Vector[np.float64]:
        return self.sampler.compute_importance_weights(self.row_indices, balanced=self.scoring != "accuracy")
