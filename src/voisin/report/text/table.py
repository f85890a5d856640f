"""The text output of `voisin inspect` for a table."""

from functools import partial

import numpy as np

from voisin.base.formatting import format_count, format_list
from voisin.base.json_values import JsonObject
from voisin.report.layout import align_columns, sanitize_text
from voisin.tables.options import SEPARATORS

_MAX_NOMINAL_LEVELS = 4
_MAX_ORDINAL_LEVELS = 8


def format_table_summary(summary: JsonObject) -> str:
    """Format the size of a table, and the kind, role, missing count and values of each column."""
    columns = summary["columns"]
    title = f"{format_count(summary['rows'], 'row')}, {format_count(len(columns), 'column')}"
    for separator_name, separator in SEPARATORS.items():
        if separator == summary["separator"]:
            title += f", separated by {separator_name}s"
    rows = [["column", "kind", "role", "missing", "values"]]
    for column in columns:
        name = sanitize_text(column["name"])
        kind = f"{column['kind']}*" if column["guessed"] else column["kind"]
        rows.append([name, kind, column["role"], f"{column['missing']:,}", _summarize_values(column)])
    lines = [title, "", *align_columns(rows, left_aligned=(0, 1, 2, 4))]
    if any(column["guessed"] for column in columns):
        lines += ["", "* inferred from the values; --nominal and --numeric set a kind"]
    if summary["notices"]:
        lines += ["", *(f"notice: {notice}" for notice in summary["notices"])]
    return "\n".join(lines)


def _summarize_values(column: JsonObject) -> str:
    """Format the distinct count, the levels or the range of `column`, according to its kind."""
    if column["kind"] == "text":
        return f"{column['distinct']:,} distinct"
    if column["kind"] == "ordinal":
        return format_list(column["levels"], _MAX_ORDINAL_LEVELS, partial(sanitize_text, max_length=20))
    if column["kind"] == "nominal":
        level_counts = sorted(zip(column["levels"], column["counts"], strict=True), key=lambda pair: -pair[1])
        return format_list(level_counts, _MAX_NOMINAL_LEVELS, _format_level_count) or "none"
    if column["mean"] is None:
        return "none"
    if column["kind"] == "time" and max(-column["min"], column["max"]) < 1e12:
        earliest, latest = (np.datetime64(round(column[key]), "s") for key in ("min", "max"))
        return f"{earliest} to {latest}".replace("T00:00:00", "").replace("T", " ")
    return f"{column['min']:.10g} to {column['max']:.10g}, mean {column['mean']:.6g}, std {column['std']:.4g}"


def _format_level_count(level_count: tuple[str, int]) -> str:
    level, count = level_count
    return f"{sanitize_text(level, 20)} ({count:,})"
