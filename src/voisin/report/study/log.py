"""The log of a study, in the format of the thesis."""

from typing import NamedTuple

from voisin.workflows.study.results import PatternResult, Study, SubsetResult
from voisin.workflows.study.training_runs import TrainingRun


class LogEntry(NamedTuple):
    """One or more lines of the log, with their highlighting in the HTML report."""

    text: str
    highlight: str = ""
    """The CSS class: "selected" for the best network of a pattern, "chosen" for that of the subset."""


def format_study_log(study: Study) -> str:
    """Format the log of every training run in `study`."""
    lines = []
    for subset in study.subsets:
        lines.append(format_subset_header(subset))
        for pattern in subset.patterns:
            lines += [log_entry.text for log_entry in build_log_entries(pattern, subset)]
    return "\n".join(lines) + "\n"


def format_subset_header(subset: SubsetResult) -> str:
    """Format the log line with the column numbers and the rank of `subset`."""
    column_numbers = " ".join(map(str, subset.ranked_subset.numbers))
    rank = _format_decimal(subset.ranked_subset.rank, 4)
    return f"-> Applying to TS/TTS feature subset [ {column_numbers} ] with rank {rank}%"


def build_log_entries(pattern: PatternResult, subset: SubsetResult) -> list[LogEntry]:
    """Build the log entries of `pattern`: a header, one entry per fold, and the selected network."""
    selected_run = pattern.selected_run
    highlight = "chosen" if pattern is subset.selected_pattern else "selected"
    prototype_counts = " ".join(map(str, pattern.prototype_counts))
    entries = [LogEntry(f"{selected_run.pattern_index + 1:02}' Neurons' pattern {prototype_counts}")]
    for fold_index, run in enumerate(pattern.training_runs):
        text = _format_training_run(run, len(pattern.training_runs))
        entries.append(LogEntry(text, highlight if fold_index == selected_run.fold_index else ""))
    entries.append(LogEntry(f"Network No.{selected_run.fold_index + 1} selected."))
    return entries


def _format_training_run(run: TrainingRun, fold_count: int) -> str:
    """Format the two log lines with the errors of `run`."""
    e_tts, e_ts, spread_i, spread_o, mean, stddev = map(_format_decimal, run.errors)
    other_folds = " ".join(str(index + 1) for index in range(fold_count) if index != run.fold_index)
    return (
        f"TS/TTS {run.fold_index + 1} -> E(TTS/TS)={e_tts}/{e_ts}% in {run.stop_epoch} cycles "
        f"Spread(I/O)={spread_i}/{spread_o}%\n"
        f"Mean={mean}% StdDev={stddev}% in cross verifying ( {other_folds} )"
    )


def _format_decimal(value: float, decimals: int = 2) -> str:
    """Format `value` with at most `decimals` decimals and no trailing zeros, as the thesis does."""
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")
