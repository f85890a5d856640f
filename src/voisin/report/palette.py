"""The colors and markers of pages and plots. Pages without plots use them without importing Matplotlib."""

from typing import NamedTuple

TEXT_COLOR = "#1d2530"
MUTED_COLOR = "#5d6876"
ACCENT_COLOR = "#14609e"
# The first six are from the colorblind-safe Okabe-Ito palette. The markers help to distinguish the others.
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#6a4c93", "#8c6d31", "#555555")
_MARKERS_AND_SYMBOLS = (("o", "●"), ("s", "■"), ("^", "▲"), ("D", "◆"))


class ClassStyle(NamedTuple):
    """The color of a class, its Matplotlib marker, and the Unicode symbol that matches the marker."""

    color: str
    marker: str
    symbol: str


def get_class_style(class_code: int) -> ClassStyle:
    """Return the style of `class_code`. Colors and markers cycle independently."""
    marker, symbol = _MARKERS_AND_SYMBOLS[class_code % len(_MARKERS_AND_SYMBOLS)]
    return ClassStyle(_COLORS[class_code % len(_COLORS)], marker, symbol)
