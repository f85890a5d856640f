"""Runs of consecutive rows that are near-duplicates, such as replicates of a subject or a sensor's log.

A shuffled split puts rows of one run on both sides, so a model recognizes the run instead of predicting it.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from voisin.base.threads import make_slices
from voisin.encoding.encoder import Encoder
from voisin.encoding.hash_table import find_first_occurrences
from voisin.jit.arrays import Matrix, Vector
from voisin.leakage.hashing import compute_value_codes, hash_rows, renumber_occurrences
from voisin.search.adaptive import create_index
from voisin.search.index import Neighbors
from voisin.search.metrics import get_metric
from voisin.search.ordering import select_k_nearest
from voisin.search.space import SearchSpace
from voisin.tables.sampling import compute_strata
from voisin.tables.sparse import is_sparse
from voisin.tables.table import Table

MAX_ADJACENT_OFFSET = 3
"""Two rows are adjacent if their indices differ by at most this offset."""
_MIN_ROW_COUNT = 30
# A table has runs if this fraction of its rows, beyond chance, has an adjacent row as its nearest neighbor.
_MIN_EXCESS_FRACTION = 0.33
_MIN_Z_SCORE = 5.0
_QUERY_COUNT = 600
# A large table is first screened on a few blocks of rows, which can only overestimate that fraction.
_BLOCK_COUNT = 8
_BLOCK_ROW_COUNT = 200
# A column that is monotonic in this fraction of its steps is a sort key, which makes adjacent rows similar.
_MONOTONIC_FRACTION = 0.9
# A run ends at a jump: a step above these multiples of the local steps and of a random pair's distance.
_LOCAL_JUMP_FACTOR = 2.0
_RANDOM_JUMP_FACTOR = 0.5
# If jumps give fewer runs, as in a continuous log, runs above `_TARGET_RUN_FRACTION` of the table are split.
_MIN_JUMP_RUN_COUNT = 10
_TARGET_RUN_FRACTION = 1 / 15
_MAX_RUN_FRACTION = 1 / 5
# This many runs suffice for a prediction interval at the level 0.95.
_MIN_RUN_COUNT = 20
# No run holds most of a class of at least this many rows, since no model could then learn the class.
_MIN_SPLIT_CLASS_SIZE = 8
_BLOCK_ELEMENT_COUNT = 1 << 20


@dataclass(frozen=True, eq=False)
class Runs:
    """A partition of rows into runs of similar consecutive rows."""

    codes: Vector[np.int32]
    """The run of each row, numbered from 0."""
    adjacent_fraction: float
    """The fraction of rows whose nearest neighbor is adjacent."""


@dataclass(frozen=True, eq=False)
class _RowSequence:
    """The encoded unique rows of a table in their original order. Monotonic columns have a weight of 0."""

    space: SearchSpace
    strata: Vector[np.intp]
    inverse_indices: Vector[np.int32]
    """For each row of the table, the index of the unique row with its features."""

    def __len__(self) -> int:
        return len(self.strata)


def find_runs(table: Table, row_indices: Vector[np.intp], jobs: int) -> Runs | None:
    """Divide the ascending `row_indices` into runs. Return None if adjacent rows are not similar."""
    table = replace(table, metadata=None)
    if len(row_indices) > 2 * _BLOCK_COUNT * _BLOCK_ROW_COUNT:
        block_starts = np.linspace(0, len(row_indices) - _BLOCK_ROW_COUNT, _BLOCK_COUNT).astype(np.intp)
        block_indices = np.add.outer(block_starts, np.arange(_BLOCK_ROW_COUNT)).ravel()
        screening_sequence = _encode_sequence(table.take(row_indices[block_indices]), jobs)
        if _estimate_adjacent_fraction(screening_sequence, jobs) is None:
            return None
    sequence = _encode_sequence(table.take(row_indices), jobs)
    adjacent_fraction = _estimate_adjacent_fraction(sequence, jobs)
    if adjacent_fraction is None:
        return None
    run_codes = _split_into_runs(sequence, has_classes=not table.is_regression)
    return Runs(run_codes[sequence.inverse_indices], adjacent_fraction)


def _encode_sequence(table: Table, jobs: int) -> _RowSequence:
    """Encode the first occurrence of each distinct feature vector in `table`, for Manhattan distances."""
    row_hashes = hash_rows(compute_value_codes(table, jobs)[1])
    first_indices, inverse_indices = renumber_occurrences(find_first_occurrences(row_hashes))
    if len(first_indices) != len(table):
        table = table.take(first_indices)
    encoder = Encoder.fit(table, jobs=jobs)
    weights = np.ones(len(table.schema.features))
    if not is_sparse(table.numbers):
        weights[: len(encoder.scales)] = ~_find_monotonic_columns(table.numbers)
    space = SearchSpace(encoder.transform(table), get_metric("manhattan"), encoder.scales, weights)
    return _RowSequence(space, compute_strata(table), inverse_indices)


def _find_monotonic_columns(numbers: Matrix[np.float64]) -> Vector[np.bool_]:
    """Return a mask of the columns in which `_MONOTONIC_FRACTION` of the nonzero steps have the same sign."""
    increase_counts = np.count_nonzero(numbers[1:] > numbers[:-1], axis=0)
    decrease_counts = np.count_nonzero(numbers[1:] < numbers[:-1], axis=0)
    majority_counts = np.maximum(increase_counts, decrease_counts)
    monotonic_mask: Vector[np.bool_] = majority_counts >= _MONOTONIC_FRACTION * (
        increase_counts + decrease_counts
    )
    return monotonic_mask


def _estimate_adjacent_fraction(sequence: _RowSequence, jobs: int) -> float | None:
    """Estimate the fraction of rows whose nearest neighbor is adjacent. Return None if chance explains it.

    The null hypothesis is a shuffle within each class, so that a table sorted by class has no runs.
    """
    row_count = len(sequence)
    space = sequence.space
    if row_count < _MIN_ROW_COUNT or not space.weights.any():
        return None
    query_indices = np.random.default_rng(0).permutation(row_count)[:_QUERY_COUNT]
    query_count = len(query_indices)
    # The neighbors can include the query itself, all rows adjacent to it, and at least one other row.
    k = 2 * MAX_ADJACENT_OFFSET + 2
    distances = np.empty((query_count, k))
    neighbor_indices = np.empty((query_count, k), np.int64)

    def store_neighbors(result: Neighbors) -> None:
        distances[result.query_indices], neighbor_indices[result.query_indices] = select_k_nearest(result, k)

    create_index(space).find_nearest(space.encoded_rows.take(query_indices), k, store_neighbors, jobs=jobs)
    lags = np.abs(neighbor_indices - query_indices[:, None])
    adjacent_distances = np.where((lags > 0) & (lags <= MAX_ADJACENT_OFFSET), distances, np.inf).min(axis=1)
    other_distances = np.where(lags > MAX_ADJACENT_OFFSET, distances, np.inf).min(axis=1)
    observed_fraction = float(np.mean(adjacent_distances < other_distances * (1 - 1e-6)))

    nearest_strata = sequence.strata[neighbor_indices[np.arange(query_count), (lags > 0).argmax(axis=1)]]
    offsets = np.setdiff1d(np.arange(-MAX_ADJACENT_OFFSET, MAX_ADJACENT_OFFSET + 1), 0)
    padded_strata = np.pad(sequence.strata, MAX_ADJACENT_OFFSET, constant_values=-1)
    adjacent_strata = padded_strata[query_indices[:, None] + MAX_ADJACENT_OFFSET + offsets]
    same_stratum_mask = nearest_strata == sequence.strata[query_indices]
    candidate_counts = np.bincount(sequence.strata)[nearest_strata] - same_stratum_mask
    adjacent_candidate_counts = (adjacent_strata == nearest_strata[:, None]).sum(axis=1)
    expected_fraction = float(np.mean(adjacent_candidate_counts / candidate_counts))

    # Mutual nearest neighbors double the variance.
    standard_error = np.sqrt(2 * expected_fraction * (1 - expected_fraction) / query_count)
    min_excess = max(_MIN_EXCESS_FRACTION * (1 - expected_fraction), _MIN_Z_SCORE * standard_error)
    return observed_fraction if observed_fraction - expected_fraction > min_excess else None


def _split_into_runs(sequence: _RowSequence, *, has_classes: bool) -> Vector[np.int32]:
    """Split `sequence` at its jumps, and long runs at their largest step. Return each row's run code."""
    row_count = len(sequence)
    step_sizes, jump_mask = _compute_step_sizes(sequence.space)
    start_mask = np.append(True, jump_mask)
    boundaries = np.append(np.flatnonzero(start_mask), row_count).tolist()
    has_enough_jumps = start_mask.sum() >= _MIN_JUMP_RUN_COUNT
    target_length = row_count * (1 if has_enough_jumps else _TARGET_RUN_FRACTION)
    class_sizes = np.bincount(sequence.strata)
    max_class_counts = np.where(
        has_classes & (class_sizes >= _MIN_SPLIT_CLASS_SIZE), 0.75 * class_sizes, np.inf
    )

    pending_runs = list(pairwise(boundaries))
    while pending_runs:
        start, end = pending_runs.pop()
        run_length = end - start
        class_counts = np.bincount(sequence.strata[start:end], minlength=len(class_sizes))
        must_split = run_length > _MAX_RUN_FRACTION * row_count or (class_counts > max_class_counts).any()
        if run_length < 2 * MAX_ADJACENT_OFFSET or not (must_split or run_length > target_length):
            continue
        candidate_indices = _get_central_indices(start, end)
        # A split where the class does not change would put one episode of that class into two folds.
        change_indices = start + 1 + np.flatnonzero(np.diff(sequence.strata[start:end]))
        if has_classes and len(change_indices):
            central_change_indices = np.intersect1d(candidate_indices, change_indices)
            candidate_indices = central_change_indices if len(central_change_indices) else change_indices
        elif has_classes and not must_split:
            continue
        split_index = int(candidate_indices[step_sizes[candidate_indices - 1].argmax()])
        start_mask[split_index] = True
        pending_runs += [(start, split_index), (split_index, end)]

    while not has_enough_jumps and start_mask.sum() < _MIN_RUN_COUNT:
        run_starts = np.append(np.flatnonzero(start_mask), row_count)
        longest_index = int(np.diff(run_starts).argmax())
        start, end = run_starts[longest_index : longest_index + 2].tolist()
        if end - start <= MAX_ADJACENT_OFFSET:
            break
        candidate_indices = _get_central_indices(start, end)
        start_mask[candidate_indices[step_sizes[candidate_indices - 1].argmax()]] = True
    return np.cumsum(start_mask, dtype=np.int32) - 1


