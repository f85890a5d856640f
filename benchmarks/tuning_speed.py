"""Time `--k auto` against GridSearchCV, `--tune` against a random forest, and saving and threads in tuning.

Usage: python -m benchmarks.tuning_speed [auto | tune | save | threads]
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import suite, tables
from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    measure_best_time,
    print_header,
    print_row,
)
from benchmarks.peer_encoding import PeerEncoder
from voisin import KNNClassifier


def load_suite_task(name):
    X, y = suite.load_dataset(name)
    return tables.ClassificationTask(X, y, X[:1])


def load_truncated_task(name, training_size):
    task = tables.load_task(name)
    return task._replace(X_train=task.X_train[:training_size], y_train=task.y_train[:training_size])


def measure_auto_k(name, task):
    X_encoded, _ = PeerEncoder(task, "manhattan").encode()
    parameter_grid = {"n_neighbors": range(1, 51)}
    grid_search = GridSearchCV(KNeighborsClassifier(metric="manhattan"), parameter_grid, n_jobs=-1)
    peer_seconds, _ = measure_best_time(lambda: grid_search.fit(X_encoded, task.y_train), max_repeats=3)
    voisin_seconds, model = measure_best_time(lambda: KNNClassifier("auto").fit(task.X_train, task.y_train))
    print_row(
        name,
        f"{len(task.y_train):,}",
        format_duration(voisin_seconds),
        format_duration(peer_seconds),
        format_ratio(peer_seconds / voisin_seconds),
        f"{model.n_neighbors_} ({model.model_.tuning['leave_one_out']:.1%})",
        f"{grid_search.best_params_['n_neighbors']} ({grid_search.best_score_:.1%})",
    )


def encode_ordinal(task):
    """Return training and test features with ordinal codes, which a forest fits faster than one-hot."""
    frame = pd.concat([pd.DataFrame(task.X_train), pd.DataFrame(task.X_test)], ignore_index=True)
    nominal_columns = frame.columns.difference(frame.select_dtypes("number").columns)
    codes_by_column = {column: pd.factorize(frame[column])[0] for column in nominal_columns}
    X_encoded = frame.assign(**codes_by_column).to_numpy(np.float32)
    return np.split(X_encoded, [len(task.y_train)])


def measure_tuning(name, task):
    X_train_encoded, X_test_encoded = encode_ordinal(task)
    forest_seconds, forest = measure_best_time(
        lambda: RandomForestClassifier(random_state=0, n_jobs=-1).fit(X_train_encoded, task.y_train)
    )
    voisin_seconds, model = measure_best_time(
        lambda: KNNClassifier(tune=True).fit(task.X_train, task.y_train)
    )
    agreement = np.mean(model.predict(task.X_test) == forest.predict(X_test_encoded))
    print_row(
        name,
        f"{len(task.y_train):,}",
        format_duration(voisin_seconds),
        format_duration(forest_seconds),
        format_ratio(forest_seconds / voisin_seconds),
        f"{agreement:.1%}",
    )


def measure_saving(row_count, column_count):
    """Time `fit` and the first `save`, which calibrates the prediction sets."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    y = X[:, :5].sum(axis=1) > rng.normal(size=row_count)
    fit_seconds, model = measure_best_time(lambda: KNNClassifier(tune=True).fit(X, y), max_repeats=2)
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        model.save(Path(directory) / "model.voisin")
        save_seconds = time.perf_counter() - start
    durations = map(format_duration, (fit_seconds, save_seconds))
    print_row(f"{row_count:,} × {column_count:,}", *durations, format_ratio(1 + save_seconds / fit_seconds))


def measure_threads(name, task):
    """Time `fit` on one thread and on two. They alternate, so that other load affects both alike."""

    def time_fit(jobs):
        start = time.perf_counter()
        KNNClassifier(tune=True, n_jobs=jobs).fit(task.X_train, task.y_train)
        return time.perf_counter() - start

    durations = np.min([[time_fit(1), time_fit(2)] for _ in range(3)], axis=0)
    ratio = f"{durations[0] / durations[1]:.2f}×"
    print_row(name, f"{len(task.y_train):,}", *map(format_duration, durations), ratio)


def main(sections):
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    # Compile the kernels before timing.
    KNNClassifier(tune=True).fit(*tables.generate_gaussian_mixture(1000, 4))
    if "auto" in sections:
        # Start scikit-learn's worker processes before timing.
        GridSearchCV(KNeighborsClassifier(1), {"p": [1, 2]}, n_jobs=-1).fit(np.eye(10), np.arange(10) % 2)
        print_header("Table", "Rows", "`--k auto`", "GridSearchCV", "Ratio", "Our k", "Its k")
        for name in ("diabetes", "credit-g"):
            measure_auto_k(name, load_suite_task(name))
        for name in ("letter", "adult"):
            measure_auto_k(name, load_truncated_task(name, training_size=5000))
        print()
    if "tune" in sections:
        print_header("Table", "Rows", "`--tune`", "Forest", "Ratio", "Same answers")
        for name in ("adult", "bank-full", "letter", "shuttle", "dna"):
            measure_tuning(name, tables.load_task(name))
        print()
    if "save" in sections:
        print_header("Rows × columns", "`fit`", "`save`", "Both, over `fit`")
        for shape in ((400, 190), (100, 190), (150, 5), (3000, 20)):
            measure_saving(*shape)
        print()
    if "threads" in sections:
        print_header("Table", "Rows", "One thread", "Two threads", "Ratio")
        measure_threads("credit-g", load_suite_task("credit-g"))
        for name, training_size in (("dna", 2000), ("letter", 2000), ("adult", 20_000), ("shuttle", 20_000)):
            measure_threads(name, load_truncated_task(name, training_size))


if __name__ == "__main__":
    main(sys.argv[1:] or ["auto", "tune", "save", "threads"])
