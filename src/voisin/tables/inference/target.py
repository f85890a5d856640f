"""Selection of the target column, and of classification or regression for it."""

from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.tables.inference.counters import find_duplicated_identifiers, find_row_counters
from voisin.tables.inference.file_column import FileColumn, FileColumns, report_suspicious_levels
from voisin.tables.inference.kinds import has_zero_padded_codes
from voisin.tables.inference.target_kind import infer_target_kind
from voisin.tables.levels import MISSING, UNSEEN, LevelIndex, encode_labels, remap_codes
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.column_stack import BlockColumnValues
from voisin.tables.parsing.levels import parse_levels
from voisin.tables.parsing.numbers import parse_numbers
from voisin.tables.parsing.raw_column import ColumnValues
from voisin.tables.raw_table import RawTable
from voisin.tables.schema import ColumnFormat


class SampleColumns(Protocol):
    """The header and first rows of a sample file, which help to infer the target column."""

    file: str | None
    raw_table: RawTable
    column_names: list[str]

    def find_column_indices(self, names: Sequence[str]) -> dict[str, int]: ...
    def has_values(self, position: int) -> bool: ...
    def get_first_values(self, position: int) -> pa.Array: ...
    def create_missing_columns_error(self, names: Sequence[str], *, has_any_match: bool) -> InputError: ...


# Another alignment of a headerless sample is better if it lowers the sum of mismatch fractions by this much.
_MIN_MISMATCH_REDUCTION = 0.25


TargetRule = Literal["required", "optional", "declared"]
"""The behavior if no target is declared: infer one or raise an error; infer one if possible; or use none."""


def choose_target(
    file_columns: FileColumns, sample: SampleColumns | None, rule: TargetRule = "required"
) -> None:
    """Assign the role "class" to the target column, and make counters and identifiers metadata columns.

    The `levels` of a nominal target become its sorted labels.
    """
    declared_targets = file_columns.select_by_role("class")
    if len(declared_targets) > 1:
        raise InputError(
            "multiple_targets",
            "The header declares several target columns ({column_names:list}). Choose one with `target`.",
            column_names=[column.name for column in declared_targets],
            file=file_columns.file,
        )
    counters = find_row_counters(file_columns)
    for counter in counters:
        counter.role = "meta"
    _exclude_duplicated_identifiers(file_columns)
    try:
        if declared_targets:
            _convert_to_target(declared_targets[0], file_columns.file, is_inferred=False)
        elif rule != "declared":
            _assign_inferred_target(file_columns, sample, is_optional=rule == "optional")
    finally:
        _report_or_restore_counters(counters, file_columns)


def _exclude_duplicated_identifiers(file_columns: FileColumns) -> None:
    """Make each identifier that repeats only in duplicate rows a metadata column, and report it."""
    notices = ColumnNotices(file_columns.file)
    for column in find_duplicated_identifiers(file_columns):
        column.role = "meta"
        column.kind = "text"
        column.values = None
        notice = Diagnostic(
            "duplicated_identifier",
            "Treated {columns} as metadata, because its values repeat only in duplicate rows. Use `nominal` "
            "to make it a feature.",
        )
        notices.add(notice, column.name)
    notices.report()


def _assign_inferred_target(
    file_columns: FileColumns, sample: SampleColumns | None, *, is_optional: bool
) -> None:
    """Infer the target and report it. With `is_optional`, a failure is a notice instead of an error."""
    try:
        column, reason = _infer_target(file_columns, sample)
        _convert_to_target(column, file_columns.file, is_inferred=True)
    except InputError:
        if not is_optional:
            raise
        notify(
            "no_target_inferred",
            "No target column was found, so every column is used. If a column is to be predicted later, "
            "specify it with `target`.",
            file=file_columns.file,
        )
    else:
        notify(
            "target_inferred",
            "Using {column_name:quoted} as the target, because {reason}. Set `target` to choose another "
            "column.",
            column_name=column.name,
            reason=reason,
            file=file_columns.file,
        )


def _report_or_restore_counters(counters: list[FileColumn], file_columns: FileColumns) -> None:
    """Report `counters` as metadata columns, or make them features again if no other feature remains."""
    has_features = bool(file_columns.select_by_role("feature"))
    notices = ColumnNotices(file_columns.file)
    for counter in counters:
        if has_features:
            notice = Diagnostic(
                "row_counter",
                "Treated {columns} as metadata, because it only numbers the rows. Use `numeric` to make it a "
                "feature.",
            )
            notices.add(notice, counter.name)
        else:
            counter.role = "feature"
    notices.report()


