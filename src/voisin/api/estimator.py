"""The base class of the supervised estimators: fitting, predicting, explaining and saving."""

from collections.abc import Hashable, Iterable, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from voisin.api.base import EncodingEstimator, encode_rows
from voisin.api.docstrings import fill_docstring
from voisin.api.inputs import TrainingInput, compute_dask_inputs, read_training_input
from voisin.api.layout import FrameLayout
from voisin.api.parameters import deserialize_parameter, resolve_seed, serialize_parameter
from voisin.api.types import FrameLike, LabelArray, OrdinalLevels, VectorLike
from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject, State
from voisin.base.notices import notify
from voisin.base.threads import count_jobs
from voisin.calibration.conformal import check_level
from voisin.calibration.decision import DecisionRule
from voisin.calibration.predictor import CalibratedPredictor, PredictionOptions
from voisin.calibration.training_spec import TrainingSpec
from voisin.encoding.encoder import Encoder
from voisin.families import ModelSettings, explain_rows
from voisin.io.frames.adapters import is_dask_frame, open_frame
from voisin.io.frames.selectors import normalize_nominal_selector
from voisin.io.paths import FilePath, expand_user
from voisin.io.reading.vectors import read_weights
from voisin.prediction.output import PredictionResult
from voisin.prediction.protocols import Model, Prediction, Predictor
from voisin.tables.inference.outliers import report_frame_outliers
from voisin.tables.schema import get_ordinal_levels
from voisin.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ModelT = TypeVar("ModelT", bound=Model)

_DECISION_PARAMETERS = ("positive", "threshold", "cost", "min_confidence")
_VOTE_PARAMETERS = ("n_neighbors", "weights", "bandwidth")
# A change to one of these after `fit` applies to the next prediction.
_LIVE_PARAMETERS = (*_DECISION_PARAMETERS, *_VOTE_PARAMETERS)


class VoteUpdate(NamedTuple):
    """The result of applying changed vote parameters to a fitted model."""

    model: Predictor
    settings: ModelSettings | None
    """The settings that would fit `model`, or None if the model is unchanged."""
    applied_names: Sequence[str]


