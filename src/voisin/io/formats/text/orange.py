"""Parsers for Orange headers: a type row and a flag row below the names, or name prefixes such as `cD#`."""

import re
from collections import Counter
from collections.abc import Sequence

from voisin.base.errors import InputError
from voisin.io.formats.text.first_rows import FirstRows, RawRow
from voisin.tables.parsing.numbers import is_number
from voisin.tables.raw_table import HeaderField
from voisin.tables.schema import Kind, Role
from voisin.tables.text import normalize_text

_KIND_BY_KEYWORD: dict[str, Kind | None] = {
    **dict.fromkeys(("c", "continuous", "n", "numeric"), "numeric"),
    **dict.fromkeys(("d", "discrete", "categorical"), "nominal"),
    **dict.fromkeys(("s", "string", "text", "basket"), "text"),
    **dict.fromkeys(("t", "time"), "time"),
    **dict.fromkeys(("", "ignore"), None),
}
# The roles are in order of precedence.
_FLAGS_BY_ROLE: dict[Role, set[str]] = {
    "ignored": {"ignore", "i", "skip", "s"},
    "meta": {"meta", "m"},
    "weight": {"weight", "w"},
    "class": {"class", "c", "multiclass"},
}
_ROLE_FLAGS = set().union(*_FLAGS_BY_ROLE.values())
_LONG_ROLE_FLAGS = {flag for flag in _ROLE_FLAGS if len(flag) > 1}
_PREFIXED_NAME_PATTERN = re.compile(r"([cmiw][CNDST]?|[CNDST][cmiw]?)#(.+)", re.DOTALL)


def parse_prefixed_field(raw_name: str) -> HeaderField:
    """Parse a header cell with an optional prefix: an uppercase type letter and a lowercase role letter."""
    name = normalize_text(raw_name)
    match = "#" in name and _PREFIXED_NAME_PATTERN.fullmatch(name)
    if not match:
        return HeaderField(raw_name, name)
    prefix, name = match.groups()
    kind = next((_KIND_BY_KEYWORD[letter.lower()] for letter in prefix if letter.isupper()), None)
    role = _resolve_role([letter for letter in prefix if letter.islower()])
    return HeaderField(raw_name, normalize_text(name), kind, role)


def parse_three_line_header(
    raw_names: Sequence[str], following_rows: Sequence[RawRow], file: str
) -> tuple[list[HeaderField], int] | None:
    """Parse the type row and the flag row that follow `raw_names`, or return None if there are none.

    Return the header fields, and the number of `following_rows` that belong to the header.
    """
    if not following_rows:
        return None
    # The appended blank row substitutes for a flag row that is absent at the end of the file.
    rows = [*following_rows, RawRow(following_rows[-1].line_number + 1, [])]
    column_count = len(raw_names)
    for type_index, flag_index in _list_candidate_indices(rows):
        type_row = rows[type_index]
        flag_row = rows[flag_index]
        body = FirstRows(rows[flag_index + 1 :], column_count)
        if _is_orange_header(type_row, flag_row, body, column_count):
            return _parse_fields(raw_names, type_row, flag_row, file), flag_index + 1
    return None


def _list_candidate_indices(rows: Sequence[RawRow]) -> list[tuple[int, int]]:
    """Return the possible indices of the type row and the flag row, in order of preference.

    Either row may be blank, and extra blank rows may precede or separate them. `rows[-1]` must be blank.
    """
    last_index = len(rows) - 1
    nonblank_indices = (index for index, row in enumerate(rows) if row.nonempty_indices)
    first_index = next(nonblank_indices, last_index)
    second_index = next(nonblank_indices, last_index)
    second_row = rows[second_index]
    has_long_flag = not _LONG_ROLE_FLAGS.isdisjoint(" ".join(second_row.raw_cells).lower().split())
    candidates = []
    if has_long_flag and all(_is_flag(token) for cell in second_row.cells for token in _split_tokens(cell)):
        candidates.append((first_index, second_index))
    candidates.append((0, 1))
    if 0 < first_index < last_index:
        candidates.append((first_index, first_index + 1))
    return candidates


