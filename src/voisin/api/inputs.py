"""Reading the training and test rows of a function or estimator: frames, arrays, tables or paths."""

import os
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from voisin.api.layout import FrameLayout
from voisin.api.types import FrameLike, NominalColumns, OrdinalLevels, VectorLike
from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.io.frames.adapters import Frame, is_dask_frame, is_dask_series, open_frame
from voisin.io.frames.selectors import resolve_nominal_indices
from voisin.io.paths import expand_user
from voisin.io.reading.frames import (
    attach_frame_metadata,
    attach_target,
    create_target_column,
    infer_frame_schema,
    read_features,
)
from voisin.io.reading.sample import open_sample
from voisin.io.reading.train_test import read_train_test
from voisin.io.reading.vectors import read_groups, read_times, read_weights
from voisin.tables.inference.target_kind import infer_target_kind
from voisin.tables.options import ReadOptions
from voisin.tables.schema import Schema, get_ordinal_levels
from voisin.tables.table import Table


class TrainingInput(NamedTuple):
    """The user's training rows as a `Table`, with what is needed to convert results back."""

    table: Table
    test_table: Table | None
    layout: FrameLayout
    frame: Frame
    """The features as the user passed them, to resolve column selectors. For a `Table` it has no rows."""


def read_training_input(
    X: FrameLike,
    y: VectorLike,
    *,
    nominal: NominalColumns,
    ordinal: OrdinalLevels = None,
    is_regression: bool = False,
    has_target: bool = True,
    sample_weight: VectorLike = None,
    groups: VectorLike = None,
    time: VectorLike = None,
    test: FrameLike = None,
    jobs: int,
) -> TrainingInput:
    """Read the arguments of `fit` or of a workflow function. Without `has_target`, `y` is ignored."""
    X, y, sample_weight, groups, time = compute_dask_inputs(X, y, sample_weight, groups, time)
    test_table = None
    if paths := extract_paths(X):
        # The two files are read together, since the test file's columns help to infer the target.
        X, test_table, _ = read_train_test(paths, extract_paths(test), ReadOptions(jobs=jobs))
    if isinstance(X, Table):
        layout = FrameLayout.from_schema(X.schema, X.labels)
        frame = open_frame(X.take(slice(0)).X)
        _check_table_arguments(X, frame, y, nominal, ordinal)
        table = X if has_target else X.drop_target()
        if is_regression and not table.is_regression:
            raise InputError(
                "regressor_on_class_target",
                "The table's target holds classes. For regression, pass it to read_table in `numeric`.",
            )
    else:
        frame = open_frame(X)
        target_column = create_target_column(y, is_regression=is_regression) if has_target else None
        schema = infer_frame_schema(frame, target_column, nominal, ordinal)
        table = read_features(frame, schema, range(len(frame)), copy=True, jobs=jobs)
        label_values = None
        if has_target:
            table, label_values = attach_target(table, y)
        table = attach_frame_metadata(table, frame)
        layout = FrameLayout.from_frame(frame, label_values)
    if sample_weight is not None:
        table = replace(table, weights=read_weights(sample_weight, len(table)))
    if groups is not None:
        table = replace(table, groups=read_groups(groups, len(table)))
    if time is not None:
        table = replace(table, times=read_times(time, len(table)))
    if test is not None and test_table is None:
        test_table = read_test_input(test, table.schema, table.labels, layout, jobs)
    return TrainingInput(table, test_table, layout, frame)


def _check_table_arguments(
    table: Table, frame: Frame, y: VectorLike, nominal: NominalColumns, ordinal: OrdinalLevels
) -> None:
    """Reject arguments that would change the target or the column types of a table that is already parsed."""
    features = table.schema.features
    if (
        y is not None
        or set(ordinal or ()) - set(get_ordinal_levels(table.schema))
        or any(features[index].kind != "nominal" for index in resolve_nominal_indices(frame, nominal))
    ):
        raise InputError(
            "frame_arguments_with_table",
            "y, `nominal` and `ordinal` apply only to a frame or an array. For a file, pass the options to "
            "read_table.",
        )


def read_test_input(
    test: FrameLike, schema: Schema, labels: tuple[str, ...], layout: FrameLayout, jobs: int
) -> Table:
    """Read the argument `test` by the training `schema`. Its class codes extend `labels`."""
    if paths := extract_paths(test):
        with open_sample(paths, ReadOptions(jobs=jobs)) as sample:
            return sample.read_test_set(schema, labels).table
    if isinstance(test, Table):
        X, y = test.X, test.y
    elif isinstance(test, tuple) and len(test) == 2:
        X, y = compute_dask_inputs(*test)
    else:
        raise InputError(
            "invalid_test_argument", "`test` must be a path, a table from read_table, or a pair (X, y)."
        )
    return read_labeled_rows(X, y, schema, layout, "test").recode_labels(labels)


def read_labeled_rows(
    X: FrameLike, y: VectorLike, schema: Schema, layout: FrameLayout, parameter: str
) -> Table:
    """Read rows and targets that have the training columns. Errors name the argument `parameter`."""
    frame = open_frame(X)
    if frame.column_keys is None and len(frame) != len(layout.columns):
        raise InputError(
            "column_count_mismatch",
            "`{parameter}` has {column_count:count:column}, but the training rows have {expected_count:,}.",
            parameter=parameter,
            column_count=len(frame),
            expected_count=len(layout.columns),
        )
    table = layout.read_table(frame, schema, "the model")
    return attach_target(table, y)[0]


def extract_paths(argument: FrameLike) -> list[str] | None:
    """Return the expanded paths if `argument` is a path or a list of paths, and otherwise None."""
    items = argument if isinstance(argument, list) else [argument]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return [expand_user(path) for path in items]
    return None


def compute_dask_inputs(*arguments: FrameLike) -> list[FrameLike]:
    """Compute the Dask collections among `arguments` with aligned rows, and return the others unchanged."""
    dask_mask = [is_dask_frame(argument) or is_dask_series(argument) for argument in arguments]
    if not any(dask_mask):
        return list(arguments)
    from voisin.distributed.partitions import compute_aligned

    results = iter(compute_aligned(list(compress(arguments, dask_mask))))
    return [
        next(results) if is_dask else argument for argument, is_dask in zip(arguments, dask_mask, strict=True)
    ]


def is_regression_target(y: VectorLike) -> bool:
    """Infer whether `y` is a regression target, where no estimator or parameter says so."""
    values = np.asarray(y)
    if values.dtype.kind not in "fiu":
        return False
    distinct_values = np.unique(values[np.isfinite(values)])
    target_kind = infer_target_kind(distinct_values)
    if target_kind == "ambiguous":
        notify(
            "integer_target_read_as_classes",
            "y has {value_count:,} distinct integers, which are read as classes. For regression, pass "
            "regression=True to audit, or KNNRegressor estimators to compare.",
            value_count=len(distinct_values),
        )
    return target_kind == "regression"
