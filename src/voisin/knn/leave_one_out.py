"""Leave-one-out predictions, in which each training row is predicted without itself or its group.

`row_indices` selects among the model's training rows. None selects all of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector, Vector
from voisin.knn.model import KNNModel, override_settings
from voisin.knn.settings import check_k
from voisin.knn.voting.counting import ClassCounts
from voisin.knn.voting.rule import VoteResult, VoteRule
from voisin.prediction.protocols import Prediction
from voisin.search.index import Neighbors
from voisin.search.ordering import argsort_by_distance

RowIndices = Vector[np.intp] | None


class _VoteCallback(Protocol):
    """A callback for both an ordinary search and a leave-one-out search, which passes `excluded_rows`."""

    def __call__(self, neighbors: Neighbors, excluded_rows: IndexVector | None = None, /) -> None: ...


def predict_leave_one_out(model: KNNModel, *, probabilities: bool = False, jobs: int = 1) -> Prediction:
    """Predict each training row from the other rows.

    Only the vote excludes the row. The feature weights and the adjustment of a tuned model were fitted on it.
    """
    if model.adjustment is None:
        return vote_leave_one_out(model, probabilities=probabilities, jobs=jobs)
    tally = model.create_tally(len(model.training_rows))
    search_leave_one_out(model, model.settings.k, None, tally.add, jobs)
    prediction = model.adjust(tally.result, model.training_rows.encoded_rows, jobs)
    return prediction if probabilities else Prediction(prediction.values)


def vote_leave_one_out(
    model: KNNModel, *, row_indices: RowIndices = None, probabilities: bool, jobs: int
) -> Prediction:
    """Return the leave-one-out vote for the training rows `row_indices`, without any adjustment."""
    vote_rule = replace(model.vote_rule, class_counts=compute_leave_one_out_class_counts(model, row_indices))
    query_count = len(model.training_rows if row_indices is None else row_indices)
    prediction = vote_rule.allocate_prediction(query_count, probabilities)

    def count_votes(neighbors: Neighbors, excluded_rows: IndexVector | None) -> None:
        vote_rule.predict_into(model.get_weighted_neighbors(neighbors, excluded_rows), prediction)

    search_leave_one_out(model, model.settings.k, row_indices, count_votes, jobs)
    return prediction


def predict_leave_one_out_per_k(
    model: KNNModel,
    k_values: Sequence[int],
    *,
    row_indices: RowIndices = None,
    probabilities: bool = False,
    jobs: int = 1,
) -> list[Prediction]:
    """Return the leave-one-out predictions for each of `k_values`, from one search except for kriging."""
    if model.covariance is not None:
        predict = partial(vote_leave_one_out, row_indices=row_indices, probabilities=probabilities, jobs=jobs)
        return [predict(override_settings(model, k=k)) for k in k_values]
    class_counts = compute_leave_one_out_class_counts(model, row_indices)
    if class_counts is not None:
        query_set_indices = np.tile(class_counts.query_set_indices, len(set(k_values)))
        class_counts = class_counts._replace(query_set_indices=query_set_indices)
    vote_rule = replace(model.vote_rule, class_counts=class_counts)
    run_search = partial(search_leave_one_out, model, max(k_values), row_indices, jobs=jobs)
    query_count = len(model.training_rows if row_indices is None else row_indices)
    return _count_votes_per_k(model, vote_rule, run_search, query_count, k_values, probabilities)


def predict_per_k(
    model: KNNModel, queries: EncodedRows, k_values: Sequence[int], jobs: int
) -> list[Prediction]:
    """Predict `queries` for each of `k_values` from one search except for kriging, with any adjustment."""
    if model.covariance is not None:
        return [override_settings(model, k=k).predict(queries, jobs=jobs) for k in k_values]
    run_search = partial(model.search_neighbors, queries, k=max(k_values), jobs=jobs)
    needs_probabilities = model.adjustment is not None
    predictions = _count_votes_per_k(
        model.voting_model, model.vote_rule, run_search, len(queries), k_values, needs_probabilities
    )
    return [model.adjust(VoteResult(prediction), queries, jobs) for prediction in predictions]


def _count_votes_per_k(
    model: KNNModel,
    vote_rule: VoteRule,
    run_search: Callable[[_VoteCallback], None],
    query_count: int,
    k_values: Sequence[int],
    needs_probabilities: bool,
) -> list[Prediction]:
    """Call `run_search` once, and return the vote on its results for each of `k_values`, in that order."""
    sorted_k_values = np.unique(k_values).astype(np.int64)
    stacked_prediction = vote_rule.allocate_prediction(
        query_count * len(sorted_k_values), needs_probabilities
    )

    def count_votes(neighbors: Neighbors, excluded_rows: IndexVector | None = None) -> None:
        neighbors = neighbors.reorder_items(argsort_by_distance(neighbors.offsets, neighbors.distances))
        weighted_neighbors = model.get_weighted_neighbors(neighbors, excluded_rows=excluded_rows)
        vote_rule.predict_per_k_into(weighted_neighbors, sorted_k_values, stacked_prediction)

    run_search(count_votes)
    values, probabilities = stacked_prediction
    predictions = []
    for k_index in sorted_k_values.searchsorted(k_values):
        block = slice(k_index * query_count, (k_index + 1) * query_count)
        predictions.append(Prediction(values[block], None if probabilities is None else probabilities[block]))
    return predictions


def search_leave_one_out(
    model: KNNModel,
    k: int,
    row_indices: RowIndices,
    callback: Callable[[Neighbors, IndexVector | None], object],
    jobs: int,
) -> None:
    """Search the `k` nearest neighbors of the training rows `row_indices`.

    `callback` receives the neighbors and the training row to exclude from each query's list. With groups it
    receives None for the latter, because the search skips the query's group.
    """
    selection = slice(None) if row_indices is None else row_indices
    queries = model.training_rows.encoded_rows.take(selection)
    groups = model.training_rows.groups
    check_k(k, model.max_leave_one_out_k, held_out_unit="row" if groups is None else "group")
    if groups is None:
        self_indices = np.arange(len(model.training_rows))[selection]
        # Each row is its own nearest neighbor, so one more is required.
        model.search_neighbors(
            queries,
            lambda neighbors: callback(neighbors, self_indices[neighbors.query_indices]),
            k + 1,
            jobs=jobs,
        )
    else:
        model.search_neighbors(
            queries, lambda neighbors: callback(neighbors, None), k, groups=groups[selection], jobs=jobs
        )


def compute_leave_one_out_class_counts(model: KNNModel, row_indices: RowIndices) -> ClassCounts | None:
    """Return the class counts with each query's row or group as its held-out set, or None for regression."""
    class_count = len(model.labels)
    if not class_count:
        return None
    selection = slice(None) if row_indices is None else row_indices
    target = model.training_rows.target
    groups = model.training_rows.groups
    if groups is None:
        # Held-out set i consists of one row of class i.
        return ClassCounts(
            counts=model.class_counts,
            query_set_indices=target[selection],
            set_starts=np.arange(class_count + 1),
            set_classes=np.arange(class_count),
            set_counts=np.ones(class_count, np.int64),
        )
    pair_keys, pair_counts = np.unique(groups.astype(np.int64) * class_count + target, return_counts=True)
    return ClassCounts(
        counts=model.class_counts,
        query_set_indices=groups[selection],
        set_starts=np.searchsorted(pair_keys, class_count * np.arange(int(groups.max()) + 2)),
        set_classes=pair_keys % class_count,
        set_counts=pair_counts,
    )
