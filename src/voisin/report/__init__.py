"""Presentation of results as text, HTML pages, plots and scripts."""
