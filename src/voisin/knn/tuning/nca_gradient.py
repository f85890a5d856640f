"""The gradient of neighborhood component analysis (NCA), with one weight per column.

Row j is the neighbor of row i with probability proportional to weight(j) × exp(−S), where S is the weighted
sum of their differences. The loss of row i is −log P(the neighbor has its class), or for regression half the
squared error of the neighbor's expected target.
"""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import OutMatrix, OutVector, Vector
from voisin.jit.compiler import kernel

_ZERO = np.float32(0)
_ONE = np.float32(1)
_EXCLUDED_DISTANCE = np.float32(1e30)
# (1 − x/64)⁶⁴ approximates exp(−x). Its base is clipped to avoid denormal numbers, which are slow.
_EXP_STEP = np.float32(1 / 64)
_MIN_EXP_BASE = np.float32(0.6)
# Added to the probability of the true class, to bound the gradient of an outlier such as a mislabeled row.
_PROBABILITY_OFFSET = 0.01


class NCABatch(NamedTuple):
    """The training data of NCA."""

    columns: OutMatrix[np.float32]
    """The features, with shape (columns, rows): `numeric_count` z-scores, then level codes."""
    numeric_count: int
    targets: OutVector[np.float32]
    is_regression: bool
    groups: OutVector[np.int32]
    neighbor_weights: OutVector[np.float32]
    query_weights: OutVector[np.float32]


@kernel(fastmath={"reassoc", "contract", "nnan", "nsz"})
def add_gradient(
    nca_batch: NCABatch,
    weights: Vector[np.float32],
    is_squared: bool,
    query_indices: Vector[np.int64],
    scratch: OutVector[np.float32],
    scratch_bits: Vector[np.int32],
    gradient: OutVector[np.float64],
) -> float:
    """Add the loss gradient of the rows `query_indices` to `gradient`; return their weighted squared error.

    For one query at a time, `scratch` holds each row's distance S, then its unnormalized probability p, then
    p × (t − E[t]). Here t is the row's regression target, or 1 if it has the query's class and else 0.
    `scratch_bits` must be an int32 view of `scratch`.
    """
    columns = nca_batch.columns
    targets = nca_batch.targets
    groups = nca_batch.groups
    neighbor_weights = nca_batch.neighbor_weights
    column_count, row_count = columns.shape
    squared_error = 0.0
    for i in query_indices:
        group = groups[i]
        target = targets[i]
        for j in range(row_count):
            scratch[j] = _EXCLUDED_DISTANCE if groups[j] == group else _ZERO
        for c in range(column_count):
            query_value = columns[c, i]
            weight = weights[c]
            if c >= nca_batch.numeric_count:
                for j in range(row_count):
                    scratch[j] += weight if columns[c, j] != query_value else _ZERO
            elif is_squared:
                for j in range(row_count):
                    scratch[j] += weight * (columns[c, j] - query_value) * (columns[c, j] - query_value)
            else:
                for j in range(row_count):
                    scratch[j] += weight * abs(columns[c, j] - query_value)

        # Positive floats have the same order as their bits, and an integer minimum is vectorized.
        min_bits = scratch_bits[i]
        for j in range(row_count):
            min_bits = scratch_bits[j] if scratch_bits[j] < min_bits else min_bits
        min_distance = np.int32(min_bits).view(np.float32)
        probability_sum = _ZERO
        target_sum = _ZERO
        for j in range(row_count):
            probability = _ONE - (scratch[j] - min_distance) * _EXP_STEP
            probability = probability if probability > _MIN_EXP_BASE else _MIN_EXP_BASE
            for _ in range(6):
                probability *= probability
            probability = probability * neighbor_weights[j] if groups[j] != group else _ZERO
            scratch[j] = probability
            probability_sum += probability
            target_sum += probability * (
                targets[j] if nca_batch.is_regression else np.float32(targets[j] == target)
            )
        if probability_sum < 1e-30:
            continue
        expectation = target_sum / probability_sum
        squared_error += nca_batch.query_weights[i] * (target - expectation) ** 2
        for j in range(row_count):
            scratch[j] *= (
                targets[j] if nca_batch.is_regression else np.float32(targets[j] == target)
            ) - expectation

        loss_slope = (
            target - expectation if nca_batch.is_regression else 1 / (expectation + _PROBABILITY_OFFSET)
        )
        gradient_scale = nca_batch.query_weights[i] / probability_sum * loss_slope
        for c in range(column_count):
            query_value = columns[c, i]
            derivative = _ZERO
            if c >= nca_batch.numeric_count:
                for j in range(row_count):
                    derivative += scratch[j] if columns[c, j] != query_value else _ZERO
            elif is_squared:
                for j in range(row_count):
                    derivative += scratch[j] * (columns[c, j] - query_value) * (columns[c, j] - query_value)
            else:
                for j in range(row_count):
                    derivative += scratch[j] * abs(columns[c, j] - query_value)
            gradient[c] += gradient_scale * derivative
    return squared_error
