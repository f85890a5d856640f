import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from tests.assertions import assert_diagnostic, assert_notice
from voisin import KNNClassifier

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.tab"


def make_flower_frame(row_count=150, seed=0):
    """Return three features and the imbalanced target `kind`, which depends only on `length`."""
    rng = np.random.default_rng(seed)
    class_codes = rng.choice(3, row_count, p=[0.55, 0.3, 0.15])
    return pd.DataFrame(
        {
            "length": (class_codes + rng.normal(size=row_count)).round(3),
            "width": rng.normal(size=row_count).round(3),
            "soil": rng.choice(["clay", "sand"], row_count),
            "kind": np.array([*"abc"])[class_codes],
        }
    )


@pytest.fixture
def run_evaluate(run_command, tmp_path, monkeypatch):
    """Write a frame to train.csv and evaluate on it. Return the JSON results and the held-out predictions."""
    monkeypatch.chdir(tmp_path)

    def evaluate_frame(frame, *options, algorithm="knn"):
        frame.to_csv("train.csv", index=False)
        result = run_command(
            "evaluate", algorithm, "--training", "train.csv", "--json", "--output", "out.csv", *options
        )
        return json.loads(result.stdout), pd.read_csv("out.csv")

    return evaluate_frame


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("knn", []),
        ("knn", ["--folds", "loo"]),
        ("knn", ["--test", "test.csv", "--tune"]),
        ("glvq", ["--folds", 3]),
    ],
)
def test_classification_metrics_match_sklearn(run_evaluate, algorithm, options):
    make_flower_frame(90, seed=1).to_csv("test.csv", index=False)
    results, output = run_evaluate(make_flower_frame(), "--probabilities", *options, algorithm=algorithm)
    y_true = output.kind
    y_pred = output.prediction
    assert results["labels"] == [*"abc"]
    assert results["rows"] == len(output)
    assert results["confusion"] == metrics.confusion_matrix(y_true, y_pred).tolist()
    assert results["accuracy"] == pytest.approx(metrics.accuracy_score(y_true, y_pred))
    assert results["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y_true, y_pred))
    class_metrics = pd.DataFrame(results["classes"])
    assert_allclose(class_metrics.precision, metrics.precision_score(y_true, y_pred, average=None))
    assert_allclose(class_metrics.recall, metrics.recall_score(y_true, y_pred, average=None))
    expected_auc = [metrics.roc_auc_score(y_true == label, output[f"p({label})"]) for label in "abc"]
    assert_allclose(class_metrics.auc, expected_auc)
    assert results["baseline"]["accuracy"] == pytest.approx((y_true == "a").mean())


def test_fold_predictions_match_model_fitted_on_other_folds(run_evaluate):
    frame = make_flower_frame()
    frame.loc[3, "width"] = 500
    results, output = run_evaluate(frame)
    assert output.iloc[:, :4].equals(pd.read_csv("train.csv"))
    for fold, test_rows in output.groupby("fold"):
        training_rows = output[output.fold != fold]
        model = KNNClassifier().fit(training_rows.iloc[:, :3], training_rows.kind)
        assert_array_equal(test_rows.prediction, model.predict(test_rows))
    fold_accuracies = (output.kind == output.prediction).groupby(output.fold).mean()
    assert_allclose([fold["accuracy"] for fold in results["folds"]], fold_accuracies)
    expected_spread = fold_accuracies.agg(["mean", "std", "min", "max"]).to_dict()
    assert results["spread"]["accuracy"] == pytest.approx(expected_spread)


def test_results_depend_on_seed_but_not_on_job_count(run_evaluate):
    frame = make_flower_frame()
    serial_results, _ = run_evaluate(frame, "--jobs", 1, algorithm="glvq")
    parallel_results, _ = run_evaluate(frame, "--jobs", 3, algorithm="glvq")
    reseeded_results, _ = run_evaluate(frame, "--seed", 1, algorithm="glvq")
    assert parallel_results == serial_results
    assert reseeded_results != parallel_results


@pytest.mark.parametrize("options", [["--keep", 10], ["--k", "auto"], ["--tune"], ["--keep", 10, "--tune"]])
def test_tuned_accuracy_is_at_chance_for_random_labels(run_evaluate, options):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 600)).round(2)).add_prefix("gene")
    results, _ = run_evaluate(frame.assign(kind=["sick", "well"] * 60), *options)
    # The tolerance is three standard errors of the accuracy on 120 rows.
    assert abs(results["accuracy"] - 0.5) < 0.137
    assert all(model["tuning"] for model in results["models"])


