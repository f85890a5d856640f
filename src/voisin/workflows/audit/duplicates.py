"""Detection of duplicate rows, and of rows with identical features but different targets."""

import numpy as np

from voisin.jit.arrays import Vector
from voisin.leakage.unique_rows import UniqueRows
from voisin.workflows.audit.finding import Finding, FindingFormatter

_MAX_LISTED_TARGETS = 4


def find_duplicates(formatter: FindingFormatter, unique_rows: UniqueRows) -> list[Finding]:
    """Return one finding per group of duplicates, located at its first row. The largest group is first."""
    findings = []
    for row_indices in _split_into_groups(unique_rows.inverse_indices, unique_rows.counts > 1):
        duplicate_indices = row_indices[1:]
        evidence = f"Duplicated on {formatter.format_rows(duplicate_indices)}."
        findings.append(
            formatter.create_finding(
                row_indices[0], evidence, others=formatter.get_row_numbers(duplicate_indices)
            )
        )
    return findings


def find_label_conflicts(formatter: FindingFormatter, first_indices: Vector[np.int32]) -> list[Finding]:
    """Return one finding per group of rows with identical features and different targets.

    `first_indices` holds, for each row, the index of the first row with the same features.
    """
    target = formatter.table.target
    assert target is not None
    conflict_mask = np.bincount(first_indices, target != target[first_indices]) > 0
    findings = []
    for row_indices in _split_into_groups(first_indices, conflict_mask):
        target_values = np.unique(target[row_indices])
        clauses = []
        for value in target_values[:_MAX_LISTED_TARGETS]:
            matching_indices = row_indices[target[row_indices] == value]
            clauses.append(f"{formatter.format_target(value)} on {formatter.format_rows(matching_indices)}")
        if len(target_values) > _MAX_LISTED_TARGETS:
            clauses.append("and more")
        finding = formatter.create_finding(
            row_indices[0],
            f"Rows with identical features have the targets {'; '.join(clauses)}.",
            others=formatter.get_row_numbers(row_indices[1:]),
            labels=[formatter.decode_target(value) for value in target_values],
        )
        findings.append(finding)
    return findings


def _split_into_groups(
    group_indices: Vector[np.int32], group_mask: Vector[np.bool_]
) -> list[Vector[np.intp]]:
    """Return the row indices of each group that `group_mask` selects, in descending order of group size."""
    row_indices = np.flatnonzero(group_mask[group_indices])
    if not len(row_indices):
        return []
    row_indices = row_indices[np.argsort(group_indices[row_indices], kind="stable")]
    group_starts = np.flatnonzero(np.diff(group_indices[row_indices])) + 1
    return sorted(np.split(row_indices, group_starts), key=len, reverse=True)
