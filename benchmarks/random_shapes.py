"""Run a seeded random search for shapes and distributions on which Voisin is slower than an exact peer.

Usage: python -m benchmarks.random_shapes [--count 100] [--seed 2027]
"""

import argparse
import warnings
from statistics import geometric_mean

import numpy as np

from benchmarks.harness import describe_hardware, format_duration, format_ratio, print_header, print_row
from benchmarks.knn import METRICS, compare_with_fastest_peer
from benchmarks.shapes import DISTRIBUTIONS, generate_task

# A case is reported only if Voisin takes longer than this.
_MIN_REPORTED_SECONDS = 0.02
# Bounds on the number of input values and on the number of brute-force comparisons. A shape must reach at
# least one minimum and exceed neither maximum.
_MIN_SIZES = np.array([2e6, 5e8])
_MAX_SIZES = np.array([6e6, 1e10])


def draw_shape(rng):
    """Draw log-uniform counts of training rows, columns and queries, within the size bounds."""
    while True:
        log_counts = rng.uniform(np.log([300, 2, 1]), np.log([3e5, 2000, 2e4]))
        row_count, column_count, query_count = np.exp(log_counts).astype(int)
        value_count = (row_count + query_count) * column_count
        comparison_count = row_count * column_count * query_count
        sizes = np.array([value_count, comparison_count])
        if (sizes >= _MIN_SIZES).any() and (sizes <= _MAX_SIZES).all():
            return int(row_count), int(column_count), int(query_count)


def measure_random_case(rng):
    """Time one random case, and print a row if Voisin is slower than the fastest peer.

    Return the speedup for the whole job, in which the peer encodes its input, or
    None if Voisin takes at most `_MIN_REPORTED_SECONDS`.
    """
    distribution = str(rng.choice(list(DISTRIBUTIONS)))
    metric = str(rng.choice(METRICS))
    k = int(rng.choice([1, 5, 5, 15, 50]))
    query_shift = 0 if distribution == "mixed" else int(rng.choice([0, 0, 0, 0, 3, 30]))
    shape = draw_shape(rng)
    task = generate_task(
        DISTRIBUTIONS[distribution], *shape, query_shift=query_shift, seed=rng.integers(1 << 32)
    )
    comparison = compare_with_fastest_peer(task, k, metric, round_count=1, time_budget=0.05)
    if comparison.seconds > _MIN_REPORTED_SECONDS and comparison.whole_job_speedup < 1:
        # Confirm the slowdown with the full number of rounds.
        comparison = compare_with_fastest_peer(task, k, metric)
    if comparison.seconds <= _MIN_REPORTED_SECONDS:
        return None
    if comparison.whole_job_speedup < 1:
        print_row(
            f"{distribution}, shifted by {query_shift}" if query_shift else distribution,
            task.format_shape(),
            k,
            metric,
            format_duration(comparison.seconds),
            f"{format_ratio(comparison.whole_job_speedup)} {comparison.whole_job_peer.name}",
            f"{comparison.agreement:.1%}",
        )
    return comparison.whole_job_speedup


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="number of random cases")
    parser.add_argument("--seed", type=int, default=2027, help="random seed")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    print_header("Distribution", "Rows × columns, sample", "k", "Metric", "Voisin", "Ratio to", "Same answer")
    rng = np.random.default_rng(options.seed)
    results = [measure_random_case(rng) for _ in range(options.count)]
    speedups = [speedup for speedup in results if speedup is not None]
    min_duration = format_duration(_MIN_REPORTED_SECONDS)
    print(f"\n{len(speedups)} of {options.count} shapes take Voisin over {min_duration}.")
    if speedups:
        slower_count = sum(speedup < 1 for speedup in speedups)
        mean_speedup = format_ratio(geometric_mean(speedups))
        print(f"Voisin is slower on {slower_count}; the geometric mean speedup is {mean_speedup}.")


if __name__ == "__main__":
    main()
