"""Preservation of declared column kinds and roles on output, as an Orange header or as suggested options."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.base.diagnostics import Diagnostic
from voisin.base.notices import notify
from voisin.io.formats.text.first_rows import is_number_or_date
from voisin.tables.arrow import combine_chunks, to_string_array
from voisin.tables.filling.styles import TimeStyle
from voisin.tables.parsing.dates import parse_dates
from voisin.tables.raw_table import HeaderField, RawTable
from voisin.tables.schema import Schema
from voisin.tables.table import Table
from voisin.tables.text import is_in, normalize_texts, replace_where

_ORANGE_TYPE_BY_KIND = {
    "numeric": "continuous",
    "nominal": "discrete",
    "ordinal": "discrete",
    "time": "time",
    "text": "string",
}
_ORANGE_FLAG_BY_ROLE = {"class": "class", "meta": "meta", "weight": "weight", "ignored": "ignore"}


def resolve_fields(
    raw_table: RawTable, schema: Schema, index_by_name: Mapping[str, int]
) -> list[HeaderField]:
    """Return the fields of `raw_table` with the kinds and roles of `schema`.

    `index_by_name` maps the column names of `schema` to field indices.
    """
    fields = list(raw_table.fields)
    for column in schema.columns:
        if (index := index_by_name.get(column.name)) is not None:
            kind = fields[index].kind if column.role == "ignored" else column.kind
            fields[index] = fields[index]._replace(kind=kind, role=column.role)
    return fields


def create_orange_header(fields: Sequence[HeaderField]) -> pa.Table:
    """Create a table whose column names and two rows are the three lines of an Orange header."""
    columns = []
    for field in fields:
        orange_type = _ORANGE_TYPE_BY_KIND.get(field.kind or "", "")
        if orange_type == "discrete" and len(field.levels) > 1:
            orange_type = " ".join(level.replace(" ", "\\ ") for level in field.levels)
        columns.append(to_string_array([orange_type, _ORANGE_FLAG_BY_ROLE.get(field.role or "", "")]))
    return pa.Table.from_arrays(columns, [field.name for field in fields])


def remove_format_syntax(table: pa.Table, raw_table: RawTable, *, has_orange_header: bool) -> pa.Table:
    """Rewrite the missing markers, escapes and dates in `table` that are specific to the input format.

    Rows from an Orange `raw_table` are unchanged if the output `has_orange_header`.
    """
    if not raw_table.has_declarations or (raw_table.is_orange and has_orange_header):
        return table
    markers = to_string_array(["*"] if raw_table.is_orange else raw_table.extra_missing_markers)
    for column_index, field in enumerate(raw_table.fields):
        texts = combine_chunks(table.column(column_index))
        marker_mask = is_in(normalize_texts(texts), markers)
        if marker_mask.any() and "*" not in field.levels:
            texts = replace_where(texts, marker_mask, to_string_array([""] * int(marker_mask.sum())))
        if raw_table.is_orange:
            texts = pc.replace_substring(texts, "\\ ", " ")
        if field.date_pattern:
            texts = _normalize_dates(texts, field.date_pattern)
        table = table.set_column(column_index, table.field(column_index), texts)
    return table


def _normalize_dates(texts: pa.Array, date_pattern: str) -> pa.Array:
    """Rewrite the dates in `texts` from the ARFF `date_pattern` to the default `TimeStyle`."""
    day_first_seconds, month_first_seconds = parse_dates(
        normalize_texts(texts), allow_compact=True, date_pattern=date_pattern
    )
    seconds = month_first_seconds if date_pattern.startswith("M") else day_first_seconds
    date_mask = ~np.isnan(seconds)
    has_time_of_day = any(hour_symbol in date_pattern for hour_symbol in "HhKk")
    style = TimeStyle.from_examples((), has_time_of_day=has_time_of_day, has_seconds=True)
    return replace_where(texts, date_mask, to_string_array(map(style.format, seconds[date_mask].tolist())))


def report_lost_declarations(
    raw_table: RawTable, fields: Sequence[HeaderField], training_table: Table
) -> None:
    """Issue a notice with the options that restore the declarations of `raw_table` in a plain-header output.

    `fields` is the result of `resolve_fields`. No notice is issued if no option is needed.
    """
    options = _list_equivalent_options(raw_table, fields, training_table)
    if not options:
        return
    weight_note = None
    if weight_names := [field.name for field in fields if field.role == "weight"]:
        weight_note = Diagnostic(
            "row_weights_lost", " No option restores the row weights in {names:list}.", names=weight_names
        )
    format_note = None
    if raw_table.has_declarations:
        format_note = Diagnostic("tab_format_suggested", " A .tab output file preserves all declarations.")
    notify(
        "declarations_lost",
        "The output does not declare column kinds and roles. To read it in the same way as the input, "
        "specify {options}.{weight_note}{format_note}",
        options=_join_options(options),
        weight_note=weight_note,
        format_note=format_note,
    )


def _list_equivalent_options(
    raw_table: RawTable, fields: Sequence[HeaderField], training_table: Table
) -> list[Diagnostic]:
    """Return a parameter reference for each read option that replaces a declaration of `raw_table`."""
    features = [field for field in fields if field.role == "feature"]
    # Names with a prefix such as `cD#` are excluded, because the output retains the prefix.
    field_pairs = [
        (field, declared_field)
        for field, declared_field in zip(fields, raw_table.fields, strict=True)
        if declared_field.raw_name.strip() == declared_field.name
    ]
    nominal_names = (column.name for column in training_table.schema.nominal)
    levels_by_name = dict(zip(nominal_names, training_table.levels, strict=True))
    names_by_parameter: dict[str, list[str]] = {"target": [], "ignore": [], "nominal": [], "numeric": []}
    for field, declared_field in field_pairs:
        levels = levels_by_name.get(field.name, ())
        has_declared_role = declared_field.role or declared_field.is_index or declared_field.kind == "text"
        if field.role == "class":
            is_before_last_feature = bool(features) and fields.index(field) < fields.index(features[-1])
            if is_before_last_feature or field.kind == "numeric":
                names_by_parameter["target"].append(field.name)
            if field.kind == "numeric":
                names_by_parameter["numeric"].append(field.name)
        elif field.role != "feature" and has_declared_role:
            names_by_parameter["ignore"].append(field.name)
        elif declared_field.kind == "nominal" and any(map(is_number_or_date, levels)):
            names_by_parameter["nominal"].append(field.name)
    options = [
        Diagnostic("column_option", "`{parameter}={value!r}`", parameter=parameter, value=",".join(names))
        for parameter, names in names_by_parameter.items()
        if names
    ]
    options += [
        Diagnostic(
            "ordinal_option", "`ordinal='{name}={levels}'`", name=field.name, levels=",".join(field.levels)
        )
        for field, declared_field in field_pairs
        if declared_field.kind == "ordinal"
    ]
    return options


def _join_options(options: Sequence[Diagnostic]) -> Diagnostic:
    """Join the nonempty `options` with spaces, so that they can be copied to a command line.

    The list is split in halves, which keeps the nesting depth logarithmic.
    """
    if len(options) == 1:
        return options[0]
    middle = len(options) // 2
    return Diagnostic(
        "option_list",
        "{left} {right}",
        left=_join_options(options[:middle]),
        right=_join_options(options[middle:]),
    )
