"""The first rows of a text file or a sheet, with the approximate column types that header detection uses."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import compress, count

from voisin.tables.parsing.numbers import is_number
from voisin.tables.text import DEFAULT_MISSING_MARKERS, normalize_text

MISSING_TOKENS = frozenset({"", "*", *(marker.lower() for marker in DEFAULT_MISSING_MARKERS)})
# Does not match values that start with a number sign, such as #ff0000 and #12.
COMMENT_PATTERN = r"^\s*#(?:[\s#]|$)"

_DATE_PATTERN = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b")
# In a wide table, this many columns at each end are sufficient to detect the header.
_EDGE_COLUMN_COUNT = 100
_TYPE_SAMPLE_SIZE = 12


def is_number_or_date(cell: str) -> bool:
    """Return whether `cell` is a number, or starts with a numeric date such as 2024-01-31."""
    return is_number(cell) or _DATE_PATTERN.match(cell) is not None


@lru_cache(maxsize=2)
def _get_all_indices(cell_count: int) -> frozenset[int]:
    """Return the indices of a full row. Rows share them, which saves time in a wide table."""
    return frozenset(range(cell_count))


class RawRow:
    """The unparsed cells of one row, and its line number."""

    def __init__(self, line_number: int, raw_cells: list[str]) -> None:
        self.line_number = line_number
        self.raw_cells = raw_cells

    @cached_property
    def cells(self) -> list[str]:
        """The normalized cells."""
        return list(map(normalize_text, self.raw_cells))

    @cached_property
    def nonempty_indices(self) -> frozenset[int]:
        """The indices of the cells that contain more than whitespace."""
        if all(map(str.strip, self.raw_cells)):
            return _get_all_indices(len(self.raw_cells))
        return frozenset(compress(count(), map(str.strip, self.raw_cells)))

    def get_cell(self, column_index: int) -> str:
        """Return the normalized cell at `column_index`, or an empty string if the row is too short."""
        return normalize_text(self.raw_cells[column_index]) if column_index < len(self.raw_cells) else ""


class FirstRows:
    """A column view of the nonblank `rows`. Only the columns in `column_indices` are classified by type."""

    def __init__(self, rows: Sequence[RawRow], column_count: int) -> None:
        self.rows = [row for row in rows if row.nonempty_indices]
        last_indices = range(max(_EDGE_COLUMN_COUNT, column_count - _EDGE_COLUMN_COUNT), column_count)
        self.column_indices = [*range(min(_EDGE_COLUMN_COUNT, column_count)), *last_indices]
        self._column_cache: dict[int, list[str]] = {}

    def get_column(self, column_index: int) -> list[str]:
        """Return the nonmissing values of the column at `column_index`."""
        if column_index not in self._column_cache:
            cells = (row.get_cell(column_index) for row in self.rows)
            self._column_cache[column_index] = [cell for cell in cells if cell.lower() not in MISSING_TOKENS]
        return self._column_cache[column_index]

    def get_unique_values(self, column_index: int) -> set[str]:
        """Return the distinct nonmissing cells of the column at `column_index`."""
        return set(self.get_column(column_index))

    @cached_property
    def numeric_indices(self) -> set[int]:
        """The indices of the columns in which over two thirds of the first values are numbers or dates."""
        indices = set()
        for column_index in self.column_indices:
            cells = self.get_column(column_index)[:_TYPE_SAMPLE_SIZE]
            if 3 * sum(map(is_number_or_date, cells)) > 2 * len(cells):
                indices.add(column_index)
        return indices

    @cached_property
    def text_indices(self) -> set[int]:
        """The indices of the columns that have values and are not numeric."""
        return {
            index
            for index in self.column_indices
            if index not in self.numeric_indices and self.get_column(index)
        }
