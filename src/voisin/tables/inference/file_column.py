"""The columns of a training file, whose kinds and roles inference updates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voisin.base.diagnostics import Diagnostic
from voisin.tables.inference.packing import PackedTable
from voisin.tables.levels import normalize_level
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.raw_column import ColumnValues, RawColumn
from voisin.tables.raw_table import HeaderField
from voisin.tables.schema import ColumnFormat, Kind, Role
from voisin.tables.text import MissingMarkers, is_single_quoted

_DEFAULT_FORMAT = ColumnFormat()


@dataclass(eq=False, slots=True)
class FileColumn:
    """One column of a training file. Inference updates its role, kind, values and format in place."""

    header: HeaderField
    role: Role
    declared_kind: Kind | None
    """The kind that the header or an option declares."""
    is_kind_from_option: bool = False
    kind: Kind = "text"
    values: ColumnValues | None = None
    column_format: ColumnFormat = _DEFAULT_FORMAT
    packed_table: PackedTable | None = None
    """The source of `raw_column`. None if the column is not read, or after `release_text`."""
    position: int = 0
    """The position of the column in `packed_table`."""
    _raw_column: RawColumn | None = None

    @property
    def raw_column(self) -> RawColumn | None:
        """The unparsed values. They are extracted on first use, which a column in a block rarely needs."""
        if self._raw_column is None and self.packed_table is not None:
            self._raw_column = self.packed_table.create_raw_column(self.position, self.header)
        return self._raw_column

    @raw_column.setter
    def raw_column(self, raw_column: RawColumn) -> None:
        self._raw_column = raw_column

    @property
    def name(self) -> str:
        return self.header.name

    @property
    def levels(self) -> tuple[str, ...]:
        return () if self.values is None else self.values.levels

    def release_text(self) -> None:
        """Drop the references to the unparsed values."""
        self.packed_table = None
        self._raw_column = None


@dataclass
class FileColumns:
    """All columns of a training file, with the line numbers of each chunk."""

    file: str | None
    columns: list[FileColumn]
    line_numbers: list[NDArray[np.int64]]
    missing_markers: MissingMarkers
    group_column: FileColumn | None
    time_column: FileColumn | None

    @property
    def row_count(self) -> int:
        return sum(map(len, self.line_numbers))

    def select_by_role(self, role: Role) -> list[FileColumn]:
        """Return the columns that have `role`, in file order."""
        return [column for column in self.columns if column.role == role]


def create_nominal_format(
    header: HeaderField, levels: Sequence[str], markers: MissingMarkers
) -> ColumnFormat:
    """Create the format of a nominal column with `levels`."""
    return ColumnFormat(
        levels=tuple(level for level in header.levels if level in markers.marker_set),
        keeps_quotes=any(map(is_single_quoted, levels)),
    )


def report_suspicious_levels(header: HeaderField, levels: Sequence[str], notices: ColumnNotices) -> None:
    """Add notices for levels that the header does not list, and for the first two that normalize equally."""
    declared_levels = set(header.levels)
    if declared_levels:
        undeclared_levels = [level for level in levels if level not in declared_levels]
        if undeclared_levels:
            notice = Diagnostic(
                "undeclared_levels", "Kept levels that the header does not list in {columns}."
            )
            notices.add(
                notice, header.name, Diagnostic("levels", "{levels:list:3}", levels=undeclared_levels)
            )
    first_level_by_key: dict[str, str] = {}
    for level in levels:
        first_level = first_level_by_key.setdefault(normalize_level(level), level)
        if first_level != level and not declared_levels.issuperset((first_level, level)):
            notice = Diagnostic(
                "similar_levels",
                "Nearly identical levels are kept distinct in {columns}. Correct the data if they are the "
                "same level.",
            )
            detail = Diagnostic(
                "level_pair",
                "{first_level:quoted} and {second_level:quoted}",
                first_level=first_level,
                second_level=level,
            )
            notices.add(notice, header.name, detail)
            return
