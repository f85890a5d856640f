"""The protocol's arithmetic, against the log of the thesis and on small cases."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from voisin.model_selection.confusion import compute_wilson_interval
from voisin.model_selection.splitters import assign_folds
from voisin.tables.schema import Column, Schema
from voisin.tables.table import Table
from voisin.workflows.study.formulas import (
    NetworkErrors,
    compute_prototype_counts,
    select_by_joint_error,
    select_by_mean_error,
    select_by_std_dev,
)
from voisin.workflows.study.settings import StudySettings
from voisin.workflows.study.training_runs import SubsetTrainer

THESIS_ROW_COUNTS = np.array([[36, 42]] * 4 + [[3, 0]])


@pytest.fixture(scope="module")
def thesis_log(outside_data):
    return pd.read_csv(outside_data / "icse-log.tsv", sep="\t")


def make_network_errors(e_tts=0, spread_i=0, spread_o=0, stddev=0):
    return NetworkErrors(e_tts, 0, spread_i, spread_o, 0, stddev)


def make_trainer(class_sizes):
    class_codes = np.repeat(np.arange(len(class_sizes), dtype=np.int32), class_sizes)
    X = np.arange(len(class_codes), dtype=float)[:, None]
    level_codes = np.empty((len(class_codes), 0), np.int32)
    table = Table(
        Schema((Column("x", "numeric"),)), X, level_codes, (), class_codes, tuple("abc"[: len(class_sizes)])
    )
    return SubsetTrainer.from_table(StudySettings(), table, assign_folds(table, 4, 0, equal_sizes=True))


def test_network_errors_match_thesis_log(thesis_log):
    assert len(thesis_log) == 48
    for line in thesis_log.itertuples():
        fold_index = line.fold - 1
        error_counts = np.zeros((5, 2), int)
        error_counts[fold_index] = line.tts_wrong_a, line.tts_wrong_b
        error_counts[-1] = line.ts_wrong_a, line.ts_wrong_b
        expected = line.e_tts, line.e_ts, line.spread_i, line.spread_o
        assert NetworkErrors.from_error_counts(error_counts, THESIS_ROW_COUNTS, fold_index)[
            :4
        ] == pytest.approx(expected, abs=0.02)


def test_fold_selection_matches_thesis_log(thesis_log):
    assert thesis_log.selected.sum() == 12
    for _, lines in thesis_log.groupby("pattern"):
        folds = [make_network_errors(line.e_tts, stddev=line.stddev) for line in lines.itertuples()]
        assert select_by_std_dev(folds) == lines.selected.argmax()


def test_prototype_counts_match_thesis_log(thesis_log):
    trainer = make_trainer([147, 168])
    for line in thesis_log.itertuples():
        assert trainer.count_prototypes(line.pattern - 1, line.fold - 1).tolist() == [
            line.neurons_a,
            line.neurons_b,
        ]


def test_fold_sizes_and_patterns_match_thesis():
    assert make_trainer([147, 168]).row_counts.tolist() == THESIS_ROW_COUNTS.tolist()
    patterns = [compute_prototype_counts(number, np.array([147, 168])).tolist() for number in range(1, 6)]
    assert patterns == [[2, 2], [4, 4], [6, 6], [7, 8], [9, 10]]


def test_prototype_count_is_capped_at_one_third_of_class_training_rows():
    assert make_trainer([16, 8, 1]).count_prototypes(19, 0).tolist() == [4, 2, 1]
    assert make_trainer([147, 168]).count_prototypes(19, 0).tolist() == [35, 40]


def test_mean_and_stddev_cover_all_folds_and_spreads_exclude_unvalidated_class():
    row_counts = np.array([[5, 5, 0]] * 4 + [[0, 0, 2]])
    error_counts = np.array([[1, 2, 0], [1, 0, 0], [0, 0, 0], [2, 2, 0], [0, 0, 2]])
    assert NetworkErrors.from_error_counts(error_counts, row_counts, 0) == pytest.approx(
        (30, 700 / 32, 20, 40 - 200 / 15, 20, (1000 / 3) ** 0.5)
    )


def test_std_dev_tie_is_broken_by_validation_error_then_order():
    assert (
        select_by_std_dev(
            [
                make_network_errors(5, stddev=0.3),
                make_network_errors(4, stddev=0.1 + 0.2),
                make_network_errors(4, stddev=0.3),
            ]
        )
        == 1
    )


def test_joint_error_selection_minimizes_sum_then_prototype_count():
    assert (
        select_by_joint_error(
            [make_network_errors(1, 9, 9), make_network_errors(5, 5, 5), make_network_errors(9, 1, 9)],
            [2, 9, 2],
        )
        == 1
    )
    assert (
        select_by_joint_error(
            [make_network_errors(1, 2, 3), make_network_errors(3, 2, 1), make_network_errors(2, 2, 2)],
            [6, 4, 4],
        )
        == 1
    )


def test_mean_error_selection_minimizes_mean_over_folds():
    patterns = [
        [make_network_errors(0), make_network_errors(9)],
        [make_network_errors(4, 50), make_network_errors(4)],
        [make_network_errors(3), make_network_errors(5)],
    ]
    assert select_by_mean_error(patterns, [2, 4, 6]) == 1


@pytest.mark.parametrize(("error_count", "row_count"), [(0, 10), (3, 66), (1, 1), (500, 1000)])
def test_wilson_interval_matches_scipy(error_count, row_count):
    assert compute_wilson_interval(error_count, row_count) == pytest.approx(
        tuple(binomtest(error_count, row_count).proportion_ci(method="wilson"))
    )
