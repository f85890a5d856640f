"""The result objects of the workflows, shared by the commands and the Python API."""

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from voisin.base.diagnostics import Diagnostic
from voisin.base.json_values import JsonObject
from voisin.base.notices import emit_notice
from voisin.report.audit import build_findings_table, write_audit_page
from voisin.report.comparison import format_comparison_lines
from voisin.report.text import evaluation as evaluation_text
from voisin.report.text import ranking as ranking_text
from voisin.report.text.audit import format_audit
from voisin.report.text.run_record import format_with_run_record

if TYPE_CHECKING:
    import pyarrow as pa

    from voisin.workflows.evaluation.result import Evaluation

_TEXT_WIDTH = 110


class WorkflowOutput(Protocol):
    """The interface of the return value of every workflow."""

    @property
    def json_values(self) -> JsonObject: ...

    @property
    def leakage_warnings(self) -> Sequence[Diagnostic]: ...


class Result(dict[str, Any]):
    """The JSON values of a workflow, by key or as attributes."""

    def __init__(self, output: WorkflowOutput) -> None:
        super().__init__(output.json_values)
        self._warnings = list(output.leakage_warnings)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(f"{type(self).__name__} has no attribute or key {name!r}.")
        return self[name]

    def emit_warnings(self) -> None:
        """Issue the leakage warnings as notices, for a user who may not read the result's text."""
        for warning in self._warnings:
            emit_notice(warning)

    def to_json(self) -> str:
        """Return the result as the command prints it with its JSON option."""
        return json.dumps(self, allow_nan=False)

    def to_text(self) -> str:
        """Return the result as the command prints it by default."""
        raise NotImplementedError


class ScoreResult(Result):
    """The result of `evaluate`."""

    def __init__(self, evaluation: "Evaluation") -> None:
        super().__init__(evaluation)
        self._evaluation = evaluation

    def to_text(self) -> str:
        return evaluation_text.format_evaluation(self._evaluation)


class ComparisonResult(Result):
    """The result of `compare`. Its `repr` is the table that the command prints."""

    def __repr__(self) -> str:
        return "\n".join(format_comparison_lines(self))

    def to_text(self) -> str:
        return format_with_run_record(
            repr(self), self["cautions"], {"Settings": self["settings"]}, self["notices"]
        )


class RankingResult(Result):
    """The result of `rank`."""

    def to_text(self) -> str:
        return ranking_text.format_ranking(self)


class AuditResult(Result):
    """The result of `audit`."""

    def to_text(self, max_width: int = _TEXT_WIDTH) -> str:
        return format_audit(self, min(max_width, _TEXT_WIDTH))

    def to_table(self) -> "pa.Table":
        """Return one row per finding."""
        return build_findings_table(self)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the findings as an HTML page to `path`."""
        write_audit_page(path, self)
