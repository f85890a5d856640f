"""The container of a model file: an uncompressed zip of JSON and `.npy` members, ending in a checksum."""

import io
import json
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from voisin.base.atomic import write_atomically
from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.base.version import VERSION
from voisin.io.paths import FilePath
from voisin.persistence.signature import HEADER_NAME, SIGNATURE_SIZE, ZIP_LOCAL_HEADER, has_model_signature

FORMAT_VERSION = 4

_CHECKSUM_PREFIX = b"voisin crc32 "
_CHECKSUM_DIGITS = 8
_ALIGNMENT = 64
_PADDING_FIELD_HEADER = struct.Struct("<HH")
_PADDING_FIELD_ID = 0xD935
_ZIP64_FIELD_SIZE = 20
_ZIP_SYSTEM_UNIX = 3
_MAX_HEADER_SIZE = 4096
_MAX_NPY_HEADER_SIZE = 16384

_MALFORMED_CONTENT_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
_RECOVERY_HINT = Diagnostic(
    "restore_model_file", "Copy it again from the original, or retrain the model with `voisin fit`."
)


def write_archive(path: FilePath, members: Mapping[str, object]) -> None:
    """Write the arrays in `members` as `.npy`, and other values as JSON. The output is deterministic."""
    header = {"format": "voisin model", "version": FORMAT_VERSION, "written_by": VERSION}
    with write_atomically(path) as file:
        stream = _ChecksumWriter(file)
        with zipfile.ZipFile(stream, "w") as archive:  # type: ignore[call-overload]
            archive.comment = _CHECKSUM_PREFIX + bytes(_CHECKSUM_DIGITS)
            for name, content in {HEADER_NAME: header, **members}.items():
                entry = zipfile.ZipInfo(name)
                entry.create_system = _ZIP_SYSTEM_UNIX
                entry.external_attr = 0o644 << 16
                if isinstance(content, np.ndarray):
                    _write_array(archive, entry, content, stream.tell())
                else:
                    archive.writestr(entry, json.dumps(content, allow_nan=False))
        stream.write_checksum()


def _write_array(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, array: NDArray[np.generic], offset: int
) -> None:
    """Write `array` as a member at `offset`. Pad its zip header so that the content is aligned."""
    header_size = ZIP_LOCAL_HEADER.size + len(entry.filename) + _PADDING_FIELD_HEADER.size + _ZIP64_FIELD_SIZE
    padding_size = -(offset + header_size) % _ALIGNMENT
    entry.extra = _PADDING_FIELD_HEADER.pack(_PADDING_FIELD_ID, padding_size) + bytes(padding_size)
    with archive.open(entry, "w", force_zip64=True) as member:
        npy.write_array(member, np.asarray(array, order="C"), version=(1, 0), allow_pickle=False)


class _ChecksumWriter:
    """A stream that replaces its last `_CHECKSUM_DIGITS` bytes with the CRC-32 of all preceding bytes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._buffered_tail = b""
        self._position = 0
        self._checksum = 0

    def write(self, data: bytes) -> int:
        """Write `data`, but buffer the last `_CHECKSUM_DIGITS` bytes of the stream."""
        pending_bytes = memoryview(self._buffered_tail + data)
        self._buffered_tail = bytes(pending_bytes[-_CHECKSUM_DIGITS:])
        self._checksum = zlib.crc32(pending_bytes[:-_CHECKSUM_DIGITS], self._checksum)
        self._file.write(pending_bytes[:-_CHECKSUM_DIGITS])
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        pass

    def write_checksum(self) -> None:
        """Write the checksum in hexadecimal, instead of the buffered bytes."""
        self._file.write(b"%08x" % self._checksum)


class Archive:
    """The members of a model file whose checksum has been verified."""

    def __init__(self, content: memoryview, entries: list[zipfile.ZipInfo]) -> None:
        self._content = content
        self._entries = {entry.filename: entry for entry in entries}

    def read_json(self, name: str) -> JsonObject:
        """Parse the JSON member `name`."""
        document: JsonObject = json.loads(bytes(self._get_member_bytes(name)))
        return document

    def read_array(self, name: str) -> NDArray[np.generic]:
        """Return the `.npy` member `name` as a read-only view of the archive's buffer."""
        member = self._get_member_bytes(name)
        header_stream = io.BytesIO(member[:_MAX_NPY_HEADER_SIZE])
        if npy.read_magic(header_stream) != (1, 0):
            raise ValueError(f"{name} has the wrong .npy version")
        shape, is_fortran_order, dtype = npy.read_array_header_1_0(header_stream)
        data = member[header_stream.tell() :]
        if dtype.hasobject or is_fortran_order or math.prod(shape) * dtype.itemsize != len(data):
            raise ValueError(f"{name} has an invalid dtype, memory order or size")
        array = np.frombuffer(data, dtype).reshape(shape)
        if not array.flags.aligned:
            raise ValueError(f"{name} is not aligned")
        return array

    def _get_member_bytes(self, name: str) -> memoryview:
        entry = self._entries[name]
        *_, name_length, extra_length = ZIP_LOCAL_HEADER.unpack_from(self._content, entry.header_offset)
        start = entry.header_offset + ZIP_LOCAL_HEADER.size + name_length + extra_length
        return self._content[start : start + entry.file_size]


