"""Time each estimator method and data frame library against a scikit-learn pipeline on the same input.

Usage: python -m benchmarks.methods
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    measure_best_time,
    print_header,
    print_row,
)
from benchmarks.shapes import SHAPE_CASES
from voisin import KNNClassifier, KNNRegressor, LVQClassifier, load

FRAME_CONVERTERS = {"pandas": pd.DataFrame, "Polars": pl.from_pandas, "Arrow": pa.Table.from_pandas}


def build_pipeline(X, estimator):
    """Return a pipeline that scales and encodes the columns of `X` like Voisin, then applies `estimator`."""
    numeric_transformer = make_pipeline(SimpleImputer(), StandardScaler())
    if isinstance(X, np.ndarray):
        return make_pipeline(numeric_transformer if np.isnan(X).any() else StandardScaler(), estimator)
    numeric_columns = list(X.select_dtypes("number"))
    nominal_columns = [name for name in X if name not in numeric_columns]
    transformers = [
        ("numeric", numeric_transformer, numeric_columns),
        ("nominal", OneHotEncoder(handle_unknown="ignore", sparse_output=False), nominal_columns),
    ]
    one_hot_weight = 0.5 if estimator.metric == "manhattan" else 0.5**0.5
    preprocessor = ColumnTransformer(transformers, transformer_weights={"nominal": one_hot_weight})
    return make_pipeline(preprocessor, estimator)


def compare_calls(table_name, title, run_voisin, run_baseline):
    """Print the times of both functions, and their agreement if `run_voisin` returns an array."""
    run_voisin()
    voisin_seconds, voisin_result = measure_best_time(run_voisin, time_budget=0.5, max_repeats=200)
    baseline_seconds, baseline_result = measure_best_time(run_baseline, time_budget=0.5, max_repeats=200)
    agreement_cell = ""
    if isinstance(voisin_result, np.ndarray):
        agreement_cell = f"{np.mean(np.isclose(voisin_result, baseline_result)):.1%}"
    print_row(
        title,
        table_name,
        format_duration(voisin_seconds),
        format_duration(baseline_seconds),
        format_ratio(baseline_seconds / voisin_seconds),
        agreement_cell,
    )


def compare_methods(table_name, model_path):
    X_train, y_train, X_test = SHAPE_CASES[table_name].create_task()
    model = KNNClassifier()
    peer_estimator = KNeighborsClassifier(metric="manhattan", n_jobs=-1)
    pipeline = build_pipeline(X_train, peer_estimator)
    joblib_path = f"{model_path}.joblib"
    compare_method = partial(compare_calls, table_name)

    def find_peer_neighbors():
        return peer_estimator.kneighbors(pipeline[:-1].transform(X_test))[1]

    def predict_one_row():
        return model.predict(X_test[:1])

    compare_method("`fit`", lambda: model.fit(X_train, y_train), lambda: pipeline.fit(X_train, y_train))
    compare_method("`predict`", lambda: model.predict(X_test), lambda: pipeline.predict(X_test))
    compare_method(
        "`predict_proba`", lambda: model.predict_proba(X_test), lambda: pipeline.predict_proba(X_test)
    )
    compare_method("`kneighbors`", lambda: model.kneighbors(X_test)[1], find_peer_neighbors)
    compare_method("`explain`, against `kneighbors`", lambda: model.explain(X_test), find_peer_neighbors)
    compare_method(
        "`explain`, against our `predict`", lambda: model.explain(X_test), lambda: model.predict(X_test)
    )
    compare_method(
        "`save`, against joblib", lambda: model.save(model_path), lambda: joblib.dump(pipeline, joblib_path)
    )
    compare_method("`load`, against joblib", lambda: load(model_path), lambda: joblib.load(joblib_path))

    peer_estimator.n_jobs = 1
    compare_method("`predict`, one row", predict_one_row, lambda: pipeline.predict(X_test[:1]))
    if isinstance(X_train, np.ndarray):
        encoded_row = pipeline[:-1].transform(X_test[:1])
        compare_method(
            "The same, against the bare estimator",
            predict_one_row,
            lambda: peer_estimator.predict(encoded_row),
        )
    peer_estimator.n_jobs = -1

    lvq_model = LVQClassifier(epochs=2).fit(X_train, y_train)
    # Returning `size` leaves the agreement empty, since LVQ and k-NN are not expected to agree.
    compare_method(
        "LVQ `predict`, against k-NN",
        lambda: lvq_model.predict(X_test).size,
        lambda: pipeline.predict(X_test),
    )
    regression_pipeline = build_pipeline(X_train, KNeighborsRegressor(metric="manhattan", n_jobs=-1))
    regression_target = y_train + 0.5
    compare_method(
        "`KNNRegressor`",
        partial(_fit_and_predict, KNNRegressor(), X_train, regression_target, X_test),
        partial(_fit_and_predict, regression_pipeline, X_train, regression_target, X_test),
    )


def compare_frame_libraries(table_name):
    X_train, y_train, X_test = SHAPE_CASES[table_name].create_task()
    pipeline = build_pipeline(X_train, KNeighborsClassifier(metric="manhattan", n_jobs=-1))
    for library, convert_frame in FRAME_CONVERTERS.items():
        inputs = (convert_frame(X_train), y_train, convert_frame(X_test))
        compare_calls(
            table_name,
            f"Fit and predict, {library}",
            partial(_fit_and_predict, KNNClassifier(), *inputs),
            partial(_fit_and_predict, pipeline, *inputs),
        )


def _fit_and_predict(estimator, X_train, y_train, X_test):
    return estimator.fit(X_train, y_train).predict(X_test)


def main():
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    print_header("Method", "Table", "Voisin", "Baseline", "Ratio", "Same")
    with tempfile.TemporaryDirectory() as directory:
        for table_name in ("2,000 rows", "mixed"):
            compare_methods(table_name, Path(directory, "model.voisin"))
    for table_name in ("100 rows", "mixed"):
        compare_frame_libraries(table_name)


if __name__ == "__main__":
    main()
