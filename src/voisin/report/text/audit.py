"""The text output of `voisin audit`."""

import textwrap

from voisin.base.json_values import JsonObject
from voisin.report.audit import build_sections, format_audit_summary
from voisin.report.layout import sanitize_text

_MAX_FINDINGS_PER_SECTION = 10
_MAX_FINDING_LENGTH = 1000


def format_audit(audit: JsonObject, width: int) -> str:
    """Format the summary and the first findings of each section, wrapped to `width` columns."""
    lines = textwrap.wrap(format_audit_summary(audit), max(width, 100))
    for section in build_sections(audit, _MAX_FINDINGS_PER_SECTION):
        lines += ["", section.title, *textwrap.wrap(section.advice, width)]
        for location, evidence in section.findings:
            text = sanitize_text(f"{location}: {evidence}" if location else evidence, _MAX_FINDING_LENGTH)
            lines += textwrap.wrap(text, width, initial_indent="  ", subsequent_indent="    ")
        if section.omitted_count:
            lines.append(f"  … and {section.omitted_count:,} more, which --output lists.")
    return "\n".join(lines)
