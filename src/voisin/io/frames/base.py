"""The interface that the adapters for data frames and arrays implement."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.io.frames.factorization import TextColumn, factorize_strings
from voisin.tables.arrow import cast_to_string, to_numpy
from voisin.tables.parsing.typed import cast_to_floats, dictionary_encode, format_levels, infer_kind
from voisin.tables.raw_table import Chunk, HeaderField, RawTable
from voisin.tables.schema import Kind

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from voisin.tables.filling.fill import ColumnFill

_STRING_TYPES = (pa.large_string(), pa.string())


@dataclass(frozen=True)
class ColumnwiseMatrix:
    """A matrix that is stored as separate columns, and assembled only for a slice of rows at a time."""

    columns: Sequence[NDArray[Any]]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    def __getitem__(self, row_slice: slice) -> NDArray[np.float64]:
        return np.array([column[row_slice] for column in self.columns], np.float64).T


class Frame(Sequence[pa.Array]):
    """A data frame or an array as a sequence of Arrow columns, each converted on first access."""

    column_keys: Sequence[Hashable] | None = None
    """The original column labels, which may have any type. None for an array."""
    shape: tuple[int, int]

    def __init__(self) -> None:
        self._column_cache: dict[int, pa.Array] = {}

    @cached_property
    def column_names(self) -> list[str]:
        """The column labels as strings. An array's columns are numbered from 1, as in a headerless file."""
        if self.column_keys is None:
            return [str(number) for number in range(1, self.shape[1] + 1)]
        return [str(key) for key in self.column_keys]

    def __len__(self) -> int:
        return self.shape[1]

    def __getitem__(self, column_index: Any) -> pa.Array:
        if column_index not in self._column_cache:
            self._column_cache[column_index] = self._convert_column(column_index)
        return self._column_cache[column_index]

    def to_raw_table(self) -> tuple[RawTable, Chunk]:
        """Return the frame as a `RawTable`, and its only chunk, whose line numbers are the row indices."""
        chunk = Chunk(self, np.arange(self.shape[0]), is_last=True)
        return RawTable(None, _LazyFields(self), iter(()), lambda: None), chunk

    def infer_kinds(self) -> list[Kind]:
        """Return the kind of each column."""
        return [self._infer_column_kind(column_index) for column_index in range(self.shape[1])]

    def get_numeric_block(
        self, column_indices: Sequence[int]
    ) -> "NDArray[Any] | ColumnwiseMatrix | csr_array | None":
        """Return the columns at `column_indices` as one matrix, which may share the frame's memory.

        Return None if they are not all numeric.
        """
        columns = []
        for column_index in column_indices:
            if (numbers := self._get_numbers(column_index)) is None:
                return None
            columns.append(numbers)
        return ColumnwiseMatrix(columns)

    def factorize_column(self, column_index: int) -> TextColumn:
        """Return the column at `column_index` as dictionary-encoded text."""
        array = self[column_index]
        if array.type in _STRING_TYPES:
            return factorize_strings(array)
        indices, distinct_values = dictionary_encode(array)
        return TextColumn(indices, format_levels(distinct_values))

    def get_python_values(self, column_index: int) -> list[object]:
        """Return the values of the column at `column_index` as a list."""
        values: list[object] = self[column_index].to_pylist()
        return values

    def get_row_labels(self) -> dict[str, pa.Array]:
        """Return the levels of a pandas index by name. The result is empty for the index 0, 1, 2, ..."""
        return {}

    def convert_to_native(self, table: pa.Table) -> Any:
        """Convert `table` to the type of the wrapped data frame. For an array, return `table` itself."""
        return table

    def apply_fills(self, fills: Mapping[int, "ColumnFill"]) -> Any:
        """Return a copy of the wrapped object with the values of `fills`, whose keys are column indices."""
        raise NotImplementedError

    def select_and_append_columns(
        self, column_indices: Sequence[int], new_columns: Mapping[str, NDArray[np.float64]]
    ) -> Any:
        """Return an object of the wrapped type with the columns at `column_indices`, then `new_columns`."""
        raise NotImplementedError

    def get_null_mask(self, column_index: int) -> NDArray[np.bool_]:
        """Return a mask of the null and NaN values in the column at `column_index`."""
        return to_numpy(self[column_index].is_null(nan_is_null=True))

    def get_ordered_levels(self, column_index: int) -> list[str] | None:
        """Return the levels of the column at `column_index` if it is an ordered categorical, or else None."""
        column = self[column_index]
        if not (pa.types.is_dictionary(column.type) and column.type.ordered):
            return None
        levels: list[str] = cast_to_string(column.dictionary).to_pylist()
        return levels

    def _get_numbers(self, column_index: int) -> NDArray[Any] | None:
        """Return the column at `column_index` as a NumPy vector, or None if it is not numeric."""
        return cast_to_floats(self[column_index], "numeric")

    def _infer_column_kind(self, column_index: int) -> Kind:
        """Return the kind of the column at `column_index`. Raise `InputError` if its type is nested."""
        kind = infer_kind(self[column_index].type)
        if kind == "text":
            raise InputError(
                "nested_values",
                "The column contains lists or records, but each element must be a single value.",
                column=self.column_names[column_index],
            )
        return kind

    def _convert_column(self, column_index: int) -> pa.Array:
        """Convert the column at `column_index` to an Arrow array."""
        raise NotImplementedError


@dataclass(frozen=True)
class _LazyFields(Sequence[HeaderField]):
    """The header fields of `frame`, which are created on access because most are never needed."""

    frame: Frame

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, column_index: Any) -> Any:
        name = self.frame.column_names[column_index]
        return HeaderField(name, name)


def is_instance_of(value: object, module_name: str, class_name: str) -> bool:
    """Return whether `value` is an instance of `module_name.class_name`, without importing the module.

    If the module has not been imported, no instance can exist.
    """
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))
