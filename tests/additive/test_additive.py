"""Check the additive model against NumPy's interpolation and scikit-learn's solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator
from sklearn.linear_model import LogisticRegression, Ridge

from voisin.additive.basis import build_nominal_axis, build_numeric_axis, compute_axis_basis
from voisin.additive.design import Axis, DesignMatrix
from voisin.additive.fitting import fit_additive
from voisin.additive.kernels import FOLD_LANE_COUNT
from voisin.additive.model import AdditiveModel
from voisin.additive.solver import AdditiveTrainingData, Solver
from voisin.encoding.rows import EncodedRows


def generate_encoded_rows(row_count, numeric_count=3, seed=0):
    rng = np.random.default_rng(seed)
    return EncodedRows(
        rng.normal(size=(row_count, numeric_count)), rng.integers(-1, 3, (row_count, 1), np.int32)
    )


def make_training_data(encoded_rows, y, class_count):
    sample_weights = 0.5 + np.arange(len(encoded_rows)) % 2
    fold_indices = np.arange(len(encoded_rows), dtype=np.int32) % FOLD_LANE_COUNT
    return AdditiveTrainingData(encoded_rows, y, sample_weights, fold_indices, class_count)


def test_terms_interpolate_linearly_and_clamp_outside_knots():
    encoded_rows = generate_encoded_rows(200)
    knots = np.array([-1.0, 0.2, 0.5])
    missing_mask = np.arange(600).reshape(200, 3) % 30 == 0
    axes = [
        Axis(0, False, knots),
        Axis(1, False, knots),
        Axis(0, True, np.array([-1.0, 2])),
        Axis(2, False, knots),
    ]
    design = DesignMatrix(axes, [(0,), (2,), (1, 3)])
    coefficients = np.random.default_rng(1).normal(size=(design.term_offsets[-1], 1))
    model = AdditiveModel(design, coefficients, np.zeros(1))
    effects = model.compute_effects(EncodedRows(encoded_rows.numbers, encoded_rows.codes, missing_mask))
    numeric_values, nominal_values, interaction_values = np.split(
        coefficients[:, 0], design.term_offsets[1:-1]
    )
    interpolated_values = np.interp(encoded_rows.numbers[:, 0], knots, numeric_values[:3])
    interaction_interpolator = RegularGridInterpolator(
        [knots, knots], interaction_values.reshape(4, 4)[:3, :3]
    )
    expected = [
        np.where(missing_mask[:, 0], numeric_values[3], interpolated_values),
        nominal_values[np.array([0, 2, 2, 1])[encoded_rows.codes[:, 0] + 1]],
        interaction_interpolator(encoded_rows.numbers[:, 1:].clip(-1, 0.5)),
    ]
    assert_allclose(effects[:, :, 0].T, expected, atol=1e-6)


@pytest.mark.parametrize("class_count", [0, 2, 5])
def test_solver_matches_scikit_learn_on_training_rows_of_fold(class_count):
    encoded_rows = generate_encoded_rows(400)
    y = encoded_rows.numbers[:, 0] ** 2 + encoded_rows.codes[:, 0] + encoded_rows.numbers[:, 2]
    if class_count:
        y = np.digitize(y, np.quantile(y, np.arange(1, class_count) / class_count))
    training_data = make_training_data(encoded_rows, y, class_count)
    axes = [
        build_numeric_axis(0, np.sort(encoded_rows.numbers[:, 0]), 8),
        build_nominal_axis(0, encoded_rows.codes[:, 0], 9),
    ]
    design = DesignMatrix(axes, [(0,), (1,)])
    term_boundaries = design.term_offsets[1:-1]
    sparse_matrix = design.build_sparse_rows(encoded_rows)
    slot_weights = design.sum_slot_weights(sparse_matrix, np.full(400, 1 / 400))
    bases = list(map(compute_axis_basis, axes, np.split(slot_weights, term_boundaries)))
    zero_offsets = np.zeros((1, training_data.output_count, FOLD_LANE_COUNT), np.float32)
    solver = Solver(training_data, design, bases, zero_offsets, 2)
    solver.minimize_loss(np.full((len(solver.mean_squares) - 1, FOLD_LANE_COUNT), 2.0), 60)

    dense_matrix = np.zeros((400, design.term_offsets[-1]))
    np.add.at(dense_matrix, (np.repeat(np.arange(400), 3), sparse_matrix.columns), sparse_matrix.weights)
    term_blocks = np.hsplit(dense_matrix, term_boundaries)
    X = np.hstack([block @ basis.functions for block, basis in zip(term_blocks, bases, strict=True)])
    fold_index = 3
    training_mask = training_data.folds != fold_index
    reference_model = LogisticRegression(C=2, tol=1e-8, max_iter=1000) if class_count else Ridge(alpha=1 / 2)
    reference_model.fit(X[training_mask], y[training_mask], training_data.weights[training_mask])
    if class_count:
        expected = reference_model.predict_proba(X)[:, int(class_count == 2) :]
        actual = solver.probabilities[:, :, fold_index]
    else:
        expected = reference_model.predict(X)[:, None]
        actual = solver.scores[:, :, fold_index]
    assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize(("interaction_strength", "expected_pairs"), [(0, []), (1, [(1, 4)])])
def test_fit_adds_interaction_term_only_for_interacting_columns(interaction_strength, expected_pairs):
    encoded_rows = generate_encoded_rows(1500, 8)
    columns = encoded_rows.numbers.T
    interaction = interaction_strength * columns[1] * columns[4]
    y = (columns[0] + np.sin(2 * columns[2]) + interaction + 0.5 * columns[7]) / 1.5
    training_data = make_training_data(encoded_rows, y, 0)
    design = fit_additive(training_data, [(index, False) for index in range(7)], 1).model.design
    actual_pairs = [
        tuple(design.axes[index].column for index in term) for term in design.terms if len(term) == 2
    ]
    assert actual_pairs[:1] == expected_pairs
