"""Vote counting. The k nearest rows have one vote each, and rows tied with the k-th share the remainder."""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import Matrix, OutMatrix, OutVector, TargetVector, Vector
from voisin.jit.compiler import inline, kernel
from voisin.search.ties import TIE_TOLERANCE, compute_tied_vote, get_tie_bounds

# Keeps 1 / distance finite.
_DISTANCE_EPSILON = 1e-200
# The rows of `totals`, which has one column per class: Σ vote and Σ vote × distance.
_VOTE_SUM, _DISTANCE_SUM = range(2)
_NO_PROBABILITIES = np.empty((0, 0))


class WeightedNeighbors(NamedTuple):
    """The neighbors of some queries, including all ties, as items of rows with one distance and class."""

    query_indices: Vector[np.int32]
    offsets: Vector[np.int64]
    """The items of `query_indices[i]` range from `offsets[i]` to `offsets[i + 1]`."""
    kth_distance: Vector[np.float64]
    """The distance of each query's k-th row. Items beyond its ties have no vote."""
    distances: Vector[np.float64]
    sizes: Vector[np.int32]
    """The number of rows in each item."""
    weights: Vector[np.float64]
    """The total weight of each item's rows, including class weights."""
    targets: TargetVector
    """The class of each item, or the weighted mean of its regression targets."""
    row_indices: Vector[np.int32] | None = None
    """The first training row of each item. Only the kriging vote needs it."""


class ClassCounts(NamedTuple):
    """The training row count of each class, a tie-breaker, and the held-out set to subtract per query.

    From `set_starts[s]` to `set_starts[s + 1]`, `set_classes` and `set_counts` list the classes in set s.
    """

    counts: Vector[np.int64]
    query_set_indices: Vector[np.int32] = np.empty(0, np.int32)
    """The index of each query's held-out set. Empty if nothing is held out."""
    set_starts: Vector[np.int64] = np.empty(0, np.int64)
    set_classes: Vector[np.int64] = np.empty(0, np.int64)
    set_counts: Vector[np.int64] = np.empty(0, np.int64)


def compute_votes(
    neighbors: WeightedNeighbors, k: int, is_distance_weighted: bool, scale_by_tie_size: bool
) -> Vector[np.float64]:
    """Return the vote of each item of `neighbors`.

    `scale_by_tie_size` multiplies a query's votes by its number of tied rows. That makes unweighted votes
    integers, whose sum is independent of the order.
    """
    votes = np.empty(len(neighbors.distances))
    _compute_votes(
        neighbors.offsets,
        neighbors.kth_distance,
        neighbors.distances,
        neighbors.sizes,
        neighbors.weights,
        k,
        is_distance_weighted,
        scale_by_tie_size,
        votes,
    )
    return votes


def apply_softmax(
    neighbors: WeightedNeighbors, votes: OutVector[np.float64], inverse_bandwidth: float, is_squared: bool
) -> None:
    """Weight `votes` in place by a softmax of the negated distances, or their squares if `is_squared`."""
    _apply_softmax(neighbors.offsets, neighbors.distances, inverse_bandwidth, is_squared, votes)


def choose_classes(
    neighbors: WeightedNeighbors,
    votes: Vector[np.float64],
    class_counts: ClassCounts,
    predicted_classes: OutVector[np.int32],
    probabilities: OutMatrix[np.float64] | None,
) -> None:
    """Write each query's class to `predicted_classes`, and fill its zeroed row of `probabilities`."""
    class_count = len(class_counts.counts)
    totals = np.zeros((2, class_count))
    candidates = np.empty(class_count + 1, np.int32)
    _choose_classes(
        neighbors.query_indices,
        neighbors.offsets,
        neighbors.distances,
        neighbors.targets,
        votes,
        *class_counts,
        totals,
        candidates,
        predicted_classes,
        _NO_PROBABILITIES if probabilities is None else probabilities,
    )


def average_targets(
    neighbors: WeightedNeighbors, votes: Vector[np.float64], means: OutVector[np.float64]
) -> None:
    """Write each query's vote-weighted mean target to `means[neighbors.query_indices]`."""
    starts = neighbors.offsets[:-1]
    vote_fractions = votes / np.repeat(np.add.reduceat(votes, starts), np.diff(neighbors.offsets))
    means[neighbors.query_indices] = np.add.reduceat(vote_fractions * neighbors.targets, starts)


