"""The `Metric` type, and conversions between distances and reduced distances."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voisin.jit.arrays import Matrix, OutMatrix
from voisin.search.terms import RowArrays, Scaling
from voisin.search.ties import get_tie_bounds


class Metric(NamedTuple):
    """A distance, defined as a reduction of column terms. A term is weight × difference ** `power`."""

    power: int
    """The exponent of a difference: 1 or 2."""
    reduction: np.ufunc
    """`np.add`, which the quantized filters support, or `np.maximum`, which requires the box tree."""
    scan_kernel: Callable[[RowArrays, Scaling, Matrix[np.float64], OutMatrix[np.float64]], None]
    """A kernel that writes the reduced distance between each padded query and each row."""
    is_angular: bool = False
    """Whether rows are normalized first, and the distance is half the sum. See `voisin.search.cosine`."""

    @property
    def is_sum(self) -> bool:
        return self.reduction is np.add

    def to_distances(self, reduced_distances: NDArray[np.float64], feature_count: int) -> NDArray[np.float64]:
        """Convert `reduced_distances` to distances.

        A sum is divided by `feature_count`, so that distances are comparable between tables.
        """
        return (reduced_distances / feature_count if self.is_sum else reduced_distances) ** (1 / self.power)

    def to_reduced_distance(self, distance: float, feature_count: int) -> float:
        """Convert `distance` to a reduced distance. This is the inverse of `to_distances`."""
        reduced_distance = feature_count * distance if self.is_sum else distance
        return reduced_distance * distance if self.power == 2 else reduced_distance

    def compute_contributions(
        self, terms: NDArray[np.float64], distances: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Split each `distances[i]` among the features, in proportion to `terms[:, i]`.

        If the reduction is the maximum, only the terms that tie with the maximum contribute.
        """
        if not self.is_sum:
            terms = terms * (terms >= get_tie_bounds(terms.max(axis=0))[0])
        term_sums = np.add.reduce(terms)
        contributions: NDArray[np.float64] = terms * (distances / np.where(term_sums > 0, term_sums, 1))
        return contributions
