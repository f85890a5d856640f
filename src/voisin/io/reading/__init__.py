"""Readers that build a `Table` from a training file, a sample or test file, or a frame."""