def compute_neighbor_statistics(
    neighbors: WeightedNeighbors,
    k: int,
    targets: Vector[np.float64],
    squared_targets: Vector[np.float64],
    neighbor_distances: OutVector[np.float64],
    variances: OutVector[np.float64],
) -> None:
    """Write each query's neighbor distance and target variance, under a uniform vote.

    `targets` and `squared_targets` hold the mean of each item. If they are empty, the variances are 0.
    """
    votes = compute_votes(neighbors, k, is_distance_weighted=False, scale_by_tie_size=True)
    _compute_neighbor_statistics(
        neighbors.query_indices,
        neighbors.offsets,
        neighbors.distances,
        votes,
        targets,
        squared_targets,
        neighbor_distances,
        variances,
    )


@kernel(interpreter_cost=lambda _, offsets, distances, *rest: 3e3 * len(distances))
def _compute_neighbor_statistics(
    query_indices: Vector[np.int32],
    offsets: Vector[np.int64],
    distances: Vector[np.float64],
    votes: Vector[np.float64],
    targets: Vector[np.float64],
    squared_targets: Vector[np.float64],
    neighbor_distances: OutVector[np.float64],
    variances: OutVector[np.float64],
) -> None:
    """Write (min(d) + mean(d)) / 2 and mean(y²) − mean(y)² for each query, with means weighted by `votes`."""
    for list_index in range(len(query_indices)):
        min_distance = np.inf
        vote_sum = 1e-300
        distance_sum = 0.0
        target_sum = 0.0
        square_sum = 0.0
        for i in range(offsets[list_index], offsets[list_index + 1]):
            min_distance = distances[i] if votes[i] > 0 and distances[i] < min_distance else min_distance
            vote_sum += votes[i]
            distance_sum += votes[i] * distances[i]
            if len(targets):
                target_sum += votes[i] * targets[i]
                square_sum += votes[i] * squared_targets[i]
        query_index = query_indices[list_index]
        neighbor_distances[query_index] = (min_distance + distance_sum / vote_sum) / 2
        variances[query_index] = max(square_sum / vote_sum - (target_sum / vote_sum) ** 2, 0.0)


@kernel(interpreter_cost=lambda _, kth_distance, distances, *rest: 1e4 * len(distances))
def _compute_votes(
    offsets: Vector[np.int64],
    kth_distance: Vector[np.float64],
    distances: Vector[np.float64],
    sizes: Vector[np.int32],
    weights: Vector[np.float64],
    k: int,
    is_distance_weighted: bool,
    scale_by_tie_size: bool,
    votes: OutVector[np.float64],
) -> None:
    """Write each item's weight times 1 if it is nearer than the k-th, or (k − nearer) / tied if it ties.

    If `is_distance_weighted`, votes are divided by the distance, or limited to rows at distance 0 if any.
    """
    for query_index in range(len(kth_distance)):
        lower_bound, upper_bound = get_tie_bounds(kth_distance[query_index])
        nearer_count = 0
        voting_count = 0
        zero_distance_count = 0
        for i in range(offsets[query_index], offsets[query_index + 1]):
            nearer_count += sizes[i] * (distances[i] < lower_bound)
            voting_count += sizes[i] * (distances[i] <= upper_bound)
            zero_distance_count += sizes[i] * (distances[i] == 0)
        tied_count = voting_count - nearer_count
        full_vote = tied_count if scale_by_tie_size else 1.0
        tied_vote = compute_tied_vote(k, nearer_count, tied_count, full_vote)
        for i in range(offsets[query_index], offsets[query_index + 1]):
            if distances[i] < lower_bound:
                vote = full_vote
            elif distances[i] <= upper_bound:
                vote = tied_vote
            else:
                vote = 0.0
            if is_distance_weighted:
                if zero_distance_count:
                    vote = vote * (distances[i] == 0)
                else:
                    vote = vote / (distances[i] + _DISTANCE_EPSILON)
            votes[i] = vote * weights[i]


@kernel
def _apply_softmax(
    offsets: Vector[np.int64],
    distances: Vector[np.float64],
    inverse_bandwidth: float,
    is_squared: bool,
    votes: OutVector[np.float64],
) -> None:
    """Multiply each vote by exp(−`inverse_bandwidth` × (d − m)), or with d² − m² if `is_squared`.

    d is the item's distance, and m the query's minimum distance among the items with a positive vote.
    """
    for query_index in range(len(offsets) - 1):
        min_distance = np.inf
        for i in range(offsets[query_index], offsets[query_index + 1]):
            min_distance = distances[i] if votes[i] > 0 and distances[i] < min_distance else min_distance
        for i in range(offsets[query_index], offsets[query_index + 1]):
            if votes[i] > 0 and distances[i] > min_distance:
                excess = (distances[i] - min_distance) * (distances[i] + min_distance if is_squared else 1.0)
                votes[i] *= np.exp(-inverse_bandwidth * excess)


