"""Time cross-validation against scikit-learn, and time saving and loading a model file.

Usage: python -m benchmarks.evaluation
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import tables
from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    get_data_directory,
    measure_best_time,
    print_header,
    print_row,
)
from benchmarks.peer_encoding import PeerEncoder
from voisin import KNNClassifier, load
from voisin.base.cpu_limits import count_usable_cores
from voisin.base.threads import Threads
from voisin.io.reading.training import read_training_table
from voisin.knn.leave_one_out import predict_leave_one_out
from voisin.knn.settings import KNNSettings
from voisin.tables.options import ReadOptions
from voisin.workflows.evaluation.held_out import HoldOutEvaluator
from voisin.workflows.evaluation.result import Evaluation


def measure_cross_validation(name):
    """Time 5-fold and leave-one-out validation. The peer gets scaled features and computes no metrics."""
    table = read_training_table(get_data_directory() / f"large/{name}.csv.gz", ReadOptions())
    X = tables.read_large_dataset(name).iloc[:, :-1]
    task = tables.ClassificationTask(X, table.target, X[:0])
    X_encoded, _ = PeerEncoder(task, "manhattan").encode()
    core_count = count_usable_cores()
    evaluator = HoldOutEvaluator(KNNSettings(), Threads(core_count), core_count)

    def evaluate_five_folds():
        held_out = evaluator.run_cross_validation(table, fold_count=5, seed=0)
        return held_out.folds, Evaluation(held_out).json_values

    def evaluate_leave_one_out():
        return Evaluation(evaluator.run_leave_one_out(table)).json_values

    voisin_seconds, (folds, metrics) = measure_best_time(evaluate_five_folds)
    leave_one_out_seconds, _ = measure_best_time(evaluate_leave_one_out)
    peer = KNeighborsClassifier(metric="manhattan", n_jobs=-1)
    peer_seconds, peer_predictions = measure_best_time(
        lambda: cross_val_predict(peer, X_encoded, table.target, cv=PredefinedSplit(folds))
    )
    peer_accuracy = np.mean(peer_predictions == table.target)
    print_row(
        name,
        f"{len(table):,}",
        format_duration(voisin_seconds),
        format_duration(peer_seconds),
        format_ratio(peer_seconds / voisin_seconds),
        f"{metrics['accuracy']:.2%}, {peer_accuracy:.2%}",
        format_duration(leave_one_out_seconds),
    )


def measure_model_file(row_count, column_count, model_path):
    model = KNNClassifier().fit(*tables.generate_gaussian_mixture(row_count, column_count))
    save_seconds, _ = measure_best_time(lambda: model.save(model_path), max_repeats=3)
    load_seconds, _ = measure_best_time(lambda: load(model_path), max_repeats=3)
    print_row(
        f"{row_count:,} × {column_count}",
        f"{model_path.stat().st_size / 1e6:.3g} MB",
        format_duration(save_seconds),
        format_duration(load_seconds),
    )


def main():
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    # Compile the kernels before timing.
    warm_up_model = KNNClassifier().fit(*tables.generate_gaussian_mixture(1000, 4)).model_
    predict_leave_one_out(warm_up_model, probabilities=True)
    print_header("Table", "Rows", "5 folds", "`cross_val_predict`", "Ratio", "Accuracies", "`--folds loo`")
    for name in ("satimage", "letter", "shuttle"):
        measure_cross_validation(name)
    print()
    print_header("k-NN training rows", "File", "Save", "Load")
    with tempfile.TemporaryDirectory() as directory:
        for row_count, column_count in ((1000, 16), (1_000_000, 16)):
            measure_model_file(row_count, column_count, Path(directory, "model.voisin"))


if __name__ == "__main__":
    main()
