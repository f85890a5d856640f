"""Imputed values have the type, the precision and the format of their training column."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn import impute
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from tests.assertions import assert_diagnostic, assert_notice
from voisin import KNNImputer, inspect, read_table


def impute_single_row(values):
    """Impute one row from the first two of three training rows, which hold `values`."""
    X_train = pd.DataFrame({"x": [0.0, 0.0, 9.0], "value": values})
    X_test = X_train.iloc[:1].assign(value=X_train.value.iloc[:0].reindex([0]))
    imputed = KNNImputer(2).fit(X_train).transform(X_test)
    assert imputed.dtypes.equals(X_train.dtypes)
    return imputed.value[0]


def make_times(*times):
    return pd.to_datetime([f"2024-05-01 {time}" for time in times], format="ISO8601")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (make_times("09:58", "10:00", "15:00"), pd.Timestamp("2024-05-01 09:59")),
        (make_times("09:00:00.100", "09:00:00.304", "09:00:00.4"), pd.Timestamp("2024-05-01 09:00:00.202")),
        (
            make_times("09:00:00.000000001", "09:00:00.000000005", "10:00"),
            pd.Timestamp("2024-05-01 09:00:00.000000003"),
        ),
        (make_times("09:00", "11:00", "12:00").tz_localize("Asia/Tokyo"), pd.Timestamp("2024-05-01 01:00Z")),
        (pd.array([2**64 - 1, 2**64 - 5, 2**64 - 9], "UInt64"), 2**64 - 3),
        (pd.array([2**64 - 1, 2**64 - 1, 0], "UInt64"), 2**64 - 1),
        (pd.array([-(2**63), 4 - 2**63, 2**63 - 1], "Int64"), 2 - 2**63),
        (pd.array([2, 4, 4], "Int8"), 4),
        (pd.PeriodIndex(["2024-01", "2024-05", "2024-09"], freq="M"), pd.Period("2024-03")),
        (pd.arrays.SparseArray([1.0, 2.0, np.nan]), 1.5),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_imputed_value_is_mean_at_training_precision(values, expected):
    assert impute_single_row(values) == expected


@pytest.mark.parametrize("last_value", ["FR", None])
def test_transform_imputes_only_null_values_of_frame(last_value):
    imputer = KNNImputer(1).fit(pd.DataFrame({"x": [1.0, 2.0], "country": ["FR", "FR"]}))
    frame = pd.DataFrame({"x": 1.0, "country": ["NA", "?", "", last_value]})
    assert imputer.transform(frame).country.tolist() == ["NA", "?", "", "FR"]
    assert KNNImputer(1).fit_transform(frame).country.tolist()[:3] == ["NA", "?", ""]


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pl.from_pandas, pd.DataFrame])
def test_set_output_converts_any_frame_type(convert, library):
    frame = pd.DataFrame({"x": [1.0, np.nan, 3.0], "kind": ["a", "a", None]})
    imputed = KNNImputer(2).set_output(transform=library).fit_transform(convert(frame))
    assert type(imputed).__module__.startswith(library)
    assert list(imputed["x"]) == [1, 2, 3]
    assert list(imputed["kind"]) == ["a"] * 3


def test_transform_preserves_arrow_index_and_string_views():
    frame = pd.DataFrame({"x": [1.0, np.nan, 3.0]}, pd.Index([*"pqr"], name="key"))
    imputer = KNNImputer(2, add_indicator=True)
    expected = frame.fillna(2).assign(missingindicator_x=[0.0, 1.0, 0.0])
    assert_frame_equal(imputer.fit_transform(pa.Table.from_pandas(frame)).to_pandas(), expected)
    assert_frame_equal(
        imputer.set_output(transform="pandas").fit_transform(pa.Table.from_pandas(frame)), expected
    )
    string_view_table = pa.table({"x": [1.0, 2.0], "kind": pa.array(["a", None], pa.string_view())})
    assert KNNImputer().fit_transform(string_view_table)["kind"].chunk(0) == pa.array(
        ["a", "a"], pa.string_view()
    )


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pd.DataFrame.to_numpy, pl.from_pandas, pa.Table.from_pandas]
)
@pytest.mark.parametrize("keep_empty_features", [False, True])
@pytest.mark.parametrize("add_indicator", [False, True])
def test_indicators_and_empty_features_match_sklearn(convert, keep_empty_features, add_indicator):
    frame = pd.DataFrame({"a": [1.0, 2, 4, 8], "empty": np.nan, "b": [1.0, np.nan, 3, 9]})
    options = {"n_neighbors": 2, "keep_empty_features": keep_empty_features, "add_indicator": add_indicator}
    imputer = KNNImputer(**options)
    sklearn_imputer = impute.KNNImputer(**options)
    imputed = imputer.fit_transform(convert(frame))
    assert_allclose(
        imputed.to_pandas() if isinstance(imputed, pa.Table) else imputed,
        sklearn_imputer.fit_transform(frame),
    )
    expected_names = ["a", "empty", "b"] if keep_empty_features else ["a", "b"]
    expected_names += ["missingindicator_empty", "missingindicator_b"] if add_indicator else []
    assert imputer.get_feature_names_out(frame.columns).tolist() == expected_names


def test_pipeline_drops_empty_column_before_next_step():
    frame = pd.DataFrame({"a": [1.0, 2, 4, 8], "empty": None})
    assert make_pipeline(KNNImputer(), Ridge(1e-9)).fit(frame, frame.a).score(frame, frame.a) > 0.99


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0", "1", "1", "0"], "1"),
        (["0.25", "0.75", "0.25", "0.75"], "0.25"),
        (["3", "5", "5", "2"], "4"),
        (["3.0", "5.0", "5.0", "2.0"], "4.0"),
        (["-$1.50", "-$2.50", "-$3.50", "$2.25"], "-$2.50"),
        (["1 200", "1 300", "1 401", "7"], "1 300"),
        (["'a'", "'a'", "'b'", "'b'"], "'a'"),
        (["'1.5'", "'2.5'", "'3.5'", "'9'"], "'2.5'"),
        (["13.01.2024", "15.01.2024", "18.01.2024", "01.03.2024"], "15.01.2024"),
        (["1/13/24 9:58", "1/13/24 9:59", "1/13/24 10:00", "2/1/24 0:00"], "1/13/24 9:59"),
        (["Jan 3, 2024", "Jan 5, 2024", "Jan 7, 2024", "Mar 1, 2024"], "Jan 5, 2024"),
        (["2024-01-01T10:00:00.100Z", "2024-01-01T10:00:00.200Z"] * 2, "2024-01-01T10:00:00.133Z"),
    ],
)
def test_impute_command_uses_training_column_format(run_command, tmp_path, values, expected):
    data_lines = "".join(f"{x}\t{value}\tk\n" for x, value in zip([0, 0, 0, 9], values, strict=True))
    (tmp_path / "t.tsv").write_text("x\tvalue\ty\n" + data_lines)
    options = ["--training", tmp_path / "t.tsv", "--target", "y", "--k", 3]
    result = run_command("impute", *options, "--sample", "-", input="x\tvalue\ty\n0\t\tk\n")
    assert result.stdout.splitlines()[1] == f"0\t{expected}\tk"


ORANGE_CONTENT = """name\tx\tcode\tsize\tanswer\tw\ty
s\tc\td\tc\td\tc\tno\\ way yes
meta\t\t\t\tignore\tweight\tclass
r1\t0\t1\t1.5\tp\t3\tno\\ way
r2\t0\t2\t5.5\tq\t1\tyes
r3\t0\t2\t900\t*\t0\tyes
r4\t0\t?\t?\tp\t1\tno\\ way
r5\t0\t1\t2.5\tp\t2\tyes
"""
ARFF_CONTENT = """@relation r
@attribute note string
@attribute code {1,2}
@attribute size numeric
@attribute day date "ddMMyyyy"
@attribute y {a,b}
@data
'p q',1,1.5,13012024,a,{3}
r,2,5.5,17012024,b,{1}
s,2,900,01012020,b,{0}
t,?,?,?,a,{1}
u,1,2.5,15012024,b,{2}
"""


@pytest.mark.parametrize("output", ["-", "imputed.tab"])
@pytest.mark.parametrize("content", [ORANGE_CONTENT, ARFF_CONTENT], ids=["orange", "arff"])
def test_orange_output_preserves_kinds_roles_and_weights(run_command, tmp_path, monkeypatch, content, output):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input").write_text(content)
    result = run_command("impute", "--training", "input", "--output", output)
    if output == "-":
        (tmp_path / "imputed.tab").write_text(result.stdout)
    input_table = read_table("input")
    output_table = read_table("imputed.tab")
    assert output_table.schema.columns == input_table.schema.columns
    assert output_table.labels == input_table.labels
    assert output_table.weights.tolist() == [3, 1, 0, 1, 2]
    assert output_table.X.slice(0, 3).to_pylist() == input_table.X.slice(0, 3).to_pylist()
    assert output_table.X.select(["code", "size"]).to_pylist()[3] == {"code": "1", "size": 2.5}


def test_plain_output_notice_lists_options_that_restore_roles(run_command, tmp_path):
    (tmp_path / "t.tab").write_text(ORANGE_CONTENT)
    result = run_command("impute", "--training", tmp_path / "t.tab", "--output", tmp_path / "o.csv")
    assert "--ignore name,answer,w --nominal 'code'" in result.stderr
    notice = assert_notice(result.notices, "declarations_lost")
    assert_diagnostic(notice.fields["weight_note"], "row_weights_lost", names=["w"])
    assert pd.read_csv(tmp_path / "o.csv").y.tolist() == ["no way", "yes", "yes", "no way", "yes"]
    columns = inspect(tmp_path / "o.csv", target="y", ignore="name,answer,w", nominal="code")["columns"]
    assert [column["name"] for column in columns if column["role"] == "feature"] == ["x", "code", "size"]


def test_imputer_uses_row_weights_of_table(tmp_path):
    (tmp_path / "t.tab").write_text(ORANGE_CONTENT)
    assert KNNImputer().fit_transform(read_table(tmp_path / "t.tab"))["size"][3].as_py() == 2.5
