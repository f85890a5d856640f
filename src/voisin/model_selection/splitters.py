"""Splits of a table's rows, stratified by class, with each group on one side.

Tables must have only usable rows (`Table.select_usable_rows`). Row indices are returned in ascending order.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.jit.arrays import OutMatrix, OutVector, Vector
from voisin.jit.compiler import kernel
from voisin.tables.sampling import allocate_quotas, compute_strata, shuffle_within_strata
from voisin.tables.table import Table

NO_FOLD = -1
TEST_FRACTION = 0.2


class Split(NamedTuple):
    """The indices of the training rows and of the test rows."""

    train: Vector[np.intp]
    test: Vector[np.intp]

    @classmethod
    def from_test_mask(cls, test_mask: Vector[np.bool_]) -> "Split":
        """Create the split that tests the rows in `test_mask` and trains on all others."""
        return cls(np.flatnonzero(~test_mask), np.flatnonzero(test_mask))


def assign_folds(table: Table, fold_count: int, seed: int, *, equal_sizes: bool = False) -> Vector[np.int32]:
    """Return the test fold of each row. No fold is empty.

    With `equal_sizes`, each fold takes ⌊n / `fold_count`⌋ of a class's n rows. The other rows get `NO_FOLD`,
    and are in every training set. Groups cannot be divided so evenly, so a group gets `NO_FOLD` only if it
    holds a class with fewer than `fold_count` rows.
    """
    if table.group_kind == "duplicates":
        unique_table, inverse_indices = _deduplicate_targets(table)
        _check_fold_count(fold_count, len(unique_table), "unique row", table)
        return assign_folds(unique_table, fold_count, seed, equal_sizes=equal_sizes)[inverse_indices]
    rng = np.random.default_rng(seed)
    strata = compute_strata(table)
    stratum_sizes = np.bincount(strata)
    if table.groups is not None:
        groups = np.unique(table.groups, return_inverse=True)[1]
        if equal_sizes:
            test_mask = ~np.isin(groups, groups[stratum_sizes[strata] < fold_count])
        else:
            test_mask = np.ones(len(table), bool)
        group_count = len(np.unique(groups[test_mask]))
        _check_fold_count(fold_count, group_count, "run" if table.group_kind == "runs" else "group", table)
        folds = np.full(len(table), NO_FOLD, np.int32)
        if table.group_kind == "runs" and not table.is_regression:
            folds[test_mask] = _assign_contiguous_folds(groups[test_mask], strata[test_mask], fold_count)
        else:
            folds[test_mask] = _assign_group_folds(groups[test_mask], strata[test_mask], fold_count, rng)
        return folds
    _check_fold_count(fold_count, len(table), "row", table)
    order, ranks = shuffle_within_strata(strata, rng)
    folds = _assign_round_robin(order, fold_count)
    if equal_sizes:
        if stratum_sizes.max() < fold_count:
            raise InputError(
                "classes_smaller_than_fold_count",
                "{fold_count:,} folds require a class of at least {fold_count:,} rows, but the largest class "
                "has {max_class_size:,}. Use fewer `folds`.",
                fold_count=fold_count,
                max_class_size=int(stratum_sizes.max()),
                file=table.source,
            )
        folds[ranks >= (stratum_sizes // fold_count * fold_count)[strata]] = NO_FOLD
    return folds


def assign_shuffled_folds(
    strata: Vector[np.intp], groups: Vector[np.int32] | None, fold_count: int
) -> Vector[np.int32]:
    """Return the fold of each row, for rows that are already shuffled. A group takes its first row's fold.

    The result depends only on the order of the rows, not on the codes of the classes or groups.
    """
    if groups is None:
        groups = np.arange(len(strata), dtype=np.int32)
    _, first_indices, group_codes = np.unique(groups, return_index=True, return_inverse=True)
    _, stratum_starts, strata = np.unique(strata, return_index=True, return_inverse=True)
    order = np.lexsort([first_indices, stratum_starts[strata[first_indices]]])
    return _assign_round_robin(order, fold_count)[group_codes]


def _assign_round_robin(order: Vector[np.intp], fold_count: int) -> Vector[np.int32]:
    """Assign item `order[i]` to fold i % `fold_count`. `order` must list the items stratum by stratum."""
    folds = np.empty(len(order), np.int32)
    folds[order] = np.arange(len(order)) % fold_count
    return folds


def split_holdout(table: Table, seed: int) -> Split:
    """Hold out about `TEST_FRACTION` of the rows. Without groups, every class keeps a training row."""
    if table.group_kind == "duplicates":
        unique_table, inverse_indices = _deduplicate_targets(table)
        return Split.from_test_mask(np.isin(inverse_indices, split_holdout(unique_table, seed).test))
    if table.groups is not None:
        group_count = len(np.unique(table.groups))
        if group_count < 2:
            raise InputError(
                "single_group",
                "All rows are in one group, so no rows can be held out for testing.",
                file=table.source,
            )
        folds = assign_folds(table, min(group_count, round(1 / TEST_FRACTION)), seed)
        test_fold = np.argmin(np.abs(np.bincount(folds) - TEST_FRACTION * len(table)))
        return Split.from_test_mask(folds == test_fold)
    strata = compute_strata(table)
    stratum_sizes = np.bincount(strata)
    test_row_count = max(1, round(TEST_FRACTION * len(table)))
    quotas = allocate_quotas(stratum_sizes, test_row_count, min_quota=0, max_quotas=stratum_sizes - 1)
    if not quotas.any():
        raise InputError(
            "only_singleton_classes",
            "No class has at least two rows, so no rows can be held out for testing.",
            file=table.source,
        )
    _, ranks = shuffle_within_strata(strata, np.random.default_rng(seed))
    return Split.from_test_mask(ranks < quotas[strata])


def split_by_time(table: Table, fold_count: int | None) -> list[Split]:
    """Test on the latest `TEST_FRACTION` of the rows, or on all but the first of `fold_count` + 1 periods.

    Each split trains on the earlier rows, except those of groups that it tests. Equal times stay together.
    """
    assert table.times is not None
    unique_times, time_counts = np.unique(table.times, return_counts=True)
    if len(unique_times) < 2:
        raise InputError(
            "constant_time",
            "The `time` column has only one distinct value, so there are no later rows to test on.",
            file=table.source,
        )
    if fold_count is not None and len(unique_times) <= fold_count:
        raise InputError(
            "too_few_distinct_times",
            "{fold_count:,} rolling folds require {required_count:,} distinct times, but there are only "
            "{time_count:,}. Use fewer `folds`.",
            fold_count=fold_count,
            required_count=fold_count + 1,
            time_count=len(unique_times),
            file=table.source,
        )
    fractions = [1 - TEST_FRACTION] if fold_count is None else np.arange(1, fold_count + 1) / (fold_count + 1)
    earlier_row_counts = np.cumsum(time_counts) - time_counts
    start_indices = [0]
    for remaining_count, fraction in zip(range(len(fractions), 0, -1), fractions, strict=True):
        min_index = start_indices[-1] + 1
        max_index = len(unique_times) - remaining_count
        deviations = np.abs(earlier_row_counts[min_index : max_index + 1] - fraction * len(table)).round(6)
        start_indices.append(min_index + int(deviations.argmin()))

    splits = []
    for start_time, end_time in pairwise([*unique_times[start_indices[1:]], np.inf]):
        test_mask = (table.times >= start_time) & (table.times < end_time)
        training_mask = table.times < start_time
        if table.groups is not None:
            training_mask &= ~np.isin(table.groups, table.groups[test_mask])
        if not training_mask.any():
            raise InputError(
                "no_earlier_training_rows",
                "No training rows remain, because every earlier row has a duplicate among the test rows. Set "
                "`copies='apart'`."
                if table.group_kind == "duplicates"
                else "No training rows remain, because every earlier group has a row among the test rows. "
                "Omit `groups`.",
                group_kind=table.group_kind,
                file=table.source,
            )
        splits.append(Split(np.flatnonzero(training_mask), np.flatnonzero(test_mask)))
    return splits


def _deduplicate_targets(table: Table) -> tuple[Table, Vector[np.intp]]:
    """Return a featureless table with the first row of each duplicate set, and each row's index into it."""
    assert table.groups is not None and table.target is not None
    _, first_indices, inverse_indices = np.unique(table.groups, return_index=True, return_inverse=True)
    target_table = Table(
        table.schema, table.numbers[:, :0], table.codes[:, :0], (), table.target, table.labels
    )
    return replace(target_table, source=table.source).take(first_indices), inverse_indices


