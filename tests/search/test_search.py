import gc
import os
import subprocess
import sys
import tracemalloc
import weakref
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from tests import reference
from tests.edge_case_tables import COLUMN_GENERATORS, MIXED_COLUMN_KINDS, generate_split_table
from tests.search.neighbors import find_neighbors
from voisin import KNNClassifier, read_table
from voisin.encoding.rows import ABSENT, EncodedRows
from voisin.jit.numba_internals import get_target_features
from voisin.search import adaptive
from voisin.search.cost_model import _BYTE_SCAN_COLUMN_COUNTS
from voisin.search.filtering.batches import FilteredIndex
from voisin.search.filtering.simd import HAS_VNNI, REGISTER_BYTES
from voisin.search.metrics import get_metric
from voisin.search.scan.index import ByteScanIndex, ScanIndex
from voisin.search.space import SearchSpace
from voisin.search.tree.index import TreeIndex

METRICS = ["manhattan", "euclidean"]
INDEX_TYPES_BY_METRIC = {
    "manhattan": [TreeIndex, ScanIndex],
    "euclidean": [TreeIndex, ScanIndex, ByteScanIndex],
}
INDEX_METRIC_PAIRS = [
    (index_type, metric) for metric in METRICS for index_type in INDEX_TYPES_BY_METRIC[metric]
]
ONE_METRIC_PER_INDEX = [(TreeIndex, "manhattan"), (ScanIndex, "manhattan"), (ByteScanIndex, "euclidean")]
COLUMN_KINDS_BY_SCENARIO = {
    "single numeric column": ["normal"],
    "mixed": MIXED_COLUMN_KINDS,
    "all column kinds": list(COLUMN_GENERATORS),
    "duplicates": ["two levels", "small integers", "two levels"],
    "many ties": ["many levels", "constant"],
    "nominal": ["five levels"] * 19,
    "heavy tails": ["heavy tail"] * 11,
    "sparse": ["sparse"] * 40,
    "offsets": ["huge offset", "huge offset", "sentinel"],
    "wide": ["normal"] * 70,
    "wide and mixed": MIXED_COLUMN_KINDS * 12,
}


@contextmanager
def force_index(index_type):
    """Route every query to `index_type`, and assert that it applies and that no other index runs."""
    used_index_types = set()
    original_search = FilteredIndex.find_nearest_within_budget

    def plan_single_index(cost_model, k, query_count):
        if index_type is ByteScanIndex:
            assert cost_model.byte_scan < np.inf, "ByteScanIndex does not support this metric or column count"
        return [(index_type, np.inf)]

    def record_search(index, *arguments):
        used_index_types.add(type(index))
        return original_search(index, *arguments)

    with (
        patch.object(adaptive, "_plan_indexes", plan_single_index),
        patch.object(adaptive, "_MAX_EXHAUSTIVE_QUERY_COUNT", 0),
        patch.object(FilteredIndex, "find_nearest_within_budget", record_search),
    ):
        yield
    assert used_index_types == {index_type}


def pad_numeric_columns(index_type, X_train, X_test):
    """Return both frames with at least the numeric column count that `index_type` requires.

    The padding repeats the numeric columns, or is constant if there are none, so it preserves duplicate rows.
    """
    source_names = list(X_train.select_dtypes(float).dropna(axis=1, how="all"))
    padding_count = _BYTE_SCAN_COLUMN_COUNTS.start - len(source_names)
    if index_type is not ByteScanIndex or padding_count <= 0:
        return X_train, X_test

    def pad_frame(X):
        sources = [X[name] for name in source_names] or [pd.Series(0.1, X.index)]
        padding = {f"padding {index}": sources[index % len(sources)] for index in range(padding_count)}
        return pd.concat([X, pd.DataFrame(padding)], axis=1)

    return pad_frame(X_train), pad_frame(X_test)


