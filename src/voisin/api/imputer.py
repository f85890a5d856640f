"""The `KNNImputer` estimator."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from voisin.api.docstrings import fill_docstring
from voisin.api.types import FrameLike, VectorLike
from voisin.api.unsupervised import UnsupervisedEstimator
from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.base.threads import count_jobs
from voisin.encoding.encoder import Encoder
from voisin.io.frames.adapters import Frame, open_frame
from voisin.io.frames.records_adapter import RecordsFrame, is_records
from voisin.io.reading.frames import read_features
from voisin.knn.imputation import Imputer
from voisin.tables.filling.fill import ColumnFill
from voisin.tables.filling.grid import ValueGrid, infer_file_grids, infer_typed_grid
from voisin.tables.schema import Column, Schema
from voisin.tables.table import Table


@fill_docstring
@dataclass(eq=False, repr=False, kw_only=True)
class KNNImputer(OneToOneFeatureMixin, TransformerMixin, UnsupervisedEstimator):
    """Imputation of missing values by the mean, or the vote, of the nearest training rows that have them.

    The distance uses only the columns in which the query has a value. Only nulls and NaNs are imputed. An
    integer column of a frame gets integers, and a time column keeps the precision that it had in `fit`.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of training rows that a value is computed from.
    metric : {"manhattan", "euclidean", "chebyshev"}, default="manhattan"
        The distance.
    $feature_weights
    $column_types
    $scale
    $n_jobs
    weights : {"uniform", "distance"}, default="uniform"
        The weight of a neighbor's vote: constant, or the inverse of its distance.
    add_indicator : bool, default=False
        Whether to append a binary column, `missingindicator_NAME`, for each feature that had missing values
        in `fit`.
    keep_empty_features : bool, default=False
        Whether a feature that had no value in `fit` is filled with 0. Otherwise it is dropped.

    Attributes
    ----------
    $feature_attributes

    See Also
    --------
    NearestNeighbors : Neighbor search with the same distance.

    Examples
    --------
    >>> from voisin import KNNImputer
    >>> X = [[1.0, "red"], [2.0, "red"], [8.0, "blue"], [9.0, "blue"]]
    >>> KNNImputer(2).fit(X).transform([[None, "red"], [7.0, None]]).tolist()
    [[1.5, 'red'], [7.0, 'blue']]
    """

    weights: str = "uniform"
    add_indicator: bool = False
    keep_empty_features: bool = False

    def fit(self, X: FrameLike, y: object = None) -> Self:
        """Store the training rows.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features), or Table
            The rows that values are taken from. The row weights of a `Table` apply.
        y : object, default=None
            Ignored.

        Returns
        -------
        KNNImputer
            The fitted estimator.

        Examples
        --------
        >>> from voisin import KNNImputer
        >>> KNNImputer(1).fit([[1.0, 2.0], [3.0, None]]).n_features_in_
        2
        """
        settings, training_input = self._read_training_input(X, vote=self.weights)
        table, frame = training_input.table, training_input.frame
        is_numeric_array = (
            frame.column_keys is None and frame.get_numeric_block(range(len(frame))) is not None
        )
        self._column_types = [None if is_numeric_array else frame[index].type for index in range(len(frame))]
        if isinstance(X, Table):
            table = replace(table, weights=X.weights)
        grids = {} if is_numeric_array else _infer_grids(table, frame)
        self._imputer = Imputer.fit(settings, table, grids, count_jobs(self.n_jobs))

        features = table.schema.features
        empty_columns = set(self._imputer.empty_columns)
        self._empty_indices = [index for index, column in enumerate(features) if column in empty_columns]
        if self._empty_indices:
            notify(
                "empty_feature",
                "No training row has a value in {column_names:list}, so {column_names:plural:it is/they are} "
                "{action}.",
                column_names=[features[index].name for index in self._empty_indices],
                action="filled with 0" if self.keep_empty_features else "dropped",
            )
        self._output_indices = [
            index
            for index, column in enumerate(features)
            if self.keep_empty_features or column not in empty_columns
        ]
        self._indicator_indices = []
        if self.add_indicator:
            frame = open_frame(X.X) if isinstance(X, Table) else frame
            self._indicator_indices = [
                index for index in range(len(frame)) if frame.get_null_mask(index).any()
            ]
        return self

    def transform(self, X: FrameLike) -> FrameLike:
        """Impute the missing values of `X`.

        Parameters
        ----------
        X : frame or array-like of shape (n_queries, n_features), or Table
            The rows to impute. They must have the columns of `fit`, in the same order.

        Returns
        -------
        frame or ndarray of shape (n_queries, n_output_features)
            A copy of the same type as `X`, in which all other values are unchanged.

        Examples
        --------
        >>> from voisin import KNNImputer
        >>> KNNImputer(1).fit([[1.0, 2.0], [5.0, 6.0]]).transform([[4.0, float("nan")]]).tolist()
        [[4.0, 6.0]]
        """
        schema = self._get_encoder().schema
        frame = open_frame(X.X if isinstance(X, Table) else X)
        feature_indices = self._layout.find_feature_indices(frame, schema, type(self).__name__)
        if isinstance(frame, RecordsFrame):
            frame = frame.select_columns(feature_indices)
            feature_indices = range(len(frame))
        # Later steps of a pipeline select columns by position, or by the names that `fit` saw.
        if list(feature_indices) != list(range(len(frame))):
            raise InputError(
                "imputer_column_mismatch",
                "X must have exactly the columns that fit received, in the same order: X[feature_names_in_].",
            )
        result = frame.apply_fills(self._compute_fills(frame))
        if self._indicator_indices or len(self._output_indices) < len(frame):
            indicator_names = self.get_feature_names_out()[len(self._output_indices) :]
            indicators = (frame.get_null_mask(index).astype(float) for index in self._indicator_indices)
            result = open_frame(result).select_and_append_columns(
                self._output_indices, dict(zip(indicator_names, indicators, strict=True))
            )
        return self._convert_for_set_output(result)

    def get_feature_names_out(self, input_features: VectorLike = None) -> NDArray[np.object_]:
        """Return the names of the columns that `transform` produces.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the input columns. None is `feature_names_in_`, or else x0, x1 and so on.

        Returns
        -------
        ndarray of str objects of shape (n_output_features,)
            The names of the retained features, then those of the indicators.

        Examples
        --------
        >>> from voisin import KNNImputer
        >>> imputer = KNNImputer(1, add_indicator=True).fit([[1.0, 2.0], [3.0, None]])
        >>> imputer.get_feature_names_out().tolist()
        ['x0', 'x1', 'missingindicator_x1']
        """
        names = super().get_feature_names_out(input_features)
        indicator_names = [f"missingindicator_{name}" for name in names[self._indicator_indices]]
        return np.array([*names[self._output_indices], *indicator_names], np.object_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_imputer")

    def _get_encoder(self) -> Encoder:
        self._check_is_fitted("_imputer")
        return self._imputer.encoder

    def _compute_fills(self, frame: Frame) -> dict[int, ColumnFill]:
        """Compute the imputed values of each column of `frame` that has nulls, by column index."""
        if (self.n_neighbors, self.weights) != (self._imputer.settings.k, self._imputer.settings.vote):
            self._imputer = self._imputer.replace_vote_settings(self.n_neighbors, self.weights)
        schema = self._get_encoder().schema
        jobs = count_jobs(self.n_jobs)
        table = read_features(frame, schema, range(len(frame)), copy=False, jobs=jobs)
        index_by_column = {column: index for index, column in enumerate(schema.features)}
        fills = {index_by_column[fill.column]: fill for fill in self._imputer.iter_fills(table, jobs)}
        for index in set(self._empty_indices).intersection(self._output_indices):
            fills[index] = _create_zero_fill(schema, schema.features[index], len(table))
        null_fills = {index: fill.select_rows(frame.get_null_mask(index)) for index, fill in fills.items()}
        return {
            index: replace(fill, training_type=self._column_types[index])
            for index, fill in null_fills.items()
            if len(fill.row_indices)
        }

    def _convert_for_set_output(self, result: FrameLike) -> FrameLike:
        """Convert a frame to the library that `set_output` names, since scikit-learn converts only arrays."""
        output_config = getattr(self, "_sklearn_output_config", {})
        library = output_config.get("transform", get_config()["transform_output"])
        if library == "default" or isinstance(result, np.ndarray):
            return result
        import narwhals

        if is_records(result):
            # The output columns precede any other keys.
            records = open_frame(result)
            names = records.column_names[: len(self.get_feature_names_out())]
            result = pa.table([records[index] for index in range(len(names))], names)
        if isinstance(result, pa.Table) and library == "polars":
            result = result.select(open_frame(result).column_names)
        frame = narwhals.from_native(result, eager_only=True)
        return frame.to_pandas() if library == "pandas" else frame.to_polars()


def _create_zero_fill(schema: Schema, column: Column, row_count: int) -> ColumnFill:
    """Create the fill of a column that was empty in training: 0, or the level "0", in every row."""
    zeros = np.zeros(row_count, np.int32 if column.kind == "nominal" else np.float64)
    parsed_values = np.full(row_count, np.nan)
    return ColumnFill(
        column, schema.get_format(column.name), np.arange(row_count), zeros, ("0",), None, parsed_values
    )


def _infer_grids(table: Table, frame: Frame) -> dict[str, ValueGrid | None]:
    """Infer the precision of each numeric and time column, by name."""
    if table.source is not None:
        return infer_file_grids(table)
    return {
        column.name: infer_typed_grid(frame[index], round_integers=frame.column_keys is not None)
        for index, column in enumerate(table.schema.features)
        if column.kind in ("numeric", "time")
    }
