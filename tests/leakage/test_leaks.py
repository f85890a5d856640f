"""Columns that leak the target, strong predictors that do not, and duplicates in sparse rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

from voisin import KNNClassifier, KNNRegressor, audit, evaluate

ROW_COUNT = 400


def make_noise_frame(rng, row_count=ROW_COUNT):
    return pd.DataFrame(rng.normal(size=(row_count, 3)), columns=[*"abc"])


def make_leaking_columns():
    """Return binary labels, and columns that leak them, by case name."""
    rng = np.random.default_rng(1)
    y = rng.random(ROW_COUNT) < 0.3
    amounts = rng.gamma(2, 5, ROW_COUNT).round(2) + 0.1
    is_flipped = np.arange(ROW_COUNT) % 150 == 0
    return y, {
        "threshold": np.where(y, amounts, 0),
        "threshold with errors": np.where(y ^ is_flipped, amounts, -amounts),
        "interval": np.where(y, amounts / 100, rng.choice([-1, 1], ROW_COUNT) * (1 + amounts)),
        "missing number": np.where(y, amounts, np.nan),
        "missing level": np.where(y, rng.choice([*"xyz"], ROW_COUNT), None),
        "mostly missing": np.where(rng.random(ROW_COUNT) < 0.3, np.where(y, amounts, -amounts), np.nan),
    }


LABELS, LEAKING_COLUMNS = make_leaking_columns()


@pytest.mark.parametrize("case_name", LEAKING_COLUMNS)
def test_column_that_separates_classes_is_reported(case_name):
    X = make_noise_frame(np.random.default_rng(0)).assign(leak=LEAKING_COLUMNS[case_name])
    [warning] = evaluate(KNNClassifier(), X, LABELS).cautions
    assert "predicted almost perfectly from column 'leak'" in warning
    assert [leak["columns"] for leak in audit(X, LABELS)["leaks"]] == [["leak"]]


def test_leak_of_rare_class_is_detected_in_large_table():
    rng = np.random.default_rng(0)
    X = make_noise_frame(rng, 100_000)
    y = np.isin(np.arange(len(X)), rng.choice(len(X), 12, replace=False))
    X["refund"] = np.where(y, X.a, np.nan)
    assert "'refund'" in evaluate(KNNClassifier(1), X, y, folds=2).cautions[0]


def test_strong_predictors_are_not_reported():
    rng = np.random.default_rng(0)
    X = make_noise_frame(rng, 2000)
    district_codes = rng.integers(28, size=2000)
    prices = rng.normal(size=28)[district_codes] * 1.4 + X.a / 2 + rng.normal(size=2000) * 0.8
    X["district"] = [f"d{code}" for code in district_codes]
    assert evaluate(KNNRegressor(), X, prices).cautions == []
    assert evaluate(KNNClassifier(), *load_iris(return_X_y=True)).cautions == []


@pytest.fixture(scope="module")
def duplicated_sparse_data():
    """`(X, y)` in which 500 sparse rows with random labels each occur twice."""
    rng = np.random.default_rng(0)
    values = rng.random(10_000)
    coordinates = (np.arange(10_000) // 20, rng.integers(50_000, size=10_000))
    X = sparse.csr_array((values, coordinates), shape=(500, 50_000))
    row_indices = np.tile(np.arange(500), 2)
    return X[row_indices], rng.integers(2, size=500)[row_indices]


@pytest.mark.parametrize("copies", ["auto", "together"])
def test_duplicates_are_detected_in_large_sparse_table(duplicated_sparse_data, copies):
    result = evaluate(KNNClassifier(1, metric="cosine"), *duplicated_sparse_data, copies=copies)
    assert result.repeats == 500
    assert result.copies == 500
    assert result.accuracy < 0.6


def test_large_sparse_table_is_checked_for_duplicates_overlap_and_leaks(duplicated_sparse_data):
    X, y = duplicated_sparse_data
    assert len(audit(X, y)["copies"]) == 500

    result = evaluate(KNNClassifier(1), X[:800], y[:800], test=(X[800:], y[800:]))
    assert result.seen["rows"] == 200

    X_leaking = sparse.hstack([X, sparse.csr_array(y[:, None] * 1.0)], format="csr")
    assert audit(X_leaking, y)["leaks"][0]["columns"] == ["50001"]
