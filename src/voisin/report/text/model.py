"""The text output of `voisin inspect` for a model file."""

from collections.abc import Collection, Mapping

import numpy as np

from voisin.base.formatting import format_count, format_list, format_percent, format_value
from voisin.base.json_values import JsonObject
from voisin.prediction.protocols import Model
from voisin.report.layout import align_columns, sanitize_text
from voisin.report.settings import select_active_settings
from voisin.report.text.shape_functions import format_shape_functions

_MAX_TABLE_ROWS = 100
_MAX_PROTOTYPE_COLUMNS = 12
_MAX_LEVELS = 4
_SECONDS_PER_DAY = 86_400


def describe_file_contents(model: Model) -> str:
    """Describe which training data the file of `model` discloses to its recipients."""
    if model.summarize()["algorithm"] != "knn":
        return "The file contains prototypes, column statistics and the names of levels, but no rows."
    schema = model.encoder.schema
    feature_list = format_list([column.name for column in schema.features], 8)
    text = f"The file contains those rows: their features ({feature_list}) and their target"
    saved_names = model.metadata_columns
    if saved_names:
        noun = "column" if len(saved_names) == 1 else "columns"
        text += f", and the metadata {noun} {format_list(saved_names, 8)}"
    text += "."
    omitted_names = [
        column.name for column in schema.columns if column.role == "meta" and column.name not in saved_names
    ]
    if omitted_names:
        text += f" It omits {format_list(omitted_names)}, which --carry would add."
    return text


def format_model_summary(summary: JsonObject, contents_description: str) -> str:
    """Format the result of `summarize_model`. `contents_description` is from `describe_file_contents`."""
    features = [column for column in summary["columns"] if column["role"] == "feature"]
    settings = summary["settings"] | {"feature_weights": None}
    blocks = [
        _format_introduction(summary, len(features), contents_description),
        _format_key_value_table("setting", select_active_settings(settings)),
    ]
    if summary["decision"]:
        blocks.append(_format_key_value_table("decision", summary["decision"]))
    if "tuning" in summary:
        blocks.append(_format_key_value_table("tuning", summary["tuning"] | dict.fromkeys(settings)))
    if "covariance" in summary:
        blocks.append(_format_key_value_table("covariance", summary["covariance"]))
    if "adjustment" in summary:
        blocks.append(_format_key_value_table("adjustment", summary["adjustment"]))
    if summary["labels"]:
        class_rows = [[sanitize_text(label), f"{count:,}"] for label, count in summary["classes"].items()]
        blocks.append(_format_truncated_table([["class", "rows"], *class_rows]))
    importance_heading, importances = _get_feature_importances(summary, features)
    blocks.append(_format_feature_table(features, importance_heading, importances))
    non_feature_names = [column["name"] for column in summary["columns"] if column["role"] != "feature"]
    if non_feature_names:
        blocks.append([f"Not used as features: {format_list(non_feature_names, 12, _format_name)}"])
    if "distance_factors" in summary:
        blocks.append([f"Squared distances are multiplied by: {_format_entry(summary['distance_factors'])}"])
    if summary.get("terms"):
        blocks += format_shape_functions(summary)
    if "relevances" in summary:
        blocks.append(_format_prototype_table(summary["prototypes"], summary["relevances"]))
    return "\n\n".join("\n".join(block) for block in blocks)


def _format_introduction(summary: JsonObject, feature_count: int, contents_description: str) -> list[str]:
    """Format the title, followed by `contents_description` for k-NN or the training error for LVQ."""
    target_name = sanitize_text(summary["target"] or "a class")
    size = f"{format_count(summary['rows'], 'row')} and {format_count(feature_count, 'feature')}"
    lines = [f"{summary['algorithm']} predicting {target_name}, trained on {size}"]
    if summary["algorithm"] == "knn":
        lines.append(contents_description)
    elif summary["training_error"] is not None:
        training_error = format_percent(summary["training_error"])
        lines.append(f"The training error is {training_error}, which is not an estimate for new rows.")
    return lines


