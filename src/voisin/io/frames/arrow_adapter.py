"""The adapter for Arrow tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.io.frames.base import Frame
from voisin.io.frames.conversion import from_arrow
from voisin.tables.arrow import get_index_columns

if TYPE_CHECKING:
    from voisin.tables.filling.fill import ColumnFill


class ArrowFrame(Frame):
    """The adapter for an Arrow table.

    The columns of a stored pandas index are hidden, because they were not columns of the original data frame.
    `apply_fills` and `select_and_append_columns` retain them in their results.
    """

    def __init__(self, table: pa.Table) -> None:
        super().__init__()
        index_names = set(get_index_columns(table.schema))
        self._source_table = table
        self._source_indices = [
            index for index, name in enumerate(table.column_names) if name not in index_names
        ]
        self._table = table.select(self._source_indices) if index_names else table
        self.shape = self._table.shape
        self.column_keys = self._table.column_names

    def apply_fills(self, fills: Mapping[int, "ColumnFill"]) -> pa.Table:
        columns = self._source_table.columns
        for column_index, fill in fills.items():
            filled_column = fill.fill_column(self[column_index])
            source_index = self._source_indices[column_index]
            if columns[source_index].type == pa.string_view():
                filled_column = filled_column.cast(pa.string_view())
            columns[source_index] = filled_column
        return pa.table(columns, self._source_table.column_names, metadata=self._source_table.schema.metadata)

    def select_and_append_columns(
        self, column_indices: Sequence[int], new_columns: Mapping[str, NDArray[np.float64]]
    ) -> pa.Table:
        selected_indices = {self._source_indices[column_index] for column_index in column_indices}
        dropped_indices = set(self._source_indices) - selected_indices
        table = self._source_table.select(
            [index for index in range(self._source_table.num_columns) if index not in dropped_indices]
        )
        names = [*table.column_names, *new_columns]
        return pa.table([*table.columns, *new_columns.values()], names, metadata=table.schema.metadata)

    def _convert_column(self, column_index: int) -> pa.Array:
        return from_arrow(self._table.column(column_index), self.column_names[column_index])
