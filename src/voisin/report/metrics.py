"""The display names and number formats of evaluation metrics."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from voisin.base.formatting import format_number, format_percent
from voisin.base.json_values import JsonObject


class MetricFormat(NamedTuple):
    """The display name of a metric, and the function that formats its values."""

    name: str
    format_value: Callable[[float | None], str] = partial(format_number, decimals=3)


METRIC_FORMATS = {
    "coverage": MetricFormat("coverage", format_percent),
    "accuracy": MetricFormat("accuracy", format_percent),
    "balanced_accuracy": MetricFormat("balanced accuracy", format_percent),
    "auc": MetricFormat("AUC"),
    "average_precision": MetricFormat("average precision"),
    "f1": MetricFormat("F1"),
    "specificity": MetricFormat("specificity", format_percent),
    "mcc": MetricFormat("MCC"),
    "log_loss": MetricFormat("log loss"),
    "brier": MetricFormat("Brier score"),
    "rmse": MetricFormat("RMSE", format_number),
    "mae": MetricFormat("MAE", format_number),
    "r2": MetricFormat("R²"),
}


def select_metric_formats(results: JsonObject) -> dict[str, MetricFormat]:
    """Return the formats of the metrics in `results`, with the primary metric first."""
    return {key: METRIC_FORMATS[key] for key in (results["headline"], *METRIC_FORMATS) if key in results}


def build_metric_notes(results: JsonObject) -> list[str]:
    """Return notes on how to interpret the classification metrics. There are none for regression."""
    if "classes" not in results:
        return []
    positive_label = results["positive"]
    scope = "means over the classes" if positive_label is None else f"those of {positive_label}"
    notes = [f"Average precision, F1 and specificity are {scope}."]
    if results["headline"] != "accuracy":
        notes.append(
            "A class is rare, so use the balanced accuracy: accuracy is high even if that class is never "
            "predicted."
        )
    return notes
