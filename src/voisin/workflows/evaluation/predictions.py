"""The held-out predictions from which an evaluation computes its metrics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from voisin.base.json_values import JsonObject
from voisin.base.notices import collect_notices
from voisin.calibration.decision import DecisionRule
from voisin.jit.arrays import Matrix, TargetVector, Vector
from voisin.leakage.overlap import TrainTestOverlap
from voisin.leakage.table_checks import LeakageFindings
from voisin.prediction.protocols import Model
from voisin.tables.table import Table

HoldOutMethod = Literal["folds", "loo", "test", "time"]


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """The predictions for the test rows of all splits, and summaries of the models that made them."""

    method: HoldOutMethod
    training_table: Table
    """The training rows: all rows for cross-validation, and the last fold's for rolling folds."""
    test_table: Table
    test_indices: Vector[np.intp]
    """The index of each test row in the input table that it came from."""
    predictions: TargetVector
    """The class code of each test row, or MISSING if the model abstains. For regression, the value."""
    probabilities_ppm: Matrix[np.int32]
    """Probabilities in parts per million, of shape (classes, test rows).

    They are rounded as in the output, so that equal votes tie in the AUC.
    """
    model_summaries: list[JsonObject]
    """The summary of each fitted model."""
    decisions: list[DecisionRule]
    """The decision rule of each fitted model, with its tuned threshold."""
    findings: LeakageFindings
    fit_full_model: Callable[[], Model]
    """A function that returns a model fitted on all of `training_table`."""
    folds: Vector[np.int32] | None = None
    """The fold index of each test row, or None for a single split."""
    overlap: TrainTestOverlap | None = None
    fit_fold: Callable[[int], Model] | None = None
    """A function that refits the model of a fold, given the fold index."""

    def iter_models(self, full_model: Model) -> Iterator[tuple[Model, Table]]:
        """Yield the model and test rows of each split. `full_model` is the result of `fit_full_model`."""
        if self.folds is None or self.fit_fold is None:
            yield full_model, self.test_table
            return
        for fold_index in range(len(self.model_summaries)):
            with collect_notices():
                model = self.fit_fold(fold_index)
            yield model, self.test_table.take(np.flatnonzero(self.folds == fold_index))
