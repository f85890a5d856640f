"""The table in memory, its schema, and the parsing and type inference of its columns."""
