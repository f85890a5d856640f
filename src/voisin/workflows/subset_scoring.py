"""The score of a feature subset: the leave-one-out balanced accuracy of 5-NN with balanced class weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from voisin.base.progress import ProgressCallback
from voisin.base.threads import Executor, check_cancelled, make_slices
from voisin.encoding.hash_table import find_first_occurrences
from voisin.jit.arrays import Vector
from voisin.knn.leave_one_out import predict_leave_one_out, vote_leave_one_out
from voisin.knn.model import KNNModel, count_min_remaining_rows
from voisin.knn.settings import KNNSettings
from voisin.knn.subset_search import predict_on_subsets
from voisin.leakage.hashing import compute_value_codes, hash_rows, renumber_occurrences
from voisin.model_selection import metrics
from voisin.tables.schema import Schema
from voisin.tables.table import Table

RANKING_K = 5

_ROWS_PER_TASK = 30_000
_MIN_ROWS_TO_DEDUPLICATE = 2000
# A joint search compares all pairs of rows. It is used for enough subsets to repay its compilation.
_MIN_JOINT_SUBSETS = 500
_MAX_JOINT_ROWS = 1200
_MAX_TIED_PAIRS = 150_000
_TIE_PROBE_OFFSET = 97

Subset = tuple[int, ...]
"""Feature indices in ascending order."""

ScoredSubset = tuple[Subset, float]
"""A subset and its score."""


def score_subsets(
    table: Table, subsets: Sequence[Subset], executor: Executor, advance: ProgressCallback
) -> list[ScoredSubset]:
    """Score `subsets` in parallel, and sort them by descending score. Column names break ties."""
    batch_size = 1 + _ROWS_PER_TASK // (len(table) + 300)
    batches = [subsets[batch] for batch in make_slices(len(subsets), batch_size)]
    nominal_mask = np.array([column.kind == "nominal" for column in table.schema.features])
    # The column index of each feature in its matrix: `table.codes` if it is nominal, else `table.numbers`.
    matrix_indices = np.where(nominal_mask, nominal_mask.cumsum(), (~nominal_mask).cumsum()) - 1
    can_search_jointly = (
        len(subsets) >= _MIN_JOINT_SUBSETS
        and len(table) <= _MAX_JOINT_ROWS
        and len(set(map(len, subsets))) == 1
    )
    score_batch = partial(_score_batch, replace(table, metadata=None), matrix_indices, can_search_jointly)
    scores: list[float] = []
    for batch_scores in executor.map(score_batch, batches):
        scores += batch_scores
        advance(len(batch_scores) * len(table))
    feature_names = [column.name for column in table.schema.features]

    def get_sort_key(scored_subset: ScoredSubset) -> tuple[float, list[str]]:
        subset, score = scored_subset
        return -score, sorted(feature_names[index] for index in subset)

    return sorted(zip(subsets, scores, strict=True), key=get_sort_key)


def _score_batch(
    table: Table, matrix_indices: Vector[np.intp], can_search_jointly: bool, subsets: Sequence[Subset]
) -> list[float]:
    """Compute the score of each of `subsets` on one thread."""
    assert table.target is not None
    k = min(RANKING_K, count_min_remaining_rows(len(table), table.groups))
    settings = KNNSettings(k, class_weight="balanced")
    predictions = _predict_jointly(settings, table, matrix_indices, subsets) if can_search_jointly else {}
    scores = []
    for subset in subsets:
        check_cancelled()
        if subset not in predictions:
            predictions[subset] = _predict_held_out_classes(
                settings, _select_columns(table, matrix_indices, subset)
            )
        confusion_matrix = metrics.compute_confusion_matrix(
            table.target, predictions[subset], len(table.labels)
        )
        scores.append(round(metrics.compute_balanced_accuracy(confusion_matrix), 12))
    return scores


def _select_columns(table: Table, matrix_indices: Vector[np.intp], subset: Subset) -> Table:
    """Return `table` with the features `subset`. `Table.select_features` would iterate over all columns."""
    features = table.schema.features
    numeric_indices = [matrix_indices[index] for index in subset if features[index].kind != "nominal"]
    nominal_indices = [matrix_indices[index] for index in subset if features[index].kind == "nominal"]
    schema = Schema(tuple(features[index] for index in subset))
    return table.take_columns(schema, numeric_indices, nominal_indices)


def _predict_jointly(
    settings: KNNSettings, table: Table, matrix_indices: Vector[np.intp], subsets: Sequence[Subset]
) -> dict[Subset, Vector[np.int32]]:
    """Return the leave-one-out predictions on those `subsets` for which comparing all pairs is cheapest."""
    features = table.schema.features
    used_indices = sorted(set().union(*subsets), key=lambda index: (features[index].kind == "nominal", index))
    model = KNNModel.fit(settings, _select_columns(table, matrix_indices, tuple(used_indices)), 1)
    position_by_index = {index: position for position, index in enumerate(used_indices)}
    positions = np.array([[position_by_index[index] for index in subset] for subset in subsets], np.int64)
    # An index merges identical rows, but the joint search visits each. Their number is estimated from pairs
    # of rows that are a prime number of rows apart.
    rows = model.training_rows.encoded_rows
    values = np.vstack([rows.numbers.T, rows.codes.T])
    is_equal = values == np.roll(values, _TIE_PROBE_OFFSET, axis=1)
    tied_pair_counts = is_equal[positions].all(axis=1).sum(axis=1) * len(table)
    joint_mask = tied_pair_counts <= _MAX_TIED_PAIRS
    if not joint_mask.any():
        return {}
    return dict(
        zip(compress(subsets, joint_mask), predict_on_subsets(model, positions[joint_mask]), strict=True)
    )


def _predict_held_out_classes(settings: KNNSettings, table: Table) -> Vector[np.int32]:
    """Return the leave-one-out prediction for each row of `table`.

    With few features, many rows are identical, and each has many tied neighbors. For a large table, only one
    of the rows with the same features, target, weight and group is therefore queried.
    """
    model = KNNModel.fit(settings, table, 1)
    if len(table) < _MIN_ROWS_TO_DEDUPLICATE:
        return predict_leave_one_out(model).values
    assert table.target is not None
    key_columns = [*compute_value_codes(table)[1], table.target]
    if table.weights is not None:
        key_columns.append(find_first_occurrences(table.weights))
    if table.groups is not None:
        # Rows in singleton groups are interchangeable, so they share the group code -1.
        key_columns.append(np.where(np.bincount(table.groups)[table.groups] > 1, table.groups, -1))
    row_hashes = hash_rows(np.array(key_columns, np.int32))
    unique_indices, inverse_indices = renumber_occurrences(find_first_occurrences(row_hashes))
    prediction = vote_leave_one_out(model, row_indices=unique_indices, probabilities=False, jobs=1)
    return prediction.values[inverse_indices]
