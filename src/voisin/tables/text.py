"""Normalization and matching of cell text, and the markers of missing values."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.base.formatting import truncate_text
from voisin.tables.arrow import Mask, from_numpy, get_string_bytes, to_numpy, to_string_array

SPREADSHEET_ERRORS = (
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#N/D", "#¡DIV/0!", "#¡VALOR!"),
)
_COMMON_MISSING_MARKERS = ("?", "~", ".", "NA", "N/A", "NaN", "nan", "null", "NULL")
DEFAULT_MISSING_MARKERS = (*_COMMON_MISSING_MARKERS, *SPREADSHEET_ERRORS)

_TRIMMED_CHARACTERS = " \t\r\n\v\f\0"
_UNICODE_SPACE_PATTERN = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
# Normalization changes none of the characters that this pattern excludes.
_NORMALIZABLE_PATTERN = r"[^\x00-\x7f\x{a1}-\x{2ff}\x{400}-\x{482}\x{4e00}-\x{9fff}\x{ac00}-\x{d7a3}]"


def normalize_text(text: str) -> str:
    """Trim `text`, replace Unicode spaces with ASCII spaces, and convert it to normal form NFC."""
    if text.isascii():
        return text.strip(_TRIMMED_CHARACTERS)
    return unicodedata.normalize(
        "NFC", _UNICODE_SPACE_PATTERN.sub(" ", text).strip(_TRIMMED_CHARACTERS + "\u200b\ufeff")
    )


def normalize_texts(texts: pa.Array) -> pa.Array:
    """Apply `normalize_text` to each string of `texts`."""
    texts = pc.ascii_trim(texts, _TRIMMED_CHARACTERS)
    if bytes(get_string_bytes(texts)).isascii():
        return texts
    if len(texts) < 200:
        return to_string_array(map(normalize_text, texts.to_pylist()))
    # Arrow's Unicode normalization does not compose characters, so Python normalizes these strings.
    is_normalizable = match_regex(texts, _NORMALIZABLE_PATTERN)
    normalized_texts = map(normalize_text, texts.filter(from_numpy(is_normalizable)).to_pylist())
    return replace_where(texts, is_normalizable, to_string_array(normalized_texts))


def unquote_if_all_quoted(texts: list[str], exempt_texts: Collection[str] = ("",)) -> list[str]:
    """Remove the single quotes from `texts` if each one is quoted or is in `exempt_texts`."""
    if all(text in exempt_texts or is_single_quoted(text) for text in texts):
        return list(map(remove_single_quotes, texts))
    return texts


def remove_single_quotes(text: str) -> str:
    """Return the normalized content of `text` if it is in single quotes, else `text` unchanged."""
    return normalize_text(text[1:-1]) if is_single_quoted(text) else text


def is_single_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] == "'"


def extract_prefixes(texts: pa.Array) -> pa.Array:
    """Return each string up to its last `_`, `-`, `.` or space, or the entire string if it has none."""
    return pc.replace_substring_regex(texts, r"(?s)^(.+)[-_. ][^-_. ]*$", r"\1")


def match_regex(texts: pa.Array, pattern: str) -> Mask:
    """Return the mask of the `texts` that contain a match of the RE2 `pattern`."""
    return to_numpy(pc.match_substring_regex(texts, pattern))


def is_in(texts: pa.Array, choices: pa.Array) -> Mask:
    """Return the mask of the `texts` that occur in `choices`."""
    return to_numpy(pc.is_in(texts, value_set=choices))


def replace_where(texts: pa.Array, mask: Mask, replacements: pa.Array) -> pa.Array:
    """Replace the `texts` that `mask` selects with `replacements`, which has one item for each."""
    return pc.replace_with_mask(texts, from_numpy(mask), replacements) if len(replacements) else texts


class MissingMarkers:
    """The strings that mark a missing value. The first is always the empty string."""

    def __init__(self, markers: Iterable[str]) -> None:
        self.markers = tuple(dict.fromkeys(["", *map(normalize_text, markers)]))
        self.marker_set = frozenset(self.markers)
        self.lowercase_markers = frozenset(marker.lower() for marker in self.markers)
        self._marker_array = to_string_array(self.markers)
        self._lowercase_marker_array = to_string_array(self.lowercase_markers)
        numbers = []
        for marker in self.markers:
            with suppress(ValueError):
                numbers.append(float(marker))
        self.numeric_markers = [number for number in numbers if not np.isnan(number)]

    def format_option_value(self, *extra_markers: str) -> str:
        """Format a value for the `missing` option that lists `extra_markers`, then the current markers.

        The current markers are included because the option replaces the defaults. Of the spreadsheet errors,
        only "#N/A" is listed.
        """
        markers = [marker for marker in self.markers[1:] if marker not in SPREADSHEET_ERRORS[1:]]
        # The option splits its value at commas.
        new_markers = [truncate_text(marker, 60) for marker in extra_markers if "," not in marker]
        return ",".join([*new_markers, *markers])

    def is_missing_number(self, text: str) -> bool:
        """Test whether `text` equals a marker by numeric value, or as text in any letter case."""
        with suppress(ValueError):
            if float(text) in self.numeric_markers:
                return True
        return text.lower() in self.lowercase_markers

    def match_exact(self, texts: pa.Array) -> Mask:
        """Return the mask of the `texts` that equal a marker."""
        return is_in(texts, self._marker_array)

    def match_ignoring_case(self, texts: pa.Array) -> Mask:
        """Return the mask of the `texts` that equal a marker in any letter case."""
        return is_in(pc.utf8_lower(texts), self._lowercase_marker_array)


@lru_cache(maxsize=16)
def get_missing_markers(markers: tuple[str, ...]) -> MissingMarkers:
    """Return a cached `MissingMarkers`, since constructing one takes as long as classifying a row."""
    return MissingMarkers(markers)
