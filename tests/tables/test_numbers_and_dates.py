"""Parsing of numbers, dates, units and missing markers."""

from datetime import datetime

import pytest

from tests.assertions import assert_diagnostic, assert_notice, get_column_detail, raises_input_error


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["+1", ".5", "2.", "1E+3", " 7 "], [1, 0.5, 2, 1000, 7]),
        (["1,5", "1,234", "-,5"], [1.5, 1.234, -0.5]),
        (["1,234.5", "2,000", "1,23,456"], [1234.5, 2000, 123456]),
        (["1.234,5", "2.000", "1.000.000"], [1234.5, 2000, 1e6]),
        (["1 234,5", "2\u00a0000", "3\u202f000"], [1234.5, 2000, 3000]),
        (["1'234.5", "2’000"], [1234.5, 2000]),
        (["１２", "−3"], [12, -3]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["0,234", "1,234"], [0.234, 1.234]),
        (["$1,200.50", "-$3", "4"], [1200.5, -3, 4]),
        (["12,5 %", "3%"], [12.5, 3]),
        (["1", "", "?", "~", ".", "na", "N/a", "NAN", "Null", "#N/A", "#DIV/0!"], [1] + [None] * 10),
    ],
)
def test_number_formats_are_parsed(read, make_column_text, cells, expected):
    assert read(make_column_text(cells)).columns["x"] == expected


@pytest.mark.parametrize(
    ("cells", "expected_with_point", "expected_with_comma"),
    [(["1,234", "5"], [1234, 5], [1.234, 5]), (["1.234", "2,5"], [1.234, 2.5], [1234, 2.5])],
)
def test_ambiguous_decimal_mark_requires_option(
    read, make_column_text, cells, expected_with_point, expected_with_comma
):
    text = make_column_text(cells)
    with raises_input_error("ambiguous_decimal_mark", line=2, column="x", value=cells[0]) as exception_info:
        read(text)
    fields = exception_info.value.fields
    assert {str(fields["first_candidate"]), str(fields["second_candidate"])} == {"1234", "1.234"}
    assert_diagnostic(fields["hint"], "decimal_hint")

    assert read(text, decimal="point").columns["x"] == expected_with_point
    assert read(text, decimal="comma").columns["x"] == expected_with_comma


def test_decimal_mark_is_inferred_from_other_columns(read):
    result = read("x;z;y\n1.200;0,5;a\n980;2;a\n")
    assert result.columns["x"] == [1200, 980]
    detail = get_column_detail(assert_notice(result.notices, "decimal_mark_assumed"))
    assert_diagnostic(detail, "example_interpretation", value="1.200", line_number=2, parsed_value="1200")


def test_value_in_last_block_determines_decimal_mark_of_column(read, make_column_text, small_blocks):
    expected = [1200] * 200 + [1200.5]
    comma_text = make_column_text(["1.200"] * 200 + ["1.200,5"])
    with raises_input_error("ambiguous_decimal_mark", line=2):
        read(comma_text)
    assert read(comma_text, decimal="comma").columns["x"] == expected
    assert read(make_column_text(["1,200"] * 200 + ["1,200.5"])).columns["x"] == expected


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e301", "1e999"])
def test_infinite_or_huge_number_is_rejected(read, make_column_text, cell):
    with raises_input_error("number_too_large", line=3, column="x", value=cell):
        read(make_column_text(["1", cell, "2"]))


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "oops", "4"],
        ["1", "2", "<0.5", *map(str, range(10)), *["<0.5"] * 20],
        ["1", "2", "3%", "4"],
    ],
)
def test_text_in_numeric_column_is_rejected_unless_nominal(read, make_column_text, cells):
    with raises_input_error("invalid_number", line=4, column="x", value=cells[2]) as exception_info:
        read(make_column_text(cells))
    assert_diagnostic(exception_info.value.fields["hint"], "training_value_hint")
    assert read(make_column_text([*cells, "1"]), nominal="x").columns["x"] == [*cells, "1"]


