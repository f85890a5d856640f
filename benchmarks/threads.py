"""Time jobs on two threads against one. The serial part that this shows limits the gain from more cores.

Usage: python -m benchmarks.threads
"""

import hashlib
import warnings
from functools import partial

import numpy as np

from benchmarks import tables
from benchmarks.harness import describe_hardware, format_duration, measure_best_time, print_header, print_row
from benchmarks.shapes import DISTRIBUTIONS, SHAPE_CASES, generate_task
from voisin import KNNClassifier
from voisin.base.threads import Threads

_ROUND_COUNT = 5


def fit_and_predict(task, jobs, **parameters):
    return KNNClassifier(n_jobs=jobs, **parameters).fit(task.X_train, task.y_train).predict(task.X_test)


def hash_blocks(jobs):
    """Run a job with no serial part, which shows the most that this machine allows."""
    return list(Threads(jobs).map(lambda block: hashlib.sha512(block).digest(), [bytes(1 << 22)] * 16))


def iter_jobs():
    """Yield the title of each job, and a function that runs it on a given number of threads."""
    yield "No serial part, for reference", hash_blocks
    for name in ("adult", "bank-full", "ticdata", "mixture-128"):
        yield f"k-NN, {name}", partial(fit_and_predict, tables.load_task(name))
    for name in ("a million rows", "wide, log-normal", "a million sample rows"):
        yield f"k-NN, {name}", partial(fit_and_predict, SHAPE_CASES[name].create_task(), metric="euclidean")
    few_queries_task = generate_task(DISTRIBUTIONS["mixed"], 200_000, 40, 20)
    yield "k-NN, 20 queries on 200,000 mixed rows", partial(fit_and_predict, few_queries_task)
    for name in ("credit", "spambase", "bank-full"):
        yield f"Tuning, {name}", partial(fit_and_predict, tables.load_task(name), tune=True)


def main():
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    print_header("Fit and predict", "One thread", "Two threads", "Ratio", "Same answer")
    for title, run_job in iter_jobs():
        seconds = {1: np.inf, 2: np.inf}
        results = {}
        for jobs in [1, 2] * _ROUND_COUNT:
            duration, results[jobs] = measure_best_time(partial(run_job, jobs), time_budget=0.3)
            seconds[jobs] = min(seconds[jobs], duration)
        agreement = np.mean(np.asarray(results[1]) == np.asarray(results[2]))
        durations = map(format_duration, seconds.values())
        print_row(title, *durations, f"{seconds[1] / seconds[2]:.2f}×", f"{agreement:.1%}")


if __name__ == "__main__":
    main()
