"""Initial prototypes, from k-means within each class, and the initial isotropic metric."""

import numpy as np

from voisin.base.threads import check_cancelled
from voisin.jit.arrays import Array3D, Matrix, OutMatrix, OutVector, Vector
from voisin.jit.compiler import inline, kernel
from voisin.jit.lanes import LANE_COUNT, broadcast, load_row, reduce_sum
from voisin.lvq.geometry import PLAIN, WEIGHTED, Geometry
from voisin.lvq.training.training_set import TrainingSet

MAX_RANK = 32
ROWS_PER_PROTOTYPE = 3

_SAMPLE_SIZE_PER_CENTROID = 32
_MIN_SAMPLE_SIZE = 256
_MAX_SAMPLE_ELEMENTS = 1 << 22
_MAX_KMEANS_ITERATIONS = 10
_MAX_KMEANS_ATTEMPTS = 4
_MAX_KMEANS_MULTIPLICATIONS = 1 << 30
_PCA_SAMPLE_SIZE = 2000
_JITTER = 1e-5


def compute_max_prototypes(class_counts: Vector[np.int64]) -> Vector[np.int64]:
    """Return one prototype per `ROWS_PER_PROTOTYPE` rows for each class, and at least 1 if it has rows."""
    return np.maximum(class_counts // ROWS_PER_PROTOTYPE, class_counts > 0)


def compute_class_centroids(
    training_set: TrainingSet,
    row_indices: Vector[np.int64],
    centroid_counts: Vector[np.int64],
    rng: np.random.Generator,
    *,
    skip_outliers: bool,
) -> Matrix[np.float64]:
    """Compute `centroid_counts[c]` k-means centroids for each class c, from a sample of `row_indices`.

    The result is ordered by class. With `skip_outliers`, rows that form singleton clusters are dropped and
    the remaining rows are clustered again.
    """
    dimension_count = training_set.embedding.dimension_count
    shuffled_indices = rng.permutation(row_indices)
    classes = training_set.classes[shuffled_indices]
    grouped_indices = shuffled_indices[np.argsort(classes, kind="stable")]
    stops = np.cumsum(np.bincount(classes, minlength=len(centroid_counts))).tolist()
    centroids = np.empty((centroid_counts.sum(), dimension_count))
    cluster_weights: list[float] = []
    for centroid_count, start, stop in zip(centroid_counts.tolist(), [0, *stops], stops, strict=False):
        if not centroid_count:
            continue
        check_cancelled()
        class_indices = grouped_indices[start:stop]
        sample_size = max(_MIN_SAMPLE_SIZE, _SAMPLE_SIZE_PER_CENTROID * centroid_count)
        sample_size = max(centroid_count, min(sample_size, _MAX_SAMPLE_ELEMENTS // dimension_count))
        sample = training_set.embedding.to_dense(training_set.vectors, class_indices[:sample_size])
        class_centroids = centroids[len(cluster_weights) : len(cluster_weights) + centroid_count]
        weight_per_row = training_set.weights[class_indices].sum() / len(sample)
        cluster_sizes = _cluster_rows(sample, class_centroids, rng, skip_outliers=skip_outliers)
        cluster_weights += (weight_per_row * cluster_sizes).tolist()
    # With duplicate rows, a centroid can coincide with rows of another class, which then cannot repel it.
    # All centroids are therefore shifted in one random direction, and those of lower weight by more.
    weight_ranks = 1 + np.argsort(np.argsort(np.negative(cluster_weights), kind="stable"))
    jitter = training_set.ranges * rng.uniform(-_JITTER, _JITTER, dimension_count)
    return centroids + np.outer(weight_ranks / len(cluster_weights), jitter)


def _cluster_rows(
    sample: Matrix[np.float64],
    centroids: OutMatrix[np.float64],
    rng: np.random.Generator,
    *,
    skip_outliers: bool,
) -> Vector[np.intp]:
    """Write the k-means centroids of `sample` to `centroids`, and return the size of each cluster."""
    centroid_count = len(centroids)
    iteration_limit = _MAX_KMEANS_MULTIPLICATIONS // (centroid_count * sample.size)
    iteration_count = min(_MAX_KMEANS_ITERATIONS, max(1, iteration_limit))
    uniform_draws = rng.random(centroid_count)
    for _ in range(_MAX_KMEANS_ATTEMPTS if skip_outliers else 1):
        assignments = np.empty(len(sample), np.int64)
        _run_kmeans(sample, uniform_draws, iteration_count, centroids, np.empty(len(sample)), assignments)
        cluster_sizes = np.bincount(assignments, minlength=centroid_count)
        if 1 not in cluster_sizes or cluster_sizes[cluster_sizes > 1].sum() < 2 * centroid_count:
            break
        sample = sample[cluster_sizes[assignments] > 1]
    return cluster_sizes


def initialize_metric(
    geometry: Geometry,
    training_set: TrainingSet,
    row_indices: Vector[np.int64],
    prototypes: Matrix[np.float64],
    rank: int | None,
    rng: np.random.Generator,
) -> Array3D[np.float64]:
    """Return the initial metric: uniform relevances, or orthogonal axes scaled to Frobenius norm 1.

    The axes are the identity at full rank, and otherwise the principal axes of a sample of `row_indices`.
    """
    prototype_count, dimension_count = prototypes.shape
    rank = min(dimension_count, rank or MAX_RANK)
    shape = geometry.get_metric_shape(prototype_count, dimension_count, rank)
    if geometry in (PLAIN, WEIGHTED):
        return np.full(shape, len(training_set.embedding.encoder.schema.features) ** -0.5)
    if rank == dimension_count:
        axes = np.eye(dimension_count)
    else:
        sample_size = min(_PCA_SAMPLE_SIZE, _MAX_SAMPLE_ELEMENTS // dimension_count + 1)
        sample_indices = rng.permutation(row_indices)[:sample_size]
        sample = training_set.embedding.to_dense(training_set.vectors, sample_indices)
        axes = _compute_principal_axes(sample, prototypes, rank, rng)
    return np.broadcast_to(axes / np.sqrt((axes**2).sum()), shape)


def _compute_principal_axes(
    sample: Matrix[np.float64], prototypes: Matrix[np.float64], rank: int, rng: np.random.Generator
) -> Matrix[np.float64]:
    """Compute the first `rank` principal axes of `sample` and `prototypes`, by subspace iteration."""
    centered = np.vstack(
        [(vectors - sample.mean(axis=0)) / np.sqrt(len(vectors)) for vectors in (sample, prototypes)]
    )
    centered /= max(np.abs(centered).max(), 1e-300)
    axes = rng.standard_normal((sample.shape[1], rank))
    for _ in range(4):
        # The small second term keeps the rank full if the data span fewer than `rank` dimensions.
        axes = np.linalg.qr(centered.T @ (centered @ axes) + 1e-3 * axes)[0]
    # The last digits of a matrix product depend on the number of BLAS threads.
    return axes.round(4)


@inline
def _compute_squared_distance(
    sample: Matrix[np.float64], row_index: int, centroids: Matrix[np.float64], centroid_index: int
) -> float:
    """Return ‖`sample[row_index]` − `centroids[centroid_index]`‖²."""
    squared_sum = broadcast(0.0)
    for j in range(0, sample.shape[1], LANE_COUNT):
        difference = load_row(sample, (row_index, j)) - load_row(centroids, (centroid_index, j))
        squared_sum = squared_sum + difference * difference
    distance: float = reduce_sum(squared_sum)
    return distance


@inline
def _assign_nearer_rows(
    sample: Matrix[np.float64],
    centroids: Matrix[np.float64],
    centroid_index: int,
    distances: OutVector[np.float64],
    assignments: OutVector[np.int64],
) -> float:
    """Assign to `centroid_index` the rows that are nearer to it than to every preceding centroid.

    Return the inertia, which is the sum of the updated `distances`.
    """
    inertia = 0.0
    for row_index in range(len(sample)):
        distance = _compute_squared_distance(sample, row_index, centroids, centroid_index)
        if centroid_index == 0 or distance < distances[row_index]:
            distances[row_index] = distance
            assignments[row_index] = centroid_index
        inertia += distances[row_index]
    return inertia


@kernel
def _run_kmeans(
    sample: Matrix[np.float64],
    uniform_draws: Vector[np.float64],
    iteration_count: int,
    centroids: OutMatrix[np.float64],
    distances: OutVector[np.float64],
    assignments: OutVector[np.int64],
) -> None:
    """Seed `centroids` by k-means++, and run `iteration_count` iterations of Lloyd's algorithm.

    The rows of `sample` must be in random order. `uniform_draws` has one number in [0, 1) per centroid.
    """
    inertia = 0.0
    for iteration in range(iteration_count):
        for centroid_index in range(len(centroids)):
            if iteration == 0:
                if inertia > 0:
                    seed_index = 0
                    remainder = uniform_draws[centroid_index] * inertia
                else:
                    seed_index = centroid_index
                    remainder = -1.0
                while remainder >= distances[seed_index] and seed_index < len(sample) - 1 and inertia > 0:
                    remainder -= distances[seed_index]
                    seed_index += 1
                for j in range(sample.shape[1]):
                    centroids[centroid_index, j] = sample[seed_index, j]
            inertia = _assign_nearer_rows(sample, centroids, centroid_index, distances, assignments)
        # Compute running means, with `distances` reused for the cluster sizes. Empty clusters do not move.
        for centroid_index in range(len(centroids)):
            distances[centroid_index] = 0.0
        for row_index in range(len(sample)):
            centroid_index = assignments[row_index]
            distances[centroid_index] += 1
            fraction = 1 / distances[centroid_index]
            for j in range(sample.shape[1]):
                centroids[centroid_index, j] += fraction * (
                    sample[row_index, j] - centroids[centroid_index, j]
                )
