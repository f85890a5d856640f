"""Operations on the parsed values of many columns, which process the columns of one block together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voisin.base.threads import make_slices
from voisin.jit.arrays import IndexVector, Matrix
from voisin.tables.cell_matrix import to_slice_if_consecutive
from voisin.tables.parsing.raw_column import ColumnValues, ValueChunk

_TILE_ELEMENT_COUNT = 1 << 16


@dataclass(eq=False)
class ValueBlock:
    """The numbers or level codes of many columns.

    Each chunk is a matrix with one row per table row, and the index of each column in that matrix.
    """

    chunks: list[tuple[NDArray[Any], IndexVector]]

    @cached_property
    def extremes(self) -> Matrix[np.float64]:
        """The minima and the maxima of numbers, of shape (2, n_columns), ignoring NaN."""
        minima = [np.fmin.reduce(matrix, initial=np.inf)[positions] for matrix, positions in self.chunks]
        maxima = [np.fmax.reduce(matrix, initial=-np.inf)[positions] for matrix, positions in self.chunks]
        return np.array([np.min(minima, axis=0), np.max(maxima, axis=0)])


class BlockColumnValues(ColumnValues):
    """A read-only view of the column of `block` at `position`."""

    def __init__(self, block: ValueBlock, position: int, levels: tuple[str, ...] = ()) -> None:
        self.block = block
        self.position = position
        self.levels = levels

    @property
    def chunks(self) -> list[ValueChunk]:  # type: ignore[override]
        views = [matrix[:, positions[self.position]] for matrix, positions in self.block.chunks]
        # A block stores level codes in a smaller type.
        return [(view if view.dtype.kind == "f" else view.astype(np.int32), None) for view in views]


class ColumnStack:
    """The `columns` of one table, which have the same chunks."""

    def __init__(self, columns: Sequence[ColumnValues]) -> None:
        self._column_count = len(columns)
        self._separate_columns: list[ColumnValues] = []
        separate_indices = []
        indices_by_block = defaultdict(list)
        positions_by_block = defaultdict(list)
        for index, column in enumerate(columns):
            if isinstance(column, BlockColumnValues):
                indices_by_block[column.block].append(index)
                positions_by_block[column.block].append(column.position)
            else:
                self._separate_columns.append(column)
                separate_indices.append(index)
        self._separate_indices = np.array(separate_indices, np.intp)
        self._blocks = [
            (block, np.array(indices), np.array(positions_by_block[block]))
            for block, indices in indices_by_block.items()
        ]

    @property
    def has_blocks(self) -> bool:
        return bool(self._blocks)

    def compute_extremes(self) -> Matrix[np.float64]:
        """Compute the minima and the maxima of numeric columns, of shape (2, n_columns), ignoring NaN."""
        extremes = np.empty((2, self._column_count))
        for index, column in zip(self._separate_indices, self._separate_columns, strict=True):
            extremes[:, index] = column.compute_min_max()
        for block, indices, positions in self._blocks:
            extremes[:, indices] = block.extremes[:, positions]
        return extremes

    def get_first_values(self, column_indices: IndexVector, row_count: int) -> Matrix[np.float64]:
        """Return the first `row_count` values of the numeric columns at the ascending `column_indices`.

        The result has shape (n_columns, n_rows). The columns must have at least `row_count` rows.
        """
        values = np.empty((len(column_indices), row_count))
        for position in np.flatnonzero(np.isin(self._separate_indices, column_indices)):
            index = np.searchsorted(column_indices, self._separate_indices[position])
            values[index] = self._separate_columns[position].get_first_values(row_count)
        for block, indices, positions in self._blocks:
            is_selected = np.isin(indices, column_indices)
            destination_indices = np.searchsorted(column_indices, indices[is_selected])
            start = 0
            for matrix, matrix_positions in block.chunks:
                rows = matrix[
                    : row_count - start, to_slice_if_consecutive(matrix_positions[positions[is_selected]])
                ]
                values[destination_indices, start : start + len(rows)] = rows.T
                start += len(rows)
        return values

    def move_chunk(self, chunk_index: int, destination: NDArray[Any]) -> None:
        """Copy one chunk to `destination`, of shape (n_chunk_rows, n_columns), and free its memory.

        This also frees the chunk of the other columns in the same blocks.
        """
        for block, indices, positions in self._blocks:
            matrix, matrix_positions = block.chunks[chunk_index]
            block.chunks[chunk_index] = (np.empty((0, matrix.shape[1])), matrix_positions)
            copy_columns(matrix, matrix_positions[positions], destination, indices)
        if not self._separate_columns:
            return
        column_chunks = [column.pop_chunk(chunk_index) for column in self._separate_columns]
        columns = to_slice_if_consecutive(self._separate_indices)
        # Transpose in tiles that fit in the CPU cache, since a larger transpose is slow.
        for rows in make_slices(len(destination), max(256, _TILE_ELEMENT_COUNT // len(column_chunks))):
            destination[rows, columns] = np.array(
                [values[rows] for values in column_chunks], destination.dtype
            ).T


def copy_columns(
    source: NDArray[Any],
    source_indices: IndexVector,
    destination: NDArray[Any],
    destination_indices: IndexVector,
) -> None:
    """Copy the columns of `source` at `source_indices` to those of `destination` at `destination_indices`."""
    source_columns = to_slice_if_consecutive(source_indices)
    destination_columns = to_slice_if_consecutive(destination_indices)
    for rows in make_slices(len(source), 1 + _TILE_ELEMENT_COUNT // (1 + len(source_indices))):
        destination[rows, destination_columns] = source[rows, source_columns]
