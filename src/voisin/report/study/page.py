"""The HTML report of a study, `report.html`."""

from typing import NamedTuple

import numpy as np

from voisin.base.progress import ProgressCallback
from voisin.io.paths import get_basename
from voisin.lvq.geometry import PLAIN
from voisin.lvq.model import LVQModel
from voisin.report.html import render_template
from voisin.report.study.log import build_log_entries, format_subset_header
from voisin.report.study.plots import MAX_PLOTTED_COLUMNS, render_patterns_svg, render_prototypes_svg
from voisin.report.study.training_plot import render_training_svg
from voisin.report.value_formatting import format_at_scale
from voisin.tables.sampling import compute_strata, draw_stratified_sample
from voisin.tables.table import Table
from voisin.workflows.study.results import Study, SubsetResult

_MAX_PLOTTED_ROWS = 500
_MAX_LISTED_PROTOTYPES = 240
_MAX_LISTED_COLUMNS = 64
_MAX_LISTED_RELEVANCES = 12
_COLUMNS_PER_TABLE = 8
# The number of characters of values that fit in a table row of half the page width.
_MAX_HALF_WIDTH_LENGTH = 26


class _PrototypeRow(NamedTuple):
    """One prototype in a `_PrototypeTable`. `number` starts at 1."""

    number: int
    class_code: int
    value_texts: list[str]


class _PrototypeTable(NamedTuple):
    """A block of the prototype matrix: a range of prototypes in a range of columns."""

    column_names: list[str]
    rows: list[_PrototypeRow]


def render_study_page(study: Study, advance_progress: ProgressCallback) -> bytes:
    """Render the HTML report of `study`, and call `advance_progress` once per subset."""
    training_table = study.training_table
    test_source = study.test_table.source
    sample_indices = draw_stratified_sample(
        compute_strata(training_table), _MAX_PLOTTED_ROWS, study.config.seed, min_per_stratum=3
    )
    sample = training_table.take(sample_indices)
    sections = []
    for subset in study.subsets:
        sections.append(_build_subset_context(subset, sample))
        advance_progress(1)
    retrained_prototypes = None
    if study.config.select == "error":
        retrained_prototypes = _build_prototype_context(study.best_selection.network, sample)
    assert training_table.target is not None
    class_counts = np.bincount(training_table.target)
    return render_template(
        "study.html",
        study=study,
        config=study.config,
        sections=sections,
        retrained_prototypes=retrained_prototypes,
        source_name=get_basename(training_table.source) if training_table.source else None,
        test_source_name=get_basename(test_source) if test_source else None,
        target_name=training_table.schema.target.name if training_table.schema.target else "class",
        majority_label=training_table.labels[class_counts.argmax()],
        class_count=np.count_nonzero(class_counts),
        plotted_row_count=len(sample),
        max_plotted_columns=MAX_PLOTTED_COLUMNS,
    )


def _build_subset_context(subset: SubsetResult, sample: Table) -> dict[str, object]:
    """Build the variables of `subset.html`."""
    return {
        "subset": subset,
        "training_plot": render_training_svg(subset.selected_pattern.selected_run),
        "patterns_plot": render_patterns_svg(subset),
        "prototypes": _build_prototype_context(subset.network, sample),
        "log_header": format_subset_header(subset),
        "pattern_logs": [build_log_entries(pattern, subset) for pattern in subset.patterns],
    }


def _build_prototype_context(network: LVQModel, sample: Table) -> dict[str, object]:
    """Build the variables of `prototypes.html`. The prototypes are plotted over the rows of `sample`."""
    column_names = [column.name for column in network.encoder.schema.features]
    relevances = []
    if network.geometry is not PLAIN:
        percentages = zip(column_names, (100 * network.relevances).tolist(), strict=True)
        relevances = sorted(percentages, key=lambda item: -item[1])[:_MAX_LISTED_RELEVANCES]
    is_truncated = len(network.prototypes) > _MAX_LISTED_PROTOTYPES or len(column_names) > _MAX_LISTED_COLUMNS
    return {
        "network": network,
        "column_names": column_names,
        "plot": render_prototypes_svg(network, sample),
        "tables": _build_prototype_tables(network),
        "is_truncated": is_truncated,
        "relevances": relevances,
    }


def _build_prototype_tables(network: LVQModel) -> list[_PrototypeTable]:
    """Split the prototypes of `network` into tables that fit the page.

    A narrow table is split by rows into two side-by-side tables, and a wide one by columns into a stack.
    """
    table = network.build_prototype_table().slice(0, _MAX_LISTED_PROTOTYPES)
    names = table.column_names[1 : 1 + _MAX_LISTED_COLUMNS]
    numeric_names = [column.name for column in network.encoder.schema.numeric]
    std_by_name = dict(zip(numeric_names, network.encoder.scaling_moments.std, strict=True))
    columns = [
        [_format_prototype_value(value, std_by_name.get(name)) for value in table[name].to_pylist()]
        for name in names
    ]
    row_length = sum(max(map(len, column)) for column in columns)
    is_narrow = len(names) <= MAX_PLOTTED_COLUMNS and row_length <= _MAX_HALF_WIDTH_LENGTH
    row_block_count = 2 if is_narrow and len(table) > 3 else 1
    tables = []
    for start in range(0, len(names), _COLUMNS_PER_TABLE):
        column_slice = slice(start, start + _COLUMNS_PER_TABLE)
        block_columns = columns[column_slice]
        for row_indices in np.array_split(np.arange(len(table)), row_block_count):
            rows = [
                _PrototypeRow(index + 1, network.classes[index], [column[index] for column in block_columns])
                for index in row_indices
            ]
            tables.append(_PrototypeTable(names[column_slice], rows))
    return tables


def _format_prototype_value(value: object, column_std: float | None) -> str:
    """Format a prototype's value. A number is rounded to about 1% of `column_std`."""
    if isinstance(value, float):
        return format_at_scale(value, column_std or 0)
    return "(missing)" if value is None else str(value)
