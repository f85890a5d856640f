"""Splitters, sampling, the cross-validation driver and metrics, for any model."""
