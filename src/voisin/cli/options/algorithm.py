"""The ALGORITHM argument, and the construction of model settings from it and its family's options."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from voisin.base.errors import InputError
from voisin.base.validation import check_choice
from voisin.cli.options.common import list_changed_options
from voisin.cli.options.knn import KNNOptions
from voisin.cli.options.lvq import LVQOptions
from voisin.leakage.modes import DUPLICATE_MODES
from voisin.lvq.settings import ALGORITHMS

if TYPE_CHECKING:
    from voisin.families import ModelSettings

ALGORITHM_NAMES = ("knn", *ALGORITHMS)
Algorithm = Annotated[str, Argument(metavar="ALGORITHM", help=f"One of {', '.join(ALGORITHM_NAMES)}.")]

# The fields of `KNNOptions` that also apply to LVQ.
_SHARED_OPTIONS = ("--scale", "--scaling", "--class-weight")


def build_settings(
    algorithm: str, knn_options: KNNOptions, lvq_options: LVQOptions, seed: int, duplicate_mode: str
) -> "ModelSettings":
    """Build the settings of `algorithm`, rejecting the options of the other family."""
    return build_settings_by_name([algorithm], knn_options, lvq_options, seed, duplicate_mode)[
        algorithm.lower()
    ]


def build_settings_by_name(
    algorithms: Sequence[str],
    knn_options: KNNOptions,
    lvq_options: LVQOptions,
    seed: int,
    duplicate_mode: str,
) -> dict[str, "ModelSettings"]:
    """Build the settings of each of `algorithms`, by lowercase name. Reject options that apply to none."""
    names = list(dict.fromkeys(algorithm.lower() for algorithm in algorithms))
    for name in names:
        if name not in (*ALGORITHM_NAMES, "tuned"):
            raise InputError(
                "unknown_algorithm",
                "ALGORITHM must be one of {choices:list:20}, not {value!r}.",
                choices=list(ALGORITHM_NAMES),
                value=name,
            )
    if not any(name in ALGORITHMS for name in names):
        _reject_changed_options(lvq_options, "LVQ", names[0])
    if all(name in ALGORITHMS for name in names):
        _reject_changed_options(knn_options, "knn", names[0], allowed_options=_SHARED_OPTIONS)
    check_choice("copies", duplicate_mode, DUPLICATE_MODES)
    settings_by_name: dict[str, ModelSettings] = {}
    for name in names:
        if name in ALGORITHMS:
            settings_by_name[name] = lvq_options.to_settings(
                name, seed=seed, **knn_options.get_shared_settings()
            )
        else:
            should_tune = knn_options.tune or name == "tuned"
            settings_by_name[name] = replace(knn_options, tune=should_tune).to_settings(seed, duplicate_mode)
    return settings_by_name


def _reject_changed_options(
    options: KNNOptions | LVQOptions, family: str, algorithm: str, allowed_options: Collection[str] = ()
) -> None:
    """Raise `InputError` if an option of `family` outside `allowed_options` differs from its default."""
    for option in list_changed_options(options):
        if option not in allowed_options:
            raise InputError(
                "option_of_other_family",
                "{option} is an option of {family}, not of {algorithm}. Remove it.",
                option=option,
                family=family,
                algorithm=algorithm,
            )
