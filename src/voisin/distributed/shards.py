"""k-NN over training rows that are split into shards. Dask schedules the single-machine search and vote.

Shards are tasks that read from files, not scattered data, so Dask can rebuild the shards of a lost worker.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Generic, NamedTuple, TypeVar

import dask
import numpy as np
from dask.delayed import Delayed, delayed

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.notices import collect_notices, emit_notice
from voisin.base.threads import make_slices
from voisin.distributed.executor import make_constant_task
from voisin.distributed.workers import compute_tasks
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Vector
from voisin.knn.model import KNNModel
from voisin.knn.neighbor_index import compute_column_weights, resolve_feature_weight_names
from voisin.knn.settings import KNNSettings, check_k
from voisin.knn.training_rows import TrainingRows
from voisin.knn.voting.counting import WeightedNeighbors
from voisin.knn.voting.merging import compact_neighbors, merge_neighbors
from voisin.knn.voting.rule import VoteRule
from voisin.prediction.class_weights import compute_class_weights
from voisin.prediction.protocols import Prediction
from voisin.search.index import Neighbors
from voisin.tables.levels import align_label_keys, sort_labels
from voisin.tables.table import Table, report_unusable_rows

Value = TypeVar("Value")

# The limit on queries × k in one task, which bounds its memory for large k.
_MAX_NEIGHBORS_PER_TASK = 1 << 19


@dataclass(frozen=True)
class _SizedValue(Generic[Value]):
    """A value on a worker. It reports its size to Dask, so that Dask spills it instead of transferring it."""

    value: Value
    byte_count: int

    def __sizeof__(self) -> int:
        return self.byte_count


class _ShardData(NamedTuple):
    """The usable rows of a shard, with the row counts before filtering and the notices from reading."""

    table: Table
    labeled_row_count: int
    unlabeled_row_count: int
    notices: list[Diagnostic]


class _ShardSummary(NamedTuple):
    """The statistics of one shard, which the client merges."""

    encoder: Encoder
    usable_row_count: int
    labeled_row_count: int
    unlabeled_row_count: int
    class_counts: dict[str, int]
    class_weight_totals: dict[str, float]
    notices: list[Diagnostic]


@dataclass(frozen=True, eq=False)
class ShardedKNN:
    """A k-NN model whose training rows are distributed over the workers of a cluster."""

    settings: KNNSettings
    encoder: Encoder
    labels: tuple[str, ...]
    vote_rule: VoteRule
    replicas: list[list[Delayed]]
    """Complete lists of shards. Spare workers hold additional replicas, among which queries are divided."""
    split_count: int
    """The number of batches into which queries are split, so that no thread is idle."""
    row_count: int

    def replace_settings(self, settings: KNNSettings) -> "ShardedKNN":
        """Return a model with the same shards and new `settings`, which differ only in k and the vote."""
        check_k(settings.k, self.row_count)
        vote_rule = VoteRule.from_settings(settings, len(self.encoder.schema.features), np.empty(0, np.int64))
        vote_rule = replace(vote_rule, class_counts=self.vote_rule.class_counts)
        return replace(self, settings=settings, vote_rule=vote_rule)

    def predict(self, queries: EncodedRows, *, probabilities: bool = False, jobs: int = 1) -> Prediction:
        """Predict `queries` in batches on the cluster. `jobs` is ignored."""
        if not len(queries):
            return self.vote_rule.allocate_prediction(0, probabilities)
        max_batch_size = max(1, _MAX_NEIGHBORS_PER_TASK // self.settings.k)
        batch_size = min(-(-len(queries) // self.split_count), max_batch_size)
        tasks = []
        for batch_index, row_slice in enumerate(make_slices(len(queries), batch_size)):
            batch = delayed(make_constant_task(queries.take(row_slice)))()
            tasks.append(self.predict_delayed(batch, probabilities, batch_index))
        batch_values, batch_probabilities = zip(*compute_tasks(tasks), strict=True)
        return Prediction(
            np.concatenate(batch_values), np.concatenate(batch_probabilities) if probabilities else None
        )

    def predict_delayed(self, queries: Delayed, needs_probabilities: bool, batch_index: int) -> Delayed:
        """Build the task graph that predicts `queries`. `batch_index` selects the replica, round-robin."""
        search_shard = delayed(partial(_search_shard, self.vote_rule.k), pure=True)
        shards = self.replicas[batch_index % len(self.replicas)]
        results = [search_shard(shard, queries) for shard in shards]
        # Merge pairwise, so that the memory of a task does not grow with the number of shards.
        merge_results = delayed(partial(_merge_results, self.vote_rule.k), pure=True)
        while len(results) > 1:
            pairs = [results[pair_slice] for pair_slice in make_slices(len(results), 2)]
            results = [merge_results(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
        predict = delayed(partial(_predict_from_neighbors, self.vote_rule, needs_probabilities), pure=True)
        return predict(results[0])


def check_shardable(settings: KNNSettings) -> None:
    """Raise InputError if `settings` require all training rows on one machine."""
    if settings.scale == "robust":
        raise InputError(
            "robust_scaling_on_cluster",
            "`scale='robust'` requires all rows on one machine. On a cluster, set `scale='range'` or use the "
            "default.",
        )
    if not settings.is_untuned:
        raise InputError(
            "tuning_on_cluster",
            "Selection of k, feature selection, tuning, kriging, adjustment and hubness reduction require "
            "all rows on one machine. Tune on a subset of the rows with `adjust=False`, then give the "
            "resulting k and feature weights.",
        )


def fit_shards(
    settings: KNNSettings, readers: Sequence[Delayed], *, replica_count: int = 1, split_count: int = 1
) -> ShardedKNN:
    """Fit a model with one shard per reader. Shards without usable rows are dropped.

    Each of `readers` evaluates to a function that returns a table of training rows, all with the same schema.
    """
    replicated_readers = [*readers] * replica_count
    tables = dask.persist(*(delayed(partial(_read_shard, settings))(reader) for reader in replicated_readers))
    summaries: list[_ShardSummary] = compute_tasks(
        [delayed(partial(_summarize_shard, settings))(table) for table in tables[: len(readers)]]
    )
    for notice in dict.fromkeys(notice for summary in summaries for notice in summary.notices):
        emit_notice(notice)
    usable_row_count = sum(summary.usable_row_count for summary in summaries)
    labeled_row_count = sum(summary.labeled_row_count for summary in summaries)
    unlabeled_row_count = sum(summary.unlabeled_row_count for summary in summaries)
    is_regression = not any(summary.class_counts for summary in summaries)
    report_unusable_rows(unlabeled_row_count, labeled_row_count, usable_row_count, is_regression, None)
    check_k(settings.k, usable_row_count)

    encoder = reduce(Encoder.merge, (summary.encoder for summary in summaries))
    if settings.metric == "euclidean":
        encoder.check_squared_differences()
    labels = sort_labels({label for summary in summaries for label in summary.class_counts})
    class_counts = Counter[str]()
    class_weight_totals = Counter[str]()
    for summary in summaries:
        class_counts.update(summary.class_counts)
        class_weight_totals.update(summary.class_weight_totals)
    class_weights = compute_class_weights(
        settings.class_weight, labels, np.array([class_weight_totals[label] for label in labels])
    )
    # Validate the feature weights on the client, before any shard is built.
    compute_column_weights(resolve_feature_weight_names(settings, encoder.schema), encoder)

    build_shard = delayed(partial(_build_shard, settings, encoder, labels, class_weights))
    nonempty_tables = [
        table
        for table, summary in zip(tables, summaries * replica_count, strict=True)
        if summary.usable_row_count
    ]
    shards = dask.persist(*map(build_shard, nonempty_tables))
    shards_per_replica = len(shards) // replica_count
    replicas = [list(shards[replica_slice]) for replica_slice in make_slices(len(shards), shards_per_replica)]
    vote_rule = VoteRule.from_settings(
        settings, len(encoder.schema.features), np.array([class_counts[label] for label in labels], np.int64)
    )
    return ShardedKNN(settings, encoder, labels, vote_rule, replicas, split_count, usable_row_count)


def _read_shard(settings: KNNSettings, reader: Callable[[], Table]) -> _SizedValue[_ShardData]:
    """Read a table, and drop its unusable rows and the rows of classes with weight 0."""
    with collect_notices() as notices:
        table = reader()
    settings.check_target(table)
    usable_mask = table.is_usable
    labeled_row_count = int(np.count_nonzero(table.labeled_mask))
    unlabeled_row_count = len(table) - labeled_row_count
    if isinstance(settings.class_weight, dict):
        class_weights = align_label_keys(settings.class_weight, table.labels)
        # The extra element is for the code of a missing target, which is -1.
        class_mask = np.array([*(class_weights.get(label) != 0 for label in table.labels), False])
        usable_mask &= class_mask[table.target]
    if not usable_mask.all():
        table = table.take(np.flatnonzero(usable_mask))
    byte_count = table.numbers.nbytes + table.codes.nbytes + 8 * len(table)
    return _SizedValue(_ShardData(table, labeled_row_count, unlabeled_row_count, notices), byte_count)


def _summarize_shard(settings: KNNSettings, sized_data: _SizedValue[_ShardData]) -> _ShardSummary:
    """Fit an encoder to one shard, and count its rows and their weights by class."""
    data = sized_data.value
    table = data.table
    class_counts: dict[str, int] = {}
    class_weight_totals: dict[str, float] = {}
    if table.labels:
        assert table.target is not None
        counts = np.bincount(table.target, None, len(table.labels))
        weight_totals = np.bincount(table.target, table.weights, len(table.labels))
        class_counts = dict(zip(table.labels, counts.tolist(), strict=True))
        class_weight_totals = dict(zip(table.labels, weight_totals.tolist(), strict=True))
    return _ShardSummary(
        encoder=Encoder.fit(table, scale=settings.scale),
        usable_row_count=len(table),
        labeled_row_count=data.labeled_row_count,
        unlabeled_row_count=data.unlabeled_row_count,
        class_counts=class_counts,
        class_weight_totals=class_weight_totals,
        notices=data.notices,
    )


def _build_shard(
    settings: KNNSettings,
    encoder: Encoder,
    labels: tuple[str, ...],
    class_weights: Vector[np.float64],
    sized_data: _SizedValue[_ShardData],
) -> _SizedValue[KNNModel]:
    """Build the model of one shard, with the `encoder`, `labels` and `class_weights` of the entire table."""
    table = replace(sized_data.value.table, line_numbers=None, metadata=None)
    training_rows = TrainingRows.from_table(table.recode_labels(labels), encoder.transform(table))
    model = KNNModel.from_rows(settings, encoder, labels, class_weights, training_rows)
    # The search index will add about 1 byte per value and 24 bytes per row.
    return _SizedValue(model, sized_data.byte_count * 9 // 8 + 24 * len(table))


def _search_shard(k: int, shard: _SizedValue[KNNModel], queries: EncodedRows) -> list[WeightedNeighbors]:
    """Find the `k` nearest neighbors of `queries` in `shard`, as one result per batch of queries."""
    model = shard.value
    batches: list[WeightedNeighbors] = []

    def collect_batch(neighbors: Neighbors) -> None:
        batches.append(compact_neighbors(model.get_weighted_neighbors(neighbors), k))

    model.search_neighbors(queries, collect_batch, k)
    return batches


def _merge_results(
    k: int, first: list[WeightedNeighbors], second: list[WeightedNeighbors]
) -> list[WeightedNeighbors]:
    """Merge two search results for the same queries into the `k` nearest neighbors of each query."""
    return [merge_neighbors(first + second, k)] if first else []


def _predict_from_neighbors(
    vote_rule: VoteRule, needs_probabilities: bool, batches: list[WeightedNeighbors]
) -> Prediction:
    """Apply `vote_rule` to each of `batches`, and return the prediction for all their queries."""
    query_count = sum(len(neighbors.query_indices) for neighbors in batches)
    prediction = vote_rule.allocate_prediction(query_count, needs_probabilities)
    for neighbors in batches:
        vote_rule.predict_into(neighbors, prediction)
    return prediction
