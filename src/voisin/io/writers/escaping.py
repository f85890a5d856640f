"""Escaping of output cells that a terminal or a spreadsheet program would otherwise execute."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.base.formatting import CONTROL_CHARACTER_PATTERN, escape_control_characters
from voisin.base.notices import notify
from voisin.tables.arrow import Mask, from_numpy, get_string_bytes, get_string_offsets, to_string_array
from voisin.tables.parsing.numbers import UNIT_SYMBOLS, parse_numbers
from voisin.tables.text import match_regex, normalize_texts, replace_where

# A lookup table of the bytes that can start a formula.
_FORMULA_PREFIX_MASK = np.isin(np.arange(256), list(b"=+-@\t\r"))
_SIGN_OR_SIMPLE_NUMBER_PATTERN = r"^\s*(?:[=+@-]?|[+-][0-9]+[.,]?[0-9]*%?)\s*$"


def escape_for_terminal(texts: pa.Array) -> pa.Array:
    """Replace the control characters in `texts` by escape sequences."""
    control_mask = match_regex(texts, CONTROL_CHARACTER_PATTERN)
    escaped_texts = map(escape_control_characters, texts.filter(from_numpy(control_mask)).to_pylist())
    return replace_where(texts, control_mask, to_string_array(escaped_texts))


class FormulaEscaper:
    """A callable that prefixes `'` to each cell of one file that a spreadsheet would evaluate."""

    def __init__(self) -> None:
        self._escaped_count = 0
        self._first_formula = ""

    def __call__(self, texts: pa.Array) -> pa.Array:
        formula_mask = _compute_formula_mask(texts)
        if not formula_mask.any():
            return texts
        formulas = texts.filter(from_numpy(formula_mask))
        self._escaped_count += len(formulas)
        if not self._first_formula:
            self._first_formula = formulas[0].as_py()
        return replace_where(texts, formula_mask, pc.binary_replace_slice(formulas, 0, 0, "'"))

    def report_escaped_cells(self, file: str) -> None:
        """Issue a notice if any cell of `file` was escaped."""
        if self._escaped_count:
            notify(
                "formulas_escaped",
                "Inserted ' before {cell_count:count:cell} that a spreadsheet would evaluate as a formula, "
                "such as {example:quoted}. The .tsv, .parquet and .xlsx formats leave cells unchanged.",
                cell_count=self._escaped_count,
                example=self._first_formula,
                file=file,
            )


def _compute_formula_mask(texts: pa.Array) -> Mask:
    """Return a mask of the `texts` that start like a formula, and are neither a number nor a single sign.

    The tests run in order of increasing cost, each on the remaining candidates only.
    """
    offsets = get_string_offsets(texts)
    candidate_mask: Mask = offsets[1:] > offsets[:-1]
    if candidate_mask.any():
        byte_values = np.frombuffer(get_string_bytes(texts), np.uint8)
        first_bytes = byte_values.take(offsets[:-1] - offsets[0], mode="clip")
        candidate_mask &= _FORMULA_PREFIX_MASK.take(first_bytes)
    for match_safe_texts in (_match_signs_and_simple_numbers, _match_formatted_numbers):
        if candidate_mask.any():
            candidate_mask[candidate_mask] = ~match_safe_texts(texts.filter(from_numpy(candidate_mask)))
    return candidate_mask


def _match_signs_and_simple_numbers(texts: pa.Array) -> Mask:
    return match_regex(texts, _SIGN_OR_SIMPLE_NUMBER_PATTERN)


def _match_formatted_numbers(texts: pa.Array) -> Mask:
    """Return a mask of the `texts` that are numbers, with either decimal mark and an optional unit symbol."""
    unitless_texts = pc.replace_substring_regex(
        normalize_texts(texts), f"^([+-]?)[{UNIT_SYMBOLS}] ?| ?[{UNIT_SYMBOLS}]$", r"\1"
    )
    decimal_point_values, decimal_comma_values = parse_numbers(unitless_texts)
    number_mask: Mask = ~(np.isnan(decimal_point_values) & np.isnan(decimal_comma_values))
    return number_mask
