"""A linear scan of rows quantized to 8, 16 or 32 bits. See docs/search-algorithm.md."""
