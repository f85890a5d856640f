"""The parameters and methods that `KNNClassifier` and `KNNRegressor` share."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import ClassVar, Self, cast

from voisin.api.docstrings import fill_docstring
from voisin.api.estimator import TableEstimator, VoteUpdate
from voisin.api.inputs import TrainingInput
from voisin.api.neighbors import NeighborsMixin
from voisin.api.parameters import format_label_keys, resolve_feature_weights, resolve_seed
from voisin.api.types import (
    FeatureWeights,
    FrameLike,
    NominalColumns,
    OrdinalLevels,
    RandomStateLike,
    VectorLike,
)
from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.base.parameter_names import OPTION_NAMES
from voisin.calibration.predictor import CalibratedPredictor, PredictionOptions
from voisin.io.frames.adapters import is_dask_frame
from voisin.jit.arrays import IndexVector
from voisin.knn.leave_one_out import predict_leave_one_out
from voisin.knn.model import KNNModel
from voisin.knn.neighbor_index import NeighborIndex
from voisin.knn.settings import KNNSettings
from voisin.prediction.protocols import Prediction, Predictor
from voisin.search.metrics import LEARNED_METRIC

_SETTING_FIELDS = {setting.name for setting in fields(KNNSettings)}
# The parameters whose field in `KNNSettings` has the name of the command option instead.
_FIELD_BY_PARAMETER = {
    parameter: option for parameter, option in OPTION_NAMES.items() if option in _SETTING_FIELDS
}


@dataclass(eq=False, repr=False)
class KNNEstimator(NeighborsMixin, TableEstimator[KNNModel]):
    """The base class of the supervised k-NN estimators."""

    n_neighbors: int | str | None = None
    _: KW_ONLY
    metric: str | None = None
    weights: str | None = None
    bandwidth: float | None = None
    reduce_hubs: bool | None = None
    feature_weights: FeatureWeights = None
    nominal: NominalColumns = None
    ordinal: OrdinalLevels = None
    scale: bool | str = True
    tune: bool = False
    adjust: bool | str | None = None
    keep: int | None = None
    copies: str = KNNSettings.copies
    random_state: RandomStateLike = 0
    n_jobs: int | None = None

    _model_class = KNNModel
    # Requesting routed groups by default would hide scikit-learn's error when the splitter ignores them.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    @fill_docstring
    def fit(
        self, X: FrameLike, y: VectorLike = None, sample_weight: VectorLike = None, groups: VectorLike = None
    ) -> Self:
        """Store the training rows, and tune if the parameters ask for it.

        For a Dask frame, each partition stays on its worker as a shard.

        Parameters
        ----------
        $X_training
        sample_weight : array-like of shape (n_samples,), default=None
            The factor of each row's vote. Rows with weight 0 are dropped.
        groups : array-like of shape (n_samples,), default=None
            A group label per row. Tuning and calibration hold out the rows of a group together.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from voisin import KNNClassifier
        >>> KNNClassifier(1).fit([[0], [10]], ["a", "b"]).classes_.tolist()
        ['a', 'b']
        """
        if not is_dask_frame(X):
            return self._fit(X, y, sample_weight, groups)
        from voisin.api.dask_frames import fit_partitions

        model, layout = fit_partitions(self._read_training_input, self._build_settings, X, y, sample_weight)
        predictor = CalibratedPredictor(model, self._build_decision())
        if predictor.decision.is_threshold_pending:
            raise InputError(
                "auto_threshold_on_cluster",
                "`threshold='auto'` needs the training rows on one machine. Set `threshold` to a number.",
            )
        predictor.validate_options(PredictionOptions(), 1)
        return self._set_fitted_state(predictor, layout)

    @property
    def n_samples_fit_(self) -> int:
        """The number of rows that `fit` received, including any that it dropped."""
        training_rows = self._get_model().training_rows
        return len(training_rows) + training_rows.dropped_row_count

    @property
    def n_neighbors_(self) -> int:
        """The value of k in use, which tuning may have selected."""
        return int(self._get_fitted_settings().k)

    @property
    def feature_weights_(self) -> dict[str, float]:
        """The weight of each compared column, by name."""
        weights = self._get_fitted_settings().feature_weights or {}
        return {column.name: weights.get(column.name, 1.0) for column in self.model_.encoder.schema.features}

    @property
    def best_params_(self) -> JsonObject:
        """Parameters that reproduce this model without tuning, as in `clone(model).set_params(**params)`."""
        settings = self._get_fitted_settings().get_effective_params() | {"tune": False, "keep": None}
        adjustment = self._get_model().adjustment
        if settings["vote"] == "kriging":
            # The covariance is fitted to the residuals of the additive model, even if that is then dropped.
            fitted_settings = self._get_fitted_settings()
            settings["adjust"] = fitted_settings.needs_adjustment and (fitted_settings.adjust or "auto")
        elif adjustment is None:
            settings["adjust"] = False
        else:
            # An adjustment without terms only calibrates, which "auto" selects again.
            settings["adjust"] = True if adjustment.additive.design.terms else "auto"
        settings["feature_weights"] = dict.fromkeys(self._layout.columns, 0.0) | self.feature_weights_
        if settings["metric"] == LEARNED_METRIC:
            # The metric is learned again, so only the columns that `keep` dropped get a fixed weight.
            dropped_weights = {
                name: 0.0 for name in self._layout.columns if name not in self.feature_weights_
            }
            user_weights = self._get_fitted_settings().user_params.get("feature_weights", {})
            settings["feature_weights"] = dict(user_weights) | dropped_weights
        if settings["vote"] != "softmax":
            settings |= {"bandwidth": None, "reduce_hubs": None}
        return self._convert_to_parameters(settings)

    def _predict_in_memory(self, X: FrameLike, needs_probabilities: bool, jobs: int) -> Prediction:
        """Predict `X`. If it is None, predict each training row from the others, as scikit-learn does."""
        if X is not None:
            return super()._predict_in_memory(X, needs_probabilities, jobs)
        model = self._get_model()
        if not model.supports_leave_one_out:
            raise InputError(
                "leave_one_out_after_tuning",
                "X is required: tuning used every training row, so leave-one-out predictions would be "
                "biased. Use evaluate for held-out predictions.",
            )
        _require_all_rows(model)
        return predict_leave_one_out(model, probabilities=needs_probabilities, jobs=jobs)

    def _get_default_k(self) -> int:
        return self._get_model().settings.k

    def _get_neighbor_index(self, needs_all_rows: bool = False) -> NeighborIndex:
        model = self._get_model()
        if needs_all_rows:
            _require_all_rows(model)
        return model.neighbor_index

    def _to_input_indices(self, row_indices: IndexVector) -> IndexVector:
        return self._get_model().training_rows.to_original_indices(row_indices)

    def _get_fitted_settings(self) -> KNNSettings:
        # A sharded model has the same attribute.
        return cast(KNNModel, self._get_predictor()).settings

    def _apply_vote_parameters(self, model: Predictor, changed_names: Sequence[str]) -> VoteUpdate:
        knn_model = cast(KNNModel, model)
        settings = knn_model.settings

        def needs_refit(name: str) -> bool:
            value = getattr(self, name)
            if value is None and settings.tune:
                return True
            if "kriging" in (settings.vote, self.weights) and (name != "n_neighbors" or value is None):
                return True
            # Hub weights depend on the vote and its bandwidth.
            return bool(value == "auto") if name == "n_neighbors" else settings.reduce_hubs

        applied_names = [name for name in changed_names if not needs_refit(name)]
        if not applied_names:
            return VoteUpdate(model, None, ())
        changes = {_FIELD_BY_PARAMETER.get(name, name): getattr(self, name) for name in applied_names}
        refit_settings = KNNSettings.from_options(**{**settings.user_params, **changes})
        new_values = {name: getattr(refit_settings, name) for name in changes}
        settings = replace(settings, user_params=refit_settings.user_params, **new_values)
        return VoteUpdate(knn_model.replace_settings(settings), refit_settings, applied_names)

    def _build_settings(self, training_input: TrainingInput) -> KNNSettings:
        options = {
            _FIELD_BY_PARAMETER.get(field.name, field.name): getattr(self, field.name)
            for field in fields(self)
        }
        options["class_weight"] = format_label_keys(options.get("class_weight"))
        options["feature_weights"] = resolve_feature_weights(self.feature_weights, training_input.frame)
        options = {
            name: value for name, value in options.items() if name in _SETTING_FIELDS and name != "seed"
        }
        settings = KNNSettings.from_options(**options)
        if settings.is_untuned:
            # Drawing a seed that is not needed would advance the user's generator.
            return settings
        return KNNSettings.from_options(**options, seed=resolve_seed(self.random_state))

    @classmethod
    def _extract_parameters(cls, model: KNNModel) -> JsonObject:
        """Return only what the user specified, so that a clone tunes again on its own rows."""
        return cls._convert_to_parameters(model.settings.user_params)

    @classmethod
    def _convert_to_parameters(cls, settings: Mapping[str, object]) -> JsonObject:
        """Convert values by `KNNSettings` field to values by estimator parameter."""
        field_names = {field.name: _FIELD_BY_PARAMETER.get(field.name, field.name) for field in fields(cls)}
        return {parameter: settings[name] for parameter, name in field_names.items() if name in settings}


def _require_all_rows(model: KNNModel) -> None:
    if model.training_rows.dropped_row_count:
        raise InputError(
            "training_rows_dropped",
            "X is required: fit dropped {row_count:count:row} with a missing target or a weight of 0.",
            row_count=model.training_rows.dropped_row_count,
        )
