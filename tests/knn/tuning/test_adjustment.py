import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss, r2_score
from threadpoolctl import threadpool_info

from tests.assertions import assert_notice, raises_input_error
from voisin import KNNClassifier, KNNRegressor, evaluate, load
from voisin.base.notices import collect_notices


def make_housing_data(row_count, class_count=0, seed=0):
    """Return X and y with linear, quadratic and interaction effects, missing values and noise features.

    y is the price if `class_count` is 0, and otherwise the index of its bin.
    """
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3))).add_prefix("noise")
    X["area"] = rng.uniform(50, 250, row_count)
    X["age"] = rng.integers(0, 60, row_count).astype(float)
    X["town"] = rng.choice(["north", "south", "port"], row_count)
    prices = (
        X.area * np.where(X.town == "port", 3, 2) + (X.age - 30) ** 2 / 9 + 20 * rng.normal(size=row_count)
    )
    X.loc[::17, "age"] = np.nan
    if class_count:
        return X, np.digitize(prices, np.linspace(150, 650, class_count + 1)[1:-1])
    return X, prices.to_numpy()


def make_tuned_estimator(class_count, **params):
    estimator_class = KNNClassifier if class_count else KNNRegressor
    return estimator_class(tune=True, **params)


def predict_scores(model, X):
    """Return the probabilities of a classifier, or the predictions of a regressor."""
    return getattr(model, "predict_proba", model.predict)(X)


def compute_loss(model, X, y):
    if hasattr(model, "classes_"):
        return log_loss(y, model.predict_proba(X))
    return 1 - r2_score(y, model.predict(X))


@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_adjustment_reduces_test_loss(class_count):
    training_data = make_housing_data(600, class_count)
    test_data = make_housing_data(2000, class_count, seed=1)
    adjusted_model = make_tuned_estimator(class_count, adjust=None).fit(*training_data)
    unadjusted_model = make_tuned_estimator(class_count, adjust=False).fit(*training_data)
    assert compute_loss(adjusted_model, *test_data) < 0.95 * compute_loss(unadjusted_model, *test_data)
    assert unadjusted_model.model_.adjustment is None


