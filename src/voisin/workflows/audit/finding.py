"""The findings of an audit, and the formatting of the rows and targets that they refer to."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from voisin.base.formatting import format_list, format_number, quote_text
from voisin.base.json_values import JsonObject
from voisin.jit.arrays import IndexVector, Vector
from voisin.tables.table import Table

if TYPE_CHECKING:
    import pyarrow as pa

Finding = JsonObject
"""A problem in one row: its location, the details of the check, and an `evidence` sentence."""


@dataclass(frozen=True, eq=False)
class FindingFormatter:
    """A formatter that identifies rows by line number or, for a data frame, by 0-based index."""

    table: Table
    source_indices: Vector[np.intp]
    """The index of each row in the input, before unusable rows were dropped."""

    def create_finding(self, row_index: int, evidence: str, **details: object) -> Finding:
        """Create the finding for row `row_index` of `table`, with `details` as additional JSON keys."""
        line_numbers = self.table.line_numbers
        location: Finding = {
            "line": None if line_numbers is None else int(line_numbers[row_index]),
            "row": int(self.source_indices[row_index]),
        }
        file_name = self._get_file_name(row_index)
        if file_name is not None:
            location["file"] = file_name
        return {**location, **details, "evidence": evidence}

    def get_row_numbers(self, row_indices: IndexVector) -> list[int]:
        """Return the line numbers of `row_indices`, or their input indices for a data frame."""
        row_numbers: list[int] = self._row_numbers[row_indices].tolist()
        return row_numbers

    def format_rows(self, row_indices: IndexVector) -> str:
        """Format `row_indices` for a sentence, as in "lines 3, 7" or "row 2"."""
        noun = "row" if self.table.line_numbers is None else "line"
        if len(row_indices) != 1:
            noun += "s"
        return f"{noun} {format_list(row_indices, formatter=self._format_row)}"

    def decode_target(self, value: float) -> str | float:
        """Return the label of the class code `value`, or the value itself for regression."""
        return self.table.labels[int(value)] if self.table.labels else float(value)

    def format_target(self, value: float) -> str:
        """Format a class code as its quoted label, or a regression target as a number."""
        target = self.decode_target(value)
        return format_number(target) if isinstance(target, float) else quote_text(target)

    def _format_row(self, row_index: int) -> str:
        row_number = str(self._row_numbers[row_index])
        file_name = self._get_file_name(row_index)
        return row_number if file_name is None else f"{row_number} of {file_name}"

    def _get_file_name(self, row_index: int) -> str | None:
        """Return the file that row `row_index` came from, or None unless there are several files."""
        if self._file_names is None:
            return None
        file_name: str = self._file_names[int(row_index)].as_py()
        return file_name

    @property
    def _row_numbers(self) -> IndexVector:
        return self.source_indices if self.table.line_numbers is None else self.table.line_numbers

    @cached_property
    def _file_names(self) -> "pa.ChunkedArray | None":
        """The file name of each row, if the table was read from several files.

        The reader appends the names as a metadata column that is not in the schema.
        """
        metadata = self.table.metadata
        schema_names = (column.name for column in self.table.schema.columns)
        if metadata is None or metadata.column_names[-1] in schema_names:
            return None
        return metadata.columns[-1]
