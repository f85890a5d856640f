"""Prediction of held-out rows. Preprocessing, tuning and fitting use only a split's training rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.base.notices import emit_notice, notify
from voisin.base.progress import track_progress
from voisin.base.threads import Executor
from voisin.calibration.decision import DecisionRule
from voisin.calibration.predictor import CalibratedPredictor, PredictionOptions
from voisin.families import ModelSettings, fit_model
from voisin.jit.arrays import Matrix, TargetVector, Vector
from voisin.knn.settings import KNNSettings
from voisin.leakage.overlap import TrainTestOverlap
from voisin.leakage.table_checks import LeakageFindings, check_leakage, group_runs
from voisin.model_selection.cross_validation import FoldResult, SplitGetter, cross_validate
from voisin.model_selection.splitters import NO_FOLD, TEST_FRACTION, Split, assign_folds, split_by_time
from voisin.prediction.protocols import Model
from voisin.tables.table import Table
from voisin.workflows.evaluation.fold_notices import (
    report_absent_classes,
    report_fold_notices,
    report_selected_columns,
)
from voisin.workflows.evaluation.fold_tasks import (
    FoldPredictions,
    fit_and_predict,
    predict_by_leave_one_out,
    predict_test_rows,
)
from voisin.workflows.evaluation.predictions import HeldOutPredictions, HoldOutMethod
from voisin.workflows.evaluation.validation import check_fold_k, select_usable_rows, select_usable_test_rows


class _MergedPredictions(NamedTuple):
    """The `FoldPredictions` of all folds, in the row order of the test table."""

    predictions: TargetVector
    probabilities_ppm: Matrix[np.int32]
    summaries: list[JsonObject]
    decisions: list[DecisionRule]


@dataclass(frozen=True)
class HoldOutEvaluator:
    """An evaluator with one method per splitting strategy. Concurrent fits share `jobs` threads."""

    settings: ModelSettings
    executor: Executor
    jobs: int
    decision: DecisionRule = field(default_factory=DecisionRule)
    duplicate_mode: str = "auto"

    def run(self, table: Table, test: Table | None, folds: int | str | None, seed: int) -> HeldOutPredictions:
        """Predict `test` if it is not None. Otherwise split `table`: by time if it has times, else by folds.

        `folds` is the result of `validate_folds`.
        """
        if test is not None:
            return self.run_on_test_table(table, test)
        if table.times is not None:
            return self.run_time_split(table, None if folds is None else int(folds))
        assert folds is not None
        if isinstance(folds, str):
            return self.run_leave_one_out(table)
        return self.run_cross_validation(table, folds, seed)

    def run_cross_validation(self, table: Table, fold_count: int, seed: int) -> HeldOutPredictions:
        """Predict each of `fold_count` folds with a model that is fitted on the other folds."""
        table, source_indices, findings = self._prepare_table(table)
        folds = assign_folds(table, fold_count, seed)
        min_training_row_count = len(table) - int(np.bincount(folds).max())
        check_fold_k(self.settings, min_training_row_count, fold_count)
        report_absent_classes(table, folds, fold_count)
        get_split = partial(_get_fold_split, table, folds)
        return self._predict_splits("folds", table, get_split, table, source_indices, findings, folds)

    def run_leave_one_out(self, table: Table) -> HeldOutPredictions:
        """Predict each row, or each group, from all the others. `settings` must be untuned k-NN."""
        if self.decision.is_threshold_pending:
            raise InputError(
                "leave_one_out_with_tuned_threshold",
                "With `folds='loo'`, `threshold='auto'` would be tuned on the test rows. Use `folds=10`.",
            )
        table, source_indices, findings = self._prepare_table(table)
        get_split = partial(_get_single_split, table, table)
        return self._predict_splits("loo", table, get_split, table, source_indices, findings)

    def run_time_split(self, table: Table, fold_count: int | None) -> HeldOutPredictions:
        """Predict the latest rows or, with `fold_count`, rolling folds that each train on earlier rows."""
        test_fraction = TEST_FRACTION if fold_count is None else 1.0
        table, source_indices, findings = self._prepare_table(
            table, test_fraction=test_fraction, should_detect_runs=False
        )
        splits = split_by_time(table, fold_count)
        train_indices, test_indices = splits[-1]
        dropped_count = len(table) - len(train_indices) - len(test_indices)
        if dropped_count:
            _report_dropped_rows(table, dropped_count, is_rolling=fold_count is not None)
        if fold_count is None:
            return self._predict_single_split(
                "time",
                table.take(train_indices),
                table.take(test_indices),
                source_indices[test_indices],
                findings,
            )

        min_training_row_count = min(len(split.train) for split in splits)
        check_fold_k(self.settings, min_training_row_count, fold_count, is_rolling=True)
        folds = np.full(len(table), NO_FOLD, np.int32)
        for fold_index, split in enumerate(splits):
            folds[split.test] = fold_index
        all_test_indices = np.flatnonzero(folds != NO_FOLD)
        return self._predict_splits(
            "time",
            table.take(train_indices),
            partial(_get_rolling_split, table, splits, self._should_group_runs),
            table.take(all_test_indices),
            source_indices[all_test_indices],
            findings,
            folds[all_test_indices],
        )

    def run_on_test_table(self, table: Table, test: Table) -> HeldOutPredictions:
        """Fit on `table` and predict `test`, whose labels must start with the labels of `table`."""
        test, test_indices = select_usable_test_rows(test)
        table, _, findings = self._prepare_table(table, test_fraction=0, should_detect_runs=False)
        held_out = self._predict_single_split("test", table, test, test_indices, findings)
        return replace(held_out, overlap=_find_overlap(table, test, self.jobs))

    @property
    def _should_group_runs(self) -> bool:
        """Whether fitting makes internal validation splits, which must not separate runs of similar rows."""
        is_tuned = isinstance(self.settings, KNNSettings) and not self.settings.is_untuned
        return self.duplicate_mode != "apart" and (is_tuned or self.decision.is_threshold_pending)

    def _prepare_table(
        self, table: Table, *, test_fraction: float = 1.0, should_detect_runs: bool = True
    ) -> tuple[Table, Vector[np.intp], LeakageFindings]:
        """Return the usable rows without metadata, their indices in `table`, and the leakage findings."""
        table, source_indices = select_usable_rows(table, test_fraction)
        table, findings = check_leakage(table, self.duplicate_mode, self.jobs, detect_runs=should_detect_runs)
        return replace(table, metadata=None, line_numbers=None), source_indices, findings

    def _predict_single_split(
        self,
        method: HoldOutMethod,
        training: Table,
        test: Table,
        test_indices: Vector[np.intp],
        findings: LeakageFindings,
    ) -> HeldOutPredictions:
        """Fit one model on `training` and predict `test`."""
        if self._should_group_runs:
            training = group_runs(training, self.jobs)
        get_split = partial(_get_single_split, training, test)
        return self._predict_splits(method, training, get_split, test, test_indices, findings)

    def _predict_splits(
        self,
        method: HoldOutMethod,
        training: Table,
        get_split: SplitGetter,
        test: Table,
        test_indices: Vector[np.intp],
        findings: LeakageFindings,
        folds: Vector[np.int32] | None = None,
    ) -> HeldOutPredictions:
        """Predict `test`, whose rows have the fold indices `folds`. If that is None, there is one split."""
        fold_count = 1 if folds is None else int(folds.max()) + 1
        task_jobs = -(-self.jobs // fold_count)
        task: Callable[[Table, Table], FoldPredictions]
        if method == "loo":
            assert isinstance(self.settings, KNNSettings)
            task = partial(predict_by_leave_one_out, self.settings, self.decision, jobs=task_jobs)
        else:
            task = partial(
                fit_and_predict,
                self.settings,
                self.decision,
                jobs=task_jobs,
                should_check_sample=folds is None,
            )
        results = cross_validate(task, get_split, fold_count, self.executor)
        merged = _unpack_single_result(results) if folds is None else _merge_folds(results, test, folds)

        def fit_fold(fold_index: int) -> Model:
            fold_training, _ = get_split(fold_index)
            return fit_model(self.settings, fold_training, self.jobs)

        return HeldOutPredictions(
            method=method,
            training_table=training,
            test_table=test,
            test_indices=test_indices,
            predictions=merged.predictions,
            probabilities_ppm=merged.probabilities_ppm,
            model_summaries=merged.summaries,
            decisions=merged.decisions,
            findings=findings,
            fit_full_model=partial(fit_model, self.settings, training, self.jobs),
            folds=folds,
            fit_fold=fit_fold,
        )


def predict_test_table(predictor: CalibratedPredictor, test: Table, jobs: int) -> HeldOutPredictions:
    """Predict `test` with a fitted `predictor`. The labels of `test` must start with the model's labels."""
    predictor.validate_options(PredictionOptions(), jobs)
    model = predictor.local_model
    test, test_indices = select_usable_test_rows(test)
    training = model.get_training_table()
    output = predict_test_rows(predictor, test, jobs, should_check_sample=True)
    if not training.schema.features:
        notify(
            "overlap_not_checked",
            "The model does not store its training rows, so Voisin cannot check whether they include the "
            "test rows.",
        )
    return HeldOutPredictions(
        method="test",
        training_table=training,
        test_table=test,
        test_indices=test_indices,
        predictions=output.predictions,
        probabilities_ppm=output.probabilities_ppm,
        model_summaries=[output.summary],
        decisions=[output.decision],
        findings=LeakageFindings(0, 0, ()),
        fit_full_model=lambda: model,
        overlap=_find_overlap(training, model.encoder.select_features(test), jobs),
    )


