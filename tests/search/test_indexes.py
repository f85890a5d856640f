import pickle
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from tests import reference
from tests.edge_case_tables import COLUMN_GENERATORS, generate_split_table
from tests.search.neighbors import find_neighbors
from voisin import KNNClassifier, KNNRegressor
from voisin.encoding.rows import EncodedRows
from voisin.search.adaptive import AdaptiveIndex
from voisin.search.exhaustive import ExhaustiveIndex
from voisin.search.filtering.batches import FilteredIndex
from voisin.search.filtering.duplicates import DistinctRows
from voisin.search.index import ALL_NEIGHBORS
from voisin.search.metrics import METRICS, get_metric
from voisin.search.scan.index import ByteScanIndex, ScanIndex
from voisin.search.space import SearchSpace
from voisin.search.tree.index import TreeIndex


def count_queries_by_index_type(index, queries):
    """Search for `queries`, and return the number that each index type completed."""
    query_counts = Counter()
    original_search = FilteredIndex.find_nearest_within_budget

    def record_search(self, budget, query_rows, *arguments):
        abandoned_batches = original_search(self, budget, query_rows, *arguments)
        query_counts[type(self)] += len(query_rows) - sum(map(len, abandoned_batches))
        return abandoned_batches

    with mock.patch.object(FilteredIndex, "find_nearest_within_budget", record_search):
        index.find_nearest(queries, 5, lambda neighbors: None)
    return +query_counts or {ExhaustiveIndex: len(queries)}


def encode_numeric_rows(X):
    return EncodedRows(X, np.empty((len(X), 0), np.int32))


def make_euclidean_index(X):
    scales, weights = np.ones((2, X.shape[1]))
    return AdaptiveIndex(SearchSpace(encode_numeric_rows(X), get_metric("euclidean"), scales, weights))


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("metric", METRICS[:2])
@pytest.mark.parametrize("column_kinds", [list(COLUMN_GENERATORS), ["two levels", "small integers"]])
@pytest.mark.parametrize("index_type", [ScanIndex, TreeIndex])
def test_filtered_index_matches_exhaustive_search(index_type, column_kinds, metric, is_grouped):
    X_train, y_train, X_test = generate_split_table(column_kinds, 900)
    estimator = KNNClassifier(metric=metric).fit(X_train, y_train, groups=np.arange(900) % 3)
    space = estimator.model_.index.space
    queries = estimator._encode_rows(X_test)
    groups = np.arange(len(X_test), dtype=np.int32) % 3 if is_grouped else None
    expected_distances, expected_indices = find_neighbors(ExhaustiveIndex(space), queries, 7, groups)
    with mock.patch("voisin.search.adaptive._plan_indexes", return_value=[(index_type, np.inf)]):
        actual_distances, actual_indices = find_neighbors(AdaptiveIndex(space), queries, 7, groups)
    assert_allclose(actual_distances, expected_distances, rtol=1e-14)
    assert_array_equal(actual_indices, expected_indices)


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize(("metric", "divisor"), [("euclidean", 2), ("chebyshev", 1)])
def test_exhaustive_search_in_blocks_matches_reference(metric, divisor, is_grouped):
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(5006, 4)) * 0.1
    groups = np.sort(rng.integers(2, size=5000)).astype(np.int32)
    query_groups = np.arange(6, dtype=np.int32) % 2 if is_grouped else None
    scales, weights = np.ones((2, 4))
    space = SearchSpace(encode_numeric_rows(X[:5000]), get_metric(metric), scales, weights, groups=groups)
    queries = encode_numeric_rows(X[5000:])
    distance_matrix = cdist(X[5000:], X[:5000], metric) / divisor
    if is_grouped:
        distance_matrix[query_groups[:, None] == groups] = 1e9
    batches = []
    with mock.patch("voisin.search.exhaustive._MAX_ELEMENTS_PER_BLOCK", 2000):
        index = ExhaustiveIndex(space)
        _, row_indices = find_neighbors(index, queries, 7, query_groups)
        index.find_nearest(queries, ALL_NEIGHBORS, batches.append, groups=query_groups, radius=0.2, jobs=2)
        index.find_nearest(encode_numeric_rows(X[5000:] + 9), ALL_NEIGHBORS, batches.append, radius=0.2)
    assert_array_equal(row_indices, reference.find_nearest_indices(distance_matrix, 7))
    assert_array_equal(batches[0].row_indices, np.nonzero(distance_matrix <= 0.2 + 1e-12)[1])
    assert_array_equal(batches[1].offsets, np.zeros(7))


