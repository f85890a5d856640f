"""Writer for TSV and CSV in UTF-8. Cells are quoted only if necessary."""

import math
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.base.threads import make_slices
from voisin.io.dialect import get_dialect
from voisin.jit.arrays import Vector
from voisin.tables.arrow import (
    cast_to_string,
    combine_chunks,
    from_numpy,
    get_string_bytes,
    to_numpy,
    to_string_array,
    to_string_scalar,
)
from voisin.tables.cell_matrix import TILE_CELL_COUNT, CellMatrix, is_wide
from voisin.tables.text import match_regex, replace_where

_BATCH_ROW_COUNT = 1 << 16
_JOINED_TYPE_IDS = {
    pa.type_for_alias(name).id for name in ("string", "float32", "float64", "int8", "int16", "int32", "int64")
}


class TextWriter:
    """A `TableWriter` for delimited text.

    Parameters
    ----------
    stream : BinaryIO
        The destination.
    separator : str or None
        If None, the separator and the decimal mark are those of the first table's source file.
    escape : callable, optional
        A function that is applied to the header and to each column that is not of integer or float type.
    """

    def __init__(
        self, stream: BinaryIO, separator: str | None, escape: Callable[[pa.Array], pa.Array] | None = None
    ) -> None:
        self._stream = stream
        self._should_use_source_dialect = separator is None
        self._separator = separator or ","
        self._decimal_mark = "."
        self._escape = escape
        self._has_written_header = False

    def write(self, table: pa.Table, decimals: int | None = None) -> None:
        """Append the rows of `table`, with `decimals` decimal places in computed float64 columns."""
        if not self._has_written_header:
            self._write_header(table)
        for start in range(0, len(table), _BATCH_ROW_COUNT):
            batch = table.slice(start, _BATCH_ROW_COUNT) if len(table) > _BATCH_ROW_COUNT else table
            columns = [
                self._format_columns(run_columns, run_decimals)
                for run_columns, run_decimals in _iter_column_runs(batch, decimals)
            ]
            columns[-1] = pc.binary_join_element_wise(
                columns[-1], to_string_scalar(""), to_string_scalar("\n")
            )
            lines = pc.binary_join_element_wise(*columns, to_string_scalar(self._separator))
            self._write_bytes(get_string_bytes(lines))
        self._stream.flush()

    def _write_header(self, table: pa.Table) -> None:
        """Determine the dialect, and write the column names of `table`."""
        self._has_written_header = True
        if self._should_use_source_dialect:
            self._separator, self._decimal_mark = get_dialect(table)
        names = self._format_column(to_string_array(table.column_names), None).to_pylist()
        self._write_bytes(memoryview((self._separator.join(names) + "\n").encode()))

    def _write_bytes(self, data: memoryview) -> None:
        """Write all of `data`. Unbuffered standard output may accept only part of it per call."""
        while data:
            written_count = self._stream.write(data)
            data = data[written_count:]

    def _format_columns(self, columns: list[pa.ChunkedArray], decimals: int | None) -> pa.Array:
        """Return the text of each row of `columns`, which have one type, with separators between them."""
        if len(columns) == 1:
            return self._format_column(combine_chunks(columns[0]), decimals)
        values = pa.concat_arrays([chunk for column in columns for chunk in column.chunks])
        cells = CellMatrix.from_column_major(
            self._format_column(values, decimals), len(columns)
        ).to_row_major()
        row_offsets = from_numpy(np.arange(0, len(cells) + 1, len(columns), dtype=np.int32))
        return pc.binary_join(pa.ListArray.from_arrays(row_offsets, cells), to_string_scalar(self._separator))

    def _format_column(self, column: pa.Array, decimals: int | None) -> pa.Array:
        """Return the values of `column` as escaped and quoted strings."""
        texts = _format_values(column, decimals)
        is_float = pa.types.is_floating(column.type)
        if is_float and self._decimal_mark != ".":
            texts = pc.replace_substring(texts, ".", self._decimal_mark)
        if self._escape and not (is_float or pa.types.is_integer(column.type)):
            texts = self._escape(texts)
        return self._quote_cells(texts)

    def _quote_cells(self, texts: pa.Array) -> pa.Array:
        """Quote the `texts` that contain the separator, a quote or a line ending, and double their quotes."""
        data = bytes(get_string_bytes(texts))
        if not any(character in data for character in (self._separator.encode(), b'"', b"\n", b"\r")):
            return texts
        quoting_mask = match_regex(texts, f'[{self._separator}"\r\n]')
        escaped_texts = pc.replace_substring(texts.filter(from_numpy(quoting_mask)), '"', '""')
        quote = to_string_scalar('"')
        quoted_texts = pc.binary_join_element_wise(quote, escaped_texts, quote, to_string_scalar(""))
        return replace_where(texts, quoting_mask, quoted_texts)


