"""k-NN predictions with each query's neighbor distance and target standard deviation, from one search."""

import numpy as np

from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector, Vector
from voisin.knn.leave_one_out import search_leave_one_out
from voisin.knn.model import KNNModel
from voisin.knn.voting.counting import compute_neighbor_statistics
from voisin.prediction.protocols import UncertaintyEstimate
from voisin.search.index import Neighbors


def estimate_knn_uncertainty(
    model: KNNModel, queries: EncodedRows, jobs: int, self_indices: Vector[np.intp] | None = None
) -> UncertaintyEstimate:
    """Predict `queries`. If they are the training rows `self_indices`, each is excluded from its search."""
    voting_model = model.voting_model
    vote_rule = model.vote_rule
    tally = model.create_tally(len(queries))
    distances, variances = np.zeros((2, len(queries)))

    def count_votes(neighbors: Neighbors, excluded_rows: IndexVector | None = None) -> None:
        weighted_neighbors, _ = tally.add(neighbors, excluded_rows)
        targets: Vector[np.float64] = np.empty(0)
        squared_targets = targets
        if not model.labels:
            center, scale, aggregator = voting_model.squared_targets
            targets = (weighted_neighbors.targets - center) / scale
            squared_targets = aggregator.aggregate(neighbors, excluded_rows).values
        compute_neighbor_statistics(
            weighted_neighbors, vote_rule.k, targets, squared_targets, distances, variances
        )

    if self_indices is None:
        voting_model.search_neighbors(queries, count_votes, jobs=jobs)
    else:
        search_leave_one_out(voting_model, vote_rule.k, self_indices, count_votes, jobs)
    stds = variances if model.labels else voting_model.squared_targets.scale * np.sqrt(variances)
    return UncertaintyEstimate(model.adjust(tally.result, queries, jobs), distances, stds)
