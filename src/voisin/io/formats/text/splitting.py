"""Splitting of delimited text into records that may differ in their number of cells."""

from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from voisin.base.threads import Threads
from voisin.io.formats.stream import find_line_ends
from voisin.io.formats.text.quotes import IndexArray, filter_unquoted_offsets
from voisin.tables.arrow import Mask, from_numpy
from voisin.tables.cell_matrix import CellMatrix

# A thread splits about this many bytes at a time.
_PIECE_BYTES = 1 << 20


class Records(NamedTuple):
    """The cells of a block as one flat array, and the extent of each record. A blank line is a record."""

    tokens: pa.Array
    """A view of the block in which cell i is item 2 * i. The odd items are the bytes between cells."""
    first_cell_indices: IndexArray
    cell_counts: IndexArray
    line_numbers: IndexArray
    end_offsets: IndexArray
    """The byte offset after each record."""
    blank_mask: Mask

    def take_cells(self, cell_indices: IndexArray) -> pa.Array:
        """Return the cells at `cell_indices`, which count from the start of the block."""
        return self.tokens.take(from_numpy(2 * cell_indices))

    def to_cell_matrix(self, column_count: int) -> CellMatrix:
        """Return the first `column_count` cells of the nonblank records. Short records are padded."""
        row_offsets = 2 * self.first_cell_indices[~self.blank_mask].astype(np.int32)
        row_lengths = 2 * self.cell_counts[~self.blank_mask].astype(np.int32)
        column_offsets = 2 * np.arange(column_count, dtype=np.int32)
        has_short_rows = (row_lengths < 2 * column_count).any()
        return CellMatrix(self.tokens, row_offsets, column_offsets, row_lengths if has_short_rows else None)


def split_records(data: bytes, separator: str, first_line_number: int, jobs: int = 1) -> Records:
    """Split `data`, which must end with a line ending and have normalized quotes, without copying a cell."""
    line_ends = find_line_ends(data)
    record_ends = filter_unquoted_offsets(data, line_ends)
    record_starts = np.append(0, record_ends[:-1] + 1)
    byte_values = np.frombuffer(data, np.uint8)
    first_records = np.flatnonzero(np.diff(record_starts // _PIECE_BYTES, prepend=-1)).tolist()
    pieces = list(starmap(slice, pairwise([*first_records, len(record_ends)])))

    def get_piece_bytes(records: slice) -> slice:
        return slice(int(record_starts[records.start]), int(record_ends[records.stop - 1]) + 1)

    def count_cells(records: slice) -> int:
        """Return an upper bound on the number of cells, since a quoted separator also counts."""
        separator_count = np.count_nonzero(byte_values[get_piece_bytes(records)] == ord(separator))
        return int(separator_count + records.stop - records.start)

    piece_offsets = [0, *accumulate(Threads(jobs).map(count_cells, pieces))]
    cell_bounds = np.empty((piece_offsets[-1], 2), np.int32)
    first_cell_indices, cell_counts = np.empty((2, len(record_ends)), np.intp)

    def split_piece(piece_index: int) -> bool:
        """Fill the piece's part of the arrays. Return whether one of its cells has a doubled quote."""
        records = pieces[piece_index]
        byte_slice = get_piece_bytes(records)
        piece = data[byte_slice]
        piece_bounds = cell_bounds[piece_offsets[piece_index] : piece_offsets[piece_index + 1]]
        cell_stops = _find_cell_bounds(
            piece, separator, record_ends[records] - byte_slice.start, piece_bounds
        )
        has_doubled_quotes = b'"' in piece and _exclude_quotes(piece, piece_bounds[: cell_stops[-1]])
        piece_bounds += byte_slice.start
        cell_counts[records] = np.diff(cell_stops, prepend=0)
        first_cell_indices[records] = piece_offsets[piece_index] + cell_stops - cell_counts[records]
        return has_doubled_quotes

    doubled_quote_flags = list(Threads(jobs).map(split_piece, range(len(pieces))))
    buffers = [None, pa.py_buffer(cell_bounds), pa.py_buffer(data)]
    tokens = pa.Array.from_buffers(pa.string(), cell_bounds.size - 1, buffers)
    if any(doubled_quote_flags):
        tokens = pc.replace_substring(tokens, '""', '"')
    return Records(
        tokens=tokens,
        first_cell_indices=first_cell_indices,
        cell_counts=cell_counts,
        line_numbers=first_line_number + np.searchsorted(line_ends, record_starts),
        end_offsets=record_ends + 1,
        blank_mask=np.isin(byte_values[record_starts], list(b"\r\n")),
    )


def _find_cell_bounds(
    data: bytes, separator: str, record_ends: IndexArray, cell_bounds: NDArray[np.int32]
) -> IndexArray:
    """Write the start and the end of each cell to `cell_bounds`, and empty cells to its surplus rows.

    Return the number of cells up to the end of each record.
    """
    byte_values = np.frombuffer(data, np.uint8)
    delimiter_mask = byte_values == ord(separator)
    delimiter_mask[record_ends] = True
    delimiter_offsets = filter_unquoted_offsets(data, np.flatnonzero(delimiter_mask))
    cell_bounds[len(delimiter_offsets) :] = len(data)
    cell_starts, cell_ends = cell_bounds[: len(delimiter_offsets)].T
    cell_ends[:] = delimiter_offsets
    cell_starts[0] = 0
    np.add(delimiter_offsets[:-1], 1, out=cell_starts[1:], casting="same_kind")
    last_cell_indices = np.searchsorted(delimiter_offsets, record_ends)
    if b"\r" in data:
        is_inside_cell = record_ends > cell_starts[last_cell_indices]
        cell_ends[last_cell_indices] -= is_inside_cell & (byte_values[record_ends - 1] == ord("\r"))
    return last_cell_indices + 1


def _exclude_quotes(data: bytes, cell_bounds: NDArray[np.int32]) -> bool:
    """Move the `cell_bounds` of quoted cells inside their quotes. Return whether a doubled quote remains."""
    quote_mask = np.frombuffer(data, np.uint8) == ord('"')
    quoted_mask = quote_mask.take(cell_bounds[:, 0])
    cell_bounds[:, 0] += quoted_mask
    cell_bounds[:, 1] -= quoted_mask
    return bool(np.count_nonzero(quote_mask) > 2 * np.count_nonzero(quoted_mask))
