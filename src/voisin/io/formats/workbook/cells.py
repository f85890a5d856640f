"""Conversion of the typed cells of a sheet to the strings of a lossless CSV export."""

import re
from collections.abc import Sequence
from datetime import datetime, time, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.tables.arrow import cast_to_string, from_numpy, to_string_array
from voisin.tables.text import match_regex, replace_where

# Matches an OpenDocument duration, which calamine returns as a string if it is 24 hours or longer.
_DURATION_PATTERN = re.compile(r"(-?)PT(\d+)H(\d+)M([\d.]+)S")
# Day 0 of Excel's two date systems. A time of more than 24 hours is returned as a date just after one.
_EPOCH_BY_YEAR = {1900: datetime(1899, 12, 31), 1904: datetime(1904, 1, 1)}
# Matches numbers that imply a decimal comma, such as 1,5 and 1.234.567.
_DECIMAL_COMMA_PATTERN = r"^[\d. -]*\d,\d+$|\d\.\d{3}\.\d{3}$"
# Matches numbers such as 1.234, whose point may be a decimal mark or a thousands separator.
_AMBIGUOUS_NUMBER_PATTERN = r"^\s*-?[1-9]\d{0,2}\.\d{3}\s*$"


def format_columns(cell_columns: Sequence[Sequence[object]]) -> tuple[list[pa.Array], set[int]]:
    """Return `cell_columns` as string arrays, and the indices of those with an ambiguous decimal mark.

    A column is ambiguous if it has a text cell such as 1.234, and some cell of the sheet implies a decimal
    comma. Numeric cells of that form in the same column get a trailing 0, which makes them unambiguous.
    """
    columns = [format_column(cells) for cells in cell_columns]
    ambiguous_indices: set[int] = set()
    if not any(match_regex(texts, _DECIMAL_COMMA_PATTERN).any() for texts in columns):
        return columns, ambiguous_indices
    for column_index, texts in enumerate(columns):
        ambiguous_mask = match_regex(texts, _AMBIGUOUS_NUMBER_PATTERN)
        float_mask = np.array([type(cell) is float for cell in cell_columns[column_index]], bool)
        padding_mask = ambiguous_mask & float_mask
        if (ambiguous_mask & ~float_mask).any():
            ambiguous_indices.add(column_index)
            padded_texts = pc.replace_substring_regex(texts.filter(from_numpy(padding_mask)), r"(.)$", r"\10")
            columns[column_index] = replace_where(texts, padding_mask, padded_texts)
    return columns, ambiguous_indices


def format_column(cells: Sequence[object]) -> pa.Array:
    """Return `cells` as a string array. If one is a duration, durations and times of day become seconds."""
    cell_types = set(map(type, cells))
    if cell_types == {float}:
        return cast_to_string(from_numpy(np.array(cells)))
    has_duration_text = str in cell_types and any(
        _DURATION_PATTERN.fullmatch(cell) for cell in cells if type(cell) is str
    )
    has_elapsed_times = {time, datetime} <= cell_types and all(
        cell.year in _EPOCH_BY_YEAR for cell in cells if type(cell) is datetime
    )
    if timedelta in cell_types or has_duration_text or has_elapsed_times:
        cells = [_convert_to_seconds(cell, has_elapsed_times) for cell in cells]
    numbers = np.array([cell for cell in cells if type(cell) is float], np.float64)
    number_texts = iter(cast_to_string(from_numpy(numbers)).to_pylist())
    return to_string_array(
        next(number_texts) if type(cell) is float else _format_cell(cell) for cell in cells
    )


def _format_cell(cell: object) -> str:
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def _convert_to_seconds(cell: object, has_elapsed_times: bool) -> object:
    """Convert a duration or a time of day to seconds, and return any other `cell` unchanged.

    With `has_elapsed_times`, a datetime is the duration since the epoch of its date system.
    """
    if isinstance(cell, time):
        duration = datetime.combine(datetime.min, cell) - datetime.min
    elif isinstance(cell, datetime) and has_elapsed_times:
        duration = cell - _EPOCH_BY_YEAR[cell.year]
    elif isinstance(cell, str) and (match := _DURATION_PATTERN.fullmatch(cell)):
        sign, hours, minutes, seconds = match.groups()
        duration = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
        if sign:
            duration = -duration
    elif isinstance(cell, timedelta):
        duration = cell
    else:
        return cell
    return duration.total_seconds()
