"""Exact nearest-neighbor search, independent of any target. See docs/search-algorithm.md.

Terms used throughout the package:

term
    The contribution of one column to a distance. See `voisin.search.terms`.
reduced distance
    The sum (or maximum) of the terms, before the division by the feature count and the square root. It
    orders rows as the distance does, so the kernels compare reduced distances.
entry
    A distinct training row with the count of its duplicates.
bound
    The reduced distance of a query's k-th nearest row so far, plus the tie tolerance. Rows beyond it
    are pruned.
score
    A low-precision estimate of a reduced distance, computed from quantized rows. Once the quantization error
    is subtracted, it is a lower bound.
limit
    The bound, converted to the scale of the scores.
candidate
    An entry whose score is within the limit. Only candidates get an exact float64 distance.
tile
    A fixed number of entries, interleaved in memory so that a SIMD instruction processes many of them.
slot
    The position of a query in the batch that a kernel is processing.
"""
