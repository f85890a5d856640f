"""Formatting of the settings of a run or a model for display."""

from collections.abc import Mapping

from voisin.base.formatting import MISSING_PLACEHOLDER, format_single_line, format_value
from voisin.base.json_values import JsonObject

_SOFTMAX_SETTINGS = ("bandwidth", "reduce_hubs")


def format_settings(settings: Mapping[str, object]) -> dict[str, str]:
    """Format the names and values of `settings`, omitting None and empty lists."""
    return {
        name.replace("_", " "): format_value(value)
        for name, value in settings.items()
        if value not in (None, [])
    }


def format_settings_line(settings: Mapping[str, object]) -> str:
    """Format `settings` on one line, separated by semicolons."""
    return "; ".join(f"{name} {format_single_line(text)}" for name, text in format_settings(settings).items())


def select_active_settings(settings: Mapping[str, object]) -> dict[str, object]:
    """Return `settings`, without those of the softmax vote if the model uses another vote."""
    inactive_names = () if settings.get("vote") == "softmax" else _SOFTMAX_SETTINGS
    return {name: value for name, value in settings.items() if name not in inactive_names}


def format_model_settings(model_summaries: list[JsonObject]) -> dict[str, str]:
    """Format the settings of an evaluation's models. A setting that differs by fold is listed per fold."""
    fold_settings = [summary["settings"] for summary in model_summaries]
    active_names = {name for settings in fold_settings for name in select_active_settings(settings)}
    formatted_settings = {}
    for name in dict.fromkeys(name for settings in fold_settings for name in settings):
        fold_texts = [format_value(settings.get(name)) for settings in fold_settings]
        if name not in active_names or set(fold_texts) == {MISSING_PLACEHOLDER}:
            continue
        if len(set(fold_texts)) == 1:
            formatted_settings[name] = fold_texts[0]
        elif name == "feature_weights":
            formatted_settings[name] = "learned in each fold"
        else:
            formatted_settings[name] = "by fold " + " / ".join(fold_texts)
    return formatted_settings
