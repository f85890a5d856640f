"""Array type annotations, which serve both mypy and the Numba signatures of kernels."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)
Fields = TypeVar("Fields", bound=tuple[object, ...])


class Layout(NamedTuple):
    """The annotation metadata from which, with the dtype, the Numba type of an array is derived."""

    ndim: int
    is_writable: bool


# All arrays are C-contiguous. A kernel may write only to the `Out` types.
Vector = Annotated[NDArray[Scalar], Layout(1, is_writable=False)]
Matrix = Annotated[NDArray[Scalar], Layout(2, is_writable=False)]
Array3D = Annotated[NDArray[Scalar], Layout(3, is_writable=False)]
OutVector = Annotated[NDArray[Scalar], Layout(1, is_writable=True)]
OutMatrix = Annotated[NDArray[Scalar], Layout(2, is_writable=True)]
OutArray3D = Annotated[NDArray[Scalar], Layout(3, is_writable=True)]

# For arrays whose element type varies. These cannot annotate kernel parameters.
IndexVector = NDArray[np.integer[Any]]
"""Indices or counts, of any integer type."""
TargetVector = NDArray[Any]
"""One target or prediction per row: int32 class codes, or float64 values for regression."""


def make_read_only(tuple_type: Callable[..., Fields], *values: object) -> Fields:
    """Create a `tuple_type` from `values`, with read-only views of the arrays, as kernel signatures need."""
    views = [value.view() if isinstance(value, np.ndarray) else value for value in values]
    for view in views:
        if isinstance(view, np.ndarray):
            view.setflags(write=False)
    return tuple_type(*views)


class LaneVector(Protocol):
    """The annotation of a SIMD vector within a kernel. Operators act on each lane, and broadcast scalars."""

    def __add__(self, other: "LaneVector | float | np.float32", /) -> "LaneVector": ...
    def __radd__(self, other: float, /) -> "LaneVector": ...
    def __sub__(self, other: "LaneVector | float | np.float32", /) -> "LaneVector": ...
    def __rsub__(self, other: float, /) -> "LaneVector": ...
    def __mul__(self, other: "LaneVector | float | np.float32", /) -> "LaneVector": ...
    def __rmul__(self, other: float, /) -> "LaneVector": ...
    def __truediv__(self, other: "LaneVector | float | np.float32", /) -> "LaneVector": ...
    def __rtruediv__(self, other: float, /) -> "LaneVector": ...
    def __neg__(self) -> "LaneVector": ...
    def __abs__(self) -> "LaneVector": ...
