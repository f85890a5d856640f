"""A limit of one thread for NumPy's BLAS library.

BLAS threads busy-wait after each call, which halves the speed of Voisin's threads. The BLAS thread count can
also change the last digits of a matrix product.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)
_lock = threading.Lock()
_active_limit = ExitStack()
_reference_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the block.

    The limit is process-wide, so it is reference-counted: the first block to enter sets it, and the last to
    exit removes it.
    """
    global _reference_count
    with _lock:
        if _reference_count == 0:
            _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if _reference_count == 0:
                _active_limit.close()
