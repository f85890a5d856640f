"""Feature weights from neighborhood component analysis (NCA), optimized with Adam.

A weight is the product of a prior, from the column's univariate association score, and a learned factor that
is regularized toward 1. The regularization decreases with the row count. A global scale is learned jointly.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from voisin.base.threads import check_cancelled
from voisin.jit.arrays import Vector
from voisin.knn.adam import Adam
from voisin.knn.association import compute_prior_weights
from voisin.knn.tuning.nca_gradient import NCABatch, add_gradient
from voisin.model_selection.sampler import Sampler

_STEP_COUNT = 40
_AVERAGED_STEP_COUNT = 16
_BATCH_SIZE = 96
_LEARNING_RATE = 0.2
_L2_PENALTY = 6.0
# The L1 penalty on the weights suppresses large numbers of weak columns.
_L1_PENALTY = 0.5
_INITIAL_SCALE = 4.0
_MIN_ROWS = 1024
_MAX_ROWS = 4096
# This many elements fit in the cache of one core.
_MAX_ELEMENTS = 1 << 18
_MAX_COLUMNS = 1000
# The limit on the standard deviation of an unscaled column. Beyond it, the bandwidth would be out of range.
_MAX_STD = 1e45


class LearnedWeights(NamedTuple):
    """The result of NCA for one metric."""

    weights: dict[str, float]
    """The weight of every feature, by name. Learned weights have 3 significant digits."""
    bandwidth: float
    """The bandwidth of the softmax vote that was learned with `weights`."""


def sample_nca_rows(sampler: Sampler) -> Vector[np.intp]:
    """Draw the indices of the rows that NCA is fitted on."""
    return sampler.draw_rows(int(np.clip(_MAX_ELEMENTS // len(sampler.column_names), _MIN_ROWS, _MAX_ROWS)))


def learn_weights(
    sampler: Sampler,
    row_indices: Vector[np.intp],
    association_scores: Vector[np.float64],
    *,
    power: int,
    is_balanced: bool,
    fixed_weights: Mapping[str, float],
) -> LearnedWeights:
    """Learn feature weights on the rows `row_indices`, for the Minkowski distance with exponent `power`.

    The columns in `fixed_weights` keep those weights. If there are none, the weights are scaled to mean 1.
    """
    # NCA works on z-scores. These factors convert the model's weights to weights on z-scores.
    unit_factors = np.ones(len(sampler.column_names))
    if sampler.encoder.scale in (False, "range"):
        scaled_stds = sampler.encoder.scaling_moments.std * sampler.encoder.scales
        scaled_stds = scaled_stds[sampler.numeric_indices].clip(1 / _MAX_STD, _MAX_STD)
        unit_factors[: len(scaled_stds)] = scaled_stds**power
    is_fixed = np.array([name in fixed_weights for name in sampler.column_names])
    fixed_values = [fixed_weights[name] for name in sampler.column_names if name in fixed_weights]
    initial_weights = compute_prior_weights(association_scores)
    initial_weights[is_fixed] = fixed_values * unit_factors[is_fixed]
    column_indices = np.sort(np.argsort(-initial_weights, kind="stable")[:_MAX_COLUMNS])
    column_indices = column_indices[initial_weights[column_indices] > 0]

    nca_batch = _create_nca_batch(sampler, row_indices, column_indices, is_balanced)
    factors, scale = _optimize_factors(
        nca_batch, initial_weights[column_indices], ~is_fixed[column_indices], power
    )
    learned_weights = np.zeros(len(unit_factors))
    learned_weights[column_indices] = initial_weights[column_indices] * factors / unit_factors[column_indices]
    normalizer = 1.0 if is_fixed.any() else learned_weights.mean()
    weights = dict.fromkeys((column.name for column in sampler.encoder.schema.features), 0.0)
    for name, weight in zip(sampler.column_names, learned_weights, strict=True):
        weights[name] = float(f"{weight / normalizer:.3g}")
    return LearnedWeights({**weights, **fixed_weights}, 1 / (scale * normalizer))


def _create_nca_batch(
    sampler: Sampler, row_indices: Vector[np.intp], column_indices: Vector[np.intp], is_balanced: bool
) -> NCABatch:
    """Gather the selected rows and columns as float32, with a regression target scaled into [-1, 1]."""
    table = sampler.table
    columns = np.vstack(
        [sampler.compute_z_scores(row_indices).T, sampler.get_codes(row_indices).T], dtype=np.float32
    )
    targets = sampler.target[row_indices]
    if table.is_regression:
        targets = targets - np.median(targets)
        targets = targets / (np.abs(targets).max() or 1)
    importance_weights = sampler.compute_importance_weights(row_indices, balanced=is_balanced)
    row_weights = (importance_weights * len(row_indices)).astype(np.float32)
    groups = (
        np.arange(len(row_indices), dtype=np.int32) if table.groups is None else table.groups[row_indices]
    )
    return NCABatch(
        columns=np.ascontiguousarray(columns[column_indices]),
        numeric_count=int(np.count_nonzero(column_indices < len(sampler.numeric_indices))),
        targets=targets.astype(np.float32),
        is_regression=table.is_regression,
        groups=groups,
        neighbor_weights=row_weights,
        query_weights=row_weights,
    )


def _optimize_factors(
    nca_batch: NCABatch, initial_weights: Vector[np.float64], is_trainable: Vector[np.bool_], power: int
) -> tuple[Vector[np.float64], float]:
    """Return a factor for each of `initial_weights` and the global scale, averaged over the last Adam steps.

    The parameters are the logarithms of the factors, followed by the logarithm of the scale.
    """
    column_count, row_count = nca_batch.columns.shape
    parameters, mean_parameters = np.zeros((2, column_count + 1))
    optimizer = Adam(len(parameters), epsilon=1e-8)
    parameters[-1] = np.log(_INITIAL_SCALE / power / np.sqrt(column_count) / initial_weights.mean())
    scratch = np.empty(row_count, np.float32)
    batch_size = min(_BATCH_SIZE, row_count)
    for step in range(1, _STEP_COUNT + 1):
        check_cancelled()
        factors = np.exp(parameters[:-1])
        weights = initial_weights * factors * np.exp(parameters[-1])
        query_indices = np.arange((step - 1) * batch_size, step * batch_size) % row_count
        weight_gradient = np.zeros(column_count)
        squared_error = add_gradient(
            nca_batch,
            weights.astype(np.float32),
            power == 2,
            query_indices,
            scratch,
            scratch.view(np.int32),
            weight_gradient,
        )
        # For regression, the loss is half the logarithm of the squared error, as in a normal likelihood.
        normalizer = squared_error + 1e-12 if nca_batch.is_regression else batch_size
        log_weight_gradient = weights * (weight_gradient / normalizer + _L1_PENALTY / row_count)
        l2_gradient = _L2_PENALTY / row_count * (factors - 1) * factors
        gradient = np.append(is_trainable * (log_weight_gradient + l2_gradient), log_weight_gradient.sum())

        parameters -= _LEARNING_RATE * optimizer.compute_step(gradient)
        if step > _STEP_COUNT - _AVERAGED_STEP_COUNT:
            mean_parameters += parameters / _AVERAGED_STEP_COUNT
    return np.exp(mean_parameters[:-1]), float(np.exp(mean_parameters[-1]))
