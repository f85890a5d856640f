"""Insertion of imputed values into a column, in its precision, type and text format."""
