"""The HTML page of `voisin evaluate --report`."""

import os
from collections.abc import Iterable

import numpy as np

from voisin.base.json_values import JsonObject
from voisin.io.paths import get_basename
from voisin.jit.arrays import Vector
from voisin.model_selection.confusion import MIN_RELIABLE_TEST_ROWS, ConfusionMatrix
from voisin.report.html import write_page
from voisin.report.metrics import build_metric_notes, select_metric_formats
from voisin.report.model_plots import (
    MAX_PLOTTED_CLASSES,
    rank_column_weights,
    render_k_curve_svg,
    render_shape_function_svgs,
)
from voisin.report.score_plots import (
    MAX_PLOTTED_ROWS,
    render_calibration_svg,
    render_regression_svg,
    render_roc_svg,
    render_threshold_svg,
)
from voisin.report.settings import format_model_settings
from voisin.workflows.evaluation.model_details import ModelDetails
from voisin.workflows.evaluation.result import Evaluation

_MAX_ROC_CURVES = 12
_AXIS_LABELS = {"accuracy": "Accuracy (%)", "balanced_accuracy": "Balanced accuracy (%)", "rmse": "RMSE"}


def write_evaluation_report(
    path: str | os.PathLike[str], evaluation: Evaluation, details: ModelDetails
) -> None:
    """Write the HTML report of `evaluation` to `path`."""
    results = evaluation.json_values
    source = evaluation.held_out.training_table.source
    model_context = _build_model_context(evaluation, details)
    if evaluation.labels:
        task_context = _build_classification_context(evaluation)
    else:
        task_context = {"confusion": None, "regression_plot": render_regression_svg(evaluation)}
    write_page(
        path,
        "evaluation.html",
        results=results,
        evaluation=evaluation,
        source_name=get_basename(source) if source else None,
        metric_formats=select_metric_formats(results),
        metric_notes=build_metric_notes(results),
        model_settings=format_model_settings(results["models"]),
        model=model_context,
        min_reliable_row_count=MIN_RELIABLE_TEST_ROWS,
        plotted_row_count=min(MAX_PLOTTED_ROWS, results["rows"]),
        **task_context,
    )


def _build_classification_context(evaluation: Evaluation) -> dict[str, object]:
    """Build the template variables for the confusion matrix and the plots of a classifier."""
    class_metrics = evaluation.json_values["classes"]
    codes_with_auc = [code for code, metrics in enumerate(class_metrics) if metrics["auc"] is not None]
    roc_class_codes = _select_largest_classes(class_metrics, codes_with_auc, _MAX_ROC_CURVES)
    has_positive_rows = class_metrics[evaluation.positive_code]["rows"] > 0
    return {
        "confusion": ConfusionMatrix.from_predictions(evaluation.held_out.test_table, evaluation.predictions),
        "roc_class_codes": roc_class_codes,
        "roc_plot": render_roc_svg(evaluation, roc_class_codes),
        "threshold_plot": render_threshold_svg(evaluation) if has_positive_rows else None,
        "calibration_plot": render_calibration_svg(evaluation),
    }


def _build_model_context(evaluation: Evaluation, details: ModelDetails) -> dict[str, object]:
    """Build the template variables that describe the model fitted to all training rows."""
    model, scores_by_k = details
    class_count = len(model.labels)
    if class_count > 2:
        class_metrics = evaluation.json_values["classes"]
        output_indices = _select_largest_classes(class_metrics, range(class_count), MAX_PLOTTED_CLASSES)
    else:
        output_indices = [0]
    terms = model.describe_parameters().get("terms", [])
    return {
        "labels": model.labels,
        "weights": rank_column_weights(model),
        "k_plot": None if scores_by_k is None else _render_k_curve(evaluation, scores_by_k),
        "shape_function_plots": render_shape_function_svgs(terms, output_indices),
        "output_indices": output_indices,
        "interactions": [" × ".join(term["columns"]) for term in terms if len(term["columns"]) > 1],
    }


def _render_k_curve(evaluation: Evaluation, scores: Vector[np.float64]) -> str | None:
    """Render the score for each k, with a mark at the k of each fold's model."""
    selected_ks = {summary["settings"]["k"] for summary in evaluation.held_out.model_summaries}
    plotted_scores = 100 * scores if evaluation.labels else scores
    return render_k_curve_svg(plotted_scores, selected_ks, _AXIS_LABELS[evaluation.primary_metric])


def _select_largest_classes(
    class_metrics: list[JsonObject], candidate_codes: Iterable[int], max_count: int
) -> list[int]:
    """Return the `max_count` classes of `candidate_codes` with the most rows, in ascending order of code."""
    codes_by_size = sorted(candidate_codes, key=lambda code: -class_metrics[code]["rows"])
    return sorted(codes_by_size[:max_count])
