"""The training rows that a k-NN model stores, with their targets, weights and source locations."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from voisin.base.array_checks import require, validate_array
from voisin.base.json_values import State
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector, TargetVector, Vector
from voisin.tables.arrow import cast_to_string, combine_chunks
from voisin.tables.levels import MISSING
from voisin.tables.sparse import is_sparse
from voisin.tables.table import Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MIN_ROW_WEIGHT = float(np.finfo(np.float64).smallest_subnormal)


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Encoded training rows, with the per-row data that voting and explanations require."""

    encoded_rows: EncodedRows
    target: TargetVector
    weights: Vector[np.float64] | None = None
    groups: Vector[np.int32] | None = None
    table_indices: Vector[np.int64] | None = None
    """The index of each row in the training table, or None if no row was dropped."""
    line_numbers: Vector[np.int64] | None = None
    metadata: pa.Table | None = None
    dropped_row_count: int = 0
    """The number of rows of the training table that were dropped."""

    @classmethod
    def from_table(
        cls,
        table: Table,
        encoded_rows: EncodedRows,
        table_indices: Vector[np.intp] | None = None,
        dropped_row_count: int = 0,
    ) -> "TrainingRows":
        """Combine `encoded_rows` with the other columns of `table`, which has the same rows."""
        assert table.target is not None
        return cls(
            encoded_rows=encoded_rows,
            target=table.target,
            weights=table.weights,
            groups=table.groups,
            table_indices=table_indices if dropped_row_count else None,
            line_numbers=table.line_numbers,
            metadata=table.metadata,
            dropped_row_count=dropped_row_count,
        )

    def __len__(self) -> int:
        return len(self.encoded_rows)

    @property
    def original_indices(self) -> Vector[np.int64]:
        """The index of each row in the training table."""
        return np.arange(len(self)) if self.table_indices is None else self.table_indices

    def to_original_indices(self, row_indices: IndexVector) -> IndexVector:
        """Convert `row_indices` among these rows to indices in the training table."""
        return row_indices if self.table_indices is None else self.table_indices[row_indices]

    def to_state(self) -> State:
        """Serialize the rows for a model file."""
        numbers = self.encoded_rows.numbers
        return {
            "target": self.target,
            "weights": self.weights,
            "groups": self.groups,
            "positions": self.table_indices,
            "lines": self.line_numbers,
            "left_out": self.dropped_row_count,
            "carried": [] if self.metadata is None else _serialize_metadata(self.metadata),
            "numbers": _serialize_sparse_matrix(numbers) if is_sparse(numbers) else numbers,
            "codes": self.encoded_rows.codes,
            "missing": self.encoded_rows.missing_mask,
        }

    @classmethod
    def from_state(cls, state: State, encoder: Encoder, class_count: int) -> "TrainingRows":
        """Validate the result of `to_state`, and restore the rows. `class_count` is 0 for regression."""

        def validate_optional(
            key: str,
            dtype: DTypeLike,
            shape: tuple[int, ...],
            min_value: float | None = None,
            upper_bound: float | None = None,
        ) -> NDArray[Any] | None:
            if state[key] is None:
                return None
            return validate_array(state[key], dtype, shape, min_value=min_value, upper_bound=upper_bound)

        numeric_count = len(encoder.schema.numeric)
        if encoder.has_sparse_output:
            numbers = _restore_sparse_matrix(state["numbers"], numeric_count)
        else:
            numbers = validate_array(state["numbers"], np.float64, (None, numeric_count))
        row_count = numbers.shape[0]
        dropped_row_count = state["left_out"]
        require(
            isinstance(dropped_row_count, int) and dropped_row_count >= 0,
            "the dropped row count is not a non-negative integer",
        )
        require(not (encoder.has_sparse_output and encoder.levels), "sparse rows have a nominal column")
        codes = validate_array(state["codes"], np.int32, (row_count, len(encoder.levels)), min_value=MISSING)
        level_counts = [len(level_index.names) for level_index in encoder.levels]
        require((codes.max(axis=0, initial=MISSING) < level_counts).all(), "a level code is out of range")
        missing_mask = validate_optional("missing", np.bool_, numbers.shape)
        shape = (row_count,)
        if class_count:
            target = validate_array(state["target"], np.int32, shape, min_value=0, upper_bound=class_count)
        else:
            target = validate_array(state["target"], np.float64, shape)
        return cls(
            encoded_rows=EncodedRows(numbers, codes, missing_mask),
            target=target,
            weights=validate_optional("weights", np.float64, shape, min_value=_MIN_ROW_WEIGHT),
            groups=validate_optional("groups", np.int32, shape, min_value=0),
            table_indices=validate_optional(
                "positions", np.int64, shape, min_value=0, upper_bound=row_count + dropped_row_count
            ),
            line_numbers=validate_optional("lines", np.int64, shape, min_value=0),
            metadata=_restore_metadata(state["carried"], row_count) if state["carried"] else None,
            dropped_row_count=dropped_row_count,
        )


def _serialize_sparse_matrix(matrix: "csr_array") -> State:
    """Return the three CSR arrays of `matrix`, with fixed index types."""
    return {
        "data": matrix.data,
        "indices": matrix.indices.astype(np.int32),
        "indptr": matrix.indptr.astype(np.int64),
    }


def _restore_sparse_matrix(state: State, column_count: int) -> "csr_array":
    """Validate the result of `_serialize_sparse_matrix`, and restore the matrix from it."""
    from scipy.sparse import csr_array

    data = validate_array(state["data"], np.float64, (None,))
    indptr = validate_array(state["indptr"], np.int64, (None,))
    indices = validate_array(state["indices"], np.int32, data.shape)
    matrix = csr_array((data, indices, indptr), (len(indptr) - 1, column_count))
    matrix.check_format()
    require(matrix.has_canonical_format, "the column indices of a sparse row are unsorted or duplicated")
    return matrix


def _serialize_metadata(metadata: pa.Table) -> list[State]:
    """Serialize each column of `metadata` as strings: their UTF-8 bytes, and the offset of each value."""
    column_states = []
    for name, column in zip(metadata.column_names, metadata.columns, strict=True):
        if column.type not in (pa.string(), pa.large_string()):
            column = pa.chunked_array([cast_to_string(combine_chunks(column))])
        strings = column.cast(pa.large_string()).combine_chunks()
        _, offset_buffer, data_buffer = strings.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[strings.offset : strings.offset + len(strings) + 1]
        utf8_bytes = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
        column_states.append({"name": name, "offsets": offsets - offsets[0], "text": utf8_bytes})
    return column_states


def _restore_metadata(column_states: list[State], row_count: int) -> pa.Table:
    """Validate the result of `_serialize_metadata`, and restore a table of string columns from it."""
    columns = []
    for state in column_states:
        offsets = validate_array(state["offsets"], np.int64, (row_count + 1,))
        utf8_bytes = validate_array(state["text"], np.uint8, (None,))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(utf8_bytes)]
        column = pa.Array.from_buffers(pa.large_string(), row_count, buffers)
        column.validate(full=True)
        columns.append(column)
    return pa.Table.from_arrays(columns, [str(state["name"]) for state in column_states])
