"""Index selection by estimated cost, with lazy construction and fallback to the next index."""

import threading
from collections.abc import Iterable
from functools import partial

import numpy as np

from voisin.encoding import hash_table
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Vector
from voisin.jit.deferral import (
    fallback_budget,
    interpreter_budget,
    is_jit_disabled,
    should_avoid_numba_import,
)
from voisin.jit.workers import precompile
from voisin.search.cost_model import CostModel
from voisin.search.exhaustive import ExhaustiveIndex
from voisin.search.filtering import duplicates
from voisin.search.filtering.batches import FilteredIndex, SearchBudget
from voisin.search.filtering.duplicates import DistinctRows
from voisin.search.index import ALL_NEIGHBORS, Index, Neighbors, ResultCallback
from voisin.search.space import SearchSpace
from voisin.search.terms import estimate_interpreted_scan
from voisin.tables.sparse import is_sparse

# Building any index takes about as long as an exhaustive search for this many queries in one call.
_MAX_EXHAUSTIVE_QUERY_COUNT = 10
# Up to this many elements, an index is built in a fraction of a millisecond.
_MAX_SMALL_TABLE_ELEMENTS = 1 << 16
# If the scan's estimated time exceeds this many nanoseconds, each index is first probed with a query sample.
_LONG_SEARCH_NANOSECONDS = 5e6
# An index whose filter fails was built in vain, so its best case must repay its construction this many times.
_TREE_BUILD_RISK_FACTOR = 1.5
_BYTE_SCAN_BUILD_RISK_FACTOR = 3
_ROTATION_RISK_FACTOR = 2
# With fewer queries in one call, rotating the rows takes a large fraction of the time of a scan.
_MIN_ROTATED_QUERY_COUNT = 4096
# In nanoseconds.
_MIN_BYTE_SCAN_SAVING = 4e5
# The neighbor count that cost estimates assume for a radius query.
_ASSUMED_RADIUS_NEIGHBOR_COUNT = 64
# A query that lacks one of so few features visits many leaves, so the box tree's small leaves are faster.
_MAX_BOX_FEATURE_COUNT = 5

_IndexPlan = Iterable[tuple[type[FilteredIndex], float]]


class AdaptiveIndex:
    """An index that delegates to the `FilteredIndex` with the lowest estimated cost.

    A query that exceeds its budget falls back to the next index. Indexes are built on first use.
    """

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self._lock = threading.Lock()
        self._query_count = 0
        self._distinct_rows: DistinctRows | None = None
        self._index_cache: dict[type[FilteredIndex], FilteredIndex] = {}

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
        distinct_rows = self._register_queries(queries, k, jobs)
        if distinct_rows is None:
            ExhaustiveIndex(self.space).find_nearest(
                queries, k, callback, groups=groups, radius=radius, jobs=jobs
            )
            return
        cost_model = distinct_rows.cost_model
        index_plan = self._plan_search(cost_model, queries, k)
        original_indices = None
        for index_type, query_budget in index_plan:
            index = self._get_or_build_index(index_type, distinct_rows, jobs)
            should_probe = query_budget < np.inf and len(queries) * cost_model.scan > _LONG_SEARCH_NANOSECONDS
            budget = SearchBudget(query_budget, cost_model.tree_build, should_probe)
            remapping_callback = partial(_remap_query_indices, callback, original_indices)
            abandoned_batches = index.find_nearest_within_budget(
                budget, queries, k, remapping_callback, groups, jobs, radius
            )
            if not abandoned_batches:
                return
            retry_indices = np.concatenate(abandoned_batches)
            queries = queries.take(retry_indices)
            if groups is not None:
                groups = groups[retry_indices]
            original_indices = retry_indices if original_indices is None else original_indices[retry_indices]

    def _plan_search(self, cost_model: CostModel, queries: EncodedRows, k: int) -> _IndexPlan:
        """Return the index types for `queries` in fallback order, as `_plan_indexes` does."""
        is_narrow_and_partial = queries.is_partial and len(self.space.weights) <= _MAX_BOX_FEATURE_COUNT
        if is_narrow_and_partial or not self.space.metric.is_sum:
            from voisin.search.boxes.index import BoxIndex

            return [(BoxIndex, np.inf)]
        index_plan = _plan_indexes(cost_model, k, self._query_count)
        is_rotation_cheap = (
            len(queries) >= _MIN_ROTATED_QUERY_COUNT
            and len(queries) * cost_model.tree_best_case > _ROTATION_RISK_FACTOR * cost_model.rotation
        )
        if is_rotation_cheap and not queries.is_partial:
            from voisin.search.tree.rotation import RotatedTreeIndex, has_correlated_columns

            if has_correlated_columns(self.space):
                return [(RotatedTreeIndex, cost_model.scan), *index_plan]
        return index_plan

    def _register_queries(self, queries: EncodedRows, k: int, jobs: int) -> DistinctRows | None:
        """Add `queries` to the cumulative query count, and return the deduplicated training rows.

        Return None while that count is too low to amortize the construction or the compilation of an index.
        """
        with self._lock:
            self._query_count += len(queries)
            is_large = len(self.space.encoded_rows) * len(self.space.weights) > _MAX_SMALL_TABLE_ELEMENTS
            if self._distinct_rows is None:
                if is_large and self._query_count <= _MAX_EXHAUSTIVE_QUERY_COUNT:
                    return None
                if self._should_interpret(queries):
                    return None
                if self._should_avoid_compilation(queries, k):
                    return None
                self._distinct_rows = DistinctRows(self.space, jobs)
            return self._distinct_rows

    def _should_interpret(self, queries: EncodedRows) -> bool:
        """Return whether to search exhaustively, because only that can run without importing Numba."""
        cost = estimate_interpreted_scan(len(queries), len(self.space.encoded_rows), self.space.scaling)
        return is_jit_disabled() or (should_avoid_numba_import() and interpreter_budget.can_spend(cost))

    def _should_avoid_compilation(self, queries: EncodedRows, k: int) -> bool:
        """Return whether to search exhaustively, because the best index is not compiled and the job is small.

        If the job is larger, that index is compiled together with the kernels that deduplicate its rows.
        """
        row_count = len(self.space.encoded_rows)
        cost_model = CostModel.from_space(self.space, row_count)
        index_type, _ = next(iter(self._plan_search(cost_model, queries, k)))
        if index_type.kernel_sources[0].is_compiled:
            return False
        if fallback_budget.try_spend(len(queries) * row_count * cost_model.exact_distance):
            return True
        precompile(*index_type.kernel_sources, duplicates, hash_table)
        return False

    def _get_or_build_index(
        self, index_type: type[FilteredIndex], distinct_rows: DistinctRows, jobs: int
    ) -> FilteredIndex:
        """Return the cached index of `index_type`, building it on first use."""
        with self._lock:
            if index_type not in self._index_cache:
                precompile(*index_type.kernel_sources)
                self._index_cache[index_type] = index_type.from_rows(distinct_rows, jobs)
            return self._index_cache[index_type]

    def __reduce__(self) -> tuple[object, ...]:
        return AdaptiveIndex, (self.space,)


