"""The accumulation of votes over the batches of one search."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from voisin.jit.arrays import IndexVector, Vector
from voisin.knn.voting.aggregation import RowAggregator
from voisin.knn.voting.counting import WeightedNeighbors
from voisin.knn.voting.rule import VoteResult, VoteRule
from voisin.search.index import Neighbors


@dataclass(frozen=True, eq=False)
class Tally:
    """A search callback, `add`, that fills `result`. Threads may call it for different queries."""

    vote_rule: VoteRule
    get_weighted_neighbors: Callable[[Neighbors, IndexVector | None], WeightedNeighbors]
    probability_aggregator: RowAggregator | None
    """The additive model's probabilities for the training rows, if `result` has `expected_counts`."""
    result: VoteResult

    def add(
        self, neighbors: Neighbors, excluded_rows: IndexVector | None = None
    ) -> tuple[WeightedNeighbors, Vector[np.float64]]:
        """Count the votes of `neighbors`, without the training row `excluded_rows[i]` for query i.

        Return the weighted neighbors, and a vote for each that is proportional to its influence.
        """
        weighted_neighbors = self.get_weighted_neighbors(neighbors, excluded_rows)
        votes = self.vote_rule.predict_into(weighted_neighbors, self.result.prediction)
        starts = neighbors.offsets[:-1]
        if self.result.weight_sums is not None and self.result.mean_distances is not None:
            weight_sums = np.add.reduceat(votes, starts)
            distance_sums = np.add.reduceat(votes * neighbors.distances, starts)
            self.result.weight_sums[neighbors.query_indices] = weight_sums
            self.result.mean_distances[neighbors.query_indices] = distance_sums / weight_sums
        if self.probability_aggregator is not None and self.result.expected_counts is not None:
            probabilities = self.probability_aggregator.aggregate(neighbors, excluded_rows).values
            probabilities *= votes[:, None]
            self.result.expected_counts[neighbors.query_indices] = np.add.reduceat(probabilities, starts)
        return weighted_neighbors, votes
