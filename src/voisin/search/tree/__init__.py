"""A k-d tree whose leaves are filtered with 8-bit quantized rows. See docs/search-algorithm.md."""
