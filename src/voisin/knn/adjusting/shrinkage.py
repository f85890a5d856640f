"""Shrinkage calibration for tables with few rows per column, whose leave-one-out scores are optimistic.

On such tables, feature selection and feature weights overfit. All tuning is therefore repeated in a
cross-validation, whose held-out predictions determine the shrinkage toward the base rates or the mean.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from voisin.additive.model import AdditiveModel
from voisin.jit.arrays import Matrix, Vector
from voisin.knn.adjusting.held_out import compute_mean_and_std, compute_row_weights
from voisin.knn.adjusting.regression import fit_least_squares_slope
from voisin.knn.adjustment import (
    MIN_PROBABILITY,
    Adjustment,
    ClassificationAdjustment,
    KrigedClassificationAdjustment,
    RegressionAdjustment,
)
from voisin.knn.model import KNNModel
from voisin.knn.uncertainty import estimate_knn_uncertainty
from voisin.model_selection.refitting import refit_and_estimate_uncertainty
from voisin.model_selection.sampler import Sampler
from voisin.prediction.logistic import fit_stacking_weights
from voisin.prediction.protocols import UncertaintyEstimate
from voisin.search.metrics import LEARNED_METRIC
from voisin.tables.table import Table

_MIN_ROWS = 24
# Shrinkage is required below these ratios of rows to columns. Feature selection overfits at a higher ratio.
_MIN_ROWS_PER_COLUMN = 2
_MIN_ROWS_PER_COLUMN_WITH_SELECTION = 10


def needs_shrinkage(model: KNNModel, table: Table) -> bool:
    """Return whether `model` has few enough rows per feature of `table` to overfit, but enough to refit."""
    settings = model.settings
    row_count = len(model.training_rows)
    column_count = len(table.schema.features)
    if settings.keep and settings.keep < column_count:
        min_rows_per_column = _MIN_ROWS_PER_COLUMN_WITH_SELECTION
    elif settings.tune or settings.metric == LEARNED_METRIC:
        min_rows_per_column = _MIN_ROWS_PER_COLUMN
    else:
        return False
    if row_count >= column_count * min_rows_per_column:
        return False
    return model.max_leave_one_out_k >= max(_MIN_ROWS, 0.9 * row_count, 2 * (settings.fixed_k or 0))


def apply_shrinkage(
    model: KNNModel, sampler: Sampler, fit_model: Callable[[Table, int], KNNModel], jobs: int
) -> KNNModel:
    """Return `model` with its adjustment shrunk by a factor that is fitted by cross-validating `fit_model`.

    `sampler.table` must have every column that `fit_model` may select.
    """

    def predict_fold(training_table: Table, test_table: Table, fold_jobs: int) -> UncertaintyEstimate:
        fold_model = fit_model(training_table, fold_jobs)
        return estimate_knn_uncertainty(fold_model, fold_model.encoder.transform(test_table), fold_jobs)

    row_indices, estimate = refit_and_estimate_uncertainty(
        sampler, predict_fold, len(model.training_rows), jobs
    )
    is_scorable = sampler.is_scorable[row_indices]
    row_indices = row_indices[is_scorable]
    target = sampler.target[row_indices]
    weights = compute_row_weights(model, sampler, row_indices)
    values, probabilities = estimate.prediction
    if model.labels:
        assert probabilities is not None
        adjustment = _shrink_classification(model, probabilities[is_scorable], target, weights)
    else:
        adjustment = _shrink_regression(model, values[is_scorable], target, weights)
    return replace(model, adjustment=adjustment)


def _shrink_classification(
    model: KNNModel,
    probabilities: Matrix[np.float64],
    true_classes: Vector[np.int32],
    weights: Vector[np.float64],
) -> Adjustment:
    """Shrink the scores toward the log base rates by the logistic slope of the held-out `probabilities`."""
    adjustment = model.adjustment
    assert isinstance(adjustment, ClassificationAdjustment | KrigedClassificationAdjustment)
    log_base_rates = np.log(adjustment.base_rates)
    log_lifts = np.log(probabilities + MIN_PROBABILITY) - log_base_rates
    features = np.array([np.broadcast_to(log_base_rates, probabilities.shape).T, log_lifts.T])
    slope = min(1.0, float(fit_stacking_weights(features, true_classes, weights).coefficients[1]))
    return adjustment.shrink(slope)


def _shrink_regression(
    model: KNNModel, predictions: Vector[np.float64], target: Vector[np.float64], weights: Vector[np.float64]
) -> Adjustment:
    """Shrink the model toward the mean by the slope of `target` on the held-out `predictions`."""
    mean, std = compute_mean_and_std(target, weights)
    slope = fit_least_squares_slope((target - mean) / std, (predictions - mean) / std, weights, max_slope=1)
    adjustment = model.adjustment
    if adjustment is None:
        constant_model = AdditiveModel.from_intercept(np.array([mean]))
        adjustment = RegressionAdjustment(constant_model, 0.0, model.training_rows.target - mean)
    assert isinstance(adjustment, RegressionAdjustment)
    additive = adjustment.additive.scale_terms(slope, mean + slope * (adjustment.additive.intercept - mean))
    shrinkage = round(1 - slope * (1 - adjustment.shrinkage), 4)
    return RegressionAdjustment(additive, shrinkage, adjustment.residuals)
