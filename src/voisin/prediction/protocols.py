"""The protocols and result types that give k-NN and LVQ a common interface."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from voisin.base.json_values import JsonObject, State
from voisin.encoding.encoder import Encoder
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Matrix, TargetVector, Vector
from voisin.tables.table import Table


class Prediction(NamedTuple):
    """The predicted values for some queries, and optionally their class probabilities."""

    values: TargetVector
    """An int32 index into the model's labels, or a float64 regression prediction, for each query."""
    probabilities: Matrix[np.float64] | None = None
    """One column per label. Each row sums to 1, and is largest at the predicted label."""


class UncertaintyEstimate(NamedTuple):
    """A prediction, with probabilities for classification, and statistics that indicate its uncertainty."""

    prediction: Prediction
    neighbor_distances: Vector[np.float64]
    """The distance from each query to its nearest training rows or prototype."""
    neighbor_stds: Vector[np.float64]
    """The standard deviation of the targets of each query's neighbors; 0 for classification."""


class Predictor(Protocol):
    """An object that predicts encoded rows. Its training rows may be distributed over a cluster."""

    @property
    def encoder(self) -> Encoder: ...

    @property
    def labels(self) -> tuple[str, ...]:
        """The class labels of the training table, including any without rows. Empty for regression."""

    def predict(self, queries: EncodedRows, *, probabilities: bool = False, jobs: int = 1) -> Prediction: ...


@runtime_checkable
class Model(Predictor, Protocol):
    """A predictor that is entirely in local memory, so that it can be explained and saved."""

    family: ClassVar[str]
    """The identifier of the model's class in a model file."""

    @property
    def metadata_columns(self) -> list[str]:
        """The names of the metadata columns that the model stores for explanations."""

    @property
    def supports_leave_one_out(self) -> bool:
        """Whether the model can compute leave-one-out predictions without refitting."""

    def get_training_table(self) -> Table:
        """Return the stored training data: the features and targets, or only the classes."""

    def select_metadata_columns(self, names: Sequence[str]) -> "Model":
        """Return the model with only the metadata columns in `names`."""

    def describe_parameters(self) -> JsonObject:
        """Return the fitted parameters that are specific to this model family, for `inspect`."""

    def summarize(self) -> JsonObject:
        """Return the algorithm, its settings and a description of the training data, for display."""

    def to_state(self) -> State:
        """Serialize the model as nested JSON values and arrays. `from_state` is the inverse."""
