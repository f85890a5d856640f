"""Opening of table files. The format is detected from the content, so pipes and wrong extensions work."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from voisin.base.errors import InputError
from voisin.io.formats.cleaning import clean_table
from voisin.io.formats.concatenation import concatenate_files
from voisin.io.formats.json_lines import JsonKeys, collect_keys, open_json_lines
from voisin.io.formats.stream import LineReader, Stream, count_lines
from voisin.io.formats.text.libsvm import is_libsvm, open_libsvm, parse_libsvm
from voisin.io.paths import FilePath, FilePaths, format_table_name, list_files, parse_partition_keys
from voisin.tables.options import ReadOptions
from voisin.tables.raw_table import HeaderField, RawTable, append_constant_columns

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_SIGNATURES = (b"PAR1\x15", b"PAR1\0")
_ARFF_START_PATTERN = re.compile(rb"(?:\s++|%[^\r\n]*+)*+@(?:relation|attribute)\s", re.IGNORECASE)
# Leading comments and code fences are matched too, so that the error identifies them as invalid JSON.
_JSON_OBJECT_START_PATTERN = re.compile(rb"""(?:\s*+(?:#|//|```)[^\r\n]*+)*+\s*\{\s*["'}]""")
_JSON_ARRAY_START_PATTERN = re.compile(rb"\s*\[\s*[{\[]")
_MIN_PEEK_LINES = 12
_MAX_PEEK_BYTES = 1 << 24


@contextmanager
def open_table(
    source: FilePaths, options: ReadOptions, *, in_memory: bool, keep_sparse: bool = False
) -> Iterator[RawTable]:
    """Open the files in `source` as one table.

    Set `in_memory` for a table that is loaded into memory and whose column kinds are inferred, as opposed to
    a sample. With `keep_sparse`, LIBSVM features may be returned in `sparse_matrix` instead of as columns.
    """
    files = list_files(source)
    partition_keys = parse_partition_keys(source)
    json_keys = scan_json_keys(files, options) if len(files) > 1 else None
    openers = [
        partial(open_file, file, options, partition_keys[file], json_keys, in_memory=in_memory)
        for file in files
    ]
    with concatenate_files(format_table_name(source), files, openers) as raw_table:
        yield parse_libsvm(raw_table, keep_sparse=keep_sparse) if raw_table.is_libsvm else raw_table


def scan_json_keys(files: Sequence[str], options: ReadOptions) -> JsonKeys | None:
    """Return the keys of all `files`, or None unless they are JSON Lines and can be read a second time."""
    if not all(file != "-" and Path(file).is_file() for file in files):
        return None
    keys: JsonKeys = {}
    for file in files:
        with ExitStack() as exit_stack:
            stream = Stream(file, exit_stack, in_memory=False)
            if stream.peek(5).startswith(WORKBOOK_SIGNATURES + _PARQUET_SIGNATURES):
                return None
            reader = LineReader(stream, options.encoding)
            first_lines = _peek_first_lines(reader)
            if first_lines.strip() and not _JSON_OBJECT_START_PATTERN.match(first_lines):
                return None
            collect_keys(reader, keys, options)
    return keys or None


@contextmanager
def open_file(
    source: FilePath,
    options: ReadOptions,
    partition_keys: Mapping[str, str],
    json_keys: JsonKeys | None,
    *,
    in_memory: bool,
) -> Iterator[RawTable]:
    """Open and clean one file, and append a constant column for each of `partition_keys` that it lacks.

    `json_keys` is the result of `scan_json_keys` for the table that the file belongs to.
    """
    with ExitStack() as exit_stack:
        stream = Stream(source, exit_stack, in_memory=in_memory)
        raw_table = clean_table(_open_stream(stream, options, json_keys, exit_stack))
        column_names = {field.name for field in raw_table.fields}
        constants = {name: value for name, value in partition_keys.items() if name not in column_names}
        constant_fields = [HeaderField(name, name, "nominal") for name in constants]
        yield append_constant_columns(raw_table, constant_fields, constants.values())


def _open_stream(
    stream: Stream, options: ReadOptions, json_keys: JsonKeys | None, exit_stack: ExitStack
) -> RawTable:
    """Detect the format of `stream`, and open it with the reader for that format."""
    signature = stream.peek(5)
    if signature.startswith(WORKBOOK_SIGNATURES):
        from voisin.io.formats.workbook.reader import open_workbook

        return open_workbook(stream, options)
    if signature in _PARQUET_SIGNATURES:
        from voisin.io.formats.parquet import open_parquet

        return open_parquet(stream, exit_stack)
    reader = LineReader(stream, options.encoding)
    first_lines = _peek_first_lines(reader)
    if json_keys or _JSON_OBJECT_START_PATTERN.match(first_lines):
        return open_json_lines(stream, reader, options, json_keys, exit_stack)
    if _JSON_ARRAY_START_PATTERN.match(first_lines):
        raise InputError(
            "json_array_file",
            "The file is a JSON array, but JSON Lines requires one object on each line. Convert it, for "
            "example with jq -c '.[]'.",
            file=stream.name,
        )
    if _ARFF_START_PATTERN.match(first_lines):
        from voisin.io.formats.text.arff import open_arff

        return open_arff(stream, reader)
    if options.separator is None and is_libsvm(first_lines):
        return open_libsvm(reader)
    from voisin.io.formats.text.delimited import open_delimited

    return open_delimited(stream, reader, first_lines, options)


def _peek_first_lines(reader: LineReader) -> bytes:
    """Return enough lines to distinguish the header from the data rows, without consuming them."""
    block_size = 1 << 16
    while True:
        block, _ = reader.read_block(block_size)
        is_sufficient = (
            reader.is_exhausted or count_lines(block) >= _MIN_PEEK_LINES or len(block) > _MAX_PEEK_BYTES
        )
        reader.unread(block)
        if is_sufficient:
            return block
        block_size *= 2
