"""The terms of an additive model in the original units of the columns, for `inspect` and for plots."""

import numpy as np

from voisin.additive.design import Axis
from voisin.additive.model import AdditiveModel
from voisin.base.json_values import JsonObject
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.tables.export import export_features
from voisin.tables.levels import MISSING
from voisin.tables.names import make_unique_names
from voisin.tables.schema import Column

OTHER_LEVELS = "(other levels)"
# Above this number of rows × terms × outputs, term sizes are estimated from evenly spaced rows.
_MAX_EFFECT_ELEMENTS = 1 << 21


def get_term_names(model: AdditiveModel, encoder: Encoder) -> list[str]:
    """Return a unique name for each term: its column name, or "a × b" for an interaction."""
    return make_unique_names(
        [" × ".join(column.name for column in columns) for columns in model.get_term_columns(encoder)]
    )


def describe_terms(model: AdditiveModel, encoder: Encoder, training_rows: EncodedRows) -> list[JsonObject]:
    """Describe each term by the keys `columns`, `size`, `values` and `effects`, in descending order of size.

    `values` lists the slots of each column. `effects` has one axis per column and a last axis for the output.
    `size` is the root mean square of the term over `training_rows`.
    """
    design = model.design
    stride = 1 + len(training_rows) * len(design.terms) * len(model.intercept) // _MAX_EFFECT_ELEMENTS
    sample = training_rows.take(np.arange(0, len(training_rows), stride))
    sizes = np.sqrt(np.square(model.compute_effects(sample)).mean(axis=(0, 2)))
    descriptions: list[JsonObject] = []
    for term_index, columns in enumerate(model.get_term_columns(encoder)):
        axes = [design.axes[axis_index] for axis_index in design.terms[term_index]]
        start, stop = design.term_offsets[term_index : term_index + 2]
        effects = model.values[start:stop].reshape(*(axis.slot_count for axis in axes), -1)
        slot_values = [
            _decode_slots(axis, column, encoder) for axis, column in zip(axes, columns, strict=True)
        ]
        descriptions.append(
            {
                "columns": [column.name for column in columns],
                "size": float(sizes[term_index]),
                "values": slot_values,
                "effects": effects.tolist(),
            }
        )
    return sorted(descriptions, key=lambda description: -description["size"])


def _decode_slots(axis: Axis, column: Column, encoder: Encoder) -> list[object]:
    """Return the level name or the knot of each slot of `axis`. None represents a missing value."""
    if axis.is_nominal:
        names = encoder.levels[axis.column].names
        return [*(None if code == MISSING else names[int(code)] for code in axis.knots), OTHER_LEVELS]
    empty_codes = np.empty((len(axis.knots), 0), np.int32)
    schema = encoder.schema.select_features([column.name])
    knot_table = export_features(schema, axis.knots[:, None], empty_codes, ())
    return [*knot_table.column(0).to_pylist(), None]
