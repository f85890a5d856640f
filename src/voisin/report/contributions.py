"""The contributions of features to one row's prediction, as a table for both text and HTML output."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voisin.base.formatting import format_count, format_number, format_percent
from voisin.calibration.decision import DecisionRule
from voisin.jit.arrays import TargetVector, Vector
from voisin.prediction.explanation import CLIPPING_TERM, Explanation
from voisin.report.value_formatting import format_at_scale, format_signed, format_table_value

_MAX_LISTED_FEATURES = 5
_MAX_LISTED_EFFECTS = 8


class FeatureContributions(NamedTuple):
    """A table of the contributions to one prediction, with a ranking of the features."""

    caption: str
    table_rows: list[list[str]]
    """The header followed by the data rows, or an empty list if there is no table."""
    effect_sizes: list[float | None]
    """The signed effect of each data row: positive if it supports the class or raises the predicted value."""
    ranked_features: list[str]
    """All features, in descending order of influence."""


class _Effect(NamedTuple):
    """One additive term of a prediction, with the formatted value that the query has for it."""

    name: str
    value_text: str
    size: float


def compute_contributions(
    explanation: Explanation,
    predictions: TargetVector,
    query_values: Mapping[str, object],
    decision: DecisionRule,
) -> FeatureContributions:
    """Compute the feature contributions for the single row of `explanation`, by a method for its model.

    `query_values` holds the row's feature values. Its order breaks ties in the ranking.
    """
    if explanation.score_decomposition is not None:
        return _compute_log_odds_contributions(explanation, predictions, query_values)
    if any(split_adjustments(explanation)):
        return _compute_adjustment_contributions(explanation, query_values)
    if explanation.predict_ablations is not None:
        return _compute_ablation_contributions(explanation, query_values, decision)
    if "vote" in explanation.detail_columns and "adjusted" not in explanation.detail_columns:
        return _compute_distance_contributions(explanation, query_values)
    if explanation.labels:
        return _compute_margin_contributions(explanation)
    caption = "No column has a shape function, so the neighbours' values are only shrunk towards the mean."
    return FeatureContributions(caption, [], [], list(query_values))


def split_adjustments(
    explanation: Explanation,
) -> tuple[dict[str, Vector[np.float64]], dict[str, Vector[np.float64]]]:
    """Return one row's adjustments by column, and separately its clipping term if that is non-zero."""
    column_adjustments = dict(explanation.adjustments)
    clipping = column_adjustments.pop(CLIPPING_TERM, np.zeros(0))
    return column_adjustments, {CLIPPING_TERM: clipping} if clipping.any() else {}


def compute_vote_fractions(explanation: Explanation) -> Vector[np.float64]:
    """Compute each neighbor's fraction of the total vote weight."""
    votes = np.array(explanation.detail_columns["vote"].to_pylist())
    fractions: Vector[np.float64] = votes / (votes.sum() or 1)
    return fractions


def compute_target_scale(explanation: Explanation) -> float:
    """Compute the scale at which regression values are rounded for display.

    It is the larger of the range of the neighbors' targets and the largest absolute adjustment. If both are
    0, it is 1% of the absolute prediction.
    """
    max_adjustments = [np.abs(adjustments).max() for adjustments in explanation.adjustments.values()]
    scale = max([np.ptp(explanation.targets), *max_adjustments])
    return float(scale or abs(explanation.prediction.values[0]) / 100)


def _sort_by_magnitude(effect_sizes: Mapping[str, float]) -> list[str]:
    return sorted(effect_sizes, key=lambda name: (-abs(effect_sizes[name]), name))


def _list_largest_effects(
    effect_sizes: Mapping[str, float], query_values: Mapping[str, object]
) -> list[_Effect]:
    """List the `_MAX_LISTED_EFFECTS` largest effects, and then the sum of the others."""
    names = _sort_by_magnitude(effect_sizes)
    # A single remaining effect is listed by name, because its sum would take one row too.
    listed_count = len(names) if len(names) == _MAX_LISTED_EFFECTS + 1 else _MAX_LISTED_EFFECTS
    effects = []
    for name in names[:listed_count]:
        value_text = format_table_value(query_values[name]) if name in query_values else ""
        effects.append(_Effect(name, value_text, effect_sizes[name]))
    remaining_names = names[listed_count:]
    if remaining_names:
        remaining_total = sum(effect_sizes[name] for name in remaining_names)
        effects.append(_Effect(format_count(len(remaining_names), "smaller effect"), "", remaining_total))
    return effects


