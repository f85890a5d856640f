"""Sorting and expansion of neighbor lists, for callers that need the neighbors in order of distance."""

import numpy as np

from voisin.jit.arrays import Matrix, OutVector, Vector
from voisin.jit.compiler import kernel, routine
from voisin.search.index import Neighbors
from voisin.search.ties import get_tie_bounds


def argsort_by_distance(
    offsets: Vector[np.int64], distances: Vector[np.float64], tie_ranks: Vector[np.int32] | None = None
) -> Vector[np.int64]:
    """Return the permutation that sorts each query's list by distance, and ties by optional `tie_ranks`."""
    if tie_ranks is None:
        tie_ranks = np.empty(0, np.int32)
    order = np.arange(len(distances))
    _sort_lists(offsets, distances.copy(), tie_ranks, order)
    return order


def select_k_nearest(neighbors: Neighbors, k: int) -> tuple[Matrix[np.float64], Matrix[np.int32]]:
    """Return the distances and the indices of exactly `k` rows per query. Ties are broken by row index."""
    offsets, distances, row_indices = expand_neighbors(neighbors, k)
    order = argsort_by_distance(offsets, distances, row_indices)
    item_indices = order[offsets[:-1, None] + np.arange(k)]
    return distances[item_indices], row_indices[item_indices]


def restrict_neighbors(
    neighbors: Neighbors, list_indices: Vector[np.intp], row_mask: Vector[np.bool_], k: int
) -> Neighbors:
    """Return the `k` nearest rows of `row_mask` and their ties, from the sorted lists `list_indices`.

    A query is omitted if its list ends before that k-th row. The rows of an item must agree in `row_mask`.
    """
    starts = neighbors.offsets[list_indices]
    lengths = neighbors.offsets[list_indices + 1] - starts
    stops = lengths.cumsum()
    item_indices = np.repeat(starts - (stops - lengths), lengths) + np.arange(stops[-1])
    distances = neighbors.distances[item_indices]
    is_allowed = row_mask[neighbors.row_indices[item_indices]]
    cumulative_counts = np.append(0, (neighbors.row_counts[item_indices] * is_allowed).cumsum())
    kth_stops = np.searchsorted(cumulative_counts, cumulative_counts[stops - lengths] + k)
    kth_distance = distances[np.minimum(kth_stops, stops) - 1]
    # Beyond the list's own k-th distance, some ties may be missing.
    is_complete = (kth_stops <= stops) & (kth_distance <= neighbors.kth_distance[list_indices])
    max_distances = np.where(is_complete, get_tie_bounds(kth_distance)[1], -1)
    is_selected = is_allowed & (distances <= np.repeat(max_distances, lengths))
    return neighbors.reorder_items(item_indices[is_selected])._replace(
        query_indices=neighbors.query_indices[list_indices[is_complete]],
        offsets=np.append(0, is_selected.cumsum()[stops[is_complete] - 1]),
        kth_distance=kth_distance[is_complete],
    )


def expand_neighbors(
    neighbors: Neighbors, max_duplicates: int
) -> tuple[Vector[np.int64], Vector[np.float64], Vector[np.int32]]:
    """Expand each item to its first `max_duplicates` rows. Return the offsets, distances and row indices."""
    if neighbors.row_counts.max(initial=1) == 1:
        return neighbors.offsets, neighbors.distances, neighbors.row_indices
    row_counts = np.minimum(neighbors.row_counts, max_duplicates)
    offsets = np.concatenate([[0], np.cumsum(row_counts)])[neighbors.offsets]
    distances = np.repeat(neighbors.distances, row_counts)
    row_indices = neighbors.source.expand_duplicates(neighbors.row_indices, row_counts)
    return offsets, distances, row_indices


@routine
def _sort_range(keys: OutVector[np.float64], order: OutVector[np.int64], start: int, stop: int) -> None:
    """Sort `keys[start:stop]` by Shell sort with a gap ratio of 9/4, and apply the same moves to `order`."""
    gap = 1
    while gap * 8 < stop - start:
        gap = gap * 9 // 4 + 1
    while gap:
        for i in range(start + gap, stop):
            key, item_index = keys[i], order[i]
            j = i
            while j >= start + gap and keys[j - gap] > key:
                keys[j], order[j] = keys[j - gap], order[j - gap]
                j -= gap
            keys[j], order[j] = key, item_index
        gap = gap * 4 // 9


@kernel(interpreter_cost=lambda _, keys, *rest: 5e3 * len(keys))
def _sort_lists(
    offsets: Vector[np.int64],
    keys: OutVector[np.float64],
    tie_ranks: Vector[np.int32],
    order: OutVector[np.int64],
) -> None:
    """Sort each list of `order` by `keys`, then each run of tied keys by `tie_ranks` unless it is empty.

    `keys` is overwritten.
    """
    for query_index in range(len(offsets) - 1):
        start, stop = offsets[query_index], offsets[query_index + 1]
        _sort_range(keys, order, start, stop)
        while start < stop and len(tie_ranks):
            tie_stop = start + 1
            max_tied_key = get_tie_bounds(keys[start])[1]
            while tie_stop < stop and keys[tie_stop] <= max_tied_key:
                tie_stop += 1
            if tie_stop - start > 1:
                for i in range(start, tie_stop):
                    keys[i] = tie_ranks[order[i]]
                _sort_range(keys, order, start, tie_stop)
            start = tie_stop
