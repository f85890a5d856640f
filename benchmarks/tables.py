"""The datasets of the k-NN speed benchmarks: public ones from VOISIN_DATA, and Gaussian mixtures."""

import gzip
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import real_tables
from benchmarks.harness import get_data_directory

Features = np.ndarray | pd.DataFrame | sparse.csr_matrix


class ClassificationTask(NamedTuple):
    """Training data and queries. Raw features are an array if all are numeric, and otherwise a data frame."""

    X_train: Features
    y_train: np.ndarray
    X_test: Features

    def format_shape(self):
        return f"{len(self.y_train):,} × {self.X_train.shape[1]:,}, {len(self.X_test):,}"


# The size of each dataset's official training split, or 80% of its rows if it has none.
_TRAINING_SIZES = {
    "adult": 32_561,
    "bank-full": 36_168,
    "letter": 16_000,
    "shuttle": 43_500,
    "dna": 2_000,
    "ticdata": 5_822,
    "nursery": 10_368,
}
LARGE_DATASET_NAMES = [*_TRAINING_SIZES, "mixture-32", "mixture-128"]


def load_task(name):
    """Return the task for a name in `LARGE_DATASET_NAMES` or `real_tables.DATASET_NAMES`."""
    if name.startswith("mixture-"):
        X, y = generate_gaussian_mixture(52_000, int(name.removeprefix("mixture-")))
        return ClassificationTask(X[:50_000], y[:50_000], X[50_000:])
    if name in real_tables.DATASET_NAMES:
        X, targets = real_tables.load_dataset(name)
        # The search does not depend on the target, so a regression target is binarized at its median.
        if name in real_tables.REGRESSION_DATASETS:
            targets = targets > np.median(targets)
        shuffled_indices = np.random.default_rng(0).permutation(len(X))
        training_size = len(X) * 4 // 5
        X = X.iloc[shuffled_indices].reset_index(drop=True)
        y = pd.factorize(targets[shuffled_indices], sort=True)[0]
    else:
        frame = read_large_dataset(name)
        training_size = _TRAINING_SIZES[name]
        if name in ("bank-full", "nursery"):
            frame = frame.sample(frac=1, random_state=0, ignore_index=True)
        X = frame.iloc[:, :-1]
        y = pd.factorize(frame.iloc[:, -1].astype(str).str.rstrip("."), sort=True)[0]
    if all(dtype.kind in "if" for dtype in X.dtypes):
        X = np.ascontiguousarray(X, np.float64)
    return ClassificationTask(X[:training_size], y[:training_size], X[training_size:])


def read_large_dataset(name):
    """Return all rows of a dataset in VOISIN_DATA/large as a data frame, with the target last."""
    directory = get_data_directory() / "large"
    if name == "adult":
        frames = [
            pd.read_csv(directory / f"adult-{split_name}.csv.gz", header=None, skipinitialspace=True)
            for split_name in ("train", "test")
        ]
        return pd.concat(frames, ignore_index=True).rename(columns=lambda index: f"c{index + 1}")
    if name == "nursery":
        with gzip.open(directory / "nursery.arff.gz", "rt") as file:
            records = [line.strip().split(",") for line in file if "," in line and line[0] not in "@%"]
        return pd.DataFrame(records).rename(columns=lambda index: f"c{index + 1}")
    return pd.read_csv(directory / f"{name}.csv.gz")


def generate_gaussian_mixture(row_count, column_count, class_count=10, seed=0):
    """Return `X, y` with one unit-variance Gaussian per class. The class means are standard normal."""
    rng = np.random.default_rng(seed)
    y = rng.integers(class_count, size=row_count)
    class_means = rng.normal(size=(class_count, column_count))
    return class_means[y] + rng.normal(size=(row_count, column_count)), y
