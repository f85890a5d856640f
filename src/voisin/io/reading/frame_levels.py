"""Encoding of the nominal columns of a data frame as one matrix of level codes."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from voisin.base.threads import Threads
from voisin.io.frames.base import Frame
from voisin.jit.arrays import Matrix, OutMatrix, Vector
from voisin.jit.compiler import kernel
from voisin.tables.levels import MISSING, LevelIndex, concatenate_code_maps
from voisin.tables.text import normalize_text

# Rows are transposed in blocks, so that the output stays cached while each column is read.
_ROWS_PER_BLOCK = 128
# With fewer rows, a column takes less time than passing the GIL between threads.
_MAX_SERIAL_ROW_COUNT = 1 << 13


def read_levels(
    frame: Frame, column_indices: Sequence[int], training_levels: Sequence[LevelIndex] | None, jobs: int
) -> tuple[Matrix[np.int32], tuple[tuple[str, ...], ...]]:
    """Return the codes and the levels of the columns at `column_indices`, as `Table` holds them.

    A data frame uses nulls for missing values, so any non-empty text is a level. A column that has only
    `training_levels` gets their codes and their very tuple of names, which the encoder need not match again.
    """
    codes = np.empty((frame.shape[0], len(column_indices)), np.int32)
    if not column_indices:
        return codes, ()
    threads = Threads(jobs if len(codes) > _MAX_SERIAL_ROW_COUNT else 1)
    text_columns = list(threads.map(frame.factorize_column, column_indices))
    all_levels = []
    code_maps = []
    for position, (_, texts) in enumerate(text_columns):
        levels, text_codes = _encode_texts(texts, training_levels[position] if training_levels else None)
        all_levels.append(levels)
        code_maps.append(text_codes)
    lookup_table, offsets = concatenate_code_maps(code_maps)
    indices = np.array([text_column.indices for text_column in text_columns], np.int32)
    _look_up_codes(indices, np.array(offsets, np.int64), lookup_table, codes)
    return codes, tuple(all_levels)


def _encode_texts(texts: list[str], level_index: LevelIndex | None) -> tuple[tuple[str, ...], list[int]]:
    """Return the levels of a column with the distinct `texts`, and the level code of each text."""
    if level_index is not None:
        with suppress(KeyError):
            code_by_name = level_index.code_by_name
            return level_index.names, [code_by_name[text] if text else MISSING for text in texts]
    normalized_texts = list(map(normalize_text, texts))
    levels = [level for level in dict.fromkeys(normalized_texts) if level]
    if level_index is None:
        # The encoder sorts the training levels, and need not recode rows whose levels are sorted already.
        levels.sort()
    code_by_level = dict(zip(["", *levels], range(MISSING, len(levels)), strict=True))
    return tuple(levels), list(map(code_by_level.__getitem__, normalized_texts))


@kernel(interpreter_cost=lambda indices, *_: 600 * indices.size)
def _look_up_codes(
    indices: Matrix[np.int32],
    offsets: Vector[np.int64],
    lookup_table: Vector[np.int32],
    codes: OutMatrix[np.int32],
) -> None:
    """Set `codes[i, j]` to `lookup_table[offsets[j] + indices[j, i]]`."""
    for start in range(0, len(codes), _ROWS_PER_BLOCK):
        stop = start + _ROWS_PER_BLOCK if start + _ROWS_PER_BLOCK < len(codes) else len(codes)
        for j in range(len(offsets)):
            offset = offsets[j]
            for i in range(start, stop):
                codes[np.uint64(i), j] = lookup_table[np.uint64(offset + indices[j, np.uint64(i)])]
