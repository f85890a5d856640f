"""The kernel that collapses runs of spaces in column-aligned text."""

import numpy as np

from voisin.jit.arrays import OutVector, Vector
from voisin.jit.compiler import kernel

_SPACE = ord(" ")
_QUOTE = ord('"')
_LINE_FEED = ord("\n")
_CARRIAGE_RETURN = ord("\r")


@kernel
def drop_redundant_spaces(byte_values: Vector[np.uint8], output: OutVector[np.uint8]) -> int:
    """Copy `byte_values` to `output` without redundant spaces, and return the length of the output.

    An unquoted space is redundant if it follows another space, or starts or ends a line. The loop is
    branchless: it writes every byte, but does not advance `length` for a space that follows a delimiter (a
    space or a line ending). A line ending overwrites the space that precedes it.
    """
    length = np.uint64(0)
    is_unquoted = True
    is_after_delimiter = True
    has_trailing_space = False
    for i in range(len(byte_values)):
        byte = byte_values[i]
        is_space = is_unquoted & (byte == _SPACE)
        is_line_end = is_unquoted & ((byte == _LINE_FEED) | (byte == _CARRIAGE_RETURN))
        length -= np.uint64(is_line_end & has_trailing_space)
        output[length] = byte
        length += np.uint64(not (is_space & is_after_delimiter))
        has_trailing_space = is_space & (has_trailing_space | (not is_after_delimiter))
        is_after_delimiter = is_space | is_line_end
        is_unquoted = is_unquoted ^ (byte == _QUOTE)
    return int(length)