def _check_fold_count(
    fold_count: int, unit_count: int, unit: Literal["row", "unique row", "group", "run"], table: Table
) -> None:
    """Raise `InputError` if `fold_count` exceeds `unit_count`, the number of rows, groups or runs."""
    if unit_count >= fold_count:
        return
    if unit_count > 1:
        hint = Diagnostic("use_fewer_folds", "Use fewer `folds`.")
    else:
        hint = Diagnostic("use_test_file", "Evaluate on a separate file with `test`.")
    runs_hint = None
    if table.group_kind == "runs":
        runs_hint = Diagnostic("split_runs", " `copies='apart'` splits runs of similar rows.")
    raise InputError(
        "too_many_folds",
        "Cannot create {fold_count:,} folds from {unit_count:count:{unit}}. {hint}{runs_hint}",
        fold_count=fold_count,
        unit_count=unit_count,
        unit=unit,
        hint=hint,
        runs_hint=runs_hint,
        file=table.source,
    )


def _assign_contiguous_folds(
    run_codes: Vector[np.intp], classes: Vector[np.intp], fold_count: int
) -> Vector[np.int32]:
    """Assign consecutive runs of each class to the same fold, so that few runs are adjacent to another fold.

    A run belongs to the class of which it holds the largest fraction.
    """
    run_codes = np.unique(run_codes, return_inverse=True)[1]
    run_sizes = np.bincount(run_codes)
    class_sizes = np.bincount(classes)
    run_count = len(run_sizes)
    pair_codes, pair_counts = np.unique(run_codes * len(class_sizes) + classes, return_counts=True)
    pair_runs, pair_classes = np.divmod(pair_codes, len(class_sizes))
    pair_order = np.argsort(pair_counts / class_sizes[pair_classes], kind="stable")
    run_classes = np.empty(run_count, np.intp)
    run_classes[pair_runs[pair_order]] = pair_classes[pair_order]

    # The midpoint of each run, as a fraction of the rows in its class's runs.
    run_order = np.argsort(run_classes, kind="stable")
    class_totals = np.bincount(run_classes, run_sizes)
    class_starts = np.cumsum(class_totals) - class_totals
    midpoints = np.empty(run_count)
    midpoints[run_order] = np.cumsum(run_sizes[run_order]) - run_sizes[run_order] / 2
    midpoints = (midpoints - class_starts[run_classes]) / class_totals[run_classes]
    folds = np.empty(run_count, np.int32)
    folds[np.argsort(midpoints, kind="stable")] = np.arange(run_count) * fold_count // run_count
    return folds[run_codes]


