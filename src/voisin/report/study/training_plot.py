"""The training plot of the thesis, as SVG and as a MATLAB script."""

import textwrap
from typing import NamedTuple

import numpy as np

from voisin.base.formatting import format_single_line
from voisin.jit.arrays import Vector
from voisin.report.plotting import create_figure, to_svg
from voisin.workflows.study.training_runs import TrainingRun

_STOP_POINT_LABEL = "Stop-learning point"


class _ErrorCurve(NamedTuple):
    """One line of the training plot, with an error percentage per epoch."""

    variable_name: str
    label: str
    line_format: str
    """A format string that MATLAB and Matplotlib interpret identically."""
    line_width: float
    errors: Vector[np.float64]


def compute_moving_average(errors: Vector[np.float64]) -> Vector[np.float64]:
    """Compute the centered moving average of `errors`, over a window of about a tenth of the epochs."""
    half_width = max(1, len(errors) // 20)
    epoch_indices = np.arange(len(errors))
    window_starts = np.maximum(epoch_indices - half_width, 0)
    window_stops = np.minimum(epoch_indices + half_width + 1, len(errors))
    cumulative_sums = np.append(0, np.cumsum(errors))
    window_sums = cumulative_sums[window_stops] - cumulative_sums[window_starts]
    averages: Vector[np.float64] = window_sums / (window_stops - window_starts)
    return averages


def _build_error_curves(run: TrainingRun) -> list[_ErrorCurve]:
    """Build the validation and training error curves of `run`, and their moving averages."""
    return [
        _ErrorCurve("e_tts", "E(TTS)", "b--", 0.8, run.validation_errors),
        _ErrorCurve("e_ts", "E(TS)", "g-", 0.8, run.training_errors),
        _ErrorCurve("e_tts_trend", "E(TTS) trend", "r-", 1.8, compute_moving_average(run.validation_errors)),
        _ErrorCurve("e_ts_trend", "E(TS) trend", "m-", 1.8, compute_moving_average(run.training_errors)),
    ]


def render_training_svg(run: TrainingRun, title: str | None = None) -> str:
    """Render the error curves of `run`: as a standalone figure with `title`, or else at half page width."""
    if title:
        figure_context = create_figure(6.4, 4.0, top_margin=0.7)
    else:
        figure_context = create_figure(4.3, 2.9, top_margin=0.45)
    with figure_context as (figure, [axes]):
        epochs = np.arange(1, len(run.training_errors) + 1)
        for curve in _build_error_curves(run):
            # Draw thin lines on top, so that a flat moving average does not hide its curve.
            axes.plot(
                epochs,
                curve.errors,
                curve.line_format,
                label=curve.label,
                linewidth=curve.line_width,
                zorder=4 - curve.line_width,
            )
        stop_point = (run.stop_epoch, run.errors.e_tts)
        axes.plot(*stop_point, "ro", ms=7, mec="white", clip_on=False, zorder=5, label=_STOP_POINT_LABEL)
        axes.set(xlabel="Epoch", ylabel="Error (%)")
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5 if title else 3)
        if title:
            figure.suptitle(format_single_line(title, 90))
        return to_svg(figure)


def generate_matlab_script(run: TrainingRun, title: str) -> str:
    """Generate a script that plots the error curves of `run`, for MATLAB 6.5 or later and GNU Octave."""
    curves = _build_error_curves(run)
    legend_labels = [*(curve.label for curve in curves), _STOP_POINT_LABEL]
    lines = [
        "% The training plot of an LVQ network, written by Voisin. Errors are in percent.",
        *(f"{curve.variable_name} = {_format_matlab_vector(curve.errors)};" for curve in curves),
        f"stop_epoch = {run.stop_epoch};",
        "epochs = 1:length(e_ts);",
        "",
        "figure;",
        "hold on;",
        *(
            f"plot(epochs, {curve.variable_name}, '{curve.line_format}', 'LineWidth', {curve.line_width});"
            for curve in curves
        ),
        "plot(stop_epoch, e_tts(stop_epoch), 'r.', 'MarkerSize', 24);",
        "hold off;",
        "grid on;",
        "xlabel('Epoch');",
        "ylabel('Error (%)');",
        f"title({_quote_matlab_string(format_single_line(title))}, 'Interpreter', 'none');",
        f"legend({', '.join(map(_quote_matlab_string, legend_labels))});",
    ]
    return "\n".join(lines) + "\n"


def _quote_matlab_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _format_matlab_vector(values: Vector[np.float64]) -> str:
    """Format `values` as a MATLAB row vector, wrapped with line continuations."""
    lines = textwrap.wrap(" ".join(f"{value:.6g}" for value in values), 90, break_on_hyphens=False)
    return "[" + " ...\n    ".join(lines) + "]"