def assert_matches_reference(
    index_type, X_train, y_train, X_test, k, metric, *, vote="uniform", scale=True, feature_weights=None
):
    X_train, X_test = pad_numeric_columns(index_type, X_train, X_test)
    distance_matrix = reference.compute_distances(
        X_train, X_test, metric, scale=scale, weights=feature_weights
    )
    expected_classes, expected_probabilities = reference.predict_classes(
        distance_matrix, y_train, k, weight_by_distance=vote == "distance"
    )
    model = KNNClassifier(k, metric=metric, weights=vote, feature_weights=feature_weights, scale=scale)
    with force_index(index_type):
        model.fit(X_train, y_train)
        distances, indices = model.kneighbors(X_test)
        assert_array_equal(indices, reference.find_nearest_indices(distance_matrix, k))
        assert_allclose(distances, np.take_along_axis(distance_matrix, indices, axis=1), rtol=1e-11)
        assert_array_equal(model.predict(X_test), expected_classes)
        assert_allclose(model.predict_proba(X_test), expected_probabilities, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize(("index_type", "metric"), INDEX_METRIC_PAIRS)
@pytest.mark.parametrize("scenario", COLUMN_KINDS_BY_SCENARIO)
def test_search_matches_reference(scenario, index_type, metric):
    X_train, y_train, X_test = generate_split_table(COLUMN_KINDS_BY_SCENARIO[scenario], 2500)
    assert_matches_reference(index_type, X_train, y_train, X_test, 5, metric)


@given(
    column_kinds=st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, max_size=12),
    row_count=st.sampled_from([1, 2, 9, 63, 64, 65, 300, 1100]),
    k=st.sampled_from([1, 2, 5, 8, 9, 40, 300]),
    metric=st.sampled_from(METRICS),
    vote=st.sampled_from(["uniform", "distance"]),
    is_weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_search_matches_reference_on_random_column_kinds(
    column_kinds, row_count, k, metric, vote, is_weighted, seed
):
    X_train, y_train, X_test = generate_split_table(column_kinds, row_count, sample_row_count=12, seed=seed)
    weights = np.random.default_rng(seed).choice([0, 1e-3, 0.3, 1, 7], len(column_kinds) - 1)
    feature_weights = dict(zip(X_train.columns[1:], weights, strict=True)) if is_weighted else None
    k = min(k, row_count)
    for index_type in INDEX_TYPES_BY_METRIC[metric]:
        assert_matches_reference(
            index_type, X_train, y_train, X_test, k, metric, vote=vote, feature_weights=feature_weights
        )


@pytest.mark.parametrize(("index_type", "metric"), INDEX_METRIC_PAIRS)
def test_search_matches_reference_for_out_of_range_queries(index_type, metric):
    X_train, y_train, X_test = generate_split_table(["normal", "tenths", "sentinel", "five levels"], 1500)
    X_test.iloc[::2, 0] *= 10.0 ** np.arange(len(X_test))[::2].clip(max=6)
    assert_matches_reference(index_type, X_train, y_train, X_test, 4, metric, scale=False)
    assert_matches_reference(index_type, X_train, y_train, X_test, 4, metric)


@pytest.mark.parametrize(("index_type", "metric"), INDEX_METRIC_PAIRS)
def test_search_matches_reference_when_sums_could_overflow_int32(index_type, metric):
    column_count = _BYTE_SCAN_COLUMN_COUNTS[-1] if index_type is ByteScanIndex else 70_000
    X = np.random.default_rng(0).choice([-1.0, 1.0], size=(90, column_count))
    X[::3] *= 3
    terms = np.abs(X[80:, None] - X[None, :80]) ** (1 if metric == "manhattan" else 2)
    with force_index(index_type):
        model = KNNClassifier(3, metric=metric, scale=False).fit(X[:80], np.zeros(80))
        _, indices = model.kneighbors(X[80:])
    assert_array_equal(indices, reference.find_nearest_indices(terms.sum(axis=2), 3))


QUANTIZATION_EDGE_CASES = {
    "heavy tails": lambda rng, shape: rng.lognormal(sigma=3, size=shape),
    "random signs": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "two distant clusters": lambda rng, shape: (
        rng.normal(size=shape) + 1e7 * rng.integers(2, size=(shape[0], 1))
    ),
    "extreme row norms": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-40, 40, (shape[0], 1))
    ),
    "shifted queries": lambda rng, shape: (
        rng.normal(size=shape) + 1e4 * (np.arange(shape[0]) >= 4500)[:, None]
    ),
    "collinear rows": lambda rng, shape: np.ones(shape) * rng.normal(size=(shape[0], 1)),
}


