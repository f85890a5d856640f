"""Parsing of many columns of plain numbers at once.

An accepted column gets the result that `pack_chunk` gives it. Any other column is left to `pack_chunk`.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from voisin.base.threads import Threads, make_slices
from voisin.jit.arrays import IndexVector
from voisin.tables.arrow import FloatArray, Mask, from_numpy, get_string_bytes, to_numpy
from voisin.tables.cell_matrix import TILE_CELL_COUNT, CellMatrix, allocate_block
from voisin.tables.parsing.block_dictionaries import encode_block
from voisin.tables.parsing.numbers import (
    AMBIGUOUS_NUMBER_PATTERN,
    MARK_PROBE_COUNT,
    MAX_MAGNITUDE,
    NUMBER_PREFIX_PATTERN,
    PLAIN_NUMBER_PATTERN,
    cast_present_texts,
    compute_missing_mask,
    compute_zero_padding_mask,
    mask_missing_numbers,
    replace_commas,
)
from voisin.tables.parsing.raw_column import LOW_CARDINALITY_LIMIT, PROBE_ROW_COUNT
from voisin.tables.text import MissingMarkers, match_regex

_NUMBER_START_PATTERN = rf"^\s*{NUMBER_PREFIX_PATTERN.pattern}"


class NumberStyle(IntEnum):
    """The notation of the plain numbers in one column of a chunk."""

    REJECTED = 0
    TYPED = 1
    NO_MARK = 2
    AMBIGUOUS_POINT = 3
    POINT = 4
    COMMA = 5


class BlockNumbers(NamedTuple):
    """The values of the columns of a block, and their styles. A rejected column has arbitrary values."""

    values: FloatArray
    """Of shape (n_rows, n_columns), with NaN for a missing value."""
    styles: NDArray[np.int8]


def is_number_type(data_type: pa.DataType) -> bool:
    """Test whether `parse_typed_block` accepts a column of `data_type`."""
    return bool(pa.types.is_floating(data_type) or pa.types.is_integer(data_type))


def parse_typed_block(columns: Sequence[pa.Array], missing_markers: MissingMarkers) -> BlockNumbers:
    """Convert one or more integer or float `columns`."""
    row_count = len(columns[0])
    values = allocate_block(row_count, len(columns))
    styles = np.full(len(columns), NumberStyle.TYPED, np.int8)
    for tile in make_slices(len(columns), 1 + TILE_CELL_COUNT // max(row_count, 1)):
        positions_by_type = defaultdict(list)
        for position, column in enumerate(columns[tile]):
            positions_by_type[column.type.id].append(position)
        tile_values = np.empty((tile.stop - tile.start, row_count))
        for positions in positions_by_type.values():
            array = pa.concat_arrays([columns[tile.start + position] for position in positions])
            floats = to_numpy(array.cast(pa.float64(), safe=False))
            tile_values[positions] = floats.reshape(len(positions), row_count)
        styles[tile][(np.abs(tile_values) > MAX_MAGNITUDE).any(axis=1)] = NumberStyle.REJECTED
        values[:, tile] = mask_missing_numbers(tile_values, missing_markers).T
    return BlockNumbers(values, styles)


def match_numeric_starts(cells: CellMatrix, missing_markers: MissingMarkers) -> Mask:
    """Return the mask of the columns whose first cell starts like a number or is a missing value."""
    if not cells.row_count:
        return np.ones(len(cells), bool)
    first_texts = cells.select_rows(slice(1)).to_row_major()
    is_missing = missing_markers.match_ignoring_case(pc.ascii_trim_whitespace(first_texts))
    return is_missing | match_regex(first_texts, _NUMBER_START_PATTERN)


def parse_text_block(cells: CellMatrix, missing_markers: MissingMarkers, jobs: int) -> BlockNumbers:
    """Parse the one or more columns of `cells`, all of which `match_numeric_starts` must accept."""
    column_count = len(cells)
    values = allocate_block(cells.row_count, column_count)
    # The threads share these masks. They only set elements to True, so their order does not matter.
    has_point, has_comma, is_zero_padded, is_invalid = np.zeros((4, column_count), bool)

    def parse_tile(rows: slice) -> None:
        texts = cells.select_rows(rows).to_row_major()
        text_bytes = bytes(get_string_bytes(texts))
        if b"." in text_bytes:
            _find_columns_with_mark(texts, ".", has_point)
        if b"," in text_bytes:
            _find_columns_with_mark(texts, ",", has_comma)
            texts = replace_commas(texts, text_bytes)
        if b" " in text_bytes:
            texts = pc.ascii_trim(texts, " ")
        if not (has_point | has_comma).all():
            is_zero_padded[compute_zero_padding_mask(texts).reshape(-1, column_count).any(axis=0)] = True
        tile_values = _cast_tile(texts, missing_markers, is_invalid)
        values[rows] = mask_missing_numbers(tile_values, missing_markers)

    Threads(jobs).run(parse_tile, make_slices(cells.row_count, 1 + TILE_CELL_COUNT // column_count))
    styles = np.where(is_zero_padded, NumberStyle.REJECTED, NumberStyle.NO_MARK).astype(np.int8)
    styles[has_point] = NumberStyle.AMBIGUOUS_POINT
    styles[has_comma | is_invalid] = NumberStyle.REJECTED
    marked_positions = np.flatnonzero((has_point ^ has_comma) & ~is_invalid)
    positions = _select_unambiguous_columns(cells, marked_positions, jobs)
    styles[positions] = np.where(has_comma[positions], NumberStyle.COMMA, NumberStyle.POINT)
    return BlockNumbers(values, styles)


def _find_columns_with_mark(texts: pa.Array, mark: str, has_mark: Mask) -> None:
    """Set `has_mark` for each column of the row-major `texts` that contains `mark`."""
    cells = CellMatrix.from_row_major(texts, len(has_mark))
    # The first row settles most columns that have the mark.
    for rows in (slice(1), slice(1, None)):
        positions = np.flatnonzero(~has_mark)
        pending_texts = cells.select_columns(positions).select_rows(rows).to_row_major()
        if mark.encode() in bytes(get_string_bytes(pending_texts)):
            is_match = to_numpy(pc.match_substring(pending_texts, mark)).reshape(-1, len(positions))
            has_mark[positions[is_match.any(axis=0)]] = True


def _cast_tile(texts: pa.Array, missing_markers: MissingMarkers, is_invalid: Mask) -> FloatArray:
    """Cast the row-major `texts` to a matrix. Set `is_invalid` for a column with an invalid or huge value."""
    shape = (-1, len(is_invalid))
    is_skipped = compute_missing_mask(texts, missing_markers).reshape(shape)
    is_skipped |= is_invalid
    values = cast_present_texts(texts, is_skipped.ravel())
    if values is None:
        is_valid = match_regex(texts, PLAIN_NUMBER_PATTERN).reshape(shape) | is_skipped
        is_invalid[~is_valid.all(axis=0)] = True
        is_skipped |= ~is_valid
        values = cast_present_texts(texts, is_skipped.ravel())
        assert values is not None
    values = values.reshape(shape)
    if not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        is_invalid[~(np.abs(values) <= MAX_MAGNITUDE).all(axis=0)] = True
    if is_skipped.any():
        np.putmask(values, is_skipped, np.nan)
    return values


def _select_unambiguous_columns(cells: CellMatrix, positions: IndexVector, jobs: int) -> IndexVector:
    """Return the `positions` of the columns whose first texts show that their one mark is a decimal mark.

    These are the first rows, or the first distinct texts if `pack_chunk` would dictionary-encode the column.
    """
    is_unambiguous = np.zeros(len(cells), bool)
    pending_positions = positions
    for rows in (slice(1), slice(1, MARK_PROBE_COUNT)):
        if len(pending_positions):
            texts = cells.select_columns(pending_positions).select_rows(rows).to_row_major()
            is_match = _match_decimal_marks(texts).reshape(-1, len(pending_positions)).any(axis=0)
            is_unambiguous[pending_positions] = is_match
            pending_positions = pending_positions[~is_match]
    if len(pending_positions) and cells.row_count > PROBE_ROW_COUNT:
        first_rows = cells.select_columns(pending_positions).select_rows(slice(MARK_PROBE_COUNT))
        pending_positions = pending_positions[np.diff(encode_block(first_rows).offsets) < MARK_PROBE_COUNT]
        texts, offsets, codes = encode_block(cells.select_columns(pending_positions), jobs)
        text_indices = np.minimum(offsets[:-1] + np.arange(MARK_PROBE_COUNT)[:, None], offsets[1:] - 1)
        is_match = _match_decimal_marks(texts.take(from_numpy(text_indices.ravel())))
        is_encoded = codes[:PROBE_ROW_COUNT].max(axis=0).astype(np.intp) + 1 < LOW_CARDINALITY_LIMIT
        is_unambiguous[pending_positions] = is_match.reshape(text_indices.shape).any(axis=0) & is_encoded
    return np.flatnonzero(is_unambiguous)


def _match_decimal_marks(texts: pa.Array) -> Mask:
    """Return the mask of the `texts` that are numbers with a mark that cannot separate thousands."""
    has_mark = match_regex(texts, _NUMBER_START_PATTERN) & match_regex(texts, "[.,]")
    return has_mark & ~match_regex(texts, f"^{AMBIGUOUS_NUMBER_PATTERN.pattern}$")
