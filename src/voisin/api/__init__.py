"""The estimators and functions of the Python interface."""
