"""The solver's passes over the rows. Each SIMD lane holds the model of one fold.

Three-dimensional arrays have the shape (rows, slots or coefficients; outputs; folds).
"""

import numpy as np

from voisin.additive.design import SparseRows
from voisin.jit.arrays import Array3D, LaneVector, Matrix, OutArray3D, OutMatrix, OutVector, Vector
from voisin.jit.compiler import inline, kernel
from voisin.jit.lanes import Broadcaster, Loader, add_product, disable_loop_unrolling, select_max, store

FOLD_LANE_COUNT = 8

_load = Loader(np.float32, FOLD_LANE_COUNT)
_broadcast = Broadcaster(np.float32, FOLD_LANE_COUNT)


@kernel
def multiply_sparse(matrix: SparseRows, dense: Array3D[np.float32], out: OutArray3D[np.float32]) -> None:
    """Compute `out` = `matrix` × `dense`.

    Outputs are processed in groups of four. Each remaining output is processed two entries at a time.
    """
    disable_loop_unrolling()
    grouped_output_count = dense.shape[1] & -4
    for row_index in range(len(out)):
        start, stop = matrix.row_offsets[row_index], matrix.row_offsets[row_index + 1]
        for output in range(0, grouped_output_count, 4):
            sum0 = sum1 = sum2 = sum3 = _broadcast(0)
            for entry in range(start, stop):
                sum0 = _add_entry(sum0, matrix, entry, dense, output)
                sum1 = _add_entry(sum1, matrix, entry, dense, output + 1)
                sum2 = _add_entry(sum2, matrix, entry, dense, output + 2)
                sum3 = _add_entry(sum3, matrix, entry, dense, output + 3)
            for offset, total in enumerate((sum0, sum1, sum2, sum3)):
                store(out, (row_index, output + offset, 0), total)
        for output in range(grouped_output_count, dense.shape[1]):
            sum0 = sum1 = _broadcast(0)
            for entry in range(start + 1, stop, 2):
                sum0 = _add_entry(sum0, matrix, entry - 1, dense, output)
                sum1 = _add_entry(sum1, matrix, entry, dense, output)
            if (stop - start) & 1:
                sum0 = _add_entry(sum0, matrix, stop - 1, dense, output)
            store(out, (row_index, output, 0), sum0 + sum1)


@inline
def _add_entry(
    total: LaneVector, matrix: SparseRows, entry: int, dense: Array3D[np.float32], output: int
) -> LaneVector:
    """Return `total + matrix.weights[entry] * dense[matrix.columns[entry], output]`."""
    index = np.uint64(entry)
    result: LaneVector = add_product(
        total, _broadcast(matrix.weights[index]), _load(dense, (matrix.columns[index], output, 0))
    )
    return result


@kernel
def add_transposed_product(
    matrix: SparseRows, dense: Array3D[np.float32], out: OutArray3D[np.float32]
) -> None:
    """Compute `out` += `matrix`ᵀ × `dense`."""
    disable_loop_unrolling()
    for row_index in range(len(dense)):
        first_output = _load(dense, (row_index, 0, 0))
        for entry in range(matrix.row_offsets[row_index], matrix.row_offsets[row_index + 1]):
            column = matrix.columns[np.uint64(entry)]
            weight = _broadcast(matrix.weights[np.uint64(entry)])
            store(out, (column, 0, 0), add_product(_load(out, (column, 0, 0)), weight, first_output))
            for output in range(1, dense.shape[1]):
                index = column, output, 0
                store(
                    out, index, add_product(_load(out, index), weight, _load(dense, (row_index, output, 0)))
                )


@inline
def _compute_exp(x: LaneVector) -> LaneVector:
    """Approximate exp(max(x, −24)) for x ≤ 0, by squaring the Taylor series of exp(x / 32) five times."""
    x = select_max(x, -24.0) * (1 / 32)
    y: LaneVector = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(5):
        y = y * y
    return y


