from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.assertions import raises_input_error
from voisin.model_selection.splitters import Split, assign_folds, split_by_time, split_holdout
from voisin.tables.sampling import compute_strata, draw_stratified_sample
from voisin.tables.schema import Schema
from voisin.tables.table import Table


def make_table(class_sizes, groups=None, times=None):
    """Return a table without features, sorted by class."""
    class_codes = np.repeat(np.arange(len(class_sizes), dtype=np.int32), class_sizes)
    no_columns = np.empty((len(class_codes), 0))
    table = Table(Schema(()), no_columns, no_columns.astype(np.int32), (), class_codes, tuple("abcdefgh"))
    return replace(
        table,
        groups=None if groups is None else np.asarray(groups, np.int32),
        times=None if times is None else np.asarray(times, float),
    )


def make_fold_splits(table, fold_count, seed, **options):
    fold_indices = assign_folds(table, fold_count, seed, **options)
    return [Split.from_test_mask(fold_indices == fold_index) for fold_index in range(fold_count)]


def count_rows_by_class(table, row_indices):
    return np.bincount(table.target[row_indices], minlength=table.target.max() + 1).tolist()


@given(st.lists(st.integers(0, 30), max_size=6), st.integers(2, 7), st.integers(0, 9))
def test_folds_partition_rows_and_differ_by_at_most_one_row_per_class(class_sizes, fold_count, seed):
    table = make_table([7, *class_sizes])
    splits = make_fold_splits(table, fold_count, seed)
    all_indices = list(range(len(table)))
    assert sorted(np.concatenate([split.test for split in splits])) == all_indices
    assert all(sorted([*split.train, *split.test]) == all_indices for split in splits)

    row_counts = np.array([count_rows_by_class(table, split.test) for split in splits])
    assert np.ptp(row_counts, axis=0).max() <= 1
    assert np.ptp(row_counts.sum(axis=1)) <= 1


def test_fold_assignment_is_determined_by_seed():
    table = make_table([20, 20])
    assert assign_folds(table, 5, 1).tolist() == assign_folds(table, 5, 1).tolist()
    assert assign_folds(table, 5, 1).tolist() != assign_folds(table, 5, 2).tolist()


def test_equal_size_folds_keep_remainders_and_small_classes_in_every_training_set():
    table = make_table([147, 168, 3])
    for split in make_fold_splits(table, 4, 0, equal_sizes=True):
        assert count_rows_by_class(table, split.test) == [36, 42, 0]
        assert count_rows_by_class(table, split.train) == [111, 126, 3]


@given(st.lists(st.integers(0, 40), min_size=60, max_size=60).filter(lambda groups: len(set(groups)) >= 5))
def test_grouped_splits_are_nonempty_and_share_no_group(groups):
    table = make_table([40, 15, 5], groups)
    for split in [*make_fold_splits(table, 5, 0), split_holdout(table, 0)]:
        assert 0 < len(split.test) < 60
        assert len(split.train) + len(split.test) == 60
        assert set(table.groups[split.train]).isdisjoint(table.groups[split.test])


def test_grouped_folds_are_stratified():
    table = make_table([270, 30], np.arange(300) // 3)
    for split in make_fold_splits(table, 5, 0):
        assert count_rows_by_class(table, split.test) == [54, 6]


def test_regression_folds_are_stratified_by_decile():
    table = replace(make_table([200]), target=np.arange(200.0) ** 3)
    for split in make_fold_splits(table, 5, 0):
        assert np.bincount(split.test // 20).tolist() == [4] * 10


def test_holdout_takes_one_fifth_and_no_entire_class():
    table = make_table([100, 49, 1])
    assert count_rows_by_class(table, split_holdout(table, 0).test) == [20, 10, 0]


def test_stratified_sample_keeps_proportions_and_rare_classes():
    table = make_table([9000, 990, 10])
    row_indices = draw_stratified_sample(compute_strata(table), 100, 0, min_per_stratum=5)
    assert count_rows_by_class(table, row_indices) == [90, 10, 5]


def test_time_split_holds_out_latest_rows_and_drops_their_groups_from_training():
    times = [9, 1, 2, 8, 8, 3, 4, 5, 6, 9]
    [split] = split_by_time(make_table([10], times=times), None)
    assert split.test.tolist() == [0, 9]

    [split] = split_by_time(make_table([10], groups=[0, 0, 1, 2, 3, 4, 5, 6, 7, 8], times=times), None)
    assert split.train.tolist() == [2, 3, 4, 5, 6, 7, 8]
    assert split.test.tolist() == [0, 9]


@pytest.mark.parametrize(
    ("split_table", "code", "fields"),
    [
        (
            lambda: assign_folds(make_table([2, 1]), 5, 0),
            "too_many_folds",
            {"fold_count": 5, "unit_count": 3, "unit": "row"},
        ),
        (
            lambda: assign_folds(make_table([9], [0, 1, 2] * 3), 5, 0),
            "too_many_folds",
            {"unit_count": 3, "unit": "group"},
        ),
        (lambda: split_holdout(make_table([4], [7] * 4), 0), "single_group", {}),
        (lambda: split_holdout(make_table([1, 1]), 0), "only_singleton_classes", {}),
        (lambda: split_by_time(make_table([3], times=[1, 1, 1]), None), "constant_time", {}),
        (
            lambda: split_by_time(make_table([3], groups=[0] * 3, times=range(3)), None),
            "no_earlier_training_rows",
            {},
        ),
        (
            lambda: split_by_time(make_table([3], times=range(3)), 3),
            "too_few_distinct_times",
            {"required_count": 4},
        ),
    ],
)
def test_infeasible_split_is_rejected(split_table, code, fields):
    with raises_input_error(code, **fields):
        split_table()
