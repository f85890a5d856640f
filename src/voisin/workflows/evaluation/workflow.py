"""The `evaluate` workflow."""

from dataclasses import dataclass, field

from voisin.base.validation import check_integer
from voisin.calibration.decision import DecisionRule
from voisin.calibration.predictor import CalibratedPredictor
from voisin.families import ModelSettings
from voisin.workflows.context import Runtime, WorkflowInput
from voisin.workflows.evaluation.held_out import HoldOutEvaluator, predict_test_table
from voisin.workflows.evaluation.predictions import HeldOutPredictions
from voisin.workflows.evaluation.result import Evaluation
from voisin.workflows.evaluation.validation import validate_folds
from voisin.workflows.model_options import get_model_options
from voisin.workflows.run_record import record_run


@dataclass(frozen=True)
class ModelSpec:
    """The training settings and the decision rule of a model to evaluate."""

    settings: ModelSettings
    decision: DecisionRule = field(default_factory=DecisionRule)

    def get_options(self) -> dict[str, object]:
        """Return the equivalent command options, with None for an option at its default."""
        return {**self.decision.to_state(), **get_model_options(self.settings)}


@dataclass(frozen=True)
class SplitOptions:
    """The options for splitting an input that has no test table. The field names are option names."""

    folds: int | str | None = None
    copies: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0)

    def resolve(self, settings: ModelSettings, data: WorkflowInput) -> "SplitOptions":
        """Validate `folds` for this model and input, and fill in its default."""
        has_time = data.table.times is not None
        folds = validate_folds(settings, self.folds, has_test=data.test is not None, has_time=has_time)
        return SplitOptions(folds, self.copies, self.seed)


def run_evaluation(
    model: ModelSpec, data: WorkflowInput, splits: SplitOptions, runtime: Runtime
) -> Evaluation:
    """Score `model` on held-out rows, and record the run."""
    splits = splits.resolve(model.settings, data)
    with record_run(data, model.get_options() | vars(splits), runtime.style) as record:
        held_out = predict_held_out(model, data, splits, runtime)
    return Evaluation(held_out, record)


def evaluate_fitted_model(
    predictor: CalibratedPredictor, data: WorkflowInput, runtime: Runtime
) -> Evaluation:
    """Score a fitted model on the rows of `data.table`."""
    with record_run(data, {}, runtime.style) as record:
        held_out = predict_test_table(predictor, data.table, runtime.jobs)
    return Evaluation(held_out, record)


def predict_held_out(
    model: ModelSpec, data: WorkflowInput, splits: SplitOptions, runtime: Runtime
) -> HeldOutPredictions:
    """Predict the held-out rows. `splits` must be resolved."""
    model.decision.validate(data.table.labels)
    evaluator = HoldOutEvaluator(
        model.settings, runtime.executor, runtime.task_jobs, model.decision, splits.copies
    )
    return evaluator.run(data.table, data.test, splits.folds, splits.seed)
