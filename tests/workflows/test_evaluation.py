import html
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

PEAK_MEMORY_SCRIPT = """
import atexit
from pathlib import Path
from voisin.cli.app import main

atexit.register(lambda: print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
main()
"""


def make_loan_frame(row_count=200):
    rng = np.random.default_rng(0)
    debts = rng.normal(size=row_count).round(3)
    frame = pd.DataFrame(
        {"debt": debts, "age": rng.integers(20, 70, row_count), "noise": rng.random(row_count)}
    )
    return frame.assign(y=np.where(debts + rng.normal(size=row_count) > 1, "yes", "no"))


@pytest.fixture
def run_evaluate(run_command, tmp_path):
    """Evaluate k-NN on a frame. Return the parsed output if `--json` is given, and otherwise the text."""

    def evaluate_frame(frame, *options):
        frame.to_csv(tmp_path / "table.csv", index=False)
        result = run_command("evaluate", "knn", "--training", tmp_path / "table.csv", *options)
        return json.loads(result.stdout) if "--json" in options else result.stdout

    return evaluate_frame


def test_all_outputs_contain_settings_and_notices_but_no_directory(run_evaluate, tmp_path):
    frame = make_loan_frame()
    frame.loc[:2, "y"] = None
    options = ["--positive", "yes", "--threshold", 0.25, "--ignore", "noise", "--seed", 417, "--k", "auto"]
    results = run_evaluate(frame, *options, "--json")
    text_report = run_evaluate(frame, *options, "--report", tmp_path / "r.html")
    html_report = html.unescape((tmp_path / "r.html").read_text())

    explicit_settings = {"positive": "yes", "threshold": 0.25, "ignore": ["noise"], "seed": 417, "k": "auto"}
    assert results["settings"] == explicit_settings | {"folds": 5, "copies": "auto"}
    assert "Dropped 3 rows without a class label." in results["notices"]
    assert str(tmp_path) not in json.dumps(results)
    for report in (text_report, html_report):
        assert all(notice in report for notice in results["notices"])
        assert all(token in report for token in ("threshold", "0.25", "noise", "417", "auto"))
        assert str(tmp_path) not in report


def test_study_and_ranking_contain_settings_and_notices_but_no_directory(run_command, tmp_path):
    make_loan_frame()[:150].to_csv(tmp_path / "train.csv", index=False)
    make_loan_frame()[150:].to_csv(tmp_path / "test.csv", index=False)
    output_directory = tmp_path / "out"
    input_options = ["--training", tmp_path / "train.csv", "--ignore", "noise"]
    study_options = ["--patterns", 1, "--epochs", 2, "--test", tmp_path / "test.csv"]
    run_command("study", *input_options, *study_options, "--output", output_directory)
    study = json.loads((output_directory / "study.json").read_text())
    ranking = json.loads(run_command("rank", *input_options, "--json").stdout)

    assert study["training"] == "train.csv"
    assert study["test_file"] == "test.csv"
    for results in (study, ranking):
        assert results["settings"]["ignore"] == ["noise"]
        assert results["notices"][0].startswith("train.csv: Using 'y' as the target")
    assert "as the target" in (output_directory / "report.html").read_text()
    output_paths = [path for path in output_directory.rglob("*") if path.is_file()]
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in output_paths)


@pytest.mark.parametrize("rare_labels", [["rare"] * 2, ["a", "b", "c"]])
def test_balanced_accuracy_of_fold_includes_absent_classes(run_evaluate, rare_labels):
    frame = make_loan_frame(40).assign(y=rare_labels + ["common"] * (40 - len(rare_labels)))
    results = run_evaluate(frame, "--json")

    rare_class_count = len(set(rare_labels))
    rare_recalls = [metrics["recall"] for metrics in results["classes"] if metrics["label"] != "common"]
    assert rare_recalls == [0] * rare_class_count
    expected = pytest.approx(1 / (1 + rare_class_count))
    assert [fold["balanced_accuracy"] for fold in results["folds"]] == [expected] * 5
    assert results["balanced_accuracy"] == expected
    assert any(f"Some folds have no row of '{rare_labels[0]}'" in notice for notice in results["notices"])


def test_mean_r2_of_folds_equals_overall_r2(run_evaluate):
    sites = np.repeat(np.arange(5), 40)
    frame = make_loan_frame()
    frame = frame.assign(site=sites, debt=sites * 10 + frame.debt, y=sites * 10 + frame.noise)
    options = ["--target", "y", "--numeric", "y", "--group", "site", "--ignore", "noise"]
    results = run_evaluate(frame, "--json", *options)
    assert results["spread"]["r2"]["mean"] == pytest.approx(results["r2"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_evaluation_stores_four_bytes_per_probability(tmp_path):
    row_count = 60_000
    class_count = 2000
    labels = [f"c{index % class_count}" for index in range(row_count)]
    frame = pd.DataFrame({"x": np.random.default_rng(0).random(row_count), "y": labels})
    frame.to_csv(tmp_path / "table.csv", index=False)

    arguments = ["evaluate", "knn", "--training", tmp_path / "table.csv", "--target", "y", "--jobs", "1"]
    stdout = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *arguments])
    peak_bytes = int(stdout.split()[-1]) * 1024
    assert peak_bytes < 4 * row_count * class_count + 900e6


def test_duplicates_do_not_narrow_confidence_interval(run_evaluate, tmp_path):
    intervals = []
    for repeat_count in (1, 4):
        run_evaluate(pd.concat([make_loan_frame()] * repeat_count), "--k", 1, "--report", tmp_path / "r.html")
        [interval] = re.findall(r"95% interval: ([^<]*)", (tmp_path / "r.html").read_text())
        intervals.append(interval)
    assert intervals[0] == intervals[1]
