"""Construction of a `Table` from parsed columns, independent of the input format."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.base.threads import Threads, make_slices
from voisin.jit.arrays import Scalar, Vector
from voisin.tables import limits
from voisin.tables.levels import MISSING
from voisin.tables.parsing.column_stack import ColumnStack
from voisin.tables.parsing.raw_column import ColumnValues
from voisin.tables.raw_table import FILE_LINE_STRIDE, RawTable
from voisin.tables.schema import Schema
from voisin.tables.table import Table

# Arrow's memory pool retains freed memory until `release_unused` is called, and that call is slow.
_CHUNKS_PER_RELEASE = 32
_MIN_RELEASED_BYTES = 1 << 23


def build_table(
    raw_table: RawTable,
    schema: Schema,
    columns: Mapping[str, ColumnValues],
    chunk_line_numbers: Sequence[NDArray[np.int64]],
    *,
    jobs: int = 1,
) -> Table:
    """Build a table of the features, and of the target and the weights if `columns` contains them.

    `chunk_line_numbers` has one array per chunk. The chunks of the feature columns are freed as they are
    copied.
    """
    chunk_row_counts = [len(line_numbers) for line_numbers in chunk_line_numbers]
    numeric_columns = [columns[column.name] for column in schema.numeric]
    numbers = _build_matrix(numeric_columns, chunk_row_counts, np.float64, jobs)
    nominal_columns = [columns[column.name] for column in schema.nominal]
    codes = _build_matrix(nominal_columns, chunk_row_counts, np.int32, jobs)
    levels = tuple(column.levels for column in nominal_columns)
    if raw_table.file is None:
        return Table(schema, numbers, codes, levels)

    file_line_numbers = np.concatenate(chunk_line_numbers)
    file_line_numbers %= FILE_LINE_STRIDE
    table = Table(schema, numbers, codes, levels, line_numbers=file_line_numbers, source=raw_table.file)
    labeled_mask = np.ones(len(table), bool)
    if schema.target is not None:
        target = columns.get(schema.target.name)
        if target is None:
            return table
        table = replace(table, target=target.to_array(), labels=target.levels)
        labeled_mask = table.labeled_mask
    for column in schema.columns:
        if column.role == "weight" and column.name in columns:
            weights = columns[column.name].to_array()
            # A row without a target needs no weight.
            weights = np.where(labeled_mask | (weights > 0), weights, 0.0)
            if (row_index := find_invalid_weight(weights)) is not None:
                line_number = int(np.concatenate(chunk_line_numbers)[row_index])
                location = raw_table.get_location(line_number, column.name)
                raise _create_weight_error(float(weights[row_index]), location)
            table = replace(table, weights=weights)
    return table


def _create_weight_error(weight: float, location: Mapping[str, object]) -> InputError:
    """Create the error for a row weight that is missing, negative or above `MAX_WEIGHT`."""
    if np.isnan(weight):
        return InputError(
            "missing_row_weight",
            "The row weight is missing. Give every row a weight from 0 to {max_weight:g}, or exclude the "
            "column with `ignore`.",
            max_weight=limits.MAX_WEIGHT,
            **location,
        )
    return InputError(
        "row_weight_out_of_range",
        "The row weight {weight:g} is out of range. Give every row a weight from 0 to {max_weight:g}, or "
        "exclude the column with `ignore`.",
        weight=weight,
        max_weight=limits.MAX_WEIGHT,
        **location,
    )


def find_invalid_weight(weights: Vector[np.float64]) -> int | None:
    """Return the index of the first weight that is NaN or outside [0, MAX_WEIGHT], or None."""
    is_valid = (weights >= 0) & (weights <= limits.MAX_WEIGHT)
    return None if is_valid.all() else int(is_valid.argmin())


def compute_group_codes(codes: Vector[np.int32]) -> Vector[np.int32]:
    """Convert level codes to group codes. Each row whose code is MISSING forms a separate group."""
    is_missing = codes == MISSING
    return np.where(is_missing, codes.max(initial=MISSING) + np.cumsum(is_missing), codes).astype(np.int32)


def _build_matrix(
    columns: Sequence[ColumnValues], chunk_row_counts: Sequence[int], dtype: type[Scalar], jobs: int
) -> NDArray[Scalar]:
    """Copy `columns` into a matrix of shape (n_rows, n_columns), and free each chunk once it is copied."""
    chunk_offsets = [0, *itertools.accumulate(chunk_row_counts)]
    matrix = np.empty((chunk_offsets[-1], len(columns)), dtype)

    stack = ColumnStack(columns)

    def copy_chunk(chunk_index: int) -> None:
        stack.move_chunk(chunk_index, matrix[chunk_offsets[chunk_index] : chunk_offsets[chunk_index + 1]])

    chunk_count = len(chunk_row_counts) if columns else 0
    # The chunks of a wide table are few but large, and its text was freed just before.
    has_large_chunks = stack.has_blocks and matrix.nbytes > _MIN_RELEASED_BYTES
    if has_large_chunks:
        pa.default_memory_pool().release_unused()
    batch_size = jobs if has_large_chunks else _CHUNKS_PER_RELEASE
    for batch in make_slices(chunk_count, batch_size):
        Threads(jobs).run(copy_chunk, range(batch.start, batch.stop))
        if chunk_count > batch_size:
            pa.default_memory_pool().release_unused()
    return matrix
