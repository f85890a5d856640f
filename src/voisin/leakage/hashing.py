"""Detection of equal values and equal rows by hashing.

Code matrices are transposed: their shape is (n_columns, n_rows), so that each column is contiguous.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.encoding.hash_table import find_first_occurrences
from voisin.jit.arrays import Matrix, OutVector, Vector
from voisin.jit.compiler import kernel
from voisin.jit.hashing import GOLDEN_RATIO
from voisin.tables.levels import MISSING
from voisin.tables.sparse import is_sparse
from voisin.tables.table import Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MISSING_CODE = 0

_BLOCK_ELEMENT_COUNT = 1 << 17
_SPARSE_BUCKET_COUNT = 32


class _ColumnBlock(NamedTuple):
    """The slice `block` of the transposed matrix `columns`, whose first feature has the index `offset`."""

    columns: Matrix[np.number]
    block: slice
    offset: int


def split_column_blocks(columns: Matrix[np.number]) -> list[slice]:
    """Split `columns`, of shape (n_columns, n_rows), into slices that each fit in the CPU cache."""
    return make_slices(len(columns), 1 + _BLOCK_ELEMENT_COUNT // max(1, columns.shape[1]))


def compute_value_codes(table: Table, jobs: int = 1) -> tuple[list[str], Matrix[np.int32]]:
    """Return the sorted feature names, and their value codes with shape (n_features, n_rows).

    The code of a value is 1 + the index of the first row that has it, or `MISSING_CODE`. Sparse columns are
    hashed into a few unnamed buckets, in which two rows have equal codes if they agree in all its columns.
    """
    if is_sparse(table.numbers):
        return [], find_first_occurrences(_hash_sparse_columns(table.numbers)) + 1
    names = [column.name for column in table.schema.numeric + table.schema.nominal]
    name_ranks = np.argsort(sorted(range(len(names)), key=names.__getitem__))
    codes = np.empty((len(names), len(table)), np.int32)

    def encode_block(task: _ColumnBlock) -> None:
        values = np.ascontiguousarray(task.columns[task.block])
        missing_mask = np.isnan(values) if values.dtype.kind == "f" else values == MISSING
        output_indices = name_ranks[task.offset :][task.block]
        codes[output_indices] = np.where(missing_mask, MISSING_CODE, find_first_occurrences(values) + 1)

    numeric_columns = table.numbers.T
    nominal_columns = table.codes.T
    tasks = [_ColumnBlock(numeric_columns, block, 0) for block in split_column_blocks(numeric_columns)]
    tasks += [
        _ColumnBlock(nominal_columns, block, len(numeric_columns))
        for block in split_column_blocks(nominal_columns)
    ]
    Threads(jobs).run(encode_block, tasks)
    return sorted(names), codes


def _hash_sparse_columns(matrix: "csr_array") -> Matrix[np.uint64]:
    """Hash the entries of each row per bucket. Column j is in bucket j % `_SPARSE_BUCKET_COUNT`."""
    row_count = matrix.shape[0]
    hashes = np.zeros((_SPARSE_BUCKET_COUNT, row_count), np.uint64)
    entry_hashes = hash_rows(np.array([matrix.indices, find_first_occurrences(matrix.data)], np.int32))
    # Without another mixing step, two rows that swap the values of two columns would have the same sum.
    entry_hashes = (entry_hashes ^ (entry_hashes >> np.uint64(31))) * GOLDEN_RATIO
    row_indices = np.repeat(np.arange(row_count), np.diff(matrix.indptr))
    flat_indices = matrix.indices % _SPARSE_BUCKET_COUNT * np.int64(row_count) + row_indices
    np.add.at(hashes.ravel(), flat_indices, entry_hashes)
    return hashes


def count_codes(
    codes: Matrix[np.int32], code_count: int, weights: Vector[np.number] | None = None
) -> Matrix[np.number]:
    """Count the occurrences of each code below `code_count` per column, with optional row `weights`."""
    flat_codes = (codes + code_count * np.arange(len(codes))[:, None]).ravel()
    flat_weights = None if weights is None else np.tile(weights, len(codes))
    return np.bincount(flat_codes, flat_weights, code_count * len(codes)).reshape(-1, code_count)


def hash_rows(codes: Matrix[np.int32], column_indices: Iterable[int] | None = None) -> Vector[np.uint64]:
    """Hash each row over the columns at `column_indices`, or over all columns.

    A row's hash is the sum of its elements' hashes, so columns can be removed from it by subtraction. Among
    ten million distinct rows, the probability of a collision is 3 in a million.
    """
    if column_indices is None:
        column_indices = range(len(codes))
    hashes = np.zeros(codes.shape[1], np.uint64)
    _add_hashes(codes, np.fromiter(column_indices, np.int64), hashes)
    return hashes


def renumber_occurrences(first_occurrences: Vector[np.int32]) -> tuple[Vector[np.intp], Vector[np.int32]]:
    """Convert the result of `find_first_occurrences` to consecutive codes.

    Return the index of the first occurrence of each distinct value, and each element's index into those.
    """
    first_mask = first_occurrences == np.arange(len(first_occurrences))
    return np.flatnonzero(first_mask), (np.cumsum(first_mask, dtype=np.int32) - 1)[first_occurrences]


@kernel(interpreter_cost=lambda _, column_indices, hashes: 3e3 * len(column_indices) * len(hashes))
def _add_hashes(
    codes: Matrix[np.int32], column_indices: Vector[np.int64], hashes: OutVector[np.uint64]
) -> None:
    """Add to `hashes` a multiply-xorshift hash of code + (column + 1) × 2³², for each selected column."""
    for column in column_indices:
        for row in range(len(hashes)):
            bits = (np.uint64(codes[column, row]) + np.uint64((column + 1) << 32)) * GOLDEN_RATIO
            bits = (bits ^ (bits >> np.uint64(29))) * GOLDEN_RATIO
            hashes[row] += bits ^ (bits >> np.uint64(29))
