"""Quote handling in delimited text. Only a `"` at the start of a cell opens a quote: `5" nail` is text."""

import re
from functools import cache

import numpy as np
from numpy.typing import NDArray

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.io.formats.stream import CACHE_BLOCK_BYTES, count_lines
from voisin.tables import limits

IndexArray = NDArray[np.intp]
BitArray = NDArray[np.uint64]

_QUOTE = ord('"')


def create_unclosed_quote_error(file: str, line_number: int) -> InputError:
    """Create the error for a quoted cell that starts on `line_number` and has no valid closing quote."""
    return InputError(
        "unclosed_quote",
        "A quoted cell has no closing quote at its end, or within the limit of {limit:,} bytes. Add the "
        "closing quote, and double each quote that is part of the text.",
        limit=limits.MAX_CELL_BYTES,
        file=file,
        line=line_number,
    )


def create_quoted_line_error(file: str, line_number: int, *, is_every_line: bool) -> InputError:
    """Create the error for a line, or for every line, that is entirely enclosed in quotes."""
    return InputError(
        "quoted_line",
        "{subject} is enclosed in quotes, so it is read as a single cell. A spreadsheet program saves this "
        "format if it opened the file with the wrong separator. Use the original file, or split the column "
        "in that program (Text to Columns) and save the file again.",
        subject=Diagnostic("every_line", "Every line")
        if is_every_line
        else Diagnostic("single_line", "The entire line"),
        is_every_line=is_every_line,
        file=file,
        line=line_number,
    )


def normalize_quotes(
    data: bytes, separator: str, file: str, first_line_number: int
) -> tuple[bytes, int | None]:
    """Rewrite `data` so that every quote opens a cell, closes a cell, or is doubled within a quoted cell.

    Return the rewritten data, which has the same cell values, and the offset of the opening quote if the data
    ends within a quoted cell, or else None.
    """

    def quote_cell(match: re.Match[bytes]) -> bytes:
        if match["malformed"]:
            line_number = first_line_number + count_lines(match.string[: match.start()])
            raise create_unclosed_quote_error(file, line_number)
        return match["quoted"] or match["unclosed"] or b'"%s"' % match[0].replace(b'"', b'""')

    is_normalized, is_balanced = _inspect_quotes(data, separator)
    if is_normalized and is_balanced:
        return data, None
    if not is_normalized:
        data = _compile_quoted_cell_pattern(separator).sub(quote_cell, data)
    quote_offsets = _find_quote_offsets(data)
    if len(quote_offsets) % 2 == 0:
        return data, None
    # A quote with an even index opens a cell, unless it is the second half of a doubled quote.
    doubled_mask = np.append(False, quote_offsets[2::2] - quote_offsets[1::2] == 1)
    return data, int(quote_offsets[::2][~doubled_mask][-1])


def filter_unquoted_offsets(data: bytes, offsets: IndexArray) -> IndexArray:
    """Return the `offsets` that lie outside the quoted cells of `data`, whose quotes must be normalized."""
    if b'"' not in data:
        return offsets
    unquoted_mask: NDArray[np.bool_] = np.searchsorted(_find_quote_offsets(data), offsets) % 2 == 0
    return offsets[unquoted_mask]


def _find_quote_offsets(data: bytes) -> IndexArray:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == _QUOTE)


def _inspect_quotes(data: bytes, separator: str) -> tuple[bool, bool]:
    """Return whether the quotes in `data` are normalized, and whether their number is even.

    They are normalized if every opening quote follows a boundary and every closing quote precedes one. A
    boundary is a separator, a line ending or another quote. Each byte is represented by one bit, and the
    prefix XOR of the quote bits marks the quoted regions.
    """
    delimiters = f"{separator}\n\r" if b"\r" in data else f"{separator}\n"
    quote_bits, boundary_bits = _compute_bitmaps(data, delimiters)
    quoted_bits = quote_bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        quoted_bits ^= quoted_bits << shift
    # Carry the parity of the preceding 64-bit words into each word.
    quoted_bits[1:] ^= -np.bitwise_xor.accumulate(quoted_bits >> 63)[:-1]
    after_boundary_bits = boundary_bits << 1
    after_boundary_bits[0] |= 1
    after_boundary_bits[1:] |= boundary_bits[:-1] >> 63
    before_boundary_bits = boundary_bits >> 1
    before_boundary_bits[:-1] |= boundary_bits[1:] << 63
    invalid_bits = quote_bits & ~(quoted_bits & after_boundary_bits | ~quoted_bits & before_boundary_bits)
    return not invalid_bits.any(), not quoted_bits[-1] >> 63


def _compute_bitmaps(data: bytes, delimiters: str) -> BitArray:
    """Return two bitmaps of `data`: row 0 marks the quotes, and row 1 the quotes and the `delimiters`."""
    word_count = (len(data) + 63) // 64
    bitmaps = np.zeros((2, word_count * 8), np.uint8)
    for start in range(0, len(data), CACHE_BLOCK_BYTES):
        byte_values = np.frombuffer(data, np.uint8)[start : start + CACHE_BLOCK_BYTES]
        bitmap_slice = slice(start // 8, (start + len(byte_values) + 7) // 8)
        match_mask = byte_values == _QUOTE
        bitmaps[0, bitmap_slice] = np.packbits(match_mask, bitorder="little")
        for delimiter in delimiters:
            match_mask |= byte_values == ord(delimiter)
        bitmaps[1, bitmap_slice] = np.packbits(match_mask, bitorder="little")
    return bitmaps.view("<u8")


@cache
def _compile_quoted_cell_pattern(separator: str) -> re.Pattern[bytes]:
    """Compile a pattern that matches each cell that contains a quote.

    The group `quoted` matches a valid quoted cell, `unclosed` a quoted cell that extends to the end of the
    data, and `malformed` any other cell whose opening quote is not closed on the same line. If no group
    matches, the quotes in the cell are literal text.
    """
    delimiters = rf"{separator}\r\n"
    content = '(?:[^"]++|"")*+'
    padding = "" if separator == " " else " *+"
    quoted = rf'(?P<quoted>"{content}"){padding}(?=[{delimiters}])'
    unclosed = rf'(?P<unclosed>"{content}\Z)'
    malformed = r'(?P<malformed>"(?:[^"\r\n]++|"")*+[\r\n])'
    literal = rf'[^{delimiters}"]*+"[^{delimiters}]*+'
    pattern = rf"(?<![^{delimiters}])(?:{padding}(?:{quoted}|{unclosed}|{malformed})|{literal})"
    return re.compile(pattern.encode())
