import numpy as np
import pandas as pd
import pytest

from tests.html_checks import UNSAFE_CLASS_NAMES, UNSAFE_COLUMN_NAMES


@pytest.fixture(scope="module")
def unsafe_dataset():
    """`(X, y)` whose column names, levels and class labels require escaping."""
    rng = np.random.default_rng(0)
    class_codes = np.arange(120) % 3
    columns = [
        rng.normal(size=120) + class_codes,
        rng.normal(size=120) - class_codes,
        rng.choice(["<b>", "$x$"], 120),
    ]
    X = pd.DataFrame(dict(zip(UNSAFE_COLUMN_NAMES, columns, strict=True)))
    y = np.array(UNSAFE_CLASS_NAMES)[class_codes]
    return X, y
