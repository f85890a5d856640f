"""The vote for many values of k at once, from running totals over each query's sorted neighbors."""

import numpy as np

from voisin.jit.arrays import OutMatrix, OutVector, Vector
from voisin.jit.compiler import inline, kernel
from voisin.knn.voting.counting import WeightedNeighbors
from voisin.search.ties import compute_tied_vote, get_tie_bounds

# The columns of `totals`: Σ vote and Σ vote × value, for the items nearer than the k-th and for its ties.
_VOTE_SUM, _VALUE_SUM, _TIED_VOTE_SUM, _TIED_VALUE_SUM = range(4)
_TOTALS_PER_CLASS = 4
# The rows of `slot_map`. A slot is a row of `totals`, and a class without one has slot -1.
_SLOT_BY_CLASS, _CLASS_BY_SLOT = range(2)


def pool_by_class(
    neighbors: WeightedNeighbors,
    full_votes: Vector[np.float64],
    k_values: Vector[np.int64],
    class_count: int,
    stride: int,
) -> tuple[WeightedNeighbors, Vector[np.float64]]:
    """Pool the neighbors of each query and k into one item per class, and return the items and their votes.

    A pooled item has the vote-weighted mean distance of its class. If `class_count` is 0, there is a single
    item with the mean target. `full_votes` holds the votes before any are divided among ties.

    The neighbor lists must be sorted by distance, and `k_values` ascending. Query q with `k_values[i]`
    becomes query `i * stride + q`.
    """
    slot_count = max(1, class_count)
    capacity = len(k_values) * int(np.minimum(np.diff(neighbors.offsets), slot_count).sum())
    pooled_offsets = np.zeros(len(neighbors.query_indices) * len(k_values) + 1, np.int64)
    pooled_classes = np.empty(capacity, np.int32)
    pooled_votes = np.empty(capacity)
    pooled_means = np.empty(capacity)
    if class_count:
        classes = neighbors.targets
        values = neighbors.distances
    else:
        classes = np.zeros_like(neighbors.sizes)
        values = neighbors.targets
    totals = np.zeros((slot_count, _TOTALS_PER_CLASS))
    slot_map = np.full((2, slot_count), -1, np.int32)
    _pool_votes(
        neighbors.offsets,
        neighbors.distances,
        neighbors.sizes,
        full_votes,
        classes,
        values,
        k_values,
        totals,
        slot_map,
        pooled_offsets,
        pooled_classes,
        pooled_votes,
        pooled_means,
    )
    query_indices = (
        neighbors.query_indices[:, None] + stride * np.arange(len(k_values), dtype=np.int32)
    ).ravel()
    pooled_count = pooled_offsets[-1]
    pooled_means = pooled_means[:pooled_count]
    pooled_neighbors = neighbors._replace(
        query_indices=query_indices,
        offsets=pooled_offsets,
        distances=pooled_means,
        targets=pooled_classes[:pooled_count] if class_count else pooled_means,
    )
    return pooled_neighbors, pooled_votes[:pooled_count]


@kernel
def _pool_votes(
    offsets: Vector[np.int64],
    distances: Vector[np.float64],
    sizes: Vector[np.int32],
    votes: Vector[np.float64],
    classes: Vector[np.int32],
    values: Vector[np.float64],
    k_values: Vector[np.int64],
    totals: OutMatrix[np.float64],
    slot_map: OutMatrix[np.int32],
    pooled_offsets: OutVector[np.int64],
    pooled_classes: OutVector[np.int32],
    pooled_votes: OutVector[np.float64],
    pooled_means: OutVector[np.float64],
) -> None:
    """Scan each sorted list once, and write each class's vote and mean of `values` at each of `k_values`.

    `totals` has a row for each class encountered so far. The vote of a class is its sum over the items nearer
    than the k-th, plus (k − nearer rows) / (tied rows) times its sum over the items tied with the k-th.
    """
    output_index = 0
    for query_index in range(len(offsets) - 1):
        kth_index = tie_start = tie_stop = offsets[query_index]
        stop = offsets[query_index + 1]
        row_count = sizes[kth_index]
        slot_count = 0
        nearer_count = 0
        tied_count = 0
        for k_index in range(len(k_values)):
            while row_count < k_values[k_index] and kth_index + 1 < stop:
                kth_index += 1
                row_count += sizes[kth_index]
            lower_bound, upper_bound = get_tie_bounds(distances[kth_index])
            if distances[tie_start] < lower_bound:
                while distances[tie_start] < lower_bound:
                    i = tie_start
                    slot_count = _add_vote(
                        totals, slot_map, slot_count, _VOTE_SUM, classes[i], votes[i], values[i]
                    )
                    nearer_count += sizes[i]
                    tie_start += 1
                for slot in range(slot_count):
                    totals[slot, _TIED_VOTE_SUM] = 0.0
                    totals[slot, _TIED_VALUE_SUM] = 0.0
                tie_stop = tie_start
                tied_count = 0
            while tie_stop < stop and distances[tie_stop] <= upper_bound:
                i = tie_stop
                slot_count = _add_vote(
                    totals, slot_map, slot_count, _TIED_VOTE_SUM, classes[i], votes[i], values[i]
                )
                tied_count += sizes[i]
                tie_stop += 1
            tied_fraction = compute_tied_vote(k_values[k_index], nearer_count, tied_count, 1.0)
            for slot in range(slot_count):
                vote_sum = totals[slot, _VOTE_SUM] + tied_fraction * totals[slot, _TIED_VOTE_SUM]
                value_sum = totals[slot, _VALUE_SUM] + tied_fraction * totals[slot, _TIED_VALUE_SUM]
                pooled_classes[output_index] = slot_map[_CLASS_BY_SLOT, slot]
                pooled_votes[output_index] = vote_sum
                pooled_means[output_index] = value_sum / vote_sum if vote_sum > 0 else 0.0
                output_index += 1
            pooled_offsets[query_index * len(k_values) + k_index + 1] = output_index
        for slot in range(slot_count):
            slot_map[_SLOT_BY_CLASS, slot_map[_CLASS_BY_SLOT, slot]] = -1
            for j in range(_TOTALS_PER_CLASS):
                totals[slot, j] = 0.0


@inline
def _add_vote(
    totals: OutMatrix[np.float64],
    slot_map: OutMatrix[np.int32],
    slot_count: int,
    column_index: int,
    label: int,
    vote: float,
    value: float,
) -> int:
    """Add `vote` to column `column_index` of the totals of `label`, and `vote * value` to the next column.

    Assigns `label` a slot if it has none, and returns the new `slot_count`.
    """
    if slot_map[_SLOT_BY_CLASS, label] < 0:
        slot_map[_SLOT_BY_CLASS, label] = slot_count
        slot_map[_CLASS_BY_SLOT, slot_count] = label
        slot_count += 1
    totals[slot_map[_SLOT_BY_CLASS, label], column_index] += vote
    totals[slot_map[_SLOT_BY_CLASS, label], column_index + 1] += vote * value
    return slot_count
