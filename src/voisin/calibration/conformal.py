"""Conformal prediction: prediction intervals and sets whose coverage is calibrated on held-out rows."""

import math
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import NamedTuple

import numpy as np

from voisin.base.array_checks import require, validate_array
from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.json_values import State
from voisin.base.notices import notify
from voisin.jit.arrays import Matrix, TargetVector, Vector
from voisin.prediction.protocols import UncertaintyEstimate

DEFAULT_LEVEL = 0.9
# The candidates for `floor`, as multiples of the mean neighbor standard deviation. The smallest keeps an
# interval from collapsing where a few neighbors agree by chance.
_FLOOR_FACTORS = (0.5, 1, 2, 4)
# The coverage of a class with few calibration rows has a high variance. Its level is raised until the miss
# rate exceeds this multiple of the nominal rate only beyond this z-score, which is in 5% of fits.
_MISS_RATE_TOLERANCE = 1.3
_Z_SCORE = 1.645


class _ClassThresholds(NamedTuple):
    """The score threshold of each class, and a mask of the classes with enough rows to reach the level."""

    thresholds: Vector[np.float64]
    covered_mask: Vector[np.bool_]


@dataclass(frozen=True, eq=False)
class ConformalCalibration:
    """The nonconformity scores of held-out rows. The field names are keys in model files."""

    scores: Vector[np.float64]
    """The nonconformity score of each held-out row, in ascending order."""
    units: int
    """The number of independent rows, or groups, among the held-out rows."""
    floor: float = 1.0
    """The width of an interval is proportional to `floor` + the row's neighbor standard deviation."""
    groups: Vector[np.int32] | None = None
    """The group of each score, if rows are grouped."""
    classes: Vector[np.int32] | None = None
    """The class of each score. If None, all classes share one score threshold."""

    @classmethod
    def fit(
        cls, estimate: UncertaintyEstimate, y_true: TargetVector, groups: Vector[np.int32] | None
    ) -> "ConformalCalibration":
        """Calibrate on the held-out `estimate` of `y_true`.

        The score is 1 − p(true class) for classes, and |error| / (neighbor std + `floor`) for regression.
        """
        has_classes = estimate.prediction.probabilities is not None
        if has_classes:
            floor = 1.0
            scores = _compute_class_scores(estimate)[np.arange(len(y_true)), y_true]
        else:
            errors = np.abs(y_true - estimate.prediction.values)
            floor = _select_floor(errors, estimate.neighbor_stds)
            scores = errors / (estimate.neighbor_stds + floor)
        order = np.argsort(scores, kind="stable")
        return cls(
            scores=scores[order],
            units=_count_units(scores, groups),
            floor=floor,
            groups=None if groups is None else groups[order].astype(np.int32),
            classes=y_true[order].astype(np.int32) if has_classes else None,
        )

    def predict_intervals(self, estimate: UncertaintyEstimate, level: float) -> Matrix[np.float64]:
        """Return the lower and upper bound of each row's prediction interval with coverage `level`."""
        margins = self.compute_score_threshold(level) * (estimate.neighbor_stds + self.floor)
        return np.column_stack([estimate.prediction.values - margins, estimate.prediction.values + margins])

    def predict_sets(self, estimate: UncertaintyEstimate, level: float) -> Matrix[np.bool_]:
        """Return the prediction sets with coverage `level`, as a mask of shape (n_rows, n_classes)."""
        scores = _compute_class_scores(estimate)
        return scores <= self._compute_class_thresholds(level, scores.shape[1]).thresholds

    def compute_score_threshold(self, level: float) -> float:
        """Return the score that a fraction `level` of new rows do not exceed, over all classes."""
        check_level(level)
        required_count = _count_required_units(level)
        if self.units < required_count:
            group_note = None
            if self.groups is not None:
                group_note = Diagnostic(
                    "calibration_groups",
                    " A set of duplicates, or a run of similar rows, counts as one group.",
                )
            raise InputError(
                "too_few_calibration_rows",
                "A level of {level:g} requires {required_count:,} held-out rows or groups, but the model has "
                "{unit_count:,}. Train on more rows, or use a lower level.{group_note}",
                level=level,
                required_count=required_count,
                unit_count=self.units,
                group_note=group_note,
            )
        return _compute_quantile(self.scores, self.groups, level)

    def warn_uncovered_classes(self, level: float, labels: tuple[str, ...]) -> None:
        """Issue a notice about the `labels` whose coverage may be below `level`."""
        if self.classes is None:
            notify(
                "marginal_coverage_only",
                "This model's prediction sets reach their level over all rows, but not for each class. Fit "
                "the model again for per-class coverage.",
            )
            return
        covered_mask = self._compute_class_thresholds(level, len(labels)).covered_mask
        if uncovered_labels := [labels[code] for code in np.flatnonzero(~covered_mask)]:
            notify(
                "uncovered_classes",
                "The coverage of prediction sets may be below {level:g} for {labels:list}: that level "
                "requires {required_count:,} training rows or groups per class.",
                level=level,
                labels=uncovered_labels,
                required_count=_count_required_units(level),
            )

    @lru_cache(maxsize=8)  # noqa: B019, as the cache is bounded and holds only scores
    def _compute_class_thresholds(self, level: float, class_count: int) -> _ClassThresholds:
        """Compute the class-conditional score thresholds for coverage `level`.

        A class with too few rows gets the higher of the overall threshold and its maximum score.
        """
        thresholds = np.full(class_count, self.compute_score_threshold(level))
        covered_mask = np.zeros(class_count, bool)
        if self.classes is None:
            return _ClassThresholds(thresholds, covered_mask)
        order = np.argsort(self.classes, kind="stable")
        for row_indices in np.split(order, np.flatnonzero(np.diff(self.classes[order])) + 1):
            class_code = self.classes[row_indices[0]]
            scores = self.scores[row_indices]
            groups = None if self.groups is None else self.groups[row_indices]
            covered_mask[class_code] = _count_units(scores, groups) >= _count_required_units(level)
            if covered_mask[class_code]:
                standard_error = math.sqrt(level * (1 - level) / len(scores))
                adjusted_level = 1 - _MISS_RATE_TOLERANCE * (1 - level) + _Z_SCORE * standard_error
                thresholds[class_code] = max(
                    _compute_quantile(scores, groups, level), _compute_quantile(scores, None, adjusted_level)
                )
            else:
                thresholds[class_code] = max(thresholds[class_code], scores[-1])
        return _ClassThresholds(thresholds, covered_mask)

    @classmethod
    def from_state(cls, state: State, class_count: int) -> "ConformalCalibration":
        """Validate and restore the calibration of a model with `class_count` classes from its `state`."""
        scores = validate_array(state["scores"], np.float64, (None,), min_value=0)
        require(
            state["units"] in range(len(scores) + 1) and 0 < state["floor"] < np.inf,
            "the calibration is out of range",
        )
        groups = state["groups"]
        if groups is not None:
            groups = validate_array(groups, np.int32, scores.shape, min_value=0)
        classes = state["classes"]
        if classes is not None:
            classes = validate_array(classes, np.int32, scores.shape, min_value=0, upper_bound=class_count)
        return cls(scores, state["units"], state["floor"], groups, classes)