def _convert_to_target(column: FileColumn, file: str | None, *, is_inferred: bool) -> None:
    """Make `column` the target: either nominal with sorted labels, or a regression target."""
    if column.kind == "time" and column.declared_kind:
        raise InputError(
            "time_target",
            "A time column cannot be the target. Set `nominal={column_name:quoted}` if its values are class "
            "labels.",
            column_name=column.name,
            file=file,
            column=column.name,
        )
    if column.kind == "ordinal" and column.raw_column is not None:
        column.values = parse_levels(column.raw_column, column.header.levels, ColumnNotices())
        column.kind = "nominal"
        column.column_format = ColumnFormat()
    if column.kind != "nominal" and not column.is_kind_from_option:
        _resolve_numeric_target(column, file, is_inferred=is_inferred)
    if column.kind == "nominal":
        assert column.values is not None
        label_codes, labels = encode_labels(column.levels)
        chunks = [
            (remap_codes(level_codes, label_codes), indices) for level_codes, indices in column.values.chunks
        ]
        column.values = ColumnValues(chunks, labels)
    elif isinstance(column.values, BlockColumnValues):
        column.values = column.values.copy()
    column.role = "class"


def _resolve_numeric_target(column: FileColumn, file: str | None, *, is_inferred: bool) -> None:
    """Convert a target with few distinct integers to nominal, or accept it as a regression target.

    If the kind is undeclared, regression requires that the target is not inferred and cannot be class codes.
    Otherwise an `InputError` asks for the kind.
    """
    assert column.values is not None and column.raw_column is not None
    distinct_values = column.values.get_unique_values()
    distinct_values = distinct_values[~np.isnan(distinct_values)]
    target_kind = infer_target_kind(distinct_values) if column.kind == "numeric" else "ambiguous"
    if target_kind == "classes":
        notices = ColumnNotices(file)
        column.kind = "nominal"
        column.values = parse_levels(
            column.raw_column.materialize_text(), (), notices, has_numeric_levels=True
        )
        column.column_format = column.column_format._replace(numbered=column.levels)
        report_suspicious_levels(column.header, column.levels, notices)
        notices.report()
        return
    if column.declared_kind:
        return
    if not is_inferred and target_kind == "regression" and not has_zero_padded_codes(column.raw_column):
        notify(
            "regression_inferred",
            "The target {column_name:quoted} has {distinct_count:count:distinct number}, so it is a "
            "regression target. If the values are class labels, set `nominal={column_name:quoted}`.",
            column_name=column.name,
            distinct_count=len(distinct_values),
            file=file,
        )
        return
    raise InputError(
        "ambiguous_target_kind",
        "The target has {distinct_count:,} distinct {value_type}. Set `nominal={column_name:quoted}` if they "
        "are class labels, or `numeric={column_name:quoted}` for regression.{hint}",
        distinct_count=len(distinct_values),
        value_type="dates" if column.kind == "time" else "numbers",
        column_name=column.name,
        hint=Diagnostic("target_hint", " Set `target` to choose another column.") if is_inferred else None,
        file=file,
        column=column.name,
    )


def _infer_target(file_columns: FileColumns, sample: SampleColumns | None) -> tuple[FileColumn, Diagnostic]:
    """Return the most likely target and the reason for it, or raise an `InputError` if it is uncertain.

    It is the one feature that `sample` lacks, or else the last feature. An unnamed nominal first feature
    replaces a last feature that is unsuitable.
    """
    features = file_columns.select_by_role("feature")
    if not features:
        hint = None
        if len(file_columns.columns) == 1:
            hint = Diagnostic("separator_hint", " (only one column was found, so check `separator`)")
        cause = Diagnostic(
            "no_target_candidate", "there is no feature column to use instead{hint}", hint=hint
        )
        raise _create_inference_error(cause, file_columns.file)

    candidate = features[-1]
    reason = Diagnostic("last_feature", "it is the last eligible column")
    first_feature = features[0]
    if (
        first_feature.header.is_unnamed
        and first_feature.kind == "nominal"
        and _find_rejection_reason(candidate)
        and not _find_rejection_reason(first_feature)
    ):
        candidate = first_feature
        reason = Diagnostic("unnamed_first_feature", "it is unnamed and the last column is unsuitable")
    if sample is not None:
        _check_headerless_alignment(file_columns, sample)
        if absent_feature := _find_absent_feature(file_columns, sample, candidate):
            candidate = absent_feature
            reason = Diagnostic("absent_from_sample", "{sample_file:path} lacks it", sample_file=sample.file)
    if rejection_reason := _find_rejection_reason(candidate):
        cause = Diagnostic(
            "unsuitable_target_candidate",
            "the most likely column, {column_name:quoted}, {reason}",
            column_name=candidate.name,
            reason=rejection_reason,
        )
        raise _create_inference_error(cause, file_columns.file)
    return candidate, reason


def _create_inference_error(cause: Diagnostic, file: str | None) -> InputError:
    """Create the error for a target that cannot be inferred, with the code and the fields of `cause`."""
    return InputError(
        cause.code,
        "No target column is declared, and {cause}. Specify the target with `target`.",
        cause=cause,
        file=file,
        **cause.fields,
    )


