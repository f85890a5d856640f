"""The held-out score of k-NN for each k, on the splits of an evaluation."""

import numpy as np

from voisin.jit.arrays import Vector
from voisin.knn.leave_one_out import predict_leave_one_out_per_k, predict_per_k
from voisin.knn.model import KNNModel
from voisin.knn.tuning.votes import MAX_K
from voisin.model_selection import metrics
from voisin.tables.sampling import compute_strata, draw_stratified_sample
from voisin.workflows.evaluation.predictions import HeldOutPredictions

_MAX_ROWS = 5000
# The maximum number of probabilities in memory at a time.
_MAX_PROBABILITY_COUNT = 1 << 24


def compute_k_curve(
    held_out: HeldOutPredictions, full_model: KNNModel, metric: str, jobs: int
) -> Vector[np.float64]:
    """Compute `metric` for k = 1, 2 and so on. Each fold's model keeps its other settings.

    `metric` is "accuracy", "balanced_accuracy" or "rmse". `full_model` is the result of
    `held_out.fit_full_model`. A large test set is subsampled.
    """
    max_rows = min(_MAX_ROWS, _MAX_PROBABILITY_COUNT // MAX_K // max(1, len(full_model.labels)))
    targets_by_fold = []
    predictions_by_fold = []
    for model, test in held_out.iter_models(full_model):
        assert isinstance(model, KNNModel) and test.target is not None
        row_indices = draw_stratified_sample(compute_strata(test), max_rows, 0)
        if held_out.method == "loo":
            k_values = range(1, min(MAX_K, model.max_leave_one_out_k) + 1)
            results = predict_leave_one_out_per_k(model, k_values, row_indices=row_indices, jobs=jobs)
        else:
            k_values = range(1, min(MAX_K, len(model.training_rows)) + 1)
            results = predict_per_k(model, model.encoder.transform(test.take(row_indices)), k_values, jobs)
        targets_by_fold.append(test.target[row_indices])
        predictions_by_fold.append([result.values for result in results])
        if sum(map(len, targets_by_fold)) >= _MAX_ROWS and held_out.method == "folds":
            break
    true_targets = np.concatenate(targets_by_fold)
    # The fold with the fewest training rows limits k.
    predictions_by_k = map(np.concatenate, zip(*predictions_by_fold, strict=False))
    if metric == "rmse":
        return np.array(
            [
                metrics.RegressionMetrics.from_predictions(true_targets, predictions).rmse
                for predictions in predictions_by_k
            ]
        )
    weights = 1 / np.bincount(true_targets)[true_targets] if metric == "balanced_accuracy" else None
    return np.array(
        [np.average(predictions == true_targets, weights=weights) for predictions in predictions_by_k]
    )
