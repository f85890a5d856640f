"""Detection of outliers in numeric columns. They are often typing errors or codes for a missing value."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from voisin.base.diagnostics import Diagnostic
from voisin.base.threads import make_slices
from voisin.jit.arrays import Matrix, Vector
from voisin.tables.inference.tails import select_tails
from voisin.tables.parsing.column_notices import MAX_LISTED_COLUMNS, ColumnNotices
from voisin.tables.table import Table

# The gap that separates an outlier from the inliers, as a multiple of their range.
OUTLIER_GAP_FACTOR = 8
# Values such as 999 and -99.99 are common missing-value codes, so a smaller gap suffices.
_NINES_GAP_FACTOR = 1
_NINES_PATTERN = re.compile(r"-?9{2,}(?:\.9+|\.0)")
# These two limits count distinct values. The first applies to each tail of a column.
_MAX_OUTLIERS = 5
_MIN_INLIERS = 5
# The total for each number of low and of high outliers.
_OUTLIER_COUNTS = np.add.outer(np.arange(_MAX_OUTLIERS + 1), np.arange(_MAX_OUTLIERS + 1))
# Columns are screened on these numbers of leading rows, so that few need a full sort.
_SCREEN_ROW_COUNTS = (32, 2048, 32_768)
# This many distinct values at each end of a column give the same inliers as all of its values.
_SUFFICIENT_TAIL_LENGTH = 3 * _MAX_OUTLIERS
_TRIM_DIVISOR = 1000
_BLOCK_ELEMENT_COUNT = 1 << 22

ValueGetter = Callable[[Vector[np.intp], int], Matrix[np.float64]]
"""A function from column indices and a row count to the leading values, of shape (n_columns, n_rows)."""


def report_frame_outliers(
    table: Table,
    extremes: Matrix[np.float64] | None = None,
    *,
    is_scaling_robust: bool = False,
    jobs: int = 1,
) -> None:
    """Report the outliers in the dense numeric features and the regression target of a data frame.

    `extremes` holds the minima and the maxima of the numeric features, if they are already computed.
    """
    feature_names = [column.name for column in table.schema.numeric]
    for names, numbers, column_extremes in (
        (feature_names, table.numbers, extremes),
        (["y"], table.target, None),
    ):
        if not (isinstance(numbers, np.ndarray) and numbers.dtype.kind == "f" and numbers.size):
            continue
        numbers = numbers.reshape(len(table), -1)
        if column_extremes is None:
            column_extremes = np.array([np.fmin.reduce(numbers), np.fmax.reduce(numbers)])
        get_values = partial(_get_matrix_values, numbers)
        report_outliers(
            names,
            column_extremes,
            get_values,
            len(table),
            get_tails=partial(select_tails, numbers, _SUFFICIENT_TAIL_LENGTH, jobs=jobs),
            is_scaling_robust=is_scaling_robust,
        )


def _get_matrix_values(
    numbers: Matrix[np.float64], column_indices: Vector[np.intp], row_count: int
) -> Matrix[np.float64]:
    """Return the first `row_count` rows of `numbers` at the ascending `column_indices`, transposed."""
    first_rows = numbers[:row_count]
    if len(column_indices) == numbers.shape[1]:
        return first_rows.T
    return first_rows.take(column_indices, axis=1).T


def report_outliers(
    names: Sequence[str],
    extremes: Matrix[np.float64],
    get_values: ValueGetter,
    row_count: int,
    *,
    get_tails: Callable[[Vector[np.intp]], Matrix[np.float64]] | None = None,
    missing_option_value: str | None = None,
    file: str | None = None,
    is_scaling_robust: bool,
) -> None:
    """Issue one notice for all columns that have outliers.

    `extremes`, of shape (2, n_columns), holds the minima and the maxima. `missing_option_value` lists the
    current missing-value markers of a file, and is None for a data frame. `get_tails` maps column indices
    to the result of `select_tails`, which saves sorting those columns.
    """
    candidate_indices = np.arange(len(names) if row_count else 0)
    for screen_row_count in _SCREEN_ROW_COUNTS[: 1 if get_tails else None]:
        if not len(candidate_indices):
            break
        leading_values = get_values(candidate_indices, screen_row_count)
        candidate_indices = candidate_indices[
            _find_candidate_mask(leading_values, extremes[:, candidate_indices])
        ]
        if screen_row_count >= row_count:
            break
    if not len(candidate_indices):
        return

    notice = _create_outlier_notice(missing_option_value, is_scaling_robust=is_scaling_robust)
    notices = ColumnNotices(file)
    reported_count = 0
    block_size = len(candidate_indices) if get_tails else 1 + _BLOCK_ELEMENT_COUNT // row_count
    for block in make_slices(len(candidate_indices), block_size):
        column_indices = candidate_indices[block]
        values = get_tails(column_indices) if get_tails else get_values(column_indices, row_count)
        inlier_minima, inlier_maxima = find_inlier_ranges(values)
        minima, maxima = extremes[:, column_indices]
        for index in np.flatnonzero((inlier_minima > minima) | (inlier_maxima < maxima)):
            detail = None
            if reported_count < MAX_LISTED_COLUMNS:
                [column_values] = get_values(column_indices[[index]], row_count)
                detail = _describe_outliers(column_values, inlier_minima[index], inlier_maxima[index])
            notices.add(notice, names[column_indices[index]], detail)
            reported_count += 1
    notices.report()


def _create_outlier_notice(missing_option_value: str | None, *, is_scaling_robust: bool) -> Diagnostic:
    """Create the notice about outliers. It recommends robust scaling unless `is_scaling_robust`."""
    if missing_option_value is None:
        missing_hint = Diagnostic("nan_hint", "replace it with NaN")
    else:
        missing_hint = Diagnostic(
            "missing_hint", "add it to `missing={markers!r}`", markers=missing_option_value
        )
    scaling_hint = None
    if not is_scaling_robust:
        scaling_hint = Diagnostic(
            "scaling_hint",
            " If they are valid, they will dominate the other values, so set `scale='robust'`.",
        )
    return Diagnostic(
        "outliers",
        "Found outliers in {columns}. If one marks a missing value, {missing_hint}.{scaling_hint}",
        missing_hint=missing_hint,
        scaling_hint=scaling_hint,
    )


def find_inlier_ranges(values: Matrix[np.float64]) -> tuple[Vector[np.float64], Vector[np.float64]]:
    """Return the minimum and the maximum inlier of each column. `values` has shape (n_columns, n_rows).

    Outliers are up to `_MAX_OUTLIERS` distinct values in each tail, separated from the inliers by a gap of
    `OUTLIER_GAP_FACTOR` times the range of the inliers. Of several such splits, the one with the most
    outliers is selected.
    """
    tail_length = _MAX_OUTLIERS + 1
    lower_tails, upper_tails, distinct_counts = _get_distinct_tails(values, np.arange(tail_length))
    # The axes are the column, the number of low outliers, and the number of high outliers.
    inlier_ranges = upper_tails[:, None, :] - lower_tails[:, :, None]
    # The gap before each value, in units of the gap factor of the outlier that precedes it.
    gaps = np.full((2, *lower_tails.shape), np.inf)
    tails = np.array([lower_tails, upper_tails])
    gaps[..., 1:] = np.abs(tails[..., 1:] - tails[..., :-1]) / _get_gap_factors(tails[..., :-1])
    low_gaps, high_gaps = gaps
    inlier_counts = distinct_counts[:, None, None] - _OUTLIER_COUNTS
    is_valid = (low_gaps[:, :, None] > inlier_ranges) & (high_gaps[:, None, :] > inlier_ranges)
    is_valid &= inlier_counts >= np.maximum(_MIN_INLIERS, 2 * _OUTLIER_COUNTS)
    best_splits = (is_valid * _OUTLIER_COUNTS).reshape(len(values), -1).argmax(axis=1)
    low_counts, high_counts = np.divmod(best_splits, tail_length)
    column_indices = np.arange(len(values))
    return lower_tails[column_indices, low_counts], upper_tails[column_indices, high_counts]


def find_trimmed_range(values: Vector[np.float64]) -> tuple[float, float]:
    """Return the range of the inliers, without the lowest and the highest 0.1% of `values` (at least one)."""
    trimmed_count = max(1, len(values) // _TRIM_DIVISOR)
    ranks = [trimmed_count, -1 - trimmed_count]
    low, high = np.partition(values, ranks)[ranks]
    [inlier_low], [inlier_high] = find_inlier_ranges(values[None])
    return float(max(low, inlier_low)), float(min(high, inlier_high))


def is_outside_range(values: Vector[np.float64], low: float, high: float) -> Vector[np.bool_]:
    """Return the mask of the outliers for inliers from `low` to `high`. A range of zero width has none."""
    is_distant: Vector[np.bool_] = np.abs(values - values.clip(low, high)) > OUTLIER_GAP_FACTOR * (high - low)
    return is_distant & (high > low)


def _find_candidate_mask(
    leading_values: Matrix[np.float64], extremes: Matrix[np.float64]
) -> Vector[np.bool_]:
    """Return the mask of the columns that may have outliers.

    It compares `extremes` with the central `leading_values`, whose range is at most that of the inliers.
    """
    lower_tails, upper_tails, distinct_counts = _get_distinct_tails(leading_values, None)
    central_minima = lower_tails[:, 0]
    central_maxima = upper_tails[:, 0]
    with np.errstate(invalid="ignore"):
        gaps = np.array([central_minima - extremes[0], extremes[1] - central_maxima])
        is_distant = gaps > _get_gap_factors(extremes) * (central_maxima - central_minima)
    # With very few distinct leading values, as in a column of mostly zeros, a column is ruled out only if it
    # is a 0/1 flag or has no value outside their range.
    is_flag = (extremes[0] == 0) & (extremes[1] == 1)
    has_other_values = (gaps > 0).any(axis=0) & ~is_flag
    return np.where(distinct_counts >= _MIN_INLIERS - 1, is_distant.any(axis=0), has_other_values)


def _get_distinct_tails(
    values: Matrix[np.float64], ranks: Vector[np.intp] | None
) -> tuple[Matrix[np.float64], Matrix[np.float64], Vector[np.intp]]:
    """Return each row's distinct values at `ranks` in ascending and in descending order, and their count.

    If `ranks` is None, one rank is used: the largest up to `_MAX_OUTLIERS` that leaves three central values.
    """
    sorted_values = values.copy(order="C")
    sorted_values.sort(axis=1)
    flat_values = sorted_values.ravel()
    is_first = np.empty(sorted_values.shape, bool)
    np.greater(flat_values[1:], flat_values[:-1], out=is_first.ravel()[1:])
    # This also gives a row of only NaN one distinct value.
    is_first[:, 0] = True
    if is_first.all():
        distinct_values = flat_values
        distinct_counts = np.full(len(sorted_values), sorted_values.shape[1])
    else:
        distinct_values = sorted_values[is_first]
        distinct_counts = is_first.sum(axis=1)
    row_ends = distinct_counts.cumsum()[:, None]
    if ranks is None:
        offsets = np.minimum(np.maximum(distinct_counts - 3, 0) // 2, _MAX_OUTLIERS)[:, None]
    else:
        offsets = np.minimum(ranks, distinct_counts[:, None] - 1)
    lower_tails = distinct_values[row_ends - distinct_counts[:, None] + offsets]
    upper_tails = distinct_values[row_ends - 1 - offsets]
    return lower_tails, upper_tails, distinct_counts


def _get_gap_factors(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `_NINES_GAP_FACTOR` for each of `values` that consists of nines, else `OUTLIER_GAP_FACTOR`."""
    factors = np.full(values.shape, float(OUTLIER_GAP_FACTOR))
    # Only these values can match the pattern, and formatting every value would be slow.
    is_candidate = np.floor(np.abs(values)) % 100 == 99
    if is_candidate.any():
        factors[is_candidate] = [
            _NINES_GAP_FACTOR if _NINES_PATTERN.fullmatch(str(value)) else OUTLIER_GAP_FACTOR
            for value in values[is_candidate].tolist()
        ]
    return factors


def _describe_outliers(values: Vector[np.float64], inlier_min: float, inlier_max: float) -> Diagnostic:
    """Describe the `values` outside the range from `inlier_min` to `inlier_max`, as a notice's detail."""
    outliers = values[(values < inlier_min) | (values > inlier_max)]
    distinct_outliers = np.unique(outliers).tolist()
    return Diagnostic(
        "outlier_values",
        "{items:join} in {row_count:count:row}; the other values range from {inlier_min:number:6} to "
        "{inlier_max:number:6}",
        items=[Diagnostic("outlier_value", "{value:.15g}", value=value) for value in distinct_outliers],
        values=distinct_outliers,
        row_count=len(outliers),
        inlier_min=float(inlier_min),
        inlier_max=float(inlier_max),
    )
