"""The valid values of `copies`. This module has no imports, so that command help loads quickly."""

DUPLICATE_MODES = ("auto", "together", "apart")
