"""The text cells of a chunk in one Arrow array, so that one call can process many columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from voisin.jit.arrays import IndexVector
from voisin.tables.arrow import Mask, cast_to_string, from_numpy, get_string_offsets

Selection = slice | IndexVector | Mask | list[int]

# This many cells stay in the CPU cache between the Arrow and NumPy calls that process them.
TILE_CELL_COUNT = 1 << 17
_MIN_BLOCK_COLUMN_COUNT = 16
_MIN_CHUNKED_BLOCK_COLUMN_COUNT = 400
_MAX_ROWS_PER_BLOCK_COLUMN = 16
_SIZE_BOUND_STEP = 256


@dataclass(frozen=True, eq=False)
class CellMatrix(Sequence[pa.Array]):
    """A sequence of string columns that are extracted only on demand.

    The cell in row i and column j is `cells[row_offsets[i] + column_offsets[j]]`.
    """

    cells: pa.Array
    row_offsets: NDArray[np.int32]
    column_offsets: NDArray[np.int32]
    row_lengths: NDArray[np.int32] | None = None
    """If some rows are short, the column offset from which the cells of each row are empty."""

    @classmethod
    def from_columns(cls, columns: Sequence[pa.Array]) -> "CellMatrix":
        """Copy one or more `columns` of equal length, and format typed values as strings."""
        string_type = pa.string()
        texts = [
            column if column.type == string_type and not column.null_count else cast_to_string(column)
            for column in columns
        ]
        return cls.from_column_major(pa.concat_arrays(texts), len(columns))

    @classmethod
    def from_column_major(cls, cells: pa.Array, column_count: int) -> "CellMatrix":
        """Wrap `cells`, which holds `column_count` consecutive columns of strings."""
        row_count = len(cells) // column_count
        column_offsets = np.arange(column_count, dtype=np.int32) * row_count
        return cls(cells, np.arange(row_count, dtype=np.int32), column_offsets)

    @classmethod
    def from_row_major(cls, cells: pa.Array, column_count: int) -> "CellMatrix":
        """Wrap `cells`, which holds consecutive rows of `column_count` strings."""
        row_offsets = np.arange(0, len(cells), column_count, dtype=np.int32)
        return cls(cells, row_offsets, np.arange(column_count, dtype=np.int32))

    @property
    def row_count(self) -> int:
        return len(self.row_offsets)

    def __len__(self) -> int:
        return len(self.column_offsets)

    @overload
    def __getitem__(self, index: int) -> pa.Array: ...
    @overload
    def __getitem__(self, index: slice) -> "CellMatrix": ...
    def __getitem__(self, index: int | slice) -> "pa.Array | CellMatrix":
        if isinstance(index, slice):
            return self.select_columns(index)
        return self.select_columns([index]).to_row_major()

    def __iter__(self) -> Iterator[pa.Array]:
        row_count = self.row_count
        tile_width = 1 + TILE_CELL_COUNT // max(row_count, 1)
        for start in range(0, len(self), tile_width):
            column_offsets = self.column_offsets[start : start + tile_width, None]
            cells = self._take_cells(column_offsets)
            yield from (cells.slice(index * row_count, row_count) for index in range(len(column_offsets)))

    def select_columns(self, columns: Selection) -> "CellMatrix":
        """Return a view of `columns`."""
        return replace(self, column_offsets=self.column_offsets[columns])

    def select_rows(self, rows: Selection) -> "CellMatrix":
        """Return a view of `rows`."""
        row_lengths = None if self.row_lengths is None else self.row_lengths[rows]
        return replace(self, row_offsets=self.row_offsets[rows], row_lengths=row_lengths)

    def to_row_major(self) -> pa.Array:
        """Copy all cells to one array, row after row."""
        return self._take_cells(self.column_offsets, (slice(None), None))

    def compute_cell_size_bound(self) -> int:
        """Compute an upper bound on the number of bytes in a cell."""
        offsets = get_string_offsets(self.cells)
        return int(np.diff(offsets[::_SIZE_BOUND_STEP], append=offsets[-1]).max())

    def _take_cells(
        self, column_offsets: NDArray[np.int32], row_axes: tuple[slice | None, ...] = ()
    ) -> pa.Array:
        """Copy the cells at `column_offsets`, broadcast against the rows as `row_axes` indexes them."""
        indices = (self.row_offsets[row_axes] + column_offsets).ravel()
        if self.row_lengths is None:
            return self.cells.take(from_numpy(indices))
        padding_mask = (column_offsets >= self.row_lengths[row_axes]).ravel()
        return cast_to_string(self.cells.take(from_numpy(indices, padding_mask)))


def is_wide(column_count: int, row_count: int, *, is_complete: bool = True) -> bool:
    """Test whether a table with this shape is processed faster by blocks than column by column.

    Unless `is_complete`, `row_count` covers only the first of several chunks, and the others may be longer.
    """
    min_column_count = _MIN_BLOCK_COLUMN_COUNT if is_complete else _MIN_CHUNKED_BLOCK_COLUMN_COUNT
    return column_count >= min_column_count and row_count <= _MAX_ROWS_PER_BLOCK_COLUMN * column_count


def allocate_block(row_count: int, column_count: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Allocate a matrix in Arrow's memory pool, which can return freed memory to the operating system."""
    buffer = pa.allocate_buffer(row_count * column_count * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer, dtype).reshape(row_count, column_count)


def select_columns(
    columns: Sequence[pa.Array], column_indices: IndexVector | list[int]
) -> Sequence[pa.Array]:
    """Return the `columns` at `column_indices`. A `CellMatrix` gives a view."""
    if isinstance(columns, CellMatrix):
        return columns.select_columns(column_indices)
    return [columns[index] for index in column_indices]


def take_rows(columns: Sequence[pa.Array], row_indices: IndexVector) -> Sequence[pa.Array]:
    """Return the rows of `columns` at `row_indices`. A `CellMatrix` gives a view."""
    if isinstance(columns, CellMatrix):
        return columns.select_rows(row_indices)
    arrow_indices = from_numpy(row_indices)
    return [column.take(arrow_indices) for column in columns]


def to_cell_matrix(columns: Sequence[pa.Array]) -> CellMatrix:
    """Return one or more `columns` as a `CellMatrix`, which is a copy unless they already are one."""
    return columns if isinstance(columns, CellMatrix) else CellMatrix.from_columns(columns)


def to_slice_if_consecutive(indices: IndexVector) -> slice | IndexVector:
    """Return a slice that equals `indices` if there is one, since NumPy applies it faster."""
    if len(indices) and (np.diff(indices) == 1).all():
        return slice(indices[0], indices[-1] + 1)
    return indices
