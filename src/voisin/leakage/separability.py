"""A test of whether a single column separates the classes, by thresholds or by levels."""

import numpy as np

from voisin.jit.arrays import IndexVector, Matrix, OutMatrix, OutVector, Vector
from voisin.jit.compiler import kernel, routine

_MIN_SCORE = 0.98
# The minimum cost of an interval as a fraction of its class, so that only a few intervals reach `_MIN_SCORE`.
_MIN_INTERVAL_COST = 0.004
# The minimum negative log probability, for one column, that it separates the classes by chance.
_MIN_EVIDENCE = 9.0


def find_separating_columns(
    columns: Matrix[np.float64], classes: Vector[np.intp], groups: IndexVector
) -> Vector[np.bool_]:
    """Return a mask of the columns whose values, binned into a few intervals, predict nearly every class.

    The score is the balanced accuracy of the best intervals. Each interval is penalized by one group of its
    class, which could not be predicted if it were held out. A column is tested twice: with missing as a
    value, and on its non-missing values only.

    Parameters
    ----------
    columns : ndarray of shape (n_columns, n_samples)
        Numbers or level codes, with NaN for a missing value.
    classes, groups : ndarray of shape (n_samples,)
        The class code and the group code of each row.
    """
    classes = np.unique(classes, return_inverse=True)[1].astype(np.int64)
    class_count = int(classes.max()) + 1
    pair_codes, pair_counts = np.unique(groups.astype(np.int64) * class_count + classes, return_counts=True)
    group_sizes = np.bincount(pair_codes % class_count, pair_counts**2) / np.bincount(classes)
    sort_indices = columns.argsort(axis=1)
    sorted_values = np.nan_to_num(np.take_along_axis(columns, sort_indices, axis=1), nan=np.inf)
    separating_mask = np.zeros(len(columns), bool)
    min_evidence = _MIN_EVIDENCE + np.log(len(columns))
    scratch = np.empty((3, class_count))
    _test_columns(sorted_values, classes[sort_indices], group_sizes, min_evidence, scratch, separating_mask)
    return separating_mask


@routine
def _is_separable(
    values: Vector[np.float64],
    classes: Vector[np.int64],
    group_sizes: Vector[np.float64],
    min_evidence: float,
    scratch: OutMatrix[np.float64],
) -> bool:
    """Return whether intervals of the sorted `values` separate `classes`, by one Viterbi pass.

    `best_scores[c]` is the highest score of the rows so far among the partitions whose last interval
    predicts class c. An interval can start only where the value changes.
    """
    weights = scratch[0]
    costs = scratch[1]
    best_scores = scratch[2]
    for label in range(len(weights)):
        weights[label] = 0.0
        best_scores[label] = -np.inf
    for row in range(len(values)):
        weights[classes[row]] += 1
    max_score = 0.0
    evidence = 0.0
    class_count = 0
    for label in range(len(weights)):
        class_size = weights[label]
        weights[label] = costs[label] = 0.0
        # A class that lies in a single group cannot be predicted.
        if class_size > group_sizes[label]:
            weights[label] = 1 / class_size
            costs[label] = max(group_sizes[label] / class_size, _MIN_INTERVAL_COST)
            max_score += 1 - costs[label]
            evidence += (class_size / group_sizes[label] - 1) * np.log(len(values) / class_size)
            class_count += 1
    score = score_before_value = 0.0
    for row in range(len(values)):
        if row and values[row] != values[row - 1]:
            score_before_value = score
        label = classes[row]
        best_scores[label] = max(best_scores[label], score_before_value - costs[label]) + weights[label]
        score = max(score, best_scores[label])
    return class_count > 1 and evidence >= min_evidence and score >= _MIN_SCORE * max_score


@kernel
def _test_columns(
    values: Matrix[np.float64],
    classes: Matrix[np.int64],
    group_sizes: Vector[np.float64],
    min_evidence: float,
    scratch: OutMatrix[np.float64],
    separating_mask: OutVector[np.bool_],
) -> None:
    """Set `separating_mask` for each column that passes `_is_separable` with or without its missing values.

    Each `values[column]` is sorted, with infinity for missing values. `classes[column]` has the same order.
    """
    for column in range(len(values)):
        non_missing_count = values.shape[1]
        while non_missing_count and values[column, non_missing_count - 1] == np.inf:
            non_missing_count -= 1
        for row_count in (values.shape[1], non_missing_count):
            separating_mask[column] |= _is_separable(
                values[column, :row_count], classes[column, :row_count], group_sizes, min_evidence, scratch
            )
