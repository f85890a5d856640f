"""Measure memory on one machine and speed on a Dask cluster, with rows resampled from the adult dataset.

Usage: python -m benchmarks.scale [sample | training | limit | cluster | search ...]

Requires Linux and about 5 GB in the temporary directory.
"""

import filecmp
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks import tables
from benchmarks.harness import describe_hardware, format_duration
from benchmarks.processes import VOISIN_COMMAND, measure_peak_memory, run_command

_ROWS_PER_BATCH = 500_000
# The maximum jitter by column index, for age, census weight and hours per week.
_MAX_JITTER = {0: 4, 2: 12_000, 12: 4}


def write_resampled_adult(path, row_count, *, has_target=True, seed=0):
    """Write random rows of adult as CSV and return `path`. Jitter in three columns makes duplicates rare."""
    adult = pa.Table.from_pandas(tables.read_large_dataset("adult"))
    rng = np.random.default_rng(seed)
    # The labels from adult's test file end with a period.
    adult = adult.set_column(14, "c15", pc.utf8_rtrim(adult["c15"], "."))
    if not has_target:
        adult = adult.drop(["c15"])
    with csv.CSVWriter(path, adult.schema, write_options=csv.WriteOptions(quoting_style="none")) as writer:
        for start in range(0, row_count, _ROWS_PER_BATCH):
            batch_size = min(_ROWS_PER_BATCH, row_count - start)
            batch = adult.take(rng.integers(len(adult), size=batch_size))
            for column_index, max_jitter in _MAX_JITTER.items():
                values = batch[column_index].to_numpy() + rng.integers(
                    -max_jitter, max_jitter + 1, batch_size
                )
                batch = batch.set_column(column_index, batch.column_names[column_index], pa.array(values))
            writer.write(batch)
    return path


def write_uniform_noise(path, row_count, *, has_target=True, seed=0):
    """Write 32 noise columns as CSV and return `path`. They prevent pruning, so search time dominates."""
    rng = np.random.default_rng(seed)
    columns = {f"x{index}": rng.integers(1000, size=row_count) for index in range(32)}
    if has_target:
        columns["c15"] = rng.integers(2, size=row_count)
    csv.write_csv(pa.table(columns), path)
    return path


def build_knn_command(training_path, sample_path, output_path="/dev/null"):
    input_options = ("--training", training_path, "--sample", sample_path, "--target", "c15")
    return *VOISIN_COMMAND, "knn", *input_options, "--output", output_path


def report_time_and_memory(title, command):
    result, peak_bytes = measure_peak_memory(*command)
    print(f"{title}: {format_duration(result.seconds)}, peak memory {peak_bytes / 1e6:,.0f} MB", flush=True)


def measure_large_sample(directory):
    training_path = write_resampled_adult(directory / "small.csv", 500)
    for query_count in (2_000_000, 20_000_000):
        sample_path = write_resampled_adult(directory / "long.csv", query_count, has_target=False)
        title = f"500 training rows, {query_count:,} sample rows"
        report_time_and_memory(title, build_knn_command(training_path, sample_path))
        sample_path.unlink()


def measure_large_training_set(directory):
    training_path = write_resampled_adult(directory / "large.csv", 10_000_000)
    model_path = directory / "large.voisin"
    for query_count in (1, 500_000):
        sample_path = write_resampled_adult(directory / "sample.csv", query_count, has_target=False, seed=1)
        title = f"10,000,000 training rows, {query_count:,} sample rows"
        report_time_and_memory(title, build_knn_command(training_path, sample_path))
    fit_command = (*VOISIN_COMMAND, "fit", "knn", "--training", training_path, "--model", model_path)
    report_time_and_memory("Fitting and saving that model", fit_command)
    sample_path = write_resampled_adult(directory / "sample.csv", 1, has_target=False, seed=1)
    result = run_command(*VOISIN_COMMAND, "predict", "--model", model_path, "--sample", sample_path)
    model_megabytes = model_path.stat().st_size / 1e6
    print(
        f"Predicting one row from the {model_megabytes:,.0f} MB model file: {format_duration(result.seconds)}"
    )
    model_path.unlink()


