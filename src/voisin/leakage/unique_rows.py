"""Deduplication of rows by features and target. A duplicate may lack some values of its original."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from voisin.base.threads import Threads
from voisin.encoding.hash_table import find_first_occurrences
from voisin.jit.arrays import IndexVector, Matrix, OutVector, TargetVector, Vector
from voisin.jit.compiler import kernel
from voisin.leakage.hashing import (
    MISSING_CODE,
    count_codes,
    hash_rows,
    renumber_occurrences,
    split_column_blocks,
)
from voisin.tables.table import Table

_PASS_COUNT = 24
_MAX_BUCKET_SIZE = 16
# A row with missing values duplicates another only if its expected number of chance matches is below this.
_FALSE_MATCH_RATE = 0.05


@dataclass(frozen=True, eq=False)
class UniqueRows:
    """The unique rows of a table, in order of first occurrence."""

    inverse_indices: Vector[np.int32]
    """For each row of the table, the index of its unique row."""
    counts: Vector[np.intp]
    targets: TargetVector
    codes: Matrix[np.int32]
    """Value codes of shape (n_features, n_unique_rows). Missing values are filled in from duplicates."""

    @classmethod
    def from_table(cls, table: Table, codes: Matrix[np.int32], jobs: int) -> "UniqueRows":
        """Find the unique rows of `table`, given its `codes` from `compute_value_codes`."""
        assert table.target is not None
        target_hashes = hash_rows(find_first_occurrences(table.target)[None]) * np.uint64(3)
        row_hashes = hash_rows(codes) + target_hashes
        first_indices, inverse_indices = renumber_occurrences(find_first_occurrences(row_hashes))
        if len(first_indices) < len(table):
            codes = codes.take(first_indices, axis=1)
        pairs = _find_partial_duplicates(codes, target_hashes[first_indices], len(table) + 1, jobs)
        if pairs.size:
            components = find_connected_components(pairs[0], pairs[1], len(first_indices))
            root_indices, component_codes = renumber_occurrences(components)
            first_indices = first_indices[root_indices]
            inverse_indices = component_codes[inverse_indices]
            codes = _merge_rows(codes, root_indices, component_codes)
        return cls(inverse_indices, np.bincount(inverse_indices), table.target[first_indices], codes)


def find_connected_components(
    left_nodes: IndexVector, right_nodes: IndexVector, node_count: int
) -> Vector[np.int32]:
    """Return the lowest node in each node's component. Edge i joins `left_nodes[i]` and `right_nodes[i]`."""
    roots = np.arange(node_count, dtype=np.int32)
    while (unmerged_mask := roots[left_nodes] != roots[right_nodes]).any():
        left_roots = roots[left_nodes[unmerged_mask]]
        right_roots = roots[right_nodes[unmerged_mask]]
        np.minimum.at(roots, np.maximum(left_roots, right_roots), np.minimum(left_roots, right_roots))
        # Compress the paths by pointer jumping.
        while not np.array_equal(ancestors := roots[roots], roots):
            roots = ancestors
    return roots


def _find_partial_duplicates(
    codes: Matrix[np.int32], target_hashes: Vector[np.uint64], code_count: int, jobs: int
) -> Matrix[np.intp]:
    """Return the pairs of rows that differ only where one has a missing value, with shape (2, n_pairs).

    Comparing all pairs would take quadratic time. Instead, each of several passes compares the rows that are
    equal in a few key columns, and so finds a pair unless one of its keys is missing. All `codes` must be
    below `code_count`.
    """
    incomplete_mask = (codes == MISSING_CODE).any(axis=0)
    if not incomplete_mask.any():
        return np.empty((2, 0), np.intp)
    value_counts = np.concatenate(
        [count_codes(codes[block], code_count).astype(np.int32) for block in split_column_blocks(codes)]
    )
    row_count = codes.shape[1]
    # Per column, the probability that two random rows have the same value.
    match_probabilities = np.einsum("ij,ij->i", value_counts, value_counts, dtype=np.int64) / row_count**2

    # Rows need no comparison if they differ in a high-entropy column that has no missing values.
    blocking_columns = np.flatnonzero(
        (value_counts[:, MISSING_CODE] == 0) & (match_probabilities <= 2 * _FALSE_MATCH_RATE)
    )
    blocks = find_first_occurrences(hash_rows(codes, blocking_columns) + target_hashes)
    candidate_indices = _select_candidate_rows(blocks, incomplete_mask, row_count)
    codes = codes.take(candidate_indices, axis=1)
    target_hashes = target_hashes[candidate_indices]
    incomplete_mask = incomplete_mask[candidate_indices]
    row_major_codes = np.ascontiguousarray(codes.T)
    ambiguous_mask = np.zeros(len(candidate_indices), bool)

    def find_pairs(key_columns: tuple[int, ...]) -> Matrix[np.intp]:
        buckets = find_first_occurrences(hash_rows(codes, key_columns) + target_hashes)
        row_indices = _select_candidate_rows(buckets, incomplete_mask, _MAX_BUCKET_SIZE)
        row_indices = row_indices[np.argsort(buckets[row_indices], kind="stable")]
        match_bits = np.zeros(len(row_indices), np.uint16)
        _match_in_buckets(
            row_major_codes,
            row_count,
            value_counts,
            match_probabilities,
            row_indices,
            buckets[row_indices],
            match_bits,
            ambiguous_mask,
        )
        matched_positions = np.flatnonzero(match_bits)
        match_indices, lags = np.nonzero(
            match_bits[matched_positions, None] >> np.arange(_MAX_BUCKET_SIZE) & 1
        )
        positions = matched_positions[match_indices]
        return np.stack([row_indices[positions], row_indices[positions - lags]])

    # A key with this much entropy distinguishes most rows.
    keys = sorted(set(_iter_key_columns(-np.log(match_probabilities), np.log(row_count) + 1)))
    pairs = np.concatenate([np.empty((2, 0), np.intp), *Threads(jobs).map(find_pairs, keys)], axis=1)
    unambiguous_pairs: Matrix[np.intp] = pairs[:, ~ambiguous_mask[pairs].any(axis=0)]
    return candidate_indices[unambiguous_pairs]


