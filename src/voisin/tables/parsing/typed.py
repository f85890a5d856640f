"""Conversion of typed columns, as in data frames and Parquet files, to numbers or levels."""

import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from voisin.jit.arrays import IndexVector, Vector
from voisin.tables.arrow import convert_to_seconds, to_numpy
from voisin.tables.levels import MISSING
from voisin.tables.schema import Kind
from voisin.tables.text import normalize_text


def format_label(value: Any) -> str:
    """Format a level or a label as text. Equal numbers such as 1, 1.0 and Decimal("1.00") give one string."""
    if isinstance(value, str | bool | np.bool_):
        return str(value)
    if isinstance(value, Real | Decimal) and math.isfinite(value):
        return str(int(value)) if value == int(value) else str(float(str(value)))  # type: ignore[arg-type]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def is_missing_value(value: object) -> bool:
    """Test whether `value` is None, NaN, NaT or pandas' NA."""
    if value is None:
        return True
    # A comparison with pandas' NA returns NA instead of a boolean.
    comparison_result: object = value == value
    return not isinstance(comparison_result, bool | np.bool_) or not comparison_result


def infer_kind(data_type: pa.DataType) -> Kind:
    """Return the column kind for an Arrow type. Lists and structs are "text", which is never a feature."""
    types = pa.types
    if types.is_nested(getattr(data_type, "storage_type", data_type)):
        return "text"
    if types.is_temporal(data_type) and not types.is_duration(data_type):
        return "time"
    predicates = (types.is_floating, types.is_integer, types.is_decimal, types.is_duration, types.is_null)
    return "numeric" if any(predicate(data_type) for predicate in predicates) else "nominal"


def cast_to_floats(array: pa.Array, kind: str) -> Vector[np.float64] | None:
    """Cast `array` to floats, with times in seconds, or return None if it is not of the expected `kind`.

    `kind` is "numeric", "time", or "any" for either. Booleans count as numeric.
    """
    if pa.types.is_dictionary(array.type) and infer_kind(array.type.value_type) != "nominal":
        array = array.dictionary_decode()
    actual_kind = "numeric" if pa.types.is_boolean(array.type) else infer_kind(array.type)
    if actual_kind not in ("numeric", "time") or kind not in (actual_kind, "any"):
        return None
    if pa.types.is_temporal(array.type):
        return convert_to_seconds(array.cast(pa.timestamp("ms")) if pa.types.is_date(array.type) else array)
    if pa.types.is_decimal(array.type):
        # The cast through a string rounds correctly, and Arrow's direct cast does not.
        array = array.cast(pa.string())
    return to_numpy(array if array.type == pa.float64() else array.cast(pa.float64(), safe=False))


def dictionary_encode(array: pa.Array) -> tuple[IndexVector, pa.Array]:
    """Return each element's index into the distinct values, or MISSING for a null, and those values.

    Only values that occur are returned. The encoding releases the GIL.
    """
    if pa.types.is_dictionary(array.type):
        encoded_array = array.indices.dictionary_encode()
        dictionary = array.dictionary
        if dictionary.type == pa.string_view():
            # Arrow's `take` does not support string views.
            dictionary = dictionary.cast(pa.large_string())
        distinct_values = dictionary.take(encoded_array.dictionary)
    else:
        if array.type in (pa.null(), pa.float16()):
            array = array.cast(pa.float32())
        encoded_array = array.dictionary_encode()
        distinct_values = encoded_array.dictionary
    indices = to_numpy(encoded_array.indices)
    if encoded_array.null_count:
        indices = np.where(to_numpy(encoded_array.is_valid()), indices, MISSING)
    return indices, distinct_values


def to_python_values(values: pa.Array) -> list[Any]:
    """Convert `values` to a list. Floats stay NumPy scalars, so that a float32 0.1 is formatted as 0.1."""
    return list(to_numpy(values)) if pa.types.is_floating(values.type) else values.to_pylist()


def format_levels(values: pa.Array) -> list[str]:
    """Format `values` as normalized text, with an empty string for a missing value."""
    return [
        normalize_text(value if type(value) is str else _format_optional_label(value))
        for value in to_python_values(values)
    ]


def _format_optional_label(value: object) -> str:
    return "" if is_missing_value(value) else format_label(value)
