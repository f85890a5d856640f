"""Time the 80 training runs of one study subset against R's `class` package, and time complete studies.

Usage: python -m benchmarks.study [r] [wdbc] [adult]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    get_data_directory,
    measure_best_time,
    print_header,
    print_row,
)
from benchmarks.processes import VOISIN_COMMAND
from voisin.base.cpu_limits import count_usable_cores
from voisin.base.threads import Threads
from voisin.model_selection.splitters import assign_folds
from voisin.tables.schema import Column, Schema
from voisin.tables.table import Table
from voisin.workflows.study.settings import StudySettings
from voisin.workflows.study.training_runs import SubsetTrainer, train_all_networks

# Arguments: a CSV file and the core count. Prints the time and the mean final validation error in percent.
# R does less work than Voisin: it skips k-means initialization, per-class errors and the stopping rule.
R_TRAINING_SCRIPT = """
library(class)
arguments <- commandArgs(TRUE)
dataset <- as.matrix(read.csv(arguments[1], header = FALSE))
x <- scale(dataset[, 3:5])
y <- factor(dataset[, 1])
folds <- dataset[, 2]
class_sizes <- tabulate(y)
train_network <- function(task_index) {
  set.seed(task_index)
  is_validation <- folds == task_index %% 4
  x_train <- x[!is_validation, ]
  y_train <- y[!is_validation]
  true_codes <- as.integer(y)
  prototype_counts <- ceiling(2 * (task_index %/% 4 + 1) * class_sizes / max(class_sizes))
  sample_class <- function(code) sample(which(as.integer(y_train) == code), prototype_counts[code])
  initial_indices <- unlist(lapply(1:2, sample_class))
  codebook <- list(x = x_train[initial_indices, ], cl = y_train[initial_indices])
  errors <- matrix(0, 200, 2)
  for (epoch in 1:200) {
    codebook <- lvq1(x_train, y_train, codebook, nrow(x_train), 0.03 * (201 - epoch) / 200)
    is_error <- as.integer(lvqtest(codebook, x)) != true_codes
    errors[epoch, ] <- c(mean(is_error[is_validation]), mean(is_error[!is_validation]))
  }
  errors[200, 1]
}
core_count <- as.integer(arguments[2])
timing <- system.time(final_errors <- parallel::mclapply(0:79, train_network, mc.cores = core_count))
cat(timing[["elapsed"]], 100 * mean(unlist(final_errors)))
"""


def generate_overlapping_classes(row_count):
    """Generate three Gaussian columns and two classes, in the proportions of the thesis (docs/study.md)."""
    class_codes = (np.arange(row_count) >= row_count * 147 // 315).astype(np.int32)
    X = np.random.default_rng(0).normal(size=(row_count, 3)) + 0.6 * class_codes[:, None]
    schema = Schema(tuple(Column(name, "numeric") for name in "abc"))
    nominal_codes = np.empty((row_count, 0), np.int32)
    return Table(schema, X, nominal_codes, levels=(), target=class_codes, labels=("0", "1"))


def compare_with_r():
    print_header("Rows", "Cores", "R", "Voisin", "Ratio", "Last E(TTS), R", "Voisin")
    for row_count in (315, 5000):
        for core_count in sorted({1, count_usable_cores()}):
            table = generate_overlapping_classes(row_count)
            folds = assign_folds(table, 4, 0, equal_sizes=True)
            r_seconds, r_error = _time_r_training(table, folds, core_count)
            voisin_seconds, voisin_error = _time_voisin_training(table, folds, core_count)
            print_row(
                f"{row_count:,}",
                core_count,
                format_duration(r_seconds),
                format_duration(voisin_seconds),
                format_ratio(r_seconds / voisin_seconds),
                f"{r_error:.1f}%",
                f"{voisin_error:.1f}%",
            )


def _time_r_training(table, folds, core_count):
    """Return the time of R's training runs and their mean final validation error, in percent."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        np.savetxt(path, np.column_stack([table.target, folds, table.numbers]), delimiter=",")
        output = subprocess.check_output(["Rscript", "-e", R_TRAINING_SCRIPT, path, str(core_count)])
    seconds, mean_error = map(float, output.split())
    return seconds, mean_error


def _time_voisin_training(table, folds, core_count):
    """Return the time of Voisin's training runs and their mean final validation error, in percent."""

    def train_networks():
        trainer = SubsetTrainer.from_table(StudySettings(), table, folds)
        return train_all_networks([trainer], Threads(core_count))

    # R needs no warm-up, so each side is timed once. Voisin's untimed first run loads its kernels.
    train_networks()
    seconds, [runs_by_pattern] = measure_best_time(train_networks, max_repeats=0)
    return seconds, np.mean([run.validation_errors[-1] for runs in runs_by_pattern for run in runs])


def time_study_command(*arguments):
    """Return the time of `voisin study` with `arguments`, and its output up to the report path."""
    with tempfile.TemporaryDirectory() as directory:
        command = [*VOISIN_COMMAND, "study", "--quiet", "--output", directory, *arguments]
        start_time = time.perf_counter()
        output = subprocess.check_output(command, text=True)
        return time.perf_counter() - start_time, output.partition("Report:")[0]


def measure_wdbc_study():
    training_path = get_data_directory() / "orange/o2_wdbc.tab"
    seconds, summary = min(time_study_command("--training", training_path) for _ in range(2))
    print(f"wdbc, the whole command: {format_duration(seconds)}\n{summary}")


def measure_adult_study():
    training_path = get_data_directory() / "large/adult-train.csv.gz"
    test_path = get_data_directory() / "large/adult-test.csv.gz"
    seconds, summary = time_study_command(
        "--training", training_path, "--test", test_path, "--no-header", "--target", "15"
    )
    print(f"adult, the whole command: {format_duration(seconds)}\n{summary}")


SECTIONS = {"r": compare_with_r, "wdbc": measure_wdbc_study, "adult": measure_adult_study}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(SECTIONS):
        sys.exit(__doc__)
    print(describe_hardware(), end="\n\n")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
