"""Plots for the report of a study: the error of each pattern, and the prototypes over the training rows."""

from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from voisin.base.formatting import TIMESTAMP_RANGE, format_single_line
from voisin.lvq.model import LVQModel
from voisin.report.palette import TEXT_COLOR, get_class_style
from voisin.report.plotting import create_figure, set_date_formatter, to_svg
from voisin.tables.levels import remap_codes
from voisin.tables.schema import get_ordinal_levels
from voisin.tables.table import Table
from voisin.workflows.study.results import SubsetResult

MAX_PLOTTED_COLUMNS = 3
_MAX_LEVEL_TICKS = 12
_MAX_TICK_LABEL_LENGTH = 14
_MAX_PLOTTED_PROTOTYPES = 400


class _PlotColumn(NamedTuple):
    """The coordinates of the sampled rows and of the prototypes in one column: numbers, dates or codes."""

    name: str
    row_coordinates: NDArray[Any]
    prototype_coordinates: NDArray[Any]
    level_names: list[str] | None = None


def render_patterns_svg(subset: SubsetResult) -> str:
    """Render the validation error, E(TTS), and the training error, E(TS), of each pattern of `subset`."""
    pattern_numbers = np.arange(1, len(subset.patterns) + 1)
    runs_by_pattern = [pattern.training_runs for pattern in subset.patterns]
    validation_errors = np.array([[run.errors.e_tts for run in runs] for runs in runs_by_pattern])
    training_errors = np.array([[run.errors.e_ts for run in runs] for runs in runs_by_pattern])
    selected_number = subset.selected_pattern.selected_run.pattern_index + 1
    with create_figure(4.3, 2.9, top_margin=0.45) as (figure, [axes]):
        axes.fill_between(
            pattern_numbers,
            validation_errors.min(axis=1),
            validation_errors.max(axis=1),
            color="b",
            alpha=0.09,
            linewidth=0,
            label="E(TTS), range of the folds",
        )
        axes.plot(pattern_numbers, validation_errors.mean(axis=1), "b.--", linewidth=1, label="E(TTS), mean")
        axes.plot(pattern_numbers, training_errors.mean(axis=1), "g.-", linewidth=1, label="E(TS), mean")
        axes.axvline(selected_number, color="r", linewidth=1, linestyle=":", label="Chosen pattern")
        axes.set(xlabel="Neuron pattern", ylabel="Error (%)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
        return to_svg(figure)


def render_prototypes_svg(network: LVQModel, sample: Table) -> str:
    """Render the prototypes over `sample`, with one panel per pair of the most relevant columns.

    If `network` has a single column, it is plotted against the class.
    """
    assert sample.target is not None
    rng = np.random.default_rng(0)
    feature_indices = np.sort(np.argsort(-network.relevances, kind="stable")[:MAX_PLOTTED_COLUMNS])
    sample_features = network.encoder.select_features(sample)
    columns = [_create_plot_column(network, sample_features, int(index)) for index in feature_indices]
    if len(columns) == 1:
        columns.append(_PlotColumn("class", sample.target, network.classes, list(network.labels)))
    columns = [_add_jitter(column, rng) for column in columns]
    column_pairs = list(combinations(columns, 2))
    plotted_mask = rng.permutation(len(network.classes)) < _MAX_PLOTTED_PROTOTYPES
    prototype_size = 6.5 if len(network.classes) <= 30 else 4.8

    has_x_levels = any(x_column.level_names for x_column, _ in column_pairs)
    has_y_levels = any(y_column.level_names for _, y_column in column_pairs)
    left_margin = 1.2 if has_y_levels else 0.62
    bottom_margin = 0.9 if has_x_levels else 0.45
    width = 8.8 if len(column_pairs) > 1 else 5.2
    height = (1.8 if has_x_levels else 2.15) + bottom_margin
    with create_figure(
        width, height, len(column_pairs), left_margin=left_margin, bottom_margin=bottom_margin
    ) as (figure, panels):
        for axes, (x_column, y_column) in zip(panels, column_pairs, strict=True):
            for class_code in np.unique(network.classes):
                color, marker, _ = get_class_style(class_code)
                row_mask = sample.target == class_code
                x = x_column.row_coordinates[row_mask]
                y = y_column.row_coordinates[row_mask]
                axes.plot(x, y, marker, color=color, ms=2.9, alpha=0.5, mew=0)
                prototype_mask = (network.classes == class_code) & plotted_mask
                x = x_column.prototype_coordinates[prototype_mask]
                y = y_column.prototype_coordinates[prototype_mask]
                axes.plot(x, y, marker, color=color, ms=prototype_size, mec=TEXT_COLOR, mew=0.8, zorder=3)
            _label_axes(axes, x_column, y_column)
        return to_svg(figure)


def _create_plot_column(network: LVQModel, sample: Table, feature_index: int) -> _PlotColumn:
    """Compute the coordinates of `sample` and of the prototypes in the feature at `feature_index`."""
    schema = network.encoder.schema
    embedding = network.embedding
    column = schema.features[feature_index]
    if column.kind != "nominal":
        numeric_index = schema.numeric.index(column)
        row_values = sample.numbers[:, numeric_index]
        prototype_values = embedding.decode_numbers(network.prototypes)[:, numeric_index]
        if column.kind == "time":
            row_values = row_values.clip(*TIMESTAMP_RANGE).astype("datetime64[s]")
            prototype_values = prototype_values.clip(*TIMESTAMP_RANGE).astype("datetime64[s]")
        ordinal_levels = get_ordinal_levels(schema).get(column.name)
        return _PlotColumn(column.name, row_values, prototype_values, ordinal_levels)
    nominal_index = schema.nominal.index(column)
    training_levels = network.encoder.levels[nominal_index]
    code_mapping = training_levels.match_levels(sample.levels[nominal_index])[0]
    codes = remap_codes(sample.codes[:, nominal_index], code_mapping)
    row_level_indices = embedding.get_level_indices(codes, nominal_index)
    prototype_level_indices = embedding.decode_level_indices(network.prototypes, nominal_index)
    *level_names, rare_level_name = (name or "(missing)" for name in embedding.get_level_names(nominal_index))
    rare_level_index = len(level_names)
    if rare_level_index in row_level_indices or rare_level_index in prototype_level_indices:
        level_names.append(rare_level_name)
    return _PlotColumn(column.name, row_level_indices, prototype_level_indices, level_names)


def _add_jitter(column: _PlotColumn, rng: np.random.Generator) -> _PlotColumn:
    """Add uniform noise to the coordinates of a column with levels, so that its markers do not overlap."""
    if column.level_names is None:
        return column
    row_jitter = rng.uniform(-0.3, 0.3, len(column.row_coordinates))
    prototype_jitter = rng.uniform(-0.3, 0.3, len(column.prototype_coordinates))
    return column._replace(
        row_coordinates=column.row_coordinates + row_jitter,
        prototype_coordinates=column.prototype_coordinates + prototype_jitter,
    )


def _label_axes(axes: Axes, x_column: _PlotColumn, y_column: _PlotColumn) -> None:
    _label_axis(axes.xaxis, x_column, rotation=40, ha="right", rotation_mode="anchor")
    _label_axis(axes.yaxis, y_column)


def _label_axis(axis: Axis, column: _PlotColumn, **level_label_style: Any) -> None:
    """Set the title of `axis`, and its ticks for the levels, dates or numbers of `column`."""
    axis.set_label_text(format_single_line(column.name, 32))
    if column.level_names is not None:
        tick_step = -(-len(column.level_names) // _MAX_LEVEL_TICKS)
        tick_positions = range(0, len(column.level_names), tick_step)
        tick_labels = [
            format_single_line(name, _MAX_TICK_LABEL_LENGTH) for name in column.level_names[::tick_step]
        ]
        axis.set_ticks(tick_positions, tick_labels, **level_label_style)
    elif column.row_coordinates.dtype.kind == "M":
        locator = cast(AutoDateLocator, axis.get_major_locator())
        locator.maxticks = dict.fromkeys(locator.maxticks, 6)
        set_date_formatter(axis)
    else:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