@pytest.mark.parametrize(
    ("row_indices", "expected_count"),
    [
        (np.arange(20_000) // 2, 10_000),
        (np.arange(20_000) % 10_000, 10_000),
        (np.minimum(np.arange(20_000), 19_500), 19_501),
        (np.minimum(np.arange(20_000), 19_998), 20_000),
    ],
    ids=["adjacent", "periodic", "one large set", "rare"],
)
def test_large_table_is_deduplicated_unless_duplicates_are_rare(row_indices, expected_count):
    X = np.random.default_rng(0).normal(size=(20_000, 30))[row_indices]
    index = make_euclidean_index(X)
    assert len(DistinctRows(index.space, jobs=2).row_indices) == expected_count
    _, actual = find_neighbors(index, encode_numeric_rows(X[-20:]), 3)
    assert_array_equal(actual, reference.find_nearest_indices(cdist(X[-20:], X), 3))


@pytest.mark.parametrize("jobs", [2, 5])
def test_tree_leaves_do_not_depend_on_thread_count(jobs):
    distinct_rows = DistinctRows(
        make_euclidean_index(np.random.default_rng(0).normal(size=(20_000, 3))).space, 1
    )
    expected, actual = (TreeIndex.from_rows(distinct_rows, job_count) for job_count in (1, jobs))
    assert_array_equal(actual.entries.row_indices, expected.entries.row_indices)
    assert_array_equal(np.sort(actual.tree.threshold), np.sort(expected.tree.threshold))


def test_large_table_is_indexed_only_when_query_count_amortizes_build():
    X = np.random.default_rng(0).integers(0, 3, (300_000, 4))
    estimator = KNNRegressor().fit(X, np.arange(len(X)) % 7, 1 + np.arange(len(X)) % 2)
    index = estimator.model_.index
    queries = estimator._encode_rows(X[:1])
    exhaustive_predictions = estimator.predict(X[:2])
    assert count_queries_by_index_type(index, queries) == {ExhaustiveIndex: 1}
    assert_allclose(estimator.predict(X[:100])[:2], exhaustive_predictions, rtol=1e-12)
    assert count_queries_by_index_type(index, queries) == {ScanIndex: 1}
    unpickled_index = pickle.loads(pickle.dumps(index))
    assert count_queries_by_index_type(unpickled_index, queries) == {ExhaustiveIndex: 1}


@pytest.mark.parametrize(
    ("column_count", "query_offset", "cluster_spacing", "expected_type"),
    [(3, 0, 0, TreeIndex), (16, 30, 0, ScanIndex), (100, 0, 0, ByteScanIndex), (100, 0, 1e4, TreeIndex)],
)
def test_adaptive_index_selects_index_type_from_data(
    column_count, query_offset, cluster_spacing, expected_type
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(23_000, column_count)) + cluster_spacing * rng.integers(5, size=(23_000, 1))
    queries = encode_numeric_rows(X[20_000:] + query_offset)
    query_counts = count_queries_by_index_type(make_euclidean_index(X[:20_000]), queries)
    assert query_counts.total() == 3000
    assert query_counts[expected_type] > 2000


def test_fallback_from_tree_preserves_query_indices_and_groups():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(23_000, 8))
    groups = rng.integers(3, size=23_000).astype(np.int32)
    X[20_001::4] += 1e4
    index = make_euclidean_index(X[:20_000])
    queries = encode_numeric_rows(X[20_000:])
    assert set(count_queries_by_index_type(index, queries)) == {TreeIndex, ScanIndex}
    space = replace(index.space, groups=groups[:20_000])
    _, actual = find_neighbors(AdaptiveIndex(space), queries, 5, groups[20_000:])
    _, expected = find_neighbors(ExhaustiveIndex(space), queries, 5, groups[20_000:])
    assert_array_equal(actual, expected)
