"""The vote rule, which converts weighted neighbors to predictions, whichever search produced them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from voisin.jit.arrays import Matrix, Vector
from voisin.knn.settings import KNNSettings
from voisin.knn.voting.all_k import pool_by_class
from voisin.knn.voting.counting import (
    ClassCounts,
    WeightedNeighbors,
    apply_softmax,
    average_targets,
    choose_classes,
    compute_votes,
)
from voisin.prediction.protocols import Prediction
from voisin.search.metrics import get_metric

if TYPE_CHECKING:
    from voisin.knn.voting.kriging import KrigingVote


class VoteResult(NamedTuple):
    """The outcome of the vote for some queries, which is the input of an adjustment."""

    prediction: Prediction
    """The result of the vote alone, for which each query's weights are divided by their sum."""
    weight_sums: Vector[np.float64] | None = None
    """The sum of each query's kriging weights, or None for another vote."""
    mean_distances: Vector[np.float64] | None = None
    """The mean distance of each query's neighbors by those weights, or None for another vote."""
    expected_counts: Matrix[np.float64] | None = None
    """For an adjusted classifier with kriging, Σ weight × the additive probabilities of a neighbor."""

    def get_class_counts(
        self, base_rates: Vector[np.float64]
    ) -> tuple[Matrix[np.float64], Matrix[np.float64]]:
        """Return the observed and the expected sum of each class's kriging weights.

        Without `expected_counts`, every neighbor is expected to have the probabilities `base_rates`.
        """
        assert self.prediction.probabilities is not None and self.weight_sums is not None
        weight_sums = self.weight_sums[:, None]
        expected_counts = weight_sums * base_rates if self.expected_counts is None else self.expected_counts
        return weight_sums * self.prediction.probabilities, expected_counts


@dataclass(frozen=True)
class VoteRule:
    """The parameters of the vote. Except for kriging, it does not depend on the training rows' features."""

    k: int
    is_distance_weighted: bool
    class_counts: ClassCounts | None
    """None for regression."""
    inverse_bandwidth: float = 0.0
    """The decay rate of the softmax vote in the distance, or in its square if `is_squared`; else 0."""
    is_squared: bool = False
    kriging: "KrigingVote | None" = None

    @classmethod
    def from_settings(
        cls, settings: KNNSettings, feature_count: int, class_counts: Vector[np.int64]
    ) -> "VoteRule":
        """Create the rule for `settings`. `class_counts` is empty for regression."""
        return cls(
            k=int(settings.k),
            is_distance_weighted=settings.vote == "distance",
            class_counts=ClassCounts(class_counts) if len(class_counts) else None,
            inverse_bandwidth=feature_count / settings.bandwidth if settings.vote == "softmax" else 0.0,
            is_squared=get_metric(settings.metric).power == 2,
        )

    def allocate_prediction(self, query_count: int, probabilities: bool) -> Prediction:
        """Allocate the output of `predict_into`, with a zeroed probability matrix if it is requested."""
        if self.class_counts is None:
            return Prediction(np.empty(query_count))
        class_count = len(self.class_counts.counts)
        probability_matrix = np.zeros((query_count, class_count)) if probabilities else None
        return Prediction(np.empty(query_count, np.int32), probability_matrix)

    def predict_into(self, neighbors: WeightedNeighbors, prediction: Prediction) -> Vector[np.float64]:
        """Write the rows `neighbors.query_indices` of `prediction`, and return the votes of the items."""
        votes = self.compute_vote_weights(neighbors, scale_by_tie_size=True)
        self._write_predictions(neighbors, votes, prediction)
        return votes

    def predict_per_k_into(
        self, neighbors: WeightedNeighbors, k_values: Vector[np.int64], prediction: Prediction
    ) -> None:
        """Write predictions for each of the ascending `k_values`, from `neighbors` sorted by distance.

        `prediction` has one block of rows per k, each with all queries.
        """
        unbounded_neighbors = neighbors._replace(kth_distance=np.full(len(neighbors.kth_distance), np.inf))
        full_votes = self.compute_vote_weights(unbounded_neighbors)
        class_count = 0 if self.class_counts is None else len(self.class_counts.counts)
        stride = len(prediction.values) // len(k_values)
        pooled_neighbors, pooled_votes = pool_by_class(neighbors, full_votes, k_values, class_count, stride)
        self._write_predictions(pooled_neighbors, pooled_votes, prediction)

    def compute_vote_weights(
        self, neighbors: WeightedNeighbors, *, scale_by_tie_size: bool = False
    ) -> Vector[np.float64]:
        """Return the vote of each item as `compute_votes` does, with any softmax or kriging weighting."""
        if self.kriging is not None:
            uniform_votes = compute_votes(
                neighbors, self.k, is_distance_weighted=False, scale_by_tie_size=False
            )
            return self.kriging.compute_weights(neighbors, uniform_votes, self.k)
        votes = compute_votes(neighbors, self.k, self.is_distance_weighted, scale_by_tie_size)
        if self.inverse_bandwidth:
            apply_softmax(neighbors, votes, self.inverse_bandwidth, self.is_squared)
        return votes

    def _write_predictions(
        self, neighbors: WeightedNeighbors, votes: Vector[np.float64], prediction: Prediction
    ) -> None:
        """Reduce `votes` to a mean target or a class for each query, and write it to `prediction`."""
        if self.class_counts is None:
            average_targets(neighbors, votes, prediction.values)
        else:
            choose_classes(neighbors, votes, self.class_counts, prediction.values, prediction.probabilities)
