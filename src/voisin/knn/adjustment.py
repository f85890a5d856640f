"""Adjusted k-NN, which combines an additive model g with the neighbors' vote in one prediction."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from voisin.additive.model import AdditiveModel, count_outputs
from voisin.base.array_checks import require, validate_array
from voisin.base.json_values import JsonObject, State
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Array3D, Matrix, TargetVector, Vector
from voisin.knn.voting.rule import VoteResult
from voisin.prediction.logistic import softmax
from voisin.prediction.protocols import Prediction
from voisin.prediction.target_sign import clip_to_sign

# Every class keeps a positive probability, even at the 6 decimals that commands write.
MIN_PROBABILITY = 1e-6
# The coefficients of `compute_count_features`: their names, and the values from which fitting starts.
_COUNT_COEFFICIENT_NAMES = ("observed_weight", "residual_weight", "expected_weight")
INITIAL_COUNT_COEFFICIENTS = (0.3, 1.0, 0.3)
_MAX_DISTANCE_Z_SCORE = 3.0
_MIN_DISTANCE_STD = 0.01
_MAX_COEFFICIENT = 1e6


@dataclass(frozen=True, eq=False)
class RegressionAdjustment:
    """The regression model g(x) + (1 − `shrinkage`) × Σ weight × `residuals`, over the neighbors.

    The weights sum to 1, except for the kriging vote.
    """

    additive: AdditiveModel
    shrinkage: float
    """The fraction of a residual that is treated as noise."""
    residuals: Vector[np.float64]
    """The residual y − g(x) of each training row."""
    sign: int = 0
    """1 or -1 if predictions are clipped at 0 to keep the sign of all training targets; else 0."""

    def get_vote_targets(self, target: TargetVector) -> TargetVector:
        """Return the values that the vote averages: the residuals, instead of `target`."""
        return self.residuals

    def apply(self, vote_result: VoteResult, queries: EncodedRows, jobs: int) -> Prediction:
        """Add g(`queries`) to the shrunken mean residuals in `vote_result`, and clip to `sign`."""
        additive_values = self.additive.sum_terms(queries, jobs)[:, 0] + self.additive.intercept[0]
        values = additive_values + self.compute_residual_factors(vote_result) * vote_result.prediction.values
        return Prediction(clip_to_sign(values, self.sign))

    def compute_residual_factors(self, vote_result: VoteResult) -> Vector[np.float64]:
        """Return the factor of each query's mean residual, which includes any sum of kriging weights."""
        if vote_result.weight_sums is None:
            return np.full(len(vote_result.prediction.values), 1 - self.shrinkage)
        return (1 - self.shrinkage) * vote_result.weight_sums

    def summarize(self) -> JsonObject:
        """Return the term counts and the shrinkage, for display."""
        return _count_terms(self.additive) | {"shrinkage": self.shrinkage}

    def to_state(self) -> State:
        """Serialize the adjustment for a model file. `restore_adjustment` is the inverse."""
        return {
            "additive": self.additive.to_state(),
            "shrinkage": self.shrinkage,
            "residuals": self.residuals,
            "sign": self.sign,
        }


@dataclass(frozen=True, eq=False)
class ClassificationAdjustment:
    """The classifier softmax(g(x) + vote scores). If g has no terms, it only calibrates the vote."""

    additive: AdditiveModel
    base_rates: Vector[np.float64]
    vote_weight: float
    smoothing: float

    def get_vote_targets(self, target: TargetVector) -> TargetVector:
        """Return the classes that the vote counts, which are `target` unchanged."""
        return target

    def apply(self, vote_result: VoteResult, queries: EncodedRows, jobs: int) -> Prediction:
        """Combine g(`queries`) with the probabilities of `vote_result`, which are required."""
        return _predict_classes(self.additive, self.compute_vote_scores(vote_result), queries, jobs)

    def compute_vote_scores(self, vote_result: VoteResult) -> Matrix[np.float64]:
        """Compute the vote's contribution to each class score: `vote_weight` times the log lift."""
        vote_fractions = vote_result.prediction.probabilities
        assert vote_fractions is not None
        return self.vote_weight * compute_log_lifts(vote_fractions, self.base_rates, self.smoothing)

    def shrink(self, factor: float) -> Self:
        """Return the adjustment whose scores deviate from the log base rates by `factor` times as much."""
        additive = _shrink_to_base_rates(self.additive, self.base_rates, factor)
        return replace(self, additive=additive, vote_weight=round(factor * self.vote_weight, 4))

    def summarize(self) -> JsonObject:
        """Return the term counts, the vote weight and the smoothing, for display."""
        return _count_terms(self.additive) | {"vote_weight": self.vote_weight, "smoothing": self.smoothing}

    def to_state(self) -> State:
        """Serialize the adjustment for a model file. `restore_adjustment` is the inverse."""
        return {
            "additive": self.additive.to_state(),
            "base_rates": self.base_rates,
            "vote_weight": self.vote_weight,
            "smoothing": self.smoothing,
        }


