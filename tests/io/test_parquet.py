from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.assertions import raises_input_error


def make_parquet_bytes(**columns):
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


def test_read_converts_arrow_types(read):
    result = read(
        make_parquet_bytes(
            id=[7, 8, 9],
            small=pa.array([1, None, 3], pa.uint8()),
            price=[Decimal("1.234"), Decimal("2.500"), None],
            code=pa.array(["1", "2", None]).dictionary_encode(),
            word=pa.array(["u", "u", None], pa.large_string()),
            flag=[True, None, False],
            day=[date(2024, 2, 1), None, None],
            timestamp=pa.array([datetime(2024, 2, 1, 5, tzinfo=UTC)] * 3, pa.timestamp("ns", "Asia/Tokyo")),
            nested=[[1], None, []],
            y=["a", "b", "a"],
        )
    )
    assert result.columns == {
        "small": [1, None, 3],
        "price": [1.234, 2.5, None],
        "code": ["1", "2", None],
        "word": ["u", "u", None],
        "flag": ["true", None, "false"],
        "day": [datetime(2024, 2, 1), None, None],
        "timestamp": [datetime(2024, 2, 1, 5)] * 3,
    }
    assert result.table.metadata.to_pydict() == {"id": ["7", "8", "9"], "nested": ["[1]", "", "[]"]}


def test_sample_is_parsed_with_training_column_kinds(read_sample):
    sample = make_parquet_bytes(x=["1,5", None], z=[2.0, None])
    result = read_sample("x,z,y\n1,1,a\n2,2,a\n", sample, nominal="z")
    assert result.columns == {"x": [1.5, None], "z": ["2", None]}


def test_infinite_value_error_reports_location(read):
    values = [float(index) for index in range(200_000)]
    values[100_000] = float("inf")
    with raises_input_error("number_too_large", line=100_001, column="x", value="inf"):
        read(make_parquet_bytes(x=values, y=["a", "b"] * 100_000))


def test_read_rejects_truncated_file(read):
    with raises_input_error("corrupt_parquet_file"):
        read(make_parquet_bytes(x=[1, 2], y=["a", "b"])[:-20])


@pytest.mark.parametrize("pattern", ["", "*/*/*.parquet"])
def test_partitioned_dataset_matches_pandas_reader(read, tmp_path, pattern):
    frame = pd.DataFrame(
        {
            "x": [1.5, 2.5, 3.5, 4.5],
            "y": [*"abab"],
            "year": [2023, 2024] * 2,
            "site": ["a/b", "a/b", "c d", "c d"],
        }
    )
    frame.to_parquet(tmp_path / "run=7" / "parts", partition_cols=["year", "site"])
    result = read(tmp_path / "run=7" / "parts" / pattern, target="y")
    expected = pd.read_parquet(tmp_path / "run=7" / "parts")
    assert result.columns == {
        "x": expected.x.tolist(),
        "year": expected.year.astype(str).tolist(),
        "site": expected.site.tolist(),
    }


def test_text_output_preserves_utc_offset(run_command, read, tmp_path):
    local_times = pd.to_datetime(["2024-01-31 12:00", "2024-07-01 12:00"])
    timestamps = local_times.tz_localize("Europe/Paris").as_unit("ms")
    path = tmp_path / "t.parquet"
    pd.DataFrame({"time": timestamps, "y": ["a", "a"]}).to_parquet(path)
    lines = run_command("knn", "--training", path, "--sample", path, "--k", 1).stdout.splitlines()
    assert [line.split("\t")[0] for line in lines[1:]] == [
        "2024-01-31 12:00:00.000+01:00",
        "2024-07-01 12:00:00.000+02:00",
    ]
    assert read(path).table.numbers[:, 0].tolist() == [value.timestamp() for value in timestamps]