def _unpack_single_result(results: Iterator[FoldResult[FoldPredictions]]) -> _MergedPredictions:
    """Return the predictions of the only split in `results`, and issue its notices unchanged."""
    [result] = results
    for notice in result.notices:
        emit_notice(notice)
    output = result.output
    return _MergedPredictions(
        output.predictions, output.probabilities_ppm, [output.summary], [output.decision]
    )


def _merge_folds(
    results: Iterator[FoldResult[FoldPredictions]], test: Table, folds: Vector[np.int32]
) -> _MergedPredictions:
    """Copy each fold's predictions to its rows of `test` as it finishes, then report the folds' notices."""
    predictions = np.empty_like(test.target)
    probabilities_ppm = np.zeros((len(test.labels), len(test)), np.int32)
    summaries = []
    decisions = []
    notices_by_fold = []
    with track_progress("Folds", int(folds.max()) + 1) as advance:
        for fold_index, result in enumerate(results):
            row_indices = np.flatnonzero(folds == fold_index)
            predictions[row_indices] = result.output.predictions
            for class_probabilities, fold_probabilities in zip(
                probabilities_ppm, result.output.probabilities_ppm, strict=True
            ):
                class_probabilities[row_indices] = fold_probabilities
            summaries.append(result.output.summary)
            decisions.append(result.output.decision)
            notices_by_fold.append(result.notices)
            advance(1)
    report_fold_notices(notices_by_fold)
    report_selected_columns(summaries)
    return _MergedPredictions(predictions, probabilities_ppm, summaries, decisions)


