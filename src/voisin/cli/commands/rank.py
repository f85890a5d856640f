"""`voisin rank`: rank feature subsets by how well they separate the classes."""

from typing import Annotated

from voisin.base.notices import collect_notices
from voisin.cli.options.common import (
    DuplicateMode,
    Group,
    GroupPrefix,
    Jobs,
    Json,
    Scheduler,
    Seed,
    Training,
    create_option,
)
from voisin.cli.options.tables import ColumnOptions, FormatOptions, build_read_options
from voisin.cli.runtime import open_runtime, print_result

Size = Annotated[
    int | None,
    create_option("--size", "N", "Number of columns per subset.", "3, or all if fewer", min_value=1),
]
Subsets = Annotated[
    int | None,
    create_option("--subsets", "N", "Number of top-ranked subsets.", "10; 5 in a study", min_value=1),
]


def rank(
    training: Training,
    column_options: ColumnOptions,
    format_options: FormatOptions,
    size: Size = None,
    subsets: Subsets = None,
    group: Group = None,
    group_prefix: GroupPrefix = None,
    copies: DuplicateMode = "auto",
    as_json: Json = False,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Rank column subsets by the leave-one-out balanced accuracy of 5-NN.

    Example: voisin rank --training penguins.tab --size 2
    """
    from voisin.io.reading.training import read_training_table
    from voisin.report.results import RankingResult
    from voisin.workflows.context import WorkflowInput
    from voisin.workflows.ranking import rank_table

    read_options = build_read_options(
        format_options, column_options, group=group, group_prefix=group_prefix, jobs=jobs
    )
    with collect_notices(propagate=True) as notices:
        table = read_training_table(training, read_options)
    data = WorkflowInput(table, None, notices)
    with open_runtime(scheduler, jobs) as runtime:
        ranking = rank_table(data, runtime, size=size, subset_count=subsets, copies=copies, seed=seed)
    print_result(RankingResult(ranking), as_json)
