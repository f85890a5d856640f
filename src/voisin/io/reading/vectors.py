"""Validation and conversion of the per-row arguments of `fit`: target, sample weights, times and groups."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from voisin.base.errors import InputError
from voisin.base.notices import warn
from voisin.io.frames.adapters import open_frame
from voisin.io.frames.base import is_instance_of
from voisin.io.frames.conversion import from_arrow, to_arrow
from voisin.io.frames.factorization import factorize_elements
from voisin.jit.arrays import Vector
from voisin.tables import limits
from voisin.tables.arrow import cast_to_string
from voisin.tables.builder import compute_group_codes, find_invalid_weight
from voisin.tables.levels import MISSING, encode_labels, remap_codes
from voisin.tables.parsing.numbers import parse_plain_numbers
from voisin.tables.parsing.typed import (
    cast_to_floats,
    dictionary_encode,
    format_label,
    is_missing_value,
    to_python_values,
)
from voisin.tables.text import DEFAULT_MISSING_MARKERS, get_missing_markers, normalize_text


class EncodedClasses(NamedTuple):
    """A classification target, as the code of each row and the label of each code."""

    codes: Vector[np.int32]
    labels: tuple[str, ...]
    original_labels: NDArray[Any]
    """The labels with the values and types that they have in `y`."""


def read_classes(y: object, row_count: int) -> EncodedClasses:
    """Encode the class labels `y`. Raise `InputError` if any is a non-integer number.

    Labels that differ only in surrounding whitespace are one class, represented by its most frequent
    variant. An empty label is a missing value.
    """
    codes, values = _factorize_vector(y, row_count, "y")
    if any(isinstance(value, Real) and not float(value).is_integer() for value in values):
        # scikit-learn's estimator checks match "Unknown label type" and "continuous".
        raise InputError(
            "continuous_target",
            "Unknown label type: `y` is continuous. Use KNNRegressor for a regression target.",
        )
    names = [normalize_text(format_label(value)) for value in values]
    if "" in names or len(set(names)) < len(names):
        counts = np.bincount(codes[codes != MISSING], minlength=len(names))
        preference_order = sorted(
            range(len(names)), key=lambda index: (-counts[index], len(str(values[index])), str(values[index]))
        )
        value_by_name: dict[str, object] = {}
        for index in preference_order:
            if names[index]:
                value_by_name.setdefault(names[index], values[index])
        code_by_name = {name: code for code, name in enumerate(value_by_name)}
        codes = remap_codes(codes, np.array([code_by_name.get(name, MISSING) for name in names], np.int32))
        names = list(value_by_name)
        values = list(value_by_name.values())
    label_codes, labels = encode_labels(names)
    input_dtype = getattr(y, "dtype", None)
    dtype = input_dtype if isinstance(input_dtype, np.dtype) and input_dtype.kind != "O" else None
    if dtype is None and not isinstance(y, list | tuple) and any(isinstance(value, str) for value in values):
        dtype = np.dtype(object)
    original_labels = np.array(values, dtype)[np.argsort(label_codes)]
    return EncodedClasses(remap_codes(codes, label_codes), labels, original_labels)


def read_numeric_vector(
    data: object, row_count: int, parameter: str = "y", kind: str = "numeric"
) -> Vector[np.float64]:
    """Convert `data` to a new float64 vector with NaN for missing values. Reject infinity.

    `parameter` names the argument in errors. `kind` is passed to `cast_to_floats`.
    """
    array = _to_arrow_vector(data, row_count, parameter)
    values = cast_to_floats(array, kind)
    if values is None:
        parsed = parse_plain_numbers(cast_to_string(array), get_missing_markers(DEFAULT_MISSING_MARKERS))
        if parsed is None:
            raise InputError(
                "non_numeric_vector",
                "`{parameter}` must hold numbers, with None or NaN for a missing value.",
                parameter=parameter,
            )
        values = parsed.values
    if np.isinf(values).any():
        # The wording is that of scikit-learn.
        raise InputError("infinite_vector_value", "Input {parameter} contains infinity.", parameter=parameter)
    return values.copy()


def read_weights(sample_weight: object, row_count: int) -> Vector[np.float64] | None:
    """Validate `sample_weight` and convert it to a vector. A scalar applies to every row."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(row_count, sample_weight)
    weights = read_numeric_vector(sample_weight, row_count, "sample_weight")
    row_index = find_invalid_weight(weights)
    if row_index is not None:
        raise InputError(
            "invalid_sample_weight",
            "`sample_weight` is {value}, but it must be from 0 to {max_weight:g}.",
            value=float(weights[row_index]),
            row=int(row_index),
            max_weight=limits.MAX_WEIGHT,
        )
    return weights


