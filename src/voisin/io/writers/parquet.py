"""Writer for Parquet files. Columns keep their Arrow types."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import pyarrow as pa
from pyarrow import parquet

from voisin.tables.names import make_unique_names


class ParquetWriter:
    """A `TableWriter` for Parquet. The first table defines the schema, and `exit_stack` closes the file."""

    def __init__(self, stream: BinaryIO, exit_stack: ExitStack) -> None:
        self._stream = stream
        self._exit_stack = exit_stack
        self._writer: parquet.ParquetWriter | None = None

    def write(self, table: pa.Table, decimals: int | None = None) -> None:
        """Append the rows of `table`, with unique column names. `decimals` is ignored."""
        table = pa.Table.from_arrays(table.columns, make_unique_names(table.column_names))
        if self._writer is None:
            self._writer = self._exit_stack.enter_context(parquet.ParquetWriter(self._stream, table.schema))
        self._writer.write_table(table)


@contextmanager
def open_parquet_writer(stream: BinaryIO) -> Iterator[ParquetWriter]:
    """Open a Parquet writer on `stream`, and write the file footer on exit."""
    with ExitStack() as exit_stack:
        yield ParquetWriter(stream, exit_stack)
