"""The `KNNClassifier` and `KNNRegressor` estimators."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from voisin.api.classifier import TableClassifier
from voisin.api.docstrings import fill_docstring
from voisin.api.estimator import require_scorable_rows
from voisin.api.knn_base import KNNEstimator
from voisin.api.types import FrameLike, VectorLike
from voisin.io.reading.vectors import read_numeric_vector
from voisin.knn.model import KNNModel
from voisin.knn.settings import KNNSettings


@fill_docstring
@dataclass(eq=False, repr=False, kw_only=True)
class KNNClassifier(TableClassifier[KNNModel], KNNEstimator):
    """Exact k-nearest-neighbor classification over numeric and nominal columns with missing values.

    Rows that tie with the k-th neighbor share the remaining votes, so predictions do not depend on the order
    of the training rows.

    Parameters
    ----------
    $knn_vote
    $feature_weights
    $column_types
    $scale
    $knn_tuning
    $n_jobs
    $decision
    class_weight : "balanced" or mapping, default=None
        The factor of each class's votes, by label. "balanced" gives all classes the same total weight.
    scoring : {"accuracy", "balanced", "auc"}, default="accuracy"
        The metric that `n_neighbors="auto"` and `tune` maximize. "balanced" is the balanced accuracy.

    Attributes
    ----------
    $classifier_attributes
    $knn_attributes
    $feature_attributes

    See Also
    --------
    KNNRegressor : The same for a numeric target.
    LVQClassifier : Classification by a few learned prototypes.

    Examples
    --------
    >>> from voisin import KNNClassifier
    >>> X = [[1.0, "red"], [1.2, "red"], [3.0, "blue"], [3.3, "blue"]]
    >>> model = KNNClassifier(n_neighbors=3).fit(X, ["low", "low", "high", "high"])
    >>> model.predict([[1.1, "red"], [None, "blue"]]).tolist()
    ['low', 'high']
    """

    class_weight: str | Mapping[Any, float] | None = None
    scoring: str = KNNSettings.score


@fill_docstring
class KNNRegressor(RegressorMixin, KNNEstimator):
    """Exact k-nearest-neighbor regression over numeric and nominal columns with missing values.

    A prediction is the mean of the neighbors' targets, weighted by their votes. Tuning minimizes the squared
    error.

    Parameters
    ----------
    $knn_vote
    $feature_weights
    $column_types
    $scale
    $knn_tuning
    $n_jobs

    Attributes
    ----------
    $knn_attributes
    $feature_attributes

    See Also
    --------
    KNNClassifier : The same for classes.

    Examples
    --------
    >>> from voisin import KNNRegressor
    >>> KNNRegressor(n_neighbors=2).fit([[1], [2], [9]], [10, 20, 90]).predict([[1.4]]).tolist()
    [15.0]
    """

    @fill_docstring
    def predict(self, X: FrameLike) -> NDArray[np.float64]:
        """Predict the target of each row.

        Parameters
        ----------
        $X_queries

        Returns
        -------
        ndarray of shape (n_queries,)
            The predictions. For a Dask frame, the result is a lazy series.

        See Also
        --------
        predict_interval : Predict lower and upper bounds.

        Examples
        --------
        >>> from voisin import KNNRegressor
        >>> KNNRegressor(1).fit([[0], [10]], [1.5, 2.5]).predict([[8]]).tolist()
        [2.5]
        """
        predictions: NDArray[np.float64] = self._predict(X)
        return predictions

    @fill_docstring
    def predict_interval(self, X: FrameLike, level: float = 0.9) -> NDArray[np.float64]:
        """Predict conformal intervals with coverage `level`.

        The first call calibrates the intervals on held-out training rows.

        Parameters
        ----------
        $X_queries
        level : float, default=0.9
            The probability that a row's interval contains its true target, from 0.001 to below 1.

        Returns
        -------
        ndarray of shape (n_queries, 2)
            The lower and the upper bound of each row.

        See Also
        --------
        predict : Predict point estimates.

        Examples
        --------
        >>> from voisin import KNNRegressor
        >>> model = KNNRegressor().fit([[x] for x in range(50)], [2.0 * x + x % 3 for x in range(50)])
        >>> [[lower, upper]] = model.predict_interval([[20.5]])
        >>> bool(lower < 42 < upper)
        True
        """
        return self._predict_conformal(X, level)

    @fill_docstring
    def score(self, X: FrameLike, y: VectorLike, sample_weight: VectorLike = None) -> float:
        """Return the coefficient of determination, R², on `X`.

        Parameters
        ----------
        $X_scored

        Returns
        -------
        float
            R², which is 1 for exact predictions.

        See Also
        --------
        voisin.evaluate : Compute more metrics, on held-out rows.

        Examples
        --------
        >>> from voisin import KNNRegressor
        >>> KNNRegressor(1).fit([[0], [10]], [1.0, 2.0]).score([[1], [9]], [1.0, 2.0])
        1.0
        """
        from sklearn.metrics import r2_score

        predictions, y, weights = self._predict_for_scoring(X, y, sample_weight)
        targets = read_numeric_vector(y, len(predictions))
        labeled_mask = require_scorable_rows(~np.isnan(targets))
        weights = None if weights is None else weights[labeled_mask]
        return float(r2_score(targets[labeled_mask], predictions[labeled_mask], sample_weight=weights))
