"""Ridge or multinomial logistic regression on a basis, for all folds at once, by conjugate gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from voisin.additive.basis import Basis
from voisin.additive.design import DesignMatrix, SparseRows
from voisin.additive.kernels import (
    FOLD_LANE_COUNT,
    add_transposed_product,
    apply_step,
    compute_curvature,
    compute_fold_dots,
    multiply_sparse,
    sum_variances,
)
from voisin.additive.model import count_outputs
from voisin.base.threads import Threads, check_cancelled, make_slices
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Array3D, Matrix, TargetVector, Vector, make_read_only
from voisin.jit.lanes import allocate_aligned, allocate_aligned_zeros

# The limit on the change of a row's log-odds in one step. The quadratic model is unreliable beyond it.
_MAX_SCORE_CHANGE = 4.0
# The minimum number of entries × outputs in a batch.
_MIN_BATCH_COST = 1 << 18
# A batch needs about this many rows to amortize its table of gradient sums.
_ROWS_PER_BATCH = 1 << 13
_MAX_BATCH_COUNT = 16
_INTERCEPT_VARIANCE = 100.0


@dataclass(frozen=True, eq=False)
class AdditiveTrainingData:
    """The training rows and their folds. `weights` has mean 1, and a regression target is standardized."""

    encoded_rows: EncodedRows
    target: TargetVector
    weights: Vector[np.float64]
    folds: Vector[np.int32]
    class_count: int
    """The number of classes, or 0 for regression."""

    @property
    def output_count(self) -> int:
        return count_outputs(self.class_count)

    @cached_property
    def fold_weights(self) -> Matrix[np.float32]:
        """The weight of each row in the model of each fold, which is 0 in the fold that holds the row out."""
        training_mask: Matrix[np.bool_] = self.folds[:, None] != np.arange(FOLD_LANE_COUNT)
        return (self.weights[:, None] * training_mask).astype(np.float32)

    def select_held_out(self, fold_values: Array3D[np.float32]) -> Matrix[np.float64]:
        """Select from `fold_values`, for each row, the outputs of the fold that holds the row out."""
        return fold_values[np.arange(len(fold_values)), :, self.folds].astype(np.float64)


class Solver:
    """A preconditioned nonlinear conjugate gradient solver, with a Gaussian prior on the coefficients.

    `coefficients` has the shape (coefficients, outputs, folds). The first coefficient is the intercept, and
    the others belong to the functions of `bases`, in order.
    """

    def __init__(
        self,
        training_data: AdditiveTrainingData,
        design: DesignMatrix,
        bases: Sequence[Basis],
        initial_coefficients: Array3D[np.float32],
        jobs: int,
    ) -> None:
        self.training_data = training_data
        self.design = design
        self.bases = bases
        self._threads = Threads(jobs)
        self.matrix = design.build_sparse_rows(training_data.encoded_rows)
        self._basis_matrix = _build_block_diagonal(bases)
        self._slot_batches = _split_slots(
            self._basis_matrix, design.term_offsets, training_data.output_count, jobs
        )
        mean_squares = np.concatenate([[1.0], *(basis.mean_squares for basis in bases)])
        self.mean_squares = mean_squares.astype(np.float32)
        row_count = len(training_data.target)
        output_count = training_data.output_count
        self._batches = _split_into_batches(row_count, int(design.entry_offsets[-1]) * output_count)
        buffers = allocate_aligned_zeros((3, row_count, output_count, FOLD_LANE_COUNT), np.float32)
        self.probabilities: Array3D[np.float32] = buffers[0]
        self._score_direction: Array3D[np.float32] = buffers[1]
        self._score_gradients: Array3D[np.float32] = buffers[2]
        self._target = training_data.target.astype(np.float32)
        self.set_coefficients(initial_coefficients)

    def set_coefficients(self, coefficients: Array3D[np.float32]) -> None:
        """Set the coefficients, padded with trailing zeros, and recompute the scores and the gradient."""
        self.coefficients = np.zeros((len(self.mean_squares), *coefficients.shape[1:]), np.float32)
        self.coefficients[: len(coefficients)] = coefficients
        self.scores = allocate_aligned_zeros(self._score_direction.shape, np.float32)
        self._evaluate_direction(self.coefficients)
        self._apply_step(np.ones(FOLD_LANE_COUNT, np.float32))

    def minimize_loss(self, variances: Matrix[np.float64], iteration_count: int) -> None:
        """Run `iteration_count` iterations on the penalized loss, with a Newton step along each direction.

        `variances` holds the prior variance for each coefficient after the intercept, and each fold.
        """
        precisions = np.vstack([np.full(FOLD_LANE_COUNT, 1 / _INTERCEPT_VARIANCE), 1 / variances])
        penalties = precisions.astype(np.float32)[:, None].repeat(self.training_data.output_count, axis=1)
        preconditioner = 1 / (self.estimate_hessian_diagonal() + penalties)
        # With many classes, a new array for each intermediate result would cost more than the arithmetic.
        buffers = np.zeros((5, *self.coefficients.shape), np.float32)
        direction, gradient, previous_gradient, scaled_gradient, product = buffers
        self.coefficients = self.coefficients.copy()
        previous_squared_norm = np.full(FOLD_LANE_COUNT, np.inf, np.float32)
        for _ in range(iteration_count):
            check_cancelled()
            np.multiply(penalties, self.coefficients, out=gradient)
            gradient += self._gradient
            np.multiply(gradient, preconditioner, out=scaled_gradient)
            squared_norm = _compute_fold_dots(gradient, scaled_gradient)
            # The Polak-Ribière formula.
            beta = (
                squared_norm - _compute_fold_dots(previous_gradient, scaled_gradient)
            ) / previous_squared_norm
            direction *= self._tile_folds(np.maximum(beta, 0))
            direction -= scaled_gradient
            curvature, max_change = self._evaluate_direction(direction)
            np.multiply(direction, penalties, out=product)
            penalized_curvature = curvature + _compute_fold_dots(product, direction) + 1e-20
            step_sizes = -_compute_fold_dots(gradient, direction) / penalized_curvature
            if self.training_data.class_count:
                step_sizes = step_sizes / np.maximum(1, np.abs(step_sizes) * max_change / _MAX_SCORE_CHANGE)
            self.coefficients += np.multiply(direction, self._tile_folds(step_sizes), out=product)
            self._apply_step(step_sizes)
            previous_gradient, gradient = gradient, previous_gradient
            previous_squared_norm = squared_norm + 1e-20

    def _tile_folds(self, fold_values: Vector[np.floating]) -> Matrix[np.floating]:
        """Repeat `fold_values` for each output. NumPy is slow to broadcast along a short last axis."""
        return fold_values[None].repeat(self.training_data.output_count, axis=0)

    def estimate_hessian_diagonal(self) -> Array3D[np.float32]:
        """Approximate the second derivative of the loss with respect to each coefficient."""
        weights = self.training_data.fold_weights
        if self.training_data.class_count:
            curvatures = np.zeros(self.probabilities.shape[1:], np.float32)
            sum_variances(self.probabilities, weights, curvatures)
        else:
            curvatures = weights.sum(axis=0)
        diagonal: Array3D[np.float32] = self.mean_squares[:, None, None] * (curvatures + 1e-3)
        return diagonal

    def compute_held_out_losses(self) -> Vector[np.float64]:
        """Compute the squared error or the log loss of each row, in the fold that holds the row out."""
        training_data = self.training_data
        target = training_data.target
        if not training_data.class_count:
            residuals: Vector[np.float64] = training_data.select_held_out(self.scores)[:, 0] - target
            return residuals**2
        row_indices = np.arange(len(target))
        likelihoods: Vector[np.float64]
        if training_data.output_count > 1:
            likelihoods = self.probabilities[row_indices, target, training_data.folds].astype(np.float64)
        else:
            probabilities = self.probabilities[row_indices, 0, training_data.folds].astype(np.float64)
            likelihoods = np.where(target, probabilities, 1 - probabilities)
        return -np.log(likelihoods + 1e-4)

    def compute_term_values(self, coefficients: Array3D[np.float32]) -> Array3D[np.float32]:
        """Convert `coefficients` to the concatenated lookup tables of the terms, without the intercept."""
        shape = self.design.term_offsets[-1], *coefficients.shape[1:]
        values: Array3D[np.float32] = allocate_aligned(shape, np.float32)

        def multiply_batch(batch: slice) -> None:
            multiply_sparse(_slice_rows(self._basis_matrix, batch), coefficients[1:], values[batch])

        self._threads.run(multiply_batch, self._slot_batches)
        return values

    def _evaluate_direction(
        self, direction: Array3D[np.float32]
    ) -> tuple[Vector[np.float32], Vector[np.float32]]:
        """Store the change of the scores per unit step along `direction` in `_score_direction`.

        Return, for each fold, the curvature of the loss along `direction` and the largest absolute change.
        """
        training_data = self.training_data
        values = self.compute_term_values(direction)
        # The weights of every row sum to 1 in the first term's table, so the intercept can be added there.
        values[: self.design.term_offsets[1]] += direction[0]

        def evaluate_batch(batch: slice) -> Matrix[np.float32]:
            multiply_sparse(_slice_rows(self.matrix, batch), values, self._score_direction[batch])
            result = np.empty((2, FOLD_LANE_COUNT), np.float32)
            compute_curvature(
                self._score_direction[batch],
                self.probabilities[batch],
                training_data.fold_weights[batch],
                not training_data.class_count,
                result,
            )
            return result

        batch_results = np.array(list(self._threads.map(evaluate_batch, self._batches)))
        return batch_results[:, 0].sum(axis=0), batch_results[:, 1].max(axis=0)

    def _apply_step(self, step_sizes: Vector[np.floating]) -> None:
        """Move the scores by `step_sizes` along the last evaluated direction, and recompute the gradient."""
        training_data = self.training_data
        table_shape = self.design.term_offsets[-1], training_data.output_count, FOLD_LANE_COUNT

        def update_batch(batch: slice) -> Array3D[np.float32]:
            apply_step(
                self.scores[batch],
                self._score_direction[batch],
                step_sizes,
                self._target[batch],
                training_data.fold_weights[batch],
                not training_data.class_count,
                self.probabilities[batch],
                self._score_gradients[batch],
            )
            batch_gradients: Array3D[np.float32] = allocate_aligned_zeros(table_shape, np.float32)
            add_transposed_product(
                _slice_rows(self.matrix, batch), self._score_gradients[batch], batch_gradients
            )
            return batch_gradients

        slot_gradients, *other_gradients = self._threads.map(update_batch, self._batches)
        self._gradient = np.zeros_like(self.coefficients)

        def project_batch(batch: slice) -> None:
            for batch_gradients in other_gradients:
                slot_gradients[batch] += batch_gradients[batch]
            basis_rows = _slice_rows(self._basis_matrix, batch)
            add_transposed_product(basis_rows, slot_gradients[batch], self._gradient[1:])

        self._threads.run(project_batch, self._slot_batches)
        self._gradient[0] = slot_gradients[: self.design.term_offsets[1]].sum(axis=0)


def _slice_rows(matrix: SparseRows, batch: slice) -> SparseRows:
    """Return a view of the rows `batch` of `matrix`."""
    return matrix._replace(row_offsets=matrix.row_offsets[batch.start : batch.stop + 1])


def _split_slots(
    basis_matrix: SparseRows, term_offsets: Vector[np.int64], output_count: int, jobs: int
) -> list[slice]:
    """Split the slots into at most `jobs` batches of whole terms, so that no two share a coefficient."""
    cumulative_costs = basis_matrix.row_offsets[term_offsets] * output_count
    batch_count = int(np.clip(cumulative_costs[-1] // _MIN_BATCH_COST, 1, jobs))
    term_indices = cumulative_costs.searchsorted(np.linspace(0, cumulative_costs[-1], batch_count + 1))
    return [slice(start, stop) for start, stop in pairwise(np.unique(term_offsets[term_indices]))]


def _split_into_batches(row_count: int, cost_per_row: int) -> list[slice]:
    """Split the rows into batches independently of the thread count, so that sums are reproducible."""
    limit_by_cost = np.clip(row_count * cost_per_row // _MIN_BATCH_COST // 2 * 2, 1, _MAX_BATCH_COUNT)
    limit_by_rows = 2 + row_count // _ROWS_PER_BATCH // 2 * 2
    batch_count = int(min(limit_by_cost, limit_by_rows))
    return make_slices(row_count, -(-row_count // batch_count))


def _compute_fold_dots(left: Array3D[np.float32], right: Array3D[np.float32]) -> Vector[np.float32]:
    """Compute the dot product of `left` and `right` separately for each fold."""
    products = np.empty(FOLD_LANE_COUNT, np.float32)
    compute_fold_dots(left, right, products)
    return products


def _build_block_diagonal(bases: Sequence[Basis]) -> SparseRows:
    """Build the block-diagonal matrix that maps the coefficients of `bases` to the values of the slots."""
    row_lengths = [np.zeros(1, np.int64)]
    columns = []
    weights = []
    start = 0
    for basis in bases:
        function_count = len(basis.mean_squares)
        block_columns = np.arange(start, start + function_count, dtype=np.int32)
        start += function_count
        if basis.functions is None:
            row_lengths.append(np.ones(function_count, np.int64))
            columns.append(block_columns)
            weights.append(np.ones(function_count))
        else:
            slot_count = len(basis.functions)
            row_lengths.append(np.full(slot_count, function_count))
            columns.append(np.tile(block_columns, slot_count))
            weights.append(basis.functions.ravel())
    row_offsets = np.concatenate(row_lengths).cumsum()
    return make_read_only(
        SparseRows, row_offsets, np.concatenate(columns), np.concatenate(weights, dtype=np.float32)
    )
