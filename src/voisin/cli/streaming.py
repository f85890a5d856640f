"""Batch-wise prediction and output of a sample, for `knn` and `predict`."""

import sys
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from voisin.base.progress import track_progress
from voisin.cli.options.common import Output, Probabilities, create_option
from voisin.cli.options.decision import Interval, Novelty

if TYPE_CHECKING:
    import pyarrow as pa

    from voisin.calibration.predictor import CalibratedPredictor
    from voisin.io.reading.sample import Sample


@dataclass(frozen=True)
class OutputOptions:
    """The options that select the output files and the additional output columns."""

    output: Output = None
    probabilities: Probabilities = False
    interval: Interval = None
    novelty: Novelty = False
    explain: Annotated[
        Path | None, create_option("--explain", "FILE", "Write each row's neighbours or prototypes.")
    ] = None


class PredictionWriter:
    """A writer of predictions and explanations.

    The constructor opens the output files, so that an invalid path is rejected before a model is fitted.
    `exit_stack` closes them.
    """

    def __init__(self, options: OutputOptions, input_paths: list[str], exit_stack: ExitStack) -> None:
        from voisin.calibration.conformal import check_level
        from voisin.calibration.predictor import PredictionOptions
        from voisin.io.writers.opening import is_standard_output, open_table_writer
        from voisin.persistence.destinations import check_destinations

        check_destinations([options.explain], output_path=options.output, input_paths=input_paths)
        self._is_terminal = is_standard_output(options.output) and sys.stdout.isatty()
        if options.interval is not None:
            check_level(options.interval)
        self._prediction_options = PredictionOptions(options.probabilities, options.interval, options.novelty)
        self._row_writer = exit_stack.enter_context(open_table_writer(options.output))
        self._explanation_writer = None
        if options.explain is not None:
            self._explanation_writer = exit_stack.enter_context(open_table_writer(options.explain))

    def write_predictions(
        self, predictor: "CalibratedPredictor", sample: "Sample", jobs: int, min_batch_values: int = 0
    ) -> None:
        """Predict and write the rows of `sample`, in batches merged to at least `min_batch_values`."""
        from voisin.families import explain_rows
        from voisin.prediction.output import append_prediction_columns, get_output_decimals

        predictor.validate_options(self._prediction_options, jobs)
        model = predictor.model
        sample_check = model.encoder.create_sample_check()
        reported_progress = 0.0
        progress_bar = track_progress("Classifying", None if sample.fraction_read is None else 1)
        # On a terminal the output rows show the progress, and a progress bar would overwrite them.
        with nullcontext(lambda _: None) if self._is_terminal else progress_bar as advance:
            for table, raw_rows in sample.iter_batches(model.encoder.schema, min_batch_values):
                first_row_number = sample_check.row_count + 1
                queries = model.encoder.transform(table, sample_check)
                explanation = None
                prediction = None
                if self._explanation_writer is not None:
                    explanation = explain_rows(predictor.local_model, queries, jobs)
                    prediction = explanation.prediction
                result = predictor.predict(queries, self._prediction_options, jobs, prediction)
                self._write_rows(
                    append_prediction_columns(raw_rows, result, model.labels),
                    get_output_decimals(model.labels),
                )
                if self._explanation_writer is not None and explanation is not None:
                    self._explanation_writer.write(
                        explanation.to_table(first_row_number=first_row_number, predictions=result.values)
                    )
                progress = sample.fraction_read or sample_check.row_count
                advance(progress - reported_progress)
                reported_progress = progress
        sample_check.emit_notices()

    def _write_rows(self, rows: "pa.Table", decimals: int | None) -> None:
        """Write `rows` to the output. Ignore a closed pipe if there is an `--explain` file to complete."""
        try:
            self._row_writer.write(rows, decimals)
        except BrokenPipeError:
            if self._explanation_writer is None:
                raise
