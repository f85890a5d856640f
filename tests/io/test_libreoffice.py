"""Reading of script-generated workbooks, before and after conversion by LibreOffice."""

import shutil
import subprocess
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from tests.assertions import raises_input_error

HOURS = [1, 23, 25, 60]
EXPECTED_COLUMNS = {
    "site": ["north", "north", "south", "south"],
    "worked": [hours * 3600 for hours in HOURS],
    "start": [datetime(1970, 1, 1, hour, 30) for hour in range(4)],
    "day": [datetime(2024, 2, day) for day in range(1, 5)],
    "mass": [0.125, 1.125, 2.125, 3.125],
}


@pytest.fixture(scope="module")
def workbook_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workbooks")
    for name in ("1900", "1904", "formulas"):
        workbook = openpyxl.Workbook()
        if name == "1904":
            workbook.epoch = CALENDAR_MAC_1904
        workbook.active.append([])
        workbook.active.append([None, *EXPECTED_COLUMNS, "kind"])
        for index, hours in enumerate(HOURS):
            mass = f"={index}+1/8" if name == "formulas" else index + 1 / 8
            values = [
                EXPECTED_COLUMNS["site"][index],
                timedelta(hours=hours),
                time(index, 30),
                date(2024, 2, index + 1),
                mass,
            ]
            workbook.active.append([None, *values, "ab"[index % 2]])
        workbook.active.merge_cells("B3:B4")
        workbook.active.merge_cells("B5:B6")
        workbook.save(directory / f"{name}.xlsx")
    return directory


@pytest.mark.parametrize("calendar", ["1900", "1904"])
def test_read_parses_durations_times_and_merged_cells(read, workbook_directory, calendar):
    result = read(workbook_directory / f"{calendar}.xlsx")
    assert result.columns == EXPECTED_COLUMNS
    assert result.line_numbers == [3, 4, 5, 6]


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
@pytest.mark.parametrize("extension", ["xls", "ods", "xlsx", "csv"])
def test_libreoffice_conversion_preserves_values(read, workbook_directory, extension):
    output_directory = workbook_directory / extension
    command = [
        "soffice",
        f"-env:UserInstallation={(workbook_directory / 'profile').as_uri()}",
        "--headless",
        "--convert-to",
        extension,
    ]
    subprocess.run(
        [*command, "--outdir", output_directory, *workbook_directory.glob("*.xlsx")],
        check=True,
        capture_output=True,
    )
    paths = list(output_directory.iterdir())
    assert len(paths) == 3
    expected_numbers = read(workbook_directory / "1900.xlsx").table.numbers.tolist()
    for result in map(read, paths):
        assert result.table.numbers.tolist() == expected_numbers
        if extension != "csv":
            assert result.columns == EXPECTED_COLUMNS


def test_read_rejects_formula_without_cached_value(read, workbook_directory):
    with raises_input_error("unevaluated_formula", column="mass", cell="F3"):
        read(workbook_directory / "formulas.xlsx")
    assert "mass" not in read(workbook_directory / "formulas.xlsx", ignore="mass").columns


def test_read_rejects_formula_with_placeholder_value(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["x", "y"], ["=1+1", "a"], ["=2+2", "a"]]):
            sheet.write_row(index, 0, row)
    with raises_input_error("unevaluated_formula", cell="A2"):
        read(tmp_path / "t.xlsx")
