"""Detection of the separator in delimited text."""

import re
from collections import Counter

import numpy as np

from voisin.io.formats.stream import STANDARD_INPUT
from voisin.io.formats.text.first_rows import MISSING_TOKENS
from voisin.io.formats.text.header import HEADER_SCAN_ROW_COUNT
from voisin.tables.arrow import to_string_array
from voisin.tables.parsing.dates import is_date_like, parse_dates
from voisin.tables.parsing.numbers import is_number

_QUOTED_CELL_PATTERN = re.compile(rb'"(?<![^\t;,| \r\n]")(?:[^"\\]++|""|\\"(?![\t;,|\r\n])|\\)*+"')
_QUOTED_CELL_PLACEHOLDER = "\x1f"
_CANDIDATE_SEPARATORS = "\t;,|"
_DECIMAL_COMMA_PATTERN = re.compile(r",(?<=\d,)(?=\d)")
_MAX_SCANNED_LINES = 10_000


def detect_separator(first_lines: bytes, file: str) -> str:
    """Infer the separator from `first_lines`. A space in the result means any run of spaces and tabs."""
    masked_data = _QUOTED_CELL_PATTERN.sub(_QUOTED_CELL_PLACEHOLDER.encode(), first_lines)
    raw_lines = [line for line in masked_data.splitlines()[:_MAX_SCANNED_LINES] if line.strip()]
    lines = [line.decode(errors="ignore") for line in raw_lines[:HEADER_SCAN_ROW_COUNT]]
    lines = [line for line in lines if not line.startswith("|")] or lines
    separator = _select_best_separator(lines)
    if separator == "\t" and any(b"\t\t" in line for line in raw_lines):
        return " " if _is_aligned_with_tabs(raw_lines) else separator
    return " " if _is_whitespace_separated(lines, file) else separator


def _select_best_separator(lines: list[str]) -> str:
    """Return the candidate separator that occurs in the most `lines`, and with the most consistent count."""
    if len(lines) > 1 and "," not in lines[0] and all(is_number(line.strip()) for line in lines[1:]):
        return ";" if ";" in lines[0] else "\t"
    if 2 * sum("\t" in line or ";" in line for line in lines) > len(lines):
        lines = [_DECIMAL_COMMA_PATTERN.sub("", line) for line in lines]

    def score_separator(separator: str) -> int:
        histogram = Counter(line.count(separator) for line in lines if separator in line)
        return 2 * histogram.total() + max(histogram.values(), default=0)

    return max(_CANDIDATE_SEPARATORS, key=score_separator)


def _is_aligned_with_tabs(lines: list[bytes]) -> bool:
    """Return whether `lines` have equal cell counts if split at whitespace, but excess cells if at tabs."""
    whitespace_cell_counts = {len(re.split(rb"[ \t]+", line.strip())) for line in lines}
    tab_cell_counts = {line.rstrip().count(b"\t") + 1 for line in lines}
    if len(whitespace_cell_counts) != 1:
        return False
    (column_count,) = whitespace_cell_counts
    return column_count > 1 and len(tab_cell_counts) > 1 and min(tab_cell_counts) >= column_count


def _is_whitespace_separated(lines: list[str], file: str) -> bool:
    """Return whether runs of spaces and tabs separate the cells of `lines`.

    If no column is numeric and no cell is quoted, the result also depends on the extension of `file`.
    """
    if not any(" " in line or "\t" in line for line in lines):
        return False
    rows = [_split_at_blanks(line) for line in lines]
    column_count = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    if column_count < 2 or _has_explicit_separator(lines, rows, column_count):
        return False
    data_rows = [cells for cells in rows[min(1, len(rows) - 1) :] if len(cells) == column_count]
    numeric_column_count = sum(
        any(map(is_number, column))
        and all(is_number(cell) or cell.lower() in MISSING_TOKENS for cell in column)
        for column in zip(*data_rows, strict=True)
    )
    if _is_single_column([" ".join(cells) for cells in data_rows]):
        return False
    header_cells = rows[0]
    has_quoted_cells = (
        all(_QUOTED_CELL_PLACEHOLDER in cells for cells in data_rows)
        or header_cells.count(_QUOTED_CELL_PLACEHOLDER) > 1
    )
    if numeric_column_count > 1 or (has_quoted_cells and numeric_column_count):
        # Some lines may differ in length: the reader later skips a title, and reports an invalid row.
        return len(data_rows) >= 0.7 * (len(rows) - 3)
    # A column of two-word names would look the same, so the header and every other line must match.
    is_header_consistent = len(header_cells) == column_count or (
        len(header_cells) == column_count - 1 and (has_quoted_cells or column_count > 2)
    )
    if not is_header_consistent or len(data_rows) < len(rows) - 1:
        return False
    may_be_csv = file == STANDARD_INPUT or re.search(r"(?i)\.(csv|tsv|tab)(\.\w+)?$", file) is not None
    return numeric_column_count > 0 or has_quoted_cells or not may_be_csv


def _split_at_blanks(line: str) -> list[str]:
    """Split `line` at runs of spaces and tabs. This is several times faster than a regular expression."""
    return list(filter(None, line.replace("\t", " ").split(" "))) or [""]


def _has_explicit_separator(lines: list[str], rows: list[list[str]], column_count: int) -> bool:
    """Return whether most `lines` contain a tab, or another separator that is not a decimal comma.

    `rows` are the same lines split at whitespace, and `column_count` is their most frequent length.
    """
    tab_histogram = Counter(line.strip(" ").count("\t") for line in lines)
    # Manually aligned columns have a tab in one line where the next has a space.
    is_rectangular = all(len(cells) == column_count for cells in rows)
    is_manually_aligned = is_rectangular and max(tab_histogram.values()) < 0.9 * len(lines)
    if 2 * tab_histogram[0] < len(lines) and not is_manually_aligned:
        return True
    delimited_row_count = sum(
        any(re.search("[;,|]", cell) and not is_number(cell) for cell in cells) for cells in rows
    )
    return 2 * delimited_row_count > len(lines)


def _is_single_column(lines: list[str]) -> bool:
    """Return whether `lines` are single values that contain spaces: dates, or numbers like 1 234 or 39 mm."""
    units = {line.partition(" ")[2] for line in lines}
    has_common_unit = len(lines) > 2 and len(units) == 1 and min(units).isalpha()
    is_date_column = (
        all(map(is_date_like, lines)) and not np.isnan(parse_dates(to_string_array(lines))).all(axis=0).any()
    )
    return has_common_unit or is_date_column or all(map(is_number, lines))
