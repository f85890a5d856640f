"""Reading of an entire file into columns with a kind and a role. `choose_target` then selects the target."""

from collections.abc import Sequence

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.threads import count_jobs
from voisin.jit.arrays import Matrix, Vector
from voisin.tables.inference.declarations import ColumnOptions
from voisin.tables.inference.file_column import (
    FileColumn,
    FileColumns,
    create_nominal_format,
    report_suspicious_levels,
)
from voisin.tables.inference.kinds import (
    create_declared_parser,
    has_zero_padded_codes,
    infer_parser,
    is_identifier_column,
    is_identifier_name,
)
from voisin.tables.inference.outliers import report_outliers
from voisin.tables.inference.packing import PackedTable
from voisin.tables.inference.wide import NumericGroups, parse_nominal_columns
from voisin.tables.names import ColumnNames
from voisin.tables.options import ReadOptions
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.column_parser import ColumnParser, FormatResolver
from voisin.tables.parsing.column_stack import ColumnStack
from voisin.tables.parsing.levels import parse_levels, parse_ordinal
from voisin.tables.parsing.raw_column import RawColumn, resolve_missing_markers
from voisin.tables.raw_table import FILE_LINE_STRIDE, RawTable
from voisin.tables.schema import ColumnFormat
from voisin.tables.text import match_regex

# An unnamed column with a value in at most this fraction of the rows holds annotations, not a feature.
_MAX_ANNOTATION_FRACTION = 0.25
_MAX_LISTED_LINES = 5


def read_columns(
    raw_table: RawTable,
    options: ReadOptions,
    *,
    include_ignored: bool = False,
    sample_names: Sequence[str] | None = None,
) -> FileColumns:
    """Read all rows of `raw_table`, infer the kind and the role of each column, and parse its values.

    Ignored columns are read only with `include_ignored`. `sample_names` are the column names of the sample
    file, which indicate the columns that may become the target.
    """
    notices = ColumnNotices(raw_table.file)
    missing_markers = resolve_missing_markers(raw_table, options)
    column_options = ColumnOptions(raw_table, options)
    columns = [column_options.create_column(index, notices) for index in range(len(raw_table.fields))]
    group_column = None if column_options.group_index is None else columns[column_options.group_index]
    time_column = None if column_options.time_index is None else columns[column_options.time_index]

    column_indices = [
        index for index, column in enumerate(columns) if include_ignored or column.role != "ignored"
    ]
    selected_columns = [columns[index] for index in column_indices]
    target_candidates = _find_target_candidates(columns, sample_names)
    needs_text = [_needs_text(column) or column in target_candidates for column in selected_columns]
    packed_table = PackedTable(
        raw_table,
        column_indices,
        missing_markers,
        parse_mask=np.array([column.declared_kind in (None, "numeric") for column in selected_columns], bool),
        keep_mask=np.array(needs_text, bool) | (options.decimal == "comma"),
        jobs=count_jobs(options.jobs),
    )
    line_numbers = packed_table.line_numbers
    block_candidates = {}
    for position, column in enumerate(selected_columns):
        column.packed_table = packed_table
        column.position = position
        if column.role == "feature" and not needs_text[position]:
            block_candidates[position] = column
    _parse_columns(selected_columns, block_candidates, packed_table, options, notices, time_column)
    notices.report()
    return FileColumns(raw_table.file, columns, line_numbers, missing_markers, group_column, time_column)


def _find_target_candidates(
    columns: list[FileColumn], sample_names: Sequence[str] | None
) -> list[FileColumn]:
    """Return the columns that are likely to be the target. Their text is retained, as labels are verbatim."""
    if declared_targets := [column for column in columns if column.role == "class"]:
        return declared_targets
    features = [column for column in columns if column.role == "feature"]
    if not sample_names:
        return features[-1:]
    sample_columns = ColumnNames(sample_names)
    absent_features = [column for column in features if sample_columns.find_index(column.name) is None]
    return features[-1:] + absent_features[-3:]


def _parse_columns(
    columns: list[FileColumn],
    block_candidates: dict[int, FileColumn],
    packed_table: PackedTable,
    options: ReadOptions,
    notices: ColumnNotices,
    time_column: FileColumn | None,
) -> None:
    """Infer and parse `columns`. Those in `block_candidates`, by position, may be parsed by blocks."""
    numeric_groups = NumericGroups(block_candidates, packed_table.blocks)
    nominal_notices = parse_nominal_columns(block_candidates, packed_table, count_jobs(options.jobs))
    groups = numeric_groups.positions_by_parser
    block_positions = set(nominal_notices).union(*groups.values())
    parsers = {
        position: _infer_column_kind(column, notices)
        for position, column in enumerate(columns)
        if position not in block_positions
    }
    resolver = FormatResolver(options, notices, is_training=True)
    plain_groups = resolver.select_plain_groups(groups, list(filter(None, parsers.values())))
    for group, positions in groups.items():
        if group not in plain_groups:
            parsers |= {position: _infer_column_kind(columns[position], notices) for position in positions}
    resolver.record_conventions([*plain_groups, *filter(None, map(parsers.get, sorted(parsers)))])

    for group in plain_groups:
        numeric_groups.parse(group, resolver)
    for position in sorted([*parsers, *nominal_notices]):
        column = columns[position]
        if position in nominal_notices:
            notices.add_all(nominal_notices[position], column.name)
            continue
        try:
            _parse_column_values(column, parsers[position], resolver, notices)
        except InputError:
            if column.role not in ("meta", "ignored") or column is time_column:
                raise
            column.kind = "text"


