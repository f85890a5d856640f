"""SIMD vectors for kernels: the operations, and the NumPy form in which the interpreter runs each.

LLVM does not vectorize a loop over a dozen columns, and may not reorder a floating-point sum. With vectors, a
loop of any length is vectorized and its summation order is fixed, so results do not depend on the CPU.
Vectors support `abs`, and `+ - * /` with vectors or scalars. `voisin.jit.lane_intrinsics` has the compiled
form of each operation, which checks no bounds.
"""

import ctypes
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from voisin.jit.arrays import LaneVector

LANE_COUNT = 8
_CACHE_LINE_BYTES = 64

_Operand = LaneVector | float | np.float32
_Integer = int | np.integer[Any]
_Index = _Integer | tuple[_Integer, ...]


class _ArrayVector(np.ndarray[Any, Any]):
    """A vector in the interpreter, with its lanes on the last axis. `+=` does not change aliases."""

    __iadd__ = np.ndarray.__add__  # type: ignore[assignment]
    __isub__ = np.ndarray.__sub__  # type: ignore[assignment]
    __imul__ = np.ndarray.__mul__  # type: ignore[assignment]


def _to_vector(values: ArrayLike) -> LaneVector:
    return cast(LaneVector, np.asarray(values).view(_ArrayVector))


def _select_lanes(index: _Index, lane_count: int) -> tuple[Any, ...]:
    """Return the NumPy index of the `lane_count` consecutive elements that start at `index`."""
    *leading_indices, start = index if isinstance(index, tuple) else (index,)
    return *leading_indices, slice(start, start + lane_count)


