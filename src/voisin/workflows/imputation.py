"""The `impute` workflow: fill the missing values of a file, and preserve the rest of its content."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from voisin.base.diagnostics import Diagnostic
from voisin.base.notices import notify
from voisin.base.threads import count_jobs
from voisin.io.dialect import infer_decimal_mark
from voisin.io.reading.sample import Sample, SampleBatch, locate_columns
from voisin.io.reading.training import TrainingFile
from voisin.io.writers import declarations
from voisin.io.writers.opening import TableWriter
from voisin.knn.imputation import Imputer
from voisin.knn.settings import KNNSettings
from voisin.tables.arrow import combine_chunks
from voisin.tables.filling.grid import infer_file_grids
from voisin.tables.filling.styles import select_file_examples
from voisin.tables.options import ReadOptions

# Batches are large because, for a large training table, each one rebuilds the per-column indexes.
_VALUES_PER_BATCH = 1 << 23


def impute_file(
    settings: KNNSettings,
    training: TrainingFile,
    sample: Sample | None,
    options: ReadOptions,
    writer: TableWriter,
    accepts_orange_header: bool,
) -> None:
    """Impute the missing features of `sample`, or of `training` if it is None, and write the rows."""
    schema = training.table.schema
    jobs = count_jobs(options.jobs)
    imputer = Imputer.fit(settings, training.table, infer_file_grids(training.table), jobs)
    _report_unfilled_columns(imputer, training, options)

    training_column_indices = {column.name: index for index, column in enumerate(schema.columns)}
    batches: Iterator[SampleBatch]
    if sample is None:
        batches = iter([SampleBatch(training.table, training.raw_rows)])
        raw_table = training.raw_table
        column_indices = training_column_indices
    else:
        batches = sample.iter_batches(schema, _VALUES_PER_BATCH)
        # Reading the first batch validates the sample's columns, and adds those that LIBSVM rows omit.
        batches = chain([next(batches)], batches)
        raw_table = sample.raw_table
        column_indices = locate_columns(sample, schema)

    fields = declarations.resolve_fields(raw_table, schema, column_indices)
    has_orange_header = raw_table.has_declarations and accepts_orange_header
    if has_orange_header:
        writer.write(declarations.create_orange_header(fields))
    else:
        declarations.report_lost_declarations(raw_table, fields, training.table)

    training_decimal_mark = infer_decimal_mark(training.raw_rows, schema, options)
    fill_counts = Counter[str]()
    for table, raw_rows in batches:
        decimal_mark = infer_decimal_mark(raw_rows, schema, options)
        for fill in imputer.iter_fills(table, jobs):
            name = fill.column.name
            training_column = combine_chunks(training.raw_rows.column(training_column_indices[name]))
            fill = replace(fill, decimal_mark=decimal_mark, training_type=training_column.type)
            # A sample whose decimal mark differs from the training file's keeps its number format.
            if decimal_mark == training_decimal_mark or fill.column.kind != "numeric":
                examples = select_file_examples(training_column, training.table, fill.column)
                fill = replace(fill, training_examples=examples)
            column_index = column_indices[name]
            values = fill.fill_column(combine_chunks(raw_rows.column(column_index)))
            field = raw_rows.field(column_index).with_type(values.type)
            raw_rows = raw_rows.set_column(column_index, field, values)
            fill_counts[name] += len(fill.row_indices)
        writer.write(
            declarations.remove_format_syntax(raw_rows, raw_table, has_orange_header=has_orange_header)
        )
    notify(
        "values_imputed",
        "Imputed {value_count:count:missing value} in {column_count:count:column}.",
        value_count=fill_counts.total(),
        column_count=len(fill_counts),
    )


def _report_unfilled_columns(imputer: Imputer, training: TrainingFile, options: ReadOptions) -> None:
    """Issue notices for the columns that are not imputed: features without values, and the target."""
    if imputer.empty_columns:
        notify(
            "empty_columns_not_imputed",
            "No training row has a value in {column_names:list}, so those missing values are not imputed.",
            column_names=[column.name for column in imputer.empty_columns],
        )
    target = training.table.schema.target
    if target is None or training.table.labeled_mask.all():
        return
    is_declared = any(field.role == "class" for field in training.raw_table.fields)
    hint = None
    if options.target is None and not is_declared:
        hint = Diagnostic("suggest_no_target", " If the table has no target, set `no_target=True`.")
    notify(
        "target_not_imputed",
        "The missing values of {column_name:quoted} are not imputed, because it is the target.{hint}",
        column_name=target.name,
        hint=hint,
    )
