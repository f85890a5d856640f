import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.assertions import assert_diagnostic, assert_notice
from voisin import KNNClassifier, KNNRegressor, LVQClassifier, load
from voisin.cli.options.algorithm import ALGORITHM_NAMES

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
PENGUINS_PATH = EXAMPLES_DIRECTORY / "penguins.tab"
TRAINING_OPTIONS = ["--training", PENGUINS_PATH]
SAMPLE_OPTIONS = ["--sample", EXAMPLES_DIRECTORY / "new-penguins.tsv"]
PEOPLE_CSV = "name,ssn,age,y\n" + "".join(
    f"Person{index},078-05-{index:04},{20 + index % 9},{'ab'[index % 2]}\n" for index in range(12)
)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "m.voisin"


@pytest.mark.parametrize("options", [[], ["--tune"], ["--keep", 2, "--k", "auto"], ["--weight", "sex=0"]])
def test_fit_then_predict_matches_knn_command(run_command, model_path, options):
    run_command("fit", "knn", *TRAINING_OPTIONS, "--model", model_path, *options)
    actual = run_command("predict", "--model", model_path, *SAMPLE_OPTIONS, "--probabilities").stdout
    expected = run_command("knn", *TRAINING_OPTIONS, *SAMPLE_OPTIONS, "--probabilities", *options).stdout
    assert "p(Gentoo)" in actual
    assert actual == expected


@pytest.mark.parametrize(
    ("arguments", "expected_type"),
    [("knn", KNNClassifier), ("knn --target body_mass_g", KNNRegressor), ("GMLVQ", LVQClassifier)],
)
def test_load_returns_matching_estimator_type(run_command, model_path, arguments, expected_type):
    run_command("fit", *arguments.split(), *TRAINING_OPTIONS, "--model", model_path)
    assert type(load(model_path)) is expected_type


@pytest.mark.parametrize(
    ("algorithm", "options", "family"),
    [
        ("glvq", ["--k", 5], "knn"),
        ("glvq", ["--metric", "manhattan"], "knn"),
        ("lvq1", ["--tune"], "knn"),
        ("knn", ["--learning-rate", 0.1], "LVQ"),
    ],
)
def test_fit_rejects_options_of_other_model_family(run_command, model_path, algorithm, options, family):
    result = run_command("fit", algorithm, *options, *TRAINING_OPTIONS, "--model", model_path, exit_code=2)
    assert_diagnostic(
        result.error, "option_of_other_family", option=options[0], family=family, algorithm=algorithm
    )
    assert not model_path.exists()


def test_fit_rejects_unknown_algorithm(run_command, model_path):
    result = run_command("fit", "forest", *TRAINING_OPTIONS, "--model", model_path, exit_code=2)
    assert_diagnostic(result.error, "unknown_algorithm", value="forest", choices=ALGORITHM_NAMES)
    assert not model_path.exists()


def test_fit_options_become_estimator_parameters(run_command, model_path):
    common_options = [*TRAINING_OPTIONS, "--model", model_path]
    run_command("fit", "glvq", *common_options, "--no-scale", "--class-weight", "balanced")
    assert load(model_path).get_params().items() >= {"scale": False, "class_weight": "balanced"}.items()
    run_command("fit", "knn", *common_options, "--tune", "--k", 5, "--vote", "uniform")
    assert load(model_path).get_params().items() >= {"n_neighbors": 5, "weights": "uniform"}.items()


def test_fit_does_not_overwrite_table_with_model(run_command, tmp_path):
    table_path = tmp_path / "data.csv"
    table_path.write_text("x,y\n1,a\n")
    result = run_command("fit", "knn", "--training", table_path, "--model", table_path, exit_code=2)
    assert_diagnostic(result.error, "output_overwrites_input")
    result = run_command("fit", "knn", *TRAINING_OPTIONS, "--model", table_path, exit_code=2)
    assert_diagnostic(result.error, "output_kind_mismatch", file_kind="model")
    assert table_path.read_text() == "x,y\n1,a\n"


