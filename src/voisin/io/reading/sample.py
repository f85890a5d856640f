"""A sample or test file, read in batches by the schema of a training table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.notices import emit_notice, notify
from voisin.io.dialect import attach_dialect
from voisin.io.formats.opening import open_table
from voisin.io.formats.text.libsvm import create_feature_field
from voisin.io.paths import FilePaths
from voisin.io.reading.index_base import compute_index_offset
from voisin.io.reading.schema_reader import SchemaReader
from voisin.io.reading.wide_reader import WideSchemaReader
from voisin.tables.arrow import cast_to_string, from_numpy, get_string_bytes
from voisin.tables.cell_matrix import is_wide
from voisin.tables.names import ColumnNames
from voisin.tables.options import ReadOptions
from voisin.tables.parsing.raw_column import resolve_missing_markers
from voisin.tables.raw_table import FILE_LINE_STRIDE, Chunk, RawTable, append_constant_columns
from voisin.tables.schema import Schema
from voisin.tables.table import Table
from voisin.tables.text import normalize_text, normalize_texts

_PROBE_ROW_COUNT = 1000
_CHUNK_NOTICE_LIMIT = 3
_NUMBERED_NAME_PATTERN = re.compile(r"(.*) \(\d+\)")


class SampleBatch(NamedTuple):
    """Consecutive rows of a sample, both parsed and unparsed."""

    table: Table
    raw_rows: pa.Table
    """The unparsed rows under the original header. Columns are strings, but Parquet keeps its types."""


class Sample:
    """An open file whose first chunk has been read. Its rows can be iterated only once."""

    def __init__(self, raw_table: RawTable, options: ReadOptions) -> None:
        self.file = raw_table.file
        self.raw_table = raw_table
        self.options = options
        self.column_names = [field.name for field in raw_table.fields]
        self.index_offset = 0
        self._first_chunk = next(raw_table.tasks)()
        self._chunks: Iterator[Chunk] = chain([self._first_chunk], (task() for task in raw_table.tasks))

    @property
    def fraction_read(self) -> float | None:
        """The fraction of the file that has been read, or None if that is unknown."""
        return self.raw_table.get_fraction_read()

    def find_column_indices(self, names: Sequence[str]) -> dict[str, int]:
        """Map the training columns `names` to indices: by name, or by position if the file has no header."""
        if self.raw_table.is_headerless:
            return dict(zip(names, range(len(self.column_names)), strict=False))
        if not self.index_offset:
            return ColumnNames(self.column_names, self.file).match_names(names)
        shifted_names = [
            str(int(name) - self.index_offset) if name.isdecimal() else name for name in self.column_names
        ]
        return ColumnNames(shifted_names, self.file).match_names(names)

    def has_values(self, column_index: int) -> bool:
        """Return whether the column at `column_index` has a non-missing value in the first chunk."""
        texts = normalize_texts(cast_to_string(self._first_chunk.columns[column_index]))
        return not resolve_missing_markers(self.raw_table, self.options).match_exact(texts).all()

    def get_first_values(self, column_index: int) -> pa.Array:
        """Return the non-missing values in the first rows of the column at `column_index`, as strings."""
        texts = normalize_texts(cast_to_string(self._first_chunk.columns[column_index][:_PROBE_ROW_COUNT]))
        missing_mask = resolve_missing_markers(self.raw_table, self.options).match_exact(texts)
        return texts.filter(from_numpy(~missing_mask))

    def is_blank(self, column_index: int) -> bool:
        """Return whether the column at `column_index` has only whitespace in the first chunk."""
        return not bytes(get_string_bytes(cast_to_string(self._first_chunk.columns[column_index]))).strip()

    def create_missing_columns_error(self, names: Sequence[str], *, has_any_match: bool) -> InputError:
        """Create the error for the training columns `names`, which this file lacks.

        `has_any_match` is whether the file has any other training column. If not, it may lack a header.
        """
        if self.raw_table.is_headerless:
            hint = Diagnostic(
                "match_column_order",
                "A file without a header must have the columns of the training file, in the same order.",
            )
        elif not has_any_match:
            hint = Diagnostic(
                "add_header",
                "The first line must hold the column names of the training file (see `no_header=True`).",
            )
        elif len(names) == 1:
            hint = Diagnostic("add_column", "Add or rename the column, or train with `ignore`.")
        else:
            hint = Diagnostic("add_columns", "Add or rename the columns.")
        return InputError(
            "missing_columns",
            "The {column_names:plural:column/columns} {column_names:list} {column_names:plural:is/are} "
            "missing; the file has {available_names:list:8}. {hint}",
            column_names=list(names),
            available_names=self.column_names,
            hint=hint,
            file=self.file,
        )

    def create_reader(
        self, schema: Schema, *, include_target: bool = False, is_training: bool = False
    ) -> SchemaReader:
        """Create a reader for `schema.features`.

        With `include_target`, it also reads the target and the weights if the file has them. Set
        `is_training` if the file is a partition of the table that `schema` was inferred from.
        """
        if self.raw_table.is_libsvm and not is_training:
            self.index_offset = compute_index_offset(self.raw_table, schema)
        if self.raw_table.sparse_matrix is not None:
            schema = schema.select_features(
                column.name for column in schema.features if not column.name.isdecimal()
            )
        elif self.raw_table.is_libsvm:
            feature_numbers = (int(column.name) for column in schema.features if column.name.isdecimal())
            self._add_zero_columns([str(number + self.index_offset) for number in feature_numbers])
        index_by_name = locate_columns(self, schema)
        if missing_names := [column.name for column in schema.features if column.name not in index_by_name]:
            raise self.create_missing_columns_error(missing_names, has_any_match=bool(index_by_name))
        roles = ("feature", "class", "weight") if include_target else ("feature",)
        column_indices = {
            column: index_by_name[column.name]
            for column in schema.columns
            if column.role in roles and column.name in index_by_name
        }
        _check_duplicate_names(self, schema, list(column_indices.values()))
        first_chunk = self._first_chunk
        is_wide_table = is_wide(
            len(column_indices), len(first_chunk.line_numbers), is_complete=first_chunk.is_last
        )
        reader_class = WideSchemaReader if is_wide_table else SchemaReader
        return reader_class(self.raw_table, schema, column_indices, self.options, is_training=is_training)

    def iter_batches(self, schema: Schema, min_cell_count: int = 0) -> Iterator[SampleBatch]:
        """Yield the rows in batches, joining chunks until they hold `min_cell_count` cells.

        A file without rows yields one empty batch.
        """
        reader = self.create_reader(schema)
        pending_chunks = []
        for chunk in self._report_blank_rows(self.iter_chunks()):
            pending_chunks.append(chunk)
            row_count = sum(len(pending_chunk.line_numbers) for pending_chunk in pending_chunks)
            if chunk.is_last or row_count * len(self.column_names) >= min_cell_count:
                yield self._create_batch(
                    self._parse_chunks(schema, reader, pending_chunks), schema, pending_chunks
                )
                pending_chunks = []
        if pending_chunks:
            yield self._create_batch(
                self._parse_chunks(schema, reader, pending_chunks), schema, pending_chunks
            )

    def read_all(self, schema: Schema, labels: Sequence[str] = ()) -> SampleBatch:
        """Read all rows as `read_table` does, and also return them unparsed."""
        table, chunks = self._read_all_chunks(schema, labels)
        return self._create_batch(table, schema, chunks)

    def read_table(self, schema: Schema, labels: Sequence[str] = ()) -> Table:
        """Read all rows, with the target, weights and metadata columns that the file has.

        The table's labels are `labels`, followed by any new ones.
        """
        return self._read_all_chunks(schema, labels)[0]

    def _read_all_chunks(self, schema: Schema, labels: Sequence[str]) -> tuple[Table, list[Chunk]]:
        reader = self.create_reader(schema, include_target=True)
        chunks = list(self._report_blank_rows(self.iter_chunks()))
        table = self._parse_chunks(schema, reader, chunks)
        index_by_name = locate_columns(self, schema)
        metadata_names = [
            column.name for column in schema.columns if column.role == "meta" and column.name in index_by_name
        ]
        metadata_arrays = [
            pa.concat_arrays([cast_to_string(chunk.columns[index_by_name[name]]) for chunk in chunks])
            for name in metadata_names
        ]
        table = replace(
            table,
            metadata=pa.Table.from_arrays(metadata_arrays, metadata_names) if metadata_names else None,
            read_options=self.options.get_changed_options(),
        )
        return table.recode_labels(labels), chunks

    def read_test_set(self, schema: Schema, labels: Sequence[str]) -> SampleBatch:
        """Read all rows as `read_all` does, but raise `InputError` if the file lacks `schema.target`."""
        target = schema.target
        assert target is not None
        if target.name not in locate_columns(self, schema):
            raise InputError(
                "missing_test_target",
                "The target column {column_name:quoted} is missing, but a test file requires it.",
                column_name=target.name,
                file=self.file,
            )
        return self.read_all(schema, labels)

    def _add_zero_columns(self, names: Sequence[str]) -> None:
        """Append a column of zeros for each of `names` that the file lacks."""
        existing_names = set(self.column_names)
        fields = [create_feature_field(name) for name in names if name not in existing_names]
        tasks = (partial(Chunk, *chunk) for chunk in self._chunks)
        self.raw_table = append_constant_columns(
            replace(self.raw_table, tasks=tasks), fields, ["0"] * len(fields)
        )
        self.column_names = [field.name for field in self.raw_table.fields]
        self._chunks = (task() for task in self.raw_table.tasks)

    def _report_blank_rows(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Yield `chunks`, and issue a notice for the first blank line that lies between data rows.

        A blank row gets no prediction, so the later predictions are no longer aligned with the file's lines.
        """
        blank_lines: list[int] = []
        first_line = None
        is_reported = False
        for chunk in chunks:
            blank_lines += chunk.blank_lines
            if len(chunk.line_numbers) and not is_reported:
                first_line = first_line or chunk.line_numbers[0]
                last_line = chunk.line_numbers[-1]
                interior_lines = [
                    line
                    for line in blank_lines
                    if first_line < line < last_line
                    and line // FILE_LINE_STRIDE == last_line // FILE_LINE_STRIDE
                ]
                if interior_lines:
                    is_reported = True
                    notify(
                        "blank_sample_row_skipped",
                        "Skipped an empty row. This row and any later empty rows get no prediction.",
                        **self.raw_table.get_location(min(interior_lines)),
                    )
            blank_lines = blank_lines[-1:] if len(chunk.line_numbers) else blank_lines[:1]
            yield chunk

    def _parse_chunks(self, schema: Schema, reader: SchemaReader, chunks: list[Chunk]) -> Table:
        """Parse `chunks` into one table, including any sparse features."""
        table = reader.read(chunks)
        if self.raw_table.sparse_matrix is not None:
            from voisin.io.reading.sparse_files import attach_sparse_features

            table = attach_sparse_features(
                table, schema, self.raw_table.sparse_matrix, self.file, self.index_offset
            )
        return table

    def _create_batch(self, table: Table, schema: Schema, chunks: list[Chunk]) -> SampleBatch:
        """Pair `table` with the unparsed rows of its `chunks`."""
        raw_rows = pa.concat_tables(map(self.raw_table.to_arrow_table, chunks))
        return SampleBatch(table, attach_dialect(raw_rows, self.raw_table, schema, self.options))

    def iter_chunks(self) -> Iterator[Chunk]:
        """Yield the chunks and issue their notices. Past `_CHUNK_NOTICE_LIMIT`, only the last chunk's."""
        notice_count = 0
        for chunk in self._chunks:
            if notice_count < _CHUNK_NOTICE_LIMIT or chunk.is_last:
                for notice in chunk.notices:
                    notice_count += 1
                    emit_notice(notice)
            yield chunk


