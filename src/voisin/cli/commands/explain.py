"""`voisin explain`: explain the prediction for one row."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from voisin.base.errors import InputError
from voisin.base.threads import count_jobs
from voisin.cli.options.common import ModelFile, Sample, create_option
from voisin.cli.options.decision import DecisionOptions
from voisin.cli.options.tables import FormatOptions, build_read_options

if TYPE_CHECKING:
    from voisin.tables.options import ReadOptions
    from voisin.tables.schema import Schema
    from voisin.tables.table import Table

RowNumber = Annotated[
    int, create_option("--row", "N", "Row number in the sample, from 1, excluding the header.", min_value=1)
]
Report = Annotated[Path | None, create_option("--report", "FILE", "Also write an HTML report.")]
IntervalLevel = Annotated[
    float | None,
    create_option(
        "--interval",
        "LEVEL",
        "Coverage of the prediction interval or set.",
        "0.9 with --report",
        panel="Predictions",
    ),
]


def explain(
    model: ModelFile,
    sample: Sample,
    row: RowNumber,
    decision_options: DecisionOptions,
    format_options: FormatOptions,
    interval: IntervalLevel = None,
    report: Report = None,
) -> None:
    """Explain one row's prediction: its neighbours or prototypes, and the feature contributions.

    Example: voisin explain --model penguins.voisin --sample new-penguins.tsv --row 1
    """
    from voisin.persistence.destinations import check_destinations
    from voisin.persistence.model_file import load_model
    from voisin.report.row_report import build_row_report
    from voisin.report.text.explanation import format_row_report
    from voisin.workflows.row_explanation import explain_row

    check_destinations(report_path=report, input_paths=[str(model), *sample])
    predictor = load_model(model)
    predictor.decision = decision_options.to_decision(predictor.decision)
    table = _read_row(sample, build_read_options(format_options), predictor.model.encoder.schema, row)
    explanation = explain_row(
        predictor, table, row, interval, count_jobs(None), uses_default_level=report is not None
    )
    row_report = build_row_report(explanation)
    if report is not None:
        from voisin.report.row_report_page import write_row_report_page

        write_row_report_page(report, row_report, predictor.local_model)
    print("\n".join(format_row_report(row_report)))


def _read_row(
    sample_paths: list[str], read_options: "ReadOptions", schema: "Schema", row_number: int
) -> "Table":
    """Read the sample up to the 1-based `row_number`, and return that row as a table."""
    from voisin.io.reading.sample import open_sample

    skipped_row_count = 0
    with open_sample(sample_paths, read_options) as sample:
        for table, _ in sample.iter_batches(schema):
            row_index = row_number - 1 - skipped_row_count
            if row_index < len(table):
                return table.take(slice(row_index, row_index + 1))
            skipped_row_count += len(table)
        raise InputError(
            "row_out_of_range",
            "--row is {row_number:,}, but the file has only {row_count:count:row}.",
            row_number=row_number,
            row_count=skipped_row_count,
            file=sample.file,
        )
