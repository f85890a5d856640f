"""Selection of the writer for a destination: standard output, or a file in the format of its extension."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from voisin.base.atomic import is_special_file, write_atomically
from voisin.base.errors import InputError
from voisin.io.paths import FilePath
from voisin.io.writers.escaping import FormulaEscaper, escape_for_terminal
from voisin.io.writers.text import TextWriter

# None means that a .csv file uses the dialect of the input file that its rows come from.
_SEPARATOR_BY_SUFFIX = {"": "\t", ".tsv": "\t", ".tab": "\t", ".txt": "\t", ".csv": None}
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_COMPRESSION_MODULE_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


class TableWriter(Protocol):
    """A destination to which rows are appended in batches."""

    def write(self, table: pa.Table, decimals: int | None = None) -> None:
        """Append the rows of `table`. The first table defines the header.

        In text formats, `decimals` is the number of decimal places of float64 columns.
        """


def is_standard_output(path: FilePath | None) -> bool:
    """Return whether `path` is None or `-`."""
    return path is None or os.fspath(path) == "-"


def get_format_suffix(path: FilePath) -> str:
    """Return the lowercase extension of `path` that selects the format: .csv for x.CSV.gz."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSION_MODULE_BY_SUFFIX else name.suffix


def can_write_orange_header(path: FilePath | None) -> bool:
    """Return whether `path` is standard output or a .tab file."""
    return path is None or is_standard_output(path) or get_format_suffix(path) == ".tab"


@contextmanager
def open_table_writer(path: FilePath | None) -> Iterator[TableWriter]:
    """Open a writer for the format that the extension of `path` selects. None or `-` is standard output.

    A file is created only if the `with` block exits without an exception.
    """
    if path is None or is_standard_output(path):
        sys.stdout.flush()
        yield TextWriter(sys.stdout.buffer, "\t", escape_for_terminal if sys.stdout.isatty() else None)
        return
    compression_module = _COMPRESSION_MODULE_BY_SUFFIX.get(Path(path).suffix.lower())
    suffix = get_format_suffix(path)
    is_text = suffix in _SEPARATOR_BY_SUFFIX or suffix in _JSON_LINES_SUFFIXES
    if not is_text and (compression_module or suffix not in (".parquet", ".xlsx")):
        raise InputError(
            "unsupported_output_format",
            "Cannot write {suffix:quoted} files. Use a file name that ends in .tsv, .csv, .jsonl, .parquet "
            "or .xlsx.",
            suffix=suffix,
            file=os.fspath(path),
        )
    formula_escaper = FormulaEscaper()
    with ExitStack() as exit_stack:
        stream = exit_stack.enter_context(write_atomically(path))
        if suffix == ".parquet":
            from voisin.io.writers.parquet import open_parquet_writer

            yield exit_stack.enter_context(open_parquet_writer(stream))
        elif suffix == ".xlsx":
            from voisin.io.writers.workbook import open_workbook_writer

            yield exit_stack.enter_context(open_workbook_writer(stream, os.fspath(path)))
        else:
            escape: Callable[[pa.Array], pa.Array] | None = None
            if stream.isatty():
                escape = escape_for_terminal
            elif suffix == ".csv" and not is_special_file(path):
                escape = formula_escaper
            if compression_module:
                stream = exit_stack.enter_context(import_module(compression_module).open(stream, "wb"))
            if suffix in _JSON_LINES_SUFFIXES:
                from voisin.io.writers.json_lines import JsonLinesWriter

                yield JsonLinesWriter(stream)
            else:
                yield TextWriter(stream, _SEPARATOR_BY_SUFFIX[suffix], escape)
    formula_escaper.report_escaped_cells(os.fspath(path))
