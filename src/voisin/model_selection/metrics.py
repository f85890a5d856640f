"""Classification and regression metrics. Rows have equal weight, and an undefined metric is NaN.

A `matrix` parameter is a confusion matrix, as from `compute_confusion_matrix`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voisin.jit.arrays import IndexVector, Matrix, Vector


def compute_confusion_matrix(y_true: IndexVector, y_pred: IndexVector, class_count: int) -> Matrix[np.int64]:
    """Compute the confusion matrix, with a row per true class and a column per predicted class."""
    flat_indices = y_true.astype(np.int64) * class_count + y_pred
    return np.bincount(flat_indices, minlength=class_count * class_count).reshape(class_count, class_count)


def compute_accuracy(matrix: Matrix[np.int64]) -> float:
    """Compute the fraction of rows that are classified correctly."""
    return float(divide_or_nan(matrix.trace(), matrix.sum()))


def compute_recalls(matrix: Matrix[np.int64]) -> Vector[np.float64]:
    """Compute the recall of each class, TP / (TP + FN)."""
    return divide_or_nan(matrix.diagonal(), matrix.sum(axis=1))


def compute_precisions(matrix: Matrix[np.int64]) -> Vector[np.float64]:
    """Compute the precision of each class, TP / (TP + FP)."""
    return divide_or_nan(matrix.diagonal(), matrix.sum(axis=0))


def compute_balanced_accuracy(matrix: Matrix[np.int64]) -> float:
    """Compute the mean recall of the classes that have rows."""
    return compute_nanmean(compute_recalls(matrix))


def compute_f1_scores(matrix: Matrix[np.int64]) -> Vector[np.float64]:
    """Compute the F1 score of each class, 2 TP / (2 TP + FP + FN)."""
    return divide_or_nan(2 * matrix.diagonal(), matrix.sum(axis=0) + matrix.sum(axis=1))


def compute_specificities(matrix: Matrix[np.int64]) -> Vector[np.float64]:
    """Compute the specificity of each class, TN / (TN + FP)."""
    return 1 - divide_or_nan(matrix.sum(axis=0) - matrix.diagonal(), matrix.sum() - matrix.sum(axis=1))


def compute_matthews_correlation(matrix: Matrix[np.int64]) -> float:
    """Compute the Matthews correlation coefficient. It is 0 if the true or predicted class is constant."""
    row_count = float(matrix.sum())
    true_counts = matrix.sum(axis=1, dtype=float)
    predicted_counts = matrix.sum(axis=0, dtype=float)
    true_variance = row_count * row_count - true_counts @ true_counts
    predicted_variance = row_count * row_count - predicted_counts @ predicted_counts
    variance_product = true_variance * predicted_variance
    if not variance_product:
        return 0.0
    covariance = matrix.trace() * row_count - true_counts @ predicted_counts
    return float(covariance / variance_product**0.5)


def compute_log_loss(true_probabilities: Vector[np.float64]) -> float:
    """Compute the log loss from each row's probability of its true class, clipped at machine epsilon."""
    return float(-np.log(np.maximum(true_probabilities, np.finfo(np.float64).eps)).mean())


def compute_brier_score(
    true_probabilities: Vector[np.float64], squared_sums: Vector[np.float64], class_count: int
) -> float:
    """Compute the Brier score, which is halved for two classes.

    Per row, `true_probabilities` is the probability of the true class, and `squared_sums` is the sum of the
    squared probabilities of all classes.
    """
    return float((squared_sums - 2 * true_probabilities + 1).mean() / (2 if class_count == 2 else 1))


def count_by_threshold(
    positive_mask: Vector[np.bool_],
    probabilities: Vector[np.number],
    weights: Vector[np.float64] | None = None,
) -> tuple[Vector[np.number], Vector[np.float64], Vector[np.float64]]:
    """Count the true and false positives with each distinct probability as the threshold.

    Returns
    -------
    thresholds : ndarray of shape (n_thresholds,)
        The distinct `probabilities` in descending order.
    true_positives, false_positives : ndarray of shape (n_thresholds,)
        The total weight of the positive and of the negative rows with a probability ≥ each threshold.
    """
    negated_thresholds, threshold_indices = np.unique(-probabilities, return_inverse=True)
    positive_counts, negative_counts = (
        np.bincount(threshold_indices, mask if weights is None else mask * weights)
        for mask in (positive_mask, ~positive_mask)
    )
    true_positives = positive_counts.cumsum(dtype=np.float64)
    false_positives = negative_counts.cumsum(dtype=np.float64)
    return -negated_thresholds, true_positives, false_positives


