"""Held-out predictions of training rows, for threshold tuning, conformal calibration and novelty scores."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from voisin.base.errors import InputError
from voisin.base.notices import collect_notices, notify
from voisin.calibration.conformal import ConformalCalibration
from voisin.calibration.decision import DecisionRule
from voisin.calibration.threshold import estimate_rates, find_best_threshold
from voisin.calibration.training_spec import TrainingSpec
from voisin.encoding.encoder import Encoder
from voisin.families import create_refit_function, estimate_uncertainty
from voisin.jit.arrays import Vector
from voisin.knn.model import KNNModel
from voisin.knn.uncertainty import estimate_knn_uncertainty
from voisin.leakage.table_checks import check_leakage
from voisin.model_selection.refitting import refit_and_estimate_uncertainty
from voisin.model_selection.sampler import Sampler
from voisin.prediction.protocols import Model, UncertaintyEstimate
from voisin.tables.table import Table

if TYPE_CHECKING:
    from voisin.lvq.model import LVQModel

_NOVELTY_ROW_COUNT = 2000
_CONFORMAL_ROW_COUNT = 4000
_THRESHOLD_ROW_COUNT = 20_000
# The limit on rows × classes, which bounds the memory for probabilities.
_MAX_PROBABILITY_COUNT = 1 << 23


class _HeldOutSample(NamedTuple):
    """A sample of the training rows, with their held-out predictions."""

    table: Table
    estimate: UncertaintyEstimate
    sampling_weights: Vector[np.float64]
    """The inverse sampling rate of each row. A rare class is sampled at a higher rate."""

    @classmethod
    def from_rows(
        cls, sampler: Sampler, row_indices: Vector[np.intp], estimate: UncertaintyEstimate
    ) -> "_HeldOutSample":
        """Create the sample of `sampler.table` at `row_indices`, whose predictions are in `estimate`."""
        strata = sampler.strata[row_indices]
        sampling_weights = np.bincount(sampler.strata)[strata] / np.bincount(strata)[strata]
        return cls(sampler.table.take(row_indices), estimate, sampling_weights)

    def fit_conformal(self) -> ConformalCalibration:
        """Fit a conformal calibration to this sample."""
        assert self.table.target is not None
        return ConformalCalibration.fit(self.estimate, self.table.target, self.table.groups)


def calibrate_conformal(model: Model, training_spec: TrainingSpec | None, jobs: int) -> ConformalCalibration:
    """Fit a conformal calibration for `model`, which must be plain k-NN if `training_spec` is None.

    If there are too few rows to hold any out, return an empty calibration, which supports no level.
    """
    sample = _predict_held_out(model, training_spec, _CONFORMAL_ROW_COUNT, jobs)
    return ConformalCalibration(np.empty(0), units=0) if sample is None else sample.fit_conformal()


def choose_threshold(
    model: Model, training_spec: TrainingSpec | None, decision: DecisionRule, jobs: int
) -> tuple[DecisionRule, ConformalCalibration]:
    """Return `decision` with a threshold tuned on held-out rows, and their conformal calibration."""
    sample = _predict_held_out(model, training_spec, _THRESHOLD_ROW_COUNT, jobs)
    positive_code = decision.get_positive_code(model.labels)
    positive_mask = np.asarray([] if sample is None else sample.table.target) == positive_code
    if sample is None or positive_mask.all() or not positive_mask.any():
        raise InputError(
            "too_few_rows_for_threshold",
            "`threshold='auto'` requires held-out rows of {positive:quoted} and of another class, but there "
            "are too few. Set `threshold` to a number.",
            positive=decision.positive,
        )
    assert sample.estimate.prediction.probabilities is not None
    probabilities = sample.estimate.prediction.probabilities[:, positive_code]
    weights = sample.sampling_weights
    if sample.table.weights is not None:
        weights = weights * sample.table.weights
    threshold = find_best_threshold(positive_mask, probabilities, weights, decision.cost)
    recall, false_positive_rate = estimate_rates(positive_mask, probabilities, weights, decision.cost)
    notify(
        "threshold_chosen",
        "Chose the threshold for {positive:quoted} with the {objective} on {row_count:count:held-out row}, "
        "{positive_count:,} of that class. At threshold {threshold:g}, recall is {recall:percent} and the "
        "false positive rate is {false_positive_rate:percent}, as estimated for new rows.",
        positive=decision.positive,
        objective="best balanced accuracy" if decision.cost is None else "lowest cost",
        row_count=len(positive_mask),
        positive_count=int(positive_mask.sum()),
        threshold=threshold,
        recall=recall,
        false_positive_rate=false_positive_rate,
    )
    return replace(decision, tuned_threshold=threshold), sample.fit_conformal()


def compute_training_distances(model: Model, jobs: int) -> Vector[np.float64]:
    """Return the neighbor distances of training rows in ascending order. For k-NN they are leave-one-out."""
    # The family is tested by name, so that a k-NN model does not import LVQ.
    if model.family == "lvq":
        distances = cast("LVQModel", model).training_distances
        if not len(distances):
            raise InputError(
                "no_training_distances",
                "This model is from Voisin 0.1, and lacks the training distances that novelty scores "
                "require. Fit it again.",
            )
        return distances
    sample = _predict_held_out(model, None, _NOVELTY_ROW_COUNT, jobs, is_stratified=False)
    if sample is None:
        raise InputError(
            "too_few_rows_for_novelty",
            "A novelty score compares a row with leave-one-out distances of the training rows, but there are "
            "too few training rows to leave one out.",
        )
    return np.sort(sample.estimate.neighbor_distances)


def _predict_held_out(
    model: Model,
    training_spec: TrainingSpec | None,
    max_row_count: int,
    jobs: int,
    *,
    is_stratified: bool = True,
) -> _HeldOutSample | None:
    """Predict about `max_row_count` training rows by refitting from `training_spec`, or by leave-one-out.

    Return None if there are too few rows or groups. `is_stratified` applies only to leave-one-out.
    """
    max_row_count = min(max_row_count, _MAX_PROBABILITY_COUNT // max(1, len(model.labels)))
    if training_spec is not None:
        return _predict_by_refitting(model, training_spec, max_row_count, jobs)
    assert isinstance(model, KNNModel)
    return _predict_leave_one_out(model, max_row_count, jobs, is_stratified=is_stratified)


def _predict_leave_one_out(
    model: KNNModel, max_row_count: int, jobs: int, *, is_stratified: bool
) -> _HeldOutSample | None:
    """Predict each sampled row without its group. Return None if fewer than k neighbors would remain."""
    # Tuning has already grouped the duplicates.
    is_leakage_checked = model.settings.needs_scoring
    table = replace(model.get_training_table(), is_leakage_checked=is_leakage_checked)
    table = _group_duplicates(table, model.settings.copies, jobs)
    grouped_model = model.regroup(table.groups)
    if grouped_model.max_leave_one_out_k < model.settings.k:
        return None
    encoded_rows = model.training_rows.encoded_rows
    sampler = Sampler(table, model.encoder, encoded_rows, seed=0)
    order = sampler.draw_rows(len(table))
    if is_stratified:
        row_indices = sampler.select_first_rows(order, sampler.count_calibration_rows(max_row_count))
    else:
        row_indices = order[:max_row_count]
    estimate = estimate_knn_uncertainty(grouped_model, encoded_rows.take(row_indices), jobs, row_indices)
    return _HeldOutSample.from_rows(sampler, row_indices, estimate)


def _predict_by_refitting(
    model: Model, training_spec: TrainingSpec, max_row_count: int, jobs: int
) -> _HeldOutSample | None:
    """Predict sampled rows by cross-validation. Return None if a fold cannot be fitted."""
    table = _group_duplicates(replace(training_spec.table, metadata=None), training_spec.duplicate_mode, jobs)
    encoder = Encoder.fit(table, jobs=jobs)
    sampler = Sampler(table, encoder, encoder.transform(table), seed=0)
    refit_model = create_refit_function(training_spec.settings, model, table)

    def estimate_fold(training: Table, test: Table, fold_jobs: int) -> UncertaintyEstimate:
        fold_model = refit_model(training, fold_jobs)
        return estimate_uncertainty(fold_model, fold_model.encoder.transform(test), fold_jobs)

    try:
        row_indices, estimate = refit_and_estimate_uncertainty(sampler, estimate_fold, max_row_count, jobs)
    except InputError:
        # The same settings were valid for the full table, so a fold must have too few rows.
        return None
    return _HeldOutSample.from_rows(sampler, row_indices, estimate)


def _group_duplicates(table: Table, duplicate_mode: str, jobs: int) -> Table:
    """Return the usable rows of `table` with duplicates and runs as groups, without issuing notices."""
    if table.is_leakage_checked:
        return table
    with collect_notices():
        grouped_table, _ = check_leakage(table.select_usable_rows(), duplicate_mode, jobs)
    return grouped_table
