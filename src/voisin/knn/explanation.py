"""k-NN explanations: the neighbors of each query, and each feature's contribution to their distances."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from voisin.base.threads import Threads, make_slices
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector, Matrix, Scalar, Vector
from voisin.knn.model import KNNModel
from voisin.knn.neighbor_index import NeighborIndex
from voisin.knn.neighbor_records import NeighborRecords
from voisin.knn.voting.counting import WeightedNeighbors
from voisin.knn.voting.merging import compact_neighbors, merge_neighbors
from voisin.knn.voting.rule import VoteResult
from voisin.prediction.explanation import Explanation
from voisin.prediction.protocols import Prediction
from voisin.search.cosine import compute_angular_terms, compute_drop_column_cosine_distances
from voisin.search.exhaustive import ExhaustiveIndex
from voisin.search.index import Neighbors, RowSource
from voisin.search.ordering import argsort_by_distance
from voisin.search.terms import reduce_leave_one_out
from voisin.search.ties import get_tie_bounds
from voisin.tables.arrow import from_numpy
from voisin.tables.export import export_features
from voisin.tables.sparse import to_dense

# If more than max(MAX_LISTED_TIES, k) rows tie at the k-th distance, they are aggregated by class.
MAX_LISTED_TIES = 10
_ELEMENTS_PER_SLICE = 1 << 16


def explain_by_neighbors(model: KNNModel, queries: EncodedRows, jobs: int) -> Explanation:
    """Predict `queries`, and explain each prediction by its neighbors and any adjustment."""
    if model.encoder.has_sparse_output:
        # An explanation has a value for every feature, so it is dense in any case.
        model = model.dense_model
        queries = replace(queries, numbers=to_dense(queries.numbers))
    tie_effects = None
    if model.adjustment is not None and not model.labels:
        tie_effects = np.zeros((len(queries), len(model.adjustment.additive.design.terms)))
    vote_result, records = list_neighbor_records(model, queries, jobs, tie_effects)
    training_rows = model.training_rows
    schema = model.encoder.schema

    source_indices = {}
    detail_columns = {}
    if training_rows.line_numbers is None:
        source_indices["training_row"] = training_rows.to_original_indices(records.row_indices)
    else:
        detail_columns["line"] = from_numpy(training_rows.line_numbers.take(records.row_indices))
    detail_columns["count"] = from_numpy(records.row_counts.astype(np.int64))
    detail_columns["vote"] = from_numpy(records.votes)
    detail_columns["distance"] = from_numpy(records.distances)
    metadata = None
    if training_rows.metadata is not None:
        metadata = training_rows.metadata.take(from_numpy(records.row_indices))
    contributions = _compute_contributions(model.neighbor_index, queries, records, jobs)
    contributions_by_column = dict(zip(schema.numeric + schema.nominal, contributions, strict=True))

    explanation = Explanation(
        prediction=vote_result.prediction,
        labels=model.labels,
        query_indices=records.query_indices,
        source_indices=source_indices,
        detail_columns=detail_columns,
        targets=records.targets,
        metadata=metadata,
        feature_values=_decode_features(model.encoder, training_rows.encoded_rows, records.row_indices, jobs),
        contributions={column.name: contributions_by_column[column] for column in schema.features},
        predict_ablations=None if model.covariance else partial(predict_feature_ablations, model, queries),
    )
    if model.adjustment is None:
        return explanation
    from voisin.knn.adjusted_explanation import add_score_terms, add_target_terms

    if tie_effects is None:
        return add_score_terms(explanation, vote_result, model, queries, jobs)
    return add_target_terms(explanation, vote_result, model, queries, records, tie_effects, jobs)


def list_neighbor_records(
    model: KNNModel, queries: EncodedRows, jobs: int, tie_effects: Matrix[np.float64] | None = None
) -> tuple[VoteResult, NeighborRecords]:
    """Return the result of the vote for `queries`, and the records of the neighbors that voted.

    For adjusted regression, `tie_effects` receives the mean term effects of each query's aggregated tie.
    """
    tally = model.create_tally(len(queries))
    empty_indices = np.empty(0, np.int32)
    empty_records = NeighborRecords(
        query_indices=empty_indices,
        row_indices=empty_indices,
        row_counts=empty_indices,
        targets=model.training_rows.target[:0],
        votes=np.empty(0),
        distances=np.empty(0),
        vote_targets=model.training_rows.target[:0],
    )
    batches = [empty_records]

    def record_neighbors(neighbors: Neighbors) -> None:
        weighted_neighbors, _ = tally.add(neighbors)
        records = _create_records(model, neighbors, weighted_neighbors, tie_effects)
        batches.append(records._replace(query_indices=neighbors.query_indices.take(records.query_indices)))

    model.search_neighbors(queries, record_neighbors, jobs=jobs)
    return tally.result, _concatenate_records(batches)


def _concatenate_records(batches: Sequence[NeighborRecords]) -> NeighborRecords:
    """Concatenate `batches`, and sort the records stably by query."""
    records = NeighborRecords(*map(np.concatenate, zip(*batches, strict=True)))
    return records.take(np.argsort(records.query_indices, kind="stable"))


def _create_records(
    model: KNNModel,
    neighbors: Neighbors,
    weighted_neighbors: WeightedNeighbors,
    tie_effects: Matrix[np.float64] | None,
) -> NeighborRecords:
    """Convert one batch of search results to sorted records, whose query indices are local to the batch."""
    item_counts = np.diff(neighbors.offsets)
    query_indices = np.repeat(np.arange(len(item_counts)), item_counts)
    if model.adjustment is None:
        targets = weighted_neighbors.targets
    else:
        targets = model.get_weighted_neighbors(neighbors).targets
    records = NeighborRecords(
        query_indices=query_indices,
        row_indices=neighbors.row_indices,
        row_counts=neighbors.row_counts,
        targets=targets,
        votes=model.vote_rule.compute_vote_weights(weighted_neighbors),
        distances=neighbors.distances,
        vote_targets=weighted_neighbors.targets,
    )
    lower_tie_bounds, _ = get_tie_bounds(neighbors.kth_distance)
    is_tied = neighbors.distances >= np.repeat(lower_tie_bounds, item_counts)
    tied_row_counts = np.add.reduceat(neighbors.row_counts * is_tied, neighbors.offsets[:-1])
    has_large_tie = tied_row_counts > max(MAX_LISTED_TIES, model.settings.k)
    is_aggregated = is_tied & has_large_tie.take(query_indices)
    if is_aggregated.any() or neighbors.row_counts.max() > 1:
        row_records = _expand_duplicates(
            model, neighbors.source, records.take(~is_aggregated), weighted_neighbors.weights[~is_aggregated]
        )
        tied_records = records.take(is_aggregated)
        tie_records = _aggregate_by_class(tied_records, len(model.labels))
        if tie_effects is not None:
            from voisin.knn.adjusted_explanation import compute_training_effects

            effects, effect_indices = compute_training_effects(model, tied_records.row_indices, 1)
            tie_query_indices = neighbors.query_indices[tie_records.query_indices]
            tie_effects[tie_query_indices] = _average_by_query(tied_records, effects[effect_indices])
        records = _concatenate_records([row_records, tie_records])
    if model.covariance is not None:
        records = records.take(records.votes > 0)
    offsets = np.searchsorted(records.query_indices, np.arange(len(item_counts) + 1))
    return records.take(argsort_by_distance(offsets, records.distances, records.row_indices))


def _expand_duplicates(
    model: KNNModel, source: RowSource, records: NeighborRecords, record_weights: Vector[np.float64]
) -> NeighborRecords:
    """Split each record of duplicate rows into one per row, dividing its vote in proportion to weight."""
    training_rows = model.training_rows
    row_indices = source.expand_duplicates(records.row_indices, records.row_counts)
    record_indices = np.repeat(np.arange(len(record_weights)), records.row_counts)
    targets = training_rows.target[row_indices]
    weights = (
        np.ones(len(row_indices)) if training_rows.weights is None else training_rows.weights[row_indices]
    )
    if model.labels:
        weights = weights * model.class_weights[targets]
    return NeighborRecords(
        query_indices=records.query_indices[record_indices],
        row_indices=row_indices,
        row_counts=np.ones_like(row_indices),
        targets=targets,
        votes=(records.votes / record_weights)[record_indices] * weights,
        distances=records.distances[record_indices],
        vote_targets=model.voting_model.training_rows.target[row_indices],
    )


def _aggregate_by_class(records: NeighborRecords, class_count: int) -> NeighborRecords:
    """Merge each query's `records` into one per class, or for regression into their vote-weighted mean."""
    keys = records.query_indices * class_count + records.targets if class_count else records.query_indices
    order = np.lexsort((records.row_indices, keys))
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    row_counts = np.add.reduceat(records.row_counts[order], starts)
    votes = np.add.reduceat(records.votes[order], starts)
    aggregated = records.take(order[starts])._replace(row_counts=row_counts, votes=votes)
    if class_count:
        return aggregated
    means = _average_by_query(records, np.column_stack([records.targets, records.vote_targets]))
    return aggregated._replace(targets=means[:, 0], vote_targets=means[:, 1])


