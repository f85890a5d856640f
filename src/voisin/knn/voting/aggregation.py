"""Weights and values of search results, in which identical training rows may come as one item."""

from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import IndexVector, TargetVector, Vector
from voisin.search.index import Neighbors, RowSource


class AggregatedItems(NamedTuple):
    """For each item of a search result: its number of rows, their total weight, and their value."""

    sizes: Vector[np.int32]
    weights: Vector[np.float64]
    values: TargetVector


class RowAggregator:
    """Aggregates one value per training row over the items of search results.

    Integer `values` are class codes, which all rows of an item share. Float `values`, which may have a second
    axis, are averaged with `weights`. If `weights` is None, every row has weight 1.
    """

    def __init__(self, values: TargetVector, weights: Vector[np.float64] | None) -> None:
        self._values = values
        self._weights = weights
        self._is_numeric = values.dtype.kind == "f"
        self._totals_by_source: dict[type, tuple[Vector[np.float64] | None, TargetVector]] = {}

    def aggregate(self, neighbors: Neighbors, excluded_rows: IndexVector | None = None) -> AggregatedItems:
        """Aggregate the items of `neighbors`, without the training row `excluded_rows[i]` for query i."""
        sizes = neighbors.row_counts
        all_weights, all_values = self._weights, self._values
        if (all_weights is not None or self._is_numeric) and sizes.max() > 1:
            all_weights, all_values = self._get_totals(neighbors.source)
        weights = sizes.astype(np.float64) if all_weights is None else all_weights.take(neighbors.row_indices)
        # `take` would copy all of a strided column.
        values = all_values[neighbors.row_indices.astype(np.intp)]
        if excluded_rows is None:
            return AggregatedItems(sizes, weights, values)

        representatives = neighbors.source.get_representative_rows(excluded_rows)
        has_excluded_row = neighbors.row_indices == np.repeat(representatives, np.diff(neighbors.offsets))
        items = np.flatnonzero(has_excluded_row)
        sizes = sizes - has_excluded_row
        excluded_weights = 1.0 if self._weights is None else self._weights[excluded_rows]
        weights[items] = np.maximum(weights[items] - excluded_weights, 0) * (sizes[items] > 0)
        if self._is_numeric:
            weight_ratios = excluded_weights / np.where(weights[items] > 0, weights[items], np.inf)
            values[items] += (weight_ratios * (values[items] - self._values[excluded_rows]).T).T
        return AggregatedItems(sizes, weights, values)

    def _get_totals(self, source: RowSource) -> tuple[Vector[np.float64] | None, TargetVector]:
        """Return the total weight and the value of each set of identical rows, at the index of its first."""
        if type(source) not in self._totals_by_source:
            first_rows = source.get_representative_rows(np.arange(len(self._values)))
            total_weights = np.bincount(first_rows, self._weights).astype(np.float64, copy=False)
            values = self._values
            if self._is_numeric:
                fractions = (1 if self._weights is None else self._weights) / total_weights[first_rows]
                values = np.zeros((len(total_weights), *values.shape[1:]))
                np.add.at(values, first_rows, (fractions * self._values.T).T)
            self._totals_by_source[type(source)] = None if self._weights is None else total_weights, values
        return self._totals_by_source[type(source)]
