"""Monotone piecewise linear functions of numeric columns, with one SIMD lane per piece."""

from typing import NamedTuple, Self

import numpy as np

from voisin.jit.arrays import LaneVector, Matrix, OutMatrix, Vector, make_read_only
from voisin.jit.compiler import inline, kernel
from voisin.jit.lanes import (
    LANE_COUNT,
    add_product,
    broadcast,
    disable_loop_unrolling,
    load,
    reduce_sum,
    select_max,
    select_min,
    store,
)

PIECE_COUNT = LANE_COUNT
# The first and the last piece continue beyond their knots for this many times their width.
_MAX_EXTRAPOLATION = 1e6
_MIN_WIDTH = 1e-300


class Pieces(NamedTuple):
    """The pieces of each column's warp. Every matrix has one row per column and one column per piece.

    The warp of x is Σ increment × clip((x − start) × inverse width, lower bound, upper bound).
    """

    columns: Vector[np.int64]
    """The index of each warped column among the numeric features."""
    starts: Matrix[np.float64]
    inverse_widths: Matrix[np.float64]
    lower_bounds: Matrix[np.float64]
    upper_bounds: Matrix[np.float64]

    @classmethod
    def from_knots(cls, columns: Vector[np.int64], knots: Matrix[np.float64]) -> Self:
        """Create pieces between ascending `knots`. A column with fewer pieces repeats its last knot."""
        widths = np.diff(knots)
        is_used = widths > _MIN_WIDTH
        is_last = is_used & (knots[:, 1:] == knots[:, -1:])
        lower_bounds = np.zeros(widths.shape)
        lower_bounds[:, 0] = -_MAX_EXTRAPOLATION
        upper_bounds = np.where(is_last, _MAX_EXTRAPOLATION, 1.0)
        inverse_widths = is_used / np.where(is_used, widths, 1)
        return make_read_only(cls, columns, knots[:, :-1].copy(), inverse_widths, lower_bounds, upper_bounds)


@inline
def _compute_progress(pieces: Pieces, column: int, value: float) -> LaneVector:
    """Return the fraction of each piece of `column` that lies below `value`."""
    fractions = (value - load(pieces.starts, (column, 0))) * load(pieces.inverse_widths, (column, 0))
    fractions = select_max(fractions, load(pieces.lower_bounds, (column, 0)))
    return select_min(fractions, load(pieces.upper_bounds, (column, 0)))


@kernel
def apply_warps(
    pieces: Pieces, increments: Matrix[np.float64], numbers: Matrix[np.float64], warped: OutMatrix[np.float64]
) -> None:
    """Write the warped columns of `numbers` to `warped`."""
    disable_loop_unrolling()
    for i in range(len(numbers)):
        for j in range(len(pieces.columns)):
            fractions = _compute_progress(pieces, j, numbers[i, np.uint64(pieces.columns[j])])
            warped[i, j] = reduce_sum(fractions * load(increments, (j, 0)))


@kernel
def add_increment_gradients(
    pieces: Pieces,
    numbers: Matrix[np.float64],
    warped_gradients: Matrix[np.float64],
    increment_gradients: OutMatrix[np.float64],
) -> None:
    """Backpropagate `warped_gradients` through `apply_warps`, and add the result to `increment_gradients`."""
    disable_loop_unrolling()
    for i in range(len(numbers)):
        for j in range(len(pieces.columns)):
            fractions = _compute_progress(pieces, j, numbers[i, np.uint64(pieces.columns[j])])
            sums = add_product(
                load(increment_gradients, (j, 0)), fractions, broadcast(warped_gradients[i, j])
            )
            store(increment_gradients, (j, 0), sums)


@kernel
def multiply_rows(rows: Matrix[np.float64], matrix: Matrix[np.float64], out: OutMatrix[np.float64]) -> None:
    """Add `rows` @ `matrix` to `out`. Unlike BLAS, it gives a row the same bits in any batch."""
    for i in range(len(rows)):
        for j in range(len(matrix)):
            value = rows[i, j]
            for c in range(matrix.shape[1]):
                out[i, c] += value * matrix[j, c]
