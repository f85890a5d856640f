"""Inference of the target column and of its kind."""

import pytest

from tests.assertions import assert_diagnostic, assert_notice, raises_input_error

TRAINING_CSV = "a,b,c\n1,u,p\n2,v,q\n3,u,p\n"


def make_target_csv(values, column_name="y"):
    return f"x,{column_name}\n" + "".join(f"1,{value}\n" for value in values)


@pytest.mark.parametrize(
    ("sample_csv", "expected_target"),
    [
        (None, "c"),
        ("a,b\n1,u\n", "c"),
        ("a,b,c\n1,u,p\n", "c"),
        ("a,c\n1,?\n", "b"),
        (" B ,A,more\nu,1,2\n", "c"),
    ],
)
def test_target_is_inferred_with_notice(read, sample_csv, expected_target):
    result = read(TRAINING_CSV, sample=sample_csv)
    assert result.table.schema.target.name == expected_target
    assert_notice(result.notices, "target_inferred", column_name=expected_target)


@pytest.mark.parametrize(
    ("sample_csv", "training_csv", "code", "fields"),
    [
        ("a\n1\n", TRAINING_CSV, "multiple_target_candidates", {"column_names": ["b", "c"]}),
        ("a,c\n1,p\n", TRAINING_CSV, "conflicting_target_candidates", {"absent_column_name": "b"}),
        ("x\n1\n", make_target_csv("abc"), "target_candidate_is_identifier", {"column_name": "y"}),
    ],
)
def test_ambiguous_sample_columns_require_target_option(read, sample_csv, training_csv, code, fields):
    with raises_input_error(code, **fields) as exception_info:
        read(training_csv, sample=sample_csv)
    assert "`target`" in str(exception_info.value)


@pytest.mark.parametrize(
    ("values", "reason_code"),
    [
        ([1.5, 1.5, 2], "non_integers"),
        ([1, 2, 3, 4, 5, 5], "mostly_distinct"),
        ("abcdee", "mostly_distinct"),
        (["", "", "", "a", "a"], "mostly_missing"),
    ],
)
def test_unsuitable_last_column_requires_target_option(read, values, reason_code):
    with raises_input_error("unsuitable_target_candidate", column_name="y") as exception_info:
        read(make_target_csv(values))
    assert_diagnostic(exception_info.value.fields["reason"], reason_code)


@pytest.mark.parametrize("column_name", ["y", "cC#y"])
def test_few_distinct_integers_are_class_labels(read, column_name):
    text = make_target_csv(["10", "2.0", "2", "", "-1", "10", "07", "07"], column_name)
    table = read(text, target="y").table
    assert table.labels == ("-1", "2", "2.0", "07", "10")
    assert table.target.tolist() == [4, 2, 1, -1, 0, 4, 3, 3]


def test_ambiguous_integer_target_requires_declared_kind(read):
    values = [*range(21)] * 3
    with raises_input_error("ambiguous_target_kind", distinct_count=21, column_name="y"):
        read(make_target_csv(values), target="y")
    assert read(make_target_csv(values, "cC#y")).table.is_regression
    assert read(make_target_csv(values), target="y", numeric="y").table.target.tolist() == values
    assert read(make_target_csv(values), nominal="y").targets == values


def test_numeric_option_makes_few_integers_regression_target(read):
    assert read(make_target_csv([1, 2, 1]), target="y", numeric="y").table.is_regression


def test_target_may_have_hundreds_of_classes(read):
    labels = [f"k{index}" for index in range(346)]
    assert len(read(make_target_csv(labels * 3)).table.labels) == 346
