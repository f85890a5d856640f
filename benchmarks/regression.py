"""Measure tuned regression on standard splits, its prediction speed, and its stability.

Usage: python -m benchmarks.regression [splits | california | stability]
"""

import gzip
import json
import sys
import warnings
from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd

from benchmarks import accuracy_tables, real_tables
from benchmarks.boosters import CatBoostAdapter
from benchmarks.harness import (
    describe_hardware,
    get_data_directory,
    measure_best_time,
    print_header,
    print_row,
)
from voisin import KNNRegressor

# The RMSE of Gal and Ghahramani's dropout network (2016), as the better of their two published runs.
PUBLISHED_RMSE = {
    "boston": 2.83,
    "concrete": 4.82,
    "energy": 0.54,
    "kin8nm": 0.08,
    "power": 4.00,
    "protein": 4.27,
    "wine": 0.61,
    "yacht": 0.67,
}
DELETION_COUNT = 10


def compare_standard_splits():
    with gzip.open(get_data_directory() / "regression/test-rows.json.gz") as file:
        test_indices_by_name = json.load(file)
    print_header("Table", "Published", "`--tune`", "Ratio")
    ratios = []
    for name, published_rmse in PUBLISHED_RMSE.items():
        X, y = accuracy_tables.load_regression_file(name)
        rmse_values = []
        for test_indices in test_indices_by_name[name]:
            is_test = np.isin(np.arange(len(X)), test_indices)
            model = KNNRegressor(tune=True).fit(X[~is_test], y[~is_test])
            rmse_values.append(np.sqrt(np.mean((model.predict(X[is_test]) - y[is_test]) ** 2)))
        ratios.append(np.mean(rmse_values) / published_rmse)
        print_row(name, published_rmse, f"{np.mean(rmse_values):.3g}", f"{ratios[-1]:.2f}")
    print_row("**Geometric mean**", "", "", f"**{geometric_mean(ratios):.2f}**")
    print()


def compare_california():
    """Train on three quarters of the table, and score and time the prediction of the rest."""
    row_count = len(accuracy_tables.load_dataset("california")[1])
    [split] = accuracy_tables.create_splits("california", row_count * 3 // 4)
    print_header("California", "R²", "Rows predicted per second")
    for name, model in (("CatBoost", CatBoostAdapter(True)), ("`--tune`", KNNRegressor(tune=True))):
        model.fit(split.X_train, split.y_train)
        seconds, predictions = measure_best_time(partial(model.predict, split.X_test))
        r_squared = 1 - np.mean((predictions - split.y_test) ** 2) / split.y_test.var()
        print_row(name, f"{100 * r_squared:.1f}", f"{len(predictions) / seconds:,.0f}")
    print()


def measure_stability():
    """Tune on Ames without one random sale at a time, and compare the prices predicted for other houses."""
    X, y = real_tables.load_dataset("ames")
    shuffled_indices = np.random.default_rng(0).permutation(len(X))
    test_indices, train_indices = np.split(shuffled_indices, [len(X) // 8])
    deleted_positions = np.random.default_rng(1).choice(len(train_indices), DELETION_COUNT, replace=False)

    def predict_prices(row_indices):
        model = KNNRegressor(tune=True).fit(X.iloc[np.sort(row_indices)], y[np.sort(row_indices)])
        return model.predict(X.iloc[test_indices])

    baseline_prices = predict_prices(train_indices)
    changes = pd.DataFrame(
        100 * np.abs(predict_prices(np.delete(train_indices, position)) / baseline_prices - 1)
        for position in deleted_positions
    )
    medians = changes.median(axis=1)
    print(
        f"Deleting one of {len(train_indices):,} sales in Ames changes a prediction by a median of "
        f"{changes.stack().median():.2f}%. Over {DELETION_COUNT} deletions, the largest median is "
        f"{medians.max():.2f}% and the largest change {changes.stack().max():.1f}%.\n"
    )


SECTIONS = {
    "splits": compare_standard_splits,
    "california": compare_california,
    "stability": measure_stability,
}


def main(section_names):
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    for name in section_names:
        SECTIONS[name]()


if __name__ == "__main__":
    main(sys.argv[1:] or SECTIONS)
