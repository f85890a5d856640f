import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.assertions import assert_diagnostic, assert_notice, raises_input_error
from tests.edge_case_tables import MIXED_COLUMN_KINDS, generate_split_table
from voisin import KNNClassifier, KNNRegressor, Notice, load

EXPECTED_FAILED_CHECKS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "a weight scales a vote instead of repeating a row"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [KNNClassifier(), KNNRegressor()], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def prediction_case():
    X_train, y, X_test = generate_split_table(MIXED_COLUMN_KINDS, 5000, sample_row_count=5000)
    model = KNNClassifier(n_jobs=2).fit(X_train, y)
    return model, X_test, model.predict_proba(X_test)


def test_pipeline_grid_search_matches_sklearn():
    X = np.random.default_rng(0).normal(size=(300, 4))
    scores = []
    for estimator in (KNNClassifier(metric="euclidean", scale=False), KNeighborsClassifier()):
        pipeline = make_pipeline(StandardScaler(), estimator)
        grid = {f"{pipeline.steps[1][0]}__n_neighbors": [1, 3, 9]}
        scores.append(GridSearchCV(pipeline, grid).fit(X, X[:, 0] > X[:, 1]).cv_results_["mean_test_score"])
    assert_array_equal(*scores)


@pytest.mark.parametrize("protocol", [2, 5])
def test_unpickled_model_predicts_same_probabilities(prediction_case, protocol):
    model, X_test, expected = prediction_case
    assert_array_equal(pickle.loads(pickle.dumps(model, protocol)).predict_proba(X_test), expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="the fork start method is unavailable"
)
def test_predict_proba_works_after_fork(prediction_case):
    model, X_test, expected = prediction_case
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(model.predict_proba, [X_test]).get(60), expected)


def test_predict_proba_is_thread_safe(prediction_case):
    model, X_test, expected = prediction_case
    with ThreadPoolExecutor(6) as pool:
        for probabilities in pool.map(model.predict_proba, [X_test] * 12):
            assert_array_equal(probabilities, expected)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy().with_columns(pl.col(pl.String).cast(pl.Categorical)),
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.astype({name: "category" for name in frame if "level" in name}),
        lambda frame: frame.astype(object),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
    ],
)
def test_probabilities_are_independent_of_frame_type(convert):
    X_train, y, X_test = generate_split_table(MIXED_COLUMN_KINDS, 200)
    expected = KNNClassifier().fit(X_train, y).predict_proba(X_test)
    assert_array_equal(KNNClassifier().fit(convert(X_train), y).predict_proba(convert(X_test)), expected)
    assert_array_equal(KNNClassifier().fit(X_train, y).predict_proba(convert(X_test)), expected)


def test_predict_matches_columns_by_name(prediction_case):
    model, X_test, expected = prediction_case
    X_reformatted = (
        X_test[X_test.columns[::-1]].rename(columns=lambda name: f" {name.upper()}").assign(extra="x")
    )
    assert_array_equal(model.predict_proba(X_reformatted), expected)
    with raises_input_error("missing_columns", column_names=["normal 0"]):
        model.predict(X_test.drop(columns="normal 0"))


@pytest.mark.parametrize(
    ("training_values", "query_values"),
    [
        ([1, 2], [1.0, 2.0]),
        ([1.0, 2.0], ["1", " 2"]),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        ([Decimal("1.00"), Decimal("2.50")], [1, 2.5]),
        ([False, True], ["False", "TRUE"]),
        ([False, True], [0, 1]),
        ([0, 1], [False, True]),
        (["a", "é"], ["a", "e\u0301"]),
        (["a", None], ["a", ""]),
    ],
)
def test_equivalent_level_representations_have_zero_distance(training_values, query_values):
    model = KNNClassifier(1, nominal=["x"]).fit(pd.DataFrame({"x": training_values}), ["first", "second"])
    distances, indices = model.kneighbors(pd.DataFrame({"x": query_values}))
    assert distances.tolist() == [[0], [0]]
    assert indices.tolist() == [[0], [1]]


@pytest.mark.parametrize("missing_value", [None, np.nan])
def test_empty_training_column_contributes_zero_distance(missing_value):
    model = KNNClassifier(1).fit(
        pd.DataFrame({"x": [0, 2], "note": [missing_value, missing_value]}), ["a", "b"]
    )
    assert model.kneighbors(pd.DataFrame({"x": [1.5], "note": ["text"]}))[0].tolist() == [[0.25]]


def test_empty_nominal_training_column_contributes_zero_distance():
    model = KNNClassifier(1, nominal=["note"]).fit(pd.DataFrame({"x": [0, 2], "note": None}), ["a", "b"])
    assert model.kneighbors(pd.DataFrame({"x": [2], "note": ["text"]}))[0].tolist() == [[0]]


