"""Conversion of one column of a data frame or an array to an Arrow array."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from types import UnionType
from typing import TYPE_CHECKING, Any, SupportsFloat

import numpy as np
import pyarrow as pa

from voisin.base.errors import InputError
from voisin.base.formatting import quote_text
from voisin.base.notices import notify
from voisin.io.frames.factorization import factorize_elements
from voisin.tables.arrow import combine_chunks, from_numpy
from voisin.tables.parsing.typed import format_label, is_missing_value

if TYPE_CHECKING:
    import pandas as pd

# This many decimal digits represent any 128-bit integer.
_DECIMAL_PRECISION = 39
# Object arrays with more elements than this are deduplicated by identity before conversion.
_DEDUPLICATION_THRESHOLD = 500


def to_arrow(values: Any, name: str) -> pa.Array:
    """Convert the NumPy or pandas `values` of the column `name` to an Arrow array.

    None, NaN, NA and masked elements become nulls.
    """
    if isinstance(values, np.ma.MaskedArray):
        null_mask = np.ma.getmaskarray(values)
        unmasked_values = to_arrow(values.data[~null_mask], name)
        return unmasked_values.take(pa.array(np.cumsum(~null_mask) - 1, mask=null_mask))
    has_objects = isinstance(values, np.ndarray) and values.dtype.kind == "O"
    # The elements of one level are usually the same object.
    should_deduplicate = has_objects and len(values) > _DEDUPLICATION_THRESHOLD
    if should_deduplicate and (factorization := factorize_elements(values, len(values) // 4)):
        indices, distinct_objects = factorization
        return to_arrow(distinct_objects, name).take(from_numpy(indices))
    try:
        array = combine_chunks(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        return _convert_objects(values, name)
    if _is_extension_type(array.type):
        texts = [None if is_missing_value(value) else str(value) for value in values]
        return pa.array(texts, pa.large_string())
    # Arrow coerces objects to the type of the first one: a datetime to a date, or a number to a time.
    may_be_coerced = pa.types.is_temporal(array.type) or pa.types.is_binary(array.type)
    if may_be_coerced and values.dtype.kind == "O":
        valid_values = np.asarray(values, object)[array.is_valid().to_numpy(zero_copy_only=False)]
        if len(set(map(type, valid_values))) > 1:
            return _convert_objects(values, name)
    return array


def from_arrow(column: pa.Array | pa.ChunkedArray, name: str) -> pa.Array:
    """Return the Arrow column `name` as one contiguous array of a type that compute functions support."""
    array = combine_chunks(column)
    if array.type == pa.string_view():
        # Few Arrow functions support string views.
        return array.cast(pa.large_string())
    storage_type = getattr(array.type, "storage_type", array.type)
    if _is_extension_type(array.type) and not pa.types.is_nested(storage_type):
        return to_arrow(np.fromiter(array.to_pylist(), object), name)
    return array


def _is_extension_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` or its value type is an extension type, such as a UUID or an interval.

    Arrow cannot compute on these types, so their values are read as strings.
    """
    return isinstance(getattr(dtype, "value_type", dtype), pa.BaseExtensionType)


def _convert_objects(objects: object, name: str) -> pa.Array:
    """Convert the array-like `objects` to the type that all of them share, regardless of their order.

    If they share no numeric or temporal type, they are converted to strings.
    """
    values = [None if value is np.ma.masked else value for value in np.asarray(objects, object).tolist()]
    # scikit-learn's estimator checks match the wording of both errors.
    if any(isinstance(value, complex) for value in values):
        raise InputError("complex_data", "Complex data not supported.", column=name)
    for value in values:
        if isinstance(value, dict | list | set | tuple | np.ndarray):
            raise TypeError(
                f"Column {quote_text(name)}: each argument must be a string or a number, not "
                f"{quote_text(value)}."
            )
    values = [None if is_missing_value(value) else _convert_numpy_time(value) for value in values]
    valid_values: list[Any] = [value for value in values if value is not None]

    def has_common_type(value_type: type | UnionType) -> bool:
        return all(isinstance(value, value_type) for value in valid_values)

    def build_array(convert: Callable[[Any], object], dtype: pa.DataType | None = None) -> pa.Array:
        return pa.array([None if value is None else convert(value) for value in values], dtype)

    if has_common_type(Integral):
        max_magnitude = max((abs(int(value)) for value in valid_values), default=0)
        if 2**53 < max_magnitude < 10**_DECIMAL_PRECISION:
            # As floats, distinct integer codes could be rounded to the same level.
            return build_array(int, pa.decimal256(_DECIMAL_PRECISION))
    if has_common_type(Real | Decimal):
        return build_array(_to_float, pa.float64())
    if has_common_type(date):
        return build_array(_to_datetime)
    if has_common_type(timedelta):
        return pa.array(values)
    if len(set(map(type, valid_values))) > 1:
        notify(
            "mixed_value_types",
            "Column {column_name:quoted} mixes text with values of other types. All are read as text.",
            column_name=name,
        )
    return build_array(format_label, pa.large_string())


def _to_float(value: SupportsFloat) -> float:
    """Convert `value` to a float. An integer that is too large becomes infinity, which readers reject."""
    try:
        return float(value)
    except OverflowError:
        return np.inf


def _to_datetime(value: date) -> datetime:
    return value if isinstance(value, datetime) else datetime.combine(value, time())


def _convert_numpy_time(value: object) -> object:
    """Convert a NumPy datetime or timedelta to its Python type, and return any other `value` unchanged."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value


def convert_index_level(index: "pd.Index") -> pa.Array:
    """Convert one level of a pandas index. Labels of mixed, nested or extension types become strings."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        labels = index.to_numpy(copy=True) if index.dtype.kind in "iufM" else index.array
        array = combine_chunks(pa.array(labels))
        if not (_is_extension_type(array.type) or pa.types.is_nested(array.type)):
            return array
    return pa.array(map(str, index), pa.large_string())
