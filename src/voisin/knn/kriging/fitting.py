"""Fitting of the covariance of the kriging vote, and of the learned metric if the model has one."""

from dataclasses import replace

import numpy as np

from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Vector
from voisin.knn.adjusting.held_out import HeldOutFit, compute_row_weights, estimate_base_rates
from voisin.knn.adjustment import expand_to_class_scores
from voisin.knn.kriging.initial_metric import create_fixed_metric, create_trainable_metric
from voisin.knn.kriging.losses import LogLoss, Loss, SquaredLoss
from voisin.knn.kriging.objective import Objective, Parameters
from voisin.knn.kriging.training import train_parameters
from voisin.knn.model import KNNModel, count_min_remaining_rows, rebuild_index
from voisin.knn.settings import KRIGING_K
from voisin.model_selection.sampler import Sampler
from voisin.prediction.logistic import softmax
from voisin.search.learned_metric import LearnedMetric
from voisin.search.metrics import LEARNED_METRIC

# The limits of a row's weight relative to the mean, which keep the systems of training well conditioned.
_MIN_PRECISION = 1e-30
_MAX_PRECISION = 100.0


def fit_kriging(
    model: KNNModel, sampler: Sampler, held_out: HeldOutFit, jobs: int
) -> tuple[KNNModel, Vector[np.float64]]:
    """Return `model` with a covariance and any learned metric, and the trained parameters of the loss.

    Training uses the rows on which `held_out` was fitted, and their residuals from its additive model.
    """
    row_indices = held_out.sample_indices
    is_learned = model.settings.metric == LEARNED_METRIC
    initial = (
        create_trainable_metric(model, sampler, held_out)
        if is_learned
        else create_fixed_metric(model, sampler)
    )
    rows = sampler.encoded_rows.take(row_indices)
    row_weights = np.ones(len(rows)) if sampler.table.weights is None else sampler.table.weights[row_indices]
    unit_weight = float(row_weights.mean())
    objective = Objective(
        initial=initial,
        rows=EncodedRows(
            rows.numbers.take(initial.metric.numeric_columns, axis=1),
            rows.codes.take(initial.metric.nominal_columns, axis=1),
        ),
        precisions=(row_weights / unit_weight).clip(_MIN_PRECISION, _MAX_PRECISION),
        loss=_create_loss(model, sampler, held_out, rows, jobs),
    )
    groups = None if sampler.table.groups is None else sampler.table.groups[row_indices]
    k = min(model.settings.k, KRIGING_K, count_min_remaining_rows(len(rows), groups))
    query_indices = np.flatnonzero(sampler.is_scorable[row_indices])
    if k and len(query_indices):
        parameters = train_parameters(objective, query_indices, groups, k, jobs)
    else:
        parameters = objective.split_vector(objective.create_vector())

    covariance = objective.build_covariance(parameters)
    covariance = covariance._replace(
        scale=covariance.scale / initial.unit, noise=covariance.noise * unit_weight
    )
    if is_learned:
        model, scale = _apply_metric(model, objective, parameters)
        covariance = covariance._replace(scale=covariance.scale / scale)
    return replace(model, covariance=covariance), parameters.loss


def _create_loss(
    model: KNNModel, sampler: Sampler, held_out: HeldOutFit, rows: EncodedRows, jobs: int
) -> Loss:
    """Create the loss on `rows`, which are the rows `held_out.sample_indices`."""
    target = sampler.target[held_out.sample_indices]
    row_weights = compute_row_weights(model, sampler, held_out.sample_indices)
    scores = held_out.compute_fold_scores(rows, jobs)
    if not model.labels:
        standardized_target = (target - held_out.target_mean) / held_out.target_std
        additive_values = (
            np.zeros((len(rows), held_out.sample_folds.max() + 1)) if scores is None else scores[:, :, 0]
        )
        return SquaredLoss(standardized_target, row_weights, held_out.sample_folds, additive_values)
    probabilities = None
    if scores is not None:
        scores = expand_to_class_scores(scores)
        probabilities = np.ascontiguousarray(softmax(scores.reshape(-1, len(model.labels)))).reshape(
            scores.shape
        )
    return LogLoss(
        target=target,
        row_weights=row_weights,
        folds=held_out.sample_folds,
        base_rates=estimate_base_rates(model, target, row_weights),
        class_weights=model.class_weights / model.mean_class_weight,
        additive_scores=scores,
        additive_probabilities=probabilities,
    )


def _apply_metric(model: KNNModel, objective: Objective, parameters: Parameters) -> tuple[KNNModel, float]:
    """Return `model` with the trained metric and its feature weights, and the factor on its distances.

    Unless the user has fixed a weight, that factor gives the weights of the metric's columns the mean 1.
    """
    fixed_weights = model.settings.feature_weights or {}
    weights = _compute_feature_weights(objective, objective.build_metric(parameters))
    scale = 1.0 if any(fixed_weights.values()) or not weights.any() else float(weights.mean() ** -0.5)
    metric = objective.build_metric(parameters, scale)
    schema = model.encoder.schema
    columns = [schema.numeric[j] for j in metric.numeric_columns] + [
        schema.nominal[j] for j in metric.nominal_columns
    ]
    feature_weights = dict.fromkeys((column.name for column in schema.features), 0.0)
    for column, weight in zip(columns, weights * scale**2, strict=True):
        feature_weights[column.name] = float(f"{weight:.3g}")
    settings = replace(model.settings, feature_weights={**feature_weights, **fixed_weights})
    return rebuild_index(model, settings, metric), scale


def _compute_feature_weights(objective: Objective, metric: LearnedMetric) -> Vector[np.float64]:
    """Return the variance that each numeric column adds to the coordinates, then the nominal weights."""
    warped, _ = objective.transform_numbers(metric, objective.rows.numbers)
    # Values beyond the knots may be outliers.
    variances = warped.clip(0, metric.increments.sum(axis=1)).var(axis=0)
    if metric.matrix is not None:
        variances *= (metric.matrix**2).sum(axis=1)
    return np.append(variances, metric.nominal_weights)
