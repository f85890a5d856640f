"""The accuracy suite: twelve small public datasets from Debian's `weka` and `r-cran-mlbench` packages.

Each loader returns a pandas data frame, whose nominal columns are categorical, and an array of labels.
"""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold

from benchmarks.harness import get_data_directory
from voisin.io.reading.training import read_training_table
from voisin.tables.options import ReadOptions

WEKA_DIRECTORY = Path("/usr/share/doc/weka/examples")
WEKA_DATASETS = [
    "breast-cancer",
    "credit-g",
    "diabetes",
    "glass",
    "ionosphere",
    "labor",
    "segment-challenge",
    "soybean",
    "vote",
]
MLBENCH_DATASETS = ["Vehicle", "Vowel", "Sonar"]
DATASET_NAMES = WEKA_DATASETS + MLBENCH_DATASETS


@cache
def load_dataset(name):
    if name in MLBENCH_DATASETS:
        return load_r_dataset("mlbench", name, "Class")
    return load_file(WEKA_DIRECTORY / f"{name}.arff")


def load_public_file(relative_path, **read_options):
    """Load the file at `relative_path` in the VOISIN_DATA directory."""
    return load_file(get_data_directory() / relative_path, **read_options)


def load_file(path, **read_options):
    """Load the usable rows of `path` with Voisin's reader."""
    if not path.exists():
        sys.exit(f"{path} is missing (see docs/benchmarks.md).")
    table = read_training_table(str(path), ReadOptions(**read_options)).select_usable_rows()
    columns = {column.name: table.numbers[:, index] for index, column in enumerate(table.schema.numeric)}
    for index, column in enumerate(table.schema.nominal):
        columns[column.name] = pd.Categorical.from_codes(table.codes[:, index], table.levels[index])
    X = pd.DataFrame({column.name: columns[column.name] for column in table.schema.features})
    return X, np.array(table.labels)[table.target]


def load_r_dataset(package, name, target):
    """Load the data frame `name` from an R package. Factors are nominal, even if their levels are numbers."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        script = (
            f"data({name}, package='{package}'); write.csv({name}, commandArgs(TRUE), row.names=FALSE);"
            f"writeLines(names(Filter(Negate(is.numeric), {name})))"
        )
        process = subprocess.run(["Rscript", "-e", script, path], capture_output=True, text=True, check=True)
        factor_columns = process.stdout.splitlines()
        frame = pd.read_csv(path, dtype=dict.fromkeys(factor_columns, "category"))
    frame = frame[frame[target].notna()].reset_index(drop=True)
    return frame.drop(columns=target), frame[target].to_numpy(str)


def encode_one_hot(X):
    """Encode `X` for numeric-only peers. Missing numbers stay NaN, and missing levels get an indicator."""
    return pd.get_dummies(X, dummy_na=True).to_numpy(np.float64)


def cross_validate_accuracy(estimator, X, y):
    """Return the mean accuracy over five stratified folds. `X` is a data frame or an array."""
    row_indexer = getattr(X, "iloc", X)
    accuracies = []
    for train_indices, test_indices in StratifiedKFold(5, shuffle=True, random_state=0).split(y, y):
        model = clone(estimator).fit(row_indexer[train_indices], y[train_indices])
        accuracies.append(np.mean(model.predict(row_indexer[test_indices]) == y[test_indices]))
    return np.mean(accuracies)
