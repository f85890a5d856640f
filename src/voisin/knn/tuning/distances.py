"""Selection between the unweighted distance and distances with learned feature weights."""

from dataclasses import replace

import numpy as np

from voisin.knn.association import compute_association_scores
from voisin.knn.model import KNNModel, rebuild_index
from voisin.knn.tuning.column_weights import learn_weights, sample_nca_rows
from voisin.knn.tuning.votes import Candidate, VoteTuner

# The initial bandwidth without learned weights, as a fraction of `_estimate_term_sum_std`.
_BASELINE_BANDWIDTH_FRACTION = 1 / 3


def choose_distance(base_model: KNNModel, vote_tuner: VoteTuner) -> tuple[Candidate, bool]:
    """Return the candidate with the best distance and an initial vote, and whether it has learned weights."""
    scorer = vote_tuner.scorer
    bandwidth = _BASELINE_BANDWIDTH_FRACTION * _estimate_term_sum_std(base_model)
    baseline = vote_tuner.select_initial_vote(base_model, bandwidth)
    if set(scorer.sampler.column_names) <= set(base_model.settings.feature_weights or ()):
        return baseline, False
    learned = _learn_distance(base_model, vote_tuner)
    # The weights were fitted on the scored rows, so their score is optimistic and must be better by a margin.
    score_pairs = [(learned.row_scores, baseline.row_scores), (learned.brier_scores, baseline.brier_scores)]
    for learned_scores, baseline_scores in score_pairs:
        if scorer.is_significantly_better(learned_scores, baseline_scores, standard_errors=1):
            return learned, True
    return baseline, False


def _learn_distance(model: KNNModel, vote_tuner: VoteTuner) -> Candidate:
    """Learn feature weights for the metric of `model`, and score the model that has them."""
    scorer = vote_tuner.scorer
    row_indices = sample_nca_rows(scorer.sampler)
    feature_weights, bandwidth = learn_weights(
        scorer.sampler,
        row_indices,
        compute_association_scores(scorer.sampler, row_indices),
        power=model.index.space.metric.power,
        is_balanced=scorer.scoring == "balanced",
        fixed_weights=model.settings.feature_weights or {},
    )
    settings = replace(model.settings, feature_weights=feature_weights)
    return vote_tuner.select_initial_vote(rebuild_index(model, settings), bandwidth)


def _estimate_term_sum_std(model: KNNModel) -> float:
    """Approximate the standard deviation, over pairs of rows, of the sum of the columns' distance terms."""
    encoder = model.encoder
    space = model.index.space
    power = space.metric.power
    column_stds = np.append(
        encoder.scaling_moments.std * encoder.scales, np.ones(len(encoder.schema.nominal))
    )
    return float(np.hypot.reduce(column_stds**power * space.weights, initial=0)) * power
