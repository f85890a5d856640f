"""Factorization of a column into its distinct values and a code per row, directly from its buffers."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.jit.arrays import IndexVector, OutMatrix, OutVector, Vector
from voisin.jit.compiler import inline, kernel
from voisin.jit.hashing import GOLDEN_RATIO, mix_word
from voisin.jit.lanes import disable_loop_unrolling, load_word
from voisin.jit.scalars import to_int64
from voisin.tables.arrow import to_string_scalar

# Python code runs for each distinct object, so a short column may have this many, and a long one an eighth.
_MAX_DISTINCT_OBJECTS = 128
# Most columns have fewer distinct values than this. The others are factorized again with a larger table.
_INITIAL_CAPACITY = 255
_LARGE_STRING = pa.large_string()
_NO_OFFSETS = np.empty(0, np.int64)
_WORD_BYTES = 8
# The columns of `entries`, which has a row per distinct string.
_FIRST_WORD, _LAST_WORD, _START, _LENGTH = range(4)
_WORD_MASKS = np.array([(1 << 8 * byte_count) - 1 for byte_count in range(_WORD_BYTES)] + [-1], np.int64)


class TextColumn(NamedTuple):
    """A dictionary-encoded column of text, before normalization."""

    indices: IndexVector
    """The index into `texts` of each row, or -1 for a null."""
    texts: list[str]
    """The texts in order of first occurrence. They may repeat, and an empty one is a missing value."""


def factorize_strings(array: pa.Array) -> TextColumn:
    """Factorize an Arrow array of type `string` or `large_string`."""
    if array.null_count:
        array = array.fill_null(to_string_scalar(""))
    _, offset_buffer, data_buffer = array.buffers()
    offset_type = np.int64 if array.type == _LARGE_STRING else np.int32
    offsets = np.frombuffer(offset_buffer or bytes(8), offset_type)[
        array.offset : array.offset + len(array) + 1
    ]
    data = memoryview(data_buffer or b"")
    indices, entries = _factorize(data, offsets.astype(np.int64, copy=False), 0, len(array), len(array))
    texts = [str(data[start : start + length], "utf-8") for start, length in entries[:, _START:].tolist()]
    return TextColumn(indices, texts)


def factorize_string_objects(objects: NDArray[np.object_]) -> TextColumn | None:
    """Factorize `objects` by identity. Return None unless they are few, and each is a string or missing."""
    factorization = factorize_elements(objects, max(_MAX_DISTINCT_OBJECTS, len(objects) // 8))
    if factorization is None:
        return None
    indices, distinct_objects = factorization
    texts = distinct_objects.tolist()
    if set(map(type, texts)) != {str}:
        if not all(
            type(text) is str or text is None or (type(text) is float and text != text) for text in texts
        ):
            return None
        texts = [text if type(text) is str else "" for text in texts]
    return TextColumn(indices, texts)


def factorize_elements(values: NDArray[Any], max_count: int) -> tuple[Vector[np.int32], NDArray[Any]] | None:
    """Factorize a vector by the bytes of its elements, which for objects are their addresses.

    Return the codes and the distinct elements, or None if there are more than `max_count` of them.
    """
    indices, entries = _factorize(values.tobytes(), _NO_OFFSETS, values.itemsize, len(values), max_count + 1)
    if len(entries) > max_count:
        return None
    return indices, values.take(entries[:, _START] // values.itemsize)


def _factorize(
    data: bytes | memoryview, offsets: Vector[np.int64], item_size: int, row_count: int, max_count: int
) -> tuple[Vector[np.int32], NDArray[np.int64]]:
    """Return the codes and the entries of the byte strings. Stop after `max_count` entries."""
    indices = np.empty(row_count, np.int32)
    byte_values = np.frombuffer(data, np.uint8)
    for capacity in (min(max_count, _INITIAL_CAPACITY), max_count):
        slot_bit_count = capacity.bit_length() + 1
        slots = np.zeros(1 << slot_bit_count, np.int32)
        entries = np.empty((capacity, 4), np.int64)
        entry_count = _insert_strings(
            byte_values, offsets, item_size, 64 - slot_bit_count, slots, entries, indices
        )
        if entry_count < _INITIAL_CAPACITY:
            break
    return indices, entries[:entry_count]


@inline
def _load_word_within(data: Vector[np.uint8], start: int) -> int:
    """Load the word at `start`, with 0 in place of any bytes past the end of `data`."""
    if start + _WORD_BYTES <= len(data):
        return load_word(data, start)
    word = to_int64(0)
    for offset in range(len(data) - start):
        word |= to_int64(data[start + offset]) << 8 * offset
    return word


@kernel(interpreter_cost=lambda data, *arguments: 1e4 * len(arguments[-1]) + 100 * len(data))
def _insert_strings(
    data: Vector[np.uint8],
    offsets: Vector[np.int64],
    item_size: int,
    shift: int,
    slots: OutVector[np.int32],
    entries: OutMatrix[np.int64],
    indices: OutVector[np.int32],
) -> int:
    """Insert each string into a hash table by linear probing, write its entry's index, and count the entries.

    The strings have `item_size` bytes each, or if that is 0 are delimited by `offsets`. One of up to 16 bytes
    is identified by its length and its first and last words, without a loop. A slot holds an entry's index
    plus 1, or 0. Insertion stops at the first string that no entry is left for.
    """
    disable_loop_unrolling()
    entry_count = 0
    for i in range(len(indices)):
        start = i * item_size if item_size else offsets[np.uint64(i)]
        length = item_size if item_size else offsets[np.uint64(i + 1)] - start
        last_offset = max(length - _WORD_BYTES, 0)
        mask = _WORD_MASKS[np.uint64(length - last_offset)]
        first_word = _load_word_within(data, start) & mask
        last_word = _load_word_within(data, start + last_offset) & mask
        hash_value = mix_word(np.uint64(first_word + length) * GOLDEN_RATIO, last_word)
        j = _WORD_BYTES
        while j < last_offset:
            hash_value = mix_word(hash_value, load_word(data, start + j))
            j += _WORD_BYTES
        slot = hash_value >> np.uint64(shift)
        while slots[slot]:
            entry = np.uint64(slots[slot] - 1)
            difference = (entries[entry, _FIRST_WORD] ^ first_word) | (entries[entry, _LAST_WORD] ^ last_word)
            difference |= entries[entry, _LENGTH] ^ length
            j = _WORD_BYTES
            while j < last_offset and not difference:
                difference = load_word(data, start + j) ^ load_word(data, entries[entry, _START] + j)
                j += _WORD_BYTES
            if not difference:
                break
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        if not slots[slot]:
            if entry_count == len(entries):
                break
            entries[entry_count, _FIRST_WORD] = first_word
            entries[entry_count, _LAST_WORD] = last_word
            entries[entry_count, _START] = start
            entries[entry_count, _LENGTH] = length
            entry_count += 1
            slots[slot] = entry_count
        indices[np.uint64(i)] = slots[slot] - 1
    return entry_count
