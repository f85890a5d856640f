"""Text formats of numbers and times, inferred from a column so that imputed values match its format."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import product

import numpy as np
import pyarrow as pa

from voisin.jit.arrays import Vector
from voisin.tables.arrow import cast_to_string, from_numpy
from voisin.tables.levels import MISSING
from voisin.tables.schema import Column
from voisin.tables.table import Table
from voisin.tables.text import is_single_quoted, normalize_text, remove_single_quotes

_EXAMPLE_COUNT = 20
_AFFIXED_NUMBER_PATTERN = re.compile(r"[-+−–]?([^\d.,+−–-]*)[-+−–]?([.,]?\d.*?)(\D*)", re.DOTALL)
_TIME_ZONE_PATTERN = re.compile(r":\d\d(?:[.,]\d+)? ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)$", re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1)
_MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)

_ISO_DATE = "{year:04}-{month:02}-{day:02}"
_DATE_TEMPLATES = (
    _ISO_DATE,
    *(
        separator.join(order).replace("D", day).replace("M", month).replace("Y", year)
        for day, month in (("{day:02}", "{month:02}"), ("{day}", "{month}"))
        for year in ("{year:04}", "{short_year:02}")
        for separator in "/.-"
        for order in ("DMY", "MDY", "YMD")
    ),
    *(
        layout.format(day=day, month=month, year=year)
        for layout in ("{day} {month} {year}", "{day}-{month}-{year}", "{month} {day}, {year}")
        for day in ("{day:02}", "{day}")
        for month in ("{month_name:.3}", "{month_name}")
        for year in ("{year:04}", "{short_year:02}")
    ),
)
_ISO_TIME = "{hour:02}:{minute:02}:{second:02}{fraction}"
_TIME_TEMPLATES = tuple(
    f"{hour}:{{minute:02}}{seconds}{suffix}"
    for hour, suffix in (
        ("{hour:02}", ""),
        ("{hour}", ""),
        ("{hour_of_12}", " {meridiem}"),
        ("{hour_of_12:02}", " {meridiem}"),
    )
    for seconds in (":{second:02}{fraction}", "")
)

FormatExamples = Sequence[tuple[str, float]]
"""Pairs of a cell's text and its parsed value."""


def select_examples(array: pa.Array, values: Vector[np.float64]) -> FormatExamples:
    """Select the first non-missing `values`, the largest in magnitude and the first non-integer.

    Each is paired with its text from `array`.
    """
    row_indices = np.flatnonzero(~np.isnan(values))
    if len(row_indices):
        present_values = values[row_indices]
        extra_positions = [np.abs(present_values).argmax(), (present_values % 1 > 0).argmax()]
        row_indices = np.append(row_indices[:_EXAMPLE_COUNT], row_indices[extra_positions])
    texts = map(normalize_text, cast_to_string(array.take(from_numpy(row_indices))).to_pylist())
    return list(zip(texts, values[row_indices].tolist(), strict=True))


def select_file_examples(array: pa.Array, table: Table, column: Column) -> FormatExamples:
    """Select examples from `array`, the unparsed feature `column` of `table`. A typed array gives none."""
    if array.type != pa.string():
        return ()
    if column.kind != "nominal":
        return select_examples(array, table.numbers[:, table.schema.numeric.index(column)])
    if table.schema.get_format(column.name).keeps_quotes:
        return ()
    codes = table.codes[:, table.schema.nominal.index(column)]
    return select_examples(array, np.where(codes == MISSING, np.nan, codes))


def are_single_quoted(texts: Iterable[str]) -> bool:
    """Test whether `texts` is non-empty and all of its items are in single quotes."""
    return set(map(is_single_quoted, texts)) == {True}


