"""Sampling by a hash of each row's values, so that adding or removing a row barely affects the others."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from voisin.base.threads import make_slices
from voisin.jit.arrays import Vector
from voisin.jit.hashing import GOLDEN_RATIO
from voisin.model_selection.sampler import Sampler
from voisin.tables.sampling import allocate_quotas, rank_within_strata

_ELEMENTS_PER_SLICE = 1 << 15
# A class or a regression table with fewer groups than this is dealt to the folds in turn, because folds by
# hash would be too uneven.
_MIN_HASHED_GROUP_COUNT = 64


@dataclass(frozen=True, eq=False)
class StableSampler(Sampler):
    """A sampler over dense rows, in which the position and the fold of a row depend only on that row."""

    def select_sample(
        self, order: Vector[np.intp], sample_size: int, min_per_stratum: int
    ) -> Vector[np.intp]:
        """Return the positions in `order` of the first rows of each stratum. See `Sampler.select_sample`."""
        if sample_size >= len(order):
            return np.arange(len(order))
        strata = self.strata[order]
        stratum_sizes = np.bincount(strata)
        quotas = allocate_quotas(
            stratum_sizes, sample_size, min_quota=min_per_stratum, max_quotas=stratum_sizes
        )
        return np.flatnonzero(rank_within_strata(strata) < quotas[strata])

    def assign_folds(self, row_indices: Vector[np.intp], fold_count: int) -> Vector[np.int32]:
        """Return the fold of each of the shuffled `row_indices`. A group takes the fold of its first row."""
        groups = row_indices if self.table.groups is None else self.table.groups[row_indices]
        _, first_positions, group_codes = np.unique(groups, return_index=True, return_inverse=True)
        group_order = np.argsort(first_positions)
        first_rows = row_indices[first_positions[group_order]]
        # The order depends on the high bits of a key, so the fold takes the low ones.
        folds = (self._keys[first_rows].astype(np.uint32) % fold_count).astype(np.int32)

        classes = np.zeros(len(first_rows), np.intp) if self.table.is_regression else self.strata[first_rows]
        _, class_starts, classes, class_sizes = np.unique(
            classes, return_index=True, return_inverse=True, return_counts=True
        )
        is_dealt = class_sizes[classes] < _MIN_HASHED_GROUP_COUNT
        dealt_order = np.flatnonzero(is_dealt)[np.argsort(class_starts[classes[is_dealt]], kind="stable")]
        folds[dealt_order] = np.arange(len(dealt_order)) % fold_count
        group_folds: Vector[np.int32] = folds[np.argsort(group_order)]
        return group_folds[group_codes]

    @cached_property
    def _shuffled_indices(self) -> Vector[np.intp]:
        return np.argsort(self._keys)

    @cached_property
    def _keys(self) -> Vector[np.uint64]:
        """A hash of each row's features, and of its rank among the rows with the same features."""
        hashes = self._hash_features()
        order = np.argsort(hashes)
        is_repeat = np.append(False, hashes[order[1:]] == hashes[order[:-1]])
        if is_repeat.any():
            weights = [] if self.table.weights is None else [self.table.weights]
            order = np.lexsort([*weights, self.target, hashes])
            hashes[order] += rank_within_strata(np.cumsum(~is_repeat)).astype(np.uint64)
        return _mix_bits(hashes)

    def _hash_features(self) -> Vector[np.uint64]:
        """Hash the numbers and the level names of each row, independently of the order of the columns."""
        table = self.table
        names = [column.name for column in table.schema.numeric + table.schema.nominal]
        name_ranks = np.argsort(sorted(range(len(names)), key=names.__getitem__))
        salts = np.random.default_rng(self.seed).integers(2**64, size=len(names), dtype=np.uint64)[name_ranks]
        numeric_salts, nominal_salts = np.split(salts, [len(table.schema.numeric)])
        hashes = np.empty(len(table), np.uint64)
        for row_slice in make_slices(len(table), 1 + _ELEMENTS_PER_SLICE // max(1, len(numeric_salts))):
            numbers = table.numbers[row_slice]
            # NaN and 0 have several bit patterns.
            bits = np.where(np.isnan(numbers), np.inf, numbers + 0.0).view(np.uint64)
            hashes[row_slice] = _mix_bits(bits ^ numeric_salts).sum(axis=1)
        for codes, levels, salt in zip(table.codes.T, table.levels, nominal_salts, strict=True):
            # The last element is for MISSING, which is -1.
            checksums = [zlib.crc32(name.encode(errors="replace")) for name in (*levels, "")]
            hashes += _mix_bits(np.array(checksums, np.uint64) ^ salt)[codes]
        return hashes


def _mix_bits(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply an invertible multiply-xorshift hash to each of `values`."""
    for shift in (32, 29):
        values = (values ^ (values >> np.uint64(shift))) * GOLDEN_RATIO
    return values ^ (values >> np.uint64(32))
