import io
import os
import subprocess
import sys
from datetime import time
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.assertions import assert_diagnostic, assert_notice
from tests.edge_case_tables import MIXED_COLUMN_KINDS, generate_split_table
from voisin import KNNClassifier, load

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
TRAINING_OPTIONS = ("--training", EXAMPLES_DIRECTORY / "penguins.tab")
SAMPLE_OPTIONS = ("--sample", EXAMPLES_DIRECTORY / "new-penguins.tsv")
PENGUINS_COMMAND = ("knn", *TRAINING_OPTIONS, *SAMPLE_OPTIONS)
FRUIT_CSV = """name,weight,color,fruit
f1,150,red,apple
f2,170,green,apple
f3,120,yellow,banana
f4,110,yellow,banana
f5,160,red,apple
"""
VALID_SAMPLE_CSV = "weight,color\n1,red\n"


@pytest.fixture
def run_knn(run_command, tmp_path):
    """Write `training` to train.csv, and run `voisin knn` with `sample` on standard input."""

    def predict_sample(sample, *options, training=FRUIT_CSV, exit_code=0):
        training_path = tmp_path / "train.csv"
        training_path.write_text(training)
        return run_command(
            "knn", "--training", training_path, "--sample", "-", *options, input=sample, exit_code=exit_code
        )

    return predict_sample


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "m.voisin"


def parse_tsv(text):
    return pd.read_csv(io.StringIO(text), sep="\t")


def test_knn_classifies_example_without_importing_optional_libraries(run_process):
    result = run_process(*PENGUINS_COMMAND, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    expected = ["Adelie"] * 5 + ["Gentoo"] * 5 + ["Chinstrap"] * 2
    assert parse_tsv(result.stdout)["prediction"].tolist() == expected
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pyarrow" in imported_modules
    assert not imported_modules & {
        "numba",
        "pydantic",
        "pandas",
        "sklearn",
        "matplotlib",
        "scipy.optimize",
        "dask",
    }


def test_output_preserves_input_text_and_appends_probabilities(run_knn):
    result = run_knn("note,Color,weight\n007,red,155.0\n,yellow,NA\n", "--k", 3, "--probabilities")
    assert result.stdout == (
        "note\tColor\tweight\tprediction\tp(apple)\tp(banana)\n"
        "007\tred\t155.0\tapple\t1.000000\t0.000000\n"
        "\tyellow\tNA\tbanana\t0.333333\t0.666667\n"
    )


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ([], {}),
        (
            ["--k", 9, "--metric", "euclidean", "--vote", "distance"],
            {"n_neighbors": 9, "metric": "euclidean", "weights": "distance"},
        ),
        (["--class-weight", "balanced", "--no-scale"], {"class_weight": "balanced", "scale": False}),
        (
            ["--weight", "normal 0=3", "--weight", "missing values 2=0"],
            {"feature_weights": {"normal 0": 3, "missing values 2": 0}},
        ),
        (["--k", "auto"], {"n_neighbors": "auto"}),
    ],
)
def test_knn_command_matches_estimator(run_knn, options, parameters):
    X_train, y_train, X_test = generate_split_table(MIXED_COLUMN_KINDS, 300)
    training_csv = X_train.assign(y=y_train).to_csv(index=False)
    result = run_knn(X_test.to_csv(index=False), "--probabilities", *options, training=training_csv)
    output = parse_tsv(result.stdout)
    model = KNNClassifier(**parameters).fit(X_train, y_train)
    assert_array_equal(output["prediction"], model.predict(X_test))
    assert_allclose(output.iloc[:, -3:], model.predict_proba(X_test), atol=5.1e-7)


def test_probabilities_do_not_depend_on_order_of_duplicate_rows(run_knn):
    rows = ["a,no"] * 300 + ["a,yes"] * 700 + ["b,no"] * 10
    expected = "x\tprediction\tp(no)\tp(yes)\na\tyes\t0.300000\t0.700000\nb\tno\t1.000000\t0.000000\n"
    for ordered_rows in (rows, rows[::-1]):
        result = run_knn("x\na\nb\n", "--probabilities", training="\n".join(["x,y", *ordered_rows]))
        assert result.stdout == expected


