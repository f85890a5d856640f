"""Dictionary encoding of many text columns at once, with a separate dictionary for each column."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.threads import Threads, make_slices
from voisin.jit.arrays import IndexVector
from voisin.tables.arrow import from_numpy, to_numpy, to_string_array
from voisin.tables.cell_matrix import TILE_CELL_COUNT, CellMatrix, to_slice_if_consecutive


class BlockDictionaries(NamedTuple):
    """The dictionary encoding of each column of a block."""

    texts: pa.Array
    """The distinct texts of one column after another, each in order of first occurrence."""
    offsets: IndexVector
    """The n_columns + 1 indices that delimit the columns in `texts`."""
    codes: NDArray[np.integer]
    """The index of each cell into the texts of its column, of shape (n_rows, n_columns)."""

    def decode_column(self, position: int) -> pa.Array:
        """Return the text of each row of the column at `position`."""
        return self.texts.take(from_numpy(self.offsets[position] + self.codes[:, position].astype(np.intp)))

    def select_columns(self, positions: IndexVector) -> "BlockDictionaries":
        """Return the encoding of the columns at `positions`."""
        text_counts = np.diff(self.offsets)[positions]
        offsets = np.append(0, np.cumsum(text_counts))
        text_indices = np.arange(offsets[-1]) + np.repeat(self.offsets[positions] - offsets[:-1], text_counts)
        codes = self.codes[:, to_slice_if_consecutive(positions)]
        return BlockDictionaries(self.texts.take(from_numpy(text_indices)), offsets, codes)

    def to_lists(self) -> list[list[str]]:
        """Return the distinct texts of each column."""
        encoded_texts = self.texts.dictionary_encode()
        # Equal texts of different columns share one Python string.
        vocabulary = np.array(encoded_texts.dictionary.to_pylist(), object)
        texts = vocabulary[to_numpy(encoded_texts.indices)].tolist()
        return [texts[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def expand_to_cells(self, text_values: NDArray[np.int32], jobs: int) -> NDArray[np.integer]:
        """Map each cell to its item of `text_values`, which has a level code for each of `texts`.

        The result has the smallest signed integer type that holds the codes.
        """
        dtype = np.min_scalar_type(-1 - int(text_values.max(initial=0)))
        lookup_table = text_values.astype(dtype)
        values = np.empty(self.codes.shape, dtype)

        def expand_tile(rows: slice) -> None:
            lookup_table.take(self.offsets[:-1] + self.codes[rows], out=values[rows], mode="clip")

        tile_height = 1 + TILE_CELL_COUNT // len(self.offsets)
        Threads(jobs).run(expand_tile, make_slices(len(values), tile_height))
        return values


def encode_block(cells: CellMatrix, jobs: int = 1) -> BlockDictionaries:
    """Dictionary-encode each column of `cells`."""
    codes = np.empty((cells.row_count, len(cells)), np.uint8 if cells.row_count <= 256 else np.int32)

    def encode_tile(columns: slice) -> tuple[pa.Array, IndexVector]:
        column_count = columns.stop - columns.start
        encoded_cells = cells[columns].to_row_major().dictionary_encode()
        # The distinct pairs of a text and a column are the items of the columns' dictionaries.
        text_indices = to_numpy(encoded_cells.indices).reshape(-1, column_count)
        pair_keys = text_indices * np.int64(column_count) + np.arange(column_count)
        encoded_pairs = from_numpy(pair_keys.ravel()).dictionary_encode()
        pair_texts, pair_columns = np.divmod(to_numpy(encoded_pairs.dictionary), column_count)
        pair_order = np.argsort(pair_columns, kind="stable")
        text_counts = np.bincount(pair_columns, minlength=column_count)
        first_indices = np.cumsum(text_counts) - text_counts
        pair_codes = np.empty(len(pair_order), codes.dtype)
        pair_codes[pair_order] = np.arange(len(pair_order)) - np.repeat(first_indices, text_counts)
        codes[:, columns] = pair_codes.take(to_numpy(encoded_pairs.indices)).reshape(-1, column_count)
        return encoded_cells.dictionary.take(from_numpy(pair_texts[pair_order])), text_counts

    tile_width = 1 + TILE_CELL_COUNT // max(cells.row_count, 1)
    tiles = list(Threads(jobs).map(encode_tile, make_slices(len(cells), tile_width)))
    texts = pa.concat_arrays([to_string_array([]), *(tile_texts for tile_texts, _ in tiles)])
    offsets = np.cumsum(np.concatenate([[0], *(text_counts for _, text_counts in tiles)]))
    code_type = np.min_scalar_type(np.diff(offsets).max(initial=0))
    return BlockDictionaries(texts, offsets, codes.astype(code_type, copy=False))
