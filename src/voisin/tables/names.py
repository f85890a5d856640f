"""Lookup of columns by name, ignoring letter case and extra whitespace, and deduplication of names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.tables.text import normalize_text

_MAX_SUGGESTION_CANDIDATES = 2000


def _normalize_name(name: str) -> str:
    """Case-fold `name`, trim it, and collapse each run of whitespace to one space."""
    return " ".join(name.casefold().split())


class ColumnNames:
    """A lookup from column names to indices. An exact match takes precedence over a normalized one.

    Error messages name `file`, and use `noun` ("column" or "feature") for the items.
    """

    def __init__(self, names: Sequence[str], file: str | None = None, noun: str = "column") -> None:
        self.names = list(names)
        self.file = file
        self.noun = noun

    @cached_property
    def _has_commas(self) -> bool:
        return any("," in name for name in self.names)

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    @cached_property
    def _indices_by_normalized_name(self) -> dict[str, list[int]]:
        indices_by_name: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices_by_name.setdefault(_normalize_name(name), []).append(index)
        return indices_by_name

    def find_index(self, name: str) -> int | None:
        """Return the index of the column that `name` matches, or None if it matches none or several."""
        if (index := self._index_by_name.get(name)) is not None:
            return index
        name = normalize_text(name)
        if name in self._index_by_name:
            return self._index_by_name[name]
        indices = self._indices_by_normalized_name.get(_normalize_name(name), [])
        return indices[0] if len(indices) == 1 else None

    def match_names(self, requested_names: Sequence[str]) -> dict[str, int]:
        """Return the column index for each of `requested_names` that matches a column.

        If several names match one column, as "X" and "x" may, only an exact match is returned.
        """
        index_by_name = {
            name: index for name in requested_names if (index := self.find_index(name)) is not None
        }
        match_counts = Counter(index_by_name.values())
        return {
            name: index
            for name, index in index_by_name.items()
            if match_counts[index] == 1 or normalize_text(name) == self.names[index]
        }

    def require_index(self, name: str, parameter: str) -> int:
        """Return the index of the column `name`, or raise an `InputError` that refers to `parameter`."""
        index = self.find_index(str(name))
        if index is not None:
            return index
        close_matches = get_close_matches(str(name), self.names[:_MAX_SUGGESTION_CANDIDATES], n=1)
        suggestion = close_matches[0] if close_matches else None
        if suggestion is None:
            hint = Diagnostic(
                "column_list", "The {noun}s are {names:list:12}.", noun=self.noun, names=self.names
            )
        else:
            hint = Diagnostic("column_suggestion", "Did you mean {name:quoted}?", name=suggestion)
        raise InputError(
            "unknown_column",
            "`{parameter}` specifies {column_name:quoted}, but there is no such {noun}. {hint}",
            parameter=parameter,
            column_name=name,
            noun=self.noun,
            suggestion=suggestion,
            hint=hint,
            file=self.file,
        )

    def require_indices(self, names: Iterable[str], parameter: str) -> set[int]:
        """Apply `require_index` to `names`, where each item is a name or a comma-separated list of names."""
        indices = set()
        for name_list in names:
            tokens = name_list.split(",")
            while tokens:
                token_count = self._count_name_tokens(tokens)
                name = ",".join(tokens[:token_count])
                if name.strip():
                    indices.add(self.require_index(name, parameter))
                tokens = tokens[token_count:]
        return indices

    def _count_name_tokens(self, tokens: Sequence[str]) -> int:
        """Return the length of the longest prefix of `tokens` that joins with commas to a name, or else 1."""
        if self._has_commas:
            for token_count in range(len(tokens), 1, -1):
                if self.find_index(",".join(tokens[:token_count])) is not None:
                    return token_count
        return 1


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Append " (2)", " (3)" and so on to duplicate names, and replace an empty name with "column N"."""
    used_names = set(names)
    if len(used_names) == len(names) and "" not in used_names:
        return list(names)
    occurrence_counts = Counter[str]()
    unique_names = []
    for column_number, original_name in enumerate(names, 1):
        base_name = original_name or f"column {column_number}"
        name = base_name
        occurrence_counts[base_name] += 1
        if occurrence_counts[base_name] > 1 or (not original_name and name in used_names):
            while (name := f"{base_name} ({occurrence_counts[base_name]})") in used_names:
                occurrence_counts[base_name] += 1
        used_names.add(name)
        unique_names.append(name)
    return unique_names


def find_duplicate_names(names: Sequence[str]) -> list[str]:
    """Return the names that occur more than once, in order of first occurrence."""
    return [name for name, count in Counter(names).items() if count > 1]
