"""The hash table that finds equal values, for duplicate rows in indexes and in leakage checks."""

import numpy as np
from numpy.typing import NDArray

from voisin.jit.arrays import Matrix, OutMatrix, OutVector
from voisin.jit.compiler import inline, kernel
from voisin.jit.hashing import mix_word
from voisin.jit.lanes import prefetch

_PREFETCH_DISTANCE = 16


def find_first_occurrences(values: NDArray[np.number]) -> NDArray[np.int32]:
    """Find the first index with the same value, for each element of a vector or of each row of a matrix."""
    if values.dtype.kind == "f":
        # Adding 0 turns -0.0 into 0.0.
        keys = (values + 0.0).view(np.uint64)
    else:
        keys = values.astype(np.uint64, copy=False)
    keys = np.ascontiguousarray(np.atleast_2d(keys))
    slot_bit_count = (2 * keys.shape[1]).bit_length()
    first_indices = np.empty(keys.shape, np.int32)
    _find_first_indices(keys, 64 - slot_bit_count, np.empty(1 << slot_bit_count, np.int32), first_indices)
    return first_indices.reshape(values.shape)


@inline
def _compute_slot(key: np.uint64, shift: int) -> np.int64:
    """Compute the Fibonacci hash of `key`, with 64 - `shift` bits."""
    return np.int64(mix_word(key, 0) >> np.uint64(shift))


@kernel(interpreter_cost=lambda keys, *_: 6e3 * keys.size)
def _find_first_indices(
    keys: Matrix[np.uint64], shift: int, slots: OutVector[np.int32], first_indices: OutMatrix[np.int32]
) -> None:
    """Insert each row's keys by linear probing. A slot holds the index of a key, or -1."""
    key_count = keys.shape[1]
    for row_index in range(len(keys)):
        for empty_slot in range(len(slots)):
            slots[empty_slot] = -1
        for index in range(key_count):
            if index + _PREFETCH_DISTANCE < key_count:
                prefetch(slots, _compute_slot(keys[row_index, index + _PREFETCH_DISTANCE], shift))
            key = keys[row_index, index]
            slot = _compute_slot(key, shift)
            while slots[slot] >= 0 and keys[row_index, slots[slot]] != key:
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot] < 0:
                slots[slot] = index
            first_indices[row_index, index] = slots[slot]
