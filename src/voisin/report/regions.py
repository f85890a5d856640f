"""The plot of decision regions over two columns, with the training rows and any prototypes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap, Normalize
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.base.formatting import TIMESTAMP_RANGE, format_single_line
from voisin.calibration.predictor import CalibratedPredictor, PredictionOptions
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import TargetVector
from voisin.lvq.model import LVQModel
from voisin.report.palette import TEXT_COLOR, get_class_style
from voisin.tables.levels import MISSING, UNSEEN
from voisin.tables.sampling import compute_strata, draw_stratified_sample
from voisin.tables.schema import Column, get_ordinal_levels
from voisin.tables.sparse import to_sparse
from voisin.tables.table import Table

_GRID_RESOLUTION = 160
_MAX_LEVELS = 20
_MAX_PLOTTED_ROWS = 1500
_MAX_LEGEND_ROWS = 14
_MAX_LEGEND_COLUMNS = 3
_MARGIN_FRACTION = 0.04


class _GridAxis(NamedTuple):
    """One feature of the plot, with its values on the prediction grid."""

    column: Column
    feature_index: int
    """The index among the nominal features if `column` is nominal, or else among the numeric features."""
    grid_values: NDArray[Any]
    """Numbers, or level codes."""
    level_names: list[str] | None

    def compute_coordinates(self, rows: EncodedRows, rng: np.random.Generator) -> NDArray[np.generic]:
        """Compute the coordinates of `rows`, with jitter for levels so that the markers do not overlap.

        A missing number or a level that is not on the grid gives NaN.
        """
        if self.column.kind == "nominal":
            level_mask = rows.codes[:, self.feature_index, None] == self.grid_values
            coordinates = np.where(level_mask.any(axis=1), level_mask.argmax(axis=1), np.nan)
        else:
            missing_mask = False if rows.missing_mask is None else rows.missing_mask[:, self.feature_index]
            coordinates = np.where(missing_mask, np.nan, rows.numbers[:, self.feature_index])
        if self.level_names is None:
            return self._to_plot_units(coordinates)
        return coordinates + rng.uniform(-0.3, 0.3, len(coordinates))

    def compute_grid_coordinates(self) -> NDArray[np.generic]:
        """Compute the coordinates of `grid_values`."""
        if self.level_names is None:
            return self._to_plot_units(self.grid_values)
        return np.arange(len(self.grid_values))

    def _to_plot_units(self, numbers: NDArray[np.float64]) -> NDArray[np.generic]:
        """Convert `numbers` to datetimes if the column holds timestamps."""
        if self.column.kind == "time":
            return numbers.clip(*TIMESTAMP_RANGE).astype("datetime64[s]")
        return numbers


class _MarkerLayer(NamedTuple):
    """Training rows or prototypes to plot, with their class codes and Matplotlib marker properties."""

    rows: EncodedRows
    class_codes: TargetVector
    style: dict[str, Any]


def plot_regions(
    predictor: CalibratedPredictor, column_names: Sequence[str], axes: Axes | None, jobs: int
) -> Axes:
    """Plot the predictions over the two features in `column_names`, on `axes` or on a new figure.

    The other features are fixed at their median or most frequent level.
    """
    model = predictor.local_model
    rng = np.random.default_rng(0)
    sample = _sample_training_rows(predictor)
    sample_rows = None
    if sample.schema.features:
        sample_rows = replace(model.encoder, has_sparse_output=False).transform(sample)
    prototypes = model.encode_prototypes() if isinstance(model, LVQModel) else None
    reference_rows = prototypes if sample_rows is None else sample_rows
    assert reference_rows is not None and sample.target is not None
    if column_names[0] == column_names[1]:
        raise InputError(
            "duplicate_plot_column",
            "`x` and `y` both refer to {column_name:quoted}. Give two different columns.",
            column_name=column_names[0],
        )
    x_axis, y_axis = (_create_grid_axis(model.encoder, name, reference_rows) for name in column_names)
    grid = _build_grid(reference_rows, x_axis, y_axis)
    if model.encoder.has_sparse_output:
        grid = replace(grid, numbers=to_sparse(grid.numbers))
    result = predictor.predict(grid, PredictionOptions(), jobs)
    predictions = result.values.reshape(len(y_axis.grid_values), -1)

    if axes is None:
        _, axes = pyplot.subplots(figsize=(7.5, 5), layout="constrained")
    if model.labels:
        layers = []
        if sample_rows is not None:
            layers.append(_MarkerLayer(sample_rows, sample.target, {"ms": 3.5, "mew": 0}))
        if isinstance(model, LVQModel):
            assert prototypes is not None
            layers.append(_MarkerLayer(prototypes, model.classes, {"ms": 9, "mec": TEXT_COLOR, "zorder": 3}))
        _draw_class_regions(axes, x_axis, y_axis, predictions, len(model.labels))
        _draw_class_markers(axes, x_axis, y_axis, layers, model.labels, rng)
    else:
        mesh = axes.pcolormesh(
            x_axis.compute_grid_coordinates(),
            y_axis.compute_grid_coordinates(),
            predictions,
            shading="nearest",
            rasterized=True,
        )
        x = x_axis.compute_coordinates(reference_rows, rng)
        y = y_axis.compute_coordinates(reference_rows, rng)
        norm = cast(Normalize, mesh.norm)
        axes.scatter(x, y, c=sample.target, s=12, edgecolors="white", linewidths=0.4, norm=norm)
        target = model.encoder.schema.target
        colorbar = axes.figure.colorbar(mesh, ax=axes)
        colorbar.set_label(format_single_line(target.name if target else "", 60), parse_math=False)
    _label_axis(axes.xaxis, x_axis, can_rotate=True)
    _label_axis(axes.yaxis, y_axis, can_rotate=False)
    if len(model.encoder.schema.features) > 2:
        axes.set_title("Other columns are fixed at their median or most frequent level", fontsize="small")
    return axes


def _sample_training_rows(predictor: CalibratedPredictor) -> Table:
    """Draw a dense, stratified sample of the usable training rows."""
    if predictor.training_spec is None:
        table = predictor.local_model.get_training_table()
    else:
        table = predictor.training_spec.table
    table = table.take(np.flatnonzero(table.is_usable))
    row_indices = draw_stratified_sample(compute_strata(table), _MAX_PLOTTED_ROWS, 0, min_per_stratum=5)
    return table.take(row_indices).to_dense()


def _create_grid_axis(encoder: Encoder, name: str, reference_rows: EncodedRows) -> _GridAxis:
    """Create the axis of the feature `name`, over its most frequent levels or its training range."""
    schema = encoder.schema
    column = next((feature for feature in schema.features if feature.name == name), None)
    if column is None:
        raise InputError(
            "unknown_plot_column",
            "{column_name:quoted} is not a feature of the model, whose features are {feature_names:list}.",
            column_name=name,
            feature_names=[feature.name for feature in schema.features],
        )
    if column.kind == "nominal":
        feature_index = schema.nominal.index(column)
        codes, counts = np.unique(reference_rows.codes[:, feature_index], return_counts=True)
        codes = np.sort(codes[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
        names_by_code = {MISSING: "(missing)", UNSEEN: "(rare levels)"}
        names_by_code.update(enumerate(encoder.levels[feature_index].names))
        return _GridAxis(column, feature_index, codes, [names_by_code[code] for code in codes.tolist()])
    feature_index = schema.numeric.index(column)
    ordinal_levels = get_ordinal_levels(schema).get(name)
    if ordinal_levels is not None:
        return _GridAxis(column, feature_index, np.arange(len(ordinal_levels)), ordinal_levels)
    min_value = max_value = 0.0
    if encoder.moments.value_count[feature_index]:
        min_value = encoder.moments.low[feature_index]
        max_value = encoder.moments.high[feature_index]
    margin = _MARGIN_FRACTION * (max_value - min_value or abs(min_value) or 1)
    grid_values = np.linspace(min_value - margin, max_value + margin, _GRID_RESOLUTION)
    return _GridAxis(column, feature_index, grid_values, None)


def _build_grid(reference_rows: EncodedRows, x_axis: _GridAxis, y_axis: _GridAxis) -> EncodedRows:
    """Build one query per grid point, with the other features at the median or mode of `reference_rows`."""
    query_count = len(x_axis.grid_values) * len(y_axis.grid_values)
    mode_codes = [np.bincount(codes - UNSEEN).argmax() + UNSEEN for codes in reference_rows.codes.T]
    numbers = np.tile(np.median(reference_rows.numbers, axis=0), (query_count, 1))
    codes = np.tile(np.array(mode_codes, np.int32), (query_count, 1))
    meshes = np.meshgrid(x_axis.grid_values, y_axis.grid_values)
    for grid_axis, mesh in zip((x_axis, y_axis), meshes, strict=True):
        matrix = codes if grid_axis.column.kind == "nominal" else numbers
        matrix[:, grid_axis.feature_index] = mesh.ravel()
    return EncodedRows(numbers, codes)


def _draw_class_regions(
    axes: Axes, x_axis: _GridAxis, y_axis: _GridAxis, predictions: TargetVector, class_count: int
) -> None:
    """Fill the grid with the colors of the predicted classes. Abstentions are left blank."""
    axes.pcolormesh(
        x_axis.compute_grid_coordinates(),
        y_axis.compute_grid_coordinates(),
        np.ma.masked_equal(predictions, MISSING),
        shading="nearest",
        rasterized=True,
        cmap=ListedColormap([get_class_style(code).color for code in range(class_count)]),
        vmin=-0.5,
        vmax=class_count - 0.5,
        alpha=0.2,
    )


def _draw_class_markers(
    axes: Axes,
    x_axis: _GridAxis,
    y_axis: _GridAxis,
    layers: list[_MarkerLayer],
    labels: Sequence[str],
    rng: np.random.Generator,
) -> None:
    """Draw the markers of `layers` by class, and a legend in the style of the last layer."""
    layer_coordinates = [
        (x_axis.compute_coordinates(layer.rows, rng), y_axis.compute_coordinates(layer.rows, rng))
        for layer in layers
    ]
    legend_handles = []
    for class_code in range(len(labels)):
        color, marker, _ = get_class_style(class_code)
        for layer, (x, y) in zip(layers, layer_coordinates, strict=True):
            class_mask = layer.class_codes == class_code
            handles = axes.plot(x[class_mask], y[class_mask], marker, color=color, **layer.style)
        legend_handles += handles
    entry_count = min(len(labels), _MAX_LEGEND_COLUMNS * _MAX_LEGEND_ROWS)
    # Set the labels afterwards, because Matplotlib omits a label that starts with an underscore.
    legend = axes.legend(
        legend_handles[:entry_count],
        ["x"] * entry_count,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(-entry_count // _MAX_LEGEND_ROWS),
        frameon=False,
    )
    for legend_text, label in zip(legend.get_texts(), labels, strict=False):
        legend_text.set(text=format_single_line(label, 24), parse_math=False)


def _label_axis(axis: Axis, grid_axis: _GridAxis, *, can_rotate: bool) -> None:
    """Set the title of `axis` and its level ticks, which are rotated if `can_rotate` and there are many."""
    axis.set_label_text(format_single_line(grid_axis.column.name, 60), parse_math=False)
    if grid_axis.level_names is None:
        return
    tick_labels = [format_single_line(name, 16) for name in grid_axis.level_names]
    tick_positions = range(len(tick_labels))
    if can_rotate and len(tick_labels) > 5:
        axis.set_ticks(tick_positions, tick_labels, parse_math=False, rotation=40, ha="right")
    else:
        axis.set_ticks(tick_positions, tick_labels, parse_math=False)
