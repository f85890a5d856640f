"""Backward compatibility with format version 2, using model files and output stored by Voisin 0.2.0."""

from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from voisin import load

VERSION_2_DIRECTORY = Path(__file__).parent / "version-2"
SAMPLE_PATH = VERSION_2_DIRECTORY / "sample.tsv"
PREDICT_OPTIONS = {
    "knn-classifier": ["--probabilities", "--interval", 0.8],
    "knn-regressor": ["--interval", 0.8],
    "tuned-classifier": ["--probabilities", "--interval", 0.8],
    "tuned-regressor": ["--interval", 0.8],
    "lvq": ["--probabilities", "--interval", 0.8],
    "estimator": ["--probabilities"],
    "study": ["--probabilities"],
}


def assert_tsv_equal(actual_path, expected_path):
    assert_frame_equal(pd.read_csv(actual_path, sep="\t"), pd.read_csv(expected_path, sep="\t"), rtol=1e-8)


@pytest.mark.parametrize("is_resaved", [False, True])
@pytest.mark.parametrize("model_name", PREDICT_OPTIONS)
def test_version_2_predictions_match_stored_output(run_command, tmp_path, model_name, is_resaved):
    model_path = VERSION_2_DIRECTORY / f"{model_name}.voisin"
    output_path = tmp_path / "output.tsv"
    if is_resaved:
        load(model_path).save(tmp_path / "resaved.voisin")
        model_path = tmp_path / "resaved.voisin"
    options = [*PREDICT_OPTIONS[model_name], "--novelty", "--output", output_path]
    run_command("predict", "--model", model_path, "--sample", SAMPLE_PATH, *options)
    assert_tsv_equal(output_path, VERSION_2_DIRECTORY / f"{model_name}.tsv")


@pytest.mark.parametrize("model_name", PREDICT_OPTIONS)
def test_version_2_explanations_match_stored_output(run_command, tmp_path, model_name):
    first_rows = "".join(SAMPLE_PATH.read_text().splitlines(keepends=True)[:3])
    options = ["--sample", "-", "--explain", tmp_path / "explanation.tsv"]
    run_command(
        "predict", "--model", VERSION_2_DIRECTORY / f"{model_name}.voisin", *options, input=first_rows
    )
    assert_tsv_equal(tmp_path / "explanation.tsv", VERSION_2_DIRECTORY / f"{model_name}-why.tsv")


def test_version_2_sparse_predictions_match_stored_output(run_command, tmp_path):
    options = [
        "--sample",
        VERSION_2_DIRECTORY / "sample.svm",
        "--probabilities",
        "--output",
        tmp_path / "output.tsv",
    ]
    run_command("predict", "--model", VERSION_2_DIRECTORY / "sparse.voisin", *options)
    assert_tsv_equal(tmp_path / "output.tsv", VERSION_2_DIRECTORY / "sparse.tsv")


def test_version_2_estimator_preserves_parameters_and_label_types():
    estimator = load(VERSION_2_DIRECTORY / "estimator.voisin")
    assert estimator.classes_.tolist() == [1, 2, 3]
    assert estimator.n_neighbors == 7
    assert estimator.weights == "distance"
    assert estimator.class_weight == {1: 2, 2: 1, 3: 1}
