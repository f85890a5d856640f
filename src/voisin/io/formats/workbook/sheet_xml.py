"""Sheet properties that calamine does not report, read directly from the XML.

These are the extent of a sheet, formulas without a stored value, and merged cells in OpenDocument. The extent
is checked before loading, because calamine allocates every empty cell up to the last nonempty one.
"""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import unescape
from typing import IO, NamedTuple
from xml.etree import ElementTree

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.tables import limits

_XLSX_DIMENSION_PATTERN = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_XLSX_NONEMPTY_CELL_PATTERN = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"[^<>/]*>(?!</)')
_XLSX_FORMULA_PATTERN = re.compile(
    rb'<c r="([A-Z]{1,3})(\d{1,9})"([^<>]*)><f(?:[^<>]*/>|[^<]*</f>)(?:<v>([^<]*))?'
)
_ODS_ROW_SPAN_PATTERN = re.compile(rb'rows-spanned="(\d{1,9})"')
_ODS_TAG_PATTERN = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(?=[\s/>])([^>]*)>")
_ODS_REPEAT_PATTERN = re.compile(rb'-repeated="(\d{1,18})"')
_ODS_NAME_PATTERN = re.compile(rb'table:name="([^"]*)"')
_BLOCK_BYTES = 1 << 20
# The minimum size of the XML of a nonempty cell.
_MIN_CELL_BYTES = 16

CellIndex = tuple[int, int]
"""The zero-based row index and column index of a cell."""
CellRange = tuple[CellIndex, CellIndex]
"""The first and the last cell of a range, inclusive."""


class _CellPosition(NamedTuple):
    """The one-based row number and column number of a cell."""

    row_number: int
    column_number: int


_NO_CELL = _CellPosition(0, 0)


@dataclass
class _SheetExtent:
    """The nonempty rows and columns of a sheet, and its outermost nonempty cells."""

    sheet_name: str
    row_count: int = 0
    column_numbers: set[int] = field(default_factory=set)
    bottom_cell: _CellPosition = _NO_CELL
    rightmost_cell: _CellPosition = _NO_CELL

    def check_limits(self, file: str) -> None:
        """Raise `InputError` if the sheet spans too many cells, or is large and mostly empty."""
        if not self.column_numbers:
            return
        column_count = len(self.column_numbers)
        height = self.bottom_cell.row_number
        width = self.rightmost_cell.column_number - min(self.column_numbers) + 1
        cell_count = height * width
        max_cell_count = max(
            limits.MAX_SPARSE_SHEET_CELLS, limits.MAX_SPARSE_SHEET_RATIO * self.row_count * column_count
        )
        if cell_count > limits.MAX_IMPLICIT_CELLS:
            reason = Diagnostic(
                "cell_limit_exceeded",
                "more than the limit of {limit:,} cells",
                limit=limits.MAX_IMPLICIT_CELLS,
            )
        elif cell_count > max_cell_count:
            reason = Diagnostic(
                "mostly_empty_sheet",
                "{cell_count:,} cells, most of them in empty rows or columns",
                cell_count=cell_count,
            )
        else:
            return
        is_sparser_vertically = height / self.row_count >= width / column_count
        outermost_cell = self.bottom_cell if is_sparser_vertically else self.rightmost_cell
        raise InputError(
            "sheet_too_large",
            "The sheet {sheet:quoted} extends to cell {cell}, so it spans {reason}. Clear isolated cells far "
            "from the table, or save the table as CSV.",
            sheet=self.sheet_name,
            cell=format_cell_reference((outermost_cell.row_number - 1, outermost_cell.column_number - 1)),
            reason=reason,
            file=file,
        )


@dataclass
class OdsSheet:
    """The merged ranges of an OpenDocument sheet, and its formulas without a stored value."""

    merged_ranges: list[CellRange] = field(default_factory=list)
    unevaluated_formulas: list[CellIndex] = field(default_factory=list)


