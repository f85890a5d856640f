"""Radius search, which finds all training rows within a fixed distance of each query."""

from typing import NamedTuple

import numpy as np

from voisin.base.errors import InputError
from voisin.base.validation import check_number
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Vector
from voisin.knn.neighbor_index import NeighborIndex
from voisin.search.index import ALL_NEIGHBORS, Neighbors
from voisin.search.ordering import argsort_by_distance, expand_neighbors

MAX_PAIRS = 200_000_000
_MAX_SAMPLED_QUERIES = 256


class RadiusNeighbors(NamedTuple):
    """The concatenated neighbor lists of all queries, in the layout of a CSR matrix."""

    offsets: Vector[np.int64]
    distances: Vector[np.float64]
    row_indices: Vector[np.int32]


def find_radius_neighbors(
    neighbor_index: NeighborIndex,
    queries: EncodedRows | None,
    radius: float,
    *,
    sort_by_distance: bool,
    jobs: int,
) -> RadiusNeighbors:
    """Find the indexed rows within `radius` of each query, sorted by distance or else by row index.

    If `queries` is None, each indexed row is a query that excludes itself.
    """
    check_number("radius", radius, 0, np.inf)
    radius = float(radius)
    should_exclude_self = queries is None
    if queries is None:
        queries = neighbor_index.rows
    if len(queries) * len(neighbor_index.rows) > MAX_PAIRS:
        check_pair_count(_estimate_pair_count(neighbor_index, queries, radius, jobs) / 2, "radius")
    pair_counts = []
    batches = []

    def store_neighbors(neighbors: Neighbors) -> None:
        pair_counts.append(int(neighbors.row_counts.sum()))
        check_pair_count(sum(pair_counts), "radius")
        offsets, distances, row_indices = expand_neighbors(neighbors, ALL_NEIGHBORS)
        # The order of search results depends on the type of index, so they are always sorted.
        if sort_by_distance:
            order = argsort_by_distance(offsets, distances, row_indices)
        else:
            order = argsort_by_distance(offsets, row_indices.astype(float))
        if should_exclude_self:
            is_other_row = row_indices[order] != np.repeat(neighbors.query_indices, np.diff(offsets))
            order = order[is_other_row]
            offsets = np.append(0, is_other_row.cumsum())[offsets]
        batch = RadiusNeighbors(offsets, distances[order], row_indices[order])
        batches.append((neighbors.query_indices, batch))

    neighbor_index.index.find_nearest(queries, ALL_NEIGHBORS, store_neighbors, radius=radius, jobs=jobs)
    return _merge_batches(batches, len(queries))


def check_pair_count(pair_count: float, parameter: str) -> None:
    """Raise `InputError` if `pair_count` exceeds `MAX_PAIRS`. The message suggests lowering `parameter`."""
    if pair_count > MAX_PAIRS:
        raise InputError(
            "too_many_neighbor_pairs",
            "The result would have more than {max_pairs:,} pairs of rows, which is too many to hold in "
            "memory. Lower `{parameter}`, or query fewer rows at a time.",
            max_pairs=MAX_PAIRS,
            parameter=parameter,
        )


def _estimate_pair_count(
    neighbor_index: NeighborIndex, queries: EncodedRows, radius: float, jobs: int
) -> float:
    """Estimate the total number of neighbors within `radius` from an evenly spaced sample of `queries`."""
    sample_indices = np.arange(0, len(queries), 1 + len(queries) // _MAX_SAMPLED_QUERIES)
    pair_counts = []
    neighbor_index.index.find_nearest(
        queries.take(sample_indices),
        ALL_NEIGHBORS,
        lambda neighbors: pair_counts.append(neighbors.row_counts.sum()),
        radius=radius,
        jobs=jobs,
    )
    return float(sum(pair_counts)) * len(queries) / len(sample_indices)


def _merge_batches(
    batches: list[tuple[Vector[np.int32], RadiusNeighbors]], query_count: int
) -> RadiusNeighbors:
    """Merge pairs of query indices and their neighbors into one result in query order. Empties `batches`."""
    offsets = np.zeros(query_count + 1, np.int64)
    for query_indices, batch in batches:
        offsets[query_indices + 1] = np.diff(batch.offsets)
    offsets = offsets.cumsum()
    merged = RadiusNeighbors(offsets, np.empty(offsets[-1]), np.empty(offsets[-1], np.int32))
    while batches:
        query_indices, batch = batches.pop()
        output_indices = np.repeat(offsets[query_indices] - batch.offsets[:-1], np.diff(batch.offsets))
        output_indices += np.arange(len(output_indices))
        merged.distances[output_indices] = batch.distances
        merged.row_indices[output_indices] = batch.row_indices
    return merged
