"""Inference of whether an untyped column is numeric, a time, nominal or an identifier."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from voisin.base.diagnostics import Diagnostic
from voisin.tables.arrow import from_numpy
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.column_parser import ColumnParser
from voisin.tables.parsing.dates import is_date_like
from voisin.tables.parsing.numbers import UNIT_SYMBOLS, coerce_to_floats, find_unit_symbol, is_number_like
from voisin.tables.parsing.raw_column import RawColumn
from voisin.tables.schema import ColumnFormat
from voisin.tables.text import match_regex

_IDENTIFIER_NAME_PATTERN = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|guid)$|^id[\W_])|[a-z]I[dD]$")
# A column with repeated values needs about this many distinct ones to be an identifier.
MIN_IDENTIFIER_COUNT = 100
# Text is also an identifier if its distinct values reach this count and this fraction of its present values.
_MIN_UNIQUE_COUNT = 20
_MIN_UNIQUE_FRACTION = 0.9
_MAX_SAMPLED_TEXTS = 1000
_MEASUREMENT_PATTERN = re.compile(r"[+-]?\d[\d.,]* ?((?:[^\W\d]|[°/])+)")
# Units such as "mm" are detected only in a column with more distinct texts than this.
_UNIT_DETECTION_THRESHOLD = 10
# With at most this many distinct numbers, a frequent non-numeric text makes the column nominal.
_MAX_NUMERIC_LEVELS = 7


def create_declared_parser(raw_column: RawColumn, *, is_time: bool) -> ColumnParser:
    """Create the parser for a declared numeric or time column, and detect a unit symbol or plain seconds."""
    column_format = ColumnFormat(date_pattern=raw_column.field.date_pattern if is_time else "")
    parser = ColumnParser(raw_column, is_time=is_time, column_format=column_format)
    if parser.is_plain or not parser.unparsable_mask.any():
        return parser
    if not is_time:
        return _create_unit_symbol_parser(parser) or parser
    # Orange interprets plain numbers in a time column as seconds.
    if np.isnan(coerce_to_floats(raw_column.unique_texts)[~parser.missing_mask]).any():
        return parser
    return ColumnParser(raw_column, is_time=True, column_format=ColumnFormat(seconds=True))


def infer_parser(raw_column: RawColumn, notices: ColumnNotices) -> ColumnParser | None:
    """Return the parser for a numeric or time column, or None if the column is nominal.

    A column with only a few unparsable values gets a parser, so that `parse_column` reports them as errors.
    """
    number_parser = ColumnParser(raw_column, is_time=False, column_format=ColumnFormat())
    if number_parser.is_plain or raw_column.numeric_only_chunks:
        return number_parser
    # For most nominal columns, a sample of the texts avoids trying every number and date format.
    sampled_texts = _sample_texts(raw_column.unique_texts)
    if measurement_parser := _infer_measurement_parser(raw_column, sampled_texts, notices):
        return measurement_parser
    if not any(is_number_like(text) or is_date_like(text) for text in sampled_texts):
        is_empty = set(sampled_texts) <= set(raw_column.missing_markers.markers)
        return number_parser if is_empty else None
    if not number_parser.unparsable_mask.any():
        return number_parser
    if symbol_parser := _create_unit_symbol_parser(number_parser):
        notice = Diagnostic("unit_symbol_removed", "Read {columns} as numbers, without the unit symbol.")
        detail = Diagnostic("unit", "{unit}", unit=symbol_parser.column_format.unit)
        notices.add(notice, raw_column.field.name, detail)
        return symbol_parser
    if _is_mostly_parsable(number_parser):
        return number_parser
    time_parser = ColumnParser(raw_column, is_time=True, column_format=ColumnFormat(), is_kind_known=False)
    if _is_mostly_parsable(time_parser):
        return time_parser
    _report_mixed_values(number_parser, notices)
    _report_mixed_values(time_parser, notices)
    return None


def is_word(text: str) -> bool:
    """Test whether `text` resembles no number or date. `infer_parser` finds a column of words nominal."""
    return not (is_number_like(text) or is_date_like(text) or _MEASUREMENT_PATTERN.fullmatch(text))


def _sample_texts(texts: pa.Array) -> list[str]:
    """Return at most `_MAX_SAMPLED_TEXTS` evenly spaced items of `texts`."""
    if len(texts) > _MAX_SAMPLED_TEXTS:
        texts = texts.take(from_numpy(np.linspace(0, len(texts) - 1, _MAX_SAMPLED_TEXTS, dtype=int)))
    sampled_texts: list[str] = texts.to_pylist()
    return sampled_texts


def _infer_measurement_parser(
    raw_column: RawColumn, sampled_texts: Sequence[str], notices: ColumnNotices
) -> ColumnParser | None:
    """Return a parser if most `sampled_texts` are numbers with one unit, such as "39.1 mm", else None."""
    if len(sampled_texts) <= _UNIT_DETECTION_THRESHOLD:
        return None
    matches = list(filter(None, map(_MEASUREMENT_PATTERN.fullmatch, sampled_texts)))
    if 2 * len(matches) <= len(sampled_texts):
        return None
    unit, *other_units = {match[1] for match in matches}
    if not other_units:
        parser = ColumnParser(raw_column, is_time=False, column_format=ColumnFormat(unit=unit))
        if _is_mostly_parsable(parser):
            notice = Diagnostic("unit_removed", "Read {columns} as numbers, without the unit.")
            notices.add(notice, raw_column.field.name, Diagnostic("unit", "{unit}", unit=unit))
            return parser
    notice = Diagnostic(
        "mixed_units",
        "The numbers in {columns} have several units, so they are read as text. Convert them to one unit to "
        "compare them as numbers.",
    )
    detail = Diagnostic("example_value", "{value:quoted}", value=matches[0][0])
    notices.add(notice, raw_column.field.name, detail)
    return None


def _report_mixed_values(parser: ColumnParser, notices: ColumnNotices) -> None:
    """Add a notice for a nominal column if `parser` accepts at least half of its non-missing values."""
    raw_column = parser.raw_column
    text_counts = raw_column.text_counts
    if text_counts[parser.parsable_mask].sum() < text_counts[parser.unparsable_mask].sum():
        return
    notice = Diagnostic(
        "mixed_dates_and_text" if parser.is_time else "mixed_numbers_and_text",
        "Found both {value_type} and text in {columns}, so all values are read as nominal levels. If the "
        "text marks a missing value, add it to `missing={markers!r}`.",
        value_type="dates" if parser.is_time else "numbers",
        markers=raw_column.missing_markers.format_option_value(),
    )
    examples = raw_column.unique_texts.filter(from_numpy(parser.unparsable_mask))[:3].to_pylist()
    notices.add(notice, raw_column.field.name, Diagnostic("example_values", "{values:list}", values=examples))


def has_zero_padded_codes(raw_column: RawColumn) -> bool:
    """Test whether all values are non-negative integers and some have leading zeros, as postal codes do."""
    plain_chunks = raw_column.plain_chunks or []
    if not any(chunk.is_zero_padded for chunk in plain_chunks):
        return False
    return not any(chunk.decimal_mark or (chunk.values < 0).any() for chunk in plain_chunks)


def _create_unit_symbol_parser(number_parser: ColumnParser) -> ColumnParser | None:
    """Create a parser for values such as $12 or 5%. Return None if over 1 in 11 values is unparsable."""
    raw_column = number_parser.raw_column
    has_symbol = number_parser.unparsable_mask & match_regex(raw_column.unique_texts, f"[{UNIT_SYMBOLS}]")
    if not has_symbol.any() or raw_column.numeric_only_chunks:
        return None
    symbol = find_unit_symbol(raw_column.unique_texts[int(has_symbol.argmax())].as_py())
    parser = ColumnParser(raw_column, is_time=False, column_format=ColumnFormat(unit=symbol))
    unparsable_count = raw_column.text_counts[parser.unparsable_mask].sum()
    parsable_count = raw_column.text_counts[parser.parsable_mask].sum()
    return parser if 10 * unparsable_count <= parsable_count else None


def _is_mostly_parsable(parser: ColumnParser) -> bool:
    """Test whether the unparsable values are rare enough to be errors instead of nominal levels.

    They must be a few rows, or a few distinct texts such as "<0.5" and "n.d." among many distinct numbers.
    A column of "2", "3", "4" and "5more" does not qualify.
    """
    text_counts = parser.raw_column.text_counts
    parsable_counts = text_counts[parser.parsable_mask]
    unparsable_counts = text_counts[parser.unparsable_mask]
    if len(parsable_counts) <= _MAX_NUMERIC_LEVELS:
        min_level_frequency = np.clip(text_counts.sum() / 50, 3, 20)
        if unparsable_counts.max(initial=0) >= min_level_frequency:
            # A text this frequent is a level and not a typing error, like "3+" among 0, 1 and 2.
            return False
    parsable_row_count = parsable_counts.sum()
    unparsable_row_count = unparsable_counts.sum()
    if 9 * unparsable_row_count <= parsable_row_count:
        return True
    if unparsable_row_count <= 2 and parsable_row_count >= 2 * unparsable_row_count:
        return True
    return len(unparsable_counts) <= 5 and len(parsable_counts) >= max(8, 4 * len(unparsable_counts))


def is_identifier_name(name: str, *, is_unnamed: bool) -> bool:
    """Test whether a column is unnamed, or has a name such as "id" or "customer_id"."""
    # Every match contains a "d", and that test is faster.
    return is_unnamed or ("d" in name.lower() and _IDENTIFIER_NAME_PATTERN.search(name) is not None)


def is_identifier_column(raw_column: RawColumn, parser: ColumnParser | None, notices: ColumnNotices) -> bool:
    """Test whether the column only identifies rows, and add a notice if so. `parser` is None for text."""
    field = raw_column.field
    if parser is not None and not is_identifier_name(field.name, is_unnamed=field.is_unnamed):
        return False
    is_present = ~raw_column.missing_markers.match_exact(raw_column.unique_texts)
    distinct_count = int(is_present.sum())
    if distinct_count < 2:
        return False
    has_identifier_name = _IDENTIFIER_NAME_PATTERN.search(field.name) is not None

    if not raw_column.has_duplicates(is_present):
        if parser is not None and not has_identifier_name:
            is_integer = match_regex(raw_column.unique_texts, r"^-?\d+(?:\.0*)?$")
            if not is_integer[is_present].all():
                return False
        notice = Diagnostic(
            "unique_identifier",
            "Treated {columns} as metadata, because every value is distinct. Use `nominal` or `numeric` to "
            "make it a feature.",
        )
    elif has_identifier_name and distinct_count > MIN_IDENTIFIER_COUNT:
        notice = Diagnostic(
            "repeated_identifier",
            "Treated {columns} as metadata, because it appears to be an identifier. Its values repeat: use "
            "`group` to keep rows with the same value on the same side of every split.",
        )
    elif parser is None and _is_nearly_unique(distinct_count, raw_column.text_counts[is_present].sum()):
        notice = Diagnostic(
            "nearly_unique_identifier",
            "Treated {columns} as metadata, because nearly every value is distinct. Use `nominal` to make it "
            "a feature.",
        )
    else:
        return False
    notices.add(notice, field.name)
    return True


def _is_nearly_unique(distinct_count: int, value_count: int) -> bool:
    return distinct_count >= max(_MIN_UNIQUE_COUNT, _MIN_UNIQUE_FRACTION * value_count)


def has_repeated_levels(level_count: int, value_count: int) -> bool:
    """Test whether text repeats so often that only its column's name could make it an identifier."""
    return level_count < value_count and not _is_nearly_unique(level_count, value_count)
