"""The layout of the user's training data, by which queries are read and predictions are converted."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator

from voisin.api.types import FrameLike, LabelArray
from voisin.base.errors import InputError
from voisin.base.json_values import State
from voisin.base.notices import warn
from voisin.calibration.decision import DecisionRule
from voisin.encoding.encoder import Encoder
from voisin.io.frames.adapters import Frame, open_frame
from voisin.io.reading.frames import read_features
from voisin.io.reading.records import RecordReader
from voisin.jit.arrays import Matrix, Scalar, TargetVector
from voisin.prediction.protocols import Prediction
from voisin.tables.export import convert_labels_to_array
from voisin.tables.levels import MISSING
from voisin.tables.names import ColumnNames, find_duplicate_names
from voisin.tables.schema import Schema
from voisin.tables.table import Table

# Up to this many rows, Python values are faster to read than the buffers of each column.
_MAX_ROWS_READ_AS_RECORDS = 8

_record_readers: WeakKeyDictionary[Encoder, RecordReader] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class FrameLayout:
    """The column names and the class labels of `X` and `y`, as the user passed them to `fit`."""

    columns: list[str]
    has_feature_names: bool
    """Whether all column names were strings."""
    label_values: LabelArray | None
    """The user's class labels, in the order of the model's `labels`. None for regression."""

    @classmethod
    def from_schema(cls, schema: Schema, labels: tuple[str, ...]) -> "FrameLayout":
        label_values = convert_labels_to_array(labels) if labels else None
        return cls([column.name for column in schema.features], True, label_values)

    @classmethod
    def from_frame(cls, frame: Frame, label_values: LabelArray | None) -> "FrameLayout":
        return cls(frame.column_names, _has_string_names(frame), label_values)

    def set_feature_attributes(self, estimator: BaseEstimator) -> None:
        """Set scikit-learn's `n_features_in_` and `feature_names_in_` on `estimator`."""
        estimator.n_features_in_ = len(self.columns)
        vars(estimator).pop("feature_names_in_", None)
        if self.has_feature_names:
            estimator.feature_names_in_ = np.array(self.columns, object)

    @property
    def classes(self) -> LabelArray:
        """The labels in sorted order, as scikit-learn's scorers assume. The model's order may differ."""
        assert self.label_values is not None
        return np.sort(self.label_values)

    def decode_predictions(self, values: TargetVector, decision: DecisionRule | None = None) -> LabelArray:
        """Convert class codes to the user's labels. If `decision` can abstain, MISSING becomes None."""
        if self.label_values is None:
            return values
        if decision is None or decision.min_confidence is None:
            return self.label_values.take(values)
        labels_and_none: LabelArray = np.append(self.label_values.astype(object), np.array([None]))
        return labels_and_none.take(values)

    def reorder_class_columns(self, matrix: Matrix[Scalar]) -> Matrix[Scalar]:
        """Reorder the columns of `matrix` from the order of the model's labels to that of `classes`."""
        assert self.label_values is not None
        order = np.argsort(self.label_values)
        return matrix if (np.diff(order) > 0).all() else matrix[:, order]

    def finalize_prediction(
        self,
        decision: DecisionRule,
        labels: tuple[str, ...],
        return_probabilities: bool,
        prediction: Prediction,
    ) -> LabelArray:
        """Convert `prediction` to the result of `predict`, or of `predict_proba`."""
        if return_probabilities and prediction.probabilities is not None:
            return self.reorder_class_columns(prediction.probabilities)
        return self.decode_predictions(decision.apply(prediction, labels), decision)

    def decode_to_arrow(self, values: TargetVector) -> pa.Array:
        """Convert class codes to an Arrow array of the user's labels, with null for MISSING."""
        if self.label_values is None:
            return pa.array(values)
        return pa.array(self.label_values).take(pa.array(values, mask=values == MISSING))

    def resolve_column_name(self, column: Hashable, parameter: str) -> str:
        """Return the name of the column that the argument `parameter` selects, by name or by index."""
        if isinstance(column, Integral) and (self.has_feature_names or _is_default_numbering(self.columns)):
            if int(column) not in range(-len(self.columns), len(self.columns)):
                raise InputError(
                    "column_index_out_of_range",
                    "`{parameter}` is {index}, but there {column_count:plural:is/are} "
                    "{column_count:count:column}.",
                    parameter=parameter,
                    index=int(column),
                    column_count=len(self.columns),
                )
            return self.columns[int(column)]
        return self.columns[ColumnNames(self.columns).require_index(str(column), parameter)]

    def to_state(self, labels: tuple[str, ...]) -> State:
        state: State = {"columns": self.columns, "named": self.has_feature_names}
        values = self.label_values
        if values is None:
            return state
        is_stored_as_json = values.dtype.kind in "OUS"
        if is_stored_as_json and not all(isinstance(value, str | int | float) for value in values):
            # JSON has no bytes or dates.
            values = np.array(labels, object)
        state["labels"] = values.tolist() if is_stored_as_json else values
        state["label_type"] = values.dtype.str
        return state

    @classmethod
    def from_state(cls, state: State, labels: tuple[str, ...]) -> "FrameLayout":
        label_values = np.array(state["labels"], state["label_type"]).reshape(len(labels)) if labels else None
        return cls(list(state["columns"]), state["named"], label_values)

    def read_table(self, X: FrameLike, schema: Schema, estimator_name: str) -> Table:
        """Copy the features of `schema` from the frame `X` to a table."""
        frame = X if isinstance(X, Frame) else open_frame(X)
        feature_indices = self.find_feature_indices(frame, schema, estimator_name)
        return read_features(frame, schema, feature_indices, copy=True, jobs=1)

    def read_queries(self, X: FrameLike, encoder: Encoder, estimator_name: str, jobs: int) -> Table:
        """Read the features of `encoder` from the query rows `X`. The table may share memory with `X`."""
        schema = encoder.schema
        if isinstance(X, Table):
            if X.schema.features == schema.features:
                return X
            X = X.X
        if type(X) in (dict, list) and self._has_text_names:
            table = _get_record_reader(encoder).read_records([X] if type(X) is dict else X)
            if table is not None:
                return table
        frame = X if isinstance(X, Frame) else open_frame(X)
        feature_indices = self.find_feature_indices(frame, schema, estimator_name)
        if schema.nominal and 0 < frame.shape[0] <= _MAX_ROWS_READ_AS_RECORDS:
            table = _get_record_reader(encoder).read_frame(frame, feature_indices)
            if table is not None:
                return table
        return read_features(
            frame, schema, feature_indices, copy=False, jobs=jobs, training_levels=encoder.levels
        )

    @cached_property
    def _has_text_names(self) -> bool:
        """Whether the columns have names that cannot be mistaken for a numbering."""
        return self.has_feature_names and not any(map(str.isdecimal, self.columns))

    def find_feature_indices(self, frame: Frame, schema: Schema, estimator_name: str) -> Sequence[int]:
        """Return the index in `frame` of each feature of `schema`.

        Columns are matched by name if both sides have names. Otherwise `frame` must have the training layout.
        """
        if frame.column_keys is not None and self._should_match_by_name(frame):
            return _match_by_name(frame, schema)
        # These messages have scikit-learn's wording, which its checks and users' warning filters match.
        if not self.has_feature_names and _has_string_names(frame):
            warn(UserWarning(f"X has feature names, but {estimator_name} was fitted without feature names"))
        elif self.has_feature_names and not _is_default_numbering(self.columns):
            message = (
                f"X does not have valid feature names, but {estimator_name} was fitted with feature names"
            )
            warn(UserWarning(message))
        if len(frame) != len(self.columns):
            raise InputError(
                "feature_count_mismatch",
                "X has {feature_count} features, but {estimator} is expecting {expected_count} features "
                "as input.",
                feature_count=len(frame),
                estimator=estimator_name,
                expected_count=len(self.columns),
            )
        if len(schema.features) == len(frame):
            return range(len(frame))
        index_by_name = {name: index for index, name in enumerate(self.columns)}
        return [index_by_name[column.name] for column in schema.features]

    def _should_match_by_name(self, frame: Frame) -> bool:
        """Test whether the names of `frame` identify training columns, rather than just number its own."""
        names = frame.column_names
        if not (_is_default_numbering(names) or _is_default_numbering(self.columns)):
            return True
        if set(names) == set(self.columns):
            return True
        # Numbers are names if both sides have them in the same type, and neither side has them by default.
        has_default_index = _is_default_numbering(names) and names[:1] == ["0"]
        was_fitted_on_array = not self.has_feature_names and self.columns[0] == "1"
        has_only_numbers = all(name.isdecimal() for name in (*names, *self.columns))
        has_same_name_type = self.has_feature_names == _has_string_names(frame)
        return has_only_numbers and has_same_name_type and not (has_default_index or was_fitted_on_array)


