"""The options for reading tables."""

import csv
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated

from typer.models import OptionInfo

from voisin.base.errors import InputError
from voisin.base.validation import build_unique_mapping
from voisin.cli.options.common import create_option
from voisin.tables.options import ReadOptions

_create_file_option = partial(create_option, panel="Files")


def _create_column_list_option(name: str, help_text: str) -> OptionInfo:
    """Declare an option whose value is a list of column names."""
    help_text = f"{help_text} Separate names by commas, or repeat the option."
    return create_option(name, "COLUMNS", help_text, panel="Columns")


@dataclass(frozen=True)
class FormatOptions:
    """The options that describe the format of the input files."""

    encoding: Annotated[
        str, _create_file_option("--encoding", "NAME", "Encoding of text files, such as cp1252.")
    ] = "utf-8"
    separator: Annotated[
        str | None,
        _create_file_option(
            "--separator", "NAME", "Delimiter: tab, semicolon, comma, bar or space.", "detected"
        ),
    ] = None
    no_header: Annotated[
        bool, _create_file_option("--no-header", None, "Files have no header; columns are named 1, 2, …")
    ] = False
    header_line: Annotated[
        int | None,
        _create_file_option("--header-line", "N", "Line number of the header.", "detected", min_value=1),
    ] = None
    sheet: Annotated[
        str | None, _create_file_option("--sheet", "NAME", "Sheet name or number.", "the first")
    ] = None
    sample_sheet: Annotated[
        str | None,
        _create_file_option("--sample-sheet", "NAME", "Sheet of the sample or test file, if different."),
    ] = None
    missing: Annotated[
        list[str] | None,
        _create_file_option(
            "--missing", "WORDS", "Missing value markers, as in n.d.,-99.", "NA, ? and similar"
        ),
    ] = None
    decimal: Annotated[
        str | None,
        _create_file_option("--decimal", "MARK", "Decimal mark in values like 1,234: point or comma."),
    ] = None
    date_order: Annotated[
        str | None, _create_file_option("--date-order", "ORDER", "Date order: day-first or month-first.")
    ] = None


@dataclass(frozen=True)
class ColumnOptions:
    """The options that set the roles and types of columns."""

    target: Annotated[
        str | None,
        create_option(
            "--target",
            "COLUMN",
            "The column to predict.",
            "declared in the header, else inferred",
            panel="Columns",
        ),
    ] = None
    ignore: Annotated[list[str] | None, _create_column_list_option("--ignore", "Columns to exclude.")] = None
    nominal: Annotated[
        list[str] | None, _create_column_list_option("--nominal", "Columns to treat as nominal.")
    ] = None
    numeric: Annotated[
        list[str] | None, _create_column_list_option("--numeric", "Columns to parse as numbers.")
    ] = None
    ordinal: Annotated[
        list[str] | None,
        create_option(
            "--ordinal", "COLUMN=A,B", "Ordered levels, lowest first. Repeatable.", panel="Columns"
        ),
    ] = None


def build_read_options(
    format_options: FormatOptions,
    column_options: ColumnOptions | None = None,
    *,
    group: str | None = None,
    group_prefix: str | None = None,
    time: str | None = None,
    scaling: str | None = None,
    jobs: int | None = None,
) -> ReadOptions:
    """Combine the option groups and the individual options into `ReadOptions`, keeping its defaults."""
    all_options = asdict(format_options) | asdict(column_options or ColumnOptions())
    user_options = {name: value for name, value in all_options.items() if value is not None}
    if "ordinal" in user_options:
        ordinal_columns = map(_parse_ordinal_levels, user_options["ordinal"])
        user_options["ordinal"] = build_unique_mapping("ordinal", ordinal_columns)
    return ReadOptions(
        **user_options,
        group=group,
        group_prefix=group_prefix,
        time=time,
        jobs=jobs,
        is_scaling_robust=scaling == "robust",
    )


def _parse_ordinal_levels(text: str) -> tuple[str, list[str]]:
    """Parse `COLUMN=A,B` into the column name and its levels. A level with a comma must be double-quoted."""
    column_name, _, levels = text.partition("=")
    if not (column_name and levels):
        raise InputError(
            "invalid_ordinal_option",
            "--ordinal must be a column and its levels, such as size=small,medium,large, not {value:quoted}.",
            value=text,
        )
    reader = csv.reader([" ".join(levels.splitlines())], skipinitialspace=True)
    return column_name, next(reader, [])
