import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from voisin.tables.inference.outliers import _SUFFICIENT_TAIL_LENGTH, find_inlier_ranges
from voisin.tables.inference.tails import select_tails


@given(st.integers(0, 1000), st.integers(1, 60))
def test_tails_give_the_same_inliers_as_all_values(seed, distinct_count):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(distinct_count, size=(200, 30)).astype(float)
    for value in (1e4, -1e4, np.nan):
        numbers += np.where(rng.random(numbers.shape) < 0.02, value * rng.uniform(1, 2, numbers.shape), 0)
    column_indices = np.flatnonzero(rng.random(30) < 0.9)
    tails = select_tails(numbers, _SUFFICIENT_TAIL_LENGTH, column_indices)
    for column, column_tails in zip(numbers.T[column_indices], tails, strict=True):
        distinct_values = np.unique(column[~np.isnan(column)])
        expected = {*distinct_values[:_SUFFICIENT_TAIL_LENGTH], *distinct_values[-_SUFFICIENT_TAIL_LENGTH:]}
        assert set(column_tails[~np.isnan(column_tails)]) == expected
    np.testing.assert_array_equal(find_inlier_ranges(tails), find_inlier_ranges(numbers.T[column_indices]))
