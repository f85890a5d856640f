"""The HTML report, SVG plot and MATLAB script of a study, with names that require escaping."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from tests.html_checks import (
    UNSAFE_CLASS_NAMES,
    UNSAFE_COLUMN_NAMES,
    ParsedPage,
    assert_names_escaped,
    render_in_chromium,
    replace_newlines,
)
from voisin import run_study
from voisin.report.study.training_plot import compute_moving_average

NO_GRAPHICS_TOOLKIT_EXIT_CODE = 77


@pytest.fixture(scope="module")
def study_directory(unsafe_dataset, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("study")
    run_study(*unsafe_dataset, output=output_directory, algorithm="grlvq", patterns=3, epochs=30)
    return output_directory


def test_study_report_is_self_contained_and_escapes_names(study_directory):
    html = (study_directory / "report.html").read_text(encoding="utf-8")
    assert_names_escaped(html, [*UNSAFE_COLUMN_NAMES, *UNSAFE_CLASS_NAMES, "<b>", "$x$"], plot_count=4)
    page_text = ParsedPage(html).text
    for log_line in (study_directory / "log.txt").read_text().splitlines():
        assert log_line in page_text
    assert len(re.findall(r'<mark class="\w+">TS/TTS', html)) == 3
    assert html.count('<mark class="chosen">TS/TTS') == 1


def test_study_report_renders_in_chromium(study_directory, tmp_path):
    document = render_in_chromium(study_directory / "report.html", tmp_path)
    assert_names_escaped(document, [*UNSAFE_COLUMN_NAMES, *UNSAFE_CLASS_NAMES], plot_count=4)
    test_error = json.loads((study_directory / "study.json").read_bytes())["test"]["error"]
    assert f'id="test-error">{test_error:.1f}%' in document
    page_count = len(re.findall(rb"/Type\s*/Page\b", (tmp_path / "r.pdf").read_bytes()))
    assert 2 <= page_count <= 5


def test_training_plot_is_well_formed_svg(study_directory):
    svg_root = ElementTree.parse(study_directory / "subset-01" / "training.svg").getroot()
    svg_text = " ".join(svg_root.itertext())
    for name in UNSAFE_COLUMN_NAMES:
        assert replace_newlines(name) in svg_text
    assert "Stop-learning point" in svg_text


def test_training_script_uses_only_matlab_6_syntax(study_directory):
    script = (study_directory / "subset-01" / "training.m").read_text(encoding="utf-8")
    script_without_strings = re.sub(r"'(?:[^'\n]|'')*'", "", script)
    code = re.sub(r"%.*", "", script_without_strings)
    assert re.fullmatch(r"[\w\s=\[\]().,;:-]*", code, re.ASCII)
    called_names = set(re.findall(r"(\w+)\(", code))
    assert called_names == {"length", "plot", "e_tts", "xlabel", "ylabel", "title", "legend"}


def test_training_script_plots_error_curves_in_octave(study_directory):
    octave_path = shutil.which("octave") or pytest.skip("requires GNU Octave")
    inspection_script = (
        f"if isempty(available_graphics_toolkits()) exit({NO_GRAPHICS_TOOLKIT_EXIT_CODE}); end;"
        "set(0, 'DefaultFigureVisible', 'off'); training;"
        "lines = flipud(get(gca, 'children'));"
        "disp(jsonencode(struct('title', get(get(gca, 'title'), 'string'), 'x', get(lines(5), 'xdata'),"
        "'y', {get(lines, 'ydata')}, 'colors', {get(lines, 'color')},"
        "'line_style', get(lines(1), 'linestyle'))))"
    )
    result = subprocess.run(
        [octave_path, "--no-gui", "--norc", "--eval", inspection_script],
        cwd=study_directory / "subset-01",
        capture_output=True,
        timeout=120,
    )
    if result.returncode == NO_GRAPHICS_TOOLKIT_EXIT_CODE:
        pytest.skip("Octave has no graphics toolkit")
    assert result.returncode == 0, result.stderr
    plot_properties = json.loads(result.stdout)
    subset_results = json.loads((study_directory / "study.json").read_bytes())["subsets"][0]
    expected_curves = [subset_results["curves"]["e_tts"], subset_results["curves"]["e_ts"]]
    stop_epoch = subset_results["cycles"]
    assert plot_properties["title"].endswith(", ".join(map(replace_newlines, UNSAFE_COLUMN_NAMES)))
    np.testing.assert_allclose(plot_properties["y"][:2], expected_curves, rtol=1e-5)
    assert plot_properties["x"] == stop_epoch
    assert plot_properties["y"][4] == plot_properties["y"][0][stop_epoch - 1]
    assert plot_properties["colors"] == [[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 0, 0]]
    assert plot_properties["line_style"] == "--"


def test_moving_average_uses_centered_window():
    assert compute_moving_average(np.array([0.0, 3, 6, 0])).tolist() == [1.5, 3, 3, 3]


def test_study_report_supports_single_datetime_column_and_many_classes(tmp_path):
    dates = pd.Series(pd.date_range("2020-01-01", periods=300)).where(np.arange(300) != 5)
    run_study(pd.DataFrame({"day": dates}), np.arange(300) // 10, output=tmp_path, patterns=1, epochs=1)
    page_text = ParsedPage((tmp_path / "report.html").read_text(encoding="utf-8")).text
    assert "Most often confused with" in page_text
    assert "2020-03-" in page_text
