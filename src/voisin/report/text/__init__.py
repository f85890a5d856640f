"""Plain-text formatting of results for the terminal."""
