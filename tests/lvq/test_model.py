import numpy as np
import pandas as pd
import pytest

from voisin import LVQClassifier, load
from voisin.lvq.explanation import find_prototype_pairs


def fit_classifier(algorithm, X, y, **parameters):
    return LVQClassifier(algorithm, epochs=30, **parameters).fit(X, y)


def test_predict_proba_is_invariant_to_batch_and_thread_count(algorithm, mixed_dataset):
    X, y = mixed_dataset
    model = fit_classifier(algorithm, X, y, n_jobs=1)
    probabilities = model.predict_proba(X)
    assert np.array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(X))
    for row_index in range(0, 240, 37):
        assert np.array_equal(model.predict_proba(X.iloc[[row_index]])[0], probabilities[row_index])
    parallel_probabilities = model.set_params(n_jobs=3).predict_proba(pd.concat([X] * 300))
    assert np.array_equal(parallel_probabilities, np.tile(probabilities, (300, 1)))


def test_save_and_load_preserve_predictions_prototypes_and_history(algorithm, mixed_dataset, tmp_path):
    X, y = mixed_dataset
    model = fit_classifier(algorithm, X, y)
    model.save(tmp_path / "model.voisin")
    loaded_model = load(tmp_path / "model.voisin")
    assert np.array_equal(loaded_model.predict_proba(X), model.predict_proba(X))
    assert loaded_model.prototype_table().equals(model.prototype_table())
    assert np.array_equal(loaded_model.history_, model.history_)


def test_prototype_distances_match_hand_computed_values():
    X = pd.DataFrame({"x": [0.0, 4.0], "color": ["red", "blue"], "constant": 0.1})
    estimator = LVQClassifier("lvq1", initial_prototypes=(X, ["a", "b"]))
    estimator.fit(pd.concat([X, X]), ["a", "b"] * 2)
    X_test = pd.DataFrame({"x": [1, np.nan, 4, 4], "color": ["red", "blue", "new", None], "constant": 1e9})
    pairs = find_prototype_pairs(estimator.model_, estimator._encode_rows(X_test))
    assert pairs.prototypes[:, 0].tolist() == [0, 1, 1, 1]
    assert pairs.prototypes[:, 1].tolist() == [1, 0, 0, 0]
    assert pairs.distances[:, 0] ** 2 == pytest.approx([0.25, 1, 1, 1])
    assert pairs.distances[:, 1] ** 2 == pytest.approx([2.25 + 1, 1 + 1, 4 + 1, 4 + 1])
    assert pairs.contributions[:, 1][2] == pytest.approx([0.8, 0.2, 0])


def test_feature_contributions_match_learned_metric(algorithm, mixed_dataset):
    X, y = mixed_dataset
    estimator = fit_classifier(algorithm, X, y)
    model = estimator.model_
    queries = estimator._encode_rows(X)
    pairs = find_prototype_pairs(model, queries)
    rival_indices = pairs.prototypes[:, 1]
    differences = model.embedding.to_dense(model.embedding.embed(queries)) - model.prototypes[rival_indices]
    terms = [
        model.geometry.compute_distance_terms(model.metric, rival_index, difference[None])[0]
        for rival_index, difference in zip(rival_indices, differences, strict=True)
    ]
    squared_distances = pairs.distances[:, 1] ** 2
    assert np.sum(terms, axis=1) == pytest.approx(squared_distances)
    assert pairs.contributions[:, 1][:, 1] == pytest.approx(np.array(terms)[:, 0] / squared_distances)
    assert (pairs.distances[:, 0] <= pairs.distances[:, 1]).all()
    assert np.array_equal(model.classes[pairs.prototypes[:, 0]], model.predict(queries).values)


def test_predict_breaks_ties_by_prototype_order():
    model = LVQClassifier("lvq1", initial_prototypes=([[1], [-1]], ["b", "a"])).fit([[-1], [1]], ["a", "b"])
    assert model.predict([[0]]).tolist() == ["b"]
    assert model.predict_proba([[0]]).argmax() == 1


@pytest.mark.parametrize("algorithm", ["grlvq", "gmlvq", "lgmlvq"])
def test_relevances_identify_informative_features(algorithm, mixed_dataset):
    model = LVQClassifier(algorithm, prototypes_per_class=1).fit(*mixed_dataset)
    relevances = dict(zip(mixed_dataset[0].columns, model.relevances_, strict=True))
    assert relevances["size"] > 2.5 * max(relevances["shape"], relevances["noise"])
    assert relevances["color"] + relevances["size"] > 0.7


def test_predict_proba_is_calibrated_on_held_out_rows():
    rng = np.random.default_rng(0)
    y = np.arange(8000) % 2
    X = rng.normal(size=(8000, 5)) + 0.7 * y[:, None]
    model = LVQClassifier().fit(X[:4000], y[:4000])
    mean_confidence = model.predict_proba(X[4000:]).max(axis=1).mean()
    assert mean_confidence == pytest.approx(model.score(X[4000:], y[4000:]), abs=0.03)


def test_transform_maps_learned_metric_to_euclidean_distance(mixed_dataset):
    X, y = mixed_dataset
    estimator = fit_classifier("gmlvq", X, y, rank=3)
    model = estimator.model_
    X_projected = estimator.transform(X)
    X_embedded = model.embedding.to_dense(model.embedding.embed(estimator._encode_rows(X)))
    expected = np.linalg.norm((X_embedded - X_embedded[0]) @ model.metric[0], axis=1)
    assert X_projected.shape == (240, 3)
    assert np.linalg.norm(X_projected - X_projected[0], axis=1) == pytest.approx(expected)
    assert np.array_equal(estimator.transform(X.iloc[[5]])[0], X_projected[5])
    assert not hasattr(LVQClassifier("glvq"), "transform")


def test_prototype_table_decodes_datetime_column():
    X = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", "2020-01-01", "2024-06-01"])})
    table = LVQClassifier("lvq1", prototypes_per_class=1).fit(X, [0, 0, 1]).prototype_table()
    assert pd.to_datetime(table["day"].to_pylist()).round("h").tolist() == X["day"][1:].tolist()
