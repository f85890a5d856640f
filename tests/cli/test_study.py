import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.assertions import assert_diagnostic, assert_notice

PENGUINS_PATH = "examples/penguins.tab"
STUDY_COMMAND = ("study", "--training", PENGUINS_PATH, "--patterns", 2, "--epochs", 15)
ONE_SUBSET_COMMAND = (*STUDY_COMMAND, "--subsets", 1)
NUMBER_REGEX = r"\d+(\.\d?[1-9])?"


def read_directory(directory):
    """Return the content of each file under `directory`, by relative path."""
    file_paths = [path for path in directory.rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in file_paths}


def test_study_writes_expected_files_and_log_format(run_command, tmp_path):
    output_directory = tmp_path / "new" / "out"
    result = run_command(*STUDY_COMMAND, "--subsets", 2, "--output", output_directory)
    files = read_directory(output_directory)
    subset_paths = {
        f"subset-0{subset_number}/{file_name}"
        for subset_number in (1, 2)
        for file_name in ("network.voisin", "training.svg", "training.m")
    }
    assert set(files) == {"log.txt", "study.json", "report.html", "best.voisin", *subset_paths}
    study = json.loads(files["study.json"])
    assert study["test"] == study["choices"]["error"]["test"]
    assert f"{study['test']['error']:.1f}%" in result.stdout
    folds_regex = "".join(
        rf"TS/TTS {fold_number} -> E\(TTS/TS\)={NUMBER_REGEX}/{NUMBER_REGEX}% in 1[1-5] cycles "
        rf"Spread\(I/O\)={NUMBER_REGEX}/{NUMBER_REGEX}%\n"
        rf"Mean={NUMBER_REGEX}% StdDev={NUMBER_REGEX}% in cross verifying \( {other_folds} \)\n"
        for fold_number, other_folds in enumerate(["2 3 4", "1 3 4", "1 2 4", "1 2 3"], 1)
    )
    patterns_regex = "".join(
        rf"0{pattern_number}' Neurons' pattern {class_counts}\n{folds_regex}Network No\.[1-4] selected\.\n"
        for pattern_number, class_counts in [(1, "2 1 2"), (2, "4 2 4")]
    )
    header_regex = (
        r"-> Applying to TS/TTS feature subset \[ \d \d \d \] with rank (100|\d\d\.\d{0,3}[1-9])%\n"
    )
    assert re.fullmatch(f"({header_regex}{patterns_regex}){{2}}", files["log.txt"].decode())


def test_best_model_accepts_all_columns_or_only_selected_features(run_command, tmp_path):
    run_command(*STUDY_COMMAND, "--features", "island,bill_length_mm", "--output", tmp_path)
    samples = [
        "sex,bill_length_mm,island,body_mass_g\nmale,50,Dream,1\nmale,50,Biscoe,1\n",
        "island,bill_length_mm\nDream,50\nBiscoe,50\n",
    ]
    for sample in samples:
        result = run_command("predict", "--model", tmp_path / "best.voisin", "--sample", "-", input=sample)
        last_column = [line.split("\t")[-1] for line in result.stdout.splitlines()]
        assert last_column == ["prediction", "Chinstrap", "Gentoo"]


def test_study_replaces_only_unmodified_study_output(run_command, tmp_path):
    run_command(*STUDY_COMMAND, "--subsets", 2, "--output", tmp_path)
    result = run_command(*ONE_SUBSET_COMMAND, "--output", tmp_path)
    assert_notice(result.notices, "study_replaced")
    assert not (tmp_path / "subset-02").exists()
    for file_name in ("subset-01/training.m", "subset-01/notes.txt", "a.csv"):
        (tmp_path / file_name).write_text("user content")
        original_files = read_directory(tmp_path)
        result = run_command(*ONE_SUBSET_COMMAND, "--output", tmp_path, exit_code=2)
        assert_diagnostic(result.error, "output_directory_not_empty")
        assert file_name in result.error.fields["file_names"]
        assert read_directory(tmp_path) == original_files


@pytest.mark.parametrize("file_name", ["report.html", "study.json"])
def test_study_preserves_unrelated_file_with_output_name(run_command, tmp_path, file_name):
    (tmp_path / file_name).write_text("{}")
    result = run_command(*ONE_SUBSET_COMMAND, "--output", tmp_path, exit_code=2)
    assert_diagnostic(result.error, "output_directory_not_empty")
    result = run_command(*ONE_SUBSET_COMMAND, "--output", tmp_path / file_name / "child", exit_code=2)
    assert_diagnostic(result.error, "output_not_a_directory")
    assert read_directory(tmp_path) == {file_name: b"{}"}


