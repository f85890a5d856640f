"""`voisin impute`: impute the missing values of a table."""

from contextlib import ExitStack
from typing import Annotated

from voisin.base.errors import InputError
from voisin.cli.options.common import Jobs, Output, Training, create_option
from voisin.cli.options.knn import ColumnWeights, KNNOptions, Metric, Scale, Scaling
from voisin.cli.options.tables import ColumnOptions, FormatOptions, build_read_options

Sample = Annotated[
    list[str] | None, create_option("--sample", "FILE", "Table to impute.", "the training table")
]
NoTarget = Annotated[
    bool, create_option("--no-target", None, "Infer no target: use and impute every column.", panel="Columns")
]
NeighborCount = Annotated[
    int, create_option("--k", "N", "Number of neighbours per missing value.", panel="k-NN", min_value=1)
]
Vote = Annotated[
    str, create_option("--vote", "NAME", "Neighbour weights: uniform or distance.", panel="k-NN")
]


def impute(
    training: Training,
    column_options: ColumnOptions,
    format_options: FormatOptions,
    sample: Sample = None,
    output: Output = None,
    no_target: NoTarget = False,
    k: NeighborCount = 5,
    metric: Metric = None,
    vote: Vote = "uniform",
    weight: ColumnWeights = None,
    scale: Scale = True,
    scaling: Scaling = None,
    jobs: Jobs = None,
) -> None:
    """Impute each missing value from the nearest rows that have one. The target is not used or imputed.

    Example: voisin impute --training penguins.tab --output filled.csv
    """
    from voisin.io.reading.sample import open_sample
    from voisin.io.reading.training import read_training_with_raw_rows
    from voisin.io.writers.opening import can_write_orange_header, open_table_writer
    from voisin.persistence.destinations import check_destinations
    from voisin.workflows.imputation import impute_file

    knn_options = KNNOptions(str(k), metric, vote, weight=weight, scale=scale, scaling=scaling)
    settings = knn_options.to_settings(0, "auto")
    read_options = build_read_options(format_options, column_options, scaling=scaling, jobs=jobs)
    if no_target and column_options.target is not None:
        raise InputError(
            "target_with_no_target", "--target and --no-target are mutually exclusive. Pass only one of them."
        )
    check_destinations(output_path=output, input_paths=[*training, *(sample or ())])
    with ExitStack() as exit_stack:
        writer = exit_stack.enter_context(open_table_writer(output))
        sample_reader = exit_stack.enter_context(open_sample(sample, read_options)) if sample else None
        training_file = read_training_with_raw_rows(
            training, read_options, sample=sample_reader, target_rule="declared" if no_target else "optional"
        )
        impute_file(
            settings, training_file, sample_reader, read_options, writer, can_write_orange_header(output)
        )
