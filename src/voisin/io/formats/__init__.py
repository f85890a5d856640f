"""File format readers. Each opens a file as a `RawTable`, which consists of a header and chunks of rows."""
