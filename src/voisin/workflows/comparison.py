"""The `compare` workflow: score algorithms on the same splits, and test the differences for significance."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject, to_json_value
from voisin.base.notices import collect_notices, emit_notice, notify
from voisin.base.progress import track_progress
from voisin.jit.arrays import Vector
from voisin.model_selection import metrics
from voisin.model_selection.splitters import assign_folds
from voisin.tables.table import Table
from voisin.workflows.context import Runtime, WorkflowInput
from voisin.workflows.evaluation.fold_notices import FOLD_NOTICE
from voisin.workflows.evaluation.result import Evaluation
from voisin.workflows.evaluation.workflow import ModelSpec, SplitOptions, predict_held_out
from voisin.workflows.run_record import RunRecord, record_run

DEFAULT_ALGORITHMS = ("knn", "tuned", "glvq", "gmlvq")

# The number of blocks into which the jackknife divides a single test set.
_JACKKNIFE_BLOCK_COUNT = 10


@dataclass(frozen=True)
class AlgorithmScore:
    """The metrics of one algorithm, and its difference from the best algorithm."""

    name: str
    metrics: dict[str, float | None]
    seconds: float
    difference: float
    """The score minus the best algorithm's score, or NaN if the score is undefined."""
    margin: float
    """The half-width of the 95% confidence interval of `difference`."""
    is_tied_with_best: bool


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of the `compare` workflow."""

    first_evaluation: Evaluation
    """The first algorithm's evaluation. Its splits and baseline are common to all algorithms."""
    metric: str
    best_name: str
    scores: list[AlgorithmScore]
    record: RunRecord

    @property
    def leakage_warnings(self) -> list[Diagnostic]:
        return self.first_evaluation.leakage_warnings

    @property
    def json_values(self) -> JsonObject:
        """The JSON values that docs/evaluation.md lists."""
        evaluation = self.first_evaluation
        result = {key: evaluation.json_values[key] for key in ("target", "method", "rows", "baseline")}
        result |= {"description": evaluation.description, "measure": self.metric, "best": self.best_name}
        result["algorithms"] = [
            {
                "name": score.name,
                **score.metrics,
                "seconds": score.seconds,
                "difference": score.difference,
                "margin": score.margin,
                "as_good": score.is_tied_with_best,
            }
            for score in self.scores
        ]
        return self.record.to_dict(self.leakage_warnings, to_json_value(result))


def get_default_algorithms(table: Table) -> tuple[str, ...]:
    """Return the algorithms to compare by default. LVQ does not support regression."""
    return DEFAULT_ALGORITHMS[:2] if table.is_regression else DEFAULT_ALGORITHMS


def compare_algorithms(
    models: Mapping[str, ModelSpec], data: WorkflowInput, splits: SplitOptions, runtime: Runtime
) -> Comparison:
    """Score `models` on the same splits, and test each one's difference from the best."""
    splits = splits.resolve(next(iter(models.values())).settings, data)
    if isinstance(splits.folds, str):
        raise InputError(
            "leave_one_out_in_comparison",
            "A comparison requires a number of `folds`, because only untuned k-NN supports leave-one-out.",
        )
    evaluations = {}
    seconds = {}
    reported_notices = set[Diagnostic]()
    options = _get_shared_options(models.values()) | vars(splits)
    with (
        record_run(data, options, runtime.style) as record,
        track_progress("Comparing", len(models)) as advance,
    ):
        for name, model in models.items():
            start_time = time.perf_counter()
            with collect_notices() as notices:
                evaluations[name] = Evaluation(predict_held_out(model, data, splits, runtime))
            seconds[name] = time.perf_counter() - start_time
            for notice in notices:
                if notice in reported_notices:
                    continue
                # The first model also issues the notices about the table, which concern all models.
                if len(evaluations) == 1 and notice.code != FOLD_NOTICE:
                    emit_notice(notice)
                else:
                    notify("algorithm_notice", "{algorithm}: {notice}", algorithm=name, notice=notice)
            reported_notices.update(notices)
            advance(1)
    return _compare_evaluations(evaluations, seconds, splits.seed, record)


def _get_shared_options(models: Iterable[ModelSpec]) -> dict[str, object]:
    """Return the options that have the same value in all models that take them."""
    values_by_name: dict[str, list[object]] = {}
    for model in models:
        for name, value in model.get_options().items():
            values_by_name.setdefault(name, []).append(value)
    return {
        name: values[0] for name, values in values_by_name.items() if values.count(values[0]) == len(values)
    }


