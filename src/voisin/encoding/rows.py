"""Encoded rows: the numbers and level codes that models compare."""

from dataclasses import dataclass

import numpy as np

from voisin.jit.arrays import Matrix
from voisin.tables.table import RowSelection

ABSENT = -3
"""The level code of a nominal value that the distance ignores, in rows with `is_partial` set."""


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """The numeric and the nominal features of some rows, as two matrices."""

    numbers: Matrix[np.float64]
    """Unscaled values, so that equal differences stay equal. Missing values are filled with the mean."""
    codes: Matrix[np.int32]
    """Indices into the encoder's levels, or MISSING, or UNSEEN."""
    missing_mask: Matrix[np.bool_] | None = None
    """The mask of the `numbers` that were missing, or None if there were none."""
    is_partial: bool = False
    """Whether the distance from a query ignores its numbers that are NaN and its codes that are ABSENT."""

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, selection: RowSelection) -> "EncodedRows":
        """Return the rows in `selection`."""
        missing_mask = None if self.missing_mask is None else self.missing_mask[selection]
        return EncodedRows(self.numbers[selection], self.codes[selection], missing_mask, self.is_partial)
