from pathlib import Path

import pytest

from tests.assertions import assert_notice
from voisin import KNNClassifier, read_table
from voisin.base.notices import Notice

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_estimator_on_read_table_output_matches_command(run_command):
    training_path = EXAMPLES / "penguins.tab"
    sample_path = EXAMPLES / "new-penguins.tsv"
    table = read_table(training_path)
    X_test = read_table(sample_path, schema=table.schema).X
    probabilities = KNNClassifier().fit(table.X, table.y).predict_proba(X_test)
    result = run_command("knn", "--training", training_path, "--sample", sample_path, "--probabilities")
    expected = [line.split("\t")[-3:] for line in result.stdout.splitlines()[1:]]
    actual = [[f"{probability:.6f}" for probability in row] for row in probabilities]
    assert actual == expected


def test_read_table_applies_options_and_reports_inferred_target(tmp_path):
    (tmp_path / "table.csv").write_text("zip;x;y\n01000;1,234;2\n01000;5;1\n02000;;2\n")
    with pytest.warns(Notice) as caught:
        table = read_table(tmp_path / "table.csv", nominal="zip", decimal="comma")
    assert_notice([warning.message for warning in caught], "target_inferred", column_name="y")
    assert table.X.to_pydict() == {"zip": ["01000", "01000", "02000"], "x": [1.234, 5, None]}
    assert table.y.tolist() == [2, 1, 2]
