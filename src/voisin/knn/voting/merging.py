"""Merging of the neighbors from partitions of the training rows into the exact overall result."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from voisin.knn.voting.counting import WeightedNeighbors
from voisin.search.ordering import argsort_by_distance
from voisin.search.ties import get_tie_bounds


def compact_neighbors(neighbors: WeightedNeighbors, k: int) -> WeightedNeighbors:
    """Return `neighbors` with copied distances, and with large ties pooled to bound its memory use."""
    has_large_ties = len(neighbors.distances) > 4 * k * len(neighbors.query_indices)
    if has_large_ties:
        return _pool_ties(neighbors)
    return neighbors._replace(distances=neighbors.distances.copy())


def merge_neighbors(partial_results: Sequence[WeightedNeighbors], k: int) -> WeightedNeighbors:
    """Merge each query's lists in `partial_results`, and truncate them after the ties with the `k`-th row.

    The query indices must be consecutive from 0.
    """
    item_query_indices = np.concatenate(
        [np.repeat(result.query_indices, np.diff(result.offsets)) for result in partial_results]
    )
    offsets = np.concatenate([[0], np.cumsum(np.bincount(item_query_indices))])
    distances = np.concatenate([result.distances for result in partial_results])
    sizes = np.concatenate([result.sizes for result in partial_results])
    weights = np.concatenate([result.weights for result in partial_results])
    targets = np.concatenate([result.targets for result in partial_results])

    # A stable argsort by query: the high 32 bits of a key are the query, and the low 32 bits the item.
    sort_keys = item_query_indices.astype(np.int64) << 32 | np.arange(len(item_query_indices))
    order = np.sort(sort_keys).astype(np.int32)
    order = order.take(argsort_by_distance(offsets, distances.take(order)))
    sorted_distances = distances.take(order)
    cumulative_sizes = np.append(0, sizes.take(order).cumsum())
    kth_stops = np.searchsorted(cumulative_sizes, cumulative_sizes[offsets[:-1]] + k)
    # A list may hold fewer than k rows until the other partitions are merged.
    kth_distance = sorted_distances[np.minimum(kth_stops, offsets[1:]) - 1]
    _, upper_tie_bounds = get_tie_bounds(kth_distance)
    is_selected = sorted_distances <= np.repeat(upper_tie_bounds, np.diff(offsets))
    order = order[is_selected]
    return WeightedNeighbors(
        query_indices=np.arange(len(kth_distance), dtype=np.int32),
        offsets=np.append(0, np.cumsum(is_selected))[offsets],
        kth_distance=kth_distance,
        distances=distances.take(order),
        sizes=sizes.take(order),
        weights=weights.take(order),
        targets=targets.take(order),
    )


def _pool_ties(neighbors: WeightedNeighbors) -> WeightedNeighbors:
    """Merge each query's items that have the same distance and, for classification, the same class."""
    is_regression = neighbors.targets.dtype.kind == "f"
    list_indices = np.repeat(np.arange(len(neighbors.query_indices)), np.diff(neighbors.offsets))
    sort_keys: list[NDArray[np.number]] = [neighbors.distances, list_indices]
    if not is_regression:
        sort_keys.insert(0, neighbors.targets)
    order = np.lexsort(sort_keys)
    starts = np.flatnonzero(np.any([np.diff(key[order], prepend=-1) != 0 for key in sort_keys], axis=0))
    sizes = np.add.reduceat(neighbors.sizes[order], starts, dtype=neighbors.sizes.dtype)
    weights = np.add.reduceat(neighbors.weights[order], starts)
    first_indices = order[starts]
    if is_regression:
        targets = np.add.reduceat((neighbors.weights * neighbors.targets)[order], starts) / weights
    else:
        targets = neighbors.targets[first_indices]
    return neighbors._replace(
        offsets=np.searchsorted(list_indices[first_indices], np.arange(len(neighbors.query_indices) + 1)),
        distances=neighbors.distances[first_indices],
        sizes=sizes,
        weights=weights,
        targets=targets,
    )
