"""Duplicate rows stay on one side of every split, unless their number is consistent with chance."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voisin import KNNClassifier, KNNRegressor, run_study


def make_noise_frame(row_count=120, column_count=4, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, column_count)).round(3)).add_prefix("x")
    return frame.assign(y=rng.permutation(np.resize(["p", "q"], row_count)))


def make_parity_frame(row_count=400, column_count=3, value_count=4):
    """Return random small integers, labeled by the parity of their sum."""
    X = np.random.default_rng(0).integers(value_count, size=(row_count, column_count))
    return pd.DataFrame(X).add_prefix("x").assign(y=np.array(["even", "odd"])[X.sum(axis=1) % 2])


def make_full_factorial_frame():
    frame = pd.DataFrame(itertools.product("abcd", repeat=4)).add_prefix("x")
    return frame.assign(y=np.random.default_rng(0).choice(["p", "q"], len(frame)))


def repeat_unevenly(frame, seed=0):
    """Repeat each row 1 to 5 times and shuffle. Duplicates keep the index of their original row."""
    repeat_counts = np.random.default_rng(seed).integers(1, 6, len(frame))
    return frame.loc[frame.index.repeat(repeat_counts)].sample(frac=1, random_state=seed)


def insert_missing_values(frame, missing_fraction=0.05):
    X = frame.drop(columns="y")
    missing_mask = np.random.default_rng(1).random(X.shape) < missing_fraction
    return X.mask(missing_mask).assign(y=frame.y.to_numpy())


def oversample_class(frame):
    extra_rows = frame[frame.y == "q"].sample(2 * len(frame), replace=True, random_state=0)
    return pd.concat([frame, extra_rows])


FRAMES_WITH_DUPLICATES = {
    "tripled": pd.concat([make_noise_frame()] * 3),
    "uneven": repeat_unevenly(make_noise_frame()),
    "missing values": insert_missing_values(repeat_unevenly(make_noise_frame(column_count=10))),
    "wide, missing values": insert_missing_values(repeat_unevenly(make_noise_frame(column_count=200)), 0.1),
    "oversampled": oversample_class(make_noise_frame()),
    "one duplicate": pd.concat([make_noise_frame(), make_noise_frame()[:1]]),
    "one column": repeat_unevenly(
        make_noise_frame(column_count=1).assign(x0=np.random.default_rng(0).random(120))
    ),
    "full factorial, tripled": pd.concat([make_full_factorial_frame()] * 3),
    "full factorial, uneven": repeat_unevenly(make_full_factorial_frame()),
    "full factorial, oversampled": oversample_class(make_full_factorial_frame()),
}


@pytest.mark.parametrize("case_name", FRAMES_WITH_DUPLICATES)
def test_duplicates_are_counted_and_assigned_to_same_fold(run_json, tmp_path, case_name):
    frame = FRAMES_WITH_DUPLICATES[case_name]
    results = run_json(frame, "--k", 1, "--output", tmp_path / "out.csv")
    assert results["copies"] == len(frame) - frame.index.nunique()
    assert pd.read_csv(tmp_path / "out.csv").fold.groupby(frame.index).nunique().max() == 1
    assert results["balanced_accuracy"] < 0.65
    assert any("Duplicates stay on one side" in notice for notice in results["notices"])


@pytest.mark.parametrize("shape", [(400, 3, 4), (2000, 3, 10), (300, 6, 4), (200, 2, 2), (100, 1, 12)])
def test_chance_duplicates_are_split_like_other_rows(run_json, shape):
    frame = make_parity_frame(*shape)
    results = run_json(frame)
    ungrouped_results = run_json(frame, "--copies", "apart")
    assert results["copies"] == 0
    assert results["cautions"] == ungrouped_results["cautions"]
    assert results["repeats"] == frame.duplicated().sum() > 0
    assert results["folds"] == ungrouped_results["folds"]


def test_ignoring_column_of_full_factorial_table_creates_no_duplicates(run_json):
    assert run_json(make_full_factorial_frame(), "--ignore", "x0")["copies"] == 0


@pytest.mark.parametrize("frame", [make_noise_frame(), make_parity_frame(), make_full_factorial_frame()])
def test_tripling_table_preserves_accuracy(run_json, frame):
    original_results = run_json(frame, "--k", 1)
    tripled_results = run_json(pd.concat([frame] * 3), "--k", 1)
    assert tripled_results["copies"] == 2 * len(frame)
    assert tripled_results["accuracy"] == pytest.approx(original_results["accuracy"], abs=0.03)


def test_copies_apart_splits_duplicates_with_warning(run_json):
    results = run_json(FRAMES_WITH_DUPLICATES["tripled"], "--k", 1, "--copies", "apart")
    assert results["accuracy"] > 0.9
    assert results["copies"] == 0
    assert "240 of 360 rows" in results["cautions"][0]


def test_copies_together_groups_chance_duplicates(run_json):
    frame = make_parity_frame()
    results = run_json(frame, "--copies", "together")
    assert results["copies"] == frame.duplicated().sum()
    assert results["accuracy"] < 0.6


@pytest.mark.parametrize("options", [["--folds", "loo", "--k", 1], ["--tune"], ["--k", "auto"]])
def test_duplicates_do_not_inflate_leave_one_out_or_tuned_accuracy(run_json, options):
    assert run_json(FRAMES_WITH_DUPLICATES["uneven"], *options)["accuracy"] < 0.65


def test_time_split_drops_earlier_duplicates_of_test_rows(run_json):
    frame = repeat_unevenly(make_noise_frame(400))
    frame["day"] = np.arange(len(frame)) * 1.5
    assert run_json(frame, "--time", "day", "--k", 1)["accuracy"] < 0.65


def test_duplicates_merge_their_groups_unless_too_few_groups_remain(run_json):
    frame = pd.concat([make_noise_frame()] * 2).assign(site=[f"s{index // 2}" for index in range(240)])
    assert run_json(frame, "--group", "site", "--k", 1)["accuracy"] < 0.65

    results = run_json(frame.assign(site=np.repeat([*"abcd"], 60)), "--group", "site", "--folds", 4)
    assert "in another group" in results["cautions"][0]


def test_duplicates_do_not_inflate_r2(run_json):
    frame = repeat_unevenly(make_noise_frame().assign(y=np.random.default_rng(5).normal(size=120)))
    assert run_json(frame, "--numeric", "y", "--k", 1)["r2"] < 0.1


def test_duplicates_do_not_inflate_ranking_or_study_scores(run_json):
    frame = FRAMES_WITH_DUPLICATES["tripled"]
    ranking = run_json(frame, command=["rank"])
    assert ranking["copies"] == 240
    assert ranking["subsets"][0]["score"] < 0.7

    study = run_study(frame.drop(columns="y"), frame.y, subsets=1, patterns=2, epochs=12).figures
    assert study["copies"] == 240
    assert study["baselines"]["knn"]["error"] > 25
    assert study["test"]["rows"] % 3 == 0
    assert all(row_count % 3 == 0 for row_count in study["tts_rows"])


@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_duplicates_do_not_bias_auto_k_toward_1(estimator_class):
    frame = pd.concat([make_noise_frame(300)] * 3)
    X = frame.drop(columns="y")
    noise = np.tile(np.random.default_rng(3).normal(size=300), 3)
    y = (frame.x0 + noise > 0).astype(int)
    assert estimator_class("auto").fit(X, y).n_neighbors_ > 5
    assert estimator_class("auto", copies="apart").fit(X, y).n_neighbors_ == 1


def test_duplicate_count_is_invariant_to_row_and_column_order(run_json):
    frame = pd.concat([make_noise_frame(), make_parity_frame(120).add_prefix("g")], axis=1)
    frame = insert_missing_values(repeat_unevenly(frame), 0.2)
    permuted_frame = frame.sample(frac=1, random_state=1).iloc[:, ::-1]
    assert run_json(frame)["copies"] == run_json(permuted_frame)["copies"] > 0


TRANSFORMS = {
    "duplicate all": lambda frame, rng: pd.concat([frame] * 2),
    "duplicate half": lambda frame, rng: pd.concat([frame, frame.sample(frac=0.5, random_state=rng)]),
    "oversample": lambda frame, rng: pd.concat(
        [frame, frame[frame.y == "q"].sample(len(frame), replace=True, random_state=rng)]
    ),
    "sort": lambda frame, rng: frame.sort_values("y", kind="stable"),
    "shuffle": lambda frame, rng: frame.sample(frac=1, random_state=rng),
    "add row counter": lambda frame, rng: frame.assign(tally=np.arange(len(frame)) + rng.integers(2)),
}


@settings(max_examples=60)
@given(
    transform_names=st.lists(st.sampled_from(list(TRANSFORMS)), unique=True),
    column_count=st.integers(2, 8),
    seed=st.integers(0, 99),
    k=st.sampled_from([1, 5]),
)
def test_random_labels_score_at_chance_after_any_transform(run_json, transform_names, column_count, seed, k):
    frame = make_noise_frame(200, column_count, seed)
    rng = np.random.default_rng(seed)
    for transform_name in transform_names:
        frame = TRANSFORMS[transform_name](frame, rng)
    # The tolerance is four standard errors for 200 rows, some of which count several times.
    assert run_json(frame, "--k", k)["balanced_accuracy"] < 0.66


def test_duplicates_and_row_counters_do_not_inflate_public_dataset_scores(run_command, outside_data):
    def evaluate_accuracy(file_name, *options):
        path = outside_data / "everyday" / file_name
        result = run_command("evaluate", "knn", "--training", path, "--json", *options)
        return json.loads(result.stdout)["accuracy"]

    assert evaluate_accuracy("heart1025.csv", "--tune") <= 0.86
    glass_arguments = ("uci-glass.data", "--no-header")
    assert evaluate_accuracy(*glass_arguments) == evaluate_accuracy(*glass_arguments, "--ignore", 1)


@pytest.mark.parametrize(
    "relative_path",
    ["orange/o3_titanic.tab", "large/nursery.arff.gz", "large/letter.csv.gz", "large/adult-train.csv.gz"],
)
def test_chance_duplicates_in_public_dataset_are_not_grouped(run_command, outside_data, relative_path):
    options = ["--no-header"] if "adult" in relative_path else []
    result = run_command("evaluate", "knn", "--training", outside_data / relative_path, "--json", *options)
    results = json.loads(result.stdout)
    assert results["copies"] == 0
    assert results["cautions"] == []
