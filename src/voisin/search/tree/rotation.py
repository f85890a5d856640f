"""A tree over rows rotated to their principal axes, whose boxes prune better if the columns are correlated.

A rotation preserves Euclidean distances up to rounding. The neighbors in the rotated space, ties included,
are therefore the only candidates whose distances must be computed again from the original rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from voisin.base.blas import limit_blas_threads
from voisin.base.threads import Threads, make_slices
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Matrix, Vector, make_read_only
from voisin.jit.compiler import kernel
from voisin.jit.lanes import disable_loop_unrolling
from voisin.jit.scalars import to_int64
from voisin.search.filtering.arrays import BUDGET_EXCEEDED, CandidateBuffers, Entries, Queries, SearchOutput
from voisin.search.filtering.batches import FilteredIndex, SliceSearch
from voisin.search.filtering.candidates import evaluate_candidates, start_batch, write_neighbors
from voisin.search.filtering.duplicates import DistinctRows
from voisin.search.space import SearchSpace
from voisin.search.terms import RowArrays, Scaling
from voisin.search.tree.index import TreeIndex

_SAMPLE_SIZE = 1024
# The splits above a leaf use about this many axes.
_SPLIT_AXIS_COUNT = 8
# The rotation pays if it multiplies the geometric mean variance along those axes by this factor.
_MIN_VARIANCE_GAIN = 2.2
# Offsets are clipped to this magnitude, so that their squares cannot overflow.
_MAX_OFFSET = 1e100
# The rounding error of a rotated query is proportional to its norm. If the norm is at most this multiple of
# the k-th distance, the error is about a thousandth of the tie tolerance.
_MAX_NORM_RATIO = 1e3
_ELEMENTS_PER_SLICE = 1 << 16


class Rotation(NamedTuple):
    """The map from the numbers x of a row to ((x − `center`) × `scales`) @ `axes`."""

    center: Vector[np.float64]
    scales: Vector[np.float64]
    axes: Matrix[np.float64]
    variance_gain: float
    """The geometric mean variance along the leading axes, divided by that of the leading columns."""

    @classmethod
    def from_space(cls, space: SearchSpace) -> Self:
        """Estimate the principal axes from evenly spaced rows of `space`."""
        numbers = space.encoded_rows.numbers
        sample = numbers[:: max(1, len(numbers) // _SAMPLE_SIZE)]
        center = np.median(sample, axis=0)
        scales = space.scaling.scales[: len(center)]
        offsets = _compute_offsets(sample, center, scales)
        with limit_blas_threads():
            scatter = offsets.T @ offsets
            axis_variances, axes = np.linalg.eigh(scatter)
        column_variances = np.sort(scatter.diagonal())[-_SPLIT_AXIS_COUNT:]
        variance_ratios = axis_variances[-_SPLIT_AXIS_COUNT:] / np.maximum(column_variances, 1 / _MAX_OFFSET)
        # An axis with a lower ratio is not split, so it does no harm.
        variance_gain = float(np.exp(np.log(np.maximum(variance_ratios, 1)).mean()))
        return cls(center, scales, np.ascontiguousarray(axes[:, ::-1]), variance_gain)

    def apply(self, numbers: Matrix[np.float64], jobs: int = 1) -> Matrix[np.float64]:
        """Return the rotated `numbers`."""
        rotated = np.empty(numbers.shape)

        def rotate_slice(row_slice: slice) -> None:
            offsets = _compute_offsets(numbers[row_slice], self.center, self.scales)
            np.matmul(offsets, self.axes, out=rotated[row_slice])

        with limit_blas_threads():
            Threads(jobs).run(rotate_slice, make_slices(len(numbers), _ELEMENTS_PER_SLICE // len(self.axes)))
        return rotated


def has_correlated_columns(space: SearchSpace) -> bool:
    """Return whether a tree over the principal axes of `space` would prune much better than a plain one."""
    return Rotation.from_space(space).variance_gain >= _MIN_VARIANCE_GAIN


def _compute_offsets(
    numbers: Matrix[np.float64], center: Vector[np.float64], scales: Vector[np.float64]
) -> Matrix[np.float64]:
    """Return (`numbers` − `center`) × `scales`, clipped to ±`_MAX_OFFSET`."""
    offsets = numbers - center
    with np.errstate(over="ignore"):
        offsets *= scales
    return np.clip(offsets, -_MAX_OFFSET, _MAX_OFFSET, out=offsets)


@kernel
def _recompute_distances(
    rows: RowArrays,
    scaling: Scaling,
    entries: Entries,
    queries: Queries,
    query_indices: Vector[np.int32],
    min_kth_distances: Vector[np.float64],
    buffers: CandidateBuffers,
    output: SearchOutput,
) -> int:
    """Repeat the selection of the neighbors in `output` with distances to `rows`, and return their count.

    A query is abandoned if its k-th distance is not above its element of `min_kth_distances`.
    """
    disable_loop_unrolling()
    read_count = to_int64(0)
    output_count = to_int64(0)
    for batch_start in range(0, len(query_indices), len(buffers.kth_distance)):
        for slot in range(start_batch(buffers, scaling, queries, query_indices, batch_start)):
            position = batch_start + slot
            entry_count = output.entry_counts[position]
            if entry_count < 0:
                continue
            read_stop = read_count + entry_count
            if output.kth_distance[position] <= min_kth_distances[query_indices[position]]:
                buffers.entry_counts[slot] = BUDGET_EXCEEDED
            while read_count < read_stop and buffers.entry_counts[slot] >= 0:
                candidate_count = min(read_stop - read_count, len(buffers.candidates))
                for i in range(candidate_count):
                    buffers.candidates[i] = output.entries[read_count + i]
                evaluate_candidates(buffers, slot, candidate_count, rows, scaling, entries, 0.0)
                read_count += candidate_count
            read_count = read_stop
            output_count = write_neighbors(
                buffers, slot, scaling.is_squared, queries.feature_count, output, position, output_count
            )
    return output_count


@dataclass(frozen=True, eq=False)
class RotatedTreeIndex(FilteredIndex):
    """A `TreeIndex` over a rotated copy of the rows, for Euclidean queries without absent columns."""

    kernel_sources = (_recompute_distances, *TreeIndex.kernel_sources)
    rotation: Rotation
    tree_index: TreeIndex

    @classmethod
    def from_rows(cls, distinct_rows: DistinctRows, jobs: int) -> Self:
        """Rotate the rows of `distinct_rows`, and build a tree over them."""
        space = distinct_rows.space
        rotation = Rotation.from_space(space)
        numeric_count = len(space.scales)
        rotated_space = replace(
            space,
            encoded_rows=EncodedRows(
                rotation.apply(space.encoded_rows.numbers, jobs), space.encoded_rows.codes
            ),
            scales=np.ones(numeric_count),
            weights=np.append(np.ones(numeric_count), space.weights[numeric_count:]),
        )
        tree_index = TreeIndex.from_rows(distinct_rows.with_space(rotated_space), jobs)
        return cls(
            distinct_rows=distinct_rows,
            entries=tree_index.entries,
            max_candidates=tree_index.max_candidates,
            batch_size=tree_index.batch_size,
            rotation=rotation,
            tree_index=tree_index,
        )

    def _prepare_search(self, query_rows: RowArrays) -> tuple[Vector[np.int32], SliceSearch]:
        """Rotate the queries, and order them as the tree does."""
        space = self.distinct_rows.space
        rotated_rows = make_read_only(RowArrays, self.rotation.apply(query_rows.numbers), query_rows.codes)
        squared_norms = np.einsum("ij,ij->i", rotated_rows.numbers, rotated_rows.numbers)
        min_kth_distances = space.metric.to_distances(squared_norms, len(space.weights)) / _MAX_NORM_RATIO
        # A query that may have been clipped is always abandoned.
        min_kth_distances[squared_norms > _MAX_OFFSET] = np.inf
        query_order, search_tree = self.tree_index._prepare_search(rotated_rows)

        def run_kernels(
            queries: Queries, query_indices: Vector[np.int32], buffers: CandidateBuffers, output: SearchOutput
        ) -> int:
            search_tree(queries._replace(rows=rotated_rows), query_indices, buffers, output)
            return _recompute_distances(
                space.row_arrays,
                space.scaling,
                self.entries,
                queries,
                query_indices,
                min_kth_distances,
                buffers,
                output,
            )

        return query_order, run_kernels
