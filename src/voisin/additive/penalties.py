"""The selection of prior variances: their ratios by marginal likelihood, their scale by held-out loss."""

import numpy as np

from voisin.additive.solver import Solver
from voisin.jit.arrays import Matrix

_SOLVER_ITERATION_COUNT = 5
_SCALE_FACTOR = 3.0
_MAX_SCALE_STEPS = 8
_EVIDENCE_UPDATE_COUNT = 2
# The degrees of freedom with which a term's variance is shrunk to the pooled variance of terms of its order.
_PRIOR_DEGREES_OF_FREEDOM = 3.0
_MIN_RELATIVE_IMPROVEMENT = 1e-3


def fit_variances(solver: Solver, variances: Matrix[np.float64], *, is_first_fit: bool) -> Matrix[np.float64]:
    """Optimize the prior variances, starting from `variances`, and leave `solver` fitted with the result.

    The ratios between the variances are estimated separately in each fold.
    """
    solver.minimize_loss(variances, _SOLVER_ITERATION_COUNT)
    if is_first_fit:
        variances = _search_variance_scale(solver, variances)
    for _ in range(_EVIDENCE_UPDATE_COUNT):
        variances = _apply_evidence_update(solver, variances)
        solver.minimize_loss(variances, _SOLVER_ITERATION_COUNT)
    return _search_variance_scale(solver, variances)


def compute_held_out_loss(solver: Solver) -> float:
    """Compute the weighted mean of the held-out losses of the rows."""
    return float(np.average(solver.compute_held_out_losses(), weights=solver.training_data.weights))


def estimate_dispersion(solver: Solver) -> float:
    """Return the unit of the prior variances: the noise variance for regression, or 1 for classification."""
    return 1.0 if solver.training_data.class_count else compute_held_out_loss(solver) + 1e-9


def _search_variance_scale(solver: Solver, variances: Matrix[np.float64]) -> Matrix[np.float64]:
    """Scale `variances` up while the held-out loss falls, or down if the first increase does not lower it."""
    best_loss = compute_held_out_loss(solver)
    has_improved = False
    for factor in (_SCALE_FACTOR, 1 / _SCALE_FACTOR):
        for _ in range(_MAX_SCALE_STEPS):
            previous_coefficients = solver.coefficients
            solver.minimize_loss(variances * factor, _SOLVER_ITERATION_COUNT)
            loss = compute_held_out_loss(solver)
            if not loss < best_loss * (1 - _MIN_RELATIVE_IMPROVEMENT):
                solver.set_coefficients(previous_coefficients)
                break
            best_loss = loss
            variances = variances * factor
            has_improved = True
        if has_improved:
            break
    return variances


def _apply_evidence_update(solver: Solver, variances: Matrix[np.float64]) -> Matrix[np.float64]:
    """Return MacKay's update of `variances`: each term's Σ coefficient² / effective degrees of freedom."""
    precision_ratios = solver.estimate_hessian_diagonal()[1:] * variances[:, None]
    degrees_of_freedom = (precision_ratios / (1 + precision_ratios)).sum(axis=1)
    squared_sums = np.square(solver.coefficients[1:], dtype=np.float64).sum(axis=1) / estimate_dispersion(
        solver
    )

    basis_sizes = [len(basis.mean_squares) for basis in solver.bases]
    basis_offsets = np.cumsum(basis_sizes) - basis_sizes
    squared_sums = np.add.reduceat(squared_sums, basis_offsets)
    degrees_of_freedom = np.add.reduceat(degrees_of_freedom, basis_offsets)

    interaction_mask = np.array([len(term) > 1 for term in solver.design.terms])
    pooled_variances = np.empty_like(squared_sums)
    for mask in (interaction_mask, ~interaction_mask):
        pooled_variances[mask] = squared_sums[mask].sum(axis=0) / (
            degrees_of_freedom[mask].sum(axis=0) + 1e-9
        )
    smoothed_sums = squared_sums + _PRIOR_DEGREES_OF_FREEDOM * pooled_variances
    term_variances: Matrix[np.float64] = smoothed_sums / (degrees_of_freedom + _PRIOR_DEGREES_OF_FREEDOM)
    return np.repeat(term_variances, basis_sizes, axis=0).clip(1e-12, 1e6)
