"""The options of the decision rule, and those that add uncertainty estimates to the predictions."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

from voisin.base.validation import build_unique_mapping
from voisin.cli.options.common import create_option, parse_pairs

if TYPE_CHECKING:
    from voisin.calibration.decision import DecisionRule

_create_prediction_option = partial(create_option, panel="Predictions")

Interval = Annotated[
    float | None,
    _create_prediction_option(
        "--interval", "LEVEL", "Add a prediction interval or set with this coverage, such as 0.9."
    ),
]
Novelty = Annotated[
    bool,
    _create_prediction_option(
        "--novelty", None, "Add a novelty score: the fraction of training rows with nearer neighbours."
    ),
]


@dataclass(frozen=True)
class DecisionOptions:
    """The options that convert class probabilities to a prediction."""

    min_confidence: Annotated[
        float | None,
        _create_prediction_option(
            "--min-confidence", "P", "Abstain if the prediction's probability is below P."
        ),
    ] = None
    positive: Annotated[
        str | None, _create_prediction_option("--positive", "LABEL", "Positive class, for --threshold.")
    ] = None
    threshold: Annotated[
        str | None,
        _create_prediction_option(
            "--threshold", "P|auto", "Minimum probability to predict --positive; auto tunes it."
        ),
    ] = None
    cost: Annotated[
        str | None,
        _create_prediction_option(
            "--cost",
            "fn=5,fp=1",
            "Tune the threshold for these false negative and false positive costs.",
        ),
    ] = None

    def to_decision(self, saved_rule: "DecisionRule | None" = None) -> "DecisionRule":
        """Build the decision rule. Options that are set override those of a model's `saved_rule`."""
        from voisin.calibration.decision import DecisionRule

        options = asdict(self)
        with suppress(TypeError, ValueError):
            options["threshold"] = float(options["threshold"])
        cost_pairs = parse_pairs(self.cost or "", float)
        if cost_pairs:
            options["cost"] = build_unique_mapping("cost", cost_pairs)
        return (saved_rule or DecisionRule()).apply_overrides(**options)