def _rank_features(effect_sizes: Mapping[str, float], query_values: Mapping[str, object]) -> list[str]:
    """Return the features of `query_values` by descending absolute effect, and then those without one."""
    ranked_names = [name for name in _sort_by_magnitude(effect_sizes) if name in query_values]
    return list(dict.fromkeys([*ranked_names, *query_values]))


def _compute_log_odds_contributions(
    explanation: Explanation, predictions: TargetVector, query_values: Mapping[str, object]
) -> FeatureContributions:
    """Decompose an adjusted classifier's log-odds into the intercept, the feature effects and the vote."""
    assert explanation.score_decomposition is not None
    class_codes, runner_up_codes = explanation.get_class_and_runner_up(predictions)
    intercepts, vote_effects, term_effects = explanation.score_decomposition.decompose_log_odds(
        np.zeros(1, int), class_codes, runner_up_codes
    )
    label = explanation.labels[class_codes[0]]
    runner_up_label = explanation.labels[runner_up_codes[0]]
    effect_sizes = {name: values[0] for name, values in term_effects.items()}
    vote_fraction = compute_vote_fractions(explanation)[explanation.targets == class_codes[0]].sum()
    effects = [
        _Effect("base rate", "", intercepts[0]),
        *_list_largest_effects(effect_sizes, query_values),
        _Effect("neighbours' vote", f"{format_percent(vote_fraction)} {label}", vote_effects[0]),
    ]
    rows = [
        ["term", "this row", "log-odds"],
        *([effect.name, effect.value_text, format_signed(effect.size, 1)] for effect in effects),
        ["total", "", format_signed(sum(effect.size for effect in effects), 1)],
    ]
    return FeatureContributions(
        caption=f"The log-odds of {label} against {runner_up_label} are the sum of these terms:",
        table_rows=rows,
        effect_sizes=[*(effect.size for effect in effects), None],
        ranked_features=_rank_features(effect_sizes, query_values),
    )


def _compute_adjustment_contributions(
    explanation: Explanation, query_values: Mapping[str, object]
) -> FeatureContributions:
    """Decompose an adjusted regressor's prediction into the neighbors' mean and the mean adjustments."""
    vote_fractions = compute_vote_fractions(explanation)
    column_adjustments, clipping = split_adjustments(explanation)
    mean_adjustments = {name: float(vote_fractions @ values) for name, values in column_adjustments.items()}
    shrinkage = np.array(explanation.detail_columns["shrinkage"].to_pylist())
    effects = _list_largest_effects(mean_adjustments, query_values)
    effects.append(_Effect("shrinkage", "", float(vote_fractions @ shrinkage)))
    effects += [_Effect(name, "", float(vote_fractions @ values)) for name, values in clipping.items()]
    scale = compute_target_scale(explanation)
    rows = [
        ["term", "this row", "contribution"],
        ["neighbours' mean", "", format_at_scale(float(vote_fractions @ explanation.targets), scale)],
        *([effect.name, effect.value_text, format_signed(effect.size, scale)] for effect in effects),
        ["total", "", format_at_scale(explanation.prediction.values[0], scale)],
    ]
    # Rank by absolute adjustment: adjustments that cancel in the mean still distinguish the neighbors.
    mean_magnitudes = {name: np.abs(values).mean() for name, values in column_adjustments.items()}
    return FeatureContributions(
        caption="The neighbours' mean is adjusted for how this row differs from them:",
        table_rows=rows,
        effect_sizes=[None, *(effect.size for effect in effects), None],
        ranked_features=_rank_features(mean_magnitudes, query_values),
    )