@contextmanager
def open_sample(source: FilePaths, options: ReadOptions) -> Iterator[Sample]:
    """Open `source` as a `Sample`. For a workbook, `options.sample_sheet` overrides `options.sheet`."""
    if options.sample_sheet is not None:
        options = replace(options, sheet=options.sample_sheet)
    with open_table(source, options, in_memory=False, keep_sparse=True) as raw_table:
        yield Sample(raw_table, options)


def locate_columns(sample: Sample, schema: Schema) -> dict[str, int]:
    """Map the name of each column of `schema` that `sample` has to its index in `sample`."""
    names = [column.name for column in schema.columns]
    if not sample.raw_table.is_headerless:
        return sample.find_column_indices(names)
    if not all(name.isdecimal() for name in names):
        return _locate_named_columns(sample, schema)
    if schema.target and schema.target.name != names[-1]:
        if len(sample.column_names) == len(names) - 1:
            notify(
                "target_column_assumed_missing",
                "{sample_file:path} has one column fewer than the training table, so it is assumed to lack "
                "the target, column {column_name}.",
                sample_file=sample.file,
                column_name=schema.target.name,
            )
            names.remove(schema.target.name)
        elif len(sample.column_names) == len(names) and sample.is_blank(len(names) - 1):
            raise InputError(
                "ambiguous_empty_last_column",
                "The last column is empty, so it is ambiguous whether the other columns include the target. "
                "Write ? for its missing values, or remove the trailing separator from each line.",
                file=sample.file,
            )
    return sample.find_column_indices(names)


