"""A model combined with its decision rule, conformal calibration and novelty scores."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.calibration.conformal import ConformalCalibration, check_level
from voisin.calibration.decision import DecisionRule
from voisin.calibration.training_spec import TrainingSpec
from voisin.encoding.rows import EncodedRows
from voisin.families import ModelSettings, estimate_uncertainty, fit_model
from voisin.jit.arrays import Matrix, TargetVector, Vector
from voisin.prediction.output import PredictionResult
from voisin.prediction.protocols import Model, Prediction, Predictor, UncertaintyEstimate
from voisin.prediction.target_sign import clip_to_sign
from voisin.tables.levels import MISSING

if TYPE_CHECKING:
    from voisin.knn.model import KNNModel


class PredictionOptions(NamedTuple):
    """The outputs to return in addition to the predictions."""

    return_probabilities: bool = False
    level: float | None = None
    """The coverage of prediction intervals or prediction sets, or None for neither."""
    return_novelty: bool = False


@dataclass(eq=False)
class CalibratedPredictor:
    """A model with a decision rule, prediction intervals or sets, and novelty scores.

    Conformal prediction and novelty scores are calibrated on first use, so that they do not slow down `fit`.
    """

    model: Predictor
    decision: DecisionRule = field(default_factory=DecisionRule)
    conformal: ConformalCalibration | None = None
    training_spec: TrainingSpec | None = None
    """The inputs for refitting, if `model` does not support leave-one-out prediction."""
    _training_distances: Vector[np.float64] | None = field(default=None, init=False)

    @classmethod
    def fit(cls, training_spec: TrainingSpec, decision: DecisionRule, jobs: int) -> "CalibratedPredictor":
        """Fit a model from `training_spec`, and tune the threshold of `decision` if it is "auto"."""
        decision.validate(training_spec.table.labels)
        model = fit_model(training_spec.settings, training_spec.table, jobs)
        predictor = cls(
            model, decision, training_spec=None if model.supports_leave_one_out else training_spec
        )
        predictor._tune_threshold(jobs)
        return predictor

    def reconfigure(
        self, model: Predictor, decision: DecisionRule, settings: ModelSettings | None, jobs: int
    ) -> "CalibratedPredictor":
        """Return a predictor with a new `decision`, or with a `model` whose changed settings need no refit.

        `settings` are those of the new `model`. None means that the model is unchanged, so its calibration
        remains valid.
        """
        if settings is None:
            tuned_decision = replace(decision, tuned_threshold=self.decision.tuned_threshold)
            # The tuned threshold remains valid if at most `min_confidence` has changed.
            is_threshold_valid = (
                replace(tuned_decision, min_confidence=self.decision.min_confidence) == self.decision
            )
            predictor = replace(self, decision=tuned_decision if is_threshold_valid else decision)
        else:
            training_spec = self.training_spec
            if training_spec is not None:
                training_spec = training_spec._replace(settings=settings)
            predictor = CalibratedPredictor(model, decision, training_spec=training_spec)
        decision.validate(model.labels)
        if predictor.training_spec is not None or (isinstance(model, Model) and model.supports_leave_one_out):
            predictor._tune_threshold(jobs)
        predictor.validate_options(PredictionOptions(), jobs)
        return predictor

    def _tune_threshold(self, jobs: int) -> None:
        """Tune a pending threshold on held-out rows, and keep the conformal calibration of those rows."""
        if self.decision.is_threshold_pending:
            from voisin.calibration.held_out import choose_threshold

            self.decision, self.conformal = choose_threshold(
                self.local_model, self.training_spec, self.decision, jobs
            )

    @cached_property
    def local_model(self) -> Model:
        """The model, which must be on this machine. A distributed model raises `InputError`."""
        if not isinstance(self.model, Model):
            raise InputError(
                "requires_local_model",
                "A model on a cluster supports only prediction. For this operation, fit it on one machine.",
            )
        return self.model

    def validate_options(self, options: PredictionOptions, jobs: int) -> None:
        """Calibrate for `options`, so that unsupported ones raise `InputError` before any prediction."""
        self.decision.validate(self.model.labels, options.return_probabilities)
        if self.decision.is_threshold_pending:
            raise InputError(
                "threshold_requires_training_rows",
                "`threshold='auto'` requires the training rows. Set it when fitting, or set `threshold` to a "
                "number."
                if self.decision.cost is None
                else "`cost` requires the training rows. Set it when fitting, or set `threshold` to a "
                "number.",
                parameter="threshold" if self.decision.cost is None else "cost",
            )
        if options.level is not None:
            check_level(options.level)
            conformal = self._get_conformal(jobs)
            conformal.compute_score_threshold(options.level)
            if self.model.labels:
                conformal.warn_uncovered_classes(options.level, self.model.labels)
        if options.return_novelty:
            self._get_training_distances(jobs)

    def predict(
        self,
        queries: EncodedRows,
        options: PredictionOptions,
        jobs: int,
        cached_prediction: Prediction | None = None,
    ) -> PredictionResult:
        """Predict `queries` under the decision rule, with the additional outputs in `options`.

        `cached_prediction` is the model's prediction for `queries` with probabilities, if already computed.
        """
        prediction = cached_prediction
        estimate = None
        if options.level is not None or options.return_novelty:
            estimate = estimate_uncertainty(self.local_model, queries, jobs)
            if prediction is None:
                prediction = estimate.prediction
        if prediction is None:
            needs_probabilities = options.return_probabilities or self.decision.needs_probabilities
            prediction = self.model.predict(queries, probabilities=needs_probabilities, jobs=jobs)
        values = self.decision.apply(prediction, self.model.labels)

        regions = None
        if estimate is not None and options.level is not None:
            regions = self._predict_regions(estimate, options.level, prediction, values, jobs)
        novelty_scores = None
        if estimate is not None and options.return_novelty:
            training_distances = self._get_training_distances(jobs)
            ranks = training_distances.searchsorted(estimate.neighbor_distances * (1 - 1e-9))
            novelty_scores = ranks / len(training_distances)
        probabilities = prediction.probabilities if options.return_probabilities else None
        return PredictionResult(values, probabilities, regions, novelty_scores)

    def _predict_regions(
        self,
        estimate: UncertaintyEstimate,
        level: float,
        prediction: Prediction,
        values: TargetVector,
        jobs: int,
    ) -> Matrix[np.float64] | Matrix[np.bool_]:
        """Return the prediction intervals, clipped to the target's sign, or the prediction sets at `level`.

        A set always includes the class in `values`, or the class in `prediction` where the rule abstains.
        """
        conformal = self._get_conformal(jobs)
        if not self.model.labels:
            intervals = conformal.predict_intervals(estimate, level)
            return clip_to_sign(intervals, cast("KNNModel", self.model).target_sign)
        prediction_sets = conformal.predict_sets(estimate, level)
        class_codes = np.where(values == MISSING, prediction.values, values)
        prediction_sets[np.arange(len(values)), class_codes] = True
        return prediction_sets

    def release_training_data(self, jobs: int) -> "CalibratedPredictor":
        """Return an equivalent predictor without the training table, calibrating first if necessary."""
        if self.training_spec is None:
            return self
        return replace(self, conformal=self._get_conformal(jobs), training_spec=None)

    def summarize(self) -> JsonObject:
        """Return the model's summary, with the decision rule under "decision" unless it is the default."""
        summary = self.local_model.summarize()
        decision_state = self.decision.to_state()
        return {**summary, "decision": decision_state} if decision_state else dict(summary)

    def _get_conformal(self, jobs: int) -> ConformalCalibration:
        """Return the conformal calibration, which is fitted on the first call."""
        if self.conformal is None:
            if self.training_spec is None and not self.local_model.supports_leave_one_out:
                raise InputError(
                    "no_calibration_rows",
                    "This model has no held-out rows to calibrate prediction intervals or sets on: it is "
                    "from a study or from Voisin 0.1, or its parameters were changed after loading. Fit it "
                    "again.",
                )
            from voisin.calibration.held_out import calibrate_conformal

            self.conformal = calibrate_conformal(self.local_model, self.training_spec, jobs)
        return self.conformal

    def _get_training_distances(self, jobs: int) -> Vector[np.float64]:
        """Return the sorted neighbor distances of the training rows, which are computed on the first call."""
        if self._training_distances is None:
            from voisin.calibration.held_out import compute_training_distances

            self._training_distances = compute_training_distances(self.local_model, jobs)
        return self._training_distances

    def __getstate__(self) -> dict[str, object]:
        """Pickle without the training table if it has rows or columns that the model does not hold."""
        if self.training_spec is None:
            return vars(self)
        training_feature_count = len(self.training_spec.table.schema.features)
        has_dropped_columns = len(self.model.encoder.schema.features) < training_feature_count
        if has_dropped_columns or self.local_model.family == "lvq":
            return vars(self.release_training_data(jobs=1))
        return vars(self)

    def __deepcopy__(self, memo: dict[int, object]) -> "CalibratedPredictor":
        """Copy the training table too, so that copying does not trigger calibration as pickling may."""
        return CalibratedPredictor(
            *deepcopy((self.model, self.decision, self.conformal, self.training_spec), memo)
        )