def _report_dropped_rows(table: Table, row_count: int, *, is_rolling: bool) -> None:
    """Report the earlier rows that the last time split drops because they share a group with a test row."""
    test_rows = "a test row of the last fold" if is_rolling else "a test row"
    if table.group_kind == "duplicates":
        notify(
            "earlier_duplicates_dropped",
            "Dropped {row_count:count:earlier row} that {row_count:plural:duplicates/duplicate} {test_rows}.",
            row_count=row_count,
            test_rows=test_rows,
        )
    else:
        notify(
            "earlier_group_rows_dropped",
            "Dropped {row_count:count:earlier row} in the same group as {test_rows}.",
            row_count=row_count,
            test_rows=test_rows,
        )


def _find_overlap(training: Table, test: Table, jobs: int) -> TrainTestOverlap | None:
    """Find the rows of `test` that are also in `training`. Return None if `training` has no features."""
    return TrainTestOverlap.from_tables(training, test, jobs) if training.schema.features else None


def _get_single_split(training: Table, test: Table, fold_index: int) -> tuple[Table, Table]:
    return training, test


def _get_fold_split(table: Table, folds: Vector[np.int32], fold_index: int) -> tuple[Table, Table]:
    """Return the training and test tables of one cross-validation fold."""
    split = Split.from_test_mask(folds == fold_index)
    return table.take(split.train), table.take(split.test)


def _get_rolling_split(
    table: Table, splits: list[Split], should_group_runs: bool, fold_index: int
) -> tuple[Table, Table]:
    """Return the training and test tables of one rolling fold."""
    split = splits[fold_index]
    training = table.take(split.train)
    if should_group_runs:
        training = group_runs(training, 1)
    return training, table.take(split.test)
