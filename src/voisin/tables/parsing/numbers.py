"""Parsing of numbers with a decimal point or comma, thousands separators, or a unit symbol."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.tables.arrow import (
    FloatArray,
    Mask,
    cast_to_string,
    from_numpy,
    get_string_bytes,
    get_string_offsets,
    to_numpy,
    to_string_array,
)
from voisin.tables.text import MissingMarkers, match_regex, replace_where

MAX_MAGNITUDE = 1e300
UNIT_SYMBOLS = "%$€£¥₹"
# The number of leading texts that are probed for an unambiguous decimal mark.
MARK_PROBE_COUNT = 8

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
PLAIN_NUMBER_PATTERN = rf"^[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}|(?i:inf|infinity))$"
NUMBER_PREFIX_PATTERN = re.compile(r"[+-]?[.,]?[0-9]")
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"\s*[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")
_ASCII_TRANSLATION = str.maketrans("０１２３４５６７８９．，＋－−–’", "0123456789.,+---'")


def _build_number_pattern(decimal_mark: str, thousands_separator: str) -> str:
    """Build the pattern for one convention. A space or an apostrophe may also separate thousands."""
    grouped_patterns = [
        rf"[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}})+" for separator in (thousands_separator, " ", "'")
    ]
    if thousands_separator == ",":
        # Indian digit grouping, in lakhs and crores.
        grouped_patterns.append(r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")
    ungrouped_pattern = rf"(?:[0-9]+[{decimal_mark}]?[0-9]*|[{decimal_mark}][0-9]+){_EXPONENT}"
    grouped_pattern = rf"(?:{'|'.join(grouped_patterns)})(?:[{decimal_mark}][0-9]*)?"
    return rf"^[+-]?(?:{ungrouped_pattern}|{grouped_pattern}|(?i:inf|infinity))$"


_DECIMAL_POINT_PATTERN = _build_number_pattern(".", ",")
_DECIMAL_COMMA_PATTERN = _build_number_pattern(",", ".")
_NUMBER_PATTERN = re.compile(f"{_DECIMAL_POINT_PATTERN}|{_DECIMAL_COMMA_PATTERN}")


class PlainNumbers(NamedTuple):
    """The parsed values of a chunk whose numbers are all finite and have no thousands separators."""

    values: FloatArray
    """The numbers, with NaN for a missing value."""
    decimal_mark: str = ""
    """The decimal mark, if any cell has one."""
    is_mark_unambiguous: bool = False
    """Whether some cell shows that the mark is not a thousands separator."""
    is_zero_padded: bool = False
    """Whether some cell has four or more digits, of which the first is 0."""


def is_number(text: str) -> bool:
    """Test whether `text` is a number with a decimal point or with a decimal comma."""
    return _NUMBER_PATTERN.match(text) is not None


def is_number_like(text: str) -> bool:
    """Test whether `text` is a number, allowing a unit symbol and non-ASCII digits and signs."""
    if text[:1].isalpha():
        return False
    return is_number(text.translate(_ASCII_TRANSLATION).replace(find_unit_symbol(text), "").strip())


def parse_plain_numbers(array: pa.Array, missing_markers: MissingMarkers) -> PlainNumbers | None:
    """Parse `array` on the fast path, or return None unless every value is a plain number or missing."""
    if array.type != pa.string():
        if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
            return None
        typed_values = to_numpy(array.cast(pa.float64(), safe=False))
        if (np.abs(typed_values) > MAX_MAGNITUDE).any():
            return None
        return PlainNumbers(mask_missing_numbers(typed_values, missing_markers))

    first_text = array[0].as_py().strip() if len(array) else ""
    if (
        not NUMBER_PREFIX_PATTERN.match(first_text)
        and first_text.lower() not in missing_markers.lowercase_markers
    ):
        return None
    text_bytes = bytes(get_string_bytes(array))
    if b"," in text_bytes:
        decimal_mark = ","
    elif b"." in text_bytes:
        decimal_mark = "."
    else:
        decimal_mark = ""
    is_mark_unambiguous = bool(decimal_mark) and any(
        decimal_mark in text
        and NUMBER_PREFIX_PATTERN.match(text.strip())
        and not AMBIGUOUS_NUMBER_PATTERN.fullmatch(text)
        for text in array[:MARK_PROBE_COUNT].to_pylist()
    )
    if decimal_mark == ",":
        if b"." in text_bytes or not is_mark_unambiguous:
            return None
        array = replace_commas(array, text_bytes)
    if b" " in text_bytes:
        array = pc.ascii_trim_whitespace(array)
    values = _cast_texts_to_floats(array, missing_markers)
    if values is None:
        return None
    values = mask_missing_numbers(values, missing_markers)
    is_zero_padded = not decimal_mark and bool(compute_zero_padding_mask(array).any())
    return PlainNumbers(values, decimal_mark, is_mark_unambiguous, is_zero_padded)


def replace_commas(texts: pa.Array, text_bytes: bytes) -> pa.Array:
    """Return `texts`, whose concatenation is `text_bytes`, with a point in place of each comma."""
    offsets = get_string_offsets(texts)
    byte_values = np.frombuffer(text_bytes, np.uint8)
    # Unlike `bytes.replace`, this takes the same time however many commas there are.
    replaced_bytes = byte_values + (byte_values == ord(",")) * np.uint8(ord(".") - ord(","))
    buffers = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(replaced_bytes)]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def compute_zero_padding_mask(texts: pa.Array) -> Mask:
    """Return the mask of the `texts` that have four or more bytes and start with "0"."""
    offsets = get_string_offsets(texts)
    is_padded: Mask = offsets[1:] - offsets[:-1] > 3
    if is_padded.any():
        is_padded &= np.frombuffer(texts.buffers()[2], np.uint8).take(offsets[:-1], mode="clip") == ord("0")
    return is_padded


def mask_missing_numbers(values: FloatArray, missing_markers: MissingMarkers) -> FloatArray:
    """Return `values` with NaN in place of each numeric missing-value marker, such as -999."""
    if not missing_markers.numeric_markers:
        return values
    return np.where(np.isin(values, missing_markers.numeric_markers), np.nan, values)


def compute_missing_mask(texts: pa.Array, missing_markers: MissingMarkers) -> Mask:
    """Return the mask of the `texts` that are a marker in any letter case, and do not end in a digit."""
    offsets = get_string_offsets(texts)
    is_missing: Mask = offsets[1:] == offsets[:-1]
    if is_missing.all():
        return is_missing
    last_digits = np.frombuffer(texts.buffers()[2], np.uint8).take(offsets[1:] - 1) - ord("0")
    non_digit_indices = np.flatnonzero((last_digits > 9) & ~is_missing)
    if non_digit_indices.size:
        non_digit_texts = texts.take(from_numpy(non_digit_indices))
        is_missing[non_digit_indices] = missing_markers.match_ignoring_case(non_digit_texts)
    return is_missing


def cast_present_texts(texts: pa.Array, is_missing: Mask) -> FloatArray | None:
    """Cast `texts` to writable floats, with 0 where `is_missing`. Return None if another text is invalid."""
    if is_missing.all():
        return np.zeros(len(texts))
    has_missing = is_missing.any()
    if has_missing:
        validity_bitmap = pa.py_buffer(np.packbits(~is_missing, bitorder="little"))
        buffers = [validity_bitmap, pa.py_buffer(get_string_offsets(texts)), texts.buffers()[2]]
        texts = pa.Array.from_buffers(pa.string(), len(texts), buffers)
    try:
        values = np.frombuffer(texts.cast(pa.float64()).buffers()[1], np.float64, len(texts))
    except pa.ArrowInvalid:
        return None
    if has_missing:
        values[is_missing] = 0
    return values


def _cast_texts_to_floats(texts: pa.Array, missing_markers: MissingMarkers) -> FloatArray | None:
    """Cast `texts` to floats, with NaN for markers. Return None if one is invalid or too large."""
    is_missing = compute_missing_mask(texts, missing_markers)
    values = cast_present_texts(texts, is_missing)
    if (
        values is None
        or not -MAX_MAGNITUDE <= values.min(initial=0) <= values.max(initial=0) <= MAX_MAGNITUDE
    ):
        return None
    if is_missing.any():
        values[is_missing] = np.nan
    return values


def parse_numbers(texts: pa.Array, *, is_point_decimal: bool = False) -> FloatArray:
    """Parse normalized `texts` to shape (2, n_texts): with a decimal point, then with a decimal comma.

    An invalid number is NaN. With `is_point_decimal`, both rows parse a plain number with a point.
    """
    if not bytes(get_string_bytes(texts)).isascii():
        needs_translation = match_regex(texts, "[０-９−–’]")
        original_texts = texts.filter(from_numpy(needs_translation)).to_pylist()
        ascii_texts = to_string_array(text.translate(_ASCII_TRANSLATION) for text in original_texts)
        texts = replace_where(texts, needs_translation, ascii_texts)
    values = np.full((2, len(texts)), np.nan)
    for convention_values, pattern, thousands_separators in (
        (values[0], _DECIMAL_POINT_PATTERN, ", '"),
        (values[1], _DECIMAL_COMMA_PATTERN, ". '"),
    ):
        is_parsable = match_regex(texts, pattern)
        digits = texts.filter(from_numpy(is_parsable))
        for separator in thousands_separators:
            digits = pc.replace_substring(digits, separator, "")
        convention_values[is_parsable] = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
    if is_point_decimal:
        values[1] = np.where(match_regex(texts, PLAIN_NUMBER_PATTERN), values[0], values[1])
    return values


def coerce_to_floats(texts: pa.Array) -> FloatArray:
    """Convert the `texts` that are plain numbers with a decimal point to floats, and the others to NaN."""
    values = np.full(len(texts), np.nan)
    is_plain = match_regex(texts, PLAIN_NUMBER_PATTERN)
    values[is_plain] = to_numpy(texts.filter(from_numpy(is_plain)).cast(pa.float64()))
    return values


def has_thousands_separator(texts: pa.Array) -> Mask:
    """Return the mask of the `texts` with two or more points or commas, so that one separates thousands."""
    return match_regex(texts, "[.,].*[.,]")


def find_unit_symbol(text: str) -> str:
    """Return the first of `UNIT_SYMBOLS` that `text` contains, or an empty string."""
    return next((symbol for symbol in UNIT_SYMBOLS if symbol in text), "")


def strip_unit(texts: pa.Array, unit: str) -> pa.Array:
    """Remove a leading or trailing `unit` from `texts`.

    The unit is optional, except for "%": 0.5 could mean 50% or 0.5%, so a text without it becomes empty.
    """
    if unit == "%":
        is_unitless = ~match_regex(texts, "%$")
        empty_texts = cast_to_string(pa.nulls(int(is_unitless.sum()), pa.string()))
        texts = replace_where(texts, is_unitless, empty_texts)
    return pc.replace_substring_regex(texts, rf"^([+-]?){re.escape(unit)} ?| ?{re.escape(unit)}$", r"\1")
