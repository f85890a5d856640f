"""The training of one LVQ model on a table."""

from collections.abc import Mapping

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.notices import collect_notices, emit_notice, notify
from voisin.base.progress import track_progress
from voisin.base.threads import Threads
from voisin.jit.arrays import Vector
from voisin.lvq.model import LVQModel
from voisin.lvq.settings import LVQSettings
from voisin.lvq.training.initialization import compute_max_prototypes
from voisin.lvq.training.rare_classes import balance_class_weights, correct_priors_if_better, has_rare_class
from voisin.lvq.training.trainer import InitialPrototypes, Trainer
from voisin.lvq.training.training_set import EvaluationSet, TrainingSet
from voisin.tables.levels import align_label_keys, match_labels, remap_codes
from voisin.tables.table import Table

EVALUATION_SAMPLE_SIZE = 2000
_DEFAULT_PROTOTYPES_PER_CLASS = 3
# A class with no more expected draws per epoch than this is excluded, as if its weight were 0.
_MIN_EXPECTED_DRAWS = 1e-3


def fit_lvq(settings: LVQSettings, table: Table, jobs: int) -> LVQModel:
    """Train an LVQ model on `table`. If a class is rare, compare it with a class-balanced model.

    Each step depends on the previous one, so a network is trained on one thread, regardless of `jobs`.
    """
    table = table.select_usable_rows().to_dense()
    training_set = TrainingSet.from_table(
        table, scale=settings.scale, class_weight=settings.class_weight, jobs=jobs
    )
    if not _should_train_balanced_network(settings, training_set):
        return train_network(settings, training_set)
    balanced_set = balance_class_weights(training_set)
    if settings.should_balance_classes:
        balanced_model = train_network(settings, balanced_set)
        return correct_priors_if_better(None, balanced_model, training_set, settings.seed) or balanced_model

    def train_with_notices(candidate_set: TrainingSet) -> tuple[LVQModel, list[Diagnostic]]:
        with collect_notices() as notices:
            return train_network(settings, candidate_set), notices

    baseline_result, balanced_result = Threads(jobs).map(train_with_notices, [training_set, balanced_set])
    baseline_model, baseline_notices = baseline_result
    balanced_model, balanced_notices = balanced_result
    corrected_model = correct_priors_if_better(baseline_model, balanced_model, training_set, settings.seed)
    for notice in baseline_notices if corrected_model is None else balanced_notices:
        emit_notice(notice)
    return corrected_model or baseline_model


def _should_train_balanced_network(settings: LVQSettings, training_set: TrainingSet) -> bool:
    """Return whether to train with balanced weights. `class_weight` and `initial_prototypes` disable that."""
    if settings.class_weight is not None or settings.initial_prototypes is not None:
        return False
    if settings.should_balance_classes is None:
        return has_rare_class(training_set)
    return settings.should_balance_classes


def train_network(settings: LVQSettings, training_set: TrainingSet) -> LVQModel:
    """Train one network, restore its best epoch if the error diverged, and prune automatic prototypes."""
    class_totals = np.bincount(training_set.classes, training_set.weights)
    active_class_mask = class_totals * len(training_set.classes) > _MIN_EXPECTED_DRAWS * class_totals.sum()
    row_indices = np.flatnonzero(training_set.weights * active_class_mask[training_set.classes])
    class_counts = np.bincount(training_set.classes[row_indices], minlength=len(training_set.labels))
    initialization: InitialPrototypes | Vector[np.int64]
    if settings.initial_prototypes is None:
        initialization = _resolve_prototype_counts(settings, training_set.labels, class_counts)
    else:
        initialization = _embed_initial_prototypes(settings.initial_prototypes, training_set, class_counts)
    evaluation_set = _sample_evaluation_set(training_set, row_indices, settings.seed)

    trainer = Trainer(settings, training_set, row_indices, initialization, evaluation_set)
    initial_error = _compute_error_rate(trainer, evaluation_set)
    with track_progress("Training", trainer.epochs) as advance:
        history = trainer.train_until(trainer.epochs, advance).epoch_errors[:, 0]

    errors = np.append(initial_error, history)
    # With explicit prototypes and epochs, a rule runs as published, and its last epoch is always kept.
    can_restore_epoch = settings.initial_prototypes is None or settings.epochs is None
    tolerance = _compute_error_tolerance(errors.min(), len(evaluation_set.row_indices))
    if can_restore_epoch and errors[-1] > errors.min() + tolerance:
        best_epoch = len(errors) - 1 - int(errors[::-1].argmin())
        _notify_restored_epoch(settings.algorithm, errors, best_epoch)
        trainer = Trainer(settings, training_set, row_indices, initialization, evaluation_set)
        trainer.train_until(best_epoch)

    if settings.has_automatic_size:
        is_pruned = trainer.prune()
        epoch_count = len(trainer.epoch_errors)
        if is_pruned and epoch_count:
            history[epoch_count - 1] = _compute_error_rate(trainer, evaluation_set)
    return trainer.build_model(history)


