"""The unparsed table that the reader of every format produces: header fields, and chunks of rows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.diagnostics import Diagnostic
from voisin.tables.arrow import cast_to_string, to_string_scalar
from voisin.tables.cell_matrix import take_rows
from voisin.tables.schema import Kind, Role

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# In a table of several files, a line number is `file_index * FILE_LINE_STRIDE + line_in_file`.
FILE_LINE_STRIDE = 10**12

ValueType = Literal["string", "text", "number", "scalar", "nested"]
"""What cells of text stand for. `voisin.io.value_types` describes each."""


class HeaderField(NamedTuple):
    """The name of one column, and the properties that the header declares for it."""

    raw_name: str
    """The unmodified text of the header cell."""
    name: str
    kind: Kind | None = None
    role: Role | None = None
    levels: tuple[str, ...] = ()
    date_pattern: str = ""
    is_unnamed: bool = False
    is_index: bool = False
    """Whether the column holds the index of a saved data frame."""
    is_point_decimal: bool = False
    """Whether the file format guarantees a decimal point, so that 1.234 cannot mean 1234."""
    value_type: ValueType | None = None
    """The type of the column's cells in JSON output, if the file format determines it."""


class Chunk(NamedTuple):
    """Consecutive rows of a `RawTable`, as one Arrow array per column."""

    columns: Sequence[pa.Array]
    """String arrays without nulls, unless the format stores typed columns. May be a `CellMatrix`."""
    line_numbers: NDArray[np.int64]
    is_last: bool = False
    notices: tuple[Diagnostic, ...] = ()
    blank_lines: tuple[int, ...] = ()
    """The line numbers of the blank rows that were dropped."""

    def filter_rows(self, row_mask: NDArray[np.bool_]) -> "Chunk":
        """Return a chunk of the rows for which `row_mask` is true."""
        columns = take_rows(self.columns, np.flatnonzero(row_mask))
        return self._replace(columns=columns, line_numbers=self.line_numbers[row_mask])


# Chunk boundaries are found sequentially. Parsing is deferred to a task, which any thread may run.
ChunkTask = Callable[[], Chunk]


@dataclass
class RawTable:
    """A file or a data frame whose columns are not parsed yet."""

    file: str | None
    """The file name, or None for a data frame."""
    fields: Sequence[HeaderField]
    tasks: Iterator[ChunkTask]
    get_fraction_read: Callable[[], float | None]
    is_orange: bool = False
    """Whether the header is Orange's three lines, which implies its missing markers and escaped spaces."""
    extra_missing_markers: tuple[str, ...] = ()
    """The missing-value markers that are specific to the format."""
    is_libsvm: bool = False
    """Whether the format is LIBSVM, in which an absent feature index means a column of zeros."""
    index_range: tuple[int, int] | None = None
    """The lowest and the highest feature index that occur in LIBSVM rows."""
    sparse_matrix: "csr_array | None" = None
    """The sparse features, by feature index. The chunks then hold them as a single text column."""
    separator: str | None = None
    has_declarations: bool = False
    """Whether the header declares kinds and roles on separate lines, as in Orange and ARFF files."""
    is_headerless: bool = False
    """Whether the file has no header, so that its columns are named by position."""
    needs_cleaning: bool = True
    """Whether the file may contain manually added rows, such as blank rows or totals."""
    files: tuple[str, ...] = ()
    """The file names, if several files are concatenated. See `FILE_LINE_STRIDE` for their line numbers."""

    def get_location(self, line: int | None = None, column: str | None = None) -> dict[str, object]:
        """Return the location fields of a `Diagnostic` about this table. A frame's `line` is a row index."""
        if self.file is None:
            return {"row": line, "column": column}
        if line is None or not self.files:
            return {"file": self.file, "line": line, "column": column}
        file_index, line = divmod(line, FILE_LINE_STRIDE)
        return {"file": self.files[file_index], "line": line, "column": column}

    def to_arrow_table(self, chunk: Chunk) -> pa.Table:
        """Convert `chunk` to an Arrow table, with float columns marked so that writers do not round them."""
        # The files of a directory may have different column types.
        columns = list(map(cast_to_string, chunk.columns) if self.files else chunk.columns)
        float_type = pa.float64()
        arrow_fields = []
        for field, array in zip(self.fields, columns, strict=True):
            data_type = array.type
            metadata = {"as": "typed"} if data_type == float_type else None
            arrow_fields.append(pa.field(field.raw_name, data_type, metadata=metadata))
        return pa.Table.from_arrays(columns, schema=pa.schema(arrow_fields))


def append_constant_columns(
    raw_table: RawTable, fields: Sequence[HeaderField], values: Collection[str]
) -> RawTable:
    """Return `raw_table` with a column appended for each of `fields`, filled with its item of `values`."""
    if not fields:
        return raw_table

    def read_extended_chunk(task: ChunkTask) -> Chunk:
        chunk = task()
        row_count = len(chunk.line_numbers)
        array_by_value = {value: pa.repeat(to_string_scalar(value), row_count) for value in set(values)}
        return chunk._replace(columns=[*chunk.columns, *map(array_by_value.get, values)])

    tasks = (partial(read_extended_chunk, task) for task in raw_table.tasks)
    return replace(raw_table, fields=[*raw_table.fields, *fields], tasks=tasks)