@pytest.mark.parametrize(("index_type", "metric"), INDEX_METRIC_PAIRS)
@pytest.mark.parametrize("scenario", QUANTIZATION_EDGE_CASES)
def test_search_matches_reference_with_large_quantization_error(scenario, index_type, metric):
    X = QUANTIZATION_EDGE_CASES[scenario](np.random.default_rng(0), (4521, 133))
    distance_matrix = cdist(X[4500:], X[:4500], "cityblock" if metric == "manhattan" else metric)
    with force_index(index_type):
        model = KNNClassifier(6, metric=metric, scale=False).fit(X[:4500], np.zeros(4500))
        _, indices = model.kneighbors(X[4500:])
    assert_array_equal(indices, reference.find_nearest_indices(distance_matrix, 6))


@pytest.mark.parametrize(("index_type", "metric"), INDEX_METRIC_PAIRS)
@pytest.mark.parametrize("scenario", ["normal", *QUANTIZATION_EDGE_CASES])
def test_search_matches_reference_for_queries_with_absent_columns(scenario, index_type, metric):
    rng = np.random.default_rng(0)
    draw_numbers = QUANTIZATION_EDGE_CASES.get(scenario, lambda rng, shape: rng.normal(size=shape))
    numbers = draw_numbers(rng, (4521, 51))
    codes = rng.integers(3, size=(4521, 3)).astype(np.int32)
    weights = rng.choice([0, 0.3, 1, 7], 54)
    absent_mask = rng.random((21, 54)) < np.linspace(0, 1, 21)[:, None] ** 2
    differences = np.concatenate(
        [abs(numbers[4500:, None] - numbers[:4500]), codes[4500:, None] != codes[:4500]], axis=2
    )
    power = 1 if metric == "manhattan" else 2
    distance_matrix = np.einsum("qrc,qc->qr", differences**power, weights * ~absent_mask) ** (1 / power)
    rows = EncodedRows(numbers[:4500], codes[:4500])
    queries = EncodedRows(
        np.where(absent_mask[:, :51], np.nan, numbers[4500:]),
        np.where(absent_mask[:, 51:], ABSENT, codes[4500:]),
        is_partial=True,
    )
    with force_index(index_type):
        index = adaptive.create_index(SearchSpace(rows, get_metric(metric), np.ones(51), weights))
        _, indices = find_neighbors(index, queries, 6)
    assert_array_equal(indices, reference.find_nearest_indices(distance_matrix, 6))


@pytest.mark.parametrize(("index_type", "metric"), ONE_METRIC_PER_INDEX)
def test_search_matches_reference_when_mismatch_count_overflows_uint8(index_type, metric):
    X_train, y_train, X_test = generate_split_table(["five levels"] * 2100, 70, sample_row_count=5)
    assert_matches_reference(index_type, X_train, y_train, X_test, 3, metric)


@pytest.mark.parametrize(("cpu_name", "cpu_features"), [("generic", ""), ("haswell", "+avx2,+fma,+bmi2")])
def test_reference_tests_pass_on_other_cpu_targets(cpu_name, cpu_features):
    if cpu_features and "avx2" not in get_target_features():
        pytest.skip("the host CPU lacks AVX2")
    if cpu_features and REGISTER_BYTES == 32 and not HAS_VNNI:
        pytest.skip("the host CPU already uses this instruction set")
    environment = os.environ | {"NUMBA_CPU_NAME": cpu_name}
    if cpu_features:
        environment["NUMBA_CPU_FEATURES"] = cpu_features
    pytest_arguments = ["-q", "-p", "no:cacheprovider", __file__, "-k", "matches_reference"]
    command = [sys.executable, "-m", "pytest", *pytest_arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:]


@pytest.mark.parametrize("scenario", ["mixed", "duplicates", "all column kinds"])
def test_predict_proba_is_invariant_to_input_order_and_thread_count(scenario):
    X_train, y_train, X_test = generate_split_table(
        COLUMN_KINDS_BY_SCENARIO[scenario], 3000, sample_row_count=3000
    )
    expected = KNNClassifier(n_jobs=1).fit(X_train, y_train).predict_proba(X_test)
    rng = np.random.default_rng(1)
    row_order = rng.permutation(len(X_train))
    column_order = rng.permutation(X_train.columns)
    model = KNNClassifier(n_jobs=3).fit(X_train.iloc[row_order][column_order], y_train[row_order])
    assert_array_equal(model.predict_proba(X_test[::-1])[::-1], expected)
    assert_array_equal(model.predict_proba(X_test[7:8]), expected[7:8])


