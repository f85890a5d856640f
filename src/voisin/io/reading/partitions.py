"""Partitions of a training table, which workers read by a schema that is inferred from the first rows."""

import heapq
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voisin.base.errors import InputError
from voisin.io.formats.concatenation import concatenate_files
from voisin.io.formats.json_lines import JsonKeys
from voisin.io.formats.opening import WORKBOOK_SIGNATURES, open_file, open_table, scan_json_keys
from voisin.io.formats.stream import Stream
from voisin.io.formats.text.libsvm import parse_libsvm
from voisin.io.paths import FilePaths, list_files, parse_partition_keys
from voisin.io.reading.sample import Sample
from voisin.io.reading.training import read_raw_table
from voisin.tables.arrow import to_string_array
from voisin.tables.inference.target_kind import MAX_CERTAIN_CLASSES
from voisin.tables.options import ReadOptions
from voisin.tables.parsing.numbers import coerce_to_floats
from voisin.tables.raw_table import Chunk, ChunkTask, RawTable
from voisin.tables.schema import Schema
from voisin.tables.table import Table

# Schema inference stops after the chunk that reaches either limit.
_MAX_HEAD_ROW_COUNT = 500_000
_MAX_HEAD_BYTES = 64_000_000
# A slice of fewer bytes is sliced by row, because it has too few chunks to distribute them evenly.
_MIN_BYTES_FOR_CHUNK_SLICING = 16_000_000
_TEXT_BYTES_PER_VALUE = 7
_TEXT_BYTES_PER_WORKBOOK_BYTE = 2


class FileSlice(NamedTuple):
    """Every `step`-th chunk or row of `file`, from the index `start`."""

    file: str
    start: int
    step: int
    is_sliced_by_row: bool
    partition_keys: dict[str, str]
    """The file's entry in the result of `parse_partition_keys`."""
    json_keys: JsonKeys | None
    """The keys of the entire table, if it is JSON Lines."""


Partition = tuple[FileSlice, ...]


def infer_schema(source: FilePaths, options: ReadOptions, *, sample: Sample | None = None) -> Schema:
    """Infer the schema of a training table from its first rows, or from all rows if it is small."""
    is_truncated = False

    def iter_head_tasks(tasks: Iterator[ChunkTask]) -> Iterator[ChunkTask]:
        nonlocal is_truncated
        row_count = 0
        byte_count = 0
        for task in tasks:
            is_truncated = row_count >= _MAX_HEAD_ROW_COUNT or byte_count >= _MAX_HEAD_BYTES
            if is_truncated:
                return
            chunk = task()
            row_count += len(chunk.line_numbers)
            byte_count += sum(column.nbytes for column in chunk.columns)
            yield partial(Chunk, *chunk)

    with open_table(source, options, in_memory=True) as raw_table:
        head_table = replace(raw_table, tasks=iter_head_tasks(raw_table.tasks))
        schema = read_raw_table(head_table, options, sample).schema
    if not is_truncated:
        return schema
    empty_names = [
        column.name
        for column in schema.columns
        if column.role in ("feature", "class") and schema.get_format(column.name).empty
    ]
    if empty_names:
        raise InputError(
            "empty_columns_in_first_rows",
            "Column kinds are inferred from the first rows, which have only missing values in "
            "{column_names:list}. Name {column_names:plural:this column/these columns} in `numeric`, "
            "`nominal` or `ignore`.",
            column_names=empty_names,
            file=raw_table.file,
        )
    return schema


def estimate_text_size(source: FilePaths) -> int:
    """Estimate the size in bytes of the table in `source` as uncompressed text."""
    return sum(map(_estimate_file_text_size, _list_regular_files(source)))


def _list_regular_files(source: FilePaths) -> list[str]:
    """Return the absolute paths of the files in `source`. Raise `InputError` for stdin or a pipe."""
    files = list_files(source)
    if "-" in files or any(Path(file).exists() and not Path(file).is_file() for file in files):
        raise InputError(
            "stream_not_partitionable",
            "Workers cannot read standard input or a pipe. Save the training table to a file.",
        )
    return [str(Path(file).absolute()) for file in files]


def _estimate_file_text_size(file: str) -> int:
    """Estimate the size in bytes of one workbook, compressed, Parquet or text file as uncompressed text."""
    with ExitStack() as exit_stack:
        stream = Stream(file, exit_stack, in_memory=False)
        if stream.peek(4).startswith(WORKBOOK_SIGNATURES):
            return _TEXT_BYTES_PER_WORKBOOK_BYTE * (stream.size or 0)
        if stream.path is None:
            return int(len(stream.read(1 << 23)) / (stream.get_fraction_read() or 1))
        if stream.peek(4) == b"PAR1":
            from voisin.io.formats.parquet import count_values

            return _TEXT_BYTES_PER_VALUE * count_values(stream.path)
        return stream.size or 0


