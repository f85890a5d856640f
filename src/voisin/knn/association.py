"""Univariate feature scores: how strongly each column, taken alone, is associated with the target."""

import numpy as np

from voisin.base.threads import make_slices
from voisin.jit.arrays import Matrix, OutMatrix, Vector
from voisin.jit.compiler import kernel
from voisin.model_selection.sampler import Sampler

_ELEMENTS_PER_SLICE = 1 << 20
_PRIOR_EXPONENT = 0.7
_PRIOR_OFFSET = 0.25
_PRIOR_SATURATION = 10.0
# The rows of the kernel's scratch matrix, which has one column per class.
_ROWS_IN_BIN, _RANK_SUM = range(2)


def compute_association_scores(sampler: Sampler, row_indices: Vector[np.intp]) -> Vector[np.float64]:
    """Test each column of `sampler` for independence from the target, on the rows `row_indices`.

    The scores are normal deviates, about 0 ± 1 for noise. A nominal column gets Pearson's χ² test. A numeric
    column gets the higher score of χ² on quantile bins, which detects any form of dependence, and the
    Kruskal–Wallis test, which detects a shift with fewer rows.
    """
    row_count = len(row_indices)
    classes = np.unique(sampler.strata[row_indices], return_inverse=True)[1].astype(np.int32)
    class_sizes = np.bincount(classes).astype(np.float64)
    class_count = len(class_sizes)
    numeric_bin_count = int(np.clip(np.sqrt(row_count / class_count) / 2, 3, 10))
    numeric_columns = sampler.compute_z_scores(row_indices).T
    nominal_columns = sampler.get_codes(row_indices).T
    slice_scores = [np.empty(0)]
    for columns, quantile_count in ((numeric_columns, numeric_bin_count), (nominal_columns, 0)):
        for column_slice in make_slices(len(columns), 1 + _ELEMENTS_PER_SLICE // row_count):
            values = np.ascontiguousarray(columns[column_slice], np.float64)
            statistics = np.empty((3, len(values)))
            scratch = np.zeros((2, class_count))
            _compute_test_statistics(
                values, values.argsort(axis=1), classes, class_sizes, quantile_count, scratch, statistics
            )
            chi_squared, bin_counts, kruskal_wallis = statistics
            scores = _to_normal_deviate(chi_squared, (bin_counts - 1) * (class_count - 1))
            if quantile_count:
                scores = np.maximum(scores, _to_normal_deviate(kruskal_wallis, class_count - 1))
            slice_scores.append(scores)
    # Rounding gives equivalent columns equal scores, regardless of summation order.
    return np.concatenate(slice_scores).round(9)


def compute_prior_weights(association_scores: Vector[np.float64]) -> Vector[np.float64]:
    """Convert `association_scores` to initial weights with mean 1.

    A score at noise level gives a small positive weight, because columns may be informative only jointly.
    """
    evidence = np.maximum(association_scores, 0) ** 2 / 2
    weights = ((evidence + _PRIOR_OFFSET) / (evidence + _PRIOR_SATURATION)) ** _PRIOR_EXPONENT
    normalized_weights: Vector[np.float64] = weights / weights.mean()
    return normalized_weights


def _to_normal_deviate(
    statistic: Vector[np.float64], degrees_of_freedom: Vector[np.float64] | int
) -> Vector[np.float64]:
    """Convert a χ² `statistic` to the signed square root of twice the exponent in its Chernoff bound.

    The bound remains valid far into the tail.
    """
    degrees_of_freedom = np.maximum(degrees_of_freedom, 1)
    ratio = np.maximum(statistic / degrees_of_freedom, 1e-6)
    magnitudes = np.sqrt(degrees_of_freedom * np.abs(ratio - 1 - np.log(ratio)))
    deviates: Vector[np.float64] = np.sign(ratio - 1) * magnitudes
    return deviates


@kernel
def _compute_test_statistics(
    values: Matrix[np.float64],
    orders: Matrix[np.int64],
    classes: Vector[np.int32],
    class_sizes: Vector[np.float64],
    quantile_count: int,
    scratch: OutMatrix[np.float64],
    statistics: OutMatrix[np.float64],
) -> None:
    """Write χ², the number of bins and the Kruskal–Wallis H of each feature to the rows of `statistics`.

    `values[j]` holds feature j, and `orders[j]` its sort order. If `quantile_count` is 0, each distinct value
    is a bin. With n rows and centered midranks r:

        χ² = n (Σ count(bin, class)² / (size(bin) × size(class)) − 1)
        H = (n − 1) Σ (rank sum of class)² / size(class) / Σ r²
    """
    row_count = values.shape[1]
    for j in range(len(values)):
        chi_squared_sum = 0.0
        squared_rank_sum = 0.0
        bin_square_sum = 0.0
        start = 0
        bin_start = 0
        bin_count = 0
        # Each run of equal values spans the sorted indices from `start` to `stop`.
        for stop in range(1, row_count + 1):
            if stop < row_count and values[j, orders[j, stop]] == values[j, orders[j, start]]:
                continue
            rank = (start + stop - row_count) / 2
            squared_rank_sum += rank * rank * (stop - start)
            for i in range(start, stop):
                label = classes[orders[j, i]]
                bin_square_sum += (2 * scratch[_ROWS_IN_BIN, label] + 1) / class_sizes[label]
                scratch[_ROWS_IN_BIN, label] += 1
                scratch[_RANK_SUM, label] += rank
            start = stop
            # A bin ends at each quantile, and before a value that is frequent enough to fill a bin.
            lookahead_index = stop + row_count // quantile_count if quantile_count else row_count
            is_next_value_frequent = (
                lookahead_index < row_count
                and values[j, orders[j, lookahead_index]] == values[j, orders[j, stop]]
            )
            if (
                quantile_count == 0
                or stop * quantile_count // row_count > bin_start * quantile_count // row_count
                or is_next_value_frequent
            ):
                chi_squared_sum += bin_square_sum / (stop - bin_start)
                for i in range(bin_start, stop):
                    scratch[_ROWS_IN_BIN, classes[orders[j, i]]] = 0
                bin_start = stop
                bin_square_sum = 0.0
                bin_count += 1
        between_class_sum = 0.0
        for label in range(len(class_sizes)):
            between_class_sum += scratch[_RANK_SUM, label] ** 2 / class_sizes[label]
            scratch[_RANK_SUM, label] = 0
        statistics[0, j] = row_count * (chi_squared_sum - 1)
        statistics[1, j] = bin_count
        statistics[2, j] = (row_count - 1) * between_class_sum / squared_rank_sum if squared_rank_sum else 0.0
