"""A thread pool with cooperative cancellation, for kernels that release the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Protocol, TypeVar

from voisin.base.cpu_limits import count_usable_cores
from voisin.base.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 1024
_thread_state = threading.local()


class TaskCancelled(BaseException):
    """The exception that stops a cancelled task. Like KeyboardInterrupt, it bypasses `except Exception`."""


class Executor(Protocol):
    """An executor of independent tasks. A cluster executor pickles the tasks."""

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield `task(item)` for each of `items`, in order."""


@cache
def _get_pool() -> ThreadPoolExecutor:
    """Return the shared pool. It is reused because starting a thread costs as much as 1,000 queries."""
    return ThreadPoolExecutor(_MAX_THREADS, "voisin")


if hasattr(os, "register_at_fork"):
    # A forked child process has none of the pool's threads, and would wait for them indefinitely.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def _submit_task(task: Callable[..., Result], *arguments: object) -> Future[Result]:
    """Submit `task` to the pool. Run it synchronously if the pool is shut down, as at interpreter exit."""
    try:
        return _get_pool().submit(task, *arguments)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    future: Future[Result] = Future()
    future.set_result(task(*arguments))
    return future


@dataclass(frozen=True)
class Threads:
    """An executor with `jobs` threads, including the caller's, so calls may be nested or concurrent."""

    jobs: int

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield `task(item)` for each of `items`, in order. Cancel the remaining tasks on an early exit."""
        if self.jobs == 1 or len(items) < 2:
            for item in items:
                check_cancelled()
                yield task(item)
            return
        futures: deque[Future[Result]] = deque(Future() for _ in items)
        work_queue = deque(zip(futures, items, strict=True))
        cancel_event = threading.Event()

        def run_next_task() -> bool:
            """Run one task from `work_queue`. Return False if the queue is empty."""
            try:
                future, item = work_queue.popleft()
            except IndexError:
                return False
            try:
                future.set_result(task(item))
            except BaseException as error:
                work_queue.clear()
                future.set_exception(error)
                if not isinstance(error, Exception):
                    raise
            return True

        def run_worker() -> None:
            while run_next_task():
                pass

        worker_count = min(self.jobs, len(items)) - 1
        workers = [_submit_task(_run_cancellable_task, cancel_event, run_worker) for _ in range(worker_count)]
        try:
            while futures:
                while not futures[0].done() and run_next_task():
                    check_cancelled()
                yield futures.popleft().result()
        finally:
            work_queue.clear()
            cancel_event.set()
            wait([worker for worker in workers if not worker.cancel()])

    def stream(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield results like `map`, but consume `items` lazily, with at most `jobs` + 1 tasks pending."""
        if self.jobs == 1:
            yield from map(task, items)
            return
        pending_futures: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending_futures.append(_submit_task(task, item))
                if len(pending_futures) > self.jobs:
                    yield pending_futures.popleft().result()
            while pending_futures:
                yield pending_futures.popleft().result()
        finally:
            wait(pending_futures)

    def run(self, task: Callable[[Item], object], items: Sequence[Item]) -> None:
        """Call `task` on each of `items`, and discard the results."""
        for _ in self.map(task, items):
            pass


def run_off_main_thread(task: Callable[[], Result]) -> Result:
    """Run `task` outside the main thread, so that Ctrl-C stops it only at a `check_cancelled` call."""
    if threading.current_thread() is not threading.main_thread():
        return task()
    cancel_event = threading.Event()
    try:
        future: Future[Result] = _submit_task(_run_cancellable_task, cancel_event, task)
        return future.result()
    finally:
        cancel_event.set()


def _run_cancellable_task(cancel_event: threading.Event, task: Callable[[], Result]) -> Result:
    """Run `task` with `cancel_event` as the event that `check_cancelled` tests in this thread."""
    previous_event = getattr(_thread_state, "cancel_event", None)
    _thread_state.cancel_event = cancel_event
    try:
        return task()
    finally:
        # The pool reuses this thread for other tasks.
        _thread_state.cancel_event = previous_event


def check_cancelled() -> None:
    """Raise `TaskCancelled` if the current thread's task was cancelled, for example by Ctrl-C."""
    cancel_event = getattr(_thread_state, "cancel_event", None)
    if cancel_event is not None and cancel_event.is_set():
        raise TaskCancelled


def count_jobs(jobs: int | None) -> int:
    """Resolve `jobs` to a positive count: None and -1 mean all usable cores, -2 all but one, and so on."""
    if jobs is None:
        return count_usable_cores()
    if not isinstance(jobs, Integral) or jobs == 0:
        raise InputError(
            "invalid_job_count", "The number of jobs must be a non-zero integer, not {value!r}.", value=jobs
        )
    if jobs > 0:
        return int(jobs)
    return max(1, count_usable_cores() + 1 + int(jobs))


def make_slices(length: int, slice_size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of `slice_size` items. The last may be shorter."""
    return [slice(start, min(start + slice_size, length)) for start in range(0, length, slice_size)]
