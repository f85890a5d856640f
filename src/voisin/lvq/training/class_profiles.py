"""Class profiles: a target encoding for nominal columns with many levels.

A prototype's proportion of one level among hundreds is too small to outweigh any other column, so without
profiles the rules learn little from such a column.
"""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import Matrix, Vector

MAX_PROFILE_WIDTH = 32


class ClassProfiles(NamedTuple):
    """The class profiles of one nominal column."""

    by_level: Matrix[np.float64]
    by_row: Matrix[np.float64]
    """The leave-one-out profile of each row's level. Training uses these to avoid target leakage."""


def compute_class_profiles(
    level_indices: Vector[np.int32], level_count: int, classes: Vector[np.int32], weights: Vector[np.float64]
) -> ClassProfiles:
    """Compute the mean class vector of each level, centered on the table's mean and shrunk toward 0.

    Level index 0 represents unseen levels, and its profile is 0.
    """
    targets = _create_class_vectors(int(classes.max()) + 1)[classes]
    targets -= np.average(targets, axis=0, weights=weights)
    weights = weights * (level_indices > 0)
    weighted_targets = targets * weights[:, None]
    target_sums = np.column_stack(
        [np.bincount(level_indices, component, level_count) for component in weighted_targets.T]
    )
    weight_sums = np.bincount(level_indices, weights, level_count)
    row_counts = np.bincount(level_indices, weights > 0, level_count)
    leave_one_out_counts = row_counts[level_indices] - (weights > 0)
    leave_one_out_means = _compute_means(
        target_sums[level_indices] - weighted_targets, weight_sums[level_indices] - weights
    )
    # The intraclass correlation is 1 if the level determines the class, and 0 if it is uninformative.
    sum_of_squares = (weighted_targets * targets)[leave_one_out_counts > 0].sum()
    correlation = 0.0
    if sum_of_squares:
        correlation = float(np.clip((weighted_targets * leave_one_out_means).sum() / sum_of_squares, 0, 1))
    return ClassProfiles(
        by_level=_apply_shrinkage(_compute_means(target_sums, weight_sums), row_counts, correlation),
        by_row=_apply_shrinkage(leave_one_out_means, leave_one_out_counts, correlation),
    )


def _create_class_vectors(class_count: int) -> Matrix[np.float64]:
    """Return one vector per class, with about the variance of standardized columns.

    The vectors are scaled one-hot vectors, or random signs above `MAX_PROFILE_WIDTH` classes.
    """
    if class_count > MAX_PROFILE_WIDTH:
        return np.random.default_rng(0).choice([-1.0, 1.0], (class_count, MAX_PROFILE_WIDTH))
    scale: float = class_count**0.5
    return np.eye(class_count) * scale


def _compute_means(sums: Matrix[np.number], weight_sums: Vector[np.number]) -> Matrix[np.float64]:
    """Divide each row of `sums` by its entry of `weight_sums`, or return 0 where that is not positive."""
    means: Matrix[np.float64] = sums / np.where(weight_sums > 0, weight_sums, np.inf)[:, None]
    return means


def _apply_shrinkage(
    means: Matrix[np.float64], row_counts: Vector[np.number], correlation: float
) -> Matrix[np.float64]:
    """Multiply each mean by its Spearman-Brown reliability, n r / (1 + (n − 1) r) for n rows."""
    reliabilities: Vector[np.float64] = (
        row_counts * correlation / (1 + np.maximum(row_counts - 1, 0) * correlation)
    )
    return means * reliabilities[:, None]
