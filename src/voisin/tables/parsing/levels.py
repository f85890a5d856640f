"""Encoding of nominal and ordinal columns as level codes."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.jit.arrays import Vector
from voisin.tables import limits
from voisin.tables.levels import MISSING, UNSEEN, LevelIndex
from voisin.tables.names import find_duplicate_names
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.raw_column import ColumnValues, RawColumn
from voisin.tables.raw_table import RawTable
from voisin.tables.text import DEFAULT_MISSING_MARKERS, MissingMarkers, normalize_text


class LevelEncoder:
    """An encoder of one column's levels, which assigns codes in order of first occurrence across chunks."""

    def __init__(
        self,
        raw_table: RawTable,
        name: str,
        markers: MissingMarkers,
        declared_levels: Collection[str] = (),
        *,
        has_numeric_levels: bool = False,
    ) -> None:
        """Create the encoder for the column `name`. A marker in `declared_levels` counts as a level.

        With `has_numeric_levels`, `markers` match as in a numeric column: by value, and in any letter case.
        """
        self._raw_table = raw_table
        self._column_name = name
        self._markers = markers
        self._declared_levels = declared_levels
        self._has_numeric_levels = has_numeric_levels
        self._missing_texts = markers.marker_set
        if declared_levels:
            self._missing_texts = markers.marker_set.difference(declared_levels) | {""}
        self._code_by_level: dict[str, int] = {}

    @property
    def levels(self) -> tuple[str, ...]:
        """The levels encoded so far, in the order of their codes."""
        return tuple(self._code_by_level)

    def encode(self, texts: Sequence[str], notices: ColumnNotices) -> Vector[np.int32]:
        """Return the level code, or MISSING, for each of the normalized `texts`, which may repeat."""
        if self._has_numeric_levels:
            missing_texts = frozenset(filter(self._markers.is_missing_number, texts))
        else:
            missing_texts = self._missing_texts.intersection(texts)
            alphabetic_markers = sorted(text for text in missing_texts if any(map(str.isalpha, text)))
            if alphabetic_markers:
                notice = Diagnostic(
                    "text_read_as_missing",
                    "Read text as a missing value in {columns}. If it is a level, set `missing` to a list of "
                    "markers that omits it.",
                )
                detail = Diagnostic("markers", "{markers:list}", markers=alphabetic_markers)
                notices.add(notice, self._column_name, detail)
        code_by_level = self._code_by_level
        codes = [
            MISSING if text in missing_texts else code_by_level.setdefault(text, len(code_by_level))
            for text in texts
        ]
        if len(code_by_level) > limits.MAX_LEVELS:
            raise InputError(
                "too_many_levels",
                "The column exceeds the limit of {max_levels:,} levels. Exclude it with `ignore`.",
                max_levels=limits.MAX_LEVELS,
                **self._raw_table.get_location(column=self._column_name),
            )
        return np.array(codes, np.int32)

    def encode_training_texts(self, texts: Sequence[str], notices: ColumnNotices) -> Vector[np.int32]:
        """Encode all `texts` of a training column, and report levels that are default markers."""
        codes = self.encode(texts, notices)
        marker_levels = (
            set(DEFAULT_MISSING_MARKERS).difference(self._declared_levels).intersection(self.levels)
        )
        if marker_levels:
            notice = Diagnostic(
                "default_marker_read_as_level",
                "`missing` replaces the default markers, so a default marker is a level in {columns}. Add "
                "it to `missing` if it marks a missing value.",
            )
            detail = Diagnostic("markers", "{markers:list}", markers=sorted(marker_levels))
            notices.add(notice, self._column_name, detail)
        return codes


def parse_levels(
    raw_column: RawColumn,
    declared_levels: Collection[str],
    notices: ColumnNotices,
    *,
    has_numeric_levels: bool = False,
) -> ColumnValues:
    """Encode an entire nominal column of a training file. The arguments are as for `LevelEncoder`."""
    encoder = LevelEncoder(
        raw_column.raw_table,
        raw_column.field.name,
        raw_column.missing_markers,
        declared_levels,
        has_numeric_levels=has_numeric_levels,
    )
    codes = encoder.encode_training_texts(raw_column.unique_texts.to_pylist(), notices)
    return replace(raw_column.expand_to_rows(codes), levels=encoder.levels)


def parse_ordinal(raw_column: RawColumn, order: Sequence[str]) -> ColumnValues:
    """Return the index of each row's level in `order` as a float, with NaN for a missing value."""
    texts = raw_column.unique_texts.to_pylist()
    codes, _ = LevelIndex(order).match_levels(texts, raw_column.missing_markers.marker_set)
    is_unseen = codes == UNSEEN
    if is_unseen.any():
        cell = raw_column.find_first_match(is_unseen)
        raise InputError(
            "unknown_ordinal_level",
            "The value {value:quoted} is not a level of this ordinal column ({levels:list:12}). Correct it, "
            "or add it to the levels in `ordinal`.",
            value=cell.text,
            levels=list(order),
            **raw_column.get_location(cell.line_number),
        )
    return raw_column.expand_to_rows(np.where(codes == MISSING, np.nan, codes))


def validate_level_order(name: str, levels: Sequence[str]) -> tuple[str, ...]:
    """Return the normalized `levels` of the ordinal column `name`. They must be non-empty and distinct."""
    normalized_levels = tuple(map(normalize_text, levels))
    if not normalized_levels or "" in normalized_levels or find_duplicate_names(normalized_levels):
        raise InputError(
            "invalid_ordinal_levels",
            "`ordinal` must list distinct, non-empty levels for {column_name:quoted}, lowest first, but the "
            "list is [{levels:list:12}].",
            column_name=name,
            levels=list(normalized_levels),
        )
    return normalized_levels