@pytest.mark.parametrize(("index_type", "metric"), ONE_METRIC_PER_INDEX)
def test_vote_is_split_among_thousands_of_tied_distinct_rows(index_type, metric):
    X_train = pd.DataFrame({"code": [f"c{index}" for index in range(30_000)]})
    X_test = pd.DataFrame({"code": ["new", "c0"]})
    X_train, X_test = pad_numeric_columns(index_type, X_train, X_test)
    with force_index(index_type):
        model = KNNClassifier(metric=metric).fit(X_train, np.arange(30_000) % 3 == 0)
        probabilities = model.predict_proba(X_test)
    assert_allclose(probabilities[:, 1], [1 / 3, (1 + 4 * 9999 / 29_999) / 5])


def test_predict_does_not_allocate_full_distance_matrix():
    X = np.random.default_rng(0).normal(size=(1_000_000, 2))
    model = KNNClassifier(n_jobs=2).fit(X[:500], X[:500, 0] > 0)
    model.predict(X[:1])
    tracemalloc.start()
    predictions = model.predict(X)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.mean(predictions == (X[:, 0] > 0)) > 0.95
    # Less than half a byte per pair of a training row and a query.
    assert peak_bytes < 500 * len(X) / 2


def test_predict_releases_input_without_garbage_collection():
    model = KNNClassifier(1).fit([[0.0], [1.0]], [0, 1])
    X_test = np.zeros((10, 1))
    model.predict(X_test.copy())
    gc.collect()
    weak_reference = weakref.ref(X_test)
    gc.disable()
    try:
        model.predict(X_test)
        del X_test
        assert weak_reference() is None
    finally:
        gc.enable()


def test_euclidean_search_is_exact_with_large_coordinate_offset():
    X = 4_000_000 + np.array([[0.0, 0], [1, 0], [0, 2], [3, 3]])
    model = KNNClassifier(1, metric="euclidean", scale=False).fit(X, list("abcd"))
    assert model.predict(X + 0.3).tolist() == list("abcd")


@pytest.mark.parametrize(("index_type", "metric"), INDEX_METRIC_PAIRS)
def test_differences_of_wide_rows_are_clipped_before_they_overflow(index_type, metric):
    X = np.random.default_rng(0).normal(size=(44, 64))
    X[40:, 3] = 1e200
    codes = np.empty((44, 0), np.int32)
    space = SearchSpace(EncodedRows(X[:40], codes[:40]), get_metric(metric), *np.ones((2, 64)))
    with force_index(index_type):
        distances, _ = find_neighbors(adaptive.create_index(space), EncodedRows(X[40:], codes[40:]), 3)
    assert_allclose(distances, 1e150 / (64 if metric == "manhattan" else 8))


def test_constant_column_adds_zero_term_to_mean_distance():
    model = KNNClassifier(1).fit([[0.1, 0], [0.1, 2]] * 3, list("ababab"))
    distances, indices = model.kneighbors([[0.2, 1.5]])
    assert distances.tolist() == [[0.25]]
    assert indices.tolist() == [[1]]


@pytest.mark.parametrize("row_order", [[0, 1, 2, 3], [2, 1, 0, 3], [3, 0, 2, 1]])
def test_missing_value_has_zero_distance_to_column_mean(row_order):
    X = np.array([[0.1], [0.2], [0.3], [np.nan]])[row_order]
    distances, _ = KNNClassifier(2).fit(X, [0, 1, 0, 1]).kneighbors([[0.2]])
    assert distances.tolist() == [[0, 0]]


def test_pendigits_accuracy_matches_published_value(outside_data):
    table = read_table(outside_data / "large" / "pendigits.arff.gz")
    model = KNNClassifier(1, metric="euclidean", scale=False).fit(table.X[:7494], table.y[:7494])
    assert round(100 * model.score(table.X[7494:], table.y[7494:]), 2) == 97.74
