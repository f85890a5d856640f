import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from tests.assertions import assert_diagnostic, find_notices
from tests.edge_case_tables import MIXED_COLUMN_KINDS, generate_split_table
from tests.polling import wait_until

# Discrete columns, which produce many tied distances.
DISCRETE_COLUMN_KINDS = ["small integers", "two levels", "many levels"]
ROWS_PER_FILE = 400


def write_tables(directory, column_kinds, row_count=1500, sample_row_count=300):
    """Write train.csv, its rows split over parts/*.csv, the regression table sizes.csv, and sample.csv."""
    X_train, y_train, X_test = generate_split_table(
        column_kinds, row_count, sample_row_count=sample_row_count
    )
    training = X_train.assign(y=np.array(["a", "b", None])[y_train], size=y_train * 2.5 + X_train.index % 7)
    # Sort by class, so that the shards differ in their labels, levels and means.
    training = training.sort_values("y")
    classification_table = training.drop(columns="size")
    classification_table.to_csv(directory / "train.csv", index=False)
    training.drop(columns="y").to_csv(directory / "sizes.csv", index=False)
    (directory / "parts").mkdir()
    for start in range(0, row_count, ROWS_PER_FILE):
        partition = classification_table[start : start + ROWS_PER_FILE]
        partition.to_csv(directory / "parts" / f"{start:05}.csv", index=False)
    X_test.to_csv(directory / "sample.csv", index=False)


@pytest.mark.parametrize("column_kinds", [MIXED_COLUMN_KINDS, DISCRETE_COLUMN_KINDS])
@pytest.mark.parametrize(
    ("training_source", "shard_options", "options"),
    [
        ("train.csv", [], ["--probabilities"]),
        (
            "train.csv",
            ["--shards", 7],
            ["--probabilities", "--vote", "distance", "--class-weight", "balanced"],
        ),
        ("parts", ["--shards", 4], ["--probabilities", "--k", 450, "--metric", "euclidean"]),
        ("parts/*.csv", ["--shards", 2], ["--probabilities", "--k", 2]),
        ("sizes.csv", ["--shards", 3], ["--target", "size", "--numeric", "size", "--vote", "distance"]),
    ],
)
def test_knn_on_cluster_matches_local_run(
    cluster, run_command, tmp_path, column_kinds, training_source, shard_options, options
):
    write_tables(tmp_path, column_kinds)
    command = ["knn", "--sample", tmp_path / "sample.csv", *options]
    local_source = "train.csv" if "parts" in training_source else training_source
    expected = run_command(*command, "--training", tmp_path / local_source)
    actual = run_command(
        *command, "--training", tmp_path / training_source, "--scheduler", cluster.address, *shard_options
    )
    assert actual.stdout == expected.stdout
    expected_notices = find_notices(expected.notices, "unlabeled_rows_dropped")
    assert find_notices(actual.notices, "unlabeled_rows_dropped") == expected_notices


def test_evaluate_and_study_on_cluster_match_local_run(cluster, run_command, tmp_path):
    write_tables(tmp_path, MIXED_COLUMN_KINDS, row_count=150)
    local_options = ["--training", tmp_path / "train.csv"]
    cluster_options = [*local_options, "--scheduler", cluster.address]
    expected = json.loads(run_command("evaluate", "knn", *local_options, "--json").stdout)
    actual = json.loads(run_command("evaluate", "knn", *cluster_options, "--json").stdout)
    assert actual == expected

    study_command = ["study", "--subsets", 1, "--patterns", 2, "--epochs", 12]
    run_command(*study_command, *local_options, "--output", tmp_path / "local")
    run_command(*study_command, *cluster_options, "--output", tmp_path / "cluster")
    assert (tmp_path / "cluster" / "log.txt").read_text() == (tmp_path / "local" / "log.txt").read_text()


@contextmanager
def start_streaming_knn(directory, *options, **popen_kwargs):
    """Start `voisin knn`, write 600,000 sample rows to its stdin, and yield it with stdin still open."""
    write_tables(directory, MIXED_COLUMN_KINDS, sample_row_count=2000)
    header, _, rows = (directory / "sample.csv").read_bytes().partition(b"\n")
    command = [sys.executable, "-m", "voisin", "knn", "--training", directory / "train.csv", "--sample", "-"]
    command += ["--output", directory / "out.tsv", "--quiet", *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **popen_kwargs) as process:
        process.stdin.write(header + b"\n" + rows * 300)
        yield process


