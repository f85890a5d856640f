"""Shared utilities for timing, locating the public datasets and printing Markdown tables."""

import os
import platform
import sys
import time
from pathlib import Path

from voisin.base.cpu_limits import count_usable_cores


def get_data_directory():
    if not os.environ.get("VOISIN_DATA"):
        sys.exit("Set VOISIN_DATA to the directory of the public datasets (see docs/benchmarks.md).")
    return Path(os.environ["VOISIN_DATA"])


def measure_best_time(function, *, time_budget=2.0, max_repeats=15):
    """Return the minimum duration of `function()` in seconds, and the result of the last call.

    The first call is a warm-up. Up to `max_repeats` more follow, until the total reaches `time_budget`
    seconds. A first call that exceeds `time_budget` is not repeated, since its warm-up cost is negligible.
    """
    durations = []
    while not durations or (sum(durations) < time_budget and len(durations) <= max_repeats):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def describe_hardware():
    """Return one line with the CPU model, the usable and total core counts, and the Python version."""
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    cpu_models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cpu_model = cpu_models[0] if cpu_models else platform.processor()
    core_summary = f"{count_usable_cores()} of {os.cpu_count()} cores"
    return f"{cpu_model}, {core_summary}, Python {platform.python_version()}"


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells):
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


def format_duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def format_ratio(ratio):
    if ratio < 0.095:
        return f"{ratio:.2f}×"
    if ratio < 99.5:
        return f"{ratio:.1f}×"
    return f"{ratio:,.0f}×"
