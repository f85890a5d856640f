import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.assertions import raises_input_error
from tests.edge_case_tables import MIXED_COLUMN_KINDS, generate_split_table
from voisin import KNNClassifier, KNNRegressor
from voisin.knn.leave_one_out import predict_leave_one_out

DISCRETE_COLUMN_KINDS = ["small integers", "two levels", "five levels"]


def predict_at_origin(positions, labels, k, sample_weight=None, **params):
    """Fit on one-dimensional `positions`, and return the predicted label and probabilities at 0."""
    model = KNNClassifier(k, scale=False, **params).fit(np.c_[positions], list(labels), sample_weight)
    return model.predict([[0.0]])[0], model.predict_proba([[0.0]])[0]


def test_neighbors_tied_at_kth_distance_split_remaining_votes():
    prediction, probabilities = predict_at_origin([1, 2, 2, -2, -2], "abbba", 2)
    assert prediction == "a"
    assert probabilities.tolist() == [0.625, 0.375]


@pytest.mark.parametrize(
    ("positions", "labels", "expected"),
    [
        pytest.param([2, 1, 9, 9], "abaa", "b", id="smaller-distance"),
        pytest.param([1, -1, 9], "abb", "b", id="larger-class"),
        pytest.param([1, -1], "ba", "a", id="lexicographic-order"),
        pytest.param([1, -1], ["10", "9"], "9", id="numeric-order"),
    ],
)
def test_vote_tie_break_is_consistent_with_probabilities(positions, labels, expected):
    prediction, probabilities = predict_at_origin(positions, labels, 2)
    assert prediction == expected
    assert sorted(set(labels))[probabilities.argmax()] == expected
    assert probabilities.max() == np.nextafter(0.5, 1)


def test_swapping_binary_labels_swaps_predictions():
    X_train, _, X_test = generate_split_table(["normal", "normal"], 201)
    y_train = np.arange(201) % 2
    predictions = KNNClassifier(4).fit(X_train, y_train).predict(X_test)
    swapped_predictions = KNNClassifier(4).fit(X_train, 1 - y_train).predict(X_test)
    assert_array_equal(predictions, 1 - swapped_predictions)


def test_distance_weighting_gives_all_weight_to_exact_match():
    prediction, probabilities = predict_at_origin([0, 0.1, 0.1], "abb", 3, weights="distance")
    assert prediction == "a"
    assert probabilities.tolist() == [1, 0]


@pytest.mark.parametrize("params", [{"sample_weight": [0, 0, 1]}, {"class_weight": {"a": 0}}], ids=str)
def test_zero_weight_rows_are_excluded_from_neighbors(params):
    prediction, _ = predict_at_origin([0, 0, 5], "aab", 1, **params)
    assert prediction == "b"


@pytest.mark.parametrize("weight", [-1, np.nan, None])
def test_fit_rejects_negative_or_missing_sample_weight(weight):
    with raises_input_error("invalid_sample_weight", row=1):
        predict_at_origin([0, 1], "ab", 1, sample_weight=[1, weight])


@pytest.mark.parametrize("weighting", ["uniform", "distance"])
def test_sample_and_class_weights_multiply_votes(weighting):
    X_train, y_train, X_test = generate_split_table(DISCRETE_COLUMN_KINDS, 400)
    sample_weight = np.random.default_rng(0).random(400) + 0.1
    class_weights = sample_weight.sum() / 3 / np.bincount(y_train, sample_weight)
    model = KNNClassifier(30, weights=weighting, class_weight="balanced").fit(X_train, y_train, sample_weight)
    expected_labels, expected_probabilities = reference.predict_classes(
        reference.compute_distances(X_train, X_test),
        y_train,
        30,
        weight_by_distance=weighting == "distance",
        weights=sample_weight * class_weights[y_train],
    )
    assert_array_equal(model.predict(X_test), expected_labels)
    assert_allclose(model.predict_proba(X_test), expected_probabilities)


def test_predict_matches_reference_with_hundreds_of_classes():
    X_train, y_train, X_test = generate_split_table(MIXED_COLUMN_KINDS, 2000, class_count=346)
    expected, _ = reference.predict_classes(reference.compute_distances(X_train, X_test), y_train, 5)
    assert_array_equal(KNNClassifier().fit(X_train, y_train).predict(X_test), expected)


@pytest.mark.parametrize("weighting", ["uniform", "distance"])
@pytest.mark.parametrize("column_kinds", [DISCRETE_COLUMN_KINDS, MIXED_COLUMN_KINDS])
def test_regressor_predicts_vote_weighted_mean(column_kinds, weighting):
    X_train, _, X_test = generate_split_table(column_kinds, 400)
    y_train, sample_weight = np.random.default_rng(0).random((2, 400)) + 0.1
    vote_matrix = [
        reference.compute_votes(
            distances, 7, weight_by_distance=weighting == "distance", weights=sample_weight
        )
        for distances in reference.compute_distances(X_train, X_test)
    ]
    expected = [np.average(y_train, weights=votes) for votes in vote_matrix]
    model = KNNRegressor(7, weights=weighting).fit(X_train, y_train, sample_weight)
    assert_allclose(model.predict(X_test), expected)


@pytest.mark.parametrize("weighting", ["uniform", "distance"])
@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("column_kinds", [DISCRETE_COLUMN_KINDS, MIXED_COLUMN_KINDS])
def test_leave_one_out_matches_brute_force_reference(column_kinds, is_grouped, weighting):
    X, labels, _ = generate_split_table(column_kinds, 150)
    groups = np.arange(150) // (4 if is_grouped else 1)
    targets, sample_weight = np.random.default_rng(0).integers(1, 4, size=(2, 150))
    fit_params = {"sample_weight": sample_weight, "groups": groups if is_grouped else None}
    classifier = KNNClassifier(4, weights=weighting).fit(X, labels, **fit_params).model_
    regressor = KNNRegressor(4, weights=weighting).fit(X, targets, **fit_params).model_
    actual_labels, actual_probabilities = predict_leave_one_out(classifier, probabilities=True)
    actual_targets = predict_leave_one_out(regressor).values
    for index, distances in enumerate(reference.compute_distances(X, X)):
        train_mask = groups != groups[index]
        votes = reference.compute_votes(
            distances[train_mask],
            4,
            weight_by_distance=weighting == "distance",
            weights=sample_weight[train_mask],
        )
        expected_label, expected_probabilities = reference.select_winning_class(
            distances[train_mask], votes, list(labels[train_mask])
        )
        assert actual_labels[index] == expected_label
        assert_allclose(actual_probabilities[index], expected_probabilities)
        assert actual_targets[index] == pytest.approx(np.average(targets[train_mask], weights=votes))


def test_k_greater_than_row_count_is_rejected():
    with raises_input_error("too_few_rows", k=7, row_count=3):
        predict_at_origin([0, 1, 2], "abc", 7)
