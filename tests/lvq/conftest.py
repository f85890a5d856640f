import numpy as np
import pandas as pd
import pytest

from voisin.lvq.settings import ALGORITHMS


@pytest.fixture(params=ALGORITHMS)
def algorithm(request):
    return request.param


@pytest.fixture
def mixed_dataset():
    """`(X, y)` with 3 classes. Only `size` and `color` are informative; the others have missing values."""
    rng = np.random.default_rng(0)
    class_codes = np.arange(240) % 3
    colors = np.array(["red", "green", "blue"], object)
    X = pd.DataFrame(
        {
            "color": colors[np.where(rng.random(240) < 0.85, class_codes, rng.integers(3, size=240))],
            "size": 1000 + 40 * class_codes + 10 * rng.normal(size=240),
            "shape": rng.choice(np.array(["round", "flat", None], object), 240),
            "noise": np.where(rng.random(240) < 0.1, np.nan, rng.normal(size=240)),
        }
    )
    return X, np.array(["a", "b", "c"])[class_codes]
