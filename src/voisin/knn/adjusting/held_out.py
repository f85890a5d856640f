"""Cross-validated fitting of the additive model on sampled rows, and selection of the rows for stacking."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from voisin.additive.fitting import AdditiveFit, fit_additive
from voisin.additive.kernels import FOLD_LANE_COUNT
from voisin.additive.model import count_outputs
from voisin.additive.solver import AdditiveTrainingData
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Array3D, Matrix, Vector
from voisin.knn.association import compute_association_scores
from voisin.knn.model import KNNModel
from voisin.model_selection.sampler import Sampler
from voisin.search.index import Neighbors

MAX_CLASSES = 200

_MIN_ROWS = 2000
_MAX_ROWS = 100_000
_MAX_COLUMNS = 1000
# The limit on rows × columns × outputs, which is the cost of one pass.
_MAX_PASS_COST = 1 << 24
# The limit on rows × outputs, which dominates the memory use.
_MAX_SCORES = 1 << 19
_MIN_SCORED_ROWS = 1000
_MAX_SCORED_ROWS = 8000
_MAX_HELD_OUT_SCORES = 1 << 18


@dataclass(frozen=True, eq=False)
class HeldOutFit:
    """An additive fit and the rows that it is scored on, each held out from the model of one fold."""

    additive_fit: AdditiveFit | None
    """None if there are no terms. A regression target is standardized. Has scores only for `row_indices`."""
    sample_indices: Vector[np.intp]
    """The shuffled indices of the rows of the additive fit, among the model's training rows."""
    sample_folds: Vector[np.int32]
    row_indices: Vector[np.intp]
    """The indices of the scored rows among the model's training rows."""
    folds: Vector[np.int32]
    weights: Vector[np.float64]
    """The weights of the scored rows, including class weights, with mean 1."""
    target_mean: float
    target_std: float

    def compute_fold_scores(self, rows: EncodedRows, jobs: int) -> Array3D[np.float64] | None:
        """Evaluate each fold's additive model on `rows`, with the result's shape (rows, folds, outputs)."""
        if self.additive_fit is None:
            return None
        model = self.additive_fit.per_fold_model
        scores = model.sum_terms(rows, jobs) + model.intercept
        return scores.reshape(len(rows), -1, FOLD_LANE_COUNT).transpose(0, 2, 1)

    def compute_neighbor_scores(
        self, model: KNNModel, batches: Sequence[Neighbors], jobs: int
    ) -> Iterator[Matrix[np.float64]]:
        """Yield the additive scores of the items of each of `batches`, whose queries are the scored rows.

        Each score is from the fold that holds out the item's query. It is 0 if there is no additive model.
        """
        is_neighbor = np.zeros(len(model.training_rows), bool)
        for neighbors in batches:
            is_neighbor[neighbors.row_indices] = True
        positions = is_neighbor.cumsum() - 1
        scores = self.compute_fold_scores(
            model.training_rows.encoded_rows.take(np.flatnonzero(is_neighbor)), jobs
        )
        for neighbors in batches:
            query_folds = np.repeat(self.folds[neighbors.query_indices], np.diff(neighbors.offsets))
            if scores is None:
                yield np.zeros((len(query_folds), 1))
            else:
                yield scores[positions[neighbors.row_indices], query_folds]


