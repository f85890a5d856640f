"""Column types, masks and column names of NumPy, pandas, Polars and Arrow inputs."""

import warnings
from datetime import UTC, date, datetime, timedelta, timezone
from itertools import permutations
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

from tests.assertions import assert_notice, raises_input_error
from voisin import KNNClassifier, KNNRegressor, LVQClassifier, Notice, load

X_TRAIN = pd.DataFrame({"a": [0, 1, 2, 3], "b": [5, 3, 1, 0], "c": [1, 1, 2, 9], "d": [10, 20, 90, 10]})
Y_TRAIN = list("xxyy")
NOMINAL_MASK = [False, False, False, True]


def compute_distances(model, X):
    return model.kneighbors(X, len(X))[0]


def make_object_frame(values):
    return pd.DataFrame({"x": pd.Series(list(values), dtype=object)})


@pytest.mark.parametrize("X", [X_TRAIN, X_TRAIN.to_numpy(), pd.DataFrame(X_TRAIN.to_numpy())])
@pytest.mark.parametrize(
    "make_mask",
    [list, np.array, pd.Series, pl.Series, pa.array, lambda mask: pd.Series(mask, X_TRAIN.columns)],
)
def test_nominal_accepts_boolean_mask(X, make_mask):
    mask_model = KNNClassifier(1, nominal=make_mask(NOMINAL_MASK)).fit(X, Y_TRAIN)
    index_model = KNNClassifier(1, nominal=[3]).fit(X, Y_TRAIN)
    assert_array_equal(compute_distances(mask_model, X), compute_distances(index_model, X))


def test_nominal_mask_indexed_by_column_names_aligns_by_name(tmp_path):
    model = KNNClassifier(1, nominal=pd.Series(NOMINAL_MASK, X_TRAIN.columns)[::-1]).fit(X_TRAIN, Y_TRAIN)
    expected = compute_distances(KNNClassifier(1, nominal=["d"]).fit(X_TRAIN, Y_TRAIN), X_TRAIN)
    assert_array_equal(compute_distances(model, X_TRAIN), expected)
    model.save(tmp_path / "m")
    assert load(tmp_path / "m").nominal == NOMINAL_MASK


@pytest.mark.parametrize(
    ("nominal", "code", "fields"),
    [
        ([False, True], "nominal_mask_length_mismatch", {"mask_length": 2, "column_count": 4}),
        ([3, True], "unknown_column", {"column_name": "True"}),
    ],
)
def test_fit_rejects_invalid_nominal_mask(nominal, code, fields):
    with raises_input_error(code, **fields):
        KNNClassifier(1, nominal=nominal).fit(pd.DataFrame(X_TRAIN.to_numpy()), Y_TRAIN)


@pytest.mark.parametrize("labels", [[1, 2, -999, 2], [1.0, 2.0, 0.5, 2.0], ["a", "b", "?", "b"]])
def test_fit_treats_masked_label_as_missing(labels):
    masked_labels = np.ma.array(labels, mask=[0, 0, 1, 0])
    for y in (masked_labels, list(masked_labels)):
        with pytest.warns(Notice) as caught:
            model = KNNClassifier(1).fit(X_TRAIN, y)
        assert_notice([warning.message for warning in caught], "unlabeled_rows_dropped", row_count=1)
        assert model.classes_.tolist() == labels[:2]
        assert model.score(X_TRAIN, y) == 1


def test_fit_treats_masked_regression_target_as_missing():
    y = np.ma.masked_equal([1, 3, -999, 5], -999)
    assert KNNRegressor(3).fit(X_TRAIN, y).predict(X_TRAIN[:1]).tolist() == [3]


def test_fit_rejects_masked_sample_weight():
    with raises_input_error("invalid_sample_weight", row=2) as exception_info:
        KNNClassifier(1).fit(X_TRAIN, Y_TRAIN, np.ma.masked_equal([1, 1, 7, 1], 7))
    assert np.isnan(exception_info.value.fields["value"])


def test_row_with_masked_group_forms_singleton_group():
    X = [[0], [1], [10], [11]]
    groups = np.ma.masked_equal([0, 0, 1, 1], 0)
    assert KNNClassifier(1).fit(X, Y_TRAIN, groups=groups).predict(None).tolist() == list("xxxx")


def test_masked_datetime_array_is_read_as_time_column():
    dates = np.array([["2020-01-01"], ["2024-01-01"], ["1900-01-01"]], "M8[ns]")
    model = KNNClassifier(1).fit(np.ma.array(dates, mask=[0, 0, 1]), ["early", "late", "middle"])
    assert model.predict(np.array([["2023-09-01"], ["2022-01-01"]], "M8[D]")).tolist() == ["late", "middle"]


