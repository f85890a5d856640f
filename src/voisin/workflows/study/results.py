"""The results of a study: errors per network, pattern and subset."""

from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.json_values import JsonObject
from voisin.base.version import VERSION
from voisin.io.paths import get_basename
from voisin.jit.arrays import Vector
from voisin.leakage.overlap import TrainTestOverlap
from voisin.leakage.table_checks import LeakageFindings
from voisin.lvq.model import LVQModel
from voisin.model_selection.confusion import MIN_RELIABLE_TEST_ROWS, ConfusionMatrix
from voisin.tables.table import Table
from voisin.workflows.ranking import RankedSubset, Ranking
from voisin.workflows.run_record import RunRecord
from voisin.workflows.study.formulas import compute_mean_validation_error, select_by_std_dev
from voisin.workflows.study.settings import StudySettings
from voisin.workflows.study.training_runs import TrainingRun


class PatternResult(NamedTuple):
    """The training runs of one pattern on one feature subset."""

    training_runs: list[TrainingRun]
    """One run per fold."""

    @property
    def prototype_counts(self) -> list[int]:
        """The prototype count of each class, as the maximum over the folds.

        With grouped folds, a training set may have too few rows of a class for that count.
        """
        counts: list[int] = np.max([run.prototype_counts for run in self.training_runs], axis=0).tolist()
        return counts

    @property
    def selected_run(self) -> TrainingRun:
        """The run with the lowest standard deviation of its errors over the folds."""
        return self.training_runs[select_by_std_dev([run.errors for run in self.training_runs])]

    @property
    def mean_e_tts(self) -> float:
        """The mean validation error over the folds."""
        return compute_mean_validation_error([run.errors for run in self.training_runs])

    def to_dict(self) -> JsonObject:
        """Return the JSON values of the pattern and its runs. Pattern and fold numbers start at 1."""
        folds = [
            {
                "fold": run.fold_index + 1,
                "neurons": run.prototype_counts,
                "cycles": run.stop_epoch,
                **run.errors._asdict(),
            }
            for run in self.training_runs
        ]
        return {
            "pattern": self.training_runs[0].pattern_index + 1,
            "neurons": self.prototype_counts,
            "mean_e_tts": self.mean_e_tts,
            "selected": self.selected_run.fold_index + 1,
            "folds": folds,
        }


@dataclass(frozen=True, eq=False)
class SubsetResult:
    """The patterns of one feature subset, and the network that the protocol rule selects among them."""

    ranked_subset: RankedSubset
    patterns: list[PatternResult]
    selected_pattern: PatternResult
    network: LVQModel
    """The network of the selected run of `selected_pattern`, at its stop-learning epoch."""
    confusion_matrices: dict[str, ConfusionMatrix]
    """The confusion matrices of `network`, with the keys "ts", "tts", "test" and "whole"."""

    def to_dict(self) -> JsonObject:
        """Return the JSON values of the subset, its selected network and its patterns."""
        run = self.selected_pattern.selected_run
        return {
            **self.ranked_subset._asdict(),
            "pattern": run.pattern_index + 1,
            "fold": run.fold_index + 1,
            "cycles": run.stop_epoch,
            "prototypes": len(self.network.prototypes),
            "matrices": {
                name: confusion.to_dict("class_errors") | {"matrix": confusion.matrix.tolist()}
                for name, confusion in self.confusion_matrices.items()
            },
            "curves": {"e_tts": run.validation_errors.tolist(), "e_ts": run.training_errors.tolist()},
            "patterns": [pattern.to_dict() for pattern in self.patterns],
        }


class SelectedNetwork(NamedTuple):
    """The network that one selection rule selects among all subsets."""

    subset_index: int
    columns: tuple[str, ...]
    pattern: PatternResult
    network: LVQModel
    test_confusion: ConfusionMatrix

    def to_dict(self) -> JsonObject:
        """Return the JSON values of the selection and its test error."""
        return {
            "subset": self.subset_index + 1,
            "columns": self.columns,
            "pattern": self.pattern.selected_run.pattern_index + 1,
            "prototypes": len(self.network.prototypes),
            "test": self.test_confusion.to_dict("interval"),
        }