def _compute_ablation_contributions(
    explanation: Explanation, query_values: Mapping[str, object], decision: DecisionRule
) -> FeatureContributions:
    """Rank the features by how much the k-NN prediction changes when each is removed.

    Features whose removal changes the predicted class come first.
    """
    assert explanation.predict_ablations is not None
    names, ablations = explanation.predict_ablations()
    labels = explanation.labels
    # If the model abstains, explain the most probable class.
    decision = replace(decision, min_confidence=None)
    ablated_predictions = decision.apply(ablations, labels)
    if len(names) == 1:
        return FeatureContributions("The only feature determines the prediction.", [], [], names)
    [prediction] = decision.apply(explanation.prediction, labels)
    probabilities = explanation.prediction.probabilities
    if probabilities is None or ablations.probabilities is None:
        changes = ablated_predictions - prediction
        class_changed_mask = np.zeros(len(names), bool)
        tolerance = 1e-9 * abs(prediction)
        scale = compute_target_scale(explanation)
        headings = ["prediction", "change"]
        ablation_rows = [
            [format_at_scale(value, scale), format_signed(value - prediction, scale)]
            for value in ablated_predictions
        ]
    else:
        ablated_probabilities = ablations.probabilities[:, prediction]
        changes = ablated_probabilities - probabilities[0, prediction]
        class_changed_mask = ablated_predictions != prediction
        tolerance = 1e-9
        class_heading = "prediction" if decision.positive else "most votes"
        headings = [f"vote for {labels[prediction]}", "change", class_heading]
        ablation_rows = [
            [format_percent(probability), f"{change * 100:+.1f} points", labels[class_code]]
            for probability, change, class_code in zip(
                ablated_probabilities, changes, ablated_predictions, strict=True
            )
        ]
    tie_break_ranks = {name: rank for rank, name in enumerate(query_values)}
    order = sorted(
        range(len(names)),
        key=lambda j: (not class_changed_mask[j], -round(abs(changes[j]), 12), tie_break_ranks[names[j]]),
    )
    ranked_features = [names[j] for j in order]
    listed_indices = [
        j for j in order[:_MAX_LISTED_FEATURES] if class_changed_mask[j] or abs(changes[j]) > tolerance
    ]
    if not listed_indices:
        return FeatureContributions(
            "Removing any one column does not change the vote.", [], [], ranked_features
        )
    return FeatureContributions(
        caption="The columns whose removal changes the vote most:",
        table_rows=[["without", *headings], *([names[j], *ablation_rows[j]] for j in listed_indices)],
        effect_sizes=[-changes[j] for j in listed_indices],
        ranked_features=ranked_features,
    )


def _compute_distance_contributions(
    explanation: Explanation, query_values: Mapping[str, object]
) -> FeatureContributions:
    """Decompose the vote-weighted mean distance of the neighbors by feature."""
    vote_fractions = compute_vote_fractions(explanation)
    mean_parts = {name: float(vote_fractions @ parts) for name, parts in explanation.contributions.items()}
    effects = _list_largest_effects(mean_parts, query_values)
    return FeatureContributions(
        caption="The columns in which the neighbours differ most from this row:",
        table_rows=[
            ["column", "this row", "part of the mean distance"],
            *([effect.name, effect.value_text, format_number(effect.size, 3)] for effect in effects),
        ],
        effect_sizes=[effect.size for effect in effects],
        ranked_features=_rank_features(mean_parts, query_values),
    )


def _compute_margin_contributions(explanation: Explanation) -> FeatureContributions:
    """Decompose the LVQ margin by feature: the runner-up's squared distance minus the winner's."""
    names = list(explanation.contributions)
    if len(explanation.query_indices) == 1:
        return FeatureContributions("The model has one class, so there is no runner-up.", [], [], names)
    distances = explanation.detail_columns["distance"].to_pylist()
    distance_terms = np.array(list(explanation.contributions.values())) * distances
    margins = distance_terms[:, 1] - distance_terms[:, 0]
    order = np.argsort(-np.abs(margins), kind="stable")
    winner_label, runner_up_label = (explanation.labels[code] for code in explanation.targets)
    tolerance = 1e-9 * np.abs(margins).max()
    listed_indices = [j for j in order[:_MAX_LISTED_FEATURES] if abs(margins[j]) > tolerance]
    rows = [["column", "favours", "by"]]
    for j in listed_indices:
        favored_label = winner_label if margins[j] > 0 else runner_up_label
        rows.append([names[j], favored_label, format_number(abs(margins[j]), 3)])
    total_margin = format_number(margins.sum(), 3)
    return FeatureContributions(
        caption=f"The margin is {total_margin} in squared distance. Its largest contributions:",
        table_rows=rows,
        effect_sizes=margins[listed_indices].tolist(),
        ranked_features=[names[j] for j in order],
    )