def compute_average_precisions(y_true: IndexVector, probabilities: Matrix[np.number]) -> Vector[np.float64]:
    """Compute each class's average precision: the mean precision with each positive row as the threshold."""
    average_precisions = np.full(probabilities.shape[1], np.nan)
    for label in np.flatnonzero(np.bincount(y_true)):
        scores = np.ascontiguousarray(probabilities[:, label])
        positive_scores = np.sort(scores[y_true == label])
        # Most rows score below every positive row, and need no sorting.
        top_scores = np.sort(scores[scores >= positive_scores[0]])
        true_positive_counts = len(positive_scores) - positive_scores.searchsorted(positive_scores)
        predicted_counts = len(top_scores) - top_scores.searchsorted(positive_scores)
        average_precisions[label] = np.mean(true_positive_counts / predicted_counts)
    return average_precisions


def compute_aucs(y_true: IndexVector, probabilities: Matrix[np.number]) -> Vector[np.float64]:
    """Compute the one-vs-rest area under the ROC curve of each class."""
    class_count = probabilities.shape[1]
    return divide_or_nan(
        np.bincount(y_true, compute_placement_values(y_true, probabilities), class_count),
        np.bincount(y_true, minlength=class_count),
    )


def compute_placement_values(y_true: IndexVector, probabilities: Matrix[np.number]) -> Vector[np.float64]:
    """Compute, per row, the fraction of other classes' rows with a lower probability of that row's class.

    Ties count as 1/2. The mean over the rows of a class is its AUC.
    """
    placement_values = np.full(len(y_true), np.nan)
    for label in np.flatnonzero(np.bincount(y_true)):
        positive_mask = y_true == label
        scores = np.ascontiguousarray(probabilities[:, label])
        negative_scores = np.sort(scores[~positive_mask])
        if len(negative_scores):
            positive_scores = scores[positive_mask]
            lower_counts = negative_scores.searchsorted(positive_scores, "left")
            lower_or_equal_counts = negative_scores.searchsorted(positive_scores, "right")
            placement_values[positive_mask] = (lower_counts + lower_or_equal_counts) / (
                2 * len(negative_scores)
            )
    return placement_values


def compute_nanmean(values: Vector[np.float64]) -> float:
    """Compute the mean of the `values` that are not NaN. Return NaN, without a warning, if there are none."""
    defined_values = values[~np.isnan(values)]
    return float(defined_values.mean()) if len(defined_values) else np.nan


class RegressionMetrics(NamedTuple):
    """The root mean squared error, mean absolute error and R². R² is NaN for a constant target."""

    rmse: float
    mae: float
    r2: float

    @classmethod
    def from_predictions(cls, y_true: Vector[np.float64], y_pred: Vector[np.float64]) -> "RegressionMetrics":
        """Compute the metrics of the predictions `y_pred` of `y_true`."""
        rmse = _compute_root_mean_square(y_pred - y_true)
        mae = float(np.abs(y_pred - y_true).mean())
        target_std = (
            _compute_root_mean_square(y_true - y_true.mean()) if y_true.min() < y_true.max() else np.nan
        )
        relative_rmse = rmse / target_std
        return cls(rmse, mae, 1 - relative_rmse * relative_rmse)


def _compute_root_mean_square(values: Vector[np.float64]) -> float:
    """Compute the root mean square of `values`, scaled so that the squares do not overflow or underflow."""
    max_magnitude = float(np.abs(values).max())
    if not max_magnitude:
        return 0.0
    return max_magnitude * float(np.sqrt(np.mean((values / max_magnitude) ** 2)))


def divide_or_nan(
    numerator: NDArray[np.number] | np.number, denominator: NDArray[np.number] | np.number
) -> NDArray[np.float64]:
    """Divide elementwise, with NaN where `denominator` is not positive."""
    quotient: NDArray[np.float64] = numerator / np.where(denominator > 0, denominator, np.nan)
    return quotient