def _average_by_query(records: NeighborRecords, values: Matrix[np.float64]) -> Matrix[np.float64]:
    """Return the vote-weighted mean of `values` per query, or its first row's if it has no votes."""
    order = np.lexsort((records.row_indices, records.query_indices))
    starts = np.flatnonzero(np.diff(records.query_indices[order], prepend=-1))
    votes = np.add.reduceat(records.votes[order], starts)[:, None]
    means = values[order[starts]]
    sums = np.add.reduceat((records.votes[:, None] * values)[order], starts)
    np.divide(sums, votes, out=means, where=votes > 0)
    return means


def _compute_contributions(
    neighbor_index: NeighborIndex, queries: EncodedRows, records: NeighborRecords, jobs: int
) -> Matrix[np.float64]:
    """Split each record's distance into contributions that sum to it, with shape (features, records).

    The numeric features come first.
    """
    space = neighbor_index.index.space
    feature_count = len(neighbor_index.encoder.schema.features)
    contributions = np.empty((feature_count, len(records.row_indices)))

    def compute_slice(record_slice: slice) -> None:
        query_indices = records.query_indices[record_slice]
        row_indices = records.row_indices[record_slice]
        if neighbor_index.learned_metric is not None:
            terms = neighbor_index.learned_metric.compute_terms(
                queries.take(query_indices), neighbor_index.rows.take(row_indices)
            )
        elif space.metric.is_angular:
            terms = compute_angular_terms(space, queries, query_indices, row_indices)
        else:
            terms = space.compute_terms(queries, query_indices, row_indices)
        distances = records.distances[record_slice]
        contributions[:, record_slice] = space.metric.compute_contributions(terms, distances)

    records_per_slice = 1 + _ELEMENTS_PER_SLICE // len(contributions)
    Threads(jobs).run(compute_slice, make_slices(len(records.row_indices), records_per_slice))
    return contributions


