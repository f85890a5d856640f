"""The rule for whether an undeclared numeric target holds classes or is a regression target."""

from typing import Literal

import numpy as np

from voisin.jit.arrays import Vector

# A target with at most this many distinct integers holds classes.
MAX_CERTAIN_CLASSES = 20
# A target with more distinct integers than this is a regression target, unless they may be class codes.
_MAX_POSSIBLE_CLASSES = 50
# Consecutive integers from 0 or 1 up to this value may be class codes, however many they are.
_MAX_CLASS_CODE = 100


def infer_target_kind(distinct_values: Vector[np.float64]) -> Literal["classes", "ambiguous", "regression"]:
    """Classify a numeric target by its distinct finite values, which are in ascending order."""
    if (distinct_values % 1).any():
        return "regression"
    if len(distinct_values) <= MAX_CERTAIN_CLASSES:
        return "classes"
    min_value = distinct_values[0]
    max_value = distinct_values[-1]
    is_consecutive = max_value - min_value + 1 == len(distinct_values)
    are_class_codes = is_consecutive and min_value in (0, 1) and max_value <= _MAX_CLASS_CODE
    return "ambiguous" if are_class_codes or len(distinct_values) <= _MAX_POSSIBLE_CLASSES else "regression"
