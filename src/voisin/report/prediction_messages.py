"""Sentences that describe one row's prediction, its prediction interval or set, and its novelty score."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from voisin.base.formatting import format_list, format_percent
from voisin.calibration.decision import DecisionRule
from voisin.prediction.explanation import Explanation
from voisin.prediction.output import PredictionResult
from voisin.report.contributions import compute_target_scale
from voisin.report.value_formatting import format_at_scale, format_table_value
from voisin.tables.levels import MISSING

_MAX_OTHER_CLASSES = 4
_MIN_LISTED_PROBABILITY = 0.0005
_NOVELTY_THRESHOLD = 0.99
_MAX_NOVELTY_COLUMNS = 3
# The novelty warning names a column if its distance contribution is at least this fraction of the largest.
_MIN_RELATIVE_CONTRIBUTION = 0.4


def describe_prediction(
    explanation: Explanation, result: PredictionResult, decision: DecisionRule, row_number: int
) -> tuple[str, list[str]]:
    """Return the formatted prediction of one row, and sentences that describe it."""
    [prediction] = result.values
    if explanation.prediction.probabilities is not None:
        return _describe_classification(explanation, int(prediction), decision, row_number)
    prediction_text = format_at_scale(prediction, compute_target_scale(explanation))
    noun = "adjusted values" if "adjusted" in explanation.detail_columns else "values"
    return prediction_text, [
        f"Row {row_number:,} is predicted as {prediction_text}, the vote-weighted mean of its neighbours' "
        f"{noun}."
    ]


def _describe_classification(
    explanation: Explanation, predicted_code: int, decision: DecisionRule, row_number: int
) -> tuple[str, list[str]]:
    """Return the predicted label and its description. `predicted_code` is `MISSING` for an abstention."""
    assert explanation.prediction.probabilities is not None
    labels = explanation.labels
    probabilities = explanation.prediction.probabilities[0]
    [most_probable_code] = explanation.prediction.values
    is_abstention = predicted_code == MISSING
    is_vote = explanation.score_decomposition is None and "vote" in explanation.detail_columns
    class_code = int(most_probable_code) if is_abstention else predicted_code
    label = labels[class_code]
    other_codes = [
        code
        for code in np.argsort(-probabilities, kind="stable")[: _MAX_OTHER_CLASSES + 1]
        if code != class_code and probabilities[code] >= _MIN_LISTED_PROBABILITY
    ][:_MAX_OTHER_CLASSES]

    percentage = format_percent(probabilities[class_code])
    confidence = f"{percentage} of the vote" if is_vote else f"a probability of {percentage}"
    if other_codes:
        other_classes = (f"{labels[code]} {format_percent(probabilities[code])}" for code in other_codes)
        confidence += f" ({', '.join(other_classes)})"
    if is_abstention:
        sentence = (
            f"Row {row_number:,} has no prediction, because the minimum confidence is "
            f"{format_percent(decision.min_confidence)}. The most probable class is {label}, with "
            f"{confidence}."
        )
    elif "role" in explanation.detail_columns and predicted_code == most_probable_code:
        sentence = f"Row {row_number:,} is {label}, the class of its nearest prototype, with {confidence}."
    else:
        sentence = f"Row {row_number:,} is {label}, with {confidence}."

    sentences = [sentence]
    positive_code = decision.get_positive_code(labels)
    if positive_code is not None and decision.effective_threshold is not None:
        sentences.append(
            f"The model predicts {labels[positive_code]} at or above a threshold of "
            f"{100 * decision.effective_threshold:g}%."
        )
    elif (
        is_vote
        and other_codes
        and np.isclose(probabilities[other_codes[0]], probabilities[class_code], rtol=1e-9, atol=0)
    ):
        sentences.append(
            "A tie goes to the class whose neighbours are nearer, then to the larger, then to the first."
        )
    return "no prediction" if is_abstention else label, sentences


def describe_interval_or_set(explanation: Explanation, result: PredictionResult, level: float) -> str:
    """Describe one row's prediction interval or prediction set, which has coverage `level`."""
    assert result.intervals_or_sets is not None
    [interval_or_set] = result.intervals_or_sets
    coverage = f"{100 * level:g}%"
    if not explanation.labels:
        scale = compute_target_scale(explanation)
        lower_bound, upper_bound = (format_at_scale(bound, scale) for bound in interval_or_set)
        return (
            f"{coverage} prediction interval: {lower_bound} to {upper_bound}. Such intervals contain the "
            f"true value for {coverage} of new rows."
        )
    class_list = format_list(compress(explanation.labels, interval_or_set), 12)
    return (
        f"{coverage} prediction set: {class_list}. Such sets contain the true class for {coverage} of new "
        "rows."
    )


def describe_novelty(
    explanation: Explanation, result: PredictionResult, query_values: Mapping[str, object]
) -> str | None:
    """Return a warning if the row's novelty score is at least `_NOVELTY_THRESHOLD`, or else None.

    The warning names the columns in which the row differs most from its nearest neighbor or prototype.
    """
    if result.novelty is None or result.novelty[0] < _NOVELTY_THRESHOLD:
        return None
    novelty_score = result.novelty[0]
    contributions = {name: values[0] for name, values in explanation.contributions.items()}
    names = sorted(contributions, key=lambda name: -contributions[name])[:_MAX_NOVELTY_COLUMNS]
    column_list = ", ".join(
        f"{name} ({format_table_value(query_values[name])})"
        for name in names
        if contributions[name] >= _MIN_RELATIVE_CONTRIBUTION * contributions[names[0]]
    )
    if novelty_score == 1:
        comparison = "is unlike any training row"
    else:
        comparison = f"has a higher novelty score than {format_percent(novelty_score)} of the training rows"
    return f"This row {comparison}, so the prediction may be unreliable. It differs most in {column_list}."
