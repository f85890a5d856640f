from fractions import Fraction
from functools import reduce
from statistics import pstdev

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voisin.encoding.moments import Moments


@given(
    offset=st.sampled_from([0, 1e9, -3e14]),
    split_indices=st.lists(st.integers(0, 200), max_size=4),
    seed=st.integers(0, 100),
)
def test_merged_chunk_moments_match_exact_statistics(offset, split_indices, seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(200) < 0.2, np.nan, offset + 50 * rng.normal(size=200))
    observed_values = values[~np.isnan(values)]
    chunks = np.split(values, sorted(split_indices))
    moments = reduce(Moments.merge, (Moments.from_array(chunk[:, None]) for chunk in chunks))
    expected_mean = float(sum(map(Fraction, observed_values)) / len(observed_values))
    assert moments.mean[0] == (expected_mean if offset else pytest.approx(expected_mean, abs=1e-13))
    assert moments.std[0] == pytest.approx(pstdev(observed_values.tolist()), rel=1e-12)
    assert moments.value_count[0] == len(observed_values)
    assert moments.low[0] == observed_values.min()
    assert moments.high[0] == observed_values.max()


def test_has_variance_ignores_rounding_error_and_missing_values():
    columns = [[0.1] * 3, [0.1 + 0.2, 0.3, 0.3], [np.nan] * 3, [0, 0, 1e-200], [1e9, 1e9, 1e9 + 0.001]]
    moments = Moments.from_array(np.array(columns).T.copy())
    assert moments.has_variance.tolist() == [False, False, False, True, True]
