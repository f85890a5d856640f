"""The Jinja environment of the HTML pages, and the view model of a confusion matrix."""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from voisin.base.atomic import write_atomically
from voisin.base.formatting import format_count, format_number, format_percent, format_single_line
from voisin.base.version import VERSION
from voisin.model_selection.confusion import ConfusionMatrix
from voisin.report.palette import get_class_style
from voisin.report.settings import format_settings

MAX_MATRIX_CLASSES = 26
# If the class labels are longer than this in total, the columns of a confusion matrix are numbered.
_MAX_HEADER_LENGTH = 30
_HTML_MISSING_PLACEHOLDER = "–"


class MatrixRow(NamedTuple):
    """The row of one true class in a `MatrixView`. `error` is a percentage."""

    label: str
    counts: list[int]
    row_count: int
    error: float | None
    most_confused_label: str | None


class MatrixView(NamedTuple):
    """A confusion matrix for display.

    With more than `MAX_MATRIX_CLASSES` classes, the headings and counts are empty, and each row shows only
    its most frequent wrong prediction.
    """

    headings: Sequence[str]
    is_numbered: bool
    rows: list[MatrixRow]
    confusion: ConfusionMatrix

    @classmethod
    def from_confusion(cls, confusion: ConfusionMatrix, labels: Sequence[str]) -> "MatrixView":
        """Create the view of `confusion`, whose classes are `labels`."""
        error_matrix = confusion.matrix - np.diag(confusion.matrix.diagonal())
        should_show_counts = len(labels) <= MAX_MATRIX_CLASSES
        rows = [
            MatrixRow(
                label=label,
                counts=counts.tolist() if should_show_counts else [],
                row_count=int(counts.sum()),
                error=class_error,
                most_confused_label=labels[error_counts.argmax()] if error_counts.any() else None,
            )
            for label, counts, error_counts, class_error in zip(
                labels, confusion.matrix, error_matrix, confusion.class_errors, strict=True
            )
        ]
        if not should_show_counts:
            return cls((), False, rows, confusion)
        is_numbered = sum(max(3, len(label)) for label in labels) > _MAX_HEADER_LENGTH
        headings = [str(number) for number in range(1, len(labels) + 1)] if is_numbered else labels
        return cls(headings, is_numbered, rows, confusion)


def render_template(template_name: str, **context: object) -> bytes:
    """Render the template `template_name` with the variables in `context`, as UTF-8."""
    return _get_environment().get_template(template_name).render(context).encode(errors="replace")


def write_page(path: str | os.PathLike[str], template_name: str, **context: object) -> None:
    """Render the template `template_name` with `context`, and write it atomically to `path`."""
    page = render_template(template_name, **context)
    with write_atomically(path) as stream:
        stream.write(page)


@cache
def _get_environment() -> Environment:
    """Return the Jinja environment, with the filters and globals that the templates use."""
    environment = Environment(
        loader=PackageLoader("voisin.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_percent": _format_optional_percent,
        "format_number": _format_optional_number,
        "format_integer": "{:,}".format,
        "format_count": format_count,
        "format_line": format_single_line,
        "format_settings": format_settings,
        "insert_breaks": _insert_word_breaks,
    }
    environment.globals |= {
        "version": VERSION,
        "get_class_style": get_class_style,
        "create_matrix_view": MatrixView.from_confusion,
    }
    return environment


def _format_optional_percent(percent: float | None) -> str:
    """Format a value on the scale from 0 to 100 as a percentage."""
    return _HTML_MISSING_PLACEHOLDER if percent is None else format_percent(percent / 100)


def _format_optional_number(value: float | None, decimals: int | None = None) -> str:
    return _HTML_MISSING_PLACEHOLDER if value is None else format_number(value, decimals=decimals)


def _insert_word_breaks(text: str) -> Markup:
    """Insert `<wbr>` in a long name after underscores, or else every 20 characters, so that tables fit."""
    segments = re.findall(r".{5,20}?_|.{1,20}", text) if len(text) > 12 else [text]
    return Markup("<wbr>").join(segments)