def pad_to_lanes(column_count: int) -> int:
    """Round `column_count` up to a multiple of `LANE_COUNT`."""
    return -(-column_count // LANE_COUNT) * LANE_COUNT


def allocate_aligned(
    shape: tuple[int, ...], dtype: DTypeLike, allocator: Callable[..., NDArray[np.uint8]] = np.empty
) -> NDArray[Any]:
    """Allocate an array aligned to a cache line. A vector load across two cache lines takes twice as long."""
    buffer = allocator(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))  # type: ignore[arg-type]
    return np.ndarray(shape, dtype, buffer, -address % _CACHE_LINE_BYTES)


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate a zero-filled array aligned to a cache line."""
    return allocate_aligned(shape, dtype, np.zeros)


def independent_range(stop: int) -> Iterable[int]:
    """Act as `range(stop)`, for a loop whose iterations neither depend on each other nor branch on the index.

    The interpreter runs the body once, with a slice as the index, so that NumPy does the looping.
    """
    return [cast(int, slice(stop))]


@dataclass(frozen=True)
class Loader:
    """The operation `load(array, index)`, which reads `lane_count` consecutive elements as `dtype`."""

    dtype: type[np.number]
    lane_count: int

    def __call__(self, array: NDArray[Any], index: _Index) -> LaneVector:
        return _to_vector(array[_select_lanes(index, self.lane_count)].astype(self.dtype))


@dataclass(frozen=True)
class Broadcaster:
    """The operation `broadcast(scalar)`, which returns `lane_count` lanes of `dtype` that hold `scalar`."""

    dtype: type[np.number]
    lane_count: int

    def __call__(self, scalar: float | np.float32) -> LaneVector:
        return _to_vector(np.full(self.lane_count, scalar, self.dtype))


load = Loader(np.float64, LANE_COUNT)
broadcast = Broadcaster(np.float64, LANE_COUNT)


def load_row(matrix: NDArray[Any], index: tuple[int, int]) -> LaneVector:
    """Load a vector from an unpadded `matrix` at `index`, with 0 in the lanes past the end of the row."""
    values = matrix[index[0], index[1] : index[1] + LANE_COUNT]
    lanes = np.zeros((*values.shape[:-1], LANE_COUNT))
    lanes[..., : values.shape[-1]] = values
    return _to_vector(lanes)


def load_word(data: NDArray[np.uint8], index: _Index) -> int:
    """Load the 8 bytes that start at `data[index]` as one int64."""
    return cast(int, data[_select_lanes(index, 8)].view(np.int64)[0])


def store(array: NDArray[Any], index: _Index, lanes: LaneVector) -> None:
    """Write `lanes` to `array`, starting at `index`. For an integer array, the values must be integral."""
    array[_select_lanes(index, np.asarray(lanes).shape[-1])] = lanes


def prefetch(array: NDArray[Any], index: _Index) -> None:
    """Prefetch the cache line of `array[index]` for reading."""


def disable_loop_unrolling() -> None:
    """Disable loop unrolling in the calling function. On SIMD loops, unrolling only slows compilation."""


def get_lane_indices() -> LaneVector:
    """Return the float64 vector (0, 1, ..., LANE_COUNT − 1)."""
    return _to_vector(np.arange(LANE_COUNT, dtype=np.float64))


def shift_lanes(previous: LaneVector, lanes: LaneVector) -> LaneVector:
    """Shift `lanes` up by one index, and fill lane 0 with the last lane of `previous`."""
    return _to_vector(np.append(np.asarray(previous)[-1], np.asarray(lanes)[:-1]))


def _select(
    comparison: np.ufunc, left: object, right: object, if_true: object, if_false: object
) -> LaneVector:
    return _to_vector(np.where(comparison(left, right), cast(ArrayLike, if_true), cast(ArrayLike, if_false)))


def select_if_less(a: LaneVector, b: LaneVector, if_true: LaneVector, if_false: LaneVector) -> LaneVector:
    """Return `if_true` in the lanes where `a < b`, and `if_false` in the others."""
    return _select(np.less, a, b, if_true, if_false)


def select_if_less_equal(
    a: LaneVector, b: LaneVector, if_true: LaneVector, if_false: LaneVector
) -> LaneVector:
    """Return `if_true` in the lanes where `a <= b`, and `if_false` in the others."""
    return _select(np.less_equal, a, b, if_true, if_false)


def select_if_equal(a: LaneVector, b: LaneVector, if_true: LaneVector, if_false: LaneVector) -> LaneVector:
    """Return `if_true` in the lanes where `a == b`, and `if_false` in the others."""
    return _select(np.equal, a, b, if_true, if_false)


def select_min(a: _Operand, b: _Operand) -> LaneVector:
    """Return the minimum of each lane, or `b` where either operand is NaN."""
    return _select(np.less, a, b, a, b)


def select_max(a: _Operand, b: _Operand) -> LaneVector:
    """Return the maximum of each lane, or `b` where either operand is NaN."""
    return _select(np.greater, a, b, a, b)


def replace_nan(values: LaneVector, replacement: _Operand) -> LaneVector:
    """Return `values`, with `replacement` in the lanes that are NaN."""
    return _select(np.equal, values, values, values, replacement)


def round_lanes(values: LaneVector) -> LaneVector:
    """Round each lane to the nearest integer."""
    return _to_vector(np.rint(np.asarray(values)))


def compute_sqrt(values: LaneVector) -> LaneVector:
    """Compute the square root of each lane."""
    return _to_vector(np.sqrt(np.asarray(values)))


def add_product(total: LaneVector, a: LaneVector, b: LaneVector) -> LaneVector:
    """Compute `total + a * b`. The compiled form rounds only once on CPUs with fused multiply-add."""
    return total + a * b


def compute_equality_mask(a: LaneVector, b: LaneVector) -> int:
    """Return a bit mask in which bit i is set if `a` equals `b` in lane i."""
    return int(np.packbits(np.asarray(a) == np.asarray(b), bitorder="little")[0])


def extract_first_masked_int(lanes: LaneVector, mask: int) -> int:
    """Return, as an integer, the lane that corresponds to the lowest set bit of `mask`."""
    return int(np.asarray(lanes)[int(mask & -mask).bit_length() - 1])


def _reduce_lanes(combine: Callable[[Any, Any], object], lanes: LaneVector) -> Any:
    """Reduce a vector to a scalar, by repeatedly combining its two halves."""
    values = np.asarray(lanes)
    while half_count := values.shape[-1] // 2:
        values = np.asarray(combine(values[..., :half_count], values[..., half_count:]))
    return values[..., 0][()]


def reduce_sum(lanes: LaneVector) -> Any:
    """Return the sum of the lanes."""
    return _reduce_lanes(np.add, lanes)


def reduce_max(lanes: LaneVector) -> Any:
    """Return the maximum of the lanes."""
    return _reduce_lanes(select_max, lanes)


def reduce_min(lanes: LaneVector) -> Any:
    """Return the minimum of the lanes."""
    return _reduce_lanes(select_min, lanes)
