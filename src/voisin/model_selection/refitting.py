"""Held-out predictions for a sample of the training rows, from models that are refitted without them."""

from collections.abc import Callable

import numpy as np

from voisin.base.progress import track_progress
from voisin.base.threads import Threads
from voisin.jit.arrays import Vector
from voisin.model_selection.cross_validation import cross_validate
from voisin.model_selection.sampler import Sampler
from voisin.model_selection.splitters import Split
from voisin.prediction.protocols import Prediction, UncertaintyEstimate
from voisin.tables.table import Table

_FOLD_COUNT = 5
# With fewer groups than this, rows are sampled from every fold, so that all groups are represented.
_MIN_GROUPS_FOR_FEWER_FOLDS = 1000
# The limit on rows × columns, summed over the additional folds that are fitted at the same time.
_MAX_CONCURRENT_VALUES = 1 << 21


def refit_and_estimate_uncertainty(
    sampler: Sampler,
    estimate_fold: Callable[[Table, Table, int], UncertaintyEstimate],
    max_row_count: int,
    jobs: int,
) -> tuple[Vector[np.intp], UncertaintyEstimate]:
    """Return the indices of about `max_row_count` rows, and their held-out uncertainty estimate.

    `estimate_fold(training, test, jobs)` must fit a model on `training` and return its estimate for `test`.
    """
    table = sampler.table
    splits = _create_splits(sampler, max_row_count)
    row_indices = np.concatenate([split.test for split in splits])

    def get_split(fold_index: int) -> tuple[Table, Table]:
        return table.take(splits[fold_index].train), table.take(splits[fold_index].test)

    executor = Threads(
        min(jobs, len(splits), 1 + _MAX_CONCURRENT_VALUES // (len(table) * len(table.schema.features)))
    )

    def run_fold(training: Table, test: Table) -> UncertaintyEstimate:
        return estimate_fold(training, test, -(-jobs // executor.jobs))

    estimates = []
    with track_progress("Predicting held-out rows", len(row_indices)) as advance_progress:
        for result in cross_validate(run_fold, get_split, len(splits), executor):
            estimates.append(result.output)
            advance_progress(len(result.output.neighbor_stds))
    predictions, distances, stds = zip(*estimates, strict=True)
    values, probabilities = zip(*predictions, strict=True)
    prediction = Prediction(np.concatenate(values), np.concatenate(probabilities) if table.labels else None)
    return row_indices, UncertaintyEstimate(prediction, np.concatenate(distances), np.concatenate(stds))


def _create_splits(sampler: Sampler, max_row_count: int) -> list[Split]:
    """Create splits that test about `max_row_count` rows in total, from as few folds as possible."""
    order = sampler.draw_rows(len(sampler.table))
    folds = sampler.assign_folds(order, _FOLD_COUNT)
    remaining_counts = sampler.count_calibration_rows(max_row_count)
    groups = sampler.table.groups
    candidate_mask = np.ones(len(order), bool)
    if groups is not None and len(np.unique(groups)) < _MIN_GROUPS_FOR_FEWER_FOLDS:
        candidate_mask = np.isin(order, sampler.select_first_rows(order, remaining_counts))
    splits = []
    for fold in np.unique(folds):
        test_indices = sampler.select_first_rows(order[(folds == fold) & candidate_mask], remaining_counts)
        if len(test_indices):
            splits.append(Split(order[folds != fold], test_indices))
            selected_counts = np.bincount(sampler.strata[test_indices], minlength=len(remaining_counts))
            remaining_counts = remaining_counts - selected_counts
    return splits
