"""The `compare` function."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import is_regressor

from voisin.api.docstrings import fill_docstring
from voisin.api.estimator import TableEstimator
from voisin.api.inputs import TrainingInput, compute_dask_inputs, is_regression_target, read_training_input
from voisin.api.knn import KNNClassifier, KNNRegressor
from voisin.api.lvq import LVQClassifier
from voisin.api.types import FrameLike, NominalColumns, OrdinalLevels, VectorLike
from voisin.base.errors import InputError
from voisin.base.notices import collect_notices
from voisin.base.threads import count_jobs
from voisin.lvq.settings import ALGORITHMS
from voisin.report.results import ComparisonResult
from voisin.tables.names import make_unique_names
from voisin.workflows.comparison import compare_algorithms, get_default_algorithms
from voisin.workflows.context import Runtime, WorkflowInput
from voisin.workflows.evaluation.workflow import ModelSpec, SplitOptions

_KNN_NAMES = ("knn", "tuned")

Algorithm = str | TableEstimator[Any]


@fill_docstring
def compare(
    algorithms: Sequence[Algorithm] | Mapping[str, Algorithm] | None,
    X: FrameLike,
    y: VectorLike = None,
    *,
    folds: int | None = None,
    test: FrameLike = None,
    time: VectorLike = None,
    groups: VectorLike = None,
    sample_weight: VectorLike = None,
    copies: str = "auto",
    nominal: NominalColumns = None,
    ordinal: OrdinalLevels = None,
    seed: int = 0,
    jobs: int | None = None,
) -> ComparisonResult:
    """Score several algorithms on the same splits, and test which differences are significant.

    Parameters
    ----------
    algorithms : list or mapping of estimators or str, or None
        Voisin estimators, or the algorithm names of `voisin compare`, such as "tuned". The keys of a mapping
        name the results. None is the command's default list. If there is no estimator, `y` is a regression
        target if it has fractions, or over 50 distinct integers that are not consecutive class codes.
    $X_training
    folds : int, default=None
        The number of stratified folds. None is 5, unless `test` or `time` is given.
    $held_out_rows
    $groups
    $training_weights
    $copies
    $column_types
    $seed
    $jobs

    Returns
    -------
    dict
        The JSON output of `voisin compare`. It prints as the command's table.

    See Also
    --------
    evaluate : Score one estimator in detail.

    Examples
    --------
    >>> from voisin import LVQClassifier, compare
    >>> result = compare(["knn", LVQClassifier("gmlvq")], "penguins.tab")
    >>> [algorithm["name"] for algorithm in result["algorithms"]]
    ['knn', 'gmlvq']
    """
    splits = SplitOptions(folds, copies, seed)
    algorithms_by_name = _assign_names(algorithms)
    jobs = count_jobs(jobs)
    X, y, sample_weight, groups, time = compute_dask_inputs(X, y, sample_weight, groups, time)
    estimators = [
        algorithm for algorithm in algorithms_by_name.values() if isinstance(algorithm, TableEstimator)
    ]
    if any(estimator.nominal is not None or estimator.ordinal is not None for estimator in estimators):
        raise InputError(
            "column_types_on_compared_estimator",
            "All algorithms share one reading of the table. Pass `nominal` and `ordinal` to compare, not to "
            "the estimators.",
        )
    with collect_notices(propagate=True) as notices:
        training_input = read_training_input(
            X,
            y,
            nominal=nominal,
            ordinal=ordinal,
            is_regression=any(map(is_regressor, estimators)) if estimators else is_regression_target(y),
            sample_weight=sample_weight,
            groups=groups,
            time=time,
            test=test,
            jobs=jobs,
        )
        if not algorithms_by_name:
            algorithms_by_name = _assign_names(get_default_algorithms(training_input.table))
        models = {
            name: _build_model_spec(name, algorithm, training_input, seed)
            for name, algorithm in algorithms_by_name.items()
        }
    data = WorkflowInput(training_input.table, training_input.test_table, notices)
    result = ComparisonResult(compare_algorithms(models, data, splits, Runtime.from_jobs(jobs)))
    result.emit_warnings()
    return result


def _assign_names(algorithms: Sequence[Algorithm] | Mapping[str, Algorithm] | None) -> dict[str, Algorithm]:
    """Return `algorithms` under unique names: the user's, or else those of the command."""
    if algorithms is None:
        return {}
    if isinstance(algorithms, Mapping):
        return {str(name): algorithm for name, algorithm in algorithms.items()}
    if not isinstance(algorithms, list | tuple):
        raise InputError(
            "invalid_algorithm_list",
            "`algorithms` must be a list such as ['knn', 'glvq'], not {value:quoted}.",
            value=str(algorithms),
        )
    names = make_unique_names([_get_default_name(algorithm) for algorithm in algorithms])
    return dict(zip(names, algorithms, strict=True))


def _get_default_name(algorithm: Algorithm) -> str:
    if isinstance(algorithm, str):
        return algorithm
    knn_name = "tuned" if getattr(algorithm, "tune", False) else "knn"
    return getattr(algorithm, "algorithm", knn_name)


def _build_model_spec(name: str, algorithm: Algorithm, training_input: TrainingInput, seed: int) -> ModelSpec:
    is_regression = training_input.table.is_regression
    if isinstance(algorithm, TableEstimator):
        estimator = algorithm
    else:
        estimator = _create_estimator(algorithm, is_regression, seed)
    if is_regressor(estimator) != is_regression:
        raise InputError(
            "mixed_estimator_types",
            "{algorithm} is a {estimator_type}, which does not match the target or the other algorithms.",
            algorithm=name,
            estimator_type="regressor" if is_regressor(estimator) else "classifier",
        )
    return ModelSpec(estimator._build_settings(training_input), estimator._build_decision())


def _create_estimator(name: str, is_regression: bool, seed: int) -> TableEstimator[Any]:
    if name in _KNN_NAMES:
        estimator_class = KNNRegressor if is_regression else KNNClassifier
        return estimator_class(tune=name == "tuned", random_state=seed)
    if name not in ALGORITHMS:
        raise InputError(
            "unknown_algorithm",
            "`algorithms` takes Voisin's estimators or the names {choices:list:20}, not {value:quoted}.",
            choices=[*_KNN_NAMES, *ALGORITHMS],
            value=str(name),
        )
    return LVQClassifier(name, random_state=seed)
