"""Time CLI commands, including start-up, against an equivalent pandas and scikit-learn script.

The script represents what users would otherwise write. It is not the fastest peer.

Usage: python -m benchmarks.commands
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import tables
from benchmarks.harness import describe_hardware, format_duration, format_ratio, print_header, print_row
from benchmarks.processes import VOISIN_COMMAND, build_baseline_command, measure_fastest_run, run_command


def write_task(task, directory, name):
    """Write the training rows and the test rows of `task` as CSV files, and return both paths."""
    training_path = directory / f"{name}.csv"
    sample_path = directory / f"{name}-sample.csv"
    labels = np.char.add("class", task.y_train.astype(str))
    pd.DataFrame(task.X_train).add_prefix("x").assign(label=labels).to_csv(training_path, index=False)
    pd.DataFrame(task.X_test).add_prefix("x").to_csv(sample_path, index=False)
    return training_path, sample_path


def parse_predictions(tsv_text):
    """Return the last column of `tsv_text`, without its header."""
    return np.array([line.rpartition("\t")[2] for line in tsv_text.splitlines()[1:]])


def measure_after_warm_up(*command):
    run_command(*command)
    return measure_fastest_run(*command, time_budget=2)


def compare_commands(table_name, training_path, sample_path):
    """Print a row for each command, and return a sentence on the overhead of `predict --explain`."""
    model_path = training_path.with_suffix(".voisin")
    prediction_options = ("--model", model_path, "--sample", sample_path)
    arguments_by_command = {
        "knn": ("knn", "--training", training_path, "--sample", sample_path),
        "fit": ("fit", "knn", "--training", training_path, "--model", model_path),
        "predict": ("predict", *prediction_options),
        "explain": ("explain", *prediction_options, "--row", 1),
        "evaluate": ("evaluate", "knn", "--training", training_path),
        "inspect": ("inspect", training_path),
    }
    for command_name, arguments in arguments_by_command.items():
        voisin_run = measure_after_warm_up(*VOISIN_COMMAND, *arguments)
        baseline_run = measure_after_warm_up(
            *build_baseline_command(training_path, sample_path, command_name)
        )
        agreement_cell = ""
        if command_name in ("knn", "predict"):
            is_equal = parse_predictions(voisin_run.stdout) == parse_predictions(baseline_run.stdout)
            agreement_cell = f"{np.mean(is_equal):.1%}"
        print_row(
            f"`{command_name}`",
            table_name,
            format_duration(voisin_run.seconds),
            format_duration(baseline_run.seconds),
            format_ratio(baseline_run.seconds / voisin_run.seconds),
            agreement_cell,
        )
    predict_command = (*VOISIN_COMMAND, "predict", *prediction_options)
    explain_command = (*predict_command, "--explain", training_path.with_suffix(".explanation.tsv"))
    run_command(*explain_command)
    predict_seconds = measure_fastest_run(*predict_command, time_budget=2).seconds
    explain_seconds = measure_fastest_run(*explain_command, time_budget=2).seconds
    slowdown = explain_seconds / predict_seconds
    return f"{table_name}: `predict --explain` takes {slowdown:.2f} times as long as `predict`."


def main():
    print(describe_hardware(), end="\n\n")
    X, y = tables.generate_gaussian_mixture(180, 4, class_count=3)
    tasks = {
        "150 rows": tables.ClassificationTask(X[:150].round(1), y[:150], X[150:].round(1)),
        "adult": tables.load_task("adult"),
    }
    with tempfile.TemporaryDirectory() as directory:
        paths_by_table = {name: write_task(task, Path(directory), name) for name, task in tasks.items()}
        print_header("Command", "Table", "Voisin", "pandas and scikit-learn", "Ratio", "Same label")
        overhead_summaries = [compare_commands(name, *paths) for name, paths in paths_by_table.items()]
        training_path, sample_path = paths_by_table["adult"]
        knn_command = (*VOISIN_COMMAND, "knn", "--training", training_path, "--sample", sample_path)
        cold_run = run_command(*knn_command, extra_environment={"NUMBA_CACHE_DIR": f"{directory}/cache"})
    print()
    print(*overhead_summaries, sep="\n")
    print(f"The first run, with an empty kernel cache, takes {format_duration(cold_run.seconds)} on adult.")


if __name__ == "__main__":
    main()