@kernel
def apply_step(
    scores: OutArray3D[np.float32],
    score_direction: Array3D[np.float32],
    step_sizes: Vector[np.float32],
    target: Vector[np.float32],
    weights: Matrix[np.float32],
    is_regression: bool,
    probabilities: OutArray3D[np.float32],
    score_gradients: OutArray3D[np.float32],
) -> None:
    """Add `step_sizes` × `score_direction` to `scores`, and write the loss gradient to `score_gradients`.

    The gradient is weight × (score − target) for regression. For classification it is weight × (p − y),
    where y is the one-hot target and p is the softmax of the scores, which is written to `probabilities`. A
    single output is the log-odds against a reference class with score 0.
    """
    disable_loop_unrolling()
    output_count = scores.shape[1]
    for i in range(len(scores)):
        weight = _load(weights, (i, 0))
        max_score = _broadcast(0 if output_count == 1 else -np.inf)
        for output in range(output_count):
            score = add_product(
                _load(scores, (i, output, 0)), _load(step_sizes, 0), _load(score_direction, (i, output, 0))
            )
            store(scores, (i, output, 0), score)
            max_score = select_max(score, max_score)
        if is_regression:
            store(score_gradients, (i, 0, 0), weight * (_load(scores, (i, 0, 0)) - target[i]))
            continue
        total = _compute_exp(0.0 - max_score) if output_count == 1 else _broadcast(0)
        for output in range(output_count):
            exponential = _compute_exp(_load(scores, (i, output, 0)) - max_score)
            store(probabilities, (i, output, 0), exponential)
            total = total + exponential
        inverse_total = 1.0 / total
        for output in range(output_count):
            probability = _load(probabilities, (i, output, 0)) * inverse_total
            store(probabilities, (i, output, 0), probability)
            indicator = np.float32(target[i] == output + (output_count == 1))
            store(score_gradients, (i, output, 0), weight * (probability - indicator))


@kernel
def compute_curvature(
    score_direction: Array3D[np.float32],
    probabilities: Array3D[np.float32],
    weights: Matrix[np.float32],
    is_regression: bool,
    out: OutMatrix[np.float32],
) -> None:
    """Write the curvature of the loss along v = `score_direction` to `out[0]`, and max |v| to `out[1]`.

    Each row adds weight × v² for regression, or weight × (Σ p v² − (Σ p v)²) for classification.
    """
    disable_loop_unrolling()
    curvature = max_change = _broadcast(0)
    for i in range(len(score_direction)):
        mean = mean_square = _broadcast(0)
        for output in range(score_direction.shape[1]):
            change = _load(score_direction, (i, output, 0))
            weighted_change = change if is_regression else change * _load(probabilities, (i, output, 0))
            mean = mean + weighted_change
            mean_square = add_product(mean_square, weighted_change, change)
            max_change = select_max(abs(change), max_change)
        curvature = add_product(
            curvature, _load(weights, (i, 0)), mean_square if is_regression else mean_square - mean * mean
        )
    store(out, (0, 0), curvature)
    store(out, (1, 0), max_change)


@kernel
def sum_variances(
    probabilities: Array3D[np.float32], weights: Matrix[np.float32], out: OutMatrix[np.float32]
) -> None:
    """Add weight × p × (1 − p) of each row to `out`, which has the shape (outputs, folds)."""
    disable_loop_unrolling()
    for i in range(len(probabilities)):
        for output in range(len(out)):
            probability = _load(probabilities, (i, output, 0))
            variance = probability - probability * probability
            store(out, (output, 0), _load(out, (output, 0)) + _load(weights, (i, 0)) * variance)


@kernel
def compute_fold_dots(
    left: Array3D[np.float32], right: Array3D[np.float32], out: OutVector[np.float32]
) -> None:
    """Write the dot product of `left` and `right` in each fold to `out`."""
    disable_loop_unrolling()
    total = _broadcast(0)
    for i in range(len(left)):
        for output in range(left.shape[1]):
            total = total + _load(left, (i, output, 0)) * _load(right, (i, output, 0))
    store(out, 0, total)