def create_index(space: SearchSpace) -> Index:
    """Create the lazily built index that supports the metric and the storage format of `space`."""
    if space.metric.is_angular:
        from voisin.search.cosine import AngularIndex

        return AngularIndex(space, create_index)
    if is_sparse(space.encoded_rows.numbers):
        from voisin.search.sparse import SparseIndex

        return SparseIndex(space)
    return AdaptiveIndex(space)


def _import_tree_index() -> type[FilteredIndex]:
    """Import `TreeIndex` lazily, because most small searches need only the scan."""
    from voisin.search.tree.index import TreeIndex

    return TreeIndex


def _plan_indexes(cost_model: CostModel, k: int, query_count: int) -> _IndexPlan:
    """Yield the index types in fallback order, with the cost per query above which the next type is faster.

    `query_count` includes earlier calls, so that many small calls select the same index as one large call.
    """
    # This import loads Numba, which an interpreted search avoids.
    from voisin.search.scan.index import ByteScanIndex, ScanIndex

    neighbor_count = k if k < ALL_NEIGHBORS else _ASSUMED_RADIUS_NEIGHBOR_COUNT
    candidate_cost = 4 * (neighbor_count + 4) * cost_model.candidate
    byte_scan_saving = cost_model.scan - cost_model.byte_scan
    # The byte scan selects about twice as many candidates.
    net_byte_scan_saving = byte_scan_saving - neighbor_count * cost_model.candidate
    byte_scan_overhead = _BYTE_SCAN_BUILD_RISK_FACTOR * cost_model.scan_build + _MIN_BYTE_SCAN_SAVING
    should_use_byte_scan = query_count * net_byte_scan_saving > byte_scan_overhead
    best_scan_cost = cost_model.byte_scan if should_use_byte_scan else cost_model.scan
    tree_cost = _TREE_BUILD_RISK_FACTOR * cost_model.tree_build + query_count * cost_model.tree_best_case
    if tree_cost < query_count * best_scan_cost:
        # Once the tree exists, falling back also costs the construction of the scan.
        yield _import_tree_index(), best_scan_cost + cost_model.scan_build / query_count + candidate_cost
    if should_use_byte_scan:
        yield ByteScanIndex, byte_scan_saving + candidate_cost
    yield ScanIndex, 2 * cost_model.scan + candidate_cost
    # The scan quantizes around one center, so it prunes little on tight clusters that lie far apart. The tree
    # has a center per leaf.
    yield _import_tree_index(), np.inf


def _remap_query_indices(
    callback: ResultCallback, original_indices: Vector[np.int32] | None, neighbors: Neighbors
) -> None:
    """Pass `neighbors` to `callback`, with query indices mapped through `original_indices` if it is set."""
    if original_indices is not None:
        neighbors = neighbors._replace(query_indices=original_indices[neighbors.query_indices])
    callback(neighbors)
