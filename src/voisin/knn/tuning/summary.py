"""Reporting of the tuning result, as a notice and as a record in the model."""

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.json_values import JsonObject
from voisin.base.notices import notify
from voisin.jit.arrays import Vector
from voisin.knn.model import KNNModel
from voisin.knn.settings import KNNSettings
from voisin.knn.tuning.scorer import LeaveOneOutScorer
from voisin.knn.tuning.votes import MAX_K

_MAX_LISTED_WEIGHTS = 5


def report_tuning_result(
    model: KNNModel, scorer: LeaveOneOutScorer, row_scores: Vector[np.float64], *, has_learned_weights: bool
) -> JsonObject:
    """Issue a notice with the selected settings and their score, and return the record for `model.tuning`."""
    settings = model.settings
    score = scorer.compute_metric(row_scores)
    row_count = len(scorer.row_indices)
    record = {
        "score": scorer.metric_name,
        "leave_one_out": score,
        "rows_scored": row_count,
        "k": int(settings.k),
    }
    selection = None
    if settings.tune:
        selection = _describe_settings(settings, has_learned_weights)
        record["metric"] = settings.metric
        record["vote"] = settings.vote
        record["weights_learned"] = has_learned_weights
        record["hubs_corrected"] = settings.reduce_hubs
    elif settings.needs_tuning:
        max_k = min(MAX_K, model.max_leave_one_out_k)
        selection = Diagnostic(
            "k_selected", "Selected k = {k} from 1 to {max_k}. ", k=settings.k, max_k=max_k
        )
    notify(
        "tuning_result",
        "{selection}{adjustment}The leave-one-out {metric_name} of {formatted_score} is optimistic, because "
        "the model was selected on the same {scored_rows}.",
        selection=selection,
        adjustment=_describe_adjustment(model) if settings.needs_adjustment else None,
        metric_name=scorer.metric_name,
        formatted_score=Diagnostic(
            "score", "{score:.1%}" if "accuracy" in scorer.metric_name else "{score:number}", score=score
        ),
        scored_rows=Diagnostic(
            "scored_rows",
            "rows" if row_count == len(scorer.sampler.table) else "{row_count:count:sampled row}",
            row_count=row_count,
        ),
        k=int(settings.k),
        score=score,
        row_count=row_count,
    )
    return record


def _describe_settings(settings: KNNSettings, has_learned_weights: bool) -> Diagnostic:
    """Describe the tuned k, metric, vote and feature weights, in sentences that end with a space."""
    bandwidth_clause = None
    if settings.vote == "softmax":
        bandwidth_clause = Diagnostic(
            "bandwidth", " with bandwidth {bandwidth:g}", bandwidth=settings.bandwidth
        )
    hubness_clause = None
    if settings.reduce_hubs:
        hubness_clause = Diagnostic(
            "hubs_reduced", ", less weight for hubs (rows that are near to many others)"
        )
    class_weight_clause = None
    if settings.class_weight == "balanced":
        class_weight_clause = Diagnostic("balanced_class_weights", ", balanced class weights")
    return Diagnostic(
        "settings_selected",
        "Tuning selected k = {k}, {metric} distance, {vote} vote{bandwidth_clause}{hubness_clause}"
        "{class_weight_clause}. {feature_weights} ",
        k=settings.k,
        metric=settings.metric,
        vote=settings.vote,
        bandwidth_clause=bandwidth_clause,
        hubness_clause=hubness_clause,
        class_weight_clause=class_weight_clause,
        feature_weights=_describe_feature_weights(settings, has_learned_weights),
    )


def _describe_feature_weights(settings: KNNSettings, has_learned_weights: bool) -> Diagnostic:
    """List the largest learned feature weights, or state that learned weights were not used."""
    if not (has_learned_weights and settings.feature_weights):
        return Diagnostic(
            "learned_weights_unused", "Learned feature weights did not improve the score enough."
        )
    ranked_weights = sorted(settings.feature_weights.items(), key=lambda item: (-item[1], item[0]))
    weights = [
        Diagnostic("feature_weight", "{column_name:quoted} {weight:g}", column_name=name, weight=weight)
        for name, weight in ranked_weights[:_MAX_LISTED_WEIGHTS]
    ]
    return Diagnostic("largest_feature_weights", "Largest feature weights: {weights:join}.", weights=weights)


def _describe_adjustment(model: KNNModel) -> Diagnostic:
    """Describe the additive terms and the calibration of `model`, in a sentence that ends with a space."""
    summary = {} if model.adjustment is None else model.adjustment.summarize()
    if not summary.get("curves"):
        is_calibrated = bool(summary and model.labels)
        return Diagnostic(
            "no_additive_terms",
            "The model has no additive terms, but its probabilities are calibrated. "
            if is_calibrated
            else "The model has no additive terms. ",
            is_calibrated=is_calibrated,
        )
    return Diagnostic(
        "additive_terms",
        "The neighbours are adjusted by {shape_function_count:count:shape function} and "
        "{interaction_count:count:interaction term}. "
        if summary["pairs"]
        else "The neighbours are adjusted by {shape_function_count:count:shape function}. ",
        shape_function_count=summary["curves"],
        interaction_count=summary["pairs"],
    )
