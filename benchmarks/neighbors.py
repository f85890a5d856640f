"""Compare neighbor searches, sparse input, imputation and the label audit with their peers.

The searches cover k-NN graphs, radius queries, and the Chebyshev and cosine metrics.

Usage: python -m benchmarks.neighbors [search | sparse | imputing | imputing-cost | audit]
"""

import resource
import sys
import tracemalloc
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import cKDTree
from sklearn import impute, neighbors
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import cross_val_predict

from benchmarks import accuracy_tables
from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    measure_best_time,
    print_header,
    print_row,
)
from voisin import KNNImputer, NearestNeighbors, audit

LABEL_NOISE_DATASETS = ("spambase", "phoneme", "satimage", "splice", "churn", "hpc")
_CLUSTER_COUNT = 20
_PROBE_QUERY_COUNT = 2000
_MAX_PROBE_SLOWDOWN = 5


def generate_clusters(row_count, column_count, seed=0):
    """Draw rows from `_CLUSTER_COUNT` anisotropic Gaussians, each with a random rotation and center."""
    rng = np.random.default_rng(seed)
    cluster_indices = rng.integers(_CLUSTER_COUNT, size=row_count)
    X = rng.normal(size=(row_count, column_count)) / np.sqrt(1 + np.arange(column_count))
    for cluster_index in range(_CLUSTER_COUNT):
        rotation = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
        center = rng.normal(size=column_count) * 4 / column_count**0.5
        cluster_mask = cluster_indices == cluster_index
        X[cluster_mask] = X[cluster_mask] @ rotation + center
    return X


def fit_and_search(model, X, queries):
    return model.fit(X).kneighbors(queries)


def search_with_voisin(metric, X, queries, k):
    return fit_and_search(NearestNeighbors(k, metric=metric, scale=False), X, queries)


def search_with_sklearn(algorithm, metric, X, queries, k, module=neighbors):
    model = module.NearestNeighbors(n_neighbors=k, metric=metric, algorithm=algorithm, n_jobs=-1)
    return model.fit(X).kneighbors(queries)


def create_intelex_peers(algorithm, metric, k):
    """Return scikit-learn-intelex's search function by name, or an empty dict if it is not installed."""
    try:
        from sklearnex import neighbors as intelex_neighbors
    except ImportError:
        return {}
    return {"intelex": partial(search_with_sklearn, algorithm, metric, k=k, module=intelex_neighbors)}


def search_with_scipy(minkowski_p, X, queries, k):
    return cKDTree(X, balanced_tree=False).query(queries, k, p=minkowski_p, workers=-1)


def search_with_faiss(metric, X, queries, k):
    """Search in float32. `metric` is "cosine" or "chebyshev"."""
    import faiss

    X = X.astype(np.float32)
    queries = queries.astype(np.float32)
    if metric == "chebyshev":
        return faiss.knn(queries, X, k, faiss.METRIC_Linf)
    faiss.normalize_L2(X)
    faiss.normalize_L2(queries)
    return faiss.knn(queries, X, k, faiss.METRIC_INNER_PRODUCT)


def measure_call(function, *arguments):
    """Return the best time and the result of up to three calls, or fewer if they take over 10 seconds."""
    return measure_best_time(partial(function, *arguments), time_budget=10, max_repeats=2)


def compute_neighbor_agreement(voisin_result, peer_result):
    """Return the fraction of queries with the same neighbor set in two `(distances, indices)` results."""
    return np.mean((np.sort(voisin_result[1]) == np.sort(peer_result[1])).all(axis=1))


def compute_count_agreement(voisin_neighbors, peer_neighbors):
    """Return the fraction of queries with the same number of neighbors in both results."""
    pairs = zip(voisin_neighbors, peer_neighbors, strict=True)
    return np.mean([len(voisin_indices) == len(peer_indices) for voisin_indices, peer_indices in pairs])


def compare_searches(
    title, voisin_search, peer_searches, X, queries, compute_agreement=compute_neighbor_agreement
):
    """Print the time of `voisin_search` and of the fastest of `peer_searches`, and their agreement.

    A peer is skipped if a probe run on the first queries takes `_MAX_PROBE_SLOWDOWN` times the fastest probe.
    """
    probe_queries = queries[:_PROBE_QUERY_COUNT]
    # Warm up Voisin. The probe runs warm up the peers.
    voisin_search(X, probe_queries)
    probe_durations = {
        name: measure_best_time(partial(search, X, probe_queries), time_budget=0, max_repeats=1)[0]
        for name, search in peer_searches.items()
    }
    max_probe_seconds = _MAX_PROBE_SLOWDOWN * min(probe_durations.values())
    peer_timings = {
        name: measure_call(search, X, queries)
        for name, search in peer_searches.items()
        if probe_durations[name] < max_probe_seconds
    }
    voisin_seconds, voisin_result = measure_call(voisin_search, X, queries)
    fastest_name = min(peer_timings, key=lambda name: peer_timings[name][0])
    peer_seconds, peer_result = peer_timings[fastest_name]
    print_row(
        title,
        format_duration(voisin_seconds),
        fastest_name,
        format_duration(peer_seconds),
        format_ratio(peer_seconds / voisin_seconds),
        f"{compute_agreement(voisin_result, peer_result):.2%}",
    )