@pytest.mark.parametrize("values", [[20200614], pd.to_timedelta([1], unit="h")])
def test_predict_rejects_mismatch_between_date_and_numeric_columns(values):
    X_dates = pd.DataFrame({"x": pd.to_datetime(["2020-06-14"])})
    X_numeric = pd.DataFrame({"x": values})
    for X_train, X_test in ((X_dates, X_numeric), (X_numeric, X_dates)):
        with raises_input_error("column_type_mismatch", column="x"):
            KNNClassifier(1).fit(X_train, ["a"]).predict(X_test)


def test_periods_are_times_and_intervals_are_nominal():
    X = pd.DataFrame(
        {
            "month": pd.period_range("2020-01", periods=3, freq="M"),
            "band": pd.cut([1, 2, 9], 2).as_unordered(),
        }
    )
    explanation = KNNClassifier(3).fit(X, list("abc")).explain(X[:1])
    assert (explanation["share(band)"] * 2).tolist() == [0, 0, 1]
    assert explanation["share(month)"].is_monotonic_increasing


def test_integer_column_names_match_by_name():
    model = KNNClassifier(1).fit(pd.DataFrame({2020: [0, 1], 2021: [1, 0]}), ["a", "b"])
    assert model.predict(pd.DataFrame({2022: [5], 2021: [0], 2020: [1]})).tolist() == ["b"]
    with raises_input_error("missing_columns", column_names=["2020"]):
        model.predict(pd.DataFrame({2021: [0], 2022: [1]}))


def test_classifier_score_ignores_unlabeled_rows():
    model = KNNClassifier(1).fit([[0], [1]], ["a", "b"])
    assert model.score([[0], [1], [1], [1]], ["a", "a", None, "b"], sample_weight=[1, 2, 9, 5]) == 0.75


def test_bytes_labels_are_saved_as_text(tmp_path):
    KNNClassifier(1).fit([[0], [1]], np.array([b"a", b"b"])).save(tmp_path / "m")
    assert load(tmp_path / "m").predict([[1]]).tolist() == ["b"]


def test_nominal_accepts_column_indices_for_array():
    X = np.array([[1, 0.0], [2, 1.0], [90, 0.1]])
    assert KNNClassifier(1, nominal=[0]).fit(X, list("abc")).predict([[3, 0.11]]).tolist() == ["c"]


def test_time_distance_is_independent_of_unit():
    X_dates = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", "2024-01-01", None]).as_unit("ns")})
    model = KNNClassifier(1).fit(X_dates, ["early", "late", "middle"])
    for X_test in (
        pl.DataFrame({"day": [datetime(2023, 9, 1).date()]}),
        pd.DataFrame({"day": ["2023-09-01"]}),
    ):
        assert model.predict(X_test).tolist() == ["late"]


def test_predict_reports_unseen_levels_and_blank_rows():
    model = KNNClassifier(1).fit(pd.DataFrame({"x": [0.0, 1], "color": ["red", "blue"]}), [0, 1])
    with pytest.warns(Notice) as caught:
        model.predict(pd.DataFrame({"x": [0, np.nan, 1], "color": ["green", None, "green"]}))
    level_notice, blank_row_notice = (warning.message for warning in caught)
    assert_diagnostic(level_notice, "unseen_levels", row_count=2, levels=["green"])
    assert_diagnostic(blank_row_notice, "blank_sample_rows", row_numbers=[2])


def test_fit_drops_unlabeled_rows_and_preserves_row_indices():
    with pytest.warns(Notice) as caught:
        model = KNNClassifier(1).fit([[1000], [0], [2]], [None, "a", "b"])
    assert_notice([warning.message for warning in caught], "unlabeled_rows_dropped", row_count=1)
    distances, indices = model.kneighbors([[1.5]])
    assert distances.tolist() == [[0.5]]
    assert indices.tolist() == [[2]]
    assert model.classes_.tolist() == ["a", "b"]
    with raises_input_error("training_rows_dropped", row_count=1):
        model.kneighbors()


def test_kneighbors_without_query_is_leave_one_out():
    X = np.random.default_rng(0).normal(size=(50, 3))
    y = [0] * 50
    distances, indices = KNNClassifier(scale=False).fit(X, y).kneighbors()
    expected_distances, expected_indices = KNeighborsClassifier(p=1).fit(X, y).kneighbors()
    assert_allclose(distances * 3, expected_distances)
    assert_array_equal(indices, expected_indices)


def test_fit_copies_training_array():
    X = np.array([[0.0], [1.0]])
    model = KNNClassifier(1).fit(X, [0, 1])
    X[:] = 7
    assert model.kneighbors([[1.0]])[0].tolist() == [[0]]


