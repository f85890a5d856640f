"""The settings of a study. The command imports its defaults from here, so this module must load quickly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from voisin.base.errors import InputError
from voisin.base.validation import check_choice, check_integer
from voisin.leakage.modes import DUPLICATE_MODES
from voisin.lvq.settings import LVQSettings

SELECTION_RULES = ("error", "protocol")
MAX_SUBSETS = 99
MAX_FOLDS = 100
MAX_PATTERNS = 99


@dataclass(frozen=True, kw_only=True)
class StudySettings:
    """The validated settings of a study. Each field is the `voisin study` option of the same name."""

    algorithm: str = "lvq1"
    size: int | None = None
    subsets: int | None = None
    features: Sequence[str | Sequence[str]] = ()
    folds: int = 4
    patterns: int = 20
    epochs: int = 200
    learning_rate: float | None = None
    select: str = "error"
    copies: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        # The constructor validates the LVQ parameters.
        LVQSettings(self.algorithm, epochs=self.epochs, learning_rate=self.learning_rate)
        check_choice("select", self.select, SELECTION_RULES)
        check_choice("copies", self.copies, DUPLICATE_MODES)
        check_integer("folds", self.folds, 2, MAX_FOLDS)
        check_integer("patterns", self.patterns, 1, MAX_PATTERNS)
        check_integer("epochs", self.epochs, 1)
        check_integer("seed", self.seed, 0)
        check_integer("size", self.size, 1, optional=True)
        check_integer("subsets", self.subsets, 1, MAX_SUBSETS, optional=True)
        if self.features and (self.size or self.subsets):
            raise InputError(
                "conflicting_subset_parameters",
                "`features` specifies the subsets, so it cannot be combined with `size` or `subsets`. Pass "
                "either `features` or those two.",
            )

    def resolve_feature_subsets(self, feature_names: Sequence[str]) -> list[tuple[int, ...]]:
        """Return the distinct subsets in `features`, each as ascending indices into `feature_names`."""
        from voisin.tables.names import ColumnNames

        entries = [self.features] if isinstance(self.features, str) else self.features
        column_names = ColumnNames(feature_names, noun="feature")

        def resolve_indices(entry: str | Sequence[str]) -> Iterable[int]:
            if not isinstance(entry, str):
                return {column_names.require_index(name, "features") for name in entry}
            if entry == "all":
                return range(len(feature_names))
            return column_names.require_indices([entry], "features")

        subsets = list(dict.fromkeys(tuple(sorted(resolve_indices(entry))) for entry in entries))
        if () in subsets or len(subsets) > MAX_SUBSETS:
            raise InputError(
                "invalid_feature_subsets",
                "`features` must be at most {max_subset_count} non-empty lists of columns, such as a,b,c, or "
                "'all'.",
                max_subset_count=MAX_SUBSETS,
            )
        return subsets
