"""Conversion of data frames and arrays to tables."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.threads import Threads, make_slices
from voisin.io.frames.adapters import Frame
from voisin.io.frames.base import ColumnwiseMatrix
from voisin.io.frames.selectors import resolve_column_index, resolve_nominal_indices
from voisin.io.reading.frame_levels import read_levels
from voisin.io.reading.schema_reader import SchemaReader, check_magnitude
from voisin.io.reading.vectors import read_classes, read_numeric_vector
from voisin.jit.arrays import Matrix, Vector
from voisin.jit.compiler import kernel
from voisin.tables.levels import LevelIndex
from voisin.tables.names import find_duplicate_names
from voisin.tables.options import ReadOptions, check_ordinal
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.levels import validate_level_order
from voisin.tables.parsing.numbers import MAX_MAGNITUDE, mask_missing_numbers
from voisin.tables.parsing.typed import format_label
from voisin.tables.raw_table import RawTable
from voisin.tables.schema import Column, ColumnFormat, Schema
from voisin.tables.sparse import is_sparse, to_dense
from voisin.tables.table import Table
from voisin.tables.text import DEFAULT_MISSING_MARKERS, get_missing_markers, normalize_text

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A block of this size stays in the CPU cache between its copy and its magnitude check.
_BLOCK_ELEMENT_COUNT = 1 << 16
_MAX_SERIAL_ELEMENT_COUNT = 1 << 19
_PROBE_ROW_COUNT = 32
_DEFAULT_READ_OPTIONS = ReadOptions()


def create_target_column(y: object, *, is_regression: bool) -> Column:
    """Create the schema's target column. Its name is `y.name` if that is a non-empty string, else "class"."""
    name = getattr(y, "name", None)
    if not isinstance(name, str) or not name:
        name = "class"
    return Column(name, "numeric" if is_regression else "nominal", "class")


def infer_frame_schema(
    frame: Frame,
    target: Column | None,
    nominal: Iterable[Hashable] | None,
    ordinal: Mapping[Any, Collection[object]] | None,
) -> Schema:
    """Infer a schema in which every column of `frame` is a feature, followed by `target` if there is one.

    `nominal` holds column names or indices, or is a boolean mask. `ordinal` maps columns to their levels.
    """
    if 0 in frame.shape:
        # scikit-learn's estimator checks match this wording.
        raise InputError(
            "empty_frame",
            "Found a table with 0 {axis_name}(s) (shape={shape}) while a minimum of 1 is required.",
            axis_name="feature" if frame.shape[0] else "sample",
            shape=frame.shape,
        )
    names = frame.column_names
    kinds = frame.infer_kinds()
    if len(set(names)) < len(names):
        raise InputError(
            "duplicate_column_names",
            "The table has duplicate column names: {column_names:list}. Give each column a unique name.",
            column_names=list(find_duplicate_names(names)),
        )
    check_ordinal(ordinal)
    level_orders = {
        resolve_column_index(key, frame, "ordinal"): [format_label(level) for level in levels]
        for key, levels in (ordinal or {}).items()
    }
    nominal_indices = set(resolve_nominal_indices(frame, nominal))
    if conflicting_indices := nominal_indices & level_orders.keys():
        raise InputError(
            "conflicting_column_kinds",
            "`ordinal` and `nominal` both name {column_names:list}. Name each column in only one of them.",
            column_names=[names[index] for index in conflicting_indices],
        )
    for index, kind in enumerate(kinds):
        if kind != "nominal" or index in nominal_indices or index in level_orders:
            continue
        if ordered_levels := frame.get_ordered_levels(index):
            unique_levels = dict.fromkeys(map(normalize_text, ordered_levels))
            level_orders[index] = [level for level in unique_levels if level]
    for index in nominal_indices | level_orders.keys():
        kinds[index] = "nominal" if index in nominal_indices else "ordinal"
    formats = {
        names[index]: ColumnFormat(order=validate_level_order(names[index], order))
        for index, order in level_orders.items()
    }
    # This bypasses the constructor, which would take most of the time for a wide table.
    features = tuple(map(tuple.__new__, repeat(Column), zip(names, kinds, repeat("feature"))))
    return Schema(features if target is None else (*features, target), None, formats)


def attach_target(table: Table, y: object) -> tuple[Table, NDArray[Any] | None]:
    """Return `table` with the target `y`, and the original class labels of `y` (None for regression)."""
    if table.schema.target is not None and table.schema.target.kind == "numeric":
        return replace(table, target=read_numeric_vector(y, len(table))), None
    classes = read_classes(y, len(table))
    return replace(table, target=classes.codes, labels=classes.labels), classes.original_labels


def attach_frame_metadata(table: Table, frame: Frame) -> Table:
    """Return `table` with the row labels of `frame` as metadata, and the column formats for later rows.

    The formats record the numeric columns that are empty, and the levels that equal a missing-value marker.
    """
    if is_sparse(table.numbers):
        return table
    candidate_indices = np.flatnonzero(np.isnan(table.numbers[:_PROBE_ROW_COUNT]).all(axis=0))
    empty_indices = candidate_indices[np.isnan(table.numbers[:, candidate_indices]).all(axis=0)]
    formats = {table.schema.numeric[index].name: ColumnFormat(empty=True) for index in empty_indices}
    formats.update(table.schema.formats)

    notices = ColumnNotices()
    markers = get_missing_markers(DEFAULT_MISSING_MARKERS).marker_set
    for column, levels in zip(table.schema.nominal, table.levels, strict=True):
        if markers.isdisjoint(levels):
            continue
        marker_levels = sorted(markers.intersection(levels))
        formats[column.name] = ColumnFormat(levels=tuple(marker_levels))
        if not pa.types.is_dictionary(frame[frame.column_names.index(column.name)].type):
            notices.add(
                Diagnostic(
                    "missing_marker_as_level",
                    "Text that often marks a missing value is read as a level in {columns}. If it means a "
                    "missing value, replace it with None or NaN.",
                ),
                column.name,
                Diagnostic("marker_levels", "{levels:list}", levels=marker_levels),
            )
    notices.report()

    row_labels = frame.get_row_labels()
    if not row_labels and not formats:
        return table
    columns = (*table.schema.columns, *(Column(name, "text", "meta") for name in row_labels))
    metadata = pa.table(row_labels) if row_labels else None
    return replace(table, schema=Schema(columns, None, formats), metadata=metadata)


