"""`voisin predict`: predict a sample with a saved model."""

from contextlib import ExitStack

from voisin.base.threads import count_jobs
from voisin.cli.options.common import Jobs, ModelFile, Sample
from voisin.cli.options.decision import DecisionOptions
from voisin.cli.options.tables import FormatOptions, build_read_options
from voisin.cli.streaming import OutputOptions, PredictionWriter


def predict(
    model: ModelFile,
    sample: Sample,
    output_options: OutputOptions,
    decision_options: DecisionOptions,
    format_options: FormatOptions,
    jobs: Jobs = None,
) -> None:
    """Predict each sample row with a saved model, and print it with its prediction.

    Example: voisin predict --model penguins.voisin --sample new-penguins.tsv
    """
    from voisin.io.reading.sample import open_sample
    from voisin.persistence.model_file import load_model

    with ExitStack() as exit_stack:
        writer = PredictionWriter(output_options, [str(model), *sample], exit_stack)
        sample_reader = exit_stack.enter_context(
            open_sample(sample, build_read_options(format_options, jobs=jobs))
        )
        predictor = load_model(model)
        predictor.decision = decision_options.to_decision(predictor.decision)
        writer.write_predictions(predictor, sample_reader, count_jobs(jobs))
