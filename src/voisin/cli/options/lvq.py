"""The options of LVQ training."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from voisin.base.errors import InputError
from voisin.base.validation import build_unique_mapping
from voisin.cli.options.common import create_option, parse_pairs
from voisin.lvq.settings import LVQSettings

if TYPE_CHECKING:
    from voisin.families import ModelSettings
    from voisin.tables.options import ReadOptions
    from voisin.tables.table import Table


_create_lvq_option = partial(create_option, panel="LVQ")


Epochs = Annotated[
    int | None,
    _create_lvq_option(
        "--epochs", "N", "Number of training epochs.", "depends on the table size; 200 in a study"
    ),
]
LearningRate = Annotated[
    float | None,
    _create_lvq_option("--learning-rate", "RATE", "Initial learning rate.", "depends on the algorithm"),
]


@dataclass(frozen=True)
class LVQOptions:
    """The options that apply only to LVQ."""

    prototypes: Annotated[
        str | None,
        _create_lvq_option(
            "--prototypes", "N", "Prototypes per class: one count, or as in sick=6,well=2.", "up to 3"
        ),
    ] = None
    epochs: Epochs = None
    learning_rate: LearningRate = None
    initial_prototypes: Annotated[
        str | None,
        _create_lvq_option("--initial-prototypes", "FILE", "Labelled table of initial prototypes."),
    ] = None
    shuffle: Annotated[
        bool, _create_lvq_option("--shuffle/--no-shuffle", None, "Shuffle the rows before each epoch.")
    ] = True
    window: Annotated[float, _create_lvq_option("--window", "W", "Window width of lvq21 and lvq3.")] = (
        LVQSettings.window
    )
    epsilon: Annotated[
        float, _create_lvq_option("--epsilon", "E", "Rate factor of lvq3 when both prototypes are correct.")
    ] = LVQSettings.epsilon
    steepness: Annotated[
        float | None,
        _create_lvq_option(
            "--steepness", "S", "Steepness of the sigmoid in the GLVQ loss.", "depends on the table"
        ),
    ] = None
    rank: Annotated[
        int | None, _create_lvq_option("--rank", "N", "Matrix rank of gmlvq and lgmlvq.", "up to 32")
    ] = None

    def to_settings(self, algorithm: str, **shared_settings: object) -> LVQSettings:
        """Return the options as model settings, without the initial prototypes.

        `load_initial_prototypes` adds those later, because reading them requires the training table.
        """
        options = asdict(self)
        options.update(shared_settings, initial_prototypes=None)
        del options["prototypes"]
        return LVQSettings(algorithm, _parse_prototype_counts(self.prototypes), **options)

    def load_initial_prototypes(
        self, settings: "ModelSettings", training: "Table", read_options: "ReadOptions"
    ) -> "ModelSettings":
        """Read the `--initial-prototypes` file, if any, into `settings`. k-NN settings are unchanged."""
        from voisin.io.reading.sample import open_sample

        if self.initial_prototypes is None or not isinstance(settings, LVQSettings):
            return settings
        with open_sample(self.initial_prototypes, read_options) as sample:
            prototypes = sample.read_test_set(training.schema, training.labels).table
            return replace(settings, initial_prototypes=prototypes)


def _parse_prototype_counts(text: str | None) -> int | dict[str, int] | None:
    """Parse the value of `--prototypes` into one count for all classes, a count per label, or None."""
    if text is None:
        return None
    if text.strip().isdecimal():
        return int(text)
    pairs = parse_pairs(text, int)
    if not pairs:
        raise InputError(
            "invalid_prototypes_option",
            "--prototypes must be an integer, or a list such as sick=6,well=2, not {value:quoted}.",
            value=text,
        )
    return build_unique_mapping("prototypes", pairs)