def _compare_evaluations(
    evaluations: Mapping[str, Evaluation], seconds: Mapping[str, float], seed: int, record: RunRecord
) -> Comparison:
    """Find the best of `evaluations`, and run a paired t-test of each one against it."""
    first_evaluation = next(iter(evaluations.values()))
    metric = _select_metric(evaluations)
    block_indices = _assign_blocks(first_evaluation, seed)
    scores = {name: evaluation.json_values[metric] for name, evaluation in evaluations.items()}
    scored_names = [name for name, score in scores.items() if score is not None]
    if not scored_names:
        raise InputError(
            "no_predictions", "No algorithm made a prediction for any row. Lower `min_confidence`."
        )
    sign = -1 if metric == "rmse" else 1
    best_name = max(scored_names, key=lambda name: sign * scores[name])
    block_scores = {
        name: _compute_block_scores(evaluation, metric, block_indices)
        for name, evaluation in evaluations.items()
    }
    is_cross_validated = first_evaluation.held_out.folds is not None
    algorithm_scores = []
    for name, evaluation in evaluations.items():
        metric_values = {
            key: value
            for key, value in evaluation.json_values.items()
            if isinstance(value, float | None) and key != "positive"
        }
        block_differences = block_scores[name] - block_scores[best_name]
        margin = _compute_margin(block_differences, is_cross_validated=is_cross_validated)
        difference = scores[name] - scores[best_name] if name in scored_names else math.nan
        # The pooled AUCs can differ even if the AUCs of every fold are equal.
        is_tied = abs(difference) <= margin or abs(metrics.compute_nanmean(block_differences)) <= margin
        algorithm_scores.append(
            AlgorithmScore(name, metric_values, seconds[name], difference, margin, is_tied)
        )
    return Comparison(first_evaluation, metric, best_name, algorithm_scores, record)


def _select_metric(evaluations: Mapping[str, Evaluation]) -> str:
    """Return the primary metric, or "auc" if there is a rare class and no decision rule uses probabilities.

    Without a threshold, the recall of a rare class is a poor measure of how well a model separates it.
    """
    first_evaluation = next(iter(evaluations.values()))
    should_use_auc = (
        first_evaluation.primary_metric == "balanced_accuracy"
        and not any(evaluation.decision.needs_probabilities for evaluation in evaluations.values())
        and first_evaluation.json_values["auc"] is not None
    )
    return "auc" if should_use_auc else first_evaluation.primary_metric


def _assign_blocks(evaluation: Evaluation, seed: int) -> Vector[np.int32]:
    """Return each test row's block for the paired test: its fold, or a jackknife block of a single split."""
    held_out = evaluation.held_out
    if held_out.folds is not None:
        return held_out.folds
    test_table = replace(held_out.test_table, group_kind="user")
    group_count = len(test_table) if test_table.groups is None else len(np.unique(test_table.groups))
    block_count = min(_JACKKNIFE_BLOCK_COUNT, group_count)
    if block_count > 1:
        return assign_folds(test_table, block_count, seed)
    return np.zeros(len(test_table), np.int32)


def _compute_block_scores(
    evaluation: Evaluation, metric: str, block_indices: Vector[np.int32]
) -> Vector[np.float64]:
    """Compute `metric` per fold or, for a single test set, its jackknife pseudo-value per block.

    A block may lack a rare class, so a single test set is scored with one block left out at a time.
    """

    def compute_score(row_indices: Vector[np.intp]) -> float:
        if not len(row_indices):
            return math.nan
        if metric != "auc":
            return evaluation.compute_fold_metrics(row_indices)[metric]
        probabilities_ppm = evaluation.held_out.probabilities_ppm[:, row_indices].T
        aucs = metrics.compute_aucs(evaluation.true_targets[row_indices], probabilities_ppm)
        return metrics.compute_nanmean(aucs)

    block_count = int(block_indices.max()) + 1
    if evaluation.held_out.folds is not None:
        return np.array(
            [compute_score(np.flatnonzero(block_indices == block)) for block in range(block_count)]
        )
    jackknife_scores = np.array(
        [compute_score(np.flatnonzero(block_indices != block)) for block in range(block_count)]
    )
    overall_score = compute_score(np.arange(len(block_indices)))
    pseudo_values: Vector[np.float64] = block_count * overall_score - (block_count - 1) * jackknife_scores
    return pseudo_values


def _compute_margin(differences: Vector[np.float64], *, is_cross_validated: bool) -> float:
    """Compute the half-width of the 95% confidence interval of a paired t-test, ignoring NaN `differences`.

    Folds share training rows, so `is_cross_validated` applies Nadeau and Bengio's variance correction.
    """
    from scipy.special import stdtrit

    valid_differences = differences[~np.isnan(differences)]
    valid_count = len(valid_differences)
    if valid_count < 2:
        return math.inf
    correction = 1 / (len(differences) - 1) if is_cross_validated else 0.0
    variance = valid_differences.var(ddof=1) * (1 / valid_count + correction)
    return float(stdtrit(valid_count - 1, 0.975) * math.sqrt(variance))
