"""Reading of a complete training file, with inference of the kinds and roles of its columns."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.base.threads import count_jobs
from voisin.io.dialect import attach_dialect
from voisin.io.formats.opening import open_table
from voisin.io.formats.stream import STANDARD_INPUT
from voisin.io.formats.text.libsvm import LABEL_COLUMN
from voisin.io.paths import FilePaths, to_path_strings
from voisin.io.reading.sample import Sample
from voisin.tables.arrow import from_numpy, to_numpy, to_string_array
from voisin.tables.builder import build_table, compute_group_codes
from voisin.tables.inference.columns import read_columns, report_file_outliers
from voisin.tables.inference.file_column import FileColumn, FileColumns
from voisin.tables.inference.target import TargetRule, choose_target
from voisin.tables.levels import MISSING
from voisin.tables.names import make_unique_names
from voisin.tables.options import ReadOptions
from voisin.tables.raw_table import FILE_LINE_STRIDE, Chunk, ChunkTask, RawTable
from voisin.tables.schema import Column, ColumnFormat, Schema
from voisin.tables.table import Table
from voisin.tables.text import DEFAULT_MISSING_MARKERS, extract_prefixes, is_in


class TrainingFile(NamedTuple):
    """The contents of a training file, both parsed and unparsed."""

    table: Table
    raw_rows: pa.Table
    """The unparsed rows under the original header."""
    raw_table: RawTable
    """The header and format of the file. Its `tasks` are exhausted."""


def read_training_table(source: FilePaths, options: ReadOptions, *, sample: Sample | None = None) -> Table:
    """Read the training table from `source`.

    `sample` is the file to predict or test on. The columns that it lacks help to infer the target.
    """
    with _open_training_table(source, options, sample) as raw_table:
        return read_raw_table(raw_table, options, sample)


def read_training_with_raw_rows(
    source: FilePaths,
    options: ReadOptions,
    *,
    sample: Sample | None = None,
    target_rule: TargetRule = "required",
) -> TrainingFile:
    """Read the training table as `read_training_table` does, and also return its unparsed rows."""
    raw_chunks: dict[int, pa.Table] = {}
    blank_lines: list[int] = []
    with _open_training_table(source, options, sample) as raw_table:
        recording_table = _record_chunks(raw_table, raw_chunks, blank_lines)
        table = read_raw_table(recording_table, options, sample, target_rule)
    if not raw_table.files and table.line_numbers is not None:
        first_line, last_line = table.line_numbers[[0, -1]]
        if interior_lines := [line for line in blank_lines if first_line < line < last_line]:
            notify(
                "blank_rows_omitted_from_output",
                "Skipped {row_count:count:empty row}, so the output has fewer rows than the file.",
                row_count=len(interior_lines),
                **raw_table.get_location(min(interior_lines)),
            )
    raw_rows = pa.concat_tables(raw_chunks[index] for index in sorted(raw_chunks))
    return TrainingFile(table, attach_dialect(raw_rows, raw_table, table.schema, options), raw_table)


def read_raw_table(
    raw_table: RawTable, options: ReadOptions, sample: Sample | None, target_rule: TargetRule = "required"
) -> Table:
    """Parse all rows of `raw_table`, inferring the column kinds and choosing the target by `target_rule`."""
    sample_names = None if sample is None else sample.column_names
    file_columns = read_columns(raw_table, options, sample_names=sample_names)
    if not any(map(len, file_columns.line_numbers)):
        raise InputError(
            "no_data_rows", "The file has a header but no data rows to train on.", file=file_columns.file
        )
    choose_target(file_columns, sample, target_rule)
    report_file_outliers(file_columns, is_scaling_robust=options.is_scaling_robust)
    table = _build_training_table(file_columns, raw_table, options)
    if raw_table.sparse_matrix is None:
        return table
    from voisin.io.reading.sparse_files import attach_sparse_features, create_sparse_schema

    schema = create_sparse_schema(table.schema, raw_table.sparse_matrix)
    return attach_sparse_features(table, schema, raw_table.sparse_matrix, raw_table.file)


def _open_training_table(
    source: FilePaths, options: ReadOptions, sample: Sample | None
) -> AbstractContextManager[RawTable]:
    """Open `source` in memory. Sparse rows stay sparse unless `options` refer to feature columns."""
    if (
        sample is not None
        and "-" in to_path_strings(source)
        and {STANDARD_INPUT, "-"} & {sample.file, *sample.raw_table.files}
    ):
        raise InputError(
            "both_tables_from_stdin",
            "Only one of the two tables can be read from standard input. Give a file name for the other.",
        )
    has_column_options = any((options.ignore, options.ordinal, options.group_column, options.time))
    declared_names = {options.target, *options.nominal, *options.numeric} - {None, LABEL_COLUMN}
    keep_sparse = not has_column_options and not declared_names
    return open_table(source, options, in_memory=True, keep_sparse=keep_sparse)


def _record_chunks(raw_table: RawTable, raw_chunks: dict[int, pa.Table], blank_lines: list[int]) -> RawTable:
    """Return `raw_table` with tasks that also add their rows to `raw_chunks` and extend `blank_lines`."""

    def run_task(task_index: int, task: ChunkTask) -> Chunk:
        chunk = task()
        raw_chunks[task_index] = raw_table.to_arrow_table(chunk)
        blank_lines.extend(chunk.blank_lines)
        return chunk

    tasks = (partial(run_task, task_index, task) for task_index, task in enumerate(raw_table.tasks))
    return replace(raw_table, tasks=tasks)


def _build_training_table(file_columns: FileColumns, raw_table: RawTable, options: ReadOptions) -> Table:
    """Assemble the table, with its groups, times and metadata. This releases each column's raw text."""
    schema = _create_schema(file_columns)
    weight_columns = file_columns.select_by_role("weight")
    if len(weight_columns) > 1:
        raise InputError(
            "multiple_weight_columns",
            "The file has several weight columns: {column_names:list}. Exclude all but one with `ignore`.",
            column_names=[column.name for column in weight_columns],
            file=file_columns.file,
        )
    groups = None
    if file_columns.group_column is not None:
        groups = _encode_groups(file_columns.group_column, by_prefix=options.group_prefix is not None)
    times = None
    if file_columns.time_column is not None:
        times = _read_time_column(file_columns.time_column, file_columns.line_numbers, raw_table)

    metadata_arrays = {
        column.name: column.raw_column.get_raw_text()
        for column in file_columns.select_by_role("meta")
        if column.raw_column
    }
    if raw_table.files:
        column_name = make_unique_names([*(column.name for column in file_columns.columns), "file"])[-1]
        file_names = to_string_array(map(_shorten_path, raw_table.files))
        file_indices = np.concatenate(file_columns.line_numbers) // FILE_LINE_STRIDE
        metadata_arrays[column_name] = file_names.take(from_numpy(file_indices))
    for column in file_columns.columns:
        column.release_text()

    values = {
        column.header.name: column.values for column in file_columns.columns if column.values is not None
    }
    table = build_table(raw_table, schema, values, file_columns.line_numbers, jobs=count_jobs(options.jobs))
    metadata = None
    if metadata_arrays:
        metadata = pa.Table.from_arrays(list(metadata_arrays.values()), list(metadata_arrays))
    return replace(
        table, groups=groups, times=times, metadata=metadata, read_options=options.get_changed_options()
    )


