"""Validation of the arrays in a saved model. Kernels do not check bounds, so `from_state` must."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def require(condition: object, message: str) -> None:
    """Raise ValueError with `message` if `condition` is false."""
    if not condition:
        raise ValueError(message)


def validate_array(
    array: object,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    *,
    min_value: float | None = None,
    upper_bound: float | None = None,
    require_finite: bool = True,
) -> NDArray[Any]:
    """Return `array` if it has `dtype` and `shape`, and `min_value <= value < upper_bound` for all values.

    None in `shape` matches any length. Raise ValueError if a check fails.
    """
    if not isinstance(array, np.ndarray) or array.dtype != dtype:
        raise ValueError("an array has the wrong type")
    has_expected_shape = array.ndim == len(shape) and all(
        expected_length in (None, length) for expected_length, length in zip(shape, array.shape, strict=True)
    )
    require(has_expected_shape, "an array has the wrong shape")
    should_check_finite = require_finite and array.dtype.kind == "f"
    if array.size and (should_check_finite or min_value is not None or upper_bound is not None):
        array_min = array.min()
        array_max = array.max()
        if should_check_finite:
            require(np.isfinite(array_min) and np.isfinite(array_max), "a number is not finite")
        require(min_value is None or array_min >= min_value, "a value is out of range")
        require(upper_bound is None or array_max < upper_bound, "a value is out of range")
    return array
