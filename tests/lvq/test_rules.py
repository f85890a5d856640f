"""Check Kohonen's update rules against R's `class` package, and the others against finite differences."""

import shutil
import subprocess

import numpy as np
import pytest

from voisin import LVQClassifier
from voisin.lvq.rules import RULES
from voisin.lvq.settings import ALGORITHMS, LVQSettings
from voisin.lvq.training.trainer import InitialPrototypes, Trainer
from voisin.lvq.training.training_set import TrainingSet
from voisin.tables.schema import Column, Schema
from voisin.tables.table import Table

R_FUNCTION_BY_ALGORITHM = {"lvq1": "lvq1", "olvq1": "olvq1", "lvq21": "lvq2", "lvq3": "lvq3"}
MISSING_PACKAGE_EXIT_CODE = 77
R_SCRIPT = """
if (!requireNamespace("class", quietly = TRUE)) quit(status = 77)
setwd(commandArgs(TRUE))
for (dataset_name in c("continuous", "tied", "three_columns")) {
  table <- as.matrix(read.csv(paste0(dataset_name, ".csv"), header = FALSE))
  x <- table[, -1]
  y <- factor(table[, 1])
  initial_codebook <- list(x = x[1:43, ], cl = y[1:43])
  set.seed(7)
  write(sample(nrow(x), 3000, TRUE) - 1, "order.txt", 1)
  for (function_name in c("lvq1", "olvq1", "lvq2", "lvq3")) {
    set.seed(7)
    codebook <- getExportedValue("class", function_name)(x, y, initial_codebook, 3000)
    writeBin(as.vector(t(codebook$x)), paste0(dataset_name, "-", function_name))
  }
}
"""


def test_rule_registry_covers_all_algorithms():
    assert tuple(RULES) == ALGORITHMS


@pytest.fixture(scope="module")
def r_output_directory(tmp_path_factory):
    """A directory with the datasets, the row order and the prototypes that R trained on them."""
    if not shutil.which("Rscript"):
        pytest.skip("requires R")
    directory = tmp_path_factory.mktemp("r")
    rng = np.random.default_rng(1)
    y = rng.integers(3, size=300)
    X = rng.normal(size=(300, 5)) + y[:, None]
    np.savetxt(directory / "continuous.csv", np.column_stack([y, X]), delimiter=",")
    np.savetxt(directory / "three_columns.csv", np.column_stack([y, X[:, :3].round(1)]), delimiter=",")
    np.savetxt(directory / "tied.csv", np.column_stack([y, X.round()]), delimiter=",")
    exit_code = subprocess.run(["Rscript", "-e", R_SCRIPT, directory]).returncode
    if exit_code == MISSING_PACKAGE_EXIT_CODE:
        pytest.skip("requires the R package `class`")
    assert exit_code == 0
    return directory


@pytest.mark.parametrize("dataset_name", ["continuous", "tied", "three_columns"])
@pytest.mark.parametrize("algorithm", R_FUNCTION_BY_ALGORITHM)
def test_kohonen_rule_matches_r_prototypes(r_output_directory, algorithm, dataset_name):
    table = np.loadtxt(r_output_directory / f"{dataset_name}.csv", delimiter=",")
    X = table[:, 1:]
    y = table[:, 0].astype(int)
    row_order = np.loadtxt(r_output_directory / "order.txt").astype(int)
    model = LVQClassifier(
        algorithm, epochs=1, shuffle=False, scale=False, initial_prototypes=(X[:43], y[:43])
    )
    model.fit(X[row_order], y[row_order])
    expected_path = r_output_directory / f"{dataset_name}-{R_FUNCTION_BY_ALGORITHM[algorithm]}"
    expected = np.fromfile(expected_path).reshape(43, -1)
    assert np.abs(expected - X[:43]).max() > 0.05
    np.testing.assert_allclose(model.prototypes_, expected, rtol=0, atol=1e-9)
    assert model.prototype_labels_.tolist() == y[:43].tolist()


