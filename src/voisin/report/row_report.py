"""The explanation of one row's prediction, as sentences and tables for both text and HTML output."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from voisin.base.formatting import format_count, format_number, format_percent
from voisin.prediction.explanation import Explanation
from voisin.report.contributions import (
    FeatureContributions,
    compute_contributions,
    compute_target_scale,
    compute_vote_fractions,
    split_adjustments,
)
from voisin.report.prediction_messages import describe_interval_or_set, describe_novelty, describe_prediction
from voisin.report.value_formatting import format_at_scale, format_signed, format_table_value
from voisin.workflows.row_explanation import RowExplanation

LEADING_COLUMN_COUNT = 2
"""The number of columns before the neighbors in the tables of a `RowReport`: the name and the query."""

_MAX_NEIGHBORS = 8
_MAX_ADJUSTMENT_TERMS = 5


class RowReport(NamedTuple):
    """The formatted explanation of one prediction. For an LVQ model, the neighbors are prototypes."""

    row_number: int
    prediction: str
    messages: list[str]
    novelty_warning: str | None
    """A warning if the row is far from the training rows."""
    neighbor_table: list[list[str]]
    """One row per attribute, such as distance or vote: its name, "", and its value for each neighbor."""
    feature_table: list[list[str]]
    """One row per feature, by descending influence: its name, the query's value and the neighbors' values."""
    neighbor_count: int
    """The total number of neighbors. The tables include only the first `_MAX_NEIGHBORS`."""
    contributions: FeatureContributions


def build_row_report(row: RowExplanation) -> RowReport:
    """Build the messages and tables that explain the prediction of `row`."""
    explanation = row.explanation
    query_values = row.values
    contributions = compute_contributions(explanation, row.result.values, query_values, row.decision)
    if row.has_feature_weights and explanation.adjustments:
        # The feature with the largest weight determines the neighbors, so its adjustments are small. Rank it
        # first regardless.
        top_feature = next(iter(query_values))
        ranked_features = list(dict.fromkeys([top_feature, *contributions.ranked_features]))
        contributions = contributions._replace(ranked_features=ranked_features)
    prediction_text, messages = describe_prediction(explanation, row.result, row.decision, row.row_number)
    if row.level is not None:
        messages.append(describe_interval_or_set(explanation, row.result, row.level))
    neighbor_values = explanation.feature_values.slice(0, _MAX_NEIGHBORS).to_pydict()
    has_prototypes = "role" in explanation.detail_columns
    feature_table = [
        [name, *_format_feature_values(query_values[name], neighbor_values[name], has_prototypes)]
        for name in contributions.ranked_features
    ]
    return RowReport(
        row_number=row.row_number,
        prediction=prediction_text,
        messages=messages,
        novelty_warning=describe_novelty(explanation, row.result, query_values),
        neighbor_table=_build_neighbor_table(explanation),
        feature_table=feature_table,
        neighbor_count=len(explanation.query_indices),
        contributions=contributions,
    )


def _format_feature_values(
    query_value: object, neighbor_values: Sequence[object], has_prototypes: bool
) -> list[str]:
    """Format one feature of the query and its neighbors.

    Prototypes get 4 significant digits. Training rows get 6, or 12 if a value that differs from the query's
    would otherwise look equal to it.
    """
    query_text = format_table_value(query_value)
    if has_prototypes:
        return [query_text, *(format_table_value(value, 4) for value in neighbor_values)]
    is_ambiguous = any(
        value != query_value and format_table_value(value) == query_text for value in neighbor_values
    )
    digits = 12 if is_ambiguous else 6
    return [format_table_value(value, digits) for value in (query_value, *neighbor_values)]


def _build_neighbor_table(explanation: Explanation) -> list[list[str]]:
    """Build the rows with the identity, distance, vote, target and metadata of the first neighbors."""
    details = {
        name: column.to_pylist()[:_MAX_NEIGHBORS] for name, column in explanation.detail_columns.items()
    }
    targets = explanation.targets[:_MAX_NEIGHBORS]
    attributes: dict[str, Iterable[str]] = {
        name: map(str, indices[:_MAX_NEIGHBORS] + 1) for name, indices in explanation.source_indices.items()
    }
    attributes |= {name: map(str, details[name]) for name in ("line", "role") if name in details}
    if max(details.get("count", [1])) > 1:
        attributes["count"] = map(str, details["count"])
    attributes["distance"] = (format_number(distance, 3) for distance in details["distance"])
    if "vote" in details:
        attributes["vote"] = map(format_percent, compute_vote_fractions(explanation)[:_MAX_NEIGHBORS])
    if explanation.labels:
        attributes["class"] = (explanation.labels[code] for code in targets)
    elif "adjusted" not in details:
        attributes["value"] = (format_table_value(value, 7) for value in targets.tolist())
    rows = [[name, "", *texts] for name, texts in attributes.items()]
    if explanation.metadata is not None:
        metadata = explanation.metadata.slice(0, _MAX_NEIGHBORS).to_pydict()
        rows += [[name, "", *map(format_table_value, values)] for name, values in metadata.items()]
    if "adjusted" in details:
        rows += _build_adjustment_rows(explanation, details["shrinkage"], details["adjusted"])
    return rows


def _build_adjustment_rows(
    explanation: Explanation, shrinkages: Sequence[float], adjusted_values: Sequence[float]
) -> list[list[str]]:
    """Build the rows with each neighbor's target value, its largest adjustments and its adjusted value."""
    scale = compute_target_scale(explanation)
    column_adjustments, clipping = split_adjustments(explanation)
    adjustments = {name: values[:_MAX_NEIGHBORS] for name, values in column_adjustments.items()}
    names = sorted(adjustments, key=lambda name: (-np.abs(adjustments[name]).sum(), name))
    terms: list[tuple[str, Iterable[float]]] = [
        (name, adjustments[name]) for name in names[:_MAX_ADJUSTMENT_TERMS]
    ]
    remaining_names = names[_MAX_ADJUSTMENT_TERMS:]
    if remaining_names:
        remaining_totals = np.sum([adjustments[name] for name in remaining_names], axis=0)
        terms.append((format_count(len(remaining_names), "other"), remaining_totals))
    terms.append(("shrinkage", shrinkages))
    terms += [(name, values[:_MAX_NEIGHBORS]) for name, values in clipping.items()]
    return [
        ["value", "", *(format_at_scale(value, scale) for value in explanation.targets[:_MAX_NEIGHBORS])],
        *([f"+ {name}", "", *(format_signed(value, scale) for value in values)] for name, values in terms),
        ["= adjusted", "", *(format_at_scale(value, scale) for value in adjusted_values)],
    ]
