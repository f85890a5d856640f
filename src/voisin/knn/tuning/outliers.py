"""Detection of outliers in the target and the features, which would otherwise dominate tuning."""

from dataclasses import replace

import numpy as np

from voisin.base.notices import notify
from voisin.base.threads import Threads, make_slices
from voisin.encoding.encoder import Encoder
from voisin.encoding.robust import compute_robust_moments
from voisin.tables.inference.outliers import find_trimmed_range, is_outside_range
from voisin.tables.table import Table

_MIN_ROWS = 20
_ELEMENTS_PER_SLICE = 1 << 17


def clip_target_outliers(table: Table) -> Table:
    """Clip outliers of a regression target to the trimmed range. Return `table` itself if there are none."""
    if not table.is_regression or np.count_nonzero(table.is_usable) < _MIN_ROWS:
        return table
    assert table.target is not None
    lower_bound, upper_bound = find_trimmed_range(table.target[table.is_usable])
    is_outlier = is_outside_range(table.target, lower_bound, upper_bound)
    if not is_outlier.any():
        return table
    notify(
        "target_outliers_clipped",
        "The target is an outlier in {row_count:count:row}, and is clipped to the range "
        "{lower_bound:number:6} to {upper_bound:number:6} for fitting. If such values are valid, use the "
        "logarithm of the target, or set `adjust=False`.",
        row_count=int(is_outlier.sum()),
        lower_bound=float(lower_bound),
        upper_bound=float(upper_bound),
    )
    target = np.where(is_outlier, table.target.clip(lower_bound, upper_bound), table.target)
    return replace(table, target=target)


def needs_robust_scaling(table: Table, encoder: Encoder, jobs: int) -> bool:
    """Return whether outliers dominate a column's standard deviation, so scaling would flatten the rest."""
    if len(table) < _MIN_ROWS:
        return False
    moments = encoder.moments
    # A column with such an outlier has a range of at least 4 standard deviations.
    candidate_indices = np.flatnonzero(moments.high - moments.low > 4 * moments.std)

    def has_dominant_outlier(column_slice: slice) -> bool:
        column_indices = candidate_indices[column_slice]
        robust_stds = compute_robust_moments(table.numbers[:, column_indices], 1).std
        for j in column_indices[moments.std[column_indices] > 3 * robust_stds]:
            values = table.numbers[:, j]
            lower_bound, upper_bound = find_trimmed_range(values[~np.isnan(values)])
            if is_outside_range(np.array([moments.low[j], moments.high[j]]), lower_bound, upper_bound).any():
                return True
        return False

    column_slices = make_slices(len(candidate_indices), 1 + _ELEMENTS_PER_SLICE // len(table))
    return any(Threads(jobs).map(has_dominant_outlier, column_slices))
