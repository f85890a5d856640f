"""The imputed values of one column, converted to the type and the text format of its other values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from voisin.jit.arrays import Vector
from voisin.tables.arrow import TICKS_PER_SECOND, from_numpy, to_string_array
from voisin.tables.export import round_to_level_codes
from voisin.tables.filling.grid import SECONDS_PER_DAY, ValueGrid
from voisin.tables.filling.styles import (
    FormatExamples,
    NumberStyle,
    TimeStyle,
    are_single_quoted,
    select_examples,
)
from voisin.tables.schema import Column, ColumnFormat


@dataclass(frozen=True, eq=False)
class ColumnFill:
    """The imputed values of one column, with the information needed to convert and format them."""

    column: Column
    format: ColumnFormat
    row_indices: Vector[np.intp]
    """The indices of the imputed rows, in ascending order."""
    values: NDArray[Any]
    """One value per imputed row: a number, an index into `levels`, or a tick count if `grid` is set."""
    levels: tuple[str, ...] = ()
    grid: ValueGrid | None = None
    parsed_values: Vector[np.float64] | None = None
    """The parsed values of all rows, unless the column is nominal."""
    training_type: pa.DataType | None = None
    """The type in the training data, which is used for a column of Arrow's null type."""
    training_examples: FormatExamples = ()
    """Examples from the training file, so that the format does not depend on the other rows of the batch."""
    decimal_mark: str = "."
    """The decimal mark to use if the examples contain none."""

    def select_rows(self, mask: Vector[np.bool_]) -> "ColumnFill":
        """Return the fill for only those rows of the column in which `mask` is true."""
        is_selected = mask[self.row_indices]
        return replace(self, row_indices=self.row_indices[is_selected], values=self.values[is_selected])

    def convert_values(self, array: pa.Array) -> pa.Array:
        """Convert the imputed values to the type of `array`, or to a wider type if that cannot hold them."""
        data_type = array.type
        if pa.types.is_null(data_type) and self.training_type is not None:
            data_type = self.training_type
        if pa.types.is_dictionary(data_type):
            data_type = data_type.value_type
        is_text = pa.types.is_string(data_type) or pa.types.is_large_string(data_type)

        if self.column.kind in ("nominal", "ordinal"):
            ordered_levels = self.format.order
            codes = round_to_level_codes(self.values, len(ordered_levels)) if ordered_levels else self.values
            texts = to_string_array(ordered_levels or self.levels).take(from_numpy(codes))
        elif is_text:
            texts = to_string_array(self._format_values(array))
        elif pa.types.is_temporal(data_type) or (self.column.kind == "time" and not self.format.seconds):
            return self._convert_times(data_type)
        else:
            return self._convert_numbers(data_type)
        if is_text and are_single_quoted(text for text, _ in self.training_examples):
            texts = to_string_array(f"'{text}'" for text in texts.to_pylist())
        try:
            return texts.cast(data_type, safe=False)
        except pa.ArrowException:
            return texts

    def fill_column(self, array: pa.Array) -> pa.Array:
        """Return a copy of the column `array` with the imputed values at `row_indices`."""
        imputed_values = self.convert_values(array)
        source_indices = np.arange(len(array))
        source_indices[self.row_indices] = len(array) + np.arange(len(self.row_indices))
        if array.null_count == len(array):
            original_values = pa.nulls(len(array), imputed_values.type)
        else:
            original_values = array.cast(imputed_values.type, safe=False)
        filled_array = pa.concat_arrays([original_values, imputed_values]).take(from_numpy(source_indices))
        if not pa.types.is_dictionary(array.type):
            return filled_array
        if not array.type.ordered:
            return filled_array.dictionary_encode()
        levels = pa.concat_arrays([array.dictionary.cast(imputed_values.type), imputed_values]).unique()
        return pa.DictionaryArray.from_arrays(pc.index_in(filled_array, levels), levels, ordered=True)

    def _get_floats(self) -> Vector[np.float64]:
        """Return the imputed values as floats, with times in seconds."""
        if self.grid is None:
            return self.values
        floats: Vector[np.float64] = (self.values / self.grid.ticks_per_unit).astype(np.float64)
        return floats

    @property
    def _has_integer_values(self) -> bool:
        return self.grid is not None and self.grid.ticks_per_unit == 1

    def _convert_numbers(self, data_type: pa.DataType) -> pa.Array:
        """Convert the imputed numbers to `data_type`, or to float64 if that cast fails."""
        floats = from_numpy(self._get_floats())
        try:
            if self._has_integer_values and pa.types.is_integer(data_type):
                return pa.array(self.values.tolist(), data_type)
            is_rounding_allowed = pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)
            return floats.cast(data_type, safe=not is_rounding_allowed)
        except (pa.ArrowException, OverflowError):
            return floats

    def _convert_times(self, data_type: pa.DataType) -> pa.Array:
        """Convert the imputed times to `data_type` if it is temporal, else to microsecond timestamps."""
        if not pa.types.is_temporal(data_type):
            data_type = pa.timestamp("us")
        tick_type = pa.timestamp("s") if pa.types.is_date(data_type) else data_type
        ticks_per_second = TICKS_PER_SECOND[tick_type.unit]
        if self.grid is None:
            ticks = np.rint(self.values * ticks_per_second)
        else:
            ticks = self.values * ticks_per_second // self.grid.ticks_per_unit
        ticks = ticks.astype(np.int32 if tick_type.bit_width == 32 else np.int64)
        return from_numpy(ticks).view(tick_type).cast(data_type, safe=False)

    def _format_values(self, array: pa.Array) -> list[str]:
        """Format the imputed numbers or times like `training_examples`, or else like the texts of `array`."""
        assert self.parsed_values is not None
        batch_examples = select_examples(array, self.parsed_values)
        examples = self.training_examples or batch_examples
        if self.column.kind != "time" or self.format.seconds:
            number_style = NumberStyle.from_examples(examples, self.decimal_mark)
            numbers = self.values if self._has_integer_values else self._get_floats()
            return list(map(number_style.format, numbers.tolist()))

        step_seconds = 0 if self.grid is None else self.grid.step / self.grid.ticks_per_unit
        precision = {"has_time_of_day": step_seconds < SECONDS_PER_DAY, "has_seconds": step_seconds < 60}
        time_style = TimeStyle.from_examples(examples, **precision)
        if time_style.matches_examples(examples) and not time_style.matches_examples(batch_examples):
            # The sample's format differs from the training file's, possibly in the order of day and month.
            time_style = TimeStyle.from_examples(batch_examples, **precision)
        return list(map(time_style.format, self._get_floats().tolist()))
