"""Parsing of blocks of delimited text into columns, with Arrow's CSV reader."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.io.formats.stream import LineReader, count_lines, find_line_ends
from voisin.io.formats.text.first_rows import RawRow
from voisin.io.formats.text.quotes import (
    IndexArray,
    create_unclosed_quote_error,
    filter_unquoted_offsets,
    normalize_quotes,
)
from voisin.io.formats.text.splitting import Records, split_records
from voisin.tables import limits
from voisin.tables.arrow import combine_chunks, get_string_offsets, to_string_array
from voisin.tables.raw_table import Chunk
from voisin.tables.text import match_regex

# Arrow allocates the size of the block for every column, so wider tables are parsed by `split_records`.
_MAX_ARROW_COLUMNS = 400
_REDUNDANT_SPACE_SEQUENCES = (b"  ", b"\n ", b" \n", b"\r ", b" \r")


class Block(NamedTuple):
    """A sequence of complete records with normalized quotes, as UTF-8 bytes."""

    data: bytes
    first_line_number: int
    line_count: int
    is_last: bool


def iter_block_sizes(column_count: int, *, in_memory: bool) -> Iterator[int]:
    """Yield the size in bytes of each successive block.

    Each column of each block has a fixed cost, so wide tables get larger blocks. Unless `in_memory` is set,
    blocks are half as large, to bound memory use. Below 1,000 columns the first block is smaller still, so
    that the first results appear quickly.
    """
    block_size = min(max(4 << 20, column_count << 11), 48 << 20)
    if in_memory:
        block_size *= 2
    yield block_size // 8 if column_count < 1000 else block_size
    yield from repeat(block_size)


def read_next_block(
    reader: LineReader, size: int, separator: str, preprocess: Callable[[bytes], bytes] | None = None
) -> Block:
    """Read about `size` bytes of complete records, apply `preprocess` to them, and normalize their quotes.

    A record whose quoted cell continues beyond the block is pushed back to `reader`.
    """
    while True:
        data, first_line_number = reader.read_block(size)
        if preprocess is not None:
            data = preprocess(data)
        if separator == " " and (b"\t" in data or b"\\" in data):
            # R writes a quote within a cell as \".
            data = data.replace(b"\t", b" ").replace(b'\\"', b'""')
        if b'"' in data:
            data, unclosed_offset = normalize_quotes(data, separator, reader.file, first_line_number)
            if unclosed_offset is not None:
                line_number = first_line_number + count_lines(data[:unclosed_offset])
                if reader.is_exhausted or len(data) - unclosed_offset > limits.MAX_CELL_BYTES:
                    raise create_unclosed_quote_error(reader.file, line_number)
                line_ends = find_line_ends(data[:unclosed_offset])
                record_ends = filter_unquoted_offsets(data, line_ends)
                end = record_ends[-1] + 1 if len(record_ends) else 0
                reader.unread(data[end:])
                data = data[:end]
        if data or reader.is_exhausted:
            return Block(data, first_line_number, reader.line_number - first_line_number, reader.is_exhausted)
        size *= 2
        if size > 4 * limits.MAX_ROW_BYTES:
            raise limits.create_row_size_error(reader.file, first_line_number)


def collapse_spaces(data: bytes) -> bytes:
    """Return `data` with one space between cells and none at either end of a line.

    The quotes in `data` must be normalized.
    """
    if not data.startswith(b" ") and not any(sequence in data for sequence in _REDUNDANT_SPACE_SEQUENCES):
        return data
    # The import is deferred, because most files need no kernel.
    from voisin.io.formats.text.spaces import drop_redundant_spaces

    output = np.empty(len(data) + 1, np.uint8)
    output_length = drop_redundant_spaces(np.frombuffer(data, np.uint8), output)
    return output[:output_length].tobytes()


def _read_csv(data: bytes, separator: str, column_count: int) -> list[pa.Array]:
    """Parse `data` into `column_count` string columns. Raise `pa.ArrowInvalid` if a row length differs."""
    # An Arrow thread may hold the last reference to the input, and must not need Python to release it.
    buffer = pa.allocate_buffer(len(data) + 1)
    byte_values = np.frombuffer(buffer, np.uint8)
    # An empty first line is inserted and skipped, because Arrow would drop a byte order mark at offset 0.
    byte_values[0] = ord("\n")
    byte_values[1:] = np.frombuffer(data, np.uint8)
    names = [str(index) for index in range(column_count)]
    table = csv.read_csv(
        pa.BufferReader(buffer),
        csv.ReadOptions(use_threads=False, block_size=len(buffer) + 1, column_names=names, skip_rows=1),
        csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=True),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return [combine_chunks(column) for column in table.columns]


def parse_first_rows(block: Block, separator: str, row_budget: int) -> tuple[list[RawRow], dict[int, int]]:
    """Return the first rows of `block` for header detection, and their end offsets by line number.

    Each row counts against `row_budget` as 1 to 12 rows, depending on its width, or as 0.01 if it is blank.
    """
    if not block.data:
        return [], {}
    records = split_records(block.data, separator, block.first_line_number)
    row_costs = np.where(records.blank_mask, 0.01, np.minimum(1 + records.cell_counts / 200, 12))
    row_count = np.searchsorted(np.cumsum(row_costs), row_budget) + 1
    line_numbers = records.line_numbers[:row_count].tolist()
    rows = [
        RawRow(line_number, records.take_cells(first_cell_index + np.arange(cell_count)).to_pylist())
        for line_number, first_cell_index, cell_count in zip(
            line_numbers, records.first_cell_indices.tolist(), records.cell_counts.tolist(), strict=False
        )
    ]
    return rows, dict(zip(line_numbers, records.end_offsets.tolist(), strict=False))


@dataclass(frozen=True)
class BlockParser:
    """A parser that converts blocks to `column_count` string columns."""

    file: str
    separator: str
    column_count: int
    is_strict: bool = False
    """If true, every row must have exactly `column_count` cells and occupy one line."""
    jobs: int = 1
    """The number of threads that split one block of a wide table."""

    def parse(self, block: Block) -> Chunk:
        """Parse `block` into a chunk. Short rows are padded, and empty lines are omitted."""
        line_numbers = np.arange(block.first_line_number, block.first_line_number + block.line_count)
        if block.data.isspace() or not block.data:
            empty_columns = [to_string_array([])] * self.column_count
            blank_lines = tuple(line_numbers.tolist())
            return Chunk(empty_columns, line_numbers[:0], block.is_last, blank_lines=blank_lines)
        columns = self._parse_rectangular(block.data)
        if self.separator == " " and (columns is None or any(map(_has_empty_string, columns))):
            block = block._replace(data=collapse_spaces(block.data))
            columns = self._parse_rectangular(block.data)
        if columns is not None and len(columns[0]) == block.line_count:
            return Chunk(columns, line_numbers, block.is_last)
        return self._parse_ragged(block)

    def _parse_rectangular(self, data: bytes) -> list[pa.Array] | None:
        """Parse `data` directly with Arrow. Return None if a row length differs or the table is too wide."""
        if self.column_count > _MAX_ARROW_COLUMNS:
            return None
        try:
            return _read_csv(data, self.separator, self.column_count)
        except pa.ArrowInvalid:
            return None

    def _parse_ragged(self, block: Block) -> Chunk:
        """Parse a block that may have blank lines, multiline cells, or rows of different lengths."""
        is_wide = self.column_count > _MAX_ARROW_COLUMNS
        records = split_records(
            block.data, self.separator, block.first_line_number, self.jobs if is_wide else 1
        )
        nonblank_mask = ~records.blank_mask
        cell_counts = records.cell_counts[nonblank_mask]
        line_numbers = records.line_numbers[nonblank_mask]
        first_cell_indices = records.first_cell_indices[nonblank_mask]
        if self.is_strict:
            has_multiline_cell = len(nonblank_mask) != block.line_count
            if has_multiline_cell or (cell_counts != self.column_count).any():
                raise InputError("ragged_rows", "The rows differ in their number of values.", file=self.file)
        if self.separator == " ":
            # Between spaces, the column of an omitted value cannot be determined.
            mismatch_mask = cell_counts != self.column_count
            if mismatch_mask.any():
                row_index = mismatch_mask.argmax()
                raise self._create_row_length_error(int(line_numbers[row_index]), int(cell_counts[row_index]))

        notices = []
        merged_line_number = self._find_merged_rows(block, records)
        if merged_line_number is not None:
            notices.append(
                Diagnostic(
                    "quoted_cell_spans_rows",
                    "A quoted cell continues into a line that appears to be a separate row. To include a "
                    "quote in the text, double it and enclose the cell in quotes.",
                    file=self.file,
                    line=merged_line_number,
                )
            )
        is_last_row_short = block.is_last and len(cell_counts) > 0 and cell_counts[-1] < self.column_count
        if (
            is_last_row_short
            and records.take_cells(first_cell_indices[-1:])[0].as_py().strip()
            and (cell_counts[-4:-1] >= self.column_count).all()
        ):
            notices.append(
                Diagnostic(
                    "short_last_line",
                    "The last line has only {value_count} of {column_count} values. It may be truncated.",
                    file=self.file,
                    line=int(line_numbers[-1]),
                    value_count=int(cell_counts[-1]),
                    column_count=self.column_count,
                )
            )
        self._check_row_lengths(records, first_cell_indices, cell_counts, line_numbers)
        cell_matrix = records.to_cell_matrix(self.column_count)
        columns = cell_matrix if is_wide else list(cell_matrix)
        blank_lines = tuple(records.line_numbers[records.blank_mask].tolist())
        return Chunk(columns, line_numbers, block.is_last, tuple(notices), blank_lines)

    def _check_row_lengths(
        self,
        records: Records,
        first_cell_indices: IndexArray,
        cell_counts: IndexArray,
        line_numbers: IndexArray,
    ) -> None:
        """Raise `InputError` if the short rows omit too many cells, or if an excess cell is not blank."""
        if np.maximum(self.column_count - cell_counts, 0).sum() > limits.MAX_IMPLICIT_CELLS:
            raise InputError(
                "too_many_omitted_cells",
                "The short rows from this line onwards omit more than the limit of {limit:,} cells.",
                limit=limits.MAX_IMPLICIT_CELLS,
                file=self.file,
                line=int(line_numbers[0]),
            )
        excess_counts = np.maximum(cell_counts - self.column_count, 0)
        if excess_counts.any():
            cumulative_counts = np.cumsum(excess_counts)
            excess_indices = np.arange(excess_counts.sum()) + np.repeat(
                first_cell_indices + cell_counts - cumulative_counts, excess_counts
            )
            nonblank_mask = match_regex(records.take_cells(excess_indices), '[^ \t"]')
            if nonblank_mask.any():
                row_index = np.searchsorted(cumulative_counts, nonblank_mask.argmax(), "right")
                raise self._create_row_length_error(int(line_numbers[row_index]), int(cell_counts[row_index]))

    def _find_merged_rows(self, block: Block, records: Records) -> int | None:
        """Return the number of the first line whose quoted cell seems to absorb the next row, or None.

        Two unescaped quotes merge the rows between them into one cell. That is valid CSV, so not an error.
        """
        if len(records.end_offsets) == block.line_count or self.column_count < 3:
            return None
        line_ends = find_line_ends(block.data)
        separator_offsets = np.flatnonzero(np.frombuffer(block.data, np.uint8) == ord(self.separator))
        separator_counts = np.diff(np.searchsorted(separator_offsets, line_ends), prepend=0)
        full_row_mask = separator_counts == self.column_count - 1
        continued_mask = ~np.isin(line_ends + 1, records.end_offsets)
        line_indices = np.flatnonzero((full_row_mask & continued_mask)[:-1] & full_row_mask[1:])
        return block.first_line_number + int(line_indices[0]) if line_indices.size else None

    def _create_row_length_error(self, line_number: int, value_count: int) -> InputError:
        """Create the error for a row that has `value_count` values instead of `column_count`."""
        return InputError(
            "row_length_mismatch",
            "The row has {value_count:count:value}, but the table has {column_count:count:column}. Enclose "
            "values that contain {separator:quoted} in quotes, or specify another `separator`."
            if value_count > self.column_count
            else "The row has {value_count:count:value}, but the table has {column_count:count:column}. In "
            "space-separated text, write NA for a missing value.",
            value_count=value_count,
            column_count=self.column_count,
            separator=self.separator,
            file=self.file,
            line=line_number,
        )


def _has_empty_string(values: pa.Array) -> bool:
    offsets = get_string_offsets(values)
    return bool((offsets[1:] == offsets[:-1]).any())
