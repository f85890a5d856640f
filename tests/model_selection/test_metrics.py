import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sklearn_metrics

from voisin.model_selection import metrics


def test_classification_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(4, size=(2, 300))
    probabilities = rng.integers(5, size=(300, 4)) / 5
    matrix = metrics.compute_confusion_matrix(y_true, y_pred, 4)
    assert (matrix == sklearn_metrics.confusion_matrix(y_true, y_pred)).all()
    assert metrics.compute_accuracy(matrix) == sklearn_metrics.accuracy_score(y_true, y_pred)
    assert_allclose(
        metrics.compute_balanced_accuracy(matrix), sklearn_metrics.balanced_accuracy_score(y_true, y_pred)
    )
    assert_allclose(
        metrics.compute_precisions(matrix), sklearn_metrics.precision_score(y_true, y_pred, average=None)
    )
    assert_allclose(
        metrics.compute_aucs(y_true, probabilities),
        [sklearn_metrics.roc_auc_score(y_true == label, probabilities[:, label]) for label in range(4)],
    )


def test_undefined_metrics_are_nan_and_excluded_from_means():
    y_true = np.array([0, 0, 0, 0])
    matrix = metrics.compute_confusion_matrix(y_true, np.array([0, 0, 0, 1]), 3)
    assert_allclose(metrics.compute_recalls(matrix), [0.75, np.nan, np.nan])
    assert_allclose(metrics.compute_precisions(matrix), [1, 0, np.nan])
    assert metrics.compute_balanced_accuracy(matrix) == 0.75
    assert np.isnan(metrics.compute_aucs(y_true, np.ones((4, 3)))).all()
    assert np.isnan(metrics.RegressionMetrics.from_predictions(np.full(3, 0.1), np.arange(3.0)).r2)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_regression_metrics_match_scikit_learn_at_any_scale(scale):
    y_true, y_pred = np.random.default_rng(0).normal(size=(2, 50))
    rmse, mae, r2 = metrics.RegressionMetrics.from_predictions(y_true * scale, y_pred * scale)
    assert_allclose(rmse / scale, sklearn_metrics.root_mean_squared_error(y_true, y_pred))
    assert_allclose(mae / scale, sklearn_metrics.mean_absolute_error(y_true, y_pred))
    assert_allclose(r2, sklearn_metrics.r2_score(y_true, y_pred))
