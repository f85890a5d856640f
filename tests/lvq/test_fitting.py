import numpy as np
import pandas as pd
import pytest

from tests.assertions import assert_notice, raises_input_error
from voisin import LVQClassifier, Notice
from voisin.lvq.settings import ALGORITHMS


def generate_blobs(class_sizes, separation, column_count=4, seed=0):
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    X = rng.normal(size=(len(y), column_count)) + separation * np.eye(len(class_sizes), column_count)[y]
    return X, y


def generate_degenerate_datasets():
    rng = np.random.default_rng(0)
    X, y = generate_blobs([40, 40], 6)
    grid_centers = np.stack(np.divmod(np.arange(346), 19), axis=1)
    X_outlier = X.copy()
    X_outlier[0, 3] = 1e200
    X_redundant = np.column_stack([X, X, np.full(80, 0.1), np.full(80, np.nan)])
    return {
        "constant and duplicate columns": (X_redundant, y),
        "singleton class": generate_blobs([40, 40, 1], 8),
        "more columns than rows": (rng.normal(size=(6, 300)), np.arange(6) % 2),
        "hundreds of classes": (
            np.repeat(grid_centers, 2, axis=0) + rng.normal(size=(692, 2)) / 20,
            np.arange(692) // 2,
        ),
        "single class": (X, np.zeros(80, int)),
        "duplicate rows": (np.eye(3)[np.arange(90) % 3], np.arange(90) % 3),
        "extreme outlier": (X_outlier, y),
        "tiny magnitudes": (X * 1e-200, y),
    }


@pytest.mark.parametrize("dataset_name", generate_degenerate_datasets())
def test_fit_learns_degenerate_dataset(algorithm, dataset_name):
    X, y = generate_degenerate_datasets()[dataset_name]
    model = LVQClassifier(algorithm, epochs=15).fit(X, y)
    assert np.isfinite(model.model_.prototypes).all()
    assert np.isfinite(model.model_.metric).all()
    assert model.score(X, y) >= 0.95
    assert set(model.prototype_labels_) == set(y)
    assert model.relevances_.sum() == pytest.approx(1)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_predict_returns_majority_class_when_all_rows_are_identical(algorithm):
    model = LVQClassifier(algorithm).fit(np.ones((90, 2)), [0] * 20 + [1] * 70)
    assert np.isfinite(model.prototypes_).all()
    assert model.predict([[1, 1], [5, 0]]).tolist() == [1, 1]


def test_predict_returns_majority_label_of_conflicting_duplicates(algorithm):
    X = pd.DataFrame({"level": np.repeat(list("abcd"), 100)})
    y = (np.arange(400) % 100 < np.repeat([20, 80, 25, 75], 100)).astype(int)
    model = LVQClassifier(algorithm, prototypes_per_class=4).fit(X, y)
    assert model.predict(X[::100]).tolist() == [0, 1, 0, 1]


def test_fit_retains_minority_class_recall(algorithm):
    model = LVQClassifier(algorithm).fit(*generate_blobs([2850, 150], 2.5))
    X_test, y_test = generate_blobs([2850, 150], 2.5, seed=1)
    assert model.score(X_test, y_test) > 0.97
    assert model.score(X_test[y_test == 1], y_test[y_test == 1]) > 0.6


def test_balanced_class_weight_equalizes_recall(algorithm):
    model = LVQClassifier(algorithm, class_weight="balanced").fit(*generate_blobs([2850, 150], 1.5))
    X_test, y_test = generate_blobs([1000, 1000], 1.5, seed=1)
    for label in (0, 1):
        assert model.score(X_test[y_test == label], y_test[y_test == label]) > 0.68


def test_fit_restores_best_epoch_after_divergence():
    X, y = generate_blobs([150, 150, 150], 1.5)
    class_means = [X[y == label].mean(axis=0) for label in range(3)]
    model = LVQClassifier("lvq21", initial_prototypes=(class_means, range(3)), learning_rate=0.9, window=0.9)
    with pytest.warns(Notice) as caught_warnings:
        model.fit(X, y)
    assert_notice([warning.message for warning in caught_warnings], "best_epoch_restored")
    assert 1 - model.score(X, y) < 0.35
    assert model.history_[-1] > 0.35


def test_lvq21_prototypes_stay_bounded_with_extreme_settings():
    X, y = generate_blobs([300, 100, 30], 0.2)
    initial_prototypes = (X[[0, 300, 400]], y[[0, 300, 400]])
    model = LVQClassifier(
        "lvq21", epochs=500, learning_rate=0.9, window=1, initial_prototypes=initial_prototypes
    )
    assert np.abs(model.fit(X, y).prototypes_).max() < 1e12


