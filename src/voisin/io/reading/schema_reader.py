"""Parsing of a sample, a partition or a frame's non-nominal columns by the schema of a training table."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from voisin.base.errors import InputError
from voisin.base.threads import Threads
from voisin.jit.arrays import IndexVector, Matrix
from voisin.tables.arrow import cast_to_string
from voisin.tables.builder import build_table
from voisin.tables.options import ReadOptions
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.column_parser import ColumnParser, FormatResolver
from voisin.tables.parsing.levels import LevelEncoder, parse_ordinal
from voisin.tables.parsing.numbers import MAX_MAGNITUDE, mask_missing_numbers
from voisin.tables.parsing.raw_column import ColumnValues, RawColumn, pack_chunk, resolve_missing_markers
from voisin.tables.parsing.typed import cast_to_floats, dictionary_encode, format_levels, infer_kind
from voisin.tables.raw_table import Chunk, RawTable
from voisin.tables.schema import Column, Schema
from voisin.tables.table import Table
from voisin.tables.text import remove_single_quotes

# The nominal columns of a chunk with more rows are encoded in parallel.
_MAX_SERIAL_ROW_COUNT = 1 << 14


class SchemaReader:
    """A parser from chunks to tables. Formats that it infers from earlier chunks apply to later ones.

    Parameters
    ----------
    raw_table : RawTable
        The source of the chunks.
    schema : Schema
        The schema of the training table.
    column_indices : mapping of Column to int
        The columns to read, and their indices in `raw_table`.
    options : ReadOptions
    is_training : bool, default=False
        Whether `raw_table` is a partition of the table that `schema` was inferred from.
    """

    def __init__(
        self,
        raw_table: RawTable,
        schema: Schema,
        column_indices: Mapping[Column, int],
        options: ReadOptions,
        *,
        is_training: bool = False,
    ) -> None:
        self._raw_table = raw_table
        self._schema = schema
        self._column_indices = column_indices
        self._options = options
        self._missing_markers = resolve_missing_markers(raw_table, options, schema.missing)
        self._notices = ColumnNotices(raw_table.file)
        self._resolver = FormatResolver(options, self._notices, is_training=is_training)
        if is_training:
            self._resolver.set_conventions(schema.formats)

    def read(self, chunks: Iterable[Chunk], *, jobs: int = 1) -> Table:
        """Parse `chunks` into one table."""
        encoders = self._create_level_encoders()
        values = {column.name: ColumnValues([]) for column in self._column_indices}
        line_numbers = []
        for chunk in chunks:
            thread_count = jobs if len(chunk.line_numbers) > _MAX_SERIAL_ROW_COUNT else 1
            self._read_nominal_columns(chunk, encoders, values, thread_count)
            self._read_numeric_columns(chunk, values)
            self._notices.report()
            line_numbers.append(chunk.line_numbers)
        for column, encoder in encoders.items():
            values[column.name].levels = encoder.levels
        return build_table(self._raw_table, self._schema, values, line_numbers, jobs=jobs)

    def _create_level_encoders(self) -> dict[Column, LevelEncoder]:
        return {
            column: self._create_level_encoder(column)
            for column in self._column_indices
            if column.kind == "nominal"
        }

    def _create_level_encoder(self, column: Column) -> LevelEncoder:
        """Create the encoder of a nominal `column`, with the levels that the schema and header declare."""
        column_format = self._schema.get_format(column.name)
        declared_levels = column_format.levels + self._raw_table.fields[self._column_indices[column]].levels
        return LevelEncoder(
            self._raw_table,
            column.name,
            self._missing_markers,
            declared_levels,
            has_numeric_levels=bool(column_format.numbered),
        )

    def _read_nominal_columns(
        self, chunk: Chunk, encoders: dict[Column, LevelEncoder], values: dict[str, ColumnValues], jobs: int
    ) -> None:
        """Encode the nominal columns of `chunk`, and append their codes to `values`."""
        # Typed values are formatted as in a training file.
        arrays = [cast_to_string(chunk.columns[self._column_indices[column]]) for column in encoders]
        encoded_arrays = list(Threads(jobs).map(dictionary_encode, arrays))
        for (column, encoder), (indices, dictionary) in zip(encoders.items(), encoded_arrays, strict=True):
            levels = self._unescape_levels(column, format_levels(dictionary))
            codes = encoder.encode([*levels, ""], self._notices)
            values[column.name].chunks.append((codes, indices))

    def _unescape_levels(self, column: Column, levels: list[str]) -> list[str]:
        """Return the `levels` of `column` without Orange's escapes and without single quotes."""
        if self._raw_table.is_orange:
            levels = [level.replace("\\ ", " ") for level in levels]
        if self._raw_table.separator and not self._schema.get_format(column.name).keeps_quotes:
            levels = [remove_single_quotes(level) for level in levels]
        return levels

    def _read_numeric_columns(self, chunk: Chunk, values: dict[str, ColumnValues]) -> None:
        """Parse the numeric, ordinal and time columns of `chunk`, and append their numbers to `values`."""
        parsers = self._create_parsers(chunk, self._column_indices, values)
        self._resolver.record_conventions(parsers.values())
        for name, parser in parsers.items():
            values[name].chunks += self._resolver.parse_column(parser).chunks

    def _create_parsers(
        self, chunk: Chunk, columns: Iterable[Column], values: dict[str, ColumnValues]
    ) -> dict[str, ColumnParser]:
        """Return parsers for the `columns` that need one, and append the others' numbers to `values`."""
        parsers = {}
        for column in columns:
            if column.kind == "nominal":
                continue
            column_format = self._schema.get_format(column.name)
            column_index = self._column_indices[column]
            array = chunk.columns[column_index]
            if column_format.empty:
                values[column.name].chunks.append((np.full(len(array), np.nan), None))
                continue
            if column.kind == "ordinal":
                raw_column = self._create_raw_column(chunk, column_index, parse_as_numbers=False)
                values[column.name].chunks += parse_ordinal(raw_column, column_format.order).chunks
                continue
            numbers = cast_to_floats(array, "any" if column_format.seconds else column.kind)
            if numbers is not None:
                check_magnitude(numbers[:, None], self._raw_table, chunk.line_numbers, [column])
                values[column.name].chunks.append(
                    (mask_missing_numbers(numbers, self._missing_markers), None)
                )
                continue
            if (
                self._raw_table.file is None
                and infer_kind(array.type) != "nominal"
                and array.is_null(nan_is_null=True).false_count
            ):
                raise InputError(
                    "column_type_mismatch",
                    "The column must hold dates or times, as in training, but its type is {actual_type}."
                    if column.kind == "time"
                    else "The column must hold numbers, as in training, but its type is {actual_type}.",
                    expected_kind=column.kind,
                    actual_type=str(array.type),
                    **self._raw_table.get_location(column=column.name),
                )
            raw_column = self._create_raw_column(
                chunk, column_index, parse_as_numbers=column.kind == "numeric"
            )
            parsers[column.name] = ColumnParser(
                raw_column, is_time=column.kind == "time", column_format=column_format
            )
        return parsers

    def _create_raw_column(self, chunk: Chunk, column_index: int, *, parse_as_numbers: bool) -> RawColumn:
        """Create a `RawColumn` from the text of the column of `chunk` at `column_index`."""
        texts = cast_to_string(chunk.columns[column_index])
        packed_chunk = pack_chunk(
            texts, self._missing_markers, parse_as_numbers=parse_as_numbers, keep_text=True
        )
        field = self._raw_table.fields[column_index]
        return RawColumn(self._raw_table, field, self._missing_markers, [packed_chunk], [chunk.line_numbers])


def check_magnitude(
    numbers: Matrix[np.float64],
    raw_table: RawTable,
    line_numbers: IndexVector | Sequence[int],
    columns: Sequence[Column],
) -> None:
    """Raise `InputError` for the first element of `numbers` whose magnitude exceeds `MAX_MAGNITUDE`.

    `line_numbers` and `columns` give the location in `raw_table` of each row and column of `numbers`.
    """
    if numbers.dtype.kind != "f":
        return
    max_value = np.fmax.reduce(numbers, None, initial=0)
    min_value = np.fmin.reduce(numbers, None, initial=0)
    if float(max(max_value, -min_value)) > MAX_MAGNITUDE:
        row_index, column_index = np.argwhere(np.abs(numbers, dtype=np.float64) > MAX_MAGNITUDE)[0]
        # scikit-learn's estimator checks look for "inf" or "NaN".
        raise InputError(
            "number_out_of_range",
            "The value {value} is infinite or exceeds ±{max_magnitude:g}. Use NaN for a missing value.",
            value=float(numbers[row_index, column_index]),
            max_magnitude=MAX_MAGNITUDE,
            **raw_table.get_location(int(line_numbers[row_index]), columns[column_index].name),
        )
