"""Compare the search throughput with the peak rate at which one core can compare bytes.

Usage: python -m benchmarks.limit
"""

from functools import partial

import numpy as np

from benchmarks import tables
from benchmarks.harness import describe_hardware, measure_best_time, print_header, print_row
from voisin import KNNClassifier
from voisin.jit.arrays import Array3D, Vector
from voisin.jit.compiler import kernel
from voisin.jit.lanes import LANE_COUNT, allocate_aligned_zeros
from voisin.search.tree.arrays import TILE_SIZE
from voisin.search.tree.simd import (
    SUBTILE_SIZE,
    add_byte_counts,
    add_differences,
    has_less_equal,
    make_zero_sums,
    reduce_row_sums,
)

COLUMN_GROUP_COUNT = 32
QUERY_WORD_COUNT = 100_000
TRAINING_SIZE = 50_000
QUERY_COUNT = 2000


@kernel
def run_inner_loop(tiles: Array3D[np.uint8], query_words: Vector[np.int64]) -> bool:
    """Run only the byte filter's inner instruction, on one subtile that stays in the L1 cache."""
    sums = make_zero_sums()
    for query_word in query_words:
        for group_index in range(tiles.shape[1]):
            sums = add_differences(sums, tiles, (0, group_index, 0), query_word)
    # If `reduce_row_sums` directly follows the loop, LLVM spills `sums` on AVX2, which more than halves the
    # throughput. The call to `add_byte_counts` prevents that.
    return has_less_equal(reduce_row_sums(add_byte_counts(make_zero_sums(), sums)), 0)


def measure_peak_throughput():
    """Return the number of bytes that `run_inner_loop` compares per second."""
    tiles = allocate_aligned_zeros((1, COLUMN_GROUP_COUNT, TILE_SIZE * LANE_COUNT), np.uint8)
    query_words = np.arange(QUERY_WORD_COUNT, dtype=np.int64)
    run_inner_loop(tiles, query_words)
    seconds, _ = measure_best_time(partial(run_inner_loop, tiles, query_words))
    return QUERY_WORD_COUNT * COLUMN_GROUP_COUNT * SUBTILE_SIZE * LANE_COUNT / seconds


def measure_predict_throughput(column_count):
    """Return the number of feature values that a single-threaded `predict` compares per second."""
    # The tree cannot prune on noise, so every training value is compared with every query.
    X, y = tables.generate_gaussian_mixture(TRAINING_SIZE + QUERY_COUNT, column_count, class_count=1)
    model = KNNClassifier(n_jobs=1).fit(X[:TRAINING_SIZE], y[:TRAINING_SIZE])
    model.predict(X[:1])
    seconds, _ = measure_best_time(partial(model.predict, X[TRAINING_SIZE:]))
    return TRAINING_SIZE * QUERY_COUNT * column_count / seconds


def main():
    print(describe_hardware(), end="\n\n")
    peak_throughput = measure_peak_throughput()
    print_header("Work on one core", "Billion cells a second", "Of the limit")
    print_row("The inner instruction alone", f"{peak_throughput / 1e9:.0f}", "100%")
    for column_count in (32, 128, 256):
        throughput = measure_predict_throughput(column_count)
        print_row(
            f"`predict`, {column_count} columns of noise",
            f"{throughput / 1e9:.0f}",
            f"{throughput / peak_throughput:.0%}",
        )


if __name__ == "__main__":
    main()