def _compute_error_rate(trainer: Trainer, evaluation_set: EvaluationSet) -> float:
    """Compute the weighted error rate of the trainer's current network on `evaluation_set`."""
    error_mask = trainer.find_misclassified(evaluation_set.row_indices)
    return float((evaluation_set.error_weights * error_mask).sum())


def _notify_restored_epoch(algorithm: str, errors: Vector[np.float64], best_epoch: int) -> None:
    """Report that `best_epoch` is restored. `errors[0]` is the error rate before training."""
    notify(
        "best_epoch_restored",
        "The training error of {algorithm} rose from {best_error:.1%} to {final_error:.1%}, so the "
        "prototypes of epoch {epoch} were restored."
        if best_epoch
        else "The training error of {algorithm} rose from {best_error:.1%} to {final_error:.1%}, so the "
        "initial prototypes were restored.",
        algorithm=algorithm,
        best_error=float(errors[best_epoch]),
        final_error=float(errors[-1]),
        epoch=best_epoch,
    )


def _resolve_prototype_counts(
    settings: LVQSettings, labels: tuple[str, ...], class_counts: Vector[np.int64]
) -> Vector[np.int64]:
    """Return the number of prototypes of each class, which is at most its number of rows."""
    requested = settings.prototypes_per_class
    if requested is None:
        return np.minimum(compute_max_prototypes(class_counts), _DEFAULT_PROTOTYPES_PER_CLASS)
    if not isinstance(requested, Mapping):
        return np.minimum(class_counts, min(requested, class_counts.max()))
    requested = align_label_keys(requested, labels)
    row_counts = list(zip(labels, class_counts, strict=True))
    # A fold may lack a class, so a key that matches no label is not an error.
    missing_labels = [label for label, row_count in row_counts if row_count and label not in requested]
    if missing_labels:
        raise InputError(
            "missing_prototype_counts",
            "`prototypes_per_class` has a count for {specified_labels:list}, but not for "
            "{missing_labels:list}. Specify a count for each class, or one count for all classes.",
            specified_labels=list(requested),
            missing_labels=missing_labels,
        )
    return np.array([min(requested.get(label, 0), row_count) for label, row_count in row_counts])


def _embed_initial_prototypes(
    prototype_table: Table, training_set: TrainingSet, class_counts: Vector[np.int64]
) -> InitialPrototypes:
    """Validate the classes of the user's `prototype_table`, and embed its rows."""
    assert prototype_table.target is not None
    labels = training_set.labels
    classes = remap_codes(prototype_table.target, match_labels(prototype_table.labels, labels)[0])
    if (classes < 0).any():
        raise InputError(
            "invalid_prototype_class",
            "Every row of `initial_prototypes` must have one of the training classes: {labels:list}.",
            labels=list(labels),
        )
    missing_classes = np.setdiff1d(np.flatnonzero(class_counts), classes)
    if len(missing_classes):
        raise InputError(
            "missing_initial_prototypes",
            "`initial_prototypes` has no prototype of the {missing_labels:plural:class/classes} "
            "{missing_labels:list}. Provide at least one prototype per class.",
            missing_labels=[labels[code] for code in missing_classes],
        )
    embedding = training_set.embedding
    vectors = embedding.embed(embedding.encoder.transform(prototype_table))
    return InitialPrototypes(embedding.to_dense(vectors), classes)


def _sample_evaluation_set(
    training_set: TrainingSet, row_indices: Vector[np.int64], seed: int
) -> EvaluationSet:
    """Return `row_indices` as an evaluation set with one error bin and weights that sum to 1.

    Above `EVALUATION_SAMPLE_SIZE` rows, draw a sample that includes all rows of small classes.
    """
    weights = training_set.weights[row_indices]
    row_count = len(row_indices)
    if row_count > EVALUATION_SAMPLE_SIZE:
        classes = training_set.classes[row_indices]
        class_counts = np.bincount(classes)
        # Half of the sample is uniform over the rows, and half is uniform over the classes.
        balanced_probabilities = 1 / (len(class_counts) * np.maximum(class_counts, 1))
        sampling_rates = EVALUATION_SAMPLE_SIZE * (1 / row_count + balanced_probabilities) / 2
        inclusion_probabilities = sampling_rates.clip(max=1)[classes]
        sample_mask = np.random.default_rng([seed, 1]).random(row_count) < inclusion_probabilities
        row_indices = row_indices[sample_mask]
        weights = (weights / inclusion_probabilities)[sample_mask]
    return EvaluationSet(row_indices, np.zeros(len(row_indices), np.int64), weights / weights.sum(), 1)


def _compute_error_tolerance(min_error: float, row_count: int) -> float:
    """Return the largest rise above `min_error` that is attributed to chance rather than to divergence."""
    standard_error: float = ((min_error + 1 / row_count) / row_count) ** 0.5
    return max(0.01, 2 * standard_error)
