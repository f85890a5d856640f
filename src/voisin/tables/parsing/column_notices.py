"""Notices about columns, batched so that a condition gives one notice however many columns it affects."""

from voisin.base.diagnostics import Diagnostic
from voisin.base.notices import emit_notice

MAX_LISTED_COLUMNS = 5
"""The number of columns that the text of a notice names. Later ones need no detail."""

_COLUMNS_TEMPLATE = f"{{items:plural:column/columns}} {{items:join:{MAX_LISTED_COLUMNS}}}"
_NoticeKey = tuple[str, str, str]


class ColumnNotices:
    """A collector of the columns that each notice applies to, until `report` is called."""

    def __init__(self, file: str | None = None) -> None:
        self.file = file
        # A notice is keyed by its parts, because hashing a `Diagnostic` formats it.
        self._pending: dict[_NoticeKey, tuple[Diagnostic, dict[str, Diagnostic | None]]] = {}
        self._added_pairs: set[tuple[_NoticeKey, str]] = set()

    def add(self, notice: Diagnostic, column: str, detail: Diagnostic | None = None) -> None:
        """Add `column` to those that `notice` names in its field `{columns}`, unless it was added before.

        `detail` is shown in parentheses after the column's name.
        """
        key = (notice.code, notice.template, repr(notice.fields))
        if (key, column) not in self._added_pairs:
            self._added_pairs.add((key, column))
            self._pending.setdefault(key, (notice, {}))[1][column] = detail

    def add_all(self, source: "ColumnNotices", column: str) -> None:
        """Add `column` to each pending notice of `source`, which describes one column with equal values."""
        for notice, details in source._pending.values():
            self.add(notice, column, *details.values())

    def report(self) -> None:
        """Issue the pending notices. Each gets the field `column_names`, with all of its columns."""
        for notice, details in self._pending.values():
            column_items = [
                Diagnostic(
                    "column",
                    "{name:quoted} ({detail})" if detail else "{name:quoted}",
                    name=name,
                    detail=detail,
                )
                for name, detail in details.items()
            ]
            columns = Diagnostic("columns", _COLUMNS_TEMPLATE, items=column_items)
            emit_notice(notice.replace(file=self.file, columns=columns, column_names=list(details)))
        self._pending.clear()
