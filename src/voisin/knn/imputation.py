"""k-NN imputation, which fills a missing value from the nearest donors in the row's observed columns.

The donors of a column are the training rows that have a value in it. A row's distances are the same for all
its missing values, so one search of the shared index, for somewhat more than k neighbors, usually serves them
all. A value with too few donors among those neighbors is searched in an index of its column's donors.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voisin.base.errors import InputError
from voisin.base.validation import check_choice
from voisin.encoding.encoder import Encoder
from voisin.encoding.hash_table import find_first_occurrences
from voisin.encoding.rows import ABSENT, EncodedRows
from voisin.jit.arrays import Matrix, TargetVector, Vector
from voisin.knn.neighbor_index import NeighborIndex
from voisin.knn.settings import KNNSettings
from voisin.knn.voting.aggregation import RowAggregator
from voisin.knn.voting.counting import WeightedNeighbors
from voisin.knn.voting.rule import VoteRule
from voisin.leakage.hashing import hash_rows, renumber_occurrences
from voisin.prediction.protocols import Prediction
from voisin.search.adaptive import create_index
from voisin.search.exhaustive import ExhaustiveIndex
from voisin.search.index import Index, Neighbors
from voisin.search.ordering import argsort_by_distance, restrict_neighbors
from voisin.tables.filling.fill import ColumnFill
from voisin.tables.filling.grid import ValueGrid
from voisin.tables.levels import MISSING
from voisin.tables.schema import Column
from voisin.tables.sparse import is_sparse
from voisin.tables.table import Table

# Each column's index holds a copy of the rows. They are cached only if all copies fit this many elements.
_MAX_CACHED_ELEMENTS = 1 << 25
# A column that a smaller fraction of the training rows has would need too many neighbors in the shared index.
_MIN_SHARED_DONOR_FRACTION = 0.4
# With fewer features, the shared tree often splits by the absent column, and so prunes too little.
_MIN_SHARED_FEATURE_COUNT = 8


class _ColumnVote(NamedTuple):
    """The vote of the rows of an index on the missing values of one column."""

    rule: VoteRule
    aggregator: RowAggregator

    def predict_into(self, neighbors: Neighbors, prediction: Prediction) -> None:
        """Write the values of the queries of `neighbors` to `prediction`."""
        # Summing in row order makes a mean independent of the index and of the other queries.
        row_order = argsort_by_distance(neighbors.offsets, neighbors.row_indices.astype(np.float64))
        neighbors = neighbors.reorder_items(row_order)
        weighted_neighbors = WeightedNeighbors(
            neighbors.query_indices,
            neighbors.offsets,
            neighbors.kth_distance,
            neighbors.distances,
            *self.aggregator.aggregate(neighbors),
        )
        self.rule.predict_into(weighted_neighbors, prediction)


class _ColumnDonors(NamedTuple):
    """The donors of one column. `mask`, `target` and `vote` cover all rows of the shared index."""

    mask: Vector[np.bool_]
    fraction: float
    """The mean of `mask`."""
    target: TargetVector
    labels: Sequence[str]
    vote: _ColumnVote


class _ColumnTask(NamedTuple):
    """The distinct queries that lack one column, and their imputed values."""

    donors: _ColumnDonors
    query_indices: Vector[np.intp]
    prediction: Prediction
    pending_mask: Vector[np.bool_]
    """The mask of the `query_indices` that `prediction` does not have yet."""


@dataclass(frozen=True, eq=False)
class Imputer:
    """A k-NN imputer, whose indexes are built on first use."""

    settings: KNNSettings
    neighbor_index: NeighborIndex
    """The index of the donor rows. Its encoder gives the scaling that the indexes of all columns share."""
    donor_indices: Vector[np.intp]
    """The index of each donor row in the training table."""
    donor_weights: Vector[np.float64] | None
    grids: Mapping[str, ValueGrid | None]
    """The precision of the numeric columns that have one, by name."""
    _donor_cache: dict[int, _ColumnDonors | None] = field(default_factory=dict, init=False)
    _column_index_cache: dict[int, Index] = field(default_factory=dict, init=False)

    @classmethod
    def fit(
        cls, settings: KNNSettings, table: Table, grids: Mapping[str, ValueGrid | None], jobs: int
    ) -> "Imputer":
        """Fit on the rows of `table` whose weight is above 0. The target is not used."""
        _check_settings(settings)
        _reject_sparse(table)
        donor_indices = np.arange(len(table)) if table.weights is None else np.flatnonzero(table.weights > 0)
        if not len(donor_indices):
            raise InputError(
                "all_weights_zero",
                "All row weights are zero. At least one must be positive.",
                file=table.source,
            )
        if len(donor_indices) < len(table):
            table = table.take(donor_indices)
        return cls(settings, NeighborIndex.fit(settings, table, jobs), donor_indices, table.weights, grids)

    @property
    def encoder(self) -> Encoder:
        return self.neighbor_index.encoder

    def replace_vote_settings(self, k: int, vote: str) -> "Imputer":
        """Return an imputer on the same donor rows, with new values of `k` and `vote`."""
        settings = replace(self.settings, k=k, vote=vote)
        _check_settings(settings)
        return replace(self, settings=settings)

    @property
    def empty_columns(self) -> list[Column]:
        """The features in which no training row has a value."""
        encoder = self.encoder
        level_counts = [len(level_index.names) for level_index in encoder.levels]
        counts = [*encoder.moments.value_count, *level_counts]
        columns = encoder.schema.numeric + encoder.schema.nominal
        return [column for column, count in zip(columns, counts, strict=True) if not count]

    def iter_fills(self, table: Table, jobs: int) -> Iterator[ColumnFill]:
        """Yield the imputed values for each column of `table` that has missing values and donors."""
        _reject_sparse(table)
        encoder = self.encoder
        table = encoder.select_features(table)
        codes = encoder.transform(table).codes
        missing_masks = np.concatenate([np.isnan(table.numbers), codes == MISSING], axis=1)
        incomplete_rows = np.flatnonzero(missing_masks.any(axis=1))
        missing_masks = missing_masks[incomplete_rows].T
        queries = EncodedRows(table.numbers, np.where(codes == MISSING, ABSENT, codes), is_partial=True)
        # Rows with few observed values are often duplicates, and each ties with many donors.
        first_indices, inverse_indices = _find_unique_rows(queries.take(incomplete_rows))
        queries = queries.take(incomplete_rows[first_indices])

        tasks = {}
        for column_index in np.flatnonzero(missing_masks.any(axis=1)).tolist():
            if donors := self._get_donors(column_index):
                query_indices = np.flatnonzero(missing_masks[column_index, first_indices])
                prediction = donors.vote.rule.allocate_prediction(len(query_indices), probabilities=False)
                pending_mask = np.ones(len(query_indices), bool)
                tasks[column_index] = _ColumnTask(donors, query_indices, prediction, pending_mask)
        for query_index in np.flatnonzero(missing_masks[:, first_indices].all(axis=0)).tolist():
            self._impute_empty_query(query_index, list(tasks.values()))
        self._search_shared_index(queries, list(tasks.values()), jobs)

        columns = encoder.schema.numeric + encoder.schema.nominal
        for column_index, task in tasks.items():
            if task.pending_mask.any():
                self._search_column_index(queries, column_index, task, jobs)
            column = columns[column_index]
            missing_mask = missing_masks[column_index]
            values = task.prediction.values
            grid = self.grids.get(column.name)
            if grid is not None:
                values = grid.round_to_ticks(values)
            values = values[np.searchsorted(task.query_indices, inverse_indices[missing_mask])]
            labels = tuple(task.donors.labels)
            parsed_values = None if labels else table.numbers[:, column_index]
            column_format = encoder.schema.get_format(column.name)
            yield ColumnFill(
                column, column_format, incomplete_rows[missing_mask], values, labels, grid, parsed_values
            )

    def _impute_empty_query(self, query_index: int, tasks: list[_ColumnTask]) -> None:
        """Impute a query without any value, which needs no search because all donors tie at distance 0."""
        index = ExhaustiveIndex(self.neighbor_index.index.space)
        for task in tasks:
            positions = np.searchsorted(task.query_indices, [query_index]).astype(np.int32)
            distances = np.where(task.donors.mask, 0, np.inf)[None]
            vote = task.donors.vote
            vote.predict_into(index.select_neighbors(positions, distances, vote.rule.k), task.prediction)
            task.pending_mask[positions] = False

    def _search_shared_index(self, queries: EncodedRows, tasks: list[_ColumnTask], jobs: int) -> None:
        """Search once per query, and impute the values of `tasks` that have k donors among its neighbors."""
        tasks = [
            task
            for task in tasks
            if task.donors.fraction >= _MIN_SHARED_DONOR_FRACTION and task.pending_mask.any()
        ]
        if not tasks or len(self.encoder.schema.features) < _MIN_SHARED_FEATURE_COUNT:
            return
        # `positions[i, j]` is the position of query j in `tasks[i].query_indices` if it is pending, else -1.
        positions = np.full((len(tasks), len(queries)), -1, np.int32)
        for task_positions, task in zip(positions, tasks, strict=True):
            task_positions[task.query_indices[task.pending_mask]] = np.flatnonzero(task.pending_mask)
        query_indices = np.flatnonzero(positions.max(axis=0) >= 0)
        neighbor_count = _count_required_neighbors(
            self.settings.k, min(task.donors.fraction for task in tasks)
        )

        def impute_batch(neighbors: Neighbors) -> None:
            neighbors = neighbors.reorder_items(argsort_by_distance(neighbors.offsets, neighbors.distances))
            batch_positions = positions[:, query_indices[neighbors.query_indices]]
            for task_positions, task in zip(batch_positions, tasks, strict=True):
                list_indices = np.flatnonzero(task_positions >= 0)
                if not len(list_indices):
                    continue
                vote = task.donors.vote
                task_neighbors = neighbors._replace(query_indices=task_positions)
                task_neighbors = restrict_neighbors(
                    task_neighbors, list_indices, task.donors.mask, vote.rule.k
                )
                if len(task_neighbors.query_indices):
                    vote.predict_into(task_neighbors, task.prediction)
                    task.pending_mask[task_neighbors.query_indices] = False

        neighbor_count = min(neighbor_count, len(self.donor_indices))
        self._shared_index.find_nearest(queries.take(query_indices), neighbor_count, impute_batch, jobs=jobs)

    def _search_column_index(
        self, queries: EncodedRows, column_index: int, task: _ColumnTask, jobs: int
    ) -> None:
        """Impute the pending values of `task` from an index of the donors of column `column_index`."""
        donors = task.donors
        target = donors.target[donors.mask]
        index = self._column_index_cache.get(column_index)
        if index is None:
            space = self.neighbor_index.index.space
            # No query has a value in this column, so the index must not split by it.
            weights = space.weights.copy()
            weights[column_index] = 0
            index = create_index(
                replace(
                    space,
                    encoded_rows=replace(space.encoded_rows, missing_mask=None).take(
                        np.flatnonzero(donors.mask)
                    ),
                    weights=weights if weights.any() else space.weights,
                    duplicate_keys=target if donors.labels else None,
                )
            )
            if len(donors.mask) * len(weights) ** 2 <= _MAX_CACHED_ELEMENTS:
                self._column_index_cache[column_index] = index
        row_weights = None if self.donor_weights is None else self.donor_weights[donors.mask]
        vote = donors.vote._replace(aggregator=RowAggregator(target, row_weights))
        positions = np.flatnonzero(task.pending_mask).astype(np.int32)

        def impute_batch(neighbors: Neighbors) -> None:
            neighbors = neighbors._replace(query_indices=positions[neighbors.query_indices])
            vote.predict_into(neighbors, task.prediction)

        index.find_nearest(queries.take(task.query_indices[positions]), vote.rule.k, impute_batch, jobs=jobs)

    @cached_property
    def _shared_index(self) -> Index:
        """An index of all rows, which merges only those with the same levels and missing values."""
        space = self.neighbor_index.index.space
        rows = space.encoded_rows
        key_columns = rows.codes.T
        if rows.missing_mask is not None:
            key_columns = np.concatenate([key_columns, np.packbits(rows.missing_mask, axis=1).T])
        return create_index(replace(space, duplicate_keys=_find_first_equal_rows(key_columns)))

    def _get_donors(self, column_index: int) -> _ColumnDonors | None:
        """Return the cached donors of a column, or None if it has none.

        `column_index` counts the numeric columns, then the nominal ones.
        """
        if column_index not in self._donor_cache:
            self._donor_cache[column_index] = self._find_donors(column_index)
        return self._donor_cache[column_index]

    def _find_donors(self, column_index: int) -> _ColumnDonors | None:
        """Compute the result of `_get_donors`."""
        rows = self.neighbor_index.rows
        numeric_count = len(self.encoder.scales)
        labels: Sequence[str] = ()
        target: TargetVector
        if column_index < numeric_count:
            grid = self.grids.get(self.encoder.schema.numeric[column_index].name)
            target = rows.numbers[:, column_index] if grid is None else grid.indices[self.donor_indices]
            mask = (
                np.ones(len(rows), bool) if rows.missing_mask is None else ~rows.missing_mask[:, column_index]
            )
        else:
            target = rows.codes[:, column_index - numeric_count]
            labels = self.encoder.levels[column_index - numeric_count].names
            mask = target != MISSING
        donor_count = int(np.count_nonzero(mask))
        if not donor_count:
            return None
        settings = replace(self.settings, k=min(self.settings.k, donor_count))
        class_counts = np.bincount(target[mask] if labels else np.empty(0, int), minlength=len(labels))
        rule = VoteRule.from_settings(settings, len(self.encoder.schema.features), class_counts)
        vote = _ColumnVote(rule, RowAggregator(target, self.donor_weights))
        return _ColumnDonors(mask, donor_count / len(rows), target, labels, vote)


def _count_required_neighbors(k: int, donor_fraction: float) -> int:
    """Return a neighbor count that almost always includes `k` donors, if values are missing at random.

    The count is negative binomial. The result exceeds its mean by 5 standard deviations and 2 donors.
    """
    if donor_fraction == 1:
        return k
    return math.ceil((k + 2 + 5 * math.sqrt(k * (1 - donor_fraction))) / donor_fraction)


def _check_settings(settings: KNNSettings) -> None:
    """Reject the softmax and kriging votes and the cosine metric, which imputation does not support."""
    check_choice("weights", settings.vote, ("uniform", "distance"))
    if settings.metric == "cosine":
        raise InputError(
            "cosine_with_imputation",
            "`metric='cosine'` cannot compare rows with missing values. Use another metric.",
        )


def _find_unique_rows(encoded_rows: EncodedRows) -> tuple[Vector[np.intp], Vector[np.int32]]:
    """Return the index of the first occurrence of each distinct row, and the inverse indices."""
    numbers = np.ascontiguousarray(np.nan_to_num(encoded_rows.numbers, nan=np.inf).T)
    codes = encoded_rows.codes.T
    if len(numbers):
        codes = np.concatenate([find_first_occurrences(numbers), codes])
    return renumber_occurrences(_find_first_equal_rows(codes))


def _find_first_equal_rows(columns: Matrix[np.int32]) -> Vector[np.int32]:
    """Return the first row with the same values, for each row of the transposed matrix `columns`."""
    return find_first_occurrences(hash_rows(np.ascontiguousarray(columns, np.int32)))


def _reject_sparse(table: Table) -> None:
    if is_sparse(table.numbers):
        raise InputError(
            "sparse_imputation",
            "Sparse rows cannot be imputed, because a value that is not stored is 0, not missing.",
        )
