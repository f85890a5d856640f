"""Scaling and level codes, which convert a table to the numeric arrays that models compare."""
