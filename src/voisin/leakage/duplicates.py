"""Tests that distinguish copied rows from rows that are equal by chance.

Where rows are equal by chance, as in a table of a few nominal columns, new rows will equal training rows too,
so such a duplicate on both sides of a split is no leak. Duplicates count as copies if one of these holds:

1. Most row counts have a common factor, as when a table or a class was appended to itself.
2. There are duplicates where chance would also give near rows, which differ in exactly one column, but there
   are no near rows.
3. The table enumerates its cases instead of sampling them: its largest class has many near rows and no
   duplicates, or it fills a grid that a random sample with so many singletons would not fill.

Each test is applied to the full table, and the first two also to each class, which detects oversampling.

A unique row is a distinct combination of features and target. A pattern is one of features alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from voisin.base.threads import Threads
from voisin.encoding.hash_table import find_first_occurrences
from voisin.jit.arrays import Matrix, Vector
from voisin.leakage.hashing import (
    MISSING_CODE,
    count_codes,
    hash_rows,
    renumber_occurrences,
    split_column_blocks,
)
from voisin.leakage.unique_rows import UniqueRows
from voisin.tables.sampling import rank_within_strata
from voisin.tables.sparse import is_sparse
from voisin.tables.table import Table

# Fewer patterns are too few for the tests, and too few to form folds.
_MIN_PATTERN_COUNT = 10
_MIN_Z_SCORE = 3.0
# Real columns are correlated, so duplicates are more frequent than the near rows predict: by up to these
# factors in low-density regions and overall.
_LOW_DENSITY_MARGIN = 1.5
_OVERALL_MARGIN = 5.0
# For the same reason, these fractions of the low-density rows may have duplicates, in a table and in a class.
_TABLE_TOLERANCE = 0.04
_CLASS_TOLERANCE = 0.2
_FREQUENT_ROW_FACTOR = 10
_NEGLIGIBLE_FRACTION = 0.001

RowSubset = Vector[np.intp]
"""Indices of unique rows: all of them, or those of one class."""


def assign_duplicate_sets(
    table: Table, unique_rows: UniqueRows, jobs: int, *, group_all_duplicates: bool = False
) -> Vector[np.int32]:
    """Return a set code for each row, which it shares only with its copies.

    Codes are numbered from 0 in order of first occurrence. With `group_all_duplicates`, the tests are skipped
    and all rows with equal features share a code.
    """
    counts = unique_rows.counts
    inverse_indices = unique_rows.inverse_indices
    row_count = len(inverse_indices)
    if not group_all_duplicates and _has_negligible_duplicates(table, unique_rows):
        return np.arange(row_count, dtype=np.int32)
    hashes = hash_rows(unique_rows.codes)
    first_indices, pattern_codes = renumber_occurrences(find_first_occurrences(hashes))
    if group_all_duplicates:
        return pattern_codes[inverse_indices]
    pattern_count = len(first_indices)
    if pattern_count == row_count or pattern_count < _MIN_PATTERN_COUNT:
        return np.arange(row_count, dtype=np.int32)
    full_subset = np.arange(len(counts))
    class_subsets = list(_iter_class_subsets(unique_rows))
    original_counts = _estimate_original_counts(counts, pattern_codes, class_subsets)

    value_codes = unique_rows.codes
    if pattern_count != len(counts):
        value_codes = value_codes.take(first_indices, axis=1)
    density = _LocalDensity.from_patterns(
        table, value_codes, hashes[first_indices], pattern_codes, original_counts, jobs
    )
    are_all_copies = (
        density.has_excess_duplicates(full_subset, _TABLE_TOLERANCE)
        or density.has_duplicate_deficit(max(class_subsets, key=len, default=full_subset))
        or _is_full_grid(value_codes, np.bincount(pattern_codes, original_counts))
    )
    copy_mask = np.full(len(counts), are_all_copies)
    if not are_all_copies:
        for subset in class_subsets:
            if np.mean(original_counts[subset] > 1) > _CLASS_TOLERANCE:
                copy_mask[subset] = density.has_excess_duplicates(subset, _CLASS_TOLERANCE)
    for subset in class_subsets or [full_subset]:
        copy_mask[subset] &= ~density.find_frequent_rows(subset)

    # Where the originals are equal by chance, a row's occurrences are assigned to them round-robin.
    original_offsets = rank_within_strata(inverse_indices.astype(np.intp)) % original_counts[inverse_indices]
    original_starts = np.cumsum(original_counts) - original_counts
    original_codes = pattern_count + original_starts[inverse_indices] + original_offsets
    set_codes = np.where(copy_mask[inverse_indices], pattern_codes[inverse_indices], original_codes)
    return renumber_occurrences(find_first_occurrences(set_codes))[1]


def _has_negligible_duplicates(table: Table, unique_rows: UniqueRows) -> bool:
    """Return whether each class has too few duplicates to affect a score."""
    assert table.target is not None
    if table.is_regression:
        return len(table) - len(unique_rows.counts) < _NEGLIGIBLE_FRACTION * len(table)
    min_unique_counts = (1 - _NEGLIGIBLE_FRACTION) * np.bincount(table.target)
    return bool((np.bincount(unique_rows.targets) >= min_unique_counts).all())


def _iter_class_subsets(unique_rows: UniqueRows) -> Iterator[RowSubset]:
    """Yield the indices of the unique rows of each class, or nothing for a regression target."""
    if unique_rows.targets.dtype.kind != "f":
        order = np.argsort(unique_rows.targets, kind="stable")
        yield from np.split(order, np.flatnonzero(np.diff(unique_rows.targets[order])) + 1)


def _estimate_original_counts(
    counts: Vector[np.intp], pattern_codes: Vector[np.int32], class_subsets: list[RowSubset]
) -> Vector[np.intp]:
    """Divide the `counts` of the unique rows by their common factors, in the table and then in each class."""
    conflict_mask = np.bincount(pattern_codes)[pattern_codes] > 1
    # A grid with a column removed has the same number of rows per pattern, whatever their classes.
    is_grid = not np.ptp(np.bincount(pattern_codes, counts))
    factors = np.full(len(counts), _find_common_factor(counts, conflict_mask))
    if not is_grid:
        for subset in class_subsets:
            reduced_counts = np.maximum(counts[subset] // factors[subset], 1)
            factors[subset] *= _find_common_factor(reduced_counts, conflict_mask[subset])
    original_counts: Vector[np.intp] = np.maximum(counts // factors, 1)
    return original_counts


def _find_common_factor(counts: Vector[np.intp], conflict_mask: Vector[np.bool_]) -> int:
    """Return the integer that divides significantly more of `counts` than by chance, or 1 if there is none.

    It must also divide the counts in `conflict_mask`: those of rows whose features occur with another target.
    """
    unique_counts, frequencies = np.unique(counts, return_counts=True)
    if len(counts) < 2 or unique_counts[-1] == 1:
        return 1
    factors = np.union1d(unique_counts[unique_counts > 1][:200], [2, 3, 5, 7])
    divisible_mask = unique_counts % factors[:, None] == 0
    observed_rates = divisible_mask @ frequencies / len(counts)
    chance_rates = 1.1 / factors
    # The Chernoff bound: the log probability of so high a rate is at most -n KL(observed || chance).
    with np.errstate(divide="ignore", invalid="ignore"):
        divergence_terms = (
            observed_rates * np.log(observed_rates / chance_rates),
            (1 - observed_rates) * np.log((1 - observed_rates) / (1 - chance_rates)),
        )
    conflict_frequencies = np.bincount(
        unique_counts.searchsorted(counts[conflict_mask]), minlength=len(unique_counts)
    )
    candidate_mask = observed_rates > np.maximum(chance_rates, 0.4)
    candidate_mask &= (
        divisible_mask @ conflict_frequencies >= observed_rates**2 * conflict_frequencies.sum() - 1
    )
    surprisals = len(counts) * np.nansum(divergence_terms, axis=0) * candidate_mask
    return int(factors[surprisals.argmax()]) if surprisals.max() > np.log(1e5) else 1


def _is_full_grid(value_codes: Matrix[np.int32], pattern_sizes: Vector[np.number]) -> bool:
    """Return whether far fewer value combinations are unobserved than Chao's lower bound, f₁² / 2f₂.

    f₁ and f₂ are the numbers of patterns without missing values that occur once and twice.
    """
    complete_mask = (value_codes != MISSING_CODE).all(axis=0)
    singleton_count = np.count_nonzero(pattern_sizes[complete_mask] == 1)
    doubleton_count = np.count_nonzero(pattern_sizes[complete_mask] == 2)
    max_combination_count = (
        int(complete_mask.sum()) + (singleton_count**2 / (2 * doubleton_count + 2) - 10) / 3
    )
    combination_count = 1
    for column_codes in value_codes:
        value_count = len(np.unique(column_codes[complete_mask]))
        combination_count *= value_count
        # A column with many values may have others that were not sampled.
        if combination_count > max_combination_count or 5 * value_count > len(pattern_sizes):
            return False
    return True


def _estimate_discreteness(table: Table) -> float:
    """Estimate how discrete the only non-constant column is: 2 × minimum gap / median gap, at most 1.

    The result is near 0 if the values have so many digits that none would recur by chance.
    """
    if is_sparse(table.numbers):
        return 1.0
    values = np.unique(table.numbers[:, np.fmax.reduce(table.numbers) > np.fmin.reduce(table.numbers)])
    gaps = np.diff(values[~np.isnan(values)])
    return min(1.0, 2 * float(gaps.min() / np.median(gaps))) if len(gaps) else 1.0


@dataclass(frozen=True, eq=False)
class _LocalDensity:
    """The numbers of equal and near rows around each unique row, by features alone."""

    counts: Vector[np.intp]
    pattern_codes: Vector[np.int32]
    equal_counts: Vector[np.number]
    """Per unique row, the number of other rows with the same features."""
    near_counts: Matrix[np.int32]
    """Per column and pattern, the number of rows that differ from the pattern in only that column."""
    total_near_counts: Vector[np.int64]
    """Per unique row, the sum of `near_counts` over the columns."""
    odds: Vector[np.float64]
    """Per column, the expected number of equal rows per near row."""

    @classmethod
    def from_patterns(
        cls,
        table: Table,
        value_codes: Matrix[np.int32],
        pattern_hashes: Vector[np.uint64],
        pattern_codes: Vector[np.int32],
        counts: Vector[np.intp],
        jobs: int,
    ) -> "_LocalDensity":
        """Count the near rows of each pattern, by hashing it without one column at a time.

        `value_codes` and `pattern_hashes` are per pattern. `pattern_codes` and `counts` are per unique row.
        """
        column_count = len(value_codes)
        pattern_sizes = np.bincount(pattern_codes, counts)
        near_counts = np.empty(value_codes.shape, np.int32)
        equal_pair_counts = np.empty(column_count)

        def count_block(block: slice) -> None:
            partial_hashes = np.array(
                [pattern_hashes - hash_rows(value_codes, [j]) for j in range(column_count)[block]]
            )
            buckets = find_first_occurrences(partial_hashes)
            bucket_sizes = count_codes(buckets, len(pattern_sizes), pattern_sizes)
            near_counts[block] = np.take_along_axis(bucket_sizes, buckets, axis=1) - pattern_sizes
            value_counts = count_codes(value_codes[block], int(value_codes[block].max()) + 1, pattern_sizes)
            equal_pair_counts[block] = (value_counts**2).sum(axis=1)

        Threads(jobs).run(count_block, split_column_blocks(value_codes))
        # Among the row pairs that differ in another column, count those that agree and differ in this one.
        pair_count = pattern_sizes.sum() ** 2
        agreeing_counts = equal_pair_counts - (pattern_sizes**2).sum()
        differing_counts = pair_count - equal_pair_counts - np.einsum("ij,j->i", near_counts, pattern_sizes)
        odds = agreeing_counts / np.where(differing_counts > 0, differing_counts, np.inf)
        varying_mask = equal_pair_counts < pair_count
        if np.count_nonzero(varying_mask) == 1:
            equal_pair_count = equal_pair_counts[varying_mask]
            odds[varying_mask] = (
                _estimate_discreteness(table) * equal_pair_count / (pair_count - equal_pair_count)
            )
        return cls(
            counts=counts,
            pattern_codes=pattern_codes,
            equal_counts=pattern_sizes[pattern_codes] - 1,
            near_counts=near_counts,
            total_near_counts=near_counts.sum(axis=0)[pattern_codes],
            odds=odds,
        )

    def has_excess_duplicates(self, subset: RowSubset, tolerance: float) -> bool:
        """Return whether `subset` has more duplicates than chance explains.

        The excess may be overall, or in the quartile of lowest density. In that quartile, the fraction of
        rows with duplicates must also exceed `tolerance`.
        """
        if self._count_equal_pairs(subset) > _OVERALL_MARGIN * self._estimate_equal_pairs(subset).sum():
            return True
        near_counts = self.total_near_counts[subset]
        lower_quartile = np.quantile(near_counts, 0.25, method="lower")
        low_density_mask = near_counts <= lower_quartile
        # Selecting rows by a low near count biases that count downward. A limit higher by 1 corrects this.
        reference_mask = near_counts <= lower_quartile + 1
        column_index = self._estimate_equal_pairs(subset[reference_mask]).argmax()
        expected_counts = self.odds[column_index] * self.near_counts[column_index, self.pattern_codes[subset]]
        residuals = (
            self.equal_counts[subset] * low_density_mask
            - _LOW_DENSITY_MARGIN * expected_counts * reference_mask
        )
        excess_counts = np.bincount(self.pattern_codes[subset], self.counts[subset] * residuals)
        is_significant = excess_counts.sum() > _MIN_Z_SCORE * np.sqrt((excess_counts**2).sum())
        return bool(is_significant and np.mean(self.equal_counts[subset[low_density_mask]] > 0) > tolerance)

    def has_duplicate_deficit(self, subset: RowSubset) -> bool:
        """Return whether `subset` has almost no duplicates, although many are expected by chance."""
        estimates = self._estimate_equal_pairs(subset)[self.odds > 0]
        return bool(len(estimates) and 20 * (self._count_equal_pairs(subset) + 2) < np.median(estimates))

    def find_frequent_rows(self, subset: RowSubset) -> Vector[np.bool_]:
        """Return a mask of the rows that are far more frequent than the median and have many near rows.

        An all-zero row is a typical example.
        """
        counts = self.counts[subset]
        neighbor_counts = self.total_near_counts[subset] + self.equal_counts[subset] + 1 - counts
        frequent_mask: Vector[np.bool_] = counts >= _FREQUENT_ROW_FACTOR * np.median(counts)
        return frequent_mask & (_FREQUENT_ROW_FACTOR * neighbor_counts >= counts)

    def _count_equal_pairs(self, subset: RowSubset) -> float:
        """Count the ordered pairs of rows with equal features whose first row is in `subset`."""
        return float((self.counts[subset] * self.equal_counts[subset]).sum())

    def _estimate_equal_pairs(self, subset: RowSubset) -> Vector[np.float64]:
        """Estimate the chance value of `_count_equal_pairs` from the near rows, once per column."""
        near_pair_counts: Vector[np.int64] = np.einsum(
            "ij,j->i", self.near_counts[:, self.pattern_codes[subset]], self.counts[subset]
        )
        return self.odds * near_pair_counts
