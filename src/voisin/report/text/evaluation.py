"""The text output of `voisin evaluate`."""

from heapq import nlargest
from typing import TYPE_CHECKING

from voisin.base.formatting import MISSING_PLACEHOLDER, format_count, format_number, format_percent
from voisin.base.json_values import JsonObject
from voisin.model_selection.confusion import MIN_RELIABLE_TEST_ROWS
from voisin.report.layout import align_columns, sanitize_text
from voisin.report.metrics import build_metric_notes, select_metric_formats
from voisin.report.settings import format_model_settings
from voisin.report.text.run_record import format_with_run_record

if TYPE_CHECKING:
    from voisin.workflows.evaluation.result import Evaluation

_MAX_MATRIX_WIDTH = 120
_MAX_LISTED_CONFUSIONS = 20


def format_evaluation(evaluation: "Evaluation") -> str:
    """Format the metrics, notes and settings, and for classification the per-class results."""
    results = evaluation.json_values
    description = sanitize_text(evaluation.description, 200)
    title = f"{results['algorithm']} predicting {sanitize_text(results['target'])}: {description}"
    notes = [
        *build_metric_notes(results),
        evaluation.threshold_message,
        evaluation.chance_overlap_message,
        *results.get("advice", ()),
    ]
    blocks = [
        [title],
        _format_metric_table(results),
        [
            _describe_baseline(results["baseline"]),
            *_build_sample_size_notes(results),
            *(sanitize_text(note, 1000) for note in notes if note),
        ],
    ]
    if "classes" in results:
        blocks.append(_format_class_table(results))
        blocks.append(_format_confusion_matrix(results["labels"], results["confusion"]))
    text = "\n\n".join("\n".join(block) for block in blocks)
    settings = {"Settings": results["settings"], "Model": format_model_settings(results["models"])}
    return format_with_run_record(text, results["cautions"], settings, results["notices"])


def _format_metric_table(results: JsonObject) -> list[str]:
    """Format each metric's held-out score, baseline score and, if there are folds, spread over the folds."""
    baseline = results["baseline"]
    spreads = results.get("spread", {})
    header = ["", "held out", "baseline"]
    if spreads:
        header.append("over the folds")
    rows = [header]
    for key, (name, format_score) in select_metric_formats(results).items():
        row = [name, format_score(results[key]), format_score(baseline[key]) if key in baseline else ""]
        if key in spreads:
            minimum, maximum, std = (format_score(spreads[key][field]) for field in ("min", "max", "std"))
            is_undefined = minimum == MISSING_PLACEHOLDER
            row.append(MISSING_PLACEHOLDER if is_undefined else f"{minimum} to {maximum}, std {std}")
        elif spreads:
            row.append("")
        rows.append(row)
    return align_columns(rows, left_aligned=(0, 3))


def _describe_baseline(baseline: JsonObject) -> str:
    if "label" in baseline:
        label = sanitize_text(baseline["label"])
        return f"The baseline always predicts {label}, the majority class in training."
    return f"The baseline always predicts {format_number(baseline['value'])}, the mean in training."


def _build_sample_size_notes(results: JsonObject) -> list[str]:
    """Return notes on the number of scored rows, if the model can abstain or that number is small."""
    if "classes" in results:
        scored_count = sum(class_metrics["answered"] for class_metrics in results["classes"])
    else:
        scored_count = results["rows"]
    count_text = format_count(scored_count, "row")
    notes = []
    if "coverage" in results:
        notes.append(f"Metrics of predicted classes cover only the {count_text} with a prediction.")
    if 0 < scored_count < MIN_RELIABLE_TEST_ROWS:
        notes.append(f"The scores are based on only {count_text}, so new rows may score quite differently.")
    return notes


def _format_class_table(results: JsonObject) -> list[str]:
    """Format the row counts, precision, recall, F1 and AUC of each class."""
    count_headings = {"rows": "rows"}
    if "coverage" in results:
        count_headings["answered"] = "scored"
    rows = [["class", *count_headings.values(), "precision", "recall", "F1", "AUC"]]
    for class_metrics in results["classes"]:
        counts = [f"{class_metrics[key]:,}" for key in count_headings]
        scores = [
            format_percent(class_metrics["precision"]),
            format_percent(class_metrics["recall"]),
            format_number(class_metrics["f1"], decimals=3),
            format_number(class_metrics["auc"], decimals=3),
        ]
        rows.append([sanitize_text(class_metrics["label"]), *counts, *scores])
    return align_columns(rows)


def _format_confusion_matrix(labels: list[str], matrix: list[list[int]]) -> list[str]:
    """Format `matrix` under class names, or else class numbers. If both are too wide, list the top errors."""
    names = [sanitize_text(label) for label in labels]
    if len(labels) < _MAX_MATRIX_WIDTH // 3:
        numbers = [str(number) for number in range(1, len(labels) + 1)]
        numbered_names = [f"{number:>2} {name}" for number, name in zip(numbers, names, strict=True)]
        for column_headings, row_headings in ((names, names), (numbers, numbered_names)):
            rows = [[name, *map(str, counts)] for name, counts in zip(row_headings, matrix, strict=True)]
            lines = align_columns([["true \\ predicted", *column_headings], *rows])
            if len(lines[0]) <= _MAX_MATRIX_WIDTH:
                return lines
    return _format_top_confusions(names, matrix)


def _format_top_confusions(names: list[str], matrix: list[list[int]]) -> list[str]:
    """Format the largest off-diagonal counts of the confusion matrix."""
    confusions = (
        (count, true_code, predicted_code)
        for true_code, counts in enumerate(matrix)
        for predicted_code, count in enumerate(counts)
        if count and true_code != predicted_code
    )
    top_confusions = nlargest(_MAX_LISTED_CONFUSIONS, confusions, key=lambda confusion: confusion[0])
    if not top_confusions:
        return ["No row was misclassified."]
    rows = [["true", "predicted", "rows"]]
    for count, true_code, predicted_code in top_confusions:
        rows.append([names[true_code], names[predicted_code], f"{count:,}"])
    title = "Most frequent errors (--json has the full confusion matrix):"
    return [title, *align_columns(rows, left_aligned=(0, 1))]
