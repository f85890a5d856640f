import json
from datetime import datetime

import numpy as np
import pytest

from tests.assertions import assert_diagnostic, raises_input_error
from voisin.io.reading.sample import open_sample
from voisin.io.reading.training import read_training_with_raw_rows
from voisin.tables.options import ReadOptions
from voisin.tables.schema import Schema

TRAINING = "Size,colour,y\n1.5,red,a\n2,blue,b\n3,red,a\n"


@pytest.mark.parametrize(
    "sample",
    [
        "Size,colour\n2.5,7\n",
        "extra; COLOUR ;size\nz;7;2,5\n",
        "Size\tcolour\ty\nd\tc\td\n\t\tclass\n2.5\t7\t\n",
        "C#Size,mD#colour\n2.5,7\n",
    ],
)
def test_sample_is_parsed_with_training_schema(read_sample, sample):
    assert read_sample(TRAINING, sample).columns == {"Size": [2.5], "colour": ["7"]}


@pytest.mark.parametrize(
    ("sample", "code", "fields"),
    [
        ("colour,weight\nred,1\n", "missing_columns", {"column_names": ["Size"]}),
        ("Size,colour\n1,red\nbig,red\n", "invalid_number", {"line": 3, "column": "Size", "value": "big"}),
        ("Size,colour,Size\n1,red,2\n", "duplicate_sample_column", {"column_name": "Size"}),
    ],
    ids=["missing column", "invalid number", "duplicate column"],
)
def test_read_rejects_invalid_sample(read_sample, sample, code, fields):
    with raises_input_error(code, **fields):
        read_sample(TRAINING, sample)


def test_missing_columns_error_suggests_header_if_no_name_matches(read_sample):
    with raises_input_error("missing_columns") as exception_info:
        read_sample(TRAINING, "2.5,red\n")
    assert_diagnostic(exception_info.value.fields["hint"], "add_header")


def test_column_names_differing_only_in_case_are_distinct(read_sample):
    with raises_input_error("missing_columns", column_names=["x"]):
        read_sample("x,X,y\n1,2,a\n1,2,a\n", "X\n1\n")


def test_headerless_sample_can_omit_non_final_target_column(read_sample):
    result = read_sample("a,1,2\nb,3,4\n", "5,6\n", no_header=True, target="1")
    assert result.columns == {"2": [5], "3": [6]}
    with raises_input_error("ambiguous_empty_last_column"):
        read_sample("a,1,2\nb,3,4\n", "5,6,\n", no_header=True, target="1")


def test_numeric_header_matching_training_names_is_accepted(read_sample):
    result = read_sample("2019,2020,y\n1,2,a\n3,4,b\n1,2,b\n", "2020,2019\n5,6\n")
    assert result.columns == {"2019": [6], "2020": [5]}


@pytest.mark.parametrize(
    ("training_values", "sample_value", "expected"),
    [
        (["1,5", "2"], "1,234", 1.234),
        (["1,5", "2"], "1.234", 1.234),
        (["1.000,5", "2"], "1.234", 1234),
        (["1,000.5", "2"], "1,234", 1234),
        (["$5", "$6"], "7", 7),
        (["13/01/2024", ""], "01/02/2024", datetime(2024, 2, 1)),
        (["01/13/2024", ""], "01/02/2024", datetime(2024, 1, 2)),
        (["01/13/2024", ""], "14/02/2024", datetime(2024, 2, 14)),
        (["", ""], "anything", None),
    ],
)
def test_ambiguous_sample_value_uses_training_format(
    read_sample, make_column_text, training_values, sample_value, expected
):
    result = read_sample(make_column_text(training_values), make_column_text([sample_value]))
    assert result.columns == {"x": [expected]}


@pytest.mark.parametrize(
    ("training_values", "sample_value", "code", "parameter"),
    [
        (["1.5", "2"], "1,234", "ambiguous_decimal_mark", "decimal"),
        (["2024-01-13", ""], "01/02/2024", "ambiguous_date_order", "date_order"),
    ],
)
def test_read_rejects_ambiguity_unresolved_by_training_format(
    read_sample, make_column_text, training_values, sample_value, code, parameter
):
    with raises_input_error(code, value=sample_value) as exception_info:
        read_sample(make_column_text(training_values), make_column_text([sample_value]))
    assert f"`{parameter}" in str(exception_info.value)


