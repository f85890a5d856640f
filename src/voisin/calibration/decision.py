"""The decision rule: predict the most probable class, predict a class by threshold, or abstain."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.json_values import State
from voisin.jit.arrays import TargetVector
from voisin.prediction.protocols import Prediction
from voisin.tables.levels import MISSING, UNSEEN, match_labels

# Absorbs rounding errors, so that three votes of five reach a threshold of 0.6.
_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class DecisionRule:
    """A rule that converts class probabilities to predictions. The default takes the most probable class."""

    min_confidence: float | None = None
    """The probability of the predicted class below which the rule abstains."""
    positive: str | None = None
    """The label of the class that `threshold` applies to."""
    threshold: float | str | None = None
    """The minimum probability at which `positive` is predicted, or "auto" to tune it."""
    cost: Mapping[str, float] | None = None
    """The cost of a false negative, under "fn", and of a false positive, under "fp"."""
    tuned_threshold: float | None = None
    """The threshold that was chosen for `threshold="auto"`."""

    def apply_overrides(self, **options: Any) -> "DecisionRule":
        """Return a copy with the user's `options` that are not None.

        `cost` implies `threshold="auto"`. A new `threshold` discards the previous cost and tuned threshold.
        """
        overrides = {name: value for name, value in options.items() if value is not None}
        if "cost" in overrides:
            overrides["cost"] = _validate_cost(overrides["cost"])
            overrides.setdefault("threshold", "auto")
        if "threshold" in overrides:
            overrides.setdefault("cost", None)
            overrides.setdefault("tuned_threshold", None)
        elif overrides.get("positive", self.positive) != self.positive:
            # A saved threshold applies only to the positive class that it was saved with.
            overrides["threshold"] = None
        return replace(self, **overrides)

    def __post_init__(self) -> None:
        if self.cost is not None and self.positive is None:
            raise InputError(
                "cost_without_positive",
                "`cost` requires `positive`, the class whose false negatives and false positives it weights.",
            )
        if (self.positive is None) != (self.threshold is None):
            raise InputError(
                "incomplete_threshold_rule",
                "`positive` and `threshold` must be set together: a class, and the minimum probability at "
                "which it is predicted.",
            )
        if self.cost is not None and self.threshold != "auto":
            raise InputError(
                "cost_with_fixed_threshold",
                "`cost` is minimised by `threshold='auto'`, so it cannot be combined with a numeric "
                "`threshold`. Omit one of them.",
            )
        _check_probability("min_confidence", self.min_confidence)
        _check_probability("threshold", self.effective_threshold)

    @property
    def effective_threshold(self) -> float | None:
        """The minimum probability at which `positive` is predicted, or None if unset or not yet tuned."""
        return self.tuned_threshold if self.threshold == "auto" else cast("float | None", self.threshold)

    @property
    def is_threshold_pending(self) -> bool:
        """Whether `threshold` is "auto" and has not been tuned yet."""
        return self.threshold == "auto" and self.tuned_threshold is None

    def to_state(self) -> State:
        """Return the fields that are set, as JSON values. `tuned_threshold` is stored as "chosen"."""
        state: State = {}
        if self.min_confidence is not None:
            state["min_confidence"] = float(self.min_confidence)
        if self.positive is not None:
            state["positive"] = self.positive
        if self.threshold is not None:
            state["threshold"] = "auto" if self.threshold == "auto" else float(self.threshold)
        if self.cost is not None:
            state["cost"] = self.cost
        if self.tuned_threshold is not None:
            state["chosen"] = float(self.tuned_threshold)
        return state

    @classmethod
    def from_state(cls, state: State) -> "DecisionRule":
        """Restore a rule from the result of `to_state`. An unknown key raises `TypeError`."""
        fields = dict(state.items())
        if "chosen" in fields:
            fields["tuned_threshold"] = fields.pop("chosen")
        return cls(**fields)

    @property
    def needs_probabilities(self) -> bool:
        """Whether `apply` uses class probabilities."""
        return self.min_confidence is not None or self.positive is not None

    def validate(self, labels: tuple[str, ...], return_probabilities: bool = False) -> None:
        """Raise `InputError` if this rule or `return_probabilities` does not suit a model with `labels`."""
        if (self.needs_probabilities or return_probabilities) and not labels:
            raise InputError(
                "option_requires_classes",
                "`probabilities` requires classes, but the model has a regression target."
                if return_probabilities
                else "`min_confidence` and `threshold` require classes, but the model has a regression "
                "target.",
                parameters=["probabilities"] if return_probabilities else ["min_confidence", "threshold"],
            )
        self.get_positive_code(labels)

    def apply(self, prediction: Prediction, labels: tuple[str, ...]) -> TargetVector:
        """Return the prediction for each row under this rule, with `MISSING` where it abstains."""
        values, probabilities = prediction
        if not self.needs_probabilities or probabilities is None:
            return values
        positive_code = self.get_positive_code(labels)
        if positive_code is not None:
            positive_mask = np.arange(len(labels)) == positive_code
            best_negative_codes = np.where(positive_mask, -1, probabilities).argmax(axis=1)
            values = np.where(values == positive_code, best_negative_codes, values)
        if self.min_confidence is not None:
            confidences = probabilities[np.arange(len(values)), values]
            values = np.where(confidences >= self.min_confidence * (1 - _RELATIVE_TOLERANCE), values, MISSING)
        if self.effective_threshold is not None:
            assert positive_code is not None
            min_probability = self.effective_threshold * (1 - _RELATIVE_TOLERANCE)
            values = np.where(probabilities[:, positive_code] >= min_probability, positive_code, values)
        return values.astype(np.int32)

    def get_positive_code(self, labels: tuple[str, ...]) -> int | None:
        """Return the index of `positive` in `labels`, or None if unset. Raise `InputError` if absent."""
        if self.positive is None:
            return None
        code = int(match_labels([self.positive.strip()], labels)[0][0])
        if code == UNSEEN:
            ensemble_hint = None
            if labels == tuple(map(str, range(len(labels)))):
                ensemble_hint = Diagnostic(
                    "ensemble_encodes_labels",
                    " scikit-learn's voting and stacking ensembles encode the labels as 0 to n − 1. To apply "
                    "a threshold there, wrap the ensemble in FixedThresholdClassifier.",
                )
            raise InputError(
                "unknown_positive_class",
                "`positive` is {positive:quoted}, but the classes are {labels:list:12}.{ensemble_hint}",
                positive=self.positive,
                labels=list(labels),
                ensemble_hint=ensemble_hint,
            )
        return code


def _check_probability(parameter: str, value: object) -> None:
    """Raise `InputError` unless `value` is None or a number in [0, 1]."""
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(
            "invalid_probability",
            "`{parameter}` must be a probability from 0 to 1, but it is {value}.",
            parameter=parameter,
            value=value if isinstance(value, Real) else repr(value),
        )


def _validate_cost(cost: object) -> dict[str, float]:
    """Return the positive, finite costs of "fn" and "fp" in the mapping `cost`. Each defaults to 1."""
    if isinstance(cost, Mapping):
        costs = {"fn": 1, "fp": 1} | dict(cost)
        is_positive = all(isinstance(value, Real) and 0 < float(value) < np.inf for value in costs.values())
        if len(costs) == 2 and is_positive:
            return {name: float(value) for name, value in costs.items()}
    raise InputError(
        "invalid_cost", "`cost` takes numbers above 0 for fn (a false negative) and fp (a false positive)."
    )