def find_xlsx_sheets(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the archive member of each sheet by name. The result is empty unless `archive` is `.xlsx`."""
    # calamine matches member names case-insensitively, and with either kind of slash.
    members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    if "xl/workbook.xml" not in members:
        return {}
    workbook = ElementTree.fromstring(archive.read(members["xl/workbook.xml"]))
    relationships = ElementTree.fromstring(archive.read(members["xl/_rels/workbook.xml.rels"]))
    target_by_id = {relationship.get("Id"): relationship.get("Target", "") for relationship in relationships}
    member_by_sheet = {}
    for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
        targets = (target_by_id.get(value, "") for key, value in sheet.items() if key.endswith("}id"))
        relative_path = next(targets, "").lower().removeprefix("/").removeprefix("xl/")
        if member := members.get("xl/" + relative_path):
            member_by_sheet[sheet.get("name", "")] = member
    return member_by_sheet


def check_xlsx_sheet(archive: zipfile.ZipFile, member: str, sheet_name: str, file: str) -> None:
    """Raise `InputError` if the `.xlsx` sheet that is stored in `member` spans too many cells."""
    extent = _SheetExtent(sheet_name)
    xml_size = archive.getinfo(member).file_size
    with archive.open(member) as stream:
        # A large sheet is not scanned if it has enough XML to fill its declared dimensions.
        if xml_size > _BLOCK_BYTES and (dimension := _XLSX_DIMENSION_PATTERN.search(stream.read(1 << 16))):
            declared_cell_count = _parse_column_letters(dimension[1]) * int(dimension[2])
            if declared_cell_count <= min(xml_size / _MIN_CELL_BYTES, limits.MAX_IMPLICIT_CELLS):
                return
        stream.seek(0)
        for block in _iter_xml_blocks(stream):
            if references := _XLSX_NONEMPTY_CELL_PATTERN.findall(block):
                _update_extent(extent, references)
    extent.check_limits(file)


def _update_extent(extent: _SheetExtent, references: list[tuple[bytes, bytes]]) -> None:
    """Extend `extent` by the cells in `references`, which are pairs of column letters and row digits."""
    # The references are reduced to one per row and one per column before they are parsed.
    letters_by_digits = {digits: letters for letters, digits in references}
    letters_by_row = {int(digits): letters for digits, letters in letters_by_digits.items()}
    digits_by_column = {
        _parse_column_letters(letters): digits for letters, digits in dict(references).items()
    }
    extent.row_count += len(letters_by_row.keys() - {extent.bottom_cell.row_number})
    extent.column_numbers.update(digits_by_column)
    row_number = max(letters_by_row)
    if row_number >= extent.bottom_cell.row_number:
        extent.bottom_cell = _CellPosition(row_number, _parse_column_letters(letters_by_row[row_number]))
    column_number = max(digits_by_column)
    if column_number > extent.rightmost_cell.column_number:
        extent.rightmost_cell = _CellPosition(int(digits_by_column[column_number]), column_number)


def find_unevaluated_formulas(archive: zipfile.ZipFile, member: str) -> list[CellIndex]:
    """Return the cells of an `.xlsx` sheet whose formula was never evaluated, as when a script wrote it."""
    with archive.open(member) as stream:
        formulas = [
            formula
            for block in _iter_xml_blocks(stream, b"<row")
            if b"<f" in block
            for formula in _XLSX_FORMULA_PATTERN.findall(block)
        ]
    # XlsxWriter stores 0 as the value of every formula, and requests a recalculation on load.
    has_placeholder_values = (
        all(value == b"0" for *_, value in formulas)
        and "xl/workbook.xml" in archive.namelist()
        and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    )
    return [
        (int(digits) - 1, _parse_column_letters(letters) - 1)
        for letters, digits, attributes, value in formulas
        if has_placeholder_values or not (value or b't="str"' in attributes)
    ]


def scan_ods_sheets(archive: zipfile.ZipFile, file: str) -> dict[str, OdsSheet]:
    """Return the properties of each sheet of an `.ods` archive by name, and check its extent.

    Every sheet is checked, because calamine loads all of them when it opens the file.
    """
    sheets = {}
    sheet = OdsSheet()
    extent = _SheetExtent("")
    row_number = 0
    row_repeat_count = 0
    column_number = 0
    with archive.open("content.xml") as stream:
        tags = (tag for block in _iter_xml_blocks(stream) for tag in _ODS_TAG_PATTERN.findall(block))
        for tag_name, attributes in tags:
            repeat_match = _ODS_REPEAT_PATTERN.search(attributes)
            repeat_count = int(repeat_match[1]) if repeat_match else 1
            if tag_name == b"table":
                extent.check_limits(file)
                escaped_name = b"".join(_ODS_NAME_PATTERN.findall(attributes)).decode(errors="replace")
                extent = _SheetExtent(unescape(escaped_name))
                sheet = OdsSheet()
                sheets[extent.sheet_name] = sheet
                row_number = 0
            elif tag_name == b"table-row":
                row_number += repeat_count
                row_repeat_count = repeat_count
                column_number = 0
            else:
                # The number of the preceding column equals the index of the current one.
                cell_index = (row_number - 1, column_number)
                if span_match := _ODS_ROW_SPAN_PATTERN.search(attributes):
                    last_cell_index = (row_number + int(span_match[1]) - 2, column_number)
                    sheet.merged_ranges.append((cell_index, last_cell_index))
                has_value = b"value-type=" in attributes
                if b"formula=" in attributes and not has_value:
                    sheet.unevaluated_formulas.append(cell_index)
                column_number += repeat_count
                if has_value and repeat_count and row_repeat_count:
                    if row_number > extent.bottom_cell.row_number:
                        extent.row_count += row_repeat_count
                    extent.column_numbers.update(
                        range(column_number - repeat_count + 1, min(column_number, limits.MAX_COLUMNS)),
                        [column_number],
                    )
                    extent.bottom_cell = _CellPosition(row_number, column_number)
                    if column_number > extent.rightmost_cell.column_number:
                        extent.rightmost_cell = extent.bottom_cell
    extent.check_limits(file)
    return sheets


def format_cell_reference(cell_index: CellIndex) -> str:
    """Return `cell_index` in A1 notation."""
    row_index, column_index = cell_index
    return f"{_format_column_letters(column_index + 1)}{row_index + 1}"


def _iter_xml_blocks(stream: IO[bytes], tag_prefix: bytes = b"<") -> Iterator[bytes]:
    """Yield the XML in `stream` in blocks that are split only before an occurrence of `tag_prefix`."""
    remainder = b""
    while data := stream.read(_BLOCK_BYTES):
        block, prefix, tail = (remainder + data).rpartition(tag_prefix)
        yield block
        remainder = prefix + tail
    yield remainder


def _parse_column_letters(letters: bytes) -> int:
    """Return the column number that `letters` denote: 1 for A, 27 for AA."""
    return sum(26**power * (letter - ord("A") + 1) for power, letter in enumerate(letters[::-1]))


def _format_column_letters(column_number: int) -> str:
    """Return the letters that denote `column_number`: A for 1, AA for 27."""
    if not column_number:
        return ""
    quotient, remainder = divmod(column_number - 1, 26)
    return _format_column_letters(quotient) + chr(ord("A") + remainder)
