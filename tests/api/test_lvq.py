import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from voisin import LVQClassifier
from voisin.lvq.settings import ALGORITHMS

EXPECTED_FAILED_CHECKS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "rows are sampled randomly in proportion to weight"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_lvq_passes_sklearn_checks(algorithm):
    results = check_estimator(
        LVQClassifier(algorithm), on_fail=None, expected_failed_checks=EXPECTED_FAILED_CHECKS
    )
    assert len(results) > 40
    assert [
        (result["check_name"], result["exception"]) for result in results if result["status"] == "failed"
    ] == []


@pytest.mark.parametrize("rank", [None, 2])
def test_gmlvq_transform_supports_pandas_output(rank):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), range(100, 140), list("abc"))
    y = X["a"] > 0
    model = LVQClassifier("gmlvq", rank=rank)
    expected = model.fit_transform(X, y)
    pipeline = make_pipeline(model, LVQClassifier("lvq1")).set_output(transform="pandas").fit(X, y)
    for frame in (pipeline[0].transform(X), clone(model).fit_transform(X, y)):
        assert_frame_equal(frame, pd.DataFrame(expected, X.index, model.get_feature_names_out()))
    assert not any(hasattr(pipeline[1], name) for name in ("transform", "fit_transform", "set_output"))
