"""The base class of the classifiers: probabilities, prediction sets and the decision rule."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from voisin.api.docstrings import fill_docstring
from voisin.api.estimator import ModelT, TableEstimator, require_scorable_rows
from voisin.api.types import FrameLike, LabelArray, VectorLike
from voisin.calibration.decision import DecisionRule
from voisin.io.reading.vectors import read_classes
from voisin.tables.levels import MISSING, UNSEEN, match_labels
from voisin.tables.parsing.typed import format_label


@dataclass(eq=False, repr=False, kw_only=True)
class TableClassifier(ClassifierMixin, TableEstimator[ModelT]):
    """The parameters and methods that `KNNClassifier` and `LVQClassifier` share."""

    positive: object = None
    threshold: float | str | None = None
    cost: Mapping[str, float] | None = None
    min_confidence: float | None = None

    @fill_docstring
    def predict(self, X: FrameLike) -> LabelArray:
        """Predict the class of each row.

        Parameters
        ----------
        $X_queries

        Returns
        -------
        ndarray of shape (n_queries,)
            The class labels. With `min_confidence` the dtype is object, and an abstention is None. For a Dask
            frame, the result is a lazy series.

        See Also
        --------
        predict_proba : Predict class probabilities.

        Examples
        --------
        >>> from voisin import KNNClassifier
        >>> KNNClassifier(1).fit([[0], [10]], ["a", "b"]).predict([[8]]).tolist()
        ['b']
        """
        predictions: LabelArray = self._predict(X)
        return predictions

    @fill_docstring
    def predict_proba(self, X: FrameLike) -> NDArray[np.float64]:
        """Predict the probability of each class.

        Parameters
        ----------
        $X_queries

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The probabilities, in the order of `classes_`. For a Dask frame, the result is a lazy frame.

        See Also
        --------
        predict : Predict the most probable class, or apply the decision threshold.

        Examples
        --------
        >>> from voisin import KNNClassifier
        >>> model = KNNClassifier(2).fit([[0], [1], [10]], ["a", "b", "b"])
        >>> model.predict_proba([[0.4]]).round(6).tolist()
        [[0.5, 0.5]]
        """
        probabilities: NDArray[np.float64] = self._predict(X, return_probabilities=True)
        return probabilities

    @fill_docstring
    def predict_set(self, X: FrameLike, level: float = 0.9) -> NDArray[np.bool_]:
        """Predict conformal sets of classes with coverage `level`.

        The first call calibrates the sets on held-out training rows.

        Parameters
        ----------
        $X_queries
        level : float, default=0.9
            The probability that a row's set contains its true class, from 0.001 to below 1.

        Returns
        -------
        ndarray of bool of shape (n_queries, n_classes)
            Whether each class of `classes_` is in each row's set.

        See Also
        --------
        predict_proba : Predict class probabilities.

        Examples
        --------
        >>> from voisin import KNNClassifier, read_table
        >>> table = read_table("penguins.tab")
        >>> KNNClassifier().fit(table).predict_set(table.X[:1]).tolist()
        [[True, False, False]]
        """
        prediction_sets = self._predict_conformal(X, level)
        return self._layout.reorder_class_columns(prediction_sets)

    @property
    def threshold_(self) -> float | None:
        """The decision threshold in use, which "auto" may have selected."""
        self._get_predictor()
        threshold: float | None = self._calibrated_predictor.decision.effective_threshold
        return threshold

    @fill_docstring
    def score(self, X: FrameLike, y: VectorLike, sample_weight: VectorLike = None) -> float:
        """Return the accuracy on `X`. An abstention counts as an error.

        Parameters
        ----------
        $X_scored

        Returns
        -------
        float
            The weighted fraction of correct predictions.

        See Also
        --------
        voisin.evaluate : Compute more metrics, on held-out rows.

        Examples
        --------
        >>> from voisin import KNNClassifier
        >>> KNNClassifier(1).fit([[0], [10]], ["a", "b"]).score([[1], [2]], ["a", "b"])
        0.5
        """
        predictions, y, weights = self._predict_for_scoring(X, y, sample_weight)
        true_classes = read_classes(y, len(predictions))
        labeled_mask = require_scorable_rows(true_classes.codes != MISSING)
        true_codes = match_labels(true_classes.labels, self.model_.labels)[0][
            true_classes.codes[labeled_mask]
        ]
        true_labels = self._layout.decode_predictions(np.maximum(true_codes, 0))
        is_correct = (true_codes != UNSEEN) & (true_labels == predictions[labeled_mask])
        return float(np.average(is_correct, weights=None if weights is None else weights[labeled_mask]))

    def _build_decision(self) -> DecisionRule:
        positive = None if self.positive is None else format_label(self.positive)
        return DecisionRule().apply_overrides(
            positive=positive, threshold=self.threshold, cost=self.cost, min_confidence=self.min_confidence
        )