@pytest.mark.parametrize(
    ("X_test", "code", "fields"),
    [
        ([[np.inf]], "number_out_of_range", {"row": 0, "value": np.inf}),
        ([["many"]], "invalid_number", {"value": "many"}),
        ([[1, 2]], "feature_count_mismatch", {"expected_count": 1}),
    ],
)
def test_predict_rejects_invalid_input(X_test, code, fields):
    with raises_input_error(code, **fields):
        KNNClassifier(1).fit([[0], [1]], [0, 1]).predict(X_test)


def test_empty_input_returns_empty_output(prediction_case):
    model, X_test, _ = prediction_case
    assert model.predict_proba(X_test[:0]).shape == (0, 3)
    assert len(model.explain(X_test[:0])) == 0


@pytest.mark.parametrize(
    "y",
    [[3, 20], [True, False], ["10", "9"], np.float32([1, 2]), pd.Series(["b", "a"], dtype="category")],
)
def test_labels_and_parameters_round_trip_through_model_file(y, tmp_path):
    model = KNNClassifier(1, class_weight={y[0]: 2}).fit([[0], [1]], y)
    model.save(tmp_path / "m.voisin")
    for estimator in (model, load(tmp_path / "m.voisin")):
        assert estimator.predict([[0], [1]]).tolist() == list(y)
        assert estimator.classes_[estimator.predict_proba([[0]]).argmax()] == y[0]
        assert estimator.classes_.dtype == model.classes_.dtype
        assert estimator.get_params() == model.get_params()


@pytest.mark.parametrize(
    ("estimator_class", "sklearn_class"),
    [(KNNClassifier, KNeighborsClassifier), (KNNRegressor, KNeighborsRegressor)],
)
def test_predict_without_query_is_leave_one_out(estimator_class, sklearn_class):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = np.arange(60) % 2
    sample_weight = np.arange(60)
    model = estimator_class(scale=False).fit(X, y)
    sklearn_model = sklearn_class(p=1).fit(X, y)
    assert_allclose(model.predict(None), sklearn_model.predict(None))
    assert model.score(None, y, sample_weight) == pytest.approx(sklearn_model.score(None, y, sample_weight))
    if hasattr(sklearn_model, "predict_proba"):
        assert_allclose(model.predict_proba(None), sklearn_model.predict_proba(None))
    with raises_input_error("training_rows_dropped", row_count=1):
        model.fit(X, y, sample_weight).score(None, y)


def test_regressor_score_ignores_missing_targets():
    X = [[0], [1], [2], [3]]
    y = [1.0, None, 2.0, 7.0]
    model = KNNRegressor(1).fit(X, [0, 1, 2, 3])
    assert model.score(X, y, [1, 9, 2, 3]) == r2_score([1, 2, 7], [0, 2, 3], sample_weight=[1, 2, 3])


@pytest.mark.parametrize("estimator", [KNNClassifier(1), KNNRegressor(1)])
def test_score_rejects_all_missing_targets(estimator):
    with raises_input_error("no_targets_to_score"):
        estimator.fit([[0], [1]], [0, 1]).score([[0]], [None])


@pytest.mark.parametrize("estimator", [KNNClassifier("auto"), KNNRegressor("auto")])
def test_routed_groups_are_passed_to_splitter_and_tuning(estimator):
    rng = np.random.default_rng(0)
    groups = np.arange(120) // 4
    X = rng.normal(size=(30, 2))[groups] + rng.normal(size=(120, 2)) / 100
    y = rng.integers(0, 2, 30)[groups]
    with config_context(enable_metadata_routing=True):
        cv_results = cross_validate(
            clone(estimator).set_fit_request(groups=True),
            X,
            y,
            cv=GroupKFold(3),
            params={"groups": groups},
            return_estimator=True,
        )
    expected = [
        clone(estimator).fit(X[train_indices], y[train_indices], groups=groups[train_indices]).n_neighbors_
        for train_indices, _ in GroupKFold(3).split(X, y, groups)
    ]
    assert [model.n_neighbors_ for model in cv_results["estimator"]] == expected
    assert expected != [1, 1, 1]


@pytest.mark.parametrize("label", ["1.0", "01", "1"])
def test_class_weight_matches_label_by_numeric_value(label):
    X = [[0.0], [1.0], [2.0]]
    y = [label, "2", "2"]
    model = KNNClassifier(3, class_weight={1: 5}).fit(X, y)
    assert model.predict([[2.0]]).tolist() == [label]
    assert model.score([[2.0]], [1]) == 1


def test_stored_index_of_arrow_table_is_not_feature():
    frame = pd.DataFrame({"size": [1.0, 2.0, 3.0]}, index=[7, 3, 9])
    model = KNNClassifier(1).fit(pa.Table.from_pandas(frame), ["a", "b", "c"])
    assert model.feature_names_in_.tolist() == ["size"]
