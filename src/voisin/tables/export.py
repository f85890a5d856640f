"""Conversion of parsed features and targets to the X and y that estimators take."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.jit.arrays import Matrix
from voisin.tables.arrow import from_numpy, to_string_array
from voisin.tables.levels import MISSING
from voisin.tables.schema import Schema

_INTEGER_PATTERN = re.compile(r"([-+]?(?:0|[1-9][0-9]{0,17}))(?:[.,]0{1,2}|\.0*(?:[eE]\+?0+)?)?")


def export_features(
    schema: Schema, numbers: Matrix[np.float64], codes: Matrix[np.int32], levels: Sequence[Sequence[str]]
) -> pa.Table:
    """Convert dense features, laid out as in `Table`, to an Arrow table in their original units."""
    arrays = {}
    for column, values in zip(schema.numeric, numbers.T, strict=True):
        is_missing = np.isnan(values)
        if column.kind == "time" and not schema.get_format(column.name).seconds:
            microseconds = np.rint(np.where(is_missing, 0, values) * 1e6).astype(np.int64)
            arrays[column.name] = from_numpy(microseconds, is_missing).view(pa.timestamp("us"))
        elif column.kind == "ordinal":
            ordered_levels = schema.get_format(column.name).order
            indices = from_numpy(round_to_level_codes(values, len(ordered_levels)), is_missing)
            arrays[column.name] = pa.DictionaryArray.from_arrays(
                indices, to_string_array(ordered_levels), ordered=True
            )
        else:
            arrays[column.name] = from_numpy(values, is_missing)
    for column, column_codes, column_levels in zip(schema.nominal, codes.T, levels, strict=True):
        indices = from_numpy(np.maximum(column_codes, 0), column_codes == MISSING)
        arrays[column.name] = pa.DictionaryArray.from_arrays(indices, to_string_array(column_levels))
    feature_names = [column.name for column in schema.features]
    return pa.Table.from_arrays([arrays[name] for name in feature_names], feature_names)


def round_to_level_codes(values: NDArray[np.float64], level_count: int) -> NDArray[np.int32]:
    """Round ordinal `values` to the nearest valid level code. A prototype's value may lie between two."""
    return np.rint(np.nan_to_num(values)).clip(0, level_count - 1).astype(np.int32)


def convert_labels_to_array(labels: tuple[str, ...]) -> NDArray[Any]:
    """Convert `labels` to int64 if they are distinct integers without leading zeros, else to objects."""
    integers = [int(match[1]) for match in map(_INTEGER_PATTERN.fullmatch, labels) if match]
    return np.array(integers, np.int64) if len(set(integers)) == len(labels) else np.array(labels, object)


def export_target(codes: NDArray[np.int32], labels: tuple[str, ...]) -> NDArray[Any]:
    """Convert class codes to typed labels, with None for MISSING."""
    typed_labels = convert_labels_to_array(labels)
    if MISSING in codes:
        typed_labels = np.append(typed_labels, np.array([None]))
    return typed_labels[codes]
