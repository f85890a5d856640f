"""Parsing of a block of JSON Lines into one column of text per key.

The `json` module defines the result. Arrow's parser is several times faster, but rejects keys of mixed types
and rounds large integers, so it parses only the blocks for which it gives the same result.
"""

import json
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.io.formats.stream import find_line_ends
from voisin.tables import limits
from voisin.tables.arrow import cast_to_string, combine_chunks, from_numpy, to_numpy, to_string_array
from voisin.tables.names import find_duplicate_names
from voisin.tables.text import match_regex, replace_where

Record = dict[str, object]

# The number of records, spread over a block, from which Arrow's schema is derived.
_PROBE_RECORD_COUNT = 64
_FLAT_OBJECT_PATTERN = r'^\s*\{(?:[^"{}\[]|"(?:[^"\\]|\\.)*")*\}\s*$'
_ARROW_TYPE_BY_CLASS = {str: pa.string(), float: pa.float64(), int: pa.float64(), bool: pa.bool_()}
_CLASS_BY_ARROW_TYPE = {pa.string(): str, pa.float64(): float, pa.bool_(): bool}
_MAX_EXACT_INTEGER = 2**53
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


class RecordBlock(NamedTuple):
    """Consecutive records, by key. Keys are in order of first occurrence."""

    columns: dict[str, pa.Array]
    """The values as text, which is empty for a null or an absent key. Nested values are JSON text."""
    classes: dict[str, set[type]]
    """The Python classes of the values other than null."""
    line_numbers: NDArray[np.int64]


def parse_block(block: bytes, first_line_number: int, file: str) -> RecordBlock:
    """Parse `block`, which consists of complete lines. Blank lines are skipped."""
    offsets = np.append(0, find_line_ends(block) + 1).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
    lines = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
    record_mask = match_regex(lines, r"\S")
    lines = lines.filter(from_numpy(record_mask))
    line_numbers = first_line_number + np.flatnonzero(record_mask)
    if len(lines) > _PROBE_RECORD_COUNT and match_regex(lines, _FLAT_OBJECT_PATTERN).all():
        try:
            return _parse_with_arrow(block, lines, line_numbers)
        except (pa.ArrowInvalid, ValueError, OverflowError):
            # If the block is invalid, `_parse_record` reports the line.
            pass
    records = [
        _parse_record(line, line_number, file)
        for line, line_number in zip(lines.to_pylist(), line_numbers.tolist(), strict=True)
    ]
    return _transpose_records(records, line_numbers, file)


def _parse_with_arrow(block: bytes, lines: pa.Array, line_numbers: NDArray[np.int64]) -> RecordBlock:
    """Parse `lines`, the flat objects of `block`. Raise unless a sample of them has every key and type."""
    import pyarrow.json

    # An explicit schema keeps Arrow from converting strings to timestamps.
    types: dict[str, pa.DataType] = {}
    probe_indices = np.linspace(0, len(lines) - 1, _PROBE_RECORD_COUNT, dtype=np.int64)
    for line in lines.take(from_numpy(probe_indices)).to_pylist():
        for key, value in json.loads(line).items():
            if types.setdefault(key, pa.null()) == pa.null():
                types[key] = _ARROW_TYPE_BY_CLASS.get(type(value), pa.null())
    table = pyarrow.json.read_json(
        pa.BufferReader(block),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(block)),
        pyarrow.json.ParseOptions(pa.schema(types), unexpected_field_behavior="error"),
    )
    table.validate(full=True)
    columns = {}
    classes: dict[str, set[type]] = {}
    for key in _sort_keys(list(types), lines):
        array = combine_chunks(table[key])
        if array.type == pa.float64():
            numbers = to_numpy(array)
            if (np.abs(numbers) >= _MAX_EXACT_INTEGER).any():
                raise OverflowError(key)
            columns[key] = _format_numbers(numbers)
        else:
            columns[key] = cast_to_string(array)
        classes[key] = {_CLASS_BY_ARROW_TYPE[array.type]} if array.null_count < len(array) else set()
    return RecordBlock(columns, classes, line_numbers)


