import datetime
import pickle
from collections import OrderedDict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.assertions import raises_input_error
from voisin import KNNClassifier, KNNImputer, KNNRegressor, LVQClassifier, NearestNeighbors, evaluate, load
from voisin.base.notices import collect_notices

RNG = np.random.default_rng(0)
X_TRAIN = pd.DataFrame(
    {
        "size": RNG.normal(size=60),
        "color": RNG.choice(np.array(["red", "green", "é", None]), 60),
        "count": RNG.integers(5, size=60),
        "is_ripe": RNG.random(60) < 0.5,
        "zone": RNG.integers(3, size=60),
    }
)
Y_TRAIN = RNG.choice(["a", "b", "c"], 60)
RECORDS = X_TRAIN.to_dict("records")
MODEL = KNNRegressor(3, nominal=["zone"], weights="distance")

RECORD_STRATEGY = st.fixed_dictionaries(
    {},
    optional={
        "size": st.sampled_from([0.5, -1, None, np.nan, np.float32(0.25), 1e6]),
        "color": st.sampled_from(["red", " red", "RED", "e\u0301", "blue", "", "NA", None, np.nan]),
        "count": st.sampled_from([1, np.int64(3), 2.0, None]),
        "is_ripe": st.sampled_from([True, False, None]),
        "zone": st.sampled_from([0, 1.0, 7, None]),
        "unused": st.just("text"),
    },
)


def predict_with_notices(model, X):
    with collect_notices() as notices:
        return model.predict(X).tolist(), list(map(str, notices))


@given(st.lists(RECORD_STRATEGY, max_size=4), st.booleans())
def test_records_and_short_frames_are_read_like_the_rows_of_a_long_frame(records, has_unseen_level):
    model = MODEL.fit(X_TRAIN, X_TRAIN["size"])
    records = [*records, RECORDS[0] | {"color": "pink" if has_unseen_level else "red"}]
    frame = pd.DataFrame(records)
    expected = model.predict(pd.concat([frame] * 10))[: len(records)].tolist()
    # Only plain dicts take the fast path.
    predictions, notices = predict_with_notices(model, list(map(OrderedDict, records)))
    assert predictions == expected
    assert predict_with_notices(model, records) == (expected, notices)
    assert predict_with_notices(model, frame) == (expected, notices)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_dict_is_predicted_like_one_row_of_a_frame(convert):
    model = KNNClassifier().fit(X_TRAIN, Y_TRAIN)
    expected = model.predict_proba(X_TRAIN)
    for index in range(10):
        reordered_record = dict(reversed(RECORDS[index].items()))
        np.testing.assert_array_equal(model.predict_proba(reordered_record), expected[[index]])
        np.testing.assert_array_equal(model.predict_proba(convert(X_TRAIN.iloc[[index]])), expected[[index]])


@pytest.mark.parametrize("model", [KNNClassifier(), KNNClassifier(tune=True), LVQClassifier(epochs=2)])
def test_fit_on_records_equals_fit_on_frame_and_survives_saving(model, tmp_path):
    expected = model.fit(X_TRAIN, Y_TRAIN).predict_proba(X_TRAIN)
    sparse_records = [{key: value for key, value in record.items() if pd.notna(value)} for record in RECORDS]
    model.fit(sparse_records, Y_TRAIN).save(tmp_path / "model")
    np.testing.assert_allclose(model.predict_proba(RECORDS), expected)
    for restored_model in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(restored_model.predict_proba(sparse_records), expected)


def test_records_may_hold_dates_and_ordinal_levels():
    records = [
        {"day": datetime.date(2024, 1, day), "grade": grade}
        for day, grade in [(1, "low"), (2, "low"), (9, "high")]
    ]
    model = KNNRegressor(1, ordinal={"grade": ["low", "high"]}).fit(records, [1.0, 2.0, 3.0])
    assert model.predict({"day": "2024-01-02", "grade": "low"}).tolist() == [2.0]
    assert model.predict(records[::-1]).tolist() == [3.0, 2.0, 1.0]


def test_explain_returns_records():
    model = KNNClassifier(3).fit(X_TRAIN, Y_TRAIN)
    pd.testing.assert_frame_equal(
        pd.DataFrame(model.explain(RECORDS[0])),
        model.explain(X_TRAIN[:1]),
        check_dtype=False,
        check_categorical=False,
    )


def test_neighbors_and_evaluate_accept_records():
    _, expected_indices = NearestNeighbors().fit(X_TRAIN).kneighbors(X_TRAIN[:1])
    np.testing.assert_array_equal(NearestNeighbors().fit(RECORDS).kneighbors(RECORDS[0])[1], expected_indices)
    frame_result, records_result = (evaluate(KNNClassifier(), X, Y_TRAIN) for X in (X_TRAIN, RECORDS))
    assert records_result["accuracy"] == frame_result["accuracy"]


def test_imputer_fills_absent_keys_and_leaves_the_input_unchanged():
    imputer = KNNImputer(1).fit([{"x": 1.0, "y": "a"}, {"x": 5.0, "y": "b"}])
    records = [{"y": "b", "note": 7}, {"x": 1.5}]
    assert imputer.transform(records) == [{"x": 5.0, "y": "b", "note": 7}, {"x": 1.5, "y": "a"}]
    assert records == [{"y": "b", "note": 7}, {"x": 1.5}]
    assert imputer.transform({"y": None, "x": 4.0}) == {"x": 4.0, "y": "b"}
    output = imputer.set_output(transform="pandas").transform([{"y": "b", "note": 7}, {"x": 1.5}])
    assert output.to_dict("list") == {"x": [5.0, 1.5], "y": ["b", "a"]}


def test_imputer_appends_indicators_to_records():
    imputer = KNNImputer(1, add_indicator=True).fit([{"x": 1.0, "y": 2.0}, {"x": 5.0}])
    assert imputer.transform({"y": None, "x": 4.0}) == {"x": 4.0, "y": 2.0, "missingindicator_y": 1.0}


@pytest.mark.parametrize(
    ("X", "code", "fields"),
    [
        ([{"size": 1.0}] * 2, "missing_columns", {"column_names": ["color", "count", "is_ripe", "zone"]}),
        ([RECORDS[0], [1, 2]], "record_not_a_mapping", {"row": 1}),
        (X_TRAIN[:2].to_dict("list"), "record_with_sequence", {}),
        (RECORDS[0] | {"size": np.inf}, "number_out_of_range", {"column": "size"}),
        (RECORDS[0] | {"size": 10**400}, "number_out_of_range", {"column": "size"}),
        (RECORDS[0] | {"size": datetime.date(2024, 1, 1)}, "column_type_mismatch", {"column": "size"}),
    ],
)
def test_invalid_records_are_rejected(X, code, fields):
    with raises_input_error(code, **fields):
        MODEL.fit(X_TRAIN, X_TRAIN["size"]).predict(X)