def test_invalid_number_in_last_block_reports_its_line(read, make_column_text):
    with raises_input_error("invalid_number", line=300_002, column="x", value="oops"):
        read(make_column_text([*range(300_000), "oops"]))


def test_nominal_column_may_have_empty_or_numeric_blocks(read, make_column_text, small_blocks):
    cells = ["u", "v"] * 30 + [""] * 60 + ["01"] * 30 + ["u"] * 30
    assert read(make_column_text(cells)).columns["x"] == [cell or None for cell in cells]


def test_numbers_mixed_with_frequent_text_are_levels(read, make_column_text):
    cells = ["2", "3", "4", "5more"] * 5
    result = read(make_column_text(cells))
    assert result.columns["x"] == cells
    notice = assert_notice(result.notices, "mixed_numbers_and_text", column_names=["x"])
    assert_diagnostic(get_column_detail(notice), "example_values", values=["5more"])


def test_missing_option_replaces_default_markers(read, make_column_text):
    numeric_text = make_column_text(["1", "-999.0", "n.d.", ""])
    assert read(numeric_text, missing="-999,n.d.").columns["x"] == [1, None, None, None]
    assert read(make_column_text(["NA", "EU", "NA"]), missing="?").columns["x"] == ["NA", "EU", "NA"]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/2024",
        "31.01.2024",
        "31. 1. 2024",
        "31/01/24",
        "31.01.24",
        "31 Jan 2024",
        "31-JAN-24",
        "January 31st, 2024",
        "Wed, 31 Jan 2024",
        "31 janv. 2024",
        "31. Januar 2024",
        "31JAN2024",
        "31 de enero de 2024",
        "2024年1月31日",
        "2024-01-31T00:00:00Z",
        "1/31/2024 12:00 AM",
        "2024-01-31 05:30:00+05:30",
        "2024-01-30T20:30:00.000-0330",
    ],
)
def test_date_formats_are_parsed(read, make_column_text, cell):
    assert read(make_column_text([cell, "NA"])).columns["x"] == [datetime(2024, 1, 31), None]


def test_ambiguous_date_order_requires_option(read, make_column_text):
    text = make_column_text(["01/01/2024", "01/02/2024"])
    with raises_input_error(
        "ambiguous_date_order", line=3, first_candidate="2024-02-01", second_candidate="2024-01-02"
    ):
        read(text)
    assert read(text, date_order="day-first").columns["x"][1] == datetime(2024, 2, 1)
    assert read(text, date_order="month-first").columns["x"][1] == datetime(2024, 1, 2)
    assert read(text + "01/13/2024\ta\n").columns["x"][1] == datetime(2024, 1, 2)
    with raises_input_error("ambiguous_date_order"):
        read(text + "01/13/2024\ta\n13/01/2024\ta\n")


def test_nonexistent_date_is_rejected(read, make_column_text):
    with raises_input_error("invalid_date", line=4, column="x", value="2023-02-29"):
        read(make_column_text(["2024-02-29", "2024-03-01", "2023-02-29"]))


@pytest.mark.parametrize("unit", [" mm", "kg", " °C", " mg/dL"])
def test_values_with_common_unit_are_numeric(read, read_sample, make_column_text, unit):
    values = [index + 0.5 for index in range(12)]
    training_text = make_column_text([f"{value}{unit}" for value in values])
    assert read(training_text).columns["x"] == values
    assert read_sample(training_text, make_column_text([f"3{unit}", "4.5"])).columns["x"] == [3, 4.5]
    with raises_input_error("invalid_number", value="3 lb"):
        read_sample(training_text, make_column_text(["3 lb"]))


def test_values_with_mixed_units_are_text(read, make_column_text):
    result = read(make_column_text([f"{value} {unit}" for value in range(8) for unit in ("g", "kg")] * 2))
    assert result.columns["x"][:2] == ["0 g", "0 kg"]
    assert_notice(result.notices, "mixed_units", column_names=["x"])
