"""Decompression, decoding and line-aligned block reading of a file or of standard input."""

import codecs
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.base.threads import make_slices
from voisin.io.paths import FilePath
from voisin.tables import limits

STANDARD_INPUT = "standard input"

# A block of this size stays in the CPU cache while NumPy makes several passes over it.
CACHE_BLOCK_BYTES = 1 << 18

_COMPRESSION_MODULE_BY_SIGNATURE = {
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ\0": "lzma",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
# The compression ratio is estimated only after this many decompressed bytes.
_MIN_RATIO_SAMPLE_BYTES = 64_000_000
# In longer lines, a search for each line ending is faster than a comparison of every byte.
_MIN_LONG_LINE_BYTES = 4096
_LINE_FEED = ord("\n")
_CARRIAGE_RETURN = ord("\r")


class _PeekableReader:
    """A binary reader that supports lookahead, even on a pipe, and counts the bytes consumed."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.offset = 0
        self._lookahead = b""

    def peek(self, size: int) -> bytes:
        """Return up to `size` bytes without consuming them."""
        if len(self._lookahead) < size:
            self._lookahead += self.stream.read(size - len(self._lookahead))
        return self._lookahead[:size]

    def read(self, size: int) -> bytes:
        """Consume and return up to `size` bytes."""
        data = self._lookahead[:size]
        self._lookahead = self._lookahead[size:]
        if len(data) < size:
            data += self.stream.read(size - len(data))
        self.offset += len(data)
        return data


class Stream:
    """The decompressed bytes of a file, or of standard input if `source` is `-`.

    If the rows will be held `in_memory`, the decompressed size is limited. `exit_stack` closes the file.

    Attributes
    ----------
    name : str
        The file name for messages.
    size : int or None
        The size in bytes before decompression, or None if the input is not a regular file.
    path : Path or None
        The path, if `source` names a nonempty, uncompressed regular file.
    """

    def __init__(self, source: FilePath, exit_stack: ExitStack, *, in_memory: bool) -> None:
        is_standard_input = os.fspath(source) == "-"
        if is_standard_input and sys.stdin is None:
            raise InputError(
                "standard_input_closed", "Standard input is closed. Specify a file name instead of -."
            )
        file: IO[bytes]
        if is_standard_input:
            self.name = STANDARD_INPUT
            file = sys.stdin.buffer
        else:
            self.name = os.fspath(source)
            file = exit_stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
        self.in_memory = in_memory
        self.size = _get_file_size(file)
        self._has_size_limit = in_memory
        self._raw_reader = _PeekableReader(file)
        self._decompressed_reader = self._raw_reader
        compression_module = _detect_compression_module(self._raw_reader.peek(10))
        if compression_module:
            decompressor = import_module(compression_module).open(self._raw_reader)
            self._decompressed_reader = _PeekableReader(exit_stack.enter_context(decompressor))
        self.path = Path(source) if self.size and not is_standard_input and not compression_module else None

    def get_fraction_read(self) -> float | None:
        """Return the fraction of the file that has been consumed, or None if its size is unknown or 0."""
        return min(1.0, self._raw_reader.offset / self.size) if self.size else None

    def peek(self, size: int) -> bytes:
        """Return up to `size` decompressed bytes without consuming them."""
        return self._call_reader(self._decompressed_reader.peek, size)

    def read(self, size: int) -> bytes:
        """Consume and return up to `size` decompressed bytes, and check the extrapolated total size."""
        data = self._call_reader(self._decompressed_reader.read, size)
        if self._has_size_limit and self._decompressed_reader.offset > _MIN_RATIO_SAMPLE_BYTES:
            fraction = self.get_fraction_read() or 1.0
            limits.check_decompressed_size(
                self._decompressed_reader.offset / fraction, self._raw_reader.offset / fraction, self.name
            )
        return data

    def is_at_eof(self) -> bool:
        """Return whether all bytes have been consumed."""
        # Peeking causes a copy of the next block, so it is avoided if the file size is conclusive.
        if self.path and self._raw_reader.offset != self.size:
            return False
        return not self.peek(1)

    def get_path_or_bytes(self) -> Path | bytes:
        """Return `path` if it is set, or else all remaining bytes, for formats that need random access."""
        self._has_size_limit = True
        return self.path or b"".join(iter(lambda: self.read(1 << 24), b""))

    def _call_reader(self, read_bytes: Callable[[int], bytes], size: int) -> bytes:
        """Return `read_bytes(size)`, and convert decompression errors to `InputError`."""
        if self._decompressed_reader is self._raw_reader:
            return read_bytes(size)
        from lzma import LZMAError

        try:
            return read_bytes(size)
        except (OSError, EOFError, zlib.error, LZMAError) as error:
            raise InputError(
                "corrupt_compressed_data",
                "The compressed data is corrupt or truncated ({cause}). Copy the file again.",
                cause=str(error),
                file=self.name,
            ) from None


def _detect_compression_module(first_bytes: bytes) -> str | None:
    """Return the name of the module that decompresses a file that starts with `first_bytes`, or None."""
    for signature, module_name in _COMPRESSION_MODULE_BY_SIGNATURE.items():
        if first_bytes.startswith(signature):
            return module_name
    return None


def _get_file_size(file: IO[bytes]) -> int | None:
    """Return the size of `file` in bytes, or None if it is not a regular file."""
    try:
        status = os.fstat(file.fileno())
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _iter_line_end_masks(data: bytes) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    """Yield the offset of each block of `data`, and its mask of the last byte of each LF, CRLF or CR."""
    has_carriage_return = b"\r" in data
    for block in make_slices(len(data), CACHE_BLOCK_BYTES):
        # One more byte shows whether a CR at the end of the block starts a CRLF.
        byte_values = np.frombuffer(data, np.uint8)[block.start : block.stop + 1]
        line_end_mask = byte_values == _LINE_FEED
        if has_carriage_return:
            carriage_return_mask = byte_values == _CARRIAGE_RETURN
            carriage_return_mask[:-1] &= ~line_end_mask[1:]
            line_end_mask |= carriage_return_mask
        yield block.start, line_end_mask[:CACHE_BLOCK_BYTES]


def _search_line_feeds(data: bytes) -> list[int] | None:
    """Return the offset of each LF, or None if the lines are short or a CR alone ends one of them."""
    offsets: list[int] = []
    start = 0
    while (end := data.find(b"\n", start)) >= 0:
        if len(offsets) * _MIN_LONG_LINE_BYTES > end or data.find(b"\r", start, max(start, end - 1)) >= 0:
            return None
        offsets.append(end)
        start = end + 1
    return None if data.find(b"\r", start) >= 0 else offsets


def find_line_ends(data: bytes) -> NDArray[np.intp]:
    """Return the offset of the last byte of each line ending (LF, CRLF or CR) in `data`."""
    if (sparse_offsets := _search_line_feeds(data)) is not None:
        return np.array(sparse_offsets, np.intp)
    offsets = [start + np.flatnonzero(mask) for start, mask in _iter_line_end_masks(data)]
    return np.concatenate([np.empty(0, np.intp), *offsets])


def count_lines(data: bytes) -> int:
    """Return the number of line endings (LF, CRLF or CR) in `data`."""
    if (sparse_offsets := _search_line_feeds(data)) is not None:
        return len(sparse_offsets)
    return sum(int(np.count_nonzero(mask)) for _, mask in _iter_line_end_masks(data))


class LineReader:
    """A reader that transcodes a stream to UTF-8 and returns it in blocks of complete lines."""

    def __init__(self, stream: Stream, encoding: str) -> None:
        self.file = stream.name
        self.line_number = 1
        self._stream = stream
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._is_utf8 = codecs.lookup(encoding).name == "utf-8"
        self._buffer = b""
        self._has_started = False
        self._is_at_eof = False

    @property
    def is_exhausted(self) -> bool:
        """True if the stream has ended and no bytes remain in the buffer."""
        return self._is_at_eof and not self._buffer

    def read_block(self, size: int) -> tuple[bytes, int]:
        """Return a block of the buffered bytes and about `size` new bytes, and its first line number.

        A nonempty block always ends with a line ending.
        """
        while True:
            data = self._read_utf8(size)
            end = self._find_last_line_end(data)
            if end or self._is_at_eof:
                break
            self._buffer += data
            end = self._find_last_line_end(self._buffer)
            if end:
                data = self._buffer
                self._buffer = b""
                break
            if len(self._buffer) > limits.MAX_ROW_BYTES:
                raise limits.create_row_size_error(self.file, self.line_number)
            size = max(size, len(self._buffer) // 2)
        block = b"".join([self._buffer, memoryview(data)[:end]])
        self._buffer = data[end:]
        first_line_number = self.line_number
        if block and not block.endswith((b"\n", b"\r")):
            block += b"\n"
        self.line_number += count_lines(block)
        return block, first_line_number

    def unread(self, data: bytes) -> None:
        """Push `data` back, so that the next block starts with it."""
        self._buffer = data + self._buffer
        self.line_number -= count_lines(data)

    def _find_last_line_end(self, data: bytes) -> int:
        """Return the offset after the last complete line of `data`, or 0 if there is none."""
        if self._is_at_eof:
            return len(data)
        line_feed_end = data.rfind(b"\n") + 1
        # A trailing CR is excluded, because it may be the first byte of a CRLF.
        return max(line_feed_end, data.rfind(b"\r", line_feed_end, -1) + 1)

    def _read_utf8(self, size: int) -> bytes:
        """Read up to `size` bytes from the stream, and return them as UTF-8 without a byte order mark."""
        if self._is_at_eof:
            return b""
        data = self._stream.read(size)
        self._is_at_eof = len(data) < size or self._stream.is_at_eof()
        try:
            if not (self._is_utf8 and data.isascii() and not self._decoder.getstate()[0]):
                data = self._decoder.decode(data, self._is_at_eof).encode()
        except UnicodeError as error:
            raise self._create_decoding_error(error) from None
        if not self._has_started:
            self._has_started = True
            data = data.removeprefix(codecs.BOM_UTF8)
        return data

    def _create_decoding_error(self, error: UnicodeError) -> InputError:
        """Create the error for invalid bytes, with their line number if `error` has their offset."""
        line_number = None
        if isinstance(error, UnicodeDecodeError):
            valid_prefix = error.object[: error.start].decode(self._encoding, "replace").encode()
            line_number = self.line_number + count_lines(self._buffer + valid_prefix)
        return InputError(
            "undecodable_text",
            "The text is not valid {encoding}. Specify its encoding with `encoding`. Excel on Windows often "
            'saves cp1252, and saves "Unicode text" as utf-16.',
            encoding=self._encoding,
            file=self.file,
            line=line_number,
        )
