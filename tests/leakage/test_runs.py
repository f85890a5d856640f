"""Runs of near-duplicate consecutive rows stay on one side of every split."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.datasets import load_iris

from tests.assertions import assert_notice
from voisin import KNNClassifier, KNNRegressor, audit, evaluate, read_table
from voisin.base.notices import collect_notices


def make_replicates(seed=0, subject_count=80):
    """Return four noisy rows per subject, whose class is random."""
    rng = np.random.default_rng(seed)
    subjects = np.repeat(np.arange(subject_count), 4)
    values = rng.normal(size=(subject_count, 8))[subjects] + 0.25 * rng.normal(size=(len(subjects), 8))
    frame = pd.DataFrame(values.round(3)).add_prefix("m")
    frame.insert(0, "sample", [f"S{subject:02}_{index % 4}" for index, subject in enumerate(subjects)])
    return frame.assign(y=rng.choice(["a", "b"], subject_count)[subjects])


def make_sensor_log(seed=0, row_count=1500):
    """Return autocorrelated readings, with a random class for every 30 rows."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(lfilter([1], [1, -0.98], rng.normal(size=(row_count, 4)), axis=0)).add_prefix("s")
    frame.insert(0, "logged", pd.date_range("2025-01-01", periods=row_count, freq="5min"))
    return frame.assign(y=rng.choice(["a", "b"], row_count)[np.arange(row_count) // 30])


@pytest.mark.parametrize(
    "frame",
    [make_replicates(), make_sensor_log(), make_sensor_log(1, 6000)],
    ids=["replicates", "log", "long log"],
)
def test_random_classes_score_at_chance_by_default(run_json, frame):
    grouped_results = run_json(frame)
    assert grouped_results["balanced_accuracy"] < 0.62
    assert grouped_results["runs"] >= 10
    [warning] = grouped_results["cautions"]
    assert all(option in warning for option in ("--group-prefix", "--time", "--copies apart"))

    ungrouped_results = run_json(frame, "--copies", "apart")
    assert ungrouped_results["balanced_accuracy"] > 0.8
    assert ungrouped_results["runs"] == 0
    assert "the scores are optimistic" in ungrouped_results["cautions"][0]


def test_tuning_ranking_and_audit_detect_runs(run_json):
    frame = make_replicates()
    X = frame.drop(columns=["sample", "y"])
    with collect_notices() as notices:
        model = KNNClassifier("auto").fit(X, frame.y)
    assert_notice(notices, "similar_adjacent_rows")
    assert model.model_.tuning["leave_one_out"] < 0.7
    assert run_json(frame, command=["rank"])["subsets"][0]["score"] < 0.72
    assert "near-duplicates" in audit(X, frame.y)["leaks"][0]["evidence"]


def test_regression_with_missing_values_and_duplicates_scores_at_chance():
    rng = np.random.default_rng(1)
    X = make_replicates().drop(columns=["sample", "y"])
    X = X.mask(rng.random(X.shape) < 0.02)
    y = rng.normal(size=80).repeat(4)
    assert evaluate(KNNRegressor(), pd.concat([X, X]), np.tile(y, 2)).r2 < 0.1


def make_class_sorted_data():
    rng = np.random.default_rng(0)
    y = np.arange(400) // 10
    return 2 * rng.normal(size=(40, 8))[y] + rng.normal(size=(400, 8)), y


def make_feature_sorted_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 2))
    X = X[X[:, 0].argsort()]
    return X, X.sum(axis=1) + rng.normal(size=150) > 0


def make_grid_data():
    X = np.indices((3, 4, 3, 12)).reshape(4, -1).T.astype(float)
    return X, X.sum(axis=1) + np.random.default_rng(0).normal(size=len(X)) > 9


@pytest.mark.parametrize(
    ("X", "y"),
    [load_iris(return_X_y=True), make_class_sorted_data(), make_feature_sorted_data(), make_grid_data()],
)
def test_sorted_table_has_no_runs(X, y):
    result = evaluate(KNNClassifier(), X, y)
    assert result.cautions == []
    assert result.runs == 0


def test_run_does_not_span_entire_class():
    rng = np.random.default_rng(0)
    subjects = np.arange(360) // 4
    y = subjects // 3
    X = 3 * rng.normal(size=(30, 8))[y] + 0.7 * rng.normal(size=(90, 8))[subjects]
    X += 0.15 * rng.normal(size=X.shape)

    result = evaluate(KNNClassifier(3), X, y)
    grouped_result = evaluate(KNNClassifier(3), X, y, groups=subjects)
    assert result.runs > 0
    assert result.accuracy == pytest.approx(grouped_result.accuracy, abs=0.15)


def test_shuffled_replicates_are_detected_by_identifier_prefix(run_json):
    frame = make_replicates().sample(frac=1, random_state=0)
    [warning] = run_json(frame)["cautions"]
    assert "--group-prefix sample" in warning

    prefix_results = run_json(frame, "--group-prefix", "sample")
    subject_results = run_json(frame.assign(sample=frame["sample"].str[:3]), "--group", "sample")
    assert prefix_results["cautions"] == []
    assert prefix_results["confusion"] == subject_results["confusion"]
    assert "prefix in column 'sample'" in evaluate(KNNClassifier(), frame.iloc[:, :-1], frame.y).cautions[0]


def test_group_prefix_is_text_before_last_separator(tmp_path):
    identifiers = ["a_b_1", "a_b-2", "a_b.3", "a_b 4", "a_c_1", "plain", "plain", "", ""]
    data_lines = "".join(f"{identifier},{index},k\n" for index, identifier in enumerate(identifiers))
    (tmp_path / "t.csv").write_text("id,x,y\n" + data_lines)
    table = read_table(tmp_path / "t.csv", target="y", group_prefix="id")
    assert table.groups.tolist() == [0, 0, 0, 0, 1, 2, 2, 3, 4]


def test_time_split_ignores_runs_but_tuning_does_not(run_json):
    frame = make_replicates().assign(visit=np.arange(320) % 4)
    results = run_json(frame, "--time", "visit", "--ignore", "sample", command=("evaluate", "tuned"))
    assert results["rows"] == 80
    assert results["cautions"] == []
    assert results["models"][0]["rows"] == 240
    assert results["models"][0]["tuning"]["leave_one_out"] < 0.75