def _needs_text(column: FileColumn) -> bool:
    """Test whether `column` is a metadata or ignored column, or is named like an identifier."""
    if column.role in ("meta", "ignored"):
        return True
    return is_identifier_name(column.header.name, is_unnamed=column.header.is_unnamed)


def _exclude_annotation_column(column: FileColumn, raw_column: RawColumn, notices: ColumnNotices) -> None:
    """Mark an unnamed column as metadata if at most `_MAX_ANNOTATION_FRACTION` of its rows have values."""
    is_missing_text = raw_column.missing_markers.match_exact(raw_column.unique_texts)
    is_present = raw_column.expand_to_rows(~is_missing_text).to_array()
    if 0 < np.count_nonzero(is_present) <= _MAX_ANNOTATION_FRACTION * len(is_present):
        column.role = "meta"
        line_numbers = np.concatenate(raw_column.line_numbers)[is_present] % FILE_LINE_STRIDE
        notice = Diagnostic(
            "mostly_empty_unnamed_column",
            "Treated the unnamed {columns} as metadata, because few rows have a value. Add a column name to "
            "make it a feature.",
        )
        detail = Diagnostic(
            "line_numbers",
            "lines {line_numbers:join} and {unlisted_count:,} more"
            if len(line_numbers) > _MAX_LISTED_LINES
            else "{line_numbers:plural:line/lines} {line_numbers:join}",
            line_numbers=line_numbers[:_MAX_LISTED_LINES].tolist(),
            unlisted_count=max(0, len(line_numbers) - _MAX_LISTED_LINES),
        )
        notices.add(notice, column.name, detail)


def _infer_column_kind(column: FileColumn, notices: ColumnNotices) -> ColumnParser | None:
    """Set the kind of an undeclared `column`, and make it a metadata column if it is an identifier.

    Return the parser of a numeric or time column, whether declared or not, and None for other kinds.
    """
    raw_column = column.raw_column
    assert raw_column is not None
    if column.header.is_unnamed and column.role == "feature" and not column.declared_kind:
        _exclude_annotation_column(column, raw_column, notices)
    if column.declared_kind in ("numeric", "time"):
        return create_declared_parser(raw_column, is_time=column.declared_kind == "time")
    if column.declared_kind:
        return None
    should_report = column.role not in ("meta", "ignored")
    parser = infer_parser(raw_column, notices if should_report else ColumnNotices())
    is_zero_padded = column.role == "feature" and has_zero_padded_codes(raw_column)
    if is_zero_padded:
        parser = None
        raw_column = raw_column.materialize_text()
        column.raw_column = raw_column
    if parser is None:
        column.kind = "nominal"
    else:
        column.kind = "time" if parser.is_time else "numeric"

    if column.role == "feature" and is_identifier_column(raw_column, parser, notices):
        column.role = "meta"
        if parser is None:
            column.kind = "text"
    elif is_zero_padded:
        notice = Diagnostic(
            "zero_padded_codes",
            "Read the numbers in {columns} as nominal codes, because some have a leading zero. Use `numeric` "
            "to compare them as numbers.",
        )
        cell = raw_column.find_first_match(match_regex(raw_column.unique_texts, r"^0\d{3}"))
        notices.add(notice, column.name, Diagnostic("example_value", "{value:quoted}", value=cell.text))
    return parser


def _parse_column_values(
    column: FileColumn, parser: ColumnParser | None, resolver: FormatResolver, notices: ColumnNotices
) -> None:
    """Set `column.values` and `column.column_format`. A text column is left unparsed."""
    assert column.raw_column is not None
    if parser is not None:
        column.values = resolver.parse_column(parser)
        is_empty = all(np.isnan(lookup_table).all() for lookup_table, _ in column.values.chunks)
        column_format = resolver.infer_column_format(parser)
        column.column_format = column_format._replace(empty=is_empty and not column.declared_kind)
    elif column.kind == "ordinal":
        column.values = parse_ordinal(column.raw_column, column.header.levels)
        column.column_format = ColumnFormat(order=column.header.levels)
    elif column.kind == "nominal":
        if column.role not in ("feature", "class"):
            # This collector is never reported, which discards the notices.
            notices = ColumnNotices()
        column.values = parse_levels(column.raw_column, column.header.levels, notices)
        column.column_format = create_nominal_format(
            column.header, column.levels, column.raw_column.missing_markers
        )
        report_suspicious_levels(column.header, column.levels, notices)


def report_file_outliers(file_columns: FileColumns, *, is_scaling_robust: bool = False) -> None:
    """Report the outliers in the numeric features and the regression target of a file."""
    values_by_name = {
        column.name: column.values
        for column in file_columns.columns
        if column.role in ("feature", "class") and column.kind == "numeric" and column.values
    }
    if not values_by_name:
        return
    stack = ColumnStack(list(values_by_name.values()))

    def get_values(column_indices: Vector[np.intp], row_count: int) -> Matrix[np.float64]:
        return stack.get_first_values(column_indices, min(row_count, file_columns.row_count))

    report_outliers(
        list(values_by_name),
        stack.compute_extremes(),
        get_values,
        file_columns.row_count,
        missing_option_value=file_columns.missing_markers.format_option_value(),
        file=file_columns.file,
        is_scaling_robust=is_scaling_robust,
    )