def check_level(level: object) -> None:
    """Raise `InputError` unless `level` is a number in [0.001, 1)."""
    if not (isinstance(level, Real) and 0.001 <= float(level) < 1):
        raise InputError(
            "invalid_level",
            "The level of a prediction interval or set must be at least 0.001 and less than 1, such as 0.9, "
            "but it is {value}.",
            value=level if isinstance(level, Real) else repr(level),
        )


def _select_floor(errors: Vector[np.float64], stds: Vector[np.float64]) -> float:
    """Return the candidate `floor` that minimizes the mean interval width at `DEFAULT_LEVEL`."""

    def compute_half_width(floor: float) -> float:
        return float(np.quantile(errors / (stds + floor), DEFAULT_LEVEL) * (stds.mean() + floor))

    candidates = [factor * float(stds.mean() or 1) for factor in _FLOOR_FACTORS]
    return min(candidates, key=compute_half_width)


def _count_units(scores: Vector[np.float64], groups: Vector[np.int32] | None) -> int:
    """Count the independent units: the distinct `groups`, or the `scores` if there are no groups."""
    return len(scores if groups is None else np.unique(groups))


def _count_required_units(level: float) -> int:
    """Return the smallest n for which the conformal quantile `level` × (n + 1) / n is at most 1."""
    return math.ceil(level / (1 - level) - 1e-9)


def _compute_quantile(scores: Vector[np.float64], groups: Vector[np.int32] | None, level: float) -> float:
    """Return the quantile `level` × (n + 1) / n of ascending `scores` from n independent rows or groups.

    With `groups`, return the higher of the quantile over rows and the quantile with equal weight per group.
    """
    unit_count = _count_units(scores, groups)
    fraction = level * (unit_count + 1) / unit_count
    index = math.ceil(len(scores) * fraction - 1e-9) - 1
    if groups is not None:
        _, group_codes, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
        cumulative_weights = np.cumsum(1 / group_sizes[group_codes])
        index = max(index, int(cumulative_weights.searchsorted(unit_count * fraction - 1e-9)))
    return float(scores[min(max(index, 0), len(scores) - 1)])


def _compute_class_scores(estimate: UncertaintyEstimate) -> Matrix[np.float64]:
    """Compute the nonconformity score 1 − p for each row and class.

    Probabilities from a few neighbors are often tied, so the score also rises with neighbor distance.
    """
    assert estimate.prediction.probabilities is not None
    tie_breakers: Vector[np.float64] = (1 - 1 / (1 + estimate.neighbor_distances)).round(5)
    scores: Matrix[np.float64] = (1 - estimate.prediction.probabilities).round(9).clip(0)
    return scores + 1e-10 * tie_breakers[:, None]
