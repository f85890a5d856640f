"""Tuning does not score held-out rows whose class has no other training row."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.assertions import assert_notice
from voisin import KNNClassifier
from voisin.base.notices import collect_notices


@pytest.mark.parametrize("params", [{"tune": True}, {"n_neighbors": "auto"}, {"adjust": True}], ids=str)
@pytest.mark.parametrize(("class_count", "duplicate_count"), [(30, 1), (120, 3)])
def test_tuning_is_skipped_if_all_classes_are_singletons(params, class_count, duplicate_count):
    rng = np.random.default_rng(0)
    y_train = np.tile(np.arange(class_count), duplicate_count)
    X_train = rng.normal(size=(class_count, 4))[y_train]
    X_test = rng.normal(size=(50, 4))
    with collect_notices() as notices:
        model = KNNClassifier(**params).fit(X_train, y_train)
    assert_notice(notices, "tuning_skipped_unscorable_rows")
    untuned_model = KNNClassifier().fit(X_train, y_train)
    assert_array_equal(model.predict_proba(X_test), untuned_model.predict_proba(X_test))


def test_tuned_model_predicts_singleton_classes_among_large_classes():
    rng = np.random.default_rng(0)
    y = np.append(np.arange(200) % 4, np.arange(4, 44))
    X = 4 * rng.normal(size=(44, 6))[y] + rng.normal(size=(240, 6)) / 2
    model = KNNClassifier(tune=True).fit(X, y)
    assert model.model_.tuning["rows_scored"] == 200
    X_test = X[200:] + rng.normal(size=(40, 6)) / 10
    assert np.mean(model.predict(X_test) == y[200:]) >= 0.9
