"""High-cardinality nominal columns, and singleton levels, which occur in one training row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.assertions import assert_notice
from voisin import LVQClassifier, Notice, load, run_study
from voisin.lvq.explanation import find_prototype_pairs

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "persistence" / "version-1"


def generate_high_cardinality_dataset(level_count, row_count, class_count=2, noise_column_count=0):
    """Return `(X, y)` in which the nominal column `town` determines the class."""
    rng = np.random.default_rng(0)
    level_codes = np.arange(row_count) % level_count
    noise_columns = {f"noise{index}": rng.normal(size=row_count) for index in range(noise_column_count)}
    X = pd.DataFrame(noise_columns, range(row_count)).assign(town=[f"town{code}" for code in level_codes])
    y = rng.integers(class_count, size=level_count)[level_codes]
    return X, y


def generate_singleton_level_dataset(row_count=90):
    """Return `(X, y)` in which every level of `mail` is a singleton, except "office" in the first 4 rows."""
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % 2
    addresses = ["office"] * 4 + [f"person{index}@example.org" for index in range(4, row_count)]
    X = pd.DataFrame({"age": 30 + 20 * y + 8 * rng.normal(size=row_count), "mail": addresses})
    return X, y


@pytest.mark.parametrize(("class_count", "noise_column_count"), [(2, 0), (2, 3), (10, 0), (10, 3)])
def test_fit_learns_column_with_hundreds_of_levels(algorithm, class_count, noise_column_count):
    X, y = generate_high_cardinality_dataset(300, 900, class_count, noise_column_count)
    assert LVQClassifier(algorithm, epochs=5).fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize("class_count", [2, 40])
def test_fit_embeds_thousands_of_levels_in_few_dimensions(class_count, tmp_path):
    X, y = generate_high_cardinality_dataset(5000, 10_000, class_count, noise_column_count=3)
    model = LVQClassifier(epochs=2).fit(X, y)
    assert model.score(X, y) > 0.97
    assert model.model_.prototypes.shape[1] < 100
    model.save(tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_fit_learns_interaction_between_levels_and_numeric_column():
    X, town_labels = generate_high_cardinality_dataset(150, 1200)
    flags = np.arange(1200) // 150 % 2
    X = X.assign(side=flags)
    y = town_labels ^ flags
    assert LVQClassifier().fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize("algorithm", ["glvq", "gmlvq"])
def test_fit_downweights_uninformative_high_cardinality_column(algorithm):
    X, y = generate_high_cardinality_dataset(600, 2400)
    X["shop"] = [f"shop{code}" for code in np.random.default_rng(1).integers(700, size=2400)]
    model = LVQClassifier(algorithm, epochs=5).fit(X[:1800], y[:1800])
    assert model.score(X[1800:], y[1800:]) > 0.97
    if algorithm == "gmlvq":
        assert model.relevances_[0] > 3 * model.relevances_[1]
    pairs = find_prototype_pairs(model.model_, model._encode_rows(X[1800:]))
    assert np.median(pairs.contributions[:, 1][:, 0]) > 0.8


def test_study_learns_high_cardinality_column():
    X, y = generate_high_cardinality_dataset(200, 1600, noise_column_count=1)
    assert run_study(X, y, size=2, patterns=1, epochs=12).test_error < 3


def test_study_does_not_leak_validation_labels_into_level_encoding():
    X, y = generate_high_cardinality_dataset(600, 1200)
    subset_results = run_study(X, y, size=1, patterns=1, folds=2, epochs=12).figures["subsets"][0]
    validation_error = subset_results["matrices"]["tts"]["error"]
    # Each level has 2 rows, so the levels of many validation rows do not occur in the training fold.
    assert validation_error > 20
    assert subset_results["matrices"]["ts"]["error"] < 20
    assert subset_results["curves"]["e_tts"][subset_results["cycles"] - 1] == validation_error


def test_singleton_level_is_not_saved_and_is_treated_as_unseen(algorithm, tmp_path):
    X, y = generate_singleton_level_dataset()
    model = LVQClassifier(algorithm, epochs=5).fit(X, y)
    model.save(tmp_path / "model")
    model_bytes = (tmp_path / "model").read_bytes()
    assert b"office" in model_bytes
    assert b"@example" not in model_bytes
    with pytest.warns(Notice) as caught_warnings:
        probabilities = load(tmp_path / "model").predict_proba(X)
    notices = [warning.message for warning in caught_warnings]
    assert_notice(notices, "unseen_levels", column_name="mail", row_count=86, includes_singleton_levels=True)
    assert np.array_equal(probabilities, model.predict_proba(X))
    assert np.array_equal(probabilities[4:], model.predict_proba(X[4:].assign(mail="new")))


def test_fit_accepts_column_with_only_singleton_levels(algorithm, tmp_path):
    X, y = generate_singleton_level_dataset()
    X = X[4:]
    y = y[4:]
    for column_names in (["mail"], ["age", "mail"]):
        LVQClassifier(algorithm, epochs=5).fit(X[column_names], y).save(tmp_path / "model")
        model = load(tmp_path / "model")
        assert set(model.prototypes_[:, -1]) == {"(rare levels)"}
        np.testing.assert_allclose(model.predict_proba(X[column_names]).sum(axis=1), 1)
    assert model.score(X, y) > 0.8
    assert model.relevances_.tolist() == ([1, 0] if model.model_.metric.size else [0.5, 0.5])


def test_level_of_duplicate_rows_is_not_treated_as_singleton(algorithm):
    X = pd.DataFrame({"age": [30] * 6 + [50], "mail": ["duplicate"] * 6 + ["singleton"]})
    model = LVQClassifier(algorithm, epochs=5).fit(X, [0] * 6 + [1])
    assert model.predict(X).tolist() == [0] * 6 + [1]
    assert model.prototypes_[:, 1].tolist() == ["duplicate", "(rare levels)"]


def test_predict_proba_is_calibrated_with_singleton_levels():
    rng = np.random.default_rng(0)
    y = np.arange(4000) % 2
    X = pd.DataFrame({"x": rng.normal(size=4000) + y, "mail": [f"p{index}" for index in range(4000)]})
    model = LVQClassifier(prototypes_per_class=1).fit(X, y)
    assert model.model_.encoder.levels[0].names == ()
    assert model.predict_proba(X).max(axis=1).mean() == pytest.approx(model.score(X, y), abs=0.03)


def test_command_outputs_omit_singleton_levels(run_command, tmp_path):
    X, y = generate_singleton_level_dataset()
    training_path = tmp_path / "people.csv"
    output_directory = tmp_path / "output"
    X.assign(group=np.array(["a", "b"])[y]).to_csv(training_path, index=False)
    input_options = ("--training", training_path, "--nominal", "mail")
    study_options = ("--features", "all", "--patterns", 1, "--epochs", 3)
    run_command("study", *input_options, *study_options, "--output", output_directory)
    run_command("fit", "glvq", *input_options, "--model", output_directory / "fit.voisin")
    output_paths = [path for path in output_directory.rglob("*") if path.is_file()]
    assert len(output_paths) > 5
    for path in output_paths:
        assert b"person" not in path.read_bytes()
    assert "(rare levels)" in run_command("inspect", output_directory / "fit.voisin").stdout


def test_version_1_model_with_pooled_levels_reproduces_stored_outputs(run_command, tmp_path):
    """Voisin 0.1.0 wrote the model and both expected tables, from synthetic data."""
    sample_path = tmp_path / "sample.csv"
    sample = pd.read_csv(VERSION_1_DIRECTORY / "lvq-pooled.tsv", sep="\t")[["town", "size"]]
    sample.to_csv(sample_path, index=False)
    original_path = VERSION_1_DIRECTORY / "lvq-pooled.voisin"
    resaved_path = tmp_path / "resaved.voisin"
    load(original_path).save(resaved_path)
    predictions_path = tmp_path / "lvq-pooled.tsv"
    explanations_path = tmp_path / "lvq-pooled-explained.tsv"
    output_options = ("--probabilities", "--output", predictions_path, "--explain", explanations_path)
    for model_path in (original_path, resaved_path):
        result = run_command("predict", "--model", model_path, "--sample", sample_path, *output_options)
        assert_notice(result.notices, "unseen_levels", includes_singleton_levels=False)
        for output_path in (predictions_path, explanations_path):
            actual = pd.read_csv(output_path, sep="\t")
            expected = pd.read_csv(VERSION_1_DIRECTORY / output_path.name, sep="\t")
            pd.testing.assert_frame_equal(actual, expected, atol=1e-6)
