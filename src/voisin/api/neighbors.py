"""The `NearestNeighbors` estimator, and the neighbor queries that all k-NN estimators have."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from voisin.api.docstrings import fill_docstring
from voisin.api.types import FrameLike
from voisin.api.unsupervised import UnsupervisedEstimator
from voisin.base.threads import count_jobs
from voisin.base.validation import check_choice, check_integer, check_number
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import IndexVector
from voisin.knn.neighbor_index import NeighborIndex
from voisin.knn.radius import RadiusNeighbors, check_pair_count, find_radius_neighbors

_GRAPH_MODES = ("connectivity", "distance")


class NeighborsMixin:
    """Adds k-nearest-neighbor queries to an estimator that holds a `NeighborIndex`."""

    n_jobs: int | None
    _encode_rows: Callable[..., EncodedRows]

    @fill_docstring
    def kneighbors(
        self, X: FrameLike = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the k nearest training rows of each query, in ascending order of distance and then of index.

        Parameters
        ----------
        $X_or_training_rows
        n_neighbors : int, default=None
            The number of neighbors. None is the value of the estimator.
        return_distance : bool, default=True
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            The distances, if `return_distance` is set.
        indices : ndarray of shape (n_queries, n_neighbors)
            The indices of the neighbors among the rows that `fit` received.

        See Also
        --------
        kneighbors_graph : The same as a sparse matrix.

        Examples
        --------
        >>> from voisin import NearestNeighbors
        >>> distances, indices = NearestNeighbors(2, scale=False).fit([[0], [1], [5]]).kneighbors([[4]])
        >>> distances.tolist(), indices.tolist()
        ([[1.0, 3.0]], [[2, 1]])
        """
        neighbor_index = self._get_neighbor_index(needs_all_rows=X is None)
        jobs = count_jobs(self.n_jobs)
        k = self._get_default_k() if n_neighbors is None else n_neighbors
        queries = None if X is None else self._encode_rows(X, jobs)
        check_integer("n_neighbors", k, 1)
        row_count = len(neighbor_index.rows)
        query_count = row_count if queries is None else len(queries)
        check_pair_count(min(k, row_count) * query_count, "n_neighbors")
        distances, row_indices = neighbor_index.find_nearest(queries, k, jobs=jobs)
        input_indices = self._to_input_indices(row_indices)
        return (distances, input_indices) if return_distance else input_indices

    @fill_docstring
    def kneighbors_graph(
        self, X: FrameLike = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> csr_matrix:
        """Compute the graph from each query to its k nearest training rows.

        Parameters
        ----------
        $X_or_training_rows
        n_neighbors : int, default=None
            The number of neighbors. None is the value of the estimator.
        $graph_mode

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit)
            One stored value per query and neighbor.

        See Also
        --------
        kneighbors : The same as dense arrays.

        Examples
        --------
        >>> from voisin import NearestNeighbors
        >>> NearestNeighbors(2).fit([[0], [1], [5]]).kneighbors_graph([[4]]).toarray().tolist()
        [[0.0, 1.0, 1.0]]
        """
        check_choice("mode", mode, _GRAPH_MODES)
        distances, row_indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, row_indices.size + 1, row_indices.shape[1])
        return self._build_graph(RadiusNeighbors(offsets, distances.ravel(), row_indices.ravel()), mode)

    @property
    def n_samples_fit_(self) -> int:
        """The number of rows that `fit` received."""
        return len(self._get_neighbor_index().rows)

    def _get_default_k(self) -> int:
        raise NotImplementedError

    def _get_neighbor_index(self, needs_all_rows: bool = False) -> NeighborIndex:
        """Return the fitted index. With `needs_all_rows`, raise an error if `fit` dropped any row."""
        raise NotImplementedError

    def _to_input_indices(self, row_indices: IndexVector) -> IndexVector:
        """Convert indices of indexed rows to indices of the rows that `fit` received."""
        return row_indices

    def _build_graph(self, neighbors: RadiusNeighbors, mode: str) -> csr_matrix:
        values = neighbors.distances if mode == "distance" else np.ones(len(neighbors.row_indices))
        shape = (len(neighbors.offsets) - 1, self.n_samples_fit_)
        return csr_matrix((values, neighbors.row_indices, neighbors.offsets), shape)


