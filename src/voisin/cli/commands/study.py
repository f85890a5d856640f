"""`voisin study`: run the model selection protocol for an LVQ network."""

from pathlib import Path
from typing import Annotated

from voisin.base.notices import collect_notices
from voisin.cli.commands.rank import Size, Subsets
from voisin.cli.options.common import (
    DuplicateMode,
    Group,
    GroupPrefix,
    Jobs,
    Scheduler,
    Seed,
    Test,
    Training,
    create_option,
)
from voisin.cli.options.lvq import Epochs, LearningRate
from voisin.cli.options.tables import ColumnOptions, FormatOptions, build_read_options
from voisin.cli.runtime import open_runtime
from voisin.lvq.settings import ALGORITHMS
from voisin.workflows.study.settings import StudySettings

OutputDirectory = Annotated[
    Path, create_option("--output", "DIR", "Output directory for the report, log and networks.")
]
Algorithm = Annotated[str, create_option("--algorithm", "NAME", f"One of {', '.join(ALGORITHMS)}.")]
Features = Annotated[
    list[str] | None,
    create_option(
        "--features", "COLUMNS", "Subset to study instead of the top-ranked: a,b,c or all. Repeatable."
    ),
]
Folds = Annotated[int, create_option("--folds", "N", "Number of stratified folds.")]
Patterns = Annotated[int, create_option("--patterns", "N", "Number of network sizes to train.")]
SelectionRule = Annotated[
    str, create_option("--select", "RULE", "Selection rule for best.voisin: error (lowest mean) or protocol.")
]


def study(
    training: Training,
    output: OutputDirectory,
    column_options: ColumnOptions,
    format_options: FormatOptions,
    test: Test = None,
    algorithm: Algorithm = StudySettings.algorithm,
    size: Size = None,
    subsets: Subsets = None,
    features: Features = None,
    folds: Folds = StudySettings.folds,
    patterns: Patterns = StudySettings.patterns,
    epochs: Epochs = None,
    learning_rate: LearningRate = None,
    select: SelectionRule = StudySettings.select,
    group: Group = None,
    group_prefix: GroupPrefix = None,
    copies: DuplicateMode = "auto",
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Rank column subsets, train LVQ networks of many sizes on the best, select one and write a report.

    Example: voisin study --training penguins.tab --output penguin-study
    """
    from voisin.calibration.predictor import CalibratedPredictor
    from voisin.io.reading.train_test import read_train_test
    from voisin.persistence.model_file import save_model
    from voisin.report.study.directory import check_output_directory, write_study
    from voisin.report.text.study import format_study
    from voisin.workflows.context import WorkflowInput
    from voisin.workflows.study.protocol import run_study_workflow

    config = StudySettings(
        algorithm=algorithm.lower(),
        size=size,
        subsets=subsets,
        features=features or (),
        folds=folds,
        patterns=patterns,
        epochs=StudySettings.epochs if epochs is None else epochs,
        learning_rate=learning_rate,
        select=select.lower(),
        copies=copies,
        seed=seed,
    )
    check_output_directory(output)
    read_options = build_read_options(
        format_options, column_options, group=group, group_prefix=group_prefix, jobs=jobs
    )
    with collect_notices(propagate=True) as notices:
        table, test_table, _ = read_train_test(training, test, read_options)
    with open_runtime(scheduler, jobs) as runtime:
        result = run_study_workflow(config, WorkflowInput(table, test_table, notices), runtime)
    write_study(result, output, lambda network, path: save_model(CalibratedPredictor(network), path))
    print(format_study(result, output))
