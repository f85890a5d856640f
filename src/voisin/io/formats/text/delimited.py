"""Reader for text delimited by tabs, semicolons, commas, bars or spaces, with a plain or Orange header."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile

from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.base.threads import count_jobs
from voisin.io.formats.stream import LineReader, Stream
from voisin.io.formats.text.first_rows import RawRow
from voisin.io.formats.text.header import HEADER_SCAN_ROW_COUNT, find_header
from voisin.io.formats.text.orange import parse_three_line_header
from voisin.io.formats.text.quotes import create_quoted_line_error
from voisin.io.formats.text.records import (
    BlockParser,
    collapse_spaces,
    iter_block_sizes,
    parse_first_rows,
    read_next_block,
)
from voisin.io.formats.text.separator import detect_separator
from voisin.tables.options import ReadOptions
from voisin.tables.parsing.numbers import is_number
from voisin.tables.raw_table import ChunkTask, RawTable

# Matches a first line such as `sep=;`, which declares the separator for Excel.
_SEPARATOR_DIRECTIVE_PATTERN = re.compile(rb'"?sep=([\t;,|])"?[\t;,|]*(?:\r\n?|\n)')
# Quoted cells are matched too, because a line within one may start with a bar without being a comment.
_ORANGE_COMMENT_OR_QUOTED_CELL_PATTERN = re.compile(
    rb'(?<![^\r\n])"?\|[^\r\n]*|(?P<cell>(?<![^\t\r\n])"(?:[^"]++|"")*+"?)'
)


def open_delimited(stream: Stream, reader: LineReader, first_lines: bytes, options: ReadOptions) -> RawTable:
    """Open delimited text. `first_lines` is a copy of the first lines, which `reader` has not consumed."""
    first_bytes = first_lines[:200]
    if 4 * first_bytes.count(b"\0") > len(first_bytes):
        raise InputError(
            "binary_content",
            "The file is not text in the expected encoding. If it is UTF-16, specify `encoding='utf-16-le'`.",
            file=reader.file,
        )
    directive = _SEPARATOR_DIRECTIVE_PATTERN.match(first_lines)
    if directive:
        separator = options.separator or directive[1].decode()
        data, _ = reader.read_block(1)
        reader.unread(data[directive.end() :])
    else:
        separator = options.separator or detect_separator(first_lines, reader.file)

    block = read_next_block(reader, 1 << 12, separator)
    if separator == " ":
        block = block._replace(data=collapse_spaces(block.data))
    rows, end_offset_by_line = parse_first_rows(block, separator, HEADER_SCAN_ROW_COUNT)
    if separator == "\t":
        rows = _drop_orange_comments(rows, reader.file)
    _check_quoted_lines(rows, block.data, reader.file)
    header = find_header(rows, options, reader.file, is_sample=not stream.in_memory)
    consumed_rows = rows[: header.first_data_index]
    data_offset = end_offset_by_line[consumed_rows[-1].line_number] if consumed_rows else 0
    reader.unread(block.data[data_offset:])

    parser = BlockParser(reader.file, separator, len(header.fields), jobs=count_jobs(options.jobs))
    should_strip_comments = header.is_orange and separator == "\t"
    return RawTable(
        reader.file,
        header.fields,
        _iter_tasks(reader, parser, in_memory=stream.in_memory, should_strip_comments=should_strip_comments),
        stream.get_fraction_read,
        is_orange=header.is_orange,
        separator=separator,
        has_declarations=header.is_orange,
        is_headerless=header.is_headerless,
    )


def _check_quoted_lines(rows: list[RawRow], data: bytes, file: str) -> None:
    """Reject a file in which each line of delimited text was saved as a single quoted cell."""
    rows = [row for row in rows if row.nonempty_indices]
    if (
        len(rows) < 2
        or not data.lstrip().startswith(b'"')
        or any(row.nonempty_indices != {0} for row in rows)
    ):
        return
    for separator in ",;\t|":
        if all(separator in row.get_cell(0) and not is_number(row.get_cell(0)) for row in rows):
            raise create_quoted_line_error(file, rows[0].line_number, is_every_line=True)


def _drop_orange_comments(rows: list[RawRow], file: str) -> list[RawRow]:
    """Drop leading blank rows and rows that start with a bar, if the remaining rows have an Orange header."""
    uncommented_rows = (row for row in rows if not row.raw_cells[0].startswith("|"))
    remaining_rows = list(dropwhile(lambda row: not row.nonempty_indices, uncommented_rows))
    if not 0 < len(remaining_rows) < len(rows):
        return rows
    orange_header = parse_three_line_header(remaining_rows[0].raw_cells, remaining_rows[1:], file)
    return rows if orange_header is None else remaining_rows


def _iter_tasks(
    reader: LineReader, parser: BlockParser, *, in_memory: bool, should_strip_comments: bool
) -> Iterator[ChunkTask]:
    """Read the remaining blocks of `reader`, and yield a parsing task for each."""
    has_notified = False

    def strip_comments(data: bytes) -> bytes:
        nonlocal has_notified
        if b"|" not in data:
            return data
        stripped_data = _ORANGE_COMMENT_OR_QUOTED_CELL_PATTERN.sub(lambda match: match["cell"] or b" ", data)
        if stripped_data != data and not has_notified:
            has_notified = True
            notify(
                "orange_comments_skipped",
                "Skipped the lines that start with |, which are comments in Orange 2.",
                file=reader.file,
            )
        return stripped_data

    preprocess = strip_comments if should_strip_comments else None
    for block_size in iter_block_sizes(parser.column_count, in_memory=in_memory):
        block = read_next_block(reader, block_size, parser.separator, preprocess)
        yield partial(parser.parse, block)
        if block.is_last:
            return