@dataclass(frozen=True, eq=False)
class Study:
    """The result of the `study` workflow."""

    config: StudySettings
    training_table: Table
    """The rows outside the test set."""
    test_table: Table
    """The test set, whose labels start with the labels of `training_table`."""
    folds: Vector[np.int32]
    ranking: Ranking
    subsets: list[SubsetResult]
    selected_networks: dict[str, SelectedNetwork]
    """The selected network of each rule, with the keys "error" and "protocol"."""
    baselines: dict[str, ConfusionMatrix]
    """The test confusion matrices of "knn" (on all features), "knn_same_columns" and "majority"."""
    findings: LeakageFindings
    overlap: TrainTestOverlap | None
    """The overlap with a user-supplied test set, or None if the study held out its test set."""
    non_overlap_confusion: ConfusionMatrix | None
    """The selected network's confusion matrix on the user's test rows that are not training rows."""
    record: RunRecord = field(default_factory=RunRecord)

    @property
    def has_user_test_set(self) -> bool:
        return self.overlap is not None

    @property
    def best_selection(self) -> SelectedNetwork:
        """The network selected by the rule `config.select`."""
        return self.selected_networks[self.config.select]

    @property
    def knn_comparison_message(self) -> str | None:
        """A sentence that says that the network has more test errors than 5-NN, or None if it does not."""
        network_confusion = self.best_selection.test_confusion
        baseline_name = min(("knn", "knn_same_columns"), key=lambda name: self.baselines[name].error_count)
        knn_confusion = self.baselines[baseline_name]
        if network_confusion.error_count <= knn_confusion.error_count:
            return None
        columns = "all columns" if baseline_name == "knn" else "the same columns"
        message = (
            f"The network is worse than 5-NN on {columns}, with an error of {network_confusion.error:.1f}% "
            f"against {knn_confusion.error:.1f}%"
        )
        if knn_confusion.error >= network_confusion.interval[0]:
            return f"{message}; the test set is too small for this difference to be conclusive."
        return f"{message}."

    @property
    def leakage_warnings(self) -> list[Diagnostic]:
        """The warnings that the test error may be optimistic or imprecise."""
        warnings = list(self.findings.leakage_warnings)
        if self._overlap_message is not None and self.chance_overlap_message is None:
            warnings.insert(0, self._overlap_message)
        if len(self.test_table) < MIN_RELIABLE_TEST_ROWS:
            small_test_warning = Diagnostic(
                "small_test_set",
                "The test set has only {row_count:count:row}, so the test error is imprecise. Use its "
                "confidence interval.",
                row_count=len(self.test_table),
            )
            warnings.append(small_test_warning)
        return warnings

    @property
    def chance_overlap_message(self) -> str | None:
        """The message on test rows that are also training rows, if chance explains the overlap."""
        if self.overlap is not None and self.overlap.is_by_chance and self._overlap_message is not None:
            return str(self._overlap_message)
        return None

    @property
    def _overlap_message(self) -> Diagnostic | None:
        """The message on test rows that are also training rows, or None if there are none."""
        if self.overlap is None:
            return None
        confusion = self.non_overlap_confusion
        error = None if confusion is None else confusion.error
        return self.overlap.create_diagnostic(Diagnostic("error", "the error is {value:.1f}%", value=error))

    @property
    def settings(self) -> JsonObject:
        """The study settings and the read options, with `features` resolved to column names."""
        settings = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in asdict(self.config).items()
        }
        settings["features"] = (
            [subset.columns for subset in self.ranking.subsets] if self.config.features else []
        )
        return settings | dict(self.record.settings)

    @property
    def json_values(self) -> JsonObject:
        """The JSON values that docs/study.md lists."""
        training_table = self.training_table
        assert training_table.target is not None
        target = training_table.schema.target
        labels = self.test_table.labels
        settings = self.settings
        training_file = training_table.source
        if training_file:
            training_file = get_basename(training_file)
        test_file = None
        if self.has_user_test_set and self.test_table.source:
            test_file = get_basename(self.test_table.source)
        return {
            "cautions": self.record.format_messages(self.leakage_warnings),
            **self.findings.to_dict(),
            "voisin": VERSION,
            "training": training_file,
            "test_file": test_file,
            "target": None if target is None else target.name,
            "labels": labels,
            "class_rows": np.bincount(training_table.target, minlength=len(labels)).tolist(),
            "grouped": training_table.groups is not None and training_table.group_kind == "user",
            "seed": settings["seed"],
            "settings": settings,
            "notices": self.record.notices,
            "best": {"subset": self.best_selection.subset_index + 1, "columns": self.best_selection.columns},
            "test": self.best_selection.test_confusion.to_dict("interval"),
            "choices": {rule: selection.to_dict() for rule, selection in self.selected_networks.items()},
            "seen": self._summarize_overlap(),
            "baselines": {name: confusion.to_dict("interval") for name, confusion in self.baselines.items()},
            "tts_rows": [int(np.count_nonzero(self.folds == index)) for index in range(self.config.folds)],
            "ranking": {name: value for name, value in self.ranking._asdict().items() if name != "subsets"},
            "subsets": [subset.to_dict() for subset in self.subsets],
        }

    def _summarize_overlap(self) -> JsonObject | None:
        """Return the number of test rows that are also training rows, and the error on the other rows."""
        if self.overlap is None:
            return None
        confusion = self.non_overlap_confusion
        return {
            "rows": int(self.overlap.is_in_training.sum()),
            "without": None if confusion is None else confusion.to_dict("interval"),
        }
