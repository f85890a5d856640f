"""A trained LVQ model: labeled prototypes, and the metric that determines the nearest one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pyarrow as pa

from voisin.base.array_checks import require, validate_array
from voisin.base.errors import InputError
from voisin.base.formatting import TIMESTAMP_RANGE
from voisin.base.json_values import JsonObject, State
from voisin.base.threads import Threads, make_slices
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Array3D, Matrix, Vector
from voisin.lvq.embedding import ONE_HOT_VALUE, EmbeddedRows, Embedding
from voisin.lvq.geometry import GEOMETRIES, PLAIN, PROJECTED, WEIGHTED, Assignment, Geometry
from voisin.lvq.probabilities import compute_class_distances, compute_class_probabilities
from voisin.lvq.settings import ALGORITHMS
from voisin.prediction.protocols import Prediction, UncertaintyEstimate
from voisin.tables.arrow import to_string_array
from voisin.tables.export import export_features
from voisin.tables.levels import MISSING
from voisin.tables.table import Table

MAX_DISTANCE_FACTOR = 1e12

# A larger difference between prototypes in a level's dimension comes from the data, not the initial jitter.
_MIN_LEVEL_DIFFERENCE = 0.01
_MAX_BATCH_MULTIPLICATIONS = 1 << 25
_MAX_BATCH_ELEMENTS = 1 << 18
# Each batch creates a new network, which costs as much as classifying a few dozen rows.
_MIN_BATCH_SIZE = 256


@dataclass(frozen=True, eq=False)
class LVQModel:
    """A nearest-prototype classifier. It implements the `Model` protocol."""

    family: ClassVar[str] = "lvq"

    embedding: Embedding
    labels: tuple[str, ...]
    algorithm: str
    geometry: Geometry
    prototypes: Matrix[np.float64]
    """One row per prototype, in the coordinates of `embedding`."""
    classes: Vector[np.int32]
    """The class code of each prototype."""
    metric: Array3D[np.float64]
    sharpness: float
    class_counts: Vector[np.int64]
    """The number of training rows per class."""
    history: Vector[np.float64]
    """The training error rate after each epoch."""
    settings: JsonObject
    training_distances: Vector[np.float64]
    """The sorted distances from a sample of training rows to the nearest prototype. Empty in older files."""
    distance_factors: Vector[np.float64] | None = None
    """Per class, the factor on squared distances that restores the priors after class-balanced training."""

    @property
    def encoder(self) -> Encoder:
        return self.embedding.encoder

    def predict(self, queries: EncodedRows, *, probabilities: bool = False, jobs: int = 1) -> Prediction:
        """Predict the class of each query, and the class probabilities if `probabilities` is set."""
        return self._predict(queries, probabilities, jobs)

    @property
    def supports_leave_one_out(self) -> bool:
        return False

    def estimate_uncertainty(self, queries: EncodedRows, *, jobs: int = 1) -> UncertaintyEstimate:
        """Predict with probabilities, and compute the distance from each query to its nearest prototype."""
        squared_distances = np.empty(len(queries))
        prediction = self._predict(queries, True, jobs, squared_distances)
        return UncertaintyEstimate(prediction, np.sqrt(squared_distances), np.zeros(len(queries)))

    def _predict(
        self,
        queries: EncodedRows,
        return_probabilities: bool,
        jobs: int,
        out_distances: Vector[np.float64] | None = None,
    ) -> Prediction:
        """Predict the classes of `queries` in batches, on `jobs` threads.

        With `return_probabilities`, `out_distances` receives the squared distance from each query to its
        nearest prototype, without `distance_factors`.
        """
        class_count = len(self.labels)
        predictions = np.empty(len(queries), np.int32)
        probabilities = np.empty((len(queries), class_count)) if return_probabilities else None

        def predict_batch(batch: slice) -> None:
            vectors = self.embedding.embed(queries.take(batch))
            assignment = self.assign_prototypes(vectors, return_distances=return_probabilities)
            predictions[batch] = self.classes[assignment.winners]
            if probabilities is None:
                return
            distances = compute_class_distances(assignment.distances, self.classes, class_count)
            probabilities[batch] = compute_class_probabilities(distances, predictions[batch], self.sharpness)
            if out_distances is not None:
                if self.distance_factors is not None:
                    distances = distances / self.distance_factors
                out_distances[batch] = reduce(np.minimum, distances.T)

        Threads(jobs).run(predict_batch, self.split_into_batches(len(queries)))
        return Prediction(predictions, probabilities)

    def get_training_table(self) -> Table:
        """Return a table without features, whose target has the class counts of the training rows."""
        target = np.repeat(np.arange(len(self.labels), dtype=np.int32), self.class_counts)
        numbers = np.empty((len(target), 0))
        codes = np.empty((len(target), 0), np.int32)
        return Table(self.encoder.schema.select_features(()), numbers, codes, (), target, self.labels)

    @property
    def metadata_columns(self) -> list[str]:
        return []

    def select_metadata_columns(self, names: Sequence[str]) -> "LVQModel":
        """Return this model. Raise `InputError` unless `names` is empty, because it stores no rows."""
        if names:
            raise InputError(
                "metadata_columns_unsupported",
                "`carry` applies only to k-NN, because an LVQ model stores no training rows. Omit it.",
                column_names=list(names),
            )
        return self

    def describe_parameters(self) -> JsonObject:
        """Return the prototypes and the feature relevances, for `inspect`."""
        names = [column.name for column in self.encoder.schema.features]
        relevances = dict(zip(names, self.relevances.tolist(), strict=True))
        return {"prototypes": self.build_prototype_table().to_pylist(), "relevances": relevances}

    @cached_property
    def relevances(self) -> Vector[np.float64]:
        """One weight per feature, summing to 1. The weights are uniform unless the metric is learned.

        With a matrix metric, a weight is proportional to the squared distance between two rows that differ
        only in that feature, by one standard deviation or by their level. Local matrices are averaged.
        """
        embedding = self.embedding
        dimension_counts = embedding.sum_by_feature(np.ones(embedding.dimension_count))
        uniform_weights = np.full(len(dimension_counts), 1 / len(dimension_counts))
        if self.geometry is PLAIN:
            return uniform_weights
        if self.geometry is WEIGHTED:
            weights = embedding.sum_by_feature(self.metric[0, :, 0] ** 2) / dimension_counts
        else:
            weights = self._compute_matrix_relevances()
        # A feature that was constant in training has no effect, regardless of its weight.
        varying_mask = np.ptp(self.prototypes, axis=0) > _MIN_LEVEL_DIFFERENCE
        varying_mask[: len(self.encoder.scales)] = self.encoder.scales > 0
        varying_mask[embedding.level_bounds[:-1]] |= np.diff(embedding.level_bounds) > 1
        weights = weights * (embedding.sum_by_feature(varying_mask.astype(np.float64)) > 0)
        return weights / weights.sum() if weights.any() else uniform_weights

    def build_prototype_table(self) -> pa.Table:
        """Build a table of the prototypes: the class, then each feature in its original units.

        A nominal column shows the level with the highest proportion.
        """
        schema = self.encoder.schema
        numbers = self.embedding.decode_numbers(self.prototypes)
        time_mask = np.array([column.kind == "time" for column in schema.numeric], bool)
        numbers[:, time_mask] = numbers[:, time_mask].clip(*TIMESTAMP_RANGE).round()
        codes = np.empty((len(numbers), len(schema.nominal)), np.int32)
        levels = []
        for j in range(len(schema.nominal)):
            level_names = self.embedding.decode_levels(self.prototypes, j)
            levels.append(tuple(sorted({name for name in level_names if name is not None})))
            codes[:, j] = [MISSING if name is None else levels[j].index(name) for name in level_names]
        features = export_features(schema, numbers, codes, levels)
        target_name = "class" if schema.target is None else schema.target.name
        while target_name in features.column_names:
            target_name += "_"
        labels = to_string_array(self.labels[code] for code in self.classes)
        return features.add_column(0, target_name, labels)

    def encode_prototypes(self) -> EncodedRows:
        """Return the prototypes as encoded rows, with the highest-proportion level in each nominal column."""
        codes = np.empty((len(self.prototypes), len(self.encoder.levels)), np.int32)
        for j, levels in enumerate(self.encoder.levels):
            level_names = self.embedding.decode_levels(self.prototypes, j)
            codes[:, j] = levels.match_levels([name or "" for name in level_names], [""])[0]
        return EncodedRows(np.nan_to_num(self.embedding.decode_numbers(self.prototypes)), codes)

    def transform(self, queries: EncodedRows) -> Matrix[np.float64]:
        """Project `queries` to coordinates in which the GMLVQ metric is Euclidean, most relevant first."""
        assert self.geometry is PROJECTED
        vectors = self.embedding.embed(queries)
        axes = self._principal_axes
        coordinates = np.empty((len(queries), axes.shape[1]))
        for batch in self.split_into_batches(len(queries)):
            # Unlike a BLAS product, einsum has a summation order that does not depend on the batch.
            coordinates[batch] = np.einsum("ij,jr->ir", self.embedding.to_dense(vectors, batch), axes)
        return coordinates

    def compute_unseen_level_terms(self, vectors: EmbeddedRows) -> Matrix[np.float64]:
        """Compute, per row and nominal column, the squared-distance term of a level without a dimension.

        The term is what a dimension for that level would add. It is 0 with a matrix metric.
        """
        weights: float | Vector[np.float64] = 1.0 if self.geometry is PLAIN else 0.0
        if self.geometry is WEIGHTED:
            weights = self.metric[0, self.embedding.level_bounds[:-1], 0] ** 2
        unseen_mask = vectors.level_dimensions == self.embedding.dimension_count
        terms: Matrix[np.float64] = unseen_mask * (weights * ONE_HOT_VALUE**2)
        return terms

    def summarize(self) -> JsonObject:
        """Return the algorithm, its settings, the class counts and the training error as JSON values."""
        selected_epoch = self.settings["kept_epoch"]
        summary: JsonObject = {
            "algorithm": self.algorithm,
            "rows": int(self.class_counts.sum()),
            "classes": dict(zip(self.labels, self.class_counts.tolist(), strict=True)),
            "prototypes": len(self.prototypes),
            "training_error": float(self.history[selected_epoch - 1]) if selected_epoch else None,
            "settings": {**self.settings, "scale": self.encoder.scale},
        }
        if self.distance_factors is not None:
            summary["distance_factors"] = dict(zip(self.labels, self.distance_factors.tolist(), strict=True))
        return summary

    def to_state(self) -> State:
        """Return the stored form of the model. Its keys are part of the model file format."""
        return {
            "labels": self.labels,
            "algorithm": self.algorithm,
            "geometry": self.geometry.name,
            "centres": self.prototypes,
            "classes": self.classes,
            "metric": self.metric,
            "sharpness": self.sharpness,
            "class_rows": self.class_counts,
            "history": self.history,
            "settings": self.settings,
            "remoteness": self.training_distances,
            "distance_factors": self.distance_factors,
            **self.embedding.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> "LVQModel":
        """Validate `state` and restore the model from it."""
        embedding = Embedding.from_state(state)
        geometry = GEOMETRIES[state["geometry"]]
        _validate_state(state, geometry, embedding.dimension_count)
        return cls(
            embedding=embedding,
            labels=tuple(state["labels"]),
            algorithm=state["algorithm"],
            geometry=geometry,
            prototypes=state["centres"],
            classes=state["classes"],
            metric=state["metric"],
            sharpness=state["sharpness"],
            class_counts=state["class_rows"],
            history=state["history"],
            settings=state["settings"],
            training_distances=state["remoteness"],
            distance_factors=state["distance_factors"],
        )

    def split_into_batches(self, row_count: int) -> list[slice]:
        """Split `row_count` rows into batches that are bounded in memory and in computation."""
        max_width = max(self.prototypes.shape[0], len(self.encoder.schema.features), len(self.labels))
        cost_per_row = self.prototypes.size + self.metric.size
        batch_size = min(_MAX_BATCH_ELEMENTS // max_width, _MAX_BATCH_MULTIPLICATIONS // cost_per_row)
        return make_slices(row_count, max(_MIN_BATCH_SIZE, batch_size))

    def assign_prototypes(self, vectors: EmbeddedRows, *, return_distances: bool) -> Assignment:
        """Find the nearest prototype of each row. Distances include unseen levels and `distance_factors`."""
        network = self.geometry.create_network(self.prototypes, self.classes, self.metric)
        return_distances = return_distances or self.distance_factors is not None
        assignment = self.geometry.assign_prototypes(network, vectors, return_distances=return_distances)
        if return_distances:
            unseen_terms = self.compute_unseen_level_terms(vectors)
            if unseen_terms.any():
                assignment.distances[:] += np.cumsum(unseen_terms, axis=1)[:, -1:]
        if self.distance_factors is not None:
            assignment.distances[:] *= self.distance_factors[self.classes]
            assignment.winners[:] = assignment.distances.argmin(axis=1)
        return assignment

    def _compute_matrix_relevances(self) -> Vector[np.float64]:
        """Compute unnormalized relevances. For a nominal column, average ‖Ω δ‖² over its pairs of levels."""
        embedding = self.embedding
        weights = (self.metric**2).sum(axis=(0, 2))
        for start, stop in pairwise(embedding.level_bounds):
            block = self.metric[:, start:stop]
            if stop - start > 1:
                centered = block - block.mean(axis=1, keepdims=True)
                weights[start:stop] = (centered**2).sum(axis=(0, 2)) / (stop - start - 1)
            else:
                # All other levels of this column have no dimension.
                weights[start:stop] *= ONE_HOT_VALUE**2
        profile_ranges = pairwise(embedding.profile_bounds)
        for profile, (start, stop) in zip(embedding.profiles.values(), profile_ranges, strict=True):
            block = self.metric[:, start:stop]
            covariance = np.atleast_2d(np.cov(profile.T))
            weights[start:stop] = 2 * (block * (covariance @ block)).sum(axis=(0, 2))
        return embedding.sum_by_feature(weights)

    @cached_property
    def _principal_axes(self) -> Matrix[np.float64]:
        """The singular vectors of the metric times its singular values, with the largest entries positive."""
        singular_vectors, singular_values, _ = np.linalg.svd(self.metric[0], full_matrices=False)
        largest_indices = np.abs(singular_vectors).argmax(axis=0)
        signs = np.sign(singular_vectors[largest_indices, np.arange(len(singular_values))])
        axes: Matrix[np.float64] = singular_vectors * (signs * singular_values)
        return axes


def _validate_state(state: State, geometry: Geometry, dimension_count: int) -> None:
    """Raise `ValueError` if a value in the state of an `LVQModel` has an invalid type, shape or range."""
    labels = state["labels"]
    require(
        isinstance(labels, list) and all(isinstance(label, str) for label in labels),
        "'labels' is not a list of strings",
    )
    require(state["algorithm"] in ALGORITHMS, "'algorithm' is not an LVQ algorithm")
    sharpness = state["sharpness"]
    require(isinstance(sharpness, float) and sharpness > 0, "'sharpness' is not a positive float")

    prototypes = validate_array(
        state["centres"], np.float64, (None, dimension_count), min_value=-1e140, upper_bound=1e140
    )
    validate_array(state["classes"], np.int32, (len(prototypes),), min_value=0, upper_bound=len(labels))
    metric = validate_array(
        state["metric"], np.float64, (None, None, None), min_value=-1.001, upper_bound=1.001
    )
    require(len(prototypes) and (geometry is PLAIN or metric.size), "'centres' or 'metric' is empty")
    expected_shape = geometry.get_metric_shape(len(prototypes), dimension_count, metric.shape[2])
    require(
        metric.shape == expected_shape and expected_shape[2] <= dimension_count,
        "the shape of 'metric' does not match 'geometry'",
    )

    validate_array(state["class_rows"], np.int64, (len(labels),), min_value=0)
    factors = state["distance_factors"]
    if factors is not None:
        validate_array(factors, np.float64, (len(labels),), min_value=1, upper_bound=2 * MAX_DISTANCE_FACTOR)
    validate_array(state["remoteness"], np.float64, (None,), min_value=0)
    history = validate_array(state["history"], np.float64, (None,))
    selected_epoch = state["settings"]["kept_epoch"]
    require(
        isinstance(selected_epoch, int) and 0 <= selected_epoch <= len(history),
        "'kept_epoch' is out of range",
    )
