"""Training of a sharded k-NN model from the files of a table."""

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from dask.delayed import delayed

from voisin.base.json_values import JsonObject
from voisin.distributed.executor import make_constant_task
from voisin.distributed.shards import ShardedKNN, check_shardable, fit_shards
from voisin.io.paths import FilePaths
from voisin.io.reading.partitions import (
    estimate_text_size,
    infer_schema,
    read_partition,
    split_into_partitions,
)
from voisin.io.reading.sample import Sample
from voisin.knn.settings import KNNSettings
from voisin.tables.options import ReadOptions

if TYPE_CHECKING:
    from distributed import Client

# Batches are large because each is searched in every shard, which may have been spilled to disk.
VALUES_PER_BATCH = 1 << 21
_MAX_SHARD_BYTES = 1 << 30
# Building a shard takes several times the size of its text, and the worker also holds its earlier shards.
_MEMORY_PER_TEXT_BYTE = 16


def fit_files(
    client: "Client",
    settings: KNNSettings,
    source: FilePaths,
    options: ReadOptions,
    sample: Sample,
    shard_count: int | None,
) -> ShardedKNN:
    """Fit a sharded model to the files of `source`. If `shard_count` is None, select it automatically."""
    check_shardable(settings)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    thread_count = sum(worker["nthreads"] for worker in workers)
    if shard_count is None:
        shard_count = _select_shard_count(source, workers)
    partitions = split_into_partitions(source, shard_count, options)
    schema = infer_schema(source, options, sample=sample)
    readers = [
        delayed(make_constant_task(partial(read_partition, partition, schema, options)))()
        for partition in partitions
    ]
    replica_count = max(1, len(workers) // len(partitions))
    threads_per_shard = -(-thread_count // len(partitions))
    split_count = max(replica_count, threads_per_shard)
    return fit_shards(settings, readers, replica_count=replica_count, split_count=split_count)


def _select_shard_count(source: FilePaths, workers: Collection[JsonObject]) -> int:
    """Return the smallest shard count at which a shard fits in the memory of each worker thread.

    Every query is searched in every shard, so fewer shards are faster. A count above half the number of
    workers is rounded up to a multiple of that number.
    """
    thread_memory_limits = [
        worker["memory_limit"] // worker["nthreads"] for worker in workers if worker["memory_limit"]
    ]
    shard_size_limits = [limit // _MEMORY_PER_TEXT_BYTE for limit in thread_memory_limits]
    max_shard_bytes: int = min([_MAX_SHARD_BYTES, *shard_size_limits])
    shard_count = max(1, -(-estimate_text_size(source) // max_shard_bytes))
    if 2 * shard_count <= len(workers):
        return shard_count
    return -(-shard_count // len(workers)) * len(workers)
