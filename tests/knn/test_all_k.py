from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import reference
from tests.edge_case_tables import MIXED_COLUMN_KINDS, generate_split_table
from voisin import KNNClassifier, KNNRegressor
from voisin.knn.leave_one_out import predict_leave_one_out, predict_leave_one_out_per_k


@pytest.mark.parametrize("weighting", ["uniform", "distance", "softmax"])
@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize(
    "column_kinds", [["two levels", "small integers"], ["tenths", "five levels"], MIXED_COLUMN_KINDS]
)
@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_per_k_predictions_match_separate_searches(estimator_class, column_kinds, is_grouped, weighting):
    X, y, _ = generate_split_table(column_kinds, 120)
    sample_weight = 1 + np.arange(120) % 3
    groups = np.arange(120) // 4 if is_grouped else None
    model = estimator_class(weights=weighting).fit(X, y, sample_weight, groups).model_
    k_values = [7, 1, 2, 4, 30, 116]
    row_indices = np.arange(119, 0, -2)
    predictions = predict_leave_one_out_per_k(model, k_values, row_indices=row_indices, probabilities=True)
    for k, actual in zip(k_values, predictions, strict=True):
        single_k_model = replace(model, settings=replace(model.settings, k=k))
        expected = predict_leave_one_out(single_k_model, probabilities=True)
        assert_allclose(actual.values, expected.values[row_indices], atol=1e-12)
        if expected.probabilities is not None:
            assert_allclose(actual.probabilities, expected.probabilities[row_indices], atol=1e-12)


@pytest.mark.parametrize(("metric", "power"), [("manhattan", 1), ("euclidean", 2)])
def test_softmax_vote_decays_exponentially_with_summed_differences(metric, power):
    X_train, y_train, X_test = generate_split_table(MIXED_COLUMN_KINDS, 80)
    classifier = KNNClassifier(9, metric=metric, weights="softmax").fit(X_train, y_train)
    settings = replace(classifier.model_.settings, bandwidth=0.7)
    classifier.model_ = replace(classifier.model_, settings=settings)
    distance_matrix = reference.compute_distances(X_train, X_test, metric)
    for distances, actual in zip(distance_matrix, classifier.predict_proba(X_test), strict=True):
        kernel_weights = np.exp(-len(MIXED_COLUMN_KINDS) * distances**power / 0.7)
        votes = reference.compute_votes(distances, 9) * kernel_weights
        assert_allclose(actual, np.bincount(y_train, votes) / votes.sum())


def test_per_k_predictions_match_reference_for_non_transitive_ties():
    """Consecutive distances are within the tie tolerance, but distances two steps apart are not."""
    X = np.append(0, 1 + 0.7e-9 * np.arange(9))[:, None]
    y = np.arange(10) % 3
    model = KNNClassifier(scale=False).fit(X, y).model_
    k_values = range(1, 9)
    predictions = predict_leave_one_out_per_k(model, k_values, row_indices=np.array([0]), probabilities=True)
    for k, actual in zip(k_values, predictions, strict=True):
        votes = reference.compute_votes(X[1:, 0], k)
        assert_allclose(actual.probabilities[0], np.bincount(y[1:], votes) / k, atol=1e-12)
