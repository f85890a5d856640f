"""The knots of each axis, and the basis functions of each term.

The prior of a shape function is a Gaussian process: the sum of a random walk over the knot ranks, a linear
trend, and independent noise at each knot. The basis consists of the principal components of that prior under
the distribution of the training rows, so the functions are uncorrelated both in the prior and over the rows.
The basis functions of an interaction term are products of those of its two axes.
"""

from typing import NamedTuple

import numpy as np

from voisin.additive.design import Axis
from voisin.jit.arrays import Matrix, Vector

# Prior variances, relative to a variance of 1 for the random walk from the first knot to the last.
_LINEAR_VARIANCE = 0.05
_NOISE_VARIANCE = 0.003
_MISSING_VARIANCE = 0.3
_LEVEL_VARIANCE = 0.3
# The maximum distance from an end knot to the interior knots, as a multiple of their range.
_END_KNOT_MARGIN = 1.0
# A nominal axis with more slots than this uses the indicator basis.
_MAX_DENSE_SLOTS = 48
_MAX_INTERACTION_FUNCTIONS = 64


class Basis(NamedTuple):
    """The basis functions of one term."""

    functions: Matrix[np.float64] | None
    """One row per slot and one column per function, scaled by the prior. None is one indicator per slot."""
    mean_squares: Vector[np.float64]
    """The mean square of each function over the training rows."""


def build_numeric_axis(column_index: int, sorted_values: Vector[np.float64], max_knots: int) -> Axis:
    """Build an axis with at most `max_knots` knots, at quantiles of the non-missing `sorted_values`.

    Each distinct value is weighted by the square root of its frequency.
    """
    first_indices = np.flatnonzero(np.diff(sorted_values, prepend=-np.inf))
    knots = sorted_values[first_indices]
    if len(knots) > max_knots:
        weights = np.sqrt(np.diff(first_indices, append=len(sorted_values)))
        ranks = weights.cumsum() - weights / 2
        knots = knots[np.unique(ranks.searchsorted(np.linspace(ranks[0], ranks[-1], max_knots)))]
    if len(knots) > 4:
        margin = _END_KNOT_MARGIN * (knots[-2] - knots[1])
        knots = knots.clip(knots[1] - margin, knots[-2] + margin)
    return Axis(column_index, False, knots)


def build_nominal_axis(column_index: int, codes: Vector[np.int32], max_levels: int) -> Axis:
    """Build an axis with a slot for each of the `max_levels` most frequent levels that occur repeatedly."""
    levels, row_counts = np.unique(codes, return_counts=True)
    level_count = max(1, min(max_levels, np.count_nonzero(row_counts > 1)))
    selected_indices = np.argsort(-row_counts, kind="stable")[:level_count]
    return Axis(column_index, True, np.sort(levels[selected_indices]).astype(np.float64))


def compute_axis_basis(axis: Axis, slot_weights: Vector[np.float64]) -> Basis:
    """Compute the principal components of the prior. `slot_weights` is the fraction of rows in each slot."""
    if axis.is_nominal and axis.slot_count > _MAX_DENSE_SLOTS:
        return Basis(None, slot_weights)
    if axis.is_nominal:
        covariance = _LEVEL_VARIANCE * np.eye(axis.slot_count)
    else:
        covariance = _compute_numeric_prior(axis.knots, slot_weights[:-1])
    means = covariance @ slot_weights
    centered = covariance - means - means[:, None] + means @ slot_weights
    sqrt_weights = np.sqrt(slot_weights)
    eigenvalues, eigenvectors = np.linalg.eigh(centered * sqrt_weights * sqrt_weights[:, None])
    components = np.flatnonzero(eigenvalues > 1e-9)[::-1]
    functions = (centered * sqrt_weights) @ (eigenvectors[:, components] / np.sqrt(eigenvalues[components]))
    functions[slot_weights == 0] = 0
    return Basis(functions, eigenvalues[components])


def compute_interaction_basis(first: Basis, second: Basis) -> Basis:
    """Compute the products of the functions of `first` and `second` that have the largest mean squares."""
    assert first.functions is not None and second.functions is not None
    mean_squares = np.outer(first.mean_squares, second.mean_squares).ravel()
    selected_indices = np.argsort(-mean_squares, kind="stable")[:_MAX_INTERACTION_FUNCTIONS]
    first_indices, second_indices = np.divmod(selected_indices, len(second.mean_squares))
    products = first.functions[:, None, first_indices] * second.functions[:, second_indices]
    return Basis(products.reshape(-1, len(selected_indices)), mean_squares[selected_indices])


def _compute_numeric_prior(knots: Vector[np.float64], knot_weights: Vector[np.float64]) -> Matrix[np.float64]:
    """Compute the prior covariance of a shape function at `knots` and at the slot for missing values."""
    total_weight = knot_weights.sum()
    trend = (knots - knots[0]) / (knots[-1] - knots[0] or 1)
    trend = trend - trend @ knot_weights / total_weight
    trend = trend / max(np.sqrt(trend**2 @ knot_weights / total_weight), 0.1)

    # The covariance of a random walk is −|s − t| / 2, up to terms that centering removes.
    ranks = np.linspace(0, 1, len(knots))
    walk_covariance = -np.abs(ranks - ranks[:, None]) / 2
    means = walk_covariance @ knot_weights / total_weight
    walk_covariance += means @ knot_weights / total_weight - means - means[:, None]

    covariance = np.zeros((len(knots) + 1, len(knots) + 1))
    covariance[:-1, :-1] = (
        walk_covariance + _LINEAR_VARIANCE * np.outer(trend, trend) + _NOISE_VARIANCE * np.eye(len(knots))
    )
    covariance[-1, -1] = _MISSING_VARIANCE
    return covariance
