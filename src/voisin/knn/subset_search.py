"""Leave-one-out predictions of one small table on many feature subsets, without an index per subset."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import Matrix, OutMatrix, OutVector, Vector
from voisin.jit.compiler import inline, kernel
from voisin.jit.lanes import LANE_COUNT, load, select_min, store
from voisin.knn.leave_one_out import compute_leave_one_out_class_counts
from voisin.knn.model import KNNModel
from voisin.knn.voting.counting import WeightedNeighbors
from voisin.search.ties import get_tie_bounds

# Row j belongs to stripe j % _STRIPE_COUNT. Only stripes with a small minimum distance are read again.
_STRIPE_COUNT = 32


class _ColumnData(NamedTuple):
    """The training rows by column. A term is min(|difference| × scale, max_difference)."""

    values: OutMatrix[np.float64]
    scales: OutVector[np.float64]
    max_differences: OutVector[np.float64]
    groups: OutVector[np.int32]
    classes: OutVector[np.int32]
    weights: OutVector[np.float64]


class _Scratch(NamedTuple):
    """The working memory for one query."""

    prefix_sums: OutVector[np.float64]
    distances: OutVector[np.float64]
    """Padded with infinities to a multiple of the stripe count."""
    stripe_minima: OutVector[np.float64]
    nearest: OutVector[np.float64]
    """The k smallest distances."""
    tie_item_by_class: OutVector[np.int64]


class _Items(NamedTuple):
    """The fields of `WeightedNeighbors` that the kernel writes."""

    offsets: OutVector[np.int64]
    kth_distance: OutVector[np.float64]
    distances: OutVector[np.float64]
    sizes: OutVector[np.int32]
    weights: OutVector[np.float64]
    targets: OutVector[np.int32]


def predict_on_subsets(model: KNNModel, subsets: Matrix[np.int64]) -> Matrix[np.int32]:
    """Return the leave-one-out class of each training row on each of `subsets`, as (subsets, rows).

    `subsets` holds column indices, with the numeric columns numbered first. `model` must be a classifier with
    the Manhattan distance and a uniform vote.
    """
    rows = model.training_rows
    space = model.index.space
    row_count = len(rows)
    class_count = len(model.labels)
    padded_indices = np.arange(len(space.weights))
    padded_indices[len(space.scales) :] += space.scaling.numeric_width - len(space.scales)
    data = _ColumnData(
        values=np.ascontiguousarray(space.pad_rows(rows.encoded_rows).T[padded_indices]),
        scales=space.scaling.scales[padded_indices],
        max_differences=space.scaling.max_differences[padded_indices],
        groups=np.arange(row_count, dtype=np.int32) if rows.groups is None else rows.groups.copy(),
        classes=rows.target.copy(),
        weights=model.class_weights[rows.target] * (1 if rows.weights is None else rows.weights),
    )
    # Each pair of a row and a subset is one query of the vote.
    query_count = row_count * len(subsets)
    capacity = query_count * (model.settings.k + class_count)
    items = _Items(
        offsets=np.zeros(query_count + 1, np.int64),
        kth_distance=np.empty(query_count),
        distances=np.empty(capacity),
        sizes=np.empty(capacity, np.int32),
        weights=np.empty(capacity),
        targets=np.empty(capacity, np.int32),
    )
    scratch = _Scratch(
        prefix_sums=np.empty(row_count),
        distances=np.full(-(-row_count // _STRIPE_COUNT) * _STRIPE_COUNT, np.inf),
        stripe_minima=np.empty(_STRIPE_COUNT),
        nearest=np.empty(model.settings.k),
        tie_item_by_class=np.full(class_count, -1),
    )
    _find_neighbors(data, subsets, scratch, items)

    class_counts = compute_leave_one_out_class_counts(model, np.arange(row_count).repeat(len(subsets)))
    vote_rule = replace(model.vote_rule, class_counts=class_counts)
    prediction = vote_rule.allocate_prediction(query_count, probabilities=False)
    item_count = items.offsets[-1]
    neighbors = WeightedNeighbors(
        query_indices=np.arange(query_count, dtype=np.int32),
        offsets=items.offsets,
        kth_distance=items.kth_distance,
        distances=items.distances[:item_count],
        sizes=items.sizes[:item_count],
        weights=items.weights[:item_count],
        targets=items.targets[:item_count],
    )
    vote_rule.predict_into(neighbors, prediction)
    return prediction.values.reshape(row_count, len(subsets)).T


@inline
def _add_terms(
    data: _ColumnData, column: int, query: int, sums: Vector[np.float64], output: OutVector[np.float64]
) -> None:
    """Write `sums` plus the terms of `column` between each row and the row `query` to `output`."""
    values = data.values[column]
    query_value = values[query]
    scale = data.scales[column]
    max_difference = data.max_differences[column]
    for j in range(len(values)):
        term = abs(values[j] - query_value) * scale
        output[j] = sums[j] + (term if term < max_difference else max_difference)


@inline
def _insert_nearest(nearest: OutVector[np.float64], distance: float) -> None:
    """Insert `distance` into the sorted `nearest` and drop the largest element, without branching."""
    for index in range(len(nearest)):
        current = nearest[index]
        nearest[index] = current if current < distance else distance
        distance = current if current > distance else distance


@inline
def _find_kth_distance(scratch: _Scratch) -> float:
    """Fill `scratch.stripe_minima`, and return the k-th smallest of `scratch.distances`."""
    _, distances, minima, nearest, _ = scratch
    for stripe in range(0, _STRIPE_COUNT, 2 * LANE_COUNT):
        first = load(distances, stripe)
        second = load(distances, stripe + LANE_COUNT)
        for j in range(stripe + _STRIPE_COUNT, len(distances), _STRIPE_COUNT):
            first = select_min(load(distances, j), first)
            second = select_min(load(distances, j + LANE_COUNT), second)
        store(minima, stripe, first)
        store(minima, stripe + LANE_COUNT, second)
    nearest[:] = np.inf
    for minimum in minima:
        _insert_nearest(nearest, minimum)
    # At least k rows are within `bound`, so it is the result unless k rows are nearer.
    bound = nearest[-1]
    nearest[:] = bound
    for stripe in range(_STRIPE_COUNT):
        if minima[stripe] < bound:
            for j in range(stripe, len(distances), _STRIPE_COUNT):
                if distances[np.uint64(j)] < bound:
                    _insert_nearest(nearest, distances[j])
    return float(nearest[-1])


@kernel
def _find_neighbors(data: _ColumnData, subsets: Matrix[np.int64], scratch: _Scratch, items: _Items) -> None:
    """Write the neighbors of each row on each subset to `items`, with the tied rows merged by class.

    Consecutive subsets that differ only in their last column share the sum of the other terms.
    """
    row_count = data.values.shape[1]
    subset_count, size = subsets.shape
    prefix_sums, distances, stripe_minima, _, tie_item_by_class = scratch
    item_count = 0
    for query in range(row_count):
        for subset in range(subset_count):
            is_prefix_new = subset == 0
            for position in range(size - 1):
                is_prefix_new |= subsets[subset, position] != subsets[subset - 1, position]
            if is_prefix_new:
                group = data.groups[query]
                for j in range(row_count):
                    prefix_sums[j] = np.inf if data.groups[j] == group else 0.0
                for position in range(size - 1):
                    _add_terms(data, subsets[subset, position], query, prefix_sums, prefix_sums)
            _add_terms(data, subsets[subset, size - 1], query, prefix_sums, distances)

            kth_distance = _find_kth_distance(scratch)
            lower_bound, upper_bound = get_tie_bounds(kth_distance)
            first_item = item_count
            for stripe in range(_STRIPE_COUNT):
                if stripe_minima[stripe] > upper_bound:
                    continue
                for j in range(stripe, row_count, _STRIPE_COUNT):
                    distance = distances[np.uint64(j)]
                    if distance > upper_bound:
                        continue
                    label = data.classes[j]
                    item = tie_item_by_class[label]
                    if distance < lower_bound or item < first_item:
                        item = item_count
                        item_count += 1
                        items.distances[item] = distance
                        items.targets[item] = label
                        items.sizes[item] = 0
                        items.weights[item] = 0.0
                        if distance >= lower_bound:
                            tie_item_by_class[label] = item
                    items.sizes[item] += 1
                    items.weights[item] += data.weights[j]
            items.kth_distance[query * subset_count + subset] = kth_distance
            items.offsets[query * subset_count + subset + 1] = item_count
