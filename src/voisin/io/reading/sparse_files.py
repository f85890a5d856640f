"""The feature matrix of a sparse file, which is attached to a table of the file's other columns."""

from dataclasses import replace
from typing import TYPE_CHECKING

from voisin.base.errors import InputError
from voisin.io.formats.text.libsvm import get_index_base
from voisin.io.frames.adapters import open_frame
from voisin.io.reading.frames import read_features
from voisin.tables.schema import Column, Schema
from voisin.tables.sparse import to_sparse
from voisin.tables.table import Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def create_sparse_schema(base_schema: Schema, matrix: "csr_array") -> Schema:
    """Create a schema with the target of `base_schema`, then a numeric feature per index of `matrix`."""
    target_columns = [] if base_schema.target is None else [base_schema.target]
    features = [Column(str(index), "numeric") for index in range(get_index_base(matrix), matrix.shape[1])]
    return replace(base_schema, columns=(*target_columns, *features))


def attach_sparse_features(
    table: Table, schema: Schema, matrix: "csr_array", file: str | None, index_offset: int = 0
) -> Table:
    """Return `table` with `schema.features` read from `matrix`.

    The feature named n is column n + `index_offset`. A feature beyond the last column is 0 in every row.
    """
    column_indices = [int(column.name) + index_offset for column in schema.features]
    padded_matrix = to_sparse(matrix)
    padded_matrix.resize(len(table), max(matrix.shape[1], max(column_indices) + 1))
    try:
        features = read_features(open_frame(padded_matrix), schema, column_indices, copy=True, jobs=1)
    except InputError as error:
        raise InputError.from_diagnostic(error.diagnostic.replace(file=file)) from None
    return replace(
        table, schema=schema, numbers=features.numbers, codes=features.codes, levels=features.levels
    )