def _assign_group_folds(
    groups: Vector[np.intp], strata: Vector[np.intp], fold_count: int, rng: np.random.Generator
) -> Vector[np.int32]:
    """Return each row's fold. Groups are assigned greedily by descending size, with ties in random order."""
    group_sizes = np.bincount(groups)
    shuffled_groups = rng.permutation(len(group_sizes))
    group_ranks = np.argsort(shuffled_groups[np.argsort(-group_sizes[shuffled_groups], kind="stable")])
    order = np.argsort(group_ranks[groups], kind="stable")
    group_ends = np.cumsum(np.sort(group_sizes[group_sizes > 0])[::-1])
    stratum_sizes = np.bincount(strata)
    fold_stratum_counts = np.zeros((fold_count, len(stratum_sizes)))
    fold_sizes = np.zeros(fold_count, np.int64)
    sorted_folds = np.empty(len(groups), np.int32)
    _assign_groups_greedily(
        strata[order], stratum_sizes, group_ends, fold_stratum_counts, fold_sizes, sorted_folds
    )
    folds = np.empty_like(sorted_folds)
    folds[order] = sorted_folds
    return folds


@kernel
def _assign_groups_greedily(
    strata: Vector[np.int64],
    stratum_sizes: Vector[np.int64],
    group_ends: Vector[np.int64],
    fold_stratum_counts: OutMatrix[np.float64],
    fold_sizes: OutVector[np.int64],
    folds: OutVector[np.int32],
) -> None:
    """Assign each group of consecutive rows to the fold with the lowest load, breaking ties by fold size.

    The load is the sum, over the group's rows, of the fraction of the row's stratum that the fold holds.
    """
    start = 0
    for end in group_ends:
        best_fold = 0
        min_load = np.inf
        for fold in range(len(fold_sizes)):
            load = 0.0
            for row in range(start, end):
                load += fold_stratum_counts[fold, strata[row]] / stratum_sizes[strata[row]]
            if load < min_load or (load == min_load and fold_sizes[fold] < fold_sizes[best_fold]):
                best_fold = fold
                min_load = load
        for row in range(start, end):
            fold_stratum_counts[best_fold, strata[row]] += 1
            folds[row] = best_fold
        fold_sizes[best_fold] += end - start
        start = end
