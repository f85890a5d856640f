"""The mean and the standard deviation of winsorized columns, which are robust to outliers."""

import numpy as np

from voisin.base.threads import Threads, make_slices
from voisin.encoding.moments import Moments
from voisin.jit.arrays import Matrix, Vector

# In median absolute deviations from the median. For normal data this equals 3 standard deviations.
_CLIP_THRESHOLD = 4.5
_ELEMENTS_PER_SLICE = 1 << 18


def compute_robust_moments(numbers: Matrix[np.float64], jobs: int) -> Moments:
    """Compute the moments of each column of `numbers`, after clipping it at `_CLIP_THRESHOLD`.

    The median absolute deviation excludes values that equal the median. A nearly constant column, such as a
    rare flag, therefore keeps its other values and approximately its ordinary standard deviation.
    """

    def compute_clip_bounds(column_slice: slice) -> Matrix[np.float64]:
        columns = numbers[:, column_slice].T.copy()
        medians = _compute_row_medians(columns)
        deviations = np.abs(columns - medians[:, None])
        deviations[deviations == 0] = np.nan
        margins = _CLIP_THRESHOLD * np.nan_to_num(_compute_row_medians(deviations))
        bounds: Matrix[np.float64] = np.nan_to_num(medians) + np.outer([-1, 1], margins)
        return bounds

    column_slices = make_slices(numbers.shape[1], 1 + _ELEMENTS_PER_SLICE // max(1, len(numbers)))
    slice_bounds = Threads(jobs).map(compute_clip_bounds, column_slices)
    lower_bounds, upper_bounds = np.hstack([np.empty((2, 0)), *slice_bounds])
    return Moments.from_array(numbers.clip(lower_bounds, upper_bounds), jobs)


def _compute_row_medians(matrix: Matrix[np.float64]) -> Vector[np.float64]:
    """Sort each row of `matrix` in place, and return its median, ignoring NaN. An all-NaN row gives NaN."""
    matrix.sort()
    last_indices = np.maximum(np.count_nonzero(~np.isnan(matrix), axis=1) - 1, 0)
    row_indices = np.arange(len(matrix))
    lower_medians: Vector[np.float64] = matrix[row_indices, last_indices // 2]
    upper_medians: Vector[np.float64] = matrix[row_indices, (last_indices + 1) // 2]
    return lower_medians / 2 + upper_medians / 2
