"""The connection to a Dask scheduler, and the startup of a local cluster."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING

from voisin.base.errors import InputError
from voisin.base.threads import count_jobs
from voisin.distributed.workers import check_worker_versions

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

_CONNECT_TIMEOUT_SECONDS = 4
_WORKER_TIMEOUT_SECONDS = 30
_LOOPBACK_HOST = "127.0.0.1"


@contextmanager
def connect_to_scheduler(address: str, jobs: int | None) -> Iterator["Client"]:
    """Yield a client of the scheduler at `address`, which is Dask's default client within the block.

    The address "local" starts a cluster on this machine, with `jobs` workers.
    """
    try:
        import dask
        import distributed
    except ImportError:
        raise InputError(
            "dask_not_installed",
            "`scheduler` requires Dask. Install Voisin with its Dask extra: pip install '.[dask]'",
        ) from None
    with ExitStack() as stack:
        # Rows are embedded in the task graph deliberately: scattered data is lost if its worker dies.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}))
        cluster = address
        if address == "local":
            with _defer_interrupts():
                cluster = stack.enter_context(_start_local_cluster(count_jobs(jobs)))
        try:
            client = stack.enter_context(distributed.Client(cluster, timeout=_CONNECT_TIMEOUT_SECONDS))
        except (OSError, ValueError):
            raise InputError(
                "scheduler_unreachable",
                "No Dask scheduler responds at {address:quoted}. Check the address, which has the form "
                "tcp://host:8786, or set `scheduler='local'`.",
                address=address,
            ) from None
        try:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(
                "no_workers",
                "The scheduler has no workers. Start at least one with: dask worker {address}",
                address=address,
            ) from None
        stack.enter_context(check_worker_versions(client))
        try:
            yield client
        except distributed.KilledWorker:
            raise InputError(
                "workers_killed",
                "Every worker that ran one of the tasks was killed, most likely because it ran out of "
                "memory. Give the workers more memory, or increase `shards`.",
            ) from None
        except distributed.client.CancelledError as error:
            raise InputError(
                "computation_cancelled",
                "The cluster cancelled the computation: {reason}",
                reason=str(error).splitlines()[0],
            ) from None


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Defer SIGINT until the block exits. Processes started in the block inherit the blocked signal.

    On Ctrl-C, a terminal signals every process of the command, and each worker would print a traceback. With
    the signal blocked, this process stops the workers instead.
    """
    if not hasattr(signal, "pthread_sigmask") or threading.current_thread() is not threading.main_thread():
        yield
        return
    # Starting the resource tracker unblocks SIGINT, so start it first.
    resource_tracker.ensure_running()
    received_signals: list[int] = []
    # Threads that are already running still receive the signal.
    previous_handler = signal.signal(signal.SIGINT, lambda number, _: received_signals.append(number))
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        signal.signal(signal.SIGINT, previous_handler)
    if received_signals:
        signal.raise_signal(signal.SIGINT)


def _start_local_cluster(worker_count: int) -> "LocalCluster":
    """Start a cluster of `worker_count` single-threaded workers on the loopback interface."""
    from distributed import LocalCluster

    # By default, the dashboards would listen on every network interface.
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host=_LOOPBACK_HOST,
        dashboard_address=f"{_LOOPBACK_HOST}:0",
        worker_dashboard_address=f"{_LOOPBACK_HOST}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )
