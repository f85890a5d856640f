"""Validation and computation of class weights."""

from collections.abc import Mapping

import numpy as np

from voisin.base.errors import InputError
from voisin.jit.arrays import IndexVector, Vector
from voisin.tables import limits
from voisin.tables.levels import align_label_keys

ClassWeight = str | Mapping[str, float] | None


def compute_class_weights(
    class_weight: ClassWeight, labels: tuple[str, ...], class_totals: Vector[np.float64] | IndexVector
) -> Vector[np.float64]:
    """Return one weight per label. `class_totals` holds the row count or total row weight of each class.

    `class_weight="balanced"` gives every non-empty class the same total weight. A class that a mapping
    omits has weight 1.
    """
    if class_weight is None:
        return np.ones(len(labels))
    if class_weight == "balanced":
        mean_total = class_totals.sum() / np.count_nonzero(class_totals)
        balanced_weights: Vector[np.float64] = mean_total / np.where(class_totals > 0, class_totals, np.inf)
        return balanced_weights
    if not isinstance(class_weight, Mapping):
        raise InputError(
            "invalid_class_weight",
            "`class_weight` must be None, 'balanced' or a mapping from classes to weights, not {value!r}.",
            value=class_weight,
        )
    weight_by_label = align_label_keys(class_weight, labels)
    unknown_labels = set(weight_by_label) - set(labels)
    # A fold may lack a class, so an unknown key is an error only if it may be a mistyped label.
    if unknown_labels and set(labels) - set(weight_by_label):
        raise InputError(
            "unknown_class_in_class_weight",
            "`class_weight` contains the unknown {unknown_labels:plural:class/classes} "
            "{unknown_labels:list}. The classes are {labels:list}.",
            unknown_labels=sorted(unknown_labels),
            labels=list(labels),
        )
    weights = np.array([weight_by_label.get(label, 1.0) for label in labels], np.float64)
    is_in_range = ((weights >= 0) & (weights <= limits.MAX_WEIGHT)).all()
    if not (is_in_range and (weights * class_totals).any()):
        raise InputError(
            "class_weight_out_of_range",
            "The values of `class_weight` must be from 0 to {max_weight:g}, and at least one class with "
            "training rows must have a positive weight.",
            max_weight=limits.MAX_WEIGHT,
        )
    return weights
