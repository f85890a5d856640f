"""Exact neighbor search over a table's features, independent of any target."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from voisin.base.errors import InputError
from voisin.base.validation import build_unique_mapping, check_choice
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Matrix, Vector
from voisin.knn.settings import KNNSettings, check_k
from voisin.search.adaptive import create_index
from voisin.search.index import Index, Neighbors
from voisin.search.metrics import METRICS, get_metric
from voisin.search.ordering import select_k_nearest
from voisin.search.space import SearchSpace
from voisin.tables.names import ColumnNames
from voisin.tables.schema import Schema
from voisin.tables.table import Table

if TYPE_CHECKING:
    from voisin.search.learned_metric import LearnedMetric

_MAX_COLUMN_WEIGHT = 1e12


@dataclass(frozen=True, eq=False)
class NeighborIndex:
    """Encoded rows, the encoder that puts queries in the same space, and a search index over the rows."""

    encoder: Encoder
    rows: EncodedRows
    index: Index = field(repr=False)
    learned_metric: "LearnedMetric | None" = None
    """If set, `index.space` holds the rows after the transformation of this metric."""

    @classmethod
    def fit(cls, settings: KNNSettings, table: Table, jobs: int) -> "NeighborIndex":
        """Index every row of `table` by the metric, the scaling and the feature weights of `settings`."""
        check_choice("metric", settings.metric, METRICS)
        encoder, rows = encode_training_rows(settings, table, jobs)
        return cls.from_rows(resolve_feature_weight_names(settings, encoder.schema), encoder, rows)

    @classmethod
    def from_rows(
        cls,
        settings: KNNSettings,
        encoder: Encoder,
        rows: EncodedRows,
        duplicate_keys: Vector[np.int32] | None = None,
        groups: Vector[np.int32] | None = None,
        learned_metric: "LearnedMetric | None" = None,
    ) -> "NeighborIndex":
        """Index rows that are already encoded. `duplicate_keys` and `groups` are passed to `SearchSpace`."""
        if learned_metric is not None:
            return cls(
                encoder, rows, learned_metric.create_index(rows, duplicate_keys, groups), learned_metric
            )
        if settings.metric == "cosine" and encoder.schema.nominal:
            raise InputError(
                "cosine_with_nominal_columns",
                "`metric='cosine'` requires numeric features, but {column_names:list} "
                "{column_names:plural:is/are} nominal. Exclude {column_names:plural:it/them}, or use another "
                "metric.",
                column_names=[column.name for column in encoder.schema.nominal],
            )
        weights = compute_column_weights(settings, encoder)
        space = SearchSpace(
            rows, get_metric(settings.metric), encoder.scales, weights, duplicate_keys, groups
        )
        return cls(encoder, rows, create_index(space))

    def find_nearest(
        self, queries: EncodedRows | None, k: int, *, groups: Vector[np.int32] | None = None, jobs: int = 1
    ) -> tuple[Matrix[np.float64], Matrix[np.int64]]:
        """Return the distances and indices of each query's `k` nearest rows. Ties are ordered by index.

        If `queries` is None, each indexed row is a query that excludes itself. With `groups`, a query skips
        the rows of its group.
        """
        check_k(k, len(self.rows) - (queries is None))
        if queries is None:
            return find_nearest_others(self.index, self.rows, np.arange(len(self.rows)), k, None, jobs)
        return _find_k_nearest(self.index, queries, k, groups, jobs)


def find_nearest_others(
    index: Index,
    rows: EncodedRows,
    row_indices: Vector[np.intp],
    k: int,
    groups: Vector[np.int32] | None,
    jobs: int,
) -> tuple[Matrix[np.float64], Matrix[np.int64]]:
    """Find the `k` nearest of the indexed `rows` for each of `row_indices`, without itself or its group.

    `row_indices` must be strictly ascending.
    """
    queries = rows if len(row_indices) == len(rows) else rows.take(row_indices)
    if groups is not None:
        return _find_k_nearest(index, queries, k, groups[row_indices], jobs)
    distances, neighbor_indices = _find_k_nearest(index, queries, k + 1, None, jobs)
    is_other_row = neighbor_indices != row_indices[:, None]
    # Among more than k + 1 duplicates, a row may be absent from its own list.
    is_other_row[is_other_row.all(axis=1), -1] = False
    return distances[is_other_row].reshape(-1, k), neighbor_indices[is_other_row].reshape(-1, k)


def _find_k_nearest(
    index: Index, queries: EncodedRows, k: int, groups: Vector[np.int32] | None, jobs: int
) -> tuple[Matrix[np.float64], Matrix[np.int64]]:
    """Return the distances and indices of exactly `k` rows per query. See `NeighborIndex.find_nearest`."""
    distances = np.empty((len(queries), k))
    row_indices = np.empty((len(queries), k), np.int64)

    def store_neighbors(neighbors: Neighbors) -> None:
        batch_distances, batch_row_indices = select_k_nearest(neighbors, k)
        distances[neighbors.query_indices] = batch_distances
        row_indices[neighbors.query_indices] = batch_row_indices

    index.find_nearest(queries, int(k), store_neighbors, groups=groups, jobs=jobs)
    return distances, row_indices


def encode_training_rows(settings: KNNSettings, table: Table, jobs: int) -> tuple[Encoder, EncodedRows]:
    """Fit an encoder on every row of `table`, and encode the rows with it."""
    encoder = Encoder.fit(table, scale=settings.scale, jobs=jobs)
    if settings.metric == "euclidean":
        encoder.check_squared_differences()
    is_complete = bool((encoder.moments.value_count == len(table)).all())
    return encoder, encoder.transform(table, assume_no_missing=is_complete, jobs=jobs)


def resolve_feature_weight_names(settings: KNNSettings, schema: Schema) -> KNNSettings:
    """Replace the keys of `settings.feature_weights` with the exact names of the columns in `schema`.

    A key may name an ignored column.
    """
    if not settings.feature_weights:
        return settings
    valid_names = ColumnNames(
        [column.name for column in schema.columns if column.role in ("feature", "ignored")]
    )
    resolved_items = (
        (valid_names.names[valid_names.require_index(name, "feature_weights")], weight)
        for name, weight in settings.feature_weights.items()
    )
    return replace(settings, feature_weights=build_unique_mapping("feature_weights", resolved_items))


def compute_column_weights(settings: KNNSettings, encoder: Encoder) -> Vector[np.float64]:
    """Return the weights of the numeric features, then the nominal ones.

    A nominal feature without any training level has weight 0.
    """
    schema = encoder.schema
    weights = np.ones(len(schema.features))
    if user_weights := settings.feature_weights:
        weights[:] = [user_weights.get(column.name, 1.0) for column in schema.numeric + schema.nominal]
    is_in_range = ((weights >= 0) & (weights <= _MAX_COLUMN_WEIGHT)).all()
    if not (is_in_range and weights.any()):
        raise InputError(
            "feature_weights_out_of_range",
            "The values of `feature_weights` must be from 0 to {max_weight:g}, and at least one feature must "
            "have a positive weight.",
            max_weight=_MAX_COLUMN_WEIGHT,
        )
    weights[len(schema.numeric) :] *= [bool(level_index.names) for level_index in encoder.levels]
    return weights
