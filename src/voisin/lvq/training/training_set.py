"""The training set: a table that is embedded once and shared by any number of networks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.encoding.encoder import Encoder
from voisin.jit.arrays import Matrix, Vector
from voisin.lvq.embedding import MAX_LEVELS_WITHOUT_PROFILES, ONE_HOT_VALUE, EmbeddedRows, Embedding
from voisin.lvq.training.class_profiles import compute_class_profiles
from voisin.prediction.class_weights import ClassWeight, compute_class_weights
from voisin.tables.levels import UNSEEN
from voisin.tables.table import RowSelection, Table


class EvaluationSet(NamedTuple):
    """The rows to classify after every epoch. An error on row i adds `error_weights[i]` to its error bin."""

    row_indices: Vector[np.int64]
    error_bins: Vector[np.int64]
    error_weights: Vector[np.float64]
    bin_count: int


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The embedded rows of a training table, with their classes and weights."""

    embedding: Embedding
    vectors: EmbeddedRows
    """The rows for training steps. Their class profiles are leave-one-out estimates."""
    evaluation_vectors: EmbeddedRows
    """The rows for error counting, embedded as for prediction. Without profiles, they equal `vectors`."""
    codes: Matrix[np.int32]
    classes: Vector[np.int32]
    weights: Vector[np.float64]
    labels: tuple[str, ...]

    @classmethod
    def from_table(
        cls, table: Table, *, scale: bool | str = True, class_weight: ClassWeight = None, jobs: int = 1
    ) -> "TrainingSet":
        """Encode and embed `table`, which must be a result of `Table.select_usable_rows`."""
        reject_regression_target(table)
        assert table.target is not None
        # A level that occurs in only one row may identify a person, and is uninformative about other rows.
        encoder = Encoder.fit(table, scale=scale, drop_singleton_levels=True, jobs=jobs)
        encoder.check_squared_differences()
        encoded_rows = encoder.transform(table)
        embedding = Embedding.fit(encoder, encoded_rows)
        vectors = embedding.embed(encoded_rows)
        weights = np.ones(len(table)) if table.weights is None else table.weights / table.weights.max()
        class_totals = np.bincount(table.target, weights, len(table.labels))
        weights *= compute_class_weights(class_weight, table.labels, class_totals)[table.target]
        training_set = cls(
            embedding=embedding,
            vectors=vectors,
            evaluation_vectors=vectors,
            codes=encoded_rows.codes,
            classes=table.target.copy(),
            weights=weights,
            labels=table.labels,
        )
        return training_set.fit_class_profiles(slice(None))

    def fit_class_profiles(self, selection: RowSelection) -> "TrainingSet":
        """Return the same rows, with class profiles that are estimated only from the rows in `selection`."""
        level_counts = [len(levels.names) for levels in self.embedding.encoder.levels]
        if max(level_counts, default=0) <= MAX_LEVELS_WITHOUT_PROFILES:
            return self
        weights = np.zeros(len(self.weights))
        weights[selection] = self.weights[selection]
        level_profiles = {}
        row_profiles = []
        for j, level_count in enumerate(level_counts):
            if level_count > MAX_LEVELS_WITHOUT_PROFILES:
                level_indices = self.codes[:, j] - UNSEEN
                profiles = compute_class_profiles(level_indices, level_count - UNSEEN, self.classes, weights)
                level_profiles[j] = profiles.by_level
                row_profiles.append(profiles.by_row)
        embedding = replace(self.embedding, profiles=level_profiles)
        numbers = self.vectors.numbers[:, : embedding.profile_bounds[0]]
        level_dimensions = embedding.get_level_dimensions(self.codes)
        vectors = EmbeddedRows(np.hstack([numbers, *row_profiles]), level_dimensions)
        evaluation_vectors = EmbeddedRows(embedding.append_profiles(numbers, self.codes), level_dimensions)
        return replace(self, embedding=embedding, vectors=vectors, evaluation_vectors=evaluation_vectors)

    @cached_property
    def ranges(self) -> Vector[np.float64]:
        """The range of the rows in each dimension, or 1 in every dimension if all ranges are 0."""
        encoder = self.embedding.encoder
        moments = encoder.scaling_moments
        ranges = np.full(self.embedding.dimension_count, ONE_HOT_VALUE)
        ranges[: len(encoder.scales)] = np.maximum(moments.high - moments.low, 0) * encoder.scales
        return ranges if ranges.any() else ranges + 1

    def build_evaluation_set(self, error_bins: Vector[np.int64], bin_count: int) -> EvaluationSet:
        """Build an evaluation set of all rows. Duplicates within an error bin become one weighted row."""
        keys = np.column_stack([self.evaluation_vectors.numbers, self.codes, error_bins])
        _, row_indices, duplicate_counts = np.unique(
            keys.view(f"V{keys[0].nbytes}")[:, 0], return_index=True, return_counts=True
        )
        order = np.lexsort((row_indices, error_bins[row_indices]))
        row_indices = row_indices[order]
        error_weights = duplicate_counts[order].astype(np.float64)
        return EvaluationSet(row_indices, error_bins[row_indices], error_weights, bin_count)


def reject_regression_target(table: Table) -> None:
    """Raise `InputError` if `table` has a regression target."""
    if not table.is_regression:
        return
    target = table.schema.target
    if target is None:
        column_name = None
        subject = Diagnostic("unnamed_target", "The target")
    else:
        column_name = target.name
        subject = Diagnostic(
            "named_target", "The target column {column_name:quoted}", column_name=column_name
        )
    raise InputError(
        "regression_unsupported",
        "{subject} is numeric, but LVQ supports only classification. Use knn for regression, or list the "
        "target in `nominal` if its values are classes.",
        subject=subject,
        column_name=column_name,
        file=table.source,
    )
