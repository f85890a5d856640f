"""Conversion of estimator parameters to model settings, and to and from the JSON of model files."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from math import isfinite
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from voisin.api.types import RandomStateLike
from voisin.base.errors import InputError
from voisin.io.frames.adapters import Frame
from voisin.io.frames.selectors import resolve_column_index, to_list
from voisin.tables.parsing.typed import format_label

_SEED_LIMIT = 2**31 - 1


def format_label_keys(parameter: Any) -> Any:
    """Format the keys of a mapping by class as a model's labels. Return any other value unchanged."""
    if not hasattr(parameter, "items"):
        return parameter
    return {format_label(key): value for key, value in parameter.items()}


def resolve_seed(random_state: RandomStateLike) -> int:
    """Return `random_state` if it is an integer, and otherwise draw a seed from it."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(_SEED_LIMIT))
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(_SEED_LIMIT))


def resolve_feature_weights(weights: Any, frame: Frame) -> dict[str, float] | None:
    """Convert `feature_weights`, a mapping or one weight per column, to weights by column name."""
    if weights is None:
        return None
    names = frame.column_names
    if hasattr(weights, "items"):
        return {
            names[resolve_column_index(key, frame, "feature_weights")]: weight
            for key, weight in weights.items()
        }
    if np.shape(weights) != (frame.shape[1],):
        raise InputError(
            "invalid_feature_weights_shape",
            "`feature_weights` must be a mapping, or have one weight for each of the "
            "{column_count:count:column}.",
            column_count=frame.shape[1],
        )
    return dict(zip(names, weights, strict=True))


def serialize_parameter(value: object) -> object:
    """Convert a parameter to JSON values that are equivalent for `fit`."""
    if hasattr(value, "items"):
        # The keys of a JSON object can only be strings.
        return {"pairs": [[_serialize_scalar(key), serialize_parameter(item)] for key, item in value.items()]}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_serialize_scalar(item) for item in to_list(value)]
    return _serialize_scalar(value)


def _serialize_scalar(value: object) -> object:
    """Convert a scalar to JSON. A name or label of another type, such as a date, becomes its text."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    elif isinstance(value, Decimal | Fraction):
        value = float(value)
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and isfinite(value)):
        return value
    return format_label(value)


def deserialize_parameter(value: object) -> object:
    """Invert `serialize_parameter`."""
    return dict(value["pairs"]) if isinstance(value, dict) else value
