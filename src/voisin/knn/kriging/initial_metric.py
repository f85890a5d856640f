"""The metric from which training starts, and the columns whose parameters it may change."""

from typing import NamedTuple

import numpy as np

from voisin.additive.basis import build_numeric_axis
from voisin.additive.model import AdditiveModel
from voisin.jit.arrays import Vector
from voisin.knn.adjusting.held_out import HeldOutFit
from voisin.knn.association import compute_association_scores, compute_prior_weights
from voisin.knn.model import KNNModel
from voisin.model_selection.sampler import Sampler
from voisin.search.learned_metric import LearnedMetric
from voisin.search.warps import PIECE_COUNT

# The metric has at most as many columns as there are rows, within these limits.
_MIN_COLUMN_LIMIT = 128
_MAX_COLUMN_LIMIT = 1000
# With more numeric columns, the matrix would have too many parameters to learn.
_MAX_MATRIX_COLUMNS = 40
_PRIOR_EXPONENT = 1.3
_MAX_ASSOCIATION_ROWS = 4096
_MAX_INTERACTION_ROWS = 256
# The association score of the columns of an interaction term that is the strongest of all terms.
_MAX_INTERACTION_SCORE = 8.0


class InitialMetric(NamedTuple):
    """A metric whose columns have spreads of about 1. Its columns are in the order of the sampler's."""

    metric: LearnedMetric
    """Its `nominal_weights` are the squares of the distances between levels, even if not `is_squared`."""
    is_trainable: Vector[np.bool_]
    """The mask of the numeric, then the nominal columns whose parameters are trained."""
    is_squared: bool = True
    unit: float = 1.0
    """For a fixed metric, the factor by which the model's distance was divided."""


def create_trainable_metric(model: KNNModel, sampler: Sampler, held_out: HeldOutFit) -> InitialMetric:
    """Weight the columns by their association with the target, and warp the numbers halfway to their ranks.

    Columns with a weight in `model.settings` keep that weight.
    """
    fixed_weights = model.settings.feature_weights or {}
    scores = compute_association_scores(sampler, sampler.draw_rows(_MAX_ASSOCIATION_ROWS))
    if held_out.additive_fit is not None:
        scores = np.maximum(scores, _compute_interaction_scores(held_out.additive_fit.model, sampler))
    weights = compute_prior_weights(scores) ** _PRIOR_EXPONENT
    weights /= weights.mean()
    is_fixed = np.array([name in fixed_weights for name in sampler.column_names])
    weights[is_fixed] = [fixed_weights[name] for name in sampler.column_names if name in fixed_weights]
    row_indices = held_out.sample_indices
    column_limit = np.clip(len(row_indices), _MIN_COLUMN_LIMIT, _MAX_COLUMN_LIMIT)
    is_selected = np.zeros(len(weights), bool)
    is_selected[np.argsort(-weights, kind="stable")[:column_limit]] = True
    is_selected &= weights > 0
    is_numeric_selected, is_nominal_selected = np.split(is_selected, [len(sampler.numeric_indices)])
    numeric_columns = sampler.numeric_indices[is_numeric_selected]
    numeric_weights, nominal_weights = np.split(weights[is_selected], [len(numeric_columns)])

    knots = np.empty((len(numeric_columns), PIECE_COUNT + 1))
    increments = np.zeros((len(numeric_columns), PIECE_COUNT))
    sorted_columns = np.sort(sampler.encoded_rows.numbers[np.ix_(row_indices, numeric_columns)].T)
    for j, sorted_values in enumerate(sorted_columns):
        column_knots = np.unique(build_numeric_axis(j, sorted_values, PIECE_COUNT + 1).knots)
        knots[j] = column_knots[-1]
        knots[j, : len(column_knots)] = column_knots
        if len(column_knots) > 1:
            increments[j, : len(column_knots) - 1] = _compute_initial_increments(sorted_values, column_knots)
    metric = LearnedMetric(
        numeric_columns=numeric_columns.astype(np.int64),
        knots=knots,
        increments=increments * np.sqrt(numeric_weights)[:, None],
        matrix=np.eye(len(numeric_columns)) if 1 < len(numeric_columns) <= _MAX_MATRIX_COLUMNS else None,
        nominal_columns=sampler.nominal_indices[is_nominal_selected].astype(np.int64),
        nominal_weights=nominal_weights,
    )
    return InitialMetric(metric, ~is_fixed[is_selected])


def _compute_interaction_scores(additive: AdditiveModel, sampler: Sampler) -> Vector[np.float64]:
    """Score each column by its strongest interaction term, which a univariate test does not detect."""
    scores = dict.fromkeys(sampler.column_names, 0.0)
    if any(len(term) > 1 for term in additive.design.terms):
        rows = sampler.encoded_rows.take(sampler.draw_rows(_MAX_INTERACTION_ROWS))
        strengths = np.sqrt((additive.compute_effects(rows) ** 2).sum(axis=(0, 2)))
        term_scores = (_MAX_INTERACTION_SCORE * strengths / (strengths.max() or 1)).round(2)
        for columns, score in zip(additive.get_term_columns(sampler.encoder), term_scores, strict=True):
            for column in columns if len(columns) > 1 else ():
                scores[column.name] = max(scores[column.name], score)
    return np.array(list(scores.values()))


def _compute_initial_increments(
    sorted_values: Vector[np.float64], knots: Vector[np.float64]
) -> Vector[np.float64]:
    """Return the increments between `knots` of the mean of the standardized value and standardized rank."""
    knot_range = knots[-1] - knots[0]
    positions = (knots - knots[0]) / knot_range
    value_positions = (sorted_values.clip(knots[0], knots[-1]) - knots[0]) / knot_range
    ranks = sorted_values.searchsorted(knots) + sorted_values.searchsorted(knots, "right")
    rank_std = np.interp(value_positions, positions, ranks).std()
    increments: Vector[np.float64] = (
        np.diff(positions) / value_positions.std() + np.diff(ranks) / rank_std
    ) / 2
    return increments


def create_fixed_metric(model: KNNModel, sampler: Sampler) -> InitialMetric:
    """Express the distance of `model` as linear warps, which training does not change."""
    space = model.index.space
    moments = model.encoder.scaling_moments
    numeric_columns = sampler.numeric_indices
    factors = space.weights ** (1 / space.metric.power)
    numeric_spreads = (factors[: len(space.scales)] * space.scales * moments.std)[numeric_columns]
    nominal_spreads = factors[len(space.scales) :][sampler.nominal_indices]
    unit = max(numeric_spreads.max(initial=0), nominal_spreads.max(initial=0)) or 1.0
    # The one piece of a warp spans a standard deviation, and continues in both directions.
    knots = moments.mean[numeric_columns, None] + np.outer(
        moments.std[numeric_columns], np.arange(PIECE_COUNT + 1) > 0
    )
    metric = LearnedMetric(
        numeric_columns=numeric_columns.astype(np.int64),
        knots=knots,
        increments=np.outer(numeric_spreads / unit, np.arange(PIECE_COUNT) == 0),
        matrix=None,
        nominal_columns=sampler.nominal_indices.astype(np.int64),
        nominal_weights=(nominal_spreads / unit) ** 2,
    )
    return InitialMetric(
        metric, np.zeros(len(sampler.column_names), bool), space.metric.power == 2, float(unit)
    )
