"""Reading, prediction, imputation and output of a row are independent of the other rows in its batch."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from voisin import KNNClassifier, KNNImputer, read_table

TRAINING_ROW_COUNT = 30
SAMPLE_ROW_COUNT = 6
START_TIME = datetime(2024, 1, 13)
VALUE_FACTORIES = {
    "fraction": lambda n: n * 1.25 + (n % 3 == 1) / 10,
    "count": lambda n: n % 7,
    "flag": lambda n: n % 2,
    "account": lambda n: 14_155_550_100 + n % 4,
    "country": lambda n: ["NA", "FR", "?", "x y"][n % 4],
    "code": lambda n: ["'a'", "b", "007", "12"][n % 4],
    "boolean": lambda n: n % 3 == 0,
    "day": lambda n: date(2024, 1, 13) + timedelta(n),
    "timestamp": lambda n: START_TIME + timedelta(hours=n % 5 * 12, seconds=n % 2),
}
FRAME_VALUE_FACTORIES = VALUE_FACTORIES | {
    "zoned": lambda n: START_TIME.replace(tzinfo=UTC) + timedelta(milliseconds=250 * n),
    "duration": lambda n: timedelta(minutes=n),
    "band": lambda n: n * 3 + 1,
}


@st.composite
def generate_table_and_batch(draw, factories):
    """Draw columns of training rows followed by sample rows, and the indices of a batch of sample rows."""
    names = draw(st.lists(st.sampled_from(sorted(factories)), min_size=2, max_size=5, unique=True))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = TRAINING_ROW_COUNT + SAMPLE_ROW_COUNT
    missing_rates = np.repeat([draw(st.sampled_from([0, 0.1])), 0.35], [TRAINING_ROW_COUNT, SAMPLE_ROW_COUNT])
    columns = {"x": (rng.integers(90, size=row_count) + 0.5).tolist()}
    for name in names:
        numbers = rng.integers(28, size=row_count).tolist()
        missing_mask = rng.random(row_count) < missing_rates
        columns[name] = [
            None if is_missing else factories[name](number)
            for number, is_missing in zip(numbers, missing_mask, strict=True)
        ]
    columns["y"] = [*"pq"] * (row_count // 2)
    sample_indices = st.sampled_from(range(TRAINING_ROW_COUNT, row_count))
    return columns, draw(st.lists(sample_indices, min_size=2, max_size=SAMPLE_ROW_COUNT, unique=True))


def select_rows(columns, row_indices):
    return {name: [values[index] for index in row_indices] for name, values in columns.items()}


def write_table(path, columns):
    """Write `columns` in the format of `path.suffix`. A .csv file uses semicolons and decimal commas."""
    rows = list(zip(*columns.values(), strict=True))
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    elif path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in [list(columns), *rows]:
            workbook.active.append(row)
        workbook.save(path)
    else:
        separator, decimal = {".tsv": "\t.", ".csv": ";,"}[path.suffix]
        texts = [["" if value is None else str(value).replace(".", decimal) for value in row] for row in rows]
        path.write_text("".join(separator.join(row) + "\n" for row in [list(columns), *texts]))
    return path


def read_first_row(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()[0]
    if path.suffix == ".xlsx":
        return [cell.value for cell in openpyxl.load_workbook(path).active[2]]
    return path.read_text().splitlines()[1]


@pytest.mark.parametrize("suffix", [".tsv", ".csv", ".xlsx", ".parquet"])
@settings(max_examples=12)
@given(generate_table_and_batch(VALUE_FACTORIES), st.sampled_from([".csv", ".tsv", ".xlsx"]))
def test_file_row_results_are_independent_of_batch(
    run_command, tmp_path, suffix, table_and_batch, output_suffix
):
    columns, batch_indices = table_and_batch
    training = write_table(tmp_path / f"training{suffix}", select_rows(columns, range(TRAINING_ROW_COUNT)))
    nominal = [name for name in ("account", "code") if name in columns]
    schema = read_table(training, target="y", nominal=nominal).schema
    options = ["--training", training, "--target", "y", "--nominal", ",".join(nominal)]
    results = []
    for row_indices in (batch_indices[:1], batch_indices):
        sample = write_table(tmp_path / f"sample{suffix}", select_rows(columns, row_indices))
        first_rows = [read_table(sample, schema=schema).X.to_pylist()[0]]
        for command in (["knn", "--probabilities"], ["impute"]):
            output_path = tmp_path / f"output{output_suffix}"
            run_command(*command, *options, "--sample", sample, "--output", output_path)
            first_rows.append(read_first_row(output_path))
        results.append(first_rows)
    single_row_results, batch_results = results
    assert single_row_results == batch_results


def create_pandas_frame(columns):
    frame = pd.DataFrame(columns)
    if "band" in frame:
        frame["band"] = pd.cut(frame.band.astype(float), [0, 18, 65, 99])
    return frame


def get_first_row(frame):
    if isinstance(frame, np.ndarray):
        return frame[0].tolist()
    if isinstance(frame, pd.DataFrame):
        return frame.astype(object).iloc[0].tolist()
    return list(pa.table(frame).to_pylist()[0].values())


@pytest.mark.parametrize(
    "create_frame",
    [create_pandas_frame, pl.DataFrame, pa.table, lambda columns: np.array(list(columns.values()), object).T],
    ids=["pandas", "polars", "arrow", "objects"],
)
@given(generate_table_and_batch(FRAME_VALUE_FACTORIES))
def test_frame_row_results_are_independent_of_batch(create_frame, table_and_batch):
    all_columns, batch_indices = table_and_batch
    features = dict(all_columns)
    y_train = features.pop("y")[:TRAINING_ROW_COUNT]
    X_train = create_frame(select_rows(features, range(TRAINING_ROW_COUNT)))
    X_single = create_frame(select_rows(features, batch_indices[:1]))
    X_batch = create_frame(select_rows(features, batch_indices))
    model = KNNClassifier(weights="distance").fit(X_train, y_train)
    imputer = KNNImputer(3).fit(X_train)
    assert_array_equal(model.kneighbors(X_single)[0][0], model.kneighbors(X_batch)[0][0])
    assert_array_equal(model.predict_proba(X_single)[0], model.predict_proba(X_batch)[0])
    assert get_first_row(imputer.transform(X_single)) == get_first_row(imputer.transform(X_batch))
