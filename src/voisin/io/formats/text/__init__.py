"""Readers for text formats: delimited text with its header variants, ARFF and LIBSVM."""
