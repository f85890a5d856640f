"""A column that only numbers the rows is metadata."""

import numpy as np
import pandas as pd
import pytest

from voisin import read_table

ROW_COUNT = 40
SHUFFLED_INDICES = np.random.default_rng(0).permutation(ROW_COUNT)
SPARSE_INDICES = np.random.default_rng(0).permutation(900)[:ROW_COUNT]


def make_frame(column_name="tally", values=None, row_count=ROW_COUNT):
    """Return a frame whose first column holds `values`, which default to the row numbers."""
    if values is None:
        values = np.arange(1, row_count + 1)
    feature_values = np.random.default_rng(0).random(len(values)).round(4)
    return pd.DataFrame({column_name: values, "x": feature_values, "y": np.resize([*"aab"], len(values))})


def read_feature_names(path, **options):
    return read_table(path, **options).X.column_names


@pytest.mark.parametrize(
    "frame",
    [
        make_frame(),
        make_frame("age", SHUFFLED_INDICES),
        make_frame("tally", SHUFFLED_INDICES + 1.0),
        make_frame(row_count=20),
        make_frame().iloc[:, [1, 2, 0]],
        pd.concat([make_frame(), make_frame()[5:15]]),
        *(make_frame(name, SPARSE_INDICES) for name in ("index", "No", "X", "S.No", "#", "row_number")),
        make_frame("", np.r_[0:25, 0:15]),
    ],
)
def test_row_counter_is_metadata(read, frame):
    result = read(frame.to_csv(index=False))
    assert list(result.columns) == ["x"]
    assert result.roles["y"] == "class"
    assert result.table.metadata.num_columns == 1
    assert {notice.code for notice in result.notices} & {"row_counter", "unique_identifier"}


@pytest.mark.parametrize(
    "frame",
    [
        make_frame(row_count=19),
        make_frame("year", np.arange(1980, 2020)),
        make_frame("income", SPARSE_INDICES),
        make_frame("hour", np.arange(96) % 24),
        make_frame("No", np.arange(ROW_COUNT) % 7),
        make_frame().drop(columns="x"),
        make_frame("X", SPARSE_INDICES).rename(columns={"x": "Y"}),
    ],
)
def test_other_integer_column_is_feature(read, frame):
    assert list(read(frame.to_csv(index=False)).columns) == list(frame.columns[:-1])


def test_numeric_option_makes_row_counter_feature(read):
    assert list(read(make_frame().to_csv(index=False), numeric="tally").columns) == ["tally", "x"]


def test_row_counter_is_detected_in_all_formats_and_multiple_files(tmp_path):
    data_lines = make_frame().to_csv(index=False, header=False)
    (tmp_path / "t.arff").write_text(
        f"@attribute tally numeric\n@attribute x real\n@attribute y {{a,b}}\n@data\n{data_lines}"
    )
    make_frame().astype({"tally": float}).to_parquet(tmp_path / "t.parquet")
    make_frame().to_excel(tmp_path / "t.xlsx", index=False)
    make_frame().to_csv(tmp_path / "jan.csv", index=False)
    make_frame().assign(x=0.5).to_csv(tmp_path / "feb.csv", index=False)
    for pattern in ("t.arff", "t.parquet", "t.xlsx", "*.csv"):
        assert read_feature_names(tmp_path / pattern) == ["x"]


def test_row_counter_of_large_file_keeps_all_values(tmp_path):
    make_frame(row_count=700_000).to_csv(tmp_path / "large.csv", index=False)
    counter_values = read_table(tmp_path / "large.csv").metadata["tally"]
    assert counter_values.to_pylist() == [str(number) for number in range(1, 700_001)]


@pytest.mark.parametrize(("last_value", "expected"), [(None, ["x"]), (7.0, ["tally", "x"])])
def test_repeated_counter_is_metadata_only_if_all_repeats_are_duplicate_rows(tmp_path, last_value, expected):
    frame = make_frame(row_count=350_000)
    frame = frame.iloc[np.arange(2 * len(frame)) // 2].reset_index(drop=True)
    if last_value:
        frame.loc[len(frame) - 1, "x"] = last_value
    frame.to_csv(tmp_path / "large.csv", index=False)
    assert read_feature_names(tmp_path / "large.csv") == expected


@pytest.mark.parametrize("index_name", [None, "__null_dask_index__", "visit"])
def test_pandas_index_in_parquet_is_metadata(tmp_path, index_name):
    path = tmp_path / "t.parquet"
    index = pd.Index(np.arange(ROW_COUNT) // 3 * 7, name=index_name)
    make_frame().drop(columns="tally").set_axis(index).to_parquet(path)
    assert read_feature_names(path) == ["x"]

    stored_name = index_name or "__index_level_0__"
    assert read_feature_names(path, numeric=stored_name, target="y") == ["x", stored_name]