def split_into_partitions(source: FilePaths, partition_count: int, options: ReadOptions) -> list[Partition]:
    """Split `source` into `partition_count` partitions of similar size, which hold each row once.

    A file is sliced only until there are enough slices and none exceeds 1.25 times the mean partition size.
    The slices are then assigned in descending order of size, each to the smallest partition.
    """
    file_sizes = {file: max(1, _estimate_file_text_size(file)) for file in _list_regular_files(source)}
    keys_by_file = {str(Path(file).absolute()): keys for file, keys in parse_partition_keys(source).items()}
    json_keys = scan_json_keys(list(file_sizes), options)
    slice_counts = dict.fromkeys(file_sizes, 1)
    max_slice_size = 1.25 * sum(file_sizes.values()) / partition_count

    def compute_slice_size(file: str) -> float:
        return file_sizes[file] / slice_counts[file]

    while True:
        file = max(file_sizes, key=compute_slice_size)
        if sum(slice_counts.values()) >= partition_count and compute_slice_size(file) <= max_slice_size:
            break
        slice_counts[file] += 1

    size_heap: list[tuple[float, int]] = [(0, index) for index in range(partition_count)]
    partitions: list[list[FileSlice]] = [[] for _ in range(partition_count)]
    for file in sorted(file_sizes, key=compute_slice_size, reverse=True):
        slice_size = compute_slice_size(file)
        is_sliced_by_row = slice_size < _MIN_BYTES_FOR_CHUNK_SLICING
        for start in range(slice_counts[file]):
            partition_size, partition_index = size_heap[0]
            file_slice = FileSlice(
                file, start, slice_counts[file], is_sliced_by_row, keys_by_file[file], json_keys
            )
            partitions[partition_index].append(file_slice)
            heapq.heapreplace(size_heap, (partition_size + slice_size, partition_index))
    return [tuple(partition) for partition in partitions]


def read_partition(partition: Partition, schema: Schema, options: ReadOptions) -> Table:
    """Read the features, target and weights of `partition`.

    The table has only the labels that occur in `partition`, in the same format as in the full table.
    """
    target = schema.target
    assert target is not None
    files = [file_slice.file for file_slice in partition]
    openers = [partial(_open_slice, file_slice, options) for file_slice in partition]
    with concatenate_files(str(Path(files[0]).parent), files, openers) as raw_table:
        sample = Sample(
            parse_libsvm(raw_table, keep_sparse=False) if raw_table.is_libsvm else raw_table, options
        )
        reader = sample.create_reader(schema, include_target=True, is_training=True)
        table = replace(reader.read(sample.iter_chunks()), line_numbers=None)
        if table.target is None:
            raise sample.create_missing_columns_error([target.name], has_any_match=True)
    if numeric_labels := schema.get_format(target.name).numbered:
        _check_numeric_labels(table, numeric_labels, target.name)
    return table


def _check_numeric_labels(table: Table, schema_labels: tuple[str, ...], target_name: str) -> None:
    """Raise `InputError` if `table` adds fractional or too many labels to the integer `schema_labels`."""
    new_labels = coerce_to_floats(to_string_array(set(table.labels) - set(schema_labels)))
    if (new_labels % 1).any() or len(schema_labels) + len(new_labels) > MAX_CERTAIN_CLASSES:
        raise InputError(
            "ambiguous_partition_target",
            "The target has a few distinct integers in the first rows, but other numbers in later rows. Set "
            "`nominal={column_name:quoted}` if they are class labels, or `numeric={column_name:quoted}` for "
            "regression.",
            column_name=target_name,
            file=table.source,
            column=target_name,
        )


@contextmanager
def _open_slice(file_slice: FileSlice, options: ReadOptions) -> Iterator[RawTable]:
    """Open the file of `file_slice` as a raw table that has only the chunks or rows of that slice."""

    def read_slice_rows(task: ChunkTask) -> Chunk:
        chunk = task()
        return chunk.filter_rows(np.arange(len(chunk.line_numbers)) % file_slice.step == file_slice.start)

    def iter_slice_tasks(tasks: Iterator[ChunkTask]) -> Iterator[ChunkTask]:
        # The first chunk is always sliced by row: it is already parsed, and a workbook has no other chunk.
        yield partial(read_slice_rows, next(tasks))
        for task_index, task in enumerate(tasks):
            if file_slice.is_sliced_by_row:
                yield partial(read_slice_rows, task)
            elif task_index % file_slice.step == file_slice.start:
                yield task

    with open_file(
        file_slice.file, options, file_slice.partition_keys, file_slice.json_keys, in_memory=False
    ) as raw_table:
        if file_slice.step == 1:
            yield raw_table
        else:
            yield replace(raw_table, tasks=iter_slice_tasks(raw_table.tasks))
