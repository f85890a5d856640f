"""Data quality checks for a training table."""