def _get_central_indices(start: int, end: int) -> Vector[np.intp]:
    """Return the row indices in the middle half of the run from `start` to `end`, where it may be split."""
    margin = (end - start) // 4
    return np.arange(start + margin, end - margin + 1)


def _compute_step_sizes(space: SearchSpace) -> tuple[Vector[np.float64], Vector[np.bool_]]:
    """Return the minimum distance of adjacent rows across each row boundary, and a mask of the jumps."""
    row_count = len(space.encoded_rows)
    step_sizes = np.full(row_count - 1, np.inf)
    local_distances = np.full(row_count, np.inf)
    for lag in range(1, MAX_ADJACENT_OFFSET + 1):
        row_indices = np.arange(row_count - lag)
        distances = _compute_paired_distances(space, row_indices, row_indices + lag)
        for minimums, shifts in ((step_sizes, range(lag)), (local_distances, (0, lag))):
            for shift in shifts:
                window = minimums[shift : shift + len(row_indices)]
                np.minimum(window, distances, out=window)
    random_pairs = np.random.default_rng(0).integers(row_count, size=(2, _QUERY_COUNT))
    random_distance = np.median(_compute_paired_distances(space, *random_pairs))
    local_steps = np.maximum(local_distances[:-1], local_distances[1:])
    jump_thresholds = np.maximum(_LOCAL_JUMP_FACTOR * local_steps, _RANDOM_JUMP_FACTOR * random_distance)
    return step_sizes, step_sizes > jump_thresholds


def _compute_paired_distances(
    space: SearchSpace, left_indices: Vector[np.intp], right_indices: Vector[np.intp]
) -> Vector[np.float64]:
    """Compute the Manhattan distance of each pair of dense or sparse rows. A nominal mismatch adds 1."""
    scales = space.scales * space.weights[: len(space.scales)]
    distances = np.empty(len(left_indices))
    for block in make_slices(len(left_indices), max(256, _BLOCK_ELEMENT_COUNT // len(space.weights))):
        left_rows = space.encoded_rows.take(left_indices[block])
        right_rows = space.encoded_rows.take(right_indices[block])
        mismatch_counts = (left_rows.codes != right_rows.codes).sum(axis=1)
        distances[block] = abs(left_rows.numbers - right_rows.numbers) @ scales + mismatch_counts
    return distances
