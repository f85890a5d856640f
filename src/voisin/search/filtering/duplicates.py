"""Deduplication of training rows. Duplicates are common in nominal tables."""

import copy
import math
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.encoding.hash_table import find_first_occurrences
from voisin.jit.arrays import IndexVector, Matrix, OutVector, Vector
from voisin.jit.compiler import kernel
from voisin.jit.hashing import GOLDEN_RATIO
from voisin.search.cost_model import CostModel
from voisin.search.filtering.arrays import Entries
from voisin.search.space import SearchSpace
from voisin.search.terms import RowArrays
from voisin.tables.table import RowSelection

_ELEMENTS_PER_SLICE = 1 << 19
# A table with more elements is deduplicated only if a sample of `_SAMPLE_FACTOR` × √n of its n rows has more
# than `_MAX_SAMPLE_DUPLICATES` duplicates. If every row occurred twice, the sample would have 32 on average.
_MAX_UNSAMPLED_ELEMENTS = 1 << 19
_SAMPLE_FACTOR = 8
_MAX_SAMPLE_DUPLICATES = 1


class DistinctRows:
    """The deduplicated rows of `space`, and the `RowSource` of every `FilteredIndex`.

    Rows are duplicates if they have the same duplicate key, the same group, and the same value in every
    column with a nonzero scale. The first of them is their representative. Rare duplicates in a large table
    stay separate, because finding them would cost more than it saves.
    """

    def __init__(self, space: SearchSpace, jobs: int) -> None:
        row_count = len(space.encoded_rows)
        self.space = space
        if _has_rare_duplicates(space):
            self.representative_rows = self.row_indices = np.arange(row_count, dtype=np.int32)
            self._row_counts = np.ones(row_count, np.int32)
        else:
            self.representative_rows = _find_representative_rows(space, slice(None), jobs)
            self._row_counts = np.bincount(self.representative_rows).astype(np.int32)
            self.row_indices = np.flatnonzero(self._row_counts != 0).astype(np.int32)
        self.cost_model = CostModel.from_space(space, len(self.row_indices))

    def with_space(self, space: SearchSpace) -> Self:
        """Return the same entries in another `space`, which must preserve the distances between rows."""
        distinct_rows = copy.copy(self)
        distinct_rows.space = space
        return distinct_rows

    def build_entries(self, row_order: Vector[np.int32]) -> Entries:
        """Return the entries in `row_order`, which is a permutation of `row_indices`."""
        groups = np.empty(0, np.int32) if self.space.groups is None else self.space.groups[row_order]
        has_duplicates = len(row_order) < len(self.representative_rows)
        row_counts = self._row_counts.take(row_order) if has_duplicates else self._row_counts
        return Entries(row_order, row_counts, groups)

    def expand_duplicates(
        self, row_indices: Vector[np.int32], row_counts: Vector[np.int32]
    ) -> Vector[np.int32]:
        """Concatenate the indices of the first `row_counts[i]` duplicates of each `row_indices[i]`."""
        source_starts = np.searchsorted(self._packed_rows, row_indices.astype(np.int64) << 32)
        output_starts = np.cumsum(row_counts) - row_counts
        positions = np.repeat(source_starts - output_starts, row_counts) + np.arange(row_counts.sum())
        packed_rows: Vector[np.int64] = self._packed_rows[positions]
        # The cast keeps the low 32 bits.
        return packed_rows.astype(np.int32)

    def get_representative_rows(self, row_indices: IndexVector) -> Vector[np.int32]:
        """Return the index of the first duplicate of each of `row_indices`."""
        return self.representative_rows[row_indices]

    @cached_property
    def _packed_rows(self) -> Vector[np.int64]:
        """The sorted values `representative_index << 32 | row_index` of all rows."""
        return np.sort(
            self.representative_rows.astype(np.int64) << 32 | np.arange(len(self.representative_rows))
        )


def _has_rare_duplicates(space: SearchSpace) -> bool:
    """Return whether the table is large, and a pseudorandom sample of its rows has almost no duplicates."""
    row_count = len(space.encoded_rows)
    sample_size = _SAMPLE_FACTOR * math.isqrt(row_count)
    if row_count * len(space.weights) <= _MAX_UNSAMPLED_ELEMENTS or 4 * sample_size > row_count:
        return False
    random_bits = _generate_hash_multipliers(sample_size) >> np.uint64(32)
    positions = np.sort(random_bits.astype(np.intp) % row_count)
    positions = positions[np.diff(positions, prepend=-1) > 0]
    representative_rows = _find_representative_rows(space, positions, jobs=1)
    return bool(np.count_nonzero(representative_rows != np.arange(len(positions))) <= _MAX_SAMPLE_DUPLICATES)


