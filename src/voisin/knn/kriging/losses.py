"""The losses of predictions from kriging weights, with their gradients.

A query's additive scores, and those of its neighbors, come from the fold that holds the query out.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import Array3D, Matrix, Vector
from voisin.knn.adjustment import INITIAL_COUNT_COEFFICIENTS, compute_count_features
from voisin.prediction.logistic import softmax

_INITIAL_SMOOTHING = 0.2


class LossGradient(NamedTuple):
    """The loss of a batch, summed over its queries, and its derivatives."""

    loss: float
    weight_gradients: Matrix[np.float64]
    parameter_gradient: Vector[np.float64]


@dataclass(frozen=True, eq=False)
class SquaredLoss:
    """Half the squared error of a g(x) + Σ w (y − a g), for a standardized target. The parameter is a."""

    target: Vector[np.float64]
    row_weights: Vector[np.float64]
    folds: Vector[np.int32]
    additive_values: Matrix[np.float64]
    """The value of g, with shape (rows, folds)."""

    @property
    def initial_parameters(self) -> Vector[np.float64]:
        return np.ones(1)

    def compute_gradient(
        self, parameters: Vector[np.float64], batch: Matrix[np.int32], weights: Matrix[np.float64]
    ) -> LossGradient:
        """Evaluate the loss of the queries `batch[:, -1]`, whose neighbors `batch[:, :-1]` have `weights`."""
        queries = batch[:, -1]
        additive_values = self.additive_values[batch, self.folds[queries, None]]
        residuals = self.target[batch] - parameters[0] * additive_values
        errors = np.einsum("qk,qk->q", weights, residuals[:, :-1]) - residuals[:, -1]
        weighted_errors = self.row_weights[queries] * errors
        additive_errors = additive_values[:, -1] - np.einsum("qk,qk->q", weights, additive_values[:, :-1])
        return LossGradient(
            loss=float(weighted_errors @ errors) / 2,
            weight_gradients=weighted_errors[:, None] * residuals[:, :-1],
            parameter_gradient=np.array([weighted_errors @ additive_errors]),
        )

    def get_normalizer(self, loss: float, query_count: int) -> float:
        """Return the divisor that converts gradients to those of a normal log likelihood per query."""
        return 2 * loss + 1e-9


@dataclass(frozen=True, eq=False)
class LogLoss:
    """The log loss of the scores of `KrigedClassificationAdjustment`, without its distance term.

    The parameters are the factor of g, the count coefficients, and the logarithm of the smoothing.
    """

    target: Vector[np.int32]
    row_weights: Vector[np.float64]
    folds: Vector[np.int32]
    base_rates: Vector[np.float64]
    class_weights: Vector[np.float64]
    """The factor of a neighbor's kriging weight, by its class."""
    additive_scores: Array3D[np.float64] | None
    """The value of g, with shape (rows, folds, classes), or None if there is no additive model."""
    additive_probabilities: Array3D[np.float64] | None

    @property
    def initial_parameters(self) -> Vector[np.float64]:
        return np.array([1, *INITIAL_COUNT_COEFFICIENTS, np.log(_INITIAL_SMOOTHING / len(self.base_rates))])

    def compute_gradient(
        self, parameters: Vector[np.float64], batch: Matrix[np.int32], weights: Matrix[np.float64]
    ) -> LossGradient:
        """Evaluate the loss of the queries `batch[:, -1]`, whose neighbors `batch[:, :-1]` have `weights`."""
        _, observed_weight, residual_weight, expected_weight, log_smoothing = parameters
        smoothing = np.exp(log_smoothing)
        queries = batch[:, -1]
        positions = np.arange(len(queries))
        class_count = len(self.base_rates)
        neighbor_classes = self.target[batch[:, :-1]]
        class_weights = self.class_weights[neighbor_classes]
        votes = weights * class_weights
        flat_indices = neighbor_classes + class_count * positions[:, None]
        flat_counts = np.bincount(flat_indices.ravel(), votes.ravel(), len(queries) * class_count)
        observed = np.asarray(flat_counts, np.float64).reshape(-1, class_count)
        log_base_rates = np.log(self.base_rates)
        if self.additive_scores is None or self.additive_probabilities is None:
            neighbor_probabilities = self.base_rates[None, None]
            expected = np.outer(votes.sum(axis=1), self.base_rates)
            additive_lifts = np.zeros(observed.shape)
        else:
            neighbor_probabilities = self.additive_probabilities[batch[:, :-1], self.folds[queries, None]]
            expected = (votes[:, None] @ neighbor_probabilities)[:, 0]
            additive_lifts = self.additive_scores[queries, self.folds[queries]] - log_base_rates
        features = np.concatenate(
            [additive_lifts[None], compute_count_features(observed, expected, smoothing)]
        )
        probabilities = softmax(log_base_rates + np.einsum("f,fqc->qc", parameters[:-1], features))

        row_weights = self.row_weights[queries]
        true_classes = self.target[queries]
        loss = -row_weights @ np.log(probabilities[positions, true_classes] + 1e-300)
        probabilities[positions, true_classes] -= 1
        score_gradients = probabilities * row_weights[:, None]
        observed_gradients = score_gradients * (residual_weight + observed_weight / (observed + smoothing))
        expected_gradients = -score_gradients * (residual_weight + expected_weight / (expected + smoothing))
        vote_gradients = observed_gradients.ravel()[flat_indices]
        vote_gradients += (neighbor_probabilities @ expected_gradients[:, :, None])[:, :, 0]
        smoothing_gradient = smoothing * (observed_gradients + expected_gradients).sum()
        return LossGradient(
            loss=float(loss),
            weight_gradients=vote_gradients * class_weights,
            parameter_gradient=np.append(
                np.einsum("fqc,qc->f", features, score_gradients), smoothing_gradient
            ),
        )

    def get_normalizer(self, loss: float, query_count: int) -> float:
        """Return the divisor that converts gradients to those of the log likelihood per query."""
        return query_count


Loss = SquaredLoss | LogLoss