UTC_PLUS_5 = timezone(timedelta(hours=5))


@pytest.mark.parametrize(
    "values",
    [
        [date(2020, 1, 1), datetime(2020, 1, 1, 6), pd.Timestamp("2020-01-01 18:00")],
        [date(2020, 1, 1), datetime(2020, 1, 1, 11, tzinfo=UTC_PLUS_5), datetime(2020, 1, 1, 18, tzinfo=UTC)],
        [np.datetime64("2020-01-01"), np.datetime64("2020-01-01T06", "ns"), datetime(2020, 1, 1, 18)],
        [timedelta(0), np.timedelta64(6, "h"), pd.Timedelta(hours=18)],
    ],
)
def test_mixed_time_types_preserve_hours_in_any_order(values):
    for permutation in permutations(values):
        model = KNNClassifier(3, scale=False).fit(make_object_frame([*permutation, None]), [0, 1, 2, None])
        assert_allclose(model.kneighbors(make_object_frame(values[:1]))[0] / 3600, [[0, 6, 18]])


@pytest.mark.parametrize("value", [date(2020, 1, 1), datetime(2020, 1, 1), timedelta(1), b"a"])
def test_mixed_type_column_is_read_as_text(value):
    with pytest.warns(Notice) as caught:
        KNNClassifier(1).fit(make_object_frame([value, "b" if value == b"a" else 5]), [0, 1])
    assert_notice([warning.message for warning in caught], "mixed_value_types", column_name="x")


@pytest.mark.parametrize(
    "make_frame",
    [
        make_object_frame,
        lambda ids: make_object_frame(ids).astype("category"),
        lambda ids: pl.DataFrame({"x": pl.Series(ids, dtype=pl.Object)}),
        lambda ids: pa.table({"x": pa.array([uuid and uuid.bytes for uuid in ids], pa.uuid())}),
    ],
)
def test_uuid_column_is_nominal(make_frame):
    ids = [UUID(int=1), UUID(int=2), None]
    with warnings.catch_warnings(action="error"):
        model = KNNClassifier(1).fit(make_frame(ids), list("abc"))
    assert model.predict(make_frame([UUID(int=2), None])).tolist() == ["b", "c"]
    assert model.predict(pd.DataFrame({"x": [str(ids[1])]})).tolist() == ["b"]


def test_unsupported_dtype_is_accepted_only_in_unused_column():
    X = pl.from_pandas(X_TRAIN)
    X_extended = X.with_columns(id=pl.lit(1, pl.Int128), ids=pl.lit([1], pl.List(pl.Int128)))
    model = KNNClassifier(1).fit(X, Y_TRAIN)
    assert model.predict(X_extended).tolist() == Y_TRAIN
    assert model.explain(X_extended).equals(model.explain(X))
    with raises_input_error("unsupported_dtype", column="ids"):
        KNNClassifier(1).fit(X_extended, Y_TRAIN)


def test_int128_column_is_numeric_or_exact_nominal():
    def make_frame(*values):
        return pl.DataFrame({"x": pl.Series(values, dtype=pl.Int128)})

    numeric_model = KNNClassifier(1).fit(make_frame(0, 2**100), [0, 1])
    assert numeric_model.predict(make_frame(5, 2**100 - 5)).tolist() == [0, 1]
    X_nominal = make_frame(2**127 - 1, 2**127 - 2, None)
    nominal_model = KNNClassifier(1, nominal=["x"]).fit(X_nominal, [0, 1, 2])
    assert nominal_model.predict(X_nominal).tolist() == [0, 1, 2]


@pytest.mark.parametrize("estimator", [KNNClassifier(1), KNNRegressor(1), LVQClassifier("lvq1")])
def test_feature_name_warnings_match_sklearn(estimator):
    def collect_warnings(model, X_train, X_test):
        model.fit(X_train, [0, 0, 1, 1])
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.predict(X_test)
        class_name = type(model).__name__
        return [(warning.category, str(warning.message).replace(class_name, "")) for warning in caught]

    layouts = [X_TRAIN, X_TRAIN.to_numpy(), pd.DataFrame(X_TRAIN.to_numpy())]
    for X_train in layouts:
        for X_test in layouts:
            expected = collect_warnings(KNeighborsClassifier(1), X_train, X_test)
            assert collect_warnings(estimator, X_train, X_test) == expected
