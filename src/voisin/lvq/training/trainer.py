"""The training state of one network. Training is deterministic, so any epoch can be reproduced."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.base.threads import check_cancelled, make_slices
from voisin.encoding.moments import Moments
from voisin.jit.arrays import Array3D, Matrix, Vector
from voisin.jit.lanes import allocate_aligned_zeros, pad_to_lanes
from voisin.jit.workers import precompile
from voisin.lvq.geometry import LOCAL, PLAIN, Geometry, estimate_cost_per_row
from voisin.lvq.model import LVQModel
from voisin.lvq.probabilities import compute_class_distances, fit_sharpness
from voisin.lvq.rules import RULES
from voisin.lvq.settings import LVQSettings
from voisin.lvq.training import initialization as initialization_module
from voisin.lvq.training.initialization import (
    MAX_RANK,
    ROWS_PER_PROTOTYPE,
    compute_class_centroids,
    initialize_metric,
)
from voisin.lvq.training.margins import MarginDefaults
from voisin.lvq.training.training_set import EvaluationSet, TrainingSet
from voisin.lvq.training_loop import Hyperparameters, Schedule

MAX_PROTOTYPES = 10_000
MAX_PARAMETERS = 100_000_000

# The multiplications per kernel call. A call takes a few hundredths of a second, so Ctrl-C acts promptly.
_WORK_PER_CALL = 1 << 27
_SAMPLE_SIZE = 1000
# `Hyperparameters.max_distance`, as a multiple of the squared extent of the rows and the initial prototypes.
_MAX_DISTANCE_RATIO = 1e12


class InitialPrototypes(NamedTuple):
    """Embedded prototypes to start training from, and their class codes."""

    prototypes: Matrix[np.float64]
    classes: Vector[np.int32]


def compute_default_epochs(row_count: int) -> int:
    """Return 4000 / √`row_count`, rounded and clipped to the range from 3 to 200."""
    return min(200, max(3, round(4000 / math.sqrt(row_count))))


class Trainer:
    """A resumable training run on the rows `row_indices` of `training_set`.

    `initialization` is either the initial prototypes or the number of k-means centroids per class.
    """

    def __init__(
        self,
        settings: LVQSettings,
        training_set: TrainingSet,
        row_indices: Vector[np.int64],
        initialization: InitialPrototypes | Vector[np.int64],
        evaluation_set: EvaluationSet,
    ) -> None:
        self._settings = settings
        self._training_set = training_set
        self._rule = RULES[settings.algorithm]
        precompile(self._rule.train, self._rule.geometry.kernel, initialization_module)
        self.epochs = int(settings.epochs or compute_default_epochs(len(row_indices)))
        self._row_indices = row_indices
        self._is_weighted = bool(np.ptp(training_set.weights[row_indices]))
        self._rng = np.random.default_rng(settings.seed)
        self._has_user_prototypes = isinstance(initialization, InitialPrototypes)

        prototypes, self._classes = self._initialize_prototypes(initialization)
        self._bounds = self._compute_bounds()
        geometry = self._rule.geometry
        metric = initialize_metric(geometry, training_set, row_indices, prototypes, settings.rank, self._rng)
        self._rank = metric.shape[2]
        network = geometry.create_network(prototypes, self._classes, metric)
        self.network = network.allocate_level_buffers(training_set.vectors)

        shuffled_indices = self._rng.permutation(row_indices)
        row_order = shuffled_indices if settings.shuffle else row_indices
        self._schedule = self._create_schedule(row_order, evaluation_set)
        self._sample_indices = shuffled_indices[:_SAMPLE_SIZE]
        self._params = self._choose_hyperparameters()
        self._position = 0

    @property
    def _is_gradient_based(self) -> bool:
        """Whether the rule optimizes a cost function, which Kohonen's rules do not."""
        return "steepness" in self._rule.hyperparameter_names or "softness" in self._rule.hyperparameter_names

    @property
    def epoch_errors(self) -> Matrix[np.float64]:
        """The errors on the evaluation set, with one row per completed epoch and one column per bin."""
        return self._schedule.errors[: self._position // len(self._schedule.row_order)]

    def train_until(self, epoch_count: int, advance: Callable[[float], None] | None = None) -> "Trainer":
        """Train until `epoch_count` epochs are complete. `advance` receives progress increments in epochs."""
        positions_per_epoch = len(self._schedule.row_order)
        end_position = epoch_count * positions_per_epoch
        rows_per_call = self._compute_rows_per_call()
        while self._position < end_position:
            check_cancelled()
            stop = min(self._position + rows_per_call, end_position)
            if self._is_weighted:
                stop = min(stop, (self._position // positions_per_epoch + 1) * positions_per_epoch)
                if self._position % positions_per_epoch == 0:
                    self._resample_row_order()
            self._rule.train(self.network, self._params, self._schedule, self._position, stop)
            if advance is not None:
                advance((stop - self._position) / positions_per_epoch)
            self._position = stop
        return self

    def find_misclassified(self, row_indices: Vector[np.int64]) -> Vector[np.bool_]:
        """Return the mask of the rows in `row_indices` that the current network misclassifies."""
        predictions = self._classes[self._find_winners(row_indices)]
        error_mask: Vector[np.bool_] = predictions != self._training_set.classes[row_indices]
        return error_mask

    def prune(self) -> bool:
        """Drop the prototypes that classify fewer than two rows correctly, and return whether any did.

        Such a prototype converges to its single row, which the model would then disclose. Each class keeps
        its best prototype, which is moved if it lies near a row. Training cannot continue afterward.
        """
        # The sample usually suffices to show that there is nothing to prune.
        for row_indices in (self._sample_indices, self._row_indices):
            winners = self._find_winners(row_indices)
            correct_mask = self._classes[winners] == self._training_set.classes[row_indices]
            correct_counts = np.bincount(winners[correct_mask], minlength=self.network.prototype_count)
            if correct_counts.min() > 1:
                return False
        ranking = np.argsort(-correct_counts, kind="stable")
        best_per_class = ranking[np.unique(self._classes[ranking], return_index=True)[1]]
        retained_indices = np.union1d(np.flatnonzero(correct_counts > 1), best_per_class)
        prototypes, metric = self._copy_parameters()
        for index in retained_indices[correct_counts[retained_indices] == 1]:
            row_index = row_indices[correct_mask & (winners == index)]
            prototypes[index] = self._move_away_from_row(prototypes[index], row_index)
        self._classes = self._classes[retained_indices]
        geometry = self._rule.geometry
        if geometry is LOCAL:
            metric = metric[retained_indices]
        self.network = geometry.create_network(prototypes[retained_indices], self._classes, metric)
        return True

    def build_model(self, history: Vector[np.float64]) -> LVQModel:
        """Build a model from the current network. `history` is the training error after each epoch."""
        training_set = self._training_set
        prototypes, metric = self._copy_parameters()
        # Restored initial prototypes, and those moved by `prune`, have not been reflected at the bounds.
        low, high = self._bounds
        bounded = prototypes[:, : len(low)]
        bounded[:] = np.minimum(np.maximum(bounded, 2 * low - bounded), 2 * high - bounded).clip(low, high)
        model = LVQModel(
            embedding=training_set.embedding,
            labels=training_set.labels,
            algorithm=self._settings.algorithm,
            geometry=self._rule.geometry,
            prototypes=prototypes,
            classes=self._classes,
            metric=metric,
            sharpness=1.0,
            class_counts=np.bincount(
                training_set.classes[self._row_indices], minlength=len(training_set.labels)
            ),
            history=history,
            settings=self._describe_settings(),
            training_distances=np.empty(0),
        )
        distances, true_classes = self._compute_sample_distances()
        unseen_terms = model.compute_unseen_level_terms(training_set.vectors.take(self._sample_indices))
        distances += unseen_terms.sum(axis=1, keepdims=True)
        sharpness = fit_sharpness(distances, true_classes, training_set.weights[self._sample_indices])
        return replace(model, sharpness=sharpness, training_distances=np.sort(np.sqrt(distances.min(axis=1))))

    def _describe_settings(self) -> JsonObject:
        """Return the effective settings as JSON values. The keys are part of the model file format."""
        settings = self._settings
        description: JsonObject = {
            "epochs": self.epochs,
            "kept_epoch": len(self.epoch_errors),
            "learning_rate": self._params.learning_rate,
            "seed": int(settings.seed),
            "shuffle": bool(settings.shuffle),
            "class_weight": _serialize_class_weight(settings.class_weight),
        }
        hyperparameters = {
            "window": self._params.window,
            "epsilon": self._params.epsilon,
            "steepness": self._params.steepness,
            "softness": self._params.softness,
        }
        for name in self._rule.hyperparameter_names:
            description[name] = hyperparameters[name]
        if settings.rank is not None:
            description["rank"] = int(settings.rank)
        if settings.has_automatic_size:
            description["prototypes_per_class"] = None
        return description

    def _initialize_prototypes(
        self, initialization: InitialPrototypes | Vector[np.int64]
    ) -> InitialPrototypes:
        """Check the size of the network, and run k-means if `initialization` is a count per class."""
        geometry = self._rule.geometry
        settings = self._settings
        if isinstance(initialization, InitialPrototypes):
            _check_network_size(len(initialization.prototypes), geometry, settings.rank, self._training_set)
            return initialization
        _check_network_size(int(initialization.sum()), geometry, settings.rank, self._training_set)
        classes = np.repeat(np.arange(len(initialization), dtype=np.int32), initialization)
        centroids = compute_class_centroids(
            self._training_set,
            self._row_indices,
            initialization,
            self._rng,
            skip_outliers=settings.has_automatic_size,
        )
        return InitialPrototypes(centroids, classes)

    def _compute_bounds(self) -> Matrix[np.float64]:
        """Compute `Hyperparameters.bounds` from the range of the training rows."""
        if self._has_user_prototypes and not self._is_gradient_based:
            # From the user's prototypes, Kohonen's rules run as published, without bounds.
            moments = Moments.from_array(np.empty((1, 0)))
        else:
            moments = Moments.from_array(self._training_set.vectors.numbers[self._row_indices])
        return np.where(moments.has_variance, [moments.low, moments.high], [[-np.inf], [np.inf]])

    def _copy_parameters(self) -> tuple[Matrix[np.float64], Array3D[np.float64]]:
        """Return copies of the prototypes and the metric, without their padding."""
        prototypes = self.network.prototypes[:, : self.network.prototype_count].T.copy()
        metric = self.network.metric[:, :, : self._rank].copy()
        return prototypes, metric

    def _compute_rows_per_call(self) -> int:
        return max(1, _WORK_PER_CALL // estimate_cost_per_row(self.network))

    def _iter_batches(self, row_indices: Vector[np.int64]) -> Iterator[Vector[np.int64]]:
        """Yield `row_indices` in batches of one kernel call, checking for cancellation before each."""
        for batch in make_slices(len(row_indices), self._compute_rows_per_call()):
            check_cancelled()
            yield row_indices[batch]

    def _find_winners(self, row_indices: Vector[np.int64]) -> Vector[np.int32]:
        """Return the index of the nearest prototype for each of `row_indices`."""
        vectors = self._training_set.evaluation_vectors
        winners = [
            self._rule.geometry.assign_prototypes(self.network, vectors.take(batch)).winners
            for batch in self._iter_batches(row_indices)
        ]
        return np.concatenate(winners)

    def _move_away_from_row(
        self, prototype: Vector[np.float64], row_index: Vector[np.int64]
    ) -> Vector[np.float64]:
        """Return the mean of a row and its nearest same-class rows if `prototype` is near that row.

        Otherwise return `prototype`. It is near if its distance to the row is less than half that of the
        mean. `row_index` has one element.
        """
        embedding = self._training_set.embedding
        classes = self._training_set.classes
        vectors = self._training_set.evaluation_vectors
        class_indices = self._row_indices[classes[self._row_indices] == classes[row_index]]
        row_vector = embedding.to_dense(vectors, row_index)
        empty_metric = np.empty(PLAIN.get_metric_shape(1, row_vector.size, 0))
        row_network = PLAIN.create_network(row_vector, classes[row_index], empty_metric)
        assignment = PLAIN.assign_prototypes(row_network, vectors.take(class_indices), return_distances=True)
        order = np.argsort(assignment.distances[:, 0], kind="stable")
        mean = embedding.to_dense(vectors, class_indices[order[:ROWS_PER_PROTOTYPE]]).mean(axis=0)
        is_near = 4 * ((prototype - row_vector) ** 2).sum() < ((mean - row_vector) ** 2).sum()
        return mean if is_near else prototype

    def _create_schedule(self, row_order: Vector[np.int64], evaluation_set: EvaluationSet) -> Schedule:
        """Create the schedule whose first epoch visits the rows in `row_order`."""
        training_set = self._training_set
        return Schedule(
            vectors=training_set.vectors,
            evaluation_vectors=training_set.evaluation_vectors,
            classes=training_set.classes,
            steps_per_epoch=len(row_order),
            should_shuffle=bool(self._settings.shuffle),
            seed=int(self._rng.integers(1 << 62)),
            # Projecting the prototypes after a metric update costs about one step per dimension.
            batch_size=1 << max(3, min(6, training_set.embedding.dimension_count.bit_length())),
            row_order=np.concatenate([row_order, evaluation_set.row_indices]),
            error_bins=evaluation_set.error_bins,
            error_weights=evaluation_set.error_weights,
            errors=np.zeros((self.epochs, evaluation_set.bin_count)),
        )

    def _resample_row_order(self) -> None:
        """Draw the rows of the next epoch by systematic sampling, in proportion to their weights."""
        step_count = self._schedule.steps_per_epoch
        cumulative_weights = np.cumsum(self._training_set.weights[self._row_indices])
        thresholds = (np.arange(step_count) + self._rng.random()) * (cumulative_weights[-1] / step_count)
        row_order = self._row_indices[np.searchsorted(cumulative_weights[:-1], thresholds, "right")]
        if self._settings.shuffle:
            row_order = self._rng.permutation(row_order)
        self._schedule.row_order[:step_count] = row_order

    def _choose_hyperparameters(self) -> Hyperparameters:
        """Combine the user's settings with the defaults of the rule and those derived from the margins."""
        settings = self._settings
        rule = self._rule
        network = self.network
        defaults = MarginDefaults()
        if self._is_gradient_based:
            # As a side effect, this projects the prototypes if the metric is shared.
            distances, true_classes = self._compute_sample_distances()
            defaults = MarginDefaults.from_distances(distances, true_classes, self._schedule.steps_per_epoch)

        rate = settings.learning_rate or rule.learning_rate
        metric_rate = rule.metric_learning_rate * rate / rule.learning_rate
        if settings.learning_rate is None and "steepness" in rule.hyperparameter_names:
            rate = min(rate, defaults.max_learning_rate)
        if settings.learning_rate is None and not self._has_user_prototypes:
            total_steps = self.epochs * self._schedule.steps_per_epoch
            rate *= min(1.0, rule.full_rate_steps * network.prototype_count / total_steps)

        extents = self._training_set.ranges + np.ptp(network.prototypes[:, : network.prototype_count], axis=1)
        scratch_width = pad_to_lanes(max(network.prototype_count, self._rank))
        return Hyperparameters(
            learning_rate=float(rate),
            window=float(settings.window),
            epsilon=float(settings.epsilon),
            steepness=float(defaults.steepness if settings.steepness is None else settings.steepness),
            metric_learning_rate=float(metric_rate),
            softness=defaults.softness,
            outlier_distance_sum=defaults.outlier_distance_sum,
            max_distance=_MAX_DISTANCE_RATIO * float((extents**2).sum()),
            bounds=self._bounds,
            feature_indices=self._training_set.embedding.feature_indices,
            prototype_rates=np.full(network.prototype_count, float(rate)),
            metric_update=allocate_aligned_zeros(network.metric.shape[1:], np.float64),
            scratch=allocate_aligned_zeros((2, scratch_width), np.float64),
        )

    def _compute_sample_distances(self) -> tuple[Matrix[np.float64], Vector[np.int32]]:
        """Return the squared distance from each sampled row to each class, and the true classes."""
        class_count = len(self._training_set.labels)
        batch_distances = []
        for batch in self._iter_batches(self._sample_indices):
            vectors = self._training_set.vectors.take(batch)
            assignment = self._rule.geometry.assign_prototypes(self.network, vectors, return_distances=True)
            batch_distances.append(compute_class_distances(assignment.distances, self._classes, class_count))
        return np.concatenate(batch_distances), self._training_set.classes[self._sample_indices]


def _check_network_size(
    prototype_count: int, geometry: Geometry, rank: int | None, training_set: TrainingSet
) -> None:
    """Raise `InputError` if the network would exceed `MAX_PROTOTYPES` or `MAX_PARAMETERS`."""
    dimension_count = training_set.embedding.dimension_count
    rank = min(dimension_count, rank or MAX_RANK)
    metric_size = math.prod(geometry.get_metric_shape(prototype_count, dimension_count, rank))
    parameter_count = prototype_count * dimension_count + metric_size
    if (
        prototype_count > max(MAX_PROTOTYPES, 3 * len(training_set.labels))
        or parameter_count > MAX_PARAMETERS
    ):
        raise InputError(
            "network_too_large",
            "The network would have {prototype_count:count:prototype} and {parameter_count:,} parameters, "
            "but the limits are {max_prototypes:,} prototypes and {max_parameters:,} parameters. Use fewer "
            "prototypes, or use {alternative}.",
            prototype_count=prototype_count,
            parameter_count=parameter_count,
            max_prototypes=MAX_PROTOTYPES,
            max_parameters=MAX_PARAMETERS,
            alternative="gmlvq" if geometry is LOCAL else "knn",
        )


def _serialize_class_weight(class_weight: object) -> object:
    """Convert a mapping of class weights to a dict of floats. Return any other value unchanged."""
    if hasattr(class_weight, "items"):
        return {label: float(weight) for label, weight in class_weight.items()}
    return class_weight