@pytest.mark.parametrize("is_discretized", [False, True])
def test_regression_explanation_sums_to_prediction(is_discretized):
    X_train, y_train = make_housing_data(900)
    X_test, _ = make_housing_data(40, seed=1)
    if is_discretized:
        X_train = pd.DataFrame({"area": X_train.area // 100, "town": X_train.town})
        X_test = pd.DataFrame({"area": X_test.area // 100, "town": X_test.town})
    model = KNNRegressor(tune=True, adjust=True).fit(X_train, y_train, 1 + np.arange(900) % 3)
    explanation = model.explain(X_test)
    assert (explanation["count"].max() > 1) == is_discretized
    total_adjustments = explanation.filter(like="adjustment(").sum(axis=1)
    assert_allclose(explanation.value + total_adjustments + explanation.shrinkage, explanation.adjusted)
    assert_allclose(explanation.weight.groupby(explanation.row).sum(), 100)
    weighted_targets = explanation.weight / 100 * explanation.adjusted
    assert_allclose(weighted_targets.groupby(explanation.row).sum(), model.predict(X_test))
    is_same_town = explanation.town.to_numpy() == X_test.town.to_numpy()[explanation.row]
    assert (explanation["adjustment(town)"][is_same_town].abs() < 1e-9).all()
    if not is_discretized:
        assert_array_equal(explanation.value, y_train[explanation.training_row])


@pytest.mark.parametrize("class_count", [2, 4])
def test_classification_contributions_sum_to_log_odds(class_count):
    model = make_tuned_estimator(class_count).fit(*make_housing_data(500, class_count))
    X_test, _ = make_housing_data(60, seed=1)
    explanation = model.explain(X_test).groupby("row").first()
    assert_array_equal(explanation.prediction, model.predict(X_test))
    total_effects = explanation.filter(like="effect(").sum(axis=1)
    assert_allclose(explanation.base + total_effects + explanation.neighbors, explanation.log_odds)
    probabilities = model.predict_proba(X_test)
    top_probabilities = probabilities[np.arange(60), explanation.prediction] - 1e-6
    runner_up_probabilities = probabilities[np.arange(60), explanation.rival] - 1e-6
    assert_allclose(np.exp(-explanation.log_odds), runner_up_probabilities / top_probabilities, atol=1e-12)


@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_predictions_are_invariant_to_input_order_threads_batching_and_serialization(class_count, tmp_path):
    X_train, y_train = make_housing_data(9000, class_count)
    X_test, _ = make_housing_data(100, seed=1)
    permutation = np.random.default_rng(0).permutation(9000)
    groups = np.arange(9000) // 3
    sample_weight = 1 + np.arange(9000) % 2
    initial_threadpools = threadpool_info()
    model = make_tuned_estimator(class_count, n_jobs=1).fit(X_train, y_train, sample_weight, groups)
    permuted_model = make_tuned_estimator(class_count, n_jobs=3).fit(
        X_train.iloc[permutation, ::-1], y_train[permutation], sample_weight[permutation], groups[permutation]
    )
    assert threadpool_info() == initial_threadpools
    expected = predict_scores(model, X_test)
    assert_allclose(predict_scores(permuted_model, X_test), expected, rtol=1e-9)
    assert_allclose(predict_scores(model, X_test[7:8]), expected[7:8], rtol=1e-12)
    model.save(tmp_path / "m.voisin")
    assert_allclose(predict_scores(load(tmp_path / "m.voisin"), X_test), expected, rtol=1e-12)


@pytest.mark.parametrize("class_count", [0, 3])
def test_best_params_reproduce_adjusted_model(class_count):
    X, y = make_housing_data(400, class_count)
    model = make_tuned_estimator(class_count).fit(X, y)
    refitted_model = clone(model).set_params(**model.best_params_).fit(X, y)
    assert_allclose(predict_scores(refitted_model, X), predict_scores(model, X))


def test_random_labels_score_at_chance_level():
    X, _ = make_housing_data(600)
    y = np.random.default_rng(0).integers(2, size=600)
    result = evaluate(make_tuned_estimator(2), X, y)
    assert abs(result.accuracy - 0.5) < 0.06
    assert log_loss(y, result.probabilities) < 0.71


@pytest.mark.parametrize("keep", [None, 10])
def test_tuning_does_not_overfit_high_dimensional_noise(keep):
    noise = np.random.default_rng(0).normal(size=(660, 401))
    X = noise[:, 1:]
    y = noise[:, 0]
    classifier = make_tuned_estimator(2, keep=keep).fit(X[:60], y[:60] > 0)
    regressor = make_tuned_estimator(0, keep=keep).fit(X[:60], y[:60])
    assert compute_loss(classifier, X[60:], y[60:] > 0) < 0.76
    assert compute_loss(regressor, X[60:], y[60:]) < 1.1


def test_rare_class_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(24_000, 5))
    true_probabilities = 1 / (1 + np.exp(3.4 - X[:, 0]))
    model = make_tuned_estimator(2).fit(X[:4000], rng.random(4000) < true_probabilities[:4000])
    actual = model.predict_proba(X[4000:])[:, 1]
    assert np.abs(actual - true_probabilities[4000:]).mean() < 0.015


def test_probabilities_are_strictly_between_0_and_1_for_separable_classes():
    noise = np.random.default_rng(0).normal(size=(4000, 5))
    y = noise[:, 1] > 0
    X = noise[:, :1] + 99 * y[:, None]
    probabilities = make_tuned_estimator(2).fit(X, y).predict_proba([[-9], [200]]).round(6)
    assert 0 < probabilities.min() < 0.001
    assert probabilities.max() < 1


@pytest.mark.parametrize("class_count", [0, 2])
@pytest.mark.parametrize("outlier", [1e6, -1e100])
def test_tuning_is_robust_to_feature_outlier(class_count, outlier):
    X_train, y_train = make_housing_data(600, class_count)
    test_data = make_housing_data(2000, class_count, seed=1)
    baseline_loss = compute_loss(make_tuned_estimator(class_count).fit(X_train, y_train), *test_data)
    X_train.loc[5, "area"] = outlier
    model = make_tuned_estimator(class_count).fit(X_train, y_train)
    assert compute_loss(model, *test_data) < 1.15 * baseline_loss


def test_target_outlier_is_clipped_for_fitting_but_not_in_explanation():
    X_train, y_train = make_housing_data(600)
    test_data = make_housing_data(2000, seed=1)
    baseline_loss = compute_loss(make_tuned_estimator(0).fit(X_train, y_train), *test_data)
    y_with_outlier = np.where(np.arange(600) == 5, 1e9, y_train)
    with collect_notices() as notices:
        model = make_tuned_estimator(0).fit(X_train, y_with_outlier)
    assert_notice(notices, "target_outliers_clipped", row_count=1)
    assert compute_loss(model, *test_data) < baseline_loss + 0.005
    assert model.explain(X_train[5:6]).value[0] == 1e9


def test_additive_model_respects_sample_class_and_feature_weights():
    X_train, y_train = make_housing_data(800, 2)
    X_test, _ = make_housing_data(300, seed=1)
    unweighted_model = make_tuned_estimator(2).fit(X_train, y_train)
    class_weighted_model = make_tuned_estimator(2, class_weight={1: 9}).fit(X_train, y_train)
    sample_weighted_model = make_tuned_estimator(2).fit(X_train, y_train, 1 + 8 * y_train)
    baseline_probability = unweighted_model.predict_proba(X_test)[:, 1].mean()
    assert class_weighted_model.predict_proba(X_test)[:, 1].mean() > baseline_probability + 0.03
    assert sample_weighted_model.predict_proba(X_test)[:, 1].mean() > baseline_probability + 0.03
    for params in ({"feature_weights": {"town": 0}}, {"keep": 1}):
        model = make_tuned_estimator(2, adjust=True, **params).fit(X_train, y_train)
        assert "effect(town)" not in model.explain(X_test)


def test_inspect_and_explain_report_shape_functions_in_original_units(run_command, tmp_path):
    table_path = tmp_path / "t.csv"
    model_path = tmp_path / "m.voisin"
    X, y = make_housing_data(1500)
    X.assign(price=y).to_csv(table_path, index=False)
    fit_options = ["--target", "price", "--numeric", "price", "--adjust"]
    run_command("fit", "knn", "--training", table_path, *fit_options, "--model", model_path)
    summary = json.loads(run_command("inspect", model_path, "--json").stdout)
    terms = {tuple(term["columns"]): term for term in summary["terms"]}
    areas = terms["area",]["values"][0][:-1]
    effects = np.ravel(terms["area",]["effects"])[:-1]
    assert np.polyfit(areas, effects, 1)[0] == pytest.approx(7 / 3, rel=0.1)
    assert ("area", "town") in terms
    assert "Effect of each column on price" in run_command("inspect", model_path).stdout
    report = run_command("explain", "--model", model_path, "--sample", table_path, "--row", 2).stdout
    assert "+ area" in report
    assert "= adjusted" in report


def test_fit_rejects_invalid_adjust_value():
    with raises_input_error("invalid_choice", parameter="adjust", value="yes"):
        KNNRegressor(adjust="yes").fit(*make_housing_data(30))
