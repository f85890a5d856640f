"""The metrics that `voisin evaluate` computes from held-out predictions."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.json_values import JsonObject, to_json_value
from voisin.calibration.decision import DecisionRule
from voisin.jit.arrays import TargetVector, Vector
from voisin.model_selection import metrics
from voisin.prediction.output import PROBABILITY_DECIMALS
from voisin.tables.levels import MISSING
from voisin.workflows.evaluation.advice import create_low_recall_advice
from voisin.workflows.evaluation.description import describe_splits
from voisin.workflows.evaluation.fold_notices import count_selected_columns
from voisin.workflows.evaluation.predictions import HeldOutPredictions
from voisin.workflows.run_record import RunRecord

# A class is rare if its row count is below this fraction of the largest class's.
_RARE_CLASS_FRACTION = 0.25
# An evaluation gives advice for a rare class whose recall is below this.
_LOW_RECALL = 0.2

_ALL_ROWS = slice(None)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of the `evaluate` workflow. It computes metrics from `held_out` on first access."""

    held_out: HeldOutPredictions
    record: RunRecord = field(default_factory=RunRecord)

    @property
    def labels(self) -> tuple[str, ...]:
        """The class labels, or an empty tuple for regression."""
        return self.held_out.test_table.labels

    @property
    def true_targets(self) -> TargetVector:
        assert self.held_out.test_table.target is not None
        return self.held_out.test_table.target

    @property
    def predictions(self) -> TargetVector:
        return self.held_out.predictions

    @cached_property
    def description(self) -> str:
        """A phrase that describes the splits."""
        return describe_splits(self.held_out)

    @cached_property
    def json_values(self) -> JsonObject:
        """The JSON values that docs/evaluation.md lists. An undefined metric is None."""
        held_out = self.held_out
        target = held_out.training_table.schema.target
        values = {
            **held_out.findings.to_dict(),
            "algorithm": held_out.model_summaries[0]["algorithm"],
            "target": None if target is None else target.name,
            "method": held_out.method,
            "rows": len(self.true_targets),
            "headline": self.primary_metric,
            **self._compute_summary_metrics(_ALL_ROWS),
        }
        if self.labels:
            values |= self._compute_classification_metrics()
            values["baseline"] = self._compute_majority_baseline()
            values["advice"] = self.record.format_messages(self.advice)
        else:
            values["baseline"] = self._compute_mean_baseline()
        if held_out.folds is not None:
            values |= self._summarize_folds()
        if held_out.overlap is not None:
            overlap_count = int(held_out.overlap.is_in_training.sum())
            values["seen"] = {"rows": overlap_count, "without": self._non_overlap_metrics}
        result = self.record.to_dict(self.leakage_warnings, to_json_value(values))
        return result | {"models": held_out.model_summaries}

    @property
    def leakage_warnings(self) -> list[Diagnostic]:
        """The warnings that the scores may be optimistic for new rows."""
        warnings = list(self.held_out.findings.leakage_warnings)
        overlap = self.held_out.overlap
        if overlap is not None and not overlap.is_by_chance and self._overlap_message is not None:
            warnings.insert(0, self._overlap_message)
        return warnings

    @property
    def chance_overlap_message(self) -> str | None:
        """The message on test rows that are also training rows, if chance explains the overlap."""
        overlap = self.held_out.overlap
        if overlap is not None and overlap.is_by_chance and self._overlap_message is not None:
            return str(self._overlap_message)
        return None

    @property
    def decision(self) -> DecisionRule:
        """The decision rule of the first model."""
        return self.held_out.decisions[0]

    @property
    def thresholds(self) -> list[float]:
        """The decision threshold of each model that has one."""
        return [
            decision.effective_threshold
            for decision in self.held_out.decisions
            if decision.effective_threshold is not None
        ]

    @property
    def threshold_message(self) -> str | None:
        """A sentence that gives the decision threshold or its range over the folds, if there is one."""
        if not self.thresholds:
            return None
        min_threshold = min(self.thresholds)
        max_threshold = max(self.thresholds)
        prefix = f"{self.labels[self.positive_code]} is predicted if its probability is at least"
        if min_threshold == max_threshold:
            return f"{prefix} {min_threshold:g}."
        return f"{prefix} {min_threshold:g} to {max_threshold:g}, depending on the fold."

    @cached_property
    def positive_code(self) -> int:
        """The code of the threshold's class, or else of the rarest training class (the last, in a tie)."""
        threshold_code = self.decision.get_positive_code(self.labels)
        if threshold_code is not None:
            return threshold_code
        counts = np.where(self._class_counts > 0, self._class_counts, np.inf)
        return len(counts) - 1 - int(counts[::-1].argmin())

    @cached_property
    def primary_metric(self) -> str:
        """The JSON key of the main metric.

        With a rare class it is balanced accuracy, since accuracy can be high even if its recall is 0.
        """
        if not self.labels:
            return "rmse"
        return "balanced_accuracy" if self._rare_class_mask.any() else "accuracy"

    @property
    def advice(self) -> list[Diagnostic]:
        """Advice for classes with a recall of 0 and rare classes with a low recall, if there are any."""
        if not self.labels:
            return []
        low_recall_mask = (self._recalls == 0) | (self._rare_class_mask & (self._recalls < _LOW_RECALL))
        low_recall_mask &= self._class_counts > 1
        if not low_recall_mask.any():
            return []
        class_weight = self.held_out.model_summaries[0]["settings"].get("class_weight")
        advice = create_low_recall_advice(
            [self.labels[code] for code in np.flatnonzero(low_recall_mask)],
            self.decision,
            self.labels[self.positive_code],
            is_recall_zero=not self._recalls[low_recall_mask].any(),
            is_balanced=class_weight == "balanced",
        )
        return [advice]

    def compute_fold_metrics(self, row_indices: Vector[np.intp]) -> dict[str, float]:
        """Compute the summary metrics of the test rows `row_indices`, comparably to those of all test rows.

        A class without a prediction in these rows contributes its overall recall to the balanced accuracy.
        R² is relative to the baseline's error on all test rows.
        """
        scores = self._compute_summary_metrics(row_indices)
        if not self.labels:
            baseline_rmse = self._compute_mean_baseline()["rmse"] if np.ptp(self.true_targets) else math.nan
            relative_rmse = scores["rmse"] / baseline_rmse
            return scores | {"r2": 1 - relative_rmse * relative_rmse}
        recalls = metrics.divide_or_nan(*self._count_predictions_by_class(row_indices))
        if not np.isnan(recalls).all():
            scores["balanced_accuracy"] = metrics.compute_nanmean(
                np.where(np.isnan(recalls), self._recalls, recalls)
            )
        return scores

    @cached_property
    def _class_counts(self) -> Vector[np.intp]:
        """The number of training rows in each class."""
        assert self.held_out.training_table.target is not None
        return np.bincount(self.held_out.training_table.target, minlength=len(self.labels))

    @cached_property
    def _rare_class_mask(self) -> Vector[np.bool_]:
        """A mask of the rare classes, excluding those with at most one training row."""
        counts = self._class_counts
        mask: Vector[np.bool_] = (counts > 1) & (counts < _RARE_CLASS_FRACTION * counts.max())
        return mask

    @cached_property
    def _recalls(self) -> Vector[np.float64]:
        return metrics.divide_or_nan(*self._count_predictions_by_class(_ALL_ROWS))

    @property
    def _has_positive_class(self) -> bool:
        return len(self.labels) == 2 or self.decision.positive is not None

    @cached_property
    def _non_overlap_metrics(self) -> dict[str, float] | None:
        """The summary metrics of the test rows that are not training rows, or None if there are none."""
        assert self.held_out.overlap is not None
        row_indices = np.flatnonzero(~self.held_out.overlap.is_in_training)
        if not len(row_indices):
            return None
        return {"rows": len(row_indices), **self._compute_summary_metrics(row_indices)}

    @property
    def _overlap_message(self) -> Diagnostic | None:
        """The message on test rows that are also training rows, or None if there are none."""
        overlap = self.held_out.overlap
        assert overlap is not None
        scores = self._non_overlap_metrics or {"accuracy": math.nan, "rmse": math.nan}
        if self.labels:
            score = Diagnostic("accuracy", "the accuracy is {value:.1%}", value=scores["accuracy"])
        else:
            score = Diagnostic("rmse", "the RMSE is {value:.4g}", value=scores["rmse"])
        return overlap.create_diagnostic(score)

    def _compute_summary_metrics(self, row_indices: Vector[np.intp] | slice) -> dict[str, float]:
        """Compute the regression metrics, or the accuracies and coverage, of the test rows `row_indices`."""
        if not self.labels:
            return metrics.RegressionMetrics.from_predictions(
                self.true_targets[row_indices], self.predictions[row_indices]
            )._asdict()
        correct_counts, predicted_counts = self._count_predictions_by_class(row_indices)
        recalls = metrics.divide_or_nan(correct_counts, predicted_counts)
        scores = {
            "accuracy": float(metrics.divide_or_nan(correct_counts.sum(), predicted_counts.sum())),
            "balanced_accuracy": metrics.compute_nanmean(recalls),
        }
        if self.decision.min_confidence is not None:
            scores["coverage"] = float(np.mean(self.predictions[row_indices] != MISSING))
        return scores

    def _count_predictions_by_class(
        self, row_indices: Vector[np.intp] | slice
    ) -> tuple[Vector[np.intp], Vector[np.intp]]:
        """Count, per true class, the rows with a correct prediction and the rows with any prediction."""
        true_targets = self.true_targets[row_indices]
        predictions = self.predictions[row_indices]
        return (
            np.bincount(true_targets[predictions == true_targets], minlength=len(self.labels)),
            np.bincount(true_targets[predictions != MISSING], minlength=len(self.labels)),
        )

    def _summarize_folds(self) -> JsonObject:
        """Return the metrics of each fold, their statistics, and the counts of any selected columns."""
        fold_metrics = []
        for fold_index in range(len(self.held_out.model_summaries)):
            row_indices = np.flatnonzero(self.held_out.folds == fold_index)
            fold_metrics.append({"rows": len(row_indices), **self.compute_fold_metrics(row_indices)})
        statistics = {
            name: _compute_statistics([scores[name] for scores in fold_metrics])
            for name in fold_metrics[0]
            if name != "rows"
        }
        summary: JsonObject = {"folds": fold_metrics, "spread": statistics}
        selection_counts = count_selected_columns(self.held_out.model_summaries)
        if selection_counts:
            summary["kept"] = selection_counts
        return summary

    def _compute_classification_metrics(self) -> JsonObject:
        """Compute the per-class metrics, their aggregates, the probability scores and confusion matrix."""
        true_targets = self.true_targets
        probabilities_ppm = self.held_out.probabilities_ppm
        predicted_mask = self.predictions != MISSING
        confusion_matrix = metrics.compute_confusion_matrix(
            true_targets[predicted_mask], self.predictions[predicted_mask], len(self.labels)
        )
        class_metrics = {
            "rows": np.bincount(true_targets, minlength=len(self.labels)),
            "answered": confusion_matrix.sum(axis=1),
            "precision": metrics.compute_precisions(confusion_matrix),
            "recall": metrics.compute_recalls(confusion_matrix),
            "specificity": metrics.compute_specificities(confusion_matrix),
            "f1": metrics.compute_f1_scores(confusion_matrix),
            "auc": metrics.compute_aucs(true_targets, probabilities_ppm.T),
            "average_precision": metrics.compute_average_precisions(true_targets, probabilities_ppm.T),
        }
        true_class_probabilities = (
            probabilities_ppm[true_targets, np.arange(len(true_targets))] / 10**PROBABILITY_DECIMALS
        )
        squared_norms = (
            np.einsum("cr,cr->r", probabilities_ppm, probabilities_ppm, dtype=np.int64)
            / 100**PROBABILITY_DECIMALS
        )
        class_records = zip(self.labels, *(values.tolist() for values in class_metrics.values()), strict=True)
        return {
            "auc": metrics.compute_nanmean(class_metrics["auc"]),
            "average_precision": self._aggregate_class_scores(class_metrics["average_precision"]),
            "f1": self._aggregate_class_scores(class_metrics["f1"]),
            "specificity": self._aggregate_class_scores(class_metrics["specificity"]),
            "mcc": metrics.compute_matthews_correlation(confusion_matrix),
            "log_loss": metrics.compute_log_loss(true_class_probabilities),
            "brier": metrics.compute_brier_score(true_class_probabilities, squared_norms, len(self.labels)),
            "positive": self.labels[self.positive_code] if self._has_positive_class else None,
            "labels": list(self.labels),
            "classes": [
                dict(zip(["label", *class_metrics], record, strict=True)) for record in class_records
            ],
            "confusion": confusion_matrix,
        }

    def _aggregate_class_scores(self, class_scores: Vector[np.float64]) -> float:
        """Return the score of the positive class if there is one, and otherwise the macro average."""
        if self._has_positive_class:
            return float(class_scores[self.positive_code])
        return metrics.compute_nanmean(class_scores)

    def _compute_majority_baseline(self) -> JsonObject:
        """Compute the metrics of always predicting the majority class, with the priors as probabilities.

        All folds use the same class, because the majority class of a fold's training rows would be the one
        that is underrepresented in its test rows.
        """
        majority_code = self._class_counts.argmax()
        priors = self._class_counts / self._class_counts.sum()
        scored_targets = self.true_targets[self.predictions != MISSING]
        test_counts = np.bincount(self.true_targets, minlength=len(priors))
        prevalences = np.where(test_counts > 0, test_counts / test_counts.sum(), np.nan)
        confusion_matrix = metrics.compute_confusion_matrix(
            scored_targets, np.full_like(scored_targets, majority_code), len(self.labels)
        )
        return {
            "label": self.labels[majority_code],
            "accuracy": metrics.compute_accuracy(confusion_matrix),
            "balanced_accuracy": metrics.compute_balanced_accuracy(confusion_matrix),
            "auc": 0.5,
            "average_precision": self._aggregate_class_scores(prevalences),
            "f1": self._aggregate_class_scores(metrics.compute_f1_scores(confusion_matrix)),
            "specificity": self._aggregate_class_scores(metrics.compute_specificities(confusion_matrix)),
            "mcc": 0.0,
            "log_loss": metrics.compute_log_loss(priors[self.true_targets]),
            "brier": metrics.compute_brier_score(priors[self.true_targets], priors @ priors, len(priors)),
        }

    def _compute_mean_baseline(self) -> dict[str, float]:
        """Compute the metrics of always predicting the mean of the training targets."""
        assert self.held_out.training_table.target is not None
        mean = float(self.held_out.training_table.target.mean())
        predictions = np.full_like(self.true_targets, mean)
        scores = metrics.RegressionMetrics.from_predictions(self.true_targets, predictions)
        return {"value": mean, **scores._asdict()}


def _compute_statistics(scores: list[float]) -> dict[str, float]:
    """Compute the mean, sample standard deviation, minimum and maximum of the finite `scores`."""
    finite_scores = [score for score in scores if math.isfinite(score)] or [math.nan]
    score_count = len(finite_scores)
    mean = math.fsum(finite_scores) / score_count
    std = math.nan
    if score_count > 1:
        std = math.dist(finite_scores, [mean] * score_count) / math.sqrt(score_count - 1)
    return {"mean": mean, "std": std, "min": min(finite_scores), "max": max(finite_scores)}
