"""Minimization of the kriging objective by Adam, on batches of leave-one-out queries."""

from functools import partial
from typing import NamedTuple

import numpy as np

from voisin.base.progress import track_progress
from voisin.base.threads import Threads
from voisin.encoding.rows import EncodedRows
from voisin.jit.arrays import Matrix, Vector
from voisin.knn.adam import Adam
from voisin.knn.kriging.objective import Objective, Parameters
from voisin.knn.neighbor_index import find_nearest_others
from voisin.search.adaptive import create_index
from voisin.search.metrics import get_metric
from voisin.search.space import SearchSpace

_STEP_COUNT = 48
# The neighbors of this many steps' queries are searched together, under the metric of the first.
_STEPS_PER_SEARCH = 6
_EPOCH_COUNT = 4
_MIN_BATCH_SIZE = 64
_MAX_BATCH_SIZE = 320
# The batch size is a multiple of this, so that one more row seldom changes it.
_BATCH_SIZE_STEP = 32
# The limit on queries × columns in a batch, which takes precedence over `_MIN_BATCH_SIZE`.
_MAX_BATCH_COST = 1 << 14
# A batch is divided into up to 4 tasks of at least this many queries × (columns + `_QUERY_OVERHEAD_COLUMNS`).
_MIN_TASK_COST = 1500
_QUERY_OVERHEAD_COLUMNS = 20
# The scale starts at the reciprocal of the mean k-th distance, or of this if duplicates make that smaller.
_MIN_INITIAL_DISTANCE = 0.3
# The penalties are doubled for a table of this many rows, and grow further below it.
_SMALL_TABLE_ROW_COUNT = 600
# Rounding makes the result independent of the last bits of the column means.
_DECIMALS = 4


class _Schedule(NamedTuple):
    """The learning rate and the pseudo-Huber prior of a section of the parameters.

    The negative log prior has the slope `precision` × x for a small deviation x, and `precision` × `width`
    for a large one. So it suppresses noise, but lets an important column move far.
    """

    learning_rate: float | tuple[float, ...]
    precision: float | tuple[float, ...]
    width: float


_SCHEDULES = {
    "covariance": _Schedule((0.13, 0.26, 0.26, 0.32), (3, 3, 3, 1), np.inf),
    "loss": _Schedule(0.13, 3, np.inf),
    "log_factors": _Schedule(0.13, 10, 0.25),
    "log_slopes": _Schedule(0.13, 24, 0.5),
    # This precision is per column of the matrix.
    "matrix": _Schedule(0.025, 30, 0.1),
}


def train_parameters(
    objective: Objective, query_indices: Vector[np.intp], groups: Vector[np.int32] | None, k: int, jobs: int
) -> Parameters:
    """Return the trained parameters. The shuffled rows `query_indices` are the queries, in rotation."""
    vector = objective.create_vector()
    parameters = objective.split_vector(vector)
    learning_rates, precisions, widths = _expand_schedules(objective, len(query_indices))
    prior_means = vector.copy()
    optimizer = Adam(len(vector), epsilon=1e-6)
    batch_size = _choose_batch_size(len(query_indices), len(parameters.log_factors))
    # The tasks do not depend on `jobs`, so that the order of summation does not either.
    batch_cost = batch_size * (len(parameters.log_factors) + _QUERY_OVERHEAD_COLUMNS)
    task_count = min(
        batch_size, 4 if batch_cost >= 8 * _MIN_TASK_COST else 1 + (batch_cost >= 2 * _MIN_TASK_COST)
    )

    with track_progress("Learning the metric", _STEP_COUNT) as advance_progress:
        for step in range(_STEP_COUNT):
            if step % _STEPS_PER_SEARCH == 0:
                positions = np.arange(step * batch_size, (step + _STEPS_PER_SEARCH) * batch_size)
                queries = query_indices[positions % len(query_indices)]
                batches, mean_distance = _find_neighbors(objective, parameters, queries, groups, k, jobs)
                if step == 0:
                    prior_means[0] = vector[0] = -np.log(max(mean_distance, _MIN_INITIAL_DISTANCE))
            batch = batches[step % _STEPS_PER_SEARCH * batch_size :][:batch_size]
            compute_gradient = partial(objective.compute_gradient, vector)
            losses, gradients = zip(
                *Threads(jobs).map(compute_gradient, np.array_split(batch, task_count)), strict=True
            )
            gradient = sum(gradients) / objective.loss.get_normalizer(sum(losses), batch_size)
            deviations = vector - prior_means
            gradient += precisions * deviations / np.sqrt(1 + (deviations / widths) ** 2)

            # The rate falls linearly to 0 over the second half of the steps.
            rate_factor = min(1, 2 * (1 - step / _STEP_COUNT))
            vector -= rate_factor * learning_rates * optimizer.compute_step(gradient)
            advance_progress(1)
    return objective.split_vector(vector.round(_DECIMALS))


def _choose_batch_size(query_count: int, column_count: int) -> int:
    batch_size = min(max(_EPOCH_COUNT * query_count // _STEP_COUNT, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    batch_size = min(batch_size, _MAX_BATCH_COST // column_count)
    return min(max(1, batch_size // _BATCH_SIZE_STEP) * _BATCH_SIZE_STEP, query_count)


def _expand_schedules(objective: Objective, row_count: int) -> Matrix[np.float64]:
    """Return the learning rate, the prior precision per row and the prior width of each parameter."""
    values = np.empty((len(_Schedule._fields), len(objective.create_vector())))
    for field_index, field_values in enumerate(values):
        for name, section in objective.split_vector(field_values)._asdict().items():
            section[:] = _SCHEDULES[name][field_index]
    learning_rates, precisions, _ = map(objective.split_vector, values)
    precisions.matrix[:] *= len(precisions.matrix)
    values[1] *= (1 + _SMALL_TABLE_ROW_COUNT / row_count) / row_count
    is_trainable = objective.initial.is_trainable
    learning_rates.log_factors[:] *= is_trainable
    learning_rates.log_slopes[:] *= is_trainable[: len(learning_rates.log_slopes), None]
    learning_rates.matrix[:] *= is_trainable[: len(learning_rates.matrix), None]
    return values


def _find_neighbors(
    objective: Objective,
    parameters: Parameters,
    query_indices: Vector[np.intp],
    groups: Vector[np.int32] | None,
    k: int,
    jobs: int,
) -> tuple[Matrix[np.int32], float]:
    """Return the batch of `query_indices` under the current metric, and their mean unscaled k-th distance."""
    metric = objective.build_metric(parameters)
    _, numbers = objective.transform_numbers(metric, objective.rows.numbers)
    search_metric = get_metric("euclidean" if objective.initial.is_squared else "manhattan")
    scales = np.ones(numbers.shape[1])
    weights = np.append(scales, metric.nominal_weights ** (search_metric.power / 2))
    space = SearchSpace(
        EncodedRows(numbers, objective.rows.codes), search_metric, scales, weights, None, groups
    )
    unique_indices, inverse_indices = np.unique(query_indices, return_inverse=True)
    distances, neighbor_indices = find_nearest_others(
        create_index(space), space.encoded_rows, unique_indices, k, groups, jobs
    )
    batch = np.column_stack([neighbor_indices, unique_indices]).astype(np.int32)
    return batch[inverse_indices], float(distances[:, -1].mean() * len(weights) ** (1 / search_metric.power))