@pytest.mark.parametrize("folds", [5, "loo"])
def test_group_option_prevents_leakage_from_repeated_subjects(run_evaluate, folds):
    customer_ids = [f"c{index}" for index in range(80)]
    customers = make_flower_frame(80).assign(customer=customer_ids, kind=[*"ab"] * 40)
    frame = pd.concat([customers] * 4)[["customer", "length", "width", "kind"]]
    frame["width"] += np.arange(len(frame)) / 1e6
    ungrouped_results, _ = run_evaluate(frame, "--k", 1, "--folds", folds, "--ignore", "customer")
    assert ungrouped_results["accuracy"] > 0.95
    grouped_results, output = run_evaluate(frame, "--k", 1, "--folds", folds, "--group", "customer")
    assert grouped_results["accuracy"] < 0.67
    if folds != "loo":
        assert output.groupby("customer").fold.nunique().max() == 1


def test_time_column_holds_out_latest_fifth_and_is_not_feature(run_evaluate):
    frame = make_flower_frame(100)
    shuffled_days = pd.date_range("2024-01-01", periods=100)[np.random.default_rng(0).permutation(100)]
    frame.insert(0, "day", shuffled_days)
    _, output = run_evaluate(frame, "--time", "day")
    assert len(output) == 20
    assert output.day.min() == "2024-03-21"
    training_rows = frame[frame.day < "2024-03-21"]
    model = KNNClassifier().fit(training_rows.iloc[:, 1:4], training_rows.kind)
    assert_array_equal(output.prediction, model.predict(output))


def test_regression_metrics_match_sklearn(run_evaluate):
    results, output = run_evaluate(make_flower_frame(), "--target", "length", "--numeric", "length")
    y_true = output.length
    y_pred = output.prediction
    assert_allclose(results["rmse"], metrics.root_mean_squared_error(y_true, y_pred))
    assert_allclose(results["mae"], metrics.mean_absolute_error(y_true, y_pred))
    assert_allclose(results["r2"], metrics.r2_score(y_true, y_pred))
    assert results["baseline"]["rmse"] == pytest.approx(y_true.std(ddof=0))


def test_min_confidence_reports_coverage_and_accuracy_of_predicted_rows(run_evaluate):
    results, output = run_evaluate(make_flower_frame(), "--min-confidence", 0.8, "--probabilities")
    predicted_rows = output.dropna()
    confidences = output.filter(like="p(").max(axis=1)
    assert_array_equal(output.prediction.notna(), confidences >= 0.8)
    assert results["coverage"] == len(predicted_rows) / len(output)
    assert 0 < results["coverage"] < 1
    assert results["accuracy"] == pytest.approx((predicted_rows.kind == predicted_rows.prediction).mean())


def test_accuracy_is_null_at_zero_coverage(run_evaluate, run_command):
    options = ["--min-confidence", 1, "--k", 100]
    results, _ = run_evaluate(make_flower_frame(), *options)
    assert results["coverage"] == 0
    assert results["accuracy"] is None
    report = run_command("evaluate", "knn", "--training", "train.csv", *options).stdout
    assert " 0 rows with a prediction" in report


def test_low_threshold_increases_recall_of_rare_class(run_evaluate):
    frame = make_flower_frame()
    default_results, _ = run_evaluate(frame)
    results, output = run_evaluate(frame, "--positive", "c", "--threshold", 0.2, "--probabilities")
    assert_array_equal(output.prediction == "c", output["p(c)"] >= 0.2)
    assert results["classes"][2]["recall"] > default_results["classes"][2]["recall"]


def test_unseen_test_class_counts_as_error_and_unlabeled_rows_are_dropped(run_evaluate):
    make_flower_frame(6).assign(kind=["a", "a", "new", "new", None, "b"]).to_csv("test.csv", index=False)
    results, output = run_evaluate(make_flower_frame(), "--test", "test.csv")
    assert output.kind.tolist() == ["a", "a", "new", "new", "b"]
    assert results["labels"] == [*"abc", "new"]
    unseen_class_metrics = results["classes"][3]
    assert unseen_class_metrics["rows"] == 2
    assert unseen_class_metrics["recall"] == 0
    assert unseen_class_metrics["precision"] is None


@pytest.mark.parametrize("algorithm", ["knn", "glvq"])
def test_evaluate_keeps_singleton_class_and_drops_unlabeled_row(run_evaluate, algorithm):
    frame = make_flower_frame()
    frame.loc[0, "kind"] = "singleton"
    frame.loc[1, "kind"] = None
    results, output = run_evaluate(frame, algorithm=algorithm)
    assert output.length.tolist() == frame.length.drop(1).tolist()
    assert results["classes"][3]["recall"] == 0


def test_k_above_fold_size_is_rejected_if_explicit_and_capped_if_auto(run_evaluate, run_command):
    results, _ = run_evaluate(make_flower_frame(10).assign(kind=[*"ab"] * 5), "--k", "auto")
    assert all(model["settings"]["k"] < 8 for model in results["models"])
    result = run_command("evaluate", "knn", "--training", "train.csv", "--k", 9, exit_code=2)
    assert_diagnostic(result.error, "too_few_rows_in_fold", k=9, fold_count=5, row_count=8)


