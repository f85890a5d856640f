import io
import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest

from tests.assertions import assert_diagnostic, assert_notice, raises_input_error

ROWS = [["x", "y"], [1, "a"], [2, "b"], [3, "a"]]


def serialize_workbook(workbook):
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def make_xlsx_bytes(**sheets):
    """Return the bytes of a workbook. `sheets` maps each sheet name to its rows."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return serialize_workbook(workbook)


def test_read_preserves_typed_cell_values(read):
    rows = [
        ["tiny", "day", "flag", "code", "y"],
        [1.23456789012e-13, date(2024, 2, 1), True, "007", 1],
        [1 / 3, datetime(2024, 2, 1, 12, 30), False, "x", 2],
        ["#DIV/0!", None, True, "x", 1],
    ]
    result = read(make_xlsx_bytes(data=[["A title"], [], *rows]))
    assert result.columns == {
        "tiny": [1.23456789012e-13, 1 / 3, None],
        "day": [datetime(2024, 2, 1), datetime(2024, 2, 1, 12, 30), None],
        "flag": ["TRUE", "FALSE", "TRUE"],
        "code": ["007", "x", "x"],
    }
    assert result.targets == [1, 2, 1]
    assert result.line_numbers == [4, 5, 6]


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#NAME?", "#NUM!", "#VALUE!"])
def test_error_cells_are_missing_values(read, error):
    workbook = openpyxl.Workbook()
    for row in [*ROWS, [error, "a"]]:
        workbook.active.append(row)
    workbook.active["A5"].data_type = "e"
    assert read(serialize_workbook(workbook)).columns == {"x": [1, 2, 3, None]}


def test_times_of_day_are_seconds_since_midnight(read):
    result = read(make_xlsx_bytes(data=[["t", "y"], [time(1, 30), "a"], [time(2), "a"]]))
    assert result.table.numbers[:, 0].tolist() == [5400, 7200]


def test_invalid_number_in_last_row_reports_location(read):
    with raises_input_error("invalid_number", line=1502, column="x", value="oops"):
        read(make_xlsx_bytes(data=[ROWS[0], *ROWS[1:] * 500, ["oops", "a"]]))


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1.234, "2,5", 3], [1.234, 2.5, 3]), (["1.234", "2.345,5", 3], [1234, 2345.5, 3])],
)
def test_read_parses_numeric_cells_mixed_with_decimal_comma_text(read, values, expected):
    content = make_xlsx_bytes(data=[["x", "y"], *([value, "a"] for value in values)])
    assert read(content).columns["x"] == expected


def test_decimal_option_does_not_affect_numeric_cells(read):
    content = make_xlsx_bytes(data=[["x", "y"], ["1.234", "a"], ["2,5", "a"], [3.456, "a"]])
    assert read(content, decimal="comma").columns["x"] == [1234, 2.5, 3.456]


def test_sheet_is_inferred_or_selected_by_name_or_number(read):
    content = make_xlsx_bytes(notes=[["Read me first"]], first=ROWS, second=[["z", "y"], *ROWS[1:]])
    assert_notice(read(content).notices, "sheet_inferred", sheet="first")
    assert list(read(content, sheet="Second").columns) == ["z"]
    assert list(read(content, sheet=3).columns) == ["z"]
    with raises_input_error("unknown_sheet", sheet="third", sheet_names=["notes", "first", "second"]):
        read(content, sheet="third")


def test_sample_sheet_option_selects_sample_worksheet(read_sample):
    content = make_xlsx_bytes(old=ROWS, new=[["x"], [7]])
    assert read_sample(content, content, sheet="old", sample_sheet="new").columns == {"x": [7]}


def test_read_parses_orange_header_in_workbook(read):
    result = read(make_xlsx_bytes(data=[ROWS[0], ["d", "d"], ["class"], *ROWS[1:]]))
    assert result.columns == {"y": list("aba")}
    assert result.targets == [1, 2, 3]


def test_read_rejects_sheet_exceeding_cell_limit(read):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "x"
    workbook.active["XFD1048576"] = "x"
    with raises_input_error("sheet_too_large") as exception_info:
        read(serialize_workbook(workbook))
    assert_diagnostic(exception_info.value.fields["reason"], "cell_limit_exceeded", limit=100_000_000)


def set_cell_values(content, **value_by_reference):
    """Return a copy of `content` with the given cells set on its first sheet."""
    workbook = openpyxl.load_workbook(io.BytesIO(content))
    for reference, value in value_by_reference.items():
        workbook.worksheets[0][reference] = value
    return serialize_workbook(workbook)


@pytest.mark.parametrize(("repeat_count", "cell_reference"), [(1, "D1048576"), (100, "XFD2")])
def test_oversized_sheet_error_reports_distant_cell(read, repeat_count, cell_reference):
    content = set_cell_values(
        make_xlsx_bytes(data=[ROWS[0], *ROWS[1:] * repeat_count]), **{cell_reference: "note"}
    )
    with raises_input_error("sheet_too_large", sheet="data", cell=cell_reference):
        read(content)


def test_distant_cell_is_detected_despite_incorrect_declared_dimension(read):
    content = io.BytesIO()
    original = zipfile.ZipFile(io.BytesIO(set_cell_values(make_xlsx_bytes(data=ROWS), D1048576="note")))
    with zipfile.ZipFile(content, "w") as archive:
        for name in original.namelist():
            archive.writestr(name, original.read(name).replace(b'ref="A1:D1048576"', b'ref="A1:B4"'))
    with raises_input_error("sheet_too_large", cell="D1048576"):
        read(content.getvalue())


def test_distant_cell_in_unselected_or_hidden_sheet_is_ignored(read):
    content = set_cell_values(make_xlsx_bytes(notes=ROWS, data=ROWS), XFD1048576="note")
    assert read(content, sheet="data").columns == {"x": [1, 2, 3]}
    workbook = openpyxl.load_workbook(io.BytesIO(content))
    workbook["notes"].sheet_state = "hidden"
    workbook.active = 1
    assert read(serialize_workbook(workbook)).columns == {"x": [1, 2, 3]}


def test_read_accepts_large_sparse_sheet(read, monkeypatch):
    monkeypatch.setattr("voisin.tables.limits.MAX_SPARSE_SHEET_CELLS", 1000)
    monkeypatch.setattr("voisin.io.formats.workbook.sheet_xml._BLOCK_BYTES", 1000)
    rows = [{1 + index % 200: index + 0.5, 201: "ab"[index % 2]} for index in range(400)]
    result = read(make_xlsx_bytes(data=[[*(f"x{index}" for index in range(200)), "y"], *rows]))
    assert result.table.numbers.shape == (400, 200)


def make_ods_bytes(distant_values):
    """Return an OpenDocument file with `ROWS`, LibreOffice's padding, and then `distant_values`."""
    format_cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    padding = '<table:table-cell table:number-columns-repeated="3"/>'
    rows = [f"<table:table-row>{''.join(map(format_cell, row))}{padding}</table:table-row>" for row in ROWS]
    rows.append(f'<table:table-row table:number-rows-repeated="999995">{padding}</table:table-row>')
    rows += [f"<table:table-row>{padding}{format_cell(text)}</table:table-row>" for text in distant_values]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="data">{"".join(rows)}</table:table>'
        archive.writestr("content.xml", f"<office:document-content>{table}</office:document-content>")
    return content.getvalue()


def test_oversized_opendocument_sheet_error_reports_distant_cell(read):
    assert read(make_ods_bytes([])).columns == {"x": [1, 2, 3]}
    with raises_input_error("sheet_too_large", sheet="data", cell="D1000000"):
        read(make_ods_bytes(["note"]))


def test_read_rejects_non_workbook_zip_archive(read):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("table.csv", "x,y")
    with raises_input_error("archive_not_a_workbook"):
        read(content.getvalue())


def test_read_rejects_truncated_workbook(read):
    with raises_input_error("unreadable_workbook"):
        read(make_xlsx_bytes(data=ROWS)[:-100])