def run_single_update(algorithm, row_index, steepness=None, rank=None):
    """Apply one update with a learning rate of 1e-6, on the row `row_index` of a mixed-type table.

    Return the initial model, the updated model, and the embedded vector and the class code of that row.
    """
    rng = np.random.default_rng(row_index)
    schema = Schema(
        (Column("a", "numeric"), Column("level", "nominal"), *(Column(name, "numeric") for name in "bcdefgh"))
    )
    numbers = np.where(rng.random((30, 8)) < 0.2, np.nan, rng.normal(size=(30, 8)))
    level_codes = rng.integers(-1, 3, (30, 1), np.int32)
    class_codes = np.arange(30, dtype=np.int32) % 3
    table = Table(schema, numbers, level_codes, (("x", "y", "z"),), class_codes, ("p", "q", "r"))
    training_set = TrainingSet.from_table(table)
    embedding = training_set.embedding
    initial_prototypes = InitialPrototypes(
        rng.normal(size=(11, embedding.dimension_count)) / 3, class_codes[:11]
    )
    settings = LVQSettings(algorithm, epochs=1, learning_rate=1e-6, steepness=steepness, rank=rank)
    evaluation_set = training_set.build_evaluation_set(np.zeros(30, int), 1)
    trainer = Trainer(settings, training_set, np.array([row_index]), initial_prototypes, evaluation_set)
    metric = trainer.network.metric
    if algorithm == "grlvq":
        metric[0, :, 0] = np.sqrt(rng.dirichlet(np.full(9, 3)))[embedding.feature_indices]
    elif metric.size:
        metric += (metric != 0).any(axis=1, keepdims=True) * rng.normal(size=metric.shape) / 10
        metric /= np.linalg.norm(metric, axis=(1, 2), keepdims=True)
    initial_model = trainer.build_model(np.zeros(1))
    updated_model = trainer.train_until(1).build_model(np.zeros(1))
    row_vector = embedding.to_dense(training_set.vectors)[row_index]
    return initial_model, updated_model, row_vector, class_codes[row_index]


def compute_numerical_gradient(function, values):
    """Differentiate `function` at `values` by central differences."""
    gradient = np.zeros(values.shape)
    for index in np.ndindex(values.shape):
        perturbation = np.zeros(values.shape)
        perturbation[index] = 1e-6
        gradient[index] = (function(values + perturbation) - function(values - perturbation)) / 2e-6
    return gradient


def build_projection_matrices(algorithm, metric, prototypes):
    """Return the transposed matrix Ω of each prototype."""
    if algorithm in ("glvq", "grlvq"):
        metric = np.diag(metric[0, :, 0] if algorithm == "grlvq" else np.ones(prototypes.shape[1]))[None]
    return np.broadcast_to(metric, (len(prototypes), *metric.shape[1:]))


def assert_gradient_descent_step(update, gradient):
    """Assert that `update` is a negative scalar multiple of `gradient`."""
    assert np.linalg.norm(update) > 0
    np.testing.assert_allclose(
        update / np.linalg.norm(update), -gradient / np.linalg.norm(gradient), atol=1e-4
    )