def _find_representative_rows(space: SearchSpace, selection: RowSelection, jobs: int) -> Vector[np.int32]:
    """Return, for each row of `selection`, the position in `selection` of its first duplicate."""
    rows = RowArrays(space.row_arrays.numbers[selection], space.row_arrays.codes[selection])
    scaling = space.scaling
    row_count = len(rows.codes)
    if space.duplicate_keys is None:
        keys = np.zeros(row_count, np.int64)
    else:
        keys = space.duplicate_keys[selection].astype(np.int64)
    if space.groups is not None:
        keys = keys << 32 | space.groups[selection]
    number_bits = rows.numbers.view(np.uint64)
    multipliers = _generate_hash_multipliers(len(scaling.scales)) * (scaling.scales > 0)
    numeric_multipliers = multipliers[: scaling.numeric_width]
    nominal_multipliers = multipliers[scaling.numeric_width :]
    hashes = np.empty(row_count, np.uint64)

    def hash_slice(row_slice: slice) -> None:
        _hash_rows(
            number_bits[row_slice],
            rows.codes[row_slice],
            numeric_multipliers,
            nominal_multipliers,
            keys[row_slice],
            hashes[row_slice],
        )

    row_slices = make_slices(row_count, 1 + _ELEMENTS_PER_SLICE // len(multipliers))
    Threads(jobs).run(hash_slice, row_slices)
    representative_rows = find_first_occurrences(hashes)

    def resolve_slice(row_slice: slice) -> None:
        _resolve_collisions(
            number_bits,
            rows.codes,
            numeric_multipliers,
            nominal_multipliers,
            keys,
            row_slice.start,
            row_slice.stop,
            representative_rows,
        )

    Threads(jobs).run(resolve_slice, row_slices)
    return representative_rows


@lru_cache(maxsize=8)
def _generate_hash_multipliers(column_count: int) -> Vector[np.uint64]:
    """Generate `column_count` pseudorandom odd multipliers with a multiply-xorshift mixer."""
    values: Vector[np.uint64] = np.arange(1, column_count + 1, dtype=np.uint64) * GOLDEN_RATIO
    values = (values ^ (values >> np.uint64(29))) * GOLDEN_RATIO
    return (values ^ (values >> np.uint64(32))) | np.uint64(1)


@kernel
def _hash_rows(
    number_bits: Matrix[np.uint64],
    codes: Matrix[np.int32],
    numeric_multipliers: Vector[np.uint64],
    nominal_multipliers: Vector[np.uint64],
    keys: Vector[np.int64],
    hashes: OutVector[np.uint64],
) -> None:
    """Write key + Σ value × multiplier (mod 2⁶⁴) for each row. A multiplier of 0 excludes its column."""
    for i in range(len(hashes)):
        row_hash = np.uint64(keys[i])
        for j in range(number_bits.shape[1]):
            # Round numbers differ only in their high bits, which the multiplication alone would shift out.
            row_hash += (number_bits[i, j] ^ (number_bits[i, j] >> np.uint64(32))) * numeric_multipliers[j]
        for j in range(codes.shape[1]):
            row_hash += np.uint64(codes[i, j]) * nominal_multipliers[j]
        hashes[i] = row_hash


@kernel
def _resolve_collisions(
    number_bits: Matrix[np.uint64],
    codes: Matrix[np.int32],
    numeric_multipliers: Vector[np.uint64],
    nominal_multipliers: Vector[np.uint64],
    keys: Vector[np.int64],
    start: int,
    stop: int,
    representative_rows: OutVector[np.int32],
) -> None:
    """Set `representative_rows[i]` to i if row i differs from its representative despite an equal hash."""
    for i in range(start, stop):
        first_index = representative_rows[i]
        if first_index != i:
            is_different = keys[first_index] != keys[i]
            for j in range(number_bits.shape[1]):
                is_different |= (number_bits[first_index, j] != number_bits[i, j]) & (
                    numeric_multipliers[j] != 0
                )
            for j in range(codes.shape[1]):
                is_different |= (codes[first_index, j] != codes[i, j]) & (nominal_multipliers[j] != 0)
            if is_different:
                representative_rows[i] = i
