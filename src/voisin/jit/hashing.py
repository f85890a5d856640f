"""Multiplicative hashing for kernels."""

import numpy as np

from voisin.jit.compiler import inline

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ / φ, the multiplier of Fibonacci hashing."""


@inline
def mix_word(hash_value: np.uint64, word: int) -> np.uint64:
    """Return `hash_value` updated with the 64-bit `word`. The high bits of the result are the best mixed."""
    bits = hash_value ^ np.uint64(word)
    return np.uint64((bits ^ (bits >> np.uint64(32))) * GOLDEN_RATIO)