def test_fit_depends_on_seed_but_not_on_thread_count_or_chunk_size(algorithm, mixed_dataset, monkeypatch):
    baseline_model = LVQClassifier(algorithm, epochs=9, n_jobs=1).fit(*mixed_dataset).model_
    reseeded_model = LVQClassifier(algorithm, epochs=9, random_state=1).fit(*mixed_dataset).model_
    monkeypatch.setattr("voisin.lvq.training.trainer._WORK_PER_CALL", 30_000)
    chunked_model = LVQClassifier(algorithm, epochs=9, n_jobs=3).fit(*mixed_dataset).model_
    assert np.array_equal(chunked_model.prototypes, baseline_model.prototypes)
    assert np.array_equal(chunked_model.metric, baseline_model.metric)
    assert not np.array_equal(reseeded_model.prototypes, baseline_model.prototypes)


def test_history_ends_with_training_error(algorithm):
    X, y = generate_blobs([100, 100], 1)
    model = LVQClassifier(algorithm, epochs=7).fit(X, y)
    assert len(model.history_) == 7
    assert model.history_[-1] == pytest.approx(1 - model.score(X, y))


def test_history_approximates_training_error_for_large_dataset():
    X, y = generate_blobs([19000, 1000], 1.5)
    model = LVQClassifier(epochs=2).fit(X, y)
    assert model.history_[-1] == pytest.approx(1 - model.score(X, y), abs=0.005)


def test_prototype_count_is_capped_at_class_size():
    X, y = generate_blobs([10, 2, 5], 3)
    model = LVQClassifier(prototypes_per_class=4).fit(X, y)
    assert np.bincount(model.prototype_labels_).tolist() == [4, 2, 4]
    model = LVQClassifier(prototypes_per_class={0: 1, 1: 9, 2: 2}).fit(X, y)
    assert np.bincount(model.prototype_labels_).tolist() == [1, 2, 2]


def test_initial_prototypes_keep_input_units_and_order(mixed_dataset):
    X_initial = pd.DataFrame(
        {"size": [1080, 1000, 1040], "noise": 0, "shape": "flat", "color": ["blue", "red", "green"]}
    )
    model = LVQClassifier(
        "lvq1", epochs=1, learning_rate=1e-9, initial_prototypes=(X_initial, ["c", "a", "b"])
    )
    prototype_columns = model.fit(*mixed_dataset).prototype_table().to_pydict()
    assert prototype_columns["class"] == ["c", "a", "b"]
    assert prototype_columns["color"] == ["blue", "red", "green"]
    assert prototype_columns["size"] == pytest.approx([1080, 1000, 1040])


@pytest.mark.parametrize(
    ("parameters", "code", "fields"),
    [
        ({"algorithm": "lvq2"}, "invalid_choice", {"parameter": "algorithm", "choices": ALGORITHMS}),
        (
            {"prototypes_per_class": 0},
            "invalid_integer",
            {"parameter": "prototypes_per_class", "min_value": 1},
        ),
        (
            {"prototypes_per_class": 2.5},
            "invalid_integer",
            {"parameter": "prototypes_per_class", "value": 2.5},
        ),
        ({"prototypes_per_class": {0: 2}}, "missing_prototype_counts", {"missing_labels": ["1"]}),
        ({"epochs": 10**9}, "invalid_integer", {"parameter": "epochs", "max_value": 100_000}),
        ({"learning_rate": float("nan")}, "invalid_learning_rate", {}),
        ({"window": 2}, "invalid_number", {"parameter": "window", "min_value": 0, "max_value": 1}),
        (
            {"initial_prototypes": (np.zeros((1, 4)), [0])},
            "missing_initial_prototypes",
            {"missing_labels": ["1"]},
        ),
        ({"initial_prototypes": (np.zeros((3, 4)), [0, 1, 7])}, "invalid_prototype_class", {}),
        (
            {"initial_prototypes": (np.zeros((2, 3)), [0, 1])},
            "column_count_mismatch",
            {"column_count": 3, "expected_count": 4},
        ),
        ({"prototypes_per_class": 6000}, "network_too_large", {"max_prototypes": 10_000}),
    ],
)
def test_fit_rejects_invalid_parameters(parameters, code, fields):
    with raises_input_error(code, **fields):
        LVQClassifier(**parameters).fit(*generate_blobs([6000, 6000], 1))
