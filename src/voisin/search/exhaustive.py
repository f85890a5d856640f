"""Brute-force search: the float64 distance from every query to every row."""

from dataclasses import dataclass

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector, Matrix, Vector
from voisin.search.index import ALL_NEIGHBORS, Neighbors, ResultCallback
from voisin.search.space import SearchSpace
from voisin.search.terms import RowArrays
from voisin.search.ties import TIE_BOUND_FACTOR, get_tie_bounds

# The limits of a pass over several blocks of rows. Every pair of a query and a row can be a tie.
_MAX_QUERIES_PER_PASS = 16
_MAX_PAIRS_PER_PASS = 1 << 20
# A block of rows stays in the CPU cache while all queries read it, and so do its distances.
_MAX_ELEMENTS_PER_BLOCK = 1 << 18
_MAX_PAIRS_PER_BLOCK = 1 << 17
# A block tightens the bounds only if it has more than this many candidates per neighbor.
_MAX_CANDIDATES_PER_NEIGHBOR = 8


@dataclass(frozen=True, eq=False)
class ExhaustiveIndex:
    """An index with no construction cost, for any metric. It is also the `RowSource` of unmerged results."""

    space: SearchSpace

    def find_nearest(
        self,
        queries: EncodedRows,
        k: int,
        callback: ResultCallback,
        *,
        groups: Vector[np.int32] | None = None,
        radius: float = np.inf,
        jobs: int = 1,
    ) -> None:
        """Pass the neighbors of `queries` to `callback`. See `Index.find_nearest`."""
        query_indices = np.arange(len(queries), dtype=np.int32)
        row_count = len(self.space.encoded_rows)
        queries_per_pass = max(
            _MAX_PAIRS_PER_BLOCK // max(row_count, len(self.space.weights)),
            min(_MAX_QUERIES_PER_PASS, 1 + _MAX_PAIRS_PER_PASS // row_count),
        )
        for query_slice in make_slices(len(queries), queries_per_pass):
            padded_queries = self.space.pad_rows(queries.take(query_slice))
            slice_groups = None if groups is None else groups[query_slice]
            distances, row_indices = self._find_candidates(padded_queries, k, slice_groups, radius, jobs)
            neighbors = self.select_neighbors(query_indices[query_slice], distances, k, radius=radius)
            callback(neighbors._replace(row_indices=row_indices[neighbors.row_indices]))

    def select_neighbors(
        self,
        query_indices: Vector[np.int32],
        distances: Matrix[np.float64],
        k: int,
        row_offset: int = 0,
        radius: float = np.inf,
    ) -> Neighbors:
        """Select each query's `k` nearest rows and their ties, or the rows within `radius`.

        `distances[i, j]` is the distance from query `query_indices[i]` to training row `row_offset + j`.
        """
        if k == ALL_NEIGHBORS:
            kth_distance = np.full(len(query_indices), radius)
        else:
            kth_distance = np.partition(distances, k - 1)[:, k - 1].copy()
        max_distances = get_tie_bounds(kth_distance)[1]
        flat_indices = np.flatnonzero(distances <= max_distances[:, None])
        query_positions, row_positions = np.divmod(flat_indices, distances.shape[1])
        return Neighbors(
            source=self,
            query_indices=query_indices,
            offsets=np.searchsorted(query_positions, np.arange(len(query_indices) + 1)),
            kth_distance=kth_distance,
            distances=distances[query_positions, row_positions],
            row_indices=(row_offset + row_positions).astype(np.int32),
            row_counts=np.ones(len(row_positions), np.int32),
        )

    def expand_duplicates(
        self, row_indices: Vector[np.int32], row_counts: Vector[np.int32]
    ) -> Vector[np.int32]:
        """Return `row_indices` unchanged, because this index does not merge duplicates."""
        return row_indices

    def get_representative_rows(self, row_indices: IndexVector) -> IndexVector:
        """Return `row_indices` unchanged, because each row represents itself."""
        return row_indices

    def _find_candidates(
        self,
        padded_queries: Matrix[np.float64],
        k: int,
        groups: Vector[np.int32] | None,
        radius: float,
        jobs: int,
    ) -> tuple[Matrix[np.float64], Vector[np.int32]]:
        """Return the distances to the rows that may be neighbors of any query, and the indices of those rows.

        The rows are processed in blocks. The k-th distance within any block bounds the overall one.
        """
        space = self.space
        feature_count = len(space.weights)
        row_count = len(space.encoded_rows)
        query_count = len(padded_queries)
        block_size = 1 + min(_MAX_ELEMENTS_PER_BLOCK // feature_count, _MAX_PAIRS_PER_BLOCK // query_count)
        reduced_radius = space.metric.to_reduced_distance(radius, feature_count)
        bounds = np.full((query_count, 1), reduced_radius * TIE_BOUND_FACTOR)

        def scan_block(block: slice) -> tuple[Matrix[np.float64], Vector[np.intp]]:
            nonlocal bounds
            rows = RowArrays(space.row_arrays.numbers[block], space.row_arrays.codes[block])
            reduced_distances = np.empty((query_count, len(rows.codes)))
            space.metric.scan_kernel(rows, space.scaling, padded_queries, reduced_distances)
            if groups is not None and space.groups is not None:
                reduced_distances[groups[:, None] == space.groups[block]] = np.inf
            if block_size >= row_count:
                return reduced_distances, np.arange(row_count)
            is_candidate = (reduced_distances <= bounds).any(axis=0)
            if np.count_nonzero(is_candidate) > _MAX_CANDIDATES_PER_NEIGHBOR * k * query_count:
                # If threads race, a tighter bound may be lost, but every bound is valid.
                kth_distances = np.partition(reduced_distances, k - 1)[:, k - 1 : k]
                bounds = np.minimum(bounds, kth_distances * TIE_BOUND_FACTOR)
                is_candidate = (reduced_distances <= bounds).any(axis=0)
            positions = np.flatnonzero(is_candidate)
            return reduced_distances.take(positions, axis=1), block.start + positions

        distance_blocks, index_blocks = zip(
            *Threads(jobs).map(scan_block, make_slices(row_count, block_size)), strict=True
        )
        distances = space.metric.to_distances(np.concatenate(distance_blocks, axis=1), feature_count)
        return distances, np.concatenate(index_blocks, dtype=np.int32)