class DistanceTerm(NamedTuple):
    """The class scores `slopes` × z, where z is the standardized log(neighbors' mean distance + `offset`).

    They tell a compact class from a scattered one, which a vote alone cannot.
    """

    offset: float
    mean: float
    std: float
    slopes: Vector[np.float64]

    @classmethod
    def from_distances(cls, mean_distances: Vector[np.float64], offset: float, class_count: int) -> Self:
        """Create the term that standardizes `mean_distances`, with slopes of 0."""
        logarithms = np.log(mean_distances + offset)
        std = max(float(logarithms.std()), _MIN_DISTANCE_STD)
        return cls(offset, float(logarithms.mean()), std, np.zeros(class_count))

    def standardize(self, mean_distances: Vector[np.float64]) -> Vector[np.float64]:
        """Return z for each of `mean_distances`, clipped so that it does not extrapolate."""
        z_scores: Vector[np.float64] = (np.log(mean_distances + self.offset) - self.mean) / self.std
        return z_scores.clip(-_MAX_DISTANCE_Z_SCORE, _MAX_DISTANCE_Z_SCORE)


@dataclass(frozen=True, eq=False)
class KrigedClassificationAdjustment:
    """The classifier softmax(g(x) + vote scores), which compares the neighbors' classes with their `prior`.

    For each class, O is the sum of the kriging weights of the neighbors of that class, and E is the sum that
    `prior` expects. The vote score is Σ `coefficients` × `compute_count_features`, plus `distance_term`.
    """

    additive: AdditiveModel
    base_rates: Vector[np.float64]
    prior: AdditiveModel
    """The additive model before it was calibrated together with the vote."""
    training_rows: EncodedRows
    coefficients: Vector[np.float64]
    smoothing: float
    distance_term: DistanceTerm

    @cached_property
    def training_probabilities(self) -> Matrix[np.float64] | None:
        """The probabilities that `prior` gives the training rows, or None if they are the base rates."""
        if not self.prior.design.terms:
            return None
        scores = expand_to_class_scores(self.prior.sum_terms(self.training_rows) + self.prior.intercept)
        return np.ascontiguousarray(softmax(scores))

    def get_vote_targets(self, target: TargetVector) -> TargetVector:
        """Return the classes that the vote counts, which are `target` unchanged."""
        return target

    def apply(self, vote_result: VoteResult, queries: EncodedRows, jobs: int) -> Prediction:
        """Combine g(`queries`) with the probabilities of `vote_result`, which are required."""
        return _predict_classes(self.additive, self.compute_vote_scores(vote_result), queries, jobs)

    def compute_vote_scores(self, vote_result: VoteResult) -> Matrix[np.float64]:
        """Compute the vote's contribution to each class score."""
        assert vote_result.mean_distances is not None
        features = compute_count_features(*vote_result.get_class_counts(self.base_rates), self.smoothing)
        scores: Matrix[np.float64] = np.einsum("f,fqc->qc", self.coefficients, features)
        z_scores = self.distance_term.standardize(vote_result.mean_distances)
        return scores + np.outer(z_scores, self.distance_term.slopes)

    def shrink(self, factor: float) -> Self:
        """Return the adjustment whose scores deviate from the log base rates by `factor` times as much."""
        return replace(
            self,
            additive=_shrink_to_base_rates(self.additive, self.base_rates, factor),
            coefficients=factor * self.coefficients,
            distance_term=self.distance_term._replace(slopes=factor * self.distance_term.slopes),
        )

    def summarize(self) -> JsonObject:
        """Return the term counts, the coefficients and the smoothing, for display."""
        coefficients = dict(zip(_COUNT_COEFFICIENT_NAMES, self.coefficients.tolist(), strict=True))
        return _count_terms(self.additive) | coefficients | {"smoothing": self.smoothing}

    def to_state(self) -> State:
        """Serialize the adjustment for a model file. `restore_adjustment` is the inverse."""
        return {
            "additive": self.additive.to_state(),
            "base_rates": self.base_rates,
            "prior": self.prior.to_state(),
            "coefficients": self.coefficients,
            "smoothing": self.smoothing,
            "distance_term": self.distance_term._asdict(),
        }


