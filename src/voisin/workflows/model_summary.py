"""The summary of a fitted model that `inspect` reports."""

from voisin.base.json_values import JsonObject
from voisin.calibration.decision import DecisionRule
from voisin.prediction.protocols import Model


def summarize_model(model: Model, decision: DecisionRule) -> JsonObject:
    """Return the settings, decision rule, columns and learned parameters of `model` as JSON values."""
    target = model.encoder.schema.target
    table_summary: JsonObject = {
        "target": None if target is None else target.name,
        "labels": list(model.labels),
        "columns": _summarize_columns(model),
        "carried": model.metadata_columns,
    }
    return model.summarize() | {"decision": decision.to_state()} | table_summary | model.describe_parameters()


def _summarize_columns(model: Model) -> list[JsonObject]:
    """Describe each column except the target, with the training statistics or levels of the features."""
    schema = model.encoder.schema
    moments = model.encoder.moments
    summaries = {column.name: column._asdict() for column in schema.columns if column.role != "class"}
    for column, value_count, mean, std in zip(
        schema.numeric, moments.value_count, moments.mean, moments.std, strict=True
    ):
        summaries[column.name] |= {
            "mean": float(mean) if value_count else None,
            "std": float(std) if value_count else None,
        }
        if column.kind == "ordinal":
            summaries[column.name]["levels"] = list(schema.get_format(column.name).order)
    for column, level_index in zip(schema.nominal, model.encoder.levels, strict=True):
        summaries[column.name]["levels"] = list(level_index.names)
    return list(summaries.values())
