"""The formulas and selection rules of the study protocol, as pure functions. Errors are in percent."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import Matrix, Vector
from voisin.model_selection.confusion import compute_error_percent

# Errors are rounded before comparison, since equal fractions may differ in their last digits as floats.
_COMPARISON_DECIMALS = 9


def compute_prototype_counts(pattern_number: int, class_counts: Vector[np.int64]) -> Vector[np.int64]:
    """Compute ⌈2 i n / n_max⌉ for each class, where i is `pattern_number` and n is the class's row count.

    >>> compute_prototype_counts(4, np.array([147, 168])).tolist()
    [7, 8]
    """
    prototype_counts: Vector[np.int64] = -(-2 * pattern_number * class_counts // class_counts.max())
    return prototype_counts


class NetworkErrors(NamedTuple):
    """The error statistics of one network at its stop-learning epoch. The field names are JSON keys."""

    e_tts: float
    """The validation error."""
    e_ts: float
    """The training error."""
    spread_i: float
    """The range of the per-class validation errors."""
    spread_o: float
    """The largest absolute difference between the validation and training errors of a class."""
    mean: float
    """The mean of the network's errors on the TTS of every fold. All but one of these are in its TS."""
    stddev: float
    """The sample standard deviation of the same errors."""

    @classmethod
    def from_error_counts(
        cls, error_counts: Matrix[np.int64], row_counts: Matrix[np.int64], fold_index: int
    ) -> "NetworkErrors":
        """Compute the statistics of the network that is validated on fold `fold_index`.

        `error_counts` and `row_counts` have the shape (folds + 1, classes). The last row of each counts the
        training rows that are in no validation set.
        """
        validation_error_counts = error_counts[fold_index]
        validation_row_counts = row_counts[fold_index]
        training_error_counts = error_counts.sum(axis=0) - validation_error_counts
        training_row_counts = row_counts.sum(axis=0) - validation_row_counts
        validated_mask = validation_row_counts > 0
        class_errors = compute_error_percent(
            validation_error_counts[validated_mask], validation_row_counts[validated_mask]
        )
        shared_mask = validated_mask & (training_row_counts > 0)
        validation_errors = compute_error_percent(
            validation_error_counts[shared_mask], validation_row_counts[shared_mask]
        )
        training_errors = compute_error_percent(
            training_error_counts[shared_mask], training_row_counts[shared_mask]
        )
        fold_errors = compute_error_percent(error_counts[:-1].sum(axis=1), row_counts[:-1].sum(axis=1))
        return cls(
            e_tts=float(fold_errors[fold_index]),
            e_ts=float(compute_error_percent(training_error_counts.sum(), training_row_counts.sum())),
            spread_i=float(np.ptp(class_errors)),
            spread_o=float(np.abs(validation_errors - training_errors).max(initial=0)),
            mean=float(fold_errors.mean()),
            stddev=float(fold_errors.std(ddof=1)),
        )

    @property
    def joint_error(self) -> float:
        """The sum E(TTS) + Spread I + Spread O."""
        return self.e_tts + self.spread_i + self.spread_o


def select_by_std_dev(fold_errors: Sequence[NetworkErrors]) -> int:
    """Return the index of the fold with the lowest `stddev`. The lowest `e_tts` breaks ties."""
    return _find_min_index([(errors.stddev, errors.e_tts) for errors in fold_errors])


def select_by_joint_error(network_errors: Sequence[NetworkErrors], prototype_counts: Sequence[int]) -> int:
    """Return the index of the network with the lowest `joint_error`. The fewest prototypes break ties."""
    candidates = zip(network_errors, prototype_counts, strict=True)
    return _find_min_index([(errors.joint_error, count) for errors, count in candidates])


def compute_mean_validation_error(fold_errors: Sequence[NetworkErrors]) -> float:
    return statistics.fmean(errors.e_tts for errors in fold_errors)


def select_by_mean_error(
    errors_by_pattern: Sequence[Sequence[NetworkErrors]], prototype_counts: Sequence[int]
) -> int:
    """Return the index of the pattern with the lowest mean `e_tts`. The fewest prototypes break ties."""
    candidates = zip(errors_by_pattern, prototype_counts, strict=True)
    return _find_min_index(
        [(compute_mean_validation_error(fold_errors), count) for fold_errors, count in candidates]
    )


def _find_min_index(keys: Sequence[tuple[float, float]]) -> int:
    """Return the index of the first lexicographic minimum of `keys`, after rounding."""
    return min(
        range(len(keys)), key=lambda index: [round(value, _COMPARISON_DECIMALS) for value in keys[index]]
    )
