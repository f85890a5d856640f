"""The LVQ settings of commands and estimators. The commands' help imports this, so it must load quickly."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

from voisin.base.errors import InputError
from voisin.base.validation import check_choice, check_integer, check_number
from voisin.encoding.scalings import check_scale

if TYPE_CHECKING:
    from voisin.tables.table import Table

ALGORITHMS = ("lvq1", "olvq1", "lvq21", "lvq3", "glvq", "grlvq", "gmlvq", "lgmlvq", "rslvq")
MAX_EPOCHS = 100_000


@dataclass(frozen=True)
class LVQSettings:
    """The validated parameters of LVQ, as `LVQClassifier` documents them. None selects a default."""

    algorithm: str = "glvq"
    prototypes_per_class: int | Mapping[str, int] | None = None
    epochs: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    initial_prototypes: "Table | None" = None
    """A table with the features of the training table, and one labeled row per prototype."""
    shuffle: bool = True
    scale: bool | str = True
    class_weight: str | Mapping[str, float] | None = None
    window: float = 0.3
    epsilon: float = 0.1
    steepness: float | None = None
    rank: int | None = None
    should_balance_classes: bool | None = None
    """Whether to train with balanced class weights. None does so if a class is rare and the AUC improves."""

    def __post_init__(self) -> None:
        check_scale(self.scale)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        if isinstance(self.prototypes_per_class, Mapping):
            for prototype_count in self.prototypes_per_class.values():
                check_integer("prototypes_per_class", prototype_count, 1)
        else:
            check_integer("prototypes_per_class", self.prototypes_per_class, 1, optional=True)
        check_integer("random_state", self.seed, 0)
        check_integer("epochs", self.epochs, 1, MAX_EPOCHS, optional=True)
        check_integer("rank", self.rank, 1, optional=True)
        check_number("window", self.window, 0, 1)
        check_number("epsilon", self.epsilon, 0, 1)
        check_number("steepness", self.steepness, 0, optional=True)
        rate = self.learning_rate
        if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < 1):
            raise InputError(
                "invalid_learning_rate",
                "`learning_rate` must be greater than 0 and less than 1, not {value!r}.",
                value=rate,
            )

    @property
    def has_automatic_size(self) -> bool:
        """Whether the prototype count is automatic, in which case single-row prototypes are avoided."""
        return self.prototypes_per_class is None and self.initial_prototypes is None
