"""Reader for `.xlsx`, `.xls`, `.xlsb` and `.ods` workbooks."""
