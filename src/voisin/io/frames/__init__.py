"""Adapters that expose data frames and arrays as typed Arrow columns."""
