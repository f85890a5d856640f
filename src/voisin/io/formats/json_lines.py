"""Reader for JSON Lines. The columns are the keys of all records, so all are read before the first chunk."""

import operator
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import pyarrow as pa

from voisin.base.threads import Threads, count_jobs
from voisin.io.formats.json_records import RecordBlock, parse_block
from voisin.io.formats.stream import LineReader, Stream
from voisin.tables import limits
from voisin.tables.arrow import to_string_scalar
from voisin.tables.options import ReadOptions
from voisin.tables.raw_table import Chunk, ChunkTask, HeaderField, RawTable, ValueType
from voisin.tables.schema import Kind
from voisin.tables.text import normalize_text

JsonKeys = dict[str, set[type]]
"""The keys of a table in order of first occurrence, each with the Python classes of its values."""

_BLOCK_BYTES = 1 << 21
# Parsed blocks beyond this size are stored in a temporary file.
_MAX_BUFFER_BYTES = 1 << 26
_MAX_THREADS = 8


def open_json_lines(
    stream: Stream, reader: LineReader, options: ReadOptions, keys: JsonKeys | None, exit_stack: ExitStack
) -> RawTable:
    """Open `stream` with the columns `keys`. If that is None, parse all records now to find them."""
    if keys is not None:
        tasks = (partial(_read_chunk, task, keys, is_last) for task, is_last in _iter_block_tasks(reader))
        return _create_table(stream.name, keys, tasks, stream.get_fraction_read)

    keys = {}
    buffer = exit_stack.enter_context(tempfile.SpooledTemporaryFile(_MAX_BUFFER_BYTES))  # noqa: SIM115
    collect_keys(reader, keys, options, partial(pickle.dump, file=buffer))
    size = buffer.tell()
    buffer.seek(0)

    def iter_tasks() -> Iterator[ChunkTask]:
        while buffer.tell() < size:
            block = pickle.load(buffer)
            yield partial(_create_chunk, block, keys, is_last=buffer.tell() == size)

    return _create_table(stream.name, keys, iter_tasks(), lambda: buffer.tell() / size)


def collect_keys(
    reader: LineReader,
    keys: JsonKeys,
    options: ReadOptions,
    store_block: Callable[[RecordBlock], None] | None = None,
) -> None:
    """Parse all records of `reader`, add their keys to `keys`, and pass each block to `store_block`."""
    threads = Threads(min(count_jobs(options.jobs), _MAX_THREADS))
    for block in threads.stream(operator.call, (task for task, _ in _iter_block_tasks(reader))):
        for key, classes in block.classes.items():
            keys.setdefault(key, set()).update(classes)
        limits.check_column_count(len(keys), reader.file)
        if store_block is not None:
            store_block(block)


def _iter_block_tasks(reader: LineReader) -> Iterator[tuple[Callable[[], RecordBlock], bool]]:
    """Yield at least one task that parses a block of `reader`, each with whether it is the last."""
    is_last = False
    while not is_last:
        block, first_line_number = reader.read_block(_BLOCK_BYTES)
        is_last = reader.is_exhausted
        yield partial(parse_block, block, first_line_number, reader.file), is_last


def _read_chunk(task: Callable[[], RecordBlock], keys: JsonKeys, is_last: bool) -> Chunk:
    return _create_chunk(task(), keys, is_last=is_last)


def _create_chunk(block: RecordBlock, keys: JsonKeys, *, is_last: bool) -> Chunk:
    """Convert `block` to a chunk with a column for each of `keys`."""
    empty_column = pa.repeat(to_string_scalar(""), len(block.line_numbers))
    return Chunk([block.columns.get(key, empty_column) for key in keys], block.line_numbers, is_last)


def _create_table(
    file: str, keys: JsonKeys, tasks: Iterator[ChunkTask], get_fraction_read: Callable[[], float | None]
) -> RawTable:
    fields = [_create_field(key, classes) for key, classes in keys.items()]
    return RawTable(file, fields, tasks, get_fraction_read, needs_cleaning=False)


def _create_field(key: str, classes: set[type]) -> HeaderField:
    """Create the field of a key whose values have the types `classes`. As in Parquet, few imply a kind."""
    kind: Kind | None = None
    value_type: ValueType | None = "scalar" if classes else None
    if classes & {list, dict}:
        kind = "text"
        value_type = "nested"
    elif classes == {bool}:
        kind = "nominal"
    elif classes == {str}:
        value_type = "string"
    return HeaderField(key, normalize_text(key), kind, is_point_decimal=True, value_type=value_type)
