"""The options of k-NN."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated

from voisin.base.errors import InputError
from voisin.base.validation import build_unique_mapping
from voisin.cli.options.common import create_option, parse_pairs
from voisin.knn.settings import KNNSettings
from voisin.search.metrics import METRICS

_create_knn_option = partial(create_option, panel="k-NN")
Metric = Annotated[str | None, _create_knn_option("--metric", "NAME", f"{', '.join(METRICS)}.", "manhattan")]
ColumnWeights = Annotated[
    list[str] | None,
    _create_knn_option("--weight", "COLUMN=W", "Feature weight of a column. Repeatable.", "1"),
]
Scale = Annotated[bool, create_option("--scale/--no-scale", None, "Scale the numeric columns.")]
Scaling = Annotated[
    str | None, create_option("--scaling", "NAME", "std, robust (to outliers) or range.", "std")
]


@dataclass(frozen=True)
class KNNOptions:
    """The k-NN options. `scale`, `scaling` and `class_weight` also apply to LVQ."""

    k: Annotated[
        str | None,
        _create_knn_option("--k", "N|auto", "Number of neighbours; auto tunes it by leave-one-out.", "5"),
    ] = None
    metric: Annotated[
        str | None,
        _create_knn_option("--metric", "NAME", f"{', '.join(METRICS)}, or learned.", "manhattan"),
    ] = None
    vote: Annotated[
        str | None,
        _create_knn_option(
            "--vote", "NAME", "Neighbour weights: uniform, distance, softmax or kriging.", "uniform"
        ),
    ] = None
    bandwidth: Annotated[
        float | None, _create_knn_option("--bandwidth", "B", "Bandwidth of the softmax vote.", "1")
    ] = None
    reduce_hubs: Annotated[
        bool | None,
        _create_knn_option(
            "--reduce-hubs/--no-reduce-hubs",
            None,
            "Down-weight hubs: rows that are neighbours of many others.",
        ),
    ] = None
    class_weight: Annotated[
        str | None, create_option("--class-weight", "W", "Class weights: balanced, or as in sick=5,well=1.")
    ] = None
    weight: ColumnWeights = None
    scale: Scale = True
    scaling: Scaling = None
    tune: Annotated[
        bool, _create_knn_option("--tune", None, "Learn the metric, the vote and an adjustment.")
    ] = False
    adjust: Annotated[
        bool | None,
        _create_knn_option(
            "--adjust/--no-adjust",
            None,
            "Adjust the neighbours with an additive model.",
            "with --tune, if it scores better",
        ),
    ] = None
    keep: Annotated[
        int | None, _create_knn_option("--keep", "N", "Select the N best features.", min_value=1)
    ] = None
    score: Annotated[
        str | None,
        _create_knn_option("--score", "NAME", "Tuning metric: accuracy, balanced or auc.", "accuracy"),
    ] = None

    def to_settings(self, seed: int, duplicate_mode: str) -> KNNSettings:
        """Parse and validate the options, and return them as model settings."""
        k = _parse_k(self.k)
        options = asdict(self)
        options.update(self.get_shared_settings(), k=k, seed=seed, copies=duplicate_mode)
        del options["scaling"]
        del options["weight"]
        if self.weight:
            options["feature_weights"] = build_unique_mapping(
                "weight", map(_parse_column_weight, self.weight)
            )
        settings = KNNSettings.from_options(**options)
        if self.score is not None and not (settings.needs_tuning or settings.keep):
            raise InputError(
                "score_without_tuning",
                "--score is the metric that --k auto and --tune maximise. Pass one of them too.",
            )
        return settings

    def get_shared_settings(self) -> dict[str, object]:
        """Return the `scale` and `class_weight` settings, which k-NN and LVQ share."""
        if self.scaling is not None and not self.scale:
            raise InputError(
                "scaling_with_no_scale",
                "--scaling and --no-scale are mutually exclusive. Pass only one of them.",
            )
        scale = self.scale if self.scaling in (None, "std") else self.scaling
        return {"scale": scale, "class_weight": _parse_class_weight(self.class_weight)}


def _parse_k(text: str | None) -> int | str | None:
    """Parse the value of `--k` into an integer, "auto" or None."""
    if text is None or text == "auto":
        return text
    if not text.isdecimal():
        raise InputError(
            "invalid_k_option",
            "--k must be an integer of at least 1, or auto, not {value:quoted}.",
            value=text,
        )
    return int(text)


def _parse_class_weight(text: str | None) -> str | dict[str, float] | None:
    """Parse the value of `--class-weight` into a weight per label, "balanced" or None."""
    if text is None or text == "balanced":
        return text
    pairs = parse_pairs(text, float)
    if not pairs:
        raise InputError(
            "invalid_class_weight_option",
            "--class-weight must be balanced, or a list such as sick=5,well=1, not {value:quoted}.",
            value=text,
        )
    return build_unique_mapping("class_weight", pairs)


def _parse_column_weight(text: str) -> tuple[str, float]:
    """Parse one `COLUMN=W` value of `--weight` into the column name and its weight."""
    column_name, _, weight = text.rpartition("=")
    if column_name:
        with suppress(ValueError):
            return column_name.strip(), float(weight)
    raise InputError(
        "invalid_weight_option",
        "--weight must be a column and a number, such as age=2.5, not {value:quoted}.",
        value=text,
    )
