"""Files and frames use one rule for whether integers are classes."""

import numpy as np
import pandas as pd
import pytest

from tests.assertions import raises_input_error
from voisin import read_table
from voisin.api.inputs import is_regression_target
from voisin.base.notices import collect_notices


def make_frame(values):
    target = np.resize(values, 240)
    return pd.DataFrame({"x": np.random.default_rng(0).normal(size=240), "y": target})


@pytest.mark.parametrize(
    ("values", "is_regression"),
    [(np.arange(20) * 7, False), (np.arange(51) * 7, True), (np.arange(5) / 2, True)],
)
def test_unambiguous_target_has_same_kind_in_files_and_frames(tmp_path, values, is_regression):
    frame = make_frame(values)
    frame.to_csv(tmp_path / "table.csv", index=False)
    assert is_regression_target(frame.y) == is_regression
    assert read_table(tmp_path / "table.csv", target="y").is_regression == is_regression


@pytest.mark.parametrize("values", [np.arange(21) * 7, np.arange(50) * 7, np.arange(1, 101)])
def test_ambiguous_target_is_an_error_in_files_and_classes_in_frames(tmp_path, values):
    frame = make_frame(values)
    frame.to_csv(tmp_path / "table.csv", index=False)
    with raises_input_error("ambiguous_target_kind", column_name="y"):
        read_table(tmp_path / "table.csv", target="y")
    with collect_notices() as notices:
        assert not is_regression_target(frame.y)
    assert [notice.code for notice in notices] == ["integer_target_read_as_classes"]
