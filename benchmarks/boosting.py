"""Compare tuned k-NN with gradient boosting on accuracy, log loss, R² and fit time.

Usage: python -m benchmarks.boosting [set-aside | development | million]
"""

import math
import resource
import sys
import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import accuracy_tables, shapes
from benchmarks.boosters import CatBoostAdapter, LightGBMAdapter
from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    print_header,
    print_row,
)
from voisin import KNNClassifier, KNNRegressor
from voisin.knn.adjusting.held_out import fit_held_out
from voisin.knn.adjustment import expand_to_class_scores
from voisin.knn.model import override_settings
from voisin.model_selection.stable_sampler import StableSampler
from voisin.prediction.logistic import softmax

# Probabilities are clipped to this minimum in the log loss.
MIN_PROBABILITY = 1e-3


class ModelMetrics(NamedTuple):
    """The results of one model on one dataset. `score` is the accuracy or R², as a percentage."""

    score: float
    log_loss: float
    fit_seconds: float


def create_tuned_knn(is_regression, **parameters):
    estimator_class = KNNRegressor if is_regression else KNNClassifier
    return estimator_class(tune=True, **parameters)


class AdditiveOnlyModel:
    """An ablation that predicts with the additive model of tuned k-NN, without any neighbors."""

    def __init__(self, is_regression):
        self.untuned_knn = KNNRegressor() if is_regression else KNNClassifier()

    def fit(self, X, y):
        model = self.untuned_knn.fit(X, y).model_
        model = override_settings(model, adjust=True)
        table = self.untuned_knn._read_training_input(X, y).table
        sampler = StableSampler(table, model.encoder, model.training_rows.encoded_rows, seed=0)
        self.held_out_fit = fit_held_out(model, sampler, jobs=2)
        self.classes_ = model.labels
        return self

    def predict(self, X):
        return self.held_out_fit.target_mean + self.held_out_fit.target_std * self._compute_scores(X)[:, 0]

    def predict_proba(self, X):
        return softmax(expand_to_class_scores(self._compute_scores(X)))

    def _compute_scores(self, X):
        additive_model = self.held_out_fit.additive_fit.model
        return additive_model.sum_terms(self.untuned_knn._encode_rows(X)) + additive_model.intercept


MODEL_FACTORIES = {
    "`--no-adjust`": partial(create_tuned_knn, adjust=False),
    "Additive alone": AdditiveOnlyModel,
    "LightGBM": LightGBMAdapter,
    "CatBoost": CatBoostAdapter,
    "`--tune`": create_tuned_knn,
}


def evaluate_model(create_model, splits, is_regression):
    """Return `ModelMetrics` pooled over `splits`, with the mean fit time. Regression has a NaN loss."""
    squared_errors, correct_masks, log_losses = [], [], []
    fit_durations = []
    for split in splits:
        start_time = time.perf_counter()
        model = create_model(is_regression).fit(split.X_train, split.y_train)
        fit_durations.append(time.perf_counter() - start_time)
        predictions = (model.predict if is_regression else model.predict_proba)(split.X_test)
        if is_regression:
            squared_errors.append((predictions - split.y_test) ** 2)
        else:
            is_true_class = split.y_test[:, None] == np.asarray(model.classes_, str)
            correct_masks.append(is_true_class[np.arange(len(predictions)), predictions.argmax(axis=1)])
            true_class_probabilities = (predictions * is_true_class).sum(axis=1)
            log_losses.append(-np.log(np.maximum(true_class_probabilities, MIN_PROBABILITY)))
    if is_regression:
        target_variance = np.concatenate([split.y_test for split in splits]).var()
        score = 1 - np.concatenate(squared_errors).mean() / target_variance
        log_loss = np.nan
    else:
        score = np.concatenate(correct_masks).mean()
        log_loss = np.concatenate(log_losses).mean()
    return ModelMetrics(100 * score, log_loss, np.mean(fit_durations))


def format_scores(metrics):
    if np.isnan(metrics.log_loss):
        return f"{metrics.score:.1f}"
    return f"{metrics.score:.1f} ({metrics.log_loss:.3f})"


def compute_error_ratio(metrics, peer_metrics):
    """Return the ratio of the log losses, or for regression of the RMSEs."""
    if np.isnan(metrics.log_loss):
        return math.sqrt((100 - metrics.score) / (100 - peer_metrics.score))
    return metrics.log_loss / peer_metrics.log_loss


def compare_on_datasets(names, max_training_size, is_regression):
    """Print a row for each dataset in `names`, then the mean scores and the median ratios."""
    dataset_metrics, error_ratios, fit_ratios = [], [], []
    for name in names:
        splits = accuracy_tables.create_splits(name, max_training_size)
        model_metrics = [
            evaluate_model(factory, splits, is_regression) for factory in MODEL_FACTORIES.values()
        ]
        dataset_metrics.append(model_metrics)
        *_, catboost_metrics, tuned_metrics = model_metrics
        error_ratios.append(compute_error_ratio(tuned_metrics, catboost_metrics))
        fit_ratios.append(catboost_metrics.fit_seconds / tuned_metrics.fit_seconds)
        print_row(
            name,
            f"{len(splits[0].y_train):,}",
            *map(format_scores, model_metrics),
            f"{error_ratios[-1]:.2f}",
            format_duration(tuned_metrics.fit_seconds),
            format_ratio(fit_ratios[-1]),
        )
    mean_metrics = [ModelMetrics(*means) for means in np.mean(dataset_metrics, axis=0)]
    print_row(
        f"**Mean {'R²' if is_regression else 'accuracy'}; median ratios**",
        f"up to {max_training_size:,}",
        *(f"**{format_scores(metrics)}**" for metrics in mean_metrics),
        f"**{np.median(error_ratios):.2f}**",
        "",
        f"**{format_ratio(np.median(fit_ratios))}**",
    )


def print_comparison(names_by_training_size):
    print_header("Table", "Rows", *MODEL_FACTORIES, "Its error, to CatBoost's", "Its fit", "CatBoost's")
    for max_training_size, joined_names in names_by_training_size.items():
        names = joined_names.split()
        regression_names = [name for name in names if name in accuracy_tables.REGRESSION_DATASETS]
        classification_names = [name for name in names if name not in regression_names]
        compare_on_datasets(classification_names, max_training_size, is_regression=False)
        compare_on_datasets(regression_names, max_training_size, is_regression=True)
    print()


def measure_million_row_fit():
    task = shapes.generate_task(shapes.DISTRIBUTIONS["mixed"], 1_000_000, column_count=14, query_count=1)
    start_time = time.perf_counter()
    create_tuned_knn(is_regression=False).fit(task.X_train, task.y_train)
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    duration = format_duration(time.perf_counter() - start_time)
    print(
        f"A million rows of 14 mixed columns: {duration}; {peak_gigabytes:.2f} GB including the data frame.\n"
    )


def run_warm_up():
    for name, is_regression in (("hpc", False), ("computers", True)):
        [split] = accuracy_tables.create_splits(name, 200)
        for create_model in MODEL_FACTORIES.values():
            create_model(is_regression).fit(split.X_train, split.y_train).predict(split.X_test)


def main(sections):
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    run_warm_up()
    if "million" in sections:
        measure_million_row_fit()
    if "set-aside" in sections:
        print_comparison(accuracy_tables.HELD_OUT_DATASETS)
    if "development" in sections:
        print_comparison(accuracy_tables.DEVELOPMENT_DATASETS)


if __name__ == "__main__":
    main(sys.argv[1:] or ["million", "set-aside"])
