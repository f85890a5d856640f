"""An unquantized k-d tree with small leaves, for Chebyshev distance and queries with absent columns."""