def _parse_fields(
    raw_names: Sequence[str], type_row: RawRow, flag_row: RawRow, file: str
) -> list[HeaderField]:
    """Parse the three header rows into fields. Raise `InputError` for an unknown type or flag."""
    fields = []
    for column_index, raw_name in enumerate(raw_names):
        name = normalize_text(raw_name).replace("\\ ", " ")
        type_cell = type_row.get_cell(column_index)
        flags = _split_tokens(flag_row.get_cell(column_index))
        if not _is_type(type_cell):
            raise InputError(
                "unknown_orange_type",
                "The type {type_name:quoted} is not an Orange type. Use continuous, discrete, string, time, "
                "two or more levels separated by spaces, or an empty cell.",
                type_name=type_cell,
                file=file,
                line=type_row.line_number,
                column=name,
            )
        if unknown_flags := [flag for flag in flags if not _is_flag(flag)]:
            raise InputError(
                "unknown_orange_flag",
                "The flag {flag:quoted} is not an Orange flag. The line below the types must contain class, "
                "meta, weight, ignore or empty cells, and may be blank.",
                flag=unknown_flags[0],
                file=file,
                line=flag_row.line_number,
                column=name,
            )
        keyword = type_cell.lower()
        role = "ignored" if keyword == "ignore" else _resolve_role([flag.lower() for flag in flags])
        levels = tuple(_split_tokens(type_cell)) if _is_level_list(type_cell) else ()
        kind = "nominal" if levels else _KIND_BY_KEYWORD[keyword]
        fields.append(HeaderField(raw_name, name, kind, role, levels))
    return fields


def _is_orange_header(type_row: RawRow, flag_row: RawRow, body: FirstRows, column_count: int) -> bool:
    """Return whether `type_row` and `flag_row` are declarations rather than data.

    Data can resemble types (`c`, `New York`) and flags (`m`, `w`), so the rows are compared with `body`.
    """
    # `50 100 200` parses as a number, but is a list of levels if the column contains one of them.
    type_counts = Counter(type_row.raw_cells[:column_count])
    if any(is_number(normalize_text(cell)) for cell in type_counts):
        for index in range(column_count):
            cell = type_row.get_cell(index)
            if is_number(cell) and not (
                _is_level_list(cell) and body.get_unique_values(index).intersection(_split_tokens(cell))
            ):
                return False
    unknown_type_count = sum(
        count for cell, count in type_counts.items() if not _is_type(normalize_text(cell))
    )
    has_unknown_flag = not all(
        _is_flag(flag) for index in range(column_count) for flag in _split_tokens(flag_row.get_cell(index))
    )
    # This rejects the data rows of a wide table before any work per column.
    if has_unknown_flag and unknown_type_count > column_count // 4:
        return False
    type_cells = {index: cell for index in range(column_count) if (cell := type_row.get_cell(index))}
    flags = [
        (index, flag) for index in range(column_count) for flag in _split_tokens(flag_row.get_cell(index))
    ]
    keywords = {index: cell for index, cell in type_cells.items() if cell.lower() in _KIND_BY_KEYWORD}
    has_unflagged_column = len({index for index, _ in flags}) < column_count

    def is_unambiguous(column_index: int, token: str) -> bool:
        """Return whether `token` is implausible as a data value of the column at `column_index`."""
        if column_index in body.numeric_indices:
            return True
        return len(token) > 1 and token not in body.get_unique_values(column_index)

    has_unambiguous_type = any(is_unambiguous(index, keyword) for index, keyword in keywords.items())
    has_unambiguous_flag = any(
        is_unambiguous(index, flag) for index, flag in flags if flag.lower() in _ROLE_FLAGS
    )
    if not has_unknown_flag and has_unambiguous_flag and (has_unflagged_column or not unknown_type_count):
        return True
    max_unknown_types = len(type_cells) // 4 if has_unknown_flag else len(type_cells) / 2
    if has_unambiguous_type and unknown_type_count <= max_unknown_types:
        return not has_unknown_flag or 2 * len(keywords) > len(type_cells) or has_unflagged_column
    if unknown_type_count or has_unknown_flag or not has_unflagged_column or not type_cells:
        return False
    # Only ambiguous keywords, such as single letters, and lists of levels remain. They must match `body`.
    for index, cell in type_cells.items():
        values = body.get_unique_values(index)
        requires_digits = _KIND_BY_KEYWORD.get(cell.lower()) in ("numeric", "time")
        if requires_digits and values and not re.search(r"\d", "".join(values)):
            return False
        if _is_level_list(cell) and not keywords and values.isdisjoint(_split_tokens(cell)):
            return False
    return bool(body.rows) or bool(flag_row.cells) or len(keywords) > 1


def _split_tokens(cell: str) -> list[str]:
    """Split `cell` at the spaces that are not escaped with a backslash, and unescape the others."""
    if not cell:
        return []
    return [token.replace("\\ ", " ") for token in re.split(r"(?<!\\) +", cell) if token]


def _is_level_list(cell: str) -> bool:
    return " " in cell


def _is_type(cell: str) -> bool:
    return cell.lower() in _KIND_BY_KEYWORD or _is_level_list(cell)


def _is_flag(token: str) -> bool:
    return token.lower() in _ROLE_FLAGS or "=" in token[1:] or token == "-ordered"


def _resolve_role(flags: Sequence[str]) -> Role | None:
    """Return the role with the highest precedence among the lowercase `flags`, or None."""
    for role, role_flags in _FLAGS_BY_ROLE.items():
        if not role_flags.isdisjoint(flags):
            return role
    return None
