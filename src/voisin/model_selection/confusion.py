"""A confusion matrix with its error rate and the confidence interval of that rate."""

import math
import statistics
from typing import Any, NamedTuple

import numpy as np

from voisin.base.json_values import JsonObject
from voisin.jit.arrays import IndexVector, Matrix, Vector
from voisin.model_selection import metrics
from voisin.tables.levels import MISSING
from voisin.tables.table import Table

# An error rate from fewer test rows is only a rough estimate.
MIN_RELIABLE_TEST_ROWS = 50


class ConfusionMatrix(NamedTuple):
    """The counts of true against predicted classes. Error rates are in percent."""

    matrix: Matrix[np.int64]
    """The counts, with a row per true class and a column per predicted class."""
    design_effect: float = 1.0
    """The ratio of the row count to the effective number of independent rows."""

    @classmethod
    def from_predictions(cls, table: Table, y_pred: IndexVector) -> "ConfusionMatrix":
        """Compare `y_pred` with `table.target`, excluding the rows whose prediction is `MISSING`."""
        assert table.target is not None
        predicted_mask = y_pred != MISSING
        y_true = table.target[predicted_mask]
        y_pred = y_pred[predicted_mask]
        design_effect = 1.0
        if table.groups is not None:
            design_effect = compute_design_effect(y_true != y_pred, table.groups[predicted_mask])
        return cls(metrics.compute_confusion_matrix(y_true, y_pred, len(table.labels)), design_effect)

    @property
    def row_count(self) -> int:
        return int(self.matrix.sum())

    @property
    def error_count(self) -> int:
        return self.row_count - int(self.matrix.trace())

    @property
    def error(self) -> float:
        """The percentage of misclassified rows."""
        error_percent: float = compute_error_percent(self.error_count, self.row_count)
        return error_percent

    @property
    def interval(self) -> list[float]:
        """The 95% Wilson interval of `error`, for the effective number of independent rows."""
        bounds = compute_wilson_interval(
            self.error_count / self.design_effect, self.row_count / self.design_effect
        )
        return [100 * bound for bound in bounds]

    @property
    def class_errors(self) -> list[float | None]:
        """The error rate of each true class, or None for a class without rows."""
        class_sizes = self.matrix.sum(axis=1).tolist()
        correct_counts = self.matrix.diagonal().tolist()
        return [
            compute_error_percent(class_size - correct_count, class_size) if class_size else None
            for class_size, correct_count in zip(class_sizes, correct_counts, strict=True)
        ]

    @property
    def mean_class_error(self) -> float:
        """The mean error rate of the classes that have rows."""
        return 100 * (1 - metrics.compute_balanced_accuracy(self.matrix))

    def to_dict(self, *property_names: str) -> JsonObject:
        """Return the counts and error rates as JSON values, with the additional `property_names`."""
        values: JsonObject = {"rows": self.row_count, "wrong": self.error_count}
        for name in ("error", "mean_class_error", *property_names):
            values[name] = getattr(self, name)
        return values


def compute_error_percent(error_count: Any, row_count: Any) -> Any:
    """Return `error_count` as a percentage of `row_count`. Both may be scalars or arrays."""
    return 100 * error_count / row_count


def compute_design_effect(error_mask: Vector[np.bool_], groups: Vector[np.int32]) -> float:
    """Compute the factor by which correlated errors within `groups` inflate the variance of the error rate.

    >>> compute_design_effect(np.array([True, True, False, False]), np.array([0, 0, 1, 1]))
    2.0
    """
    group_sizes = np.bincount(groups)
    max_effect = float((group_sizes**2).sum() / max(1, len(groups)))
    if error_mask.all() or not error_mask.any():
        return max(1.0, max_effect)
    error_rate = error_mask.mean()
    variance = ((np.bincount(groups, error_mask) - error_rate * group_sizes) ** 2).sum()
    observed_effect = variance / (len(groups) * error_rate * (1 - error_rate))
    # With few groups the variance estimate is noisy, so one pseudo-group with `max_effect` is added.
    group_count = np.count_nonzero(group_sizes)
    effect = (observed_effect * group_count + max_effect) / (group_count + 1)
    return float(np.clip(effect, 1, max_effect))


def compute_wilson_interval(event_count: float, row_count: float) -> tuple[float, float]:
    """Compute the 95% Wilson score interval of the proportion `event_count` / `row_count`, within [0, 1]."""
    z = statistics.NormalDist().inv_cdf(0.975)
    center = event_count + z * z / 2
    half_width = z * math.sqrt(event_count * (row_count - event_count) / row_count + z * z / 4)
    denominator = row_count + z * z
    lower_bound = (center - half_width) / denominator if event_count else 0.0
    upper_bound = (center + half_width) / denominator if event_count < row_count else 1.0
    return lower_bound, upper_bound
