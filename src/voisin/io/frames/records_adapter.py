"""The adapter for records: a list of dicts, or one dict as a single row."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.io.frames.base import Frame
from voisin.io.frames.conversion import to_arrow

if TYPE_CHECKING:
    from voisin.tables.filling.fill import ColumnFill

Record = Mapping[Any, object]


def is_records(data: object) -> bool:
    """Return whether `data` is a mapping, or a list or tuple that starts with one."""
    return isinstance(data[0] if isinstance(data, list | tuple) and data else data, Mapping)


class RecordsFrame(Frame):
    """The adapter for records. The columns are the keys of all records. An absent key is a missing value."""

    column_keys: list[Hashable]

    def __init__(self, data: Record | Sequence[Record], column_keys: list[Hashable] | None = None) -> None:
        super().__init__()
        self._data = data
        self._records = [data] if isinstance(data, Mapping) else data
        for row_index, record in enumerate(self._records):
            if not isinstance(record, Mapping):
                raise InputError(
                    "record_not_a_mapping",
                    "Every item of a list of records must be a dict, but this one is of type {type_name}.",
                    type_name=type(record).__name__,
                    row=row_index,
                )
        self.column_keys = column_keys or list(dict.fromkeys(chain.from_iterable(self._records)))
        self.shape = (len(self._records), len(self.column_keys))

    def select_columns(self, column_indices: Sequence[int]) -> Self:
        """Return the columns at `column_indices`, in that order. `apply_fills` retains the other keys."""
        return type(self)(self._data, [self.column_keys[index] for index in column_indices])

    def convert_to_native(self, table: pa.Table) -> list[dict[str, object]]:
        records: list[dict[str, object]] = table.to_pylist()
        return records

    def apply_fills(self, fills: Mapping[int, "ColumnFill"]) -> Record | Sequence[Record]:
        records = [{**dict.fromkeys(self.column_keys), **record} for record in self._records]
        for column_index, fill in fills.items():
            values = fill.convert_values(self[column_index]).to_pylist()
            for row_index, value in zip(fill.row_indices.tolist(), values, strict=True):
                records[row_index][self.column_keys[column_index]] = value
        return self._match_input_type(records)

    def select_and_append_columns(
        self, column_indices: Sequence[int], new_columns: Mapping[str, NDArray[np.float64]]
    ) -> Record | Sequence[Record]:
        keys = [self.column_keys[column_index] for column_index in column_indices]
        records = [{key: record.get(key) for key in keys} for record in self._records]
        for name, values in new_columns.items():
            for record, value in zip(records, values.tolist(), strict=True):
                record[name] = value
        return self._match_input_type(records)

    def _match_input_type(self, records: Sequence[Record]) -> Record | Sequence[Record]:
        """Return the only one of `records` if the input was a single record."""
        return records[0] if isinstance(self._data, Mapping) else records

    def _convert_column(self, column_index: int) -> pa.Array:
        key = self.column_keys[column_index]
        values = np.fromiter((record.get(key) for record in self._records), object, len(self._records))
        if isinstance(self._data, Mapping) and np.ndim(values[0]):
            raise InputError(
                "record_with_sequence",
                "A dict is one row, but this value is a sequence. For several rows, pass a list of dicts or "
                "a data frame.",
                column=self.column_names[column_index],
            )
        return to_arrow(values, self.column_names[column_index])
