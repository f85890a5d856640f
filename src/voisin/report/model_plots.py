"""Plots of a fitted model: its feature weights, its shape functions, and its score for each k."""

from datetime import datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from voisin.base.formatting import format_list, format_single_line
from voisin.base.json_values import JsonObject
from voisin.jit.arrays import Vector
from voisin.prediction.protocols import Model
from voisin.report.palette import ACCENT_COLOR, MUTED_COLOR, TEXT_COLOR, get_class_style
from voisin.report.plotting import create_figure, set_date_formatter, to_svg

MAX_PLOTTED_CLASSES = 4
_MAX_WEIGHTS = 20
_MAX_SHAPE_FUNCTIONS = 9
_PANELS_PER_FIGURE = 3
_MAX_LEVELS = 10


def rank_column_weights(model: Model) -> list[tuple[str, float]]:
    """Return the largest feature weights or relevances in descending order, or [] if all are equal."""
    model_weights = (
        model.describe_parameters().get("relevances")
        or model.summarize()["settings"].get("feature_weights")
        or {}
    )
    weights = {column.name: model_weights.get(column.name, 1.0) for column in model.encoder.schema.features}
    if len(set(weights.values())) <= 1:
        return []
    return sorted(weights.items(), key=lambda item: -item[1])[:_MAX_WEIGHTS]


def render_k_curve_svg(scores: Vector[np.float64], selected_ks: set[int], axis_label: str) -> str | None:
    """Render `scores` for k = 1, 2 and so on, and mark `selected_ks`. Return None for fewer than 2 scores."""
    if len(scores) < 2:
        return None
    marked_ks = sorted(k for k in selected_ks if k <= len(scores))
    with create_figure(4.3, 3.3, left_margin=0.72, top_margin=0.3) as (figure, [axes]):
        axes.plot(range(1, len(scores) + 1), scores, ".-", color=ACCENT_COLOR, linewidth=1, markersize=4)
        if marked_ks:
            handles = [axes.axvline(k, color=TEXT_COLOR, linewidth=1, linestyle=":") for k in marked_ks]
            legend_label = f"k = {format_list(marked_ks, formatter=str)}"
            axes.legend(handles[:1], [legend_label], loc="lower left", bbox_to_anchor=(0, 1))
        axes.set(xlabel="k", ylabel=axis_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return to_svg(figure)


def render_shape_function_svgs(terms: list[JsonObject], output_indices: list[int]) -> list[str]:
    """Render the strongest shape functions on a common scale, with `_PANELS_PER_FIGURE` in each figure.

    `terms` is the result of `describe_terms`. `output_indices` selects the outputs (classes) to plot.
    """
    main_effects = [term for term in terms if len(term["columns"]) == 1][:_MAX_SHAPE_FUNCTIONS]
    term_effects = [np.array(term["effects"])[:, output_indices].ravel() for term in main_effects]
    all_effects = np.concatenate([np.zeros(1), *term_effects])
    y_margin = 0.06 * (np.ptp(all_effects) or 1)
    y_limits = (all_effects.min() - y_margin, all_effects.max() + y_margin)
    svgs = []
    for start in range(0, len(main_effects), _PANELS_PER_FIGURE):
        figure_terms = main_effects[start : start + _PANELS_PER_FIGURE]
        has_levels = any(isinstance(term["values"][0][-2], str) for term in figure_terms)
        bottom_margin = 0.85 if has_levels else 0.45
        with create_figure(
            8.8, 1.6 + bottom_margin, _PANELS_PER_FIGURE, left_margin=0.62, bottom_margin=bottom_margin
        ) as (figure, panels):
            for axes, term in zip(panels, figure_terms, strict=False):
                _draw_shape_function(axes, term, output_indices)
                axes.set(xlabel=format_single_line(term["columns"][0], 36), ylim=y_limits)
            for axes in panels[len(figure_terms) :]:
                axes.remove()
            svgs.append(to_svg(figure))
    return svgs


def _draw_shape_function(axes: Axes, term: JsonObject, output_indices: list[int]) -> None:
    """Draw the effects of `term`, without its last slot, which is for missing values or other levels."""
    x_values = term["values"][0][:-1]
    effects = np.array(term["effects"])[:-1]
    axes.axhline(0, color=MUTED_COLOR, linewidth=0.6)
    has_levels = any(isinstance(value, str | None) for value in x_values)
    if has_levels:
        max_effects = np.abs(effects[:, output_indices]).max(axis=1)
        level_indices = np.sort(np.argsort(-max_effects, kind="stable")[:_MAX_LEVELS])
        tick_labels = [format_single_line(x_values[index] or "(missing)", 12) for index in level_indices]
        x_values = list(range(len(level_indices)))
        effects = effects[level_indices]
        axes.set_xticks(x_values, tick_labels, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_xlim(-0.5, len(level_indices) - 0.5)
    for output_index in output_indices:
        color, marker, _ = get_class_style(output_index)
        line_format = marker if has_levels else "-"
        axes.plot(x_values, effects[:, output_index], line_format, color=color, linewidth=1.4, markersize=4.5)
    if isinstance(x_values[0], datetime):
        set_date_formatter(axes.xaxis)
    elif not has_levels:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
