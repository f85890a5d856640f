"""The `audit` function."""

from pathlib import Path

from voisin.api.docstrings import fill_docstring
from voisin.api.inputs import compute_dask_inputs, extract_paths, is_regression_target, read_training_input
from voisin.api.types import FrameLike, NominalColumns, OrdinalLevels, VectorLike
from voisin.base.notices import collect_notices
from voisin.base.threads import count_jobs
from voisin.io.paths import FilePath, expand_user
from voisin.persistence.destinations import check_destinations
from voisin.report.results import AuditResult
from voisin.workflows.audit.workflow import audit_table
from voisin.workflows.context import Runtime, WorkflowInput


@fill_docstring
def audit(
    X: FrameLike,
    y: VectorLike = None,
    *,
    regression: bool | None = None,
    groups: VectorLike = None,
    copies: str = "auto",
    nominal: NominalColumns = None,
    ordinal: OrdinalLevels = None,
    report: FilePath | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> AuditResult:
    """Check a training table for leaks, suspect labels, conflicts, duplicates and outliers.

    Parameters
    ----------
    $X_training
    regression : bool, default=None
        Whether `y` is a regression target. None infers that from its values, as `compare` does.
    $groups
    $copies
    $column_types
    report : path, default=None
        A file to write the findings to, as a web page.
    $seed
    $jobs

    Returns
    -------
    dict
        The JSON output of `voisin audit`. Each finding has a `row`, counted from 0, and a `line` if `X` came
        from a file.

    See Also
    --------
    evaluate : Score a model, with warnings about the same leaks.

    Examples
    --------
    >>> from voisin import audit
    >>> X = [[value] for value in (*range(20), *range(100, 120))]
    >>> y = ["low"] * 7 + ["high"] + ["low"] * 12 + ["high"] * 20
    >>> [(finding["row"], finding["suggested"]) for finding in audit(X, y)["labels"]]
    [(7, 'low')]
    """
    jobs = count_jobs(jobs)
    X, y = compute_dask_inputs(X, y)
    report_path = None if report is None else Path(expand_user(report))
    check_destinations(report_path=report_path, input_paths=extract_paths(X) or ())
    with collect_notices(propagate=True) as notices:
        is_regression = is_regression_target(y) if regression is None else regression
        training_input = read_training_input(
            X, y, nominal=nominal, ordinal=ordinal, is_regression=is_regression, groups=groups, jobs=jobs
        )
    data = WorkflowInput(training_input.table, None, notices)
    result = AuditResult(audit_table(data, Runtime.from_jobs(jobs), copies=copies, seed=seed))
    if report_path is not None:
        result.save_report(report_path)
    return result