def read_times(times: object, row_count: int) -> Vector[np.float64]:
    """Convert the dates or numbers `times` to a vector. Raise `InputError` if one is missing."""
    values = read_numeric_vector(times, row_count, "time", "any")
    missing_mask = np.isnan(values)
    if missing_mask.any():
        raise InputError(
            "missing_time",
            "`time` is missing, but it requires a value in every row.",
            row=int(missing_mask.argmax()),
        )
    return values


def read_groups(groups: object, row_count: int) -> Vector[np.int32]:
    """Return the group code of each row, given its label in `groups`."""
    codes, _ = _factorize_vector(groups, row_count, "groups")
    return compute_group_codes(codes)


def _factorize_vector(data: Any, row_count: int, parameter: str) -> tuple[Vector[np.int32], list[object]]:
    """Return the code of each element of `data` (`MISSING` for a missing value), and the unique values."""
    is_integer_array = type(data) is np.ndarray and data.shape == (row_count,) and data.dtype.kind in "iu"
    if is_integer_array and (factorization := factorize_elements(data, row_count)):
        return factorization[0], factorization[1].tolist()
    indices, dictionary = dictionary_encode(_to_arrow_vector(data, row_count, parameter))
    code_by_value: dict[object, int] = {}
    codes = [
        MISSING if is_missing_value(value) else code_by_value.setdefault(value, len(code_by_value))
        for value in to_python_values(dictionary)
    ]
    return remap_codes(indices, np.array(codes, np.int32)), list(code_by_value)


def _to_arrow_vector(data: Any, row_count: int, parameter: str) -> pa.Array:
    """Convert a sequence, array, series or one-column frame to an Arrow array of length `row_count`."""
    if data is None:
        # scikit-learn's estimator checks match this wording.
        raise InputError("y_required", "This estimator requires y to be passed, but the target y is None.")
    if hasattr(data, "npartitions"):
        data = data.compute()
    if is_instance_of(data, "pandas", "Series") and isinstance(data.dtype, np.dtype):
        data = data.to_numpy()
    if isinstance(data, pa.Array | pa.ChunkedArray):
        array = from_arrow(data, parameter)
    elif hasattr(data, "to_frame") or hasattr(data, "columns"):
        frame = data.to_frame() if hasattr(data, "to_frame") else data
        array = _extract_single_column(frame, parameter, should_warn=hasattr(data, "columns"))
    else:
        numpy_array = np.asanyarray(data, object if isinstance(data, list | tuple) else None)
        if numpy_array.ndim == 1:
            array = to_arrow(numpy_array, parameter)
        else:
            array = _extract_single_column(numpy_array, parameter, should_warn=True)
    if len(array) != row_count:
        raise InputError(
            "vector_length_mismatch",
            "`X` has {row_count:count:row}, but `{parameter}` has {length:,}.",
            row_count=row_count,
            parameter=parameter,
            length=len(array),
        )
    return array


def _extract_single_column(data: Any, parameter: str, *, should_warn: bool) -> pa.Array:
    """Return the only column of the 2-D `data`, with a `DataConversionWarning` if `should_warn` is set."""
    # scikit-learn's estimator checks match the wording of both messages.
    if len(data.shape) != 2 or data.shape[1] != 1:
        raise InputError(
            "vector_not_one_dimensional",
            "{parameter} should be a 1d array, got an array of shape {shape} instead.",
            parameter=parameter,
            shape=tuple(data.shape),
        )
    if should_warn:
        from sklearn.exceptions import DataConversionWarning

        warn(DataConversionWarning(f"A column-vector {parameter} was passed when a 1d array was expected."))
    return open_frame(data)[0]
