"""`time` with `folds`: each period is predicted from the earlier ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

from voisin import KNNRegressor, compare, evaluate


@pytest.fixture
def sales():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=200), "day": rng.permutation(200) * 3 + 7})
    return frame.assign(price=frame["size"] + frame.day / 100 + rng.normal(size=200) / 4)


def test_predictions_match_time_series_split(sales):
    result = evaluate(KNNRegressor(), sales[["size"]], sales.price, time=sales.day, folds=4)
    sorted_sales = sales.sort_values("day")
    X = sorted_sales[["size"]]
    expected = []
    for train_indices, test_indices in TimeSeriesSplit(4).split(X):
        model = KNNRegressor().fit(X.iloc[train_indices], sorted_sales.price.iloc[train_indices])
        expected.append(pd.Series(model.predict(X.iloc[test_indices]), X.index[test_indices]))

    assert result.method == "time"
    assert [fold["rows"] for fold in result.folds] == [40] * 4
    assert_allclose(result.predictions, pd.concat(expected)[result.positions])
    comparison = compare(["knn"], sales[["size"]], sales.price, time=sales.day, folds=4)
    assert comparison["algorithms"][0]["rmse"] == result.rmse


def test_command_keeps_equal_times_and_groups_in_one_fold(run_command, sales, tmp_path):
    sales = sales.assign(day=sales.day // 50, shop=sales.day // 70)
    sales.to_csv(tmp_path / "t.csv", index=False)
    options = ["--target", "price", "--time", "day", "--group", "shop", "--folds", 3]
    output_options = ["--output", tmp_path / "o.csv", "--report", tmp_path / "r.html"]
    result = run_command("evaluate", "knn", "--training", tmp_path / "t.csv", *options, *output_options)
    assert "3 rolling folds" in result.stdout

    output = pd.read_csv(tmp_path / "o.csv")
    assert output.groupby("day").fold.nunique().max() == 1
    for _, test_rows in output.groupby("fold"):
        training_rows = sales[(sales.day < test_rows.day.min()) & ~sales.shop.isin(test_rows.shop)]
        model = KNNRegressor().fit(training_rows[["size"]], training_rows.price)
        assert_allclose(test_rows.prediction, model.predict(test_rows[["size"]]), rtol=1e-8)
