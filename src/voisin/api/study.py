"""The `run_study` function and its result."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from voisin.api.docstrings import fill_docstring
from voisin.api.inputs import read_training_input
from voisin.api.lvq import LVQClassifier
from voisin.api.types import FrameLike, NominalColumns, OrdinalLevels, VectorLike
from voisin.base.errors import InputError
from voisin.base.notices import collect_notices
from voisin.base.threads import count_jobs
from voisin.calibration.predictor import CalibratedPredictor
from voisin.io.frames.adapters import Frame
from voisin.io.frames.selectors import resolve_column_index
from voisin.io.paths import FilePath
from voisin.lvq.model import LVQModel
from voisin.report.results import Result
from voisin.report.study.directory import check_output_directory, write_study
from voisin.report.study.log import format_study_log
from voisin.workflows.context import Runtime, WorkflowInput
from voisin.workflows.study.protocol import run_study_workflow
from voisin.workflows.study.results import Study
from voisin.workflows.study.settings import StudySettings


class StudyResult(Result):
    """The result of a study. Its keys are those of `study.json`, and all errors are percentages.

    Attributes
    ----------
    best : LVQClassifier
        The selected network.
    columns : tuple of str
        The columns of the selected network.
    test_error : float
        Its error on the test set.
    test_interval : tuple of float
        The 95% confidence interval of `test_error`.
    networks : list of LVQClassifier
        The network that the protocol selected for each column subset, in rank order.
    figures : dict
        The content of `study.json`.
    log : str
        The content of `log.txt`.

    See Also
    --------
    voisin.run_study : The function that returns this.

    Examples
    --------
    >>> from voisin import run_study
    >>> len(run_study("penguins.tab", subsets=2, patterns=2).networks)
    2
    """

    def __init__(self, study: Study, best: LVQClassifier, networks: list[LVQClassifier]) -> None:
        super().__init__(study)
        selection = study.best_selection
        self.best = best
        self.columns = selection.columns
        self.test_error = selection.test_confusion.error
        self.test_interval = tuple(selection.test_confusion.interval)
        self.networks = networks
        self.figures = dict(self)
        self.log = format_study_log(study)
        self._study = study

    def __repr__(self) -> str:
        return (
            f"StudyResult(columns={self.columns}, test_error={self.test_error}, "
            f"test_interval={self.test_interval})"
        )

    def to_text(self) -> str:
        return self.log

    def save(self, directory: FilePath) -> None:
        """Write the report, the log and the networks, as `voisin study` does.

        Parameters
        ----------
        directory : str or path-like
            A new or empty directory, or one that holds an earlier study.

        Examples
        --------
        >>> from voisin import run_study
        >>> run_study("penguins.tab", subsets=1, patterns=1).save("penguin-study")
        """
        output_directory = Path(directory).expanduser()
        check_output_directory(output_directory)
        estimators = {id(network.model_): network for network in (self.best, *self.networks)}
        write_study(self._study, output_directory, lambda model, path: estimators[id(model)].save(path))


@fill_docstring
def run_study(
    training: FrameLike,
    y: VectorLike = None,
    *,
    output: FilePath | None = None,
    test: FrameLike = None,
    algorithm: str = StudySettings.algorithm,
    size: int | None = None,
    subsets: int | None = None,
    features: Sequence[str | Sequence[str]] = (),
    folds: int = StudySettings.folds,
    patterns: int = StudySettings.patterns,
    epochs: int = StudySettings.epochs,
    learning_rate: float | None = None,
    select: str = StudySettings.select,
    groups: VectorLike = None,
    copies: str = StudySettings.copies,
    nominal: NominalColumns = None,
    ordinal: OrdinalLevels = None,
    seed: int = StudySettings.seed,
    jobs: int | None = None,
) -> StudyResult:
    """Rank column subsets, train LVQ networks of many sizes on the best subsets, and select one.

    Parameters
    ----------
    training : frame or array-like of shape (n_samples, n_features), Table, path or list of paths
        The labeled rows.
    y : array-like of shape (n_samples,), default=None
        The classes, if `training` is a frame or an array.
    output : path, default=None
        A directory for the report, the log and the networks. None writes nothing.
    test : path, Table or tuple (X, y), default=None
        The test set. None holds out 20% of `training`.
    algorithm : str, default="lvq1"
        The learning rule, as for `LVQClassifier`.
    size : int, default=None
        The number of columns in a subset. None is 3, or all columns if there are fewer.
    subsets : int, default=None
        The number of subsets to train on. None is 5.
    features : list of lists of str or int, or "all", default=()
        The subsets to train on instead of the best, by column name or index. A subset may also be a string of
        comma-separated names.
    folds : int, default=4
        The number of stratified folds.
    patterns : int, default=20
        The number of network sizes to try.
    epochs : int, default=200
        The number of passes over the rows in each training.
    learning_rate : float, default=None
        The initial step size. None is the default of the algorithm.
    select : {"error", "protocol"}, default="error"
        The rule that selects the best network: the lowest mean validation error, or the protocol's criterion.
    $groups
    $copies
    $column_types
    $seed
    $jobs

    Returns
    -------
    StudyResult
        The selected network, its test error, and the metrics of all networks.

    See Also
    --------
    rank : Only rank the column subsets.
    LVQClassifier : Train a single network.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from voisin import run_study
    >>> result = run_study("penguins.tab", features=["island,bill_length_mm"], patterns=2)
    >>> result.columns
    ('island', 'bill_length_mm')
    >>> result.best.predict(pa.table({"island": ["Biscoe"], "bill_length_mm": [50.0]})).tolist()
    ['Gentoo']
    """
    settings = StudySettings(
        algorithm=algorithm,
        size=size,
        subsets=subsets,
        features=features,
        folds=folds,
        patterns=patterns,
        epochs=epochs,
        learning_rate=learning_rate,
        select=select,
        copies=copies,
        seed=seed,
    )
    if output is not None:
        check_output_directory(Path(output).expanduser())
    jobs = count_jobs(jobs)
    with collect_notices(propagate=True) as notices:
        table, test_table, layout, frame = read_training_input(
            training, y, nominal=nominal, ordinal=ordinal, groups=groups, test=test, jobs=jobs
        )
        if not isinstance(features, str):
            settings = replace(settings, features=[_resolve_subset(subset, frame) for subset in features])
    study = run_study_workflow(settings, WorkflowInput(table, test_table, notices), Runtime.from_jobs(jobs))

    def create_estimator(model: LVQModel) -> LVQClassifier:
        predictor = CalibratedPredictor(model)
        estimator = LVQClassifier._from_predictor(predictor)
        # The network of a frame or an array takes queries with all of the original columns.
        return estimator._set_fitted_state(predictor, layout) if table.source is None else estimator

    networks = [create_estimator(subset.network) for subset in study.subsets]
    result = StudyResult(study, create_estimator(study.best_selection.network), networks)
    result.emit_warnings()
    if output is not None:
        result.save(output)
    return result


def _resolve_subset(subset: object, frame: Frame) -> str | list[str]:
    """Replace the column indices in one item of `features` by names."""
    if isinstance(subset, str):
        return subset
    if not isinstance(subset, Iterable):
        raise InputError(
            "invalid_feature_subset",
            "`features` must be a list of subsets, each a list of columns, such as [[0, 1]].",
        )
    return [
        key if isinstance(key, str) else frame.column_names[resolve_column_index(key, frame, "features")]
        for key in subset
    ]
