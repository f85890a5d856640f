"""Unsupervised k-nearest and radius queries, for every metric and for dense and sparse input."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.datasets import dump_svmlight_file, make_blobs
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests import reference
from tests.assertions import raises_input_error
from voisin import KNNClassifier, KNNImputer, LVQClassifier, NearestNeighbors, evaluate, load

METRICS = ["manhattan", "euclidean", "chebyshev", "cosine"]
pytestmark = pytest.mark.filterwarnings("ignore::voisin.Notice")


def generate_mixed_frame(row_count, seed, metric):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=row_count), "b": rng.integers(-2, 3, row_count) * 1.0})
    frame["c"] = rng.lognormal(size=row_count).round(1)
    if metric == "cosine":
        frame.iloc[:3] = 0.0
        return frame
    frame["d"] = rng.choice(np.array(["x", "y", "z", None]), row_count)
    frame.loc[rng.random(row_count) < 0.1, "a"] = np.nan
    return pd.concat([frame, frame[:20]], ignore_index=True)


def generate_wide_array(row_count, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-1, 4, (row_count, 1000)) * (
        rng.random((row_count, 1000)) < 5 / np.arange(10, 1010)
    )
    values[0] = 0
    values[2] = values[1]
    return values * 1.0


def assert_equals_reference(model, X_test, expected):
    distances, indices = model.kneighbors(X_test, 7)
    assert_array_equal(indices, reference.find_nearest_indices(expected, 7))
    assert_allclose(distances, np.take_along_axis(expected, indices, axis=1), atol=1e-11)
    radius = float(np.sort(expected[5])[12])
    for distances, indices, expected_distances in zip(
        *model.radius_neighbors(X_test, radius), expected, strict=True
    ):
        assert_array_equal(
            indices, np.flatnonzero(expected_distances <= radius * (1 + reference.TIE_TOLERANCE))
        )
        assert_allclose(distances, expected_distances[indices], atol=1e-11)


@parametrize_with_checks([NearestNeighbors(), KNNImputer()])
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("row_count", "query_count"), [(60, 30), (6000, 150)])
def test_dense_neighbors_match_reference(metric, row_count, query_count):
    X_train = generate_mixed_frame(row_count, 0, metric)
    X_test = generate_mixed_frame(query_count, 1, metric)
    model = NearestNeighbors(metric=metric).fit(X_train)
    assert_equals_reference(model, X_test, reference.compute_distances(X_train, X_test, metric))
    reversed_model = NearestNeighbors(metric=metric).fit(X_train.iloc[::-1, ::-1])
    assert_allclose(reversed_model.kneighbors(X_test)[0], model.kneighbors(X_test)[0], atol=1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [True, False])
def test_sparse_neighbors_match_reference(metric, scale):
    X_train = generate_wide_array(80, 0)
    X_test = generate_wide_array(20, 1)
    expected = reference.compute_distances(pd.DataFrame(X_train), pd.DataFrame(X_test), metric, scale=scale)
    model = NearestNeighbors(metric=metric, scale=scale).fit(sparse.csr_matrix(X_train))
    assert_equals_reference(model, sparse.coo_array(X_test), expected)
    assert_equals_reference(pickle.loads(pickle.dumps(model)), X_test, expected)


@pytest.mark.parametrize("metric", METRICS)
def test_sparse_classifier_matches_dense_and_is_saved_sparse(metric, tmp_path):
    X_train = generate_wide_array(400, 0)
    X_test = generate_wide_array(30, 1)
    y = np.arange(400) % 3
    dense_model = KNNClassifier(metric=metric).fit(X_train, y)
    KNNClassifier(metric=metric).fit(sparse.csr_array(X_train), y).save(tmp_path / "m.voisin")
    model = load(tmp_path / "m.voisin")
    assert (tmp_path / "m.voisin").stat().st_size < X_train.nbytes / 4
    assert_allclose(model.predict_proba(sparse.csr_array(X_test)), dense_model.predict_proba(X_test))
    assert_array_equal(model.predict(None), dense_model.predict(None))
    explanation = model.explain(sparse.csr_array(X_test[3:5])).to_pandas()
    assert_allclose(explanation.filter(like="share(").sum(axis=1), explanation["distance"], atol=1e-12)


@pytest.mark.parametrize("model", [KNNClassifier(), KNNClassifier("auto"), LVQClassifier()])
def test_evaluate_accuracy_is_equal_for_sparse_and_dense_input(model):
    X = generate_wide_array(60, 0)
    y = np.arange(60) % 2
    expected = evaluate(model, X, y, folds=2).accuracy
    assert evaluate(model, sparse.csr_array(X), y, folds=2).accuracy == expected


def test_sparse_input_is_not_densified():
    X = sparse.random_array((3000, 30_000), density=0.001, format="csr", random_state=0)
    KNNClassifier(metric="cosine").fit(X[:50], np.arange(50) % 2).predict(X[:50])
    tracemalloc.start()
    KNNClassifier(metric="cosine").fit(X, np.arange(3000) % 2).predict(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 3000 * 30_000


def test_commands_preserve_sparsity_of_libsvm_file(run_command, tmp_path):
    X_train = generate_wide_array(200, 0)
    X_train[1, -1] = 1
    X_test = generate_wide_array(20, 1)[1:]
    y = np.arange(200) % 3
    training_path = str(tmp_path / "a.svm")
    sample_path = str(tmp_path / "b.svm")
    model_path = str(tmp_path / "m.voisin")
    dump_svmlight_file(X_train, y, training_path, zero_based=False)
    dump_svmlight_file(X_test, y[:19], sample_path, zero_based=False)
    run_command("fit", "knn", "--training", training_path, "--model", model_path, "--metric", "cosine")
    lines = run_command("predict", "--model", model_path, "--sample", sample_path).stdout.splitlines()[1:]
    expected = KNNClassifier(metric="cosine").fit(X_train, y).predict(X_test)
    assert [int(line.split("\t")[-1]) for line in lines] == expected.tolist()
    assert load(model_path).model_.encoder.has_sparse_output
    run_command("explain", "--model", model_path, "--sample", sample_path, "--row", 2)
    run_command("inspect", model_path)


def test_neighbor_graphs_match_sklearn():
    X = np.random.default_rng(0).normal(size=(200, 4))
    model = NearestNeighbors(metric="l2", scale=False).fit(X)
    sklearn_model = neighbors.NearestNeighbors().fit(X)
    # Voisin's distance is a mean over the four columns, which halves the Euclidean one.
    for X_test in (None, X[:50] + 0.1):
        assert (model.kneighbors_graph(X_test) != sklearn_model.kneighbors_graph(X_test)).nnz == 0
        graph = model.radius_neighbors_graph(X_test, 0.5, "distance", sort_results=True)
        expected = sklearn_model.radius_neighbors_graph(X_test, 1.0, "distance", sort_results=True)
        assert_array_equal(graph.indices, expected.indices)
        assert_allclose(2 * graph.data, expected.data)
    assert_allclose(
        2 * model.transform(X).toarray(), neighbors.KNeighborsTransformer().fit_transform(X).toarray()
    )
    classifier = KNNClassifier(metric="euclidean", scale=False).fit(X, X[:, 0] > 0)
    assert (classifier.kneighbors_graph() != sklearn_model.kneighbors_graph()).nnz == 0


def test_neighbor_graph_is_valid_input_for_other_estimators():
    X, y = make_blobs(120, centers=[[0, 0], [9, 9]], random_state=0)
    graph = NearestNeighbors(radius=0.3).fit(X).radius_neighbors_graph(X, mode="distance", sort_results=True)
    clusters = DBSCAN(0.3, metric="precomputed").fit_predict(graph)
    assert len(set(zip(clusters, y, strict=True))) == len(set(clusters)) == 2
    tsne = TSNE(perplexity=5, metric="precomputed", init="random", max_iter=250, random_state=0)
    for embedding in (tsne, Isomap(n_neighbors=70, metric="precomputed")):
        X_embedded = make_pipeline(NearestNeighbors(70), embedding).fit_transform(X)
        assert evaluate(KNNClassifier(), X_embedded, y).accuracy > 0.9
    minority_mask = (y == 0) & (np.arange(120) < 40)
    assert np.mean(SMOTE(k_neighbors=NearestNeighbors(4)).fit_resample(X, minority_mask)[1]) == 0.5


def test_radius_neighbors_rejects_too_many_pairs():
    model = NearestNeighbors().fit(np.random.default_rng(0).normal(size=(40_000, 2)))
    with raises_input_error("too_many_neighbor_pairs"):
        model.radius_neighbors(radius=100)


@pytest.mark.parametrize(
    ("options", "code", "fields"),
    [
        ({"metric": "cosine"}, "cosine_with_nominal_columns", {"column_names": ["d"]}),
        (
            {"metric": "chebyshev", "tune": True},
            "unsupported_metric",
            {"parameter": "tune", "metric": "chebyshev"},
        ),
        ({"metric": "cosine", "scale": "robust"}, "cosine_with_scaling", {"scale": "robust"}),
    ],
)
def test_fit_rejects_unsupported_metric_combination(options, code, fields):
    with raises_input_error(code, **fields):
        KNNClassifier(**options).fit(generate_mixed_frame(40, 0, "manhattan"), np.arange(60) % 2)


def test_tuning_is_equal_for_sparse_and_dense_input_with_outliers():
    X = generate_wide_array(80, 0)
    y = np.arange(80) % 2
    X[3, :2] = 1e9
    models = [KNNClassifier(tune=True).fit(X_train, y) for X_train in (X, sparse.csr_array(X))]
    assert_array_equal(*(model.predict_proba(X) for model in models))


@pytest.mark.parametrize("unlabeled_index", [0, 3, 5])
def test_kneighbors_graph_has_one_column_per_input_row(unlabeled_index, tmp_path):
    X = np.arange(6.0)[:, None]
    y = [None if index == unlabeled_index else "a" for index in range(6)]
    KNNClassifier(2).fit(X, y).save(tmp_path / "m.voisin")
    model = load(tmp_path / "m.voisin")
    graph = model.kneighbors_graph(X).toarray()
    assert graph.shape == (6, 6)
    assert np.flatnonzero(~graph.any(axis=0)).tolist() == [unlabeled_index]
    with raises_input_error("training_rows_dropped", row_count=1):
        model.kneighbors()
