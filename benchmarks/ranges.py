"""Measure the coverage, size and cost of conformal intervals and sets, and the quality of novelty scores.

Usage: python -m benchmarks.ranges [coverage | rare | novelty | speed]
"""

import math
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import accuracy_tables
from benchmarks.boosters import CatBoostAdapter
from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    get_data_directory,
    measure_best_time,
    print_header,
    print_row,
)
from benchmarks.processes import VOISIN_COMMAND
from voisin import KNNClassifier, KNNRegressor, LVQClassifier, Notice

COVERAGE_LEVEL = 0.9
REGRESSION_DATASETS = ("ames", "concrete", "hotel", "deliveries", "computers", "wages", "saratoga", "Boston")
CLASSIFICATION_DATASETS = (
    "credit",
    "churn",
    "hpc",
    "spambase",
    "phoneme",
    "satimage",
    "splice",
    "contraceptive",
)
RARE_CLASS_DATASETS = ("spambase", "phoneme", "churn", "adult", "bank-full", "satimage")
RARE_CLASS_TRAINING_SIZE = 60


def create_classifiers():
    return {"5-NN": KNNClassifier(), "`--tune`": KNNClassifier(tune=True), "`glvq`": LVQClassifier()}


def predict_catboost_intervals(split):
    """Return split-conformal intervals for CatBoost, calibrated on a fifth of the training rows."""
    calibration_mask = np.random.default_rng(0).permutation(len(split.y_train)) % 5 == 0
    model = CatBoostAdapter(is_regression=True)
    model.fit(split.X_train[~calibration_mask], split.y_train[~calibration_mask])
    residuals = model.predict(split.X_train[calibration_mask]) - split.y_train[calibration_mask]
    quantile_index = math.ceil((len(residuals) + 1) * COVERAGE_LEVEL) - 1
    half_width = np.sort(np.abs(residuals))[quantile_index]
    return model.predict(split.X_test)[:, None] + np.array([-half_width, half_width])


def predict_knn_intervals(split, **parameters):
    model = KNNRegressor(**parameters).fit(split.X_train, split.y_train)
    return model.predict_interval(split.X_test, COVERAGE_LEVEL)


def evaluate_intervals(predict_intervals, splits):
    """Return the coverage and the mean width of the intervals, pooled over `splits`."""
    y_test = np.concatenate([split.y_test for split in splits])
    lower_bounds, upper_bounds = np.concatenate([predict_intervals(split) for split in splits]).T
    coverage = np.mean((lower_bounds <= y_test) & (y_test <= upper_bounds))
    return coverage, np.mean(upper_bounds - lower_bounds)


def evaluate_prediction_sets(model, splits):
    """Return the coverage and the mean size of the prediction sets, pooled over `splits`."""
    is_covered, set_sizes = [], []
    for split in splits:
        prediction_sets = model.fit(split.X_train, split.y_train).predict_set(split.X_test, COVERAGE_LEVEL)
        is_true_class = split.y_test[:, None] == model.classes_
        is_covered.extend((prediction_sets & is_true_class).any(axis=1))
        set_sizes.extend(prediction_sets.sum(axis=1))
    return np.mean(is_covered), np.mean(set_sizes)


def measure_coverage():
    print_header("Regression", "CatBoost", "5-NN", "Its width", "`--tune`", "Its width")
    for name in REGRESSION_DATASETS:
        splits = accuracy_tables.create_splits(name, accuracy_tables.SMALL_TRAINING_SIZE)
        catboost_coverage, catboost_width = evaluate_intervals(predict_catboost_intervals, splits)
        cells = []
        for predict_intervals in (predict_knn_intervals, partial(predict_knn_intervals, tune=True)):
            coverage, mean_width = evaluate_intervals(predict_intervals, splits)
            cells += [f"{coverage:.1%}", f"{mean_width / catboost_width:.2f}×"]
        print_row(name, f"{catboost_coverage:.1%}", *cells)
    print()
    print_header("Classes", "5-NN", "Mean size", "`--tune`", "Mean size", "`glvq`", "Mean size")
    for name in CLASSIFICATION_DATASETS:
        splits = accuracy_tables.create_splits(name, accuracy_tables.SMALL_TRAINING_SIZE)
        cells = []
        for model in create_classifiers().values():
            coverage, mean_size = evaluate_prediction_sets(model, splits)
            cells += [f"{coverage:.1%}", f"{mean_size:.2f}"]
        print_row(name, *cells)
    print()


def split_with_rare_class(y, rare_label, seed):
    """Return the indices of 1,800 training rows, 60 of them with `rare_label`, and of the test rows.

    The test set has up to 1,500 rows with `rare_label` and up to 1,500 with other labels.
    """
    rng = np.random.default_rng(seed)
    rare_indices = rng.permutation(np.flatnonzero(y == rare_label))
    other_indices = rng.permutation(np.flatnonzero(y != rare_label))
    rare_train, rare_test = np.split(rare_indices, [RARE_CLASS_TRAINING_SIZE])
    other_train, other_test = np.split(other_indices, [1800 - RARE_CLASS_TRAINING_SIZE])
    train_indices = rng.permutation(np.append(rare_train, other_train))
    test_indices = np.append(rare_test[:1500], other_test[:1500])
    return train_indices, test_indices