@pytest.mark.parametrize("row_index", range(3))
@pytest.mark.parametrize("steepness", [0, 4])
@pytest.mark.parametrize(
    ("algorithm", "rank"),
    [("glvq", None), ("grlvq", None), ("gmlvq", None), ("gmlvq", 3), ("lgmlvq", None), ("lgmlvq", 3)],
)
def test_margin_rule_update_follows_negative_cost_gradient(algorithm, rank, steepness, row_index):
    initial_model, updated_model, row_vector, class_code = run_single_update(
        algorithm, row_index, steepness, rank
    )

    def compute_cost(prototypes=initial_model.prototypes, metric=initial_model.metric):
        projections = build_projection_matrices(algorithm, metric, prototypes)
        projected_differences = np.einsum("pj,pjr->pr", row_vector - prototypes, projections)
        distances = (projected_differences**2).sum(axis=1)
        same_class_distance = distances[initial_model.classes == class_code].min()
        other_class_distance = distances[initial_model.classes != class_code].min()
        margin = (same_class_distance - other_class_distance) / (same_class_distance + other_class_distance)
        return 4 / steepness / (1 + np.exp(-steepness * margin)) if steepness else margin

    omegas = build_projection_matrices(algorithm, initial_model.metric, initial_model.prototypes)
    prototype_update = updated_model.prototypes - initial_model.prototypes
    gradient = compute_numerical_gradient(compute_cost, initial_model.prototypes)
    assert_gradient_descent_step(np.einsum("pir,pjr,pj->pi", omegas, omegas, prototype_update), gradient)
    if algorithm == "grlvq":
        feature_indices = initial_model.embedding.feature_indices

        def compute_relevance_cost(log_relevances):
            return compute_cost(metric=np.exp(log_relevances / 2)[None, feature_indices, None])

        _, first_dimensions = np.unique(feature_indices, return_index=True)
        initial_log_relevances = 2 * np.log(initial_model.metric[0, first_dimensions, 0])
        updated_log_relevances = 2 * np.log(updated_model.metric[0, first_dimensions, 0])
        relevance_update = updated_log_relevances - initial_log_relevances
        gradient = compute_numerical_gradient(compute_relevance_cost, initial_log_relevances)
        assert_gradient_descent_step(relevance_update - relevance_update.mean(), gradient)
        assert np.exp(updated_log_relevances).sum() == pytest.approx(1)
    elif algorithm != "glvq":

        def compute_normalized_metric_cost(metric):
            return compute_cost(metric=metric / np.linalg.norm(metric, axis=(1, 2), keepdims=True))

        gradient = compute_numerical_gradient(compute_normalized_metric_cost, initial_model.metric)
        assert_gradient_descent_step(updated_model.metric - initial_model.metric, gradient)
        np.testing.assert_allclose(np.linalg.norm(updated_model.metric, axis=(1, 2)), 1)


@pytest.mark.parametrize("row_index", range(4))
def test_rslvq_update_follows_log_likelihood_gradient(row_index):
    initial_model, updated_model, row_vector, class_code = run_single_update("rslvq", row_index)
    softness = initial_model.settings["softness"]

    def compute_log_likelihood(prototypes):
        exponents = -((row_vector - prototypes) ** 2).sum(axis=1) / softness
        same_class_exponents = exponents[initial_model.classes == class_code]
        return np.logaddexp.reduce(same_class_exponents) - np.logaddexp.reduce(exponents)

    expected = compute_numerical_gradient(compute_log_likelihood, initial_model.prototypes) * softness / 2
    actual = (updated_model.prototypes - initial_model.prototypes) / 1e-6
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_lvq1_on_nominal_columns_matches_one_hot_reference(mixed_dataset):
    X, y = mixed_dataset
    X.loc[7, "shape"] = "singleton level without an embedding dimension"
    table = LVQClassifier()._read_training_input(X, y).table
    training_set = TrainingSet.from_table(table)
    row_indices = np.arange(len(table))
    vectors = training_set.embedding.to_dense(training_set.vectors)
    class_codes = training_set.classes
    prototypes = (vectors[:12] + vectors[12:24] + vectors[24:36]) / 3
    settings = LVQSettings("lvq1", epochs=20, learning_rate=0.2, shuffle=False)
    initial_prototypes = InitialPrototypes(prototypes, class_codes[:12])
    evaluation_set = training_set.build_evaluation_set(np.zeros_like(row_indices), 1)
    trainer = Trainer(settings, training_set, row_indices, initial_prototypes, evaluation_set)
    model = trainer.train_until(20).build_model(np.zeros(20))
    for step, row_index in enumerate(np.tile(row_indices, 20)):
        winner_index = ((vectors[row_index] - prototypes) ** 2).sum(axis=1).argmin()
        sign = 1 if class_codes[winner_index] == class_codes[row_index] else -1
        learning_rate = 0.2 * (1 - step / (20 * len(row_indices)))
        prototypes[winner_index] += sign * learning_rate * (vectors[row_index] - prototypes[winner_index])
    np.testing.assert_allclose(model.prototypes, prototypes, atol=1e-9)
