"""Counting and recoding of the levels of nominal columns, all in one pass."""

from collections.abc import Mapping, Sequence

import numpy as np

from voisin.jit.arrays import Matrix, OutMatrix, OutVector, Vector
from voisin.jit.compiler import kernel
from voisin.tables.levels import MISSING, concatenate_code_maps
from voisin.tables.table import Table


def count_levels(table: Table) -> list[list[int]]:
    """Return the number of rows with each level, for each nominal column of `table`."""
    placeholder_codes = {index: [MISSING] * len(levels) for index, levels in enumerate(table.levels)}
    return _map_and_count(table.codes, placeholder_codes, np.empty((0, 0), np.int32))


def recode_levels(
    table: Table, new_codes: Mapping[int, Sequence[int]]
) -> tuple[Matrix[np.int32], list[list[int]]]:
    """Replace each `code` of column j with `new_codes[j][code]`, and count the levels of those columns.

    The result shares memory with `table` if `new_codes` is empty.
    """
    if not new_codes:
        return table.codes, []
    recoded = table.codes.copy()
    return recoded, _map_and_count(table.codes, new_codes, recoded)


def _map_and_count(
    codes: Matrix[np.int32], new_codes: Mapping[int, Sequence[int]], recoded: OutMatrix[np.int32]
) -> list[list[int]]:
    """Call `_map_codes` for the columns in `new_codes`, and return the level counts of each."""
    if not new_codes:
        return []
    lookup_table, offsets = concatenate_code_maps(new_codes.values())
    counts = np.zeros(len(lookup_table), np.int64)
    columns = np.array([list(new_codes), offsets], np.int64)
    _map_codes(codes, columns, lookup_table, recoded, counts)
    flat_counts = counts.tolist()
    return [
        flat_counts[offset : offset + len(column_codes)]
        for offset, column_codes in zip(offsets, new_codes.values(), strict=True)
    ]


@kernel(interpreter_cost=lambda codes, columns, *_: 1e3 * len(codes) * columns.shape[1])
def _map_codes(
    codes: Matrix[np.int32],
    columns: Matrix[np.int64],
    lookup_table: Vector[np.int32],
    recoded: OutMatrix[np.int32],
    counts: OutVector[np.int64],
) -> None:
    """Count each entry `offset + code`, and write its lookup to `recoded` unless that is empty.

    `columns` has a row of column indices and a row of their offsets in `lookup_table`.
    """
    for i in range(len(codes)):
        for position in range(columns.shape[1]):
            j = np.uint64(columns[0, position])
            entry = np.uint64(columns[1, position] + codes[i, j])
            counts[entry] += 1
            if len(recoded):
                recoded[i, j] = lookup_table[entry]
