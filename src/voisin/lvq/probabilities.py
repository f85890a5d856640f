"""Class probabilities from distances: p ∝ d^(−sharpness), where d is the squared distance to the class.

Only ratios of distances matter, so a row that is far from every prototype gets nearly uniform probabilities.
"""

import numpy as np

from voisin.jit.arrays import Matrix, Vector

_MIN_SHARPNESS = 0.05
_MAX_SHARPNESS = 1e4
_INITIAL_SHARPNESS = 4.0
_MAX_NEWTON_ITERATIONS = 30
# Without this limit, a row that coincides with a prototype would have unbounded influence on the fit.
MAX_LOG_RATIO = 10.0


def compute_class_distances(
    distances: Matrix[np.float64], prototype_classes: Vector[np.int32], class_count: int
) -> Matrix[np.float64]:
    """Compute the minimum of `distances` per row and class. It is infinite for a class without prototypes."""
    order = np.argsort(prototype_classes, kind="stable")
    present_classes, starts = np.unique(prototype_classes[order], return_index=True)
    class_distances = np.full((len(distances), class_count), np.inf)
    class_distances[:, present_classes] = np.minimum.reduceat(distances[:, order], starts, axis=1)
    return class_distances


def compute_class_probabilities(
    class_distances: Matrix[np.float64], predicted_classes: Vector[np.int32], sharpness: float
) -> Matrix[np.float64]:
    """Convert `class_distances` to probabilities. In a tie, the predicted class is raised by one ulp."""
    probabilities: Matrix[np.float64] = np.exp(-sharpness * compute_log_ratios(class_distances))
    probabilities /= np.cumsum(probabilities, axis=1)[:, -1:]
    max_probabilities = probabilities.max(axis=1)
    tie_mask = np.count_nonzero(probabilities == max_probabilities[:, None], axis=1) > 1
    probabilities[tie_mask, predicted_classes[tie_mask]] = np.nextafter(max_probabilities[tie_mask], 2)
    return probabilities


def fit_sharpness(
    class_distances: Matrix[np.float64], true_classes: Vector[np.int32], weights: Vector[np.float64]
) -> float:
    """Return the sharpness that maximizes the likelihood of `true_classes`, by a bracketed Newton's method.

    The likelihood includes one pseudo-observation of the second-nearest class, so that a training set
    without errors does not yield probabilities of 1.
    """
    log_ratios = compute_log_ratios(class_distances)
    np.minimum(log_ratios, MAX_LOG_RATIO, out=log_ratios, where=np.isfinite(log_ratios))
    if not weights.any() or np.isfinite(log_ratios[0]).sum() < 2:
        return 1.0
    row_count = len(true_classes)
    weights = weights / weights.sum()
    true_ratios = log_ratios[np.arange(row_count), true_classes]
    log_ratios = log_ratios[:, np.isfinite(log_ratios[0])]
    runner_up_ratios = np.partition(log_ratios, 1, axis=1)[:, 1]
    observed_mean = (weights * (true_ratios + (runner_up_ratios - true_ratios) / (row_count + 2))).sum()

    lower_bound = _MIN_SHARPNESS
    upper_bound = _MAX_SHARPNESS
    sharpness = _INITIAL_SHARPNESS
    for _ in range(_MAX_NEWTON_ITERATIONS):
        probabilities = np.exp(-sharpness * log_ratios)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        weighted_ratios = np.multiply(probabilities, log_ratios, out=probabilities)
        row_means = weighted_ratios.sum(axis=1)
        expected_mean = (weights * row_means).sum()
        variance = (weights * ((weighted_ratios * log_ratios).sum(axis=1) - row_means**2)).sum()
        if expected_mean > observed_mean:
            lower_bound = sharpness
        else:
            upper_bound = sharpness
        estimate = sharpness + (expected_mean - observed_mean) / max(variance, 1e-300)
        if abs(estimate - sharpness) < 1e-3 * sharpness:
            break
        sharpness = estimate if lower_bound < estimate < upper_bound else (lower_bound * upper_bound) ** 0.5
    return float(f"{sharpness:.3g}")


def compute_log_ratios(distances: Matrix[np.float64]) -> Matrix[np.float64]:
    """Compute log(d / min d) for each row of `distances`."""
    log_distances = np.log(np.maximum(distances, 1e-300))
    log_ratios: Matrix[np.float64] = log_distances - log_distances.min(axis=1, keepdims=True)
    return log_ratios
