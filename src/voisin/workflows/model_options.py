"""Conversion of model settings to the equivalent command options, for the record of a run."""

from collections.abc import Mapping

from voisin.families import ModelSettings
from voisin.io.paths import get_basename
from voisin.knn.settings import KNNSettings
from voisin.lvq.settings import LVQSettings

_KNN_OPTIONS = ("metric", "vote", "bandwidth", "reduce_hubs", "adjust", "keep")
_LVQ_OPTIONS = ("epochs", "learning_rate", "shuffle", "window", "epsilon", "steepness", "rank")


def get_model_options(settings: ModelSettings) -> dict[str, object]:
    """Return every option of the family of `settings`, with None for an option at its default."""
    options = _get_knn_options(settings) if isinstance(settings, KNNSettings) else _get_lvq_options(settings)
    options["class_weight"] = _format_option(settings.class_weight)
    options["scale"] = None if settings.scale else False
    options["scaling"] = settings.scale if isinstance(settings.scale, str) else None
    return options


def _get_knn_options(settings: KNNSettings) -> dict[str, object]:
    """Return the options that are specific to k-NN."""
    options: dict[str, object] = {"k": _format_option(settings.user_params.get("k"))}
    options |= {name: settings.user_params.get(name) for name in _KNN_OPTIONS}
    options["weight"] = _format_pairs(settings.feature_weights or {}) or None
    options["tune"] = settings.tune or None
    options["score"] = None if settings.score == KNNSettings.score else settings.score
    return options


def _get_lvq_options(settings: LVQSettings) -> dict[str, object]:
    """Return the options that are specific to LVQ."""
    options: dict[str, object] = {"prototypes": _format_option(settings.prototypes_per_class)}
    for name in _LVQ_OPTIONS:
        value = getattr(settings, name)
        options[name] = None if value == getattr(LVQSettings, name) else value
    prototypes = settings.initial_prototypes
    options["initial_prototypes"] = (
        None if prototypes is None else get_basename(prototypes.source or "in memory")
    )
    return options


def _format_option(value: int | str | Mapping[str, float] | None) -> str | None:
    """Format `value` as a command-line argument. A mapping becomes comma-separated `name=value` pairs."""
    if isinstance(value, Mapping):
        return ",".join(_format_pairs(value))
    return None if value is None else str(value)


def _format_pairs(values: Mapping[str, float]) -> list[str]:
    return [f"{name}={float(value):.15g}" for name, value in values.items()]
