import gzip
import json
import subprocess
import sys

import pytest

from tests.assertions import assert_diagnostic

TABLE_CSV = "id,size [kg],day,color,kind\n1,1,2024-01-31,red,a\n2,3,,\x1b[31mred,b\n3,,2024-02-01,red,a\n"


def test_inspect_json_summarizes_columns_of_gzipped_stdin(run_command):
    result = run_command("inspect", "-", "--json", input=gzip.compress(TABLE_CSV.encode()))
    summary = json.loads(result.stdout)
    columns = summary["columns"]
    assert summary["rows"] == 3
    assert [(column["name"], column["kind"], column["role"], column["missing"]) for column in columns] == [
        ("id", "numeric", "meta", 0),
        ("size [kg]", "numeric", "feature", 1),
        ("day", "time", "feature", 1),
        ("color", "nominal", "feature", 0),
        ("kind", "nominal", "class", 0),
    ]
    assert columns[1]["mean"] == 2
    assert columns[1]["std"] == 1
    assert columns[4]["levels"] == ["a", "b"]
    assert len(summary["notices"]) == 2


def test_inspect_text_shows_inferences_and_escapes_control_characters(run_command):
    report = run_command("inspect", "-", "--ignore", "day", input=TABLE_CSV).stdout
    assert "3 rows, 5 columns, separated by commas" in report
    assert "size [kg]" in report
    assert "2024-01-31 to 2024-02-01" in report
    assert "ignored" in report
    assert "Using 'kind' as the target" in report
    assert "\x1b" not in report


def test_inspect_reports_ambiguous_target_as_notice(run_command):
    summary = json.loads(run_command("inspect", "-", "--json", input="x,z\n1e300,0.5\n-1e300,1\n").stdout)
    assert [column["role"] for column in summary["columns"]] == ["feature", "feature"]
    assert summary["columns"][0]["std"] == pytest.approx(1e300)
    assert "--target" in summary["notices"][0]


def test_inspect_rejects_missing_file(run_command):
    result = run_command("inspect", "absent.csv", exit_code=2)
    assert "absent.csv: No such file" in result.stderr


@pytest.mark.parametrize(
    ("options", "code", "fields"),
    [
        (["--encoding", "klingon"], "unknown_encoding", {"encoding": "klingon"}),
        (["--decimal", "dot"], "invalid_choice", {"parameter": "decimal", "value": "dot"}),
    ],
)
def test_inspect_error_names_invalid_option(run_command, options, code, fields):
    result = run_command("inspect", "-", *options, input=TABLE_CSV, exit_code=2)
    assert_diagnostic(result.error, code, **fields)
    assert options[0] in result.stderr


def test_inspect_rejects_text_in_numeric_column(run_command):
    result = run_command("inspect", "-", "--numeric", "color", input=TABLE_CSV, exit_code=2)
    assert_diagnostic(
        result.error, "invalid_number", file="standard input", line=2, column="color", value="red"
    )


def test_table_readers_and_writers_do_not_import_pandas(tmp_path):
    (tmp_path / "table.csv").write_text(TABLE_CSV)
    script = """
import sys
from voisin.tables.options import ReadOptions
from voisin.io.reading.training import read_training_with_raw_rows
from voisin.io.writers.opening import open_table_writer
for source, destination in [("table.csv", "a.xlsx"), ("a.xlsx", "b.parquet"), ("b.parquet", "c.tsv")]:
    table, raw_rows, _ = read_training_with_raw_rows(source, ReadOptions())
    with open_table_writer(destination) as writer:
        writer.write(raw_rows)
print(table.X.num_columns, "pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "3 False\n"