def test_inspect_shows_training_summary_prototypes_and_relevances(run_command, tmp_path):
    model_path = tmp_path / "no-suffix"
    run_command("fit", "grlvq", *TRAINING_OPTIONS, "--model", model_path, "--prototypes", 2)
    summary = json.loads(run_command("inspect", model_path, "--json").stdout)
    assert summary["classes"] == {"Adelie": 147, "Chinstrap": 66, "Gentoo": 119}
    assert [prototype["species"] for prototype in summary["prototypes"]] == sorted([*summary["labels"]] * 2)
    assert all(2000 < prototype["body_mass_g"] < 7000 for prototype in summary["prototypes"])
    assert sum(summary["relevances"].values()) == pytest.approx(1)
    report = run_command("inspect", model_path).stdout
    assert "trained on 332 rows and 6 features" in report
    assert "6 prototypes" in report
    assert f"{summary['relevances']['island']:.3f}  Biscoe, Dream, Torgersen" in report


def test_inspect_shows_tuned_k_and_selected_features(run_command, model_path):
    result = run_command("fit", "knn", *TRAINING_OPTIONS, "--model", model_path, "--k", "auto", "--keep", 3)
    tuning = json.loads(run_command("inspect", model_path, "--json").stdout)["tuning"]
    notice = assert_notice(result.notices, "tuning_result")
    assert_diagnostic(notice.fields["selection"], "k_selected", k=tuning["k"])
    assert len(tuning["kept"]) == 3
    assert ", ".join(tuning["kept"]) in run_command("inspect", model_path).stdout


@pytest.mark.parametrize(("algorithm", "other_package"), [("knn", "lvq"), ("glvq", "knn")])
def test_load_model_imports_only_its_model_family(run_command, model_path, algorithm, other_package):
    run_command("fit", algorithm, *TRAINING_OPTIONS, "--model", model_path)
    script = "import sys, voisin.persistence.model_file as m; m.load_model(sys.argv[1]); print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script, model_path], text=True).split()
    forbidden_modules = {
        "sklearn",
        "pandas",
        "scipy.optimize",
        "voisin.workflows.evaluation.held_out",
        f"voisin.{other_package}.model",
    }
    assert not forbidden_modules & set(imported_modules)


def test_model_file_contains_only_features_and_requested_metadata(run_command, model_path):
    fit_command = ["fit", "knn", "--training", "-", "--model", model_path]
    result = run_command(*fit_command, input=PEOPLE_CSV)
    assert b"Person" not in model_path.read_bytes()
    assert b"078-05" not in model_path.read_bytes()
    contents = assert_notice(result.notices, "model_saved").fields["contents"]
    assert "their features ('age') and their target. It omits 'name', 'ssn'" in contents

    result = run_command(*fit_command, "--carry", "name", input=PEOPLE_CSV)
    assert b"Person3" in model_path.read_bytes()
    assert b"078-05" not in model_path.read_bytes()
    contents = assert_notice(result.notices, "model_saved").fields["contents"]
    assert "the metadata column 'name'" in contents
    assert "the metadata column 'name'" in run_command("inspect", model_path).stdout
    result = run_command("explain", "--model", model_path, "--sample", "-", "--row", 1, input="age\n23\n")
    assert "Person3" in result.stdout

    result = run_command(*fit_command, "--carry", "nam", input=PEOPLE_CSV, exit_code=2)
    assert_diagnostic(result.error, "unknown_column", column_name="nam", suggestion="name")


def test_knn_rejects_row_weights_that_overflow_vote(run_command, tmp_path):
    training_path = tmp_path / "train.csv"
    training_path.write_text("x,w#weight,c#y\n1,1e300,a\n2,1e300,b\n3,1,b\n")
    result = run_command(
        "knn", "--training", training_path, "--sample", "-", "--k", 2, input="x\n1.5\n", exit_code=2
    )
    assert_diagnostic(result.error, "row_weight_out_of_range", line=2, column="weight", weight=1e300)


def test_save_of_loaded_model_keeps_metadata_columns_in_carry(run_command, model_path, tmp_path):
    copy_path = tmp_path / "copy.voisin"
    options = ["--model", model_path, "--k", 1, "--carry", "name,ssn"]
    run_command("fit", "knn", "--training", "-", *options, input=PEOPLE_CSV)
    for carry, expected in ((None, ["name", "ssn"]), (["name"], ["name"]), ([], [])):
        load(model_path).save(copy_path, carry=carry)
        summary = json.loads(run_command("inspect", copy_path, "--json").stdout)
        assert summary["carried"] == expected
