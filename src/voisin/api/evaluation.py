"""The `evaluate` function and its result."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voisin.api.docstrings import fill_docstring
from voisin.api.estimator import TableEstimator
from voisin.api.inputs import read_test_input
from voisin.api.layout import FrameLayout
from voisin.api.types import FrameLike, LabelArray, VectorLike
from voisin.base.errors import InputError
from voisin.base.formatting import format_number
from voisin.base.notices import collect_notices
from voisin.base.threads import count_jobs
from voisin.io.paths import FilePath, expand_user
from voisin.persistence.destinations import check_destinations
from voisin.prediction.output import PROBABILITY_DECIMALS
from voisin.report.results import ScoreResult
from voisin.tables.inference.outliers import report_frame_outliers
from voisin.workflows.context import Runtime, WorkflowInput
from voisin.workflows.evaluation.result import Evaluation
from voisin.workflows.evaluation.workflow import (
    ModelSpec,
    SplitOptions,
    evaluate_fitted_model,
    run_evaluation,
)


class EvaluationResult(ScoreResult):
    """The JSON output of `voisin evaluate`, by key or as attributes, with the held-out predictions.

    Attributes
    ----------
    positions : ndarray of shape (n_tested,)
        The index of each tested row in `X`, or in the test table.
    predictions : ndarray of shape (n_tested,)
        The held-out prediction of each tested row.
    probabilities : ndarray of shape (n_tested, n_classes)
        The held-out probabilities, in the order of `labels`, rounded to six decimals.

    See Also
    --------
    voisin.evaluate : The function that returns this.

    Examples
    --------
    >>> from voisin import KNNClassifier, evaluate
    >>> result = evaluate(KNNClassifier(), "penguins.tab")
    >>> result["method"], result.probabilities.shape
    ('folds', (332, 3))
    """

    def __init__(self, evaluation: Evaluation, layout: FrameLayout, jobs: int) -> None:
        super().__init__(evaluation)
        self._warnings += evaluation.advice
        self._layout = layout
        self._jobs = jobs

    @property
    def positions(self) -> NDArray[np.intp]:
        """The index of each tested row in `X`, or in the test table."""
        return self._evaluation.held_out.test_indices

    @property
    def predictions(self) -> LabelArray:
        """The held-out prediction of each tested row."""
        return self._layout.decode_predictions(self._evaluation.predictions, self._evaluation.decision)

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """The held-out probabilities, with one column for each of `labels`."""
        probabilities: NDArray[np.float64] = (
            self._evaluation.held_out.probabilities_ppm.T / 10**PROBABILITY_DECIMALS
        )
        return probabilities

    def save(self, path: FilePath) -> None:
        """Write the evaluation as a web page. This fits a model on all training rows, to describe it.

        Parameters
        ----------
        path : str or path-like
            The HTML file to write.

        Examples
        --------
        >>> from voisin import KNNClassifier, evaluate
        >>> evaluate(KNNClassifier(), "penguins.tab").save("evaluation.html")
        """
        from voisin.report.evaluation import write_evaluation_report
        from voisin.workflows.evaluation.model_details import compute_model_details

        check_destinations(report_path=Path(expand_user(path)), input_paths=())
        details = compute_model_details(self._evaluation, self._jobs)
        write_evaluation_report(expand_user(path), self._evaluation, details)

    def __repr__(self) -> str:
        scores = ", ".join(
            f"{key} {format_number(value)}" for key, value in self.items() if isinstance(value, float)
        )
        return f"<Evaluation of {self['algorithm']}, {self._evaluation.description}: {scores}>"


@fill_docstring
def evaluate(
    estimator: TableEstimator[Any],
    X: FrameLike = None,
    y: VectorLike = None,
    *,
    folds: int | str | None = None,
    test: FrameLike = None,
    time: VectorLike = None,
    groups: VectorLike = None,
    sample_weight: VectorLike = None,
    copies: str | None = None,
    seed: int = 0,
    report: FilePath | None = None,
) -> EvaluationResult:
    """Score an estimator on held-out rows. Scaling, tuning and thresholds are learned within each fold.

    If `X` is None, the estimator must be fitted, and is scored as it is on `test`.

    Parameters
    ----------
    estimator : KNNClassifier, KNNRegressor or LVQClassifier
        The parameters to evaluate. The estimator itself is not modified.
    $X_training
    folds : int or "loo", default=None
        The number of stratified folds, or leave-one-out. None is 5, unless `test` or `time` is given.
    $held_out_rows
    $groups
    $training_weights
    copies : {"auto", "together", "apart"}, default=None
        Whether duplicate rows stay on one side of every split. None is the estimator's value, or "auto".
    $seed
    report : path, default=None
        A file to write the evaluation to, as a web page.

    Returns
    -------
    EvaluationResult
        The metrics, by key or as attributes, and the held-out predictions.

    See Also
    --------
    compare : Score several algorithms on the same splits.

    Examples
    --------
    >>> from voisin import KNNClassifier, evaluate
    >>> result = evaluate(KNNClassifier(), "penguins.tab", folds=10)
    >>> result.rows, result.accuracy > 0.95
    (332, True)
    """
    if not isinstance(estimator, TableEstimator):
        raise InputError(
            "unsupported_estimator",
            "`estimator` must be one of Voisin's estimators, such as KNNClassifier(), not {value:quoted}.",
            value=str(estimator),
        )
    parameters = estimator.get_params()
    splits = SplitOptions(folds, copies or parameters.get("copies", "auto"), seed)
    runtime = Runtime.from_jobs(count_jobs(estimator.n_jobs))
    if X is None:
        if test is None or any(value is not None for value in (y, folds, time, groups, sample_weight)):
            raise InputError(
                "missing_training_rows",
                "Pass X to train on, or pass only `test` to score a fitted estimator.",
            )
        evaluation = _evaluate_fitted_estimator(estimator, test, runtime)
        layout = estimator._layout
    else:
        decision = estimator._build_decision()
        with collect_notices(propagate=True) as notices:
            training_input = estimator._read_training_input(
                X, y, sample_weight=sample_weight, groups=groups, time=time, test=test
            )
            if training_input.table.source is None:
                report_frame_outliers(training_input.table, is_scaling_robust=parameters["scale"] == "robust")
            model_spec = ModelSpec(estimator._build_settings(training_input), decision)
        data = WorkflowInput(training_input.table, training_input.test_table, notices)
        evaluation = run_evaluation(model_spec, data, splits, runtime)
        layout = training_input.layout
    result = EvaluationResult(evaluation, layout, runtime.jobs)
    result.emit_warnings()
    if report is not None:
        result.save(report)
    return result


def _evaluate_fitted_estimator(
    estimator: TableEstimator[Any], test: FrameLike, runtime: Runtime
) -> Evaluation:
    model = estimator._get_model()
    with collect_notices(propagate=True) as notices:
        test_table = read_test_input(
            test, model.encoder.schema, model.labels, estimator._layout, runtime.jobs
        )
    return evaluate_fitted_model(
        estimator._calibrated_predictor, WorkflowInput(test_table, None, notices), runtime
    )