def measure_neighbor_graph(X):
    # In tree order, consecutive queries are close, which avoids most cache misses in the peers' trees.
    X_sorted = X[cKDTree(X, balanced_tree=False).indices]
    # Each row is its own nearest neighbor, in addition to the 15 in the graph.
    k = 16
    compare_searches(
        "15-neighbour graph, a million rows × 10",
        partial(search_with_voisin, "euclidean", k=k),
        {"SciPy": partial(search_with_scipy, 2, k=k), **create_intelex_peers("kd_tree", "euclidean", k)},
        X_sorted,
        X_sorted,
    )


def measure_radius_search(X):
    distances, _ = search_with_scipy(2, X, X[:200], k=16)
    radius = float(np.median(distances[:, -1]))
    # Voisin averages the squared differences over the columns, where the peers sum them.
    model = NearestNeighbors(metric="euclidean", scale=False, radius=radius / X.shape[1] ** 0.5)

    def search_radius_with_voisin(X, queries):
        return model.fit(X).radius_neighbors(queries)[1]

    def search_radius_with_scipy(X, queries):
        return cKDTree(X, balanced_tree=False).query_ball_point(queries, radius, workers=-1)

    def search_radius_with_sklearn(X, queries):
        return neighbors.NearestNeighbors(n_jobs=-1).fit(X).radius_neighbors(queries, radius)[1]

    compare_searches(
        "Radius, 50,000 queries on those rows",
        search_radius_with_voisin,
        {"SciPy": search_radius_with_scipy, "scikit-learn": search_radius_with_sklearn},
        X,
        X[:50_000],
        compute_count_agreement,
    )


def measure_chebyshev_search(column_count):
    X = generate_clusters(105_000, column_count)
    peer_searches = {
        "SciPy": partial(search_with_scipy, np.inf, k=5),
        "faiss": partial(search_with_faiss, "chebyshev", k=5),
        **create_intelex_peers("brute", "chebyshev", 5),
    }
    title = f"Chebyshev, 5,000 queries on 100,000 × {column_count}"
    compare_searches(title, partial(search_with_voisin, "chebyshev", k=5), peer_searches, X[5000:], X[:5000])


def measure_cosine_search():
    X = generate_clusters(55_000, 384).astype(np.float32)
    peer_searches = {
        "faiss": partial(search_with_faiss, "cosine", k=10),
        "scikit-learn": partial(search_with_sklearn, "brute", "cosine", k=10),
        **create_intelex_peers("brute", "cosine", 10),
    }
    title = "Cosine, 5,000 queries on 50,000 × 384"
    compare_searches(title, partial(search_with_voisin, "cosine", k=10), peer_searches, X[5000:], X[:5000])


def measure_dense_searches():
    print_header("Work", "Voisin", "Fastest peer", "Its time", "Ratio", "Same rows")
    X = generate_clusters(1_000_000, 10)
    measure_neighbor_graph(X)
    measure_radius_search(X)
    for column_count in (5, 20):
        measure_chebyshev_search(column_count)
    measure_cosine_search()


def measure_peak_allocation(function):
    """Return the peak number of bytes that `tracemalloc` traces during `function()`."""
    tracemalloc.start()
    function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes


def generate_tfidf_matrix(document_count, vocabulary_size, document_length):
    """Return the TF-IDF matrix of documents whose words follow Zipf's law."""
    rng = np.random.default_rng(0)
    word_weights = 1 / np.arange(10, vocabulary_size + 10)
    token_count = document_count * document_length
    word_indices = rng.choice(vocabulary_size, token_count, p=word_weights / word_weights.sum())
    document_indices = np.arange(token_count) // document_length
    word_counts = sparse.csr_matrix(
        (np.ones(token_count), (document_indices, word_indices)), (document_count, vocabulary_size)
    )
    return TfidfTransformer().fit_transform(word_counts)


def measure_sparse_search():
    X = generate_tfidf_matrix(document_count=22_000, vocabulary_size=50_000, document_length=150)
    print_header(
        "TF-IDF, 2,000 queries on 20,000 × 50,000",
        "Voisin",
        "scikit-learn",
        "Ratio",
        "Same rows",
        "Memory",
        "Its memory",
    )
    for metric in ("cosine", "euclidean"):
        run_voisin = partial(search_with_voisin, metric, X[2000:], X[:2000], k=5)
        run_peer = partial(search_with_sklearn, "brute", metric, X[2000:], X[:2000], k=5)
        voisin_seconds, voisin_result = measure_call(run_voisin)
        peer_seconds, peer_result = measure_call(run_peer)
        print_row(
            metric,
            format_duration(voisin_seconds),
            format_duration(peer_seconds),
            format_ratio(peer_seconds / voisin_seconds),
            f"{compute_neighbor_agreement(voisin_result, peer_result):.2%}",
            f"{measure_peak_allocation(run_voisin) / 1e6:,.0f} MB",
            f"{measure_peak_allocation(run_peer) / 1e6:,.0f} MB",
        )


