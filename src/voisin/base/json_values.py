"""The types of the nested mappings that results and model files consist of."""

import math
from typing import Any

import numpy as np

JsonObject = dict[str, Any]
"""A mapping of JSON values. The manual lists the keys of those that users receive."""

State = dict[str, Any]
"""The stored form of an object: JSON values and arrays. `from_state` validates it."""


def to_json_value(value: object) -> Any:
    """Convert nested NumPy arrays and scalars to lists and Python scalars, and NaN and infinity to None."""
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json_value(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