@pytest.mark.parametrize(
    ("training_values", "sample_value", "code", "fields"),
    [
        (["2024-01-13", ""], "45322", "invalid_date", {}),
        (["5%", "6%"], "0.05", "invalid_number", {"unit": "%"}),
    ],
    ids=["date", "percentage"],
)
def test_read_rejects_plain_number_for_date_or_percentage_column(
    read_sample, make_column_text, training_values, sample_value, code, fields
):
    with raises_input_error(code, value=sample_value, **fields):
        read_sample(make_column_text(training_values), make_column_text([sample_value]))


@pytest.mark.parametrize(
    ("training_value", "head_value", "last_value", "code"),
    [
        ("1", "1.200", "1.200,5", "inconsistent_decimal_mark"),
        ("13/01/2024", "01/02/2024", "01/13/2024", "inconsistent_date_order"),
    ],
)
def test_read_rejects_format_inconsistent_with_earlier_batches(
    read_sample, make_column_text, small_blocks, training_value, head_value, last_value, code
):
    training = make_column_text([training_value] * 2)
    sample = make_column_text([head_value] * 100 + [last_value])
    with raises_input_error(code, line=102, column="x"):
        read_sample(training, sample)


def test_serialized_schema_preserves_value_formats(read, write_file):
    training_table = read(
        "z\tx\ty\nNA EU\tc\td\n\t\tclass\nNA\t1.000,5\ta\nEU\t-9\tb\n", missing="-9,NA"
    ).table
    schema = Schema.from_state(json.loads(json.dumps(training_table.schema.to_state())))
    with open_sample(write_file("z,x\nNA,-9\nEU,2.000\n"), ReadOptions()) as sample:
        (batch,) = sample.iter_batches(schema)
    assert batch.table.X.to_pydict() == {"z": ["NA", "EU"], "x": [None, 2000]}


def test_iter_batches_yields_batches_before_error_in_last_row(read, write_file):
    schema = read(TRAINING).table.schema
    path = write_file("Size,colour\n" + "1,red\n" * 900_000 + "oops,red\n")
    batch_line_numbers = []
    with open_sample(path, ReadOptions()) as sample:
        assert sample.fraction_read < 0.2
        with raises_input_error("invalid_number", line=900_002, column="Size", value="oops"):
            batch_line_numbers.extend(batch.table.line_numbers for batch in sample.iter_batches(schema))
    assert len(batch_line_numbers) > 1
    assert (np.diff(np.concatenate(batch_line_numbers)) == 1).all()


def test_read_test_set_encodes_target_with_training_labels(read, write_file, small_blocks):
    training_table = read(TRAINING).table
    rows = "1,red,b\n" * 30 + "2,green,A.\n3,red,zz\n4,blue,c\n5,red,\n"
    with open_sample(write_file("Size,colour,y\n" + rows), ReadOptions()) as sample:
        table, raw_rows = sample.read_test_set(training_table.schema, training_table.labels)
    assert table.labels == ("a", "b", "c", "zz")
    assert table.target.tolist() == [1] * 30 + [0, 3, 2, -1]
    assert table.X["colour"].to_pylist() == raw_rows["colour"].to_pylist()
    with (
        open_sample(write_file("Size,colour\n1,red\n"), ReadOptions()) as sample,
        raises_input_error("missing_test_target", column_name="y"),
    ):
        sample.read_test_set(training_table.schema, training_table.labels)


def test_numeric_test_labels_match_by_value(read_sample):
    result = read_sample("x,y\n1,1\n1,2\n1,1\n", "x,y\n1,2.000\n1,01\n")
    assert result.table.target.tolist() == [1, 0]


def test_raw_training_rows_preserve_original_text(write_file, small_blocks):
    path = write_file("x ,y\n" + "".join(f"{n:03}, a\n\n" for n in range(90)))
    table, raw_rows, _ = read_training_with_raw_rows(path, ReadOptions())
    assert raw_rows.to_pydict() == {"x ": [f"{n:03}" for n in range(90)], "y": [" a"] * 90}
    assert table.numbers[:, 0].tolist() == list(range(90))


@pytest.mark.parametrize(("low", "high"), [("1", "9"), ("u", "v")])
def test_single_row_predictions_match_batch_for_all_integer_or_all_nominal_columns(
    run_command, write_file, low, high
):
    training = write_file("a,b,y\n" + f"{low},{low},p\n{high},{high},q\n" * 3)

    def predict_labels(*values):
        sample = write_file("a,b\n" + "".join(f"{value},{value}\n" for value in values), "sample.csv")
        result = run_command("knn", "--training", training, "--sample", sample, "--k", 3)
        return [line.split("\t")[-1] for line in result.stdout.splitlines()[1:]]

    assert predict_labels(low, high) == ["p", "q"]
    assert predict_labels(low) == ["p"]
    assert predict_labels(high) == ["q"]
