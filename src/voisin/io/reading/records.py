"""The fast path for dicts and for frames of a few rows, which reads Python values by a plan per schema."""

from collections.abc import Mapping, Sequence
from itertools import chain, cycle, repeat
from types import NoneType
from typing import Any

import numpy as np

from voisin.io.frames.base import Frame
from voisin.tables.levels import MISSING, UNSEEN, LevelIndex
from voisin.tables.parsing.numbers import MAX_MAGNITUDE, mask_missing_numbers
from voisin.tables.parsing.typed import format_label
from voisin.tables.schema import Schema
from voisin.tables.table import Table
from voisin.tables.text import get_missing_markers

_NUMBER_TYPES = frozenset([float, int, NoneType, np.float64, np.float32, np.int64, np.int32])
_LEVEL_TYPES = frozenset([str, np.str_, bool, np.bool_, int, np.int64, np.int32, float, np.float64, NoneType])


class RecordReader:
    """A reader of rows that hold only plain numbers, training levels and missing values.

    Its methods return None for any other rows. The caller then uses `read_features`, which has every
    conversion, notice and error.
    """

    def __init__(self, schema: Schema, level_indexes: Sequence[LevelIndex]) -> None:
        self._schema = schema
        self._numeric_names = [column.name for column in schema.numeric]
        self._nominal_names = [column.name for column in schema.nominal]
        self._is_nominal = [column.kind == "nominal" for column in schema.features]
        self._levels = tuple(level_index.names for level_index in level_indexes)
        self._level_codes = [level_index.code_by_name for level_index in level_indexes]
        self._missing_markers = get_missing_markers(schema.missing or ())

    def read_records(self, records: Sequence[Any]) -> Table | None:
        """Read `records`, in which each feature must be the exact key of at least one value."""
        if set(map(type, records)) != {dict}:
            return None
        absent_names = [name for name in self._numeric_names + self._nominal_names if name not in records[0]]
        if not all(any(name in record for record in records) for name in absent_names):
            return None
        numbers = chain.from_iterable(map(record.get, self._numeric_names) for record in records)
        levels = chain.from_iterable(map(record.get, self._nominal_names) for record in records)
        return self._build_table(list(numbers), list(levels), len(records))

    def read_frame(self, frame: Frame, column_indices: Sequence[int]) -> Table | None:
        """Read the features from the columns of `frame` at `column_indices`."""
        numeric_columns: list[list[object]] = []
        nominal_columns: list[list[object]] = []
        for column_index, is_nominal in zip(column_indices, self._is_nominal, strict=True):
            (nominal_columns if is_nominal else numeric_columns).append(frame.get_python_values(column_index))
        numbers = chain.from_iterable(zip(*numeric_columns, strict=True))
        levels = chain.from_iterable(zip(*nominal_columns, strict=True))
        return self._build_table(list(numbers), list(levels), frame.shape[0])

    def _build_table(self, numbers: list[object], levels: list[Any], row_count: int) -> Table | None:
        """Build the table from the row-major values of the numeric and of the nominal features."""
        if not (
            self._schema.has_plain_numbers
            and _NUMBER_TYPES.issuperset(map(type, numbers))
            and _LEVEL_TYPES.issuperset(map(type, levels))
        ):
            return None
        codes = list(map(dict.get, cycle(self._level_codes), levels, repeat(UNSEEN)))
        if UNSEEN in codes:
            codes = list(map(_find_level_code, cycle(self._level_codes), levels, codes))
            if UNSEEN in codes:
                return None
        try:
            matrix = np.array(numbers, np.float64).reshape(row_count, len(self._numeric_names))
        except OverflowError:
            return None
        if np.count_nonzero(np.abs(matrix) > MAX_MAGNITUDE):
            return None
        code_matrix = np.array(codes, np.int32).reshape(row_count, len(self._levels))
        return Table(
            self._schema, mask_missing_numbers(matrix, self._missing_markers), code_matrix, self._levels
        )


def _find_level_code(code_by_level: Mapping[str, int], value: object, code: int) -> int:
    """Return `code`, or if it is UNSEEN, the code of `value` as a missing value, a boolean or a number."""
    if code != UNSEEN:
        return code
    if value is None or value != value:
        return MISSING
    return code_by_level.get(format_label(value), UNSEEN)
