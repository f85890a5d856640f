import json

import pytest

from tests.assertions import assert_diagnostic, raises_input_error
from voisin import read_table

CONTENT_BY_FILE_NAME = {
    "jan.csv": "x,y\n1,a\n2,a\n3,a\n",
    "feb.csv": "y,x\nb,7\nb,8\nb,9\n",
    "header.csv": "x,y\n",
}
TRAINING_OPTIONS = ["--training", "jan.csv", "--training", "feb.csv"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file_name, content in CONTENT_BY_FILE_NAME.items():
        (tmp_path / file_name).write_text(content)


def test_repeated_file_options_are_concatenated(run_command):
    options = [*TRAINING_OPTIONS, "--target", "y", "--k", 1]
    result = run_command("knn", *options, "--sample", "jan.csv", "--sample", "feb.csv")
    assert [line.split()[-1] for line in result.stdout.splitlines()] == ["prediction", *"aaabbb"]
    result = run_command("evaluate", "knn", *options, "--test", "jan.csv", "--test", "feb.csv", "--json")
    evaluation = json.loads(result.stdout)
    assert evaluation["rows"] == 6
    assert evaluation["models"][0]["rows"] == 6
    assert read_table(["jan.csv", "feb.csv"]).y.tolist() == [*"aaabbb"]
    result = run_command("knn", *options, "--sample", "jan.csv", "--output", "feb.csv", exit_code=2)
    assert_diagnostic(result.error, "output_overwrites_input", file="feb.csv")


@pytest.mark.parametrize(
    "options", ["--k 1 --k 2", "--target x --target y", "--output a.csv --output b.csv", "--scale --no-scale"]
)
def test_single_value_option_rejects_conflicting_values(run_command, options):
    result = run_command("evaluate", "knn", *options.split(), *TRAINING_OPTIONS, "--folds", 6, exit_code=2)
    unwrapped_error = " ".join(result.stderr.replace("│", "").split())
    assert "Pass only one of them" in unwrapped_error
    assert result.stdout == ""


@pytest.mark.parametrize(
    "arguments",
    ["knn --weight x=1 --weight x=2", "knn --weight x=1 --weight X=2", "glvq --prototypes a=1,b=1,a=2"],
)
def test_mapping_option_rejects_conflicting_values_for_key(run_command, arguments):
    result = run_command("evaluate", *arguments.split(), *TRAINING_OPTIONS, "--folds", 6, exit_code=2)
    assert_diagnostic(result.error, "conflicting_values", first_value=1, second_value=2)
    assert result.stdout == ""


def test_single_value_option_accepts_repeated_equal_values(run_command):
    run_command("knn", "--training", "jan.csv", "--sample", "feb.csv", "--k", 1, "--k", 1, exit_code=0)


def test_read_table_skips_header_only_files(tmp_path):
    (tmp_path / "words.csv").write_text("x,y\n1,a\n2,b\nthree,a\n4,b\n5,a\n")
    with raises_input_error("invalid_number", file="words.csv", line=4, column="x", value="three"):
        read_table(["header.csv", "words.csv"])
    assert len(read_table(["header.csv", "jan.csv", "header.csv"])) == 3
    with raises_input_error("no_data_rows"):
        read_table(["header.csv", "header.csv"])


def test_column_kinds_are_inferred_across_small_files(tmp_path):
    values = ["1", "2", "many", "many", "many", "3"]
    for index, value in enumerate(values):
        (tmp_path / f"part-{index}.txt").write_text(f"doors,y\n{value},a\n{value},b\n")
    assert read_table("part-*.txt").X["doors"].to_pylist()[::2] == values
