"""JSON Lines as input and output, compared with the `json` module and with the same table as CSV."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.assertions import assert_diagnostic, raises_input_error
from voisin import read_table
from voisin.io.formats import json_lines, json_records
from voisin.io.reading.partitions import infer_schema, read_partition, split_into_partitions
from voisin.io.writers.opening import open_table_writer
from voisin.tables.options import ReadOptions


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_records(path):
    """Parse `path` strictly: NaN and Infinity fail."""
    return [json.loads(line, parse_constant=int) for line in path.read_bytes().splitlines()]


def generate_records(row_count=200):
    rng = np.random.default_rng(0)
    return [
        {
            "mass": None if index % 17 == 3 else round(rng.normal(3, 1), 3),
            "zip": ["0071", "1234", "5678"][index % 3],
            "seen": f"2024-01-{1 + index % 28:02}",
            "tagged": bool(index % 5),
            "kind": int(rng.integers(3)),
        }
        for index in range(row_count)
    ]


@pytest.fixture
def training_path(tmp_path):
    return write_records(tmp_path / "training.jsonl", generate_records())


@pytest.fixture(params=[300, 8000, 1 << 21])
def block_size(request, monkeypatch):
    """Read in blocks that `json` parses, in several that Arrow parses, and in one block."""
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", request.param)
    monkeypatch.setattr(json_lines, "_MAX_BUFFER_BYTES", 4 * request.param)


@pytest.mark.parametrize(
    "transform",
    [
        bytes,
        gzip.compress,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n").rstrip(),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"null", b"NaN"),
        lambda data: data.replace(b'"mass": null, ', b""),
    ],
)
def test_table_equals_csv(tmp_path, training_path, transform):
    frame = pd.DataFrame(generate_records())
    frame.assign(tagged=frame.tagged.astype(str).str.lower()).to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "table.dat").write_bytes(transform(training_path.read_bytes()))
    table = read_table(tmp_path / "table.dat")
    expected = read_table(tmp_path / "table.csv")
    assert [column.kind for column in table.schema.features] == ["numeric", "nominal", "time", "nominal"]
    assert table.schema.columns == expected.schema.columns
    assert table.X.to_pandas().equals(expected.X.to_pandas())
    assert table.y.tolist() == expected.y.tolist()


@pytest.mark.parametrize(
    "value",
    ["1.0", "1e3", "-0.0", "-0", "0.1e-7", "9007199254740993", "1" * 30, "1e999", "NaN", "null", "true",
     '"x"', '"\\ud83d"', '"\\u00e9"', "[1]", '{"a":null}', '2,"late":1'],
)  # fmt: skip
@pytest.mark.parametrize("usual_value", ["2.5", '"2024-01-01"', "null"])
def test_arrow_and_json_parsers_agree(monkeypatch, value, usual_value):
    lines = [f'{{"a":{usual_value}}}\n'] * 200
    lines[1] = f'{{"a":{value}}}\n'
    data = "".join(lines).encode()
    block = json_records.parse_block(data, 1, "file")
    monkeypatch.setattr(json_records, "_PROBE_RECORD_COUNT", 1000)
    expected = json_records.parse_block(data, 1, "file")
    assert list(block.columns.items()) == list(expected.columns.items())


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ('{"mass": 1', "invalid_json"),
        ('{"mass": 01}', "invalid_json"),
        ('{"mass": 1} {"mass": 2}', "invalid_json"),
        ("[" * 100_000, "invalid_json"),
        ("null", "json_line_not_object"),
        ("[1, 2]", "json_line_not_object"),
        ('{"mass": 1, "mass": 2}', "duplicate_json_key"),
        ('{"mass": null, "mass": 2}', "duplicate_json_key"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_line_is_located(training_path, line, code):
    lines = training_path.read_text().splitlines()
    training_path.write_text("\n".join([*lines[:149], "", line, *lines[149:]]))
    with raises_input_error(code, file=str(training_path), line=151):
        read_table(training_path)


def test_json_array_is_rejected(tmp_path):
    (tmp_path / "array.json").write_text(json.dumps(generate_records(), indent=2))
    with raises_input_error("json_array_file"):
        read_table(tmp_path / "array.json")


def test_number_is_never_ambiguous(tmp_path):
    records = [{"a": 1.234, "b": "2,5", "y": "p"}, {"a": "3,5", "b": "1.000,5", "y": "q"}]
    table = read_table(write_records(tmp_path / "table.jsonl", records), target="y", decimal="comma")
    assert table.X.to_pydict() == {"a": [1.234, 3.5], "b": [2.5, 1000.5]}


@pytest.mark.usefixtures("block_size")
def test_output_preserves_values_and_late_keys(tmp_path, training_path, run_command):
    records = [{"zip": "1234", "seen": "2024-01-05", "tagged": True} for _ in range(3000)]
    records[5] |= {"id": 2**70, "note": 'NA "é"\n', "mixed": "007", "nested": {"a": [1.5, None]}}
    records[-1] |= {"mass": 2.5, "note": "12", "mixed": 7}
    data = write_records(tmp_path / "sample.jsonl", records).read_bytes()
    output_path = tmp_path / "output.jsonl"
    options = ("--training", training_path, "--target", "kind", "--output", output_path)
    run_command("knn", *options, "--sample", "-", input=data)
    rows = read_records(output_path)
    assert {type(row.pop("prediction")) for row in rows} == {int}
    empty_record = dict.fromkeys(key for record in records for key in record)
    assert json.dumps(rows) == json.dumps([empty_record | record for record in records])


def test_feature_absent_from_every_record_is_an_error(tmp_path, training_path, run_command):
    sample_path = write_records(tmp_path / "sample.jsonl", [{"mass": 1, "zip": "1234", "tagged": True}])
    options = ("--training", training_path, "--target", "kind", "--sample", sample_path)
    result = run_command("knn", *options, exit_code=2)
    assert_diagnostic(result.error, "missing_columns", column_names=["seen"])


@pytest.mark.usefixtures("block_size")
def test_files_and_partitions_have_the_keys_of_all_files(tmp_path):
    records = generate_records(2000)
    for record in records[:1500]:
        del record["mass"]
    paths = [
        write_records(tmp_path / "1.jsonl", records[:1400]),
        write_records(tmp_path / "2.jsonl", records[1400:]),
    ]
    expected = np.array([record.get("mass") for record in records], float)
    np.testing.assert_array_equal(read_table(paths, target="kind").X["mass"].to_numpy(), expected)
    options = ReadOptions(target="kind")
    schema = infer_schema(paths, options)
    tables = [read_partition(part, schema, options) for part in split_into_partitions(paths, 3, options)]
    values = np.concatenate([table.X["mass"].to_numpy() for table in tables])
    np.testing.assert_array_equal(np.sort(values), np.sort(expected))


def test_impute_and_explain_write_typed_values(tmp_path, training_path, run_command):
    path = tmp_path / "output.jsonl"
    run_command("impute", "--training", training_path, "--output", path)
    for row, record in zip(read_records(path), generate_records(), strict=True):
        assert isinstance(row["mass"], int | float)
        assert row == record | ({"mass": row["mass"]} if record["mass"] is None else {})
    run_command("knn", "--training", training_path, "--sample", training_path, "--explain", path)
    row = read_records(path)[0]
    assert (row["line"], row["class"], row["zip"]) == (1, generate_records()[0]["kind"], "0071")


def test_csv_cells_get_the_types_of_their_columns(tmp_path, run_command):
    path = tmp_path / "table.csv"
    path.write_text("size;zip;class\n1.234,5;0071;a\nNA;1234;b\n1.234;?;a\n+7;1234;b\n")
    output_path = tmp_path / "output.jsonl.gz"
    run_command("knn", "--training", path, "--sample", path, "--k", 1, "--output", output_path)
    rows = map(json.loads, gzip.decompress(output_path.read_bytes()).splitlines())
    values = [(row["size"], row["zip"]) for row in rows]
    assert values == [(1234.5, "0071"), (None, "1234"), (1234, None), (7, "1234")]


def test_typed_columns_are_written_as_valid_json(tmp_path):
    columns = {"float": [np.inf, np.nan, 0.5], "list": [[np.nan], None, [1.0]], "text": ["1", None, "\\\0"]}
    with open_table_writer(tmp_path / "output.jsonl") as writer:
        writer.write(pa.table(columns))
    assert read_records(tmp_path / "output.jsonl") == [
        {"float": None, "list": [None], "text": "1"},
        {"float": None, "list": None, "text": None},
        {"float": 0.5, "list": [1.0], "text": "\\\0"},
    ]


def test_nested_values_are_read_as_in_parquet(tmp_path):
    records = [record | {"tags": [1, 2]} for record in generate_records()]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "table.parquet")
    table = read_table(write_records(tmp_path / "table.jsonl", records))
    assert table.schema.columns == read_table(tmp_path / "table.parquet").schema.columns
