"""Hubness reduction, which down-weights training rows that are near to many others.

A row in a dense region is near to most rows, so its proximity is weak evidence. Under a softmax vote,
weighting a row by exp(h / bandwidth) is equivalent to subtracting h from its distance, but the search can
still use a true metric.
"""

from dataclasses import replace

import numpy as np

from voisin.knn.model import KNNModel

_DENSITY_NEIGHBOR_COUNT = 10
_CORRECTION_STRENGTH = 0.5
_MAX_EXPONENT = 8.0
# The limit on rows × rows × features, which is the cost of the search if its index prunes nothing.
_MAX_SEARCH_COST = 1 << 36


def is_within_hubness_budget(model: KNNModel) -> bool:
    """Return whether `model` is small enough for tuning to try hubness reduction."""
    return len(model.training_rows) ** 2 * len(model.encoder.schema.features) <= _MAX_SEARCH_COST


def reduce_hubs(model: KNNModel, jobs: int) -> KNNModel:
    """Return `model` with each row weighted by the excess of its mean neighbor distance over the median."""
    k = min(_DENSITY_NEIGHBOR_COUNT, model.max_leave_one_out_k)
    training_rows = model.training_rows
    space = model.index.space
    # A row's duplicates and the rest of its group are excluded: they do not indicate proximity to new rows.
    queries = None if training_rows.groups is None else training_rows.encoded_rows
    distances = model.neighbor_index.find_nearest(queries, k, groups=training_rows.groups, jobs=jobs)[0]
    term_sums = len(space.weights) * (distances**space.metric.power).mean(axis=1)
    exponents = _CORRECTION_STRENGTH * (term_sums - np.median(term_sums)) / model.settings.bandwidth
    weights = np.exp(exponents.clip(-_MAX_EXPONENT, _MAX_EXPONENT))
    if training_rows.weights is not None:
        weights *= training_rows.weights
    return replace(
        model,
        settings=replace(model.settings, reduce_hubs=True),
        training_rows=replace(training_rows, weights=weights),
    )