def test_knn_output_is_unchanged_when_worker_is_killed(cluster, tmp_path):
    for directory_name in ("local", "cluster"):
        (tmp_path / directory_name).mkdir()
    with start_streaming_knn(tmp_path / "local") as local_process:
        pass
    assert local_process.returncode == 0
    with start_streaming_knn(
        tmp_path / "cluster", "--scheduler", cluster.address, "--shards", "4"
    ) as process:
        wait_until(lambda: all(cluster.client.has_what().values()))
        cluster.workers.pop().kill()
    assert process.returncode == 0
    assert (tmp_path / "cluster" / "out.tsv").read_bytes() == (tmp_path / "local" / "out.tsv").read_bytes()
    cluster.workers.append(cluster.add_worker())
    cluster.client.wait_for_workers(2)


def is_alive(process):
    return process.is_running() and process.status() != "zombie"


@pytest.mark.skipif(
    sys.platform != "linux", reason="on other systems, SIGKILL leaves a hidden temporary file"
)
@pytest.mark.parametrize(("stop_method", "expected_exit_code"), [("terminate", 130), ("kill", -9)])
def test_local_cluster_listens_on_loopback_and_exits_with_command(tmp_path, stop_method, expected_exit_code):
    with start_streaming_knn(tmp_path, "--scheduler", "local", "--jobs", "2") as process:
        parent = psutil.Process(process.pid)
        process_tree = [parent, *parent.children(recursive=True)]
        listening_addresses = {
            connection.laddr.ip
            for member in process_tree
            for connection in member.net_connections()
            if connection.status == "LISTEN"
        }
        getattr(process, stop_method)()
        process.communicate(timeout=60)
    assert process.returncode == expected_exit_code
    assert len(process_tree) > 2
    assert listening_addresses == {"127.0.0.1"}
    wait_until(lambda: not any(map(is_alive, process_tree)), timeout=20)
    assert {path.name for path in tmp_path.iterdir()} == {"train.csv", "sizes.csv", "sample.csv", "parts"}


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX process groups")
@pytest.mark.parametrize("phase", ["startup", "prediction"])
def test_sigint_stops_local_cluster_without_error_output(tmp_path, phase):
    cluster_options = ["--scheduler", "local", "--jobs", "2"]
    popen_kwargs = {
        "stderr": subprocess.PIPE,
        "process_group": 0,
        # If pytest runs as a background job, the child would inherit SIG_IGN for SIGINT.
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    if phase == "startup":
        command = [sys.executable, "-m", "voisin", "study", "--training", "examples/penguins.tab", "--quiet"]
        command += ["--output", tmp_path / "study", "--epochs", "5000", *cluster_options]
        process_context = subprocess.Popen(command, **popen_kwargs)
    else:
        process_context = start_streaming_knn(tmp_path, *cluster_options, **popen_kwargs)
    with process_context as process:
        wait_until(lambda: len(psutil.Process(process.pid).children()) > 2)
        # A terminal sends SIGINT to the process group, which includes the workers.
        os.killpg(process.pid, signal.SIGINT)
        # Close stdin, as an interrupted producer would. Python may defer the signal until a read returns.
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == 130
    assert stderr.decode() == ""


def test_unreachable_scheduler_error_names_address(run_command, tmp_path):
    write_tables(tmp_path, MIXED_COLUMN_KINDS, row_count=50)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        result = run_command(
            "evaluate", "knn", "--training", tmp_path / "train.csv", "--scheduler", address, exit_code=2
        )
    assert_diagnostic(result.error, "scheduler_unreachable", address=address)


def test_missing_dask_error_names_package_extra(run_command, tmp_path, monkeypatch):
    write_tables(tmp_path, MIXED_COLUMN_KINDS, row_count=50)
    monkeypatch.setitem(sys.modules, "distributed", None)
    file_options = ["--training", tmp_path / "train.csv", "--sample", tmp_path / "sample.csv"]
    result = run_command("knn", *file_options, "--scheduler", "local", exit_code=2)
    assert_diagnostic(result.error, "dask_not_installed")
    assert "[dask]" in result.stderr
