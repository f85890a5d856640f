"""A table yields the same model from a file as from a pandas, Polars or Arrow frame."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn import clone

from tests.assertions import assert_notice
from voisin import KNNClassifier, LVQClassifier, Notice, read_table

COLUMN_GENERATORS = {
    "number": lambda rng, row_count: rng.normal(size=row_count).round(4) + 0.00001,
    "count": lambda rng, row_count: rng.integers(0, 6, row_count).astype(float),
    "level": lambda rng, row_count: rng.choice(
        ["red", " red ", "dark blue", "é", "a,b", 'say "x"'], row_count
    ),
    "boolean": lambda rng, row_count: rng.random(row_count) < 0.5,
    "day": lambda rng, row_count: (
        np.datetime64("2020-01-01", "us") + rng.integers(0, 900, row_count).astype("m8[D]")
    ),
}


def generate_dataset(kinds, row_count, missing_rate, seed):
    rng = np.random.default_rng(seed)
    columns = {}
    for index, kind in enumerate(kinds):
        missing_mask = (rng.random(row_count) < missing_rate) & (np.arange(row_count) > 5)
        columns[f"{kind} {index}"] = pa.array(COLUMN_GENERATORS[kind](rng, row_count), mask=missing_mask)
    return pa.table(columns), rng.choice(["no", "yes", "perhaps"], row_count)


def get_level_names(encoder):
    return [levels.names for levels in encoder.levels]


@given(
    kinds=st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, max_size=6),
    missing_rate=st.sampled_from([0, 0.2]),
    estimator=st.sampled_from([KNNClassifier(3), KNNClassifier(metric="euclidean"), LVQClassifier(epochs=2)]),
    seed=st.integers(0, 1000),
)
def test_fit_yields_same_model_for_file_and_frames(tmp_path, kinds, missing_rate, estimator, seed):
    X_train, y_train = generate_dataset(kinds, 60, missing_rate, seed)
    X_test, _ = generate_dataset(kinds, 15, missing_rate, seed + 1)
    X_train.to_pandas().assign(label=y_train).to_csv(tmp_path / "training.csv", index=False)
    X_test.to_pandas().assign(note="x").to_csv(tmp_path / "sample.csv", index=False)
    table = read_table(tmp_path / "training.csv", target="label")
    file_model = clone(estimator).fit(table)
    file_encoder = file_model.model_.encoder
    expected = file_model.predict_proba(read_table(tmp_path / "sample.csv", schema=table.schema))
    for convert_table in (pa.Table.to_pandas, pl.from_arrow, pa.table):
        frame_model = clone(estimator).fit(convert_table(X_train), y_train)
        frame_encoder = frame_model.model_.encoder
        assert frame_encoder.schema.features == file_encoder.schema.features
        assert get_level_names(frame_encoder) == get_level_names(file_encoder)
        assert_array_equal(frame_encoder.moments, file_encoder.moments)
        assert_array_equal(frame_model.predict_proba(convert_table(X_test)), expected)
        assert_array_equal(file_model.predict_proba(convert_table(X_test)), expected)


def test_frame_text_is_parsed_with_training_file_formats(tmp_path):
    (tmp_path / "t.csv").write_text("day,price,y\n25/01/2024,$5,a\n01/06/2024,$9,b\n02/06/2024,$9,b\n")
    model = KNNClassifier(1).fit(read_table(tmp_path / "t.csv"))
    distances, indices = model.kneighbors(pd.DataFrame({"day": [" 01/06/2024"], "price": ["$9"]}))
    assert distances.tolist() == [[0]]
    assert indices.tolist() == [[1]]


def test_frame_text_is_nominal_level_regardless_of_other_rows():
    def fit_levels(values):
        model = KNNClassifier(1).fit(pd.DataFrame({"x": values}), [0, 1, 0])
        return model.model_.encoder.levels[0].names

    with pytest.warns(Notice) as records:
        assert fit_levels(["1", "?", "10"]) == ("1", "10", "?")
    notices = [record.message for record in records if isinstance(record.message, Notice)]
    assert_notice(notices, "missing_marker_as_level", column_names=["x"])
    assert fit_levels(["NA", "EU", None]) == ("EU", "NA")
    assert fit_levels(pd.Categorical(["NA", "EU", "EU"])) == ("EU", "NA")
