"""Explanations of LVQ predictions.

An explanation lists the nearest prototype (the winner), the nearest prototype of another class (the
runner-up), and the contribution of each feature to both distances.
"""

from typing import NamedTuple

import numpy as np

from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Array3D, Matrix, Vector
from voisin.lvq.embedding import EmbeddedRows
from voisin.lvq.geometry import LOCAL
from voisin.lvq.model import LVQModel
from voisin.prediction.explanation import Explanation
from voisin.tables.arrow import from_numpy, to_string_array

NO_RUNNER_UP = -1


class PrototypePairs(NamedTuple):
    """The winner and the runner-up of each query, along axis 1 of every array."""

    prototypes: Matrix[np.int32]
    """Prototype indices. The runner-up is `NO_RUNNER_UP` if all prototypes have the same class."""
    distances: Matrix[np.float64]
    """The distances to the two prototypes, not squared."""
    contributions: Array3D[np.float64]
    """Each feature's fraction of the squared distance. The fractions sum to 1, or are all 0 at distance 0.

    With a matrix metric, a feature that offsets another has a negative contribution.
    """


def explain_by_prototypes(model: LVQModel, queries: EncodedRows, jobs: int) -> Explanation:
    """Explain the prediction for each query by its winner and its runner-up."""
    pairs = find_prototype_pairs(model, queries)
    query_indices, roles = np.nonzero(pairs.prototypes != NO_RUNNER_UP)
    prototype_indices = pairs.prototypes[query_indices, roles]
    distances = pairs.distances[query_indices, roles]
    feature_values = model.build_prototype_table().remove_column(0).take(from_numpy(prototype_indices))
    contributions = pairs.contributions[query_indices, roles].T * distances
    return Explanation(
        prediction=model.predict(queries, probabilities=True, jobs=jobs),
        labels=model.labels,
        query_indices=query_indices,
        source_indices={"prototype": prototype_indices},
        detail_columns={
            "role": to_string_array(["winner", "rival"]).take(from_numpy(roles)),
            "distance": from_numpy(distances),
        },
        targets=model.classes[prototype_indices],
        metadata=None,
        feature_values=feature_values,
        contributions=dict(zip(feature_values.column_names, contributions, strict=True)),
    )


def find_prototype_pairs(model: LVQModel, queries: EncodedRows) -> PrototypePairs:
    """Find the winner and the runner-up of each query, with their distances and feature contributions."""
    batch_results = [
        _find_batch_pairs(model, model.embedding.embed(queries.take(batch)))
        for batch in model.split_into_batches(len(queries) or 1)
    ]
    return PrototypePairs(*map(np.concatenate, zip(*batch_results, strict=True)))


def _find_batch_pairs(model: LVQModel, vectors: EmbeddedRows) -> PrototypePairs:
    """Find the winner and the runner-up for one batch of embedded queries."""
    winners, squared_distances = model.assign_prototypes(vectors, return_distances=True)
    other_class_mask = model.classes != model.classes[winners, None]
    runners_up = np.where(other_class_mask, squared_distances, np.inf).argmin(axis=1)
    pairs = np.column_stack([winners, runners_up]).astype(np.int32)
    distances = np.sqrt(np.take_along_axis(squared_distances, pairs, axis=1))
    contributions = np.stack([_compute_contributions(model, vectors, indices) for indices in pairs.T], axis=1)
    pairs[~other_class_mask.any(axis=1), 1] = NO_RUNNER_UP
    return PrototypePairs(pairs, distances, contributions)


def _compute_contributions(
    model: LVQModel, vectors: EmbeddedRows, prototype_indices: Vector[np.int32]
) -> Matrix[np.float64]:
    """Compute each feature's fraction of the squared distance from row i to `prototype_indices[i]`."""
    geometry = model.geometry
    # The differences are replaced in place by the terms of the distance.
    terms = model.embedding.to_dense(vectors) - model.prototypes[prototype_indices]
    if geometry is LOCAL:
        for prototype_index in np.unique(prototype_indices):
            row_mask = prototype_indices == prototype_index
            terms[row_mask] = geometry.compute_distance_terms(model.metric, prototype_index, terms[row_mask])
    else:
        terms[:] = geometry.compute_distance_terms(model.metric, 0, terms)
    terms[:, model.embedding.level_bounds[:-1]] += model.compute_unseen_level_terms(vectors)
    feature_terms = model.embedding.sum_by_feature(terms)
    totals = np.cumsum(feature_terms, axis=1)[:, -1:]
    return feature_terms / np.where(totals > 0, totals, np.inf)