@kernel(interpreter_cost=lambda _, offsets, distances, *rest: 8e3 * len(distances))
def _choose_classes(
    query_indices: Vector[np.int32],
    offsets: Vector[np.int64],
    distances: Vector[np.float64],
    classes: Vector[np.int32],
    votes: Vector[np.float64],
    class_counts: Vector[np.int64],
    query_set_indices: Vector[np.int32],
    set_starts: Vector[np.int64],
    set_classes: Vector[np.int64],
    set_counts: Vector[np.int64],
    totals: OutMatrix[np.float64],
    candidates: OutVector[np.int32],
    predicted_classes: OutVector[np.int32],
    probabilities: OutMatrix[np.float64],
) -> None:
    """Sum each query's votes by class, and write the best class and the vote fractions.

    The probabilities of the two best classes are raised by the minimum amount that makes their order strict.
    Loops cover only `candidates`, the classes with votes, because there may be hundreds of classes.
    """
    for list_index in range(len(query_indices)):
        query_index = query_indices[list_index]
        start = offsets[list_index]
        stop = offsets[list_index + 1]
        candidate_count = 0
        total_vote = 0.0
        for i in range(start, stop):
            label = classes[i]
            candidates[candidate_count] = label
            candidate_count += (totals[_VOTE_SUM, label] == 0) & (votes[i] > 0)
            totals[_VOTE_SUM, label] += votes[i]
            totals[_DISTANCE_SUM, label] += votes[i] * distances[i]
            total_vote += votes[i]
        if not candidate_count:
            # The weights are so small that every vote has underflowed.
            predicted_classes[query_index] = classes[start]
            continue
        held_out_range = (
            (set_starts[query_set_indices[query_index]], set_starts[query_set_indices[query_index] + 1])
            if len(query_set_indices)
            else (0, 0)
        )
        # Move the best class to the end. With probabilities, also rank the runner-up, for thresholds.
        ranked_count = 2 if len(probabilities) and candidate_count > 1 else 1
        for unranked_count in range(candidate_count, candidate_count - ranked_count, -1):
            best_index = _find_best_candidate(
                totals, candidates, unranked_count, class_counts, held_out_range, set_classes, set_counts
            )
            last_index = unranked_count - 1
            candidates[best_index], candidates[last_index] = candidates[last_index], candidates[best_index]
        predicted_classes[query_index] = candidates[candidate_count - 1]
        max_probability = 0.0
        for i in range(candidate_count):
            if len(probabilities):
                probability = totals[_VOTE_SUM, candidates[i]] / total_vote
                if i >= candidate_count - ranked_count and probability <= max_probability:
                    probability = np.nextafter(max_probability, 2.0)
                probabilities[query_index, candidates[i]] = probability
                max_probability = probability if probability > max_probability else max_probability
            totals[_VOTE_SUM, candidates[i]] = totals[_DISTANCE_SUM, candidates[i]] = 0.0


@inline
def _find_best_candidate(
    totals: Matrix[np.float64],
    candidates: Vector[np.int32],
    candidate_count: int,
    class_counts: Vector[np.int64],
    held_out_range: tuple[int, int],
    set_classes: Vector[np.int64],
    set_counts: Vector[np.int64],
) -> int:
    """Return the index of the class with the most votes in `candidates[:candidate_count]`.

    Ties are broken by the smaller vote-weighted distance sum, then by more training rows outside the held-out
    set, then by the lower class code.
    """
    max_vote = 0.0
    min_distance_sum = np.inf
    for i in range(candidate_count):
        vote = totals[_VOTE_SUM, candidates[i]]
        max_vote = vote if vote > max_vote else max_vote
    min_tied_vote = max_vote * (1 - TIE_TOLERANCE)
    for i in range(candidate_count):
        label = candidates[i]
        if totals[_VOTE_SUM, label] >= min_tied_vote and totals[_DISTANCE_SUM, label] < min_distance_sum:
            min_distance_sum = totals[_DISTANCE_SUM, label]
    max_tied_distance = min_distance_sum * (1 + TIE_TOLERANCE)
    best_index = 0
    max_row_count = -1
    for i in range(candidate_count):
        label = candidates[i]
        if totals[_VOTE_SUM, label] >= min_tied_vote and totals[_DISTANCE_SUM, label] <= max_tied_distance:
            row_count = class_counts[label]
            for j in range(held_out_range[0], held_out_range[1]):
                row_count -= set_counts[j] * (set_classes[j] == label)
            if row_count > max_row_count or (row_count == max_row_count and label < candidates[best_index]):
                best_index = i
                max_row_count = row_count
    return best_index
