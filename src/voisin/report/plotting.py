"""Matplotlib figures in the style of the reports, and their export as SVG with text elements."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from voisin.report.palette import MUTED_COLOR, TEXT_COLOR

_STYLE: dict[Any, object] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "voisin",
    "text.parse_math": False,
    "font.size": 8.5,
    "text.color": TEXT_COLOR,
    "figure.titlesize": 9.5,
    "axes.labelcolor": TEXT_COLOR,
    "axes.edgecolor": "#9aa3ae",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecf0",
    "grid.linewidth": 0.6,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.borderaxespad": 0.1,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.25,
}
# Matplotlib's rcParams are global, so only one thread may draw at a time.
_matplotlib_lock = threading.RLock()


@contextmanager
def create_figure(
    width: float,
    height: float,
    panel_count: int = 1,
    *,
    left_margin: float = 0.58,
    top_margin: float = 0.1,
    bottom_margin: float = 0.45,
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a figure and its `panel_count` axes in one row. Sizes are in inches.

    The margins are fixed because automatic layout needs a slow extra rendering pass.
    """
    with _matplotlib_lock, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The SVG viewer renders the text, so glyphs that Matplotlib's fonts lack do not matter.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height))
        panel_width = width / panel_count
        # `add_axes` takes fractions of the figure size.
        axes_width = (panel_width - left_margin - 0.15) / width
        axes_height = (height - top_margin - bottom_margin) / height
        axes_bottom = bottom_margin / height
        panels = []
        for panel_index in range(panel_count):
            axes_left = (panel_index * panel_width + left_margin) / width
            panels.append(figure.add_axes((axes_left, axes_bottom, axes_width, axes_height)))
        yield figure, panels


def set_date_formatter(axis: Axis) -> None:
    """Format the ticks of `axis` as concise dates."""
    axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))  # type: ignore[no-untyped-call]


def to_svg(figure: Figure) -> str:
    """Render `figure` as an `<svg>` element that can be embedded in HTML."""
    stream = io.StringIO()
    figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = stream.getvalue()
    # Remove the group IDs, which would collide between the figures of one page.
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
