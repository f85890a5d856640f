"""Measure the overhead of the duplicate and leakage checks in `voisin evaluate`.

Also report whether `knn` and `predict` import the checks, which they should not.

Usage: python -m benchmarks.checks
"""

import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.harness import (
    describe_hardware,
    format_duration,
    get_data_directory,
    measure_best_time,
    print_header,
    print_row,
)
from benchmarks.processes import VOISIN_COMMAND, run_command
from benchmarks.scale import write_resampled_adult
from voisin import read_table
from voisin.base.cpu_limits import count_usable_cores
from voisin.leakage.table_checks import check_leakage

# Runs the CLI with `check_leakage` replaced by a stub that reports no findings.
STUBBED_CHECKS_SCRIPT = """
from voisin.leakage import table_checks
table_checks.check_leakage = lambda table, *_, **__: (table, table_checks.LeakageFindings(0, 0, ()))
from voisin.cli.app import main
main()
"""
# Runs the CLI, and prints at exit whether it imported the checks.
IMPORT_PROBE_SCRIPT = """
import atexit, sys
atexit.register(lambda: print("voisin.leakage.table_checks" in sys.modules))
from voisin.cli.app import main
main()
"""


def measure_check_overhead(name, path, cli_options, read_options, round_count):
    """Time `evaluate knn` on `path` alternately without and with the checks, then the checks in isolation."""
    arguments = ("evaluate", "knn", "--training", path, *cli_options)
    unchecked_durations, checked_durations = [], []
    for _ in range(round_count):
        unchecked_durations.append(
            run_command(sys.executable, "-c", STUBBED_CHECKS_SCRIPT, *arguments).seconds
        )
        checked_durations.append(run_command(*VOISIN_COMMAND, *arguments).seconds)
    unchecked_seconds = min(unchecked_durations)
    checked_seconds = min(checked_durations)
    table = read_table(path, **read_options)
    isolated_seconds, _ = measure_best_time(lambda: check_leakage(table, "auto", count_usable_cores()))
    print_row(
        name,
        format_duration(unchecked_seconds),
        format_duration(checked_seconds),
        f"{checked_seconds / unchecked_seconds - 1:+.0%}",
        format_duration(isolated_seconds),
    )


def report_check_imports(training_path, directory):
    """Print whether the `knn` and `predict` commands import the leakage checks."""
    model_path = directory / "m.voisin"
    run_command(
        *VOISIN_COMMAND, "fit", "knn", "--training", training_path, "--no-header", "--model", model_path
    )
    sample_options = ("--sample", training_path, "--no-header", "--output", directory / "out.tsv")
    print()
    for command in (("knn", "--training", training_path), ("predict", "--model", model_path)):
        result = run_command(sys.executable, "-c", IMPORT_PROBE_SCRIPT, *command, *sample_options)
        print(f"`{command[0]}` imports the checks: {result.stdout.strip()}")


def main():
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    adult_path = get_data_directory() / "large/adult-train.csv.gz"
    print_header("Table", "`evaluate knn` without the checks", "With them", "Added", "The checks alone")
    measure_check_overhead("adult", adult_path, ["--no-header"], {"no_header": True}, round_count=9)
    with tempfile.TemporaryDirectory() as directory:
        large_path = write_resampled_adult(Path(directory, "rows.csv"), 1_000_000)
        measure_check_overhead(
            "a million rows of adult's shape", large_path, ["--missing", "?"], {"missing": "?"}, round_count=3
        )
        report_check_imports(adult_path, Path(directory))


if __name__ == "__main__":
    main()
