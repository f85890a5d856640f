"""The `audit` workflow: run all data quality checks on a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voisin.base.diagnostics import Diagnostic
from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.base.notices import notify
from voisin.base.validation import check_choice, check_integer
from voisin.encoding.hash_table import find_first_occurrences
from voisin.leakage.hashing import compute_value_codes, hash_rows
from voisin.leakage.modes import DUPLICATE_MODES
from voisin.leakage.table_checks import check_unique_rows
from voisin.leakage.target_leaks import Leak
from voisin.leakage.unique_rows import UniqueRows
from voisin.tables.sparse import is_sparse
from voisin.tables.table import Table
from voisin.workflows.audit import duplicates
from voisin.workflows.audit.distances import find_near_duplicates_and_outliers
from voisin.workflows.audit.finding import Finding, FindingFormatter
from voisin.workflows.audit.labels import find_suspect_labels
from voisin.workflows.context import Runtime, WorkflowInput
from voisin.workflows.run_record import RunRecord, record_run

# Identical rows that the leakage check does not group are still listed, up to this fraction of all rows.
_MAX_UNGROUPED_DUPLICATE_FRACTION = 0.02
# The label and distance checks need dense rows, so they skip a sparse table with more values than this.
_MAX_DENSE_VALUES = 1 << 25


@dataclass(frozen=True, eq=False)
class Audit:
    """The result of the `audit` workflow."""

    row_count: int
    duplicate_count: int
    leaks: Sequence[Leak]
    row_findings: dict[str, list[Finding]]
    """The findings of each check, by its JSON key."""
    skipped_checks: list[str]
    record: RunRecord
    leakage_warnings: Sequence[Diagnostic] = ()
    """Always empty: an audit reports leaks as findings."""

    @property
    def json_values(self) -> JsonObject:
        """The JSON values of `voisin audit --json`."""
        evidence = self.record.format_messages(leak.message for leak in self.leaks)
        values = {
            "rows": self.row_count,
            "repeats": self.duplicate_count,
            "leaks": [
                {"columns": leak.column_names, "evidence": text}
                for leak, text in zip(self.leaks, evidence, strict=True)
            ],
            **self.row_findings,
            "skipped": self.skipped_checks,
        }
        return self.record.to_dict(self.leakage_warnings, values)


def audit_table(data: WorkflowInput, runtime: Runtime, *, copies: str, seed: int) -> Audit:
    """Check a training table for leaks, suspect labels, conflicts, duplicates and outliers."""
    check_choice("copies", copies, DUPLICATE_MODES)
    check_integer("seed", seed, 0)
    with record_run(data, {"copies": copies, "seed": seed}, runtime.style) as record:
        return _run_checks(data.table, copies, seed, runtime.jobs, record)


def _run_checks(table: Table, duplicate_mode: str, seed: int, jobs: int, record: RunRecord) -> Audit:
    """Run the checks that the size of `table` allows on its usable rows."""
    if not table.schema.features:
        raise InputError(
            "no_features", "The table has no feature column to compute distances from.", file=table.source
        )
    source_indices = table.find_usable_rows()
    table = table.take(source_indices)
    is_large_sparse = is_sparse(table.numbers) and math.prod(table.numbers.shape) > _MAX_DENSE_VALUES
    if not is_large_sparse:
        table = table.to_dense()
    _, value_codes = compute_value_codes(table, jobs)
    unique_rows = UniqueRows.from_table(table, value_codes, jobs)
    table, leakage = check_unique_rows(table, unique_rows, duplicate_mode, jobs)
    formatter = FindingFormatter(table, source_indices)
    first_indices = find_first_occurrences(hash_rows(value_codes))

    distance_findings = None
    label_findings = None
    if is_large_sparse:
        notify(
            "sparse_audit_limited",
            "The sparse table has more than {max_value_count:,} values (rows × columns), so it is checked "
            "only for leaks, label conflicts and duplicates.",
            max_value_count=_MAX_DENSE_VALUES,
        )
    else:
        _, unique_indices = np.unique(unique_rows.inverse_indices, return_index=True)
        distinct_indices = np.intersect1d(first_indices, unique_indices)
        distance_findings = find_near_duplicates_and_outliers(formatter, distinct_indices, jobs)
        label_findings = find_suspect_labels(formatter, seed, jobs)
    skipped_checks = []
    if label_findings is None:
        skipped_checks.append("labels")
    if distance_findings is None:
        skipped_checks += ["near_copies", "outliers"]
    near_duplicates, outliers = distance_findings or ([], [])

    max_ungrouped_count = max(2, _MAX_UNGROUPED_DUPLICATE_FRACTION * len(table))
    should_list_duplicates = (
        leakage.grouped_duplicate_count > 0 or leakage.duplicate_count <= max_ungrouped_count
    )
    row_findings = {
        "labels": label_findings or [],
        "conflicts": duplicates.find_label_conflicts(formatter, first_indices),
        "copies": duplicates.find_duplicates(formatter, unique_rows) if should_list_duplicates else [],
        "near_copies": near_duplicates,
        "outliers": outliers,
    }
    return Audit(len(table), leakage.duplicate_count, leakage.leaks, row_findings, skipped_checks, record)
