"""Reader for the LIBSVM format: a label, then `index:value` pairs. Omitted features are 0.

A file is opened as one column of unparsed rows. `parse_libsvm` parses them after all files of a table are
concatenated, because the minimum and the maximum index over all files define the columns.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from voisin.base.errors import InputError
from voisin.io.formats.stream import LineReader
from voisin.jit.arrays import Vector
from voisin.tables import limits
from voisin.tables.arrow import from_numpy, to_string_array
from voisin.tables.raw_table import Chunk, ChunkTask, HeaderField, RawTable
from voisin.tables.sparse import should_stay_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array, csr_matrix

LABEL_COLUMN = "class"
_NUMBER_PATTERN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_ROW_PATTERN = re.compile(
    rf"(?:{_NUMBER_PATTERN}(?:,\S+)?(?:\s+|$))?(?:qid:\d+\s+)?"
    rf"(?P<pairs>(?:(?:0|[1-9]\d*):{_NUMBER_PATTERN}(?:\s+|$))*+)"
)
_TIME_OF_DAY_PATTERN = re.compile(r"(?:1?\d|2[0-3]):[0-5]\d")
_PROBE_ROW_COUNT = 5
_BLOCK_BYTES = 1 << 24


def is_libsvm(first_lines: bytes) -> bool:
    """Return whether `first_lines` are in the LIBSVM format, and are not a column of times such as 12:30."""
    has_pair = False
    for _, text in islice(_iter_rows(first_lines, 1), _PROBE_ROW_COUNT):
        match = _ROW_PATTERN.fullmatch(text)
        if not match:
            return False
        if match["pairs"] and not _TIME_OF_DAY_PATTERN.fullmatch(match["pairs"]):
            has_pair = True
    return has_pair


def open_libsvm(reader: LineReader) -> RawTable:
    """Return the rows of one file as a single string column, for `parse_libsvm`."""

    def iter_tasks() -> Iterator[ChunkTask]:
        while not reader.is_exhausted:
            rows = list(_iter_rows(*reader.read_block(_BLOCK_BYTES)))
            line_numbers = np.array([line_number for line_number, _ in rows], np.int64)
            columns = [to_string_array(text for _, text in rows)]
            yield partial(Chunk, columns, line_numbers, is_last=reader.is_exhausted)

    fields = [HeaderField("features", "features", "text", "ignored")]
    return RawTable(reader.file, fields, iter_tasks(), lambda: None, is_libsvm=True, needs_cleaning=False)


def parse_libsvm(raw_table: RawTable, *, keep_sparse: bool) -> RawTable:
    """Parse the first column of `raw_table` into a label column and features. Other columns are retained.

    With `keep_sparse`, a wide table without other columns gets a `sparse_matrix`, and one column with the
    pairs as text instead of the feature columns.
    """
    chunks = [task() for task in raw_table.tasks]
    line_numbers = np.concatenate([chunk.line_numbers for chunk in chunks])
    rows = [_split_label(text) for chunk in chunks for text in chunk.columns[0].to_pylist()]
    matrix, label_values = _parse_rows(rows, line_numbers, raw_table)
    limits.check_column_count(matrix.shape[1] - 1, str(raw_table.file))

    fields = list(raw_table.fields[1:])
    columns = [
        pa.concat_arrays(arrays) for arrays in zip(*(chunk.columns[1:] for chunk in chunks), strict=True)
    ]
    is_sparse = keep_sparse and not fields and should_stay_sparse(matrix)
    if is_sparse:
        fields = [raw_table.fields[0]]
        columns = [to_string_array(pairs for _, pairs in rows)]
    else:
        if matrix.shape[0] * matrix.shape[1] > limits.MAX_IMPLICIT_CELLS:
            raise InputError(
                "libsvm_table_too_large",
                "In dense form, the table exceeds the limit of {limit:,} values.",
                limit=limits.MAX_IMPLICIT_CELLS,
                **raw_table.get_location(),
            )
        index_base = get_index_base(matrix)
        fields = [*map(create_feature_field, range(index_base, matrix.shape[1])), *fields]
        columns = [*map(from_numpy, matrix.T.toarray(order="C")[index_base:]), *columns]
    if any(label for label, _ in rows):
        # Labels with the same numeric value, such as +1 and 1, all get the text of the first occurrence.
        label_by_value: dict[float, str] = {}
        labels = (
            label_by_value.setdefault(value, label) if label else ""
            for value, (label, _) in zip(label_values.tolist(), rows, strict=True)
        )
        fields.insert(0, HeaderField(LABEL_COLUMN, LABEL_COLUMN, role="class", is_point_decimal=True))
        columns.insert(0, to_string_array(labels))
    return replace(
        raw_table,
        fields=fields,
        tasks=iter([partial(Chunk, columns, line_numbers, is_last=True)]),
        sparse_matrix=matrix if is_sparse else None,
        index_range=(int(matrix.indices.min()), int(matrix.indices.max())) if matrix.nnz else None,
    )


def get_index_base(matrix: "csr_array | csr_matrix") -> int:
    """Return the index of a training file's first feature: 0 if that occurs in `matrix`, or else 1."""
    return 0 if (matrix.indices == 0).any() else 1


def create_feature_field(feature_index: int | str) -> HeaderField:
    """Create the header field of a numeric feature that is named after its `feature_index`."""
    return HeaderField(str(feature_index), str(feature_index), "numeric", is_point_decimal=True)


def _parse_rows(
    rows: list[tuple[str, str]], line_numbers: Vector[np.int64], raw_table: RawTable
) -> tuple["csr_matrix", Vector[np.float64]]:
    """Return a sparse matrix whose column indices are those of the file, and the labels as numbers."""
    from sklearn.datasets import load_svmlight_file

    # A sample may have no labels, but scikit-learn requires them.
    texts = [f"{label or 0} {pairs}" for label, pairs in rows]
    try:
        matrix, label_values = load_svmlight_file(io.BytesIO("\n".join(texts).encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        invalid_line_numbers = (
            int(line_numbers[row_index])
            for row_index, text in enumerate(texts)
            if not _ROW_PATTERN.fullmatch(text) or "," in text
        )
        raise InputError(
            "invalid_libsvm_row",
            "A LIBSVM row must consist of one label and pairs such as 3:0.5, in ascending order of index "
            "({cause}).",
            cause=str(error),
            **raw_table.get_location(next(invalid_line_numbers, None)),
        ) from None
    return matrix, label_values


def _split_label(text: str) -> tuple[str, str]:
    """Split the row `text` into its label, which is empty if it has none, and its pairs."""
    first_token = text.split(None, 1)[0]
    if ":" in first_token:
        return "", text
    return first_token, text[len(first_token) :].lstrip()


def _iter_rows(data: bytes, first_line_number: int) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each line of `data` that is nonblank without its comment."""
    for line_number, line in enumerate(data.splitlines(), first_line_number):
        if text := line.partition(b"#")[0].decode().strip():
            yield line_number, text
