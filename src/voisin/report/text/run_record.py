"""The warnings that precede the text of a result, and the settings and notices that follow it."""

import sys
from collections.abc import Mapping, Sequence

from voisin.report.layout import sanitize_text
from voisin.report.settings import format_settings_line

_MAX_MESSAGE_LENGTH = 1000


def format_with_run_record(
    text: str,
    leakage_warnings: Sequence[str],
    settings_by_title: Mapping[str, Mapping[str, object]],
    notices: Sequence[str],
) -> str:
    """Return `text` preceded by `leakage_warnings`, and followed by the settings and `notices`.

    The notices are omitted if stdout and stderr are both terminals, where they have just been printed.
    """
    blocks = [[f"Caution: {sanitize_text(warning, _MAX_MESSAGE_LENGTH)}"] for warning in leakage_warnings]
    settings_lines = [
        f"{title}: {sanitize_text(format_settings_line(settings), _MAX_MESSAGE_LENGTH)}"
        for title, settings in settings_by_title.items()
    ]
    blocks += [[text], settings_lines]
    if notices and not (sys.stdout.isatty() and sys.stderr.isatty()):
        blocks.append([f"Notice: {sanitize_text(notice, _MAX_MESSAGE_LENGTH)}" for notice in notices])
    return "\n\n".join("\n".join(block) for block in blocks)
