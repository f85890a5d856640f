"""Time fit plus predict on synthetic datasets of many shapes, against the fastest exact peer.

Usage: python -m benchmarks.variety [--long] [SHAPE ...]
"""

import argparse
import warnings

from benchmarks.harness import describe_hardware
from benchmarks.knn import METRICS, print_speedup_summary, run_comparisons
from benchmarks.shapes import LONG_RUNNING_CASES, SHAPE_CASES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="case names (default: all)")
    parser.add_argument("--long", action="store_true", help="run the long-running Euclidean cases instead")
    options = parser.parse_args()
    cases_by_name = LONG_RUNNING_CASES if options.long else SHAPE_CASES
    metrics = ("euclidean",) if options.long else METRICS
    names = options.shapes or list(cases_by_name)
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    cases = ((name, cases_by_name[name].create_task(), cases_by_name[name].k) for name in names)
    comparisons = run_comparisons("Shape", cases, metrics)
    print_speedup_summary("all", comparisons, names)


if __name__ == "__main__":
    main()
