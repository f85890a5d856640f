"""Aligned partitions of several Dask collections.

Each run of a shuffle orders the rows differently, so collections that must align go into one expression.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import dask.dataframe as dd
from dask.delayed import Delayed

from voisin.distributed.dask_internals import count_repartitioning_steps
from voisin.distributed.workers import compute_tasks

if TYPE_CHECKING:
    import pandas as pd


def compute_aligned(collections: Sequence[dd.DataFrame | dd.Series]) -> "Sequence[pd.DataFrame | pd.Series]":
    """Compute Dask frames and series as pandas objects whose rows are aligned."""
    single_partitions = [collection.repartition(npartitions=1) for collection in collections]
    results: Sequence[pd.DataFrame | pd.Series] = compute_tasks(zip_partitions(single_partitions))[0]
    return results


def zip_partitions(collections: Sequence[dd.DataFrame | dd.Series]) -> list[Delayed]:
    """Return one delayed tuple per partition index, with that partition of each of `collections`."""
    # Without divisions, the collections need not have the same index.
    collections = [collection.clear_divisions() for collection in collections]
    zipped = dd.map_partitions(_make_tuple, *collections, meta=(None, object), enforce_metadata=False)
    # `simplify` drops unused columns, but may repeat a shuffle for each collection. A full optimization would
    # also fuse the partitions of each file, depending on the columns that are read from it.
    simplified = zipped.simplify()
    if count_repartitioning_steps(simplified) <= count_repartitioning_steps(zipped):
        zipped = simplified
    delayed_tuples: list[Delayed] = zipped.to_delayed(optimize_graph=False)
    return delayed_tuples


def _make_tuple(*partitions: object) -> tuple[object, ...]:
    return partitions