def _sort_keys(keys: list[str], lines: pa.Array) -> list[str]:
    """Return `keys`, which are all those of `lines`, in order of first occurrence."""
    first_keys: Record = {}
    for line in lines:
        first_keys |= json.loads(line.as_py())
        if len(first_keys) == len(keys):
            break
    return list(first_keys)


def _create_record(pairs: list[tuple[str, object]]) -> Record:
    """Convert the members of a JSON object to a dict. Raise `KeyError` for a duplicate key."""
    record = dict(pairs)
    if len(record) < len(pairs):
        raise KeyError(find_duplicate_names([key for key, _ in pairs])[0])
    return record


_DECODER = json.JSONDecoder(
    object_pairs_hook=_create_record, parse_constant=lambda token: None if token == "NaN" else float(token)
)


def _parse_record(line: str, line_number: int, file: str) -> Record:
    """Parse one line. Raise `InputError` unless it holds exactly one object, with unique keys."""
    try:
        record = _DECODER.decode(line.rstrip())
    except KeyError as error:
        raise InputError(
            "duplicate_json_key",
            "The key {key:quoted} occurs twice in one object. Remove or rename one of them.",
            key=error.args[0],
            file=file,
            line=line_number,
        ) from None
    except (ValueError, RecursionError) as error:
        cause = str(error).partition(":")[0]
        if isinstance(error, json.JSONDecodeError):
            cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        raise InputError(
            "invalid_json",
            "The line is not valid JSON ({cause}). JSON Lines requires one complete object on each line.",
            cause=cause,
            file=file,
            line=line_number,
        ) from None
    if not isinstance(record, dict):
        raise InputError(
            "json_line_not_object",
            "The line is not a JSON object. JSON Lines requires one object on each line, with the column "
            "names as its keys.",
            file=file,
            line=line_number,
        )
    return record


def _transpose_records(records: Sequence[Record], line_numbers: NDArray[np.int64], file: str) -> RecordBlock:
    """Convert `records` to columns."""
    keys = dict.fromkeys(chain.from_iterable(records))
    _check_absent_keys(len(keys) * len(records) - sum(map(len, records)), file)
    columns = {}
    classes = {}
    for key in keys:
        values = [record.get(key) for record in records]
        classes[key] = set(map(type, values)) - {type(None)}
        columns[key] = _format_values(values, classes[key])
    return RecordBlock(columns, classes, line_numbers)


def _format_values(values: list[object], classes: set[type]) -> pa.Array:
    """Convert `values`, whose types are `classes`, to text."""
    if classes <= {float}:
        return _format_numbers(np.array(values, np.float64))
    texts = to_string_array([value if type(value) is str else _format_value(value) for value in values])
    if float not in classes:
        return texts
    numbers = np.array([value if type(value) is float else np.nan for value in values])
    float_mask = ~np.isnan(numbers)
    return replace_where(texts, float_mask, _format_numbers(numbers[float_mask]))


def _format_numbers(numbers: NDArray[np.float64]) -> pa.Array:
    """Format `numbers` so that equal ones, such as 1 and 1.0 or 0 and -0.0, have one text. NaN is empty."""
    return cast_to_string(from_numpy(numbers + 0.0, np.isnan(numbers)))


def _format_value(value: object) -> str:
    """Return an empty string for a null or a float, and any other value as JSON."""
    if type(value) is int:
        return str(value)
    if value is None or type(value) is float:
        return ""
    return _ENCODER.encode(value)


def _check_absent_keys(absent_count: int, file: str) -> None:
    """Raise `InputError` if `absent_count` cells of absent keys exceed `MAX_IMPLICIT_CELLS`."""
    if absent_count > limits.MAX_IMPLICIT_CELLS:
        raise InputError(
            "too_many_absent_keys",
            "The records have so few keys in common that over {max_cells:,} cells would be empty. Use the "
            "same keys in each record.",
            max_cells=limits.MAX_IMPLICIT_CELLS,
            file=file,
        )
