"""The compiled routines that all LVQ rules share."""
