"""The summaries of an evaluation are consistent with its folds and its options."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from voisin import KNNClassifier, evaluate
from voisin.report import evaluation as evaluation_report


@pytest.fixture(scope="module")
def wide_noise_data():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 1500))).add_prefix("g")
    return X, np.arange(60) % 2


def test_selected_columns_are_counted_over_folds(wide_noise_data):
    result = evaluate(KNNClassifier(keep=20), *wide_noise_data)
    assert not any(notice.startswith("Every fold") for notice in result.notices)
    assert result.kept == Counter(name for model in result.models for name in model["tuning"]["kept"])
    assert f"selected {len(result.kept)} distinct columns" in result.notices[-1]


@pytest.mark.parametrize("parameters", [{"keep": 20}, {"keep": 20, "adjust": True}])
def test_k_curve_passes_through_held_out_score(wide_noise_data, parameters, tmp_path, monkeypatch):
    curves = []
    monkeypatch.setattr(evaluation_report, "render_k_curve_svg", lambda scores, *_: curves.append(scores))
    result = evaluate(KNNClassifier(7, **parameters), *wide_noise_data, report=tmp_path / "r.html")
    assert curves[0][7 - 1] == pytest.approx(100 * result.accuracy)
    assert max(curves[0]) < 75


def test_suggestions_omit_options_that_are_already_set(run_command, tmp_path):
    values = np.random.default_rng(0).normal(size=600)
    values[3] = 5000
    frame = pd.DataFrame({"x": values, "y": np.where(np.arange(600) % 50, "a", "rare")})
    frame.to_csv(tmp_path / "t.csv", index=False)
    options = ["--class-weight", "balanced", "--scaling", "robust", "--k", 1]
    report = run_command("evaluate", "knn", "--training", tmp_path / "t.csv", *options).stdout
    assert "The recall of 'rare'" in report
    assert "Found outliers" in report
    assert "--class-weight" not in report
    assert "--scaling" not in report
