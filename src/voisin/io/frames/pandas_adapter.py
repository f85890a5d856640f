"""The adapter for pandas data frames."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.io.frames.base import ColumnwiseMatrix, Frame, is_instance_of
from voisin.io.frames.conversion import convert_index_level, from_arrow, to_arrow
from voisin.io.frames.factorization import TextColumn, factorize_string_objects
from voisin.tables.arrow import cast_to_string, from_numpy
from voisin.tables.names import make_unique_names
from voisin.tables.schema import Kind
from voisin.tables.text import normalize_text

if TYPE_CHECKING:
    import pandas as pd

    from voisin.tables.filling.fill import ColumnFill


class PandasFrame(Frame):
    """The adapter for a pandas data frame.

    It bypasses Narwhals, which would convert every column, including unused ones and numeric blocks.
    """

    column_keys: list[Hashable]

    def __init__(self, frame: "pd.DataFrame") -> None:
        super().__init__()
        self.shape = frame.shape
        self.column_keys = frame.columns.tolist()
        self._frame = frame
        self._text_column_cache: dict[int, TextColumn | None] = {}
        self._dtypes = frame.dtypes.tolist()
        self._numpy_numeric_mask = [
            isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in self._dtypes
        ]

    def get_ordered_levels(self, column_index: int) -> list[str] | None:
        # The levels come from the dtype, because Arrow has no dictionary of intervals, as from `pandas.cut`.
        is_ordered = getattr(self._dtypes[column_index], "ordered", False)
        return self._format_categories(column_index) if is_ordered else None

    def get_row_labels(self) -> dict[str, pa.Array]:
        index = self._frame.index
        if index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index))):
            return {}
        level_names = ["index" if name is None else str(name) for name in index.names]
        unique_names = make_unique_names([*self.column_names, *level_names])[len(self) :]
        levels = map(index.get_level_values, range(index.nlevels))
        return {name: convert_index_level(level) for name, level in zip(unique_names, levels, strict=True)}

    def get_numeric_block(
        self, column_indices: Sequence[int]
    ) -> NDArray[np.float64] | ColumnwiseMatrix | None:
        if column_indices == range(self.shape[1]) and all(self._numpy_numeric_mask):
            block: NDArray[np.float64] = self._frame.to_numpy(np.float64)
            return block
        return super().get_numeric_block(column_indices)

    def factorize_column(self, column_index: int) -> TextColumn:
        return self._factorize_objects(column_index) or super().factorize_column(column_index)

    def get_python_values(self, column_index: int) -> list[object]:
        values = self._get_values(column_index)
        python_values: list[object]
        if isinstance(values, np.ndarray):
            python_values = values.tolist()
        elif _is_arrow_backed(values.dtype):
            python_values = values.__arrow_array__().to_pylist()
        else:
            python_values = super().get_python_values(column_index)
        return python_values

    def convert_to_native(self, table: pa.Table) -> "pd.DataFrame":
        return table.to_pandas(split_blocks=True)

    def apply_fills(self, fills: Mapping[int, "ColumnFill"]) -> "pd.DataFrame":
        result = self._frame.copy()
        for column_index, fill in fills.items():
            series = result.iloc[:, column_index].copy()
            result.isetitem(column_index, self._fill_series(series, column_index, fill))
        return result

    def select_and_append_columns(
        self, column_indices: Sequence[int], new_columns: Mapping[str, NDArray[np.float64]]
    ) -> "pd.DataFrame":
        import pandas as pd

        appended_frame = pd.DataFrame(new_columns, self._frame.index)
        return pd.concat([self._frame.iloc[:, column_indices], appended_frame], axis=1)

    def _fill_series(self, series: "pd.Series", column_index: int, fill: "ColumnFill") -> "pd.Series":
        """Apply `fill` to `series`, a copy of the column at `column_index`, and return the result.

        The dtype is widened, or gains categories, if it cannot represent the new values.
        """
        arrow_values = fill.convert_values(self[column_index])
        values = arrow_values.to_pandas()
        original_dtype = series.dtype
        is_sparse = is_instance_of(original_dtype, "pandas", "SparseDtype")
        if is_sparse:
            series = series.sparse.to_dense()
        elif is_instance_of(original_dtype, "pandas", "PeriodDtype"):
            values = values.dt.to_period(original_dtype.freq)

        if is_instance_of(series.dtype, "pandas", "CategoricalDtype"):
            labels = map(normalize_text, self._format_categories(column_index))
            category_by_label = dict(zip(labels, series.cat.categories, strict=True))
            values = values.astype(object).map(lambda value: category_by_label.get(value, value))
            series = series.cat.add_categories(sorted(set(values) - set(category_by_label.values())))
        elif arrow_values.type != self[column_index].type:
            if series.dtype.kind in "iu" and pa.types.is_floating(arrow_values.type):
                series = series.astype("Float64")
            elif series.dtype.kind != "O":
                series = series.astype(object)

        is_numpy_numeric = self._numpy_numeric_mask[column_index]
        series.iloc[fill.row_indices] = values.to_numpy() if is_numpy_numeric else values.tolist()
        return series.astype(original_dtype) if is_sparse else series

    def _format_categories(self, column_index: int) -> list[str]:
        """Return the categories of the categorical column at `column_index` as strings."""
        categories = to_arrow(self._dtypes[column_index].categories.array, self.column_names[column_index])
        labels: list[str] = cast_to_string(categories).to_pylist()
        return labels

    def _infer_column_kind(self, column_index: int) -> Kind:
        if self._numpy_numeric_mask[column_index]:
            return "numeric"
        if is_instance_of(self._dtypes[column_index], "pandas", "StringDtype"):
            return "nominal"
        text_column = self._factorize_objects(column_index)
        if text_column and any(text_column.texts):
            return "nominal"
        return super()._infer_column_kind(column_index)

    def _get_numbers(self, column_index: int) -> NDArray[Any] | None:
        if self._numpy_numeric_mask[column_index]:
            numbers: NDArray[Any] = self._get_values(column_index)
            return numbers
        return super()._get_numbers(column_index)

    def _get_values(self, column_index: int) -> Any:
        """Return the NumPy array or the extension array that backs the column at `column_index`."""
        # This private method takes a twentieth of the time in which the public API creates a series.
        if get_column_array := getattr(self._frame, "_get_column_array", None):
            return get_column_array(column_index)
        series = self._frame.iloc[:, column_index]
        is_numpy = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
        return series.to_numpy() if is_numpy else series.array

    def _factorize_objects(self, column_index: int) -> TextColumn | None:
        """Factorize a column by the identity of its objects. Return None unless they are a few strings.

        The elements of one level are usually the same object, so this need not read each string.
        """
        if self._dtypes[column_index].kind != "O":
            return None
        if column_index not in self._text_column_cache:
            values = self._get_values(column_index)
            is_numpy = isinstance(values, np.ndarray)
            self._text_column_cache[column_index] = factorize_string_objects(values) if is_numpy else None
        return self._text_column_cache[column_index]

    def _convert_column(self, column_index: int) -> pa.Array:
        name = self.column_names[column_index]
        values = self._get_values(column_index)
        dtype = self._dtypes[column_index]
        if _is_arrow_backed(dtype):
            return from_arrow(values.__arrow_array__(), name)
        if is_instance_of(dtype, "pandas", "PeriodDtype"):
            values = values.to_timestamp()
        elif is_instance_of(dtype, "pandas", "SparseDtype"):
            values = values.to_dense()
        elif is_instance_of(dtype, "pandas", "CategoricalDtype"):
            # Converting the values instead would format integer intervals as floats if a value is missing.
            categories = to_arrow(dtype.categories.array, name)
            return pa.DictionaryArray.from_arrays(
                from_numpy(values.codes, values.codes < 0), categories, ordered=bool(dtype.ordered)
            )
        return to_arrow(values, name)


def _is_arrow_backed(dtype: object) -> bool:
    return getattr(dtype, "storage", None) == "pyarrow"
