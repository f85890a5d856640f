"""The fit of the additive model: first the main effects, then interactions that lower the held-out loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voisin.additive.basis import (
    Basis,
    build_nominal_axis,
    build_numeric_axis,
    compute_axis_basis,
    compute_interaction_basis,
)
from voisin.additive.design import Axis, DesignMatrix
from voisin.additive.kernels import FOLD_LANE_COUNT
from voisin.additive.model import AdditiveModel
from voisin.additive.pairs import rank_pairs
from voisin.additive.penalties import compute_held_out_loss, estimate_dispersion, fit_variances
from voisin.additive.solver import AdditiveTrainingData, Solver
from voisin.jit.arrays import Array3D, Matrix, Vector

_MAX_LEVELS = 1000
# The limit on levels × outputs, summed over all columns.
_MAX_LEVEL_VALUES = 1 << 19
_MAX_PAIRED_COLUMNS = 40
_PAIR_ROUND_COUNT = 2
_MAX_PAIRS_PER_ROUND = 16
# The limit on the entries × outputs that the pairs of one round add to a pass over the rows.
_MAX_PAIR_COST = 1 << 23
# The initial prior variance of the new pairs, as a fraction of the variance of the existing terms.
_PAIR_VARIANCE_FRACTION = 0.1


class AdditiveFit(NamedTuple):
    """The result of `fit_additive`."""

    model: AdditiveModel
    """The mean of the per-fold models."""
    held_out_scores: Matrix[np.float64]
    """The out-of-fold score of each row and output, including the intercept."""
    per_fold_model: AdditiveModel
    """All per-fold models as one model, with an output for each combination of output and fold."""


def fit_additive(
    training_data: AdditiveTrainingData, columns: Sequence[tuple[int, bool]], jobs: int
) -> AdditiveFit | None:
    """Fit an additive model on `columns`, which are pairs of `Axis.column` and `Axis.is_nominal`.

    Return None if all of these columns are constant.
    """
    max_knots = int(np.clip(1.2 * len(training_data.target) ** 0.5, 8, 64))
    level_budget = _MAX_LEVEL_VALUES // (training_data.output_count * len(columns) + 1)
    max_levels = int(np.clip(level_budget, 8, _MAX_LEVELS))
    design, bases = _build_main_effects(training_data, columns, max_knots, max_levels)
    if not bases:
        return None
    solver = Solver(training_data, design, bases, _compute_initial_intercepts(training_data), jobs)
    initial_variance = (1 if training_data.class_count else 10) / solver.mean_squares[1:].sum()
    variances = np.full((len(solver.mean_squares) - 1, FOLD_LANE_COUNT), initial_variance)
    variances = fit_variances(solver, variances, is_first_fit=True)
    return _average_folds(_add_interactions(solver, variances, jobs))


def _add_interactions(solver: Solver, variances: Matrix[np.float64], jobs: int) -> Solver:
    """Add rounds of interaction terms while they lower the held-out loss, and return the best solver."""
    training_data = solver.training_data
    main_axes = solver.design.axes
    row_count = len(training_data.target)
    term_ranking = np.argsort(-_estimate_term_variances(solver), kind="stable")
    candidate_axes = [main_axes[index] for index in np.sort(term_ranking[:_MAX_PAIRED_COLUMNS])]
    columns = [(axis.column, axis.is_nominal) for axis in candidate_axes]
    max_knots = int(np.clip(0.8 * row_count ** (1 / 3), 4, 16))
    coarse_design, coarse_bases = _build_main_effects(training_data, columns, max_knots, 2 * max_knots)
    if len(coarse_bases) < 2:
        return solver

    max_pairs = min(_MAX_PAIRS_PER_ROUND, _MAX_PAIR_COST // (4 * row_count * training_data.output_count))
    selected_pairs = set[tuple[int, int]]()
    for _ in range(_PAIR_ROUND_COUNT):
        ranked_pairs = rank_pairs(solver, coarse_design, coarse_bases, jobs)
        new_pairs = [pair for pair in ranked_pairs if pair not in selected_pairs][:max_pairs]
        if not new_pairs:
            break
        new_terms = [(len(main_axes) + i, len(main_axes) + j) for i, j in new_pairs]
        new_bases = [compute_interaction_basis(coarse_bases[i], coarse_bases[j]) for i, j in new_pairs]
        design = DesignMatrix([*main_axes, *coarse_design.axes], [*solver.design.terms, *new_terms])
        candidate = Solver(training_data, design, [*solver.bases, *new_bases], solver.coefficients, jobs)

        new_mean_squares = candidate.mean_squares[len(solver.mean_squares) :]
        pair_variance = _PAIR_VARIANCE_FRACTION * _estimate_term_variances(solver).sum()
        initial_variance = pair_variance / estimate_dispersion(solver) / new_mean_squares.sum() + 1e-12
        new_variances = np.full((len(new_mean_squares), FOLD_LANE_COUNT), initial_variance)
        variances = fit_variances(candidate, np.vstack([variances, new_variances]), is_first_fit=False)
        if not compute_held_out_loss(candidate) < compute_held_out_loss(solver):
            break
        solver = candidate
        selected_pairs.update(new_pairs)
    return solver


def _build_main_effects(
    training_data: AdditiveTrainingData, columns: Sequence[tuple[int, bool]], max_knots: int, max_levels: int
) -> tuple[DesignMatrix, list[Basis]]:
    """Build a single-axis term and its basis for each of `columns` that is not constant."""
    encoded_rows = training_data.encoded_rows
    missing_mask = encoded_rows.missing_mask
    axes = list[Axis]()
    for column_index, is_nominal in columns:
        if is_nominal:
            axes.append(build_nominal_axis(column_index, encoded_rows.codes[:, column_index], max_levels))
            continue
        present_rows = slice(None) if missing_mask is None else ~missing_mask[:, column_index]
        values = encoded_rows.numbers[present_rows, column_index]
        if len(values):
            axes.append(build_numeric_axis(column_index, np.sort(values), max_knots))

    design = DesignMatrix(axes, [(index,) for index in range(len(axes))])
    row_weights = training_data.weights / len(encoded_rows)
    slot_weights = design.sum_slot_weights(design.build_sparse_rows(encoded_rows), row_weights)
    varying_axes = []
    bases = []
    for axis, axis_weights in zip(axes, np.split(slot_weights, design.term_offsets[1:-1]), strict=False):
        basis = compute_axis_basis(axis, axis_weights)
        if len(basis.mean_squares):
            varying_axes.append(axis)
            bases.append(basis)
    return DesignMatrix(varying_axes, design.terms[: len(bases)]), bases


def _compute_initial_intercepts(training_data: AdditiveTrainingData) -> Array3D[np.float32]:
    """Return the intercepts that predict the smoothed class priors, or 0 for regression."""
    intercepts = np.zeros((1, training_data.output_count, FOLD_LANE_COUNT), np.float32)
    if training_data.class_count:
        class_totals = np.bincount(training_data.target, training_data.weights, training_data.class_count)
        log_totals = np.log(class_totals + 0.5)
        if training_data.output_count == 1:
            intercepts[0] = log_totals[1] - log_totals[0]
        else:
            intercepts[0] = (log_totals - log_totals.mean())[:, None]
    return intercepts


def _estimate_term_variances(solver: Solver) -> Vector[np.float64]:
    """Estimate the variance of each term over the training rows, from its coefficients."""
    function_variances = np.square(solver.coefficients[1:]).mean(axis=(1, 2)) * solver.mean_squares[1:]
    basis_offsets = np.cumsum([0, *(len(basis.mean_squares) for basis in solver.bases)])
    return np.add.reduceat(function_variances, basis_offsets[:-1])


def _average_folds(solver: Solver) -> AdditiveFit:
    """Average the per-fold models, center each term on the training rows, and drop unused axes."""
    design = solver.design
    training_data = solver.training_data
    fold_values = solver.compute_term_values(solver.coefficients).astype(np.float64)
    fold_intercepts = solver.coefficients[0].astype(np.float64)
    values = fold_values.mean(axis=2)
    slot_weights = design.sum_slot_weights(solver.matrix, training_data.weights / len(training_data.weights))
    term_means = np.add.reduceat(values * slot_weights[:, None], design.term_offsets[:-1])
    values -= np.repeat(term_means, np.diff(design.term_offsets), axis=0)
    # An unseen level, or a missing value in a column that had none in training, gets the mean effect of 0.
    last_slots = design.term_offsets[1:][[len(term) == 1 for term in design.terms]] - 1
    values[last_slots[slot_weights[last_slots] == 0]] = 0

    used_indices = sorted({index for term in design.terms for index in term})
    axes = [design.axes[index] for index in used_indices]
    terms = [tuple(map(used_indices.index, term)) for term in design.terms]
    design = DesignMatrix(axes, terms)
    return AdditiveFit(
        model=AdditiveModel(design, values, fold_intercepts.mean(axis=1) + term_means.sum(axis=0)),
        held_out_scores=training_data.select_held_out(solver.scores),
        per_fold_model=AdditiveModel(
            design, fold_values.reshape(len(fold_values), -1), fold_intercepts.ravel()
        ),
    )
