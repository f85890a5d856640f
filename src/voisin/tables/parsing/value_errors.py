"""Errors about values that cannot be parsed as numbers or dates. Each one cites the first such cell."""

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.formatting import format_date
from voisin.tables.arrow import FloatArray, Mask, from_numpy
from voisin.tables.parsing.numbers import MAX_MAGNITUDE
from voisin.tables.parsing.raw_column import RawColumn


def format_parsed_value(value: float, *, is_time: bool) -> str:
    """Format `value` for a message, as an ISO date if `is_time` and otherwise as a number."""
    if is_time:
        return format_date(value)
    text: str = from_numpy(np.array([value])).cast("string")[0].as_py()
    return text


def create_unparsable_error(
    raw_column: RawColumn, text_mask: Mask, *, is_date: bool, unit: str, is_training: bool
) -> InputError:
    """Create the error for the texts in `text_mask`, which are not dates, or not numbers with `unit`."""
    cell = raw_column.find_first_match(text_mask)
    if is_date:
        expected_type = Diagnostic("date_type", "a date")
    elif unit:
        expected_type = Diagnostic("number_type", "a number with the unit {unit:quoted}", unit=unit)
    else:
        expected_type = Diagnostic("number_type", "a number")

    markers = raw_column.missing_markers.format_option_value(cell.text)
    is_frame = raw_column.raw_table.file is None
    if is_frame:
        hint = Diagnostic("frame_value_hint", "Correct it, or use None or NaN for a missing value.")
    elif is_training:
        hint = Diagnostic(
            "training_value_hint",
            "Correct it, or set `missing={markers!r}` if it marks a missing value. Use `nominal` to compare "
            "the column as text, or `ignore` to exclude it.",
            markers=markers,
        )
    else:
        hint = Diagnostic(
            "sample_value_hint",
            "The column has that type in the training file. Correct the value, or set `missing={markers!r}` "
            "if it marks a missing value.",
            markers=markers,
        )

    first_row_hint = None
    if not is_frame and cell.line_number in raw_column.line_numbers[0][:1]:
        first_row_hint = Diagnostic(
            "first_row_hint",
            " If this line holds units, delete it; if it holds the column names, set `header_line`.",
        )
    return InputError(
        "invalid_date" if is_date else "invalid_number",
        "The value {value:quoted} is not {expected_type}. {hint}{first_row_hint}",
        value=cell.text,
        unit=unit,
        expected_type=expected_type,
        hint=hint,
        first_row_hint=first_row_hint,
        **raw_column.get_location(cell.line_number),
    )


def create_magnitude_error(raw_column: RawColumn, text_mask: Mask) -> InputError:
    """Create the error for the texts in `text_mask`, whose magnitude exceeds `MAX_MAGNITUDE`."""
    cell = raw_column.find_first_match(text_mask)
    return InputError(
        "number_too_large",
        "The value {value:quoted} is infinite or beyond ±{max_magnitude:g}. Correct it, or set "
        "`missing={markers!r}` if it marks a missing value.",
        value=cell.text,
        max_magnitude=MAX_MAGNITUDE,
        markers=raw_column.missing_markers.format_option_value(cell.text),
        **raw_column.get_location(cell.line_number),
    )


def create_ambiguity_error(
    raw_column: RawColumn, text_mask: Mask, candidate_values: FloatArray, *, is_time: bool
) -> InputError:
    """Create the error for the texts in `text_mask`, whose two rows of `candidate_values` differ."""
    cell = raw_column.find_first_match(text_mask)
    # The unique texts are in order of first occurrence, so `argmax` selects the text of `cell`.
    first_value, second_value = candidate_values[:, text_mask.argmax()]
    return InputError(
        "ambiguous_date_order" if is_time else "ambiguous_decimal_mark",
        "The value {value:quoted} could be {first_candidate} or {second_candidate}. {hint}",
        value=cell.text,
        first_candidate=format_parsed_value(first_value, is_time=is_time),
        second_candidate=format_parsed_value(second_value, is_time=is_time),
        hint=_create_convention_hint(is_time=is_time),
        **raw_column.get_location(cell.line_number),
    )


def create_inconsistency_error(raw_column: RawColumn, text_mask: Mask, *, is_time: bool) -> InputError:
    """Create the error for the texts in `text_mask`, which contradict the convention of earlier rows."""
    cell = raw_column.find_first_match(text_mask)
    return InputError(
        "inconsistent_date_order" if is_time else "inconsistent_decimal_mark",
        "The value {value:quoted} contradicts the format that was assumed for the preceding rows. {hint}",
        value=cell.text,
        hint=_create_convention_hint(is_time=is_time),
        **raw_column.get_location(cell.line_number),
    )


def create_comma_list_error(raw_column: RawColumn, text_mask: Mask) -> InputError:
    """Create the error for the texts in `text_mask`, such as "1,2", which may be numbers or lists."""
    cell = raw_column.find_first_match(text_mask)
    return InputError(
        "ambiguous_comma_list",
        "The value {value:quoted} has a comma, but other columns use a decimal point. Set `decimal='comma'` "
        "if it is a number, or `nominal={column_name:quoted}` if it is a list.",
        value=cell.text,
        column_name=raw_column.field.name,
        **raw_column.get_location(cell.line_number),
    )


def _create_convention_hint(*, is_time: bool) -> Diagnostic:
    """Create the sentence that names the option for the date order or for the decimal mark."""
    if is_time:
        return Diagnostic("date_order_hint", "Set `date_order='day-first'` or `date_order='month-first'`.")
    return Diagnostic("decimal_hint", "Specify the decimal mark with `decimal='point'` or `decimal='comma'`.")