def measure_imputation():
    rng = np.random.default_rng(1)
    large_frame = pd.DataFrame(generate_clusters(1_000_000, 10)).add_prefix("x")
    for name in ("x7", "x8", "x9"):
        large_frame[name] = pd.Categorical(pd.qcut(large_frame[name], 5, labels=False))
    large_frame_seconds = measure_call(
        KNNImputer().fit_transform, large_frame.mask(rng.random(large_frame.shape) < 0.1)
    )[0]
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

    X_complete = generate_clusters(20_000, 10)
    missing_mask = rng.random(X_complete.shape) < 0.1
    X_incomplete = np.where(missing_mask, np.nan, X_complete)
    voisin_seconds, voisin_imputed = measure_call(KNNImputer().fit_transform, X_incomplete)
    peer_seconds, peer_imputed = measure_call(impute.KNNImputer().fit_transform, X_incomplete)

    def compute_rmse(X_imputed):
        return np.sqrt(np.mean((X_imputed - X_complete)[missing_mask] ** 2))

    print_header("Imputing", "Voisin", "scikit-learn", "Ratio", "Error, as a multiple of its")
    print_row(
        "10% of 20,000 × 10",
        format_duration(voisin_seconds),
        format_duration(peer_seconds),
        format_ratio(peer_seconds / voisin_seconds),
        f"{compute_rmse(voisin_imputed) / compute_rmse(peer_imputed):.2f}",
    )
    print(
        "\nImputing 10% of a million rows of 7 numeric and 3 nominal columns takes "
        f"{format_duration(large_frame_seconds)}, in {peak_gigabytes:.1f} GB."
    )


def measure_imputation_cost():
    """Compare imputation with a plain search of the complete table that has one query per missing value."""
    print_header("25,000 × 40", "Missing", "Metric", "Imputing", "Plain search", "Multiple")
    numeric_frame = pd.DataFrame(generate_clusters(25_000, 40)).add_prefix("x")
    nominal_columns = {
        name: pd.Categorical(pd.qcut(numeric_frame[name], 5, labels=False))
        for name in numeric_frame.columns[:10]
    }
    frames = {"numeric": numeric_frame, "10 nominal columns": numeric_frame.assign(**nominal_columns)}
    cases = [(0.03, "manhattan"), (0.03, "euclidean"), (0.005, "manhattan"), (0.1, "manhattan")]
    for (title, frame), (missing_fraction, metric) in product(frames.items(), cases):
        missing_mask = np.random.default_rng(1).random(frame.shape) < missing_fraction
        queries = frame.iloc[np.nonzero(missing_mask)[0]]
        imputing_seconds, _ = measure_call(KNNImputer(metric=metric).fit_transform, frame.mask(missing_mask))
        search_seconds, _ = measure_call(fit_and_search, NearestNeighbors(metric=metric), frame, queries)
        print_row(
            title,
            f"{missing_fraction:.1%}",
            metric,
            format_duration(imputing_seconds),
            format_duration(search_seconds),
            format_ratio(imputing_seconds / search_seconds),
        )


def measure_label_audit():
    """Flip 3% of the labels, and count how many are among the same number of top-ranked suspect rows."""
    from cleanlab.rank import get_label_quality_scores

    print_header("Table", "Flipped", "Found by `audit`", "By cleanlab")
    for name in LABEL_NOISE_DATASETS:
        split = accuracy_tables.create_splits(name, accuracy_tables.SMALL_TRAINING_SIZE)[0]
        rng = np.random.default_rng(0)
        classes, labels = np.unique(split.y_train, return_inverse=True)
        flip_count = round(0.03 * len(labels))
        flipped_indices = rng.choice(len(labels), flip_count, replace=False)
        label_offsets = rng.integers(1, len(classes), flip_count)
        labels[flipped_indices] = (labels[flipped_indices] + label_offsets) % len(classes)
        voisin_indices = [finding["row"] for finding in audit(split.X_train, labels)["labels"][:flip_count]]
        forest = RandomForestClassifier(random_state=0, n_jobs=-1)
        X_one_hot = pd.get_dummies(split.X_train).to_numpy(float)
        probabilities = cross_val_predict(forest, X_one_hot, labels, method="predict_proba")
        peer_indices = np.argsort(get_label_quality_scores(labels, probabilities), kind="stable")[:flip_count]
        print_row(
            name,
            flip_count,
            np.isin(voisin_indices, flipped_indices).sum(),
            np.isin(peer_indices, flipped_indices).sum(),
        )


# Imputation runs first, because it reports the peak memory of the entire process.
SECTIONS = {
    "imputing": measure_imputation,
    "imputing-cost": measure_imputation_cost,
    "search": measure_dense_searches,
    "sparse": measure_sparse_search,
    "audit": measure_label_audit,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(describe_hardware())
    for section in sys.argv[1:] or SECTIONS:
        print()
        SECTIONS[section]()