def test_knn_predicts_neighbor_mean_for_regression_target(run_knn):
    training_csv = "x,y\n1,0.1\n2,0.2\n3,0.3\n9,7.5\n"
    result = run_knn("x\n1.4\n", "--k", 3, "--target", "y", "--numeric", "y", training=training_csv)
    assert result.stdout == "x\tprediction\n1.4\t0.2\n"


def test_min_confidence_and_threshold_change_predictions(run_knn):
    sample_csv = "weight,color\n155,red\n115,yellow\n"
    result = run_knn(sample_csv, "--k", 3, "--min-confidence", 0.8)
    assert [line.split("\t")[2] for line in result.stdout.splitlines()] == ["prediction", "apple", ""]
    result = run_knn(sample_csv, "--k", 3, "--positive", "apple", "--threshold", 0.3)
    assert parse_tsv(result.stdout)["prediction"].tolist() == ["apple", "apple"]


@pytest.mark.parametrize(("near_label", "far_label"), ["AZ", "ZA"])
def test_tie_between_negative_classes_is_broken_by_distance(run_knn, near_label, far_label):
    training_csv = f"x,y\n0,P\n0,P\n0,P\n1,{near_label}\n3,{far_label}\n"
    result = run_knn("x\n0\n", "--positive", "P", "--threshold", 0.9, training=training_csv)
    assert result.stdout.endswith(f"{near_label}\n")


@pytest.mark.parametrize(
    "values",
    [pd.to_timedelta([1, 2, 3], unit="h"), [time(1), time(2), time(3)], ["NA", "EU", None], ["?", "x", None]],
    ids=["timedelta", "time", "NA level", "question mark level"],
)
def test_model_fitted_on_frame_predicts_its_parquet_export(run_command, tmp_path, model_path, values):
    X = pd.DataFrame({"x": values})
    X.to_parquet(tmp_path / "rows.parquet")
    KNNClassifier(1).fit(X, list("abc")).save(model_path)
    result = run_command("predict", "--model", model_path, "--sample", tmp_path / "rows.parquet")
    assert parse_tsv(result.stdout)["prediction"].tolist() == list("abc")


def test_model_fitted_on_file_applies_default_missing_markers_to_frame(run_command, model_path):
    run_command(
        "fit", "knn", "--k", 1, "--training", "-", "--model", model_path, input="x,y\nu,a\nu,a\n?,b\n"
    )
    assert load(model_path).predict(pd.DataFrame({"x": ["?"]})).tolist() == ["b"]


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        (["--tune", "--score", "auc"], {"tune": True, "scoring": "auc"}),
        (["--k", "auto", "--keep", 6], {"n_neighbors": "auto", "keep": 6}),
    ],
)
def test_loaded_model_keeps_tuning_parameters(run_command, model_path, options, parameters):
    run_command("fit", "knn", *TRAINING_OPTIONS, "--model", model_path, *options)
    expected = KNNClassifier(nominal=["island", "sex"], **parameters).get_params()
    assert load(model_path).get_params() == expected


def test_loaded_model_applies_custom_missing_markers_to_frame(run_command, model_path):
    options = ["--k", 1, "--model", model_path, "--missing", -999, "--weight", "X=2"]
    run_command("fit", "knn", "--training", "-", *options, input="x,y\n0,False\n5,True\n10,False\n")
    model = load(model_path)
    X = pd.DataFrame({"x": [-999.0]})
    assert model.score(X, [True]) == 1
    assert model.feature_weights_ == {"x": 2}
    assert X["x"][0] == -999


