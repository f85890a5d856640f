"""The JSON types that columns of text stand for, passed to the writer in the Arrow metadata of the rows.

An empty cell is null. Except in a "string" column, so is a missing-value marker. Other cells are:

- "string", "text": strings.
- "number": numbers if they can be parsed to one value, as 1.234,5 can.
- "scalar": numbers or booleans if they are in JSON's syntax, which excludes 007.
- "nested": as "scalar", or arrays and objects if they are valid JSON.

A cell that does not meet the condition is a string.
"""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from voisin.tables.options import ReadOptions
from voisin.tables.parsing.raw_column import resolve_missing_markers
from voisin.tables.raw_table import RawTable, ValueType
from voisin.tables.schema import Column, Schema

JSON_SCALAR_PATTERN = r"^(?:true|false|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)$"

_TABLE_KEY = b"voisin value types"
_LABEL_KEY = b"voisin scalar labels"


class ValueTypes(NamedTuple):
    """The interpretation of the text in a table."""

    types: Sequence[ValueType]
    """One type per column."""
    missing_markers: Sequence[str] = ()


def attach_value_types(
    raw_rows: pa.Table, raw_table: RawTable, schema: Schema, options: ReadOptions
) -> pa.Table:
    """Return `raw_rows` with the value types that its format declares, or else that `schema` implies."""
    column_by_name = {column.name.casefold(): column for column in schema.columns}
    columns = [column_by_name.get(field.name.casefold()) for field in raw_table.fields]
    types = [
        field.value_type or _infer_value_type(column, schema)
        for field, column in zip(raw_table.fields, columns, strict=True)
    ]
    markers = resolve_missing_markers(raw_table, options, schema.missing).markers
    return raw_rows.replace_schema_metadata({_TABLE_KEY: json.dumps(ValueTypes(types, markers))})


def _infer_value_type(column: Column | None, schema: Schema) -> ValueType:
    """Return the type for a `column` of `schema`, or for one that the training table lacks."""
    if column is None or column.role == "ignored":
        return "scalar"
    if column.kind == "numeric":
        return "number"
    column_format = schema.get_format(column.name)
    if column.role == "class" or column_format.seconds:
        return "scalar"
    # These declared levels are spelled like missing values.
    return "string" if column_format.levels else "text"


def mark_label_field(field: pa.Field, labels: Sequence[str]) -> pa.Field:
    """Return the `field` of a column of `labels`, marked as "scalar" if all are numbers or booleans."""
    is_scalar = field.type == pa.string() and all(re.match(JSON_SCALAR_PATTERN, label) for label in labels)
    return field.with_metadata({_LABEL_KEY: ""}) if is_scalar else field


def get_value_types(table: pa.Table) -> ValueTypes:
    """Return the value types of `table`. Columns that are neither from a file nor marked are "string"."""
    attached = ValueTypes(*json.loads((table.schema.metadata or {}).get(_TABLE_KEY, "[[]]")))
    added_types: list[ValueType] = [
        "scalar" if _LABEL_KEY in (field.metadata or {}) else "string"
        for field in list(table.schema)[len(attached.types) :]
    ]
    return attached._replace(types=[*attached.types, *added_types])
