"""Errors, diagnostics, progress, threads and atomic writes."""
