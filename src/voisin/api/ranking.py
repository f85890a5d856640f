"""The `rank` function."""

from voisin.api.docstrings import fill_docstring
from voisin.api.inputs import read_training_input
from voisin.api.types import FrameLike, NominalColumns, OrdinalLevels, VectorLike
from voisin.base.notices import collect_notices
from voisin.base.threads import count_jobs
from voisin.report.results import RankingResult
from voisin.workflows.context import Runtime, WorkflowInput
from voisin.workflows.ranking import rank_table


@fill_docstring
def rank(
    X: FrameLike,
    y: VectorLike = None,
    *,
    size: int | None = None,
    subsets: int | None = None,
    groups: VectorLike = None,
    copies: str = "auto",
    nominal: NominalColumns = None,
    ordinal: OrdinalLevels = None,
    seed: int = 0,
    jobs: int | None = None,
) -> RankingResult:
    """Rank column subsets by the leave-one-out balanced accuracy of 5-NN.

    Parameters
    ----------
    $X_training
    size : int, default=None
        The number of columns in a subset. None is 3, or all columns if there are fewer.
    subsets : int, default=None
        The number of subsets to return. None is 10.
    $groups
    $copies
    $column_types
    $seed
    $jobs

    Returns
    -------
    dict
        The JSON output of `voisin rank`. Its `subsets` are in descending order of score.

    See Also
    --------
    run_study : Train LVQ networks on the best subsets.

    Examples
    --------
    >>> from voisin import rank
    >>> rank("penguins.tab", size=1)["subsets"][0]["numbers"]
    (1,)
    """
    jobs = count_jobs(jobs)
    with collect_notices(propagate=True) as notices:
        table = read_training_input(X, y, nominal=nominal, ordinal=ordinal, groups=groups, jobs=jobs).table
    data = WorkflowInput(table, None, notices)
    ranking = rank_table(
        data, Runtime.from_jobs(jobs), size=size, subset_count=subsets, copies=copies, seed=seed
    )
    result = RankingResult(ranking)
    result.emit_warnings()
    return result
