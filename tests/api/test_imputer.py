"""Imputation of missing values by `KNNImputer` and the `impute` command."""

from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tests import reference
from tests.assertions import assert_notice, raises_input_error
from voisin import KNNImputer, Notice, read_table


def generate_incomplete_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=row_count), "b": rng.integers(0, 4, row_count) * 1.0})
    frame["c"] = rng.choice(list("xyz"), row_count)
    frame["d"] = (frame["a"] + frame["b"]).round(1)
    return frame.mask(rng.random(frame.shape) < 0.25)


def compute_reference_imputation(X_train, X_test, metric, k):
    terms = reference.compute_column_terms(X_train, X_test)
    imputed = X_test.copy()
    for row_index, column_index in zip(*np.nonzero(X_test.isna().to_numpy()), strict=True):
        donor_mask = X_train.iloc[:, column_index].notna().to_numpy()
        donor_values = X_train.iloc[:, column_index].dropna()
        row_terms = np.array(
            [terms[name][row_index, donor_mask] * pd.notna(X_test[name][row_index]) for name in X_test]
        )
        distances = {
            "manhattan": row_terms.sum(0),
            "euclidean": (row_terms**2).sum(0) ** 0.5,
            "chebyshev": row_terms.max(0),
        }[metric]
        votes = reference.compute_votes(distances, k)
        if donor_values.dtype.kind == "f":
            value = votes @ donor_values / k
        else:
            value = reference.select_winning_class(distances, votes, list(donor_values))[0]
        imputed.iloc[row_index, column_index] = value
    return imputed


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "chebyshev"])
@pytest.mark.parametrize("row_count", [40, 1500])
def test_transform_matches_reference_for_any_row_and_column_order(metric, row_count):
    X_train = generate_incomplete_frame(row_count, 0)
    X_test = generate_incomplete_frame(150, 1)
    expected = compute_reference_imputation(X_train, X_test, metric, 4)
    for X_ordered in (X_train, X_train.iloc[::-1, ::-1]):
        imputed = KNNImputer(4, metric=metric).fit(X_ordered).transform(X_test[X_ordered.columns])
        assert_frame_equal(imputed, expected[X_ordered.columns])


