"""Resolution of the parameters that select columns of a frame by label, by index or by boolean mask."""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from voisin.base.errors import InputError
from voisin.io.frames.base import Frame
from voisin.tables.names import ColumnNames

_Item = TypeVar("_Item")


def resolve_nominal_indices(frame: Frame, nominal: object) -> list[int]:
    """Return the indices of the columns of `frame` that the `nominal` parameter selects."""
    keys = [] if nominal is None else normalize_nominal_selector(nominal, frame.column_names)
    if not _is_mask(keys):
        return [resolve_column_index(key, frame, "nominal") for key in keys]
    if len(keys) != frame.shape[1]:
        raise InputError(
            "nominal_mask_length_mismatch",
            "`nominal` is a mask of {mask_length:count:value}, but X has {column_count:count:column}.",
            mask_length=len(keys),
            column_count=frame.shape[1],
        )
    return np.flatnonzero(np.asarray(keys)).tolist()


def normalize_nominal_selector(nominal: Any, column_names: Sequence[str]) -> list[Hashable]:
    """Return the `nominal` parameter as a list of column keys or of booleans.

    A mask that is indexed by `column_names`, as a pandas series may be, is reordered to match them.
    """
    is_single_key = isinstance(nominal, str | Integral)
    keys: list[Hashable] = [nominal] if is_single_key else to_list(nominal)
    if _is_mask(keys) and hasattr(nominal, "items"):
        mask_by_name = {str(key): is_selected for key, is_selected in nominal.items()}
        if mask_by_name.keys() == set(column_names):
            return [mask_by_name[name] for name in column_names]
    return keys


def _is_mask(keys: Sequence[object]) -> bool:
    return bool(keys) and all(map(_is_boolean, keys))


def _is_boolean(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def to_list(values: Iterable[_Item]) -> list[_Item]:
    """Return `values` as a list. The elements of an Arrow array are converted to Python objects."""
    items: list[_Item] = values.to_pylist() if hasattr(values, "to_pylist") else list(values)
    return items


def resolve_column_index(key: Hashable, frame: Frame, parameter: str) -> int:
    """Return the index of the column of `frame` that `key` selects. Errors name `parameter`.

    `key` is tried as a column label, then as a zero-based index that may be negative, and then as a name.
    """
    if frame.column_keys is not None and key in frame.column_keys:
        column_index = frame.column_keys.index(key)
        # True equals 1, but must not select the column with the label 1.
        if _is_boolean(key) == _is_boolean(frame.column_keys[column_index]):
            return column_index
    column_count = frame.shape[1]
    if isinstance(key, Integral) and not isinstance(key, bool) and -column_count <= int(key) < column_count:
        return int(key) % column_count
    return ColumnNames(frame.column_names).require_index(str(key), parameter)
