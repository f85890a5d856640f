"""Version checks for workers and schedulers that lack Voisin or have another version of it."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask.dataframe as dd
import pandas as pd
import pytest

from tests.assertions import raises_input_error
from tests.polling import wait_until
from voisin import KNNClassifier

TRAINING_OPTIONS = ["--training", "examples/penguins.tab"]
TABLE = pd.DataFrame({"x": range(12), "y": [0, 1] * 6})
WORKER_ADDRESS_REGEX = r"tcp://127\.0\.0\.1:\d+"


@pytest.fixture(
    params=[
        ("raise ModuleNotFoundError('voisin')", None, "cannot import Voisin"),
        ("__version__ = '0.0.1'", "0.0.1", "has Voisin 0.0.1"),
    ],
    ids=["not installed", "older version"],
)
def stub_package(request, tmp_path):
    """A directory whose `voisin` module shadows the real package, with the expected version and message."""
    source_code, version, message = request.param
    (tmp_path / "voisin.py").write_text(source_code)
    return SimpleNamespace(directory=tmp_path, version=version, message=message)


def wait_for_worker_address(cluster):
    """Wait for the only worker of `cluster`, and return its address."""
    cluster.client.wait_for_workers(1)
    [address] = cluster.client.nthreads()
    return address


def list_worker_plugins(cluster):
    return cluster.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))


def test_version_mismatch_error_names_worker(start_cluster, stub_package, run_process):
    with start_cluster() as cluster:
        cluster.add_worker(stub_package.directory)
        address = wait_for_worker_address(cluster)
        options = [*TRAINING_OPTIONS, "--scheduler", cluster.address]
        for command in (["knn", "--sample", "examples/new-penguins.tsv"], ["evaluate", "knn"]):
            result = run_process(*command, *options, timeout=60, exit_code=2)
            assert f"worker {address} {stub_package.message}" in result.stderr
        frame = dd.from_pandas(TABLE, 2)
        expected_fields = {"role": "worker", "address": address, "version": stub_package.version}
        with cluster.client.as_current():
            with raises_input_error("cluster_version_mismatch", **expected_fields):
                KNNClassifier().fit(frame[["x"]], frame["y"])
            with raises_input_error("cluster_version_mismatch", **expected_fields):
                KNNClassifier().fit(TABLE[["x"]], TABLE["y"]).predict(frame)
        assert not any(name.startswith("voisin") for name in list_worker_plugins(cluster))


def test_version_mismatch_error_names_scheduler(start_cluster, stub_package, run_process):
    with start_cluster(stub_package.directory) as cluster:
        cluster.add_worker()
        result = run_process(
            "evaluate", "knn", *TRAINING_OPTIONS, "--scheduler", cluster.address, timeout=60, exit_code=2
        )
    assert f"scheduler {cluster.address} {stub_package.message}" in result.stderr


def test_version_check_covers_worker_that_joins_during_fit(start_cluster, stub_package):
    frame = dd.from_pandas(TABLE, 2)

    def fit_model(client):
        with client.as_current():
            KNNClassifier().fit(frame[["x"]], frame["y"])

    with ThreadPoolExecutor(1) as pool, start_cluster() as cluster:
        fit_future = pool.submit(fit_model, cluster.client)
        wait_until(lambda: cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        cluster.add_worker(stub_package.directory)
        with raises_input_error(
            "cluster_version_mismatch", role="worker", version=stub_package.version
        ) as exception_info:
            fit_future.result(60)
    assert re.fullmatch(WORKER_ADDRESS_REGEX, exception_info.value.fields["address"])


def test_version_check_covers_worker_that_joins_during_command(start_cluster, stub_package):
    with start_cluster() as cluster:
        initial_worker = cluster.add_worker()
        command = [sys.executable, "-m", "voisin", "study", *TRAINING_OPTIONS, "--epochs", "5000"]
        command += ["--output", stub_package.directory / "study", "--scheduler", cluster.address]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                wait_until(lambda: any(cluster.client.has_what().values()))
                initial_worker.kill()
                cluster.add_worker(stub_package.directory)
                _, stderr = process.communicate(timeout=60)
            finally:
                process.kill()
    assert process.returncode == 2
    assert re.search(f"worker {WORKER_ADDRESS_REGEX} {stub_package.message}", stderr)
