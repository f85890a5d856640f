"""Writer for JSON Lines in UTF-8: one object per row, with null for a missing value."""

import json
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.base.threads import make_slices
from voisin.io.dialect import get_dialect
from voisin.io.value_types import JSON_SCALAR_PATTERN, get_value_types
from voisin.tables.arrow import (
    Mask,
    cast_to_string,
    combine_chunks,
    from_numpy,
    get_string_bytes,
    to_numpy,
    to_string_array,
    to_string_scalar,
)
from voisin.tables.names import make_unique_names
from voisin.tables.parsing.numbers import parse_numbers
from voisin.tables.raw_table import ValueType
from voisin.tables.text import (
    MissingMarkers,
    get_missing_markers,
    match_regex,
    normalize_texts,
    replace_where,
)

_CELLS_PER_BATCH = 1 << 20


class JsonLinesWriter:
    """A `TableWriter` for JSON Lines."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, table: pa.Table, decimals: int | None = None) -> None:
        """Append the rows of `table`, with unique keys. `decimals` is ignored."""
        value_types = get_value_types(table)
        markers = get_missing_markers(tuple(value_types.missing_markers))
        has_decimal_comma = get_dialect(table).decimal_mark == ","
        keys = [json.dumps(name, ensure_ascii=False) for name in make_unique_names(table.column_names)]
        prefixes = to_string_array(f"{',' if index else '{'}{key}:" for index, key in enumerate(keys))
        for row_slice in make_slices(len(table), 1 + _CELLS_PER_BATCH // len(keys)):
            parts = []
            columns = table[row_slice].columns
            for prefix, column, value_type in zip(prefixes, columns, value_types.types, strict=True):
                values = _encode_column(combine_chunks(column), value_type, markers, has_decimal_comma)
                parts += [prefix, values.fill_null(to_string_scalar("null"))]
            lines = pc.binary_join_element_wise(*parts, to_string_scalar("}\n"), to_string_scalar(""))
            self._stream.write(get_string_bytes(lines))
        self._stream.flush()


def _encode_column(
    column: pa.Array, value_type: ValueType, markers: MissingMarkers, has_decimal_comma: bool
) -> pa.Array:
    """Return the JSON text of each value of `column`, or null. The other arguments apply to strings."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    types = pa.types
    if types.is_nested(column.type):
        # The round trip replaces NaN and infinities, which JSON lacks, with null.
        values = json.loads(json.dumps(column.to_pylist(), default=str), parse_constant=lambda _: None)
        return to_string_array(json.dumps(value, ensure_ascii=False) for value in values)
    texts = cast_to_string(column)
    predicates = (types.is_floating, types.is_integer, types.is_decimal, types.is_duration, types.is_boolean)
    if any(predicate(column.type) for predicate in predicates):
        return _mask_values(texts, ~match_regex(texts, JSON_SCALAR_PATTERN))
    if value_type == "string":
        return _mask_values(_quote_texts(texts), to_numpy(pc.binary_length(texts)) == 0)

    trimmed_texts = normalize_texts(texts)
    missing_mask = markers.match_exact(trimmed_texts)
    string_mask = np.ones(len(texts), bool)
    if value_type == "number":
        missing_mask = markers.match_ignoring_case(trimmed_texts)
        texts = _normalize_numbers(trimmed_texts, has_decimal_comma)
    if value_type != "text":
        string_mask = ~match_regex(texts, JSON_SCALAR_PATTERN)
    if value_type == "nested":
        string_mask &= ~np.array([_is_json_container(text) for text in texts.to_pylist()])
    strings = _quote_texts(texts.filter(from_numpy(string_mask)))
    return _mask_values(replace_where(texts, string_mask, strings), missing_mask)


def _normalize_numbers(texts: pa.Array, has_decimal_comma: bool) -> pa.Array:
    """Rewrite numbers such as 1.234,5 and +.5 in JSON's syntax. Those that are in it keep their digits."""
    rewrite_mask = ~match_regex(texts, JSON_SCALAR_PATTERN)
    if has_decimal_comma:
        rewrite_mask |= match_regex(texts, r"\.")
    point_values, comma_values = parse_numbers(texts.filter(from_numpy(rewrite_mask)))
    if has_decimal_comma:
        values = np.where(np.isnan(comma_values), point_values, comma_values)
    else:
        values = np.where(np.isnan(point_values), comma_values, point_values)
        # Without a dialect, the value of a cell such as 1,234 is not known here.
        values[np.abs(point_values - comma_values) > 0] = np.nan
    is_number = np.isfinite(values)
    rewrite_mask[rewrite_mask] = is_number
    return replace_where(texts, rewrite_mask, cast_to_string(from_numpy(values[is_number])))


def _is_json_container(text: str) -> bool:
    """Return whether `text` is a JSON array or object on one line, without NaN or an infinity."""
    try:
        # `int` raises `ValueError` for these tokens.
        return isinstance(json.loads(text, parse_constant=int), list | dict) and not {"\n", "\r"} & set(text)
    except (ValueError, RecursionError):
        return False


def _quote_texts(texts: pa.Array) -> pa.Array:
    """Convert `texts` to JSON strings."""
    quote = to_string_scalar('"')
    quoted_texts = pc.binary_join_element_wise(quote, texts, quote, to_string_scalar(""))
    escape_mask = match_regex(texts, r'["\\\x00-\x1f]')
    special_texts = texts.filter(from_numpy(escape_mask)).to_pylist()
    escaped_texts = to_string_array(json.dumps(text, ensure_ascii=False) for text in special_texts)
    return replace_where(quoted_texts, escape_mask, escaped_texts)


def _mask_values(texts: pa.Array, null_mask: Mask) -> pa.Array:
    """Return `texts` with nulls where `null_mask` is true."""
    return pc.if_else(from_numpy(null_mask), pa.nulls(len(texts), pa.string()), texts)
