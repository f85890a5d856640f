"""Compare LVQ with R's `class` package, sklvq and prosemble, and measure its accuracy on public datasets.

Usage: python -m benchmarks.lvq [SECTION ...] [--sklvq PYTHON] [--prosemble PYTHON]

Each option is the interpreter of an environment with that package. The defaults are the environment
variables SKLVQ_PYTHON and PROSEMBLE_PYTHON.
"""

import argparse
import json
import os
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import suite, tables
from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    get_data_directory,
    measure_best_time,
    print_header,
    print_row,
)
from voisin import KNNClassifier, LVQClassifier
from voisin.base.notices import Notice
from voisin.lvq.settings import ALGORITHMS

TRAINING_SIZES = {"satimage": 4435, "letter": 16000}
SEEDS = range(5)
EPOCH_COUNTS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200, 400)

# Arguments: the working directory and the number of training steps. Prints the best time of five runs, and
# writes the order in which `lvq1` samples the rows and the trained prototypes.
R_LVQ1_SCRIPT = """
library(class)
setwd(commandArgs(TRUE)[1])
step_count <- as.integer(commandArgs(TRUE)[2])
dataset <- as.matrix(read.csv("rows.csv", header = FALSE))
initial_indices <- scan("initial_indices.txt", quiet = TRUE) + 1
x <- dataset[, -1]
y <- factor(dataset[, 1])
initial_codebook <- list(x = x[initial_indices, ], cl = y[initial_indices])
set.seed(0)
write(sample(nrow(x), step_count, TRUE) - 1, "order.txt", 1)
time_training <- function(run_index) {
  set.seed(0)
  system.time(codebook <<- lvq1(x, y, initial_codebook, step_count))[["elapsed"]]
}
durations <- sapply(1:5, time_training)
writeBin(as.vector(t(codebook$x)), "prototypes.bin")
cat(min(durations))
"""


def load_standardized_split(name):
    """Return `X_train, y_train, X_test, y_test`, standardized with the statistics of the training rows."""
    frame = pd.read_csv(get_data_directory() / "large" / f"{name}.csv.gz")
    X = frame.iloc[:, :-1].to_numpy(float)
    y = pd.factorize(frame.iloc[:, -1], sort=True)[0]
    training_size = TRAINING_SIZES[name]
    X = np.ascontiguousarray((X - X[:training_size].mean(axis=0)) / X[:training_size].std(axis=0))
    return X[:training_size], y[:training_size], X[training_size:], y[training_size:]


def compare_with_r(_options):
    print_header(
        "Table",
        "Prototypes",
        "Steps",
        "R",
        "Voisin, 50 epochs",
        "Ratio",
        "Voisin, R's order",
        "Ratio",
        "Largest difference",
    )
    for name in TRAINING_SIZES:
        X_train, y_train, _, _ = load_standardized_split(name)
        _measure_lvq1(name, X_train, y_train)
    _measure_lvq1("5,500 × 40", *tables.generate_gaussian_mixture(5500, 40, class_count=11))


def _run_r_lvq1(X, y, initial_indices, step_count):
    """Train LVQ1 in R. Return its time, the row index of each training step, and the trained prototypes."""
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "rows.csv"), np.column_stack([y, X]), delimiter=",")
        np.savetxt(Path(directory, "initial_indices.txt"), initial_indices, "%d")
        seconds = float(subprocess.check_output(["Rscript", "-e", R_LVQ1_SCRIPT, directory, str(step_count)]))
        row_order = np.loadtxt(Path(directory, "order.txt")).astype(int)
        prototypes = np.fromfile(Path(directory, "prototypes.bin")).reshape(len(initial_indices), -1)
    return seconds, row_order, prototypes


def _measure_lvq1(name, X, y):
    """Print the best of five training times for R and for Voisin, excluding the time to read the data.

    Voisin also replays R's row order, so that the trained prototypes can be compared.
    """
    initial_indices = np.concatenate([np.flatnonzero(y == label)[:10] for label in np.unique(y)])
    step_count = 50 * len(X)
    r_seconds, row_order, r_prototypes = _run_r_lvq1(X, y, initial_indices, step_count)
    initial_prototypes = (X[initial_indices], y[initial_indices])
    create_model = partial(
        LVQClassifier, "lvq1", initial_prototypes=initial_prototypes, scale=False, n_jobs=1
    )
    measure_time = partial(measure_best_time, time_budget=60, max_repeats=4)
    voisin_seconds, _ = measure_time(lambda: create_model(epochs=50).fit(X, y))
    X_replay, y_replay = X[row_order], y[row_order]
    replay_seconds, model = measure_time(
        lambda: create_model(epochs=1, shuffle=False).fit(X_replay, y_replay)
    )
    max_difference = np.abs(model.prototypes_ - r_prototypes).max()
    print_row(
        name,
        len(initial_indices),
        f"{step_count:,}",
        format_duration(r_seconds),
        format_duration(voisin_seconds),
        format_ratio(r_seconds / voisin_seconds),
        format_duration(replay_seconds),
        format_ratio(r_seconds / replay_seconds),
        f"{max_difference:.0e}",
    )