def test_column_names_in_options_are_case_insensitive(run_command):
    uppercase_output = run_command(*PENGUINS_COMMAND, "--probabilities", "--weight", "SEX=9").stdout
    lowercase_output = run_command(*PENGUINS_COMMAND, "--probabilities", "--weight", "sex=9").stdout
    assert uppercase_output == lowercase_output
    assert lowercase_output != ""


def test_knn_rejects_target_as_group_column(run_command):
    result = run_command(*PENGUINS_COMMAND, "--group", "species", exit_code=2)
    assert_diagnostic(result.error, "target_used_for_splitting", column="species")


def test_prediction_column_is_numbered_on_name_collision(run_knn):
    header = run_knn("weight,color,prediction\n1,red,x\n").stdout.splitlines()[0]
    assert header.endswith("\tprediction\tprediction (2)")


def test_notices_are_printed_to_stderr_unless_quiet(run_knn):
    sample_csv = "weight,color\n150,blue\n?,?\n"
    default_result = run_knn(sample_csv)
    assert (
        str(assert_notice(default_result.notices, "unseen_levels", levels=["blue"])) in default_result.stderr
    )
    assert (
        str(assert_notice(default_result.notices, "blank_sample_rows", row_numbers=[2]))
        in default_result.stderr
    )
    quiet_result = run_knn(sample_csv, "--quiet")
    assert quiet_result.stderr == ""
    assert quiet_result.stdout == default_result.stdout


@pytest.mark.parametrize(
    ("options", "code", "fields"),
    [
        (["--k", 6], "too_few_rows", {"k": 6, "row_count": 5}),
        (["--k", 0], "invalid_integer", {"parameter": "n_neighbors", "value": 0}),
        (["--k", "few"], "invalid_k_option", {"value": "few"}),
        (["--target", "friut"], "unknown_column", {"parameter": "target", "suggestion": "fruit"}),
        (["--weight", "wieght=2"], "unknown_column", {"column_name": "wieght", "suggestion": "weight"}),
        (["--weight", "weight=-2"], "feature_weights_out_of_range", {}),
    ],
)
def test_knn_error_names_invalid_option(run_knn, options, code, fields):
    result = run_knn(VALID_SAMPLE_CSV, *options, exit_code=2)
    assert_diagnostic(result.error, code, **fields)
    assert options[0] in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("sample_csv", "options", "code", "fields"),
    [
        ("weight,size\n1,big\n", ["--target", "fruit"], "missing_columns", {"column_names": ["color"]}),
        (
            "weight,color\n1,red\nheavy,red\n",
            [],
            "invalid_number",
            {"line": 3, "column": "weight", "value": "heavy"},
        ),
    ],
)
def test_knn_rejects_invalid_sample(run_knn, sample_csv, options, code, fields):
    result = run_knn(sample_csv, *options, exit_code=2)
    assert_diagnostic(result.error, code, **fields)
    assert result.stdout == ""