def predict_feature_ablations(model: KNNModel, query: EncodedRows) -> tuple[list[str], Prediction]:
    """Return the feature names, and the vote for the first row of `query` without each feature in turn.

    The search is exhaustive, which is affordable for one query, because an index prunes by all features.
    """
    space = model.index.space
    k = int(model.settings.k)
    schema = model.encoder.schema
    metric = space.metric
    feature_count = len(space.weights)
    exhaustive_index = ExhaustiveIndex(space)
    partial_results = []
    for row_slice in make_slices(len(model.training_rows), max(4096, (1 << 22) // feature_count)):
        row_indices = np.arange(row_slice.start, row_slice.stop)
        if metric.is_angular:
            distances = compute_drop_column_cosine_distances(space, query, row_indices)
        else:
            terms = space.compute_terms(query, np.zeros_like(row_indices), row_indices)
            distances = metric.to_distances(reduce_leave_one_out(metric.reduction, terms), feature_count)
        # Each ablation is treated as a separate query.
        query_indices = np.arange(feature_count, dtype=np.int32)
        neighbors = exhaustive_index.select_neighbors(
            query_indices, distances, min(k, len(row_indices)), row_slice.start
        )
        partial_results.append(compact_neighbors(model.get_weighted_neighbors(neighbors), k))
    prediction = model.vote_rule.allocate_prediction(feature_count, probabilities=True)
    model.vote_rule.predict_into(merge_neighbors(partial_results, k), prediction)
    return [column.name for column in schema.numeric + schema.nominal], prediction


def _decode_features(
    encoder: Encoder, encoded_rows: EncodedRows, row_indices: IndexVector, jobs: int
) -> pa.Table:
    """Return the original feature values of the rows `row_indices`, with missing values restored."""
    matrices: list[Matrix[Any]] = [encoded_rows.numbers, encoded_rows.codes]
    numbers, codes = Threads(jobs).map(lambda matrix: _take_transposed(matrix, row_indices), matrices)
    if encoded_rows.missing_mask is not None:
        numbers[_take_transposed(encoded_rows.missing_mask, row_indices)] = np.nan
    levels = tuple(level_index.names for level_index in encoder.levels)
    return export_features(encoder.schema, numbers.T, codes.T, levels)


def _take_transposed(matrix: Matrix[Scalar], row_indices: IndexVector) -> Matrix[Scalar]:
    """Return `matrix[row_indices].T` in C order. It is copied in blocks that fit the cache, for speed."""
    transposed = np.empty((matrix.shape[1], len(row_indices)), matrix.dtype)
    block_size = max(64, 16384 // (matrix.shape[1] + 1))
    for start in range(0, len(row_indices), block_size):
        block = slice(start, start + block_size)
        transposed[:, block] = matrix.take(row_indices[block], axis=0).T
    return transposed
