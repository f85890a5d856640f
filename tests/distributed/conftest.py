import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from tests.polling import wait_until


@contextmanager
def _start_dask_process(*arguments, python_path=None):
    """Run a Dask command on loopback. Modules in the directory `python_path` shadow the installed ones."""
    command = [sys.executable, "-m", "dask", *map(str, arguments)]
    command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    environment = os.environ | ({"PYTHONPATH": str(python_path)} if python_path else {})
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="package")
def start_cluster(tmp_path_factory):
    """Start a scheduler process on loopback. The cluster has no workers until `add_worker` is called."""
    from distributed import Client

    @contextmanager
    def start_scheduler(python_path=None):
        directory = tmp_path_factory.mktemp("cluster")
        scheduler_file = directory / "scheduler.json"
        scheduler_options = ["--port", 0, "--scheduler-file", scheduler_file]
        with ExitStack() as stack:
            stack.enter_context(_start_dask_process("scheduler", *scheduler_options, python_path=python_path))
            wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
            address = json.loads(scheduler_file.read_text())["address"]

            def add_worker(python_path=None):
                options = ["--nthreads", 1, "--no-nanny", "--local-directory", directory]
                return stack.enter_context(
                    _start_dask_process("worker", address, *options, python_path=python_path)
                )

            client = stack.enter_context(Client(address, set_as_default=False))
            yield SimpleNamespace(address=address, add_worker=add_worker, client=client)

    return start_scheduler


@pytest.fixture(scope="package")
def cluster(start_cluster):
    """A scheduler process with two worker processes."""
    with start_cluster() as cluster:
        cluster.workers = [cluster.add_worker(), cluster.add_worker()]
        cluster.client.wait_for_workers(2)
        yield cluster
