"""Early stopping: the stop-learning epoch of a run, from its two error curves (the MDC strategy)."""

import numpy as np
from numpy.typing import ArrayLike

WARMUP_EPOCHS = 10


def find_stop_epoch(validation_errors: ArrayLike, training_errors: ArrayLike) -> int:
    """Return the 1-based epoch to restore, given the validation and training error after each epoch.

    The candidates are the epochs after `WARMUP_EPOCHS`, from the last crossing of the two curves on. The
    lowest validation error wins, then the lowest training error, then the earliest epoch. If some candidates
    have a validation error below their training error, the lowest training error among those wins instead.

    >>> find_stop_epoch(validation_errors=[9] * 10 + [8, 6, 7], training_errors=[5] * 13)
    12
    """
    validation_errors = np.asarray(validation_errors)
    training_errors = np.asarray(training_errors)
    if len(validation_errors) <= WARMUP_EPOCHS:
        return len(validation_errors)
    unequal_epochs = np.flatnonzero(validation_errors != training_errors)
    below_training_mask = (validation_errors < training_errors)[unequal_epochs]
    crossing_epochs = unequal_epochs[1:][below_training_mask[1:] != below_training_mask[:-1]]
    candidates = np.arange(crossing_epochs.max(initial=WARMUP_EPOCHS), len(validation_errors))
    # A validation error below the training error is due to chance, so the training error decides there.
    optimistic_epochs = candidates[validation_errors[candidates] < training_errors[candidates]]
    if len(optimistic_epochs):
        return int(optimistic_epochs[training_errors[optimistic_epochs].argmin()]) + 1
    order = np.lexsort((training_errors[candidates], validation_errors[candidates]))
    return int(candidates[order[0]]) + 1
