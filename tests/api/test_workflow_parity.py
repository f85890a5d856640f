"""Each workflow returns the same JSON from the command and from Python."""

import json
from pathlib import Path

import pytest

from voisin import (
    KNNClassifier,
    LVQClassifier,
    audit,
    compare,
    evaluate,
    inspect,
    load,
    rank,
    read_table,
    run_study,
)

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.tab"
TRAINING_OPTIONS = ("--training", PENGUINS, "--ignore", "island")


@pytest.fixture
def table():
    return read_table(PENGUINS, ignore=["island"])


@pytest.fixture
def run_json(run_command):
    def run(*arguments):
        return json.loads(run_command(*arguments, "--json").stdout)

    return run


def convert_to_json(result):
    return json.loads(json.dumps(result))


@pytest.mark.parametrize(
    ("arguments", "estimator", "options"),
    [
        ("knn", KNNClassifier(), {}),
        ("knn --k 3 --folds loo --scaling range", KNNClassifier(3, scale="range"), {"folds": "loo"}),
        ("knn --tune --folds 3 --seed 2", KNNClassifier(tune=True, random_state=2), {"folds": 3, "seed": 2}),
        (
            "knn --vote distance --weight sex=0.5 --class-weight Adelie=2 --no-scale",
            KNNClassifier(
                weights="distance", feature_weights={"sex": 0.5}, class_weight={"Adelie": 2}, scale=False
            ),
            {},
        ),
        (
            "gmlvq --rank 2 --prototypes 2 --positive Gentoo --threshold 0.3",
            LVQClassifier("gmlvq", rank=2, prototypes_per_class=2, positive="Gentoo", threshold=0.3),
            {},
        ),
    ],
)
def test_evaluate_json_matches_command(run_json, table, arguments, estimator, options):
    expected = run_json("evaluate", *arguments.split(), *TRAINING_OPTIONS)
    assert convert_to_json(evaluate(estimator, table, **options)) == expected
    assert expected["settings"]["ignore"] == ["island"]


def test_saved_model_evaluate_and_inspect_json_match_commands(run_json, table, tmp_path):
    path = tmp_path / "model.voisin"
    KNNClassifier().fit(table).save(path)
    expected = run_json("evaluate", "--model", path, "--test", PENGUINS)
    assert convert_to_json(evaluate(load(path), test=PENGUINS)) == expected
    assert convert_to_json(inspect(path)) == run_json("inspect", path)


def test_compare_json_matches_command(run_json, table):
    expected = run_json("compare", "knn", "glvq", "--k", 3, "--epochs", 9, *TRAINING_OPTIONS)
    actual = convert_to_json(compare([KNNClassifier(3), LVQClassifier(epochs=9)], table))
    for algorithm in (*expected["algorithms"], *actual["algorithms"]):
        assert algorithm.pop("seconds") > 0
    assert actual == expected


def test_rank_json_matches_command(run_json, table):
    assert convert_to_json(rank(table, size=2)) == run_json("rank", "--size", 2, *TRAINING_OPTIONS)


def test_audit_json_matches_command(run_json, table):
    assert convert_to_json(audit(table, seed=1)) == run_json("audit", "--seed", 1, *TRAINING_OPTIONS)


def test_inspect_table_json_matches_command(run_json):
    assert convert_to_json(inspect(PENGUINS)) == run_json("inspect", PENGUINS)


def test_study_json_matches_command(run_command, table, tmp_path):
    run_command("study", *TRAINING_OPTIONS, "--subsets", 1, "--patterns", 2, "--output", tmp_path / "study")
    expected = json.loads((tmp_path / "study" / "study.json").read_bytes())
    del expected["files"]
    assert convert_to_json(run_study(table, subsets=1, patterns=2)) == expected
