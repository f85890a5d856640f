"""The estimators inside scikit-learn's searches and ensembles, and parameters that change after `fit`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, GroupKFold, cross_val_score

from tests.assertions import assert_notice, raises_input_error
from voisin import KNNClassifier, KNNImputer, KNNRegressor, LVQClassifier, Notice, load

RNG = np.random.default_rng(0)
X_TRAIN = RNG.normal(size=(300, 3))
X_TEST = RNG.normal(size=(80, 3))
Y_TRAIN = 1 + (X_TRAIN[:, 0] + RNG.normal(size=300) > 0)


def test_cross_validation_rejects_unconsumed_routed_groups():
    params = {"groups": np.arange(300) // 5}
    with config_context(enable_metadata_routing=True):
        assert len(cross_val_score(KNNClassifier(), X_TRAIN, Y_TRAIN, cv=GroupKFold(3), params=params)) == 3
        with pytest.raises((TypeError, ValueError), match="groups"):
            cross_val_score(KNNClassifier(), X_TRAIN, Y_TRAIN, cv=5, params=params)


def test_score_counts_abstention_as_error():
    model = KNNClassifier(min_confidence=0.8).fit(X_TRAIN, Y_TRAIN)
    assert model.score(X_TRAIN, Y_TRAIN) == np.mean(model.predict(X_TRAIN) == Y_TRAIN)
    search = GridSearchCV(KNNClassifier(), {"min_confidence": [0.5, 0.8, 1.0]}).fit(X_TRAIN, Y_TRAIN)
    assert search.best_params_ == {"min_confidence": 0.5}


@pytest.mark.parametrize(
    ("estimator", "changed_params"),
    [
        (KNNClassifier(), {"n_neighbors": 51}),
        (KNNClassifier(9), {"n_neighbors": None, "weights": "softmax", "bandwidth": 0.5}),
        (KNNClassifier(positive=2, threshold=0.5), {"threshold": 0.1}),
        (KNNClassifier(positive=2, threshold="auto"), {"n_neighbors": 31}),
        (KNNClassifier(), {"positive": 1, "cost": {"fn": 5}}),
        (KNNClassifier(tune=True), {"min_confidence": 0.7}),
        (KNNRegressor(), {"weights": "distance"}),
        (LVQClassifier(), {"positive": 2, "threshold": "auto"}),
    ],
    ids=str,
)
def test_prediction_parameters_apply_without_refit(estimator, changed_params, tmp_path):
    original_params = estimator.get_params()
    expected = clone(estimator).set_params(**changed_params).fit(X_TRAIN, Y_TRAIN).predict(X_TEST)
    original_predictions = estimator.fit(X_TRAIN, Y_TRAIN).predict(X_TEST)
    estimator.set_params(**changed_params)
    assert (expected != original_predictions).any()
    assert_array_equal(estimator.predict(X_TEST), expected)
    assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(X_TEST), expected)
    estimator.save(tmp_path / "m.voisin")
    assert load(tmp_path / "m.voisin").get_params() == estimator.get_params()
    assert_array_equal(load(tmp_path / "m.voisin").predict(X_TEST), expected)
    assert_array_equal(estimator.set_params(**original_params).predict(X_TEST), original_predictions)


def test_changed_k_recalibrates_intervals_and_is_validated():
    model = KNNRegressor().fit(X_TRAIN, X_TRAIN[:, 0])
    model.predict_interval(X_TEST)
    model.n_neighbors = 20
    assert_array_equal(
        model.predict_interval(X_TEST), clone(model).fit(X_TRAIN, X_TRAIN[:, 0]).predict_interval(X_TEST)
    )
    with raises_input_error("too_few_rows", k=301):
        model.set_params(n_neighbors=301).predict(X_TEST)


def test_imputer_applies_changed_k_without_refit():
    X_incomplete = np.where(np.arange(3) == 1, np.nan, X_TEST)
    imputer = KNNImputer().fit(X_TRAIN).set_params(n_neighbors=20)
    assert_array_equal(imputer.transform(X_incomplete), KNNImputer(20).fit(X_TRAIN).transform(X_incomplete))


def test_save_stores_fitted_value_of_parameter_that_requires_refit(tmp_path):
    model = KNNClassifier().fit(X_TRAIN, Y_TRAIN).set_params(metric="euclidean", n_neighbors="auto")
    with pytest.warns(Notice) as caught:
        model.save(tmp_path / "m.voisin")
    notices = [warning.message for warning in caught]
    assert_notice(notices, "unapplied_parameters_not_saved", parameters=["metric", "n_neighbors"])
    assert load(tmp_path / "m.voisin").get_params() == KNNClassifier().get_params()


def test_positive_label_error_in_ensemble_suggests_fixed_threshold_classifier():
    y = np.where(Y_TRAIN == 1, "no", "yes")
    with raises_input_error("unknown_positive_class", positive="yes") as exception_info:
        StackingClassifier([("knn", KNNClassifier(positive="yes", threshold=0.3))]).fit(X_TRAIN, y)
    assert "FixedThresholdClassifier" in str(exception_info.value)
    ensemble = VotingClassifier([("knn", KNNClassifier())], voting="soft")
    threshold_classifier = FixedThresholdClassifier(ensemble, threshold=0.3, pos_label=1).fit(
        X_TRAIN, Y_TRAIN
    )
    expected = KNNClassifier(positive=1, threshold=0.3).fit(X_TRAIN, Y_TRAIN).predict(X_TEST)
    assert_array_equal(threshold_classifier.predict(X_TEST), expected)


def test_classes_use_most_frequent_label_format():
    y = np.where(Y_TRAIN == 1, " <=50K", " >50K").astype(object)
    y[0] = y[0].strip()
    model = KNNClassifier(1).fit(X_TRAIN, y)
    assert model.classes_.tolist() == [" <=50K", " >50K"]
    assert accuracy_score(y, model.predict(X_TRAIN)) == 299 / 300


@pytest.mark.parametrize(
    "estimator",
    [KNNClassifier(metric="euclidean"), LVQClassifier()],
    ids=str,
)
def test_unscaled_euclidean_distance_rejects_values_that_underflow(estimator):
    with raises_input_error("unscaled_range_too_narrow", min_range=1e-100):
        estimator.set_params(scale=False).fit(X_TRAIN * 1e-200, Y_TRAIN)


def test_learned_metric_scores_equally_with_tiny_values():
    model = KNNClassifier(tune=True, scale=False)
    expected = model.fit(X_TRAIN, Y_TRAIN).predict(X_TEST)
    assert (model.fit(X_TRAIN * 1e-200, Y_TRAIN).predict(X_TEST * 1e-200) == expected).mean() > 0.9


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "cosine"])
def test_non_euclidean_metrics_find_neighbors_of_tiny_values(metric):
    model = KNNClassifier(1, metric=metric, scale=False)
    expected = model.fit(X_TRAIN, Y_TRAIN).kneighbors(X_TEST)[1]
    assert_array_equal(model.fit(X_TRAIN * 1e-200, Y_TRAIN).kneighbors(X_TEST * 1e-200)[1], expected)


def test_predict_works_in_thread_that_outlives_main_thread():
    script = """
import threading
import numpy as np
from voisin import KNNClassifier

X = np.random.default_rng(0).normal(size=(20_000, 4))
model = KNNClassifier(1, n_jobs=2).fit(X, np.arange(20_000) % 2)

def predict_after_main_thread_exits():
    threading.main_thread().join()
    print(model.predict(X).sum())

threading.Thread(target=predict_after_main_thread_exits).start()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout == "10000\n"
    assert result.stderr == ""
