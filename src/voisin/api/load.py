"""The `load` function."""

from voisin.api.knn import KNNClassifier, KNNRegressor
from voisin.api.lvq import LVQClassifier
from voisin.io.paths import FilePath, expand_user
from voisin.lvq.model import LVQModel
from voisin.persistence.model_file import open_model_file


def load(path: FilePath) -> KNNClassifier | KNNRegressor | LVQClassifier:
    """Load the fitted estimator in a model file that `save` or `voisin fit` wrote.

    Nothing in the file is executed as code. Files of all earlier releases can be loaded.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    KNNClassifier, KNNRegressor or LVQClassifier
        The fitted estimator.

    Raises
    ------
    InputError
        If the file is truncated, corrupt, or from a later release.

    See Also
    --------
    inspect : Summarize a model file.

    Examples
    --------
    >>> from voisin import KNNClassifier, load
    >>> KNNClassifier().fit("penguins.tab").save("penguins.voisin")
    >>> load("penguins.voisin").classes_.tolist()
    ['Adelie', 'Chinstrap', 'Gentoo']
    """
    with open_model_file(expand_user(path)) as (predictor, estimator_state):
        if isinstance(predictor.model, LVQModel):
            return LVQClassifier._from_predictor(predictor, estimator_state)
        if predictor.model.labels:
            return KNNClassifier._from_predictor(predictor, estimator_state)
        return KNNRegressor._from_predictor(predictor, estimator_state)