def _find_absent_feature(
    file_columns: FileColumns, sample: SampleColumns, default_target: FileColumn
) -> FileColumn | None:
    """Return the one feature that `sample` lacks, or None. Raise if its columns make the target ambiguous."""
    features = file_columns.select_by_role("feature")
    sample_indices = sample.find_column_indices([column.name for column in file_columns.columns])
    if not sample_indices:
        raise sample.create_missing_columns_error([column.name for column in features], has_any_match=False)
    absent_features = [column for column in features if column.name not in sample_indices]
    if len(absent_features) > 1:
        cause = Diagnostic(
            "multiple_target_candidates",
            "{sample_file:path} lacks several columns ({column_names:list})",
            sample_file=sample.file,
            column_names=[column.name for column in absent_features],
        )
        raise _create_inference_error(cause, file_columns.file)
    if absent_features:
        absent_feature = absent_features[0]
        if absent_feature is not default_target and sample.has_values(sample_indices[default_target.name]):
            cause = Diagnostic(
                "conflicting_target_candidates",
                "it could be {absent_column_name:quoted}, which {sample_file:path} lacks, or the last "
                "column, {last_column_name:quoted}",
                absent_column_name=absent_feature.name,
                sample_file=sample.file,
                last_column_name=default_target.name,
            )
            raise _create_inference_error(cause, file_columns.file)
        return absent_feature
    last_column = file_columns.columns[-1]
    if (
        last_column.role == "meta"
        and not last_column.declared_kind
        and last_column.name not in sample_indices
    ):
        cause = Diagnostic(
            "target_candidate_is_identifier",
            "{column_name:quoted}, which {sample_file:path} lacks, has a distinct value in every row",
            column_name=last_column.name,
            sample_file=sample.file,
        )
        raise _create_inference_error(cause, file_columns.file)
    return None


def _find_rejection_reason(column: FileColumn) -> Diagnostic | None:
    """Return the reason why `column` is unsuitable as an inferred target, or None if it is suitable."""
    assert column.values is not None
    values = column.values.to_array()
    if column.kind == "nominal":
        present_count = np.count_nonzero(values != MISSING)
        distinct_values = np.arange(len(column.levels))
    else:
        present_count = np.count_nonzero(~np.isnan(values))
        distinct_values = column.values.get_unique_values()
        distinct_values = distinct_values[~np.isnan(distinct_values)]
    if column.kind == "time":
        return Diagnostic("dates", "contains dates")
    if (distinct_values % 1).any():
        return Diagnostic("non_integers", "contains non-integer numbers")
    if 2 * present_count < len(values) or not present_count:
        return Diagnostic("mostly_missing", "has mostly missing values")
    distinct_count = len(distinct_values)
    max_exempt_count = 2 if distinct_count == present_count else 3
    if 2 * distinct_count > present_count and distinct_count > max_exempt_count:
        return Diagnostic("mostly_distinct", "has mostly distinct values")
    return None


def _check_headerless_alignment(file_columns: FileColumns, sample: SampleColumns) -> None:
    """Raise an `InputError` if a headerless `sample` lacks one column that appears not to be the last."""
    columns = file_columns.columns
    if not sample.raw_table.is_headerless or len(sample.column_names) != len(columns) - 1:
        return
    sample_texts = [sample.get_first_values(index) for index in range(len(sample.column_names))]
    # If the sample lacks column j, each of its columns from j on corresponds to the next training column.
    unshifted_mismatches = np.array(list(map(_compute_mismatch_fraction, columns, sample_texts)))
    shifted_mismatches = np.array(list(map(_compute_mismatch_fraction, columns[1:], sample_texts)))
    reductions = np.cumsum((unshifted_mismatches - shifted_mismatches)[::-1])[::-1]
    if reductions.max() >= _MIN_MISMATCH_REDUCTION:
        cause = Diagnostic(
            "ambiguous_sample_alignment",
            "{sample_file:path} matches the training columns better without column {column_name:quoted} than "
            "without the last column",
            sample_file=sample.file,
            column_name=columns[reductions.argmax()].name,
        )
        raise _create_inference_error(cause, file_columns.file)


def _compute_mismatch_fraction(column: FileColumn, texts: pa.Array) -> float:
    """Compute the fraction of `texts` that do not match the training `column`.

    A nominal value must be a training level. A number must be in the range of the first training chunk, and
    an integer if that chunk has only integers.
    """
    if column.values is None or not len(texts) or column.kind not in ("nominal", "numeric"):
        return 0.0
    if column.kind == "nominal":
        codes, _ = LevelIndex(column.levels).match_levels(texts.to_pylist())
        return float(np.mean(codes == UNSEEN))
    training_values = column.values.get_chunk(0)
    sample_values = np.fmin(*parse_numbers(texts))
    min_value = np.fmin.reduce(training_values, initial=np.inf)
    max_value = np.fmax.reduce(training_values, initial=-np.inf)
    is_in_range = (sample_values >= min_value) & (sample_values <= max_value)
    with np.errstate(invalid="ignore"):
        has_fractions = np.nansum(training_values % 1) > 0
        is_match = is_in_range & ((sample_values % 1 == 0) | has_fractions)
    return float(np.mean(~is_match))
