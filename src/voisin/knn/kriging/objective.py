"""The leave-one-out loss of kriging, as a function of one vector of unconstrained parameters."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Matrix, Vector, make_read_only
from voisin.jit.lanes import allocate_aligned
from voisin.knn.kriging.gradient import Points, add_gradients, solve_batch
from voisin.knn.kriging.initial_metric import InitialMetric
from voisin.knn.kriging.losses import Loss
from voisin.knn.voting.kriging_system import MAX_DISTANCE, Covariance, allocate_workspace
from voisin.search.learned_metric import LearnedMetric
from voisin.search.warps import Pieces, add_increment_gradients, apply_warps

# The initial smoothness, constant and noise of the covariance.
_INITIAL_SMOOTHNESS = 0.5
_INITIAL_CONSTANT = 0.3
_INITIAL_NOISE = 0.5
_MIN_NOISE = 1e-4


class Parameters(NamedTuple):
    """Views of the sections of a parameter vector. At 0, the last three give the initial metric."""

    covariance: Vector[np.float64]
    """The logarithm of the scale, the logit of the smoothness, and the logarithms of constant and noise."""
    loss: Vector[np.float64]
    log_factors: Vector[np.float64]
    """The logarithm of a factor on the differences in each column."""
    log_slopes: Matrix[np.float64]
    """The logarithm of a factor on each increment of each warp."""
    matrix: Matrix[np.float64]
    """The difference of the metric's matrix from the identity. Empty if it has none."""


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss on `rows`, whose `precisions` divide the noise of the covariance."""

    initial: InitialMetric
    rows: EncodedRows
    """Only the columns of the metric, in its order."""
    precisions: Vector[np.float64]
    loss: Loss

    def create_vector(self) -> Vector[np.float64]:
        """Return the initial parameter vector, with a scale of 1."""
        vector = np.zeros(self._section_offsets[-1])
        parameters = self.split_vector(vector)
        smoothness_odds = _INITIAL_SMOOTHNESS / (1 - _INITIAL_SMOOTHNESS)
        parameters.covariance[1:] = np.log([smoothness_odds, _INITIAL_CONSTANT, _INITIAL_NOISE])
        parameters.loss[:] = self.loss.initial_parameters
        return vector

    def split_vector(self, vector: Vector[np.float64]) -> Parameters:
        """Return views of the sections of `vector`."""
        offsets = self._section_offsets
        sections = [
            vector[offsets[i] : offsets[i + 1]].reshape(shape) for i, shape in enumerate(self._shapes)
        ]
        return Parameters(*sections)

    def build_covariance(self, parameters: Parameters) -> Covariance:
        """Convert `parameters` to the covariance."""
        scale, smoothness_odds, constant, noise = np.exp(parameters.covariance).tolist()
        return Covariance(scale, smoothness_odds / (1 + smoothness_odds), constant, noise + _MIN_NOISE)

    def build_metric(self, parameters: Parameters, scale: float = 1.0) -> LearnedMetric:
        """Convert `parameters` to the metric, with all distances multiplied by `scale`."""
        metric = self.initial.metric
        factors = scale * np.exp(parameters.log_factors)
        numeric_count = len(metric.numeric_columns)
        return replace(
            metric,
            increments=metric.increments * np.exp(parameters.log_slopes) * factors[:numeric_count, None],
            matrix=None if metric.matrix is None else metric.matrix + parameters.matrix,
            nominal_weights=metric.nominal_weights * factors[numeric_count:] ** 2,
        )

    def transform_numbers(
        self, metric: LearnedMetric, numbers: Matrix[np.float64]
    ) -> tuple[Matrix[np.float64], Matrix[np.float64]]:
        """Return some of `rows.numbers` after the warps of `metric`, and after its matrix too."""
        warped = np.empty(numbers.shape)
        apply_warps(self._pieces, metric.increments, numbers, warped)
        return warped, warped if metric.matrix is None else warped @ metric.matrix

    def compute_gradient(
        self, vector: Vector[np.float64], batch: Matrix[np.int32]
    ) -> tuple[float, Vector[np.float64]]:
        """Return the loss and its gradient. Each row of `batch` lists k neighbors, then a query."""
        parameters = self.split_vector(vector)
        covariance = self.build_covariance(parameters)
        metric = self.build_metric(parameters, covariance.scale)
        row_indices, inverse_indices = np.unique(batch, return_inverse=True)
        local_batch = inverse_indices.reshape(batch.shape).astype(np.int32)
        numbers = self.rows.numbers[row_indices]
        numeric_count = numbers.shape[1]
        warped, transformed = self.transform_numbers(metric, numbers)
        level_distances = np.sqrt(metric.nominal_weights)
        points = make_read_only(
            Points,
            np.hstack([transformed, self.rows.codes[row_indices] * level_distances]),
            np.append(np.full(numeric_count, MAX_DISTANCE), level_distances),
            numeric_count,
            self.initial.is_squared,
            self.precisions[row_indices],
        )
        query_count, point_count = batch.shape
        workspace = allocate_workspace(len(points.max_differences), point_count)
        tableaus = allocate_aligned((query_count, *workspace.tableau.shape), np.float64)
        weights = np.empty((query_count, point_count - 1))
        solve_batch(points, covariance, local_batch, workspace, tableaus, weights)
        loss, weight_gradients, loss_gradient = self.loss.compute_gradient(parameters.loss, batch, weights)

        vector_gradient = np.zeros(len(vector))
        gradient = self.split_vector(vector_gradient)
        gradient.loss[:] = loss_gradient
        is_metric_trained = self.initial.is_trainable.any()
        coordinate_gradients = np.zeros(points.coordinates.shape if is_metric_trained else (0, 0))
        add_gradients(
            points,
            covariance,
            local_batch,
            tableaus,
            weight_gradients,
            workspace,
            np.empty(point_count, np.int64),
            np.empty((2, tableaus.shape[2])),
            gradient.covariance,
            coordinate_gradients,
        )
        smoothness = covariance.smoothness
        gradient.covariance[1:] *= (
            smoothness * (1 - smoothness),
            covariance.constant,
            covariance.noise - _MIN_NOISE,
        )
        if is_metric_trained:
            warped_gradients = np.ascontiguousarray(coordinate_gradients[:, :numeric_count])
            if metric.matrix is not None:
                gradient.matrix[:] = warped.T @ warped_gradients
                warped_gradients = warped_gradients @ metric.matrix.T
            add_increment_gradients(self._pieces, numbers, warped_gradients, gradient.log_slopes)
            gradient.log_slopes[:] *= metric.increments
            gradient.log_factors[:numeric_count] = gradient.log_slopes.sum(axis=1)
            gradient.log_factors[numeric_count:] = coordinate_gradients[:, numeric_count:].sum(axis=0)
        return loss, vector_gradient

    @cached_property
    def _pieces(self) -> Pieces:
        knots = self.initial.metric.knots
        return Pieces.from_knots(np.arange(len(knots), dtype=np.int64), knots)

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        metric = self.initial.metric
        return [
            (len(Covariance._fields),),
            self.loss.initial_parameters.shape,
            self.initial.is_trainable.shape,
            metric.increments.shape,
            (0, 0) if metric.matrix is None else metric.matrix.shape,
        ]

    @cached_property
    def _section_offsets(self) -> list[int]:
        return list(accumulate(map(math.prod, self._shapes), initial=0))
