"""Class labels that resemble numbers."""

import pandas as pd
import pytest

from voisin import read_table, run_study


def make_labeled_csv(labels, repeat_count=3):
    lines = "".join(f"{10 * index}.5,{label}\n" for index, label in enumerate(labels))
    return "x,y\n" + lines * repeat_count


@pytest.mark.parametrize(
    "labels",
    [
        ("01", "1"),
        ("1", "1.0"),
        ("9007199254740992", "9007199254740993"),
        ("0.0", "1.0"),
        ("-1", "+1"),
        ("-0", "0"),
    ],
)
def test_labels_keep_their_text_and_stay_distinct(run_command, write_file, labels):
    training_path = write_file(make_labeled_csv(labels))
    result = run_command("knn", "--training", training_path, "--sample", "-", "--k", 1, input="x\n0\n10\n")
    assert result.stdout.split() == ["x", "prediction", "0", labels[0], "10", labels[1]]
    assert len(set(read_table(training_path).y.tolist())) == 2


def test_label_keeps_its_text_in_later_block(read, small_blocks):
    labels = ["1"] * 40 + ["01"] + ["1"] * 40
    assert read(make_labeled_csv(labels, repeat_count=1)).targets == labels


def test_integer_labels_beyond_float64_precision_stay_distinct_in_parquet(tmp_path):
    labels = [2**53, 2**53 + 1] * 3
    pd.DataFrame({"x": [0.5] * 6, "y": labels}).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").y.tolist() == labels


@pytest.mark.parametrize(("labels", "expected"), [(("0.0", "1.0"), [0, 1]), (("-1", "+1"), [-1, 1])])
def test_distinct_integer_labels_are_returned_as_integers(read, labels, expected):
    assert read(make_labeled_csv(labels)).targets == expected * 3


def test_test_label_matches_by_value_only_if_unambiguous(read_sample):
    training_csv = make_labeled_csv(["01", "1", "02"])
    table = read_sample(training_csv, make_labeled_csv(["1", "001", "2"], repeat_count=1)).table
    assert [table.labels[code] for code in table.target] == ["1", "001", "02"]


def test_labels_of_test_frame_match_like_those_of_test_file(write_file):
    training_path = write_file("x,y\n" + "".join(f"{index}.5,0{1 + (index > 29)}\n" for index in range(60)))
    test_path = write_file("x,y\n3,1\n50,2\n", "test.csv")
    X_test = pd.DataFrame({"x": [3.0, 50.0]})
    for test_data in (test_path, (X_test, [1, 2])):
        assert run_study(training_path, test=test_data, patterns=1, epochs=2).test_error == 0
