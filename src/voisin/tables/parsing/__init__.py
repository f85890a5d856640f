"""Parsing of cell text as numbers, dates, levels and missing values."""
