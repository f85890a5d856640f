"""Random samples of a table's rows, stratified by its target."""

import numpy as np

from voisin.jit.arrays import Vector
from voisin.tables.table import Table

_REGRESSION_STRATUM_COUNT = 10


def draw_stratified_sample(
    strata: Vector[np.intp], sample_size: int, seed: int, *, min_per_stratum: int = 1
) -> Vector[np.intp]:
    """Return the ascending indices of about `sample_size` random rows, or of all rows if there are no more.

    Each stratum contributes at least `min_per_stratum` rows, or all of its rows if it has fewer.
    """
    if len(strata) <= sample_size:
        return np.arange(len(strata))
    stratum_sizes = np.bincount(strata)
    quotas = allocate_quotas(stratum_sizes, sample_size, min_quota=min_per_stratum, max_quotas=stratum_sizes)
    _, ranks = shuffle_within_strata(strata, np.random.default_rng(seed))
    return np.flatnonzero(ranks < quotas[strata])


def compute_strata(table: Table) -> Vector[np.intp]:
    """Return the stratum of each row: its class code, or one of up to 10 quantile bins for regression."""
    assert table.target is not None
    if not table.is_regression:
        return table.target.astype(np.intp)
    stratum_count = max(1, min(_REGRESSION_STRATUM_COUNT, len(table) // _REGRESSION_STRATUM_COUNT))
    return np.searchsorted(np.sort(table.target), table.target) * stratum_count // len(table)


def shuffle_within_strata(
    strata: Vector[np.intp], rng: np.random.Generator
) -> tuple[Vector[np.intp], Vector[np.intp]]:
    """Return the row indices, sorted by stratum and shuffled within it, and each row's rank there."""
    permutation = rng.permutation(len(strata))
    ranks = np.empty_like(permutation)
    ranks[permutation] = rank_within_strata(strata[permutation])
    stratum_sizes = np.bincount(strata)
    stratum_offsets = np.cumsum(stratum_sizes) - stratum_sizes
    row_order = np.empty_like(permutation)
    row_order[stratum_offsets[strata] + ranks] = np.arange(len(strata))
    return row_order, ranks


def rank_within_strata(strata: Vector[np.intp]) -> Vector[np.intp]:
    """Return, for each row, the number of earlier rows of its stratum."""
    stratum_sizes = np.bincount(strata)
    stratum_offsets = np.cumsum(stratum_sizes) - stratum_sizes
    sorted_ranks = np.arange(len(strata)) - np.repeat(stratum_offsets, stratum_sizes)
    ranks = np.empty(len(strata), np.intp)
    ranks[np.argsort(strata, kind="stable")] = sorted_ranks
    return ranks


def allocate_quotas(
    sizes: Vector[np.intp], total: int, *, min_quota: int, max_quotas: Vector[np.intp]
) -> Vector[np.intp]:
    """Allocate `total` in proportion to `sizes` by the largest remainder method.

    The quotas are then clipped to `min_quota` and `max_quotas`, so their sum may differ from `total`.
    """
    exact_quotas = sizes * (total / sizes.sum())
    quotas = exact_quotas.astype(np.intp)
    remainders = np.where(quotas < max_quotas, exact_quotas - quotas, -1)
    quotas[np.argsort(-remainders, kind="stable")[: total - quotas.sum()]] += 1
    clipped_quotas: Vector[np.intp] = np.minimum(np.maximum(quotas, min_quota), np.maximum(max_quotas, 0))
    return clipped_quotas
