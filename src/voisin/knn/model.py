"""The k-NN model, which commands and estimators share."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from voisin.base.array_checks import require, validate_array
from voisin.base.json_values import JsonObject, State
from voisin.base.threads import make_slices
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector, Vector
from voisin.knn.neighbor_index import NeighborIndex, encode_training_rows, resolve_feature_weight_names
from voisin.knn.settings import KNNSettings, check_k
from voisin.knn.tally import Tally
from voisin.knn.training_rows import TrainingRows
from voisin.knn.voting.aggregation import RowAggregator
from voisin.knn.voting.counting import WeightedNeighbors
from voisin.knn.voting.rule import VoteResult, VoteRule
from voisin.prediction.class_weights import compute_class_weights
from voisin.prediction.protocols import Prediction
from voisin.prediction.target_sign import get_common_sign
from voisin.search.index import Index, Neighbors, ResultCallback
from voisin.search.metrics import LEARNED_METRIC
from voisin.tables.names import ColumnNames
from voisin.tables.sparse import to_dense
from voisin.tables.table import Table

if TYPE_CHECKING:
    from voisin.knn.adjustment import Adjustment
    from voisin.knn.voting.kriging_system import Covariance
    from voisin.search.learned_metric import LearnedMetric

_SCORES_PER_BATCH = 1 << 20


class SquaredTargets(NamedTuple):
    """The values ((target - center) / scale)², aggregated separately as duplicate rows vote by their mean."""

    center: float
    scale: float
    aggregator: RowAggregator


@dataclass(frozen=True, eq=False)
class KNNModel:
    """A fitted k-NN classifier or regressor, optionally with an additive adjustment."""

    family: ClassVar[str] = "knn"

    settings: KNNSettings
    neighbor_index: NeighborIndex = field(repr=False)
    labels: tuple[str, ...]
    class_weights: Vector[np.float64]
    training_rows: TrainingRows
    tuning: JsonObject | None = None
    """The settings that tuning selected, and their leave-one-out score."""
    adjustment: "Adjustment | None" = None
    covariance: "Covariance | None" = None
    """The covariance of the kriging vote. Until tuning has fitted it, that vote is uniform."""

    @classmethod
    def fit(cls, settings: KNNSettings, table: Table, jobs: int) -> "KNNModel":
        """Fit on the usable rows of `table` whose class weight is positive, without tuning `settings`."""
        row_indices = table.find_usable_rows()
        class_weights = np.ones(len(table.labels))
        settings.check_target(table)
        if settings.class_weight is not None and table.target is not None:
            classes = table.target[row_indices]
            row_weights = None if table.weights is None else table.weights[row_indices]
            class_totals = np.bincount(classes, row_weights, len(table.labels))
            class_weights = compute_class_weights(settings.class_weight, table.labels, class_totals)
            row_indices = row_indices[class_weights[classes] > 0]
        dropped_row_count = len(table) - len(row_indices)
        if dropped_row_count:
            table = table.take(row_indices)
        check_k(settings.k, len(table))
        encoder, encoded_rows = encode_training_rows(settings, table, jobs)
        training_rows = TrainingRows.from_table(table, encoded_rows, row_indices, dropped_row_count)
        return cls.from_rows(settings, encoder, table.labels, class_weights, training_rows)

    @classmethod
    def from_rows(
        cls,
        settings: KNNSettings,
        encoder: Encoder,
        labels: tuple[str, ...],
        class_weights: Vector[np.float64],
        training_rows: TrainingRows,
        learned_metric: "LearnedMetric | None" = None,
    ) -> "KNNModel":
        """Create a model from `training_rows` that `encoder` has already encoded."""
        settings = resolve_feature_weight_names(settings, encoder.schema)
        # Duplicate rows are merged only within a class. Regression targets are averaged instead.
        duplicate_keys = training_rows.target if labels else None
        neighbor_index = NeighborIndex.from_rows(
            settings,
            encoder,
            training_rows.encoded_rows,
            duplicate_keys,
            training_rows.groups,
            learned_metric,
        )
        return cls(settings, neighbor_index, labels, class_weights, training_rows)

    @property
    def encoder(self) -> Encoder:
        return self.neighbor_index.encoder

    @property
    def index(self) -> Index:
        return self.neighbor_index.index

    def regroup(self, groups: Vector[np.int32] | None) -> "KNNModel":
        """Return an unadjusted model that uses `groups` for leave-one-out, or `self` if it already does."""
        if groups is self.training_rows.groups:
            return self
        return self._reindex(self.encoder, replace(self.training_rows, groups=groups))

    def _reindex(self, encoder: Encoder, training_rows: TrainingRows) -> "KNNModel":
        """Return an unadjusted model with the same distance and vote, and a new index of `training_rows`."""
        learned_metric = self.neighbor_index.learned_metric
        model = self.from_rows(
            self.settings, encoder, self.labels, self.class_weights, training_rows, learned_metric
        )
        return replace(model, covariance=self.covariance)

    def predict(self, queries: EncodedRows, *, probabilities: bool = False, jobs: int = 1) -> Prediction:
        """Predict `queries` by the vote and any adjustment, with class probabilities if requested."""
        prediction = self.vote_rule.allocate_prediction(len(queries), probabilities)
        if self.adjustment is None:

            def count_votes(neighbors: Neighbors) -> None:
                self.vote_rule.predict_into(self.get_weighted_neighbors(neighbors), prediction)

            self.search_neighbors(queries, count_votes, jobs=jobs)
            return prediction
        for batch_slice in make_slices(len(queries), 1 + _SCORES_PER_BATCH // max(1, len(self.labels))):
            batch = queries.take(batch_slice)
            tally = self.create_tally(len(batch))
            self.search_neighbors(batch, tally.add, jobs=jobs)
            batch_prediction = self.adjust(tally.result, batch, jobs)
            prediction.values[batch_slice] = batch_prediction.values
            if prediction.probabilities is not None:
                prediction.probabilities[batch_slice] = batch_prediction.probabilities
        return prediction

    def create_tally(self, query_count: int) -> Tally:
        """Create a tally of the votes for `query_count` queries, with all that `adjust` requires."""
        prediction = self.vote_rule.allocate_prediction(query_count, probabilities=True)
        aggregator = self._probability_aggregator
        result = VoteResult(
            prediction,
            weight_sums=None if self.covariance is None else np.empty(query_count),
            mean_distances=None if self.covariance is None else np.empty(query_count),
            expected_counts=None if aggregator is None else np.empty((query_count, len(self.labels))),
        )
        return Tally(self.vote_rule, self.voting_model.get_weighted_neighbors, aggregator, result)

    def adjust(self, vote_result: VoteResult, queries: EncodedRows, jobs: int) -> Prediction:
        """Return the prediction for `queries`, from the `vote_result` of a tally and any adjustment."""
        if self.adjustment is None:
            return vote_result.prediction
        return self.adjustment.apply(vote_result, queries, jobs)

    @cached_property
    def _probability_aggregator(self) -> RowAggregator | None:
        probabilities = getattr(self.adjustment, "training_probabilities", None)
        return None if probabilities is None else RowAggregator(probabilities, self.training_rows.weights)

    @cached_property
    def dense_model(self) -> "KNNModel":
        """The unadjusted model with its training rows converted to a dense matrix."""
        encoded_rows = self.training_rows.encoded_rows
        dense_rows = replace(encoded_rows, numbers=to_dense(encoded_rows.numbers))
        training_rows = replace(self.training_rows, encoded_rows=dense_rows)
        return self._reindex(replace(self.encoder, has_sparse_output=False), training_rows)

    @cached_property
    def voting_model(self) -> "KNNModel":
        """The unadjusted model whose predictions are the input of `adjustment`."""
        if self.adjustment is None:
            return self
        vote_targets = self.adjustment.get_vote_targets(self.training_rows.target)
        return replace(self, adjustment=None, training_rows=replace(self.training_rows, target=vote_targets))

    @cached_property
    def target_sign(self) -> int:
        """The sign of every regression prediction, or 0 if predictions may have either sign."""
        if self.adjustment is None:
            return get_common_sign(self.training_rows.target)
        return getattr(self.adjustment, "sign", 0)

    def replace_settings(self, settings: KNNSettings) -> "KNNModel":
        """Return a model with the same index and new `settings`, which may differ only in k and the vote."""
        check_k(settings.k, len(self.training_rows))
        return replace(self, settings=settings)

    @property
    def supports_leave_one_out(self) -> bool:
        return self.settings.is_untuned

    def get_training_table(self) -> Table:
        """Return the training rows as a table, with NaN restored where values were missing."""
        rows = self.training_rows
        levels = tuple(level_index.names for level_index in self.encoder.levels)
        numbers = rows.encoded_rows.numbers
        codes = rows.encoded_rows.codes
        if rows.encoded_rows.missing_mask is not None:
            numbers = np.where(rows.encoded_rows.missing_mask, np.nan, numbers)
        return Table(
            self.encoder.schema, numbers, codes, levels, rows.target, self.labels, rows.weights, rows.groups
        )

    def search_neighbors(
        self,
        queries: EncodedRows,
        callback: ResultCallback,
        k: int | None = None,
        *,
        groups: Vector[np.int32] | None = None,
        jobs: int = 1,
    ) -> None:
        """Pass the neighbors of `queries` to `callback`, as `Index.find_nearest` does.

        `k` defaults to `settings.k`. It is capped at the row count, because a shard may have fewer rows.
        """
        k = min(int(k or self.settings.k), len(self.training_rows))
        self.index.find_nearest(queries, k, callback, groups=groups, jobs=jobs)

    def get_weighted_neighbors(
        self, neighbors: Neighbors, excluded_rows: IndexVector | None = None
    ) -> WeightedNeighbors:
        """Attach targets and weights to `neighbors`. Query i excludes the training row `excluded_rows[i]`."""
        sizes, weights, targets = self._target_aggregator.aggregate(neighbors, excluded_rows)
        if self.settings.class_weight is not None:
            weights *= self.class_weights.take(targets)
        return WeightedNeighbors(
            neighbors.query_indices,
            neighbors.offsets,
            neighbors.kth_distance,
            neighbors.distances,
            sizes,
            weights,
            targets,
            neighbors.row_indices,
        )

    @cached_property
    def _target_aggregator(self) -> RowAggregator:
        return RowAggregator(self.training_rows.target, self.training_rows.weights)

    @cached_property
    def squared_targets(self) -> SquaredTargets:
        """The squared regression targets, from which the variance among a query's neighbors is computed."""
        target = self.training_rows.target
        center = float(np.median(target))
        scale = float(np.ptp(target)) or 1.0
        aggregator = RowAggregator(((target - center) / scale) ** 2, self.training_rows.weights)
        return SquaredTargets(center, scale, aggregator)

    @cached_property
    def vote_rule(self) -> VoteRule:
        vote_rule = VoteRule.from_settings(
            self.settings, len(self.encoder.schema.features), self.class_counts
        )
        if self.covariance is None:
            return vote_rule
        from voisin.knn.voting.kriging import KrigingVote

        class_weights = None if self.settings.class_weight is None else self.class_weights
        kriging = KrigingVote(self.covariance, self.index.space, class_weights, self.mean_class_weight)
        return replace(vote_rule, kriging=kriging)

    @property
    def mean_class_weight(self) -> float:
        """The mean class weight of the training rows, which is 1 for regression."""
        return float(self.class_counts @ self.class_weights) / len(self.training_rows) or 1.0

    @cached_property
    def class_counts(self) -> Vector[np.int64]:
        """The number of training rows in each class. Empty for regression."""
        classes = self.training_rows.target if self.labels else np.empty(0, int)
        return np.bincount(classes, minlength=len(self.labels))

    @property
    def max_leave_one_out_k(self) -> int:
        """The largest k for which every training row has k neighbors outside itself or its group."""
        return count_min_remaining_rows(len(self.training_rows), self.training_rows.groups)

    def select_metadata_columns(self, names: Iterable[str]) -> "KNNModel":
        """Return the model with only the metadata columns in `names`, and any column of source file names."""
        role_by_name = {column.name: column.role for column in self.encoder.schema.columns}
        stored_names = self.metadata_columns
        model_names = [name for name, role in role_by_name.items() if role in ("feature", "class")]
        valid_names = ColumnNames([*model_names, *stored_names])
        requested_names = {valid_names.names[index] for index in valid_names.require_indices(names, "carry")}
        if self.training_rows.metadata is None:
            return self
        selected_names = [
            name for name in stored_names if name in requested_names or name not in role_by_name
        ]
        metadata = self.training_rows.metadata.select(selected_names) if selected_names else None
        return replace(self, training_rows=replace(self.training_rows, metadata=metadata))

    @property
    def metadata_columns(self) -> list[str]:
        return [] if self.training_rows.metadata is None else self.training_rows.metadata.column_names

    def describe_parameters(self) -> JsonObject:
        """Return the intercept and the terms of the adjustment's additive model, if there is one."""
        if self.adjustment is None:
            return {}
        from voisin.additive.shape_functions import describe_terms

        additive = self.adjustment.additive
        return {
            "base": additive.intercept.tolist(),
            "terms": describe_terms(additive, self.encoder, self.training_rows.encoded_rows),
        }

    def summarize(self) -> JsonObject:
        """Return the settings, the row and class counts, and any adjustment and tuning results."""
        summary = {
            "algorithm": "knn",
            "settings": self.settings.get_effective_params(),
            "rows": len(self.training_rows),
        }
        if self.labels:
            summary["classes"] = dict(zip(self.labels, self.class_counts.tolist(), strict=True))
        if self.covariance is not None:
            summary["covariance"] = self.covariance._asdict()
        if self.adjustment is not None:
            summary["adjustment"] = self.adjustment.summarize()
        if self.tuning is not None:
            summary["tuning"] = self.tuning
        return summary

    def to_state(self) -> State:
        """Serialize the model for a model file."""
        learned_metric = self.neighbor_index.learned_metric
        return {
            "settings": self.settings.get_effective_params(),
            "given": self.settings.user_params,
            "encoder": self.encoder.to_state(),
            "labels": list(self.labels),
            "class_weights": self.class_weights,
            "rows": self.training_rows.to_state(),
            "tuning": self.tuning,
            "adjustment": None if self.adjustment is None else self.adjustment.to_state(),
            "covariance": None if self.covariance is None else self.covariance._asdict(),
            "learned_metric": None if learned_metric is None else learned_metric.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> "KNNModel":
        """Validate the result of `to_state`, and restore the model from it."""
        settings = replace(KNNSettings.from_options(**state["given"]), **state["settings"])
        encoder = Encoder.from_state(state["encoder"])
        labels = tuple(state["labels"])
        require(all(isinstance(label, str) for label in labels), "a label is not a string")
        require(bool(labels) or settings.class_weight is None, "a regression model has class weights")
        require(isinstance(state["tuning"], dict | None), "the tuning record is not a mapping")
        class_weights = validate_array(state["class_weights"], np.float64, (len(labels),), min_value=0)
        training_rows = TrainingRows.from_state(state["rows"], encoder, len(labels))
        check_k(settings.k, len(training_rows))
        covariance, learned_metric = _restore_kriging(state, settings, encoder)
        model = cls.from_rows(settings, encoder, labels, class_weights, training_rows, learned_metric)
        model = replace(model, tuning=state["tuning"], covariance=covariance)
        if state["adjustment"] is None:
            return model
        from voisin.knn.adjustment import restore_adjustment

        adjustment = restore_adjustment(
            state["adjustment"],
            encoder,
            len(labels),
            training_rows.encoded_rows,
            is_kriged=covariance is not None,
        )
        return replace(model, adjustment=adjustment)


def _restore_kriging(
    state: State, settings: KNNSettings, encoder: Encoder
) -> "tuple[Covariance | None, LearnedMetric | None]":
    """Validate and restore the covariance and the learned metric, each if `settings` require it."""
    if settings.vote != "kriging":
        return None, None
    from voisin.knn.voting.kriging_system import Covariance
    from voisin.search.learned_metric import LearnedMetric

    require(not encoder.has_sparse_output, "a model with kriging has sparse rows")
    learned_metric = None
    if settings.metric == LEARNED_METRIC:
        learned_metric = LearnedMetric.from_state(
            state["learned_metric"], len(encoder.scales), len(encoder.levels)
        )
    return Covariance.from_state(state["covariance"]), learned_metric


def override_settings(model: KNNModel, **overrides: Any) -> KNNModel:
    """Return a model that shares the index of `model`, with `overrides` for k or the vote settings."""
    return replace(model, settings=replace(model.settings, **overrides))


def rebuild_index(
    model: KNNModel, settings: KNNSettings, learned_metric: "LearnedMetric | None" = None
) -> KNNModel:
    """Return an unadjusted model on the rows of `model`, indexed for `settings` and any `learned_metric`."""
    return KNNModel.from_rows(
        settings, model.encoder, model.labels, model.class_weights, model.training_rows, learned_metric
    )


def count_min_remaining_rows(row_count: int, groups: Vector[np.int32] | None) -> int:
    """Return the number of rows that remain after excluding one row, or the largest of `groups`."""
    excluded_count = 1 if groups is None else int(np.bincount(groups).max())
    return row_count - excluded_count
