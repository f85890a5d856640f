import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.assertions import assert_diagnostic, raises_input_error
from voisin import KNNClassifier, LVQClassifier, inspect, load, read_table

LEVELS = ["low", "mid", "unused", "high"]
GRADES = ["low", "high", "mid", None, "high", "low"] * 2
LABELS = list("abaabb") * 2
X_CODES = pd.DataFrame({"grade": [np.nan if grade is None else LEVELS.index(grade) for grade in GRADES]})
X_CATEGORICAL = pd.DataFrame({"grade": pd.Categorical(GRADES, LEVELS, ordered=True)})
X_STRINGS = pd.DataFrame({"grade": GRADES})


@pytest.fixture
def csv_path(tmp_path):
    path = tmp_path / "t.csv"
    X_STRINGS.assign(y=LABELS).to_csv(path, index=False)
    return path


def test_ordinal_level_is_encoded_as_index_for_all_input_types(csv_path, tmp_path):
    parquet_path = tmp_path / "t.parquet"
    model_path = tmp_path / "m"
    expected = KNNClassifier(12).fit(X_CODES, LABELS).kneighbors(X_CODES)[0]
    X_CATEGORICAL.assign(y=LABELS).to_parquet(parquet_path)
    table = read_table(csv_path, ordinal={"grade": LEVELS})
    for model in (
        KNNClassifier(12).fit(X_CATEGORICAL, LABELS),
        KNNClassifier(12).fit(pl.DataFrame({"grade": pl.Series(GRADES, dtype=pl.Enum(LEVELS))}), LABELS),
        KNNClassifier(12, ordinal={"grade": LEVELS}).fit(X_STRINGS, LABELS),
        KNNClassifier(12).fit(table.X, table.y),
        KNNClassifier(12).fit(read_table(parquet_path)),
    ):
        model.save(model_path)
        for X in (X_STRINGS, X_CATEGORICAL):
            assert_allclose(load(model_path).kneighbors(X)[0], expected)
        assert load(model_path).get_params() == model.get_params()


def test_pandas_cut_bins_are_ordinal():
    X = pd.DataFrame({"age": pd.cut([5, 15, 105], [0, 10, 20, 110])})
    distances, _ = KNNClassifier(3, scale=False).fit(X, [0, 1, 1]).kneighbors(X[:1])
    assert distances.tolist() == [[0, 1, 2]]


def test_nominal_parameter_overrides_ordered_dtype():
    model = KNNClassifier(12, nominal=["grade"]).fit(X_CATEGORICAL, LABELS)
    distances, _ = model.kneighbors(X_CATEGORICAL)
    assert set(distances.ravel()) == {0, 1}


def test_explanations_prototypes_and_summaries_use_level_names(run_command, csv_path, tmp_path):
    explanation = KNNClassifier(1).fit(X_CATEGORICAL, LABELS).explain(X_STRINGS[1:3])
    assert set(explanation["grade"]) == {"high", "mid"}
    assert set(LVQClassifier().fit(X_CATEGORICAL, LABELS).prototypes_[:, 0]) <= set(LEVELS)

    model_path = tmp_path / "m"
    ordinal_option = ["--ordinal", "grade=low, mid,unused,high"]
    run_command("fit", "glvq", "--training", csv_path, *ordinal_option, "--model", model_path)
    assert {prototype["grade"] for prototype in inspect(model_path)["prototypes"]} <= set(LEVELS)
    assert "high" in run_command("explain", "--model", model_path, "--sample", csv_path, "--row", 2).stdout
    assert load(model_path).ordinal == {"grade": LEVELS}

    column_summary = inspect(csv_path, ordinal={"grade": LEVELS})["columns"][0]
    assert column_summary["kind"] == "ordinal"
    assert column_summary["levels"] == LEVELS
    assert column_summary["counts"] == [4, 2, 0, 4]
    assert column_summary["missing"] == 2


def test_unknown_ordinal_level_is_rejected_with_location(run_command, csv_path):
    result = run_command(
        "knn", "--training", csv_path, "--sample", csv_path, "--ordinal", "grade=low,high", exit_code=2
    )
    assert_diagnostic(result.error, "unknown_ordinal_level", line=4, column="grade", value="mid")
    model = KNNClassifier(1).fit(X_CATEGORICAL, LABELS)
    with raises_input_error("unknown_ordinal_level", row=1, column="grade", value="top"):
        model.predict(pd.DataFrame({"grade": ["Low", "top"]}))


@pytest.mark.parametrize(
    ("ordinal", "code"),
    [
        (["grade"], "invalid_ordinal_mapping"),
        ({"grade": "low,high"}, "invalid_ordinal_mapping"),
        ({"grade": ["low", "low"]}, "invalid_ordinal_levels"),
        ({"rank": LEVELS}, "unknown_column"),
    ],
)
def test_fit_rejects_invalid_ordinal_parameter(ordinal, code):
    with raises_input_error(code) as exception_info:
        KNNClassifier(1, ordinal=ordinal).fit(X_STRINGS, LABELS)
    assert "`ordinal`" in str(exception_info.value)
