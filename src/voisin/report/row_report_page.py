"""The HTML page of `voisin explain --report`."""

import os

from voisin.prediction.protocols import Model
from voisin.report.html import write_page
from voisin.report.row_report import LEADING_COLUMN_COUNT, RowReport

_MAX_NEIGHBORS = 6
_MAX_FEATURES = 200


def write_row_report_page(path: str | os.PathLike[str], report: RowReport, model: Model) -> None:
    """Write `report`, which explains one prediction of `model`, as an HTML page to `path`."""
    target = model.encoder.schema.target
    effect_sizes = report.contributions.effect_sizes
    max_effect_size = max((abs(size) for size in effect_sizes if size), default=1)
    column_count = LEADING_COLUMN_COUNT + _MAX_NEIGHBORS
    write_page(
        path,
        "row_report.html",
        report=report,
        target_name=target.name if target else "the target",
        summary=model.summarize(),
        relative_effects=[None if size is None else float(size / max_effect_size) for size in effect_sizes],
        neighbor_rows=[row[:column_count] for row in report.neighbor_table],
        feature_rows=[row[:column_count] for row in report.feature_table[:_MAX_FEATURES]],
    )
