import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.assertions import raises_input_error
from tests.edge_case_tables import MIXED_COLUMN_KINDS, generate_split_table
from voisin import KNNClassifier, KNNRegressor, LVQClassifier

# Discrete columns, which produce many tied distances.
DISCRETE_COLUMN_KINDS = ["small integers", "two levels", "many levels"]


@pytest.mark.parametrize("column_kinds", [MIXED_COLUMN_KINDS, DISCRETE_COLUMN_KINDS])
def test_classifier_on_dask_frames_matches_pandas(cluster, column_kinds):
    X_train, labels, X_test = generate_split_table(column_kinds, 600)
    y_train = pd.Series(np.sort(labels) * 5)
    sample_weight = pd.Series(np.arange(600) // 150)
    local_model = KNNClassifier(class_weight="balanced").fit(X_train, y_train, sample_weight)
    with cluster.client.as_current():
        dask_inputs = [dd.from_pandas(data, npartitions=5) for data in (X_train, y_train, sample_weight)]
        sharded_model = KNNClassifier(class_weight="balanced").fit(*dask_inputs)
        X_test_dask = dd.from_pandas(X_test, npartitions=3)
        assert_array_equal(sharded_model.classes_, local_model.classes_)
        assert_array_equal(sharded_model.predict(X_test), local_model.predict(X_test))
        for model in (sharded_model, local_model):
            assert_array_equal(model.predict(X_test_dask).compute(), local_model.predict(X_test))
            assert_allclose(model.predict_proba(X_test_dask).compute(), local_model.predict_proba(X_test))
        with raises_input_error("sharded_model_only_predicts"):
            sharded_model.explain(X_test)


def test_regressor_on_dask_frames_matches_pandas_without_cluster():
    X_train, _, X_test = generate_split_table(DISCRETE_COLUMN_KINDS, 600)
    y_train = pd.Series(np.random.default_rng(0).normal(size=600))
    X_dask = dd.from_pandas(X_train, npartitions=10)
    y_dask = dd.from_pandas(y_train, npartitions=10)
    actual = KNNRegressor(70).fit(X_dask, y_dask).predict(X_test)
    expected = KNNRegressor(70).fit(X_train, y_train).predict(X_test)
    assert_allclose(actual, expected)


def test_lvq_fits_dask_frame_and_predicts_lazily():
    X, y, _ = generate_split_table(MIXED_COLUMN_KINDS, 100)
    X_dask = dd.from_pandas(X, npartitions=3)
    y_dask = dd.from_pandas(pd.Series(y), npartitions=3)
    expected = LVQClassifier("lvq1").fit(X, y).predict(X)
    actual = LVQClassifier("lvq1").fit(X_dask, y_dask).predict(X_dask).compute()
    assert_array_equal(actual, expected)


def test_sharded_model_applies_set_params_without_refit(cluster):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])
    dask_frame = dd.from_pandas(frame, npartitions=3)
    X_test = frame[["x"]] + 0.1
    model = KNNRegressor().fit(dask_frame[["x"]], dask_frame.y).set_params(n_neighbors=40, weights="distance")
    expected = KNNRegressor(40, weights="distance").fit(frame[["x"]], frame.y).predict(X_test)
    assert_allclose(model.predict(X_test), expected)
