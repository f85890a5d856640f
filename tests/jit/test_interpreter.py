import os
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voisin import KNNClassifier, KNNRegressor, LVQClassifier, audit, evaluate
from voisin.jit.compiler import Kernel
from voisin.workflows.compilation import find_all_kernels

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
PENGUIN_OPTIONS = (
    *("--training", EXAMPLES_DIRECTORY / "penguins.tab"),
    *("--sample", EXAMPLES_DIRECTORY / "new-penguins.tsv"),
)


def generate_frame(rng, row_count, numeric_count, nominal_count):
    """Generate columns of very different magnitudes, with ties, duplicates and missing values."""
    numbers = rng.normal(size=(row_count, numeric_count)).round(rng.integers(4))
    numbers *= 10.0 ** rng.integers(-100, 100, numeric_count)
    numbers[rng.random(numbers.shape) < 0.1] = np.nan
    frame = pd.DataFrame(numbers).add_prefix("number")
    for index in range(nominal_count):
        frame[f"level{index}"] = rng.choice(np.array(["a", "b", "c", None]), row_count)
    return frame


@pytest.fixture
def compared_kernels(monkeypatch):
    """Also interpret each call of an interpretable kernel, and assert bit-identical outputs."""
    kernels = set()

    def call_in_both_modes(kernel, *arguments):
        if kernel.interpreter_cost is None:
            return kernel.load()(*arguments)
        assert kernel.interpreter_cost(*arguments) >= 0
        copied_arguments = deepcopy(arguments)
        with np.errstate(all="ignore"):
            interpreted_result = kernel.function(*copied_arguments)
        result = kernel.load()(*arguments)
        assert result == interpreted_result
        for actual, expected in zip(copied_arguments, arguments, strict=True):
            if isinstance(expected, np.ndarray):
                np.testing.assert_array_equal(actual, expected, strict=True, err_msg=kernel.__name__)
        kernels.add(kernel.__name__)
        return result

    monkeypatch.setattr(Kernel, "__call__", call_in_both_modes)
    monkeypatch.setattr("voisin.search.adaptive.is_jit_disabled", lambda: True)
    return kernels


def test_interpreted_kernels_equal_compiled_kernels(compared_kernels):
    @settings(max_examples=15)
    @given(st.integers(0, 1000), st.integers(1, 11), st.integers(0, 9))
    def run_workflows(seed, numeric_count, nominal_count):
        rng = np.random.default_rng(seed)
        X = generate_frame(rng, 40, numeric_count, nominal_count).assign(skewed=rng.pareto(0.2, 40))
        y = rng.integers(3, size=len(X))
        for metric, weights in [
            ("manhattan", "uniform"),
            ("euclidean", "distance"),
            ("chebyshev", "uniform"),
        ]:
            model = KNNClassifier(3, metric=metric, weights=weights).fit(X[:30], y[:30], rng.random(30))
            model.predict_proba(X[27:])
        model.explain(X[-2:])
        KNNRegressor(4).fit(X, y).predict_interval(X[:3])
        evaluate(KNNClassifier(keep=1), X, y, folds=2)
        audit(X, y)
        LVQClassifier("lvq1", epochs=1).fit(X, y)

    run_workflows()
    assert compared_kernels == {kernel.__name__ for kernel in find_all_kernels() if kernel.interpreter_cost}


@pytest.mark.parametrize("options", [(), ("--probabilities", "--metric", "euclidean", "--vote", "distance")])
def test_small_command_compiles_nothing(run_command, run_process, tmp_path, options):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    result = run_process("knn", *PENGUIN_OPTIONS, *options, env=environment)
    assert result.stdout == run_command("knn", *PENGUIN_OPTIONS, *options).stdout
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("algorithm_options", [("knn", "--tune"), ("grlvq", "--epochs", 1)])
def test_training_runs_with_jit_disabled(run_process, tmp_path, algorithm_options):
    rows = [f"{index * 37 % 11},{index % 2 * 5 + index / 50},{'ab'[index % 2]}" for index in range(24)]
    (tmp_path / "table.csv").write_text("\n".join(["noise,signal,label", *rows]))
    options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": "cache"}}
    run_process("fit", *algorithm_options, "--training", "table.csv", "--model", "model", **options)
    result = run_process("predict", "--model", "model", "--sample", "table.csv", **options)
    assert [line[-1] for line in result.stdout.splitlines()[1:]] == list("ab" * 12)
    assert not (tmp_path / "cache").exists()
