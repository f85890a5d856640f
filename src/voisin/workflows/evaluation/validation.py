"""Validation of an evaluation's parameters and tables, before any model is fitted."""

from dataclasses import replace

import numpy as np

from voisin.base.errors import InputError
from voisin.families import ModelSettings
from voisin.jit.arrays import Vector
from voisin.knn.settings import KNNSettings
from voisin.tables.table import Table

DEFAULT_FOLD_COUNT = 5
MAX_CLASSES = 5000
# The AUC needs the probability of every class for every test row in memory.
MAX_PROBABILITIES = 500_000_000


def validate_folds(
    settings: ModelSettings, folds: object, *, has_test: bool, has_time: bool
) -> int | str | None:
    """Validate `folds`, and return a fold count, "loo", or None for a single split by test table or time."""
    if has_test and (folds is not None or has_time):
        raise InputError(
            "conflicting_split_parameters",
            "`test` and `{parameter}` both determine the test rows. Pass only one of them.",
            parameter="time" if folds is None else "folds",
        )
    if folds is None:
        return None if has_test or has_time else DEFAULT_FOLD_COUNT
    text = str(folds).lower()
    if text == "loo":
        _check_leave_one_out(settings, has_time=has_time)
        return "loo"
    if not (text.isdecimal() and len(text) < 19 and int(text) > 1):
        raise InputError(
            "invalid_folds",
            "`folds` must be an integer of at least 2, or 'loo', not {value:quoted}.",
            value=str(folds),
        )
    return int(text)


def _check_leave_one_out(settings: ModelSettings, *, has_time: bool) -> None:
    """Raise `InputError` unless `settings` is untuned k-NN and the rows have no times."""
    if has_time:
        raise InputError(
            "leave_one_out_with_time",
            "`folds='loo'` would train on rows that are later than the test row. With `time`, set `folds` to "
            "a number of rolling folds.",
        )
    if not isinstance(settings, KNNSettings):
        raise InputError(
            "leave_one_out_with_lvq",
            "`folds='loo'` supports only knn, because LVQ would be trained once per row. Use `folds=10`.",
        )
    if not settings.is_untuned:
        raise InputError(
            "leave_one_out_with_tuning",
            "`folds='loo'` fits a single model, so `n_neighbors='auto'`, `keep`, `tune=True`, `adjust`, "
            "`weights='kriging'` and `reduce_hubs` would be fitted on the test rows, and the scores would be "
            "optimistic. Use `folds=10`, which fits them within each fold.",
        )


def select_usable_test_rows(test: Table) -> tuple[Table, Vector[np.intp]]:
    """Return the rows of `test` that can be scored, without metadata, and their indices."""
    if not test.labeled_mask.any():
        raise InputError(
            "no_labeled_test_rows",
            "The target is missing in every test row, so no row can be scored.",
            file=test.source,
        )
    return select_usable_rows(replace(test, metadata=None, line_numbers=None), 1.0)


def select_usable_rows(table: Table, test_fraction: float) -> tuple[Table, Vector[np.intp]]:
    """Return the usable rows of `table` and their indices, after checking the size limits.

    `test_fraction` is the fraction of the rows for which probabilities will be stored.
    """
    class_count = len(table.labels)
    if class_count > MAX_CLASSES:
        raise InputError(
            "too_many_classes_to_evaluate",
            "The target has {class_count:,} classes, but an evaluation supports at most {max_class_count:,}. "
            "Check `target`. If it is a regression target, declare it with `numeric`.",
            class_count=class_count,
            max_class_count=MAX_CLASSES,
            file=table.source,
        )
    if test_fraction * len(table) * class_count > MAX_PROBABILITIES:
        raise InputError(
            "too_many_probabilities",
            "An evaluation supports at most {max_probability_count:,} test rows × classes, but the table has "
            "{row_count:,} rows and {class_count:,} classes. Pass a smaller test table with `test`.",
            max_probability_count=MAX_PROBABILITIES,
            row_count=len(table),
            class_count=class_count,
            file=table.source,
        )
    row_indices = table.find_usable_rows()
    if len(row_indices) < len(table):
        table = table.take(row_indices)
    return table, row_indices


def check_fold_k(
    settings: ModelSettings, min_training_row_count: int, fold_count: int, *, is_rolling: bool = False
) -> None:
    """Raise `InputError` if a fixed k exceeds the row count of the smallest training set of any fold."""
    if not isinstance(settings, KNNSettings):
        return
    k = settings.fixed_k or 0
    if k > min_training_row_count:
        raise InputError(
            "too_few_rows_in_fold",
            "`n_neighbors` is {k:,}, but with {fold_count:,} folds one model has only "
            "{row_count:count:training row}. Lower `n_neighbors`, use `n_neighbors='auto'`, or {fold_change} "
            "`folds`.",
            k=k,
            fold_count=fold_count,
            row_count=min_training_row_count,
            fold_change="lower" if is_rolling else "raise",
        )
