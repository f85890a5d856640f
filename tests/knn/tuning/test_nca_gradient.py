import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from voisin.knn.tuning.nca_gradient import NCABatch, add_gradient


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("is_squared", [False, True])
def test_gradient_matches_finite_differences(is_squared, is_regression):
    rng = np.random.default_rng(0)
    row_count = 45
    columns = np.vstack([rng.normal(size=(2, row_count)), rng.integers(3, size=row_count)], dtype=np.float32)
    targets = np.digitize(columns[0] + columns[2], [0.5, 1.5]).astype(np.float32)
    groups = np.arange(row_count, dtype=np.int32) // 3
    neighbor_weights, query_weights = 0.5 + rng.random((2, row_count), np.float32)
    differences = np.abs(columns[:, :, None] - columns[:, None, :]).astype(float) ** (1 + is_squared)
    differences[2] = differences[2] > 0

    def compute_loss(feature_weights):
        distances = np.tensordot(feature_weights, differences, 1)
        probabilities = neighbor_weights * np.exp(-distances) * (groups[:, None] != groups)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        if is_regression:
            return query_weights @ (probabilities @ targets - targets) ** 2 / 2
        true_class_probabilities = (probabilities * (targets[:, None] == targets)).sum(axis=1)
        return query_weights @ -np.log(true_class_probabilities + 0.01)

    feature_weights = np.array([0.2, 0.3, 0.4], np.float32)
    buffer = np.empty(row_count, np.float32)
    gradient = np.zeros(3)
    batch = NCABatch(columns, 2, targets, is_regression, groups, neighbor_weights, query_weights)
    add_gradient(
        batch, feature_weights, is_squared, np.arange(row_count), buffer, buffer.view(np.int32), gradient
    )
    expected = approx_fprime(feature_weights.astype(float), compute_loss)
    # The tolerance allows for the kernel's polynomial approximation of exp.
    assert_allclose(gradient, expected, atol=0.02 * np.abs(expected).max())
