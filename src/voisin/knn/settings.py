"""The k-NN settings. The commands' help imports this module, so it must load quickly."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.base.validation import check_choice, check_integer, check_number
from voisin.encoding.scalings import check_scale
from voisin.leakage.modes import DUPLICATE_MODES
from voisin.search.metrics import LEARNED_METRIC, METRIC_ALIASES, METRICS

if TYPE_CHECKING:
    from voisin.tables.table import Table

VOTE_RULES = ("uniform", "distance", "softmax", "kriging")
KRIGING_K = 32
"""The default k of the kriging vote."""
# The time of the kriging vote grows with the cube of k.
_MAX_KRIGING_K = 256
SCORE_NAMES = {"accuracy": "accuracy", "balanced": "balanced accuracy", "auc": "AUC"}


@dataclass(frozen=True)
class KNNSettings:
    """The settings that commands and estimators share, as `KNNClassifier` documents them.

    The estimators' names for `k`, `vote` and `score` are `n_neighbors`, `weights` and `scoring`.
    """

    k: int = 5
    metric: str = "manhattan"
    vote: str = "uniform"
    class_weight: str | Mapping[str, float] | None = None
    scale: bool | str = True
    feature_weights: Mapping[str, float] | None = None
    bandwidth: float = 1.0
    reduce_hubs: bool = False
    tune: bool = False
    adjust: bool | str | None = None
    keep: int | None = None
    score: str = "accuracy"
    copies: str = "auto"
    seed: int = 0
    user_params: Mapping[str, Any] = field(default_factory=dict)
    """The options that the user set explicitly. Tuning changes only the other fields."""

    @classmethod
    def from_options(cls, **options: Any) -> "KNNSettings":
        """Create settings from a user's `options`, in which None means unset and `k` may be "auto"."""
        user_params = {name: _to_builtin(value) for name, value in options.items() if value is not None}
        metric = user_params.get("metric")
        if isinstance(metric, str):
            user_params["metric"] = METRIC_ALIASES.get(metric, metric)
        has_softmax_option = user_params.get("reduce_hubs") or "bandwidth" in user_params
        if has_softmax_option and user_params.get("vote") != "softmax":
            raise InputError(
                "softmax_vote_required",
                "`bandwidth` and `reduce_hubs` apply only to the softmax vote. Set `weights='softmax'`.",
            )
        field_values = {name: value for name, value in user_params.items() if (name, value) != ("k", "auto")}
        if _implies_kriging(user_params):
            field_values = {"vote": "kriging"} | field_values
        if user_params.get("tune") and field_values.get("vote") == "kriging":
            field_values = {"metric": LEARNED_METRIC} | field_values
        return cls(**field_values, user_params=user_params)

    def __post_init__(self) -> None:
        check_scale(self.scale)
        check_integer("n_neighbors", self.k, 1)
        check_choice("metric", self.metric, (*METRICS, LEARNED_METRIC))
        check_choice("weights", self.vote, VOTE_RULES)
        check_number("bandwidth", self.bandwidth, 1e-100, 1e100)
        check_integer("keep", self.keep, 1, optional=True)
        if not isinstance(self.adjust, bool | None) and self.adjust != "auto":
            raise InputError(
                "invalid_choice",
                "`{parameter}` must be True, False, 'auto' or None, not {value!r}.",
                parameter="adjust",
                choices=[True, False, "auto", None],
                value=self.adjust,
            )
        check_choice("scoring", self.score, SCORE_NAMES)
        check_choice("copies", self.copies, DUPLICATE_MODES)
        if self.metric in ("cosine", "chebyshev") and (self.tune or self.vote in ("softmax", "kriging")):
            raise InputError(
                "unsupported_metric",
                "`tune=True` requires the Manhattan or Euclidean distance, not `metric={metric!r}`."
                if self.tune
                else "`weights={vote!r}` requires the Manhattan or Euclidean distance, not "
                "`metric={metric!r}`.",
                parameter="tune" if self.tune else "weights",
                metric=self.metric,
                vote=self.vote,
            )
        if self.metric == LEARNED_METRIC and self.vote != "kriging":
            raise InputError(
                "learned_metric_without_kriging",
                "`metric='learned'` requires a model that predicts with `weights='kriging'`, not {vote!r}.",
                vote=self.vote,
            )
        if self.vote == "kriging":
            check_integer("n_neighbors", self.k, 1, _MAX_KRIGING_K)
        if self.metric == "cosine" and isinstance(self.scale, str):
            raise InputError(
                "cosine_with_scaling",
                "`metric='cosine'` uses unscaled values, so `scale={scale!r}` does not apply. Omit `scale`.",
                scale=self.scale,
            )

    @property
    def needs_tuning(self) -> bool:
        """Whether fitting selects settings by leave-one-out."""
        return self.tune or self.user_params.get("k") == "auto"

    @property
    def needs_scoring(self) -> bool:
        """Whether fitting predicts held-out training rows."""
        return self.needs_tuning or self.needs_adjustment or self.vote == "kriging"

    @property
    def needs_adjustment(self) -> bool:
        """Whether fitting tries an additive model, and calibrates the probabilities."""
        return self.tune if self.adjust is None else bool(self.adjust)

    @property
    def is_untuned(self) -> bool:
        """Whether fitting only scales and stores the rows."""
        return not (self.needs_scoring or self.keep or self.reduce_hubs)

    @property
    def fixed_k(self) -> int | None:
        """The value of `k`, or None if fitting selects it."""
        is_selectable = self.needs_tuning or self.vote == "kriging"
        return None if is_selectable and self.user_params.get("k", "auto") == "auto" else self.k

    def check_target(self, table: "Table") -> None:
        """Reject settings that require classes if `table` has a regression target."""
        if table.is_regression and self.class_weight is not None:
            raise InputError(
                "class_weight_with_regression",
                "`class_weight` applies only to classification, but the table has a regression target.",
            )
        if table.is_regression and self.score != "accuracy":
            raise InputError(
                "scoring_with_regression",
                "`scoring={scoring!r}` applies only to classification. For a regression target, tuning "
                "minimises the RMSE.",
                scoring=self.score,
            )

    def get_effective_params(self) -> JsonObject:
        """Return the settings that predictions depend on. The others control how these are selected."""
        return {
            "k": self.k,
            "metric": self.metric,
            "vote": self.vote,
            "class_weight": self.class_weight,
            "scale": self.scale,
            "feature_weights": self.feature_weights,
            "bandwidth": self.bandwidth,
            "reduce_hubs": self.reduce_hubs,
        }


