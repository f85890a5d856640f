"""Default hyperparameters from the margins between classes, which shrink with more columns and more noise."""

import math
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import Matrix, Vector


class MarginDefaults(NamedTuple):
    """The data-dependent defaults of the gradient-based rules."""

    steepness: float = 1.0
    """Grows with the logarithm of the row count, because more rows populate a narrower boundary region."""
    softness: float = 1.0
    outlier_distance_sum: float = 1.0
    max_learning_rate: float = 1.0
    """A step much longer than the margins would repel a prototype so far that it is never nearest again."""

    @classmethod
    def from_distances(
        cls, class_distances: Matrix[np.float64], true_classes: Vector[np.int32], row_count: int
    ) -> "MarginDefaults":
        """Derive the defaults from a sample's squared distances to each class before training.

        `row_count` is the number of training rows, not the size of the sample.
        """
        true_class_mask = np.arange(class_distances.shape[1]) == true_classes[:, None]
        correct_distances = class_distances[true_class_mask]
        incorrect_distances = np.where(true_class_mask, np.inf, class_distances).min(axis=1)
        margins = np.abs(correct_distances - incorrect_distances)
        informative_mask = np.isfinite(incorrect_distances) & (margins > 1e-9 * correct_distances + 1e-200)
        if not informative_mask.any():
            return cls()
        margins = margins[informative_mask]
        distance_sums = (correct_distances + incorrect_distances)[informative_mask]
        medians = np.median([margins, margins / distance_sums, distance_sums], axis=1)
        median_margin, median_relative_margin, median_distance_sum = medians.tolist()
        return cls(
            steepness=0.8 * math.log(1 + row_count) / median_relative_margin,
            softness=median_margin / 2,
            outlier_distance_sum=max(3 * median_distance_sum, float(np.quantile(distance_sums, 0.9))),
            max_learning_rate=0.7 * median_relative_margin,
        )
