"""Just-in-time compilation of kernels, and the cache of compiled code."""
