import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from tests import reference
from tests.assertions import assert_diagnostic, assert_notice, raises_input_error
from tests.edge_case_tables import COLUMN_GENERATORS, MIXED_COLUMN_KINDS, generate_split_table
from voisin import KNNClassifier, KNNRegressor, load
from voisin.base.notices import collect_notices


def make_xor_data(row_count, column_count=12, seed=0):
    """Return X and y, where y is the sign of a × b and all other columns are noise."""
    X = pd.DataFrame(np.random.default_rng(seed).normal(size=(row_count, column_count))).add_prefix("x")
    X = X.rename(columns={"x0": "a", "x1": "b"})
    return X, (X.a * X.b > 0).to_numpy()


def get_selected_settings(notices):
    """Return the part of the `tuning_result` notice that describes the selected settings."""
    selection = assert_notice(notices, "tuning_result").fields["selection"]
    assert_diagnostic(selection, "settings_selected")
    return selection


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("scoring", ["accuracy", "balanced", "auc"])
def test_auto_k_selects_smallest_k_with_best_leave_one_out_score(scoring, is_grouped):
    X, _, _ = generate_split_table(["small integers", "tenths", "two levels"], 70)
    y = (X.iloc[:, 0] + np.random.default_rng(1).normal(size=70) > 2.2).to_numpy(int)
    groups = np.arange(70) // (5 if is_grouped else 1)
    distance_matrix = reference.compute_distances(X, X)
    scores = []
    for k in range(1, 51):
        row_results = [
            reference.predict_classes(distance_matrix[[index]][:, groups != group], y[groups != group], k)
            for index, group in enumerate(groups)
        ]
        predictions, probabilities = map(np.concatenate, zip(*row_results, strict=True))
        if scoring == "auc":
            scores.append(roc_auc_score(y, probabilities[:, 1].round(9)))
        elif scoring == "accuracy":
            scores.append(accuracy_score(y, predictions))
        else:
            scores.append(balanced_accuracy_score(y, predictions))
    model = KNNClassifier("auto", scoring=scoring).fit(X, y, groups=groups if is_grouped else None)
    assert model.n_neighbors_ == 1 + np.argmax(np.round(scores, 12))
    assert model.model_.tuning["leave_one_out"] == pytest.approx(max(scores))


@pytest.mark.parametrize("adjust", [None, False])
def test_tuning_upweights_and_reports_interacting_features(adjust):
    X_train, y_train = make_xor_data(500)
    X_test, y_test = make_xor_data(500, seed=1)
    with collect_notices() as notices:
        model = KNNClassifier(tune=True, adjust=adjust).fit(X_train, y_train)
    selection = get_selected_settings(notices)
    assert selection.fields["k"] == model.n_neighbors_
    reported_weights = selection.fields["feature_weights"].fields["weights"]
    assert {weight.fields["column_name"] for weight in reported_weights[:2]} == {"a", "b"}
    assert KNNClassifier().fit(X_train, y_train).score(X_test, y_test) < 0.8
    assert model.score(X_test, y_test) > 0.9
    assert model.model_.summarize()["tuning"]["weights_learned"]


def test_tuned_regressor_ignores_noise_features():
    X_train, _ = make_xor_data(400)
    X_test, _ = make_xor_data(400, seed=1)
    model = KNNRegressor(tune=True).fit(X_train, np.sin(2 * X_train.a) + X_train.b)
    assert model.score(X_test, np.sin(2 * X_test.a) + X_test.b) > 0.9


def test_tuning_keeps_uniform_feature_weights_without_score_improvement():
    y = np.arange(100) % 2
    X = np.random.default_rng(0).normal(size=(100, 4)) + 50 * y[:, None]
    with collect_notices() as notices:
        model = KNNClassifier(tune=True, adjust=False).fit(X, y)
    assert_diagnostic(get_selected_settings(notices).fields["feature_weights"], "learned_weights_unused")
    assert set(model.feature_weights_.values()) == {1}


def test_tuned_model_finds_exact_neighbors_and_round_trips(tmp_path):
    X_train, y_train = make_xor_data(300)
    X_test, _ = make_xor_data(50, seed=1)
    model = KNNClassifier(tune=True, adjust=False).fit(X_train, y_train)
    distance_matrix = reference.compute_distances(
        X_train, X_test, model.model_.settings.metric, weights=model.feature_weights_
    )
    expected_indices = reference.find_nearest_indices(distance_matrix, model.n_neighbors_)
    assert_array_equal(model.kneighbors(X_test)[1], expected_indices)
    model.save(tmp_path / "m.voisin")
    assert (load(tmp_path / "m.voisin").predict_proba(X_test) == model.predict_proba(X_test)).all()


def test_tuning_is_invariant_to_input_order_label_names_and_thread_count():
    X_train, _, X_test = generate_split_table(MIXED_COLUMN_KINDS, 4500)
    y_train = np.where(X_train.iloc[:, 0] + np.random.default_rng(0).normal(size=4500) > 0.3, "u", "v")
    model = KNNClassifier(tune=True, n_jobs=1).fit(X_train, y_train)
    permutation = np.random.default_rng(1).permutation(4500)
    y_swapped = np.where(y_train == "u", "v", "u")
    permuted_model = KNNClassifier(tune=True, n_jobs=3).fit(
        X_train.iloc[permutation, ::-1], y_swapped[permutation]
    )
    assert model.feature_weights_ == permuted_model.feature_weights_
    assert_allclose(model.predict_proba(X_test), permuted_model.predict_proba(X_test)[:, ::-1], atol=1e-3)


