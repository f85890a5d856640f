"""The driver of a filtered search: it runs slices of queries on threads, with bounded scratch memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import get_ident
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np

from voisin.base.progress import track_progress
from voisin.base.threads import Threads, make_slices
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Vector, make_read_only
from voisin.jit.lanes import LANE_COUNT, allocate_aligned, pad_to_lanes
from voisin.search.filtering.arrays import (
    BUDGET_EXCEEDED,
    OVERFLOWED,
    QUERY_BATCH_SIZE,
    CandidateBuffers,
    Entries,
    Queries,
    SearchOutput,
)
from voisin.search.filtering.candidates import MAX_SORTED_K
from voisin.search.filtering.duplicates import DistinctRows
from voisin.search.index import ALL_NEIGHBORS, Neighbors, ResultCallback
from voisin.search.terms import RowArrays

Buffers = TypeVar("Buffers")
SliceSearch = Callable[[Queries, Vector[np.int32], CandidateBuffers, SearchOutput], int]
"""A function that searches for the queries with the given indices, and returns the output entry count."""

_NO_GROUPS = np.empty(0, np.int32)
_MAX_CACHED_ELEMENTS = 1 << 15
# The output of a slice has at most this many entries, unless a single query has more.
_MAX_ENTRIES_PER_SLICE = 1 << 18
# Work is counted in element comparisons, assuming no pruning. This many take a fraction of a second, so that
# Ctrl-C is handled promptly.
_MAX_COMPARISONS_PER_SLICE = 1 << 33
# Fewer comparisons than this take less time than starting a thread.
_MIN_COMPARISONS_PER_THREAD = 1 << 24
# The fixed overhead of a query.
_QUERY_OVERHEAD_COMPARISONS = 1 << 15
# A thread's work is divided further only into slices of at least this many comparisons, because it needs the
# GIL between slices.
_MIN_COMPARISONS_PER_SLICE = 1 << 27
_PROBE_QUERY_COUNT = 16
_MIN_PROBE_STRIDE = 8
# Abandoning a query wastes the work done for it, so outside a probe its budget is multiplied by this factor.
_BUDGET_FACTOR = 2


class SearchBudget(NamedTuple):
    """The estimated nanoseconds that the queries of one search may cost."""

    per_query: float
    """The cost of a query above which the next index is faster."""
    shared: float
    """The value of `Queries.shared_budget`."""
    should_probe: bool
    """Whether to abandon all queries if most of a sample of them exceed `per_query`."""


@dataclass(frozen=True, eq=False)
class FilteredIndex:
    """The base class of the indexes over distinct rows, which can abandon queries that exceed a budget."""

    kernel_sources: ClassVar[tuple[Any, ...]]
    """The search kernel, followed by the kernels that build the index, as arguments of `precompile`."""
    distinct_rows: DistinctRows
    entries: Entries
    max_candidates: int
    """The maximum number of pending candidates of one query."""
    batch_size: int
    """The number of queries that the kernel processes together."""

    @classmethod
    def from_rows(cls, distinct_rows: DistinctRows, jobs: int) -> Self:
        """Build the index over `distinct_rows` on `jobs` threads."""
        raise NotImplementedError

    def _prepare_search(self, query_rows: RowArrays) -> tuple[Vector[np.int32], SliceSearch]:
        """Return the query indices in processing order, and the function that searches a slice of them."""
        raise NotImplementedError

    def find_nearest_within_budget(
        self,
        budget: SearchBudget,
        query_rows: EncodedRows,
        k: int,
        callback: ResultCallback,
        groups: Vector[np.int32] | None,
        jobs: int,
        radius: float = np.inf,
    ) -> list[Vector[np.int32]]:
        """Search as `Index.find_nearest` does, but abandon the queries that exceed `budget`.

        Return the indices of the abandoned queries, as a list of nonempty arrays.
        """
        space = self.distinct_rows.space
        query_arrays = make_read_only(RowArrays, query_rows.numbers, query_rows.codes)
        query_groups = _NO_GROUPS if groups is None else groups
        feature_count = len(space.weights) if space.metric.is_sum else 1
        queries = make_read_only(
            Queries,
            query_arrays,
            query_rows.is_partial,
            query_groups,
            feature_count,
            _BUDGET_FACTOR * budget.per_query,
            budget.shared,
            self.distinct_rows.cost_model.candidate,
            space.metric.to_reduced_distance(radius, len(space.weights)),
        )
        query_order, run_kernel = self._prepare_search(query_arrays)
        initial_capacity = 2 * k + 96 if k < ALL_NEIGHBORS else 128
        abandoned_batches: list[Vector[np.int32]] = []

        def search_with_retries(queries: Queries, query_indices: Vector[np.int32]) -> int:
            """Search for `query_indices` and return their count. Retry overflows with a larger capacity."""
            pending_tasks = [(query_indices, initial_capacity)]
            while pending_tasks:
                pending_indices, capacity = pending_tasks.pop()
                for query_slice in make_slices(
                    len(pending_indices), max(1, _MAX_ENTRIES_PER_SLICE // capacity)
                ):
                    slice_indices = pending_indices[query_slice]
                    neighbors, entry_counts = self._search_slice(
                        run_kernel, queries, slice_indices, k, capacity
                    )
                    if len(neighbors.query_indices):
                        callback(neighbors)
                    if len(neighbors.query_indices) < len(entry_counts):
                        pending_tasks.append((slice_indices[entry_counts == OVERFLOWED], 8 * capacity))
                        if BUDGET_EXCEEDED in entry_counts:
                            abandoned_batches.append(slice_indices[entry_counts == BUDGET_EXCEEDED])
            return len(query_indices)

        element_count = len(self.entries.row_indices) * len(space.scaling.scales)
        comparisons_per_query = element_count + _QUERY_OVERHEAD_COMPARISONS
        if budget.should_probe:
            probe_positions = slice(0, None, max(_MIN_PROBE_STRIDE, len(query_order) // _PROBE_QUERY_COUNT))
            probe_indices = query_order[probe_positions].copy()
            probe_queries = queries._replace(query_budget=budget.per_query, shared_budget=0.0)
            Threads(jobs).run(
                partial(search_with_retries, probe_queries),
                _split_queries(probe_indices, comparisons_per_query, initial_capacity, jobs),
            )
            is_rejected = 2 * sum(map(len, abandoned_batches)) > len(probe_indices)
            query_order = np.concatenate([np.delete(query_order, probe_positions), *abandoned_batches])
            abandoned_batches.clear()
            if is_rejected:
                return [query_order]
        index_batches = _split_queries(query_order, comparisons_per_query, initial_capacity, jobs)
        if len(index_batches) == 1:
            search_with_retries(queries, query_order)
            return abandoned_batches
        with track_progress("Searching", len(query_order)) as advance_progress:
            for completed_count in Threads(jobs).map(partial(search_with_retries, queries), index_batches):
                advance_progress(completed_count)
        return abandoned_batches

    def _search_slice(
        self,
        run_kernel: SliceSearch,
        queries: Queries,
        query_indices: Vector[np.int32],
        k: int,
        capacity: int,
    ) -> tuple[Neighbors, Vector[np.int64]]:
        """Call `run_kernel` once, with neighbor lists of `capacity` entries.

        Return the neighbors of the completed queries, and `SearchOutput.entry_counts` for all queries.
        """
        query_count = len(query_indices)
        padded_width = len(self.distinct_rows.space.scaling.scales)
        output = SearchOutput(
            entry_counts=np.empty(query_count, np.int64),
            kth_distance=np.empty(query_count),
            distances=np.empty(query_count * capacity),
            entries=np.empty(query_count * capacity, np.int32),
        )
        batch_size = min(query_count, self.batch_size)
        element_count = batch_size * (padded_width + capacity)
        buffers = get_scratch_buffers(
            _allocate_candidate_buffers,
            element_count,
            batch_size,
            padded_width,
            self.max_candidates,
            k,
            capacity,
        )
        buffers.shared_budget[0] = queries.shared_budget
        output_count = run_kernel(queries, query_indices, buffers, output)

        entry_counts = output.entry_counts
        kth_distance = output.kth_distance
        if entry_counts.min() < 0:
            completed_mask = entry_counts >= 0
            query_indices = query_indices[completed_mask]
            kth_distance = kth_distance[completed_mask]
            entry_counts = entry_counts[completed_mask]
        offsets = np.zeros(len(query_indices) + 1, np.int64)
        entry_counts.cumsum(out=offsets[1:])
        entry_indices = output.entries[:output_count]
        distances = output.distances[:output_count]
        row_indices = self.entries.row_indices.take(entry_indices)
        row_counts = self.entries.row_counts.take(entry_indices)
        neighbors = Neighbors(
            self.distinct_rows, query_indices, offsets, kth_distance, distances, row_indices, row_counts
        )
        return neighbors, output.entry_counts


def _split_queries(
    query_indices: Vector[np.int32], comparisons_per_query: int, capacity: int, jobs: int
) -> list[Vector[np.int32]]:
    """Split `query_indices` into slices for `jobs` threads, for neighbor lists of `capacity` entries.

    Each round has one equal slice per thread, and takes at most half of the remaining queries. The last
    rounds are small, so the threads finish together although the queries differ in cost.
    """
    query_count = len(query_indices)
    jobs = max(1, min(jobs, query_count * comparisons_per_query // _MIN_COMPARISONS_PER_THREAD))
    max_size = min(
        max(QUERY_BATCH_SIZE, _MAX_COMPARISONS_PER_SLICE // comparisons_per_query),
        max(1, _MAX_ENTRIES_PER_SLICE // capacity),
    )
    min_size = max(
        QUERY_BATCH_SIZE, _MIN_COMPARISONS_PER_SLICE // comparisons_per_query, query_count // (16 * jobs)
    )
    index_batches = []
    start = 0
    while start < query_count:
        size = -(-(query_count - start) // jobs)
        if jobs > 1 and size >= 2 * min_size:
            size = -(-size // (2 * QUERY_BATCH_SIZE)) * QUERY_BATCH_SIZE
        size = min(size, max_size)
        stop = min(start + jobs * size, query_count)
        index_batches += [query_indices[offset : offset + size] for offset in range(start, stop, size)]
        start = stop
    return index_batches


def get_scratch_buffers(allocate: Callable[..., Buffers], element_count: int, *sizes: int) -> Buffers:
    """Return `allocate(*sizes)`, cached per thread if `element_count` is at most `_MAX_CACHED_ELEMENTS`.

    Allocating the buffers takes longer than searching for a single query.
    """
    if element_count > _MAX_CACHED_ELEMENTS:
        return allocate(*sizes)
    return cast(Buffers, _get_cached_buffers(get_ident(), allocate, sizes))


@lru_cache(maxsize=32)
def _get_cached_buffers(thread_id: int, allocate: Callable[..., object], sizes: tuple[int, ...]) -> object:
    """Return `allocate(*sizes)`. `thread_id` is in the cache key, so that threads never share buffers."""
    return allocate(*sizes)


def _allocate_candidate_buffers(
    batch_size: int, padded_width: int, max_candidates: int, k: int, capacity: int
) -> CandidateBuffers:
    """Allocate uninitialized buffers for `batch_size` queries with neighbor lists of `capacity` entries."""
    sorted_width = LANE_COUNT + pad_to_lanes(min(k, MAX_SORTED_K))
    return CandidateBuffers(
        k=k,
        queries=allocate_aligned((batch_size, padded_width), np.float64),
        groups=np.empty(batch_size, np.int32),
        query_budget=np.empty(batch_size),
        shared_budget=np.empty(1),
        kth_distance=np.empty(batch_size),
        bound=np.empty(batch_size),
        sorted_distances=allocate_aligned((batch_size, sorted_width), np.float64),
        rows_until_prune=np.empty(batch_size, np.int64),
        entry_counts=np.empty(batch_size, np.int64),
        entries=np.empty((batch_size, capacity), np.int32),
        distances=np.empty((batch_size, capacity + LANE_COUNT)),
        row_counts=np.empty((batch_size, capacity + LANE_COUNT), np.int32),
        candidates=np.empty(max_candidates, np.int32),
        candidate_distances=np.empty(max_candidates),
        candidate_row_counts=np.empty(max_candidates, np.int32),
    )
