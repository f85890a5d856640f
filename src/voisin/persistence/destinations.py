"""Validation of output paths, so that a command fails before a long computation instead of after it."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from voisin.base.atomic import check_writable, is_special_file
from voisin.base.errors import InputError
from voisin.io.paths import list_files
from voisin.io.writers.opening import is_standard_output
from voisin.persistence.signature import is_model_file

_EXAMPLE_FILE_NAMES = {"table": "predictions.tsv", "model": "model.voisin", "report": "report.html"}
_SNIFF_SIZE = 4096


def check_destinations(
    table_paths: Sequence[Path | None] = (),
    *,
    output_path: Path | None = None,
    model_path: Path | None = None,
    report_path: Path | None = None,
    input_paths: Sequence[str | None],
) -> None:
    """Raise InputError unless all output paths are distinct, writable and not among `input_paths`.

    An existing file may be replaced only by a file of the same kind. `output_path` is a table that, unlike
    `table_paths`, may be standard output. Paths that are None are skipped.
    """
    if not is_standard_output(output_path):
        table_paths = [output_path, *table_paths]
    destinations = [(path, "table") for path in table_paths]
    destinations += [(model_path, "model"), (report_path, "report")]
    resolved_paths = set()
    for path, file_kind in destinations:
        if path is None:
            continue
        _check_not_input(path, input_paths)
        resolved_path = Path(os.path.realpath(path))
        if resolved_path in resolved_paths:
            raise InputError(
                "duplicate_output_path",
                "Two options write to this file. Give a different path for each.",
                file=str(path),
            )
        _check_output_writable(path, resolved_path.parent)
        check_replaceable(path, file_kind)
        resolved_paths.add(resolved_path)


def _check_output_writable(path: Path, directory: Path) -> None:
    """Raise InputError unless `path`, whose resolved parent is `directory`, can be written as a file."""
    file_name = str(path)
    if is_standard_output(path):
        raise InputError(
            "standard_output_unsupported",
            "This output cannot be written to standard output. Give a file path.",
            file=file_name,
        )
    if path.is_dir():
        raise InputError("output_is_directory", "This path is a directory. Give a file path.", file=file_name)
    if is_special_file(path):
        if not os.access(path, os.W_OK):
            raise InputError(
                "output_not_writable", "This file is not writable. Give another path.", file=file_name
            )
        return
    if not directory.is_dir():
        raise InputError(
            "output_directory_missing",
            "The parent directory does not exist. Create it first.",
            file=file_name,
        )
    try:
        check_writable(directory)
    except OSError as error:
        raise InputError(
            "output_directory_not_writable",
            "The parent directory is not writable ({reason}). Give a path in another directory.",
            reason=error.strerror,
            file=file_name,
        ) from None


def check_replaceable(path: Path, file_kind: str) -> None:
    """Raise InputError if `path` is a non-empty file that is not of `file_kind`: table, model or report."""
    if path.is_file() and path.stat().st_size and _detect_file_kind(path) != file_kind:
        raise InputError(
            "output_kind_mismatch",
            "This file is not a {file_kind}, and would be overwritten. Give another path, such as {example}.",
            file_kind=file_kind,
            example=_EXAMPLE_FILE_NAMES[file_kind],
            file=str(path),
        )


def _detect_file_kind(path: Path) -> str | None:
    """Return "model", "report" or "table" according to the name and content of `path`, or else None."""
    if is_model_file(path):
        return "model"
    with path.open("rb") as file:
        head = file.read(_SNIFF_SIZE)
        file.seek(max(0, path.stat().st_size - _SNIFF_SIZE))
        tail = file.read()
    if head.startswith(b"<!DOCTYPE html>"):
        return "report" if b"Written by Voisin" in tail else None
    # The table writer rejects unsupported extensions. A file without an extension must at least be text.
    return "table" if path.suffix or b"\0" not in head else None


def _check_not_input(path: Path, input_paths: Sequence[str | None]) -> None:
    """Raise InputError if `path` is an input file, even via a link, another path or standard input."""
    if not path.is_file():
        return
    input_files = (file for source in input_paths if source is not None for file in list_files(source))
    for file in input_files:
        try:
            status = os.fstat(sys.stdin.fileno()) if file == "-" else Path(file).stat()
        except (OSError, ValueError):
            continue
        if os.path.samestat(status, path.stat()):
            raise InputError(
                "output_overwrites_input",
                "This file is also an input, and would be overwritten. Give another path.",
                file=os.fspath(path),
            )
