"""The metrics that sum their terms: Manhattan, Σ w d / p; Euclidean, √(Σ w d² / p); and cosine, 1 − cos.

Here w is a column's weight, d is its scaled difference, and p is the feature count.
"""

import operator

import numpy as np

from voisin.jit.arrays import Matrix, OutMatrix
from voisin.jit.compiler import kernel
from voisin.jit.lanes import broadcast, independent_range, reduce_sum
from voisin.search.metrics.metric import Metric
from voisin.search.terms import RowArrays, Scaling, combine_terms, estimate_interpreted_scan


@kernel(
    interpreter_cost=lambda rows, scaling, queries, _: estimate_interpreted_scan(
        len(queries), len(rows.codes), scaling
    )
)
def _scan_rows(
    rows: RowArrays,
    scaling: Scaling,
    padded_queries: Matrix[np.float64],
    reduced_distances: OutMatrix[np.float64],
) -> None:
    """Write the sum of the terms between each query and each row to `reduced_distances`."""
    for query_index in range(len(padded_queries)):
        for i in independent_range(len(rows.codes)):
            sums = combine_terms(
                operator.add, scaling, padded_queries, query_index, rows, i, broadcast(0.0), 0
            )
            reduced_distances[query_index, i] = reduce_sum(sums)


MANHATTAN = Metric(power=1, reduction=np.add, scan_kernel=_scan_rows)
EUCLIDEAN = Metric(power=2, reduction=np.add, scan_kernel=_scan_rows)
COSINE = EUCLIDEAN._replace(is_angular=True)
