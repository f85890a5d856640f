"""Thresholds, prediction sets and intervals with rare classes, few groups and nonnegative targets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.assertions import assert_diagnostic, assert_notice, find_notices
from voisin import KNNClassifier, KNNRegressor, LVQClassifier, load
from voisin.base.notices import collect_notices
from voisin.knn.tuning import tuner


def make_imbalanced_data(row_count, rare_count, seed, shift=1.2):
    rng = np.random.default_rng(seed)
    is_rare = rng.permutation(row_count) < rare_count
    X = rng.normal(size=(row_count, 3)) + shift * is_rare[:, None]
    return X, np.where(is_rare, "rare", "usual")


def make_random_effects_data(rng, group_sizes):
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    X = rng.normal(size=(len(groups), 2))
    group_effects = 2 * rng.normal(size=len(group_sizes))
    y = group_effects[groups] + rng.normal(size=len(groups)) / 10
    return X, y, groups


def make_zero_inflated_data(row_count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=[*"abc"])
    y = np.maximum(0, 20 * (X.a + X.b - 1) + rng.normal(size=row_count) * 5)
    return X, y.to_numpy()


@pytest.mark.parametrize("estimator", [KNNClassifier(), KNNClassifier(tune=True), LVQClassifier()], ids=str)
def test_prediction_sets_cover_rare_class_and_contain_prediction(estimator, tmp_path):
    estimator.fit(*make_imbalanced_data(3000, 90, 0)).save(tmp_path / "m.voisin")
    X_test, y_test = make_imbalanced_data(3000, 1500, 1)
    prediction_sets = estimator.predict_set(X_test, 0.9)
    assert prediction_sets[y_test == "rare", 0].mean() >= 0.87
    assert prediction_sets[y_test == "usual", 1].mean() >= 0.87
    assert prediction_sets[estimator.predict(X_test)[:, None] == estimator.classes_].all()
    assert prediction_sets.sum(axis=1).mean() < 1.9
    assert_array_equal(load(tmp_path / "m.voisin").predict_set(X_test, 0.9), prediction_sets)


def test_calibration_adds_no_shrinkage_and_ignores_job_count(monkeypatch):
    """The table has over two rows per column, but its folds have fewer."""
    monkeypatch.delattr(tuner, "apply_shrinkage")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2120, 55))
    y = X[:, :3].sum(axis=1) + rng.normal(size=len(X))
    intervals, parallel_intervals = (
        KNNRegressor(tune=True, n_jobs=jobs).fit(X[:120], y[:120]).predict_interval(X[120:], 0.9)
        for jobs in (1, 3)
    )
    assert_array_equal(intervals, parallel_intervals)
    assert np.mean((intervals[:, 0] <= y[120:]) & (y[120:] <= intervals[:, 1])) >= 0.85


def test_predict_set_reports_class_with_too_few_calibration_rows():
    model = KNNClassifier().fit(*make_imbalanced_data(300, 5, 0))
    with collect_notices() as notices:
        model.predict_set(np.zeros((1, 3)), 0.9)
    assert_notice(notices, "uncovered_classes", labels=["rare"], level=0.9)


def test_auto_threshold_uses_all_rare_class_rows():
    X_train, y_train = make_imbalanced_data(400_000, 40, 0, 2.2)
    with collect_notices() as notices:
        model = KNNClassifier(25, positive="rare", threshold="auto").fit(X_train, y_train)
    [notice] = find_notices(notices, "threshold_chosen")
    assert_diagnostic(notice, "threshold_chosen", positive_count=40)
    X_rare, _ = make_imbalanced_data(2000, 2000, 1, 2.2)
    recall = np.mean(model.predict(X_rare) == "rare")
    standard_error = np.sqrt(recall * (1 - recall) / 40)
    assert notice.fields["recall"] == pytest.approx(recall, abs=2.5 * standard_error)


def test_cost_threshold_uses_true_class_prior():
    X, y = make_imbalanced_data(60_000, 1200, 0)
    model = KNNClassifier(50, positive="rare", cost={"fn": 4, "fp": 1}).fit(X, y)
    assert model.threshold_ == pytest.approx(1 / (1 + 4), abs=0.07)


@pytest.mark.parametrize("group_sizes", [[30] * 10, [400] + [4] * 25], ids=["equal-sizes", "unequal-sizes"])
def test_prediction_intervals_cover_unseen_groups(group_sizes):
    coverages = []
    for rng in map(np.random.default_rng, range(60)):
        X_train, y_train, groups = make_random_effects_data(rng, group_sizes)
        X_test, y_test, _ = make_random_effects_data(rng, [1] * 500)
        model = KNNRegressor(100).fit(X_train, y_train, groups=groups)
        lower, upper = model.predict_interval(X_test, 0.9).T
        coverages.append(np.mean((lower <= y_test) & (y_test <= upper)))
    assert np.mean(coverages) >= 0.9


def test_finite_sample_correction_counts_groups():
    groups = np.arange(200) // 20
    X = np.zeros((200, 1))
    y = np.where(groups == 9, 100.0, 0.0) + np.arange(200) % 2
    model = KNNRegressor(180).fit(X, y, groups=groups)
    # With 10 groups, a new group exceeds the 9 inlier groups with probability 2/11, which is above 1 - 0.85.
    assert model.predict_interval(X[:1], 0.85)[0, 1] > 100


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("params", [{}, {"adjust": True}, {"tune": True}], ids=str)
def test_predictions_and_intervals_preserve_target_sign(params, sign, tmp_path):
    X_train, y_train = make_zero_inflated_data(500, 0)
    X_test, _ = make_zero_inflated_data(300, 1)
    KNNRegressor(**params).fit(X_train, sign * y_train).save(tmp_path / "m.voisin")
    model = load(tmp_path / "m.voisin")
    assert (sign * model.predict(X_test)).min() == 0
    assert (sign * model.predict_interval(X_test)).min() == 0


def test_explanation_includes_clipping_term_and_sums_to_prediction(run_command, tmp_path):
    model = KNNRegressor(adjust=True).fit(*make_zero_inflated_data(500, 0))
    X_test, _ = make_zero_inflated_data(300, 1)
    explanation = model.explain(X_test)
    total_adjustments = explanation.filter(like="adjustment(").sum(axis=1)
    assert_allclose(
        explanation.value + total_adjustments + explanation.shrinkage, explanation.adjusted, atol=1e-9
    )
    weighted_means = (explanation.adjusted * explanation.weight / 100).groupby(explanation.row).sum()
    assert_allclose(weighted_means, model.predict(X_test), atol=1e-9)

    clipped_row_index = explanation.row[explanation["adjustment(clipping at 0)"].idxmax()]
    model.save(tmp_path / "m.voisin")
    options = ["--model", tmp_path / "m.voisin", "--sample", "-", "--row", clipped_row_index + 1]
    result = run_command("explain", *options, input=X_test.to_csv(index=False))
    assert result.stdout.count("clipping at 0") == 2
