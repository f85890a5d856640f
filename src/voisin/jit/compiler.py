"""The decorators that mark Python functions for compilation to machine code. They do not import Numba."""

import os
import threading
from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from voisin.base.threads import run_off_main_thread
from voisin.jit.deferral import interpreter_budget, is_jit_disabled, should_avoid_numba_import
from voisin.jit.source_digest import compute_source_digest

if TYPE_CHECKING:
    from voisin.jit.code_cache import KernelCacheFile

Function = TypeVar("Function", bound=Callable[..., object])

_compile_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A forked child process must not inherit the lock while another thread holds it.
    os.register_at_fork(
        before=_compile_lock.acquire,
        after_in_parent=_compile_lock.release,
        after_in_child=_compile_lock.release,
    )


class Kernel:
    """A function that is compiled, or loaded from the cache, on the first call that is not interpreted."""

    __qualname__: str

    def __init__(
        self,
        function: Callable[..., object],
        interpreter_cost: Callable[..., float] | None,
        options: dict[str, object],
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self.options = options
        self.interpreter_cost = interpreter_cost
        self._compiled_function: Callable[..., object] | None = None
        # Hash the sources at import time: an upgrade may replace the files before the first call.
        self._source_digest = compute_source_digest(function.__module__)

    def __call__(self, *arguments: object) -> Any:
        if self._compiled_function is not None:
            return self._compiled_function(*arguments)
        if self._should_interpret(arguments):
            # Compiled code neither warns nor raises on overflow or on division by zero.
            with np.errstate(all="ignore"):
                return self.function(*arguments)
        return self.load()(*arguments)

    def __reduce__(self) -> str:
        return self.__qualname__

    @cached_property
    def cache_file(self) -> "KernelCacheFile":
        """The file that holds the compiled code. Accessing it imports Numba."""
        from voisin.jit.code_cache import KernelCacheFile

        return KernelCacheFile(self.function, self._source_digest, self.options)

    @property
    def is_compiled(self) -> bool:
        """Whether the compiled code is loaded or cached."""
        return self._compiled_function is not None or self.cache_file.exists()

    def load(self) -> Callable[..., object]:
        """Return the compiled function, after loading it from the cache or compiling it if necessary."""
        # LLVM calls back into Python, and a KeyboardInterrupt raised in such a callback is lost.
        return self._compiled_function or run_off_main_thread(self._load_once)

    def _should_interpret(self, arguments: tuple[object, ...]) -> bool:
        """Return whether to interpret this call. If so, its cost is deducted from `interpreter_budget`."""
        if is_jit_disabled():
            return True
        if self.interpreter_cost is None or (not should_avoid_numba_import() and self.is_compiled):
            return False
        return interpreter_budget.try_spend(self.interpreter_cost(*arguments))

    def _load_once(self) -> Callable[..., object]:
        from voisin.jit.backend import compile_function

        with _compile_lock:
            if self._compiled_function is None:
                self._compiled_function = compile_function(self.function, self.options, self.cache_file)
        return self._compiled_function


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(
    *, interpreter_cost: Callable[..., float] | None = None, **options: object
) -> Callable[[Function], Function]: ...
def kernel(
    function: Callable[..., object] | None = None,
    /,
    *,
    interpreter_cost: Callable[..., float] | None = None,
    **options: object,
) -> object:
    """Compile `function` on its first call, for the single signature that its annotations define.

    Parameters are `int`, `float`, `bool`, the arrays of `voisin.jit.arrays`, or named tuples of those. The
    kernel releases the GIL and cannot allocate, so the caller passes in every array. This lets Numba omit
    reference counting, which would cost more than most operations. `options` are passed to `numba.njit`.

    `interpreter_cost` takes the arguments of a call, and estimates its nanoseconds in the interpreter. With
    it, small calls are interpreted instead of compiled, so the two must give bit-identical results.
    """
    if function is None:
        return partial(Kernel, interpreter_cost=interpreter_cost, options=options)
    return Kernel(function, interpreter_cost, options)


def routine(function: Function) -> Function:
    """Mark a function that kernels call. It is compiled into each such kernel, and cached with it."""
    return _mark_routine(function)


def inline(function: Function) -> Function:
    """Mark a routine that LLVM must inline."""
    return _mark_routine(function, forceinline=True)


def template(function: Function) -> Function:
    """Mark a routine that takes functions as arguments.

    Numba inlines it before type inference. Otherwise those functions would be recompiled in every process.
    """
    return _mark_routine(function, inline="always")


def _mark_routine(function: Function, **options: object) -> Function:
    """Attach the `numba.njit` options to `function`, which remains a plain function for Python callers."""
    function.routine_options = options  # type: ignore[attr-defined]
    return function
