"""The text output of `voisin study`."""

from pathlib import Path

from voisin.base.formatting import format_count, format_percent
from voisin.report.layout import align_columns, sanitize_text
from voisin.report.text.run_record import format_with_run_record
from voisin.workflows.study.results import Study

_BASELINE_NAMES = {
    "knn_same_columns": "5-NN, the same columns",
    "knn": "5-NN, all columns",
    "majority": "majority class",
}
_MAX_LISTED_COLUMNS = 8


def format_study(study: Study, output_directory: Path) -> str:
    """Format the selected network, the test errors, and the paths of the files in `output_directory`."""
    selection = study.best_selection
    if len(selection.columns) <= _MAX_LISTED_COLUMNS:
        column_text = ", ".join(map(sanitize_text, selection.columns))
    else:
        column_text = format_count(len(selection.columns), "column")
    prototype_text = format_count(len(selection.network.prototypes), "prototype")
    lines = [
        f"Chose {study.config.algorithm} with {prototype_text} over {column_text}.",
        "",
        *_format_error_table(study),
        "",
        *filter(None, [study.knn_comparison_message, study.chance_overlap_message]),
        f"Report:  {output_directory / 'report.html'}",
        f"Network: {output_directory / 'best.voisin'}",
    ]
    return format_with_run_record(
        "\n".join(lines),
        study.record.format_messages(study.leakage_warnings),
        {"Settings": study.settings},
        study.record.notices,
    )


def _format_error_table(study: Study) -> list[str]:
    """Format the test error and its confidence interval for each selected network and each baseline."""
    confusions = {"chosen network": study.best_selection.test_confusion}
    for rule, selection in study.selected_networks.items():
        if rule != study.config.select:
            confusions[f"by --select {rule}"] = selection.test_confusion
    for key, name in _BASELINE_NAMES.items():
        confusions[name] = study.baselines[key]
    rows = [[f"on {format_count(len(study.test_table), 'test row')}", "error", "95% interval"]]
    for name, confusion in confusions.items():
        lower_bound, upper_bound = (format_percent(bound / 100) for bound in confusion.interval)
        rows.append([name, format_percent(confusion.error / 100), f"{lower_bound} to {upper_bound}"])
    return align_columns(rows)
