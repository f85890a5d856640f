"""Synthetic datasets of many shapes and distributions, for finding inputs on which Voisin is slow.

Each `_draw_*` function takes a random generator and a `(row_count, column_count)` shape.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tables import ClassificationTask


class ShapeCase(NamedTuple):
    """A benchmark case. Its data is generated on demand by `create_task`."""

    create_task: Callable[[], ClassificationTask]
    k: int


def _draw_uniform(rng, shape):
    return rng.random(shape)


def _draw_correlated(rng, shape):
    """Draw from eight latent factors plus Gaussian noise, which resembles real measurements."""
    row_count, column_count = shape
    factors = rng.normal(size=(row_count, 8))
    loadings = rng.normal(size=(8, column_count))
    return factors @ loadings + rng.normal(size=shape)


def _draw_log_normal(rng, shape):
    return rng.lognormal(sigma=2, size=shape)


def _draw_sparse_counts(rng, shape):
    return rng.poisson(0.05, shape).astype(float)


def _draw_duplicates(rng, shape):
    """Sample with replacement from 200 distinct Gaussian rows."""
    row_count, column_count = shape
    distinct_rows = rng.normal(size=(200, column_count))
    return distinct_rows[rng.integers(200, size=row_count)]


def _draw_with_missing_values(rng, shape):
    missing_mask = rng.random(shape) < 0.4
    return np.where(missing_mask, np.nan, rng.normal(size=shape))


def _draw_high_cardinality(level_count, rng, shape):
    """Draw Gaussian columns and one nominal column with `level_count` levels."""
    row_count, column_count = shape
    frame = pd.DataFrame(rng.normal(size=(row_count, column_count - 1))).add_prefix("x")
    return frame.assign(code=rng.permutation(np.arange(row_count) % level_count).astype(str))


def _draw_pareto(rng, shape):
    return rng.pareto(1.5, shape)


def _draw_cauchy(rng, shape):
    return rng.standard_cauchy(shape)


def _draw_normal(rng, shape):
    return rng.normal(size=shape)


def _draw_embeddings(rng, shape):
    """Draw unit vectors around 200 centers, with a power-law decay of variance along the latent axes."""
    _, column_count = shape
    rotation = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
    axis_scales = np.arange(1, column_count + 1)[:, None] ** -0.35
    centers = _draw_duplicates(rng, shape)
    latent_vectors = centers + 1.5 * rng.normal(size=shape)
    embeddings = latent_vectors @ (rotation * axis_scales)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def _draw_mixed(rng, shape):
    """Draw correlated columns, and discretize half of them into up to six nominal levels."""
    row_count, column_count = shape
    numeric_count = column_count // 2
    numeric_frame = pd.DataFrame(_draw_correlated(rng, (row_count, numeric_count))).add_prefix("x")
    latent_frame = pd.DataFrame(_draw_correlated(rng, (row_count, column_count - numeric_count))).add_prefix(
        "c"
    )
    nominal_frame = (latent_frame // 2).clip(-3, 2).astype(int).astype(str)
    return numeric_frame.join(nominal_frame)


def generate_task(
    draw_features,
    row_count,
    column_count,
    query_count,
    class_count=2,
    should_sort=False,
    query_shift=0,
    seed=2027,
):
    """Generate a task with features from `draw_features` and uniformly random labels.

    `should_sort` orders the training rows by their first column. `query_shift` is added to every test value.
    """
    rng = np.random.default_rng(seed)
    X = draw_features(rng, (row_count + query_count, column_count))
    X_train, X_test = X[:row_count], X[row_count:]
    if should_sort:
        X_train = X_train[np.argsort(X_train[:, 0])]
    if query_shift:
        X_test = X_test + query_shift
    return ClassificationTask(X_train, rng.integers(class_count, size=row_count), X_test)


def _create_case(draw_features, row_count, column_count, query_count, k=5, **task_options):
    create_task = partial(generate_task, draw_features, row_count, column_count, query_count, **task_options)
    return ShapeCase(create_task, k)


SHAPE_CASES = {
    "2 columns": _create_case(_draw_uniform, 100_000, 2, 20_000),
    "8 columns": _create_case(_draw_correlated, 100_000, 8, 10_000),
    "500 columns": _create_case(_draw_correlated, 10_000, 500, 2_000),
    "20,000 columns": _create_case(_draw_correlated, 500, 20_000, 200),
    "100 rows": _create_case(_draw_mixed, 100, 8, 50),
    "2,000 rows": _create_case(_draw_correlated, 2_000, 20, 500),
    "a million rows": _create_case(_draw_correlated, 1_000_000, 6, 20_000),
    "k = 1": _create_case(_draw_correlated, 30_000, 20, 5_000, k=1),
    "k = 50": _create_case(_draw_correlated, 30_000, 20, 5_000, k=50),
    "k = 500": _create_case(_draw_correlated, 30_000, 20, 2_000, k=500),
    "uniform noise": _create_case(_draw_uniform, 30_000, 50, 3_000),
    "heavy tails": _create_case(_draw_log_normal, 30_000, 40, 3_000),
    "sparse counts": _create_case(_draw_sparse_counts, 20_000, 300, 2_000),
    "mostly duplicates": _create_case(_draw_duplicates, 100_000, 10, 10_000),
    "sorted rows": _create_case(_draw_correlated, 50_000, 12, 5_000, should_sort=True),
    "many missing values": _create_case(_draw_with_missing_values, 30_000, 20, 3_000),
    "10,000 levels": _create_case(partial(_draw_high_cardinality, 10_000), 10_000, 5, 500),
    "50,000 levels": _create_case(partial(_draw_high_cardinality, 50_000), 100_000, 5, 2_000),
    "wide, log-normal": _create_case(_draw_log_normal, 1_275, 6_000, 425),
    "wide, Pareto": _create_case(_draw_pareto, 3_400, 1_500, 850),
    "Cauchy noise": _create_case(_draw_cauchy, 20_000, 30, 3_000),
    "a shifted sample": _create_case(_draw_normal, 50_000, 30, 2_000, query_shift=30),
    "mixed": _create_case(_draw_mixed, 30_000, 20, 5_000),
    "500 classes": _create_case(_draw_correlated, 30_000, 20, 5_000, class_count=500),
    "one sample row": _create_case(_draw_correlated, 50_000, 20, 1),
    "a million sample rows": _create_case(_draw_correlated, 500, 8, 1_000_000),
}


LONG_RUNNING_CASES = {
    "embeddings of 384": _create_case(_draw_embeddings, 60_000, 384, 6_000),
    "embeddings of 768": _create_case(_draw_embeddings, 30_000, 768, 5_000),
    "embeddings of 1,536": _create_case(_draw_embeddings, 20_000, 1_536, 4_000),
    "a million rows": _create_case(_draw_correlated, 1_000_000, 10, 100_000),
    "a table of 300,000": _create_case(_draw_correlated, 300_000, 40, 10_000),
}
DISTRIBUTIONS = {
    "uniform": _draw_uniform,
    "normal": _draw_normal,
    "correlated": _draw_correlated,
    "log-normal": _draw_log_normal,
    "Pareto": _draw_pareto,
    "Cauchy": _draw_cauchy,
    "sparse counts": _draw_sparse_counts,
    "duplicates": _draw_duplicates,
    "missing values": _draw_with_missing_values,
    "mixed": _draw_mixed,
    "embeddings": _draw_embeddings,
}
