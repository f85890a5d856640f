"""The file summary for `inspect`: each column's kind, role and statistics, and the inference notices."""

import numpy as np

from voisin.base.diagnostics import PYTHON_STYLE, MessageStyle
from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.base.notices import collect_notices, emit_notice
from voisin.base.threads import make_slices
from voisin.io.formats.opening import open_table
from voisin.io.paths import FilePath
from voisin.jit.arrays import Matrix
from voisin.tables.inference.columns import read_columns, report_file_outliers
from voisin.tables.inference.file_column import FileColumn, FileColumns
from voisin.tables.inference.target import choose_target
from voisin.tables.levels import MISSING, sort_labels
from voisin.tables.options import ReadOptions
from voisin.tables.parsing.column_stack import ColumnStack

_STATISTIC_NAMES = ("mean", "std", "min", "max")
_BATCH_ELEMENT_COUNT = 1 << 17


def summarize_file(
    source: FilePath,
    options: ReadOptions,
    style: MessageStyle = PYTHON_STYLE,
    *,
    propagate_notices: bool = False,
) -> JsonObject:
    """Summarize the file `source` as JSON values, with its notices formatted in `style`.

    A failure to choose the target is reported as a notice, not raised. With `propagate_notices`, the notices
    are also issued as usual.
    """
    with collect_notices(propagate=propagate_notices) as notices:
        with open_table(source, options, in_memory=True) as raw_table:
            file_columns = read_columns(raw_table, options, include_ignored=True)
        try:
            choose_target(file_columns, None)
        except InputError as error:
            emit_notice(error.diagnostic)
        report_file_outliers(file_columns)
    statistics = _summarize_numeric_columns(file_columns)
    return {
        "rows": file_columns.row_count,
        "columns": [
            {
                "name": column.name,
                "kind": column.kind,
                "role": column.role,
                **(statistics.get(column) or _summarize_text_column(column)),
                "guessed": column.declared_kind is None,
            }
            for column in file_columns.columns
        ],
        "separator": raw_table.separator,
        "notices": [notice.format(style) for notice in notices],
    }


def _summarize_text_column(column: FileColumn) -> JsonObject:
    """Return the missing-value count of a text, ordinal or nominal `column`, and the counts of its values."""
    summary: JsonObject = {}
    if column.values is None:
        raw_column = column.raw_column
        assert raw_column is not None
        missing_mask = raw_column.missing_markers.match_exact(raw_column.unique_texts)
        summary["missing"] = int(raw_column.text_counts[missing_mask].sum())
        summary["distinct"] = int((~missing_mask).sum())
    elif column.kind == "ordinal":
        values = column.values.to_array()
        levels = column.column_format.order
        level_counts = np.bincount(values[~np.isnan(values)].astype(int), minlength=len(levels)).tolist()
        summary["missing"] = len(values) - sum(level_counts)
        summary["levels"] = list(levels)
        summary["counts"] = level_counts
    else:
        shifted_codes = column.values.to_array() - MISSING
        missing_count, *level_counts = np.bincount(shifted_codes, minlength=len(column.levels) + 1).tolist()
        count_by_level = dict(zip(column.levels, level_counts, strict=True))
        sorted_levels = sort_labels(column.levels)
        summary["missing"] = missing_count
        summary["levels"] = list(sorted_levels)
        summary["counts"] = [count_by_level[level] for level in sorted_levels]
    return summary


def _summarize_numeric_columns(file_columns: FileColumns) -> dict[FileColumn, JsonObject]:
    """Return the missing-value count and the statistics of each numeric or time column."""
    values_by_column = {
        column: column.values
        for column in file_columns.columns
        if column.values and column.kind in ("numeric", "time")
    }
    columns = list(values_by_column)
    row_count = file_columns.row_count
    summaries = {}
    for batch in make_slices(len(columns), 1 + _BATCH_ELEMENT_COUNT // (row_count + 1)):
        batch_columns = columns[batch]
        stack = ColumnStack([values_by_column[column] for column in batch_columns])
        values = stack.get_first_values(np.arange(len(batch_columns)), row_count)
        is_present = ~np.isnan(values)
        present_counts = np.count_nonzero(is_present, axis=1)
        # The present values of columns with equal counts form a matrix.
        for present_count in np.unique(present_counts).tolist():
            is_selected = present_counts == present_count
            indices = np.flatnonzero(is_selected)
            present_values = values[is_selected][is_present[is_selected]].reshape(len(indices), present_count)
            for index, statistics in zip(indices.tolist(), _compute_statistics(present_values), strict=True):
                summary: JsonObject = {"missing": row_count - present_count}
                summaries[batch_columns[index]] = summary | dict(
                    zip(_STATISTIC_NAMES, statistics, strict=True)
                )
    return summaries


def _compute_statistics(values: Matrix[np.float64]) -> list[list[float | None]]:
    """Compute the `_STATISTIC_NAMES` of each row of `values`. All are None if the rows are empty."""
    if not values.size:
        return [[None] * len(_STATISTIC_NAMES)] * len(values)
    minima = values.min(axis=1)
    maxima = values.max(axis=1)
    # Scaling by a power of two is exact, and keeps the squares of large values from overflowing.
    exponents = np.frexp(np.maximum(-minima, maxima))[1]
    scaled_values = np.ldexp(values, -exponents[:, None])
    is_constant = minima == maxima
    means = np.where(is_constant, minima, np.ldexp(scaled_values.mean(axis=1), exponents))
    deviations = np.where(is_constant, 0.0, np.ldexp(scaled_values.std(axis=1), exponents))
    statistics: list[list[float | None]] = np.column_stack([means, deviations, minima, maxima]).tolist()
    return statistics
