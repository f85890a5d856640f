import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn import clone

from tests.assertions import assert_diagnostic
from voisin import KNNClassifier, LVQClassifier, evaluate, load
from voisin.base.notices import collect_notices


def test_range_scaling_matches_gower_distance(tmp_path):
    X = np.random.default_rng(0).lognormal(size=(50, 3))
    KNNClassifier(50, scale="range").fit(X, np.zeros(50)).save(tmp_path / "m")
    X_scaled = X / np.ptp(X, axis=0)
    expected = np.sort(cdist(X_scaled, X_scaled, "cityblock")) / 3
    actual, _ = load(tmp_path / "m").kneighbors(X)
    assert_allclose(actual, expected, atol=1e-12)


def test_robust_scaling_matches_mean_and_std_of_inliers(tmp_path):
    rng = np.random.default_rng(0)
    X_inliers = np.column_stack([rng.normal(size=4000), rng.random(4000) < 0.03, np.full(4000, 7.0)])
    X_contaminated = np.vstack([X_inliers, [999999, 999999, 7], [np.nan] * 3])
    KNNClassifier(scale="robust").fit(X_contaminated, np.zeros(4002)).save(tmp_path / "m")
    encoder = load(tmp_path / "m").model_.encoder
    assert_allclose(encoder.scales, [*1 / X_inliers.std(axis=0)[:2], 0], rtol=0.1)
    assert_allclose(encoder.fill_values, X_inliers.mean(axis=0), atol=0.01)


@pytest.mark.parametrize(
    "estimator",
    [
        KNNClassifier(25),
        KNNClassifier(tune=True),
        *(LVQClassifier(algorithm) for algorithm in ("glvq", "gmlvq", "lvq1", "rslvq")),
    ],
    ids=repr,
)
def test_robust_scaling_preserves_auc_with_single_outlier(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 4))
    y = X @ [1.5, 0.5, 0.5, 0] + 1.5 * rng.normal(size=4000) > 0
    baseline_auc = evaluate(estimator, X, y).auc
    X[7, 0] = 999999
    robust_estimator = clone(estimator).set_params(scale="robust")
    assert evaluate(robust_estimator, X, y).auc > baseline_auc - 0.01


def test_scaling_option_is_validated_and_applied_to_knn_and_lvq(run_command, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "1,a\n2,a\n8,b\n9,b\n" * 2)
    path_options = ["--training", tmp_path / "t.csv", "--model", tmp_path / "m"]
    for algorithm, scaling in (("knn", "range"), ("glvq", "robust")):
        run_command("fit", algorithm, *path_options, "--scaling", scaling)
        assert load(tmp_path / "m").scale == scaling

    result = run_command("fit", "knn", *path_options, "--scaling", "iqr", exit_code=2)
    assert_diagnostic(result.error, "invalid_choice", value="iqr")
    assert "--scaling must be one of" in result.stderr
    result = run_command("fit", "knn", *path_options, "--scaling", "range", "--no-scale", exit_code=2)
    assert_diagnostic(result.error, "scaling_with_no_scale")


def test_predict_issues_one_notice_for_out_of_range_columns_and_one_for_empty_columns():
    X = pd.DataFrame(
        {"minutes": np.arange(10.0, 60), "year": np.arange(1970.0, 2020), "mass": np.arange(50.0)}
    )
    X["site"] = ["north", "south"] * 25
    model = KNNClassifier().fit(X, np.arange(50) % 2)

    def collect_predict_notices(X_test):
        with collect_notices() as notices:
            model.predict(X_test)
        return notices

    assert collect_predict_notices(X.assign(minutes=X.minutes * 2)) == []
    assert collect_predict_notices(X[:1].assign(mass=np.nan)) == []

    X_shifted = X.assign(minutes=X.minutes * 60, year=X.year.replace(1999, 19999), mass=None, site=None)
    range_notice, empty_notice = collect_predict_notices(X_shifted)
    assert_diagnostic(range_notice, "sample_out_of_range", column_names=["minutes", "year"])
    minutes_detail, year_detail = (
        item.fields["detail"] for item in range_notice.fields["columns"].fields["items"]
    )
    assert_diagnostic(
        minutes_detail, "out_of_range_values", value_count=50, example=600, training_min=10, training_max=59
    )
    assert_diagnostic(year_detail, "out_of_range_values", value_count=1, example=19999)
    assert_diagnostic(empty_notice, "empty_sample_column", column_names=["mass", "site"])