def test_groups_prevent_tuning_from_upweighting_group_identifier():
    rng = np.random.default_rng(0)
    groups = np.arange(600) // 6
    signal = rng.normal(size=100)
    y = (signal + 0.5 * rng.normal(size=100) > 0)[groups]
    X = pd.DataFrame(
        {"signal": signal[groups] + 0.5 * rng.normal(size=600), "subject": rng.random(100)[groups]}
    )
    ungrouped_model = KNNClassifier(tune=True, copies="apart").fit(X, y).model_
    grouped_model = KNNClassifier(tune=True, copies="apart").fit(X, y, groups=groups).model_
    assert ungrouped_model.tuning["leave_one_out"] > 0.9
    assert grouped_model.tuning["leave_one_out"] < 0.9
    assert ungrouped_model.settings.feature_weights["subject"] > 1
    grouped_weights = grouped_model.settings.feature_weights or {"subject": 1}
    assert grouped_weights["subject"] <= 1


def test_balanced_scoring_improves_balanced_accuracy_with_rare_class():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = np.arange(2000) % 20 == 0
    X[y, 0] += 1.5
    scores = {}
    for scoring in ("accuracy", "balanced"):
        model = KNNClassifier(tune=True, scoring=scoring).fit(X[:1000], y[:1000])
        scores[scoring] = balanced_accuracy_score(y[1000:], model.predict(X[1000:]))
    assert scores["balanced"] > scores["accuracy"] + 0.1


def test_tuning_preserves_explicit_parameters():
    user_params = {"metric": "euclidean", "weights": "distance", "feature_weights": {"x2": 0, "a": 3}}
    model = KNNClassifier(7, tune=True, **user_params).fit(*make_xor_data(300))
    settings = model.model_.settings
    assert settings.k == 7
    assert settings.metric == "euclidean"
    assert settings.vote == "distance"
    assert model.feature_weights_["x2"] == 0
    assert model.feature_weights_["a"] == 3
    assert model.feature_weights_["b"] > 1
    assert model.feature_weights_["x3"] < 1


def test_feature_selection_finds_monotonic_non_monotonic_and_nominal_features_in_wide_table():
    y = np.arange(80) % 2
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3000))).add_prefix("gene")
    X["gene7"] += 2 * y
    X["gene9"] += y * np.where(np.arange(80) % 4 == 1, 5, -5)
    X["level"] = np.where(y, "p", "q")
    X["many levels"] = [f"n{index % 79}" for index in range(80)]
    model = KNNClassifier(keep=3).fit(X, y)
    assert set(model.feature_weights_) == {"gene7", "gene9", "level"}
    assert model.score(X[["level", "gene9", "gene7"]], y) == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
@pytest.mark.parametrize(
    ("column_kinds", "row_count", "class_count"),
    [
        (list(COLUMN_GENERATORS), 200, 3),
        (["constant", "empty"], 30, 2),
        (["two levels"], 60, 2),
        (["heavy tail", "sentinel"], 90, 2),
        (MIXED_COLUMN_KINDS, 40, 1),
        (MIXED_COLUMN_KINDS, 700, 346),
        (["normal"] * 1530, 6, 2),
        *((MIXED_COLUMN_KINDS, row_count, 2) for row_count in (1, 2, 3)),
    ],
)
def test_tuned_predictions_are_finite_for_edge_case_tables(
    estimator_class, column_kinds, row_count, class_count
):
    X_train, y_train, X_test = generate_split_table(column_kinds, row_count, class_count=class_count)
    for params in ({"tune": True}, {"tune": True, "keep": 2}, {"n_neighbors": "auto"}):
        model = estimator_class(**params).fit(X_train, y_train)
        assert 1 <= model.n_neighbors_ <= row_count
        predict = getattr(model, "predict_proba", model.predict)
        assert np.isfinite(predict(X_test)).all()


def test_tuned_weights_compensate_for_units_of_unscaled_features():
    X_train, y_train = make_xor_data(400, 5)
    X_test, y_test = make_xor_data(400, 5, seed=1)
    scale_factors = [1e-7, 1e7, 1e9, 1, 1]
    model = KNNClassifier(tune=True, scale=False).fit(X_train * scale_factors, y_train)
    assert model.score(X_test * scale_factors, y_test) > 0.9


def test_tuning_ignores_zero_weight_rows():
    X, y = make_xor_data(300)
    subset_model = KNNClassifier(tune=True).fit(X[50:], y[50:])
    weighted_model = KNNClassifier(tune=True).fit(X, y, np.arange(300) >= 50)
    assert weighted_model.feature_weights_ == subset_model.feature_weights_


@pytest.mark.parametrize(
    ("params", "code", "parameter"),
    [
        ({"keep": 0}, "invalid_integer", "keep"),
        ({"keep": 1.5}, "invalid_integer", "keep"),
        ({"tune": True, "scoring": "f1"}, "invalid_choice", "scoring"),
    ],
)
def test_fit_rejects_invalid_tuning_parameters(params, code, parameter):
    with raises_input_error(code, parameter=parameter):
        KNNClassifier(**params).fit(*make_xor_data(20))
