"""The training runs of a study: one network per feature subset, pattern and fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from voisin.base.progress import track_progress
from voisin.base.threads import Executor
from voisin.jit.arrays import Matrix, Vector
from voisin.lvq.model import LVQModel
from voisin.lvq.settings import LVQSettings
from voisin.lvq.training.fitting import train_network
from voisin.lvq.training.initialization import compute_max_prototypes
from voisin.lvq.training.trainer import Trainer
from voisin.lvq.training.training_set import EvaluationSet, TrainingSet
from voisin.model_selection.confusion import compute_error_percent
from voisin.model_selection.splitters import NO_FOLD
from voisin.tables.table import Table
from voisin.workflows.study.formulas import NetworkErrors, compute_prototype_counts
from voisin.workflows.study.settings import StudySettings
from voisin.workflows.study.stopping import find_stop_epoch

# The fixed cost of a training step, in units of one prototype distance. It weights the progress bar.
_STEP_OVERHEAD = 40


class TrainingRun(NamedTuple):
    """The errors of one trained network. Training is deterministic, so the weights are not stored."""

    pattern_index: int
    fold_index: int
    prototype_counts: list[int]
    stop_epoch: int
    errors: NetworkErrors
    validation_errors: Vector[np.float64]
    """E(TTS) after each epoch."""
    training_errors: Vector[np.float64]
    """E(TS) after each epoch."""


class _TrainingTask(NamedTuple):
    """The indices that identify one training run."""

    pattern_index: int
    subset_index: int
    fold_index: int


@dataclass(frozen=True, eq=False)
class SubsetTrainer:
    """The data that all training runs of one feature subset share. It contains no test row."""

    config: StudySettings
    training_set: TrainingSet
    folds: Vector[np.int32]
    row_counts: Matrix[np.int64]
    """Row counts of shape (folds + 1, classes). The last entry is for the rows in no validation set."""
    evaluation_set: EvaluationSet

    @classmethod
    def from_table(cls, config: StudySettings, table: Table, folds: Vector[np.int32]) -> "SubsetTrainer":
        """Encode `table`, and bin its rows by fold and class, so that training counts the errors per bin."""
        training_set = TrainingSet.from_table(table)
        class_count = len(table.labels)
        fold_indices = np.where(folds == NO_FOLD, config.folds, folds).astype(np.int64)
        bin_indices = fold_indices * class_count + training_set.classes
        bin_count = (config.folds + 1) * class_count
        row_counts = np.bincount(bin_indices, minlength=bin_count).reshape(config.folds + 1, class_count)
        evaluation_set = training_set.build_evaluation_set(bin_indices, bin_count)
        return cls(config, training_set, folds, row_counts, evaluation_set)

    def count_prototypes(self, pattern_index: int, fold_index: int | None = None) -> Vector[np.int64]:
        """Return a pattern's prototype count per class, limited by the class's number of training rows.

        The training rows are those of fold `fold_index`, or all rows if it is None.
        """
        class_counts = self.row_counts.sum(axis=0)
        training_counts = class_counts if fold_index is None else class_counts - self.row_counts[fold_index]
        prototype_counts: Vector[np.int64] = np.minimum(
            compute_prototype_counts(pattern_index + 1, class_counts), compute_max_prototypes(training_counts)
        )
        return prototype_counts

    def create_settings(self, pattern_index: int, fold_index: int | None = None) -> LVQSettings:
        """Create the settings of one run, with a seed derived from the study's seed, pattern and fold."""
        config = self.config
        counts = self.count_prototypes(pattern_index, fold_index).tolist()
        counts_by_label = {
            label: count for label, count in zip(self.training_set.labels, counts, strict=True) if count
        }
        entropy = [config.seed, pattern_index, config.folds if fold_index is None else fold_index]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        return LVQSettings(
            config.algorithm,
            counts_by_label,
            epochs=config.epochs,
            learning_rate=config.learning_rate,
            seed=seed,
        )

    def train_fold(self, pattern_index: int, fold_index: int) -> TrainingRun:
        """Train one network for all epochs, and return its error curves and its stop-learning epoch."""
        trainer = self._create_trainer(pattern_index, fold_index).train_until(self.config.epochs)
        # The shape is (epochs, folds + 1, classes).
        error_counts = trainer.epoch_errors.astype(np.int64).reshape(-1, *self.row_counts.shape)
        validation_error_counts = error_counts[:, fold_index].sum(axis=1)
        validation_row_count = self.row_counts[fold_index].sum()
        validation_errors = compute_error_percent(validation_error_counts, validation_row_count)
        training_errors = compute_error_percent(
            error_counts.sum(axis=(1, 2)) - validation_error_counts,
            self.row_counts.sum() - validation_row_count,
        )
        stop_epoch = find_stop_epoch(validation_errors, training_errors)
        return TrainingRun(
            pattern_index=pattern_index,
            fold_index=fold_index,
            prototype_counts=self.count_prototypes(pattern_index, fold_index).tolist(),
            stop_epoch=stop_epoch,
            errors=NetworkErrors.from_error_counts(error_counts[stop_epoch - 1], self.row_counts, fold_index),
            validation_errors=validation_errors,
            training_errors=training_errors,
        )

    def restore_network(self, run: TrainingRun) -> LVQModel:
        """Repeat `run` up to its stop-learning epoch, and return the network."""
        trainer = self._create_trainer(run.pattern_index, run.fold_index)
        return trainer.train_until(run.stop_epoch).build_model(run.training_errors / 100)

    def retrain_network(self, pattern_index: int) -> LVQModel:
        """Train a network of pattern `pattern_index` on the rows of all folds."""
        return train_network(self.create_settings(pattern_index), self.training_set)

    def _create_trainer(self, pattern_index: int, fold_index: int) -> Trainer:
        """Create the trainer of a pattern on the rows outside fold `fold_index`."""
        training_indices = np.flatnonzero(self.folds != fold_index)
        training_set = self.training_set.fit_class_profiles(training_indices)
        settings = self.create_settings(pattern_index, fold_index)
        prototype_counts = self.count_prototypes(pattern_index, fold_index)
        return Trainer(settings, training_set, training_indices, prototype_counts, self.evaluation_set)


def train_all_networks(
    trainers: Sequence[SubsetTrainer], executor: Executor
) -> list[list[list[TrainingRun]]]:
    """Train every network of the study, and return the runs indexed by subset, pattern and fold."""
    config = trainers[0].config
    # The largest patterns run first, which balances the load and rejects an oversized pattern immediately.
    task_indices = product(reversed(range(config.patterns)), range(len(trainers)), range(config.folds))
    tasks = [_TrainingTask(*indices) for indices in task_indices]
    costs = [_STEP_OVERHEAD + int(trainers[0].count_prototypes(task.pattern_index).sum()) for task in tasks]
    runs: list[list[list[TrainingRun]]] = [[[] for _ in range(config.patterns)] for _ in trainers]
    with track_progress(f"Training {len(tasks):,} networks", sum(costs)) as advance:
        results = executor.map(partial(_run_task, trainers), tasks)
        for run, task, cost in zip(results, tasks, costs, strict=True):
            runs[task.subset_index][task.pattern_index].append(run)
            advance(cost)
    return runs


def _run_task(trainers: Sequence[SubsetTrainer], task: _TrainingTask) -> TrainingRun:
    return trainers[task.subset_index].train_fold(task.pattern_index, task.fold_index)