class TableEstimator(EncodingEstimator, Generic[ModelT]):
    """A supervised estimator. A subclass is a dataclass of its parameters, and its `fit` calls `_fit`."""

    ordinal: OrdinalLevels
    n_jobs: int | None
    model_: Predictor
    _calibrated_predictor: CalibratedPredictor
    _model_class: type[ModelT]

    @fill_docstring
    def explain(self, X: FrameLike) -> FrameLike:
        """Explain each prediction by its neighbors or prototypes, and each column's contribution.

        Parameters
        ----------
        $X_queries

        Returns
        -------
        frame
            One row per query and neighbor, or per query and prototype. It is a frame of the same library as
            `X`, or an Arrow table for an array. Its row numbers count from 0.

        See Also
        --------
        predict : Predict without an explanation.

        Examples
        --------
        >>> from voisin import KNNClassifier
        >>> model = KNNClassifier(2).fit([[0], [1], [10]], ["a", "a", "b"])
        >>> model.explain([[0.8]])["training_row"].to_pylist()
        [1, 0]
        """
        frame = open_frame(X.X if isinstance(X, Table) else X)
        explanation = explain_rows(self._get_model(), self._encode_rows(frame), count_jobs(self.n_jobs))
        predictions = self._calibrated_predictor.decision.apply(explanation.prediction, explanation.labels)
        table = explanation.to_table(
            first_row_number=0,
            predictions=predictions,
            index_base=0,
            format_targets=self._layout.decode_to_arrow,
        )
        return frame.convert_to_native(table)

    @fill_docstring
    def novelty(self, X: FrameLike) -> NDArray[np.float64]:
        """Compute how unlike the training rows each row is.

        Parameters
        ----------
        $X_queries

        Returns
        -------
        ndarray of shape (n_queries,)
            The fraction of training rows that are closer to their neighbors, or to their nearest prototype,
            than the row is to its own. It lies from 0 to 1.

        See Also
        --------
        explain : List the neighbors or prototypes.

        Examples
        --------
        >>> from voisin import KNNClassifier
        >>> model = KNNClassifier(1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
        >>> model.novelty([[1], [7]]).tolist()
        [0.0, 1.0]
        """
        scores = self._predict_with_options(X, PredictionOptions(return_novelty=True)).novelty
        assert scores is not None
        return scores

    def plot(self, x: Hashable, y: Hashable, *, ax: "Axes | None" = None) -> "Axes":
        """Plot the predictions over two columns, with the training rows and any prototypes.

        All other columns are fixed at their median, or at their most frequent level.

        Parameters
        ----------
        x, y : str or int
            The names or indices of the columns on the horizontal and the vertical axis.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        See Also
        --------
        explain : Explain single predictions.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> from voisin import KNNClassifier
        >>> model = KNNClassifier().fit("penguins.tab")
        >>> model.plot("bill_length_mm", "body_mass_g", ax=Figure().subplots()).get_xlabel()
        'bill_length_mm'
        """
        from voisin.report.regions import plot_regions

        self._get_model()
        column_names = [self._layout.resolve_column_name(x, "x"), self._layout.resolve_column_name(y, "y")]
        axes: Axes = plot_regions(self._calibrated_predictor, column_names, ax, count_jobs(self.n_jobs))
        return axes

    def save(self, path: FilePath, carry: Iterable[str] | None = None) -> None:
        """Write the model to a file that `load` and the commands read, in this and every later release.

        A k-NN file contains the features and the targets of the training rows.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        carry : str or iterable of str, default=None
            The metadata columns to store too, such as an identifier or a frame's index, so that explanations
            show them. None stores none, or for a loaded model those of its file.

        See Also
        --------
        voisin.load : Read a model file.

        Examples
        --------
        >>> from voisin import KNNClassifier, load
        >>> KNNClassifier(3).fit("penguins.tab").save("penguins.voisin", carry="year")
        >>> load("penguins.voisin").n_neighbors
        3
        """
        from voisin.persistence.destinations import check_replaceable
        from voisin.persistence.model_file import save_model

        model = self._get_model()
        check_replaceable(Path(expand_user(path)), "model")
        if carry is None:
            metadata_columns = self._saved_metadata_columns
        elif isinstance(carry, str):
            metadata_columns = [carry]
        else:
            metadata_columns = list(carry)
        estimator_state = {"parameters": self._serialize_parameters()} | self._layout.to_state(model.labels)
        stored_model = model.select_metadata_columns(metadata_columns)
        predictor = self._calibrated_predictor.release_training_data(count_jobs(self.n_jobs))
        save_model(replace(predictor, model=stored_model), expand_user(path), extra=estimator_state)

    @classmethod
    def _from_predictor(cls, predictor: CalibratedPredictor, estimator_state: State | None = None) -> Self:
        """Create a fitted estimator. `estimator_state` is what `save` stored, if an estimator saved it."""
        model = cast(ModelT, predictor.model)
        if estimator_state is not None:
            layout = FrameLayout.from_state(estimator_state, model.labels)
            parameters = {
                name: deserialize_parameter(value) for name, value in estimator_state["parameters"].items()
            }
        else:
            schema = model.encoder.schema
            layout = FrameLayout.from_schema(schema, model.labels)
            parameters = cls._extract_parameters(model)
            parameters["nominal"] = [column.name for column in schema.nominal] or None
            parameters["ordinal"] = get_ordinal_levels(schema) or None
            decision_state = predictor.decision.to_state()
            parameters |= {
                name: decision_state[name] for name in _DECISION_PARAMETERS if name in decision_state
            }
            positive_code = predictor.decision.get_positive_code(model.labels)
            if positive_code is not None:
                [parameters["positive"]] = layout.decode_predictions(np.array([positive_code])).tolist()
        return cls(**parameters)._set_fitted_state(predictor, layout, model.metadata_columns)

    def _build_settings(self, training_input: TrainingInput) -> ModelSettings:
        """Convert the parameters to settings. `training_input` resolves references to columns."""
        raise NotImplementedError

    def _build_decision(self) -> DecisionRule:
        return DecisionRule()

    def _apply_vote_parameters(self, model: Predictor, changed_names: Sequence[str]) -> VoteUpdate:
        """Apply to `model` those of the parameters `changed_names` that need no refit."""
        return VoteUpdate(model, None, ())

    @classmethod
    def _extract_parameters(cls, model: ModelT) -> JsonObject:
        """Return the estimator parameters that correspond to a model trained by a command."""
        raise NotImplementedError

    def _read_training_input(self, X: FrameLike, y: VectorLike, **row_inputs: VectorLike) -> TrainingInput:
        is_regression = not isinstance(self, ClassifierMixin)
        training_input = read_training_input(
            X,
            y,
            nominal=self._get_nominal_columns(),
            ordinal=self.ordinal,
            is_regression=is_regression,
            jobs=count_jobs(self.n_jobs),
            **row_inputs,
        )
        if training_input.table.is_regression and not is_regression:
            raise InputError(
                "classifier_on_regression_target",
                "The table has a regression target. Use KNNRegressor, or pass the target to read_table in "
                "`nominal`.",
            )
        return training_input

    def _fit(
        self, X: FrameLike, y: VectorLike, sample_weight: VectorLike = None, groups: VectorLike = None
    ) -> Self:
        training_input = self._read_training_input(X, y, sample_weight=sample_weight, groups=groups)
        table = training_input.table
        training_spec = TrainingSpec(
            self._build_settings(training_input), table, getattr(self, "copies", "auto")
        )
        jobs = count_jobs(self.n_jobs)
        try:
            predictor = CalibratedPredictor.fit(training_spec, self._build_decision(), jobs)
        except InputError as error:
            if len(table) > 1:
                raise
            # scikit-learn's estimator checks match this suffix.
            raise InputError(error.code, "{cause} (n_samples=1)", cause=error.diagnostic) from None
        encoder = predictor.model.encoder
        has_all_columns = len(encoder.scales) == table.numbers.shape[1]
        # A file's outliers are reported when it is read.
        if table.source is None and not encoder.robust_moments and has_all_columns:
            report_frame_outliers(table, np.array([encoder.moments.low, encoder.moments.high]), jobs=jobs)
        return self._set_fitted_state(predictor, training_input.layout)

    def _set_fitted_state(
        self, predictor: CalibratedPredictor, layout: FrameLayout, saved_metadata_columns: Sequence[str] = ()
    ) -> Self:
        # The `_fitted` attributes keep the state of `fit`. Live parameters derive the others from them.
        self._calibrated_predictor = self._fitted_predictor = predictor
        self._effective_params = self._fitted_params = self._copy_params()
        self._applied_live_values = [self._fitted_params.get(name) for name in _LIVE_PARAMETERS]
        self._layout = layout
        self._saved_metadata_columns = saved_metadata_columns
        self.model_ = predictor.model
        layout.set_feature_attributes(self)
        if layout.label_values is not None:
            self.classes_ = layout.classes
        return self

    def _copy_params(self) -> dict[str, object]:
        # Faster than `get_params`, which inspects the signature on every call.
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {
            name: copy(value) if isinstance(value, dict | list) else value for name, value in values.items()
        }

    def _get_predictor(self) -> Predictor:
        """Return the fitted model, after applying any live parameter that has changed."""
        self._check_is_fitted("model_")
        if [getattr(self, name, None) for name in _LIVE_PARAMETERS] != self._applied_live_values:
            self._apply_live_parameters()
        return self.model_

    def _get_model(self) -> ModelT:
        """Return the fitted model, which must not be sharded."""
        model = self._get_predictor()
        if not isinstance(model, self._model_class):
            raise InputError(
                "sharded_model_only_predicts",
                "A model fitted on a Dask frame can only predict. For this operation, fit on X.compute().",
            )
        return model

    def _get_encoder(self) -> Encoder:
        return self._get_predictor().encoder

    def _apply_live_parameters(self) -> None:
        """Derive the model and the decision rule in use from those of `fit` and the current parameters."""
        params = self._copy_params()
        changed_names = [
            name for name in _VOTE_PARAMETERS if params.get(name) != self._fitted_params.get(name)
        ]
        update = self._apply_vote_parameters(self._fitted_predictor.model, changed_names)
        self._calibrated_predictor = self._fitted_predictor.reconfigure(
            update.model, self._build_decision(), update.settings, count_jobs(self.n_jobs)
        )
        self.model_ = update.model
        applied_names = [name for name in (*update.applied_names, *_DECISION_PARAMETERS) if name in params]
        self._effective_params = self._fitted_params | {name: params[name] for name in applied_names}
        self._applied_live_values = [params.get(name) for name in _LIVE_PARAMETERS]

    def _predict(self, X: FrameLike, *, return_probabilities: bool = False) -> FrameLike:
        model = self._get_predictor()
        decision = self._calibrated_predictor.decision
        decode = partial(self._layout.finalize_prediction, decision, model.labels, return_probabilities)
        needs_probabilities = return_probabilities or decision.needs_probabilities
        if is_dask_frame(X):
            from voisin.api.dask_frames import predict_lazily

            encode = partial(encode_rows, model.encoder, self._layout, type(self).__name__)
            return predict_lazily(model, X, encode, decode, self._layout, needs_probabilities)
        return decode(self._predict_in_memory(X, needs_probabilities, count_jobs(self.n_jobs)))

    def _predict_in_memory(self, X: FrameLike, needs_probabilities: bool, jobs: int) -> Prediction:
        return self.model_.predict(self._encode_rows(X, jobs), probabilities=needs_probabilities, jobs=jobs)

    def _predict_with_options(self, X: FrameLike, options: PredictionOptions) -> PredictionResult:
        jobs = count_jobs(self.n_jobs)
        queries = self._encode_rows(X, jobs)
        self._calibrated_predictor.validate_options(options, jobs)
        return self._calibrated_predictor.predict(queries, options, jobs)

    def _predict_conformal(self, X: FrameLike, level: float) -> NDArray[Any]:
        """Return prediction intervals for regression, or else a mask of each row's prediction set."""
        check_level(level)
        intervals_or_sets = self._predict_with_options(X, PredictionOptions(level=level)).intervals_or_sets
        assert intervals_or_sets is not None
        return intervals_or_sets

    def _predict_for_scoring(
        self, X: FrameLike, y: VectorLike, sample_weight: VectorLike
    ) -> tuple[LabelArray, VectorLike, NDArray[np.float64] | None]:
        """Return the predictions, `y` and the weights, in memory and aligned by row."""
        predictions, y, sample_weight = compute_dask_inputs(self.predict(X), y, sample_weight)
        return np.asarray(predictions), y, read_weights(sample_weight, len(predictions))

    def _serialize_parameters(self) -> JsonObject:
        """Return the parameters that the model follows, as JSON values."""
        parameters = {}
        unapplied_names = []
        for name, value in self.get_params().items():
            effective_value = value if name == "n_jobs" else self._effective_params[name]
            parameters[name] = self._serialize_parameter(name, effective_value)
            if value is not effective_value and self._serialize_parameter(name, value) != parameters[name]:
                unapplied_names.append(name)
        if unapplied_names:
            notify(
                "unapplied_parameters_not_saved",
                "Saved {parameters:list} with the {parameters:plural:value/values} from the last fit. A new "
                "value takes effect only after fitting again.",
                parameters=unapplied_names,
            )
        return parameters

    def _serialize_parameter(self, name: str, value: object) -> object:
        if isinstance(value, np.random.RandomState | np.random.Generator):
            # Store the seed that the next fit would draw.
            return resolve_seed(deepcopy(value))
        if name == "nominal" and isinstance(value, Iterable) and not isinstance(value, str):
            return serialize_parameter(normalize_nominal_selector(value, self._layout.columns))
        return serialize_parameter(value)


def require_scorable_rows(labeled_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the mask `labeled_mask`, after checking that it selects a row."""
    if not labeled_mask.any():
        raise InputError("no_targets_to_score", "y is missing in every row, so there is nothing to score.")
    return labeled_mask
