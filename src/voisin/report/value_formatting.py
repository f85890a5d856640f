"""Formatting of table values and model outputs for display."""

import math
from datetime import datetime, time

from voisin.base.formatting import format_number


def format_table_value(value: object, digits: int = 6) -> str:
    """Format a table value: a float with `digits` significant digits, midnight as a date, and None as "?"."""
    if value is None:
        return "?"
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
    return str(value)


def format_at_scale(value: float, scale: float, digits: int = 3) -> str:
    """Format `value` with the number of decimals at which `scale` has `digits` significant digits."""
    decimals = digits - 1 - math.floor(math.log10(scale)) if scale > 0 else None
    return format_number(value, decimals=decimals)


def format_signed(value: float, scale: float) -> str:
    """Format `value` like `format_at_scale`, with an explicit sign unless it rounds to 0."""
    text = format_at_scale(value, scale)
    if not text.strip("0."):
        return "0"
    return f"+{text}" if value > 0 else text
