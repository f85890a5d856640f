"""Time what a user waits for on a small job: the first run, a warm command, and the prediction of one row.

The baseline is pandas with scikit-learn, which is what users would otherwise write.

Usage: python -m benchmarks.latency [startup | row]
"""

import re
import sys
import tempfile
import warnings
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import tables
from benchmarks.commands import parse_predictions, write_task
from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    measure_best_time,
    print_header,
    print_row,
)
from benchmarks.methods import build_pipeline
from benchmarks.processes import VOISIN_COMMAND, build_baseline_command, run_command
from benchmarks.shapes import SHAPE_CASES
from voisin import KNNClassifier

_PROJECT_DIRECTORY = Path(__file__).parents[1]
# The datasets of the commands, with their numbers of training rows and queries.
_SMALL_TABLES = {"saratoga": (300, 30), "OJ": (856, 100)}
_ROUND_COUNT = 5


def run_with_empty_cache(*command):
    with tempfile.TemporaryDirectory() as directory:
        return run_command(*command, extra_environment={"NUMBA_CACHE_DIR": directory})


def compare_processes(title, run_voisin, baseline_command, round_count=_ROUND_COUNT):
    """Print the median times of alternating runs, and the agreement of any predictions."""
    runs = [(run_voisin(), run_command(*baseline_command)) for _ in range(round_count)]
    voisin_seconds = median(voisin_run.seconds for voisin_run, _ in runs)
    baseline_seconds = median(baseline_run.seconds for _, baseline_run in runs)
    predictions, baseline_predictions = (parse_predictions(run.stdout) for run in runs[0])
    agreement_cell = f"{np.mean(predictions == baseline_predictions):.1%}" if len(predictions) else ""
    print_times(title, voisin_seconds, baseline_seconds, agreement_cell)


def print_times(title, voisin_seconds, baseline_seconds, agreement_cell):
    speedup = baseline_seconds / voisin_seconds
    ratio_cell = format_ratio(speedup) if speedup >= 1 else f"{1 / speedup:.1f} times as long"
    print_row(
        title, format_duration(voisin_seconds), format_duration(baseline_seconds), ratio_cell, agreement_cell
    )


def compare_startup():
    with tempfile.TemporaryDirectory() as directory:
        for name, (row_count, query_count) in _SMALL_TABLES.items():
            X_train, y_train, X_test = tables.load_task(name)
            task = tables.ClassificationTask(X_train[:row_count], y_train[:row_count], X_test[:query_count])
            training_path, sample_path = write_task(task, Path(directory), name)
            command = (*VOISIN_COMMAND, "knn", "--training", training_path, "--sample", sample_path)
            baseline_command = build_baseline_command(training_path, sample_path, "knn")
            title = f"`voisin knn` on {task.format_shape()}"
            compare_processes(
                f"{title}, empty cache", partial(run_with_empty_cache, *command), baseline_command
            )
            run_command(*command)
            compare_processes(f"{title}, warm", partial(run_command, *command), baseline_command)
        example = re.search(
            r"```python\n(.*?)```", (_PROJECT_DIRECTORY / "README.md").read_text(), re.DOTALL
        )[1]
        with chdir(_PROJECT_DIRECTORY / "examples"):
            run_example = partial(run_with_empty_cache, sys.executable, "-c", example)
            compare_processes("The README's Python example, empty cache", run_example, baseline_command, 3)


def compare_single_row(name, task):
    """Print the time to predict one row of `task`. The baseline must first make a frame from a dict."""
    model = KNNClassifier().fit(task.X_train, task.y_train)
    pipeline = build_pipeline(task.X_train, KNeighborsClassifier(metric="manhattan")).fit(*task[:2])
    frames = [task.X_test[index : index + 1] for index in range(50)]
    records = [frame.to_dict("records")[0] for frame in frames]
    cases = {
        "frame": (frames, pipeline.predict),
        "dict": (records, lambda record: pipeline.predict(pd.DataFrame([record]))),
    }
    for input_name, (rows, predict_baseline) in cases.items():
        voisin_seconds, predictions = measure_best_time(
            partial(_predict_each, model.predict, rows), time_budget=1
        )
        baseline_seconds, expected = measure_best_time(
            partial(_predict_each, predict_baseline, rows), time_budget=1
        )
        title = f"One row of {name} ({len(task.y_train):,} × {task.X_train.shape[1]}), from a {input_name}"
        agreement_cell = f"{np.mean(predictions == expected):.1%}"
        print_times(title, voisin_seconds / len(rows), baseline_seconds / len(rows), agreement_cell)


def _predict_each(predict, rows):
    return np.concatenate([predict(row) for row in rows])


def compare_single_rows():
    for name in ("churn", "hotel"):
        compare_single_row(name, tables.load_task(name))
    compare_single_row("a generated table", SHAPE_CASES["mixed"].create_task())


def main(names):
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    print_header("Work", "Voisin", "pandas and scikit-learn", "Ratio", "Same label")
    parts = {"startup": compare_startup, "row": compare_single_rows}
    for name in names or parts:
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
