"""Writers for result tables, with one module per output format."""
