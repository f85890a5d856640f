"""`voisin knn`: fit a k-NN model and predict a sample, without saving the model."""

from contextlib import ExitStack
from typing import Annotated

from voisin.base.errors import InputError
from voisin.base.threads import count_jobs
from voisin.cli.options.common import (
    DuplicateMode,
    Group,
    GroupPrefix,
    Jobs,
    Sample,
    Scheduler,
    Seed,
    Training,
    create_option,
)
from voisin.cli.options.decision import DecisionOptions
from voisin.cli.options.knn import KNNOptions
from voisin.cli.options.tables import ColumnOptions, FormatOptions, build_read_options
from voisin.cli.streaming import OutputOptions, PredictionWriter

Shards = Annotated[
    int | None,
    create_option(
        "--shards",
        "N",
        "Number of training shards, with --scheduler.",
        "depends on the size",
        min_value=1,
        max_value=10_000,
    ),
]


def knn(
    training: Training,
    sample: Sample,
    output_options: OutputOptions,
    knn_options: KNNOptions,
    decision_options: DecisionOptions,
    column_options: ColumnOptions,
    format_options: FormatOptions,
    group: Group = None,
    group_prefix: GroupPrefix = None,
    copies: DuplicateMode = "auto",
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    shards: Shards = None,
) -> None:
    """Predict each sample row from its nearest training rows, and print it with its prediction.

    Example: voisin knn --training penguins.tab --sample new-penguins.tsv --k 5
    """
    from voisin.calibration.predictor import CalibratedPredictor
    from voisin.calibration.training_spec import TrainingSpec
    from voisin.io.reading.sample import open_sample
    from voisin.io.reading.training import read_training_table

    settings = knn_options.to_settings(seed, copies)
    decision = decision_options.to_decision()
    read_options = build_read_options(
        format_options,
        column_options,
        group=group,
        group_prefix=group_prefix,
        scaling=knn_options.scaling,
        jobs=jobs,
    )
    if scheduler is None and shards is not None:
        raise InputError(
            "shards_without_scheduler",
            "--shards partitions the training rows over a cluster. Pass --scheduler too.",
        )
    if scheduler is not None:
        _reject_local_options(output_options, is_threshold_pending=decision.is_threshold_pending)
    with ExitStack() as exit_stack:
        writer = PredictionWriter(output_options, [*training, *sample], exit_stack)
        sample_reader = exit_stack.enter_context(open_sample(sample, read_options))
        if scheduler is None:
            table = read_training_table(training, read_options, sample=sample_reader)
            predictor = CalibratedPredictor.fit(
                TrainingSpec(settings, table, copies), decision, count_jobs(jobs)
            )
            writer.write_predictions(predictor, sample_reader, count_jobs(jobs))
            return
        from voisin.distributed.connection import connect_to_scheduler

        client = exit_stack.enter_context(connect_to_scheduler(scheduler, jobs))
        from voisin.distributed.files import VALUES_PER_BATCH, fit_files

        sharded_model = fit_files(client, settings, training, read_options, sample_reader, shards)
        writer.write_predictions(
            CalibratedPredictor(sharded_model, decision), sample_reader, 1, VALUES_PER_BATCH
        )


def _reject_local_options(output_options: OutputOptions, *, is_threshold_pending: bool) -> None:
    """Raise `InputError` for the first option in use that a sharded model does not support."""
    values_by_option = {
        "--explain": output_options.explain,
        "--interval": output_options.interval,
        "--novelty": output_options.novelty,
        "--threshold auto": is_threshold_pending,
    }
    for option, value in values_by_option.items():
        if value:
            raise InputError(
                "local_option_with_scheduler",
                "{option} requires all training rows on one machine. Remove --scheduler.",
                option=option,
            )
