"""The Python API supports the features of the commands, and returns the same results."""

import io
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone

import voisin as package
from tests.assertions import assert_diagnostic, raises_input_error
from voisin import KNNClassifier, KNNRegressor, LVQClassifier, Notice, evaluate, load, read_table

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.tab"
PENGUINS_SAMPLE = PENGUINS.with_name("new-penguins.tsv")


@pytest.fixture(scope="module")
def noisy_data():
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.normal(size=(400, 6)).round(3), columns=list("abcdef"))
    return X, np.where(X.a + X.b + rng.normal(size=400) / 2 > 0, "up", "down")


@pytest.mark.parametrize(
    ("arguments", "estimator", "options"),
    [
        (["knn"], KNNClassifier(), {}),
        (["knn", "--folds", "loo", "--k", "3"], KNNClassifier(3), {"folds": "loo"}),
        (["knn", "--tune", "--folds", "3"], KNNClassifier(tune=True), {"folds": 3}),
        (["gmlvq", "--rank", "2", "--test", PENGUINS], LVQClassifier("gmlvq", rank=2), {"test": PENGUINS}),
    ],
)
def test_evaluate_metrics_match_command(run_command, arguments, estimator, options):
    expected = json.loads(run_command("evaluate", *arguments, "--training", PENGUINS, "--json").stdout)
    table = read_table(PENGUINS)
    for inputs in [(PENGUINS,), (table,), (table.X, pd.Series(table.y, name="species"))]:
        result = evaluate(estimator, *inputs, **options)
        for key in ("accuracy", "auc", "confusion", "classes", "method", "models"):
            assert result[key] == expected[key]
            assert getattr(result, key) == expected[key]
    assert np.mean(result.predictions == table.y[result.positions]) == result.accuracy
    assert_allclose(result.probabilities.sum(axis=1), 1, atol=1e-5)
    assert not hasattr(estimator, "model_")


def test_evaluate_supports_regression_time_split_and_report(noisy_data, tmp_path):
    X = noisy_data[0]
    timestamps = pd.date_range("2020-01-01", periods=400)[::-1]
    result = evaluate(KNNRegressor(), X[["a", "b"]], X.a * 2, time=timestamps, report=tmp_path / "r.html")
    expected = KNNRegressor().fit(X[["a", "b"]][80:], X.a[80:] * 2).predict(X[["a", "b"]][:80])
    assert_allclose(result.predictions, expected)
    assert result.r2 > 0.9
    assert "RMSE" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("algorithm", "arguments", "parameters"),
    [
        (
            "lvq3",
            ["--window", 0.5, "--epsilon", 0.3, "--no-shuffle"],
            {"window": 0.5, "epsilon": 0.3, "shuffle": False},
        ),
        ("gmlvq", ["--rank", 2, "--steepness", 1], {"rank": 2, "steepness": 1}),
        ("glvq", ["--class-weight", "Adelie=5,Gentoo=0.5"], {"class_weight": {"Adelie": 5, "Gentoo": 0.5}}),
    ],
)
def test_lvq_options_match_estimator_parameters(run_command, tmp_path, algorithm, arguments, parameters):
    run_command("fit", algorithm, "--training", PENGUINS, "--model", tmp_path / "m", *arguments)
    expected = LVQClassifier(algorithm, **parameters).fit(PENGUINS)
    default_model = LVQClassifier(algorithm).fit(PENGUINS)
    assert_array_equal(load(tmp_path / "m").prototypes_, expected.prototypes_)
    assert not np.array_equal(default_model.prototypes_, expected.prototypes_)


def test_initial_prototypes_file_matches_parameter(run_command, tmp_path, noisy_data):
    X, y = noisy_data
    X.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    X.assign(y=y)[:9].to_csv(tmp_path / "prototypes.csv", index=False)
    file_options = ["--training", tmp_path / "t.csv", "--initial-prototypes", tmp_path / "prototypes.csv"]
    run_command("fit", "lvq1", *file_options, "--model", tmp_path / "m")
    expected = LVQClassifier("lvq1", initial_prototypes=(X[:9], y[:9])).fit(X, y)
    assert_array_equal(load(tmp_path / "m").prototypes_, expected.prototypes_)


def test_lvq_sample_weight_matches_weight_column(tmp_path, noisy_data):
    X, y = noisy_data
    sample_weight = np.arange(400) % 4
    X.assign(**{"w#w": sample_weight, "y": y}).to_csv(tmp_path / "t.csv", index=False)
    model = LVQClassifier().fit(X, y, sample_weight=sample_weight)
    assert_array_equal(model.prototypes_, LVQClassifier().fit(read_table(tmp_path / "t.csv")).prototypes_)
    assert not np.array_equal(model.prototypes_, LVQClassifier().fit(X, y).prototypes_)


