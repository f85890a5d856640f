"""Tuning of a decision threshold on held-out probabilities."""

from collections.abc import Mapping

import numpy as np

from voisin.jit.arrays import Vector
from voisin.model_selection.metrics import count_by_threshold
from voisin.prediction.output import round_probabilities

_BOOTSTRAP_COUNT = 30


def find_best_threshold(
    positive_mask: Vector[np.bool_],
    probabilities: Vector[np.float64],
    weights: Vector[np.float64] | None,
    cost: Mapping[str, float] | None,
) -> float:
    """Return the threshold with the lowest total `cost`, or the best balanced accuracy if `cost` is None.

    The result is the rounded midpoint of two consecutive `probabilities`. Among ties, the median is chosen.
    """
    thresholds, true_positives, false_positives = count_by_threshold(
        positive_mask, round_probabilities(probabilities), weights
    )
    # The first candidate is a threshold above all probabilities.
    true_positives = np.append(0, true_positives)
    false_positives = np.append(0, false_positives)
    if cost is None:
        false_negative_cost = 1 / true_positives[-1]
        false_positive_cost = 1 / false_positives[-1]
    else:
        false_negative_cost = cost["fn"]
        false_positive_cost = cost["fp"]
    false_negatives = true_positives[-1] - true_positives
    total_costs = false_negative_cost * false_negatives + false_positive_cost * false_positives
    if thresholds[0] >= 1:
        # No threshold is above a probability of 1.
        total_costs[0] = np.inf
    tied_indices = np.flatnonzero(total_costs <= total_costs.min() * (1 + 1e-9))
    best_index = tied_indices[len(tied_indices) // 2]
    upper_bound, lower_bound = np.concatenate([[1], thresholds, [0]])[best_index : best_index + 2].tolist()
    return _round_midpoint(lower_bound, upper_bound)


def _round_midpoint(lower_bound: float, upper_bound: float) -> float:
    """Round the midpoint to the fewest decimals that keep it in the middle half between the bounds.

    Return `upper_bound` if 8 decimals do not suffice.
    """
    for decimal_count in range(1, 9):
        midpoint = round((upper_bound + lower_bound) / 2, decimal_count)
        if abs(2 * midpoint - upper_bound - lower_bound) < (upper_bound - lower_bound) / 2:
            return midpoint
    return upper_bound


def estimate_rates(
    positive_mask: Vector[np.bool_],
    probabilities: Vector[np.float64],
    weights: Vector[np.float64],
    cost: Mapping[str, float] | None,
) -> tuple[float, float]:
    """Estimate the recall and the false positive rate of the best threshold on new rows.

    Both are optimistic on the rows that it was tuned on, so a bootstrap estimate of that bias is subtracted.
    """

    def compute_rates(threshold: float, weights: Vector[np.float64]) -> Vector[np.float64]:
        predicted_mask = probabilities >= threshold
        recall = np.average(predicted_mask, weights=weights * positive_mask)
        false_positive_rate = np.average(predicted_mask, weights=weights * ~positive_mask)
        return np.array([recall, false_positive_rate])

    rng = np.random.default_rng(0)
    total_optimism = np.zeros(2)
    for _ in range(_BOOTSTRAP_COUNT):
        # The Bayesian bootstrap never drops all rows of a class.
        resampled_weights = weights * rng.exponential(size=len(weights))
        threshold = find_best_threshold(positive_mask, probabilities, resampled_weights, cost)
        total_optimism += compute_rates(threshold, resampled_weights) - compute_rates(threshold, weights)
    apparent_rates = compute_rates(find_best_threshold(positive_mask, probabilities, weights, cost), weights)
    recall, false_positive_rate = np.clip(apparent_rates - total_optimism / _BOOTSTRAP_COUNT, 0, 1).tolist()
    return recall, false_positive_rate
