"""All uses of Numba's private API, except for the intrinsics that emit SIMD code.

Check this module against a new Numba version before raising the upper bound in pyproject.toml.
"""

import pickle
from collections.abc import Callable
from typing import Protocol

from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

# Undocumented options of `numba.njit`.
NO_ALLOCATION = {"_nrt": False}
NO_C_WRAPPER = {"no_cfunc_wrapper": True}
NO_PYTHON_WRAPPER = {"no_cpython_wrapper": True}


class CodeStore(Protocol):
    """Storage for the compiled code of one function with one signature."""

    def load(self) -> bytes | None: ...

    def save(self, code: bytes) -> None: ...


def get_cpu_target() -> tuple[str, str, str]:
    """Return the target triple, the CPU name and the CPU features that Numba compiles for."""
    target: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
    return target


def get_target_features() -> frozenset[str]:
    """Return the CPU features that Numba compiles for, which may be a subset of the host's."""
    _, _, features = get_cpu_target()
    return frozenset(feature[1:] for feature in features.split(",") if feature.startswith("+"))


def serialize_closure(function: Callable[..., object]) -> bytes:
    """Serialize the closure variables of `function`, which Numba compiles into it as constants."""
    serialized_values: bytes = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
    return serialized_values


def set_cache(dispatcher: Dispatcher, store: CodeStore) -> None:
    """Make `dispatcher` cache its code in `store` instead of Numba's cache files."""
    dispatcher._cache = _CodeStoreCache(store)


class _CodeStoreCache(NullCache):
    """An adapter from Numba's cache interface to a `CodeStore`."""

    def __init__(self, store: CodeStore) -> None:
        self._store = store

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        """Rebuild the compilation result from the store, or return None on a cache miss."""
        code = self._store.load()
        if code is None:
            return None
        # Numba's cache would load the compiler's registries here. They import SciPy, and take a third of a
        # small command's run time. Compiled code needs at most the Numba runtime (NRT), which is compiled in
        # each process, so initialize that only if the code refers to one of its functions.
        if b"NRT_" in code:
            rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: object, result: CompileResult) -> None:
        """Save `result`, unless it has dynamic globals, whose addresses are valid only in this process."""
        if not result.library.has_dynamic_globals:
            self._store.save(serialize.dumps(result._reduce()))
