"""The exact k-NN peers, each in its fastest configuration: all cores, and input in its preferred format."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import measure_best_time
from benchmarks.peer_encoding import PeerEncoder

# A peer is timed on all queries only if its estimated time is within this factor of the best.
_MAX_SLOWDOWN = 2.5
# With more columns, building a scikit-learn or intelex tree takes longer than a full brute-force search.
_MAX_TREE_COLUMNS = 200
_PROBE_QUERY_COUNTS = (16, 128, 1024)


class Peer(NamedTuple):
    """A k-NN implementation. `fit(X, y, k, metric, jobs)` returns its prediction function."""

    name: str
    dtype: type
    fit: Callable


class PeerResult(NamedTuple):
    """The best time of `fit_and_predict`, and the predictions that it returns."""

    name: str
    seconds: float
    predictions: np.ndarray
    fit_and_predict: Callable


def _compute_majority_vote(y, neighbor_indices):
    """Return the most frequent label in each row of `neighbor_indices`. Ties go to the lowest label."""
    class_count = y.max() + 1
    query_count = len(neighbor_indices)
    bin_indices = y[neighbor_indices] + class_count * np.arange(query_count)[:, None]
    vote_counts = np.bincount(bin_indices.ravel(), minlength=class_count * query_count)
    return vote_counts.reshape(-1, class_count).argmax(axis=1)


def _fit_estimator(estimator_class, algorithm, X, y, k, metric, jobs):
    return estimator_class(k, algorithm=algorithm, metric=metric, n_jobs=jobs).fit(X, y).predict


def _fit_scipy(X, y, k, metric, jobs):
    tree = cKDTree(X, balanced_tree=False)
    minkowski_p = 1 if metric == "manhattan" else 2

    def predict(queries):
        _, neighbor_indices = tree.query(queries, k, p=minkowski_p, workers=jobs)
        return _compute_majority_vote(y, neighbor_indices.reshape(-1, k))

    return predict


def _fit_faiss(X, y, k, metric, jobs):
    import faiss

    index = faiss.IndexFlat(X.shape[1], faiss.METRIC_L1 if metric == "manhattan" else faiss.METRIC_L2)
    index.add(X)
    return lambda queries: _compute_majority_vote(y, index.search(queries, k)[1])


def _create_estimator_peer(library, estimator_class, algorithm, dtype):
    suffix = " float32" if dtype is np.float32 else ""
    return Peer(f"{library} {algorithm}{suffix}", dtype, partial(_fit_estimator, estimator_class, algorithm))


def list_peers():
    """Return the available peers, with those that are usually fastest first."""
    create_sklearn_peer = partial(_create_estimator_peer, "scikit-learn", KNeighborsClassifier)
    portable_peers = [
        Peer("faiss", np.float32, _fit_faiss),
        Peer("SciPy cKDTree", np.float64, _fit_scipy),
        create_sklearn_peer("brute", np.float64),
        create_sklearn_peer("brute", np.float32),
        # scikit-learn's trees convert their input to float64, so they have no float32 variant.
        create_sklearn_peer("kd_tree", np.float64),
        create_sklearn_peer("ball_tree", np.float64),
    ]
    try:
        from sklearnex.neighbors import KNeighborsClassifier as IntelexClassifier
    except ImportError:
        # scikit-learn-intelex is available only on x86.
        return portable_peers
    create_intelex_peer = partial(_create_estimator_peer, "intelex", IntelexClassifier)
    return [
        create_intelex_peer("brute", np.float32),
        create_intelex_peer("brute", np.float64),
        *portable_peers,
        create_intelex_peer("kd_tree", np.float64),
        create_intelex_peer("kd_tree", np.float32),
    ]


def find_fastest_peers(task, k, metric, jobs=-1, time_budget=1.5):
    """Return the fastest `PeerResult` for the whole job, with its encoding, and that for encoded rows."""
    encoder = PeerEncoder(task, metric)
    inputs_by_dtype = {dtype: encoder.encode(dtype) for dtype in (np.float32, np.float64)}

    def fit_and_predict(peer, should_encode):
        X_train, X_test = encoder.encode(peer.dtype) if should_encode else inputs_by_dtype[peer.dtype]
        return peer.fit(X_train, task.y_train, k, metric, jobs)(X_test)

    def measure_peer(peer, should_encode):
        run_peer = partial(fit_and_predict, peer, should_encode)
        seconds, predictions = measure_best_time(run_peer, time_budget=time_budget, max_repeats=100)
        return PeerResult(peer.name, seconds, predictions, run_peer)

    estimates = {}
    for peer in list_peers():
        X_train, X_test = inputs_by_dtype[peer.dtype]
        if _is_applicable(peer.name, X_train):
            fit = partial(peer.fit, X_train, task.y_train, k, metric, jobs)
            estimates[peer] = _estimate_total_time(fit, X_test, min(estimates.values(), default=np.inf))
    results = {}
    for peer in sorted(estimates, key=estimates.get):
        if not results or estimates[peer] < _MAX_SLOWDOWN * min(
            result.seconds for result in results.values()
        ):
            results[peer] = measure_peer(peer, should_encode=False)
    ranked_peers = sorted(results, key=lambda peer: results[peer].seconds)
    # The encoding takes the same time for all peers of one float type, and is faster in float32.
    finalists = {ranked_peers[0], *[peer for peer in ranked_peers if peer.dtype is np.float32][:1]}
    whole_job_results = [measure_peer(peer, should_encode=True) for peer in finalists]
    return min(whole_job_results, key=lambda result: result.seconds), results[ranked_peers[0]]


def _is_applicable(peer_name, X):
    if sparse.issparse(X):
        return peer_name.startswith("scikit-learn brute")
    return X.shape[1] <= _MAX_TREE_COLUMNS or "_tree" not in peer_name


def _estimate_total_time(fit, X_test, best_estimate):
    """Extrapolate the time for fit plus predict from growing prefixes of `X_test`.

    Stop early once the measured time exceeds `_MAX_SLOWDOWN` times `best_estimate`.
    """
    fit_seconds, predict = measure_best_time(fit, time_budget=0.2, max_repeats=1)
    estimated_seconds = fit_seconds
    previous_count = 0
    previous_seconds = 0.0
    for max_query_count in _PROBE_QUERY_COUNTS:
        queries = X_test[:max_query_count]
        query_count = queries.shape[0]
        if fit_seconds + previous_seconds > _MAX_SLOWDOWN * best_estimate or query_count == previous_count:
            break
        predict_seconds, _ = measure_best_time(partial(predict, queries), time_budget=0.1, max_repeats=2)
        # Extrapolate only the marginal cost per query, not the fixed overhead.
        seconds_per_query = max(predict_seconds - previous_seconds, 0) / (query_count - previous_count)
        estimated_seconds = (
            fit_seconds + predict_seconds + seconds_per_query * (X_test.shape[0] - query_count)
        )
        previous_count = query_count
        previous_seconds = predict_seconds
    # Wait for this peer's idle threads to stop spinning, which would slow down the next peer.
    time.sleep(0.05)
    return estimated_seconds
