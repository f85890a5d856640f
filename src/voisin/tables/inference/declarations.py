"""The kinds and roles that the header and the options declare, resolved before any row is read."""

from collections.abc import Iterable

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.tables.inference.file_column import FileColumn
from voisin.tables.names import ColumnNames
from voisin.tables.options import ReadOptions
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.levels import validate_level_order
from voisin.tables.parsing.typed import format_label
from voisin.tables.raw_table import RawTable
from voisin.tables.schema import Kind, Role


class ColumnOptions:
    """The options that specify columns, validated and resolved to column indices of `raw_table`."""

    def __init__(self, raw_table: RawTable, options: ReadOptions) -> None:
        names = ColumnNames([header.name for header in raw_table.fields], raw_table.file)

        def get_optional_index(name: str | None, parameter: str) -> int | None:
            return None if name is None else names.require_index(name, parameter)

        self._raw_table = raw_table
        self._nominal_indices = names.require_indices(options.nominal, "nominal")
        self._numeric_indices = names.require_indices(options.numeric, "numeric")
        self._ignored_indices = names.require_indices(options.ignore, "ignore")
        self._ordinal_levels = {
            names.require_index(name, "ordinal"): validate_level_order(name, list(map(format_label, levels)))
            for name, levels in (options.ordinal or {}).items()
        }
        group_parameter = "group" if options.group_prefix is None else "group_prefix"
        self._target_index = get_optional_index(options.target, "target")
        self.group_index = get_optional_index(options.group_column, group_parameter)
        self.time_index = get_optional_index(options.time, "time")

        self._check_disjoint("nominal", self._nominal_indices, "numeric", self._numeric_indices)
        self._check_disjoint("ordinal", self._ordinal_levels, "nominal", self._nominal_indices)
        self._check_disjoint("ordinal", self._ordinal_levels, "numeric", self._numeric_indices)
        self._check_disjoint("target", [self._target_index], "ignore", self._ignored_indices)
        self._check_disjoint("target", [self._target_index], group_parameter, [self.group_index])
        self._check_disjoint("target", [self._target_index], "time", [self.time_index])

    def create_column(self, column_index: int, notices: ColumnNotices) -> FileColumn:
        """Combine the header field at `column_index` with the options, which take precedence."""
        header = self._raw_table.fields[column_index]
        option_kind: Kind | None = None
        if column_index in self._ordinal_levels:
            header = header._replace(levels=self._ordinal_levels[column_index])
            option_kind = "ordinal"
        elif column_index in self._nominal_indices:
            option_kind = "nominal"
        elif column_index in self._numeric_indices:
            option_kind = "numeric"
        is_kind_from_option = option_kind is not None
        role = self._resolve_role(column_index, notices, is_kind_from_option=is_kind_from_option)

        kind = option_kind or header.kind
        if role == "weight":
            kind = "numeric"
        elif column_index == self.time_index and kind in ("text", "nominal"):
            kind = None
        elif role == "class" and kind in ("text", "ordinal"):
            kind = "nominal"
        return FileColumn(header, role, kind, is_kind_from_option, kind or "text")

    def _resolve_role(self, column_index: int, notices: ColumnNotices, *, is_kind_from_option: bool) -> Role:
        """Return the role of the column at `column_index`, and report an implicit change to "meta"."""
        header = self._raw_table.fields[column_index]
        if column_index == self._target_index:
            return "class"
        if column_index in (self.group_index, self.time_index):
            if header.role == "class" and self._target_index is None:
                raise InputError(
                    "target_used_for_splitting",
                    "This column is the target, so it cannot also define how rows are split. Specify another "
                    "column.",
                    file=self._raw_table.file,
                    column=header.name,
                )
            return "meta"
        if column_index in self._ignored_indices:
            return "ignored"
        if header.is_index and not is_kind_from_option:
            notice = Diagnostic(
                "frame_index_column",
                "Treated {columns} as metadata, because it holds the index of a data frame. Use `numeric` to "
                "make it a feature.",
            )
            notices.add(notice, header.name)
            return "meta"
        if header.role == "class" and self._target_index is not None:
            if is_kind_from_option:
                return "feature"
            notice = Diagnostic(
                "declared_target_overridden",
                "The header declares {columns} as the target, but `target` specifies another column, so it "
                "is treated as metadata.",
            )
            notices.add(notice, header.name)
            return "meta"
        if header.role:
            return header.role
        return "meta" if header.kind == "text" and not is_kind_from_option else "feature"

    def _check_disjoint(
        self,
        first_parameter: str,
        first_indices: Iterable[int | None],
        second_parameter: str,
        second_indices: Iterable[int | None],
    ) -> None:
        """Raise an `InputError` if the two parameters specify a common column. None means no column."""
        common_indices = [index for index in set(first_indices) & set(second_indices) if index is not None]
        if common_indices:
            raise InputError(
                "conflicting_column_options",
                "`{first_parameter}` and `{second_parameter}` both specify {column_names:list}. Use only one "
                "of them for a column.",
                first_parameter=first_parameter,
                second_parameter=second_parameter,
                column_names=[self._raw_table.fields[index].name for index in sorted(common_indices)],
                file=self._raw_table.file,
            )
