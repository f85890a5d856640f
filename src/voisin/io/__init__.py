"""File formats, frame adapters and writers."""
