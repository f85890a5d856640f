"""The separator and decimal mark of a CSV file, passed to the writer in the Arrow metadata of its rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from voisin.io.value_types import attach_value_types
from voisin.tables.arrow import cast_to_string, combine_chunks
from voisin.tables.options import DECIMAL_MARK_NAMES, ReadOptions
from voisin.tables.raw_table import RawTable
from voisin.tables.schema import Schema
from voisin.tables.text import match_regex

_SEPARATOR_KEY = b"voisin separator"
_DECIMAL_KEY = b"voisin decimal"
_PROBE_ROW_COUNT = 100
_PROBE_COLUMN_COUNT = 100


class Dialect(NamedTuple):
    """The field separator and the decimal mark of a CSV file."""

    separator: str = ","
    decimal_mark: str = "."


def attach_dialect(raw_rows: pa.Table, raw_table: RawTable, schema: Schema, options: ReadOptions) -> pa.Table:
    """Return `raw_rows`, with its value types in its metadata, and its dialect if it has semicolons."""
    raw_rows = attach_value_types(raw_rows, raw_table, schema, options)
    if raw_table.separator != ";":
        return raw_rows
    decimal_mark = infer_decimal_mark(raw_rows, schema, options)
    dialect = {_SEPARATOR_KEY: ";", _DECIMAL_KEY: decimal_mark}
    return raw_rows.replace_schema_metadata(raw_rows.schema.metadata | dialect)


def get_dialect(raw_rows: pa.Table) -> Dialect:
    """Return the dialect that `attach_dialect` stored in `raw_rows`, or else the default dialect."""
    metadata = raw_rows.schema.metadata or {}
    if _SEPARATOR_KEY not in metadata:
        return Dialect()
    return Dialect(metadata[_SEPARATOR_KEY].decode(), metadata[_DECIMAL_KEY].decode())


def infer_decimal_mark(raw_rows: pa.Table, schema: Schema, options: ReadOptions) -> str:
    """Return the mark of `options.decimal`, else the more frequent one in the first rows, else `schema`'s."""
    if options.decimal is not None:
        return ".,"[DECIMAL_MARK_NAMES.index(options.decimal)]
    columns = raw_rows.slice(0, _PROBE_ROW_COUNT).columns[:_PROBE_COLUMN_COUNT]
    texts = pa.concat_arrays([cast_to_string(combine_chunks(column)) for column in columns])
    # A mark before exactly three digits is not counted, because it may be a thousands separator.
    point_count, comma_count = (
        np.count_nonzero(match_regex(texts, rf"^[^.,]*\d{mark}(?:\d\d?|\d{{4,}})[^\d.,]*$"))
        for mark in (r"\.", ",")
    )
    if point_count != comma_count:
        return "," if comma_count > point_count else "."
    conventions = {
        schema.get_format(column.name).convention for column in schema.columns if column.kind == "numeric"
    }
    return "," if DECIMAL_MARK_NAMES.index("comma") in conventions else "."
