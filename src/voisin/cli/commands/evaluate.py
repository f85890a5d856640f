"""`voisin evaluate`: score a model on held-out rows."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Argument

from voisin.base.errors import InputError
from voisin.base.notices import collect_notices
from voisin.base.threads import count_jobs, make_slices
from voisin.cli.options import common
from voisin.cli.options.algorithm import ALGORITHM_NAMES, build_settings
from voisin.cli.options.common import (
    DuplicateMode,
    Folds,
    Group,
    GroupPrefix,
    Jobs,
    Json,
    Output,
    Probabilities,
    Scheduler,
    Seed,
    Test,
    Time,
    create_option,
    list_changed_options,
)
from voisin.cli.options.decision import DecisionOptions
from voisin.cli.options.knn import KNNOptions
from voisin.cli.options.lvq import LVQOptions
from voisin.cli.options.tables import ColumnOptions, FormatOptions, build_read_options
from voisin.cli.runtime import open_runtime, print_result

if TYPE_CHECKING:
    import pyarrow as pa

    from voisin.io.writers.opening import TableWriter
    from voisin.tables.options import ReadOptions
    from voisin.workflows.evaluation.result import Evaluation

_PROBABILITIES_PER_BATCH = 1 << 23

Report = Annotated[Path | None, create_option("--report", "FILE", "Also write an HTML report.")]


Algorithm = Annotated[str | None, Argument(metavar="ALGORITHM", help=f"One of {', '.join(ALGORITHM_NAMES)}.")]
Training = Annotated[list[str] | None, get_args(common.Training)[1]]
SavedModelFile = Annotated[
    Path | None, create_option("--model", "FILE", "Score this model on --test, instead of training.")
]


def evaluate(
    knn_options: KNNOptions,
    lvq_options: LVQOptions,
    decision_options: DecisionOptions,
    column_options: ColumnOptions,
    format_options: FormatOptions,
    algorithm: Algorithm = None,
    training: Training = None,
    model: SavedModelFile = None,
    test: Test = None,
    folds: Folds = None,
    group: Group = None,
    group_prefix: GroupPrefix = None,
    copies: DuplicateMode = "auto",
    time: Time = None,
    output: Output = None,
    probabilities: Probabilities = False,
    report: Report = None,
    as_json: Json = False,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Score a model on held-out rows. Preprocessing and tuning are fitted within each fold.

    Example: voisin evaluate knn --training penguins.tab --folds 10
    """
    from voisin.io.reading.train_test import read_train_test
    from voisin.io.writers.opening import open_table_writer
    from voisin.persistence.destinations import check_destinations
    from voisin.report.results import ScoreResult
    from voisin.workflows.context import WorkflowInput
    from voisin.workflows.evaluation.validation import validate_folds
    from voisin.workflows.evaluation.workflow import ModelSpec, SplitOptions, run_evaluation

    read_options = build_read_options(
        format_options,
        column_options,
        group=group,
        group_prefix=group_prefix,
        scaling=knn_options.scaling,
        time=time,
        jobs=jobs,
    )
    if model is not None:
        training_options: dict[str, object] = {
            "ALGORITHM": algorithm,
            "--training": training,
            "--folds": folds,
            "--time": time,
            "--group": group,
            "--group-prefix": group_prefix,
            "--scheduler": scheduler,
            "--seed": seed,
            "--copies": copies != "auto",
        }
        training_options |= dict.fromkeys(
            list_changed_options(knn_options, lvq_options, column_options), True
        )
        _reject_training_options(training_options)
    elif algorithm is None or training is None:
        raise InputError(
            "no_model_to_evaluate", "Pass either ALGORITHM and --training, or a saved --model and --test."
        )
    else:
        settings = build_settings(algorithm, knn_options, lvq_options, seed, copies)
        decision = decision_options.to_decision()
        # Invalid options are rejected before any file is read.
        validate_folds(settings, folds, has_test=test is not None, has_time=time is not None)
    if probabilities and output is None:
        raise InputError(
            "probabilities_without_output",
            "--probabilities adds columns to the --output file. Pass --output too.",
        )
    input_paths = [*(training or [str(model)]), *(test or ()), lvq_options.initial_prototypes]
    check_destinations([output], report_path=report, input_paths=input_paths)
    with open_table_writer(output) if output else nullcontext() as writer:
        if model is not None:
            evaluation, raw_rows = _evaluate_saved_model(
                model, test, decision_options, read_options, probabilities
            )
        else:
            with collect_notices(propagate=True) as notices:
                table, test_table, raw_rows = read_train_test(
                    training or [], test, read_options, include_raw_rows=output is not None
                )
                decision.validate(table.labels, probabilities)
                model_spec = ModelSpec(
                    lvq_options.load_initial_prototypes(settings, table, read_options), decision
                )
            data = WorkflowInput(table, test_table, notices)
            with open_runtime(scheduler, jobs) as runtime:
                evaluation = run_evaluation(model_spec, data, SplitOptions(folds, copies, seed), runtime)
        if writer:
            _write_predictions(writer, raw_rows, evaluation, probabilities)
    if report is not None:
        from voisin.report.evaluation import write_evaluation_report
        from voisin.workflows.evaluation.model_details import compute_model_details

        write_evaluation_report(report, evaluation, compute_model_details(evaluation, count_jobs(jobs)))
    print_result(ScoreResult(evaluation), as_json)


