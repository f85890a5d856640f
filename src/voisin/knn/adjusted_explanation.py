"""The additive terms in the explanation of an adjusted model: target offsets, or log-odds contributions."""

from dataclasses import replace

import numpy as np

from voisin.additive.shape_functions import get_term_names
from voisin.base.threads import Threads
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector, Matrix, Vector
from voisin.knn.adjustment import RegressionAdjustment, expand_to_class_scores
from voisin.knn.model import KNNModel
from voisin.knn.neighbor_records import NeighborRecords
from voisin.knn.voting.rule import VoteResult
from voisin.prediction.explanation import CLIPPING_TERM, Explanation, ScoreDecomposition
from voisin.prediction.target_sign import clip_to_sign
from voisin.tables.arrow import from_numpy

_MIN_PARALLEL_RECORDS = 1 << 15


def add_score_terms(
    vote_explanation: Explanation, vote_result: VoteResult, model: KNNModel, queries: EncodedRows, jobs: int
) -> Explanation:
    """Extend `vote_explanation`, which explains only the vote, with the terms of an adjusted classifier."""
    adjustment = model.adjustment
    assert adjustment is not None and not isinstance(adjustment, RegressionAdjustment)
    additive = adjustment.additive
    effects = expand_to_class_scores(additive.compute_effects(queries, jobs)).transpose(1, 0, 2)
    decomposition = ScoreDecomposition(
        intercept=expand_to_class_scores(additive.intercept),
        effects=dict(zip(get_term_names(additive, model.encoder), effects, strict=True)),
        neighbor_scores=adjustment.compute_vote_scores(vote_result),
    )
    return replace(
        vote_explanation,
        prediction=adjustment.apply(vote_result, queries, jobs),
        predict_ablations=None,
        score_decomposition=decomposition,
    )


def add_target_terms(
    vote_explanation: Explanation,
    vote_result: VoteResult,
    model: KNNModel,
    queries: EncodedRows,
    records: NeighborRecords,
    tie_effects: Matrix[np.float64],
    jobs: int,
) -> Explanation:
    """Extend `vote_explanation`, which is built from `records`, with the terms of an adjusted regressor.

    `tie_effects` holds, for each query, the mean term effects of its record of several rows, if it has one.
    """
    adjustment = model.adjustment
    assert isinstance(adjustment, RegressionAdjustment)
    additive = adjustment.additive
    query_indices = records.query_indices
    query_effects = additive.compute_effects(queries, jobs)[:, :, 0]
    row_effects, effect_indices = compute_training_effects(model, records.row_indices, jobs)
    tie_indices = np.flatnonzero(records.row_counts > 1)

    def compute_offsets(term_index: int) -> Vector[np.float64]:
        # `take` copies a strided column to a contiguous one, which is faster to read in random order.
        neighbor_effects = row_effects[:, term_index].take(effect_indices)
        neighbor_effects[tie_indices] = tie_effects[query_indices[tie_indices], term_index]
        offsets: Vector[np.float64] = query_effects[:, term_index].take(query_indices)
        offsets -= neighbor_effects
        return offsets

    term_names = get_term_names(additive, model.encoder)
    threads = Threads(jobs if len(query_indices) >= _MIN_PARALLEL_RECORDS else 1)
    term_offsets = list(threads.map(compute_offsets, range(len(term_names))))
    adjustments = dict(zip(term_names, term_offsets, strict=True))
    additive_values = additive.intercept[0] + query_effects.sum(axis=1)
    residual_factors = adjustment.compute_residual_factors(vote_result)
    adjusted_targets = additive_values[query_indices] + residual_factors[query_indices] * records.vote_targets
    shrinkage_offsets = adjusted_targets - records.targets - sum(term_offsets)
    if adjustment.sign:
        unclipped = additive_values + residual_factors * vote_result.prediction.values
        adjustments[CLIPPING_TERM] = (clip_to_sign(unclipped, adjustment.sign) - unclipped)[query_indices]
        adjusted_targets += adjustments[CLIPPING_TERM]
    detail_columns = vote_explanation.detail_columns | {
        "weight": from_numpy(100 * records.votes / np.bincount(query_indices, records.votes)[query_indices]),
        "shrinkage": from_numpy(shrinkage_offsets),
        "adjusted": from_numpy(adjusted_targets),
    }
    return replace(
        vote_explanation,
        prediction=adjustment.apply(vote_result, queries, jobs),
        predict_ablations=None,
        detail_columns=detail_columns,
        adjustments=adjustments,
    )


def compute_training_effects(
    model: KNNModel, row_indices: IndexVector, jobs: int
) -> tuple[Matrix[np.float64], IndexVector]:
    """Return the term effects of the distinct `row_indices` of a regressor, and each one's index in them."""
    assert model.adjustment is not None
    unique_indices, inverse_indices = np.unique(row_indices, return_inverse=True)
    unique_rows = model.training_rows.encoded_rows.take(unique_indices)
    return model.adjustment.additive.compute_effects(unique_rows, jobs)[:, :, 0], inverse_indices
