"""The base class of the estimators that take rows without a target."""

from dataclasses import KW_ONLY, dataclass

from voisin.api.base import EncodingEstimator
from voisin.api.inputs import TrainingInput, read_training_input
from voisin.api.parameters import resolve_feature_weights
from voisin.api.types import FeatureWeights, FrameLike, NominalColumns, OrdinalLevels
from voisin.base.threads import count_jobs
from voisin.base.validation import check_integer
from voisin.knn.settings import KNNSettings


@dataclass(eq=False, repr=False)
class UnsupervisedEstimator(EncodingEstimator):
    """The parameters that `NearestNeighbors` and `KNNImputer` share."""

    n_neighbors: int = KNNSettings.k
    _: KW_ONLY
    metric: str = KNNSettings.metric
    feature_weights: FeatureWeights = None
    nominal: NominalColumns = None
    ordinal: OrdinalLevels = None
    scale: bool | str = True
    n_jobs: int | None = None

    def _read_training_input(
        self, X: FrameLike, vote: str | None = None
    ) -> tuple[KNNSettings, TrainingInput]:
        """Read `X`, record its layout for later queries, and convert the parameters to settings."""
        check_integer("n_neighbors", self.n_neighbors, 1)
        jobs = count_jobs(self.n_jobs)
        training_input = read_training_input(
            X, None, nominal=self._get_nominal_columns(), ordinal=self.ordinal, has_target=False, jobs=jobs
        )
        feature_weights = resolve_feature_weights(self.feature_weights, training_input.frame)
        settings = KNNSettings.from_options(
            k=self.n_neighbors,
            metric=self.metric,
            scale=self.scale,
            feature_weights=feature_weights,
            vote=vote,
        )
        self._layout = training_input.layout
        training_input.layout.set_feature_attributes(self)
        return settings, training_input
