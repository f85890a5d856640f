"""Reading of space-separated text, and of single columns whose values contain spaces."""

import pytest

from tests.assertions import raises_input_error

EXPECTED_COLUMNS = {"mass": [1.5, 2.5, None, 4.25], "site": ["north", "south", "north", "south"]}
ROWS = [
    ["mass", "site", "kind"],
    ["1.5", "north", "a"],
    ["2.5", "south", "b"],
    ["NA", "north", "a"],
    ["4.25", "south", "b"],
]


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", " \n", "\r"])
@pytest.mark.parametrize(
    "format_row",
    [
        " ".join,
        "   ".join,
        lambda row: "".join(f"{value:>8}" for value in row),
        lambda row: " ".join(f'"{value}"' for value in row),
    ],
    ids=["single space", "multiple spaces", "aligned", "quoted"],
)
def test_read_splits_values_on_consecutive_spaces(read, format_row, line_ending):
    result = read("".join(format_row(row) + line_ending for row in ROWS))
    assert result.columns == EXPECTED_COLUMNS
    assert result.targets == list("abab")
    assert result.line_numbers == [2, 3, 4, 5]


def test_read_parses_default_r_write_table_format(read, small_blocks):
    rows = "".join(f'"{n}" {n / 4} "New  York \\"{n % 2}\\"" "{"ab"[n % 2]}"\n' for n in range(1, 41))
    result = read('"the mass" "city" "kind"\n' + rows)
    assert result.columns == {
        "the mass": [n / 4 for n in range(1, 41)],
        "city": ['New  York "1"', 'New  York "0"'] * 20,
    }


def test_read_parses_space_separated_decimal_commas(read):
    result = read("1,5 2,25 a\n3,5 4,5 a\n1,25 7 b\n", no_header=True)
    assert result.columns == {"1": [1.5, 3.5, 1.25], "2": [2.25, 4.5, 7]}


def test_consecutive_tabs_collapse_unless_row_has_missing_value(read):
    text = "x\ty\tkind\n" + "1\t2\ta\n" * 200
    assert read(text + "3\t\t4\tb\n").columns["y"][-1] == 4
    assert read(text + "3\t\tb\n").columns["y"][-1] is None


@pytest.mark.parametrize(("row", "value_count"), [("7 a", 2), ("7 8 New York", 4)])
def test_read_rejects_row_length_mismatch(read, row, value_count):
    with raises_input_error("row_length_mismatch", line=12, value_count=value_count, column_count=3):
        read("x y kind\n" + "1 2 a\n3 4 b\n" * 5 + row + "\n5 6 a\n")


@pytest.mark.parametrize("header", ["city", "home city"])
@pytest.mark.parametrize(
    "values",
    [
        ["New York", "Los Angeles", "San Diego"],
        ["New York", "Paris", "Salt Lake City"],
        ["31 Jan 2024", "1 Feb 2024", "2 Feb 2024"],
        ["2024-01-31 10:00", "2024-02-01 11:30"],
        ["1 234", "12 345", "2 000"],
        ["39.1 mm", "40 mm", "41.5 mm"],
    ],
)
def test_single_column_containing_spaces_is_not_split(summarize, header, values):
    summary = summarize("\n".join([header, *values]) + "\n")
    assert summary["rows"] == len(values)
    assert [column["name"] for column in summary["columns"]] == [header]


def test_non_numeric_text_is_split_with_space_separator_or_txt_extension(read, write_file):
    text = "colour kind\nred a\nblue b\nred a\n"
    expected = {"colour": ["red", "blue", "red"]}
    assert read(text, separator="space").columns == expected
    assert read(write_file(text, "t.txt")).columns == expected


@pytest.mark.parametrize(
    ("file_name", "options", "expected_shape"),
    [
        ("fr-ozone.txt", {}, (112, 12)),
        ("fruit.txt", {"target": "fruit_name"}, (59, 6)),
        ("heart1025.csv", {}, (1025, 13)),
        ("heart_scale", {}, (270, 13)),
        ("keel-cleveland.dat", {}, (173, 13)),
        ("keel-ecoli1.dat", {}, (336, 7)),
        ("loan3-train.csv", {}, (614, 11)),
        ("seeds-uci.txt", {"no_header": True}, (210, 7)),
        ("uci-breast-cancer.csv", {"no_header": True}, (286, 9)),
        ("uci-ecoli.data", {"no_header": True}, (336, 7)),
        ("uci-glass.data", {"no_header": True}, (214, 9)),
        ("uci-horse-colic.data", {"no_header": True}, (300, 27)),
        ("uci-housing.data", {"no_header": True, "target": "14", "numeric": "14"}, (506, 13)),
    ],
)
def test_public_datasets_have_expected_shape(read, outside_data, file_name, options, expected_shape):
    result = read(outside_data / "everyday" / file_name, **options)
    assert result.table.X.shape == expected_shape
