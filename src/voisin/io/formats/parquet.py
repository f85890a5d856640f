"""Reader for Parquet files. Columns keep their Arrow types."""

import base64
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.io.formats.stream import Stream
from voisin.tables import limits
from voisin.tables.arrow import cast_to_string, get_index_columns
from voisin.tables.parsing.typed import infer_kind
from voisin.tables.raw_table import Chunk, ChunkTask, HeaderField, RawTable
from voisin.tables.schema import Kind
from voisin.tables.text import normalize_text

_MIN_WIDE_COLUMN_COUNT = 400


def open_parquet(stream: Stream, exit_stack: ExitStack) -> RawTable:
    """Open `stream` as a Parquet file, which `exit_stack` closes. Line numbers count rows from 1."""
    content = stream.get_path_or_bytes()
    source = exit_stack.enter_context(
        pa.OSFile(str(content)) if isinstance(content, Path) else pa.BufferReader(content)
    )
    with _translate_read_errors(stream.name):
        parquet_file = ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
        schema = parquet_file.schema_arrow
        row_count = parquet_file.metadata.num_rows
        categorical_types = _read_categorical_types(parquet_file)
        ordered_names = [name for name, dtype in categorical_types.items() if dtype.ordered]
        dictionary_names = _get_dictionary_columns(parquet_file) if ordered_names else set()
        ordinal_names = [name for name in ordered_names if name in dictionary_names]
        fields = _create_fields(schema, categorical_types, _read_levels(parquet_file, ordinal_names))
    if stream.in_memory:
        unordered_names = [name for name in ordered_names if name not in ordinal_names]
        if row_count and unordered_names:
            notify(
                "category_order_lost",
                "The file does not store the order of the categories in {names:list}, so they are read as "
                "nominal unless `ordinal` specifies their order.",
                names=unordered_names,
                file=stream.name,
            )
        limits.check_decompressed_size(row_count * len(fields), source.size(), stream.name)
    read_row_count = 0

    def iter_tasks() -> Iterator[ChunkTask]:
        nonlocal read_row_count
        batch_size = max(1024, 1_000_000 // max(len(fields), 16))
        with _translate_read_errors(stream.name):
            batches = parquet_file.iter_batches(batch_size, use_threads=False)
            while (batch := next(batches, None)) is not None:
                batch.validate(full=True)
                line_numbers = np.arange(read_row_count + 1, read_row_count + 1 + len(batch))
                read_row_count += len(batch)
                if read_row_count == row_count and len(fields) >= _MIN_WIDE_COLUMN_COUNT:
                    # Exhausting the iterator frees the buffers that it holds for each column.
                    batches = iter(list(batches))
                    pa.default_memory_pool().release_unused()
                yield partial(Chunk, batch.columns, line_numbers, is_last=read_row_count == row_count)
        if not read_row_count:
            empty_columns = [pa.nulls(0, field.type) for field in schema]
            yield partial(Chunk, empty_columns, np.empty(0, np.int64), is_last=True)

    def get_fraction_read() -> float:
        fraction: float = read_row_count / max(row_count, 1)
        return fraction

    return RawTable(stream.name, fields, iter_tasks(), get_fraction_read, needs_cleaning=False)


def _create_fields(
    schema: pa.Schema, categorical_types: dict[str, pa.DataType], levels_by_name: dict[str, tuple[str, ...]]
) -> list[HeaderField]:
    """Create a header field for each column of `schema`. Columns with `levels_by_name` are ordinal."""
    index_names = get_index_columns(schema)
    fields = []
    previous_dtype = None
    declared_kind = None
    for name, stored_dtype in zip(schema.names, schema.types, strict=True):
        levels = levels_by_name.get(name, ())
        dtype = categorical_types.get(name, stored_dtype)
        # Most columns of a wide table have the type of the previous one.
        if previous_dtype is None or dtype != previous_dtype:
            declared_kind = _get_declared_kind(dtype)
            previous_dtype = dtype
        fields.append(
            HeaderField(
                name,
                normalize_text(name),
                "ordinal" if levels else declared_kind,
                levels=tuple(map(normalize_text, levels)),
                is_index=name in index_names,
                is_point_decimal=True,
                value_type="string" if dtype in (pa.string(), pa.large_string()) else None,
            )
        )
    return fields


def _read_levels(parquet_file: ParquetFile, names: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the ordered categories of the columns `names`, by name."""
    if not names:
        return {}
    # The order is not stored in the schema, but in the dictionary that accompanies the rows.
    first_batch = next(parquet_file.iter_batches(1, columns=names, use_threads=False), None)
    if not first_batch:
        return {}
    return {name: tuple(cast_to_string(first_batch[name].dictionary).to_pylist()) for name in names}


def _read_categorical_types(parquet_file: ParquetFile) -> dict[str, pa.DataType]:
    """Return the types of the columns that were written as categoricals. Arrow restores only string ones."""
    encoded_schema = (parquet_file.metadata.metadata or {}).get(b"ARROW:schema")
    if encoded_schema is None:
        return {}
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded_schema)))
    return {field.name: field.type for field in schema if pa.types.is_dictionary(field.type)}


def _get_dictionary_columns(parquet_file: ParquetFile) -> set[str]:
    """Return the names of the columns whose stored dictionary, and thus category order, is read back."""
    names = {field.name for field in parquet_file.schema_arrow if pa.types.is_dictionary(field.type)}
    if not (names and parquet_file.num_row_groups):
        return set()
    row_group = parquet_file.metadata.row_group(0)
    dictionary_encoded_names = {
        column.path_in_schema
        for column in map(row_group.column, range(row_group.num_columns))
        if any("DICTIONARY" in encoding for encoding in column.encodings)
    }
    return names & dictionary_encoded_names


def count_values(path: Path) -> int:
    """Return the number of rows times the number of columns of the Parquet file `path`, from its metadata."""
    with _translate_read_errors(str(path)), pa.OSFile(str(path)) as source:
        metadata = ParquetFile(source).metadata
    value_count: int = metadata.num_rows * metadata.num_columns
    return value_count


def _get_declared_kind(dtype: pa.DataType) -> Kind | None:
    """Return the column kind that `dtype` implies, or None if it must be inferred from the values.

    As in a text file, integers and strings imply no kind, because they may be identifiers or dates.
    """
    if pa.types.is_dictionary(dtype) or pa.types.is_boolean(dtype):
        return "nominal"
    if pa.types.is_integer(dtype) or pa.types.is_null(dtype):
        return None
    kind = infer_kind(dtype)
    return None if kind == "nominal" else kind


@contextmanager
def _translate_read_errors(file: str) -> Iterator[None]:
    """Convert the exceptions that Arrow raises for a corrupt `file` to `InputError`."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            "corrupt_parquet_file",
            "The Parquet file is corrupt or truncated ({cause}).",
            cause=str(error).strip().partition("\n")[0].rstrip("."),
            file=file,
        ) from None