def compare_with_peer(package, options):
    """Compare the times to reach the best accuracy of `package` on satimage, with 4 prototypes per class."""
    interpreter = getattr(options, package)
    if not interpreter:
        print(f"Skipped {package}: --{package} is not set.")
        return
    split = load_standardized_split("satimage")
    print_header(
        "Algorithm", f"Best of {package}", "Its settings", "Its time", "Voisin", "Epochs", "Time", "Ratio"
    )
    for algorithm in options.algorithm or ("glvq", "gmlvq"):
        peer_results = _run_peer_script(interpreter, package, algorithm, *split)
        best_result = min(peer_results, key=lambda result: (-result["accuracy"], result["seconds"]))
        accuracy, epoch_count, voisin_seconds = _find_min_epochs(best_result["accuracy"], algorithm, *split)
        is_reached = accuracy >= best_result["accuracy"]
        print_row(
            f"`{algorithm}`",
            f"{best_result['accuracy']:.2%}",
            best_result["settings"],
            format_duration(best_result["seconds"]),
            f"{accuracy:.2%}",
            epoch_count,
            format_duration(voisin_seconds),
            format_ratio(best_result["seconds"] / voisin_seconds) if is_reached else "not reached",
        )


def _run_peer_script(interpreter, package, algorithm, X_train, y_train, X_test, y_test):
    """Run `lvq_peers.py` with `interpreter`, and return the settings, accuracy and time of each run."""
    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory, "split.npz")
        np.savez(data_path, X_train=X_train, y_train=y_train, X_test=X_test, y_test=y_test)
        command = [interpreter, Path(__file__).with_name("lvq_peers.py"), package, algorithm, data_path, "4"]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


def _find_min_epochs(target_accuracy, algorithm, X_train, y_train, X_test, y_test):
    """Find the first of `EPOCH_COUNTS` whose median accuracy over `SEEDS` reaches `target_accuracy`.

    If none does, select the most accurate. Return its accuracy, its epoch count and its fit time.
    """
    results = []
    for epoch_count in EPOCH_COUNTS:
        models = [
            LVQClassifier(algorithm, prototypes_per_class=4, epochs=epoch_count, random_state=seed)
            for seed in SEEDS
        ]
        median_accuracy = np.median([model.fit(X_train, y_train).score(X_test, y_test) for model in models])
        results.append((median_accuracy, epoch_count, models[0]))
        if median_accuracy >= target_accuracy:
            break
    accuracy, epoch_count, model = max(results, key=lambda result: result[0])
    fit_seconds, _ = measure_best_time(partial(model.fit, X_train, y_train), time_budget=0.5)
    return accuracy, epoch_count, fit_seconds


def measure_accuracy(options):
    """Score each algorithm with default settings, but 10 prototypes per class on the large datasets."""
    large_splits = [load_standardized_split(name) for name in TRAINING_SIZES]
    print_header("Algorithm", "Suite", "satimage, 60 prototypes", "Time", "letter, 260 prototypes", "Time")
    for algorithm in options.algorithm or ALGORITHMS:
        cells = [f"{_compute_suite_accuracy(LVQClassifier(algorithm)):.1%}"]
        for X_train, y_train, X_test, y_test in large_splits:
            model = LVQClassifier(algorithm, prototypes_per_class=10)
            fit_seconds, _ = measure_best_time(partial(model.fit, X_train, y_train), time_budget=0.3)
            cells += [f"{model.score(X_test, y_test):.1%}", format_duration(fit_seconds)]
        print_row(f"`{algorithm}`", *cells)
    knn_cells = []
    for X_train, y_train, X_test, y_test in large_splits:
        knn_cells += [f"{KNNClassifier().fit(X_train, y_train).score(X_test, y_test):.1%}", ""]
    print_row("5-NN, all rows", f"{_compute_suite_accuracy(KNNClassifier()):.1%}", *knn_cells)


def _compute_suite_accuracy(estimator):
    return np.mean(
        [suite.cross_validate_accuracy(estimator, *suite.load_dataset(name)) for name in suite.DATASET_NAMES]
    )


SECTIONS = {
    "r": compare_with_r,
    "sklvq": partial(compare_with_peer, "sklvq"),
    "prosemble": partial(compare_with_peer, "prosemble"),
    "accuracy": measure_accuracy,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    section_names = ", ".join(SECTIONS)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{section_names} (default: all)")
    parser.add_argument(
        "--algorithm", action="append", choices=ALGORITHMS, help="run only this algorithm; repeatable"
    )
    for package in ("sklvq", "prosemble"):
        parser.add_argument(
            f"--{package}", metavar="PYTHON", default=os.environ.get(f"{package.upper()}_PYTHON")
        )
    options = parser.parse_args()
    if unknown_sections := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown_sections.pop()!r}; choose from {section_names}")
    warnings.simplefilter("ignore", Notice)
    print(describe_hardware())
    for section in options.sections or SECTIONS:
        print()
        SECTIONS[section](options)


if __name__ == "__main__":
    main()
