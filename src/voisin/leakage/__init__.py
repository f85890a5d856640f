"""Checks for data leakage that inflates scores: duplicate rows, runs of similar rows and target leaks."""
