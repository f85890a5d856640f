"""With the default `prototypes_per_class`, each prototype represents several training rows."""

import numpy as np
import pandas as pd
import pytest

from voisin import LVQClassifier, load
from voisin.lvq.training.trainer import Trainer


def generate_blobs(class_sizes, separation, seed=0):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    X = np.random.default_rng(seed).normal(size=(len(y), 3)) + separation * y[:, None]
    return X, y


def test_prototype_count_scales_with_class_size():
    values_by_class = [[0], [10, 10.1], [20, 20.1, 20.2], np.repeat([30, 33], 3), np.repeat([40, 43, 46], 10)]
    X = np.concatenate(values_by_class)[:, None]
    y = np.repeat(range(5), [len(values) for values in values_by_class])
    default_model = LVQClassifier().fit(X, y)
    assert np.bincount(default_model.prototype_labels_).tolist() == [1, 1, 1, 2, 3]
    fixed_count_model = LVQClassifier(prototypes_per_class=3).fit(X, y)
    assert np.bincount(fixed_count_model.prototype_labels_).tolist() == [1, 2, 3, 3, 3]


def test_prototype_initialization_ignores_outliers(monkeypatch):
    X, y = generate_blobs([30, 30], 3)
    X[0, 0] = 40
    X[1, 1] = -40
    monkeypatch.setattr(Trainer, "prune", lambda _: False)
    prototypes = LVQClassifier("lvq1", epochs=1, learning_rate=1e-9).fit(X, y).prototypes_
    assert len(prototypes) == 6
    assert np.abs(prototypes).max() < 10


def test_no_prototype_converges_to_training_row(algorithm):
    for seed in range(12):
        X, y = generate_blobs([3, 4, 12, 30], seed % 3, seed)
        X[[0, 7, 19], [0, 1, 2]] += 15
        model = LVQClassifier(algorithm).fit(X, y)
        assert np.linalg.norm(model.prototypes_[:, None] - X, axis=2).min() > 0.03
        assert set(model.prototype_labels_) == set(y)
        training_error = model.model_.summarize()["training_error"]
        assert training_error is None or training_error == pytest.approx(1 - model.score(X, y))


def test_fit_command_saves_automatic_prototype_count(run_command, tmp_path):
    X, y = generate_blobs([3, 30], 5)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.array(["a", "b"])[y])
    frame.to_csv(tmp_path / "training.csv", index=False)
    run_command("fit", "glvq", "--training", tmp_path / "training.csv", "--model", tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.prototypes_per_class is None
    assert model.prototype_labels_.tolist().count("a") == 1