def _locate_named_columns(sample: Sample, schema: Schema) -> dict[str, int]:
    """Match a headerless `sample` by position to all columns, to all but the target, or to the features."""
    if {column.name for column in schema.features} <= set(sample.column_names):
        # The model was fitted on an array, whose columns are numbered like those of the sample.
        return {name: index for index, name in enumerate(sample.column_names)}
    non_target_columns = [column for column in schema.columns if column.role != "class"]
    for columns in (schema.columns, non_target_columns, schema.features):
        if len(columns) == len(sample.column_names):
            names = [column.name for column in columns]
            notify(
                "columns_matched_by_position",
                "{sample_file:path} has no header, so its columns are assumed to be {column_names:list:12}.",
                sample_file=sample.file,
                column_names=names,
            )
            return sample.find_column_indices(names)
    raise InputError(
        "headerless_column_count_mismatch",
        "The file has {column_count:count:column} and no header, but the training table has "
        "{expected_count:,}. Provide the same columns in the same order; the target may be omitted.",
        column_count=len(sample.column_names),
        expected_count=len(schema.columns),
        file=sample.file,
    )


def _check_duplicate_names(sample: Sample, schema: Schema, column_indices: list[int]) -> None:
    """Raise `InputError` if the header repeats the name of a column at `column_indices`.

    The reader renames a duplicate to "name (2)". That is valid if `schema` has such a column too.
    """
    schema_names = {column.name.casefold() for column in schema.columns}
    selected_names = {sample.column_names[index] for index in column_indices}
    for field in sample.raw_table.fields:
        match = _NUMBERED_NAME_PATTERN.fullmatch(field.name)
        if (
            match
            and match[1] in selected_names
            and field.name.casefold() not in schema_names
            and normalize_text(field.raw_name) == match[1]
        ):
            raise InputError(
                "duplicate_sample_column",
                "Several columns are named {column_name:quoted}. Rename all except the one that the model "
                "should use.",
                column_name=match[1],
                file=sample.file,
            )
