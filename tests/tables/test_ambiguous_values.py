"""Values and columns that have more than one interpretation."""

import numpy as np
import pandas as pd
import pytest

from tests.assertions import (
    assert_diagnostic,
    assert_notice,
    find_notices,
    get_column_detail,
    raises_input_error,
)
from voisin import KNNClassifier, KNNRegressor
from voisin.base.notices import collect_notices


@pytest.mark.parametrize("labels", [("elm", "oak"), (0, 1)])
def test_headerless_sample_without_first_column_requires_target_option(read, labels):
    training_csv = "{0},1,2\n{0},2,2\n{1},8,7\n{1},9,7\n".format(*labels)
    with raises_input_error("ambiguous_sample_alignment", column_name="1"):
        read(training_csv, sample="1,2\n9,7\n", no_header=True)
    assert read(training_csv, sample=f"{labels[0]},3\n", no_header=True).table.schema.target.name == "3"


@pytest.mark.parametrize("text", ['x,ticked,y\n1.5,1,a\n2.5,"3,1",a\n', "x;ticked;y\n1.5;1;a\n2.5;1,3;a\n"])
def test_comma_is_ambiguous_if_other_columns_use_decimal_point(read, text):
    with raises_input_error("ambiguous_comma_list", line=3, column="ticked", column_name="ticked"):
        read(text)
    assert read(text, decimal="comma").columns["ticked"][1] in (3.1, 1.3)
    assert read(text, nominal="ticked").columns["ticked"][1] in ("3,1", "1,3")


def test_zero_padded_code_in_later_block_makes_column_nominal(read, make_column_text, small_blocks):
    values = ["90210", "10001"] * 30 + ["01234"] + ["90210"] * 30
    result = read(make_column_text(values))
    assert result.columns["x"] == values
    assert get_column_detail(assert_notice(result.notices, "zero_padded_codes")).fields["value"] == "01234"
    assert read(make_column_text(values), numeric="x").columns["x"][60] == 1234


@pytest.mark.parametrize("values", [["007", "012", "007"], ["0012.5", "0100", "0100"]])
def test_other_zero_padded_values_are_numeric(read, make_column_text, values):
    assert read(make_column_text(values)).columns["x"] == list(map(float, values))


def test_single_quotes_are_removed_only_if_they_enclose_all_values(read, read_sample):
    text = "'n','size','word','y'\n'3','0-2','tis,'a'\n'1',nan,'x','b'\n'3','0-2','x','a'\n"
    expected = {"n": [3, 1, 3], "size": ["0-2", None, "0-2"], "word": ["'tis", "'x'", "'x'"]}
    result = read(text)
    assert result.columns == expected
    assert result.targets == list("aba")
    assert read_sample(text, text).columns == expected


def test_frequent_text_among_few_distinct_numbers_is_level(read, make_column_text):
    values = ["0", "1", "2"] * 200 + ["3+"] * 40
    assert read(make_column_text(values)).columns["x"] == values


def test_rare_text_among_few_distinct_numbers_is_rejected(read, make_column_text):
    with raises_input_error("invalid_number", value="3+"):
        read(make_column_text(["0", "1", "2"] * 200 + ["3+"]))


@pytest.mark.parametrize(("sentinel", "period"), [(-200, 4), (999999, 4000), (-9, 4000)])
def test_sentinel_value_is_reported_as_outlier(read, make_column_text, sentinel, period):
    def assert_sentinel_reported(notices, column_name):
        notice = assert_notice(notices, "outliers", column_names=[column_name])
        detail = get_column_detail(notice)
        assert_diagnostic(detail, "outlier_values", values=[sentinel], row_count=4000 // period)
        return notice

    values = np.random.default_rng(0).random(4000).round(3)
    assert not find_notices(read(make_column_text(values)).notices, "outliers")

    values[period - 1 :: period] = sentinel
    notice = assert_sentinel_reported(read(make_column_text(values)).notices, "x")
    assert_diagnostic(notice.fields["missing_hint"], "missing_hint")
    assert_diagnostic(notice.fields["scaling_hint"], "scaling_hint")
    assert not find_notices(read(make_column_text(values), missing=str(sentinel)).notices, "outliers")

    with collect_notices() as notices:
        KNNRegressor().fit(np.zeros((4000, 1)), values)
        KNNClassifier().fit(values[:, None], np.zeros(4000))
    assert_sentinel_reported(notices, "y")
    assert_sentinel_reported(notices, "1")


@pytest.mark.parametrize("blank_line", ["", ",", " "])
def test_only_interior_blank_row_of_sample_is_reported(read_sample, blank_line, small_blocks):
    training_csv = "x,z,y\n1,2,a\n3,4,a\n"
    data_lines = "1,2\n" * 30
    result = read_sample(training_csv, f"x,z\n{data_lines}{blank_line}\n{data_lines}")
    assert_notice(result.notices, "blank_sample_row_skipped", line=32)
    assert read_sample(training_csv, f"x,z\n{blank_line}\n{data_lines}{blank_line}\n").notices == []


def test_truncated_last_line_is_reported(read_sample):
    result = read_sample("x,z,y\n1,2,a\n3,4,a\n", "x,z\n1,2\n3")
    assert result.columns["z"] == [2, None]
    assert_notice(result.notices, "short_last_line", line=3, value_count=1, column_count=2)


def test_frame_labels_are_trimmed_and_empty_label_is_missing():
    model = KNNClassifier(1).fit([[1], [2], [3], [4]], pd.Series(["a", "a ", "", "b"]))
    assert model.classes_.tolist() == ["a", "b"]
    assert model.predict([[2], [3.4]]).tolist() == ["a", "b"]


def test_isolated_trailing_colon_after_number_is_ignored(read, make_column_text):
    result = read(make_column_text(["7.1", "7.3:", "8", "9"]))
    assert result.columns["x"] == [7.1, 7.3, 8, 9]
    detail = get_column_detail(assert_notice(result.notices, "trailing_punctuation_ignored"))
    assert_diagnostic(detail, "example_cell", value="7.3:", line_number=3)
    assert read(make_column_text(["1:", "2:", "1:"])).columns["x"] == ["1:", "2:", "1:"]