def test_tuning_preserves_explicit_parameters_equal_to_defaults(noisy_data):
    assert KNNClassifier(tune=True).fit(*noisy_data).n_neighbors_ != 5
    model = KNNClassifier(5, metric="manhattan", weights="uniform", tune=True).fit(*noisy_data)
    assert model.best_params_["n_neighbors"] == 5
    assert model.best_params_["metric"] == "manhattan"
    assert model.best_params_["weights"] == "uniform"


def test_loaded_model_parameters_match_command_options(run_command, tmp_path):
    run_command(
        "fit", "knn", "--training", PENGUINS, "--model", tmp_path / "m", "--tune", "--k", 5, "--seed", 4
    )
    parameters = load(tmp_path / "m").get_params()
    expected = {"n_neighbors": 5, "metric": None, "tune": True, "random_state": 4}
    assert {name: parameters[name] for name in expected} == expected


@pytest.mark.parametrize("keep", [None, 3])
def test_best_params_reproduce_tuned_model(run_command, tmp_path, noisy_data, keep):
    X, y = noisy_data
    tuned_model = KNNClassifier(tune=True, adjust=False, keep=keep).fit(X, y)
    best_params = tuned_model.best_params_
    expected = tuned_model.predict_proba(X + 0.1)
    assert best_params["weights"] == "softmax"
    assert best_params["reduce_hubs"]
    assert_allclose(clone(tuned_model).set_params(**best_params).fit(X, y).predict_proba(X + 0.1), expected)
    X.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    (X + 0.1).to_csv(tmp_path / "s.csv", index=False)
    options = ["--k", best_params["n_neighbors"], "--metric", best_params["metric"]]
    options += ["--vote", "softmax", "--reduce-hubs"]
    options += [f"--weight={name}={weight}" for name, weight in best_params["feature_weights"].items()]
    file_options = ["--training", tmp_path / "t.csv", "--sample", tmp_path / "s.csv", "--probabilities"]
    stdout = run_command("knn", *file_options, *options, "--bandwidth", best_params["bandwidth"]).stdout
    assert_allclose(pd.read_csv(io.StringIO(stdout), sep="\t").filter(like="p("), expected, atol=1e-6)


def test_bandwidth_requires_softmax_vote(run_command, noisy_data):
    with raises_input_error("softmax_vote_required") as exception_info:
        KNNClassifier(bandwidth=2).fit(*noisy_data)
    assert "`weights='softmax'`" in str(exception_info.value)
    result = run_command(
        "knn", "--training", PENGUINS, "--sample", PENGUINS_SAMPLE, "--bandwidth", 2, exit_code=2
    )
    assert_diagnostic(result.error, "softmax_vote_required")
    assert "--bandwidth and --reduce-hubs" in result.stderr
    assert "--vote softmax" in result.stderr


def test_source_outside_cli_contains_no_option_names():
    root = Path(package.__file__).parent
    command_paths = {*(root / "cli").rglob("*.py"), *(root / "report" / "text").glob("*.py")}
    for path in set(root.rglob("*.py")) - command_paths:
        text = re.sub(r"`voisin [^`]*`", "", path.read_text(encoding="utf-8"))
        assert not re.findall(r"[\s\"`]--[a-z].*", text), path


def test_notice_is_attributed_to_calling_file(noisy_data):
    with warnings.catch_warnings(record=True, action="always", category=Notice) as caught:
        KNNClassifier("auto").fit(*noisy_data).predict(noisy_data[0][:1] * np.nan)
        evaluate(KNNClassifier("auto"), *noisy_data, folds=2)
    assert len(caught) > 2
    assert {warning.filename for warning in caught} == {__file__}


def test_explain_includes_index_labels_that_are_saved_only_with_carry(noisy_data, tmp_path):
    X = noisy_data[0].set_axis(pd.Index([f"person {index}" for index in range(400)], name="who"))
    model = KNNClassifier().fit(X, np.where(np.arange(400) < 3, None, noisy_data[1]))
    explanation = model.explain(X[:9])
    assert explanation["who"].tolist() == X.index[explanation["training_row"]].tolist()
    model.save(tmp_path / "m")
    assert b"person" not in (tmp_path / "m").read_bytes()
    model.save(tmp_path / "m", carry=["who"])
    assert load(tmp_path / "m").explain(X[:9])["who"].tolist() == explanation["who"].tolist()


@pytest.mark.parametrize("index", [[7, 3, 5], pd.date_range("2020", periods=3), [1, "a", (2, 3)]])
def test_explain_supports_any_index_type(index, tmp_path):
    X = pd.DataFrame({"x": [1.0, 2, 3]}, index)
    model = KNNClassifier(1).fit(X, list("abc"))
    assert list(map(str, model.explain(X)["index"])) == list(map(str, index))
    model.save(tmp_path / "m", carry="index")
    assert len(set(load(tmp_path / "m").explain(X)["index"])) == 3
