from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from tests.assertions import raises_input_error
from voisin import KNNClassifier, evaluate, rank
from voisin.base.threads import Threads
from voisin.tables.schema import Column, Schema
from voisin.tables.table import Table
from voisin.workflows import ranking, subset_scoring
from voisin.workflows.ranking import rank_subsets


def make_table(X, y, column_names=None, groups=None):
    column_names = column_names or [f"c{index}" for index in range(X.shape[1])]
    schema = Schema(tuple(Column(name, "numeric") for name in column_names))
    level_codes = np.empty((len(X), 0), np.int32)
    return Table(schema, X, level_codes, (), y.astype(np.int32), ("a", "b"), groups=groups)


def generate_data(row_count, column_count, informative_indices):
    X = np.random.default_rng(0).normal(size=(row_count, column_count))
    y = np.arange(row_count) % 3 == 0
    X[:, informative_indices] += 1.5 * y[:, None]
    return X, y


def compute_reference_score(X, y):
    """Return the leave-one-out balanced accuracy of 5-NN with balanced class weights."""
    X_scaled = X / X.std(axis=0)
    distances = np.abs(X_scaled[:, None] - X_scaled).sum(axis=2)
    np.fill_diagonal(distances, np.inf)
    positive_votes = y[distances.argsort(axis=1)[:, :5]].sum(axis=1)
    y_pred = positive_votes / y.sum() > (5 - positive_votes) / (~y).sum()
    return (y_pred[y].mean() + (~y_pred[~y]).mean()) / 2


@pytest.mark.parametrize("min_joint_subsets", [1, 500])
def test_scores_and_ranks_match_reference(monkeypatch, min_joint_subsets):
    monkeypatch.setattr(subset_scoring, "_MIN_JOINT_SUBSETS", min_joint_subsets)
    X, y = generate_data(70, 5, [1, 3])
    subsets = rank_subsets(make_table(X, y), 2, 99, 0, Threads(2)).subsets
    expected_scores = {
        (first_index + 1, second_index + 1): compute_reference_score(X[:, [first_index, second_index]], y)
        for first_index, second_index in combinations(range(5), 2)
    }
    assert {subset.numbers: subset.score for subset in subsets} == pytest.approx(expected_scores)

    sorted_scores = np.sort(list(expected_scores.values()))[::-1]
    assert [subset.rank for subset in subsets] == pytest.approx(100 * sorted_scores / sorted_scores[0])


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(("row_count", "group_size"), [(9, None), (150, None), (150, 10)])
def test_joint_search_equals_search_per_subset(monkeypatch, size, row_count, group_size):
    rng = np.random.default_rng(size)
    X = pd.DataFrame(rng.normal(size=(row_count, 4)).round(1), columns=[*"abcd"])
    X = X.assign(b=rng.choice([*"xyz"], row_count), e=rng.integers(2, size=row_count), f=1.0, g=1e9 + X.a)
    X = X.mask(rng.random(X.shape) < 0.1)
    y = np.arange(row_count) % 5 % 3
    groups = group_size and np.arange(row_count) // group_size
    expected = rank(X, y, size=size, subsets=99, groups=groups)["subsets"]
    monkeypatch.setattr(subset_scoring, "_MIN_JOINT_SUBSETS", 1)
    assert rank(X, y, size=size, subsets=99, groups=groups)["subsets"] == expected


def test_ties_are_ordered_by_column_name():
    X, y = generate_data(30, 1, [0])
    subsets = rank_subsets(make_table(np.tile(X, 3), y, "cab"), 1, 3, 0, Threads(1)).subsets
    assert [subset.columns for subset in subsets] == [("a",), ("b",), ("c",)]


def test_default_size_is_capped_at_column_count():
    [subset] = rank_subsets(make_table(*generate_data(30, 2, [0])), None, 5, 0, Threads(1)).subsets
    assert subset.numbers == (1, 2)
    assert subset.rank == 100


@pytest.mark.parametrize("max_exhaustive_subsets", [20, 100])
def test_beam_search_finds_informative_columns(monkeypatch, max_exhaustive_subsets):
    monkeypatch.setattr(ranking, "MAX_EXHAUSTIVE_SUBSETS", max_exhaustive_subsets)
    monkeypatch.setattr(ranking, "_BEAM_EVALUATION_BUDGET", 60)
    result = rank_subsets(make_table(*generate_data(400, 12, [2, 5, 11])), 3, 5, 0, Threads(1))
    assert result.search == "beam"
    assert len(result.subsets) == 5
    assert result.subsets[0].numbers == (3, 6, 12)


def test_screening_preserves_best_subsets_and_their_scores(monkeypatch):
    table = make_table(*generate_data(700, 8, [0, 4, 6]))
    unscreened_result = rank_subsets(table, 3, 3, 0, Threads(1))
    monkeypatch.setattr(ranking, "_SCREENING_ROW_BUDGET", 1)
    monkeypatch.setattr(ranking, "_MIN_SCREENING_ROWS", 300)
    monkeypatch.setattr(ranking, "_MIN_RESCORED_SUBSETS", 15)
    screened_result = rank_subsets(table, 3, 3, 0, Threads(1))

    assert unscreened_result.screened_on is None
    assert screened_result.screened_on == 300
    assert screened_result.subsets == unscreened_result.subsets


def test_group_identifier_scores_zero_with_groups():
    groups = np.arange(240, dtype=np.int32) // 6
    X = groups[:, None].astype(float)
    for table_groups, expected_score in ((None, 1), (groups, 0)):
        [subset] = rank_subsets(make_table(X, groups % 2, groups=table_groups), 1, 1, 0, Threads(1)).subsets
        assert subset.score == expected_score


@pytest.mark.parametrize(
    ("row_count", "subset_size", "code", "fields"),
    [
        (6, 3, "too_few_rows_to_rank", {"row_count": 6}),
        (30, 700, "too_many_subsets", {"max_subset_count": 200_000}),
    ],
)
def test_ranking_rejects_too_few_rows_or_too_many_subsets(row_count, subset_size, code, fields):
    with raises_input_error(code, **fields):
        rank_subsets(make_table(*generate_data(row_count, 1530, [0])), subset_size, 5, 0, Threads(1))


@pytest.mark.parametrize("is_grouped", [False, True])
def test_score_with_duplicate_rows_matches_leave_one_out(is_grouped):
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(2500, 3)).astype(float)
    y = (X[:, 0] + rng.normal(0, 3, 2500) > 7).astype(int)
    groups = np.minimum(np.arange(2500), 1500 + np.arange(2500) % 400) if is_grouped else None
    [subset] = rank(X, y, groups=groups, copies="apart")["subsets"]
    model = KNNClassifier(class_weight="balanced")
    expected = evaluate(model, X, y, folds="loo", groups=groups, copies="apart")
    assert subset["score"] == pytest.approx(expected.balanced_accuracy)