def check_k(k: int, row_count: int, *, held_out_unit: Literal["row", "group"] | None = None) -> None:
    """Raise `InputError` unless `k` is an integer from 1 to `row_count`.

    For leave-one-out, `held_out_unit` names what `row_count` already excludes, for the message.
    """
    check_integer("n_neighbors", k, 1)
    if k <= row_count:
        return
    qualifier = None
    if held_out_unit == "row":
        qualifier = Diagnostic("row_held_out", " besides the held-out row")
    elif held_out_unit == "group":
        qualifier = Diagnostic("group_held_out", " outside the largest group")
    raise InputError(
        "too_few_rows",
        "`n_neighbors` is {k:,}, but there {row_count:plural:is/are} only {row_count:count:training row}"
        "{qualifier}. Lower `n_neighbors`.",
        k=k,
        row_count=row_count,
        qualifier=qualifier,
    )


def _implies_kriging(user_params: Mapping[str, Any]) -> bool:
    """Return whether the vote defaults to kriging: for a learned metric, or if `tune` is free to select it.

    With `adjust=False`, tuning gives a model that its settings alone describe, so that it runs on a cluster.
    """
    if "metric" in user_params:
        return bool(user_params["metric"] == LEARNED_METRIC)
    k = user_params.get("k")
    is_k_too_large = isinstance(k, int) and k > _MAX_KRIGING_K
    return bool(user_params.get("tune")) and user_params.get("adjust") is not False and not is_k_too_large


def _to_builtin(value: Any) -> Any:
    """Convert a mapping of weights or a NumPy scalar to built-in types, which JSON can represent."""
    if isinstance(value, Mapping):
        return {key: float(weight) for key, weight in value.items()}
    return value.item() if getattr(value, "shape", None) == () else value
