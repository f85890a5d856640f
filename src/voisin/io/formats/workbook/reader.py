"""Reading of one workbook sheet as string columns, equivalent to a lossless CSV export."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import python_calamine as calamine

from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.io.formats.stream import Stream
from voisin.io.formats.text.first_rows import RawRow
from voisin.io.formats.text.header import HEADER_SCAN_ROW_COUNT, find_header
from voisin.io.formats.workbook.cells import format_column, format_columns
from voisin.io.formats.workbook.sheet_xml import (
    CellIndex,
    CellRange,
    OdsSheet,
    check_xlsx_sheet,
    find_unevaluated_formulas,
    find_xlsx_sheets,
    format_cell_reference,
    scan_ods_sheets,
)
from voisin.tables import limits
from voisin.tables.options import ReadOptions
from voisin.tables.raw_table import Chunk, HeaderField, RawTable

_READ_ERRORS = (
    calamine.CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ParseError,
    RuntimeError,
    ValueError,
)


class _Workbook:
    """A wrapper for calamine's reader that checks the size of the archive and its sheets before loading."""

    def __init__(self, content: bytes, file: str) -> None:
        self._file = file
        self._xlsx_members: dict[str, str] = {}
        self._ods_sheets: dict[str, OdsSheet] = {}
        if content.startswith(b"PK"):
            self._archive = zipfile.ZipFile(io.BytesIO(content))
            _check_archive(self._archive, len(content), file)
            self._xlsx_members = find_xlsx_sheets(self._archive)
            if "content.xml" in self._archive.namelist():
                self._ods_sheets = scan_ods_sheets(self._archive, file)
        self._reader = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        self._sheet_cache: dict[str, calamine.CalamineSheet] = {}
        self.sheet_names = self._reader.sheet_names
        self.visible_sheet_names = [
            sheet.name
            for sheet in self._reader.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
        ]

    def load_sheet(self, name: str) -> calamine.CalamineSheet:
        """Return the sheet `name`. Only the most recently loaded sheet is cached."""
        if name not in self._sheet_cache:
            if name in self._xlsx_members:
                check_xlsx_sheet(self._archive, self._xlsx_members[name], name, self._file)
            sheet = self._reader.get_sheet_by_name(name, load_merged_cells=not self._ods_sheets)
            self._sheet_cache = {name: sheet}
        return self._sheet_cache[name]

    def get_merged_ranges(self, name: str) -> list[CellRange]:
        """Return the ranges of merged cells in the sheet `name`."""
        if self._ods_sheets:
            return self._ods_sheets[name].merged_ranges
        return self.load_sheet(name).merged_cell_ranges

    def find_unevaluated_formulas(self, name: str) -> list[CellIndex]:
        """Return the cells of the `.xlsx` or `.ods` sheet `name` whose formula has no stored value."""
        if name in self._xlsx_members:
            return find_unevaluated_formulas(self._archive, self._xlsx_members[name])
        return self._ods_sheets[name].unevaluated_formulas if self._ods_sheets else []


def open_workbook(stream: Stream, options: ReadOptions) -> RawTable:
    """Read one sheet of the workbook in `stream` as a table with a single chunk."""
    file = stream.name
    content = stream.get_path_or_bytes()
    if isinstance(content, Path):
        content = content.read_bytes()
    with _translate_read_errors(file):
        workbook = _Workbook(content, file)
        sheet_name = _select_sheet(workbook, options.sheet, file)
        sheet = workbook.load_sheet(sheet_name)
        merged_ranges = workbook.get_merged_ranges(sheet_name)
        formula_cells = workbook.find_unevaluated_formulas(sheet_name)
        # Rows are indexed from the top of the sheet, and columns from the first nonempty one.
        row_offset, column_offset = sheet.start or (0, 0)
        padding = [""] * row_offset
        cell_columns: list[list[object]] = [
            [*padding, *cells] for cells in zip(*sheet.to_python(), strict=True)
        ]
    header = find_header(_format_first_rows(cell_columns), options, file, is_sample=not stream.in_memory)
    row_count = len(cell_columns[0])

    ignored_names = {
        name.strip().casefold() for name_list in options.ignore for name in (name_list, *name_list.split(","))
    }
    for row_index, sheet_column_index in formula_cells:
        column_index = sheet_column_index - column_offset
        if 0 <= column_index < len(cell_columns):
            field = header.fields[column_index]
            if field.name.casefold() not in ignored_names:
                raise _create_formula_error((row_index, sheet_column_index), field, file)

    # The value of a merged cell is copied to each of its rows.
    for (first_row_index, sheet_column_index), (last_row_index, _) in merged_ranges:
        column_index = sheet_column_index - column_offset
        if header.first_data_index <= first_row_index < row_count and 0 <= column_index < len(cell_columns):
            row_slice = slice(first_row_index, last_row_index + 1)
            merged_cells = cell_columns[column_index][row_slice]
            cell_columns[column_index][row_slice] = merged_cells[:1] * len(merged_cells)

    columns, ambiguous_indices = format_columns([cells[header.first_data_index :] for cells in cell_columns])
    fields = [
        field._replace(is_point_decimal=index not in ambiguous_indices)
        for index, field in enumerate(header.fields)
    ]
    line_numbers = np.arange(header.first_data_index, row_count) + 1
    return RawTable(
        file,
        fields,
        iter([partial(Chunk, columns, line_numbers, is_last=True)]),
        lambda: None,
        is_orange=header.is_orange,
        has_declarations=header.is_orange,
        is_headerless=header.is_headerless,
    )


