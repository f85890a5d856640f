"""The `explain` workflow: the data for the text and HTML explanations of one prediction."""

from dataclasses import dataclass

from voisin.base.errors import InputError
from voisin.calibration.conformal import DEFAULT_LEVEL
from voisin.calibration.decision import DecisionRule
from voisin.calibration.predictor import CalibratedPredictor, PredictionOptions
from voisin.families import explain_rows
from voisin.prediction.explanation import Explanation
from voisin.prediction.output import PredictionResult
from voisin.tables.table import Table


@dataclass(frozen=True, eq=False)
class RowExplanation:
    """The result of the `explain` workflow."""

    row_number: int
    values: dict[str, object]
    """The row's features in the user's units, in descending order of feature weight."""
    has_feature_weights: bool
    explanation: Explanation
    result: PredictionResult
    decision: DecisionRule
    level: float | None
    """The coverage level of the prediction interval or set in `result`, or None if it has neither."""


def explain_row(
    predictor: CalibratedPredictor,
    row: Table,
    row_number: int,
    level: float | None,
    jobs: int,
    *,
    uses_default_level: bool,
) -> RowExplanation:
    """Explain the prediction for `row`, a table of one row. `row_number` starts at 1.

    With `uses_default_level`, a `level` of None becomes `DEFAULT_LEVEL` if the model can be calibrated.
    """
    model = predictor.local_model
    sample_check = model.encoder.create_sample_check(row_number - 1)
    query = model.encoder.transform(row, sample_check)
    sample_check.emit_notices()
    predictor.validate_options(PredictionOptions(level=level), jobs)
    if (
        level is None
        and uses_default_level
        and _is_supported(predictor, PredictionOptions(level=DEFAULT_LEVEL), jobs)
    ):
        level = DEFAULT_LEVEL
    [values] = model.encoder.select_features(row).to_dense().X.to_pylist()
    weights = model.summarize()["settings"].get("feature_weights") or {}
    values = dict(sorted(values.items(), key=lambda item: -weights.get(item[0], 1.0)))
    explanation = explain_rows(model, query, 1)
    supports_novelty = _is_supported(predictor, PredictionOptions(return_novelty=True), jobs)
    options = PredictionOptions(level=level, return_novelty=supports_novelty)
    result = predictor.predict(query, options, jobs, explanation.prediction)
    return RowExplanation(row_number, values, bool(weights), explanation, result, predictor.decision, level)


def _is_supported(predictor: CalibratedPredictor, options: PredictionOptions, jobs: int) -> bool:
    """Return whether `predictor` can compute the outputs that `options` requests."""
    try:
        predictor.validate_options(options, jobs)
    except InputError:
        return False
    return True
