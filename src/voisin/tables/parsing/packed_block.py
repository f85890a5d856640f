"""The packed form of all columns of one chunk of a wide table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from voisin.base.threads import make_slices
from voisin.jit.arrays import IndexVector
from voisin.tables.arrow import FloatArray, Mask
from voisin.tables.cell_matrix import (
    TILE_CELL_COUNT,
    CellMatrix,
    allocate_block,
    select_columns,
    to_cell_matrix,
)
from voisin.tables.parsing.block_dictionaries import encode_block
from voisin.tables.parsing.block_numbers import (
    BlockNumbers,
    NumberStyle,
    is_number_type,
    match_numeric_starts,
    parse_text_block,
    parse_typed_block,
)
from voisin.tables.parsing.column_stack import copy_columns
from voisin.tables.parsing.numbers import PlainNumbers
from voisin.tables.parsing.raw_column import LOW_CARDINALITY_LIMIT, PROBE_ROW_COUNT, PackedChunk, pack_chunk
from voisin.tables.text import MissingMarkers

# The offsets of a string array are 32-bit integers.
_MAX_BLOCK_BYTES = 1 << 30
_MARK_BY_STYLE = {NumberStyle.AMBIGUOUS_POINT: ".", NumberStyle.POINT: ".", NumberStyle.COMMA: ","}


def gather_text_columns(columns: Sequence[pa.Array], mask: Mask) -> tuple[IndexVector, CellMatrix | None]:
    """Return the positions and the cells of the `columns` in `mask`, or no columns if they are too large."""
    positions = np.flatnonzero(mask)
    selected_columns = select_columns(columns, positions)
    is_too_large = (
        not isinstance(selected_columns, CellMatrix)
        and sum(column.get_total_buffer_size() for column in selected_columns) > _MAX_BLOCK_BYTES
    )
    if is_too_large or not len(positions):
        return positions[:0], None
    return positions, to_cell_matrix(selected_columns)


class NumberBlock:
    """The plain numbers among the `columns` of a chunk. Only those in `parse_mask` are parsed.

    Attributes
    ----------
    styles : ndarray of shape (n_columns,)
        The `NumberStyle` of each column.
    values : ndarray of shape (n_rows, n_parsed_columns)
    value_positions : ndarray of shape (n_columns,)
        The index into the columns of `values` of each column that is not rejected.
    typed_mask : ndarray of shape (n_columns,)
        The mask of the columns in `parse_mask` that have an integer or float type.
    """

    def __init__(
        self, columns: Sequence[pa.Array], parse_mask: Mask, missing_markers: MissingMarkers, jobs: int
    ) -> None:
        self.typed_mask = np.zeros(len(columns), bool)
        if not isinstance(columns, CellMatrix):
            self.typed_mask = parse_mask & [is_number_type(column.type) for column in columns]
        parts: list[tuple[IndexVector, BlockNumbers]] = []
        if len(typed_positions := np.flatnonzero(self.typed_mask)):
            numbers = parse_typed_block(select_columns(columns, typed_positions), missing_markers)
            parts.append((typed_positions, numbers))
        text_positions, cells = gather_text_columns(columns, parse_mask & ~self.typed_mask)
        if cells is not None and (candidate_mask := match_numeric_starts(cells, missing_markers)).any():
            numbers = parse_text_block(cells.select_columns(candidate_mask), missing_markers, jobs)
            parts.append((text_positions[candidate_mask], numbers))

        self.styles = np.full(len(columns), NumberStyle.REJECTED, np.int8)
        self.value_positions = np.zeros(len(columns), np.intp)
        self.values = np.empty((len(columns[0]), 0))
        for positions, (values, styles) in parts:
            self.styles[positions] = styles
            self.value_positions[positions] = self.values.shape[1] + np.arange(len(positions))
            self.values = np.hstack([self.values, values]) if self.values.shape[1] else values

    def expand_values(self) -> FloatArray:
        """Return a matrix with all columns, which may be `values` itself. Rejected columns are arbitrary."""
        column_count = len(self.styles)
        if self.values.shape[1] == column_count and (self.value_positions == np.arange(column_count)).all():
            return self.values
        values = allocate_block(len(self.values), column_count)
        positions = np.flatnonzero(self.styles != NumberStyle.REJECTED)
        copy_columns(self.values, self.value_positions[positions], values, positions)
        return values


class PackedBlock:
    """The numbers and the retained text of the `columns` of a chunk, for `pack_chunk` to run on demand.

    Text is retained for the columns in `keep_mask`, and wherever `pack_chunk` might retain it. With
    `keep_all`, it is retained for every column.

    Attributes
    ----------
    numbers : NumberBlock
    dictionaries : BlockDictionaries or None
        The encoding of the text columns that have no plain numbers, and of others whose text is retained.
    dictionary_positions : ndarray of shape (n_columns,)
        The index of each column in `dictionaries`, or -1.
    """

    def __init__(
        self,
        columns: Sequence[pa.Array],
        missing_markers: MissingMarkers,
        *,
        parse_mask: Mask,
        keep_mask: Mask,
        keep_all: bool,
        jobs: int,
    ) -> None:
        self._missing_markers = missing_markers
        self._parse_mask = parse_mask
        self.numbers = NumberBlock(columns, parse_mask, missing_markers, jobs)
        values = self.numbers.values
        value_positions = self.numbers.value_positions
        needs_text = self.numbers.styles == NumberStyle.REJECTED
        is_plain_text = ~needs_text & ~self.numbers.typed_mask
        if is_plain_text.any():
            is_retained = _find_empty_columns(values)
            if not keep_all and len(values) > PROBE_ROW_COUNT:
                is_retained |= _count_distinct_numbers(values[:PROBE_ROW_COUNT]) < LOW_CARDINALITY_LIMIT
            needs_text |= is_plain_text & is_retained[value_positions]
        if not keep_all:
            needs_text |= keep_mask

        positions, cells = gather_text_columns(columns, needs_text & ~self.numbers.typed_mask)
        self.dictionaries = None if cells is None else encode_block(cells, jobs)
        self.dictionary_positions = np.full(len(columns), -1)
        self.dictionary_positions[positions] = np.arange(len(positions))
        needs_text[positions] = False
        self._all_columns = columns if keep_all else None
        self._array_by_position = {
            position: columns[position] for position in np.flatnonzero(needs_text).tolist()
        }

    def pack_column(self, position: int, *, keep_text: bool) -> PackedChunk:
        """Return the result of `pack_chunk` for the column at `position`."""
        if self._all_columns is not None:
            array = self._all_columns[position]
            keep_text = True
        elif position in self._array_by_position:
            array = self._array_by_position[position]
        elif self.dictionaries is not None and self.dictionary_positions[position] >= 0:
            array = self.dictionaries.decode_column(self.dictionary_positions[position])
        else:
            style = self.numbers.styles[position]
            values = self.numbers.values[:, self.numbers.value_positions[position]].copy()
            is_mark_unambiguous = style in (NumberStyle.POINT, NumberStyle.COMMA)
            return PackedChunk(
                None, None, PlainNumbers(values, _MARK_BY_STYLE.get(style, ""), is_mark_unambiguous)
            )
        parse_as_numbers = bool(self._parse_mask[position])
        return pack_chunk(
            array, self._missing_markers, parse_as_numbers=parse_as_numbers, keep_text=keep_text
        )


def _find_empty_columns(values: FloatArray) -> Mask:
    """Return the mask of the columns of `values` that hold only NaN."""
    is_empty: Mask = np.logical_and.reduce(np.isnan(values[:1]))
    is_empty[is_empty] = np.isnan(values[:, is_empty]).all(axis=0)
    return is_empty


def _count_distinct_numbers(values: FloatArray) -> IndexVector:
    """Count the distinct numbers in each column of `values`, which has at least as many texts."""
    counts = np.empty(values.shape[1], np.intp)
    for columns in make_slices(len(counts), TILE_CELL_COUNT // len(values)):
        sorted_values = values[:, columns].T.copy()
        sorted_values.sort()
        counts[columns] = 1 + np.count_nonzero(sorted_values[:, 1:] > sorted_values[:, :-1], axis=1)
    return counts