def _get_record_reader(encoder: Encoder) -> RecordReader:
    if (reader := _record_readers.get(encoder)) is None:
        reader = _record_readers[encoder] = RecordReader(encoder.schema, encoder.levels)
    return reader


def _match_by_name(frame: Frame, schema: Schema) -> Sequence[int]:
    """Find each feature in `frame`, ignoring column order, letter case and surrounding spaces."""
    names = frame.column_names
    feature_names = [column.name for column in schema.features]
    if names == feature_names:
        return range(len(names))
    if duplicate_names := set(find_duplicate_names(names)).intersection(feature_names):
        raise InputError(
            "duplicate_column_names",
            "Several columns of X are named {column_names:list}. Keep one of each.",
            column_names=sorted(duplicate_names),
        )
    index_by_name = ColumnNames(names).match_names(feature_names) | {
        name: index for index, name in enumerate(names)
    }
    if missing_names := [name for name in feature_names if name not in index_by_name]:
        raise InputError(
            "missing_columns",
            "X lacks the {column_names:plural:feature/features} {column_names:list}. Its columns are "
            "{available_names:list:12}.",
            column_names=missing_names,
            available_names=names,
        )
    return [index_by_name[name] for name in feature_names]


def _has_string_names(frame: Frame) -> bool:
    return frame.column_keys is not None and all(isinstance(key, str) for key in frame.column_keys)


def _is_default_numbering(names: Sequence[str]) -> bool:
    """Test whether `names` count up from 1, as for an array, or from 0, as for a frame without names."""
    first_number = 1 if names and names[0] == "1" else 0
    return all(name == str(number) for number, name in enumerate(names, first_number))
