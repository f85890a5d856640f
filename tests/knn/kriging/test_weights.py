"""The kriging weights of fitted models, compared with SciPy's non-negative least squares."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

from tests import reference
from tests.assertions import raises_input_error
from voisin import KNNClassifier, KNNRegressor, load

COLUMN_COUNT = 4


def make_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    X["color"] = rng.choice(["red", "green", "blue"], row_count)
    y = np.sin(2 * X.a) * X.b + (X.color == "red") + 0.1 * rng.normal(size=row_count)
    X.loc[::13, "c"] = np.nan
    return X, y.to_numpy()


def solve_reference_weights(covariance, neighbor_distances, query_distances, row_weights):
    """Minimize wᵀ (K + N) w − 2 wᵀ k over w ≥ 0. The distances are not divided by the column count."""

    def compute_covariances(distances):
        t = covariance.scale * distances
        matern = (1 + 2 * t + 4 * t**2 / 3) * np.exp(-2 * t)
        return covariance.constant + (1 - covariance.smoothness) * np.exp(-t) + covariance.smoothness * matern

    system = compute_covariances(neighbor_distances) + np.diag(covariance.noise / row_weights)
    factor = np.linalg.cholesky(system)
    return nnls(factor.T, np.linalg.solve(factor, compute_covariances(query_distances)))[0]


def compute_learned_distances(model, first_frame, second_frame):
    """Evaluate the learned metric from its stored parameters. No value may lie outside the knots."""
    metric = model.model_.neighbor_index.learned_metric
    first, second = (model._encode_rows(frame) for frame in (first_frame, second_frame))

    def transform(rows):
        warped = [
            np.interp(rows.numbers[:, column], knots, np.append(0, increments.cumsum()))
            for column, knots, increments in zip(
                metric.numeric_columns, metric.knots, metric.increments, strict=True
            )
        ]
        return np.column_stack(warped) @ metric.matrix

    squares = ((transform(second)[:, None] - transform(first)) ** 2).sum(axis=2)
    squares += (second.codes[:, None] != first.codes) @ metric.nominal_weights
    return np.sqrt(squares / COLUMN_COUNT)


@pytest.mark.parametrize("k", [1, 7, 32])
@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
def test_weights_match_non_negative_least_squares(metric, k):
    X_train, y_train = make_data(300)
    X_test, _ = make_data(25, seed=1)
    row_weights = 0.5 + np.arange(300) % 4
    model = KNNRegressor(k, weights="kriging", metric=metric).fit(X_train, y_train, row_weights)
    unit = COLUMN_COUNT if metric == "manhattan" else COLUMN_COUNT**0.5
    training_distances = unit * reference.compute_distances(X_train, X_train, metric)
    query_distances = unit * reference.compute_distances(X_train, X_test, metric)
    explanation = model.explain(X_test)
    predictions = model.predict(X_test)
    for query_index, distances in enumerate(query_distances):
        nearest = np.argsort(distances)[:k]
        expected = solve_reference_weights(
            model.model_.covariance,
            training_distances[np.ix_(nearest, nearest)],
            distances[nearest],
            row_weights[nearest],
        )
        records = explanation[explanation.row == query_index]
        assert_array_equal(records.training_row, nearest[expected > 0])
        assert_allclose(records.vote, expected[expected > 0], atol=1e-7)
        assert predictions[query_index] == pytest.approx(np.average(y_train[nearest], weights=expected))


def test_learned_metric_finds_exact_neighbors_and_shares_sum_to_distance():
    rng = np.random.default_rng(0)
    X_train, y_train = make_data(400)
    # Few distinct extreme values put all rows within the knots.
    X_train[["a", "b", "c"]] = X_train[["a", "b", "c"]].clip(-1.2, 1.2)
    X_test = X_train.iloc[:20].assign(a=rng.uniform(-1, 1, 20))
    model = KNNRegressor(metric="learned").fit(X_train, y_train)
    expected = compute_learned_distances(model, X_train, X_test)
    assert_allclose(model.kneighbors(X_test)[0], np.sort(expected)[:, :32])
    explanation = model.explain(X_test)
    assert_allclose(explanation.distance, expected[explanation.row, explanation.training_row])
    assert_allclose(explanation.filter(like="share(").sum(axis=1), explanation.distance)
    assert (explanation.vote > 0).all()


@pytest.mark.parametrize("params", [{"weights": "kriging"}, {"tune": True}], ids=str)
def test_duplicate_rows_and_ties_give_finite_order_independent_predictions(params):
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(1500, 3)).astype(float)
    y = X[:, 0] * X[:, 1] + rng.normal(size=1500)
    queries = np.vstack([X[:30], X[:30] + 0.5])
    permutation = rng.permutation(1500)
    predictions = KNNRegressor(**params).fit(X, y).predict(queries)
    assert_allclose(KNNRegressor(**params).fit(X[permutation], y[permutation]).predict(queries), predictions)
    assert np.abs(predictions[:30] - X[:30, 0] * X[:30, 1]).mean() < 0.4


def test_class_weights_multiply_kriging_weights():
    X_train, target = make_data(300)
    X_test, _ = make_data(200, seed=1)
    y_train = np.where(target > 0.5, "high", "low")
    unweighted = KNNClassifier(weights="kriging").fit(X_train, y_train)
    weighted = KNNClassifier(weights="kriging", class_weight={"high": 10, "low": 1}).fit(X_train, y_train)
    assert weighted.predict_proba(X_test)[:, 0].mean() > unweighted.predict_proba(X_test)[:, 0].mean() + 0.1


@pytest.mark.parametrize("params", [{"weights": "kriging"}, {"metric": "learned", "keep": 3}], ids=str)
def test_unadjusted_model_round_trips_and_predicts_single_rows(params, tmp_path):
    X_train, target = make_data(200)
    X_test, _ = make_data(30, seed=1)
    model = KNNClassifier(**params).fit(X_train, target > 0.5)
    expected = model.predict_proba(X_test)
    model.save(tmp_path / "model.voisin")
    assert_array_equal(load(tmp_path / "model.voisin").predict_proba(X_test), expected)
    assert_allclose(model.predict_proba(X_test[3:4]), expected[3:4], rtol=1e-12)


def test_tuned_intervals_cover_new_rows():
    X_test, y_test = make_data(3000, seed=1)
    lower, upper = KNNRegressor(tune=True).fit(*make_data(800)).predict_interval(X_test, 0.9).T
    assert 0.87 < np.mean((lower <= y_test) & (y_test <= upper)) < 0.95


def test_kriging_outperforms_softmax_on_three_way_interaction():
    X = np.random.default_rng(0).uniform(-1, 1, size=(2000, 4))
    y = np.sin(2 * X[:, :3].sum(axis=1))
    training_data = X[:800], y[:800]
    test_data = X[800:], y[800:]
    kriging_score = KNNRegressor(tune=True).fit(*training_data).score(*test_data)
    softmax_score = KNNRegressor(tune=True, weights="softmax").fit(*training_data).score(*test_data)
    assert 1 - kriging_score < 0.9 * (1 - softmax_score)


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"metric": "learned", "weights": "uniform"}, "learned_metric_without_kriging"),
        ({"metric": "chebyshev", "weights": "kriging"}, "unsupported_metric"),
    ],
)
def test_fit_rejects_incompatible_vote_and_metric(params, code):
    with raises_input_error(code):
        KNNRegressor(**params).fit(*make_data(50))
