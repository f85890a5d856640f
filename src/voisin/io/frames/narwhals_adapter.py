"""The adapter for the data frames that Narwhals supports, such as those of Polars."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.io.frames.base import Frame
from voisin.io.frames.conversion import from_arrow, to_arrow

if TYPE_CHECKING:
    import narwhals

    from voisin.tables.filling.fill import ColumnFill


class NarwhalsFrame(Frame):
    """The adapter for a Narwhals data frame.

    Columns are converted individually, because an unused column may have a type that Arrow does not support.
    """

    def __init__(self, frame: "narwhals.DataFrame[Any]") -> None:
        super().__init__()
        self.shape = frame.shape
        self.column_keys = frame.columns
        self._frame = frame

    def get_ordered_levels(self, column_index: int) -> list[str] | None:
        import narwhals

        # Not every Polars version exports an Enum to Arrow as ordered.
        dtype = self._frame[:, column_index].dtype
        if isinstance(dtype, narwhals.Enum):
            return list(dtype.categories)
        return super().get_ordered_levels(column_index)

    def convert_to_native(self, table: pa.Table) -> Any:
        import narwhals

        return narwhals.from_arrow(table, backend=self._frame.implementation).to_native()

    def apply_fills(self, fills: Mapping[int, "ColumnFill"]) -> Any:
        import narwhals

        filled_columns = []
        if fills:
            table = pa.table(
                {self.column_names[index]: fill.fill_column(self[index]) for index, fill in fills.items()}
            )
            filled_frame = narwhals.from_native(self.convert_to_native(table), eager_only=True)
            schema = self._frame.schema
            for series in filled_frame.iter_columns():
                dtype = schema[series.name]
                filled_columns.append(series.cast(dtype) if dtype == narwhals.Enum else series)
        return self._frame.with_columns(*filled_columns).to_native()

    def select_and_append_columns(
        self, column_indices: Sequence[int], new_columns: Mapping[str, NDArray[np.float64]]
    ) -> Any:
        import narwhals

        backend = self._frame.implementation
        series = [narwhals.new_series(name, values, backend=backend) for name, values in new_columns.items()]
        names = [*(self.column_names[column_index] for column_index in column_indices), *new_columns]
        return self._frame.with_columns(*series).select(names).to_native()

    def _convert_column(self, column_index: int) -> pa.Array:
        import narwhals

        name = self.column_names[column_index]
        series = self._frame[:, column_index]
        if series.dtype in (narwhals.Int128, narwhals.UInt128, narwhals.Object):
            return to_arrow(np.fromiter(series.to_list(), object), name)
        try:
            return from_arrow(series.to_arrow(), name)
        except pa.ArrowException:
            raise InputError(
                "unsupported_dtype",
                "The data type {dtype} is not supported.",
                dtype=str(series.dtype),
                column=name,
            ) from None