def _reject_training_options(values_by_option: dict[str, object]) -> None:
    """Raise `InputError` for the first option with a true value, since a saved model cannot use it."""
    for option, value in values_by_option.items():
        if value:
            raise InputError(
                "training_option_with_model",
                "{option} has no effect, because --model is already trained. Remove it.",
                option=option,
            )


def _evaluate_saved_model(
    model_path: Path,
    test_paths: list[str] | None,
    decision_options: DecisionOptions,
    read_options: "ReadOptions",
    should_write_probabilities: bool,
) -> tuple["Evaluation", "pa.Table"]:
    """Score the model at `model_path` on `test_paths`. Return the evaluation and the raw test rows."""
    from voisin.io.reading.sample import open_sample
    from voisin.persistence.model_file import load_model
    from voisin.workflows.context import WorkflowInput
    from voisin.workflows.evaluation.workflow import evaluate_fitted_model

    if test_paths is None:
        raise InputError("model_without_test", "--model requires a test table. Pass --test too.")
    predictor = load_model(model_path)
    model = predictor.model
    predictor.decision = decision_options.to_decision(predictor.decision)
    predictor.decision.validate(model.labels, should_write_probabilities)
    with collect_notices(propagate=True) as notices, open_sample(test_paths, read_options) as sample:
        test_table, raw_rows = sample.read_test_set(model.encoder.schema, model.labels)
    with open_runtime(None, read_options.jobs) as runtime:
        evaluation = evaluate_fitted_model(predictor, WorkflowInput(test_table, None, notices), runtime)
    return evaluation, raw_rows


def _write_predictions(
    writer: "TableWriter", raw_rows: "pa.Table", evaluation: "Evaluation", should_write_probabilities: bool
) -> None:
    """Write the test rows among `raw_rows` in batches, with their fold numbers and predictions."""
    from voisin.prediction.output import (
        PROBABILITY_DECIMALS,
        PredictionResult,
        append_prediction_columns,
        get_output_decimals,
    )
    from voisin.tables.arrow import from_numpy

    held_out = evaluation.held_out
    labels = evaluation.labels
    test_rows = raw_rows.take(from_numpy(held_out.test_indices))
    if held_out.folds is not None:
        test_rows = test_rows.append_column("fold", from_numpy(held_out.folds + 1))
    for batch in make_slices(len(test_rows), _PROBABILITIES_PER_BATCH // max(1, len(labels))):
        probabilities = None
        if should_write_probabilities:
            probabilities = held_out.probabilities_ppm[:, batch].T / 10**PROBABILITY_DECIMALS
        result = PredictionResult(held_out.predictions[batch], probabilities)
        writer.write(append_prediction_columns(test_rows[batch], result, labels), get_output_decimals(labels))