def _create_schema(file_columns: FileColumns) -> Schema:
    """Create the schema, which records only non-default formats and missing-value markers."""
    default_format = ColumnFormat()
    formats = {
        column.name: column.column_format
        for column in file_columns.columns
        if column.column_format != default_format
    }
    markers = file_columns.missing_markers.markers
    custom_markers = None if markers[1:] == DEFAULT_MISSING_MARKERS else markers
    columns = tuple([Column(column.header.name, column.kind, column.role) for column in file_columns.columns])
    return Schema(columns, custom_markers, formats)


def _shorten_path(file: str) -> str:
    """Return the base name of `file` with its `key=value` directories, which distinguish partitions."""
    path = Path(file)
    partition_directories = [directory for directory in path.parent.parts if "=" in directory]
    return "/".join([*partition_directories, path.name])


def _encode_groups(column: FileColumn, *, by_prefix: bool) -> NDArray[np.int32]:
    """Return the group code of each row. Unlike levels, groups may be as numerous as the rows."""
    assert column.raw_column is not None
    unique_texts = column.raw_column.unique_texts
    marker_mask = column.raw_column.missing_markers.match_exact(unique_texts)
    missing_mask = marker_mask & ~is_in(unique_texts, to_string_array(column.header.levels))
    codes = np.cumsum(~missing_mask) - 1
    if by_prefix:
        prefixes = extract_prefixes(unique_texts.filter(from_numpy(~missing_mask)))
        codes[~missing_mask] = to_numpy(prefixes.dictionary_encode().indices)
    codes = np.where(missing_mask, MISSING, codes).astype(np.int32)
    return compute_group_codes(column.raw_column.expand_to_rows(codes).to_array())


def _read_time_column(
    column: FileColumn, line_numbers: list[NDArray[np.int64]], raw_table: RawTable
) -> NDArray[np.float64]:
    """Return the values of the `time` column. Raise `InputError` if it holds text or a missing value."""
    if column.kind not in ("numeric", "ordinal", "time") or column.values is None:
        raise InputError(
            "time_column_is_text",
            "`time` requires dates or numbers, but this column holds text.",
            **raw_table.get_location(column=column.name),
        )
    times: NDArray[np.float64] = column.values.to_array()
    missing_mask = np.isnan(times)
    if missing_mask.any():
        line_number = int(np.concatenate(line_numbers)[missing_mask.argmax()])
        raise InputError(
            "missing_time",
            "The value is missing, but `time` requires a value in every row.",
            **raw_table.get_location(line_number, column.name),
        )
    return times
