"""Waiting for results from a cluster, with a check that every worker has this version of Voisin.

A worker without it cannot unpickle its tasks. Dask does not report that, so the client would hang.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from voisin.base.errors import InputError
from voisin.base.version import VERSION

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future, Worker, WorkerPlugin

_VERSION_REFERENCE = "voisin:__version__"
_POLL_INTERVAL_SECONDS = 0.5
_active_version_check: ContextVar[Callable[[], None] | None] = ContextVar("version_check", default=None)


def get_current_client() -> "Client | None":
    """Return the client that Dask currently computes on, or None if it uses an in-process scheduler."""
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    return client if hasattr(client, "register_plugin") else None


@contextmanager
def check_worker_versions(client: "Client | None") -> Iterator[Callable[[], None]]:
    """Raise InputError unless the scheduler and the workers of `client` have this version of Voisin.

    Yield a function that repeats the check, to include workers that joined later. A nested block reuses the
    check of the outer block.
    """
    outer_check = _active_version_check.get()
    if client is None or outer_check is not None:
        yield outer_check or (lambda: None)
        return
    _check_scheduler_version(client)
    topic = f"voisin-version-{uuid4().hex}"

    def check_mismatch_events() -> None:
        for _, (address, version) in client.get_events(topic):
            raise _create_version_error("worker", address, version)

    token = _active_version_check.set(check_mismatch_events)
    try:
        # The call fails if a worker dies during it, but the other workers still receive the plugin.
        with suppress(OSError):
            client.register_plugin(_create_version_plugin(topic), name=topic)
        check_mismatch_events()
        yield check_mismatch_events
    finally:
        _active_version_check.reset(token)
        # This fails if the scheduler or a worker has exited, which must not mask the outcome of the block.
        with suppress(Exception):
            client.unregister_worker_plugin(topic)


def wait_for_result(future: "Future") -> Any:
    """Return the result of `future`, and poll for version mismatches while waiting."""
    with check_worker_versions(future.client) as check_versions:
        while not future.done():
            check_versions()
            with suppress(TimeoutError):
                future.exception(timeout=_POLL_INTERVAL_SECONDS)
        check_versions()
        return future.result()


def compute_tasks(tasks: Sequence["Delayed"]) -> list[Any]:
    """Compute `tasks` as one graph on Dask's current scheduler, and return their results."""
    import dask

    client = get_current_client()
    if client is None:
        return list(dask.compute(*tasks, optimize_graph=False))
    with check_worker_versions(client):
        return [wait_for_result(future) for future in client.compute(list(tasks), optimize_graph=False)]


def _check_scheduler_version(client: "Client") -> None:
    """Raise InputError unless the scheduler, which unpickles every graph, has this version of Voisin."""
    try:
        version = client.run_on_scheduler(resolve_name, _VERSION_REFERENCE)
    except (ImportError, AttributeError):
        version = None
    if version != VERSION:
        raise _create_version_error("scheduler", client.scheduler.address, version)


def _create_version_plugin(topic: str) -> "WorkerPlugin":
    """Create a worker plugin that logs an event to `topic` if the worker lacks this version of Voisin.

    Dask runs a plugin on every current and future worker, before that worker accepts more tasks.
    """
    from distributed import WorkerPlugin

    # A local class is pickled by value, so a worker can load it without Voisin. It must not use Voisin code.
    class VersionReporter(WorkerPlugin):
        """A plugin that reports the address and the Voisin version of a mismatched worker."""

        async def setup(self, worker: "Worker") -> None:
            try:
                version = resolve_name(_VERSION_REFERENCE)
            except (ImportError, AttributeError):
                version = None
            if version != VERSION:
                await worker.scheduler.log_event(topic=topic, msg=(worker.address, version))

    return VersionReporter()


def _create_version_error(role: str, address: str, version: str | None) -> InputError:
    """Create the error for a worker or scheduler that has Voisin `version`, or None if it has no Voisin."""
    return InputError(
        "cluster_version_mismatch",
        "The Dask {role} {address} cannot import Voisin. Install Voisin {expected_version} there, and "
        "restart it."
        if version is None
        else "The Dask {role} {address} has Voisin {version}. Install Voisin {expected_version} there, and "
        "restart it.",
        role=role,
        address=address,
        version=version,
        expected_version=VERSION,
    )
