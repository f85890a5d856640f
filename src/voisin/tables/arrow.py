"""Conversion between Arrow arrays and NumPy arrays or Python objects.

PyArrow's conversions import pandas if it is installed, and that import takes longer than a small job.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
FloatArray = NDArray[np.float64]

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def to_string_array(texts: Iterable[str]) -> pa.Array:
    """Convert `texts` to an Arrow string array. Characters that UTF-8 cannot encode become "?"."""
    encoded_texts = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded_texts)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded_texts))]
    return pa.Array.from_buffers(pa.string(), len(encoded_texts), buffers)


def to_string_scalar(text: str) -> pa.Scalar:
    """Convert `text` to an Arrow string scalar."""
    return to_string_array([text])[0]


def from_numpy(values: NDArray[Any], null_mask: Mask | None = None) -> pa.Array:
    """Convert a boolean or numeric vector to an Arrow array that is null where `null_mask` is true."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    validity_bitmap = None if null_mask is None else pa.py_buffer(np.packbits(~null_mask, bitorder="little"))
    buffers = [validity_bitmap, pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """Convert an array of booleans, signed integers or floats to NumPy. The result may be read-only.

    A null float becomes NaN. Other nulls get arbitrary values.
    """
    data = array.buffers()[1] or b""
    if pa.types.is_boolean(array.type):
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        return bits[array.offset : array.offset + len(array)].view(bool)
    is_float = pa.types.is_floating(array.type)
    item_size = array.type.byte_width
    dtype = f"f{item_size}" if is_float else f"i{item_size}"
    values = np.frombuffer(data, dtype, len(array), array.offset * item_size)
    if is_float and array.null_count:
        return np.where(to_numpy(array.is_valid()), values, np.nan)
    return values


def get_string_offsets(texts: pa.Array) -> NDArray[np.int32]:
    """Return the `len(texts) + 1` byte offsets that delimit the strings in their data buffer."""
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, texts.offset * 4)


def get_string_bytes(texts: pa.Array) -> memoryview:
    """Return a view of the concatenated UTF-8 bytes of `texts`."""
    offsets = get_string_offsets(texts)
    return memoryview(texts.buffers()[2] or b"")[offsets[0] : offsets[-1]]


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one contiguous array, which is a copy only if it has several chunks."""
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def get_index_columns(schema: pa.Schema) -> list[str]:
    """Return the names of the columns in which pandas or Dask stored the index of a data frame."""
    try:
        return [name for name in schema.pandas_metadata["index_columns"] if isinstance(name, str)]
    except (KeyError, TypeError, ValueError):
        return []


def convert_to_seconds(array: pa.Array) -> FloatArray:
    """Convert timestamps, times of day or durations to seconds, with NaN for nulls."""
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    seconds: FloatArray = to_numpy(ticks.cast(pa.float64(), safe=False)) / TICKS_PER_SECOND[array.type.unit]
    return seconds


def cast_to_string(array: pa.Array) -> pa.Array:
    """Cast an array of any type to strings. Nulls become empty strings, and durations are in seconds."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_timestamp(array.type) and array.type.tz:
        array = _format_zoned_timestamps(array)
    if pa.types.is_duration(array.type):
        seconds = convert_to_seconds(array)
        array = from_numpy(seconds, np.isnan(seconds))
    if pa.types.is_floating(array.type):
        array = _format_floats(array)
    if array.type != pa.string():
        try:
            array = array.cast(pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            array = to_string_array("" if value is None else str(value) for value in array.to_pylist())
    return array.fill_null(to_string_scalar("")) if array.null_count else array


def _format_floats(array: pa.Array) -> pa.Array:
    """Format floats as Arrow does, but without an exponent for magnitudes from 1e10 to below 1e21."""
    import pyarrow.compute as pc

    texts = array.cast(pa.string())
    values = to_numpy(array)
    is_large = (np.abs(values, dtype=np.float64) >= 1e10) & (np.abs(values, dtype=np.float64) < 1e21)
    if not is_large.any():
        return texts
    large_values = values[is_large]
    if values.dtype == np.float64 and np.abs(large_values).max() < 2**53 and not (large_values % 1).any():
        large_texts = from_numpy(large_values.astype(np.int64)).cast(pa.string())
    else:
        large_texts = to_string_array(np.format_float_positional(value, trim="-") for value in large_values)
    return pc.replace_with_mask(texts, from_numpy(is_large), large_texts)


def _format_zoned_timestamps(timestamps: pa.Array) -> pa.Array:
    """Format `timestamps` with their UTC offset, or in UTC if the time zone database lacks their zone."""
    import pyarrow.compute as pc

    try:
        return pc.replace_substring_regex(timestamps.cast(pa.string()), r"([+-]\d\d)(\d\d)$", r"\1:\2")
    except pa.ArrowInvalid:
        utc_texts = timestamps.cast(pa.timestamp(timestamps.type.unit)).cast(pa.string())
        return pc.replace_substring_regex(utc_texts, "(.)$", r"\1Z")
