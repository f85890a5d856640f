"""Class-balanced training with prior correction, for tables that have a rare class.

If a rare class overlaps another class, training repels its prototypes and the AUC falls to chance level. A
second network is therefore trained with balanced class weights, and a logistic regression restores the class
priors. Because p ∝ d^(−sharpness), a factor on the probability of a class is a factor on its distances.
"""

from dataclasses import replace

import numpy as np

from voisin.base.notices import notify
from voisin.jit.arrays import Matrix, Vector
from voisin.lvq.model import MAX_DISTANCE_FACTOR, LVQModel
from voisin.lvq.probabilities import MAX_LOG_RATIO, compute_class_distances, compute_log_ratios
from voisin.lvq.training.training_set import TrainingSet
from voisin.model_selection.metrics import compute_aucs, compute_nanmean
from voisin.prediction.logistic import fit_stacking_weights, softmax
from voisin.tables.sampling import draw_stratified_sample

# A class is rare if its total weight is below this fraction of that of the largest class.
_RARE_CLASS_RATIO = 1 / 3
# The AUC of a class with fewer rows is uninformative.
_MIN_CLASS_SIZE = 10
_AUC_SAMPLE_SIZE = 4000
_MIN_AUC_GAIN = 0.01


def has_rare_class(training_set: TrainingSet) -> bool:
    """Return whether a class with at least `_MIN_CLASS_SIZE` rows is rare."""
    class_totals = _sum_class_weights(training_set)
    rare_mask = class_totals < _RARE_CLASS_RATIO * class_totals.max()
    return bool((rare_mask & _compute_eligible_mask(training_set)).any())


def balance_class_weights(training_set: TrainingSet) -> TrainingSet:
    """Return `training_set` with row weights that balance the classes."""
    factors = _compute_balancing_factors(training_set)
    return replace(training_set, weights=training_set.weights * factors[training_set.classes])


def correct_priors_if_better(
    baseline_model: LVQModel | None, balanced_model: LVQModel, training_set: TrainingSet, seed: int
) -> LVQModel | None:
    """Return `balanced_model` with distance factors that restore the class priors of `training_set`.

    Return None if there is a `baseline_model` and the AUC does not improve on it by over `_MIN_AUC_GAIN`.
    """
    class_count = len(training_set.labels)
    class_totals = _sum_class_weights(training_set)
    sample_indices = draw_stratified_sample(
        training_set.classes.astype(np.intp),
        _AUC_SAMPLE_SIZE,
        seed,
        min_per_stratum=_AUC_SAMPLE_SIZE // (2 * class_count),
    )
    true_classes = training_set.classes[sample_indices]
    weights = training_set.weights[sample_indices]
    sample_totals = np.bincount(true_classes, weights, class_count).clip(1e-300)
    weights = weights * (class_totals / sample_totals)[true_classes]

    def compute_scores(model: LVQModel) -> Matrix[np.float64]:
        vectors = training_set.evaluation_vectors.take(sample_indices)
        distances = model.assign_prototypes(vectors, return_distances=True).distances
        log_ratios = compute_log_ratios(compute_class_distances(distances, model.classes, class_count))
        return -model.sharpness * np.minimum(log_ratios, MAX_LOG_RATIO)

    def compute_mean_auc(scores: Matrix[np.float64]) -> float:
        aucs = compute_aucs(true_classes, softmax(scores))
        return compute_nanmean(aucs[_compute_eligible_mask(training_set)])

    scores = compute_scores(balanced_model)
    if baseline_model is not None:
        baseline_auc = compute_mean_auc(compute_scores(baseline_model))
        if not compute_mean_auc(scores) > baseline_auc + _MIN_AUC_GAIN:
            return None

    log_priors = np.log(class_totals / class_totals.sum() + 1e-12)
    stacking_inputs = np.array([np.broadcast_to(log_priors, scores.shape).T, scores.T])
    stacking = fit_stacking_weights(stacking_inputs, true_classes, weights / weights.mean())
    sharpness = balanced_model.sharpness * max(0.01, float(stacking.coefficients[1]))
    biases = stacking.coefficients[0] * log_priors + stacking.intercepts
    factors = np.exp(np.minimum((biases.max() - biases) / sharpness, np.log(MAX_DISTANCE_FACTOR)))
    notify(
        "rare_class_balanced",
        "A class is rare, so the prototypes were trained with balanced class weights, and their distances "
        "were corrected for the true class proportions. To raise the recall of the rare class, set "
        "`threshold`.",
    )
    history = balanced_model.history.copy()
    selected_epoch = balanced_model.settings["kept_epoch"]
    if selected_epoch:
        error_mask = stacking.probabilities.argmax(axis=1) != true_classes
        history[selected_epoch - 1] = np.average(error_mask, weights=weights)
    return replace(balanced_model, sharpness=sharpness, distance_factors=factors, history=history)


def _sum_class_weights(training_set: TrainingSet) -> Vector[np.float64]:
    """Return the total row weight of each class."""
    class_totals = np.bincount(training_set.classes, training_set.weights, len(training_set.labels))
    return class_totals.astype(np.float64)


def _compute_eligible_mask(training_set: TrainingSet) -> Vector[np.bool_]:
    """Return the mask of the classes that have at least `_MIN_CLASS_SIZE` rows."""
    return np.bincount(training_set.classes, minlength=len(training_set.labels)) >= _MIN_CLASS_SIZE


def _compute_balancing_factors(training_set: TrainingSet) -> Vector[np.float64]:
    """Compute the factor that scales each class to the weight of the largest, or 1 if it has too few rows."""
    class_totals = _sum_class_weights(training_set)
    return np.where(_compute_eligible_mask(training_set), class_totals.max() / class_totals.clip(1e-100), 1.0)
