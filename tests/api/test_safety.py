"""Common usage errors must not cause incorrect results, overwrite a file or leak column values."""

import pickle

import numpy as np
import pandas as pd
import pytest

from tests.assertions import raises_input_error
from voisin import KNNClassifier, KNNRegressor, NearestNeighbors, audit, compare

X_TRAIN = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)))
Y_TRAIN = np.where(X_TRAIN[0] > 0, "p", "q")


def test_save_does_not_overwrite_table_file(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("a,b\n1,2\n")
    with raises_input_error("output_kind_mismatch", file_kind="model"):
        KNNClassifier().fit(X_TRAIN, Y_TRAIN).save(path)
    assert path.read_text() == "a,b\n1,2\n"


@pytest.mark.parametrize("X", [X_TRAIN, X_TRAIN.set_axis(list("1234"), axis=1)])
def test_predict_matches_numbered_columns_by_name(X):
    model = KNNClassifier().fit(X.iloc[:, :3], Y_TRAIN)
    assert (model.predict(X.iloc[:, ::-1]) == model.predict(X.iloc[:, :3])).all()
    with raises_input_error("missing_columns", column_names=[str(X.columns[0])]):
        model.predict(X.iloc[:, 1:])


def test_pickle_omits_unselected_columns():
    model = KNNClassifier(keep=1).fit(X_TRAIN.assign(note=["secret", "other"] * 60), Y_TRAIN)
    assert b"secret" not in pickle.dumps(model)


def test_adjusted_model_rejects_leave_one_out_prediction():
    with raises_input_error("leave_one_out_after_tuning"):
        KNNRegressor(adjust=True).fit(X_TRAIN, X_TRAIN[1]).predict(None)


def test_nominal_iterator_is_reusable_after_fit():
    model = NearestNeighbors(3, nominal=iter([0]))
    for _ in range(2):
        distances = model.fit([[1], [2], [9]]).kneighbors([[1]])[0]
        assert distances.tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("row_indices", [[3], [3, 4, 5]])
def test_audit_reports_misspelled_label(row_indices):
    y = Y_TRAIN.astype(object)
    y[row_indices] = "pp"
    assert {finding["row"] for finding in audit(X_TRAIN, y)["labels"]} >= set(row_indices)


def test_audit_lists_skipped_checks():
    assert audit(X_TRAIN[:9], Y_TRAIN[:9])["skipped"] == ["labels", "near_copies", "outliers"]
    assert audit(X_TRAIN, Y_TRAIN)["skipped"] == []


@pytest.mark.parametrize("seed", range(3))
def test_compare_finds_no_significant_difference_with_few_minority_test_rows(seed):
    X = np.random.default_rng(seed).normal(size=(480, 2))
    y = X[:, 0] > 1.3
    result = compare(["knn", "tuned"], X[80:], y[80:], test=(X[:80], y[:80]))
    assert result["measure"] == "auc"
    for algorithm in result["algorithms"]:
        assert algorithm["as_good"]
        assert algorithm["margin"] or not algorithm["difference"]


def test_compare_handles_undefined_metric():
    y = X_TRAIN[0] > 1.2
    result = compare(["knn"], X_TRAIN, y, test=(X_TRAIN[~y] + 0.01, y[~y]))
    assert result["measure"] == "balanced_accuracy"
    abstaining_model = KNNClassifier(tune=True, min_confidence=1)
    result = compare(["knn", abstaining_model], X_TRAIN, Y_TRAIN)
    assert result["algorithms"][1]["difference"] is None
    assert "No row received a prediction from tuned" in repr(result)


def test_explain_describes_thresholded_prediction(run_command, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("u,v,y\n1,5,a\n2,4,a\n3,3,b\n8,5,b\n9,5,b\n9,4,b\n")
    model_options = ("--model", tmp_path / "m.voisin")
    run_command(
        "fit", "knn", "--training", path, *model_options, "--k", 3, "--positive", "b", "--threshold", 0.3
    )
    stdout = run_command("explain", *model_options, "--sample", path, "--row", 1).stdout
    assert "Row 1 is b" in stdout
    assert "vote for b" in stdout
