"""`voisin fit`: train a model and save it."""

from dataclasses import replace
from typing import Annotated

from voisin.base.errors import InputError
from voisin.base.notices import notify
from voisin.base.threads import count_jobs
from voisin.cli.options.algorithm import Algorithm, build_settings
from voisin.cli.options.common import (
    DuplicateMode,
    Group,
    GroupPrefix,
    Jobs,
    ModelFile,
    Seed,
    Training,
    create_option,
)
from voisin.cli.options.decision import DecisionOptions
from voisin.cli.options.knn import KNNOptions
from voisin.cli.options.lvq import LVQOptions
from voisin.cli.options.tables import ColumnOptions, FormatOptions, build_read_options
from voisin.lvq.settings import ALGORITHMS

MetadataColumns = Annotated[
    list[str] | None,
    create_option("--carry", "COLUMNS", "Metadata columns to save for explanations.", panel="k-NN"),
]


def fit(
    algorithm: Algorithm,
    training: Training,
    model: ModelFile,
    knn_options: KNNOptions,
    lvq_options: LVQOptions,
    decision_options: DecisionOptions,
    column_options: ColumnOptions,
    format_options: FormatOptions,
    carry: MetadataColumns = None,
    group: Group = None,
    group_prefix: GroupPrefix = None,
    copies: DuplicateMode = "auto",
    seed: Seed = 0,
    jobs: Jobs = None,
) -> None:
    """Train a model and save it, for predict, explain and inspect. A k-NN model contains its training rows.

    Example: voisin fit glvq --training penguins.tab --model penguins.voisin
    """
    from voisin.calibration.predictor import CalibratedPredictor
    from voisin.calibration.training_spec import TrainingSpec
    from voisin.io.reading.training import read_training_table
    from voisin.persistence.destinations import check_destinations
    from voisin.persistence.model_file import save_model
    from voisin.report.text.model import describe_file_contents

    settings = build_settings(algorithm, knn_options, lvq_options, seed, copies)
    decision = decision_options.to_decision()
    if carry and algorithm.lower() in ALGORITHMS:
        raise InputError(
            "carry_with_lvq",
            "--carry is an option of knn, because {algorithm} models store no training rows. Remove it.",
            algorithm=algorithm,
        )
    check_destinations(model_path=model, input_paths=[*training, lvq_options.initial_prototypes])
    read_options = build_read_options(
        format_options,
        column_options,
        group=group,
        group_prefix=group_prefix,
        scaling=knn_options.scaling,
        jobs=jobs,
    )
    table = read_training_table(training, read_options)
    settings = lvq_options.load_initial_prototypes(settings, table, read_options)
    predictor = CalibratedPredictor.fit(TrainingSpec(settings, table, copies), decision, count_jobs(jobs))
    fitted_model = predictor.local_model.select_metadata_columns(carry or ())
    save_model(replace(predictor.release_training_data(count_jobs(jobs)), model=fitted_model), model)
    notify(
        "model_saved",
        "Saved {model_path:path}, trained on {row_count:count:row} and {feature_count:count:feature}. "
        "{contents}",
        model_path=str(model),
        row_count=fitted_model.summarize()["rows"],
        feature_count=len(fitted_model.encoder.schema.features),
        contents=describe_file_contents(fitted_model),
    )
