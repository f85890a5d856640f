"""`voisin audit`: check a training table for data quality problems."""

import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from voisin.base.errors import InputError
from voisin.base.notices import collect_notices
from voisin.cli.options.common import (
    DuplicateMode,
    Group,
    GroupPrefix,
    Jobs,
    Json,
    Seed,
    Training,
    create_option,
)
from voisin.cli.options.tables import ColumnOptions, FormatOptions, build_read_options
from voisin.cli.runtime import open_runtime

Output = Annotated[
    Path | None, create_option("--output", "FILE", "All findings: .tsv, .csv, .jsonl, .parquet or .xlsx.")
]
Report = Annotated[Path | None, create_option("--report", "FILE", "Write an HTML report of the findings.")]


def audit(
    training: Training,
    column_options: ColumnOptions,
    format_options: FormatOptions,
    output: Output = None,
    report: Report = None,
    group: Group = None,
    group_prefix: GroupPrefix = None,
    copies: DuplicateMode = "auto",
    as_json: Json = False,
    seed: Seed = 0,
    jobs: Jobs = None,
) -> None:
    """List target leaks, suspect labels, label conflicts, duplicates and outliers, most severe first.

    Example: voisin audit --training penguins.tab --report audit.html
    """
    from voisin.io.reading.training import read_training_table
    from voisin.io.writers.opening import is_standard_output, open_table_writer
    from voisin.persistence.destinations import check_destinations
    from voisin.report.results import AuditResult
    from voisin.workflows.audit.workflow import audit_table
    from voisin.workflows.context import WorkflowInput

    read_options = build_read_options(
        format_options, column_options, group=group, group_prefix=group_prefix, jobs=jobs
    )
    is_output_stdout = output is not None and is_standard_output(output)
    if as_json and is_output_stdout:
        raise InputError(
            "conflicting_standard_output",
            "--json and --output - would both write to standard output. Pass a file to --output.",
        )
    check_destinations(output_path=output, report_path=report, input_paths=training)
    with open_table_writer(output) if output else nullcontext() as writer:
        with collect_notices(propagate=True) as notices:
            table = read_training_table(training, read_options)
        with open_runtime(None, jobs) as runtime:
            data = WorkflowInput(table, None, notices)
            result = AuditResult(audit_table(data, runtime, copies=copies, seed=seed))
        if writer:
            writer.write(result.to_table())
    if report:
        result.save_report(report)
    if not is_output_stdout:
        print(result.to_json() if as_json else result.to_text(shutil.get_terminal_size().columns))