def evaluate_rare_class(model, X, y, rare_label, seed):
    """Return the coverage of each class, the mean set size, the reported recall and the test recall."""
    train_indices, test_indices = split_with_rare_class(y, rare_label, seed)
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        model.set_params(positive=rare_label, threshold="auto").fit(X.iloc[train_indices], y[train_indices])
    notices = [warning.message for warning in caught_warnings if isinstance(warning.message, Notice)]
    reported_recall = next(notice.fields["recall"] for notice in notices if "recall" in notice.fields)
    X_test, y_test = X.iloc[test_indices], y[test_indices]
    prediction_sets = model.predict_set(X_test, COVERAGE_LEVEL)
    class_coverages = [
        prediction_sets[y_test == label, class_index].mean()
        for class_index, label in enumerate(model.classes_)
    ]
    test_recall = np.mean(model.predict(X_test)[y_test == rare_label] == rare_label)
    return class_coverages, prediction_sets.sum(axis=1).mean(), reported_recall, test_recall


def measure_rare_classes():
    print_header(
        "Table",
        "Model",
        "Lowest class's coverage",
        "In the worst split",
        "Mean size",
        "Recall: reported",
        "True",
        "RMS difference",
        "Sampling error",
    )
    for name in RARE_CLASS_DATASETS:
        X, y = accuracy_tables.load_dataset(name)
        y = np.asarray(y, str)
        classes, class_counts = np.unique(y, return_counts=True)
        rare_label = classes[class_counts.argmin()]
        for model_name, model in create_classifiers().items():
            results = [evaluate_rare_class(model, X, y, rare_label, seed) for seed in range(10)]
            coverages, set_sizes, reported_recalls, test_recalls = map(np.array, zip(*results, strict=True))
            rms_difference = np.sqrt(np.mean((reported_recalls - test_recalls) ** 2))
            sampling_error = np.sqrt(np.mean(test_recalls * (1 - test_recalls)) / RARE_CLASS_TRAINING_SIZE)
            print_row(
                name,
                model_name,
                f"{coverages.mean(axis=0).min():.1%}",
                f"{coverages.min():.1%}",
                f"{set_sizes.mean():.2f}",
                f"{reported_recalls.mean():.1%}",
                f"{test_recalls.mean():.1%}",
                f"{rms_difference:.1%}",
                f"{sampling_error:.1%}",
            )
    print()


def measure_novelty():
    """Omit each digit from training in turn, and measure the AUC of the novelty score for detecting it."""
    split = accuracy_tables.create_splits("pendigits", accuracy_tables.LARGE_TRAINING_SIZE)[0]
    print_header("Model", "AUC for a digit that training lacks: mean of the ten", "Lowest")
    for model_name, model in create_classifiers().items():
        auc_scores = []
        for digit in np.unique(split.y_train):
            training_mask = split.y_train != digit
            model.fit(split.X_train[training_mask], split.y_train[training_mask])
            auc_scores.append(roc_auc_score(split.y_test == digit, model.novelty(split.X_test)))
        print_row(model_name, f"{np.mean(auc_scores):.3f}", f"{min(auc_scores):.3f}")
    print()


def time_command(*arguments):
    """Return the best time of the Voisin command with `arguments`, discarding its output."""
    command = [*VOISIN_COMMAND, *map(str, arguments), "--quiet"]
    run_process = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    return measure_best_time(run_process, time_budget=3)[0]


def print_overhead_row(title, predict_seconds, conformal_seconds, novelty_seconds):
    print_row(
        title,
        format_duration(predict_seconds),
        format_ratio(conformal_seconds / predict_seconds),
        format_ratio(novelty_seconds / predict_seconds),
    )


def measure_speed():
    print_header("Work", "`predict`", "With a range", "With novelty")
    for name, estimator_class in (("adult", KNNClassifier), ("hotel", KNNRegressor)):
        [split] = accuracy_tables.create_splits(name, accuracy_tables.LARGE_TRAINING_SIZE)
        for is_tuned in (False, True):
            model = estimator_class(tune=is_tuned).fit(split.X_train, split.y_train)
            predict_conformal = (
                model.predict_set if estimator_class is KNNClassifier else model.predict_interval
            )
            durations = [
                measure_best_time(partial(method, split.X_test), time_budget=5)[0]
                for method in (model.predict, predict_conformal, model.novelty)
            ]
            print_overhead_row(f"{name}, estimator, tuned" if is_tuned else f"{name}, estimator", *durations)
    training_path = get_data_directory() / "large/adult-train.csv.gz"
    test_path = get_data_directory() / "large/adult-test.csv.gz"
    training_options = ("--training", training_path, "--no-header", "--target", "15")
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "m.voisin")
        predict_arguments = ("predict", "--model", model_path, "--sample", test_path, "--no-header")
        for algorithm in ("knn", "tuned", "glvq"):
            time_command("fit", algorithm, *training_options, "--model", model_path)
            print_overhead_row(
                f"adult, command, {algorithm}",
                time_command(*predict_arguments),
                time_command(*predict_arguments, "--interval", COVERAGE_LEVEL),
                time_command(*predict_arguments, "--novelty"),
            )
    print(f"\n`compare` on adult: {format_duration(time_command('compare', *training_options))}\n")


SECTIONS = {
    "coverage": measure_coverage,
    "rare": measure_rare_classes,
    "novelty": measure_novelty,
    "speed": measure_speed,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
