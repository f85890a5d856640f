"""Inference of the kind and the role of each column of a training file."""
