"""The shape functions and interaction terms of an adjusted model, as text for `voisin inspect`."""

import numpy as np

from voisin.base.formatting import format_count, format_number
from voisin.base.json_values import JsonObject
from voisin.report.layout import align_columns, sanitize_text
from voisin.report.value_formatting import format_signed, format_table_value

_MAX_SLOTS = 6
_MAX_CLASSES = 3
_MAX_SHAPE_FUNCTIONS = 30
_MAX_INTERACTIONS = 10


def format_shape_functions(summary: JsonObject) -> list[list[str]]:
    """Format the strongest terms of `summary`, a result of `summarize_model`, as blocks of lines."""
    labels = summary["labels"]
    # A binary classifier has a single output: the log-odds of its second class.
    output_labels = labels[1:] if len(labels) == 2 else labels
    if len(output_labels) == 1:
        output_name = f"the log-odds of {sanitize_text(output_labels[0])}"
    elif output_labels:
        output_name = "a class's score"
    else:
        output_name = sanitize_text(summary["target"])
    row_headings = output_labels if len(output_labels) > 1 else [""]
    main_effects = [term for term in summary["terms"] if len(term["columns"]) == 1]
    interactions = [term for term in summary["terms"] if len(term["columns"]) == 2]
    blocks = [[f"Effect of each column on {output_name}, strongest first (--json has every point):"]]
    blocks += [_format_shape_function(term, row_headings) for term in main_effects[:_MAX_SHAPE_FUNCTIONS]]
    omitted_count = len(main_effects) - _MAX_SHAPE_FUNCTIONS
    if omitted_count > 0:
        blocks.append([f"and {format_count(omitted_count, 'weaker shape function')}"])
    if interactions:
        blocks.append(_format_interactions(interactions))
    return blocks


def _format_interactions(interactions: list[JsonObject]) -> list[str]:
    """Format the columns and the root mean square effect of the first `_MAX_INTERACTIONS` terms."""
    rows = [["interaction", "RMS effect"]]
    for term in interactions[:_MAX_INTERACTIONS]:
        rows.append([sanitize_text(" × ".join(term["columns"]), 60), format_number(term["size"], 3)])
    lines = align_columns(rows)
    omitted_count = len(interactions) - _MAX_INTERACTIONS
    if omitted_count > 0:
        lines.append(f"and {format_count(omitted_count, 'weaker interaction')}")
    return lines


def _format_shape_function(term: JsonObject, row_headings: list[str]) -> list[str]:
    """Format the effects of `term` at `_MAX_SLOTS` values, for the outputs with the widest effect range."""
    [slot_values] = term["values"]
    effects = np.array(term["effects"])
    output_indices = np.sort(np.argsort(-np.ptp(effects, axis=0), kind="stable")[:_MAX_CLASSES])
    # The last slot (missing values or other levels) has an effect only if it contained training rows.
    slot_count = len(slot_values) if effects[-1].any() else len(slot_values) - 1
    slots = np.arange(slot_count)
    if slot_values[-1] is not None:
        slots = slots[np.argsort(effects[slots, output_indices[0]], kind="stable")]
    slots = slots[np.unique(np.linspace(0, len(slots) - 1, _MAX_SLOTS).round().astype(int))]
    slot_headings = [sanitize_text(format_table_value(slot_values[slot], 5), 10) for slot in slots]
    rows = [[sanitize_text(term["columns"][0], 20), *slot_headings]]
    scale = np.abs(effects).max()
    for output_index in output_indices:
        effect_texts = [format_signed(effect, scale) for effect in effects[slots, output_index]]
        rows.append([f"  {sanitize_text(row_headings[output_index], 18)}", *effect_texts])
    return align_columns(rows)
