"""The text output of `voisin explain`, at most 80 columns wide."""

import re
import textwrap

from rich.cells import cell_len, set_cell_size

from voisin.base.formatting import format_count
from voisin.report.layout import align_columns, sanitize_text
from voisin.report.row_report import LEADING_COLUMN_COUNT, RowReport

_MAX_LINE_WIDTH = 80
_MAX_NAME_WIDTH = 22
_MAX_VALUE_WIDTH = 12
_MAX_FEATURES = 15
_NUMBER_PATTERN = re.compile(r"[-+\d.,e]{1,21}")


def format_row_report(report: RowReport) -> list[str]:
    """Format the messages, the neighbor table and the feature contributions of `report` as lines."""
    messages = filter(None, [*report.messages, report.novelty_warning])
    return [
        *(line for message in messages for line in _wrap_message(message)),
        "",
        *_format_neighbor_table(report),
        "",
        *_wrap_message(report.contributions.caption),
        *_fit_table_to_width(report.contributions.table_rows),
    ]


def _fit_table_to_width(rows: list[list[str]]) -> list[str]:
    """Align `rows`, and truncate their longest values until the lines fit in `_MAX_LINE_WIDTH`."""
    max_width = _MAX_LINE_WIDTH
    while True:
        lines = align_columns(_truncate_table(rows, max_width, max_width))
        if _compute_display_width(lines) <= _MAX_LINE_WIDTH:
            return lines
        max_width -= 1


def _format_neighbor_table(report: RowReport) -> list[str]:
    """Format one column per neighbor, for as many as fit. One column per feature would be too wide."""
    neighbor_column_count = len(report.neighbor_table[0]) - LEADING_COLUMN_COUNT
    feature_header = ["", "this row", *[""] * neighbor_column_count]
    rows = [*report.neighbor_table, feature_header, *report.feature_table[:_MAX_FEATURES]]
    rows = _truncate_table(rows, _MAX_NAME_WIDTH, _MAX_VALUE_WIDTH)
    lines = align_columns(rows)
    while _compute_display_width(lines) > _MAX_LINE_WIDTH:
        rows = [row[:-1] for row in rows]
        lines = align_columns(rows)
    omitted_neighbor_count = report.neighbor_count - (len(rows[0]) - LEADING_COLUMN_COUNT)
    if omitted_neighbor_count:
        count_text = format_count(omitted_neighbor_count, "more neighbour")
        lines.append(f"… and {count_text}; predict --explain lists all.")
    omitted_feature_count = len(report.feature_table) - _MAX_FEATURES
    if omitted_feature_count > 0:
        lines.append(f"… and {format_count(omitted_feature_count, 'column')} with less influence here.")
    return lines


def _compute_display_width(lines: list[str]) -> int:
    return max(map(cell_len, lines), default=0)


def _truncate_table(rows: list[list[str]], name_width: int, value_width: int) -> list[list[str]]:
    """Truncate the first column of `rows` to `name_width`, and the others to `value_width`."""
    return [
        [_truncate_to_width(name, name_width), *(_truncate_to_width(value, value_width) for value in values)]
        for name, *values in rows
    ]


def _truncate_to_width(text: str, width: int) -> str:
    """Truncate `text` to `width` terminal columns. A number is not truncated, as its value would change."""
    text = sanitize_text(text, 200)
    if cell_len(text) <= width or _NUMBER_PATTERN.fullmatch(text):
        return text
    return set_cell_size(text, width - 1) + "…"


def _wrap_message(message: str) -> list[str]:
    return textwrap.wrap(sanitize_text(message, 2000), _MAX_LINE_WIDTH)
