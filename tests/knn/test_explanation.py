import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.edge_case_tables import MIXED_COLUMN_KINDS, generate_split_table
from voisin import KNNClassifier, KNNRegressor, LVQClassifier
from voisin.knn.explanation import predict_feature_ablations

DISCRETE_COLUMN_KINDS = ["small integers", "two levels", "five levels"]


def sum_distance_contributions(explanation):
    return explanation[[name for name in explanation if name.startswith("share(")]].sum(axis=1)


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
@pytest.mark.parametrize(
    ("column_kinds", "row_count"),
    [(MIXED_COLUMN_KINDS, 300), (DISCRETE_COLUMN_KINDS, 100), (DISCRETE_COLUMN_KINDS, 1500)],
)
def test_explanation_reproduces_distances_and_predictions(column_kinds, row_count, metric):
    X_train, y_train, X_test = generate_split_table(column_kinds, row_count)
    sample_weight = np.random.default_rng(0).random(row_count) + 0.5
    model = KNNClassifier(metric=metric, class_weight="balanced").fit(X_train, y_train, sample_weight)
    explanation = model.explain(X_test)
    distance_matrix = reference.compute_distances(X_train, X_test, metric)
    assert_allclose(sum_distance_contributions(explanation), explanation["distance"], atol=1e-15)
    assert_allclose(explanation["distance"], distance_matrix[explanation["row"], explanation["training_row"]])
    assert_array_equal(explanation["class"], y_train[explanation["training_row"]])
    votes = explanation.pivot_table("vote", "row", "class", "sum", fill_value=0)
    assert_allclose(votes.div(votes.sum(axis=1), axis=0), model.predict_proba(X_test))
    assert_array_equal(explanation.groupby("row")["prediction"].first(), model.predict(X_test))
    assert (explanation.groupby("row")["distance"].diff().dropna() > -1e-9).all()


def test_explanation_contains_neighbor_values_and_column_contributions():
    X_train, y_train, X_test = generate_split_table(MIXED_COLUMN_KINDS, 200)
    explanation = KNNClassifier().fit(X_train, y_train).explain(X_test)
    actual_neighbors = explanation[X_train.columns].astype(X_train.dtypes)
    expected_neighbors = X_train.iloc[explanation["training_row"]]
    assert actual_neighbors.to_csv(index=False) == expected_neighbors.to_csv(index=False)
    for name, terms in reference.compute_column_terms(X_train, X_test).items():
        expected = terms[explanation["row"], explanation["training_row"]] / len(MIXED_COLUMN_KINDS)
        assert_allclose(explanation[f"share({name})"], expected)


def test_explanation_aggregates_large_tie_into_one_record_per_class():
    X = [[0]] * 3 + [[1]] * 3000 + [[-1]] * 1000
    y = list("abb") + ["a"] * 3000 + ["b"] * 1000
    explanation = KNNClassifier().fit(X, y).explain([[0]])
    records = explanation.select(["training_row", "class", "count", "vote"]).to_pylist()
    expected = [(0, "a", 1, 1), (1, "b", 1, 1), (2, "b", 1, 1), (3, "a", 3000, 1.5), (3003, "b", 1000, 0.5)]
    assert [tuple(record.values()) for record in records] == expected


@pytest.mark.parametrize("row_count", [100, 1500])
def test_regression_explanation_reproduces_vote_weighted_mean(row_count):
    X_train, _, X_test = generate_split_table(DISCRETE_COLUMN_KINDS, row_count)
    model = KNNRegressor().fit(X_train, np.random.default_rng(0).normal(size=row_count))
    explanation = model.explain(X_test)
    weighted_targets = explanation["vote"] * explanation["value"]
    assert_allclose(weighted_targets.groupby(explanation["row"]).sum() / 5, model.predict(X_test))


def test_explanation_renames_feature_that_collides_with_output_column():
    model = KNNClassifier(1).fit(pd.DataFrame({"distance": [3.0, 7.0]}), [0, 1])
    explanation = model.explain(pd.DataFrame({"distance": [6.0]}))
    assert explanation["distance"][0] == 0.5
    assert explanation["training(distance)"][0] == 7


def test_lvq_explanation_lists_nearest_prototype_and_nearest_of_other_class():
    X_train, y_train, X_test = generate_split_table(MIXED_COLUMN_KINDS, 200)
    model = LVQClassifier("lvq1").fit(X_train, y_train)
    explanation = model.explain(X_test)
    winners = explanation[explanation["role"] == "winner"].reset_index()
    runners_up = explanation[explanation["role"] == "rival"].reset_index()
    assert_array_equal(winners["class"], model.predict(X_test))
    assert (runners_up["class"] != winners["class"]).all()
    assert (runners_up["distance"] >= winners["distance"]).all()
    assert_allclose(sum_distance_contributions(explanation), explanation["distance"])


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
def test_feature_ablation_matches_refit_without_feature(metric):
    X_train, y_train, X_test = generate_split_table(
        ["normal", "sentinel", "small integers", "five levels"], 300, sample_row_count=6
    )
    X_test.iloc[0, 0] = 1e17
    estimator = KNNClassifier(metric=metric).fit(X_train, y_train)
    ablated_estimators = [
        KNNClassifier(metric=metric).fit(X_train.drop(columns=name), y_train) for name in X_train
    ]
    for index in range(len(X_test)):
        query = X_test[index : index + 1]
        _, (_, actual) = predict_feature_ablations(estimator.model_, estimator._encode_rows(query))
        expected = [ablated_estimator.predict_proba(query)[0] for ablated_estimator in ablated_estimators]
        assert_allclose(actual, expected)
