"""`voisin compare`: score several algorithms on the same held-out rows."""

from typing import Annotated

from typer import Argument

from voisin.base.notices import collect_notices
from voisin.cli.options.algorithm import ALGORITHM_NAMES, build_settings_by_name
from voisin.cli.options.common import (
    DuplicateMode,
    Group,
    GroupPrefix,
    Jobs,
    Json,
    Scheduler,
    Seed,
    Test,
    Time,
    Training,
    create_option,
)
from voisin.cli.options.decision import DecisionOptions
from voisin.cli.options.knn import KNNOptions
from voisin.cli.options.lvq import LVQOptions
from voisin.cli.options.tables import ColumnOptions, FormatOptions, build_read_options
from voisin.cli.runtime import open_runtime, print_result

Algorithms = Annotated[
    list[str] | None,
    Argument(
        metavar="ALGORITHM",
        help=f"Any of {', '.join(ALGORITHM_NAMES)}, tuned (knn --tune). Default: knn tuned glvq gmlvq.",
    ),
]
Folds = Annotated[int | None, create_option("--folds", "N", "Number of stratified folds.", "5")]


def compare(
    training: Training,
    knn_options: KNNOptions,
    lvq_options: LVQOptions,
    decision_options: DecisionOptions,
    column_options: ColumnOptions,
    format_options: FormatOptions,
    algorithms: Algorithms = None,
    test: Test = None,
    folds: Folds = None,
    group: Group = None,
    group_prefix: GroupPrefix = None,
    copies: DuplicateMode = "auto",
    time: Time = None,
    as_json: Json = False,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Score several algorithms on the same folds, and test the differences for significance.

    Example: voisin compare knn tuned glvq --training penguins.tab
    """
    from voisin.io.reading.train_test import read_train_test
    from voisin.report.results import ComparisonResult
    from voisin.workflows.comparison import DEFAULT_ALGORITHMS, compare_algorithms, get_default_algorithms
    from voisin.workflows.context import WorkflowInput
    from voisin.workflows.evaluation.validation import validate_folds
    from voisin.workflows.evaluation.workflow import ModelSpec, SplitOptions

    settings_by_name = build_settings_by_name(
        algorithms or DEFAULT_ALGORITHMS, knn_options, lvq_options, seed, copies
    )
    decision = decision_options.to_decision()
    # Invalid options are rejected before any file is read.
    first_settings = next(iter(settings_by_name.values()))
    validate_folds(first_settings, folds, has_test=test is not None, has_time=time is not None)
    read_options = build_read_options(
        format_options,
        column_options,
        group=group,
        group_prefix=group_prefix,
        scaling=knn_options.scaling,
        time=time,
        jobs=jobs,
    )
    with collect_notices(propagate=True) as notices:
        table, test_table, _ = read_train_test(training, test, read_options)
        settings_by_name = build_settings_by_name(
            algorithms or get_default_algorithms(table), knn_options, lvq_options, seed, copies
        )
        models = {
            name: ModelSpec(lvq_options.load_initial_prototypes(settings, table, read_options), decision)
            for name, settings in settings_by_name.items()
        }
    data = WorkflowInput(table, test_table, notices)
    with open_runtime(scheduler, jobs) as runtime:
        comparison = compare_algorithms(models, data, SplitOptions(folds, copies, seed), runtime)
    print_result(ComparisonResult(comparison), as_json)
