import numpy as np
import pandas as pd
import pytest

from tests.assertions import assert_notice, raises_input_error
from voisin import KNNClassifier, Notice, load, read_table, run_study
from voisin.lvq.settings import ALGORITHMS
from voisin.model_selection.splitters import split_holdout

SMALL_STUDY_OPTIONS = {"patterns": 3, "epochs": 25, "subsets": 2, "size": 2}


def generate_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice([10, 20, 30], row_count, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=row_count) + y / 10,
            "noise": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
            "kind": np.where(rng.random(row_count) < 0.6, y.astype(str), "other").astype(object),
            "b": rng.normal(size=row_count) - y / 20,
        }
    )
    return frame, y


def get_selection_results(result):
    """Return the log, columns, subsets and prototypes of `result`, without the test set metrics."""
    subsets = [
        {key: value for key, value in subset.items() if key != "matrices"}
        for subset in result.figures["subsets"]
    ]
    return (
        result.log,
        result.columns,
        subsets,
        [network.model_.prototypes.tolist() for network in result.networks],
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_restored_network_reproduces_logged_errors(algorithm):
    X, y = generate_data(150)
    test_data = generate_data(60, 1)
    result = run_study(X, y, test=test_data, algorithm=algorithm, **SMALL_STUDY_OPTIONS)
    for subset, network in zip(result.figures["subsets"], result.networks, strict=True):
        fold_record = subset["patterns"][subset["pattern"] - 1]["folds"][subset["fold"] - 1]
        error_mask = network.predict(X) != y
        validation_mask = result._study.folds == subset["fold"] - 1
        for split_name, split_mask in (("tts", validation_mask), ("ts", ~validation_mask)):
            expected = fold_record[f"e_{split_name}"]
            assert 100 * error_mask[split_mask].sum() / split_mask.sum() == expected
            assert subset["matrices"][split_name]["error"] == expected
        assert subset["matrices"]["whole"]["rows"] == 210
    assert result.test_error == pytest.approx(100 * (1 - result.best.score(*test_data)))


def test_baselines_use_study_test_set():
    X_train, y_train = generate_data(150)
    X_test, y_test = generate_data(60, 1)
    result = run_study(X_train, y_train, test=(X_test, y_test), **SMALL_STUDY_OPTIONS)
    columns = list(result.columns)
    expected = {
        "knn": KNNClassifier().fit(X_train, y_train).score(X_test, y_test),
        "knn_same_columns": KNNClassifier().fit(X_train[columns], y_train).score(X_test[columns], y_test),
        "majority": np.mean(y_test == 10),
    }
    actual = {name: 1 - baseline["error"] / 100 for name, baseline in result.figures["baselines"].items()}
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("select", ["protocol", "error"])
def test_selection_is_independent_of_test_table(select):
    X_test, _ = generate_data(90, 2)
    X_shifted = X_test.assign(a=X_test.a * 1000, kind="new")
    y_shifted = np.arange(90) % 4 * 10
    options = {"select": select, **SMALL_STUDY_OPTIONS}
    original_result = run_study(*generate_data(150), test=generate_data(60, 1), **options)
    shifted_result = run_study(*generate_data(150), test=(X_shifted, y_shifted), **options)
    assert get_selection_results(original_result) == get_selection_results(shifted_result)
    assert original_result.test_error < shifted_result.test_error
    assert shifted_result.figures["labels"] == ("10", "20", "30", "0")


def test_selection_is_independent_of_holdout_values():
    table = read_table("examples/penguins.tab")
    original_result = run_study(table, **SMALL_STUDY_OPTIONS)
    numbers = table.numbers.copy()
    numbers[split_holdout(table, 0).test] *= -50
    modified_result = run_study(type(table)(**{**vars(table), "numbers": numbers}), **SMALL_STUDY_OPTIONS)
    assert get_selection_results(original_result) == get_selection_results(modified_result)
    assert original_result.test_error < modified_result.test_error


def test_holdout_error_is_at_chance_level_for_uninformative_features():
    test_errors = []
    validation_errors = []
    for seed in range(8):
        X = np.random.default_rng(seed).normal(size=(100, 8))
        result = run_study(X, np.arange(100) % 2, seed=seed, **SMALL_STUDY_OPTIONS)
        test_errors.append(result.test_error)
        best_subset = result.figures["subsets"][result.figures["best"]["subset"] - 1]
        validation_errors.append(best_subset["matrices"]["tts"]["error"])
    assert 42 < np.mean(test_errors) < 58
    assert np.mean(validation_errors) < 40


def test_study_depends_on_seed_but_not_on_jobs():
    serial_result = run_study(*generate_data(150), jobs=1, **SMALL_STUDY_OPTIONS)
    parallel_result = run_study(*generate_data(150), jobs=3, **SMALL_STUDY_OPTIONS)
    reseeded_result = run_study(*generate_data(150), seed=1, **SMALL_STUDY_OPTIONS)
    assert serial_result.figures == parallel_result.figures
    assert serial_result.log != reseeded_result.log


def test_selection_by_error_refits_on_all_rows():
    result = run_study(*generate_data(150), test=generate_data(60, 1), select="error", **SMALL_STUDY_OPTIONS)
    candidates = [
        (pattern["mean_e_tts"], subset["columns"], pattern["neurons"])
        for subset in result.figures["subsets"]
        for pattern in subset["patterns"]
    ]
    _, expected_columns, expected_prototype_counts = min(candidates)
    assert result.columns == expected_columns
    assert np.bincount(result.best.model_.classes).tolist() == expected_prototype_counts
    assert result.best.model_.summarize()["rows"] == 150
    assert "selected" in result.log


def test_splits_keep_groups_disjoint():
    X, y = generate_data(200)
    groups = np.arange(200) // 5
    X["id"] = groups
    study = run_study(X, y, groups=groups, features=[["a", "b"]], patterns=2, epochs=12)._study
    assert not set(study.training_table.groups) & set(study.test_table.groups)
    assert all(
        len(set(study.folds[study.training_table.groups == group])) == 1
        for group in study.training_table.groups
    )


def test_class_smaller_than_fold_count_is_in_every_training_set():
    X, y = generate_data(100)
    y[:2] = 99
    with pytest.warns(Notice) as caught:
        result = run_study(X, y, test=generate_data(20, 1), **SMALL_STUDY_OPTIONS)
    assert_notice([warning.message for warning in caught], "classes_not_validated", labels=["99"])
    matrices = result.figures["subsets"][0]["matrices"]
    assert sum(matrices["ts"]["matrix"][3]) == 2
    assert matrices["tts"]["class_errors"][3] is None


def test_best_network_fitted_on_array_accepts_arrays():
    X, y = generate_data(150)
    X_array = X[["noise", "a", "b"]].to_numpy()
    result = run_study(X_array, y > 10, **SMALL_STUDY_OPTIONS)
    assert result.best.predict(X_array).dtype == bool
    assert result.best.score(X_array, y > 10) > 0.65


@pytest.mark.parametrize(
    ("features", "expected_numbers"),
    [
        ("all", [(1, 2, 3, 4)]),
        (["B, a", "a,b"], [(1, 4)]),
        (["x, y,a"], [(1, 2)]),
        ([["x, y"], ["a"]], [(1,), (2,)]),
    ],
)
def test_features_parameter_selects_named_subsets(features, expected_numbers):
    X, y = generate_data(80)
    result = run_study(X.rename(columns={"noise": "x, y"}), y, features=features, patterns=1, epochs=2)
    assert sorted(subset["numbers"] for subset in result.figures["subsets"]) == expected_numbers


@pytest.mark.parametrize(
    ("settings", "code", "fields"),
    [
        ({"features": ["a,nois"]}, "unknown_column", {"suggestion": "noise"}),
        ({"features": "all", "size": 2}, "conflicting_subset_parameters", {}),
        ({"folds": 1}, "invalid_integer", {"parameter": "folds", "min_value": 2, "max_value": 100}),
        ({"folds": 90}, "too_many_folds", {"fold_count": 90}),
        ({"select": "best"}, "invalid_choice", {"parameter": "select"}),
        ({"test": 3}, "invalid_test_argument", {}),
    ],
)
def test_run_study_rejects_invalid_settings(settings, code, fields):
    with raises_input_error(code, **fields):
        run_study(*generate_data(80), **settings)


def test_saved_network_preserves_labels_and_array_layout(tmp_path):
    X = np.random.default_rng(0).normal(size=(80, 3))
    result = run_study(X, X[:, 1] > 0, features=[[1, 2]], patterns=1, epochs=12, output=tmp_path / "study")
    assert result.columns == ("2", "3")
    assert load(tmp_path / "study" / "best.voisin").predict(X).tolist() == result.best.predict(X).tolist()
