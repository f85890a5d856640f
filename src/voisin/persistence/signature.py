"""Detection of model files by suffix or signature, without slow imports."""

import os
import struct
from pathlib import Path

MODEL_SUFFIX = ".voisin"
HEADER_NAME = "voisin.json"
ZIP_LOCAL_HEADER = struct.Struct("<4s22xHH")
"""The local header of a zip member: a signature, and the lengths of the name and the extra field."""
SIGNATURE_SIZE = ZIP_LOCAL_HEADER.size + len(HEADER_NAME)


def has_model_signature(prefix: bytes) -> bool:
    """Return whether `prefix` starts a zip file whose first member is `HEADER_NAME`, possibly truncated."""
    member_name = prefix[ZIP_LOCAL_HEADER.size :]
    return prefix.startswith(b"PK\x03\x04") and HEADER_NAME.encode().startswith(member_name)


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` has the suffix or signature of a model file, valid or not. A pipe is not read."""
    if Path(path).suffix.lower() == MODEL_SUFFIX:
        return True
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return has_model_signature(file.read(SIGNATURE_SIZE))
