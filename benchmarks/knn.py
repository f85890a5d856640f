"""Time fit plus predict at k = 5 on public datasets, against the fastest exact peer on each.

Each table gets two ratios. For the whole job, the peer starts from the same frame or array as Voisin, and
encodes it. For encoded rows, the peer's encoding is not timed.

Usage: python -m benchmarks.knn [TABLE ...] [--chart FILE.svg]
"""

import argparse
import time
import warnings
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from benchmarks import peers, real_tables, tables
from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    measure_best_time,
    print_header,
    print_row,
)
from voisin import KNNClassifier, Notice

METRICS = ("manhattan", "euclidean")
DATASET_GROUPS = {
    "real": real_tables.DATASET_NAMES,
    "real, held out": real_tables.HELD_OUT_DATASETS,
    "larger": tables.LARGE_DATASET_NAMES,
}
_MAX_AGREEMENT_ROWS = 20_000


def fit_and_predict(task, **parameters):
    return KNNClassifier(**parameters).fit(task.X_train, task.y_train).predict(task.X_test)


class Comparison(NamedTuple):
    """Voisin's time on one task, and the results of the fastest peers."""

    seconds: float
    whole_job_peer: peers.PeerResult
    encoded_rows_peer: peers.PeerResult
    agreement: float
    """The fraction of rows on which Voisin and `encoded_rows_peer` agree."""

    @property
    def whole_job_speedup(self):
        return self.whole_job_peer.seconds / self.seconds

    @property
    def encoded_rows_speedup(self):
        return self.encoded_rows_peer.seconds / self.seconds


def compare_with_fastest_peer(task, k, metric, round_count=3, time_budget=0.15):
    """Time Voisin and the fastest peers on `task`, and return a `Comparison`."""
    run_voisin = partial(fit_and_predict, task, n_neighbors=k, metric=metric)
    measure_time = partial(measure_best_time, time_budget=time_budget, max_repeats=100)
    probabilities = (
        KNNClassifier(k, metric=metric)
        .fit(task.X_train, task.y_train)
        .predict_proba(task.X_test[:_MAX_AGREEMENT_ROWS])
    )
    peer_results = peers.find_fastest_peers(task, k, metric, jobs=-1, time_budget=time_budget)
    voisin_seconds = np.inf
    # Alternate with equal time budgets, so that load changes on a shared host affect both sides equally.
    for round_index in range(round_count):
        if round_index > 0:
            peer_results = [
                result._replace(seconds=min(result.seconds, measure_time(result.fit_and_predict)[0]))
                for result in peer_results
            ]
        # Wait for the peer's idle threads to stop spinning.
        time.sleep(0.2)
        voisin_seconds = min(voisin_seconds, measure_time(run_voisin)[0])
    # Peers break vote ties by label order, so any class with the maximum probability counts as agreement.
    peer_predictions = peer_results[1].predictions[:_MAX_AGREEMENT_ROWS]
    peer_class_indices = np.unique(task.y_train).searchsorted(peer_predictions)
    peer_class_probabilities = probabilities[np.arange(len(probabilities)), peer_class_indices]
    agreement = float(np.isclose(peer_class_probabilities, probabilities.max(axis=1)).mean())
    # The functions are dropped, because they retain the encoded rows.
    peer_results = [result._replace(fit_and_predict=None) for result in peer_results]
    return Comparison(voisin_seconds, *peer_results, agreement)


def run_comparisons(heading, cases, metrics=METRICS):
    """Print a row for each `(name, task, k)` in `cases`, and return the comparisons by metric and name."""
    metric_titles = [title for metric in metrics for title in (metric.title(), "Whole job", "Encoded rows")]
    print_header(heading, "Rows × columns, sample", *metric_titles, "Same answer")
    comparisons = {metric: {} for metric in metrics}
    for name, task, k in cases:
        cells = []
        for metric in metrics:
            comparison = comparisons[metric][name] = compare_with_fastest_peer(task, k, metric)
            cells += [
                format_duration(comparison.seconds),
                format_ratio(comparison.whole_job_speedup),
                f"{format_ratio(comparison.encoded_rows_speedup)} {comparison.encoded_rows_peer.name}",
            ]
        min_agreement = min(comparisons[metric][name].agreement for metric in metrics)
        print_row(name, task.format_shape(), *cells, f"{min_agreement:.1%}")
    print()
    return comparisons


def print_speedup_summary(title, comparisons, names):
    """Print the geometric mean and the minimum of each metric's speedups on the tasks in `names`."""
    for metric, comparison_by_name in comparisons.items():
        selected = [comparison_by_name[name] for name in names if name in comparison_by_name]
        speedups_by_label = {
            "whole job": [comparison.whole_job_speedup for comparison in selected],
            "encoded rows": [comparison.encoded_rows_speedup for comparison in selected],
        }
        for label, speedups in speedups_by_label.items():
            if speedups:
                print(
                    f"{title}, {metric}, {label}: geometric mean {format_ratio(geometric_mean(speedups))}, "
                    f"worst {format_ratio(min(speedups))}, of {len(speedups)}"
                )


def save_speedup_chart(comparisons, path):
    import matplotlib.pyplot as plt

    speedups = {
        metric: {name: comparison.whole_job_speedup for name, comparison in comparison_by_name.items()}
        for metric, comparison_by_name in comparisons.items()
    }
    names = sorted(speedups["manhattan"], key=speedups["manhattan"].get)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "voisin", "font.size": 10})
    figure, axes = plt.subplots(figsize=(7.5, 1 + 0.26 * len(names)), layout="constrained")
    for metric, color, bar_offset in zip(METRICS, ("#1f5fa8", "#9dbfe3"), (0.2, -0.2), strict=True):
        metric_speedups = [speedups[metric][name] for name in names]
        bars = axes.barh(
            np.arange(len(names)) + bar_offset,
            width=np.subtract(metric_speedups, 1),
            height=0.38,
            left=1,
            color=color,
            label=metric.title(),
        )
        axes.bar_label(bars, [format_ratio(speedup) for speedup in metric_speedups], padding=3, fontsize=7)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="#222222", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("Times as fast as the fastest exact peer (encode, fit and predict, k = 5)")
    axes.use_sticky_edges = False
    axes.margins(x=0.08, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    all_names = [*real_tables.DATASET_NAMES, *tables.LARGE_DATASET_NAMES]
    parser.add_argument("tables", nargs="*", default=all_names, help="dataset names (default: all)")
    parser.add_argument("--chart", help="output path for a bar chart of the speedups")
    options = parser.parse_args()
    warnings.simplefilter("ignore", Notice)
    print(describe_hardware(), end="\n\n")
    comparisons = run_comparisons("Table", ((name, tables.load_task(name), 5) for name in options.tables))
    print_speedup_summary("all", comparisons, options.tables)
    for title, names in DATASET_GROUPS.items():
        print_speedup_summary(title, comparisons, names)
    if options.chart:
        save_speedup_chart(comparisons, options.chart)


if __name__ == "__main__":
    main()
