"""The task of one fold: fit on its training rows and predict its test rows. Any executor can run it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voisin.base.json_values import JsonObject
from voisin.base.threads import make_slices
from voisin.calibration.decision import DecisionRule
from voisin.calibration.predictor import CalibratedPredictor
from voisin.calibration.training_spec import TrainingSpec
from voisin.families import ModelSettings
from voisin.jit.arrays import Matrix, TargetVector
from voisin.knn.leave_one_out import vote_leave_one_out
from voisin.knn.model import KNNModel
from voisin.knn.settings import KNNSettings
from voisin.prediction.output import PROBABILITY_DECIMALS, round_probabilities
from voisin.prediction.protocols import Prediction
from voisin.tables.table import Table

_PROBABILITIES_PER_BATCH = 1 << 23


class FoldPredictions(NamedTuple):
    """The predictions of one model for its test rows, as `HeldOutPredictions` describes them."""

    predictions: TargetVector
    probabilities_ppm: Matrix[np.int32]
    summary: JsonObject
    decision: DecisionRule
    """The decision rule, with its tuned threshold."""


def fit_and_predict(
    settings: ModelSettings,
    decision: DecisionRule,
    training: Table,
    test: Table,
    *,
    jobs: int,
    should_check_sample: bool,
) -> FoldPredictions:
    """Fit on `training` and predict `test`.

    With `should_check_sample`, report unseen levels and out-of-range values in `test`.
    """
    predictor = CalibratedPredictor.fit(TrainingSpec(settings, training), decision, jobs)
    return predict_test_rows(predictor, test, jobs, should_check_sample=should_check_sample)


def predict_test_rows(
    predictor: CalibratedPredictor, test: Table, jobs: int, *, should_check_sample: bool
) -> FoldPredictions:
    """Predict `test` with a fitted model."""
    model = predictor.model
    sample_check = model.encoder.create_sample_check()
    queries = model.encoder.transform(test, sample_check if should_check_sample else None)
    sample_check.emit_notices()

    def predict_batch(batch: slice) -> Prediction:
        return model.predict(queries.take(batch), probabilities=bool(model.labels), jobs=jobs)

    return _predict_in_batches(predict_batch, predictor, test)


def predict_by_leave_one_out(
    settings: KNNSettings, decision: DecisionRule, training: Table, test: Table, *, jobs: int
) -> FoldPredictions:
    """Predict each row from all rows outside its group, by one search. `test` has the rows of `training`."""
    model = KNNModel.fit(settings, training, jobs)
    row_indices = np.arange(len(test))

    def predict_batch(batch: slice) -> Prediction:
        return vote_leave_one_out(
            model, row_indices=row_indices[batch], probabilities=bool(model.labels), jobs=jobs
        )

    return _predict_in_batches(predict_batch, CalibratedPredictor(model, decision), test)


def _predict_in_batches(
    predict_batch: Callable[[slice], Prediction], predictor: CalibratedPredictor, test: Table
) -> FoldPredictions:
    """Predict in batches, to bound the memory of float probabilities for thousands of classes."""
    labels = predictor.model.labels
    predictions = np.empty_like(test.target)
    probabilities_ppm = np.zeros((len(test.labels), len(test)), np.int32)
    for batch in make_slices(len(test), _PROBABILITIES_PER_BATCH // max(1, len(labels))):
        prediction = predict_batch(batch)
        predictions[batch] = predictor.decision.apply(prediction, labels)
        if prediction.probabilities is not None:
            nonzero_indices = np.flatnonzero(prediction.probabilities > 0)
            row_offsets, classes = np.divmod(nonzero_indices, len(labels))
            probabilities = round_probabilities(prediction.probabilities.ravel()[nonzero_indices])
            probabilities_ppm[classes, batch.start + row_offsets] = np.rint(
                probabilities * 10**PROBABILITY_DECIMALS
            )
    return FoldPredictions(predictions, probabilities_ppm, predictor.summarize(), predictor.decision)
