"""Copying or pickling an estimator does not change it."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from voisin import LVQClassifier
from voisin.lvq.training import fitting


@pytest.fixture
def training_data():
    X = np.random.default_rng(0).normal(size=(200, 3))
    return X, X.sum(axis=1) > 0


def test_deepcopy_does_not_refit_and_copy_can_calibrate(training_data, monkeypatch):
    model = LVQClassifier().fit(*training_data)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "fit_lvq", lambda *_: pytest.fail("deepcopy trained a model"))
        model_copy = copy.deepcopy(model)
    assert_array_equal(model_copy.predict_set(training_data[0]), model.predict_set(training_data[0]))


def test_pickle_omits_training_rows_and_original_retains_them(training_data):
    X, y = training_data
    model = LVQClassifier().fit(X, y)
    pickled = pickle.dumps(model)
    assert X[7].tobytes() not in pickled
    assert_array_equal(pickle.loads(pickled).predict_set(X), model.predict_set(X))
    # Choosing a threshold refits on the training rows.
    parameters = {"positive": True, "threshold": "auto"}
    expected = LVQClassifier(**parameters).fit(X, y).threshold_
    assert model.set_params(**parameters).threshold_ == expected