@fill_docstring
@dataclass(eq=False, repr=False)
class NearestNeighbors(
    NeighborsMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, UnsupervisedEstimator
):
    """Exact neighbor search over numeric and nominal columns with missing values.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default number of neighbors of `kneighbors`.
    metric : {"manhattan", "euclidean", "cosine", "chebyshev"}, default="manhattan"
        The distance.
    $feature_weights
    $column_types
    $scale
    $n_jobs
    radius : float, default=1.0
        The default radius of `radius_neighbors`. A row at exactly this distance is included.
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph from `transform` stores distances or ones.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of rows that `fit` received.
    $feature_attributes

    See Also
    --------
    KNNClassifier : Classification with the same distance.

    Examples
    --------
    >>> from voisin import NearestNeighbors
    >>> X = [[1.0, "red"], [1.2, "red"], [3.0, "blue"], [3.3, "blue"]]
    >>> NearestNeighbors(2).fit(X).kneighbors([[3.2, "blue"]], return_distance=False).tolist()
    [[3, 2]]
    """

    _: KW_ONLY
    radius: float = 1.0
    mode: str = "distance"

    def fit(self, X: FrameLike, y: object = None) -> Self:
        """Store the rows to search. As in scikit-learn, they may be fewer than `n_neighbors`.

        Parameters
        ----------
        X : frame, array-like or sparse matrix of shape (n_samples, n_features), Table or path
            The rows to search.
        y : object, default=None
            Ignored.

        Returns
        -------
        NearestNeighbors
            The fitted estimator.

        Examples
        --------
        >>> from voisin import NearestNeighbors
        >>> NearestNeighbors().fit([[0], [1], [5]]).n_samples_fit_
        3
        """
        check_choice("mode", self.mode, _GRAPH_MODES)
        check_number("radius", self.radius, 0, np.inf)
        settings, training_input = self._read_training_input(X)
        self._neighbor_index = NeighborIndex.fit(settings, training_input.table, count_jobs(self.n_jobs))
        self._n_features_out = len(training_input.table)
        return self

    @fill_docstring
    def transform(self, X: FrameLike) -> csr_matrix:
        """Compute the neighbor graph of `X`, for estimators that take a precomputed one.

        With `mode="distance"` each query has one extra neighbor, since a training row is its own nearest.

        Parameters
        ----------
        $X_queries

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit)
            One stored value per query and neighbor.

        See Also
        --------
        kneighbors_graph : The graph for any number of neighbors.

        Examples
        --------
        >>> from voisin import NearestNeighbors
        >>> NearestNeighbors(1, scale=False).fit([[0], [1], [5]]).transform([[4]]).toarray().tolist()
        [[0.0, 3.0, 1.0]]
        """
        k = self.n_neighbors + 1 if self.mode == "distance" else self.n_neighbors
        return self.kneighbors_graph(X, k, self.mode)

    @fill_docstring
    def radius_neighbors(
        self,
        X: FrameLike = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find all training rows within a distance of each query.

        Parameters
        ----------
        $X_or_training_rows
        radius : float, default=None
            The maximum distance, inclusive. None is the value of the estimator.
        return_distance : bool, default=True
            Whether to return the distances too.
        sort_results : bool, default=False
            Whether to sort each query's neighbors by distance. Otherwise they are sorted by index.

        Returns
        -------
        distances : ndarray of arrays of shape (n_queries,)
            The distances of each query's neighbors, if `return_distance` is set.
        indices : ndarray of arrays of shape (n_queries,)
            The indices of each query's neighbors.

        See Also
        --------
        radius_neighbors_graph : The same as a sparse matrix.

        Examples
        --------
        >>> from voisin import NearestNeighbors
        >>> model = NearestNeighbors(scale=False).fit([[0], [1], [5]])
        >>> model.radius_neighbors([[4]], radius=3, return_distance=False)[0].tolist()
        [1, 2]
        """
        offsets, distances, row_indices = self._find_radius_neighbors(X, radius, sort_results)
        indices_by_query = _split_by_query(row_indices.astype(np.intp), offsets)
        return (
            (_split_by_query(distances, offsets), indices_by_query) if return_distance else indices_by_query
        )

    @fill_docstring
    def radius_neighbors_graph(
        self,
        X: FrameLike = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> csr_matrix:
        """Compute the graph from each query to all training rows within a distance.

        Parameters
        ----------
        $X_or_training_rows
        radius : float, default=None
            The maximum distance, inclusive. None is the value of the estimator.
        $graph_mode
        sort_results : bool, default=False
            Whether to sort each query's stored values by distance. Otherwise they are sorted by index.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_queries, n_samples_fit)
            One stored value per query and neighbor.

        See Also
        --------
        radius_neighbors : The same as arrays.

        Examples
        --------
        >>> from voisin import NearestNeighbors
        >>> model = NearestNeighbors(scale=False).fit([[0], [1], [5]])
        >>> model.radius_neighbors_graph([[4]], radius=3).toarray().tolist()
        [[0.0, 1.0, 1.0]]
        """
        check_choice("mode", mode, _GRAPH_MODES)
        return self._build_graph(self._find_radius_neighbors(X, radius, sort_results), mode)

    def _find_radius_neighbors(
        self, X: FrameLike, radius: float | None, sort_results: bool
    ) -> RadiusNeighbors:
        neighbor_index = self._get_neighbor_index()
        jobs = count_jobs(self.n_jobs)
        queries = None if X is None else self._encode_rows(X, jobs)
        radius = self.radius if radius is None else radius
        return find_radius_neighbors(
            neighbor_index, queries, radius, sort_by_distance=sort_results, jobs=jobs
        )

    def _get_default_k(self) -> int:
        return self.n_neighbors

    def _get_neighbor_index(self, needs_all_rows: bool = False) -> NeighborIndex:
        self._check_is_fitted("_neighbor_index")
        return self._neighbor_index

    def _get_encoder(self) -> Encoder:
        return self._get_neighbor_index().encoder


def _split_by_query(values: NDArray[np.generic], offsets: NDArray[np.int64]) -> NDArray[np.object_]:
    segments = (values[start:stop] for start, stop in pairwise(offsets.tolist()))
    return np.fromiter(segments, np.object_, len(offsets) - 1)
