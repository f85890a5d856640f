"""The training loop that all rules share: row order, learning rate decay and error counting."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import OutMatrix, OutVector
from voisin.jit.compiler import inline, template
from voisin.jit.lanes import LANE_COUNT, prefetch
from voisin.jit.scalars import to_uint64
from voisin.lvq.embedding import EmbeddedRows
from voisin.lvq.geometry import Geometry
from voisin.lvq.kernels.classification import classify_euclidean, clear_block, load_into_block
from voisin.lvq.kernels.network import BLOCK_ROWS, Network, load_input_vector, reflect_at_bounds

_PREFETCH_DISTANCE = 6
# The number of steps between two calls of `reflect_at_bounds`. It is a multiple of every batch size.
_BOUNDS_CHECK_INTERVAL = 256


class Hyperparameters(NamedTuple):
    """The hyperparameters of the rules, and the state that some rules keep between steps."""

    learning_rate: float
    window: float
    epsilon: float
    steepness: float
    metric_learning_rate: float
    softness: float
    outlier_distance_sum: float
    """The d₊ + d₋ above which a step shrinks with distance, as the gradient does, to downweight outliers."""
    max_distance: float
    """The squared distance above which a row does not repel a prototype, which prevents divergence."""
    bounds: OutMatrix[np.float64]
    """The minimum (row 0) and maximum (row 1) prototype coordinates in the leading dimensions."""
    feature_indices: OutVector[np.int64]
    prototype_rates: OutVector[np.float64]
    """The learning rate of each prototype, for OLVQ1."""
    metric_update: OutMatrix[np.float64]
    """The pending update of a shared metric, accumulated over the current batch."""
    scratch: OutMatrix[np.float64]


class Schedule(NamedTuple):
    """The data and row order of a training run.

    An epoch is `steps_per_epoch` training steps, followed by one step for each row of the evaluation set.
    """

    vectors: EmbeddedRows
    evaluation_vectors: EmbeddedRows
    """The same rows as embedded for error counting; see `TrainingSet`."""
    classes: OutVector[np.int32]
    steps_per_epoch: int
    should_shuffle: bool
    seed: int
    batch_size: int
    """The number of steps between updates of a shared metric. It is a power of 2."""
    row_order: OutVector[np.int64]
    """The row index of each step. The rows of the evaluation set are last, and are not shuffled."""
    error_bins: OutVector[np.int64]
    """For each row of the evaluation set, the column of `errors` in which it is counted."""
    error_weights: OutVector[np.float64]
    """For each row of the evaluation set, the weight of a misclassification."""
    errors: OutMatrix[np.float64]
    """The weighted error counts, with one row per epoch and one column per bin."""


StepFunction = Callable[[Network, Hyperparameters, int, float], None]
"""`apply_step(network, params, label, decay)`; see `run_steps`."""


class LearningRule(NamedTuple):
    """An LVQ algorithm: its training kernel, its geometry and its default learning rates."""

    train: Callable[[Network, Hyperparameters, Schedule, int, int], None]
    geometry: Geometry
    learning_rate: float
    hyperparameter_names: tuple[str, ...] = ()
    """The fields of `Hyperparameters` that configure the rule, other than the learning rates."""
    metric_learning_rate: float = 0.0
    full_rate_steps: float = np.inf
    """For a rule that drifts, the number of steps per prototype above which the default rate is reduced."""


@inline
def _swap_with_visited_row(schedule: Schedule, position: int, step: int) -> None:
    """Swap `row_order[position]` with a random entry at or before `position`, chosen by a hash of `step`.

    This incremental Fisher-Yates shuffle produces the order of the next epoch during the current one, in
    cycles in which the processor would otherwise stall.
    """
    bits = np.uint64(schedule.seed + step) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    i = np.uint64(position)
    j = ((bits >> np.uint64(32)) * np.uint64(position + 1)) >> np.uint64(32)
    schedule.row_order[i], schedule.row_order[j] = schedule.row_order[j], schedule.row_order[i]


@inline
def _prefetch_row(schedule: Schedule, position: int) -> None:
    """Prefetch the row that is `_PREFETCH_DISTANCE` steps after `position`."""
    prefetch_position = np.uint64(min(position + _PREFETCH_DISTANCE, len(schedule.row_order) - 1))
    row_index = np.uint64(schedule.row_order[prefetch_position])
    prefetch(schedule.classes, row_index)
    prefetch(schedule.vectors.level_dimensions, (row_index, 0))
    for j in range(0, schedule.vectors.numbers.shape[1], LANE_COUNT):
        prefetch(schedule.vectors.numbers, (row_index, j))


@inline
def skip_metric_update(network: Network, params: Hyperparameters) -> None:
    """Do nothing. This is the `update_metric` of a rule without a shared metric."""


@inline
def skip_distances(network: Network) -> None:
    """Do nothing. This is the `compute_distances` of a rule whose step calls `find_winner`."""


@inline
def _count_errors(network: Network, schedule: Schedule, epoch: int, start: int, row_count: int) -> None:
    """Add the misclassifications of `row_count` evaluation rows from `start` to `schedule.errors[epoch]`.

    The rows are sorted by bin, so the running sum can stay in a register.
    """
    bin_index = schedule.error_bins[start]
    error_sum = schedule.errors[epoch, bin_index]
    for lane in range(row_count):
        position = np.uint64(start + lane)
        if schedule.error_bins[position] != bin_index:
            schedule.errors[epoch, bin_index] = error_sum
            bin_index = schedule.error_bins[position]
            error_sum = schedule.errors[epoch, bin_index]
        row_index = np.uint64(schedule.row_order[np.uint64(schedule.steps_per_epoch) + position])
        label = schedule.classes[row_index]
        is_misclassified = network.classes[np.uint32(network.winners[lane])] != label
        error_sum += is_misclassified * schedule.error_weights[position]
    schedule.errors[epoch, bin_index] = error_sum


@template
def run_steps(
    compute_distances: Callable[[Network], None],
    classify: Callable[[Network], None],
    apply_step: StepFunction,
    update_metric: Callable[[Network, Hyperparameters], None],
    network: Network,
    params: Hyperparameters,
    schedule: Schedule,
    start: int,
    stop: int,
) -> None:
    """Run the steps from `start` to `stop`, counted across epochs, so that training can pause at any step.

    `compute_distances` and `classify` are the routines of the rule's geometry.
    `apply_step(network, params, label, decay)` learns from `network.input_vector`, after
    `compute_distances`. `decay` falls linearly from 1 to 0 over the training run.
    `update_metric(network, params)` is called at the end of each batch.
    """
    positions_per_epoch = len(schedule.row_order)
    total_steps = len(schedule.errors) * schedule.steps_per_epoch
    for epoch in range(start // positions_per_epoch, (stop - 1) // positions_per_epoch + 1):
        epoch_start = max(start - epoch * positions_per_epoch, 0)
        epoch_stop = min(stop - epoch * positions_per_epoch, positions_per_epoch)
        for position in range(epoch_start, min(epoch_stop, schedule.steps_per_epoch)):
            row_index = to_uint64(schedule.row_order[np.uint64(position)])
            _prefetch_row(schedule, position)
            load_input_vector(network, schedule.vectors, row_index)
            compute_distances(network)
            decay = (total_steps - epoch * schedule.steps_per_epoch - position) / total_steps
            apply_step(network, params, schedule.classes[row_index], decay)
            if schedule.should_shuffle:
                _swap_with_visited_row(schedule, position, epoch * schedule.steps_per_epoch + position)
            if (position + 1) & (schedule.batch_size - 1) == 0 or position + 1 == schedule.steps_per_epoch:
                if (position + 1) % _BOUNDS_CHECK_INTERVAL == 0 or position + 1 == schedule.steps_per_epoch:
                    reflect_at_bounds(network.prototypes, params.bounds)
                update_metric(network, params)
        for position in range(max(epoch_start, schedule.steps_per_epoch), epoch_stop, BLOCK_ROWS):
            row_count = min(BLOCK_ROWS, epoch_stop - position)
            clear_block(network, schedule.evaluation_vectors)
            for lane in range(row_count):
                evaluation_row = schedule.row_order[np.uint64(position + lane)]
                load_into_block(network, schedule.evaluation_vectors, evaluation_row, lane)
            classify(network)
            _count_errors(network, schedule, epoch, position - schedule.steps_per_epoch, row_count)


@template
def run_euclidean_steps(
    compute_distances: Callable[[Network], None],
    apply_step: StepFunction,
    network: Network,
    params: Hyperparameters,
    schedule: Schedule,
    start: int,
    stop: int,
) -> None:
    """Call `run_steps` for a rule that uses the Euclidean distance and learns no metric."""
    run_steps(
        compute_distances,
        classify_euclidean,
        apply_step,
        skip_metric_update,
        network,
        params,
        schedule,
        start,
        stop,
    )
