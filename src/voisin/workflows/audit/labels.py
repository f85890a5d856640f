"""Detection of suspect labels: targets that disagree with their leave-one-out prediction."""

import numpy as np

from voisin.base.formatting import format_percent
from voisin.base.notices import collect_notices
from voisin.jit.arrays import Vector
from voisin.knn.leave_one_out import predict_leave_one_out
from voisin.knn.model import KNNModel, count_min_remaining_rows
from voisin.knn.settings import KNNSettings
from voisin.knn.tuning.tuner import fit_tuned
from voisin.workflows.audit.finding import Finding, FindingFormatter

_MIN_ROWS = 10
_LISTED_NEIGHBOR_COUNT = 5
# A suspect label's probability is at most this.
_MAX_SUSPECT_PROBABILITY = 0.25
# It is also at most this fraction of the mean over its class. Otherwise every row of a rare class would be
# listed, since all of them have low probabilities.
_MAX_FRACTION_OF_CLASS_MEAN = 0.4
# A class with fewer rows may be a misspelling of another, so its mean probability is taken to be 1.
_MIN_CLASS_SIZE = 5
# The error of a suspect regression target exceeds this multiple of the RMSE.
_SUSPECT_RMSE_FACTOR = 4.0


def find_suspect_labels(formatter: FindingFormatter, seed: int, jobs: int) -> list[Finding] | None:
    """Return one finding per suspect target, starting with the most suspect.

    A tuned k-NN model predicts each row with the row and its duplicates held out. Return None if there are
    too few rows for that, or the target is constant.
    """
    table = formatter.table
    target = table.target
    assert target is not None
    if count_min_remaining_rows(len(table), table.groups) < _MIN_ROWS or not np.ptp(target):
        return None
    # The notices about tuned parameters are irrelevant to an audit.
    with collect_notices():
        model = fit_tuned(KNNSettings.from_options(tune=True, seed=seed), table, jobs)
    predictions, probabilities = predict_leave_one_out(model, probabilities=True, jobs=jobs)
    if probabilities is None or not table.labels:
        errors = np.abs(predictions - target)
        scores = -errors
        suspect_mask = errors > max(_SUSPECT_RMSE_FACTOR * np.sqrt(np.mean(errors**2)), np.std(target) / 2)
    else:
        scores = probabilities[np.arange(len(target)), target]
        class_counts = np.bincount(target)
        class_means = np.where(
            class_counts < _MIN_CLASS_SIZE, 1, np.bincount(target, scores) / class_counts.clip(1)
        )
        thresholds = np.minimum(_MAX_SUSPECT_PROBABILITY, _MAX_FRACTION_OF_CLASS_MEAN * class_means[target])
        suspect_mask = (scores <= thresholds) & (predictions != target)
    row_indices = np.flatnonzero(suspect_mask)
    row_indices = row_indices[np.argsort(scores[row_indices], kind="stable")]
    return [
        _create_label_finding(formatter, int(row_index), predictions[row_index], scores[row_index], neighbors)
        for row_index, neighbors in zip(row_indices, _find_neighbors(model, row_indices, jobs), strict=True)
    ]


def _create_label_finding(
    formatter: FindingFormatter, row_index: int, prediction: float, score: float, neighbors: Vector[np.int64]
) -> Finding:
    """Create the finding for a suspect target. For classification, `score` is the label's probability."""
    target = formatter.table.target
    assert target is not None
    target_text = formatter.format_target(target[row_index])
    prediction_text = formatter.format_target(prediction)
    details: dict[str, object] = {
        "label": formatter.decode_target(target[row_index]),
        "suggested": formatter.decode_target(prediction),
    }
    if formatter.table.labels:
        details["probability"] = float(score)
        same_label_count = np.sum(target[neighbors] == target[row_index])
        evidence = (
            f"The label {target_text} has a probability of {format_percent(score)}, and the prediction is "
            f"{prediction_text}. The label is shared by {same_label_count} of the nearest neighbours, "
            f"{formatter.format_rows(neighbors)}."
        )
    else:
        evidence = (
            f"The target is {target_text}, but the prediction is {prediction_text}. The nearest neighbours "
            f"are {formatter.format_rows(neighbors)}."
        )
    details["neighbors"] = formatter.get_row_numbers(neighbors)
    return formatter.create_finding(row_index, evidence, **details)


def _find_neighbors(model: KNNModel, row_indices: Vector[np.intp], jobs: int) -> list[Vector[np.int64]]:
    """Find the nearest neighbors of the training rows `row_indices`, excluding each row and its group."""
    training_rows = model.training_rows
    groups = None if training_rows.groups is None else training_rows.groups[row_indices]
    _, neighbor_matrix = model.neighbor_index.find_nearest(
        training_rows.encoded_rows.take(row_indices), _LISTED_NEIGHBOR_COUNT + 1, groups=groups, jobs=jobs
    )
    return [
        neighbors[neighbors != row_index][:_LISTED_NEIGHBOR_COUNT]
        for row_index, neighbors in zip(row_indices, neighbor_matrix, strict=True)
    ]