def _iter_column_runs(
    table: pa.Table, decimals: int | None
) -> Iterator[tuple[list[pa.ChunkedArray], int | None]]:
    """Yield the runs of adjacent columns of `table` that are formatted together, with their precision."""
    columns = table.columns
    schema = table.schema
    float_id = pa.float64().id
    type_ids = [data_type.id for data_type in schema.types]
    # Field metadata marks the floats that are copied from the input, which must not be rounded.
    formats = [
        (type_id, decimals if type_id == float_id and not schema.field(index).metadata else None)
        for index, type_id in enumerate(type_ids)
    ]
    max_run_length = 1 + TILE_CELL_COUNT // len(table) if is_wide(len(columns), len(table)) else 1
    start = 0
    for (type_id, run_decimals), run in groupby(formats):
        run_columns = columns[start : start + len(list(run))]
        start += len(run_columns)
        run_length = max_run_length if type_id in _JOINED_TYPE_IDS else 1
        for column_slice in make_slices(len(run_columns), run_length):
            yield run_columns[column_slice], run_decimals


def _format_values(column: pa.Array, decimals: int | None) -> pa.Array:
    """Convert `column` to strings. In a float64 column, NaN is empty and `decimals` sets the precision."""
    if column.type != pa.float64():
        return cast_to_string(column)
    values = to_numpy(column)
    if decimals is None:
        return cast_to_string(from_numpy(values, np.isnan(values)))
    # Probabilities have few distinct values, and formatting a value is slower than looking it up.
    encoded_values = from_numpy(values).dictionary_encode()
    unique_values = to_numpy(encoded_values.dictionary)
    return _format_fixed_point(unique_values, decimals).take(encoded_values.indices)


def _format_fixed_point(values: Vector[np.float64], decimals: int) -> pa.Array:
    """Format `values` exactly as `f"{value:.{decimals}f}"` does, but NaN as an empty string.

    The fast path rounds `value * 10**decimals` to an integer and inserts the decimal point. Python formats
    the values that are negative, very large, or so close to a tie that the product could round differently.
    """
    with np.errstate(all="ignore"):
        scaled_values = np.abs(values) * 10.0**decimals
        fast_path_mask = (
            (scaled_values < 1e12)
            & (np.abs(scaled_values % 1 - 0.5) > 1e-3)
            & ~np.signbit(values)
            & (decimals > 0)
        )
    integers = np.rint(np.where(fast_path_mask, scaled_values, 0)).astype(np.int64)
    digits = pc.ascii_lpad(from_numpy(integers).cast(pa.string()), decimals + 1, "0")
    texts = pc.binary_replace_slice(digits, -decimals, -decimals, ".")
    fallback_mask = ~fast_path_mask
    fallback_texts = (
        "" if math.isnan(value) else f"{value:.{decimals}f}" for value in values[fallback_mask].tolist()
    )
    return replace_where(texts, fallback_mask, to_string_array(fallback_texts))
