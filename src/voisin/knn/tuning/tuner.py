"""Fitting of k-NN with settings that are selected on the training rows."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from voisin.additive import design, kernels
from voisin.additive import model as additive_model
from voisin.base.blas import limit_blas_threads
from voisin.base.json_values import JsonObject
from voisin.base.notices import collect_notices, emit_notice, notify
from voisin.base.progress import track_progress
from voisin.base.threads import Threads
from voisin.jit.workers import precompile
from voisin.knn import association
from voisin.knn.adjusting.classification import fit_classification_adjustment
from voisin.knn.adjusting.held_out import HeldOutFit, fit_held_out
from voisin.knn.adjusting.kriged_classification import fit_kriged_classification_adjustment
from voisin.knn.adjusting.regression import fit_regression_adjustment
from voisin.knn.adjusting.shrinkage import apply_shrinkage, needs_shrinkage
from voisin.knn.adjustment import RegressionAdjustment
from voisin.knn.association import compute_association_scores
from voisin.knn.hubness import reduce_hubs
from voisin.knn.kriging import gradient
from voisin.knn.kriging.fitting import fit_kriging
from voisin.knn.model import KNNModel, override_settings, rebuild_index
from voisin.knn.settings import KRIGING_K, KNNSettings
from voisin.knn.tuning import nca_gradient
from voisin.knn.tuning.distances import choose_distance
from voisin.knn.tuning.outliers import clip_target_outliers, needs_robust_scaling
from voisin.knn.tuning.scorer import LeaveOneOutScorer
from voisin.knn.tuning.summary import report_tuning_result
from voisin.knn.tuning.votes import MAX_K, Candidate, VoteTuner, select_best_k
from voisin.knn.voting import all_k, counting, kriging
from voisin.leakage import separability, unique_rows
from voisin.leakage.table_checks import check_leakage
from voisin.model_selection.sampler import Sampler, find_scorable_rows
from voisin.model_selection.stable_sampler import StableSampler
from voisin.prediction.target_sign import get_common_sign
from voisin.search import ordering, warps
from voisin.search.index import Index
from voisin.search.metrics import LEARNED_METRIC, minkowski
from voisin.tables.table import Table

_MAX_ROWS_FOR_K_SELECTION = 50_000
_MIN_ROWS_FOR_TUNING = 1000
_MAX_ROWS_FOR_TUNING = 4000
_MAX_ROWS_FOR_FEATURE_SELECTION = 20_000
_MIN_SAMPLE_SIZE = 500
_MIN_SCORABLE_FRACTION = 0.5
# The limit on the probabilities that are in memory at once, and on the feature values that are sorted.
_MAX_ELEMENTS = 1 << 24
# The modules whose kernels tuning calls too often to interpret them.
_KERNEL_MODULES = (
    association,
    design,
    counting,
    unique_rows,
    separability,
    kernels,
    ordering,
    additive_model,
)
_KRIGING_MODULES = (gradient, kriging, warps)
_NCA_MODULES = (nca_gradient, all_k, minkowski)


class _SearchResult(NamedTuple):
    """The outcome of tuning the distance and the vote."""

    candidates: list[Candidate]
    """The best model, followed by any that may be better after adjustment."""
    learned_index: Index | None = None
    """The index with the learned feature weights, if they outperformed the unweighted distance."""


@limit_blas_threads()
def fit_tuned(settings: KNNSettings, table: Table, jobs: int, *, allow_shrinkage: bool = True) -> KNNModel:
    """Fit k-NN on `table` with the feature selection, tuning and adjustment that `settings` enables."""
    settings.check_target(table)
    table = table.to_dense()
    if settings.tune:
        precompile(*(_KRIGING_MODULES if settings.vote == "kriging" else _NCA_MODULES), *_KERNEL_MODULES)
    needs_scoring = settings.needs_scoring
    if (needs_scoring or settings.reduce_hubs) and not table.is_leakage_checked:
        table = _assign_leakage_groups(table, settings.copies, jobs)
    if needs_scoring and not _has_scorable_rows(table):
        return _fit_untuned(settings, table, jobs)
    clipped_table = clip_target_outliers(table) if settings.needs_adjustment else table
    is_target_clipped = clipped_table is not table
    fit_model = partial(_fit_and_tune, settings, is_target_clipped=is_target_clipped)
    model = fit_model(clipped_table, jobs)
    if (
        allow_shrinkage
        and settings.needs_adjustment
        and len(model.labels) != 1
        and needs_shrinkage(model, table)
    ):
        model = apply_shrinkage(model, _create_sampler(model, clipped_table), fit_model, jobs)
    if isinstance(model.adjustment, RegressionAdjustment):
        sign = get_common_sign(model.training_rows.target)
        model = replace(model, adjustment=replace(model.adjustment, sign=sign))
    if not is_target_clipped or table.target is None:
        return model
    # Explanations show the unclipped targets.
    target = table.target[model.training_rows.original_indices]
    return replace(model, training_rows=replace(model.training_rows, target=target))


def _has_scorable_rows(table: Table) -> bool:
    """Return whether enough usable rows have a class that still occurs when they are held out."""
    row_indices = np.flatnonzero(table.is_usable)
    if len(row_indices) < 2:
        return True
    target_table = Table(
        table.schema,
        table.numbers[:, :0],
        table.codes[:, :0],
        (),
        table.target,
        table.labels,
        groups=table.groups,
    )
    return bool(find_scorable_rows(target_table.take(row_indices)).mean() >= _MIN_SCORABLE_FRACTION)


def _fit_untuned(settings: KNNSettings, table: Table, jobs: int) -> KNNModel:
    """Fit with the default for each setting that tuning would select."""
    initial_settings = _remove_kriging(
        replace(settings, k=settings.fixed_k or 1, tune=False, reduce_hubs=False)
    )
    model, tuning_record = _fit_initial_model(initial_settings, table, jobs)
    k = settings.fixed_k or min(KNNSettings.k, len(model.training_rows))
    notify(
        "tuning_skipped_unscorable_rows",
        "Most rows have no other row of their class outside their duplicates or group, so settings cannot be "
        "compared on held-out rows. Nothing was tuned; k is {k}.",
        k=k,
    )
    final_settings = replace(model.settings, k=k, tune=settings.tune)
    return replace(model, settings=final_settings, tuning=tuning_record or None)


def _remove_kriging(settings: KNNSettings) -> KNNSettings:
    """Replace the kriging vote and the learned metric, which cannot be fitted, with the defaults."""
    return replace(
        settings,
        vote=KNNSettings.vote if settings.vote == "kriging" else settings.vote,
        metric=KNNSettings.metric if settings.metric == LEARNED_METRIC else settings.metric,
    )


def _fit_and_tune(settings: KNNSettings, table: Table, jobs: int, *, is_target_clipped: bool) -> KNNModel:
    """Fit and tune a model on `table`, which is already checked for leakage. Shrinkage is not applied."""
    initial_settings = replace(settings, k=settings.fixed_k or 1, reduce_hubs=False)
    if settings.tune and settings.score == "balanced" and settings.class_weight is None:
        initial_settings = replace(initial_settings, class_weight="balanced")
    model, tuning_record = _fit_initial_model(initial_settings, table, jobs)
    if settings.reduce_hubs and not settings.tune:
        model = reduce_hubs(model, jobs)
    should_adjust = settings.needs_adjustment and len(model.labels) != 1
    if settings.needs_tuning or should_adjust or settings.vote == "kriging":
        sampler = _create_sampler(model, table)
        can_score = model.max_leave_one_out_k >= initial_settings.k and _has_scorable_rows(table)
        if settings.vote == "kriging" and not (can_score and _can_fit_kriging(model, sampler)):
            model = rebuild_index(model, _remove_kriging(model.settings))
        if not can_score:
            notify(
                "tuning_skipped_too_few_rows",
                "There are too few rows or groups for leave-one-out scoring. Nothing was tuned; k is {k}.",
                k=initial_settings.k,
            )
        elif model.settings.needs_scoring:
            tune_model = _tune_kriging if model.settings.vote == "kriging" else _tune_model
            model, selection_record = tune_model(model, sampler, should_adjust, is_target_clipped, jobs)
            tuning_record |= selection_record
    return replace(model, tuning=tuning_record or None)


def _can_fit_kriging(model: KNNModel, sampler: Sampler) -> bool:
    """Return whether there is more than one class, and a column that varies and has a positive weight."""
    weights = model.settings.feature_weights or {}
    return len(model.labels) != 1 and any(weights.get(name, 1.0) for name in sampler.column_names)


def _fit_initial_model(settings: KNNSettings, table: Table, jobs: int) -> tuple[KNNModel, JsonObject]:
    """Select the scaling and the features, and return the fitted model and a record of the features."""
    model = KNNModel.fit(settings, table, jobs)
    tuning_record: JsonObject = {}
    if (
        settings.tune
        and settings.scale is True
        and needs_robust_scaling(_create_sampler(model, table).table, model.encoder, jobs)
    ):
        notify(
            "robust_scaling_selected",
            "A few outliers dominate the standard deviation of a column, so tuning uses `scale='robust'`.",
        )
        settings = replace(settings, scale="robust")
        model = _refit_without_notices(settings, table, jobs)
    if settings.keep is not None:
        selected_names = _rank_features(model, _create_sampler(model, table))[: settings.keep]
        tuning_record["kept"] = selected_names
        notify(
            "features_selected",
            "Selected {selected_count:,} of {feature_count:count:column}: {column_names:list:8}.",
            selected_count=len(selected_names),
            feature_count=len(table.schema.features),
            column_names=list(selected_names),
        )
        model = _refit_without_notices(settings, table.select_features(selected_names), jobs)
    return model, tuning_record


def _refit_without_notices(settings: KNNSettings, table: Table, jobs: int) -> KNNModel:
    """Fit a model and discard its notices, which the first fit has already issued."""
    with collect_notices():
        return KNNModel.fit(settings, table, jobs)


def _tune_model(
    model: KNNModel, sampler: Sampler, should_adjust: bool, is_target_clipped: bool, jobs: int
) -> tuple[KNNModel, JsonObject]:
    """Select the distance and the vote, then fit any adjustment. Return the model and its tuning record."""
    settings = model.settings
    scorer = _create_scorer(settings, sampler, jobs)
    # The tasks run concurrently, because they are independent and neither saturates all cores.
    tasks: list[Callable[[], _SearchResult | HeldOutFit]] = [partial(_search_candidates, model, scorer)]
    if should_adjust:
        tasks.append(partial(fit_held_out, model, sampler, jobs))
    results = []
    with track_progress("Tuning", len(tasks)) as advance:
        for result in Threads(jobs).map(operator.call, tasks):
            results.append(result)
            advance(1)
    search_result = results[0]
    assert isinstance(search_result, _SearchResult)
    model, row_scores, _ = search_result.candidates[0]
    if should_adjust:
        held_out = results[1]
        assert isinstance(held_out, HeldOutFit)
        fit_adjustment = fit_classification_adjustment if model.labels else fit_regression_adjustment
        models = [candidate.model for candidate in search_result.candidates]
        force_additive = settings.adjust is True or is_target_clipped
        model, prediction = fit_adjustment(models, held_out, force_additive=force_additive, jobs=jobs)
        scorer = LeaveOneOutScorer(sampler, held_out.row_indices, settings.score, jobs)
        row_scores = scorer.compute_row_scores(prediction)
    has_learned_weights = search_result.learned_index is model.index
    return model, report_tuning_result(model, scorer, row_scores, has_learned_weights=has_learned_weights)


def _tune_kriging(
    model: KNNModel, sampler: Sampler, should_adjust: bool, is_target_clipped: bool, jobs: int
) -> tuple[KNNModel, JsonObject]:
    """Fit any additive model, then the kriging vote on its residuals. Return the model and its record."""
    settings = model.settings
    held_out = fit_held_out(model, sampler, jobs)
    scorer = LeaveOneOutScorer(sampler, held_out.row_indices, settings.score, jobs)
    has_learned_weights = settings.metric == LEARNED_METRIC
    if settings.tune and not has_learned_weights:
        vote_tuner = VoteTuner(_create_scorer(settings, sampler, jobs), settings.fixed_k, user_params={})
        candidate, has_learned_weights = choose_distance(model, vote_tuner)
        model = rebuild_index(
            model, replace(settings, feature_weights=candidate.model.settings.feature_weights)
        )
    model = override_settings(model, k=settings.fixed_k or min(KRIGING_K, model.max_leave_one_out_k))
    model, loss_parameters = fit_kriging(model, sampler, held_out, jobs)
    if settings.user_params.get("k") == "auto" and not settings.tune:
        model = select_best_k(model, scorer).model
    if not should_adjust:
        prediction = scorer.predict(model)
    elif model.labels:
        smoothing = float(np.exp(loss_parameters[-1]))
        model, prediction = fit_kriged_classification_adjustment(model, held_out, smoothing, jobs)
    else:
        force_additive = settings.adjust is True or is_target_clipped
        model, prediction = fit_regression_adjustment(
            [model], held_out, force_additive=force_additive, jobs=jobs
        )
    row_scores = scorer.compute_row_scores(prediction)
    return model, report_tuning_result(model, scorer, row_scores, has_learned_weights=has_learned_weights)


def _create_sampler(model: KNNModel, table: Table) -> Sampler:
    """Create a sampler over exactly those rows of `table` that `model` was fitted on."""
    table = replace(table, metadata=None)
    if len(model.training_rows) < len(table):
        table = table.take(model.training_rows.original_indices)
    return StableSampler(table, model.encoder, model.training_rows.encoded_rows, model.settings.seed)


def _rank_features(model: KNNModel, sampler: Sampler) -> list[str]:
    """Return the feature names by descending association score, then by name.

    Constant features and features with weight 0 come last.
    """
    names = [column.name for column in model.encoder.schema.features]
    weights = model.settings.feature_weights or {}
    sample_size = int(np.clip(_MAX_ELEMENTS // len(names), _MIN_SAMPLE_SIZE, _MAX_ROWS_FOR_FEATURE_SELECTION))
    scores = compute_association_scores(sampler, sampler.draw_rows(sample_size))
    score_by_name = dict(zip(sampler.column_names, scores.tolist(), strict=True))
    return sorted(names, key=lambda name: (weights.get(name) == 0, -score_by_name.get(name, -np.inf), name))


def _create_scorer(settings: KNNSettings, sampler: Sampler, jobs: int) -> LeaveOneOutScorer:
    """Create a scorer on a sample of the scorable rows that fits the time and memory limits."""
    if settings.tune:
        sample_size = sampler.compute_query_budget(_MIN_ROWS_FOR_TUNING, _MAX_ROWS_FOR_TUNING)
    else:
        sample_size = _MAX_ROWS_FOR_K_SELECTION
    if settings.tune or settings.score == "auc":
        max_rows_in_memory = _MAX_ELEMENTS // MAX_K // max(1, len(sampler.table.labels))
        sample_size = min(sample_size, max(_MIN_SAMPLE_SIZE, max_rows_in_memory))
    row_indices = sampler.draw_rows(sample_size, reverse=True)
    return LeaveOneOutScorer(sampler, row_indices[sampler.is_scorable[row_indices]], settings.score, jobs)


def _search_candidates(model: KNNModel, scorer: LeaveOneOutScorer) -> _SearchResult:
    """Tune the distance and the vote of `model`, or only k, or nothing, as its settings specify."""
    settings = model.settings
    if not settings.needs_tuning:
        return _SearchResult([Candidate(model, np.empty(0), np.empty(0))])
    if not settings.tune:
        return _SearchResult([select_best_k(model, scorer)])
    vote_tuner = VoteTuner(scorer, settings.fixed_k, settings.user_params)
    initial, has_learned_weights = choose_distance(model, vote_tuner)
    refined = vote_tuner.refine_vote(initial)
    best = vote_tuner.select_untuned_if_better(model, refined) or refined
    candidates = [best]
    # An untuned uniform vote may have the best accuracy, but gives coarse probabilities.
    if best.model.settings.vote != refined.model.settings.vote:
        candidates.append(refined)
    return _SearchResult(candidates, initial.model.index if has_learned_weights else None)


def _assign_leakage_groups(table: Table, duplicate_mode: str, jobs: int) -> Table:
    """Check `table` for leakage, and return it with its duplicates grouped. Unusable rows are retained."""
    # `KNNModel.fit` issues the notice about unusable rows.
    with collect_notices():
        row_indices = table.find_usable_rows()
    usable_table = table if len(row_indices) == len(table) else table.take(row_indices)
    checked_table, findings = check_leakage(usable_table, duplicate_mode, jobs)
    for warning in findings.leakage_warnings:
        emit_notice(warning)
    if checked_table.groups is None:
        return table
    groups = np.zeros(len(table), np.int32)
    groups[row_indices] = checked_table.groups
    return replace(table, groups=groups, group_kind=checked_table.group_kind)