def _select_candidate_rows(
    buckets: Vector[np.int32], incomplete_mask: Vector[np.bool_], max_bucket_size: int
) -> Vector[np.intp]:
    """Return the row indices in the buckets of 2 to `max_bucket_size` rows that have an incomplete row."""
    bucket_mask = np.zeros(len(buckets), bool)
    bucket_sizes = np.bincount(buckets, minlength=len(buckets))
    bucket_mask[buckets[incomplete_mask]] = True
    return np.flatnonzero((bucket_mask & (bucket_sizes > 1) & (bucket_sizes <= max_bucket_size))[buckets])


def _iter_key_columns(entropies: Vector[np.float64], min_entropy: float) -> Iterator[tuple[int, ...]]:
    """Yield random key columns for each pass, whose total entropy just reaches `min_entropy`."""
    if entropies.sum() <= min_entropy:
        return
    rng = np.random.default_rng(0)
    for _ in range(_PASS_COUNT):
        order = rng.permutation(np.flatnonzero(entropies > 0))
        column_count = np.searchsorted(np.cumsum(entropies[order]), min_entropy) + 1
        yield tuple(sorted(order[:column_count].tolist()))


def _merge_rows(
    codes: Matrix[np.int32], root_indices: Vector[np.intp], component_codes: Vector[np.int32]
) -> Matrix[np.int32]:
    """Return the rows at `root_indices`, with missing values filled in from the rest of their component.

    A value is missing in the result if the rows of the component disagree on it.
    """
    merged_codes = codes.take(root_indices, axis=1)
    member_indices = np.flatnonzero(np.bincount(component_codes)[component_codes] > 1)
    member_codes = codes[:, member_indices]
    member_components = component_codes[member_indices]
    np.maximum.at(merged_codes.T, member_components, member_codes.T)
    conflict_mask = (member_codes != MISSING_CODE) & (member_codes != merged_codes[:, member_components])
    conflict_columns, conflict_members = np.nonzero(conflict_mask)
    merged_codes[conflict_columns, member_components[conflict_members]] = MISSING_CODE
    return merged_codes


@kernel
def _match_in_buckets(
    codes: Matrix[np.int32],
    row_count: int,
    value_counts: Matrix[np.int32],
    match_probabilities: Vector[np.float64],
    row_indices: Vector[np.int64],
    buckets: Vector[np.int32],
    match_bits: OutVector[np.uint16],
    ambiguous_mask: OutVector[np.bool_],
) -> None:
    """Set bit b of `match_bits[i]` if the rows `row_indices[i]` and `row_indices[i - b]` are duplicates.

    `codes` is row-major, and `row_indices` is sorted by `buckets`. Two rows of a bucket are duplicates if no
    non-missing values conflict and the expected number of chance matches, `row_count` × Π frequency of each
    shared value, is below `_FALSE_MATCH_RATE`.

    Rows that conflict in exactly one column, in which a chance match is likely, are set in `ambiguous_mask`:
    in their neighborhood, matches also occur by chance.
    """
    for i in range(len(row_indices)):
        lag = 1
        while lag <= i and buckets[i - lag] == buckets[i]:
            row = row_indices[i]
            other_row = row_indices[i - lag]
            conflict_count = 0
            conflict_column = 0
            for j in range(codes.shape[1]):
                if (
                    codes[row, j] != codes[other_row, j]
                    and codes[row, j] != MISSING_CODE
                    and codes[other_row, j] != MISSING_CODE
                ):
                    conflict_count += 1
                    conflict_column = j
                    if conflict_count > 1:
                        break
            if conflict_count == 0:
                expected_count = float(row_count)
                for j in range(codes.shape[1]):
                    if codes[row, j] == codes[other_row, j] and codes[row, j] != MISSING_CODE:
                        # Discount the pair's two occurrences, which are weak evidence of the frequency.
                        expected_count *= (value_counts[j, codes[row, j]] - 1.5) / row_count
                match_bits[i] |= (expected_count < _FALSE_MATCH_RATE) << lag
            elif conflict_count == 1 and match_probabilities[conflict_column] > 2 * _FALSE_MATCH_RATE:
                ambiguous_mask[row] = ambiguous_mask[other_row] = True
            lag += 1
