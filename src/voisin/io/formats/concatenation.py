"""Concatenation of files that have the same columns into one table."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain

from voisin.base.errors import InputError
from voisin.tables.cell_matrix import select_columns
from voisin.tables.names import ColumnNames
from voisin.tables.raw_table import FILE_LINE_STRIDE, Chunk, ChunkTask, RawTable

TableOpener = Callable[[], AbstractContextManager[RawTable]]


@contextmanager
def concatenate_files(name: str, files: Sequence[str], openers: Sequence[TableOpener]) -> Iterator[RawTable]:
    """Open `files` as one table called `name`, with the header of the first file that has rows.

    `openers` has one function per file. Only one file is open at a time.
    """
    if len(openers) == 1:
        with openers[0]() as raw_table:
            yield raw_table
        return
    with closing(_iter_nonempty_tables(openers)) as tables:
        first_index, first_table = next(tables)
        current_index = first_index
        current_table = first_table

        def iter_tasks() -> Iterator[ChunkTask]:
            nonlocal current_index, current_table
            for file_index, raw_table in chain([(first_index, first_table)], tables):
                column_indices = _match_columns(raw_table, first_table)
                current_index = file_index
                current_table = raw_table
                is_last_file = file_index == len(openers) - 1
                for task in raw_table.tasks:
                    yield partial(_align_chunk, task, column_indices, file_index, is_last_file=is_last_file)

        def get_fraction_read() -> float:
            return (current_index + (current_table.get_fraction_read() or 0)) / len(openers)

        yield replace(
            first_table,
            file=name,
            files=tuple(files),
            tasks=iter_tasks(),
            get_fraction_read=get_fraction_read,
        )


def _iter_nonempty_tables(openers: Sequence[TableOpener]) -> Generator[tuple[int, RawTable], None, None]:
    """Yield the index and the open table of each file that has rows, or of the last file if none has."""
    has_yielded = False
    for file_index, opener in enumerate(openers):
        with opener() as raw_table:
            first_chunk = next(raw_table.tasks)()
            is_empty = first_chunk.is_last and len(first_chunk.line_numbers) == 0
            is_fallback = file_index == len(openers) - 1 and not has_yielded
            if not is_empty or is_fallback:
                has_yielded = True
                yield file_index, replace(raw_table, tasks=chain([[first_chunk].pop], raw_table.tasks))


def _match_columns(raw_table: RawTable, first_table: RawTable) -> list[int]:
    """Return the index in `raw_table` of each column of `first_table`.

    Raise `InputError` if the tables differ in their format or their columns.
    """
    if (
        raw_table.needs_cleaning != first_table.needs_cleaning
        or raw_table.is_orange != first_table.is_orange
        or raw_table.is_libsvm != first_table.is_libsvm
    ):
        raise InputError(
            "file_format_mismatch",
            "The format of this file differs from that of {first_file:path}. Specify only files that belong "
            "to the same table.",
            first_file=first_table.file,
            file=raw_table.file,
        )
    expected_names = [field.name for field in first_table.fields]
    names = [field.name for field in raw_table.fields]
    index_by_name = ColumnNames(names, raw_table.file).match_names(expected_names)
    if missing_names := [name for name in expected_names if name not in index_by_name]:
        raise InputError(
            "file_columns_missing",
            "This file lacks the {names:plural:column/columns} {names:list}, which {first_file:path} has. "
            "Specify only files that belong to the same table.",
            names=missing_names,
            first_file=first_table.file,
            file=raw_table.file,
        )
    if extra_indices := sorted(set(range(len(names))) - set(index_by_name.values())):
        raise InputError(
            "file_columns_unexpected",
            "This file has the {names:plural:column/columns} {names:list}, which {first_file:path} lacks. "
            "Specify only files that belong to the same table.",
            names=[names[index] for index in extra_indices],
            first_file=first_table.file,
            file=raw_table.file,
        )
    return [index_by_name[name] for name in expected_names]


def _align_chunk(task: ChunkTask, column_indices: list[int], file_index: int, *, is_last_file: bool) -> Chunk:
    """Run `task`, reorder its columns by `column_indices`, and encode `file_index` in its line numbers."""
    chunk = task()
    line_offset = file_index * FILE_LINE_STRIDE
    return Chunk(
        columns=select_columns(chunk.columns, column_indices),
        line_numbers=chunk.line_numbers + line_offset,
        is_last=chunk.is_last and is_last_file,
        notices=chunk.notices,
        blank_lines=tuple(line_number + line_offset for line_number in chunk.blank_lines),
    )
