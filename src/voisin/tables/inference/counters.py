"""Detection of columns that only number or identify the rows. In a sorted table they leak the target."""

import re
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voisin.base.threads import make_slices
from voisin.jit.arrays import IndexVector
from voisin.tables.arrow import FloatArray, Mask
from voisin.tables.builder import compute_group_codes
from voisin.tables.inference.file_column import FileColumn, FileColumns
from voisin.tables.inference.kinds import MIN_IDENTIFIER_COUNT
from voisin.tables.levels import MISSING
from voisin.tables.parsing.column_stack import BlockColumnValues, ColumnStack
from voisin.tables.raw_table import FILE_LINE_STRIDE

MIN_ROW_COUNT = 20

_PROBE_ROW_COUNT = 64
_BATCH_ELEMENT_COUNT = 1 << 20
_MAX_DUPLICATES_PER_ROW = 10
_COUNTER_NAME_PATTERN = re.compile(
    r"X(?:\.\d)?|\.\.\.1|level_0|[#№]|(?i:(?:(?:row|line|record|case|obs|serial|seq|sample|s|sl|sr)[\W_]*)?"
    r"(?:index|idx|no|nr|num|number|n[°º]|id)\.?|row|row\W?names?|obs|serial)"
)


def find_row_counters(file_columns: FileColumns) -> list[FileColumn]:
    """Return the features that number the rows, from 0 or 1 or under a name such as `index`."""
    if file_columns.row_count < MIN_ROW_COUNT:
        return []
    numeric_features = [
        column
        for column in file_columns.select_by_role("feature")
        if column.kind == "numeric" and not column.is_kind_from_option
    ]
    candidates = _select_counter_candidates(numeric_features, file_columns)
    if not candidates:
        return []
    counters = [
        column for column in candidates if _is_row_counter(column, file_columns) and _has_many_texts(column)
    ]
    other_columns = [
        column
        for column in file_columns.columns
        if column.role in ("feature", "class") and column not in counters
    ]
    duplicated_counters = [
        column
        for column in candidates
        if column not in counters
        and _is_duplicated_counter(column, other_columns)
        and _has_many_texts(column)
    ]
    return counters + duplicated_counters


def find_duplicated_identifiers(file_columns: FileColumns) -> list[FileColumn]:
    """Return the text features whose values repeat only in duplicate rows, as in an oversampled table."""
    min_level_count = max(MIN_IDENTIFIER_COUNT, file_columns.row_count / _MAX_DUPLICATES_PER_ROW)
    candidates = [
        column
        for column in file_columns.select_by_role("feature")
        if column.kind == "nominal" and not column.declared_kind and len(column.levels) >= min_level_count
    ]
    if not candidates:
        return []
    model_columns = [column for column in file_columns.columns if column.role in ("feature", "class")]
    if not file_columns.select_by_role("class"):
        # The last feature is the default target.
        candidates = [column for column in candidates if column is not model_columns[-1]]
    other_columns = [column for column in model_columns if column not in candidates]
    if not any(column.kind == "numeric" for column in other_columns):
        # Equal nominal values alone may be the attributes of one product, not a duplicated observation.
        return []
    identifiers = []
    for column in candidates:
        group_codes = compute_group_codes(_get_values(column, use_all_rows=True))
        if _are_groups_duplicates(group_codes, other_columns, use_all_rows=True):
            identifiers.append(column)
    return identifiers


def _get_values(column: FileColumn, *, use_all_rows: bool) -> NDArray[Any]:
    """Return the values of all rows, or of the first chunk, which rules out most columns cheaply."""
    assert column.values is not None
    return column.values.to_array() if use_all_rows else column.values.get_chunk(0)


def _select_counter_candidates(columns: list[FileColumn], file_columns: FileColumns) -> list[FileColumn]:
    """Return the numeric `columns` that could be counters. This excludes most other columns cheaply."""
    block_values = {
        column: column.values for column in columns if isinstance(column.values, BlockColumnValues)
    }
    range_mask = _match_ranges(ColumnStack(list(block_values.values())), file_columns)
    range_columns = set(compress(block_values, range_mask))
    return [
        column
        for column in columns
        if (
            column in range_columns or _has_counter_name(column, file_columns)
            if column in block_values
            else _starts_with_integers(column) and _has_many_texts(column)
        )
    ]


