"""Fixtures that write a table to a file and read it."""

from dataclasses import dataclass
from itertools import repeat

import pytest

from voisin.base.diagnostics import Diagnostic
from voisin.base.notices import collect_notices
from voisin.io.formats import opening
from voisin.io.formats.text import arff, delimited
from voisin.io.reading.sample import open_sample
from voisin.io.reading.summary import summarize_file
from voisin.io.reading.training import read_training_table
from voisin.tables.options import ReadOptions
from voisin.tables.table import Table


@dataclass
class ReadResult:
    table: Table
    notices: list[Diagnostic]

    @property
    def columns(self):
        return self.table.X.to_pydict()

    @property
    def targets(self):
        return self.table.y.tolist()

    @property
    def line_numbers(self):
        return self.table.line_numbers.tolist()

    @property
    def roles(self):
        return {column.name: column.role for column in self.table.schema.columns}


@pytest.fixture
def write_file(tmp_path):
    """Write text or bytes to a temporary file, and return its path. A path is returned unchanged."""

    def write(content, name="table.csv"):
        if not isinstance(content, str | bytes):
            return content
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write_file):
    """Read a training table from file content."""

    def read_content(content, *, sample=None, **options):
        read_options = ReadOptions(**options)
        path = write_file(content)
        with collect_notices() as notices:
            if sample is None:
                table = read_training_table(path, read_options)
            else:
                with open_sample(write_file(sample, "sample.csv"), read_options) as sample_reader:
                    table = read_training_table(path, read_options, sample=sample_reader)
        return ReadResult(table, notices)

    return read_content


@pytest.fixture
def read_sample(read, write_file):
    """Read the content of a sample file with the schema of a training file."""

    def read_content(training, sample, **options):
        training_table = read(training, **options).table
        with (
            collect_notices() as notices,
            open_sample(write_file(sample, "sample.csv"), ReadOptions(**options)) as sample_reader,
        ):
            table = sample_reader.read_all(training_table.schema, training_table.labels).table
        return ReadResult(table, notices)

    return read_content


@pytest.fixture
def summarize(write_file):
    """Return the summary of file content, as `inspect` does."""
    return lambda content, **options: summarize_file(write_file(content), ReadOptions(**options))


@pytest.fixture
def make_column_text():
    """Return the text of a file with one feature column of `values` and a target column y."""

    def make_text(values, separator="\t", name="x"):
        rows = [f"{value}{separator}{'aab'[index % 3]}" for index, value in enumerate(values)]
        return "\n".join([f"{name}{separator}y", *rows]) + "\n"

    return make_text


@pytest.fixture
def small_blocks(monkeypatch):
    """Split text files into blocks of a few rows, so that small files take the paths of large ones."""
    read_next_block = delimited.read_next_block

    def peek_short_prefix(reader):
        prefix, _ = reader.read_block(120)
        reader.unread(prefix)
        return prefix

    def read_small_block(reader, size, *arguments):
        return read_next_block(reader, min(size, 48), *arguments)

    monkeypatch.setattr(opening, "_peek_first_lines", peek_short_prefix)
    monkeypatch.setattr(delimited, "read_next_block", read_small_block)
    monkeypatch.setattr("voisin.tables.inference.packing._LEADING_CELL_COUNT", 1)
    monkeypatch.setattr(arff, "iter_block_sizes", lambda *_, **__: repeat(48))
