"""Scalar casts for kernels. Numba sees NumPy's types, and mypy the Python types that kernels annotate.

A cast also gives a literal its general type, so that a routine is not compiled once per literal.
"""

from collections.abc import Callable
from typing import SupportsFloat, SupportsInt, cast

import numpy as np

to_int64 = cast(Callable[[SupportsInt], int], np.int64)
to_uint64 = cast(Callable[[SupportsInt], int], np.uint64)
to_float64 = cast(Callable[[SupportsFloat], float], np.float64)
to_bool = cast(Callable[[object], bool], np.bool_)
