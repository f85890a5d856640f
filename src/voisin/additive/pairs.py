"""The detection of pairwise interactions in the held-out residuals of an additive model."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from voisin.additive.basis import Basis
from voisin.additive.design import DesignMatrix
from voisin.additive.model import AdditiveModel
from voisin.additive.solver import Solver
from voisin.base.threads import Threads
from voisin.jit.arrays import Array3D, Matrix

_FUNCTIONS_PER_AXIS = 6
# If all rows would take more multiplications than this, only the first rows are used.
_MAX_MULTIPLICATIONS = 1 << 32
_MIN_SAMPLE_SIZE = 2000
# The prior expectation of the number of interactions. With more candidates, each needs more evidence.
_EXPECTED_PAIR_COUNT = 3
# Alternative prior variances of the leading product function, in units of its sampling variance.
_PRIOR_SCALES = (1.0, 8.0, 64.0)


def rank_pairs(
    solver: Solver, design: DesignMatrix, bases: Sequence[Basis], jobs: int
) -> list[tuple[int, int]]:
    """Return pairs of term indices of `design`, in descending order of the Bayes factor of an interaction.

    A pair is included only if its Bayes factor exceeds the number of pairs divided by `_EXPECTED_PAIR_COUNT`.
    """
    training_data = solver.training_data
    axis_count = len(bases)
    cost_per_row = 2 * training_data.output_count * (axis_count * _FUNCTIONS_PER_AXIS) ** 2
    sample = slice(max(_MIN_SAMPLE_SIZE, _MAX_MULTIPLICATIONS // cost_per_row))

    function_values, relative_variances = _normalize_leading_functions(design, bases)
    basis_model = AdditiveModel(design, function_values, np.zeros(_FUNCTIONS_PER_AXIS))
    sample_rows = training_data.encoded_rows.take(sample)
    features = basis_model.compute_effects(sample_rows, jobs).reshape(len(sample_rows), -1).astype(np.float32)
    squared_features = features**2
    product_variances = np.outer(relative_variances, relative_variances)

    residuals, variances = _compute_residuals(solver, sample)
    weights = training_data.weights[sample, None]
    weighted_residuals = (weights * residuals).astype(np.float32)
    # The noise includes the squared residuals, or a few large ones would make any pair significant.
    noise_variances = (weights**2 * (variances + residuals**2) / 2).astype(np.float32)

    block_shape = axis_count, _FUNCTIONS_PER_AXIS, axis_count, _FUNCTIONS_PER_AXIS

    def compute_evidence(output: int) -> Array3D[np.float64]:
        """Return the log Bayes factor of each prior scale and pair of axes, for one output."""
        output_noise = noise_variances[:, output]
        scores = (features.T * weighted_residuals[:, output]) @ features
        score_variances = (squared_features.T * output_noise) @ squared_features + 1e-9
        relative_information = np.minimum(score_variances / (output_noise.sum() + 1e-9), 1)
        evidence = np.empty((len(_PRIOR_SCALES), axis_count, axis_count))
        for scale_index, prior_scale in enumerate(_PRIOR_SCALES):
            ratios = prior_scale * product_variances * relative_information
            log_factors = (scores**2 / score_variances * ratios / (1 + ratios) - np.log1p(ratios)) / 2
            evidence[scale_index] = log_factors.reshape(block_shape).sum(axis=(1, 3))
        return evidence

    log_evidence = reduce(np.add, Threads(jobs).map(compute_evidence, range(training_data.output_count)))

    first_indices, second_indices = np.triu_indices(axis_count, 1)
    log_bayes_factors = log_evidence.max(axis=0)[first_indices, second_indices]
    threshold = np.log(len(log_bayes_factors) / _EXPECTED_PAIR_COUNT)
    order = np.argsort(-log_bayes_factors, kind="stable")[: np.count_nonzero(log_bayes_factors > threshold)]
    return list(zip(first_indices[order].tolist(), second_indices[order].tolist(), strict=True))


def _normalize_leading_functions(
    design: DesignMatrix, bases: Sequence[Basis]
) -> tuple[Matrix[np.float64], Matrix[np.float64]]:
    """Return the leading functions of each basis, scaled to mean square 1, and their relative variances.

    The functions have one row per slot. The variances have one row per basis, and a maximum of 1 in each.
    """
    function_values = np.zeros((design.term_offsets[-1], _FUNCTIONS_PER_AXIS))
    relative_variances = np.zeros((len(bases), _FUNCTIONS_PER_AXIS))
    for index, basis in enumerate(bases):
        assert basis.functions is not None
        mean_squares = basis.mean_squares[:_FUNCTIONS_PER_AXIS]
        function_count = len(mean_squares)
        slots = slice(design.term_offsets[index], design.term_offsets[index + 1])
        function_values[slots, :function_count] = basis.functions[:, :function_count] / np.sqrt(mean_squares)
        relative_variances[index, :function_count] = mean_squares / mean_squares.max(initial=0)
    return function_values, relative_variances


def _compute_residuals(solver: Solver, sample: slice) -> tuple[Matrix[np.float64], Matrix[np.float64]]:
    """Return the held-out residuals of the rows in `sample`, and their variances under the model."""
    training_data = solver.training_data
    target = training_data.target[sample, None]
    if not training_data.class_count:
        residuals = target - training_data.select_held_out(solver.scores)[sample]
        return residuals, np.full_like(residuals, np.mean(residuals**2))
    probabilities = training_data.select_held_out(solver.probabilities)[sample]
    output_classes = [1] if training_data.output_count == 1 else np.arange(training_data.output_count)
    indicators = target == output_classes
    return indicators - probabilities, probabilities * (1 - probabilities)
