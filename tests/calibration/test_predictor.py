"""Thresholds, prediction intervals, prediction sets and novelty scores, in the CLI and the estimators."""

import io
import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from tests import reference
from tests.assertions import assert_diagnostic, raises_input_error
from voisin import KNNClassifier, KNNRegressor, LVQClassifier, evaluate, load
from voisin.calibration.threshold import find_best_threshold

CLASSIFIER_FACTORIES = {
    "knn": KNNClassifier,
    "tuned": partial(KNNClassifier, tune=True),
    "glvq": LVQClassifier,
}


def make_churn_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"calls": rng.normal(size=row_count).round(3), "plan": rng.choice(["a", "b", "c"], row_count)}
    )
    X["age"] = rng.uniform(18, 80, row_count).round(1)
    log_odds = 1.5 * X.calls + (X.plan == "a") - 3
    return X, np.where(rng.logistic(size=row_count) < log_odds, "yes", "no")


def make_heteroscedastic_data(row_count, seed=0):
    """Return X and a regression target whose noise increases with the feature `size`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"size": rng.uniform(1, 5, row_count), "age": rng.normal(size=row_count)})
    y = 10 * X["size"] + X["size"] ** 2 * rng.normal(size=row_count)
    return X, y.to_numpy()


def write_churn_csv(path, row_count, seed=0):
    X, y = make_churn_data(row_count, seed)
    X.assign(left=y).to_csv(path, index=False)
    return path


def parse_stdout_table(result):
    return pd.read_csv(io.StringIO(result.stdout), sep="\t", keep_default_na=False)


@pytest.fixture
def training_path(tmp_path):
    return write_churn_csv(tmp_path / "train.csv", 900)


@pytest.fixture
def sample_path(tmp_path):
    return write_churn_csv(tmp_path / "test.csv", 25, seed=5)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "m.voisin"


@pytest.mark.parametrize("algorithm", CLASSIFIER_FACTORIES)
@pytest.mark.parametrize(
    ("options", "params"),
    [
        (("--positive", "yes", "--threshold", 0.1), {"positive": "yes", "threshold": 0.1}),
        (("--positive", "yes", "--threshold", "auto"), {"positive": "yes", "threshold": "auto"}),
        (("--positive", "yes", "--cost", "fn=9"), {"positive": "yes", "cost": {"fn": 9}}),
        (("--min-confidence", 0.9), {"min_confidence": 0.9}),
    ],
)
def test_commands_and_estimators_apply_same_decision_rule(
    run_command, training_path, sample_path, model_path, tmp_path, algorithm, options, params
):
    run_command("fit", algorithm, "--training", training_path, "--model", model_path, *options)
    input_options = ["--model", model_path, "--sample", sample_path]
    explanation_path = tmp_path / "explanation.csv"
    output = parse_stdout_table(
        run_command("predict", *input_options, "--probabilities", "--explain", explanation_path)
    )
    expected = output.prediction.tolist()
    assert expected != np.where(output["p(yes)"] > 0.5, "yes", "no").tolist()

    explanation = pd.read_csv(explanation_path, keep_default_na=False)
    assert explanation.groupby("row").prediction.first().tolist() == expected
    for row_number, label in enumerate(expected, 1):
        report = run_command("explain", *input_options, "--row", row_number).stdout
        expected_prefix = f"Row {row_number} is {label}," if label else f"Row {row_number} has no prediction"
        assert report.startswith(expected_prefix)

    output_path = tmp_path / "output.csv"
    run_command("evaluate", "--model", model_path, "--test", sample_path, "--output", output_path)
    assert pd.read_csv(output_path, keep_default_na=False).prediction.tolist() == expected

    X_test, y_test = make_churn_data(25, seed=5)
    fitted_estimator = CLASSIFIER_FACTORIES[algorithm](**params).fit(*make_churn_data(900))
    for estimator in (load(model_path), fitted_estimator):
        predictions = estimator.predict(X_test)
        assert [label or "" for label in predictions] == expected
        assert estimator.explain(X_test).drop_duplicates("row").prediction.fillna("").tolist() == expected
        evaluation = evaluate(estimator, test=(X_test, y_test))
        assert_array_equal(evaluation.predictions, predictions)
        overall_accuracy = evaluation.accuracy * evaluation.get("coverage", 1)
        assert overall_accuracy == pytest.approx(estimator.score(X_test, y_test))


def test_predict_options_override_saved_decision_rule(run_command, training_path, sample_path, model_path):
    decision_options = ["--positive", "yes", "--threshold", "auto"]
    run_command("fit", "knn", "--training", training_path, "--model", model_path, *decision_options)
    summary = json.loads(run_command("inspect", model_path, "--json").stdout)
    assert summary["decision"]["chosen"] == load(model_path).threshold_
    predict_arguments = ("predict", "--model", model_path, "--sample", sample_path)
    output = parse_stdout_table(run_command(*predict_arguments, "--threshold", 0))
    assert set(output.prediction) == {"yes"}

    result = run_command(*predict_arguments, "--positive", "no", exit_code=2)
    assert_diagnostic(result.error, "incomplete_threshold_rule")
    result = run_command(*predict_arguments, "--threshold", "auto", exit_code=2)
    assert_diagnostic(result.error, "threshold_requires_training_rows", parameter="threshold")
    result = run_command(*predict_arguments, "--cost", "miss=3", exit_code=2)
    assert_diagnostic(result.error, "invalid_cost")


@pytest.mark.parametrize("cost", [None, {"fn": 5, "fp": 1}, {"fn": 1, "fp": 30}])
@pytest.mark.parametrize("decimals", [1, 4])
def test_find_best_threshold_matches_exhaustive_search(cost, decimals):
    rng = np.random.default_rng(0)
    probabilities = (rng.random(400) ** 2).round(decimals)
    y_true = rng.random(400) < probabilities
    sample_weight = rng.uniform(1, 2, 400)

    def compute_loss(threshold):
        y_pred = probabilities >= threshold
        if cost is None:
            return -metrics.balanced_accuracy_score(y_true, y_pred, sample_weight=sample_weight)
        confusion_matrix = metrics.confusion_matrix(y_true, y_pred, sample_weight=sample_weight)
        _, false_positives, false_negatives, _ = confusion_matrix.ravel()
        return cost["fn"] * false_negatives + cost["fp"] * false_positives

    min_loss = min(map(compute_loss, np.unique([*probabilities, 1])))
    best_threshold = find_best_threshold(y_true, probabilities, sample_weight, cost)
    assert compute_loss(best_threshold) == pytest.approx(min_loss)


def test_cross_validation_selects_threshold_per_fold():
    X, y = make_churn_data(1500)
    baseline_result = evaluate(LVQClassifier(), X, y)
    result = evaluate(LVQClassifier(positive="yes", threshold="auto"), X, y)
    assert len({model["decision"]["chosen"] for model in result.models}) > 1
    assert result.balanced_accuracy > baseline_result.balanced_accuracy + 0.08


def test_leave_one_out_rejects_auto_threshold():
    with raises_input_error("leave_one_out_with_tuned_threshold"):
        evaluate(KNNClassifier(positive="yes", threshold="auto"), *make_churn_data(99), folds="loo")


@pytest.mark.parametrize("tune", [False, True])
def test_prediction_intervals_attain_nominal_coverage_and_widen_with_local_variance(tune, model_path):
    model = KNNRegressor(tune=tune).fit(*make_heteroscedastic_data(2000))
    X_test, y_test = make_heteroscedastic_data(5000, seed=1)
    for level in (0.5, 0.9):
        lower, upper = model.predict_interval(X_test, level).T
        assert np.mean((lower <= y_test) & (y_test <= upper)) == pytest.approx(level, abs=0.03)
    assert_allclose((lower + upper) / 2, model.predict(X_test), atol=1e-9)
    widths = upper - lower
    assert widths[X_test["size"] > 4].mean() > 2 * widths[X_test["size"] < 2].mean()
    model.save(model_path)
    assert_allclose(load(model_path).predict_interval(X_test).T, [lower, upper], atol=1e-9)


@pytest.mark.parametrize("algorithm", CLASSIFIER_FACTORIES)
def test_prediction_sets_attain_nominal_coverage(algorithm):
    model = CLASSIFIER_FACTORIES[algorithm]().fit(*make_churn_data(2500))
    X_test, y_test = make_churn_data(5000, seed=1)
    for level in (0.7, 0.95):
        prediction_sets = model.predict_set(X_test, level)
        coverages = [
            prediction_sets[y_test == label, index].mean() for index, label in enumerate(model.classes_)
        ]
        # A prediction set always contains the predicted class, which raises the majority class's coverage.
        assert level - 0.03 <= min(coverages) <= level + 0.1
        assert prediction_sets[model.predict(X_test)[:, None] == model.classes_].all()


@pytest.mark.parametrize("tune", [False, True])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_prediction_intervals_keep_coverage_with_duplicates_or_groups(tune, is_grouped):
    X_unique, y_unique = make_heteroscedastic_data(600)
    X_test, y_test = make_heteroscedastic_data(4000, seed=1)
    groups = np.arange(1800) // 3
    X_train = X_unique.iloc[groups] + is_grouped * np.random.default_rng(0).normal(0, 1e-4, (1800, 2))
    model = KNNRegressor(tune=tune).fit(X_train, y_unique[groups], groups=groups if is_grouped else None)
    lower, upper = model.predict_interval(X_test, 0.9).T
    assert np.mean((lower <= y_test) & (y_test <= upper)) > 0.86


def test_interval_width_reflects_target_variance_of_identical_rows():
    binary_feature = np.arange(2000) % 2
    y = np.random.default_rng(0).normal(size=2000) * (1 + 9 * binary_feature)
    lower, upper = KNNRegressor().fit(binary_feature[:, None], y).predict_interval([[0], [1]]).T
    widths = upper - lower
    assert widths[1] > 2 * widths[0]


@pytest.mark.parametrize("algorithm", CLASSIFIER_FACTORIES)
@pytest.mark.parametrize("row_count", [5, 40])
def test_small_model_saves_but_rejects_unattainable_or_invalid_level(algorithm, row_count, model_path):
    X, _ = make_churn_data(row_count)
    CLASSIFIER_FACTORIES[algorithm]().fit(X, np.arange(row_count) % 2).save(model_path)
    with raises_input_error("too_few_calibration_rows", required_count=99):
        load(model_path).predict_set(X, 0.99)
    with raises_input_error("invalid_level", value=90):
        load(model_path).predict_set(X, 90)


def test_pickled_lvq_model_predicts_sets_without_storing_training_rows():
    X = np.random.default_rng(0).normal(size=(600, 4))
    model = LVQClassifier().fit(X, X[:, 0] > 0)
    pickled_model = pickle.dumps(model)
    assert X[7].tobytes() not in pickled_model
    assert_array_equal(pickle.loads(pickled_model).predict_set(X), model.predict_set(X))


def test_novelty_is_fraction_of_training_rows_with_smaller_neighbor_distance():
    X_train, y_train = make_heteroscedastic_data(300)
    X_test, _ = make_heteroscedastic_data(50, seed=1)

    def aggregate_distances(sorted_distances):
        return (sorted_distances[:, 0] + sorted_distances.mean(axis=1)) / 2

    training_distances = aggregate_distances(np.sort(reference.compute_distances(X_train, X_train))[:, 1:6])
    query_distances = aggregate_distances(np.sort(reference.compute_distances(X_train, X_test))[:, :5])
    expected = (training_distances < query_distances[:, None]).mean(axis=1)
    assert_allclose(KNNRegressor().fit(X_train, y_train).novelty(X_test), expected)


@pytest.mark.parametrize("algorithm", CLASSIFIER_FACTORIES)
def test_commands_report_prediction_sets_novelty_and_outlying_feature(
    run_command, training_path, sample_path, model_path, algorithm
):
    run_command("fit", algorithm, "--training", training_path, "--model", model_path)
    result = run_command(
        "predict", "--model", model_path, "--sample", sample_path, "--interval", 0.97, "--novelty"
    )
    output = parse_stdout_table(result)
    X_test, _ = make_churn_data(25, seed=5)
    model = load(model_path)
    expected_sets = ["|".join(model.classes_[class_mask]) for class_mask in model.predict_set(X_test, 0.97)]
    assert output["set"].tolist() == expected_sets
    assert_allclose(output.novelty, model.novelty(X_test), atol=1e-6)

    def explain_row(row_number):
        options = ["--model", model_path, "--sample", "-", "--row", row_number]
        report = run_command("explain", *options, input="calls,plan,age\n0,a,40\n25,a,40\n").stdout
        return " ".join(report.split())

    inlier_report = explain_row(1)
    outlier_report = explain_row(2)
    assert "unlike" not in inlier_report
    assert "may be unreliable" not in inlier_report
    assert "unlike any training row, so the prediction may be unreliable" in outlier_report
    assert "differs most in calls (25)." in outlier_report


def test_knn_command_intervals_match_estimator(run_command, tmp_path):
    table_path = tmp_path / "t.csv"
    X, y = make_heteroscedastic_data(200)
    X.assign(price=y).to_csv(table_path, index=False)
    options = ["--target", "price", "--numeric", "price", "--interval", 0.8]
    output = parse_stdout_table(
        run_command("knn", "--training", table_path, "--sample", table_path, *options)
    )
    expected = KNNRegressor().fit(X, y).predict_interval(X, 0.8)
    assert_allclose(output[["lower", "upper"]], expected, atol=1e-6)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("algorithm", ["knn", "glvq"])
def test_evaluation_metrics_match_scikit_learn(algorithm, class_count):
    X, targets = make_heteroscedastic_data(700)
    y = np.digitize(targets, [45, 25, 15][: class_count - 1])
    result = evaluate(CLASSIFIER_FACTORIES[algorithm](), X, y)
    y_pred = result.predictions
    probabilities = result.probabilities
    y_one_hot = np.eye(class_count)[y]
    scored_labels = [1] if class_count == 2 else list(range(class_count))
    specificities = [metrics.recall_score(y != label, y_pred != label) for label in scored_labels]
    average_precisions = [
        metrics.average_precision_score(y == label, probabilities[:, label]) for label in scored_labels
    ]
    brier_scores = [
        metrics.brier_score_loss(y_one_hot[:, label], probabilities[:, label]) for label in scored_labels
    ]
    normalized_probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    assert result.positive == ("1" if class_count == 2 else None)
    assert result.f1 == pytest.approx(metrics.f1_score(y, y_pred, labels=scored_labels, average="macro"))
    assert result.mcc == pytest.approx(metrics.matthews_corrcoef(y, y_pred))
    assert result.specificity == pytest.approx(np.mean(specificities))
    assert result.average_precision == pytest.approx(np.mean(average_precisions))
    assert result.brier == pytest.approx(sum(brier_scores), abs=1e-5)
    assert result.log_loss == pytest.approx(metrics.log_loss(y, normalized_probabilities), abs=1e-5)


def test_evaluate_report_suggests_options_for_zero_recall_class(run_command, training_path):
    report = run_command("evaluate", "knn", "--training", training_path, "--k", 400).stdout
    metric_lines = report.split("\n\n")[1].splitlines()
    assert metric_lines[1].startswith("balanced accuracy")
    assert (
        "recall of 'yes' is 0. Set --class-weight balanced, or --positive 'yes' with --threshold auto."
        in report
    )


def test_evaluate_report_lists_fold_specific_notices_per_fold(run_command, training_path):
    report = run_command("evaluate", "knn", "--tune", "--training", training_path).stdout
    for fold_number in range(1, 6):
        assert f"Fold {fold_number}: Tuning selected" in report


@pytest.mark.parametrize(
    ("options", "code", "fields"),
    [
        ((), "model_without_test", {}),
        (("--k", 3), "training_option_with_model", {"option": "--k"}),
        (("knn",), "training_option_with_model", {"option": "ALGORITHM"}),
    ],
)
def test_evaluate_saved_model_requires_test_file_and_rejects_training_options(
    run_command, training_path, model_path, options, code, fields
):
    run_command("fit", "knn", "--training", training_path, "--model", model_path)
    result = run_command("evaluate", "--model", model_path, *options, exit_code=2)
    assert_diagnostic(result.error, code, **fields)
