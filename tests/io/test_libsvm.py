import pytest

from tests.assertions import raises_input_error

TRAINING = "# two classes\n+1 1:0.5 3:-2\n-1 2:1e3 # a remark\n\n1 qid:4 1:1 2:2 3:3 \r\n-1\n"


def test_omitted_features_are_zero(read):
    result = read(TRAINING)
    assert result.columns == {"1": [0.5, 0, 1, 0], "2": [0, 1000, 2, 0], "3": [-2, 0, 3, 0]}
    assert result.table.labels == ("-1", "+1")
    assert result.targets == [1, -1, 1, -1]
    assert result.line_numbers == [2, 3, 5, 6]


@pytest.mark.parametrize("sample", ["1 1:7 2:8\n", "1:7 2:8\n", "0 1:7 2:8 9:1\n"])
def test_sample_allows_different_max_index_and_missing_labels(read_sample, sample):
    assert read_sample(TRAINING, sample).columns == {"1": [7], "2": [8], "3": [0]}


def test_malformed_row_error_reports_line(read):
    with raises_input_error("invalid_libsvm_row", line=8):
        read(TRAINING + "1 1:1\n1 2:many\n")


def test_times_of_day_are_not_parsed_as_index_value_pairs(read):
    result = read("1 10:30 a\n2 11:45 a\n3 09:00 b\n", no_header=True)
    assert result.table.numbers[:, 1].tolist() == [37800, 42300, 32400]
