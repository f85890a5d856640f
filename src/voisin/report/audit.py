"""The findings of an audit, as sections, as a table and as an HTML page."""

import os
from typing import NamedTuple

import pyarrow as pa

from voisin.base.formatting import format_count
from voisin.base.json_values import JsonObject

_MAX_FINDINGS_PER_SECTION = 200


class _Category(NamedTuple):
    """The section title and the advice for one type of finding."""

    title: str
    advice: str


# In descending order of severity: a leak biases every score, but a wrong label only the predictions near it.
_CATEGORIES = {
    "leaks": _Category(
        "Columns that may leak", "A model that uses them scores higher than it will on new rows."
    ),
    "labels": _Category(
        "Suspect labels", "Check these rows at their source. Where classes overlap, some will be correct."
    ),
    "conflicts": _Category(
        "Identical rows with different labels",
        "A label is wrong, or a column that distinguishes the rows is missing.",
    ),
    "copies": _Category(
        "Duplicates", "Each duplicate has its own vote. Remove those that are not separate observations."
    ),
    "near_copies": _Category("Near-duplicates", "These may be one observation that was entered twice."),
    "outliers": _Category(
        "Outliers", "Look for a typing error, another unit, or a code for a missing value."
    ),
}


class Section(NamedTuple):
    """The findings of one category, for display."""

    title: str
    advice: str
    findings: list[tuple[str, str]]
    """The location and the evidence of each listed finding."""
    omitted_count: int


def format_audit_summary(audit: JsonObject) -> str:
    """Format the number of findings in `audit`, and name any checks that were skipped."""
    row_text = format_count(audit["rows"], "row")
    finding_count = sum(len(audit[key]) for key in _CATEGORIES)
    finding_text = format_count(finding_count, "finding")
    skipped_checks = ", ".join(_CATEGORIES[key].title.lower() for key in audit["skipped"])
    if skipped_checks:
        return (
            f"{finding_text} in {row_text}. The table's size or labels do not allow a check for "
            f"{skipped_checks}."
        )
    if finding_count:
        return f"{finding_text} in {row_text}, the most severe first."
    return f"No problem found in {row_text}: no leak, suspect label, conflict, duplicate or outlier."


def build_sections(audit: JsonObject, max_findings: int) -> list[Section]:
    """Build a section for each category that has findings, with the first `max_findings` of them."""
    sections = []
    for key, category in _CATEGORIES.items():
        findings = audit[key]
        if not findings:
            continue
        listed_findings = [
            (_format_location(finding), finding["evidence"]) for finding in findings[:max_findings]
        ]
        omitted_count = len(findings) - len(listed_findings)
        title = f"{category.title} ({len(findings):,})"
        sections.append(Section(title, category.advice, listed_findings, omitted_count))
    return sections


def build_findings_table(audit: JsonObject) -> pa.Table:
    """Build a table with one row per finding. It has a "file" column only if a finding names a file."""
    rows = [finding | {"problem": key} for key in _CATEGORIES for finding in audit[key]]
    fields = [("problem", pa.string())]
    if any("file" in row for row in rows):
        fields.append(("file", pa.string()))
    fields += [("line", pa.int64()), ("evidence", pa.string())]
    return pa.Table.from_pylist(rows, pa.schema(fields))


def write_audit_page(path: str | os.PathLike[str], audit: JsonObject) -> None:
    """Write `audit` as an HTML page to `path`."""
    from voisin.report.html import write_page

    write_page(
        path,
        "audit.html",
        summary=format_audit_summary(audit),
        sections=build_sections(audit, _MAX_FINDINGS_PER_SECTION),
        notices=audit["notices"],
    )


def _format_location(finding: JsonObject) -> str:
    """Format the line or row number and the file of `finding`, or return "" if it has no location."""
    if "line" not in finding:
        return ""
    location = f"Row {finding['row']}" if finding["line"] is None else f"Line {finding['line']}"
    return f"{location} of {finding['file']}" if "file" in finding else location