def generate_wide_incomplete_frame(row_count, seed):
    """Generate 10 columns with duplicate rows, an empty row, and values that are missing in several ways."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(0, 3, (row_count, 7)) * 0.1).add_prefix("x")
    frame = frame.assign(a=rng.normal(size=row_count), b=rng.choice(list("xy"), row_count), c="z")
    frame = frame.iloc[rng.integers(row_count, size=row_count)].reset_index(drop=True)
    missing_mask = rng.random(frame.shape) < [0.8, 0.4, 0, *[0.1] * 7]
    # The nearest rows of a query that lacks x2 lack it too.
    missing_mask[:, 2] = frame["a"] > 0.3
    missing_mask[0] = True
    return frame.mask(missing_mask)


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "chebyshev"])
@pytest.mark.parametrize("row_count", [25, 1500])
def test_transform_matches_reference_on_wide_table(metric, row_count):
    X_train = generate_wide_incomplete_frame(row_count, 0)
    X_test = generate_wide_incomplete_frame(40, 1)
    expected = compute_reference_imputation(X_train, X_test, metric, 2)
    assert_frame_equal(KNNImputer(2, metric=metric).fit(X_train).transform(X_test), expected, rtol=1e-12)


def test_transform_returns_input_frame_type():
    frame = generate_incomplete_frame(60, 0)
    expected = KNNImputer().fit_transform(frame)
    assert frame.isna().any().all()
    assert expected.notna().all().all()
    arrow_table = pa.Table.from_pandas(frame)
    assert KNNImputer().fit_transform(arrow_table).to_pydict() == expected.to_dict("list")
    polars_result = KNNImputer().fit_transform(pl.from_arrow(arrow_table))
    assert polars_result.to_dict(as_series=False) == expected.to_dict("list")
    numeric_frame = frame[["a", "b", "d"]]
    assert_allclose(
        KNNImputer().fit_transform(numeric_frame.to_numpy()), KNNImputer().fit_transform(numeric_frame)
    )


def test_transform_preserves_pandas_dtypes():
    frame = pd.DataFrame(
        {
            "x": np.float32([1, 2, 1.5, 9]),
            "count": pd.array([1, 2, None, 7], "Int64"),
            "size": pd.Categorical(["s", "l", None, "l"], ["s", "m", "l"], ordered=True),
            "code": pd.Categorical([7, 7, None, 8]),
            "flag": pd.array([True, True, None, False], "boolean"),
            "wait": pd.to_timedelta([1, 3, None, 9], unit="s"),
            "day": pd.to_datetime(["2020-01-01", "2020-01-05", None, "2021-01-01"]),
        },
        index=list("pqrs"),
    )
    imputed = KNNImputer(2).fit_transform(frame)
    assert imputed.loc["r"].tolist() == [
        1.5,
        2,
        "m",
        7,
        True,
        pd.Timedelta(seconds=2),
        pd.Timestamp("2020-01-03"),
    ]
    assert_frame_equal(imputed.drop(index="r"), frame.drop(index="r"))


def test_imputer_drops_empty_column_and_rejects_cosine_metric():
    with pytest.warns(Notice) as caught:
        imputed = KNNImputer().fit_transform([[1.0, np.nan], [np.nan, np.nan], [3.0, np.nan]])
    assert_notice([warning.message for warning in caught], "empty_feature", column_names=["2"])
    assert_allclose(imputed, [[1], [2], [3]])
    with raises_input_error("cosine_with_imputation"):
        KNNImputer(metric="cosine").fit([[1.0]])


FORMATTED_CSV = """x;price;share;colour;class
1,00;1.200,50 €;10%;red;a
2,0;1.300,00 €;15%;red;b
01,5;?;;NA;
9;5,25 €;90%;blue;a
10;6,25 €;80%;blue;b
"""


def test_impute_command_preserves_present_values_and_number_format(run_command, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(FORMATTED_CSV, encoding="utf-8")
    expected = FORMATTED_CSV.replace("?;;NA", "1.250,25 €;13%;red").replace(";", "\t")
    for sample_options in ((), ("--sample", path)):
        result = run_command("impute", "--training", path, "--target", "class", "--k", 2, *sample_options)
        assert result.stdout == expected
        assert_notice(result.notices, "values_imputed", value_count=3, column_count=3)


def test_impute_command_ignores_target_values(run_command, tmp_path):
    frame = generate_incomplete_frame(80, 0).astype({"b": "Int64"})
    outputs = []
    for labels in (frame["a"] > 0, np.arange(80) % 2 == 0):
        frame.assign(label=np.where(labels, "yes", "no")).to_csv(tmp_path / "t.csv", index=False)
        run_command(
            "impute", "--training", tmp_path / "t.csv", "--target", "label", "--output", tmp_path / "o.csv"
        )
        outputs.append(pd.read_csv(tmp_path / "o.csv").drop(columns="label"))
    assert_frame_equal(*outputs)
    assert_frame_equal(outputs[0], KNNImputer().fit_transform(frame), check_dtype=False)


def test_transform_imputes_level_into_all_nan_column():
    imputer = KNNImputer().fit(pd.DataFrame({"a": [1.0, 3.0], "b": ["x", "x"]}))
    assert imputer.transform(pd.DataFrame({"a": [2], "b": [np.nan]})).to_numpy().tolist() == [[2, "x"]]


def test_impute_command_imputes_inferred_target_only_with_no_target(run_command, write_file):
    path = write_file("size,colour\n1,red\n1.5,red\n2,\n8,blue\n9,blue\n8.5,blue\n")
    result = run_command("impute", "--training", path, "--k", 1)
    assert "2\t\n" in result.stdout
    assert_notice(result.notices, "target_not_imputed", column_name="colour")
    assert "--no-target" in result.stderr
    assert "2\tred\n" in run_command("impute", "--training", path, "--k", 1, "--no-target").stdout


@pytest.mark.parametrize(
    ("values", "other_value", "expected"),
    [
        (["1", "2", "4", "4", "5", "5", "5,5", "6,5"], "16,95", "4,1250"),
        (["1,627", "2,000", "3,001"], "16.95", "2,209"),
        (["2.512", "3.000", "900"], "16,95", "2.137"),
        (["1,627.5", "2,000.25", "1,813.875"], "16.95", "1,813.875"),
        (["02:14", "04:16"], "1", "03:15"),
        (["02:14:01", "04:14:59"], "1", "03:14:30"),
        (["2021-03-12T10:00:00+02:00", "2021-03-12T12:00:00+02:00"], "1", "2021-03-12 09:00:00Z"),
    ],
)
def test_impute_command_output_parses_like_input(run_command, tmp_path, values, other_value, expected):
    input_path = tmp_path / "t.tsv"
    output_path = tmp_path / "imputed.tsv"
    input_path.write_text("a\tb\ty\n" + "".join(f"{other_value}\t{value}\tp\n" for value in [*values, ""]))
    run_command("impute", "--training", input_path, "--k", len(values), "--output", output_path)
    assert output_path.read_text().splitlines()[-1].split("\t")[1] == expected
    present_values = read_table(input_path).numbers[:-1, 1]
    output_values = read_table(output_path).numbers[:, 1]
    assert_allclose(output_values, [*present_values, present_values.mean()], atol=0.5, rtol=0)


def test_impute_command_reports_skipped_empty_row_and_lost_target_declaration(
    run_command, write_file, tmp_path
):
    path = write_file("y\ta\nd\tc\nclass\t\np\t1\n\t\nq\t\nq\t3\n", "t.tab")
    result = run_command("impute", "--training", path, "--output", tmp_path / "imputed.csv")
    assert_notice(result.notices, "blank_rows_omitted_from_output", line=5, row_count=1)
    assert_notice(result.notices, "declarations_lost")
    assert "--target y" in result.stderr


def test_transform_preserves_polars_dtypes_and_large_integers():
    frame = pl.DataFrame(
        {
            "a": [9.0, 1, 2, 3],
            "large": [2**53 + 1, 1, None, 3],
            "grade": pl.Series(["high", "low", None, "low"], dtype=pl.Enum(["low", "mid", "high"])),
            "price": pl.Series(
                [Decimal("9.00"), Decimal("1.00"), None, Decimal("1.50")], dtype=pl.Decimal(9, 2)
            ),
            "wait": [timedelta(9), timedelta(1), None, timedelta(3)],
        }
    )
    imputed = KNNImputer(2).fit_transform(frame)
    assert imputed.schema == frame.schema
    assert imputed.row(0) == frame.row(0)
    assert imputed.row(2) == (2, 2, "low", Decimal("1.25"), timedelta(2))


def test_imputed_row_is_independent_of_batch():
    X_train = pd.DataFrame({"a": [1.0, 2], "wait": pd.to_timedelta([1, 2], "D"), "ok": True, "zone": "EU"})
    imputer = KNNImputer(2).fit(X_train)
    for zones in (["NA"], ["NA", None]):
        imputed = imputer.transform(
            pd.DataFrame({"zone": zones}).assign(a=1.0, wait=None, ok=None)[[*X_train]]
        )
        assert imputed.iloc[0].tolist() == [1, timedelta(1.5), True, "NA"]


def test_transform_rejects_reordered_columns():
    frame = generate_incomplete_frame(20, 0)
    with raises_input_error("imputer_column_mismatch"):
        KNNImputer().set_output(transform="pandas").fit(frame).transform(frame.iloc[:, ::-1])