@contextmanager
def open_archive(path: FilePath) -> Iterator[Archive]:
    """Verify the checksum of the model file at `path`, and yield its `Archive`.

    An exception of `_MALFORMED_CONTENT_ERRORS` from the block is converted to InputError.
    """
    file_name = os.fspath(path)
    with Path(path).open("rb") as file:
        prefix = file.read(SIGNATURE_SIZE)
        seekable_file: io.BufferedIOBase = file
        if not Path(path).is_file():
            # A pipe is not seekable, so it must be read into memory before its members can be listed.
            seekable_file = io.BytesIO(prefix + file.read() if prefix.startswith(b"PK") else prefix)
        entries = _list_members(seekable_file, prefix, file_name)
        content = _read_into_aligned_buffer(seekable_file)
    expected_trailer = _CHECKSUM_PREFIX + b"%08x" % zlib.crc32(content[:-_CHECKSUM_DIGITS])
    if content[-len(expected_trailer) :] != expected_trailer:
        raise InputError(
            "model_checksum_mismatch",
            "The checksum of this model file is wrong, so it was modified, corrupted or truncated. {hint}",
            hint=_RECOVERY_HINT,
            file=file_name,
        )
    try:
        yield Archive(content, entries)
    except _MALFORMED_CONTENT_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200].rstrip(".")
        raise InputError(
            "inconsistent_model_file",
            "This model file was modified, and its contents are inconsistent ({cause}). {hint}",
            cause=cause,
            hint=_RECOVERY_HINT,
            file=file_name,
        ) from error


def _read_into_aligned_buffer(file: io.BufferedIOBase) -> memoryview:
    """Read all of `file` into aligned memory. A memory map would change, or fault, if it were overwritten."""
    size = file.seek(0, os.SEEK_END)
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    offset = -buffer.ctypes.data % _ALIGNMENT
    content = buffer[offset : offset + size].data
    file.seek(0)
    return content[: file.readinto(content)].toreadonly()


def _list_members(file: io.BufferedIOBase, prefix: bytes, file_name: str) -> list[zipfile.ZipInfo]:
    """List the zip entries of `file`, whose first bytes are `prefix`, and check its format version.

    The version is checked before the checksum, because a later format may store the checksum elsewhere.
    """
    try:
        with zipfile.ZipFile(file) as archive, archive.open(HEADER_NAME) as member:
            header = json.loads(member.read(_MAX_HEADER_SIZE))
            entries = archive.infolist()
            format_version = header["version"]
            is_newer_format = format_version > FORMAT_VERSION
    except (*_MALFORMED_CONTENT_ERRORS, OSError) as error:
        raise _create_unreadable_file_error(prefix, file_name) from error
    if is_newer_format:
        raise InputError(
            "unsupported_model_version",
            "This model file has format version {format_version}, from a newer Voisin. "
            "Voisin {voisin_version} reads versions up to {max_format_version}. Upgrade Voisin, or retrain "
            "the model.",
            format_version=format_version,
            voisin_version=VERSION,
            max_format_version=FORMAT_VERSION,
            file=file_name,
        )
    return entries


def _create_unreadable_file_error(prefix: bytes, file_name: str) -> InputError:
    """Create the error for a file without a readable header. Its first bytes, `prefix`, show the cause."""
    if not prefix:
        return InputError(
            "empty_model_file", "This model file is empty. {hint}", hint=_RECOVERY_HINT, file=file_name
        )
    if has_model_signature(prefix):
        return InputError(
            "corrupt_model_file",
            "This model file is truncated or corrupted. {hint}",
            hint=_RECOVERY_HINT,
            file=file_name,
        )
    return InputError(
        "not_a_model_file",
        "This is not a Voisin model file. Create one from a table with `voisin fit`.",
        file=file_name,
    )
