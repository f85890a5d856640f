"""Column roles, nominal levels, column options and size limits."""

import csv
import gzip

import pytest

from tests.assertions import assert_notice, find_notices, get_column_detail, raises_input_error
from voisin.tables import limits


@pytest.mark.parametrize(
    ("column_name", "values", "expected_role"),
    [
        ("who", ["ann", "bo", "cy", "?"], "meta"),
        ("who", ["ann", "bo", "ann"], "feature"),
        ("count", [3, 1, 2], "feature"),
        ("", [3, 1, 2], "meta"),
        ("Unnamed: 0", [0, 1, 2], "meta"),
        ("", [3.5, 1, 2], "feature"),
        ("ID", [3, 1, 2], "meta"),
        ("PassengerId", [3, 1, 2], "meta"),
        ("customer_id", [3, 1, "2b", 4], "meta"),
        ("shop_id", [1, 2, 1], "feature"),
        ("acid", [3, 1, 2], "feature"),
    ],
)
def test_identifier_column_is_metadata(read, make_column_text, column_name, values, expected_role):
    result = read(make_column_text(values, name=column_name))
    assert next(iter(result.roles.values())) == expected_role
    assert bool(find_notices(result.notices, "unique_identifier")) == (expected_role == "meta")


def test_repeated_identifier_can_define_groups(read, make_column_text):
    text = make_column_text([f"{index:04}" for index in range(101)] * 2, name="patient id")
    notice = assert_notice(read(text).notices, "repeated_identifier", column_names=["patient id"])
    assert "`group`" in str(notice)

    table = read(text + "\ta\n\tb\n", group="Patient ID").table
    assert table.groups.tolist() == [*range(101), *range(101), 101, 102]
    assert table.metadata[0][7].as_py() == "0007"


def test_time_option_reads_timestamps_and_rejects_missing_values(read, make_column_text):
    result = read(make_column_text(["1970-01-02", "1970-01-01"]), time="x")
    assert result.table.times.tolist() == [86400, 0]
    assert result.roles["x"] == "meta"

    with raises_input_error("missing_time", line=3, column="x"):
        read(make_column_text(["1", ""]), time="x")


def test_missing_markers_are_case_sensitive_in_nominal_column(read, make_column_text):
    result = read(make_column_text(["Na", "NA", "K", "?", "K"]))
    assert result.columns["x"] == ["Na", None, "K", None, "K"]
    notice = assert_notice(result.notices, "text_read_as_missing", column_names=["x"])
    assert list(get_column_detail(notice).fields["markers"]) == ["NA"]


@pytest.mark.parametrize("extra_level_count", [0, 300])
def test_levels_are_trimmed_and_unicode_normalized(read, make_column_text, extra_level_count):
    extra_levels = [f"é{index}x" for index in range(extra_level_count)]
    values = ["caf\u00e9 noir", " cafe\u0301\u00a0noir\u00a0", *extra_levels]
    assert read(make_column_text(values * 2), target="y").columns["x"][:2] == ["café noir"] * 2


def test_levels_that_differ_in_case_stay_distinct(read, make_column_text):
    result = read(make_column_text(["Yes", "yes", "yes"]))
    assert result.columns["x"] == ["Yes", "yes", "yes"]
    detail = get_column_detail(assert_notice(result.notices, "similar_levels"))
    assert detail.fields == {"first_level": "Yes", "second_level": "yes"}


def test_column_options_are_resolved_and_validated(read):
    text = 'a,"b,c",D,y\n1,2,3,u\n1,2,3,u\n'
    assert read(text, ignore=["b,c"], nominal="a,d").columns == {"a": ["1", "1"], "D": ["3", "3"]}
    with raises_input_error("unknown_column", parameter="ignore", column_name="yy", suggestion="y"):
        read(text, ignore="yy")
    with raises_input_error(
        "conflicting_column_options", first_parameter="target", second_parameter="ignore", column_names=["a"]
    ):
        read(text, ignore="a", target="a")


def test_invalid_values_are_accepted_in_metadata_and_ignored_columns(read):
    assert read("mC#a,b,x,y\n1,1,1,u\noops,2,1,u\n3,inf,1,u\n", ignore="b").columns == {"x": [1, 1, 1]}


def test_condition_in_many_columns_issues_one_notice(read):
    column_names = [f"c{index}" for index in range(50)]
    rows = [column_names, ["NA"] * 50, ["u"] * 50, ["u"] * 50]
    [notice] = read("\n".join(map(",".join, rows)), target="c0").notices
    assert sorted(notice.fields["column_names"]) == sorted(column_names)
    assert "and 45 more" in str(notice)


def test_input_beyond_size_limits_is_rejected(read, make_column_text, monkeypatch):
    with raises_input_error("too_many_columns", column_count=100_001, max_columns=100_000):
        read("a," * 100_000 + "a\n")
    with raises_input_error("cell_too_long", line=3, column="x", max_bytes=1_000_000):
        read(make_column_text(["u", "v" * 1_000_001]))

    monkeypatch.setattr(limits, "MAX_LEVELS", 10)
    with raises_input_error("too_many_levels", column="x", max_levels=10):
        read(make_column_text(list("abcdefghijk") * 2))

    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 100_000)
    with raises_input_error("row_too_long", line=1):
        read("a" * 500_000)


def test_excessive_decompressed_size_is_rejected(read):
    content = gzip.compress(b"x,y\n") + gzip.compress((b"u" * 999 + b",a\n") * 10_000) * 1000
    with raises_input_error("decompressed_size_exceeded", max_gigabytes=2, max_ratio=200):
        read(content)


@pytest.mark.parametrize(
    ("file_name", "row_count", "feature_count", "class_count"),
    [
        ("adult-train.csv.gz", 32561, 14, 2),
        ("adult-test.csv.gz", 16281, 14, 2),
        ("bank-full.csv.gz", 45211, 16, 2),
        ("dna.csv.gz", 3186, 180, 3),
        ("letter.csv.gz", 20000, 16, 26),
        ("nursery.arff.gz", 12960, 8, 5),
        ("pendigits.arff.gz", 10992, 16, 10),
        ("satimage.csv.gz", 6435, 36, 6),
        ("shuttle.csv.gz", 58000, 9, 7),
        ("ticdata.csv.gz", 9822, 85, 2),
    ],
)
def test_public_dataset_matches_csv_module(
    outside_data, read, file_name, row_count, feature_count, class_count
):
    path = outside_data / "large" / file_name
    result = read(path, no_header=file_name.startswith("adult"))
    assert len(result.table) == row_count
    assert len(result.columns) == feature_count
    assert len(result.table.labels) == class_count

    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    expected_rows = csv.reader(lines[line_number - 1] for line_number in result.line_numbers)
    expected_columns = zip(*expected_rows, strict=True)
    actual_columns = [*result.columns.values(), map(str, result.targets)]
    for values, cells in zip(actual_columns, expected_columns, strict=True):
        for value, cell in set(zip(values, map(str.strip, cells), strict=True)):
            assert value == (None if cell == "?" else type(value)(cell))
