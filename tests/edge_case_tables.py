"""Generated tables whose columns are edge cases for a neighbor search."""

import numpy as np
import pandas as pd


def _insert_missing_values(rng, values):
    return np.where(rng.random(len(values)) < 0.25, None if values.dtype == object else np.nan, values)


def _generate_levels(rng, row_count, level_count):
    return np.array([f"l{code}" for code in rng.integers(level_count, size=row_count)], object)


COLUMN_GENERATORS = {
    "normal": lambda rng, row_count: rng.normal(size=row_count),
    "uniform": lambda rng, row_count: rng.random(row_count),
    "small integers": lambda rng, row_count: rng.integers(4, size=row_count).astype(float),
    "tenths": lambda rng, row_count: rng.integers(30, size=row_count) / 10,
    "heavy tail": lambda rng, row_count: rng.standard_cauchy(row_count) ** 3,
    "sparse": lambda rng, row_count: rng.poisson(0.05, row_count).astype(float),
    "huge offset": lambda rng, row_count: 4e12 + rng.integers(50, size=row_count),
    "sentinel": lambda rng, row_count: np.where(
        rng.random(row_count) < 0.02, 1e12, rng.normal(size=row_count)
    ),
    "tiny": lambda rng, row_count: rng.random(row_count) * 1e-200,
    "huge magnitude": lambda rng, row_count: rng.normal(size=row_count) * 1e200,
    "sorted": lambda rng, row_count: np.sort(rng.normal(size=row_count)),
    "constant": lambda rng, row_count: np.full(row_count, 0.1),
    "empty": lambda rng, row_count: np.full(row_count, np.nan),
    "missing values": lambda rng, row_count: _insert_missing_values(rng, rng.normal(size=row_count)),
    "two levels": lambda rng, row_count: _generate_levels(rng, row_count, 2),
    "five levels": lambda rng, row_count: _generate_levels(rng, row_count, 5),
    "many levels": lambda rng, row_count: _generate_levels(rng, row_count, 700),
    "levels with missing values": lambda rng, row_count: _insert_missing_values(
        rng, _generate_levels(rng, row_count, 3)
    ),
}
MIXED_COLUMN_KINDS = [
    "normal",
    "small integers",
    "missing values",
    "five levels",
    "levels with missing values",
]


def generate_split_table(kinds, row_count, *, sample_row_count=40, class_count=3, seed=0):
    """Generate training rows, their labels, and a sample that ends with duplicates of training rows."""
    rng = np.random.default_rng(seed)
    total_row_count = row_count + sample_row_count
    frame = pd.DataFrame(
        {f"{kind} {index}": COLUMN_GENERATORS[kind](rng, total_row_count) for index, kind in enumerate(kinds)}
    )
    order = rng.permutation(total_row_count)
    training = frame.iloc[np.sort(order[:row_count])]
    sample = frame.iloc[[*order[row_count:], *order[: min(row_count, 5)]]]
    labels = rng.integers(class_count, size=row_count)
    return training.reset_index(drop=True), labels, sample.reset_index(drop=True)
