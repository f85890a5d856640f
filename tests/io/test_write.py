import csv
import gzip
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.assertions import assert_diagnostic, raises_input_error
from voisin.base.notices import collect_notices
from voisin.io.writers.opening import open_table_writer
from voisin.persistence.destinations import check_destinations

SPECIAL_VALUES = [
    "007",
    " padded ",
    'say "hi"',
    "a\tb",
    "a,b",
    "two\nlines",
    "=1+1",
    "{=A1}",
    "<r>x</r>",
    "http://x",
    "é",
    "1.50",
]
TRAINING = "x,y\n1,a\n2,b\n3,a\n"


def read_rows(path):
    if path.suffix == ".xlsx":
        rows = list(openpyxl.load_workbook(path).active.iter_rows())
        assert all(cell.data_type != "f" for row in rows for cell in row)
        assert not any(cell.hyperlink for row in rows for cell in row)
        return [["" if cell.value is None else str(cell.value) for cell in row] for row in rows]
    if path.suffix == ".parquet":
        table = parquet.read_table(path)
        return [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    delimiter = "," if ".csv" in path.name else "\t"
    return list(csv.reader(io.StringIO(content.decode(), newline=""), delimiter=delimiter))


@pytest.mark.parametrize("name", ["out.tsv", "out.csv", "OUT.TAB", "out.csv.gz", "out.parquet", "out.xlsx"])
def test_output_preserves_sample_values(run_command, write_file, tmp_path, name):
    rows = [["=note", "x"], *([value, "1"] for value in SPECIAL_VALUES)]
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    input_options = [
        "--training",
        write_file(TRAINING),
        "--sample",
        write_file(text.getvalue(), "sample.csv"),
    ]
    run_command("knn", *input_options, "--k", 1, "--output", tmp_path / name)
    if ".csv" in name:
        escaped_formulas = {"=note": "'=note", "=1+1": "'=1+1"}
        rows = [[escaped_formulas.get(note, note), x] for note, x in rows]
    assert read_rows(tmp_path / name) == [[*rows[0], "prediction"], *([*row, "a"] for row in rows[1:])]


@pytest.mark.parametrize("name", ["out.csv", "OUT.CSV.gz", "out.tsv", "out.parquet"])
def test_writer_escapes_formulas_only_in_csv_with_single_notice(tmp_path, name):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\rx", "-x", "--1", "=5", '=f("a,b")', "-5%+A1"]
    numbers = [
        "-1",
        "-1,5",
        "-5%",
        "-5 %",
        "+1e3",
        "-.5",
        "-1.234,5",
        "-1\xa0234",
        "-$5",
        "-5 €",
        "-inf",
        "-５",
    ]
    non_formulas = [*numbers, "-", "+", "=", "@", "a=1", "'=1", ""]
    path = tmp_path / name.lower()
    with collect_notices() as notices, open_table_writer(tmp_path / name) as writer:
        for values in (formulas + non_formulas, non_formulas, [""], formulas):
            writer.write(pa.table({"@h": pa.array(["=", *values])[1:], "n": ["-1"] * len(values)}))
    (tmp_path / name).rename(path)
    is_csv = ".csv" in path.name
    prefix = "'" if is_csv else ""
    expected_formulas = [prefix + formula for formula in formulas]
    expected_values = [*expected_formulas, *non_formulas * 2, "", *expected_formulas]
    assert read_rows(path) == [[f"{prefix}@h", "n"], *([value, "-1"] for value in expected_values)]
    if is_csv:
        (notice,) = notices
        assert_diagnostic(notice, "formulas_escaped", file=str(tmp_path / name), cell_count=23)
    else:
        assert notices == []


def test_formula_labels_are_escaped_in_csv_files_but_not_in_pipes(run_command, write_file, tmp_path):
    training = write_file("x,y\n" + "".join(f"{x / 2},{'=1+1' if x < 9 else 'b'}\n" for x in range(20)))
    knn_command = ["knn", "--training", training, "--sample", write_file("x\n1\n", "sample.csv")]
    run_command(*knn_command, "--output", tmp_path / "out.csv", "--explain", tmp_path / "explanation.csv")
    run_command("evaluate", "knn", "--training", training, "--output", tmp_path / "held_out.csv")
    for name in ("out.csv", "explanation.csv", "held_out.csv"):
        values = {value for row in read_rows(tmp_path / name) for value in row}
        assert "'=1+1" in values
        assert "=1+1" not in values
    assert run_command(*knn_command).stdout == "x\tprediction\n1\t=1+1\n"
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.csv")
        with subprocess.Popen(["cat", tmp_path / "pipe.csv"], stdout=subprocess.PIPE) as reader:
            run_command(*knn_command, "--output", tmp_path / "pipe.csv")
            assert reader.stdout.read() == b"x,prediction\n1,=1+1\n"
        assert reader.returncode == 0


def test_output_does_not_round_parquet_numbers(run_command, write_file, tmp_path):
    training = write_file(TRAINING)
    sample = tmp_path / "sample.parquet"
    parquet.write_table(pa.table({"x": [1.00000012345]}), sample)
    result = run_command("knn", "--training", training, "--sample", sample, "--k", 1, "--probabilities")
    assert result.stdout.splitlines()[1] == "1.00000012345\ta\t1.000000\t0.000000"


def test_decimals_option_matches_python_formatting(tmp_path):
    values = [*np.random.default_rng(0).random(5000), 0.0, 1.0, 0.0000005, 1 / 128, -2.5, 1e15, 0.9999996]
    with open_table_writer(tmp_path / "out.csv") as writer:
        writer.write(pa.table({"p": values, "q": [None] * len(values)}), decimals=6)
        writer.write(pa.table({"p": [0.1, None], "q": ["u", "v"]}))
    expected = [*([f"{value:.6f}", ""] for value in values), ["0.1", "u"], ["", "v"]]
    assert read_rows(tmp_path / "out.csv")[1:] == expected


def test_workbook_writer_converts_text_to_numbers_only_if_lossless(tmp_path):
    with open_table_writer(tmp_path / "out.xlsx") as writer:
        writer.write(pa.table({"a": ["1.5", ""], "b": ["12", "012"], "c": ["1234567890123456789", "1"]}))
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert rows[1:] == [(1.5, 12, "1234567890123456789"), (None, "012", 1)]


def test_workbook_writer_rejects_value_exceeding_cell_limit(tmp_path):
    with (
        raises_input_error("cell_exceeds_workbook_limit", limit=32_767),
        open_table_writer(tmp_path / "out.xlsx") as writer,
    ):
        writer.write(pa.table({"a": ["x" * 40_000]}))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
def test_check_destinations_rejects_link_to_input(write_file, tmp_path, create_link):
    source = write_file(TRAINING)
    create_link(source, tmp_path / "other.csv")
    with raises_input_error("output_overwrites_input"):
        check_destinations([tmp_path / "other.csv"], input_paths=[None, "absent", source])


def test_check_destinations_rejects_file_redirected_to_stdin(write_file, monkeypatch):
    with write_file(TRAINING).open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        with raises_input_error("output_overwrites_input"):
            check_destinations(output_path=Path(stdin.name), input_paths=["-"])


def test_writer_rejects_unsupported_extension(tmp_path):
    with (
        raises_input_error("unsupported_output_format", suffix=".xls"),
        open_table_writer(tmp_path / "out.xls"),
    ):
        pass


@pytest.mark.parametrize("name", ["out.tsv", "out.parquet", "out.xlsx"])
def test_writer_preserves_existing_file_on_exception(write_file, tmp_path, name):
    path = write_file("old", name)
    with pytest.raises(KeyError), open_table_writer(path) as writer:
        writer.write(pa.table({"a": ["x"]}))
        raise KeyError
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="/dev/full is not available")
@pytest.mark.parametrize("name", ["out.tsv", "out.csv.gz", "out.parquet", "out.xlsx"])
def test_command_reports_full_disk(run_command, write_file, tmp_path, name):
    output_path = tmp_path / name
    output_path.symlink_to("/dev/full")
    input_path = write_file(TRAINING)
    input_options = ["--training", input_path, "--sample", input_path]
    result = run_command("knn", *input_options, "--k", 1, "--output", output_path, exit_code=2)
    assert "No space left" in result.stderr


def test_closed_stdout_pipe_exits_without_error(write_file):
    input_options = [
        "--training",
        write_file(TRAINING),
        "--sample",
        write_file("x\n" + "1\n" * 200_000, "sample.csv"),
    ]
    command = [sys.executable, "-m", "voisin", "knn", *input_options, "--k", "1", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"x\tprediction\n"
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 0
