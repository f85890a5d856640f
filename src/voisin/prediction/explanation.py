"""Explanations of k-NN and LVQ predictions, and their conversion to a table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from voisin.io.value_types import mark_label_field
from voisin.jit.arrays import IndexVector, Matrix, TargetVector, Vector
from voisin.prediction.output import format_predictions
from voisin.prediction.protocols import Prediction
from voisin.tables.arrow import from_numpy
from voisin.tables.levels import MISSING

CLIPPING_TERM = "clipping at 0"
"""The name of the adjustment that clips a prediction to the common sign of the training targets."""
_LABEL_COLUMNS = ("prediction", "class", "rival")


class ScoreDecomposition(NamedTuple):
    """The additive components of an adjusted classifier's scores, whose softmax is its probabilities."""

    intercept: Vector[np.float64]
    effects: dict[str, Matrix[np.float64]]
    """The scores of each additive term, of shape (queries, classes), by term name."""
    neighbor_scores: Matrix[np.float64]

    def decompose_log_odds(
        self, query_indices: IndexVector, classes: IndexVector, runner_up_classes: IndexVector
    ) -> tuple[Vector[np.float64], Vector[np.float64], dict[str, Vector[np.float64]]]:
        """Split the log-odds of `classes` against `runner_up_classes` for each of `query_indices`.

        Returns the contributions of the intercept, of the neighbors, and of each additive term.
        """

        def compute_margins(scores: Matrix[np.float64]) -> Vector[np.float64]:
            return scores[query_indices, classes] - scores[query_indices, runner_up_classes]

        effects = {name: compute_margins(scores) for name, scores in self.effects.items()}
        intercepts = self.intercept[classes] - self.intercept[runner_up_classes]
        return intercepts, compute_margins(self.neighbor_scores), effects


@dataclass(frozen=True, eq=False)
class Explanation:
    """The predictions for some queries, with one record per neighbor or prototype of each query."""

    prediction: Prediction
    labels: tuple[str, ...]
    query_indices: IndexVector
    source_indices: dict[str, IndexVector]
    """The 0-based training row or prototype of each record. Empty if `detail_columns` has line numbers."""
    detail_columns: dict[str, pa.Array]
    targets: TargetVector
    metadata: pa.Table | None
    feature_values: pa.Table
    contributions: dict[str, Vector[np.float64]]
    """The contribution of each feature to each record's distance, by feature name."""
    predict_ablations: Callable[[], tuple[list[str], Prediction]] | None = None
    """For a k-NN vote, returns the feature names and the first query's prediction without each feature."""
    adjustments: dict[str, Vector[np.float64]] = field(default_factory=dict)
    """For adjusted regression, the offset that each additive term adds to each record's target."""
    score_decomposition: ScoreDecomposition | None = None

    def get_class_and_runner_up(
        self, predictions: TargetVector | None = None
    ) -> tuple[IndexVector, IndexVector]:
        """Return the predicted class of each query, and the most probable of the other classes.

        The most probable class is used if `predictions` is None, and wherever it is MISSING.
        """
        classes, probabilities = self.prediction
        assert probabilities is not None
        if predictions is not None:
            classes = np.where(predictions == MISSING, classes, predictions)
        is_predicted_class = np.arange(len(self.labels)) == classes[:, None]
        return classes, np.where(is_predicted_class, -1, probabilities).argmax(axis=1)

    def to_table(
        self,
        *,
        first_row_number: int,
        predictions: TargetVector | None = None,
        index_base: int = 1,
        format_targets: Callable[[TargetVector], pa.Array] | None = None,
    ) -> pa.Table:
        """Return a table with one row per record.

        Queries are numbered from `first_row_number`, and training rows or prototypes from `index_base`.
        `predictions` overrides the model's predictions. `format_targets` converts class codes or regression
        targets to an output column.
        """
        if format_targets is None:
            format_targets = partial(format_predictions, labels=self.labels)
        if predictions is None:
            predictions = self.prediction.values
        columns = {
            "row": from_numpy(self.query_indices.astype(np.int64) + first_row_number),
            "prediction": format_targets(predictions.take(self.query_indices)),
        }
        for name, indices in self.source_indices.items():
            columns[name] = from_numpy(indices.astype(np.int64) + index_base)
        columns["class" if self.labels else "value"] = format_targets(self.targets)
        columns |= self.detail_columns

        terms = {f"share({name})": values for name, values in self.contributions.items()}
        terms |= {f"adjustment({name})": values for name, values in self.adjustments.items()}
        if self.score_decomposition is not None:
            classes, runner_up_classes = self.get_class_and_runner_up(predictions)
            intercepts, neighbor_scores, effects = self.score_decomposition.decompose_log_odds(
                np.arange(len(classes)), classes, runner_up_classes
            )
            scores = {
                "log_odds": sum(effects.values(), intercepts + neighbor_scores),
                "base": intercepts,
                "neighbors": neighbor_scores,
            }
            columns["rival"] = format_targets(runner_up_classes.take(self.query_indices))
            columns |= {name: from_numpy(values.take(self.query_indices)) for name, values in scores.items()}
            terms |= {f"effect({name})": values.take(self.query_indices) for name, values in effects.items()}
        term_columns = {name: from_numpy(values) for name, values in terms.items()}

        for table in (self.metadata, self.feature_values):
            if table is None:
                continue
            for name, column in zip(table.column_names, table.columns, strict=True):
                while name in columns or name in term_columns:
                    name = f"training({name})"
                columns[name] = column
        columns |= term_columns
        fields = [pa.field(name, column.type) for name, column in columns.items()]
        fields = [
            mark_label_field(field, self.labels) if field.name in _LABEL_COLUMNS else field
            for field in fields
        ]
        return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))
