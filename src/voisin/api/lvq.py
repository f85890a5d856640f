"""The `LVQClassifier` estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.metaestimators import available_if

from voisin.api.classifier import TableClassifier
from voisin.api.docstrings import fill_docstring
from voisin.api.inputs import TrainingInput, compute_dask_inputs, read_labeled_rows
from voisin.api.parameters import format_label_keys, resolve_seed
from voisin.api.types import FrameLike, LabelArray, NominalColumns, OrdinalLevels, RandomStateLike, VectorLike
from voisin.base.errors import InputError
from voisin.base.json_values import JsonObject
from voisin.base.notices import notify
from voisin.lvq.model import LVQModel
from voisin.lvq.settings import LVQSettings
from voisin.tables.export import round_to_level_codes
from voisin.tables.schema import Column, get_ordinal_levels

# The parameters that a model's settings record under the same name.
_RECORDED_PARAMETERS = ("epochs", "learning_rate", "shuffle", "class_weight", "window", "epsilon", "rank")


def _has_global_matrix(estimator: "LVQClassifier") -> bool:
    return estimator.algorithm == "gmlvq"


@fill_docstring
@dataclass(eq=False, repr=False)
class LVQClassifier(TransformerMixin, TableClassifier[LVQModel]):
    """Learning vector quantization: classification by the nearest of a few learned prototypes.

    Columns may be numeric or nominal, and may have missing values.

    Parameters
    ----------
    algorithm : str, default="glvq"
        The learning rule: "lvq1", "olvq1", "lvq21", "lvq3", "glvq", "grlvq", "gmlvq", "lgmlvq" or "rslvq".
    $decision
    prototypes_per_class : int or mapping, default=None
        The number of prototypes of every class, or of each class by label. A class never has more prototypes
        than rows. None selects up to 3, so that each prototype represents several rows.
    epochs : int, default=None
        The number of passes over the training rows. None selects fewer for larger tables.
    learning_rate : float, default=None
        The initial step size, between 0 and 1. None is the default of the algorithm.
    initial_prototypes : tuple (X, y), default=None
        The initial prototypes and their labels, in the units of the training rows. They keep their order.
        None uses k-means centroids within each class. `save` omits them, since they are often training rows.
    shuffle : bool, default=True
        Whether each epoch visits the rows in a new random order.
    $scale
    class_weight : "balanced" or mapping, default=None
        The factor of each class's sampling frequency in training, by label.
    $column_types
    window : float, default=0.3
        For "lvq21" and "lvq3", the relative width of the window around a class boundary.
    epsilon : float, default=0.1
        For "lvq3", the factor of the learning rate if both nearest prototypes have the correct class.
    steepness : float, default=None
        For "glvq", "grlvq", "gmlvq" and "lgmlvq", the slope of the sigmoid in the cost function. 0 is the
        identity. None derives it from the training rows.
    rank : int, default=None
        For "gmlvq" and "lgmlvq", the number of rows of the matrix Ω. None is at most 32.
    random_state : int, RandomState or Generator, default=0
        The seed of the initialization and of the order of the rows.
    $n_jobs

    Attributes
    ----------
    $classifier_attributes
    prototypes_ : ndarray of shape (n_prototypes, n_features)
        The prototypes in the units of `X`. With nominal or ordinal columns the dtype is object, and those
        columns hold each prototype's dominant level. After a study, it has only the selected columns.
    prototype_labels_ : ndarray of shape (n_prototypes,)
        The class of each prototype.
    relevances_ : ndarray of shape (n_features,)
        The relevance of each feature, summing to 1. It is uniform unless the algorithm learns a metric.
        After a study, it has only the selected columns.
    history_ : ndarray of shape (n_epochs,)
        The training error rate after each epoch. On a large table it is estimated from a sample.
    $feature_attributes

    See Also
    --------
    run_study : Select the columns and the size of an LVQ network.
    KNNClassifier : Classification by the nearest training rows.

    Examples
    --------
    >>> from voisin import LVQClassifier
    >>> X = [[1.0, "red"], [1.2, "red"], [3.0, "blue"], [3.3, "blue"]]
    >>> model = LVQClassifier(prototypes_per_class=1).fit(X, ["low", "low", "high", "high"])
    >>> model.predict([[1.1, "red"], [None, "blue"]]).tolist()
    ['low', 'high']
    >>> model.prototypes_[:, 1].tolist()
    ['blue', 'red']
    """

    algorithm: str = LVQSettings.algorithm
    _: KW_ONLY
    prototypes_per_class: int | Mapping[Any, int] | None = None
    epochs: int | None = None
    learning_rate: float | None = None
    initial_prototypes: tuple[FrameLike, VectorLike] | None = None
    shuffle: bool = True
    scale: bool | str = True
    class_weight: str | Mapping[Any, float] | None = None
    nominal: NominalColumns = None
    ordinal: OrdinalLevels = None
    window: float = LVQSettings.window
    epsilon: float = LVQSettings.epsilon
    steepness: float | None = None
    rank: int | None = None
    random_state: RandomStateLike = 0
    n_jobs: int | None = None

    _model_class = LVQModel

    @fill_docstring
    def fit(self, X: FrameLike, y: VectorLike = None, sample_weight: VectorLike = None) -> Self:
        """Train the prototypes, and the metric if the algorithm learns one.

        Parameters
        ----------
        $X_training
        sample_weight : array-like of shape (n_samples,), default=None
            The relative frequency with which training samples each row.

        Returns
        -------
        LVQClassifier
            The fitted estimator.

        Examples
        --------
        >>> from voisin import LVQClassifier
        >>> LVQClassifier(prototypes_per_class=2).fit("penguins.tab").prototypes_.shape
        (6, 6)
        """
        return self._fit(X, y, sample_weight)

    @property
    def prototypes_(self) -> NDArray[Any]:
        """The prototypes in the units of `X`, with the dominant level of each nominal column."""
        model = self._get_model()
        schema = model.encoder.schema
        ordinal_levels = get_ordinal_levels(schema)
        numbers = model.embedding.decode_numbers(model.prototypes)
        if not schema.nominal and not ordinal_levels:
            return numbers
        prototypes = np.empty((len(numbers), len(schema.features)), object)
        is_nominal = np.array([column.kind == "nominal" for column in schema.features])
        prototypes[:, ~is_nominal] = numbers
        for name, levels in ordinal_levels.items():
            feature_index = schema.features.index(Column(name, "ordinal"))
            level_codes = round_to_level_codes(prototypes[:, feature_index].astype(float), len(levels))
            prototypes[:, feature_index] = np.array(levels, object)[level_codes]
        for nominal_index, feature_index in enumerate(np.flatnonzero(is_nominal).tolist()):
            prototypes[:, feature_index] = model.embedding.decode_levels(model.prototypes, nominal_index)
        return prototypes

    @property
    def prototype_labels_(self) -> LabelArray:
        """The class of each prototype."""
        class_codes = self._get_model().classes
        return self._layout.decode_predictions(class_codes)

    @property
    def relevances_(self) -> NDArray[np.float64]:
        """The relevance of each feature, summing to 1."""
        return self._get_model().relevances.copy()

    @property
    def history_(self) -> NDArray[np.float64]:
        """The training error rate after each epoch."""
        return self._get_model().history.copy()

    def prototype_table(self) -> pa.Table:
        """Return the prototypes as a table with the names of the training columns.

        Returns
        -------
        pyarrow.Table
            One row per prototype: its class, then its features in the units of `X`.

        Examples
        --------
        >>> from voisin import LVQClassifier
        >>> model = LVQClassifier(prototypes_per_class=1).fit("penguins.tab")
        >>> model.prototype_table()["species"].to_pylist()
        ['Adelie', 'Chinstrap', 'Gentoo']
        """
        return self._get_model().build_prototype_table()

    @fill_docstring
    def transform(self, X: FrameLike) -> NDArray[np.float64]:
        """Project `X` into the space in which the learned distance is Euclidean. Only "gmlvq" has this.

        Parameters
        ----------
        $X_queries

        Returns
        -------
        ndarray of shape (n_queries, rank)
            The coordinates, with the axes in descending order of relevance.

        See Also
        --------
        fit_transform : Fit, and project the training rows.

        Examples
        --------
        >>> from voisin import LVQClassifier, read_table
        >>> table = read_table("penguins.tab")
        >>> LVQClassifier("gmlvq", rank=2).fit(table).transform(table.X[:5]).shape
        (5, 2)
        """
        model = self._get_model()
        if model.algorithm != "gmlvq":
            raise InputError(
                "transform_needs_gmlvq",
                "The model was fitted with `algorithm={algorithm!r}`. Fit it again with `algorithm='gmlvq'`.",
                algorithm=model.algorithm,
            )
        return model.transform(self._encode_rows(X))

    @fill_docstring
    def fit_transform(
        self, X: FrameLike, y: VectorLike = None, sample_weight: VectorLike = None
    ) -> NDArray[np.float64]:
        """Fit the model, and project the training rows. Only "gmlvq" has this.

        Parameters
        ----------
        $X_training
        sample_weight : array-like of shape (n_samples,), default=None
            The relative frequency with which training samples each row.

        Returns
        -------
        ndarray of shape (n_samples, rank)
            The coordinates, as `transform` returns them.

        Examples
        --------
        >>> from voisin import LVQClassifier, read_table
        >>> LVQClassifier("gmlvq", rank=2).fit_transform(read_table("penguins.tab")).shape
        (332, 2)
        """
        X, y, sample_weight = compute_dask_inputs(X, y, sample_weight)
        return self.fit(X, y, sample_weight).transform(X)

    def get_feature_names_out(self, input_features: VectorLike = None) -> NDArray[np.object_]:
        """Return the names of the columns that `transform` produces. Only "gmlvq" has this.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored.

        Returns
        -------
        ndarray of str objects of shape (rank,)
            The names axis0, axis1 and so on.

        Examples
        --------
        >>> from voisin import LVQClassifier
        >>> LVQClassifier("gmlvq", rank=2).fit("penguins.tab").get_feature_names_out().tolist()
        ['axis0', 'axis1']
        """
        return np.array([f"axis{axis}" for axis in range(self._get_model().metric.shape[2])], np.object_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags() if _has_global_matrix(self) else None
        return tags

    def _serialize_parameter(self, name: str, value: object) -> object:
        if name == "initial_prototypes" and value is not None:
            notify(
                "initial_prototypes_not_saved",
                "`initial_prototypes` is not saved, since it may contain training rows. It loads as None.",
            )
            return None
        return super()._serialize_parameter(name, value)

    def _build_settings(self, training_input: TrainingInput) -> LVQSettings:
        options = {
            field.name: format_label_keys(getattr(self, field.name, None)) for field in fields(LVQSettings)
        }
        if self.initial_prototypes is not None:
            if not isinstance(self.initial_prototypes, tuple | list) or len(self.initial_prototypes) != 2:
                raise InputError("invalid_initial_prototypes", "`initial_prototypes` must be a pair (X, y).")
            options["initial_prototypes"] = read_labeled_rows(
                *self.initial_prototypes,
                training_input.table.schema,
                training_input.layout,
                "initial_prototypes",
            )
        options["seed"] = resolve_seed(self.random_state)
        return LVQSettings(**options)

    @classmethod
    def _extract_parameters(cls, model: LVQModel) -> JsonObject:
        prototype_counts = np.bincount(model.classes, minlength=len(model.labels))
        prototypes_per_class: int | dict[str, int] = int(prototype_counts.max())
        if not np.array_equal(prototype_counts, np.minimum(model.class_counts, prototype_counts.max())):
            counts_by_label = zip(model.labels, prototype_counts.tolist(), strict=True)
            prototypes_per_class = {label: count for label, count in counts_by_label if count}
        return {
            "algorithm": model.algorithm,
            "prototypes_per_class": model.settings.get("prototypes_per_class", prototypes_per_class),
            "scale": model.encoder.scale,
            "random_state": model.settings.get("seed", 0),
            **{name: model.settings[name] for name in _RECORDED_PARAMETERS if name in model.settings},
        }


# These cannot be decorators: for `set_output`, TransformerMixin replaces the methods at class creation.
for _method_name in ("transform", "fit_transform", "get_feature_names_out"):
    setattr(
        LVQClassifier, _method_name, available_if(_has_global_matrix)(getattr(LVQClassifier, _method_name))
    )
