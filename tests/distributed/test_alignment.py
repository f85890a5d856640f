"""Labels, weights and predictions stay aligned with the rows of a filtered, merged or shuffled Dask frame."""

from operator import methodcaller

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from voisin import KNNClassifier, KNNRegressor, LVQClassifier, run_study

ROW_COUNT = 400
KEYS = np.random.default_rng(0).permutation(ROW_COUNT)
LABELS = np.random.default_rng(1).integers(0, 2, ROW_COUNT)
# Column `a` determines the label. Column `noisy` has the opposite label in the rows of weight 0.
TABLE = pd.DataFrame({"key": KEYS, "a": LABELS * 10 + KEYS / ROW_COUNT, "y": LABELS, "weight": KEYS % 2})
TABLE = TABLE.assign(noisy=np.where(KEYS % 2, LABELS, 1 - LABELS), **dict.fromkeys("pqrstu", 0.5))

# Returns a different row order on each call, as a Dask shuffle may. It is a `methodcaller` because workers
# cannot import functions from this module.
shuffle_rows = methodcaller("sample", frac=1)


def merge_on_key(frame):
    right = dd.from_pandas(pd.DataFrame({"key": KEYS, "other": 1}), 3)
    return frame.merge(right, on="key", broadcast=False)


TRANSFORMS = {
    "identity": lambda frame: frame,
    "filter": lambda frame: frame[frame["key"] % 3 > 0],
    "merge": merge_on_key,
    "set_index": lambda frame: frame.set_index("weight", drop=False),
    "shuffle": lambda frame: merge_on_key(frame).map_partitions(shuffle_rows),
}


@pytest.fixture(scope="module")
def frames_by_format(tmp_path_factory):
    """Dask frames that read `TABLE` from four CSV or Parquet files."""
    directory = tmp_path_factory.mktemp("partitions")
    frame = dd.from_pandas(TABLE, 4)
    frame.to_csv(directory / "*.csv", index=False, compute_kwargs={"scheduler": "sync"})
    frame.to_parquet(directory / "parquet", write_index=False, compute_kwargs={"scheduler": "sync"})
    return {"csv": dd.read_csv(directory / "*.csv"), "parquet": dd.read_parquet(directory / "parquet")}


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        yield
    else:
        with request.getfixturevalue("cluster").client.as_current():
            yield


@pytest.mark.parametrize(
    ("file_format", "transform"),
    [("parquet", "identity"), ("parquet", "merge"), ("csv", "set_index"), ("csv", "shuffle")],
)
def test_fit_aligns_labels_and_weights_with_rows(scheduler, frames_by_format, file_format, transform):
    frame = TRANSFORMS[transform](frames_by_format[file_format])
    X = frame[["a"]]
    y = frame["y"]
    y_noisy = frame["noisy"]
    sample_weight = frame["weight"]
    for model in (KNNClassifier(1).fit(X, y_noisy, sample_weight), KNNRegressor(1).fit(X, y)):
        assert_array_equal(model.predict(TABLE[["a"]]), LABELS)
        assert model.score(X, y_noisy, sample_weight) == 1
    assert LVQClassifier("lvq1").fit(X, y).score(X, y) == 1


def test_fit_aligns_labels_with_map_partitions_output(frames_by_format):
    frame = merge_on_key(frames_by_format["csv"])
    X = frame.map_partitions(lambda partition: pd.DataFrame({"b": partition["a"]}))
    y = frame["y"]
    assert LVQClassifier("lvq1").fit(X, y).score(X, y) == 1
    X_test = TABLE[["a"]].set_axis(["b"], axis=1)
    assert KNNClassifier(1).fit(X, y).score(X_test, LABELS) == 1


def test_fit_aligns_features_and_labels_from_separate_reads(tmp_path):
    dd.from_pandas(TABLE, 4).to_parquet(tmp_path)
    X = dd.read_parquet(tmp_path, columns=["a", *"pqrstu"])
    y = dd.read_parquet(tmp_path)["y"]
    assert KNNClassifier(1).fit(X, y).score(X, y) == 1


def test_run_study_aligns_labels_and_groups_with_shuffled_rows(frames_by_format):
    frame = TRANSFORMS["shuffle"](frames_by_format["csv"])
    X = frame[["a"]]
    y = frame["y"]
    result = run_study(X, y, test=(X, y), groups=frame["key"] // 4, patterns=1, epochs=12, folds=2)
    assert result.test_error == 0


def test_fit_transform_aligns_labels_with_shuffled_rows(frames_by_format):
    frame = TRANSFORMS["shuffle"](frames_by_format["csv"])
    model = LVQClassifier("gmlvq")
    assert len(model.fit_transform(frame[["a"]], frame["y"])) == ROW_COUNT
    assert model.score(TABLE[["a"]], LABELS) == 1


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_predict_aligns_output_with_input_rows(scheduler, frames_by_format, file_format, transform):
    frame = TRANSFORMS[transform](frames_by_format[file_format])
    for training_frame in (TABLE, dd.from_pandas(TABLE, 3)):
        model = KNNClassifier(1).fit(training_frame[["a"]], training_frame["y"])
        output = frame.assign(
            prediction=model.predict(frame), probability=model.predict_proba(frame[["a"]])[1]
        )
        projection = output[["y", "prediction", "probability"]]
        for actual in (output.compute(), projection.compute(), output.head(5)):
            assert_array_equal(actual["prediction"], actual["y"])
            assert_allclose(actual["probability"], actual["y"])
        assert len(frame[model.predict(frame) == frame["y"]]) == len(frame)


def test_predict_creates_one_search_task_per_shard_and_partition(frames_by_format):
    """A task that searched several shards would transfer all of them to one worker."""
    training_frame = dd.from_pandas(TABLE, 3)
    frame = frames_by_format["csv"]
    model = KNNClassifier(1).fit(training_frame[["a"]], training_frame["y"])
    task_keys = []
    with dask.callbacks.Callback(pretask=lambda key, *_: task_keys.append(str(key))):
        output = frame.assign(prediction=model.predict(frame)).compute()
    assert sum("search" in key for key in task_keys) == 3 * frame.npartitions
    assert_array_equal(output["prediction"], LABELS)
