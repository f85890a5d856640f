import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.assertions import assert_diagnostic, raises_input_error
from voisin import KNNClassifier, KNNRegressor, compare, evaluate

PENGUINS_PATH = "examples/penguins.tab"
# Only the first 2 of 25 features are informative.
X = np.random.default_rng(0).normal(size=(500, 25))
y = X[:, 0] + X[:, 1] > 0


def test_differences_and_margins_match_corrected_paired_t_test():
    estimators = {"plain": KNNClassifier(), "seven": KNNClassifier(7), "tuned": KNNClassifier(tune=True)}
    result = compare(estimators, X, y)
    fold_accuracies = {
        name: np.array([fold["accuracy"] for fold in evaluate(estimator, X, y).folds])
        for name, estimator in estimators.items()
    }

    assert result["best"] == "tuned"
    for algorithm in result["algorithms"]:
        differences = fold_accuracies[algorithm["name"]] - fold_accuracies["tuned"]
        standard_error = differences.std(ddof=1) * (1 / 5 + 1 / 4) ** 0.5
        assert algorithm["difference"] == pytest.approx(differences.mean())
        assert algorithm["margin"] == pytest.approx(stats.t.ppf(0.975, 4) * standard_error)
    assert "It is significantly better than plain, seven" in repr(result)
    assert "not significantly better than" in repr(compare([KNNClassifier(15), KNNClassifier(17)], X, y))


def test_compare_command_matches_function(run_command):
    command_results = json.loads(run_command("compare", "--training", PENGUINS_PATH, "--json").stdout)
    function_result = compare(None, PENGUINS_PATH)
    algorithm_names = [algorithm["name"] for algorithm in command_results["algorithms"]]
    assert algorithm_names == ["knn", "tuned", "glvq", "gmlvq"]
    for actual, expected in zip(command_results["algorithms"], function_result["algorithms"], strict=True):
        assert actual | {"seconds": 0} == expected | {"seconds": 0}
    assert max(map(len, repr(function_result).splitlines())) <= 80


def test_regression_compares_only_knn_models_by_rmse(run_command):
    report = run_command("compare", "--training", PENGUINS_PATH, "--target", "body_mass_g").stdout
    assert "has the best RMSE" in report
    assert "glvq" not in report

    targets = 3 * X[:, 0]
    result = compare(["knn", "tuned"], X[:300], targets[:300], test=(X[300:], targets[300:]))
    assert [algorithm["as_good"] for algorithm in result["algorithms"]] == [False, True]


def test_imbalanced_classes_are_compared_by_auc():
    assert compare(["knn", "glvq"], X, X[:, 0] > 1.3)["measure"] == "auc"


def test_options_apply_only_to_their_model_family(run_command):
    common_options = ("--training", PENGUINS_PATH, "--prototypes", 1, "--json")
    comparison = json.loads(run_command("compare", "knn", "lvq1", "--k", 1, *common_options).stdout)
    evaluation = json.loads(run_command("evaluate", "lvq1", *common_options).stdout)
    assert comparison["algorithms"][1]["accuracy"] == evaluation["accuracy"]

    result = run_command("compare", "glvq", "lvq1", "--training", PENGUINS_PATH, "--k", 1, exit_code=2)
    assert_diagnostic(result.error, "option_of_other_family", option="--k", family="knn")


@pytest.mark.parametrize(
    ("algorithms", "code"),
    [
        (["forest"], "unknown_algorithm"),
        ("knn", "invalid_algorithm_list"),
        ([KNNRegressor(), KNNClassifier()], "mixed_estimator_types"),
        (pd.DataFrame(), "invalid_algorithm_list"),
    ],
)
def test_compare_rejects_invalid_algorithms(algorithms, code):
    with raises_input_error(code):
        compare(algorithms, X, y.astype(int))