def test_interrupt_during_writing_removes_partial_output(run_command, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("voisin.report.study.page.render_study_page", raise_interrupt)
    run_command(*ONE_SUBSET_COMMAND, "--output", tmp_path / "a" / "b", exit_code=130)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")
def test_sigint_exits_without_waiting_for_training(tmp_path):
    X = np.random.default_rng(0).normal(size=(20_000, 4)).round(3)
    labels = ["rare" if index < 2 else "xy"[index % 2] for index in range(len(X))]
    lines = [",".join([*map(str, row), label]) for row, label in zip(X, labels, strict=True)]
    (tmp_path / "train.csv").write_text("a,b,c,d,class\n" + "\n".join(lines))
    command = [sys.executable, "-m", "voisin", "study", "--training", "train.csv", "--output", "out"]
    command += ["--features", "all", "--epochs", "100000", "--jobs", "2"]

    def restore_sigint_handler():
        """Restore the default handler, since a background job of a script inherits SIG_IGN."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint_handler
    ) as process:
        try:
            next(line for line in process.stderr if "fewer rows than there are folds" in line)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            # Training one network for 100,000 epochs takes minutes, which exceeds the timeout.
            assert process.wait(30) == 130
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()
    assert not (tmp_path / "out").exists()


def test_small_test_set_warning_precedes_test_error(run_command, tmp_path):
    test_path = tmp_path / "test.tab"
    test_lines = Path(PENGUINS_PATH).read_text().splitlines(keepends=True)[:23]
    test_path.write_text("".join(test_lines).replace("Torgersen", "Anvers"))
    result = run_command(*ONE_SUBSET_COMMAND, "--test", test_path, "--output", tmp_path / "out")
    assert result.stdout.startswith("Caution: The test set has only 20 rows")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert page.index("only 20 rows") < page.index('id="test-error"')


def test_rank_output_notes_selection_bias(run_command):
    rank_command = ("rank", "--training", PENGUINS_PATH, "--size", 2)
    report = run_command(*rank_command).stdout
    ranking = json.loads(run_command(*rank_command, "--json").stdout)
    assert "do not estimate performance on new rows" in report
    assert "do not estimate performance on new rows" in ranking["note"]
    assert ranking["possible"] == 15
    assert ", ".join(ranking["subsets"][0]["columns"]) in report.splitlines()[3]


@pytest.mark.parametrize("command", [("rank",), ("study", "--output", "unused")])
def test_rank_and_study_reject_regression_target(run_command, command):
    result = run_command(*command, "--training", PENGUINS_PATH, "--target", "body_mass_g", exit_code=2)
    assert_diagnostic(result.error, "class_target_required")


def test_selection_rules_train_same_networks_and_report_both_choices(run_command, tmp_path):
    command = ["study", "--training", PENGUINS_PATH, "--size", 1]
    command += ["--subsets", 2, "--patterns", 3, "--epochs", 20]
    error_rule_result = run_command(*command, "--select", "error", "--output", tmp_path / "error")
    run_command(*command, "--select", "protocol", "--output", tmp_path / "protocol")
    error_rule_files = read_directory(tmp_path / "error")
    protocol_rule_files = read_directory(tmp_path / "protocol")
    for file_name in ("log.txt", "subset-01/network.voisin", "subset-02/network.voisin"):
        assert error_rule_files[file_name] == protocol_rule_files[file_name]

    error_rule_study = json.loads(error_rule_files["study.json"])
    protocol_rule_study = json.loads(protocol_rule_files["study.json"])
    assert error_rule_study["choices"] == protocol_rule_study["choices"]
    best_network_path = f"subset-0{protocol_rule_study['best']['subset']}/network.voisin"
    assert protocol_rule_files["best.voisin"] == protocol_rule_files[best_network_path]
    assert error_rule_study["test"]["wrong"] > error_rule_study["baselines"]["knn"]["wrong"]
    for report in (error_rule_result.stdout, error_rule_files["report.html"].decode()):
        assert "The network is worse than 5-NN on all columns" in report