def _match_ranges(stack: ColumnStack, file_columns: FileColumns) -> Mask:
    """Return the mask of the columns whose distinct values may be a long range of integers from 0 or 1."""
    row_count = file_columns.row_count
    minima, maxima = stack.compute_extremes()
    # A counter that restarts in each file may have no more distinct values than the first chunk has rows.
    min_length = min(MIN_ROW_COUNT, len(file_columns.line_numbers[0]))
    is_range: Mask = np.isin(minima, (0, 1)) & (maxima - minima + 1 >= min_length) & (maxima <= row_count)
    column_indices = np.flatnonzero(is_range)
    for batch in make_slices(len(column_indices), 1 + _BATCH_ELEMENT_COUNT // row_count):
        values = stack.get_first_values(column_indices[batch], row_count)
        values.sort()
        is_range[column_indices[batch]] = (np.diff(values) <= 1).all(axis=1)
    return is_range


def _starts_with_integers(column: FileColumn) -> bool:
    """Test two of the first values of `column` for being integers."""
    assert column.values is not None
    chunks = column.values.chunks
    lookup_table, _ = next((chunk for chunk in chunks if len(chunk[0])), chunks[0])
    first_values = lookup_table[:_PROBE_ROW_COUNT]
    return not (len(first_values) and (first_values[0] % 1 or first_values[-1] % 1))


def _has_many_texts(column: FileColumn) -> bool:
    """Test whether the first chunk, if it is dictionary-encoded, has enough distinct texts for a counter."""
    assert column.raw_column is not None
    chunks = zip(column.raw_column.chunks, column.raw_column.line_numbers, strict=True)
    texts, codes, _ = next(chunk for chunk, line_numbers in chunks if len(line_numbers))
    return texts is None or codes is None or len(texts) >= MIN_ROW_COUNT


def _is_row_counter(column: FileColumn, file_columns: FileColumns) -> bool:
    """Test whether `column` enumerates the rows, or has a counter's name and integers that rarely repeat."""
    has_counter_name = _has_counter_name(column, file_columns)
    first_values = _get_values(column, use_all_rows=False)
    if not has_counter_name and len(np.unique(first_values)) < len(first_values):
        return False
    values = _get_values(column, use_all_rows=True)
    if not _are_integers(values):
        return False
    return _is_row_enumeration(values, file_columns) or (
        has_counter_name and _is_unique_or_sequential(values)
    )


def _are_integers(values: FloatArray) -> bool:
    return bool((values == np.rint(values)).all())


def _is_contiguous_range(values: FloatArray) -> bool:
    """Test whether the distinct `values` are at least `MIN_ROW_COUNT` consecutive integers from 0 or 1."""
    min_value = values.min()
    max_value = values.max()
    if min_value not in (0, 1) or not MIN_ROW_COUNT <= max_value - min_value + 1 <= len(values):
        return False
    return _are_integers(values) and bool(np.bincount(values.astype(np.intp))[1:].all())


def _is_range_permutation(values: FloatArray) -> bool:
    """Test whether the n integer `values` are a permutation of 0 to n - 1, or of 1 to n."""
    min_value = values.min()
    if min_value not in (0, 1) or values.max() - min_value != len(values) - 1:
        return False
    return len(np.unique(values)) == len(values)


def _is_row_enumeration(values: FloatArray, file_columns: FileColumns) -> bool:
    """Test whether `values` number the rows from 0 or 1, in the entire table or separately in each file."""
    if _is_range_permutation(values):
        return True
    last_line_number = max(
        line_numbers[-1] for line_numbers in file_columns.line_numbers if len(line_numbers)
    )
    if last_line_number < FILE_LINE_STRIDE:
        return False
    file_indices = np.concatenate(file_columns.line_numbers) // FILE_LINE_STRIDE
    file_offsets = np.flatnonzero(np.diff(file_indices)) + 1
    return all(map(_is_range_permutation, np.split(values, file_offsets)))


def _has_counter_name(column: FileColumn, file_columns: FileColumns) -> bool:
    """Test whether `column` is unnamed or named like a counter. "X" is not if another feature is "Y"."""
    name = column.header.name
    if name == "X" and any(feature.name == "Y" for feature in file_columns.select_by_role("feature")[:-1]):
        return False
    return column.header.is_unnamed or _COUNTER_NAME_PATTERN.fullmatch(name) is not None


def _is_unique_or_sequential(values: FloatArray) -> bool:
    """Test whether `values` are distinct, or increase by 1 in 90% of the rows, as in concatenated tables."""
    increment_count = np.count_nonzero(np.diff(values) == 1)
    return bool(increment_count >= 0.9 * len(values) or len(np.unique(values)) == len(values))


def _is_duplicated_counter(column: FileColumn, other_columns: list[FileColumn]) -> bool:
    """Test whether `column` numbers the distinct rows, as in a numbered table that was oversampled."""
    _, group_codes = np.unique(_get_values(column, use_all_rows=False), return_inverse=True)
    if not _are_groups_duplicates(group_codes, other_columns, use_all_rows=False):
        return False
    values = _get_values(column, use_all_rows=True)
    if not _is_contiguous_range(values):
        return False
    return _are_groups_duplicates(values.astype(np.intp), other_columns, use_all_rows=True)


def _are_groups_duplicates(
    group_codes: IndexVector, columns: list[FileColumn], *, use_all_rows: bool
) -> bool:
    """Test whether each row equals one reference row of its group in `columns`, ignoring missing values."""
    row_indices = np.arange(len(group_codes))
    reference_index_by_group = np.empty(group_codes.max(initial=0) + 1, np.intp)
    reference_index_by_group[group_codes] = row_indices
    reference_indices = reference_index_by_group[group_codes]
    if np.array_equal(reference_indices, row_indices):
        return True
    for column in columns:
        values = _get_values(column, use_all_rows=use_all_rows)
        is_present = values != MISSING if column.kind == "nominal" else ~np.isnan(values)
        if ((values != values[reference_indices]) & is_present & is_present[reference_indices]).any():
            return False
    return True