def fit_held_out(model: KNNModel, sampler: Sampler, jobs: int) -> HeldOutFit:
    """Fit the additive model by cross-validation on rows from `sampler`, and select the rows to score.

    No additive model is fitted if the settings do not ask for one, or above `MAX_CLASSES`.
    """
    class_count = len(model.labels)
    column_count = int(np.clip(len(sampler.column_names), 1, _MAX_COLUMNS))
    output_count = count_outputs(class_count)
    row_budget = min(_MAX_PASS_COST // column_count, _MAX_SCORES) // output_count
    row_indices = sampler.draw_rows(int(np.clip(row_budget, _MIN_ROWS, _MAX_ROWS)))
    target = sampler.target[row_indices]
    weights = compute_row_weights(model, sampler, row_indices)
    folds = sampler.assign_folds(row_indices, FOLD_LANE_COUNT)
    target_mean = 0.0
    target_std = 1.0
    if not class_count:
        target_mean, target_std = compute_mean_and_std(target, weights)
        target = (target - target_mean) / target_std
    training_data = AdditiveTrainingData(
        sampler.encoded_rows.take(row_indices), target, weights, folds, class_count
    )
    additive_fit = None
    if model.settings.needs_adjustment and class_count <= MAX_CLASSES:
        max_columns = min(column_count, _MAX_PASS_COST // (len(row_indices) * output_count))
        additive_fit = fit_additive(
            training_data, _select_columns(model, sampler, row_indices, max_columns), jobs
        )

    scored_count = min(
        sampler.compute_query_budget(_MIN_SCORED_ROWS, _MAX_SCORED_ROWS),
        max(_MIN_SCORED_ROWS, _MAX_HELD_OUT_SCORES // output_count),
    )
    # All rows of a rare class are scored, because a few rows give a poor estimate of its odds.
    min_per_stratum = scored_count // (4 * max(10, class_count))
    scored_indices = sampler.select_sample(row_indices, scored_count, min_per_stratum)
    scored_indices = scored_indices[sampler.is_scorable[row_indices[scored_indices]]]
    if additive_fit is not None:
        additive_fit = additive_fit._replace(held_out_scores=additive_fit.held_out_scores[scored_indices])
    return HeldOutFit(
        additive_fit=additive_fit,
        sample_indices=row_indices,
        sample_folds=folds,
        row_indices=row_indices[scored_indices],
        folds=folds[scored_indices],
        weights=compute_row_weights(model, sampler, row_indices[scored_indices]),
        target_mean=target_mean,
        target_std=target_std,
    )


def _select_columns(
    model: KNNModel, sampler: Sampler, row_indices: Vector[np.intp], max_columns: int
) -> list[tuple[int, bool]]:
    """Return (column index, is nominal) for the sampler's columns with nonzero weight, in its order.

    If there are more than `max_columns`, keep those with the highest univariate association scores.
    """
    feature_weights = model.settings.feature_weights or {}
    selected_indices = np.flatnonzero([feature_weights.get(name, 1.0) for name in sampler.column_names])
    if len(selected_indices) > max_columns:
        scores = compute_association_scores(sampler, row_indices)[selected_indices]
        selected_indices = np.sort(selected_indices[np.argsort(-scores, kind="stable")[:max_columns]])
    columns = [(j, False) for j in sampler.numeric_indices.tolist()]
    columns += [(j, True) for j in sampler.nominal_indices.tolist()]
    return [columns[index] for index in selected_indices]


def compute_row_weights(
    model: KNNModel, sampler: Sampler, row_indices: Vector[np.intp]
) -> Vector[np.float64]:
    """Return the importance weights of `row_indices` times their class weights, normalized to mean 1."""
    weights = sampler.compute_importance_weights(row_indices, balanced=False)
    if model.labels:
        weights = weights * (model.class_weights / model.class_weights.max())[sampler.target[row_indices]]
    normalized_weights: Vector[np.float64] = weights / weights.mean()
    return normalized_weights


def compute_mean_and_std(target: Vector[np.float64], weights: Vector[np.float64]) -> tuple[float, float]:
    """Return the weighted mean and standard deviation of `target`. A standard deviation of 0 becomes 1."""
    target_range = float(np.ptp(target)) or 1.0
    mean = float(np.average(target, weights=weights))
    scaled_variance = float(np.average(((target - mean) / target_range) ** 2, weights=weights))
    std = target_range * scaled_variance**0.5
    return mean, std or 1.0


def estimate_base_rates(
    model: KNNModel, true_classes: Vector[np.int32], row_weights: Vector[np.float64]
) -> Vector[np.float64]:
    """Estimate smoothed class frequencies from the classes and weights of the held-out rows."""
    totals = np.bincount(true_classes, row_weights, len(model.labels))
    # A class that cannot be held out has no scored rows, so its frequency comes from the training rows.
    training_totals = model.class_counts * model.class_weights
    totals = np.where(totals > 0, totals, training_totals * totals.sum() / training_totals.sum())
    base_rates: Vector[np.float64] = (totals + 0.01) / (totals + 0.01).sum()
    return base_rates
