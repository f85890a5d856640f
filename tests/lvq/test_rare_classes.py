import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, roc_auc_score

from voisin import LVQClassifier, load


def generate_imbalanced_dataset(row_count, seed):
    """Return `(X, y)` with about 5% positives, in which the positive class is nowhere the more probable."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 4))).add_prefix("x").assign(late=rng.poisson(0.3, row_count))
    y = rng.logistic(size=row_count) < 0.7 * X.x0 - 0.5 * X.x1 + 0.5 * X.late - 3.5
    return X, y


def test_default_auc_is_close_to_balanced_auc_for_rare_class(algorithm):
    X_train, y_train = generate_imbalanced_dataset(4000, 0)
    X_test, y_test = generate_imbalanced_dataset(8000, 1)
    default_model = LVQClassifier(algorithm, class_weight=None).fit(X_train, y_train)
    balanced_model = LVQClassifier(algorithm, class_weight="balanced").fit(X_train, y_train)
    probabilities = default_model.predict_proba(X_test)[:, 1]
    balanced_auc = roc_auc_score(y_test, balanced_model.predict_proba(X_test)[:, 1])
    base_rate_loss = log_loss(y_test, np.full(len(y_test), y_train.mean()))
    assert roc_auc_score(y_test, probabilities) > balanced_auc - 0.03
    assert log_loss(y_test, probabilities) < base_rate_loss * 1.02
    assert default_model.score(X_test, y_test) > 0.93


def test_distance_factors_apply_to_explain_and_are_saved(tmp_path):
    X_train, y_train = generate_imbalanced_dataset(4000, 0)
    X_test, _ = generate_imbalanced_dataset(500, 1)
    model = LVQClassifier().fit(X_train, y_train)
    assert model.model_.distance_factors[0] == 1
    assert model.model_.distance_factors[1] > 1
    explanation = model.explain(X_test.assign(x0=X_test.x0 + 2))
    winners = explanation[explanation.role == "winner"]
    rivals = explanation[explanation.role == "rival"]
    assert_array_equal(winners["class"], winners.prediction)
    assert (winners.distance.to_numpy() <= rivals.distance.to_numpy()).all()
    assert_allclose(explanation.filter(like="share(").sum(axis=1), explanation.distance)
    model.save(tmp_path / "model.voisin")
    assert_array_equal(load(tmp_path / "model.voisin").predict_proba(X_test), model.predict_proba(X_test))


@pytest.mark.parametrize("class_weight", [None, {True: 1}])
def test_prototypes_stay_within_training_range(algorithm, class_weight):
    X, y = generate_imbalanced_dataset(2000, 0)
    prototypes = LVQClassifier(algorithm, class_weight=class_weight).fit(X, y).prototypes_
    assert (prototypes >= X.min().to_numpy()).all()
    assert (prototypes <= X.max().to_numpy()).all()


def test_predict_returns_majority_label_per_binary_feature_combination(algorithm):
    X = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 100, axis=0)
    y = (np.arange(400) % 100 < np.repeat([20, 25, 75, 80], 100)).astype(int)
    assert LVQClassifier(algorithm).fit(X, y).predict(X[::100]).tolist() == [0, 0, 1, 1]
