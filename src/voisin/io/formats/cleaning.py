"""Removal of blank rows and columns, comments, repeated headers and totals from hand-edited tables."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.io.formats.text.first_rows import COMMENT_PATTERN, MISSING_TOKENS, is_number_or_date
from voisin.io.formats.text.quotes import create_quoted_line_error
from voisin.jit.arrays import Vector
from voisin.tables import limits
from voisin.tables.arrow import Mask, from_numpy, get_string_offsets, to_numpy, to_string_array
from voisin.tables.cell_matrix import CellMatrix, select_columns, take_rows, to_cell_matrix
from voisin.tables.names import find_duplicate_names, make_unique_names
from voisin.tables.parsing.numbers import is_number, parse_numbers
from voisin.tables.raw_table import Chunk, ChunkTask, HeaderField, RawTable
from voisin.tables.text import is_in, match_regex, normalize_text, normalize_texts

_TOTAL_LABEL_PATTERN = re.compile(
    r"(?i)(?:grand |sub)?(?:totals?|sum|summe|gesamt|totale|totaal|somme|suma|итого|合计|合計) ?:?"
)
# Matches an empty name, and the names that pandas generates for an unnamed index.
_PLACEHOLDER_NAME_PATTERN = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_CODE_FENCE = "```"
_MAX_SUMMED_COLUMNS = 20


def clean_table(raw_table: RawTable) -> RawTable:
    """Return `raw_table` with unique column names, and with chunks that contain only data rows.

    An unnamed column is dropped if it is blank in the first chunk. A value in a later chunk is then an error.
    """
    file = str(raw_table.file)
    limits.check_column_count(len(raw_table.fields), file)
    first_chunk = next(raw_table.tasks)()
    dropped_indices = {
        index
        for index, field in enumerate(raw_table.fields)
        if raw_table.needs_cleaning
        and (field.is_unnamed or not field.name)
        and _compute_blank_mask(first_chunk.columns[index]).all()
    }
    fields = [field for index, field in enumerate(raw_table.fields) if index not in dropped_indices]
    fields = _assign_unique_names(fields, file)
    if not fields:
        raise InputError("no_columns", "The table has no columns.", file=file)

    def clean_chunk(task: ChunkTask, *, is_first: bool) -> Chunk:
        chunk = task()
        if dropped_indices:
            chunk = _drop_blank_columns(chunk, dropped_indices, file)
        if not raw_table.is_libsvm:
            _check_cell_sizes(chunk, fields, file)
        if raw_table.needs_cleaning:
            chunk = _drop_non_data_rows(chunk, fields, raw_table)
            if chunk.is_last:
                chunk = _drop_footer(chunk, file, is_only_chunk=is_first)
        return chunk

    # `list.pop` releases the first chunk, which would otherwise be referenced until the file is closed.
    first_task = partial(clean_chunk, [first_chunk].pop, is_first=True)
    remaining_tasks: Iterator[ChunkTask] = (
        partial(clean_chunk, task, is_first=False) for task in raw_table.tasks
    )
    return replace(raw_table, fields=fields, tasks=chain([first_task], remaining_tasks))


def _assign_unique_names(fields: list[HeaderField], file: str) -> list[HeaderField]:
    """Return `fields` with unique names, and with `is_unnamed` set for empty and placeholder names."""
    names = [field.name for field in fields]
    duplicate_names = [name for name in find_duplicate_names(names) if name]
    if duplicate_names:
        notify(
            "duplicate_columns_renamed",
            "The header has duplicate column names ({names:list}). The later occurrences are numbered.",
            names=duplicate_names,
            file=file,
        )
    renamed_fields = []
    for field, name in zip(fields, make_unique_names(names), strict=True):
        is_unnamed = _PLACEHOLDER_NAME_PATTERN.fullmatch(field.name) is not None
        is_changed = name != field.name or is_unnamed != field.is_unnamed
        renamed_fields.append(field._replace(name=name, is_unnamed=is_unnamed) if is_changed else field)
    return renamed_fields


def _compute_blank_mask(cells: pa.Array) -> Mask:
    """Return a mask of the `cells` that contain nothing but spaces and control characters."""
    offsets = get_string_offsets(cells)
    blank_mask: Mask = offsets[1:] == offsets[:-1]
    if blank_mask.all():
        return blank_mask
    # Only the cells whose last byte may be whitespace need the regular expression.
    last_bytes = np.frombuffer(cells.buffers()[2], np.uint8).take(offsets[1:] - 1)
    candidate_indices = np.flatnonzero(((last_bytes <= ord(" ")) | (last_bytes == 0xA0)) & ~blank_mask)
    if candidate_indices.size:
        candidates = cells.take(from_numpy(candidate_indices))
        blank_mask[candidate_indices] = match_regex(candidates, r"^[\x00-\x20\xa0]*$")
    return blank_mask


def _drop_blank_columns(chunk: Chunk, column_indices: set[int], file: str) -> Chunk:
    """Drop the unnamed columns at `column_indices`. Raise `InputError` if one of them contains a value."""
    for column_index in column_indices:
        blank_mask = _compute_blank_mask(chunk.columns[column_index])
        if not blank_mask.all():
            raise InputError(
                "value_in_unnamed_column",
                "Column {column_number} has no name, but contains a value. Name the column, or delete the "
                "value.",
                column_number=column_index + 1,
                file=file,
                line=int(chunk.line_numbers[blank_mask.argmin()]),
            )
    remaining_indices = [index for index in range(len(chunk.columns)) if index not in column_indices]
    return chunk._replace(columns=select_columns(chunk.columns, remaining_indices))


def _check_cell_sizes(chunk: Chunk, fields: list[HeaderField], file: str) -> None:
    """Raise `InputError` if a string in `chunk` is longer than `limits.MAX_CELL_BYTES`."""
    columns = chunk.columns
    if isinstance(columns, CellMatrix) and columns.compute_cell_size_bound() <= limits.MAX_CELL_BYTES:
        return
    string_type = pa.string()
    for cells, field in zip(columns, fields, strict=True):
        if cells.type == string_type and cells.nbytes > limits.MAX_CELL_BYTES:
            oversized_mask = np.diff(get_string_offsets(cells)) > limits.MAX_CELL_BYTES
            if oversized_mask.any():
                line_number = int(chunk.line_numbers[oversized_mask.argmax()])
                raise limits.create_cell_size_error(file, line_number, field.name)


def _drop_non_data_rows(chunk: Chunk, fields: list[HeaderField], raw_table: RawTable) -> Chunk:
    """Drop blank rows, comments, and repeated headers with the titles above them."""
    blank_indices, single_cell_indices = _find_sparse_rows(chunk)
    header_indices = _find_repeated_headers(chunk, fields, raw_table)
    if not (blank_indices.size or single_cell_indices.size or header_indices.size):
        return chunk

    single_cells = chunk.columns[0].take(from_numpy(single_cell_indices))
    comment_mask = match_regex(single_cells, COMMENT_PATTERN)
    comment_indices = single_cell_indices[comment_mask]
    if raw_table.separator not in (None, " ") and len(fields) > 2:
        separator_counts = to_numpy(pc.count_substring(single_cells, raw_table.separator))
        quoted_line_indices = single_cell_indices[(separator_counts == len(fields) - 1) & ~comment_mask]
        if quoted_line_indices.size:
            line_number = int(chunk.line_numbers[quoted_line_indices[0]])
            raise create_quoted_line_error(str(raw_table.file), line_number, is_every_line=False)

    data_mask = np.ones(len(chunk.line_numbers), bool)
    data_mask[blank_indices] = False
    data_mask[comment_indices] = False
    title_indices = [
        title_index
        for header_index in header_indices
        for title_index in _iter_title_indices(chunk, header_index, data_mask)
    ]
    data_mask[header_indices] = False
    data_mask[title_indices] = False

    notices = list(chunk.notices)
    if header_indices.size:
        notices.append(
            Diagnostic(
                "repeated_header_skipped",
                "Skipped a repeated header and {title_count:count:title} above it."
                if title_indices
                else "Skipped a repeated header.",
                title_count=len(title_indices),
                file=raw_table.file,
                line=int(chunk.line_numbers[header_indices[0]]),
            )
        )
    if comment_indices.size:
        notices.append(
            Diagnostic(
                "comments_skipped",
                "Skipped comment lines that start with #.",
                file=raw_table.file,
                line=int(chunk.line_numbers[comment_indices[0]]),
            )
        )
    blank_lines = (*chunk.blank_lines, *chunk.line_numbers[blank_indices].tolist())
    return chunk.filter_rows(data_mask)._replace(notices=tuple(notices), blank_lines=blank_lines)


def _find_sparse_rows(chunk: Chunk) -> tuple[Vector[np.intp], Vector[np.intp]]:
    """Return the indices of the blank rows, and of the rows in which only the first cell is nonblank."""
    row_indices = np.flatnonzero(_compute_blank_mask(chunk.columns[min(1, len(chunk.columns) - 1)]))
    start = 2
    while row_indices.size and start < len(chunk.columns):
        # The number of columns doubles, so that a blank row of a wide table takes few steps.
        columns = take_rows(chunk.columns[start : 2 * start - 1], row_indices)
        blank_mask = _compute_blank_mask(to_cell_matrix(columns).to_row_major())
        row_indices = row_indices[blank_mask.reshape(len(row_indices), -1).all(axis=1)]
        start += len(columns)
    if not row_indices.size:
        return row_indices, row_indices
    blank_mask = _compute_blank_mask(chunk.columns[0].take(from_numpy(row_indices)))
    return row_indices[blank_mask], row_indices[~blank_mask]


def _find_repeated_headers(chunk: Chunk, fields: list[HeaderField], raw_table: RawTable) -> Vector[np.intp]:
    """Return the indices of the rows in which every named column contains its name, ignoring case."""
    if raw_table.is_headerless or all(is_number(field.name) for field in fields):
        return np.empty(0, np.intp)
    named_indices = [index for index, field in enumerate(fields) if not field.is_unnamed]
    if len(named_indices) < 2:
        return np.empty(0, np.intp)
    # One exact lookup in the last column finds the candidates, so only a few variants of its name match.
    last_column = chunk.columns[named_indices[-1]]
    last_field = fields[named_indices[-1]]
    name = normalize_text(last_field.raw_name)
    case_variants = (name, name.lower(), name.upper(), name.title())
    variants = [padding + variant for padding in ("", " ") for variant in case_variants]
    row_indices = np.flatnonzero(is_in(last_column, to_string_array([last_field.raw_name, *variants])))
    start = 0
    while row_indices.size and start < len(named_indices):
        column_indices = named_indices[start : 2 * start + 1]
        columns = take_rows(select_columns(chunk.columns, column_indices), row_indices)
        texts = pc.utf8_lower(normalize_texts(to_cell_matrix(columns).to_row_major()))
        names = pc.utf8_lower(
            to_string_array(normalize_text(fields[index].raw_name) for index in column_indices)
        )
        expected_texts = names.take(from_numpy(np.arange(len(texts)) % len(names)))
        row_indices = row_indices[
            to_numpy(pc.equal(texts, expected_texts)).reshape(-1, len(names)).all(axis=1)
        ]
        start += len(column_indices)
    return row_indices


def _iter_row_texts(chunk: Chunk, row_index: int) -> Iterator[str]:
    """Yield the normalized cells of the row at `row_index`."""
    if isinstance(chunk.columns, CellMatrix):
        return map(normalize_text, chunk.columns.select_rows([row_index]).to_row_major().to_pylist())
    return (normalize_text(column[row_index].as_py()) for column in chunk.columns)


def _iter_title_indices(chunk: Chunk, header_index: int, data_mask: Mask) -> Iterator[int]:
    """Yield the indices of the rows in `data_mask` directly above `header_index` that have one text cell."""
    for row_index in range(header_index - 1, -1, -1):
        if not data_mask[row_index]:
            continue
        texts = list(filter(None, _iter_row_texts(chunk, row_index)))
        if len(texts) > 1 or any(map(is_number_or_date, texts)):
            return
        yield row_index


def _drop_footer(chunk: Chunk, file: str, *, is_only_chunk: bool) -> Chunk:
    """Drop the last row if it is a totals row or a Markdown code fence, unless its label also occurs above.

    The label is the first cell of the row that is not missing.
    """
    row_count = len(chunk.line_numbers)
    if row_count < 2:
        return chunk
    last_row = _iter_row_texts(chunk, -1)
    nonmissing_cells = (
        (index, cell) for index, cell in enumerate(last_row) if cell.lower() not in MISSING_TOKENS
    )
    label_index, label = next(nonmissing_cells, (0, ""))
    if _TOTAL_LABEL_PATTERN.fullmatch(label):
        is_footer = _is_totals_row(chunk, dict(nonmissing_cells), is_only_chunk)
    else:
        is_footer = label == _CODE_FENCE
    if not is_footer:
        return chunk
    label_column = chunk.columns[label_index]
    if to_numpy(pc.equal(label_column, label_column[-1])).sum() > 1:
        return chunk

    # A notice that the last line is short does not apply once that line is dropped.
    notices = [notice for notice in chunk.notices if notice.code != "short_last_line"]
    notices.append(
        Diagnostic(
            "footer_skipped",
            "Skipped the last line, {label:quoted}, which is not a data row.",
            label=label,
            file=file,
            line=int(chunk.line_numbers[-1]),
        )
    )
    return chunk.filter_rows(np.arange(row_count) < row_count - 1)._replace(notices=tuple(notices))


def _is_totals_row(chunk: Chunk, cells_by_index: dict[int, str], is_only_chunk: bool) -> bool:
    """Return whether the last row's `cells_by_index` are all numbers, and one is the sum of its column.

    Unless `is_only_chunk` is set, the sum over `chunk` is partial, so the total only has to exceed it.
    """
    if not all(map(is_number, cells_by_index.values())):
        return False
    if is_only_chunk and len(chunk.line_numbers) < 3:
        return False
    for column_index in list(cells_by_index)[:_MAX_SUMMED_COLUMNS]:
        # `values` has one row per decimal mark.
        values = parse_numbers(normalize_texts(chunk.columns[column_index]))
        with np.errstate(all="ignore"):
            sums = np.nansum(values[:, :-1], axis=1)
            totals = values[:, -1]
            match_mask = np.isclose(sums, totals, rtol=1e-3) if is_only_chunk else totals > sums
            if ((sums != 0) & match_mask).any():
                return True
    return False
