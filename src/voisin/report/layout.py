"""Aligned plain-text tables, for both terminals and pipes."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len

from voisin.base.formatting import truncate_text


def sanitize_text(text: str, max_length: int = 40) -> str:
    """Truncate `text` and escape its control characters, so that a terminal does not interpret them."""
    text = truncate_text(text, max_length)
    return text if text.isprintable() else repr(text)[1:-1]


def align_columns(rows: Sequence[Sequence[str]], left_aligned: Collection[int] = (0,)) -> list[str]:
    """Format `rows` as lines. Columns are right-aligned unless their index is in `left_aligned`."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad_text(column_index: int, text: str) -> str:
        padding = " " * (widths[column_index] - cell_len(text))
        return text + padding if column_index in left_aligned else padding + text

    return ["  ".join(pad_text(index, text) for index, text in enumerate(row)).rstrip() for row in rows]
