"""Compare the accuracy of `tune=True` with untuned 5-NN and scikit-learn's default random forest.

Usage: python -m benchmarks.tuning_accuracy [suite | others | noise]
"""

import sys
import warnings
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier

from benchmarks import suite
from benchmarks.harness import print_header, print_row
from voisin import KNNClassifier

NOISE_COLUMN_COUNT = 20


def load_sklearn_dataset(loader):
    X, y = loader(return_X_y=True, as_frame=True)
    return X, y.to_numpy()


# These ten datasets were selected before tuning was designed, and did not influence its settings.
HELD_OUT_LOADERS = {
    "spam": partial(suite.load_r_dataset, "kernlab", "spam", "type"),
    "musk": partial(suite.load_r_dataset, "kernlab", "musk", "Class"),
    "wdbc": partial(load_sklearn_dataset, datasets.load_breast_cancer),
    "digits": partial(load_sklearn_dataset, datasets.load_digits),
    "dna": partial(suite.load_public_file, "large/dna.csv.gz"),
    "satimage": partial(suite.load_public_file, "large/satimage.csv.gz"),
    "bank-full": partial(suite.load_public_file, "large/bank-full.csv.gz"),
    "car": partial(suite.load_public_file, "orange/o2_car.tab"),
    "crx": partial(suite.load_public_file, "orange/o2_crx.tab"),
    "heart_disease": partial(suite.load_public_file, "orange/o3_heart_disease.tab"),
}
SUITE_LOADERS = {name: partial(suite.load_dataset, name) for name in suite.DATASET_NAMES}


def score_untuned_knn(X, y):
    return suite.cross_validate_accuracy(KNNClassifier(), X, y)


def score_auto_k(X, y):
    return suite.cross_validate_accuracy(KNNClassifier("auto"), X, y)


def score_tuned_knn(X, y):
    return suite.cross_validate_accuracy(KNNClassifier(tune=True), X, y)


def score_random_forest(X, y):
    forest = RandomForestClassifier(random_state=0, n_jobs=-1)
    return suite.cross_validate_accuracy(forest, suite.encode_one_hot(X), y)


def score_with_noise(scorer, X, y):
    """Apply `scorer` after appending `NOISE_COLUMN_COUNT` columns of Gaussian noise to `X`."""
    noise = np.random.default_rng(0).normal(size=(NOISE_COLUMN_COUNT, len(X)))
    noise_columns = {f"noise {index}": column for index, column in enumerate(noise)}
    return scorer(X.assign(**noise_columns), y)


def print_accuracy_table(loaders, scorers):
    """Print a row for each dataset in `loaders` and a column for each of `scorers`, then the means."""
    print_header("Table", "Rows", *scorers)
    dataset_accuracies = []
    for name, load_dataset in loaders.items():
        X, y = load_dataset()
        accuracies = [scorer(X, y) for scorer in scorers.values()]
        dataset_accuracies.append(accuracies)
        print_row(name, f"{len(X):,}", *(f"{accuracy:.1%}" for accuracy in accuracies))
    print_row("Mean", "", *(f"{accuracy:.2%}" for accuracy in np.mean(dataset_accuracies, axis=0)))
    print()


def main(sections):
    warnings.simplefilter("ignore")
    scorers = {
        "5-NN": score_untuned_knn,
        "`--k auto`": score_auto_k,
        "`--tune`": score_tuned_knn,
        "Forest": score_random_forest,
    }
    if "suite" in sections:
        print_accuracy_table(SUITE_LOADERS, scorers)
    if "others" in sections:
        print_accuracy_table(HELD_OUT_LOADERS, scorers)
    if "noise" in sections:
        noise_scorers = {
            f"{name}, noise": partial(score_with_noise, scorers[name])
            for name in ("`--tune`", "5-NN", "Forest")
        }
        print_accuracy_table(SUITE_LOADERS, {"`--tune`": score_tuned_knn} | noise_scorers)


if __name__ == "__main__":
    main(sys.argv[1:] or ["suite", "others", "noise"])