@dataclass(frozen=True)
class NumberStyle:
    """The text format of a numeric column."""

    prefix: str = ""
    suffix: str = ""
    decimal_mark: str = "."
    thousands_separator: str = ""
    min_decimals: int = 0

    @classmethod
    def from_examples(cls, examples: FormatExamples, default_decimal_mark: str) -> "NumberStyle":
        """Infer the style from `examples`, ignoring those in scientific notation."""
        prefix = ""
        suffix = ""
        decimal_mark = ""
        thousands_separator = ""
        decimal_counts = []
        for text, value in examples:
            match = _AFFIXED_NUMBER_PATTERN.fullmatch(remove_single_quotes(text))
            if match is None:
                continue
            example_prefix, digits, example_suffix = match.groups()
            if "e" in digits.lower():
                continue
            example_mark = _find_decimal_mark(digits, value)
            integer_digits, _, decimals = digits.partition(example_mark or "\0")
            prefix = prefix or example_prefix
            suffix = suffix or example_suffix.lstrip(".,:;")
            decimal_mark = decimal_mark or example_mark
            thousands_separator = thousands_separator or re.sub(r"\d", "", integer_digits)[:1]
            decimal_counts.append(len(decimals))
        if not decimal_mark:
            decimal_mark = {".": ",", ",": "."}.get(thousands_separator, default_decimal_mark)
        return cls(prefix, suffix, decimal_mark, thousands_separator, min(decimal_counts, default=0))

    def format(self, value: float) -> str:
        """Format a float to twelve significant digits, or an integer with all of its digits."""
        is_exact = isinstance(value, int) or 1e12 <= abs(value) < 1e16
        digits = f"{round(abs(value)):,}" if is_exact else f"{abs(value):,.12g}"
        if "e" not in digits:
            integer_digits, _, decimals = digits.partition(".")
            decimals = decimals.ljust(self.min_decimals, "0")
            if len(decimals) == 3 and self.min_decimals != 3 and 1 <= abs(value) < 1000:
                # Before exactly three decimals, the mark could be parsed as a thousands separator.
                decimals += "0"
            digits = f"{integer_digits}.{decimals}" if decimals else integer_digits
        digits = digits.translate({ord("."): self.decimal_mark, ord(","): self.thousands_separator})
        sign = "-" if value < 0 else ""
        return f"{sign}{self.prefix}{digits}{self.suffix}"


def _find_decimal_mark(digits: str, value: float) -> str:
    """Return the decimal mark with which `digits` equals `abs(value)`, or "" if it has no decimal mark."""
    match = re.fullmatch(r"(.*)([.,])(\d+)", digits)
    if match is None:
        return ""
    integer_text, mark, decimals = match.groups()
    parsed_value = float(re.sub(r"\D", "", integer_text) + "." + decimals)
    return mark if math.isclose(parsed_value, abs(value)) else ""


@dataclass(frozen=True)
class TimeStyle:
    """The text format of a time column, as a `str.format` template."""

    template: str
    min_decimals: int = 0
    """The minimum number of decimals of the seconds."""

    @classmethod
    def from_examples(
        cls, examples: FormatExamples, *, has_time_of_day: bool, has_seconds: bool
    ) -> "TimeStyle":
        """Find a template that reproduces `examples`, or else use ISO 8601, in UTC if they have a zone."""
        texts = [remove_single_quotes(text) for text, _ in examples]
        fraction_matches = [re.search(r":\d\d\.(\d+)", text) for text in texts]
        min_decimals = min((len(match[1]) if match else 0 for match in fraction_matches), default=0)
        time_templates = [template for template in _TIME_TEMPLATES if "second" in template or not has_seconds]
        if texts and re.match(r"\d+:\d\d", texts[0]):
            # A time without a date may be a duration of more than 24 hours.
            templates = [
                template.replace("{hour}", "{total_hours}").replace("{hour:", "{total_hours:")
                for template in time_templates
            ]
            fallback_template = templates[0]
        else:
            suffixes = ["".join(components) for components in product(" T", time_templates, ("", "Z"))]
            if not has_time_of_day:
                suffixes.insert(0, "")
            templates = [date_template + suffix for date_template in _DATE_TEMPLATES for suffix in suffixes]
            zone = "Z" if any(map(_TIME_ZONE_PATTERN.search, texts)) else ""
            fallback_template = f"{_ISO_DATE} {_ISO_TIME}{zone}" if has_time_of_day else _ISO_DATE
        if examples:
            for template in templates:
                style = cls(template, min_decimals)
                if style.matches_examples(examples):
                    return style
        return cls(fallback_template, min_decimals)

    def matches_examples(self, examples: FormatExamples) -> bool:
        """Test whether formatting the value of each example reproduces its text, apart from single quotes."""
        return all(self.format(value) == remove_single_quotes(text) for text, value in examples)

    def format(self, seconds: float) -> str:
        """Format a time in `seconds` since 1970, in UTC."""
        time = _EPOCH + timedelta(seconds=seconds)
        decimals = f"{time.microsecond:06}".rstrip("0").ljust(self.min_decimals, "0")
        return self.template.format(
            year=time.year,
            short_year=time.year % 100,
            month=time.month,
            month_name=_MONTH_NAMES[time.month - 1],
            day=time.day,
            hour=time.hour,
            total_hours=int(seconds // 3600),
            hour_of_12=(time.hour - 1) % 12 + 1,
            meridiem="AM" if time.hour < 12 else "PM",
            minute=time.minute,
            second=time.second,
            fraction=f".{decimals}" if decimals else "",
        )
