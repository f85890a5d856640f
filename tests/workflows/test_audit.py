"""An audit finds injected faults, and reports nothing for a clean table."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from voisin import audit

pytestmark = pytest.mark.filterwarnings("ignore::voisin.Notice")


def make_clean_frame(column_count=6, seed=0):
    centers = 12.0 * np.arange(3)[:, None] + np.zeros(column_count)
    X, class_codes = make_blobs(400, centers=centers, random_state=seed)
    return pd.DataFrame(X.round(4)).add_prefix("x").assign(label=np.array(["<b>a", "=b", "c"])[class_codes])


def make_corrupted_frame():
    """Return a frame with a wrong label, a duplicate, a near-duplicate, a label conflict and an outlier."""
    frame = make_clean_frame()
    frame.loc[10, "label"] = "c" if frame["label"][10] != "c" else "=b"
    frame.loc[50] = frame.loc[40]
    frame.loc[70] = frame.loc[60]
    frame.loc[70, "x2"] += 0.001
    frame.loc[90] = frame.loc[80]
    frame.loc[90, "label"] = "c" if frame["label"][80] != "c" else "=b"
    frame.loc[120, "x3"] = 900
    return frame


@pytest.mark.parametrize(("column_count", "seed"), [(2, 0), (6, 1), (30, 2)])
def test_audit_of_clean_table_prints_one_line(run_command, tmp_path, column_count, seed):
    make_clean_frame(column_count, seed).to_csv(tmp_path / "t.csv", index=False)
    [line] = run_command("audit", "--training", tmp_path / "t.csv").stdout.splitlines()
    assert line.startswith("No problem found in 400 rows")


def test_audit_reports_line_number_of_each_injected_fault(run_command, tmp_path):
    table_path = tmp_path / "t.csv"
    make_corrupted_frame().to_csv(table_path, index=False)
    output_options = ("--output", tmp_path / "o.csv", "--report", tmp_path / "r.html")
    results = json.loads(run_command("audit", "--training", table_path, "--json", *output_options).stdout)

    expected_line_numbers = {
        "leaks": [],
        "labels": [12, 92],
        "conflicts": [82],
        "copies": [42],
        "near_copies": [72],
        "outliers": [122],
    }
    for kind, expected in expected_line_numbers.items():
        assert sorted(finding["line"] for finding in results[kind]) == expected
    assert results["copies"][0]["others"] == [52]
    assert results["near_copies"][0]["others"] == [62]
    assert results["near_copies"][0]["column"] == "x2"
    assert results["outliers"][0]["column"] == "x3"

    assert sorted(pd.read_csv(tmp_path / "o.csv")["line"]) == [12, 42, 72, 82, 92, 122]
    page = (tmp_path / "r.html").read_text()
    assert "<b>a" not in page
    assert "Line 122" in page
    assert "Line 12: The label" in run_command("audit", "--training", table_path).stdout


def test_row_indices_of_findings_count_unlabeled_rows():
    frame = make_corrupted_frame()
    frame.loc[:4, "label"] = None
    result = audit(frame.drop(columns="label"), frame["label"])
    assert sorted(finding["row"] for finding in result["labels"]) == [10, 90]


def test_audit_reports_leaking_column():
    frame = make_clean_frame()
    result = audit(frame.assign(label=frame["label"] + "!"), frame["label"])
    assert [leak["columns"] for leak in result["leaks"]] == [["label"]]


def test_audit_reports_wrong_regression_target_but_not_rare_class():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = X.sum(axis=1) + rng.normal(size=600) / 10
    y[33] += 9
    assert [finding["row"] for finding in audit(X, y)["labels"]] == [33]
    assert len(audit(X, rng.random(600) < 0.05)["labels"]) < 5
