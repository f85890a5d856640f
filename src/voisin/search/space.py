"""The search space: the training rows and the definition of the distance between rows."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from voisin.encoding.rows import ABSENT, EncodedRows
from voisin.jit.arrays import IndexVector, Matrix, Vector, make_read_only
from voisin.jit.lanes import allocate_aligned_zeros, pad_to_lanes
from voisin.search.metrics.metric import Metric
from voisin.search.terms import MAX_DIFFERENCE, RowArrays, Scaling, write_terms


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """Encoded training rows, with the metric, the column scales and the column weights of their distance."""

    encoded_rows: EncodedRows
    metric: Metric
    scales: Vector[np.float64]
    """The factor that multiplies a difference, per numeric column."""
    weights: Vector[np.float64]
    """The weights of the numeric columns, followed by those of the nominal columns."""
    duplicate_keys: Vector[np.int32] | None = None
    """A key per row. Identical rows may be merged into one result item only if their keys are equal."""
    groups: Vector[np.int32] | None = None
    """A group code per row. A query can exclude the rows of one group."""

    @cached_property
    def row_arrays(self) -> RowArrays:
        """Read-only views of the training rows, for kernels."""
        return make_read_only(RowArrays, self.encoded_rows.numbers, self.encoded_rows.codes)

    @cached_property
    def scaling(self) -> Scaling:
        """The scales and the weights, combined into one factor per column of a padded row."""
        numeric_count = len(self.scales)
        nominal_slice = self._nominal_slice
        weight_factors = self.weights ** (1 / self.metric.power)
        scales, max_differences = allocate_aligned_zeros((2, pad_to_lanes(nominal_slice.stop)), np.float64)
        scales[:numeric_count] = self.scales * weight_factors[:numeric_count]
        max_differences[:numeric_count] = MAX_DIFFERENCE
        scales[nominal_slice] = max_differences[nominal_slice] = weight_factors[numeric_count:]
        return make_read_only(Scaling, scales, max_differences, nominal_slice.start, self.metric.power == 2)

    @property
    def _nominal_slice(self) -> slice:
        """The positions of the nominal columns in a padded row."""
        start = pad_to_lanes(len(self.scales))
        return slice(start, start + len(self.weights) - len(self.scales))

    def pad_rows(self, rows: EncodedRows) -> Matrix[np.float64]:
        """Return `rows` in the padded layout that `voisin.search.terms` describes."""
        padded_rows = np.zeros((len(rows), len(self.scaling.scales)))
        padded_rows[:, : len(self.scales)] = rows.numbers
        padded_rows[:, self._nominal_slice] = (
            np.where(rows.codes == ABSENT, np.nan, rows.codes) if rows.is_partial else rows.codes
        )
        return padded_rows

    def compute_terms(
        self, queries: EncodedRows, query_indices: IndexVector, row_indices: IndexVector
    ) -> Matrix[np.float64]:
        """Compute the terms between each query `query_indices[i]` and the training row `row_indices[i]`.

        The result has shape (column count, pair count).
        """
        terms = np.empty((len(row_indices), len(self.scaling.scales)))
        index_pairs = np.array([query_indices, row_indices], np.int32)
        query_arrays = make_read_only(RowArrays, queries.numbers, queries.codes)
        write_terms(self.row_arrays, self.scaling, query_arrays, index_pairs, terms)
        return np.concatenate([terms.T[: len(self.scales)], terms.T[self._nominal_slice]])

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the fields. The cached read-only views would be writable after unpickling."""
        return SearchSpace, tuple(getattr(self, field.name) for field in fields(self))
