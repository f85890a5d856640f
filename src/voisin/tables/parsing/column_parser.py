"""Parsing of a column as numbers or times, and resolution of ambiguous values such as 1,234 or 01/02/2024.

A convention is an index into `DECIMAL_MARK_NAMES` for numbers, or into `DATE_ORDERS` for times.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voisin.base.diagnostics import Diagnostic
from voisin.base.formatting import format_date
from voisin.tables.arrow import FloatArray, Mask, from_numpy
from voisin.tables.options import DATE_ORDERS, DECIMAL_MARK_NAMES, ReadOptions
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.dates import parse_dates
from voisin.tables.parsing.numbers import (
    MAX_MAGNITUDE,
    coerce_to_floats,
    has_thousands_separator,
    mask_missing_numbers,
    parse_numbers,
    strip_unit,
)
from voisin.tables.parsing.raw_column import ColumnValues, RawColumn
from voisin.tables.parsing.value_errors import (
    create_ambiguity_error,
    create_comma_list_error,
    create_inconsistency_error,
    create_magnitude_error,
    create_unparsable_error,
    format_parsed_value,
)
from voisin.tables.raw_table import FILE_LINE_STRIDE
from voisin.tables.schema import ColumnFormat
from voisin.tables.text import match_regex

POINT = 0
COMMA = 1
_CONVENTION_BY_MARK = {".": POINT, ",": COMMA}
_INTEGER_PAIR_PATTERN = re.compile(r"([1-9]\d?),([1-9]\d?)")
_TWO_DIGIT_YEAR_PATTERN = r"^\d\d?[-/.]\w+[-/.]\d\d(?: |$)"


class ColumnParser:
    """A lazy parser of one column as numbers or times, under both conventions.

    `column_format` is the column's format in the training file. If `is_kind_known`, compact dates such as
    20240131 are accepted. `is_plain` selects the fast path, which uses the numbers that `pack_chunk` parsed.
    Each mask has one element per item of `unique_texts`.

    With `names`, the parser represents a group of columns whose plain numbers have the same notation, and
    `FormatResolver` records its conventions for all of them.
    """

    def __init__(
        self,
        raw_column: RawColumn,
        *,
        is_time: bool,
        column_format: ColumnFormat,
        is_kind_known: bool = True,
        names: Sequence[str] = (),
    ) -> None:
        self.raw_column = raw_column
        self.is_time = is_time
        self.column_format = column_format
        self.is_kind_known = is_kind_known
        self.name = raw_column.field.name
        self.names = names or (self.name,)
        self.date_pattern = raw_column.field.date_pattern or column_format.date_pattern
        self.is_plain = not is_time and raw_column.plain_chunks is not None and column_format.unit != "%"

    @cached_property
    def unique_texts(self) -> pa.Array:
        """The texts to parse: those of the raw column, unless they are overridden before parsing."""
        return self.raw_column.unique_texts

    @cached_property
    def missing_mask(self) -> Mask:
        """The mask of the texts that are missing-value markers, in any letter case."""
        return self.raw_column.missing_markers.match_ignoring_case(self.raw_column.unique_texts)

    @cached_property
    def candidate_values(self) -> FloatArray:
        """The value of each text under each convention, of shape (2, n_texts). NaN if missing or invalid."""
        texts = self.unique_texts
        if self.is_time and self.column_format.seconds:
            values = np.stack([coerce_to_floats(texts)] * 2)
        elif self.is_time:
            values = parse_dates(texts, allow_compact=self.is_kind_known, date_pattern=self.date_pattern)
        else:
            if self.column_format.unit:
                texts = strip_unit(texts, self.column_format.unit)
            values = parse_numbers(texts, is_point_decimal=self.raw_column.field.is_point_decimal)
        values[:, self.missing_mask] = np.nan
        return values

    @cached_property
    def parsable_mask(self) -> Mask:
        """The mask of the texts that are valid under at least one convention."""
        is_parsable: Mask = ~(np.isnan(self.candidate_values[0]) & np.isnan(self.candidate_values[1]))
        return is_parsable

    @cached_property
    def unparsable_mask(self) -> Mask:
        """The mask of the texts that are neither parsable nor missing."""
        return ~self.parsable_mask & ~self.missing_mask

    @cached_property
    def ambiguous_mask(self) -> Mask:
        """The mask of the texts that are valid under both conventions, with different values."""
        values = self.candidate_values
        is_ambiguous: Mask = ~np.isnan(values).any(axis=0) & (values[0] != values[1])
        return is_ambiguous

    def detect_conventions(self) -> set[int]:
        """Return each convention that is the only valid one for at least one text."""
        conventions = set()
        if self.is_plain:
            plain_chunks = self.raw_column.plain_chunks or ()
            marks = {chunk.decimal_mark for chunk in plain_chunks if chunk.is_mark_unambiguous}
        else:
            for convention in (0, 1):
                if (self.parsable_mask & np.isnan(self.candidate_values[1 - convention])).any():
                    conventions.add(convention)
            marks = {chunk.decimal_mark for chunk in self.raw_column.numeric_only_chunks}
        ignored_marks = {"", "."} if self.raw_column.field.is_point_decimal else {""}
        return conventions | {_CONVENTION_BY_MARK[mark] for mark in marks - ignored_marks}

    def has_mark(self, mark: str) -> bool:
        """Test whether any parsable text contains `mark`, which is "." or ","."""
        if self.is_plain:
            return any(chunk.decimal_mark == mark for chunk in self.raw_column.plain_chunks or ())
        return bool((match_regex(self.raw_column.unique_texts, f"[{mark}]") & self.parsable_mask).any())


def _count_columns(parsers: Iterable[ColumnParser]) -> int:
    return sum(len(parser.names) for parser in parsers)


class FormatResolver:
    """The parser of a file's numeric and time columns, which tracks their conventions across batches."""

    def __init__(self, options: ReadOptions, notices: ColumnNotices, *, is_training: bool) -> None:
        self._notices = notices
        self._is_training = is_training
        self._decimal_option = DECIMAL_MARK_NAMES.index(options.decimal) if options.decimal else None
        self._date_order_option = DATE_ORDERS.index(options.date_order) if options.date_order else None
        self._should_check_comma_lists = is_training and self._decimal_option != COMMA
        # The conventions that `detect_conventions` has returned, per column and for the entire file.
        self._column_conventions: dict[str, frozenset[int]] = defaultdict(frozenset)
        self._file_decimal_conventions: set[int] = set()
        self._file_date_conventions: set[int] = set()
        self._columns_with_thousands_separator: set[str] = set()
        # The convention that each column's ambiguous values have been parsed with.
        self._assumed_conventions: dict[str, int] = {}

    def set_conventions(self, formats: Mapping[str, ColumnFormat]) -> None:
        """Adopt the conventions in `formats`, so that all partitions of a table are parsed identically."""
        for name, column_format in formats.items():
            if column_format.convention is not None:
                self._assumed_conventions[name] = column_format.convention

    def get_column_state(self, name: str) -> tuple[frozenset[int], int | None]:
        """Return the conventions from earlier batches. They must be equal for all columns of a group."""
        return self._column_conventions[name], self._assumed_conventions.get(name)

    def select_plain_groups(
        self, groups: Collection[ColumnParser], other_parsers: Collection[ColumnParser]
    ) -> list[ColumnParser]:
        """Return the `groups` whose plain numbers are valid, given the `other_parsers` of the batch.

        Each column of the other groups needs a separate parser in `record_conventions`.
        """
        if not groups:
            return []
        parsers = [*groups, *other_parsers]
        for parser in parsers:
            self._record_column_conventions(parser)
        plain_groups = [group for group in groups if self._can_use_fast_path(group)]
        if not self._should_check_comma_lists:
            return plain_groups
        # `_check_comma_lists` reads each comma column, unless they outnumber the point columns.
        comma_groups = self._select_by_convention(plain_groups, COMMA)
        undecided_parsers = [
            parser for parser in parsers if parser not in plain_groups and not parser.is_time
        ]
        point_parsers = [*self._select_by_convention(plain_groups, POINT), *undecided_parsers]
        if _count_columns(comma_groups) > _count_columns(point_parsers):
            return plain_groups
        return [group for group in plain_groups if group not in comma_groups]

    def record_conventions(self, parsers: Collection[ColumnParser]) -> None:
        """Record the conventions of all columns of a batch. This must precede `parse_column` for each."""
        for parser in parsers:
            self._record_column_conventions(parser)
        slow_path_parsers = [
            parser for parser in parsers if parser.is_plain and not self._can_use_fast_path(parser)
        ]
        for parser in slow_path_parsers:
            parser.is_plain = False
            self._record_column_conventions(parser)
        if self._should_check_comma_lists:
            self._check_comma_lists(parsers)

    def parse_column(self, parser: ColumnParser) -> ColumnValues:
        """Return the value of each row. Raise an `InputError` for an invalid or unresolvable value."""
        raw_column = parser.raw_column
        if parser.is_plain:
            is_point_certain = (
                POINT in self._column_conventions[parser.name] or raw_column.field.is_point_decimal
            )
            if not is_point_certain and parser.has_mark(".") and parser.name not in self._assumed_conventions:
                self._assumed_conventions.update(dict.fromkeys(parser.names, POINT))
            return raw_column.expand_to_rows()
        if parser.unparsable_mask.any() and not parser.is_time:
            parser = self._strip_trailing_punctuation(parser)
        if parser.unparsable_mask.any():
            raise create_unparsable_error(
                raw_column,
                parser.unparsable_mask,
                is_date=parser.is_time and not parser.column_format.seconds,
                unit=parser.column_format.unit,
                is_training=self._is_training,
            )
        self._check_assumed_convention(parser)
        convention = self._choose_convention(parser) if parser.ambiguous_mask.any() else 0
        preferred_values = parser.candidate_values[convention]
        fallback_values = parser.candidate_values[1 - convention]
        values = np.where(np.isnan(preferred_values), fallback_values, preferred_values)
        if not parser.is_time:
            values = mask_missing_numbers(values, raw_column.missing_markers)
        is_too_large = np.abs(values) > MAX_MAGNITUDE
        if is_too_large.any():
            raise create_magnitude_error(raw_column, is_too_large)
        if parser.is_time and not parser.date_pattern:
            self._report_two_digit_years(parser, values)
        return raw_column.expand_to_rows(values)

    def infer_column_format(self, parser: ColumnParser) -> ColumnFormat:
        """Return the column's format, with the convention that resolves ambiguous values in a sample."""
        detected_conventions = self._column_conventions[parser.name]
        convention = self._assumed_conventions.get(parser.name)
        if convention is None and len(detected_conventions) == 1:
            convention = min(detected_conventions)
        if convention is None:
            return parser.column_format
        if parser.is_time:
            return parser.column_format._replace(convention=convention)
        marks = "".join(mark for mark in ".," if parser.has_mark(mark))
        is_default_format = convention == POINT and marks == "." and detected_conventions == {POINT}
        if is_default_format:
            return parser.column_format
        return parser.column_format._replace(convention=convention, marks=marks)

    def _get_option_convention(self, parser: ColumnParser) -> int | None:
        """Return the convention that `date_order` or `decimal` specifies for the column, if any."""
        return self._date_order_option if parser.is_time else self._decimal_option

    def _get_file_conventions(self, parser: ColumnParser) -> set[int]:
        """Return the mutable set of the conventions detected in all columns of the same kind."""
        return self._file_date_conventions if parser.is_time else self._file_decimal_conventions

    def _record_column_conventions(self, parser: ColumnParser) -> None:
        """Record the conventions of one column, and whether it has a thousands separator."""
        conventions = parser.detect_conventions()
        column_conventions = self._column_conventions[parser.name] | conventions
        self._column_conventions.update(dict.fromkeys(parser.names, column_conventions))
        self._get_file_conventions(parser).update(conventions)
        if parser.is_plain or parser.is_time:
            return
        if has_thousands_separator(parser.raw_column.unique_texts).any():
            self._columns_with_thousands_separator.add(parser.name)

    def _can_use_fast_path(self, parser: ColumnParser) -> bool:
        """Test whether the plain numbers are valid. They treat every point or comma as a decimal mark."""
        detected_conventions = self._column_conventions[parser.name]
        assumed_convention = self._assumed_conventions.get(parser.name)
        if parser.has_mark(","):
            return (
                detected_conventions == {COMMA} and not parser.has_mark(".") and assumed_convention != POINT
            )
        if not parser.has_mark(".") or parser.raw_column.field.is_point_decimal:
            return True
        if assumed_convention == COMMA:
            return False
        if detected_conventions == {POINT}:
            return True
        if COMMA in (*self._file_decimal_conventions, self._decimal_option, parser.column_format.convention):
            return False
        return parser.raw_column.raw_table.separator != ";" or POINT in self._file_decimal_conventions

    def _select_by_convention(self, parsers: Iterable[ColumnParser], convention: int) -> list[ColumnParser]:
        """Return the `parsers` of numbers for which `convention` is the only detected one."""
        return [
            parser
            for parser in parsers
            if not parser.is_time and self._column_conventions[parser.name] == {convention}
        ]

    def _check_comma_lists(self, parsers: Collection[ColumnParser]) -> None:
        """Reject values such as "1,2" if other columns use decimal points, since they may be lists."""
        comma_parsers = self._select_by_convention(parsers, COMMA)
        if _count_columns(comma_parsers) > _count_columns(self._select_by_convention(parsers, POINT)):
            return
        for parser in comma_parsers:
            if (
                parser.name in self._assumed_conventions
                or parser.name in self._columns_with_thousands_separator
            ):
                continue
            raw_column = parser.raw_column
            has_comma = match_regex(raw_column.unique_texts, ",") & parser.parsable_mask
            comma_texts = raw_column.unique_texts.filter(from_numpy(has_comma)).to_pylist()
            pairs = [_INTEGER_PAIR_PATTERN.fullmatch(text) for text in comma_texts]
            if not pairs or parser.column_format.unit:
                continue
            are_pairs_ascending = all(pair and int(pair[1]) < int(pair[2]) for pair in pairs)
            if are_pairs_ascending or (raw_column.raw_table.separator == "," and all(pairs)):
                raise create_comma_list_error(raw_column, has_comma)

    def _strip_trailing_punctuation(self, parser: ColumnParser) -> ColumnParser:
        """Return a parser that ignores a trailing ":" or ";". In a numeric column, "7.3:" is unambiguous."""
        raw_column = parser.raw_column
        stripped_parser = ColumnParser(raw_column, is_time=False, column_format=parser.column_format)
        stripped_parser.unique_texts = pc.replace_substring_regex(
            raw_column.unique_texts, r"(\d)[:;]$", r"\1"
        )
        is_repaired = parser.unparsable_mask & stripped_parser.parsable_mask
        if is_repaired.any():
            cell = raw_column.find_first_match(is_repaired)
            notice = Diagnostic(
                "trailing_punctuation_ignored", "Ignored punctuation after a number in {columns}."
            )
            detail = Diagnostic(
                "example_cell",
                "{value:quoted} on line {line_number}",
                value=cell.text,
                line_number=cell.line_number % FILE_LINE_STRIDE,
            )
            self._notices.add(notice, parser.name, detail)
        return stripped_parser

    def _check_assumed_convention(self, parser: ColumnParser) -> None:
        """Raise an `InputError` if a value contradicts the convention used for earlier batches."""
        convention = self._assumed_conventions.get(parser.name)
        if convention is None or self._get_option_convention(parser) == convention:
            return
        is_inconsistent = parser.parsable_mask & np.isnan(parser.candidate_values[convention])
        if is_inconsistent.any():
            raise create_inconsistency_error(parser.raw_column, is_inconsistent, is_time=parser.is_time)

    def _choose_convention(self, parser: ColumnParser) -> int:
        """Return the convention for the column's ambiguous values, and record it for later batches."""
        if parser.date_pattern.startswith(("d", "M")):
            return "dM".index(parser.date_pattern[0])
        if parser.name in self._assumed_conventions:
            return self._assumed_conventions[parser.name]
        cell = parser.raw_column.find_first_match(parser.ambiguous_mask)
        convention, reason = self._infer_convention(parser, cell.text)
        if reason is not None:
            notice = Diagnostic(
                "date_order_assumed" if parser.is_time else "decimal_mark_assumed",
                "Resolved ambiguous values in {columns} {reason}. Set `{parameter}` to override this.",
                reason=reason,
                parameter="date_order" if parser.is_time else "decimal",
            )
            # The unique texts are in order of first occurrence, so `argmax` selects the text of `cell`.
            value = parser.candidate_values[convention, parser.ambiguous_mask.argmax()]
            detail = Diagnostic(
                "example_interpretation",
                "{value:quoted} on line {line_number} is {parsed_value}",
                value=cell.text,
                line_number=cell.line_number % FILE_LINE_STRIDE,
                parsed_value=format_parsed_value(value, is_time=parser.is_time),
            )
            self._notices.add(notice, parser.name, detail)
        self._assumed_conventions[parser.name] = convention
        return convention

    def _infer_convention(self, parser: ColumnParser, ambiguous_text: str) -> tuple[int, Diagnostic | None]:
        """Return the convention for `ambiguous_text`, and the reason to report if it is an assumption.

        The precedence is: the column's other values, the option, the file's other columns, the training
        file, and last a decimal point for a text such as "1.234". If none applies, raise an `InputError`.
        """
        column_conventions = self._column_conventions[parser.name]
        file_conventions = self._get_file_conventions(parser)
        option_convention = self._get_option_convention(parser)
        mark = ""
        if not parser.is_time:
            mark = "," if "," in ambiguous_text else "."
        training_convention = parser.column_format.convention if mark in parser.column_format.marks else None
        # One typing error such as 2,5 must not turn every 1.234 in its column into 1234.
        is_evidence_weak = (
            not parser.is_time
            and column_conventions == {1 - _CONVENTION_BY_MARK[mark]}
            and parser.name not in self._columns_with_thousands_separator
        )

        if len(column_conventions) == 1 and (
            not is_evidence_weak or training_convention in column_conventions
        ):
            return min(column_conventions), None
        if option_convention is not None:
            return option_convention, None
        has_conflict = bool(column_conventions) or (parser.is_time and len(file_conventions) > 1)
        if not has_conflict:
            if mark == "." and file_conventions == {POINT}:
                return POINT, None
            if len(file_conventions) == 1:
                return min(file_conventions), Diagnostic(
                    "other_columns", "with the format of the other columns"
                )
            if training_convention is not None:
                return training_convention, Diagnostic(
                    "training_file", "with the format of the training file"
                )
            if mark == ".":
                return POINT, Diagnostic("default_format", "with a decimal point, which is the default")
        raise create_ambiguity_error(
            parser.raw_column, parser.ambiguous_mask, parser.candidate_values, is_time=parser.is_time
        )

    def _report_two_digit_years(self, parser: ColumnParser, values: FloatArray) -> None:
        """Add a notice if a date has a two-digit year. `values` has the parsed time of each unique text."""
        raw_column = parser.raw_column
        has_short_year = match_regex(raw_column.unique_texts, _TWO_DIGIT_YEAR_PATTERN) & parser.parsable_mask
        if has_short_year.any():
            notice = Diagnostic(
                "two_digit_years", "Read the last two digits as a year from 1969 to 2068 in {columns}."
            )
            detail = Diagnostic(
                "example_date",
                "{value:quoted} is {date}",
                value=raw_column.find_first_match(has_short_year).text,
                date=format_date(values[has_short_year.argmax()]),
            )
            self._notices.add(notice, parser.name, detail)
