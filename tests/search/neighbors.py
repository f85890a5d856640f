"""Collection of the results of an `Index` into matrices."""

import numpy as np

from voisin.search.ordering import select_k_nearest


def find_neighbors(index, queries, k, groups=None):
    """Return the distances and the row indices of the `k` nearest neighbors of each query."""
    distances = np.empty((len(queries), k))
    row_indices = np.empty((len(queries), k), int)

    def store_neighbors(neighbors):
        query_indices = neighbors.query_indices
        distances[query_indices], row_indices[query_indices] = select_k_nearest(neighbors, k)

    index.find_nearest(queries, k, store_neighbors, groups=groups, jobs=2)
    return distances, row_indices
