"""The plots of an evaluation's held-out predictions."""

import numpy as np

from voisin.jit.arrays import IndexVector, Vector
from voisin.model_selection.metrics import count_by_threshold
from voisin.prediction.output import PROBABILITY_DECIMALS
from voisin.report.palette import ACCENT_COLOR, MUTED_COLOR, TEXT_COLOR, get_class_style
from voisin.report.plotting import create_figure, to_svg
from voisin.workflows.evaluation.result import Evaluation

MAX_PLOTTED_ROWS = 2000
_THRESHOLD_STEP_COUNT = 400
_CALIBRATION_BIN_COUNT = 10


def compute_roc_curve(
    positive_mask: Vector[np.bool_], probabilities: Vector[np.float64] | IndexVector
) -> tuple[Vector[np.float64], Vector[np.float64]]:
    """Compute the false and true positive rates at each threshold, in descending order, from (0, 0)."""
    _, true_positives, false_positives = count_by_threshold(positive_mask, probabilities)
    false_positive_rates = np.append(0, false_positives) / false_positives[-1]
    true_positive_rates = np.append(0, true_positives) / true_positives[-1]
    return false_positive_rates, true_positive_rates


def render_threshold_svg(evaluation: Evaluation) -> str:
    """Render precision and recall against the threshold. The positive class must have test rows."""
    positive_code = evaluation.positive_code
    thresholds, true_positives, false_positives = count_by_threshold(
        evaluation.true_targets == positive_code, evaluation.held_out.probabilities_ppm[positive_code]
    )
    plotted_thresholds = np.linspace(0, 10**PROBABILITY_DECIMALS, _THRESHOLD_STEP_COUNT + 1)
    plotted_thresholds = plotted_thresholds[plotted_thresholds <= thresholds[0]]
    indices = np.searchsorted(-thresholds, -plotted_thresholds, "right") - 1
    threshold_percents = 100 * plotted_thresholds / 10**PROBABILITY_DECIMALS
    precisions = 100 * true_positives[indices] / (true_positives[indices] + false_positives[indices])
    recalls = 100 * true_positives[indices] / true_positives[-1]
    recall_color = get_class_style(4).color
    with create_figure(4.3, 3.3, top_margin=0.3) as (figure, [axes]):
        axes.plot(threshold_percents, precisions, color=ACCENT_COLOR, linewidth=1.4, label="Precision")
        axes.plot(threshold_percents, recalls, "--", color=recall_color, linewidth=1.4, label="Recall")
        model_thresholds = evaluation.thresholds
        if model_thresholds:
            median_percent = 100 * float(np.median(model_thresholds))
            axes.axvline(median_percent, color=TEXT_COLOR, linewidth=1, linestyle=":", label="Threshold")
        axes.set(xlabel="Threshold (%)", ylabel="%", xlim=(0, 100), ylim=(0, 102))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
        return to_svg(figure)


def compute_calibration_curve(
    positive_mask: Vector[np.bool_], probabilities: Vector[np.float64]
) -> tuple[Vector[np.float64], Vector[np.float64], IndexVector]:
    """Compute the mean probability, the observed frequency and the row count of each non-empty bin.

    The bins divide [0, 1] into `_CALIBRATION_BIN_COUNT` equal intervals.
    """
    bin_indices = (probabilities * _CALIBRATION_BIN_COUNT).astype(np.intp)
    bin_indices = np.minimum(bin_indices, _CALIBRATION_BIN_COUNT - 1)
    row_counts = np.bincount(bin_indices)
    nonempty_mask = row_counts > 0
    row_counts = row_counts[nonempty_mask]
    mean_probabilities = np.bincount(bin_indices, probabilities)[nonempty_mask] / row_counts
    frequencies = np.bincount(bin_indices, positive_mask)[nonempty_mask] / row_counts
    return mean_probabilities, frequencies, row_counts


def render_calibration_svg(evaluation: Evaluation) -> str:
    """Render the calibration curve of the positive class, or else of each row's most probable class."""
    probabilities_ppm = evaluation.held_out.probabilities_ppm
    true_codes = evaluation.true_targets
    if evaluation.json_values["positive"]:
        class_codes = np.full(len(true_codes), evaluation.positive_code)
    else:
        class_codes = probabilities_ppm.argmax(axis=0)
    probabilities = probabilities_ppm[class_codes, np.arange(len(true_codes))] / 10**PROBABILITY_DECIMALS
    mean_probabilities, frequencies, row_counts = compute_calibration_curve(
        class_codes == true_codes, probabilities
    )
    marker_sizes = 6 + 90 * np.sqrt(row_counts / row_counts.max())
    with create_figure(4.3, 3.3, top_margin=0.3) as (figure, [axes]):
        axes.plot([0, 100], [0, 100], ":", color=MUTED_COLOR, linewidth=0.8)
        axes.plot(100 * mean_probabilities, 100 * frequencies, color=ACCENT_COLOR, linewidth=0.8)
        axes.scatter(
            100 * mean_probabilities, 100 * frequencies, marker_sizes, ACCENT_COLOR, zorder=3, linewidths=0
        )
        axes.set(xlabel="Predicted probability (%)", ylabel="Observed frequency (%)")
        return to_svg(figure)


def render_roc_svg(evaluation: Evaluation, class_codes: list[int]) -> str:
    """Render the one-vs-rest ROC curve of each of `class_codes`."""
    with create_figure(4.3, 3.6) as (figure, [axes]):
        axes.plot([0, 100], [0, 100], ":", color=MUTED_COLOR, linewidth=0.8)
        for class_code in class_codes:
            false_positive_rates, true_positive_rates = compute_roc_curve(
                evaluation.true_targets == class_code, evaluation.held_out.probabilities_ppm[class_code]
            )
            color = get_class_style(class_code).color
            axes.plot(100 * false_positive_rates, 100 * true_positive_rates, color=color, linewidth=1.4)
        axes.set(xlabel="False positive rate (%)", ylabel="True positive rate (%)")
        return to_svg(figure)


def render_regression_svg(evaluation: Evaluation) -> str:
    """Render predicted against true values, for a random sample of at most `MAX_PLOTTED_ROWS` rows."""
    row_indices = np.random.default_rng(0).permutation(len(evaluation.true_targets))[:MAX_PLOTTED_ROWS]
    true_values = evaluation.true_targets[row_indices]
    predictions = evaluation.predictions[row_indices]
    value_range = [true_values.min(), true_values.max()]
    with create_figure(5.2, 4.2, left_margin=0.75, top_margin=0.2) as (figure, [axes]):
        axes.plot(value_range, value_range, ":", color=MUTED_COLOR, linewidth=0.8)
        axes.plot(
            true_values, predictions, "o", color=ACCENT_COLOR, markersize=3, alpha=0.5, markeredgewidth=0
        )
        axes.set(xlabel="True value", ylabel="Predicted value")
        return to_svg(figure)