def read_features(
    frame: Frame,
    schema: Schema,
    column_indices: Sequence[int],
    *,
    copy: bool,
    jobs: int,
    training_levels: Sequence[LevelIndex] | None = None,
) -> Table:
    """Read `schema.features` from the columns of `frame` at `column_indices`.

    Unless `copy` is set, the table may share memory with `frame`. For `training_levels`, see `read_levels`.
    """
    numeric_indices = column_indices
    nominal_indices = []
    if schema.nominal:
        indexed_features = list(zip(schema.features, column_indices, strict=True))
        numeric_indices = [index for column, index in indexed_features if column.kind != "nominal"]
        nominal_indices = [index for column, index in indexed_features if column.kind == "nominal"]
    codes, levels = read_levels(frame, nominal_indices, training_levels, jobs)
    return Table(schema, _read_numbers(frame, schema, numeric_indices, copy, jobs), codes, levels)


def _read_numbers(
    frame: Frame, schema: Schema, column_indices: Sequence[int], copy: bool, jobs: int
) -> Matrix[np.float64]:
    """Read `schema.numeric` from the columns of `frame` at `column_indices`."""
    if not column_indices:
        return np.empty((frame.shape[0], 0))
    block = frame.get_numeric_block(column_indices) if schema.has_plain_numbers else None
    if block is None:
        raw_table, chunk = frame.to_raw_table()
        index_by_column = dict(zip(schema.numeric, column_indices, strict=True))
        numeric_schema = replace(schema, columns=schema.numeric)
        reader = SchemaReader(raw_table, numeric_schema, index_by_column, _DEFAULT_READ_OPTIONS)
        return reader.read([chunk], jobs=jobs).numbers
    if not isinstance(block, ColumnwiseMatrix | np.ndarray):
        if not schema.nominal:
            return cast(Matrix[np.float64], _check_sparse_numbers(block, schema, frame.to_raw_table()[0]))
        block = to_dense(block)
    numbers = _copy_and_check_numbers(block, frame, schema, copy, jobs)
    if schema.missing is None:
        return numbers
    return mask_missing_numbers(numbers, get_missing_markers(schema.missing))


def _copy_and_check_numbers(
    block: NDArray[Any] | ColumnwiseMatrix, frame: Frame, schema: Schema, copy: bool, jobs: int
) -> Matrix[np.float64]:
    """Convert `block` to a C-contiguous float64 matrix. Raise `InputError` for an excessive magnitude."""
    row_count, column_count = block.shape
    if (
        not copy
        and isinstance(block, np.ndarray)
        and block.dtype == np.float64
        and block.flags.c_contiguous
        and block.flags.aligned
    ):
        numbers = block
    else:
        numbers = np.empty(block.shape)
    # Each column of a `ColumnwiseMatrix` costs as much per batch as 200 of its elements.
    batch_size = max(512 if isinstance(block, ColumnwiseMatrix) else 16, _BLOCK_ELEMENT_COUNT // column_count)

    def copy_and_check_rows(task_slice: slice) -> None:
        for start in range(task_slice.start, task_slice.stop, batch_size):
            batch = slice(start, start + batch_size)
            if numbers is not block:
                numbers[batch] = block[batch]
            if _has_large_magnitude(numbers[batch].ravel()):
                raw_table, chunk = frame.to_raw_table()
                check_magnitude(numbers[batch], raw_table, chunk.line_numbers[batch], schema.numeric)

    thread_count = jobs if numbers.size > _MAX_SERIAL_ELEMENT_COUNT else 1
    Threads(thread_count).run(copy_and_check_rows, make_slices(row_count, 8 * batch_size))
    return numbers


@kernel(interpreter_cost=lambda values: 300 * len(values))
def _has_large_magnitude(values: Vector[np.float64]) -> bool:
    """Return whether any of `values` exceeds `MAX_MAGNITUDE` in magnitude, in one vectorized pass."""
    is_any_large = False
    for i in range(len(values)):
        is_any_large |= abs(values[i]) > MAX_MAGNITUDE
    return is_any_large


def _check_sparse_numbers(matrix: "csr_array", schema: Schema, raw_table: RawTable) -> "csr_array":
    """Return `matrix`, after masking its missing values in place and checking its magnitudes."""
    if schema.missing is not None:
        matrix.data = mask_missing_numbers(matrix.data, get_missing_markers(schema.missing))
    invalid_indices = np.flatnonzero(np.abs(matrix.data) > MAX_MAGNITUDE)
    if len(invalid_indices):
        entry_index = invalid_indices[0]
        row_index = matrix.indptr.searchsorted(entry_index, "right") - 1
        column = schema.numeric[matrix.indices[entry_index]]
        check_magnitude(matrix.data[[entry_index], None], raw_table, [row_index], [column])
    return matrix
