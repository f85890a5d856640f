"""Mismatches between a sample and the training table, accumulated over batches and reported once each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.formatting import format_date
from voisin.base.notices import notify
from voisin.encoding.moments import Moments
from voisin.encoding.out_of_range import RangeCheckResult
from voisin.jit.arrays import Vector
from voisin.tables.levels import MISSING, UNSEEN, LevelIndex
from voisin.tables.parsing.column_notices import MAX_LISTED_COLUMNS, ColumnNotices
from voisin.tables.schema import Column, Schema
from voisin.tables.table import Table

_MAX_EXAMPLES = 5
_SIGNIFICANCE_LEVEL = 0.01
_EMPTY_COLUMN_NOTICE = Diagnostic(
    "empty_sample_column",
    "The sample has only missing values in {columns}, although the training data has values there. Check "
    "how the sample was created.",
)
_OUT_OF_RANGE_NOTICE = Diagnostic(
    "sample_out_of_range",
    "The sample has values far outside the training range in {columns}. Check their unit, and check for "
    "typing errors.",
)
# `collections.Counter` takes ten times as long to create, which matters for a single row.
_create_counter: Callable[[], defaultdict[str, int]] = partial(defaultdict, int)


@dataclass
class SampleCheck:
    """An accumulator of mismatches between a sample and the training table. `Encoder.transform` fills it."""

    schema: Schema
    moments: Moments
    levels: tuple[LevelIndex, ...]
    drop_singleton_levels: bool
    row_count: int = 0
    missing_counts: defaultdict[str, int] = field(default_factory=_create_counter)
    """By column name, the number of rows in those batches in which the column is entirely missing."""
    out_of_range_counts: defaultdict[str, int] = field(default_factory=_create_counter)
    out_of_range_examples: dict[str, float] = field(default_factory=dict)
    unseen_counts: defaultdict[str, int] = field(default_factory=_create_counter)
    unseen_examples: dict[str, list[str]] = field(default_factory=dict)
    normalized_levels: dict[str, dict[str, str]] = field(default_factory=dict)
    blank_row_count: int = 0
    blank_row_examples: list[int] = field(default_factory=list)

    def add_numbers(self, table: Table, range_check: RangeCheckResult) -> None:
        """Record the numeric columns of the batch `table` that are empty or have out-of-range values."""
        for j in np.flatnonzero(range_check.missing_counts == len(table)).tolist():
            self.missing_counts[table.schema.numeric[j].name] += len(table)
        for j in np.flatnonzero(range_check.out_of_range_counts).tolist():
            column_name = table.schema.numeric[j].name
            self.out_of_range_counts[column_name] += int(range_check.out_of_range_counts[j])
            self.out_of_range_examples.setdefault(column_name, range_check.out_of_range_examples[j])

    def add_missing_levels(self, table: Table) -> None:
        """Record the nominal columns of the batch `table` that are empty."""
        for j, code in enumerate(table.codes[:1].ravel().tolist()):
            if code == MISSING and table.codes[:, j].max() == MISSING:
                self.missing_counts[table.schema.nominal[j].name] += len(table)

    def add_levels(
        self,
        column_name: str,
        levels: Sequence[str],
        level_counts: list[int],
        codes: Vector[np.int32],
        inexact_matches: dict[str, str],
    ) -> None:
        """Record the unseen and the inexactly matched `levels` of one nominal column of a batch.

        `level_counts` holds the number of rows with each level. `codes` and `inexact_matches` are the result
        of `LevelIndex.match`.
        """
        if inexact_matches:
            used_matches = {
                level: inexact_matches[level]
                for level, level_count in zip(levels, level_counts, strict=True)
                if level_count and level in inexact_matches
            }
            if used_matches:
                self.normalized_levels.setdefault(column_name, {}).update(used_matches)
        if UNSEEN not in codes:
            return
        unseen_indices = [i for i in np.flatnonzero(codes == UNSEEN).tolist() if level_counts[i]]
        if unseen_indices:
            self.unseen_counts[column_name] += sum(level_counts[i] for i in unseen_indices)
            new_examples = [levels[i] for i in unseen_indices[:_MAX_EXAMPLES]]
            examples = dict.fromkeys(self.unseen_examples.get(column_name, []) + new_examples)
            self.unseen_examples[column_name] = list(examples)[:_MAX_EXAMPLES]

    def add_rows(self, row_count: int, blank_row_indices: list[int]) -> None:
        """Record a batch of `row_count` rows, of which `blank_row_indices` have no feature value."""
        example_indices = blank_row_indices[: _MAX_EXAMPLES - len(self.blank_row_examples)]
        self.blank_row_examples += [self.row_count + row_index + 1 for row_index in example_indices]
        self.blank_row_count += len(blank_row_indices)
        self.row_count += row_count

    def emit_notices(self) -> None:
        """Issue a notice for each mismatch that was recorded."""
        for column_name, matches in self.normalized_levels.items():
            notify(
                "levels_normalized",
                "Column {column_name:quoted} has levels that are written differently in the training data. "
                "Read {matches:join}.",
                column_name=column_name,
                matches=[
                    Diagnostic(
                        "level_match",
                        "{level:quoted} as {training_level:quoted}",
                        level=level,
                        training_level=training_level,
                    )
                    for level, training_level in matches.items()
                ],
            )
        for column_name, row_count in self.unseen_counts.items():
            notify(
                "unseen_levels",
                "Column {column_name:quoted} has {row_count:count:row} with a level that occurs in at most "
                "one training row ({levels:list}). Such a level matches no training level."
                if self.drop_singleton_levels
                else "Column {column_name:quoted} has {row_count:count:row} with a level that does not occur "
                "in the training data ({levels:list}). Such a level matches no training level.",
                column_name=column_name,
                row_count=row_count,
                levels=self.unseen_examples[column_name],
                includes_singleton_levels=self.drop_singleton_levels,
            )
        if self.missing_counts or self.out_of_range_counts:
            self._report_columns()
        if self.blank_row_count:
            notify(
                "blank_sample_rows",
                "All features are missing in {row_count:count:sample row} (rows {row_numbers:join}, …). "
                "Predictions for such rows are unreliable."
                if self.blank_row_count > _MAX_EXAMPLES
                else "All features are missing in {row_count:count:sample row} ({row_count:plural:row/rows} "
                "{row_numbers:join}). Predictions for such rows are unreliable.",
                row_count=self.blank_row_count,
                row_numbers=list(self.blank_row_examples),
            )

    def _report_columns(self) -> None:
        """Issue one notice for all empty columns, and one for all columns with out-of-range values."""
        moments = self.moments
        notices = ColumnNotices()
        reported_count = 0
        for index, column in enumerate(self.schema.numeric):
            if column.name in self.missing_counts and self._is_empty(column):
                # A column that was often missing in training may be empty in a small sample by chance.
                missing_fraction = 1 - moments.value_count[index] / max(1, moments.value_count.max())
                if missing_fraction**self.row_count < _SIGNIFICANCE_LEVEL:
                    notices.add(_EMPTY_COLUMN_NOTICE, column.name)
            if column.name in self.out_of_range_counts:
                detail = None
                if reported_count < MAX_LISTED_COLUMNS:
                    detail = self._describe_out_of_range(
                        column, float(moments.low[index]), float(moments.high[index])
                    )
                notices.add(_OUT_OF_RANGE_NOTICE, column.name, detail)
                reported_count += 1
        for column, level_index in zip(self.schema.nominal, self.levels, strict=True):
            if self._is_empty(column) and level_index.names:
                notices.add(_EMPTY_COLUMN_NOTICE, column.name)
        notices.report()

    def _describe_out_of_range(self, column: Column, training_min: float, training_max: float) -> Diagnostic:
        """Describe the number of out-of-range values in `column`, an example, and the training range."""
        value_count = self.out_of_range_counts[column.name]
        example = float(self.out_of_range_examples[column.name])
        if column.kind == "time":
            return Diagnostic(
                "out_of_range_values",
                "{value_count:count:value} such as {example}; training range {training_min} to "
                "{training_max}",
                value_count=value_count,
                example=format_date(example),
                training_min=format_date(training_min),
                training_max=format_date(training_max),
            )
        return Diagnostic(
            "out_of_range_values",
            "{value_count:count:value} such as {example:number:6}; training range {training_min:number:6} to "
            "{training_max:number:6}",
            value_count=value_count,
            example=example,
            training_min=training_min,
            training_max=training_max,
        )

    def _is_empty(self, column: Column) -> bool:
        """Return whether `column` is missing in every row of a sample of 2 or more rows, not all blank."""
        return self.missing_counts[column.name] == self.row_count > max(1, self.blank_row_count)
