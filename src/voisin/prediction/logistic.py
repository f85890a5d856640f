"""Stacking by multinomial logistic regression, with class intercepts and bounded coefficients."""

from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from voisin.jit.arrays import Array3D, Matrix, Vector

# The normal prior on the coefficients. The features are the log base rate, then the scores of 1 or 2 models.
_PRIOR_MEANS = np.array([1.0, 0.5, 0.6])
_PRIOR_PRECISIONS = np.array([10.0, 5.0, 5.0])
# The coefficient of a single model is expected to be larger than that of one of two.
_SINGLE_MODEL_PRIOR_MEAN = 0.8
_INTERCEPT_PRECISION = 2.0
# With more classes than this, no intercepts are fitted.
_MAX_CLASSES_WITH_INTERCEPTS = 32
_MAX_ITERATIONS = 12
_MAX_STEP_HALVINGS = 20
# The tolerance on the squared Newton decrement.
_TOLERANCE = 0.02


class StackingPrior(NamedTuple):
    """The normal prior and the lower bound of each coefficient."""

    means: Vector[np.float64]
    precisions: Vector[np.float64]
    lower_bounds: Vector[np.float64]

    @classmethod
    def for_models(cls, model_count: int) -> Self:
        """Create the prior for the log base rate, followed by the scores of 1 or 2 models."""
        means = _PRIOR_MEANS[: 1 + model_count].copy()
        if model_count == 1:
            means[1] = _SINGLE_MODEL_PRIOR_MEAN
        return cls(means, _PRIOR_PRECISIONS[: 1 + model_count], np.zeros(1 + model_count))


class StackingWeights(NamedTuple):
    """The fitted parameters, with the penalized log loss and the probabilities of the rows in the fit."""

    loss: float
    coefficients: Vector[np.float64]
    intercepts: Vector[np.float64]
    probabilities: Matrix[np.float64]


def fit_stacking_weights(
    features: Array3D[np.float64],
    true_classes: Vector[np.int32],
    row_weights: Vector[np.float64],
    l1_penalty: float = 0.0,
    prior: StackingPrior | None = None,
) -> StackingWeights:
    """Minimize the penalized log loss by a projected Newton method with step halving.

    `features` has shape (features, classes, rows). `l1_penalty` applies only to the second coefficient.
    `prior` defaults to `StackingPrior.for_models`.
    """
    feature_count, class_count, row_count = features.shape
    intercept_count = class_count if class_count <= _MAX_CLASSES_WITH_INTERCEPTS else 0
    # The parameter vector holds the coefficients, then the intercepts.
    prior = prior or StackingPrior.for_models(feature_count - 1)
    prior_means = np.append(prior.means, np.zeros(intercept_count))
    precisions = np.append(prior.precisions, np.full(intercept_count, _INTERCEPT_PRECISION))
    l1_penalties = l1_penalty * (np.arange(len(prior_means)) == 1)
    lower_bounds = np.append(prior.lower_bounds, np.full(intercept_count, -np.inf))
    observed_totals = np.append(
        (features[:, true_classes, np.arange(row_count)] * row_weights).sum(axis=1),
        np.bincount(true_classes, row_weights, class_count)[:intercept_count],
    )

    def evaluate_loss(parameters: Vector[np.float64]) -> tuple[float, Matrix[np.float64]]:
        """Return the penalized loss, and the probabilities with shape (classes, rows)."""
        scores = np.einsum("fcr,f->cr", features, parameters[:feature_count])
        scores[:intercept_count] += parameters[feature_count:, None]
        probabilities = softmax(scores.T).T
        row_losses = -np.log(probabilities[true_classes, np.arange(row_count)] + 1e-300)
        penalty = precisions @ (parameters - prior_means) ** 2 / 2 + l1_penalties @ parameters
        return float((row_weights * row_losses).sum() + penalty), probabilities

    parameters = prior_means
    loss, probabilities = evaluate_loss(parameters)
    for _ in range(_MAX_ITERATIONS):
        weighted_features = features * probabilities
        expectations = np.vstack([weighted_features.sum(axis=1), probabilities[:intercept_count]])
        expected_totals = (expectations * row_weights).sum(axis=1)
        weighted_features = weighted_features * row_weights
        hessian = np.diag(np.append(np.zeros(feature_count), expected_totals[feature_count:]) + precisions)
        hessian[:feature_count, :feature_count] += np.einsum("fcr,gcr->fg", weighted_features, features)
        hessian[:feature_count, feature_count:] = weighted_features[:, :intercept_count].sum(axis=2)
        hessian[feature_count:, :feature_count] = hessian[:feature_count, feature_count:].T
        hessian -= np.einsum("ir,jr->ij", expectations * row_weights, expectations)
        gradient = expected_totals - observed_totals + precisions * (parameters - prior_means) + l1_penalties

        free_indices = np.flatnonzero((parameters > lower_bounds) | (gradient < 0))
        free_hessian = hessian[np.ix_(free_indices, free_indices)]
        step = np.zeros(len(prior_means))
        step[free_indices] = np.linalg.solve(free_hessian, gradient[free_indices])
        if step @ gradient < _TOLERANCE:
            break
        for halving_count in range(_MAX_STEP_HALVINGS):
            new_parameters = np.maximum(parameters - step / 2**halving_count, lower_bounds)
            new_loss, new_probabilities = evaluate_loss(new_parameters)
            if new_loss < loss:
                parameters = new_parameters
                loss = new_loss
                probabilities = new_probabilities
                break
    # Rounding makes the result independent of the order in which the votes were summed.
    parameters = parameters.round(4)
    intercepts = parameters[feature_count:] if intercept_count else np.zeros(class_count)
    return StackingWeights(loss, parameters[:feature_count], intercepts, probabilities.T)


def softmax(scores: Matrix[np.float64]) -> Matrix[np.float64]:
    """Compute the softmax of each row of `scores`."""
    # Transposed, because NumPy is slow to reduce short rows.
    class_scores = np.ascontiguousarray(scores.T)
    exponentials = np.exp(class_scores - class_scores.max(axis=0))
    probabilities: Matrix[np.float64] = (exponentials / reduce(np.add, exponentials)).T
    return probabilities
