"""Writer for Excel workbooks with one sheet. Strings are never converted to formulas or hyperlinks."""

import io
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from voisin.base.errors import InputError
from voisin.base.temp_directories import create_temp_directory
from voisin.tables.arrow import cast_to_string, combine_chunks
from voisin.tables.text import match_regex

_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
# Matches the numbers that Excel displays exactly as they are written.
_LOSSLESS_NUMBER_PATTERN = r"^(?:0|-?[1-9]\d{0,10}|-?(?:0|[1-9]\d{0,5})\.\d{0,8}[1-9])$"


class WorkbookWriter:
    """A `TableWriter` for one XlsxWriter `sheet`. `file` is the name for error messages."""

    def __init__(self, sheet: Worksheet, file: str) -> None:
        self._sheet = sheet
        self._file = file
        self._row_count = 0

    def write(self, table: pa.Table, decimals: int | None = None) -> None:
        """Append the rows of `table`, after a frozen header row on the first call. `decimals` is ignored."""
        if max(self._row_count, 1) + len(table) > _MAX_ROWS or table.num_columns > _MAX_COLUMNS:
            raise InputError(
                "table_exceeds_workbook_limits",
                "A workbook can contain at most {max_rows:,} rows and {max_columns:,} columns. Write a .csv "
                "or .parquet file instead.",
                max_rows=_MAX_ROWS,
                max_columns=_MAX_COLUMNS,
                file=self._file,
            )
        if not self._row_count:
            self._sheet.freeze_panes(1, 0)
            self._write_row(table.column_names)
        columns = (_convert_to_cells(combine_chunks(column)) for column in table.columns)
        for row in zip(*columns, strict=True):
            self._write_row(row)

    def _write_row(self, cells: Iterable[float | str]) -> None:
        """Write `cells` to the next row of the sheet. Empty strings are skipped."""
        row_index = self._row_count
        for column_index, cell in enumerate(cells):
            if not isinstance(cell, str):
                self._sheet.write_number(row_index, column_index, cell)
            elif len(cell) > _MAX_CELL_CHARACTERS:
                raise InputError(
                    "cell_exceeds_workbook_limit",
                    "A workbook can contain at most {limit:,} characters in a cell. Write a .csv or .parquet "
                    "file instead.",
                    limit=_MAX_CELL_CHARACTERS,
                    file=self._file,
                )
            elif cell.startswith("<r>") and cell.endswith("</r>"):
                # XlsxWriter would treat such a string as its rich text markup, and not escape it.
                self._sheet.write_rich_string(row_index, column_index, cell[0], cell[1], cell[2:])
            elif cell:
                self._sheet.write_string(row_index, column_index, cell)
        self._row_count += 1


def _convert_to_cells(column: pa.Array) -> list[float | str]:
    """Convert the values of `column` to floats where that is lossless, and to strings otherwise."""
    if pa.types.is_floating(column.type):
        return [_convert_float(value) for value in column.to_pylist()]
    texts = cast_to_string(column)
    number_mask = match_regex(texts, _LOSSLESS_NUMBER_PATTERN).tolist()
    return [
        float(text) if is_number else text
        for text, is_number in zip(texts.to_pylist(), number_mask, strict=True)
    ]


def _convert_float(value: float | None) -> float | str:
    """Return a finite `value` unchanged, an infinite one as a string, and None or NaN as an empty string."""
    if value is None or math.isnan(value):
        return ""
    return value if math.isfinite(value) else str(value)


@contextmanager
def open_workbook_writer(stream: BinaryIO, file: str) -> Iterator[WorkbookWriter]:
    """Open a workbook writer, and write the workbook to `stream` if the block exits without an exception."""
    with create_temp_directory(Path(tempfile.gettempdir())) as temp_directory:
        # The archive is built in memory, because XlsxWriter leaves it partly closed if its stream fails.
        archive_buffer = io.BytesIO()
        options = {"constant_memory": True, "tmpdir": str(temp_directory), "use_zip64": True}
        workbook = xlsxwriter.Workbook(archive_buffer, options)
        sheet = workbook.add_worksheet()
        try:
            yield WorkbookWriter(sheet, file)
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None
        finally:
            sheet.row_data_fh.close()
        stream.write(archive_buffer.getbuffer())
