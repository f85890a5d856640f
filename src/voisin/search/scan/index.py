"""Construction of the quantized scan, and its `FilteredIndex` interface."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.jit.arrays import Vector, make_read_only
from voisin.jit.lanes import allocate_aligned
from voisin.search.filtering.arrays import QUERY_BATCH_SIZE, CandidateBuffers, Queries, SearchOutput
from voisin.search.filtering.batches import FilteredIndex, SliceSearch, get_scratch_buffers
from voisin.search.filtering.duplicates import DistinctRows
from voisin.search.filtering.robust_statistics import RADIUS_SAMPLE_SIZE, SCRATCH_ROW_COUNT
from voisin.search.scan import quantization
from voisin.search.scan.quantization import (
    LOW_HALF_MASK,
    QUANTIZED_NORM,
    Quantizer,
    TiledMatrix,
    allocate_quantized_rows,
    find_center,
    quantize_entries,
)
from voisin.search.scan.scoring import QUERY_TILE_SIZE, ScanBatch
from voisin.search.scan.search import scan_entries
from voisin.search.scan.simd import ROW_TILE_SIZE
from voisin.search.space import SearchSpace
from voisin.search.terms import RowArrays

_ELEMENTS_PER_SLICE = 1 << 18
# The number of entries that are scored before their candidates are evaluated.
_MAX_CHUNK_SIZE = 4096
# Up to this many words per row, the scores dominate the cache footprint, so the query batch is smaller.
_MAX_NARROW_ROW_WORDS = 32
_WORDS_PER_EXTRA_BUCKET = 16
# The square of a unit must fit in a float64, and a clipped difference must stay below MAX_DIFFERENCE.
_MAX_UNIT = 1e130


@dataclass(frozen=True, eq=False)
class ScanIndex(FilteredIndex):
    """A linear scan that prunes by lower bounds from 16-bit (Euclidean) or 32-bit (Manhattan) values."""

    kernel_sources = (scan_entries, quantization)
    is_8_bit: ClassVar[bool] = False
    quantizer: Quantizer
    tiles: TiledMatrix

    @classmethod
    def from_rows(cls, distinct_rows: DistinctRows, jobs: int) -> Self:
        """Fit a quantizer to `distinct_rows`, and quantize them into tiles."""
        space = distinct_rows.space
        row_order = distinct_rows.row_indices
        quantizer = _fit_quantizer(space, row_order, cls.is_8_bit)
        # The tile count is even, because candidates are collected from pairs of tiles.
        tile_count = -(-len(row_order) // (2 * ROW_TILE_SIZE)) * 2
        word_count = len(quantizer.mismatch_costs)
        words = allocate_aligned((tile_count, word_count, ROW_TILE_SIZE), np.int32)
        biases, factors, norms, errors = allocate_aligned((4, tile_count * ROW_TILE_SIZE), np.float32)
        tiles = TiledMatrix(words, biases, factors, norms, errors)

        def quantize_slice(tile_slice: slice) -> None:
            scratch = allocate_quantized_rows(ROW_TILE_SIZE, word_count)
            quantize_entries(
                space.row_arrays, quantizer, row_order, tile_slice.start, tile_slice.stop, tiles, scratch
            )

        tiles_per_slice = 1 + _ELEMENTS_PER_SLICE // (ROW_TILE_SIZE * len(space.weights))
        Threads(jobs).run(quantize_slice, make_slices(tile_count, tiles_per_slice))
        return cls(
            distinct_rows=distinct_rows,
            entries=distinct_rows.build_entries(row_order),
            max_candidates=min(_MAX_CHUNK_SIZE, tile_count * ROW_TILE_SIZE),
            batch_size=QUERY_BATCH_SIZE if word_count > _MAX_NARROW_ROW_WORDS else QUERY_BATCH_SIZE // 4,
            quantizer=quantizer,
            tiles=tiles,
        )

    def _prepare_search(self, query_rows: RowArrays) -> tuple[Vector[np.int32], SliceSearch]:
        """Keep the queries in input order, because every query reads every tile."""
        return np.arange(len(query_rows.numbers), dtype=np.int32), self._run_kernel

    def _run_kernel(
        self,
        queries: Queries,
        query_indices: Vector[np.int32],
        buffers: CandidateBuffers,
        output: SearchOutput,
    ) -> int:
        """Get the scratch buffers and call `scan_entries`."""
        batch_size = -(-len(buffers.kth_distance) // QUERY_TILE_SIZE) * QUERY_TILE_SIZE
        word_count = len(self.quantizer.mismatch_costs)
        chunk_size = self.max_candidates
        element_count = batch_size * (word_count + chunk_size // 4)
        batch = get_scratch_buffers(
            _allocate_scan_batch, element_count, batch_size, word_count, chunk_size, buffers.k
        )
        rows = self.distinct_rows.space.row_arrays
        return scan_entries(
            rows, self.quantizer, self.tiles, self.entries, batch, queries, query_indices, buffers, output
        )


class ByteScanIndex(ScanIndex):
    """A Euclidean scan with 8-bit values. It scores twice as fast, but selects many more candidates."""

    is_8_bit = True


def _allocate_scan_batch(batch_size: int, word_count: int, chunk_size: int, k: int) -> ScanBatch:
    """Allocate the buffers for `batch_size` queries and chunks of `chunk_size` entries."""
    # With more buckets, the first pass takes longer to select, but evaluates fewer entries beyond the best k.
    buckets_per_neighbor = 2 + word_count // _WORDS_PER_EXTRA_BUCKET
    bucket_count = min(chunk_size, -(-buckets_per_neighbor * k // ROW_TILE_SIZE) * ROW_TILE_SIZE)
    factors, norms, errors = np.zeros((3, batch_size), np.float32)
    return ScanBatch(
        quantized=allocate_quantized_rows(batch_size, word_count),
        biases=np.zeros(batch_size),
        factors=factors,
        norms=norms,
        errors=errors,
        # A row spans an odd number of cache lines, so that the rows do not all map to the same cache set.
        scores=allocate_aligned((batch_size, chunk_size | 16), np.float32),
        bucket_minima=np.empty(bucket_count, np.float32),
        candidate_offsets=np.empty(chunk_size // ROW_TILE_SIZE, np.int32),
        # A word has at most 4 columns.
        absent_columns=np.empty(4 * word_count, np.int64),
    )


def _fit_quantizer(space: SearchSpace, row_order: Vector[np.int32], is_8_bit: bool) -> Quantizer:
    """Estimate the center and the unit from the rows `row_order`, and quantize the nominal weights."""
    scaling = space.scaling
    power = space.metric.power
    numeric_count = len(space.scales)
    center = np.empty((1, scaling.numeric_width))
    scratch = np.empty((SCRATCH_ROW_COUNT, scaling.numeric_width))
    radius = find_center(space.row_arrays, scaling, row_order, center, scratch, np.empty(RADIUS_SAMPLE_SIZE))
    nominal_weights = space.weights[numeric_count:]
    max_weight = float(nominal_weights.max(initial=0))
    unit = 1.0
    if radius or max_weight:
        unit = min(max(radius, max_weight ** (1 / power), 1 / _MAX_UNIT), _MAX_UNIT)

    if scaling.is_squared:
        values_per_word = 4 if is_8_bit else 2
        numeric_word_count = -(-numeric_count // values_per_word)
    else:
        # The extra word holds the sum of the row.
        numeric_word_count = numeric_count + 1
    nominal_word_count = -(-len(nominal_weights) // 2)

    mismatch_costs = np.zeros(numeric_word_count + nominal_word_count, np.int32)
    # Each cost must fit in an int16, and their sum in an int32.
    max_cost = min(2**15 - 1, (2**31 - 1) // max(1, len(nominal_weights)))
    column_costs = mismatch_costs.view(np.int16)[2 * numeric_word_count :][: len(nominal_weights)]
    column_costs[:] = nominal_weights / (max_weight or 1) * max_cost
    total_mismatch_cost = int(column_costs.sum())
    cost_scale = max_weight / max_cost / unit**power

    rounding_bias = math.ceil(QUANTIZED_NORM * math.sqrt(numeric_count) + numeric_count / 4)
    # A Manhattan sum overflows at a mean difference of 4 units per column, or much later on a narrow table.
    step = max(numeric_count, 1024) * 2.0**-29
    return make_read_only(
        Quantizer,
        scaling,
        center,
        1 / unit,
        numeric_word_count,
        rounding_bias,
        step,
        is_8_bit,
        LOW_HALF_MASK,
        mismatch_costs,
        total_mismatch_cost,
        cost_scale,
    )