def _get_feature_importances(summary: JsonObject, features: list[JsonObject]) -> tuple[str, dict[str, float]]:
    """Return the column heading and the values of the LVQ relevances or the k-NN feature weights."""
    if "relevances" in summary:
        return "relevance", summary["relevances"]
    weights = summary["settings"]["feature_weights"] or {}
    return "weight", {column["name"]: weights.get(column["name"], 1.0) for column in features}


def _format_feature_table(
    features: list[JsonObject], importance_heading: str, importances: dict[str, float]
) -> list[str]:
    """Format the kind, importance and training statistics of `features`, by descending importance."""
    rows = [["feature", "kind", importance_heading, "in training"]]
    for column in sorted(features, key=lambda column: -importances[column["name"]]):
        importance = _format_weight(importances[column["name"]])
        rows.append([sanitize_text(column["name"]), column["kind"], importance, _format_statistics(column)])
    return _format_truncated_table(rows, left_aligned=(0, 1, 3))


def _format_statistics(column: JsonObject) -> str:
    """Format the first levels of `column`, or its mean and standard deviation."""
    if "levels" in column:
        return format_list(column["levels"], _MAX_LEVELS, _format_name) if column["levels"] else "no levels"
    if column["mean"] is None:
        return "empty"
    if column["kind"] == "time" and abs(column["mean"]) < 1e12:
        mean_time = np.datetime64(round(column["mean"]), "s")
        return f"mean {mean_time}, std {column['std'] / _SECONDS_PER_DAY:.4g} days"
    return f"mean {column['mean']:.6g}, std {column['std']:.4g}"


def _format_prototype_table(prototypes: list[JsonObject], relevances: dict[str, float]) -> list[str]:
    """Format each prototype's class and its `_MAX_PROTOTYPE_COLUMNS` most relevant features."""
    target_name, *feature_names = prototypes[0]
    title = format_count(len(prototypes), "prototype")
    if len(feature_names) > _MAX_PROTOTYPE_COLUMNS:
        feature_names = sorted(feature_names, key=lambda name: -relevances[name])[:_MAX_PROTOTYPE_COLUMNS]
        title += f", by the first {len(feature_names)} features above (--json has all)"
    names = [target_name, *feature_names]
    rows = [[sanitize_text(name, 20) for name in names]]
    rows += [[_format_entry(prototype[name]) for name in names] for prototype in prototypes]
    text_column_indices = [index for index, name in enumerate(names) if isinstance(prototypes[0][name], str)]
    return [f"{title}:", *_format_truncated_table(rows, left_aligned=text_column_indices)]


def _format_key_value_table(title: str, values: Mapping[str, object]) -> list[str]:
    """Format the items of `values` that are not None, under `title`."""
    rows = [
        [sanitize_text(name.replace("_", " ")), _format_entry(value)]
        for name, value in values.items()
        if value is not None
    ]
    return align_columns([[title, ""], *rows], left_aligned=(0, 1))


def _format_truncated_table(rows: list[list[str]], left_aligned: Collection[int] = (0,)) -> list[str]:
    """Align the header and the first `_MAX_TABLE_ROWS` rows, and append the number of omitted rows."""
    lines = align_columns(rows[: _MAX_TABLE_ROWS + 1], left_aligned)
    omitted_count = len(rows) - 1 - _MAX_TABLE_ROWS
    if omitted_count > 0:
        lines.append(f"and {omitted_count:,} more (--json has all)")
    return lines


def _format_weight(weight: float) -> str:
    """Format `weight` with all the digits that tuning produces, so that it can be passed back as is."""
    return f"{weight:.3f}" if weight >= 0.1 or weight == 0 else f"{weight:#.3g}"


def _format_entry(value: object) -> str:
    """Format a JSON value as a table entry of limited length."""
    if isinstance(value, list):
        return format_list(value, 8, _format_name)
    return sanitize_text(format_value(value, 4), 200 if isinstance(value, dict) else 40)


def _format_name(name: str) -> str:
    return sanitize_text(name, 30)
