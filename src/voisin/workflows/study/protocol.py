"""The steps of the study protocol. The test set has no influence on any selection."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from voisin.base.notices import notify
from voisin.base.threads import Executor
from voisin.encoding.sample_check import SampleCheck
from voisin.jit.arrays import Matrix, Vector
from voisin.knn.model import KNNModel
from voisin.knn.settings import KNNSettings
from voisin.leakage.overlap import TrainTestOverlap
from voisin.leakage.table_checks import check_leakage
from voisin.lvq.model import LVQModel
from voisin.model_selection.confusion import ConfusionMatrix
from voisin.model_selection.splitters import NO_FOLD, assign_folds, split_holdout
from voisin.prediction.protocols import Model
from voisin.tables.table import Table
from voisin.workflows.context import Runtime, WorkflowInput
from voisin.workflows.evaluation.validation import select_usable_test_rows
from voisin.workflows.ranking import Ranking, check_classification_table, rank_named_subsets, rank_subsets
from voisin.workflows.run_record import record_run
from voisin.workflows.study.formulas import select_by_joint_error, select_by_mean_error
from voisin.workflows.study.results import PatternResult, SelectedNetwork, Study, SubsetResult
from voisin.workflows.study.settings import StudySettings
from voisin.workflows.study.training_runs import SubsetTrainer, train_all_networks
from voisin.workflows.subset_scoring import RANKING_K

DEFAULT_SUBSET_COUNT = 5


def run_study_workflow(config: StudySettings, data: WorkflowInput, runtime: Runtime) -> Study:
    """Run the protocol, and record its settings and notices."""
    with record_run(data, {}, runtime.style) as record:
        study = run_protocol(data.table, data.test, config, runtime.executor, runtime.jobs)
    return replace(study, record=record)


def run_protocol(
    table: Table, test: Table | None, config: StudySettings, executor: Executor, jobs: int = 1
) -> Study:
    """Rank the subsets of `table`, train and select networks, and score them on the test set.

    The labels of `test` must start with the labels of `table`. If it is None, 20% of `table` is held out.
    """
    table = table.select_usable_rows().to_dense()
    if test is not None:
        test = test.to_dense()
    check_classification_table(table)
    if test is not None:
        # An unusable test table is rejected before the expensive steps.
        test, _ = select_usable_test_rows(test)
    table, findings = check_leakage(table, config.copies, jobs)
    overlap = None
    if test is None:
        split = split_holdout(table, config.seed)
        test, _ = select_usable_test_rows(table.take(split.test))
        table = table.take(split.train)
    else:
        overlap = TrainTestOverlap.from_tables(table, test, jobs)

    knn_settings = KNNSettings(min(RANKING_K, len(table)))
    knn_model = KNNModel.fit(knn_settings, table, jobs)
    sample_check = knn_model.encoder.create_sample_check()
    # Only a user's test set is checked. The unseen levels of rows held out above may each identify one
    # person, so they must not reach the report.
    knn_predictions = _predict_classes(knn_model, test, jobs, None if overlap is None else sample_check)
    sample_check.emit_notices()

    folds = _assign_folds(table, config)
    ranking = _rank_feature_subsets(table, config, executor)
    subset_tables = [table.select_features(subset.columns) for subset in ranking.subsets]
    trainers = [SubsetTrainer.from_table(config, subset_table, folds) for subset_table in subset_tables]
    subset_results, selected_networks = _train_and_select(trainers, ranking, table, test, executor, jobs)
    best_selection = selected_networks[config.select]

    assert table.target is not None
    subset_knn_model = KNNModel.fit(knn_settings, subset_tables[best_selection.subset_index], jobs)
    majority_predictions = np.full(len(test), np.bincount(table.target).argmax())
    baselines = {
        "knn": ConfusionMatrix.from_predictions(test, knn_predictions),
        "knn_same_columns": _compute_confusion_matrix(subset_knn_model, test, jobs),
        "majority": ConfusionMatrix.from_predictions(test, majority_predictions),
    }
    non_overlap_confusion = None
    if overlap is not None and not overlap.is_in_training.all():
        non_overlap_table = test.take(np.flatnonzero(~overlap.is_in_training))
        non_overlap_confusion = _compute_confusion_matrix(best_selection.network, non_overlap_table, jobs)
    return Study(
        config=config,
        training_table=table,
        test_table=test,
        folds=folds,
        ranking=ranking,
        subsets=subset_results,
        selected_networks=selected_networks,
        baselines=baselines,
        findings=findings,
        overlap=overlap,
        non_overlap_confusion=non_overlap_confusion,
    )


def _train_and_select(
    trainers: Sequence[SubsetTrainer],
    ranking: Ranking,
    table: Table,
    test: Table,
    executor: Executor,
    jobs: int,
) -> tuple[list[SubsetResult], dict[str, SelectedNetwork]]:
    """Train all networks, and return the result of each subset and the network that each rule selects.

    Each rule selects a pattern per subset, and then a subset. The "error" rule retrains its pattern on all of
    `table`. The "protocol" rule restores the network of one fold at its stop-learning epoch.
    """
    patterns_by_subset = [
        [PatternResult(fold_runs) for fold_runs in subset_runs]
        for subset_runs in train_all_networks(trainers, executor)
    ]
    protocol_patterns = [patterns[_select_by_protocol_rule(patterns)] for patterns in patterns_by_subset]
    error_patterns = [patterns[_select_by_error_rule(patterns)] for patterns in patterns_by_subset]
    protocol_subset_index = _select_by_protocol_rule(protocol_patterns)
    error_subset_index = _select_by_error_rule(error_patterns)

    retrain_task = partial(
        trainers[error_subset_index].retrain_network,
        error_patterns[error_subset_index].selected_run.pattern_index,
    )
    restore_tasks = [
        partial(trainer.restore_network, pattern.selected_run)
        for trainer, pattern in zip(trainers, protocol_patterns, strict=True)
    ]
    retrained_network, *restored_networks = executor.map(operator.call, [retrain_task, *restore_tasks])

    subset_results = []
    for subset_index, ranked_subset in enumerate(ranking.subsets):
        pattern = protocol_patterns[subset_index]
        network = restored_networks[subset_index]
        validation_mask = trainers[subset_index].folds == pattern.selected_run.fold_index
        matrices = _compute_split_matrices(network, table, test, validation_mask, jobs)
        subset_results.append(
            SubsetResult(ranked_subset, patterns_by_subset[subset_index], pattern, network, matrices)
        )

    def create_selection(index: int, patterns: Sequence[PatternResult], network: LVQModel) -> SelectedNetwork:
        test_confusion = _compute_confusion_matrix(network, test, jobs)
        return SelectedNetwork(
            index, ranking.subsets[index].columns, patterns[index], network, test_confusion
        )

    protocol_network = restored_networks[protocol_subset_index]
    selected_networks = {
        "error": create_selection(error_subset_index, error_patterns, retrained_network),
        "protocol": create_selection(protocol_subset_index, protocol_patterns, protocol_network),
    }
    return subset_results, selected_networks


def _assign_folds(table: Table, config: StudySettings) -> Vector[np.int32]:
    """Assign the rows to validation folds of equal size, and report the classes that are in none."""
    assert table.target is not None
    folds = assign_folds(table, config.folds, config.seed, equal_sizes=True)
    unvalidated_codes = np.setdiff1d(table.target, table.target[folds != NO_FOLD])
    if len(unvalidated_codes):
        notify(
            "classes_not_validated",
            "These classes have fewer rows than there are folds: {labels:list}. Their rows are in every "
            "training set and in no validation set.",
            labels=[table.labels[code] for code in unvalidated_codes],
        )
    return folds


def _rank_feature_subsets(table: Table, config: StudySettings, executor: Executor) -> Ranking:
    """Rank the subsets in `config.features`, or search for the best subsets if it is empty."""
    if config.features:
        subsets = config.resolve_feature_subsets([column.name for column in table.schema.features])
        return rank_named_subsets(table, subsets, executor)
    return rank_subsets(table, config.size, config.subsets or DEFAULT_SUBSET_COUNT, config.seed, executor)


def _select_by_error_rule(patterns: Sequence[PatternResult]) -> int:
    """Return the index of the pattern with the lowest mean validation error."""
    errors_by_pattern = [[run.errors for run in pattern.training_runs] for pattern in patterns]
    return select_by_mean_error(errors_by_pattern, [sum(pattern.prototype_counts) for pattern in patterns])


def _select_by_protocol_rule(patterns: Sequence[PatternResult]) -> int:
    """Return the index of the pattern whose selected run has the lowest joint error."""
    runs = [pattern.selected_run for pattern in patterns]
    return select_by_joint_error([run.errors for run in runs], [sum(run.prototype_counts) for run in runs])


def _compute_split_matrices(
    network: LVQModel, table: Table, test: Table, validation_mask: Vector[np.bool_], jobs: int
) -> dict[str, ConfusionMatrix]:
    """Compute the confusion matrices of `network` on TS, TTS, the test set and all rows."""

    def count_predictions(training_rows: Table) -> Matrix[np.int64]:
        # The test labels include the training labels, so they give all matrices the same shape.
        relabeled_rows = replace(training_rows, labels=test.labels)
        predictions = _predict_classes(network, training_rows, jobs)
        return ConfusionMatrix.from_predictions(relabeled_rows, predictions).matrix

    non_test_counts = count_predictions(table)
    validation_counts = count_predictions(table.take(np.flatnonzero(validation_mask)))
    test_confusion = _compute_confusion_matrix(network, test, jobs)
    return {
        "ts": ConfusionMatrix(non_test_counts - validation_counts),
        "tts": ConfusionMatrix(validation_counts),
        "test": test_confusion,
        "whole": ConfusionMatrix(non_test_counts + test_confusion.matrix),
    }


def _compute_confusion_matrix(model: Model, table: Table, jobs: int) -> ConfusionMatrix:
    return ConfusionMatrix.from_predictions(table, _predict_classes(model, table, jobs))


def _predict_classes(
    model: Model, table: Table, jobs: int, sample_check: SampleCheck | None = None
) -> Vector[np.int32]:
    return model.predict(model.encoder.transform(table, sample_check), jobs=jobs).values
