"""The record of a run: the settings and notices that its text, JSON and HTML outputs include."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from voisin.base.diagnostics import PYTHON_STYLE, Diagnostic, MessageStyle
from voisin.base.json_values import JsonObject, to_json_value
from voisin.base.notices import collect_notices
from voisin.workflows.context import WorkflowInput


@dataclass(frozen=True)
class RunRecord:
    """The settings and notices of one run of a workflow."""

    settings: JsonObject = field(default_factory=dict)
    """The command options that can affect the result. A Python call records the equivalent options."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """The distinct notices of the run."""
    style: MessageStyle = PYTHON_STYLE

    @property
    def notices(self) -> list[str]:
        """The formatted `diagnostics`."""
        return self.format_messages(self.diagnostics)

    def format_messages(self, diagnostics: Iterable[Diagnostic]) -> list[str]:
        """Format `diagnostics` for a result. Users share results, so file names omit their directories."""
        return [diagnostic.format(self.style, omit_directories=True) for diagnostic in diagnostics]

    def to_dict(self, leakage_warnings: Iterable[Diagnostic], values: JsonObject) -> JsonObject:
        """Return a workflow's `values` with the keys common to all results. The warnings come first."""
        return {
            "cautions": self.format_messages(leakage_warnings),
            **values,
            "settings": self.settings,
            "notices": self.notices,
        }


@contextmanager
def record_run(
    data: WorkflowInput, options: Mapping[str, object], style: MessageStyle
) -> Iterator[RunRecord]:
    """Record a run on `data`, omitting `options` that are None. The record is complete after the block."""
    all_options = {**data.table.read_options, **options}
    settings = {name: value for name, value in all_options.items() if value is not None}
    record = RunRecord(to_json_value(settings), [], style)
    with collect_notices(propagate=True) as notices:
        yield record
    record.diagnostics.extend(dict.fromkeys([*data.notices, *notices]))