def test_text_report_from_stdin_matches_json_from_file(run_command):
    results = json.loads(run_command("evaluate", "knn", "--training", PENGUINS_PATH, "--json").stdout)
    report = run_command("evaluate", "knn", "--training", "-", input=PENGUINS_PATH.read_bytes()).stdout
    tokenized_lines = [line.split() for line in report.splitlines()]
    assert ["accuracy", f"{results['accuracy']:.1%}", "44.3%"] in [tokens[:3] for tokens in tokenized_lines]
    assert ["Adelie", *map(str, results["confusion"][0])] in tokenized_lines


def test_report_with_many_classes_lists_frequent_errors_and_escapes_labels(run_evaluate, run_command):
    labels = [f"\x1b[2J[b]{index % 346}" for index in range(1000)]
    run_evaluate(make_flower_frame(1000).assign(kind=labels), "--target", "kind")
    report = run_command("evaluate", "knn", "--training", "train.csv", "--target", "kind").stdout
    assert "Most frequent errors" in report
    assert "\\x1b[2J[b]345" in report
    assert "\x1b" not in report


@pytest.mark.parametrize(
    ("arguments", "code", "fields"),
    [
        ("knn --folds loo --keep 2", "leave_one_out_with_tuning", {}),
        ("knn --folds loo --k auto", "leave_one_out_with_tuning", {}),
        ("knn --folds loo --tune", "leave_one_out_with_tuning", {}),
        ("glvq --folds loo", "leave_one_out_with_lvq", {}),
        ("knn --folds 1", "invalid_folds", {"value": "1"}),
        ("knn --folds 2.5", "invalid_folds", {"value": "2.5"}),
        ("knn --folds 151", "too_many_folds", {"fold_count": 151, "unit_count": 150, "unit": "row"}),
        ("knn --folds 3 --test train.csv", "conflicting_split_parameters", {"parameter": "folds"}),
        ("knn --time width --folds loo", "leave_one_out_with_time", {}),
        ("knn --probabilities", "probabilities_without_output", {}),
        ("knn --output train.csv", "output_overwrites_input", {}),
        ("knn --report train.csv", "output_overwrites_input", {}),
        ("knn --output x.csv --report x.csv", "duplicate_output_path", {}),
        ("knn --report absent/x.html", "output_directory_missing", {}),
        ("knn --group absent", "unknown_column", {"column_name": "absent"}),
        ("knn --positive z --threshold 0.2 --output x.csv", "unknown_positive_class", {"labels": [*"abc"]}),
        ("knn --target length --numeric length --min-confidence 0.5", "option_requires_classes", {}),
        ("knn --target length --numeric length --k auto --score auc", "scoring_with_regression", {}),
        ("glvq --target length --numeric length", "regression_unsupported", {"column_name": "length"}),
    ],
)
def test_evaluate_rejects_invalid_options_without_writing_output(
    run_command, tmp_path, monkeypatch, arguments, code, fields
):
    monkeypatch.chdir(tmp_path)
    make_flower_frame().to_csv("train.csv", index=False)
    result = run_command("evaluate", *arguments.split(), "--training", "train.csv", exit_code=2)
    assert_diagnostic(result.error, code, **fields)
    if code == "probabilities_without_output":
        assert "--output" in result.stderr
    assert result.stdout == ""
    assert [path.name for path in tmp_path.iterdir()] == ["train.csv"]
    assert pd.read_csv("train.csv").shape == (150, 4)


def test_notice_counts_groups_shared_by_training_and_test_files(run_command, tmp_path):
    for file_name, first_farm_index in (("train.csv", 0), ("test.csv", 7)):
        farm_ids = [f"f{first_farm_index + index // 3}" for index in range(30)]
        make_flower_frame(30).assign(farm=farm_ids).to_csv(tmp_path / file_name, index=False)
    file_options = ["--training", tmp_path / "train.csv", "--test", tmp_path / "test.csv"]
    result = run_command("evaluate", "knn", *file_options, "--target", "kind", "--group", "farm")
    assert_notice(result.notices, "groups_shared_with_test", group_count=3)


def test_tuning_does_not_reduce_accuracy_on_full_factorial_table(run_command, outside_data):
    arguments = ["evaluate", "knn", "--training", outside_data / "large/nursery.arff.gz", "--json"]
    default_accuracy = json.loads(run_command(*arguments).stdout)["accuracy"]
    tuned_accuracy = json.loads(run_command(*arguments, "--tune").stdout)["accuracy"]
    assert tuned_accuracy > default_accuracy - 0.005
