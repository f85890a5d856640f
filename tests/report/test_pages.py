"""The HTML reports of `evaluate` and `explain`, and the decision region plot."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from rich.cells import cell_len
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from tests.assertions import raises_input_error
from tests.html_checks import (
    UNSAFE_CLASS_NAMES,
    UNSAFE_COLUMN_NAMES,
    ParsedPage,
    assert_names_escaped,
    render_in_chromium,
)
from voisin import KNNClassifier, KNNRegressor, LVQClassifier
from voisin.report.score_plots import compute_calibration_curve, compute_roc_curve


@pytest.fixture
def training_path(unsafe_dataset, tmp_path):
    X, y = unsafe_dataset
    path = tmp_path / "training.parquet"
    X.assign(kind=y).to_parquet(path)
    return path


@pytest.mark.parametrize(
    ("options", "plot_count"), [(("glvq",), 3), (("knn", "--folds", "loo", "--min-confidence", 0.9), 4)]
)
def test_classification_report_escapes_names_and_shows_accuracy(
    run_command, training_path, tmp_path, options, plot_count
):
    report_path = tmp_path / "report.html"
    result = run_command("evaluate", *options, "--training", training_path, "--report", report_path, "--json")
    metrics = json.loads(result.stdout)
    html = report_path.read_text(encoding="utf-8")
    assert_names_escaped(html, UNSAFE_CLASS_NAMES, plot_count=plot_count)
    assert f'class="headline">{metrics["accuracy"]:.1%}' in html


def test_regression_report_shows_rmse(run_command, tmp_path):
    report_path = tmp_path / "report.html"
    input_options = ("--training", "examples/penguins.tab", "--target", "body_mass_g")
    result = run_command("evaluate", "knn", *input_options, "--report", report_path, "--json")
    metrics = json.loads(result.stdout)
    assert f'class="headline">{metrics["rmse"]:.4g}' in report_path.read_text(encoding="utf-8")


def test_roc_curve_matches_scikit_learn():
    rng = np.random.default_rng(0)
    y_true = rng.random(200) < 0.3
    probabilities = rng.integers(6, size=200) / 5
    expected = roc_curve(y_true, probabilities, drop_intermediate=False)[:2]
    np.testing.assert_allclose(compute_roc_curve(y_true, probabilities), expected)


def test_calibration_curve_matches_scikit_learn():
    probabilities = np.random.default_rng(0).random(500) ** 2
    y_true = np.random.default_rng(1).random(500) < probabilities
    expected = calibration_curve(y_true, probabilities, n_bins=10)
    np.testing.assert_allclose(compute_calibration_curve(y_true, probabilities)[1::-1], expected)


def test_tuned_model_reports_render_in_chromium(run_command, training_path, tmp_path):
    model_path = tmp_path / "model.voisin"
    knn_options = ("--adjust", "--weight", f"{UNSAFE_COLUMN_NAMES[0]}=2")
    threshold_options = ("--positive", UNSAFE_CLASS_NAMES[0], "--threshold", 0.2)
    run_command(
        "fit", "knn", *knn_options, *threshold_options, "--training", training_path, "--model", model_path
    )

    report_path = tmp_path / "evaluation.html"
    run_command("evaluate", "--model", model_path, "--test", training_path, "--report", report_path)
    expected_strings = [*UNSAFE_CLASS_NAMES, *UNSAFE_COLUMN_NAMES, "$x$", "Reliability", "score for each k"]
    assert_names_escaped(render_in_chromium(report_path, tmp_path), expected_strings, plot_count=5)

    report_path = tmp_path / "explanation.html"
    run_command(
        "explain", "--model", model_path, "--sample", training_path, "--row", 1, "--report", report_path
    )
    expected_strings = [UNSAFE_CLASS_NAMES[0], *UNSAFE_COLUMN_NAMES, "prediction set:", "base rate"]
    assert_names_escaped(render_in_chromium(report_path, tmp_path), expected_strings, plot_count=0)


@pytest.mark.parametrize(
    "options", [("knn",), ("tuned",), ("gmlvq",), ("knn", "--numeric", "y"), ("tuned", "--numeric", "y")]
)
def test_explain_output_fits_terminal_for_wide_table(run_command, tmp_path, options):
    X = np.random.default_rng(0).normal(size=(300, 70))
    frame = pd.DataFrame(X).add_prefix("a very long name, 猫猫猫猫, for the column ")
    frame = frame.rename(columns={frame.columns[41]: "informative"}).assign(y=(X[:, 41] > 0) * 1234567)
    table_path = tmp_path / "wide.csv"
    model_path = tmp_path / "model.voisin"
    report_path = tmp_path / "explanation.html"
    frame.to_csv(table_path, index=False)
    run_command("fit", *options, "--training", table_path, "--target", "y", "--model", model_path)
    result = run_command(
        "explain", "--model", model_path, "--sample", table_path, "--row", 3, "--report", report_path
    )
    lines = result.stdout.splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert len(lines) < 60
    header_index = next(index for index, line in enumerate(lines) if line.split() == ["this", "row"])
    if options[0] != "knn":
        assert lines[header_index + 1].startswith("informative")
    assert "for 90% of new rows" in ParsedPage(report_path.read_text(encoding="utf-8")).text


@pytest.fixture(params=[KNNClassifier(min_confidence=0.7), LVQClassifier(), KNNRegressor()])
def fitted_estimator(request, unsafe_dataset):
    X, y = unsafe_dataset
    estimator = request.param
    return estimator.fit(X, X[UNSAFE_COLUMN_NAMES[0]] if isinstance(estimator, KNNRegressor) else y)


def render_region_plot(estimator, x_column, y_column):
    axes = estimator.plot(x_column, y_column, ax=Figure().subplots())
    axes.figure.savefig(io.BytesIO(), format="svg")
    return axes


def test_region_plot_labels_nominal_axis_with_levels(fitted_estimator):
    axes = render_region_plot(fitted_estimator, UNSAFE_COLUMN_NAMES[2], UNSAFE_COLUMN_NAMES[0])
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["$x$", "<b>"]


def test_region_plot_matches_predictions(fitted_estimator, unsafe_dataset):
    X, _ = unsafe_dataset
    axes = render_region_plot(fitted_estimator, 0, 1)
    mesh = axes.collections[0]
    corners = mesh.get_coordinates().data
    centers = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)
    X_grid = pd.DataFrame(centers, columns=UNSAFE_COLUMN_NAMES[:2])
    X_grid[UNSAFE_COLUMN_NAMES[2]] = X[UNSAFE_COLUMN_NAMES[2]].mode()[0]
    expected = fitted_estimator.predict(X_grid)
    mesh_values = mesh.get_array().ravel()
    if isinstance(fitted_estimator, KNNRegressor):
        np.testing.assert_allclose(mesh_values, expected)
    else:
        actual = [
            None if code is None else fitted_estimator.classes_[int(code)] for code in mesh_values.tolist()
        ]
        assert actual == list(expected)
        assert len(axes.get_legend().get_texts()) == 3


@pytest.mark.parametrize(
    ("y_column", "code"),
    [(0, "duplicate_plot_column"), (3, "column_index_out_of_range"), ("weight", "unknown_column")],
)
def test_plot_rejects_duplicate_or_unknown_column(unsafe_dataset, y_column, code):
    model = KNNClassifier().fit(*unsafe_dataset)
    with raises_input_error(code):
        model.plot(0, y_column)
