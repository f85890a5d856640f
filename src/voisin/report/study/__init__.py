"""The output files of a study."""
