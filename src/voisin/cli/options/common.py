"""Options that several commands take, each declared once."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Option
from typer.models import OptionInfo

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Value = TypeVar("Value")
_MULTIPLE_FILES_HELP = "Repeat for several files; - is standard input."


def create_option(
    name: str,
    metavar: str | None,
    help_text: str,
    default_text: str | None = None,
    panel: str | None = None,
    *,
    min_value: int | None = None,
    max_value: int | None = None,
) -> OptionInfo:
    """Declare a Typer option. `default_text` replaces the parameter's default value in the help."""
    if default_text is not None:
        help_text = f"{help_text} Default: {default_text}."
    option: OptionInfo = Option(
        name,
        metavar=metavar,
        help=help_text,
        show_default=default_text is None,
        rich_help_panel=panel,
        min=min_value,
        max=max_value,
    )
    return option


Training = Annotated[
    list[str], create_option("--training", "FILE", f"Training table. {_MULTIPLE_FILES_HELP}")
]
Sample = Annotated[list[str], create_option("--sample", "FILE", f"Table to predict. {_MULTIPLE_FILES_HELP}")]
Test = Annotated[
    list[str] | None, create_option("--test", "FILE", f"Labelled test table. {_MULTIPLE_FILES_HELP}")
]
ModelFile = Annotated[Path, create_option("--model", "FILE", "Model file.")]
Output = Annotated[
    Path | None, create_option("--output", "FILE", "Output table: .tsv, .csv, .jsonl, .parquet or .xlsx.")
]
Json = Annotated[bool, create_option("--json", None, "Print JSON instead of text.")]
Seed = Annotated[int, create_option("--seed", "N", "Random seed.", min_value=0)]
Jobs = Annotated[int | None, create_option("--jobs", "N", "Number of threads.", "all cores", min_value=1)]
Quiet = Annotated[bool, create_option("--quiet", None, "Suppress notices and progress bars.")]
Scheduler = Annotated[
    str | None,
    create_option("--scheduler", "ADDRESS", "Dask scheduler address, or local to start a cluster."),
]
Group = Annotated[
    str | None, create_option("--group", "COLUMN", "Group by this column; splits never divide a group.")
]
GroupPrefix = Annotated[
    str | None,
    create_option(
        "--group-prefix",
        "COLUMN",
        "Like --group, by the text before the last _, -, . or space: P07 in P07_2.",
    ),
]
DuplicateMode = Annotated[
    str,
    create_option(
        "--copies", "MODE", "Duplicates and runs of similar rows in splits: together, apart or auto (detect)."
    ),
]
Folds = Annotated[
    str | None,
    create_option("--folds", "N|loo", "Number of stratified folds, or leave-one-out for knn.", "5"),
]
Time = Annotated[
    str | None,
    create_option(
        "--time", "COLUMN", "Test on the latest 20% by this column; with --folds, on rolling folds."
    ),
]
Probabilities = Annotated[bool, create_option("--probabilities", None, "Add a probability column per class.")]


def list_changed_options(*groups: "DataclassInstance") -> list[str]:
    """List the command-line names of the options in `groups` that differ from their defaults."""
    return [
        "--" + field.name.replace("_", "-")
        for group in groups
        for field in fields(group)
        if getattr(group, field.name) != field.default
    ]


def parse_pairs(text: str, convert: Callable[[str], Value]) -> list[tuple[str, Value]]:
    """Parse `text` such as `sick=6,well=2` into (name, value) pairs, or return [] if it is malformed.

    A name may contain commas: tokens are joined until the text after the last `=` is valid for `convert`.
    """
    pairs = []
    pending_text = ""
    for token in text.split(","):
        name, _, value = (pending_text + token).rpartition("=")
        name = name.strip()
        try:
            pairs.append((name, convert(value if name else "")))
            pending_text = ""
        except ValueError:
            pending_text += token + ","
    return [] if pending_text.strip(", ") else pairs
