"""The tree on principal axes returns the same neighbors and distances as every other index."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests import reference
from tests.edge_case_tables import generate_split_table
from tests.search.neighbors import find_neighbors
from tests.search.test_search import COLUMN_KINDS_BY_SCENARIO, QUANTIZATION_EDGE_CASES
from voisin import KNNClassifier, NearestNeighbors
from voisin.search import adaptive
from voisin.search.exhaustive import ExhaustiveIndex
from voisin.search.tree.index import TreeIndex
from voisin.search.tree.rotation import RotatedTreeIndex


@contextmanager
def force_rotation():
    """Search the rotated tree first, and the plain tree for the queries that it abandons."""
    index_plan = [(RotatedTreeIndex, np.inf), (TreeIndex, np.inf)]
    with (
        patch.object(adaptive, "_plan_indexes", lambda *_: index_plan),
        patch.object(adaptive, "_MAX_EXHAUSTIVE_QUERY_COUNT", 0),
    ):
        yield


def generate_factor_rows(row_count, factor_count):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(row_count, factor_count))
    return factors @ rng.normal(size=(factor_count, 32)) + rng.normal(size=(row_count, 32))


@pytest.mark.parametrize("k", [1, 40])
@pytest.mark.parametrize("scenario", ["all column kinds", "duplicates", "heavy tails", "sparse", "offsets"])
def test_rotated_tree_matches_reference(scenario, k):
    X_train, y_train, X_test = generate_split_table(COLUMN_KINDS_BY_SCENARIO[scenario], 1200)
    distance_matrix = reference.compute_distances(X_train, X_test, "euclidean")
    _, expected = reference.predict_classes(distance_matrix, y_train, k)
    with force_rotation():
        model = KNNClassifier(k, metric="euclidean").fit(X_train, y_train)
        assert_array_equal(model.kneighbors(X_test)[1], reference.find_nearest_indices(distance_matrix, k))
        assert model.predict_proba(X_test) == pytest.approx(expected)


@pytest.mark.parametrize("scenario", QUANTIZATION_EDGE_CASES)
def test_rotated_tree_matches_exhaustive_search_bitwise_with_groups(scenario):
    X = QUANTIZATION_EDGE_CASES[scenario](np.random.default_rng(0), (4600, 21))
    groups = np.arange(4600, dtype=np.int32) % 7
    estimator = KNNClassifier(metric="euclidean", scale=False)
    estimator.fit(X[:4500], np.zeros(4500), groups=groups[:4500])
    space = estimator.model_.index.space
    queries = estimator._encode_rows(X[4400:])
    with force_rotation():
        actual = find_neighbors(adaptive.AdaptiveIndex(space), queries, 6, groups[4400:])
    assert_array_equal(actual, find_neighbors(ExhaustiveIndex(space), queries, 6, groups[4400:]))


def test_rotated_tree_finds_rows_at_exactly_the_radius():
    X = np.random.default_rng(0).integers(3, size=(3000, 16)).astype(float)
    with force_rotation():
        graph = NearestNeighbors(metric="euclidean", scale=False).fit(X).radius_neighbors_graph(X[:50], 0.75)
    assert_array_equal(graph.toarray(), ((X[:50, None] - X) ** 2).sum(axis=2) <= 9)


@pytest.mark.parametrize(("factor_count", "is_rotated"), [(6, True), (0, False)])
def test_long_job_is_rotated_only_if_columns_are_correlated(factor_count, is_rotated):
    X = generate_factor_rows(70_000, factor_count)
    estimator = KNNClassifier(metric="euclidean").fit(X, np.zeros(len(X)))
    index = estimator.model_.index
    cost_model = adaptive.CostModel.from_space(index.space, len(X))
    index._query_count = 5000
    [(index_type, _), *_] = index._plan_search(cost_model, estimator._encode_rows(X[:5000]), 5)
    assert (index_type is RotatedTreeIndex) == is_rotated
