"""Formatting of user text and numbers for messages, terminals and HTML pages."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import TypeVar

Item = TypeVar("Item")

CONTROL_CHARACTER_PATTERN = r"[\x00-\x1f\x7f-\x9f]"
# Control characters, line separators, and code points that are invalid in XML or UTF-8.
_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")
MISSING_PLACEHOLDER = "-"
# The Unix timestamps at which the years 1 and 9999 start.
TIMESTAMP_RANGE = (-62_135_596_800, 253_370_764_800)


def escape_control_characters(text: str, *, allowed: str = "") -> str:
    """Escape the control characters that are not in `allowed`, so that a terminal does not interpret them."""

    def escape_match(match: re.Match[str]) -> str:
        character = match[0]
        return character if character in allowed else repr(character)[1:-1]

    return re.sub(CONTROL_CHARACTER_PATTERN, escape_match, text)


def truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` characters, including an ellipsis."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_single_line(text: str, max_length: int = 200) -> str:
    """Replace each run of line breaks and unprintable characters with a space, and truncate the result."""
    return truncate_text(_UNPRINTABLE_PATTERN.sub(" ", text), max_length)


def quote_text(text: object) -> str:
    """Truncate and quote user text for a message, and escape its control characters."""
    return repr(truncate_text(str(text), 61))


def format_list(
    items: Iterable[Item], max_items: int = 5, formatter: Callable[[Item], str] = quote_text
) -> str:
    """Join the first `max_items` items with commas, and append the number of omitted items."""
    items = list(items)
    text = ", ".join(map(formatter, items[:max_items]))
    omitted_count = len(items) - max_items
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format `count` with its noun, as in "1 row" or "1,200 rows". `plural` defaults to `noun` + "s"."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {plural or noun + 's'}"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage. A value strictly between 0 and 1 is not rounded to 0% or 100%."""
    if fraction is None:
        return MISSING_PLACEHOLDER
    if 0.9995 <= fraction < 1 - 1e-11:
        return ">99.9%"
    if 1e-11 < fraction < 0.0005:
        return "<0.1%"
    return f"{fraction:.1%}"


def format_number(value: float | None, digits: int = 4, *, decimals: int | None = None) -> str:
    """Format `value` with `digits` significant digits, or with `decimals` decimal places if that is set.

    All integer digits are kept for magnitudes below 1e15. None and NaN give `MISSING_PLACEHOLDER`.
    """
    if value is None or value != value:
        return MISSING_PLACEHOLDER
    if decimals is not None and decimals < 9 and abs(value) < 1e15:
        return f"{value:z,.{max(decimals, 0)}f}"
    if 10**digits <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def format_value(value: object, digits: int = 6) -> str:
    """Format a JSON value, such as a setting, for display."""
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {format_value(item, digits)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(format_value(item, digits) for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or isinstance(value, float):
        return format_number(value, digits)
    return str(value)


def format_date(timestamp: float) -> str:
    """Format a Unix timestamp as an ISO date, such as 2009-11-21, after clipping it to `TIMESTAMP_RANGE`."""
    min_timestamp, max_timestamp = TIMESTAMP_RANGE
    seconds = min(max(timestamp, min_timestamp), max_timestamp)
    return str((datetime(1970, 1, 1) + timedelta(seconds=seconds)).date())
