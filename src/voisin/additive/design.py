"""The sparse design matrix, which maps each row to slots in the lookup table of each term.

A term has one axis or two. Its table has one value per slot, or per pair of slots. A number between two knots
is interpolated, so a term is linear between the knots and constant outside them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Matrix, OutMatrix, OutVector, Vector, make_read_only
from voisin.jit.compiler import inline, kernel

_EMPTY_MISSING_MASK = np.empty((0, 0), np.bool_)
_NO_AXIS = -1

# The columns of `_Layout.axes`.
_COLUMN_INDEX = 0
_IS_NOMINAL = 1
_KNOT_START = 2
_KNOT_STOP = 3

# The columns of `_Layout.terms`.
_FIRST_AXIS = 0
_SECOND_AXIS = 1
_STRIDE = 2
_TABLE_OFFSET = 3


class Axis(NamedTuple):
    """The slots of one column: one per knot, and a last one for a missing number or any other level."""

    column: int
    """The index among the numeric features, or among the nominal features if `is_nominal`."""
    is_nominal: bool
    knots: Vector[np.float64]
    """Ascending values in the column's original units, or ascending level codes."""

    @property
    def slot_count(self) -> int:
        return len(self.knots) + 1


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row (CSR) format."""

    row_offsets: Vector[np.int64]
    columns: Vector[np.int32]
    weights: Vector[np.float32]


class _Layout(NamedTuple):
    """The axes and terms of a `DesignMatrix` as arrays, for `_write_entries`."""

    axes: Matrix[np.int64]
    """Per axis: its column index, whether it is nominal, and its start and stop in `knots`."""
    knots: Vector[np.float64]
    terms: Matrix[np.int64]
    """Per term: its first axis, its second or `_NO_AXIS`, the second's slot count, and its table offset."""


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The axes and terms of an additive model, which define the sparse design matrix of any rows."""

    axes: Sequence[Axis]
    terms: Sequence[tuple[int, ...]]
    """For each term, one or two indices into `axes`."""

    @cached_property
    def term_offsets(self) -> Vector[np.int64]:
        """The offset of each term's table in the concatenated tables, followed by their total size."""
        table_sizes = [math.prod(self.axes[index].slot_count for index in term) for term in self.terms]
        return np.cumsum([0, *table_sizes])

    @cached_property
    def entry_offsets(self) -> Vector[np.int64]:
        """The offset of each term's entries within a sparse row, followed by the entry count of a row."""
        entry_counts = [
            math.prod(1 if self.axes[index].is_nominal else 2 for index in term) for term in self.terms
        ]
        return np.cumsum([0, *entry_counts])

    def build_sparse_rows(self, encoded_rows: EncodedRows) -> SparseRows:
        """Build the design matrix of `encoded_rows`, whose entries are interpolation weights."""
        row_count = len(encoded_rows)
        entries_per_row = int(self.entry_offsets[-1])
        columns = np.empty(row_count * entries_per_row, np.int32)
        weights = np.empty(row_count * entries_per_row, np.float32)
        missing_mask = _EMPTY_MISSING_MASK if encoded_rows.missing_mask is None else encoded_rows.missing_mask
        positions = np.empty((2, len(self.axes)))
        _write_entries(
            self._layout, encoded_rows.numbers, encoded_rows.codes, missing_mask, positions, columns, weights
        )
        return make_read_only(SparseRows, np.arange(row_count + 1) * entries_per_row, columns, weights)

    def sum_slot_weights(self, matrix: SparseRows, row_weights: Vector[np.float64]) -> Vector[np.float64]:
        """Return the total row weight in each slot of each term: `matrix`ᵀ × `row_weights`."""
        entry_weights = matrix.weights.reshape(len(row_weights), -1) * row_weights[:, None]
        return np.bincount(matrix.columns, entry_weights.ravel(), self.term_offsets[-1]).astype(np.float64)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle without the cached `_layout`, whose arrays would be writable after unpickling."""
        return DesignMatrix, (self.axes, self.terms)

    @cached_property
    def _layout(self) -> _Layout:
        knot_offsets = np.cumsum([0, *(len(axis.knots) for axis in self.axes)]).tolist()
        axis_records = [
            (axis.column, axis.is_nominal, knot_offsets[index], knot_offsets[index + 1])
            for index, axis in enumerate(self.axes)
        ]
        term_records = []
        for term, table_offset in zip(self.terms, self.term_offsets.tolist(), strict=False):
            if len(term) == 1:
                term_records.append((term[0], _NO_AXIS, 1, table_offset))
            else:
                term_records.append((term[0], term[1], self.axes[term[1]].slot_count, table_offset))
        axes = np.array(axis_records, np.int64).reshape(-1, 4)
        knots = np.concatenate([np.empty(0), *(axis.knots for axis in self.axes)])
        terms = np.array(term_records, np.int64).reshape(-1, 4)
        return make_read_only(_Layout, axes, knots, terms)


@inline
def _find_slot(
    knots: Vector[np.float64], start: int, stop: int, value: float, is_nominal: int
) -> tuple[int, float]:
    """Return the slot of `value` in `knots[start:stop]`, and the interpolation weight of the next slot.

    The binary search is branch-free. A missing number gets the last knot with weight 1 on the next slot.
    """
    index = start
    candidate_count = stop - start
    while candidate_count > 1:
        half = candidate_count >> 1
        index = index + half * (knots[np.uint64(index + half)] <= value)
        candidate_count = candidate_count - half
    if is_nominal:
        return (index if knots[index] == value else stop) - start, 0.0
    if value != value:
        return stop - start - 1, 1.0
    if index + 1 == stop or value < knots[index]:
        return index - start, 0.0
    return index - start, (value - knots[index]) / (knots[index + 1] - knots[index])


@kernel
def _write_entries(
    layout: _Layout,
    numbers: Matrix[np.float64],
    codes: Matrix[np.int32],
    missing_mask: Matrix[np.bool_],
    positions: OutMatrix[np.float64],
    columns: OutVector[np.int32],
    weights: OutVector[np.float32],
) -> None:
    """Write the linear or bilinear interpolation weights of every row and term to `columns` and `weights`.

    `positions` is scratch space for the results of `_find_slot`, with one column per axis.
    """
    axes = layout.axes
    terms = layout.terms
    entry = 0
    for row_index in range(len(numbers)):
        for axis in range(len(axes)):
            if axes[axis, _IS_NOMINAL]:
                value = float(codes[row_index, axes[axis, _COLUMN_INDEX]])
            elif len(missing_mask) and missing_mask[row_index, axes[axis, _COLUMN_INDEX]]:
                value = np.nan
            else:
                value = numbers[row_index, axes[axis, _COLUMN_INDEX]]
            positions[0, axis], positions[1, axis] = _find_slot(
                layout.knots, axes[axis, _KNOT_START], axes[axis, _KNOT_STOP], value, axes[axis, _IS_NOMINAL]
            )
        for term in range(len(terms)):
            first_axis = terms[term, _FIRST_AXIS]
            second_axis = terms[term, _SECOND_AXIS]
            stride = terms[term, _STRIDE]
            offset = terms[term, _TABLE_OFFSET] + int(positions[0, first_axis]) * stride
            offset += int(positions[0, second_axis]) if second_axis >= 0 else 0
            second_weight = positions[1, second_axis] if second_axis >= 0 else 0.0
            for i in range(2 - axes[first_axis, _IS_NOMINAL]):
                first_weight = positions[1, first_axis] if i else 1 - positions[1, first_axis]
                columns[entry] = offset + i * stride
                weights[entry] = first_weight * (1 - second_weight)
                entry += 1
                if second_axis >= 0 and not axes[second_axis, _IS_NOMINAL]:
                    columns[entry] = offset + i * stride + 1
                    weights[entry] = first_weight * second_weight
                    entry += 1
