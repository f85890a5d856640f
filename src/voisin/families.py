"""The operations that depend on a model's family, k-NN or LVQ.

Settings and fitted models do not import the code that trains or explains them, so the dispatch is here.
Each family is imported on first use, so that a command does not load the other's kernels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from voisin.base.json_values import State
from voisin.encoding.rows import EncodedRows
from voisin.knn.settings import KNNSettings
from voisin.lvq.settings import LVQSettings
from voisin.prediction.protocols import Model, UncertaintyEstimate
from voisin.tables.table import Table

if TYPE_CHECKING:
    from voisin.knn.model import KNNModel
    from voisin.lvq.model import LVQModel
    from voisin.prediction.explanation import Explanation

ModelSettings = KNNSettings | LVQSettings


def fit_model(settings: ModelSettings, table: Table, jobs: int = 1) -> Model:
    """Train the model that `settings` describe on `table` alone."""
    if isinstance(settings, LVQSettings):
        from voisin.lvq.training.fitting import fit_lvq

        return fit_lvq(settings, table, jobs)
    if settings.is_untuned:
        from voisin.knn.model import KNNModel

        return KNNModel.fit(settings, table, jobs)
    from voisin.knn.tuning.tuner import fit_tuned

    return fit_tuned(settings, table, jobs)


def create_refit_function(
    settings: ModelSettings, model: Model, table: Table
) -> Callable[[Table, int], Model]:
    """Return a function of a part of `table` and a job count, which fits it by the method that gave `model`.

    k-NN tuning repeats all its choices, since those of `model` depend on the rows that a refit holds out. But
    a step that `model` did not need is not added because a part has fewer rows.
    """
    if isinstance(settings, LVQSettings):
        should_balance_classes = cast("LVQModel", model).distance_factors is not None
        return partial(fit_model, replace(settings, should_balance_classes=should_balance_classes))
    if settings.is_untuned:
        return partial(fit_model, settings)
    from voisin.knn.adjusting.shrinkage import needs_shrinkage
    from voisin.knn.tuning.tuner import fit_tuned

    return partial(fit_tuned, settings, allow_shrinkage=needs_shrinkage(cast("KNNModel", model), table))


def estimate_uncertainty(model: Model, queries: EncodedRows, jobs: int) -> UncertaintyEstimate:
    """Predict `queries`, with the distances and spreads that calibration needs."""
    if model.family == "lvq":
        return cast("LVQModel", model).estimate_uncertainty(queries, jobs=jobs)
    from voisin.knn.uncertainty import estimate_knn_uncertainty

    return estimate_knn_uncertainty(cast("KNNModel", model), queries, jobs)


def explain_rows(model: Model, queries: EncodedRows, jobs: int) -> "Explanation":
    """Explain each query's prediction by its neighbors or prototypes."""
    if model.family == "lvq":
        from voisin.lvq.explanation import explain_by_prototypes

        return explain_by_prototypes(cast("LVQModel", model), queries, jobs)
    from voisin.knn.explanation import explain_by_neighbors

    return explain_by_neighbors(cast("KNNModel", model), queries, jobs)


def restore_model(family: str, state: State) -> Model:
    """Rebuild a model of `family` from its stored state."""
    if family == "knn":
        from voisin.knn.model import KNNModel

        return KNNModel.from_state(state)
    if family == "lvq":
        from voisin.lvq.model import LVQModel

        return LVQModel.from_state(state)
    raise ValueError(f"unknown model family {family!r}")
