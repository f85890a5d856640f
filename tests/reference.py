"""A reference implementation of k-NN in float64 and exact fractions, which shares no code with Voisin."""

import math
from collections import Counter, defaultdict
from fractions import Fraction
from functools import cache

import numpy as np
import pandas as pd

TIE_TOLERANCE = 1e-9


@cache
def compute_exact_moments(float_bytes):
    """Compute the mean and the standard deviation of packed floats, or None if they are constant.

    The result is cached because arithmetic on fractions is slow.
    """
    values = [Fraction(value) for value in np.frombuffer(float_bytes).tolist()]
    if not values:
        return None
    value_range = max(values) - min(values)
    if value_range <= Fraction(1, 10**14) * max(map(abs, values)):
        return None
    mean = sum(values) / len(values)
    scaled_variance = sum(((value - mean) / value_range) ** 2 for value in values) / len(values)
    return float(mean), float(value_range) * math.sqrt(scaled_variance)


def _compute_nominal_terms(training_column, sample_column):
    training_values, sample_values = (
        np.array([None if pd.isna(value) else value for value in column], object)
        for column in (training_column, sample_column)
    )
    mismatch_mask = sample_values[:, None] != training_values[None, :]
    return mismatch_mask.astype(float) * pd.notna(training_values).any()


def _compute_numeric_terms(training_column, sample_column, scale):
    moments = compute_exact_moments(training_column.dropna().to_numpy(float).tobytes())
    if moments is None:
        return np.zeros((len(sample_column), len(training_column)))
    mean, std = moments
    training_values = training_column.fillna(mean).to_numpy()
    sample_values = sample_column.fillna(mean).to_numpy()
    return np.abs(sample_values[:, None] - training_values[None, :]) / (std if scale else 1)


def compute_column_terms(training, sample, *, scale=True):
    """Compute each column's matrix of |z − z′| or of mismatches, of shape (n_queries, n_training_rows)."""
    terms = {}
    for name, column in training.items():
        if column.dtype.kind == "f":
            terms[name] = _compute_numeric_terms(column, sample[name], scale)
        else:
            terms[name] = _compute_nominal_terms(column, sample[name])
    return terms


def _compute_cosine_distances(training_rows, queries):
    norm_products = np.outer(*(np.sqrt((rows**2).sum(axis=1)) for rows in (queries, training_rows)))
    return (1 - queries @ training_rows.T / np.where(norm_products > 0, norm_products, np.inf)).round(13)


def compute_distances(training, sample, metric="manhattan", *, scale=True, weights=None):
    """Compute the distance matrix, of shape (n_queries, n_training_rows)."""
    if metric == "cosine":
        return _compute_cosine_distances(training.to_numpy(float), sample.to_numpy(float))
    weights = weights or {}
    terms = compute_column_terms(training, sample, scale=scale)
    if metric == "chebyshev":
        return np.max([weights.get(name, 1) * term for name, term in terms.items()], axis=0)
    power = 1 if metric == "manhattan" else 2
    term_sums = sum(weights.get(name, 1) * term**power for name, term in terms.items())
    return (term_sums / len(terms)) ** (1 / power)


def compute_votes(distances, k, *, weight_by_distance=False, weights=None):
    """Compute the vote of each training row from its distance to one query."""
    kth_distance = np.sort(distances)[k - 1]
    tied_mask = np.abs(distances - kth_distance) <= TIE_TOLERANCE * kth_distance
    nearer_mask = (distances < kth_distance) & ~tied_mask
    votes = nearer_mask + tied_mask * (k - nearer_mask.sum()) / tied_mask.sum()
    if weight_by_distance:
        votes = votes * (distances == 0) if (distances == 0).any() else votes / distances
    return votes if weights is None else votes * weights


def select_winning_class(distances, votes, labels):
    """Return the predicted label of one query, and the vote fraction of each class."""
    vote_sums = defaultdict(float)
    distance_sums = defaultdict(float)
    for row_index in np.flatnonzero(votes):
        vote_sums[labels[row_index]] += votes[row_index]
        distance_sums[labels[row_index]] += votes[row_index] * distances[row_index]

    min_tied_vote = max(vote_sums.values()) * (1 - TIE_TOLERANCE)
    tied_labels = [label for label, vote_sum in vote_sums.items() if vote_sum >= min_tied_vote]
    max_tied_distance = min(distance_sums[label] for label in tied_labels) * (1 + TIE_TOLERANCE)
    tied_labels = [label for label in tied_labels if distance_sums[label] <= max_tied_distance]
    class_sizes = Counter(labels)
    prediction = min(tied_labels, key=lambda label: (-class_sizes[label], label))
    return prediction, [vote_sums[label] / votes.sum() for label in sorted(class_sizes)]


def predict_classes(distance_matrix, labels, k, **vote_options):
    """Return the predicted label and the class probabilities of each query."""
    labels = list(labels)
    results = [
        select_winning_class(distances, compute_votes(distances, k, **vote_options), labels)
        for distances in distance_matrix
    ]
    predictions, probabilities = zip(*results, strict=True)
    return np.array(predictions), np.array(probabilities)


def find_nearest_indices(distance_matrix, k):
    """Return the indices of exactly `k` training rows per query. Ties are ordered by index."""
    neighbor_indices = []
    for distances in distance_matrix:
        sort_keys = np.empty(len(distances))
        tie_distance = -1.0
        for row_index in np.argsort(distances):
            if distances[row_index] > tie_distance * (1 + TIE_TOLERANCE):
                tie_distance = distances[row_index]
            sort_keys[row_index] = tie_distance
        neighbor_indices.append(np.argsort(sort_keys, kind="stable")[:k])
    return np.array(neighbor_indices)
