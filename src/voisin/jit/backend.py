"""Compilation of a kernel's Python function, and of the routines that it calls, with Numba."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import CodeType, FunctionType
from typing import Any, cast, get_args, get_type_hints

import numba
import numpy as np
from numba import types
from numba.core import event

from voisin.base.threads import check_cancelled
from voisin.jit.lane_intrinsics import find_intrinsic
from voisin.jit.numba_internals import NO_ALLOCATION, NO_C_WRAPPER, NO_PYTHON_WRAPPER, CodeStore, set_cache

_SCALAR_TYPES: dict[object, types.Type] = {int: types.int64, float: types.float64, bool: types.boolean}
_DEFAULT_OPTIONS: dict[str, object] = {"error_model": "numpy", **NO_C_WRAPPER, **NO_ALLOCATION}


def compile_function(
    function: Callable[..., object], options: Mapping[str, object], store: CodeStore
) -> Callable[..., object]:
    """Return the Numba dispatcher of `function`, with its code loaded from `store` or newly compiled."""
    hints = get_type_hints(function, include_extras=True)
    signature = tuple(_to_numba_type(hint) for name, hint in hints.items() if name != "return")
    dispatcher = numba.njit(_link_function(function), nogil=True, **{**_DEFAULT_OPTIONS, **options})
    set_cache(dispatcher, store)
    with event.install_listener("numba:run_pass", _CancellationListener()), _pause_garbage_collection():
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return cast(Callable[..., object], dispatcher)


def initialize_compiler() -> None:
    """Compile a trivial function, since the first compilation in a process loads Numba's registries."""
    with _pause_garbage_collection():
        numba.njit(types.none(), **_DEFAULT_OPTIONS)(lambda: None)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector, which Numba's many allocations would trigger to little effect."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _link_function(function: Any) -> FunctionType:
    """Return a copy of `function` whose globals hold the compiled form of each routine and lane operation."""
    global_values = dict(function.__globals__)
    for name in global_values.keys() & _iter_names(function.__code__):
        value = global_values[name]
        if hasattr(value, "routine_options"):
            global_values[name] = _create_routine_dispatcher(value)
        else:
            global_values[name] = find_intrinsic(value) or value
    return FunctionType(function.__code__, global_values, None, function.__defaults__, function.__closure__)


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that `code` and its nested functions refer to."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


@cache
def _create_routine_dispatcher(function: Any) -> object:
    """Create the dispatcher of a routine. It is cached, so that kernels share the routine's compiled code."""
    return numba.njit(
        _link_function(function), **_DEFAULT_OPTIONS, **NO_PYTHON_WRAPPER, **function.routine_options
    )


class _CancellationListener(event.Listener):
    """A listener that lets Ctrl-C cancel a compilation between two of Numba's passes."""

    def on_start(self, event: event.Event) -> None:
        check_cancelled()

    def on_end(self, event: event.Event) -> None:
        pass


def _to_numba_type(hint: object) -> types.Type:
    """Convert the annotation of a scalar, a named tuple or an array to its Numba type."""
    if hint in _SCALAR_TYPES:
        return _SCALAR_TYPES[hint]
    if hasattr(hint, "_fields"):
        field_hints = get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types([_to_numba_type(field_hint) for field_hint in field_hints], hint)
    array_hint, layout = get_args(hint)
    dtype_hint = get_args(array_hint)[-1]
    dtype_arguments = get_args(dtype_hint)
    dtype = np.dtype(dtype_arguments[0] if dtype_arguments else dtype_hint)
    return types.Array(numba.from_dtype(dtype), layout.ndim, "C", readonly=not layout.is_writable)
