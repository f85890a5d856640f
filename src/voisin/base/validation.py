"""Validation of parameter values. Each function takes the name of the parameter, for its error message."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import TypeVar

from voisin.base.errors import InputError

Value = TypeVar("Value")


def check_choice(parameter: str, value: object, choices: Collection[str]) -> None:
    """Raise InputError unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            "invalid_choice",
            "`{parameter}` must be one of {choices:list:20}, not {value!r}.",
            parameter=parameter,
            choices=list(choices),
            value=value,
        )


def check_integer(
    parameter: str, value: object, min_value: int, max_value: float = math.inf, *, optional: bool = False
) -> None:
    """Raise InputError unless `value` is an integer in [`min_value`, `max_value`], or None if `optional`."""
    if optional and value is None:
        return
    if isinstance(value, Integral) and not isinstance(value, bool) and min_value <= int(value) <= max_value:
        return
    raise InputError(
        "invalid_integer",
        "`{parameter}` must be an integer of at least {min_value}, not {value!r}."
        if max_value == math.inf
        else "`{parameter}` must be an integer from {min_value} to {max_value:,}, not {value!r}.",
        parameter=parameter,
        min_value=min_value,
        max_value=max_value,
        value=value,
    )


def check_number(
    parameter: str, value: object, min_value: float, max_value: float = math.inf, *, optional: bool = False
) -> None:
    """Raise InputError unless `value` is finite and in [`min_value`, `max_value`], or None if `optional`."""
    if optional and value is None:
        return
    if isinstance(value, Real) and math.isfinite(value) and not value < min_value and value <= max_value:
        return
    raise InputError(
        "invalid_number",
        "`{parameter}` must be a finite number of at least {min_value:g}, not {value!r}."
        if max_value == math.inf
        else "`{parameter}` must be a number from {min_value:g} to {max_value:g}, not {value!r}.",
        parameter=parameter,
        min_value=min_value,
        max_value=max_value,
        value=value,
    )


def build_unique_mapping(parameter: str, pairs: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    """Build a dict from key-value `pairs`. Raise InputError if a key has two different values."""
    mapping: dict[str, Value] = {}
    for key, value in pairs:
        if key in mapping and mapping[key] != value:
            raise InputError(
                "conflicting_values",
                "`{parameter}` assigns both {first_value} and {second_value} to {key:quoted}. Give only one "
                "value.",
                parameter=parameter,
                key=key,
                first_value=mapping[key],
                second_value=value,
            )
        mapping[key] = value
    return mapping
