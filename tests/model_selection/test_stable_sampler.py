import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from voisin import KNNRegressor
from voisin.model_selection.stable_sampler import StableSampler

ROW_COUNT = 1000


def make_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 5))).add_prefix("x")
    X["town"] = rng.choice(["north", "south", "port"], row_count)
    return X, (10 + X.x0 + np.sin(X.x1 * X.x2) + rng.normal(size=row_count) / 2).to_numpy()


def assign_folds(X, y):
    """Return the fold of each row by its label in the index of `X`, in the sampler's order."""
    estimator = KNNRegressor().fit(X, y)
    model = estimator.model_
    table = estimator._read_training_input(X, y).table
    sampler = StableSampler(table, model.encoder, model.training_rows.encoded_rows, seed=0)
    row_indices = sampler.draw_rows(len(X))
    return pd.Series(sampler.assign_folds(row_indices, 8), X.index[row_indices])


@pytest.mark.parametrize("deleted_index", [0, 417])
def test_deleting_a_row_preserves_order_and_folds_of_other_rows(deleted_index):
    X, y = make_data(ROW_COUNT)
    expected = assign_folds(X, y).drop(deleted_index)
    actual = assign_folds(X.drop(index=deleted_index), np.delete(y, deleted_index))
    assert_array_equal(actual.index, expected.index)
    assert_array_equal(actual, expected)
    assert np.bincount(actual).min() > 0.7 * ROW_COUNT / 8


def test_deleting_a_row_barely_changes_tuned_predictions():
    X, y = make_data(ROW_COUNT)
    X_test, _ = make_data(200, seed=1)
    expected = KNNRegressor(tune=True).fit(X, y).predict(X_test)
    actual = KNNRegressor(tune=True).fit(X[1:], y[1:]).predict(X_test)
    assert np.median(np.abs(actual - expected)) < 0.02 * y.std()