@contextmanager
def start_local_cluster(directory, worker_count, memory_limit):
    """Start a Dask scheduler and single-threaded workers on the loopback interface, and yield its address."""
    scheduler_file = directory / "scheduler.json"
    scheduler_file.unlink(missing_ok=True)
    with ExitStack() as stack:

        def start_dask_process(*arguments):
            network_options = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
            command = [sys.executable, "-m", "dask", *map(str, arguments), *network_options]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)

        start_dask_process("scheduler", "--port", 0, "--scheduler-file", scheduler_file)
        resource_options = ("--nworkers", worker_count, "--nthreads", 1, "--memory-limit", memory_limit)
        start_dask_process(
            "worker", "--scheduler-file", scheduler_file, *resource_options, "--local-directory", directory
        )
        time.sleep(5)
        yield json.loads(scheduler_file.read_text())["address"]


def compare_cluster_with_threads(
    directory, training_size, query_count, memory_limit, *cluster_options, write_dataset=write_resampled_adult
):
    """Time `voisin knn` on two local threads and on two Dask workers, and compare the output files."""
    training_path = write_dataset(directory / "large.csv", training_size)
    sample_path = write_dataset(directory / "sample.csv", query_count, has_target=False, seed=1)
    local_output_path = directory / "local.tsv"
    cluster_output_path = directory / "cluster.tsv"
    local_command = build_knn_command(training_path, sample_path, local_output_path)
    cluster_command = build_knn_command(training_path, sample_path, cluster_output_path)
    local_seconds = run_command(*local_command, "--jobs", 2).seconds
    with start_local_cluster(directory, 2, memory_limit) as address:
        warm_up_path = write_resampled_adult(directory / "small.csv", 500)
        run_command(*build_knn_command(warm_up_path, warm_up_path), "--scheduler", address, "--shards", 4)
        cluster_seconds = run_command(*cluster_command, "--scheduler", address, *cluster_options).seconds
    is_identical = filecmp.cmp(local_output_path, cluster_output_path, shallow=False)
    file_size = f"{training_path.stat().st_size / 1e6:,.0f} MB"
    options_text = "".join(f" {option}" for option in cluster_options)
    print(f"{training_size:,} training rows ({file_size}), {query_count:,} sample rows{options_text}:")
    print(
        f"  two threads {format_duration(local_seconds)}, "
        f"two workers of {memory_limit} {format_duration(cluster_seconds)}"
    )
    output_status = "identical" if is_identical else "DIFFERENT"
    print(f"  {local_seconds / cluster_seconds:.0%} of the speed; {output_status} output", flush=True)


def measure_memory_limited_cluster(directory):
    compare_cluster_with_threads(directory, 10_000_000, 100_000, "1GB")


def measure_cluster_sharding(directory):
    for cluster_options in ((), ("--shards", 2)):
        compare_cluster_with_threads(directory, 2_000_000, 1_000_000, "8GB", *cluster_options)


def measure_search_bound_cluster(directory):
    compare_cluster_with_threads(
        directory, 1_000_000, 200_000, "8GB", "--shards", 2, write_dataset=write_uniform_noise
    )


SECTIONS = {
    "sample": measure_large_sample,
    "training": measure_large_training_set,
    "limit": measure_memory_limited_cluster,
    "cluster": measure_cluster_sharding,
    "search": measure_search_bound_cluster,
}


def main(sections):
    print(describe_hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as directory:
        warm_up_path = write_resampled_adult(Path(directory, "small.csv"), 500)
        run_command(*build_knn_command(warm_up_path, warm_up_path))
        for section in sections:
            SECTIONS[section](Path(directory))


if __name__ == "__main__":
    main(sys.argv[1:] or SECTIONS)
