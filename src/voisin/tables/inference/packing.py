"""Reading of all chunks of a training file into their packed form."""

from itertools import chain

import numpy as np
from numpy.typing import NDArray

from voisin.base.diagnostics import Diagnostic
from voisin.base.notices import emit_notice
from voisin.base.progress import track_progress
from voisin.base.threads import Threads
from voisin.tables.arrow import Mask
from voisin.tables.cell_matrix import is_wide, select_columns
from voisin.tables.parsing.block_numbers import NumberStyle
from voisin.tables.parsing.packed_block import PackedBlock
from voisin.tables.parsing.raw_column import PackedChunk, RawColumn, pack_chunk
from voisin.tables.raw_table import Chunk, ChunkTask, HeaderField, RawTable
from voisin.tables.text import MissingMarkers

# A single thread splits the file into chunks, and cannot supply more worker threads than this.
_MAX_THREADS = 8
# The text of this many leading cells is always retained, so that several small files parse like one file.
_LEADING_CELL_COUNT = 50_000

_PackedColumns = list[PackedChunk] | PackedBlock


class PackedTable:
    """The packed columns of `raw_table` at `column_indices`. The constructor runs all chunk tasks.

    The leading chunks are read sequentially, and the rest in parallel. The columns in `parse_mask` are parsed
    as numbers. A column retains all of its text if it is in `keep_mask`, or if a leading chunk of it is not
    plain numbers. A position is an index into `column_indices`.

    Attributes
    ----------
    line_numbers : list of ndarray
        The line numbers of each chunk.
    """

    def __init__(
        self,
        raw_table: RawTable,
        column_indices: list[int],
        missing_markers: MissingMarkers,
        *,
        parse_mask: Mask,
        keep_mask: Mask,
        jobs: int,
    ) -> None:
        self.line_numbers: list[NDArray[np.int64]] = []
        self.raw_table = raw_table
        self._column_indices = column_indices
        self.missing_markers = missing_markers
        self._parse_mask = parse_mask
        self._keep_mask = keep_mask
        self._jobs = min(jobs, _MAX_THREADS)
        self._chunks: list[_PackedColumns] = []
        self._leading_chunk_count = 0
        self._is_wide: bool | None = None
        self._retention_mask = keep_mask.copy()
        self._read_chunks()

    @property
    def blocks(self) -> list[PackedBlock]:
        """The block of each chunk of a wide table, or an empty list for any other table."""
        return [chunk for chunk in self._chunks if isinstance(chunk, PackedBlock)]

    def create_raw_column(self, position: int, header: HeaderField) -> RawColumn:
        """Create the `RawColumn` of the column at `position`."""
        keep_text = bool(self._keep_mask[position])
        column_chunks = []
        for chunk_index, chunk in enumerate(self._chunks):
            column_chunk = (
                chunk.pack_column(position, keep_text=keep_text)
                if isinstance(chunk, PackedBlock)
                else chunk[position]
            )
            keep_text |= chunk_index < self._leading_chunk_count and column_chunk.plain_numbers is None
            column_chunks.append(column_chunk)
        return RawColumn(self.raw_table, header, self.missing_markers, column_chunks, self.line_numbers)

    def _read_chunks(self) -> None:
        """Pack each chunk, and issue the notices of the chunks."""
        raw_table = self.raw_table
        notices: list[Diagnostic] = []
        reported_progress = 0.0
        with track_progress("Reading", None if raw_table.get_fraction_read() is None else 1.0) as advance:
            leading_results = []
            cell_count = 0
            while cell_count < _LEADING_CELL_COUNT and (task := next(raw_table.tasks, None)):
                packed_columns, chunk = self._pack_chunk(task, is_leading=True)
                leading_results.append((packed_columns, chunk))
                cell_count += len(chunk.line_numbers) * len(raw_table.fields)
                if isinstance(packed_columns, PackedBlock):
                    self._retention_mask |= packed_columns.numbers.styles == NumberStyle.REJECTED
                else:
                    self._retention_mask |= np.array(
                        [column.plain_numbers is None for column in packed_columns], bool
                    )
            self._leading_chunk_count = len(leading_results)

            remaining_results = Threads(self._jobs).stream(self._pack_chunk, raw_table.tasks)
            for packed_columns, chunk in chain(leading_results, remaining_results):
                self._chunks.append(packed_columns)
                self.line_numbers.append(chunk.line_numbers)
                notices += chunk.notices
                progress = raw_table.get_fraction_read() or reported_progress + len(chunk.line_numbers)
                advance(progress - reported_progress)
                reported_progress = progress
        # Only the first three notices and the last one are issued.
        for notice in notices[:3] + notices[3:][-1:]:
            emit_notice(notice)

    def _pack_chunk(self, task: ChunkTask, is_leading: bool = False) -> tuple[_PackedColumns, Chunk]:
        """Run `task`, and return its packed columns, and its chunk without the columns."""
        chunk = task()
        columns = select_columns(chunk.columns, self._column_indices)
        keep_all = is_leading or chunk.is_last
        if self._is_wide is None:
            self._is_wide = is_wide(len(columns), len(chunk.line_numbers), is_complete=chunk.is_last)
        packed_columns: _PackedColumns
        if self._is_wide:
            packed_columns = PackedBlock(
                columns,
                self.missing_markers,
                parse_mask=self._parse_mask,
                keep_mask=self._retention_mask,
                keep_all=keep_all,
                # The other chunks already run in parallel.
                jobs=self._jobs if keep_all else 1,
            )
        else:
            packed_columns = [
                pack_chunk(
                    array,
                    self.missing_markers,
                    parse_as_numbers=should_parse,
                    keep_text=should_keep or keep_all,
                )
                for array, should_parse, should_keep in zip(
                    columns, self._parse_mask, self._retention_mask, strict=True
                )
            ]
        return packed_columns, chunk._replace(columns=[])
