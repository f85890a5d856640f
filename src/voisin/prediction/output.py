"""The prediction columns that commands append to their output."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from voisin.io.value_types import mark_label_field
from voisin.jit.arrays import Matrix, TargetVector, Vector
from voisin.tables.arrow import from_numpy, to_string_array
from voisin.tables.levels import MISSING
from voisin.tables.names import make_unique_names

PROBABILITY_DECIMALS = 6
_SIGNIFICANT_DIGITS = 10


def round_probabilities(probabilities: Matrix[np.float64]) -> Matrix[np.float64]:
    """Round `probabilities` to `PROBABILITY_DECIMALS` decimals, independently of summation order.

    A value such as 1/128 is a rounding tie, so a first rounding removes the error that would break the tie.
    """
    return probabilities.round(2 * PROBABILITY_DECIMALS).round(PROBABILITY_DECIMALS)


class PredictionResult(NamedTuple):
    """The predictions for some rows, and the optional outputs. Class matrices have one column per label."""

    values: TargetVector
    """A class code or MISSING, after the decision rule; or a regression prediction."""
    probabilities: Matrix[np.float64] | None = None
    intervals_or_sets: Matrix[Any] | None = None
    """The lower and upper bounds of the prediction intervals, or the class masks of the prediction sets."""
    novelty: Vector[np.float64] | None = None


def append_prediction_columns(table: pa.Table, result: PredictionResult, labels: tuple[str, ...]) -> pa.Table:
    """Return `table` with the column `prediction` and the columns of the optional outputs in `result`.

    Write the returned table with the precision from `get_output_decimals`.
    """
    names = ["prediction"]
    columns = [format_predictions(result.values, labels)]
    if result.intervals_or_sets is not None:
        if labels:
            names.append("set")
            columns.append(_format_prediction_sets(result.intervals_or_sets, labels))
        else:
            names += ["lower", "upper"]
            columns += [format_predictions(bounds, ()) for bounds in result.intervals_or_sets.T]
    if result.novelty is not None:
        names.append("novelty")
        columns.append(from_numpy(result.novelty.round(PROBABILITY_DECIMALS)))
    if result.probabilities is not None:
        names += [f"p({label})" for label in labels]
        columns += map(from_numpy, np.ascontiguousarray(round_probabilities(result.probabilities).T))
    names = make_unique_names([*table.column_names, *names])[table.num_columns :]
    new_fields = [pa.field(name, column.type) for name, column in zip(names, columns, strict=True)]
    new_fields[0] = mark_label_field(new_fields[0], labels)
    schema = pa.schema([*table.schema, *new_fields], table.schema.metadata)
    return pa.Table.from_arrays([*table.columns, *columns], schema=schema)


def get_output_decimals(labels: tuple[str, ...]) -> int | None:
    """Return the number of decimals to write for classification, or None for regression."""
    return PROBABILITY_DECIMALS if labels else None


def format_predictions(predictions: TargetVector, labels: tuple[str, ...]) -> pa.Array:
    """Convert class codes to labels, with null for MISSING, or round regression predictions.

    Rounding keeps `_SIGNIFICANT_DIGITS` digits and at least 3 decimals. It removes the digits that depend on
    summation order.
    """
    if labels:
        return to_string_array(labels).take(from_numpy(np.maximum(predictions, 0), predictions == MISSING))
    decimals = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.maximum(np.abs(predictions), 1e-280)))
    multipliers = 10.0 ** np.maximum(decimals, 3)
    rounded = np.where(
        np.abs(predictions) < 1e12, np.rint(predictions * multipliers) / multipliers, predictions
    )
    # Adding 0 turns -0.0 into 0.0.
    return from_numpy(rounded + 0.0)


def _format_prediction_sets(class_masks: Matrix[np.bool_], labels: tuple[str, ...]) -> pa.Array:
    """Join the labels of each row's prediction set with "|". Each distinct set is formatted once."""
    packed_masks = np.packbits(np.ascontiguousarray(class_masks), axis=1)
    keys = packed_masks.view(f"V{packed_masks.shape[1]}")[:, 0]
    _, first_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
    distinct_sets = to_string_array("|".join(compress(labels, class_masks[i])) for i in first_indices)
    return distinct_sets.take(from_numpy(inverse_indices))
