"""The gradient of the kriging objective, compared with finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from voisin.encoding.rows import EncodedRows
from voisin.knn.kriging.initial_metric import InitialMetric
from voisin.knn.kriging.losses import LogLoss, SquaredLoss
from voisin.knn.kriging.objective import Objective
from voisin.prediction.logistic import softmax
from voisin.search.learned_metric import LearnedMetric
from voisin.search.warps import PIECE_COUNT

ROW_COUNT = 60
FOLD_COUNT = 4
STEP = 1e-6


def create_loss(rng, class_count, has_additive_model):
    row_weights = rng.uniform(0.5, 2, ROW_COUNT)
    folds = rng.integers(FOLD_COUNT, size=ROW_COUNT, dtype=np.int32)
    if not class_count:
        additive_values = has_additive_model * rng.normal(size=(ROW_COUNT, FOLD_COUNT))
        return SquaredLoss(rng.normal(size=ROW_COUNT), row_weights, folds, additive_values)
    scores = rng.normal(size=(ROW_COUNT, FOLD_COUNT, class_count))
    probabilities = softmax(scores.reshape(-1, class_count)).reshape(scores.shape)
    return LogLoss(
        target=rng.integers(class_count, size=ROW_COUNT, dtype=np.int32),
        row_weights=row_weights,
        folds=folds,
        base_rates=rng.dirichlet(np.full(class_count, 5)),
        class_weights=rng.uniform(0.5, 2, class_count),
        additive_scores=scores if has_additive_model else None,
        additive_probabilities=probabilities if has_additive_model else None,
    )


@pytest.mark.parametrize("has_additive_model", [False, True])
@pytest.mark.parametrize("has_matrix", [False, True])
@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_gradient_matches_finite_differences(class_count, has_matrix, has_additive_model):
    rng = np.random.default_rng(0)
    metric = LearnedMetric(
        numeric_columns=np.arange(3, dtype=np.int64),
        knots=np.tile(np.linspace(-1.5, 1.5, PIECE_COUNT + 1), (3, 1)),
        increments=rng.uniform(0.1, 0.3, (3, PIECE_COUNT)),
        matrix=np.eye(3) if has_matrix else None,
        nominal_columns=np.arange(2, dtype=np.int64),
        nominal_weights=np.array([0.2, 0.5]),
    )
    objective = Objective(
        initial=InitialMetric(metric, np.ones(5, bool)),
        rows=EncodedRows(
            rng.normal(size=(ROW_COUNT, 3)), rng.integers(3, size=(ROW_COUNT, 2), dtype=np.int32)
        ),
        precisions=rng.uniform(0.5, 2, ROW_COUNT),
        loss=create_loss(rng, class_count, has_additive_model),
    )
    batch = np.array([rng.permutation(ROW_COUNT)[:13] for _ in range(10)], np.int32)
    vector = objective.create_vector()
    vector += 0.1 * rng.normal(size=len(vector))

    def compute_loss(offset):
        return objective.compute_gradient(vector + offset, batch)[0]

    expected = [
        (compute_loss(step) - compute_loss(-step)) / (2 * STEP) for step in STEP * np.eye(len(vector))
    ]
    assert_allclose(objective.compute_gradient(vector, batch)[1], expected, rtol=1e-4, atol=1e-6)