Adjustment = RegressionAdjustment | ClassificationAdjustment | KrigedClassificationAdjustment


def compute_count_features(
    observed_counts: Matrix[np.float64], expected_counts: Matrix[np.float64], smoothing: float
) -> Array3D[np.float64]:
    """Stack log(O + `smoothing`), O − E and −log(E + `smoothing`), for the counts O and E of each class."""
    return np.array(
        [
            np.log(observed_counts + smoothing),
            observed_counts - expected_counts,
            -np.log(expected_counts + smoothing),
        ]
    )


def _predict_classes(
    additive: AdditiveModel, vote_scores: Matrix[np.float64], queries: EncodedRows, jobs: int
) -> Prediction:
    """Return the softmax of `additive` at `queries` plus `vote_scores`, and its most probable classes."""
    scores = expand_to_class_scores(additive.sum_terms(queries, jobs) + additive.intercept) + vote_scores
    probabilities = softmax(scores) * (1 - MIN_PROBABILITY * scores.shape[1]) + MIN_PROBABILITY
    return Prediction(probabilities.argmax(axis=1).astype(np.int32), probabilities)


def _shrink_to_base_rates(
    additive: AdditiveModel, base_rates: Vector[np.float64], factor: float
) -> AdditiveModel:
    """Multiply the difference between `additive` and the logarithm of `base_rates` by `factor`."""
    base_scores = reduce_to_outputs(np.log(base_rates))
    return additive.scale_terms(factor, base_scores + factor * (additive.intercept - base_scores))


def reduce_to_outputs(class_scores: Vector[np.float64]) -> Vector[np.float64]:
    """Convert one score per class to the outputs of an additive model. See `expand_to_class_scores`."""
    return class_scores if len(class_scores) > 2 else np.diff(class_scores)


def compute_log_lifts(
    vote_fractions: Matrix[np.float64], base_rates: Vector[np.float64], smoothing: float
) -> Matrix[np.float64]:
    """Compute log(`vote_fractions` / `base_rates`) for each class, shrunk toward 0 by `smoothing`."""
    return np.log((vote_fractions / base_rates + smoothing) / (1 + smoothing))


def expand_to_class_scores(outputs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return one score per class. For the single output of a binary model, the first class scores 0."""
    if outputs.shape[-1] == 1:
        return np.concatenate([np.zeros_like(outputs), outputs], axis=-1)
    return outputs


def restore_adjustment(
    state: State, encoder: Encoder, class_count: int, training_rows: EncodedRows, *, is_kriged: bool
) -> Adjustment:
    """Validate the result of `to_state`, and restore the adjustment. `class_count` is 0 for regression."""
    output_count = count_outputs(class_count)
    additive = AdditiveModel.from_state(state["additive"], encoder, output_count)
    if not class_count:
        require(state["sign"] in (-1, 0, 1), "the sign is out of range")
        residuals = validate_array(state["residuals"], np.float64, (len(training_rows),))
        return RegressionAdjustment(additive, float(state["shrinkage"]), residuals, state["sign"])
    require(class_count > 1 and 0 < state["smoothing"] < 1e6, "the calibration is out of range")
    smoothing = float(state["smoothing"])
    base_rates = validate_array(state["base_rates"], np.float64, (class_count,), min_value=1e-100)
    if is_kriged:
        prior = AdditiveModel.from_state(state["prior"], encoder, output_count)
        validate_coefficients = partial(
            validate_array, min_value=-_MAX_COEFFICIENT, upper_bound=_MAX_COEFFICIENT
        )
        coefficients = validate_coefficients(
            state["coefficients"], np.float64, (len(_COUNT_COEFFICIENT_NAMES),)
        )
        distance_term = DistanceTerm(**state["distance_term"])
        validate_coefficients(distance_term.slopes, np.float64, (class_count,))
        require(
            distance_term.offset > 0 and distance_term.std > 0 and np.isfinite(distance_term[:3]).all(),
            "the distance term is out of range",
        )
        return KrigedClassificationAdjustment(
            additive, base_rates, prior, training_rows, coefficients, smoothing, distance_term
        )
    require(0 <= state["vote_weight"] < 1e6, "the calibration is out of range")
    return ClassificationAdjustment(additive, base_rates, float(state["vote_weight"]), smoothing)


def _count_terms(additive: AdditiveModel) -> dict[str, float]:
    """Count the shape functions ("curves") and the interaction terms ("pairs") of `additive`."""
    term_orders = [len(term) for term in additive.design.terms]
    return {"curves": term_orders.count(1), "pairs": term_orders.count(2)}
