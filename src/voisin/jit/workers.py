"""Compilation of several kernels in parallel processes, because Numba compiles on only one thread.

A worker reads the name of one kernel per line from stdin, and answers with an empty line once it is cached.
"""

import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import cast

from voisin.base.cpu_limits import count_usable_cores
from voisin.base.threads import check_cancelled
from voisin.jit.compiler import Kernel
from voisin.jit.deferral import is_jit_disabled

# A worker needs about 200 MB and a second to start, and a job has only a few large kernels.
_MAX_IMPLICIT_PROCESSES = 4
_POLL_SECONDS = 0.02

# Held during `precompile`. Other threads then compile on demand, without starting more workers.
_precompile_lock = threading.Lock()


def list_kernels(module: ModuleType) -> list[Kernel]:
    """List the kernels that `module` defines, in source order."""
    return [
        value
        for value in vars(module).values()
        if isinstance(value, Kernel) and value.function.__module__ == module.__name__
    ]


@cache
def precompile(*sources: ModuleType | Callable[..., object]) -> None:
    """Compile on all cores the uncached kernels that a job is about to call. Repeated calls do nothing.

    Each of `sources` is a kernel or a module of kernels. List the slowest to compile first.
    """
    process_count = min(count_usable_cores(), _MAX_IMPLICIT_PROCESSES)
    if is_jit_disabled() or process_count < 2 or not _precompile_lock.acquire(blocking=False):
        return
    try:
        kernels = []
        for source in sources:
            kernels += list_kernels(source) if isinstance(source, ModuleType) else [cast(Kernel, source)]
        # Workers deliver their results through the cache, so it must be writable.
        uncached_kernels = [
            kernel for kernel in kernels if not kernel.is_compiled and kernel.cache_file.can_create()
        ]
        compile_in_parallel(uncached_kernels, process_count)
    finally:
        _precompile_lock.release()


def compile_in_parallel(
    kernels: Sequence[Kernel], process_count: int, advance_progress: Callable[[float], None] = lambda _: None
) -> None:
    """Compile `kernels` into the cache, in this process and in workers that exit before the call returns."""
    pending_kernels = deque(kernels)
    finished_kernels: list[Kernel] = []
    # In a frozen application, `sys.executable` is the application itself.
    can_start_workers = bool(sys.executable) and not getattr(sys, "frozen", False)
    worker_count = min(process_count, len(kernels)) - 1 if can_start_workers else 0
    with ExitStack() as exit_stack:
        with suppress(OSError):
            for _ in range(worker_count):
                _start_worker(pending_kernels, finished_kernels, exit_stack)
        reported_count = 0
        while reported_count < len(kernels):
            if kernel := _pop_kernel(pending_kernels):
                kernel.load()
                finished_kernels.append(kernel)
            else:
                check_cancelled()
                time.sleep(_POLL_SECONDS)
            finished_count = len(finished_kernels)
            advance_progress(finished_count - reported_count)
            reported_count = finished_count


def _pop_kernel(pending_kernels: deque[Kernel]) -> Kernel | None:
    """Atomically remove and return the first of `pending_kernels`, or None if there is none."""
    with suppress(IndexError):
        return pending_kernels.popleft()
    return None


def _start_worker(
    pending_kernels: deque[Kernel], finished_kernels: list[Kernel], exit_stack: ExitStack
) -> None:
    """Start a worker that moves `pending_kernels` to `finished_kernels`, and that `exit_stack` kills.

    If the worker fails, its kernel is finished but not cached, and so is compiled by its first call.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import run_worker; run_worker()"],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    exit_stack.enter_context(process)

    def feed_worker() -> None:
        assert process.stdin is not None and process.stdout is not None
        # Take no kernel until the worker has started, since this process may finish before then.
        is_ready = bool(process.stdout.readline())
        while is_ready and (kernel := _pop_kernel(pending_kernels)):
            with suppress(OSError):
                process.stdin.write(f"{kernel.function.__module__} {kernel.__qualname__}\n".encode())
            is_ready = bool(process.stdout.readline())
            finished_kernels.append(kernel)

    thread = threading.Thread(target=feed_worker, daemon=True)
    thread.start()
    exit_stack.callback(thread.join)
    exit_stack.callback(process.kill)


def run_worker() -> None:
    """Compile the kernels that stdin names. Exit as soon as it is closed, as when the parent is killed."""
    from voisin.jit.backend import initialize_compiler

    def compile_kernel(module_name: str, kernel_name: str) -> None:
        try:
            getattr(import_module(module_name), kernel_name).load()
        finally:
            print(flush=True)

    initialize_compiler()
    print(flush=True)
    executor = ThreadPoolExecutor(1)
    for line in sys.stdin:
        executor.submit(compile_kernel, *line.split())
    os._exit(0)
