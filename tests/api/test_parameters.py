"""Persistence of estimator parameters by `save` and `load`."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from tests.assertions import assert_notice
from voisin import KNNClassifier, LVQClassifier, Notice, load

X_TRAIN = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (40, 3)), columns=list("abc"))
Y_TRAIN = ["x", "y"] * 20


def save_and_load(model, directory):
    model.save(directory / "m")
    return load(directory / "m")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("nominal", X_TRAIN.columns[:2], ["a", "b"]),
        ("nominal", {"a": 1, "b": 2}.keys(), ["a", "b"]),
        ("nominal", frozenset("a"), ["a"]),
        ("nominal", pd.Series(["a", "b"]), ["a", "b"]),
        ("nominal", pl.Series(["a", "b"]), ["a", "b"]),
        ("feature_weights", pd.Series({"c": 2.0, "a": 0.5}), {"c": 2, "a": 0.5}),
        ("feature_weights", pl.Series([1, 2, 3]), [1, 2, 3]),
        ("feature_weights", [Decimal("0.5"), 1, 1], [0.5, 1, 1]),
        ("class_weight", pd.Series({"x": 3, "y": 1}), {"x": 3, "y": 1}),
    ],
)
def test_save_preserves_parameter_of_any_collection_type(name, value, expected, tmp_path):
    model = KNNClassifier(**{name: value}).fit(X_TRAIN, Y_TRAIN)
    loaded_model = save_and_load(model, tmp_path)
    assert loaded_model.get_params()[name] == expected
    assert_array_equal(
        clone(loaded_model).fit(X_TRAIN, Y_TRAIN).predict_proba(X_TRAIN), model.predict_proba(X_TRAIN)
    )


def test_iterator_parameter_is_reusable_after_fit(tmp_path):
    model = KNNClassifier(nominal=(name for name in "ab"))
    expected = model.fit(X_TRAIN, Y_TRAIN).predict_proba(X_TRAIN)
    actual = model.fit(X_TRAIN, Y_TRAIN).predict_proba(X_TRAIN)
    assert_array_equal(actual, expected)
    assert save_and_load(model, tmp_path).nominal == ["a", "b"]


@pytest.mark.parametrize("names", [pd.date_range("2020", periods=3), [("a", 1), ("a", 2), ("b", 1)]])
def test_save_preserves_non_json_column_names_and_labels(names, tmp_path):
    X = X_TRAIN.set_axis(names, axis=1)
    date_labels = [date(2020, 1, 1), date(2020, 1, 2)] * 20
    model = KNNClassifier(nominal=[names[0]], feature_weights={names[1]: 3}, class_weight={date_labels[0]: 2})
    refitted_model = clone(save_and_load(model.fit(X, date_labels), tmp_path)).fit(X, date_labels)
    assert_array_equal(refitted_model.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("make_rng", [np.random.RandomState, np.random.default_rng])
def test_save_stores_random_generator_as_next_seed(make_rng, tmp_path):
    model = LVQClassifier("lvq1", random_state=make_rng(1)).fit(X_TRAIN, Y_TRAIN)
    loaded_model = save_and_load(model, tmp_path)
    assert_array_equal(
        loaded_model.fit(X_TRAIN, Y_TRAIN).prototypes_, model.fit(X_TRAIN, Y_TRAIN).prototypes_
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, np.array, np.ndarray.tolist])
def test_save_omits_initial_prototypes_with_notice(convert, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = LVQClassifier("lvq1", epochs=3, initial_prototypes=(convert(X[:2]), Y_TRAIN[:2]))
    model.fit(X, Y_TRAIN)
    with pytest.warns(Notice) as caught:
        assert save_and_load(model, tmp_path).initial_prototypes is None
    assert_notice([warning.message for warning in caught], "initial_prototypes_not_saved")
    content = (tmp_path / "m").read_bytes()
    assert str(X[0, 0]).encode() not in content
    assert X[0].tobytes() not in content
