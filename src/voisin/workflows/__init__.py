"""The workflows that the commands and the Python API share. Each returns a typed result."""
