"""Adapters for NumPy arrays and SciPy sparse matrices."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.io.frames.base import Frame
from voisin.io.frames.conversion import to_arrow
from voisin.tables.arrow import cast_to_string
from voisin.tables.parsing.numbers import parse_plain_numbers
from voisin.tables.schema import Kind
from voisin.tables.sparse import to_sparse
from voisin.tables.text import get_missing_markers

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix

    from voisin.tables.filling.fill import ColumnFill


class ArrayFrame(Frame):
    """The adapter for a two-dimensional NumPy array, which may be masked."""

    def __init__(self, array: NDArray[Any]) -> None:
        super().__init__()
        # scikit-learn's estimator checks match "Reshape your data" and "Complex data not supported".
        if array.ndim != 2:
            raise InputError(
                "array_not_2d",
                "Expected a 2D array of rows and columns, but got an array of shape {shape}. Reshape your "
                "data with .reshape(1, -1) if it is one row, or .reshape(-1, 1) if it is one column.",
                shape=array.shape,
            )
        if array.dtype.kind == "c":
            raise InputError("complex_data", "Complex data not supported.")
        self.shape = (len(array), array.shape[1])
        self._array = array
        self._is_numeric = array.dtype.kind in "fiub" and not isinstance(array, np.ma.MaskedArray)

    def infer_kinds(self) -> list[Kind]:
        return ["numeric"] * self.shape[1] if self._is_numeric else super().infer_kinds()

    def get_numeric_block(self, column_indices: Sequence[int]) -> NDArray[Any] | None:
        if not self._is_numeric:
            return None
        return self._array if column_indices == range(self.shape[1]) else self._array[:, column_indices]

    def apply_fills(self, fills: Mapping[int, "ColumnFill"]) -> NDArray[Any]:
        """Return a copy with `fills` applied: a float array if all values are numbers, or else `object`."""
        values_by_index = {
            column_index: fill.convert_values(self[column_index]).to_numpy(zero_copy_only=False)
            for column_index, fill in fills.items()
        }
        is_numeric = all(array.dtype.kind in "fiub" for array in (self._array, *values_by_index.values()))
        float_dtype = self._array.dtype if self._array.dtype.kind == "f" else float
        result = np.array(self._array, float_dtype if is_numeric else object)
        for column_index, fill in fills.items():
            result[fill.row_indices, column_index] = values_by_index[column_index]
        return result

    def select_and_append_columns(
        self, column_indices: Sequence[int], new_columns: Mapping[str, NDArray[np.float64]]
    ) -> NDArray[Any]:
        dtype = self._array.dtype if self._array.dtype.kind in "fO" else None
        appended_columns = [np.asarray(values, dtype) for values in new_columns.values()]
        return np.column_stack([self._array[:, column_indices], *appended_columns])

    def get_null_mask(self, column_index: int) -> NDArray[np.bool_]:
        if self._array.dtype.kind in "US":
            # A string array has no nulls. NumPy stores NaN and None in it as "nan" and "None".
            return np.isin(self._array[:, column_index].astype(str), ["nan", "None", ""])
        return super().get_null_mask(column_index)

    def _infer_column_kind(self, column_index: int) -> Kind:
        # NumPy converts all numbers to strings if an array contains any string.
        if self._array.dtype.kind in "US":
            numbers = parse_plain_numbers(cast_to_string(self[column_index]), get_missing_markers(("nan",)))
            if numbers and numbers.decimal_mark != ",":
                return "numeric"
        return super()._infer_column_kind(column_index)

    def _convert_column(self, column_index: int) -> pa.Array:
        values = self._array[:, column_index]
        dtype = str if values.dtype.kind == "S" else values.dtype.newbyteorder("=")
        return to_arrow(values.astype(dtype), self.column_names[column_index])


class SparseFrame(Frame):
    """The adapter for a SciPy matrix that stays sparse. Its numeric blocks are CSR arrays."""

    def __init__(self, matrix: "sparray | spmatrix") -> None:
        super().__init__()
        self.shape = matrix.shape
        self._matrix = to_sparse(matrix)

    def infer_kinds(self) -> list[Kind]:
        return ["numeric"] * self.shape[1]

    def get_numeric_block(self, column_indices: Sequence[int]) -> "csr_array":
        if column_indices == range(self.shape[1]):
            return self._matrix
        return to_sparse(self._matrix[:, column_indices])

    def _convert_column(self, column_index: int) -> pa.Array:
        return pa.array(self._matrix[:, [column_index]].toarray()[:, 0], from_pandas=True)
