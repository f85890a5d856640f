"""Detection of the header among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.io.formats.text.first_rows import (
    COMMENT_PATTERN,
    MISSING_TOKENS,
    FirstRows,
    RawRow,
    is_number_or_date,
)
from voisin.io.formats.text.orange import parse_prefixed_field, parse_three_line_header
from voisin.tables import limits
from voisin.tables.options import ReadOptions
from voisin.tables.raw_table import HeaderField
from voisin.tables.text import normalize_text, unquote_if_all_quoted

HEADER_SCAN_ROW_COUNT = 120
_MAX_TITLE_ROWS = 50


class Header(NamedTuple):
    """The result of header detection."""

    fields: list[HeaderField]
    first_data_index: int
    """The index of the first data row among the scanned rows."""
    is_orange: bool = False
    is_headerless: bool = False


def find_header(rows: Sequence[RawRow], options: ReadOptions, file: str, *, is_sample: bool) -> Header:
    """Locate and parse the header in `rows`, which are the first rows of `file`.

    If `is_sample` is set, a header that resembles data is accepted, because the names must later match those
    of a training file.
    """
    nonblank_rows = [row for row in rows if row.nonempty_indices]
    if not nonblank_rows:
        raise InputError(
            "empty_table",
            "The table is empty. It needs a line of column names, followed by data rows.",
            file=file,
        )
    column_count = max(map(max, {row.nonempty_indices for row in nonblank_rows})) + 1
    limits.check_column_count(column_count, file)
    header_row = _select_header_row(nonblank_rows, column_count, options, file)
    limits.check_column_count(len(header_row.raw_cells), file)
    _report_skipped_titles(nonblank_rows.index(header_row), header_row.line_number, options, file)
    header_index = rows.index(header_row)
    following_rows = rows[header_index + 1 :]

    if orange_header := parse_three_line_header(header_row.raw_cells, following_rows, file):
        fields, declaration_row_count = orange_header
        return Header(fields, header_index + 1 + declaration_row_count, is_orange=True)
    if options.no_header:
        modal_cell_count = Counter(len(row.raw_cells) for row in nonblank_rows).most_common(1)[0][0]
        field_count = max(len(header_row.raw_cells), modal_cell_count)
        fields = [
            HeaderField(str(number), str(number), is_unnamed=number > column_count and not is_sample)
            for number in range(1, field_count + 1)
        ]
        return Header(fields, header_index, is_headerless=True)

    fields = [parse_prefixed_field(raw_name) for raw_name in header_row.raw_cells]
    if qualtrics_rows := _find_qualtrics_rows(header_row, following_rows):
        notify(
            "qualtrics_rows_skipped",
            "Skipped {row_count:count:extra header row} of a Qualtrics export.",
            row_count=len(qualtrics_rows),
            file=file,
        )
        return Header(fields, rows.index(qualtrics_rows[-1]) + 1)
    body = FirstRows(following_rows, len(header_row.raw_cells))
    if _has_unnamed_first_column(header_row, body.rows):
        notify(
            "unnamed_first_column",
            "Every row has one more value than the header, so the first column is read as unnamed.",
            file=file,
        )
        has_row_names = len({row.get_cell(0) for row in body.rows}) == len(body.rows)
        first_field = HeaderField("", "", "text" if has_row_names else None)
        return Header([first_field, *fields], header_index + 1)
    if options.header_line is None and not is_sample:
        _check_inferred_header(header_row, body, file)
    names = unquote_if_all_quoted([field.name for field in fields])
    fields = [
        field if name == field.name else field._replace(name=name)
        for field, name in zip(fields, names, strict=True)
    ]
    return Header(fields, header_index + 1)


def _select_header_row(rows: Sequence[RawRow], column_count: int, options: ReadOptions, file: str) -> RawRow:
    """Return the header among the nonblank `rows`, or the first data row if `options.no_header` is set."""
    if options.header_line is not None:
        for row in rows:
            if row.line_number == options.header_line:
                return row
        raise InputError(
            "header_line_not_found",
            "The line that `header_line={header_line}` specifies is not among the first nonblank lines.",
            header_line=options.header_line,
            file=file,
        )
    if options.no_header:
        return _find_first_data_row(rows, column_count)
    return _infer_header_row(rows, column_count)


def _report_skipped_titles(title_count: int, line_number: int, options: ReadOptions, file: str) -> None:
    """Issue a notice if `title_count` nonblank lines above `line_number` were skipped by inference."""
    if not title_count:
        return
    if options.no_header:
        notify(
            "title_lines_skipped",
            "Skipped {title_count:count:line} of comments or titles above line {first_data_line}.",
            title_count=title_count,
            first_data_line=line_number,
            file=file,
        )
    elif options.header_line is None:
        notify(
            "header_line_inferred",
            "Read the column names from line {header_line}, and skipped {title_count:count:line} of text "
            "above it. Use `header_line` to select another line.",
            header_line=line_number,
            title_count=title_count,
            file=file,
        )


def _check_inferred_header(header_row: RawRow, body: FirstRows, file: str) -> None:
    """Raise `InputError` if `header_row` resembles data, or issue a notice if it has numbers as names."""
    if _is_data_row(header_row, body):
        raise InputError(
            "header_resembles_data",
            "This line appears to contain data, not column names ({names:list:4}). If the file has no "
            "header, specify `no_header=True`. If these are the names, specify `header_line={header_line}`.",
            names=header_row.cells,
            header_line=header_row.line_number,
            file=file,
            line=header_row.line_number,
        )
    numeric_indices = body.numeric_indices
    if numeric_indices and all(is_number_or_date(header_row.get_cell(index)) for index in numeric_indices):
        notify(
            "numeric_column_names",
            "Read the numbers on line {header_line} as column names. If they are data, specify "
            "`no_header=True`.",
            header_line=header_row.line_number,
            file=file,
        )


def _infer_header_row(rows: Sequence[RawRow], column_count: int) -> RawRow:
    """Return the first plausible header that names every populated column, except perhaps the first.

    A column is populated if it is nonempty in most of the second half of `rows`. The fallback is `rows[0]`.
    """
    last_rows = rows[len(rows) // 2 :]
    value_counts = Counter(chain.from_iterable(row.nonempty_indices for row in last_rows))
    populated_indices = {index for index, count in value_counts.items() if 2 * count > len(last_rows)}
    required_indices = populated_indices - {min(populated_indices, default=0)}
    for row_index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if not required_indices <= row.nonempty_indices:
            following_rows = rows[row_index + 1 :]
            is_above_data = bool(following_rows) and any(map(is_number_or_date, following_rows[0].cells))
            if (
                len(row.nonempty_indices) == column_count - 1 > 1
                and is_above_data
                and _has_unnamed_first_column(row, following_rows)
            ):
                return row
            continue
        if row_index == 0 or _is_header_below_titles(rows, row_index, column_count, len(populated_indices)):
            return row
        if len(row.nonempty_indices) > 2 or len(populated_indices) > 2:
            break
    return rows[0]


def _is_header_below_titles(
    rows: Sequence[RawRow], row_index: int, column_count: int, populated_column_count: int
) -> bool:
    """Return whether `rows[row_index]` is the header, in which case the rows above it are titles."""
    row = rows[row_index]
    body = FirstRows(rows[row_index + 1 :], column_count)
    numeric_column_cells = [row.get_cell(index) for index in body.numeric_indices]
    numeric_cell_count = sum(map(_is_valid_in_numeric_column, numeric_column_cells))
    has_recurring_cell = any(
        row.get_cell(index) in body.get_unique_values(index) for index in body.text_indices
    )
    # The row has mostly text above the numeric columns.
    if 2 * numeric_cell_count < len(numeric_column_cells) and not has_recurring_cell:
        return True

    is_after_blank_line = row.line_number > rows[row_index - 1].line_number + 1
    is_below_single_cells = all(len(title_row.nonempty_indices) == 1 for title_row in rows[:row_index])
    if is_below_single_cells and (populated_column_count > 2 or is_after_blank_line):
        return True

    # The remaining test is for tables that contain only text.
    if (
        any(map(is_number_or_date, row.cells))
        or has_recurring_cell
        or body.numeric_indices
        or _has_unnamed_first_column(rows[0], rows[1:])
    ):
        return False
    has_nominal_column = any(
        2 * len(body.get_unique_values(index)) <= len(body.rows) for index in body.text_indices
    )
    return has_nominal_column or is_after_blank_line


def _is_valid_in_numeric_column(cell: str) -> bool:
    """Return whether `cell` is a number, a date or a missing value."""
    return is_number_or_date(cell) or cell.lower() in MISSING_TOKENS


def _find_first_data_row(rows: Sequence[RawRow], column_count: int) -> RawRow:
    """Return the first row of a file without a header that is neither a comment nor a title."""
    numeric_indices = FirstRows(rows, column_count).numeric_indices
    for row in rows:
        first_cell = row.get_cell(0)
        is_single_text_cell = (
            column_count > 1 and row.nonempty_indices == {0} and not _is_valid_in_numeric_column(first_cell)
        )
        is_title = is_single_text_cell and (len(row.raw_cells) == 1 or 0 in numeric_indices)
        if not is_title and not re.match(COMMENT_PATTERN, first_cell):
            return row
    return rows[0]


def _find_qualtrics_rows(header_row: RawRow, rows: Sequence[RawRow]) -> list[RawRow]:
    """Find the `rows` of question texts and import identifiers that Qualtrics writes below `header_row`."""
    first_rows = [row for row in rows if row.nonempty_indices][:2]
    if len(first_rows) == 2 and any(
        re.match(r"\{.ImportId.:", normalize_text(cell))
        for cell in first_rows[1].raw_cells
        if "ImportId" in cell
    ):
        return first_rows
    if first_rows and "ResponseId" in "".join(header_row.raw_cells) and "ResponseId" in header_row.cells:
        is_label_row = first_rows[0].get_cell(header_row.cells.index("ResponseId")) == "Response ID"
        return first_rows[:1] if is_label_row else []
    return []


def _has_unnamed_first_column(header_row: RawRow, rows: Sequence[RawRow]) -> bool:
    """Return whether all `rows` have one more cell than `header_row`, as when R writes row names.

    Unless the first cells are unique, the extra cell must not be explained by an unquoted decimal comma.
    """
    name_count = len(header_row.raw_cells)
    if not all(len(row.raw_cells) == name_count + 1 for row in rows):
        return False
    if not any(name_count in row.nonempty_indices for row in rows):
        return False
    first_cells = {row.get_cell(0) for row in rows}
    return len(first_cells) == len(rows) or not _has_adjacent_integer_columns(rows)


def _has_adjacent_integer_columns(rows: Sequence[RawRow]) -> bool:
    """Return whether two adjacent columns contain only integers, as when `1,75` is split at its comma."""
    integer_mask = [
        all(re.fullmatch(r"-?\d+", row.get_cell(column_index)) for row in rows)
        for column_index in range(len(rows[0].raw_cells))
    ]
    return any(left and right for left, right in pairwise(integer_mask))


def _is_data_row(row: RawRow, body: FirstRows) -> bool:
    """Return whether `row` resembles the data rows in `body` rather than column names."""
    numeric_column_cells = [row.get_cell(index) for index in sorted(body.numeric_indices)]
    if not all(map(_is_valid_in_numeric_column, numeric_column_cells)):
        return False
    recurring_cell_count = sum(
        row.get_cell(index) in body.get_unique_values(index) for index in body.text_indices
    )
    numbers = [cell for cell in numeric_column_cells if is_number_or_date(cell)]
    if not numbers:
        return 2 * recurring_cell_count > len(body.text_indices)
    if recurring_cell_count:
        return True
    # Column names can also be numbers, such as indices, years or wavelengths.
    try:
        differences = [current - previous for previous, current in pairwise(map(float, numbers))]
    except ValueError:
        return numbers != sorted(set(numbers)) or len(numbers) < 3 or not body.text_indices
    is_consecutive = all(difference == 1 for difference in differences)
    if is_consecutive and (numbers[0] == "0" or (differences and body.text_indices)):
        return False
    is_increasing = all(difference > 0 for difference in differences)
    is_decreasing = all(difference < 0 for difference in differences)
    if not (is_increasing or is_decreasing):
        return True
    is_evenly_spaced = len(differences) > 1 and len(set(differences)) == 1
    has_nominal_column = any(
        4 * len(body.get_unique_values(index)) <= len(body.rows) for index in body.text_indices
    )
    return len(differences) < 7 and not (has_nominal_column and is_evenly_spaced)
