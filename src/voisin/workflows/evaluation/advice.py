"""The advice that an evaluation gives for classes with a low recall."""

from voisin.base.diagnostics import Diagnostic
from voisin.calibration.decision import DecisionRule


def create_low_recall_advice(
    labels: list[str], decision: DecisionRule, positive_label: str, *, is_recall_zero: bool, is_balanced: bool
) -> Diagnostic:
    """Create the message that names the classes `labels` and suggests how to raise their recall.

    `is_recall_zero` means that all of them have a recall of 0, and `is_balanced` that the model already has
    balanced class weights.
    """
    return Diagnostic(
        "low_recall",
        "The recall of {labels:list} is 0. {suggestion}"
        if is_recall_zero
        else "The recall of {labels:list} is low. {suggestion}",
        labels=labels,
        is_recall_zero=is_recall_zero,
        suggestion=_create_suggestion(labels, decision, positive_label, is_balanced=is_balanced),
    )


def _create_suggestion(
    labels: list[str], decision: DecisionRule, positive_label: str, *, is_balanced: bool
) -> Diagnostic:
    """Suggest the parameters that are not yet in use. A threshold can favor only one class."""
    if len(labels) == 1 and decision.threshold is None:
        if is_balanced:
            return Diagnostic(
                "suggest_threshold", "Set `positive={label!r}` with `threshold='auto'`.", label=labels[0]
            )
        return Diagnostic(
            "suggest_class_weight_or_threshold",
            "Set `class_weight='balanced'`, or `positive={label!r}` with `threshold='auto'`.",
            label=labels[0],
        )
    if labels == [positive_label]:
        return Diagnostic("suggest_lower_threshold", "Lower `threshold`.")
    if not is_balanced:
        return Diagnostic("suggest_class_weight", "Set `class_weight='balanced'`.")
    return Diagnostic(
        "suggest_more_data",
        "Add training rows of {labels:plural:this class/these classes}, or features that separate "
        "{labels:plural:it/them} from the others.",
        labels=labels,
    )