def test_unencodable_column_name_is_backslash_escaped(run_process):
    result = run_process(
        "inspect", "-", input="größe,y\n1,a\n", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert r"gr\xf6\xdfe" in result.stdout


def test_knn_error_names_missing_training_file(run_command):
    result = run_command("knn", "--training", "absent.tab", *SAMPLE_OPTIONS, exit_code=2)
    assert "absent.tab" in result.stderr


def test_parse_error_in_last_batch_leaves_output_file_unchanged(run_knn, tmp_path):
    output_path = tmp_path / "out.tsv"
    output_path.write_text("original")
    sample_csv = "weight,color\n" + "150.25,yellow\n" * 700_000 + "heavy,red\n"
    result = run_knn(sample_csv, "--output", output_path, exit_code=2)
    assert_diagnostic(result.error, "invalid_number", line=700_002)
    assert output_path.read_text() == "original"
    assert {path.name for path in tmp_path.iterdir()} == {"out.tsv", "train.csv"}


def test_knn_streams_predictions_before_end_of_sample(tmp_path):
    training_path = tmp_path / "train.csv"
    training_path.write_text(FRUIT_CSV)
    command = [sys.executable, "-m", "voisin", "knn", "--training", training_path, "--sample", "-", "--quiet"]
    producer_script = "import sys\nprint('weight,color')\nwhile True: sys.stdout.write('150,red\\n' * 1000)"
    with subprocess.Popen(
        [sys.executable, "-c", producer_script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as producer:
        process = subprocess.Popen(
            command, stdin=producer.stdout, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        lines = [process.stdout.readline() for _ in range(2)]
        process.stdout.close()
        assert lines[1] == b"150\tred\tapple\n"
        assert process.wait(60) == 0
        assert process.stderr.read() == b""
        producer.kill()


def test_explanation_file_is_completed_after_stdout_is_closed(tmp_path):
    (tmp_path / "train.csv").write_text(FRUIT_CSV)
    (tmp_path / "sample.csv").write_text("weight,color\n" + "150,red\n" * 50_000)
    command = [sys.executable, "-m", "voisin", "knn", "--training", "train.csv", "--sample", "sample.csv"]
    command += ["--k", "1", "--explain", "explanation.tsv"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert len(parse_tsv((tmp_path / "explanation.tsv").read_text())) == 50_000


def test_explain_prints_feature_values_at_full_precision(run_command, model_path):
    training_csv = "x,y\n1.0001,a\n1.0003,a\n2,b\n"
    run_command("fit", "knn", "--k", 2, "--training", "-", "--model", model_path, input=training_csv)
    result = run_command("explain", "--model", model_path, "--sample", "-", "--row", 1, input="x\n1.00015\n")
    assert ["x", "1.00015", "1.0001", "1.0003"] in map(str.split, result.stdout.splitlines())


def test_knn_rejects_time_column_as_target(run_knn):
    result = run_knn("x\n1\n", "--k", 1, training="x\ty\nc\tt\n\tclass\n1\t2020-01-01\n", exit_code=2)
    assert_diagnostic(result.error, "time_target", column="y")
    assert "--nominal" in result.stderr


def test_explanation_has_line_numbers_and_identifiers_for_new_and_saved_models(
    run_knn, run_command, tmp_path, model_path
):
    sample_csv = "weight,color\n111,yellow\n"
    knn_path = tmp_path / "knn.tsv"
    predict_path = tmp_path / "predict.tsv"
    run_knn(sample_csv, "--k", 2, "--explain", knn_path)
    run_command(
        "fit", "knn", "--training", tmp_path / "train.csv", "--model", model_path, "--k", 2, "--carry", "name"
    )
    run_command(
        "predict", "--model", model_path, "--sample", "-", "--explain", predict_path, input=sample_csv
    )
    neighbors = parse_tsv(knn_path.read_text())[["row", "line", "name", "weight"]]
    assert neighbors.to_numpy().tolist() == [[1, 5, "f4", 110], [1, 4, "f3", 120]]
    assert predict_path.read_text() == knn_path.read_text()


@pytest.mark.parametrize(("algorithm", "options"), [("knn", ["--k", 1]), ("lvq1", ["--prototypes", 1])])
def test_explain_lists_largest_contribution_first_and_checks_row_range(
    run_command, tmp_path, model_path, algorithm, options
):
    (tmp_path / "train.csv").write_text("size,[shade],y\n0,0,a\n0,0,a\n1,1,b\n1,1,b\n")
    run_command("fit", algorithm, "--training", tmp_path / "train.csv", "--model", model_path, *options)
    explain_command = ("explain", "--model", model_path, "--sample", "-")
    sample_csv = "size,[shade]\n0,0\n0.4,0.9\n"
    report = run_command(*explain_command, "--row", 2, input=sample_csv).stdout
    assert report.startswith("Row 2 is b")
    contribution_lines = report.split("\n\n")[-1].splitlines()
    assert contribution_lines[2].startswith("[shade]")
    result = run_command(*explain_command, "--row", 3, input=sample_csv, exit_code=2)
    assert_diagnostic(result.error, "row_out_of_range", row_number=3, row_count=2)
