"""A leakage warning precedes the scores in the text, the JSON (under `cautions`) and the HTML report."""

import html
import json

import numpy as np
import pandas as pd
import pytest

from tests.assertions import assert_notice
from voisin import KNNClassifier, run_study
from voisin.base.notices import collect_notices


def make_plant_frame(row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    class_codes = rng.integers(3, size=row_count)
    return pd.DataFrame(
        {
            "height": (class_codes + rng.normal(size=row_count)).round(2),
            "leaves": rng.poisson(4 + class_codes),
            "soil": rng.choice([*"abcd"], row_count),
            "y": np.array([*"pqr"])[class_codes],
        }
    )


def make_unseen_plant_frame(row_count):
    """Return rows that are all absent from `make_plant_frame()`."""
    return make_plant_frame(row_count, seed=1).eval("height = height + 0.001")


def make_visit_frame(format_patient_id="P{}".format, patient_count=60):
    """Return 5 similar rows per patient, whose class is random."""
    rng = np.random.default_rng(0)
    patient_indices = np.repeat(np.arange(patient_count), 5)
    weights = rng.normal(size=patient_count)[patient_indices] + rng.normal(size=len(patient_indices)) / 10
    labels = rng.choice(["sick", "well"], patient_count)[patient_indices]
    patient_ids = [format_patient_id(index) for index in patient_indices]
    return pd.DataFrame({"patient": patient_ids, "weight": weights.round(3), "y": labels})


HELD_OUT_STATEMENT = "No row was predicted by a model trained on it."
PLANTS = make_plant_frame()
# Each case has a frame, its leaking column, and the option that removes the leak.
LEAKAGE_CASES = {
    "subject name": (make_visit_frame(), "patient", "--group"),
    "subject number": (make_visit_frame(lambda index: 1000 + 7 * index), "patient", "--group"),
    "metadata identifier": (
        make_visit_frame(patient_count=150).rename(columns={"patient": "patient_id"}),
        "patient_id",
        "--group",
    ),
    "text encoding of target": (PLANTS.assign(name=PLANTS.y + "-tree"), "name", "--ignore"),
    "numeric encoding of target": (
        PLANTS.assign(code=PLANTS.y.map({"p": 1, "q": 2, "r": 3})),
        "code",
        "--ignore",
    ),
    "threshold": (PLANTS.assign(y=np.where(PLANTS.height > 1, "tall", "short")), "height", "--ignore"),
    "subclass": (PLANTS.assign(variety=PLANTS.y + PLANTS.soil), "variety", "--ignore"),
    "non-consecutive row numbers": (
        PLANTS.sort_values("y").assign(n=np.arange(500, 900, 2)),
        "n",
        "--ignore",
    ),
}


@pytest.mark.parametrize("case_name", LEAKAGE_CASES)
def test_leakage_warning_names_column_and_option_that_removes_it(run_json, case_name):
    frame, column_name, option = LEAKAGE_CASES[case_name]
    results = run_json(frame)
    [warning] = results["cautions"]
    assert next(iter(results)) == "cautions"
    assert repr(column_name) in warning
    assert option in warning
    assert run_json(frame, option, column_name)["cautions"] == []


def test_monotonic_transform_of_regression_target_is_reported(run_json):
    frame = PLANTS.assign(y=np.exp(PLANTS.height))
    assert "'height'" in run_json(frame, "--numeric", "y")["cautions"][0]


@pytest.mark.parametrize(
    "frame",
    [
        PLANTS,
        make_plant_frame(30),
        pd.concat([PLANTS] * 3),
        make_plant_frame(2000).assign(y=np.where(np.arange(2000) < 8, "rare", "common")),
        pd.DataFrame(np.random.default_rng(0).choice([*"abc"], (40, 3000))).assign(y=[*"pq"] * 20),
    ],
)
def test_table_without_leakage_has_no_warning(run_json, frame):
    assert run_json(frame)["cautions"] == []


def test_warning_precedes_scores_in_all_outputs(run_command, run_json, tmp_path):
    frame = make_visit_frame()
    [warning] = run_json(frame)["cautions"]
    training_options = ["--training", tmp_path / "table.csv"]
    for command in (
        ["evaluate", "knn", "--report", tmp_path / "report.html"],
        ["rank"],
        ["study", "--output", tmp_path / "study", "--subsets", 1, "--patterns", 1, "--epochs", 2],
    ):
        assert run_command(*command, *training_options, "--quiet").stdout.startswith(f"Caution: {warning}\n")

    assert run_json(frame, command=["rank"])["cautions"] == [warning]
    assert json.loads((tmp_path / "study" / "study.json").read_text())["cautions"] == [warning]
    for report_path in (tmp_path / "report.html", tmp_path / "study" / "report.html"):
        page = html.unescape(report_path.read_text())
        assert page.index(warning) < page.index('class="headline"')

    result = run_command("fit", "knn", "--tune", *training_options, "--model", tmp_path / "m.voisin")
    assert warning in result.stderr
    with collect_notices() as notices:
        KNNClassifier("auto").fit(frame.drop(columns="y"), frame.y)
    assert_notice(notices, "subject_column", column_names=["patient"])


def test_train_test_overlap_is_counted_and_excluded_from_second_score(run_json, tmp_path):
    unseen_rows = make_unseen_plant_frame(60)
    unseen_rows.to_csv(tmp_path / "unseen.csv", index=False)
    pd.concat([PLANTS[:50], unseen_rows]).to_csv(tmp_path / "mixed.csv", index=False)

    disjoint_results = run_json(PLANTS, "--k", 1, "--test", tmp_path / "unseen.csv")
    assert disjoint_results["seen"]["rows"] == 0
    assert disjoint_results["cautions"] == []

    mixed_results = run_json(PLANTS, "--k", 1, "--test", tmp_path / "mixed.csv")
    assert mixed_results["seen"]["rows"] == 50
    assert mixed_results["seen"]["without"]["accuracy"] == disjoint_results["accuracy"]
    assert "50 of the 110 test rows" in mixed_results["cautions"][0]
    assert f"{disjoint_results['accuracy']:.1%}" in mixed_results["cautions"][0]


def test_report_claims_held_out_predictions_only_without_overlap(run_json, tmp_path):
    report_path = tmp_path / "report.html"
    run_json(PLANTS, "--report", report_path)
    assert HELD_OUT_STATEMENT in report_path.read_text()

    results = run_json(PLANTS, "--test", tmp_path / "table.csv", "--report", report_path)
    assert results["seen"] == {"rows": 200, "without": None}
    assert "200 of the 200 test rows" in report_path.read_text()
    assert HELD_OUT_STATEMENT not in report_path.read_text()


def test_study_counts_train_test_overlap():
    test_frame = pd.concat([PLANTS[:30], make_unseen_plant_frame(70)])
    test_data = (test_frame.drop(columns="y"), test_frame.y)
    study = run_study(PLANTS.drop(columns="y"), PLANTS.y, test=test_data, subsets=1, patterns=1, epochs=2)
    assert study.figures["seen"]["rows"] == 30
    assert study.figures["seen"]["without"]["rows"] == 70
    assert "30 of the 100 test rows" in study.figures["cautions"][0]


def test_chance_overlap_is_counted_without_warning(run_json, tmp_path):
    training_frame, test_frame = (make_plant_frame(600, seed).drop(columns="height") for seed in (0, 1))
    test_frame.to_csv(tmp_path / "test.csv", index=False)
    results = run_json(training_frame, "--test", tmp_path / "test.csv")
    assert results["seen"]["rows"] == len(test_frame.merge(training_frame.drop_duplicates()))
    assert results["cautions"] == []
