"""The contents of an evaluation report that require additional fits."""

from typing import NamedTuple

import numpy as np

from voisin.base.notices import collect_notices
from voisin.jit.arrays import Vector
from voisin.knn.model import KNNModel
from voisin.prediction.protocols import Model
from voisin.workflows.evaluation.k_curve import compute_k_curve
from voisin.workflows.evaluation.result import Evaluation


class ModelDetails(NamedTuple):
    """The full model and its validation curve, for an evaluation report."""

    model: Model
    """The model fitted on all training rows."""
    scores_by_k: Vector[np.float64] | None
    """For k-NN, the held-out primary metric for k = 1, 2 and so on."""


def compute_model_details(evaluation: Evaluation, jobs: int) -> ModelDetails:
    """Fit the evaluated model on all training rows, and for k-NN score each k on the same splits."""
    # The folds have already issued these notices.
    with collect_notices():
        model = evaluation.held_out.fit_full_model()
    if not isinstance(model, KNNModel):
        return ModelDetails(model, None)
    return ModelDetails(model, compute_k_curve(evaluation.held_out, model, evaluation.primary_metric, jobs))