def _format_first_rows(cell_columns: list[list[object]]) -> list[RawRow]:
    """Return the first rows of `cell_columns` as strings, for header detection."""
    row_count = HEADER_SCAN_ROW_COUNT if len(cell_columns) < 1000 else 16
    columns = [format_column(cells[:row_count]).to_pylist() for cells in cell_columns]
    return [
        RawRow(line_number, list(cells)) for line_number, cells in enumerate(zip(*columns, strict=True), 1)
    ]


def _create_formula_error(cell_index: CellIndex, field: HeaderField, file: str) -> InputError:
    return InputError(
        "unevaluated_formula",
        "The formula in cell {cell} has no stored value, as happens when a script writes it. Open the "
        "workbook in a spreadsheet program, and save it again.",
        cell=format_cell_reference(cell_index),
        file=file,
        column=field.name,
    )


def _select_sheet(workbook: _Workbook, requested_sheet: str | int | None, file: str) -> str:
    """Return the name of the sheet to read.

    `requested_sheet` is a case-insensitive name, or a number from 1. If it is None, a sheet is inferred.
    """
    sheet_names = workbook.sheet_names
    if requested_sheet is not None:
        name_by_key = {str(number): name for number, name in enumerate(sheet_names, 1)}
        name_by_key.update({name.casefold().strip(): name for name in sheet_names})
        key = str(requested_sheet).casefold().strip()
        if key not in name_by_key:
            raise InputError(
                "unknown_sheet",
                "The workbook has no sheet {sheet:quoted}. The valid values of `sheet` and `sample_sheet` "
                "are {sheet_names:list}.",
                sheet=requested_sheet,
                sheet_names=sheet_names,
                file=file,
            )
        return name_by_key[key]
    if len(sheet_names) == 1:
        return sheet_names[0]
    sheet_name = _find_default_sheet(workbook, file)
    notify(
        "sheet_inferred",
        "Read the sheet {sheet:quoted} out of {sheet_names:list}. Use `sheet` to select another.",
        sheet=sheet_name,
        sheet_names=sheet_names,
        file=file,
    )
    return sheet_name


def _find_default_sheet(workbook: _Workbook, file: str) -> str:
    """Return the name of the first visible sheet of at least 2 × 2 cells, or else the first nonempty one."""
    nonempty_names = []
    for name in workbook.visible_sheet_names:
        sheet = workbook.load_sheet(name)
        if sheet.width > 1 and sheet.height > 1:
            return name
        if sheet.width:
            nonempty_names.append(name)
    if not nonempty_names:
        raise InputError("empty_workbook", "Every visible sheet is empty.", file=file)
    return nonempty_names[0]


def _check_archive(archive: zipfile.ZipFile, compressed_size: int, file: str) -> None:
    """Raise `InputError` if `archive` is not a workbook, or exceeds the limit on decompressed size."""
    if not any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist()):
        raise InputError(
            "archive_not_a_workbook",
            "This is a model file or a zip archive, not a table. If it contains a table, extract it first.",
            file=file,
        )
    decompressed_size = sum(member.file_size for member in archive.infolist())
    limits.check_decompressed_size(decompressed_size, compressed_size, file)


@contextmanager
def _translate_read_errors(file: str) -> Iterator[None]:
    """Convert the exceptions that an unreadable workbook `file` causes to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        # The exception class for a panic in calamine's Rust code cannot be imported.
        if not isinstance(error, _READ_ERRORS) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            "unreadable_workbook",
            "The workbook cannot be read ({cause}). If it is not corrupt, save it as CSV.",
            cause=str(error).strip().partition("\n")[0].rstrip("."),
            file=file,
        ) from None
