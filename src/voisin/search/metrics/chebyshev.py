"""The Chebyshev distance: max(w d) over the columns, for weights w and scaled differences d."""

import numpy as np

from voisin.jit.arrays import Matrix, OutMatrix
from voisin.jit.compiler import kernel
from voisin.jit.lanes import broadcast, independent_range, reduce_max, select_max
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
    """Write the maximum term between each query and each row to `reduced_distances`."""
    for query_index in range(len(padded_queries)):
        for i in independent_range(len(rows.codes)):
            maxima = combine_terms(
                select_max, scaling, padded_queries, query_index, rows, i, broadcast(0.0), 0
            )
            reduced_distances[query_index, i] = reduce_max(maxima)


CHEBYSHEV = Metric(power=1, reduction=np.maximum, scan_kernel=_scan_rows)
