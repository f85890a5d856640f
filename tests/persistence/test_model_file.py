import copy
import json
import os
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.assertions import assert_diagnostic, raises_input_error
from voisin import KNNClassifier, KNNRegressor, LVQClassifier, load
from voisin.base.errors import InputError
from voisin.calibration.predictor import CalibratedPredictor
from voisin.persistence import archive
from voisin.persistence.model_file import load_model, open_model_file, save_model, write_document
from voisin.persistence.signature import is_model_file

VERSION_1_DIRECTORY = Path(__file__).parent / "version-1"
MODEL_NAMES = ["knn-classifier", "knn-regressor", "lvq"]
CORRUPTION_CODES = {"corrupt_model_file", "model_checksum_mismatch"}


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "m.voisin"


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=700), "y": rng.normal(size=700), "c": rng.choice([*"pqé"], 700)}
    return pd.DataFrame(columns).mask(rng.random((700, 3)) < 0.05)


@pytest.fixture(scope="module")
def estimators(X):
    y = np.digitize(X.x.fillna(0), [-0.5, 0.5]) * 10
    classifier = KNNClassifier(tune=True, class_weight={0: 2, 10: 1, 20: 1})
    return {
        "knn-classifier": classifier.fit(X, y, groups=np.arange(700) // 2),
        "knn-regressor": KNNRegressor(metric="euclidean").fit(X, y / 7, np.arange(700) % 3),
        "lvq": LVQClassifier("lgmlvq", epochs=3).fit(X, y),
    }


def predict_scores(estimator, X):
    """Return the probabilities of a classifier, or the predictions of a regressor."""
    return getattr(estimator, "predict_proba", estimator.predict)(X)


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_round_trip_preserves_parameters_predictions_and_bytes(estimators, X, model_path, model_name):
    estimator = estimators[model_name]
    estimator.save(model_path)
    original_bytes = model_path.read_bytes()
    loaded_estimator = load(model_path)
    assert loaded_estimator.get_params() == estimator.get_params()
    assert (loaded_estimator.predict(X) == estimator.predict(X)).all()
    assert (predict_scores(loaded_estimator, X) == predict_scores(estimator, X)).all()
    loaded_estimator.save(model_path)
    assert model_path.read_bytes() == original_bytes


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_version_1_predictions_match_stored_output(run_command, model_name):
    model_path = VERSION_1_DIRECTORY / f"{model_name}.voisin"
    stored_output = pd.read_csv(VERSION_1_DIRECTORY / f"{model_name}.tsv", sep="\t", dtype={"plot": str})
    expected = stored_output.prediction if model_name == "knn-regressor" else stored_output.filter(like="p(")
    assert_allclose(predict_scores(load(model_path), stored_output), expected, atol=1e-6)
    run_command("inspect", model_path)


def test_model_file_is_zip_of_json_and_aligned_arrays(estimators, model_path):
    model = estimators["knn-regressor"].model_
    numeric_values = model.training_rows.encoded_rows.numbers
    extra = {"arrays": (1, np.int64(2)), "dates": np.array(["2024-01-01"], "M8[D]")}
    save_model(CalibratedPredictor(model), model_path, extra=extra)
    with zipfile.ZipFile(model_path) as zip_file, np.load(model_path, allow_pickle=False) as arrays:
        assert zip_file.testzip() is None
        assert json.loads(zip_file.read("voisin.json"))["version"] == 4
        key_paths = json.loads(zip_file.read("model.json"))["arrays"]
        [member_name] = [
            name for name, key_path in key_paths.items() if key_path == ["state", "rows", "numbers"]
        ]
        assert (arrays[member_name] == numeric_values).all()
    assert model_path.read_bytes().index(numeric_values.tobytes()) % 64 == 0
    with open_model_file(model_path) as (_, loaded_extra):
        assert loaded_extra["arrays"] == [1, 2]
        assert str(loaded_extra["dates"][0]) == "2024-01-01"


def test_loaded_model_is_unaffected_by_file_modification(model_path):
    X = np.random.default_rng(0).normal(size=(20_000, 30))
    KNNClassifier(1).fit(X, np.arange(20_000) % 2).save(model_path)
    estimator = load(model_path)
    numeric_values = estimator.model_.training_rows.encoded_rows.numbers
    original_values = numeric_values.copy()
    with model_path.open("r+b") as file:
        file.write(bytes(model_path.stat().st_size))
    assert (numeric_values == original_values).all()
    assert numeric_values.ctypes.data % 64 == 0
    model_path.write_bytes(b"")
    assert estimator.predict(X[-4:]).tolist() == [0, 1, 0, 1]
    KNNClassifier(1).fit(X[:2], [5, 6]).save(model_path)
    assert estimator.predict(X[-4:]).tolist() == [0, 1, 0, 1]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
def test_load_model_reads_named_pipe(model_path):
    source_path = VERSION_1_DIRECTORY / "lvq.voisin"
    os.mkfifo(model_path)
    threading.Thread(target=model_path.write_bytes, args=[source_path.read_bytes()]).start()
    assert load_model(model_path).summarize() == load_model(source_path).summarize()


def test_failed_save_preserves_existing_file(estimators, model_path):
    estimators["lvq"].save(model_path)
    original_bytes = model_path.read_bytes()
    with pytest.raises(ValueError, match="allow_pickle"):
        save_model(estimators["lvq"]._calibrated_predictor, model_path, extra={"objects": np.array([{}])})
    assert model_path.read_bytes() == original_bytes
    assert list(model_path.parent.iterdir()) == [model_path]


def test_load_detects_truncation_and_bit_flips(estimators, model_path):
    estimators["lvq"].save(model_path)
    content = model_path.read_bytes()
    for offset in [*range(4, len(content), 23), *range(len(content) - 60, len(content))]:
        model_path.write_bytes(content[:offset])
        with pytest.raises(InputError) as exception_info:
            load(model_path)
        assert exception_info.value.code in CORRUPTION_CODES
        assert exception_info.value.fields["file"] == str(model_path)

        model_path.write_bytes(content[:offset] + bytes([content[offset] ^ 4]) + content[offset + 1 :])
        with pytest.raises(InputError) as exception_info:
            load(model_path)
        assert exception_info.value.code in CORRUPTION_CODES | {"not_a_model_file"}
        assert exception_info.value.fields["file"] == str(model_path)


@pytest.mark.parametrize(
    ("original", "replacement", "code", "fields"),
    [
        (b'"version": 4', b'"version": 5', "unsupported_model_version", {"format_version": 5}),
        (b'"epochs": 3', b'"epochs": 4', "model_checksum_mismatch", {}),
    ],
)
def test_load_rejects_modified_and_repacked_archive(
    estimators, model_path, original, replacement, code, fields
):
    estimators["lvq"].save(model_path)
    with zipfile.ZipFile(model_path) as zip_file:
        members = {name: zip_file.read(name) for name in zip_file.namelist()}
    with zipfile.ZipFile(model_path, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for name, content in members.items():
            zip_file.writestr(name, content.replace(original, replacement))
    with raises_input_error(code, **fields):
        load(model_path)


@pytest.mark.parametrize(
    ("file_name", "code"),
    [("arrays.npz", "not_a_model_file"), ("table.csv", "not_a_model_file"), ("empty", "empty_model_file")],
)
def test_predict_command_rejects_non_model_file(run_command, tmp_path, file_name, code):
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    (tmp_path / "empty").touch()
    assert not is_model_file(tmp_path / file_name)
    result = run_command(
        "predict", "--model", tmp_path / file_name, "--sample", tmp_path / "table.csv", exit_code=2
    )
    assert_diagnostic(result.error, code)


def test_load_model_rejects_pickled_object_array(model_path, monkeypatch):
    write_array = archive.npy.write_array
    monkeypatch.setattr(archive.npy, "write_array", lambda file, array, **_: write_array(file, array))
    write_document(model_path, {"family": "knn", "state": np.array([{}])})
    with raises_input_error("inconsistent_model_file") as exception_info:
        load_model(model_path)
    assert "invalid dtype" in exception_info.value.fields["cause"]


def iter_nodes(value, key_path=()):
    """Yield the key path and value of each nested node. Only the first 2 items of a list are visited."""
    if key_path:
        yield key_path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(2, len(value))):
            yield from iter_nodes(value[key], (*key_path, key))


def generate_mutations(value):
    """Return replacements for `value` with a different type, shape, dtype, order or last element."""
    if not isinstance(value, np.ndarray):
        list_mutations = [value[:-1], value * 2] if isinstance(value, list) else []
        return [None, -1, 10**12, "text", [], *list_mutations]
    mutations = [
        None,
        value[:-1],
        np.concatenate([value, value]),
        value[..., :1],
        value[None],
        value.astype(np.float16),
    ]
    invalid_elements_by_kind = {"i": [-5, np.iinfo(np.int32).max], "f": [np.nan, -1e30, 0], "u": [255]}
    for element in invalid_elements_by_kind.get(value.dtype.kind, []):
        mutation = value.copy()
        mutation.flat[-1:] = element
        mutations.append(mutation)
    return [*mutations, value[::-1]]


def replace_node(root, key_path, value):
    """Return a copy of `root` with `value` at `key_path`. Only the containers on that path are copied."""
    if not key_path:
        return value
    container = copy.copy(root)
    container[key_path[0]] = replace_node(root[key_path[0]], key_path[1:], value)
    return container


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_mutated_state_is_rejected_or_predicts_without_error(
    estimators, X, model_path, model_name, monkeypatch
):
    monkeypatch.setattr("os.fsync", lambda _: None)
    model = estimators[model_name].model_
    queries = estimators[model_name]._encode_rows(X[:20])
    state = model.to_state()
    save_model(CalibratedPredictor(model), model_path)
    assert load_model(model_path).summarize() == model.summarize()
    document = {"family": model.family, "state": state, "extra": None, "decision": {}, "conformal": None}
    rejected_count = 0
    for key_path, value in iter_nodes(state):
        for mutation in generate_mutations(value):
            write_document(model_path, document | {"state": replace_node(state, key_path, mutation)})
            try:
                loaded_model = load_model(model_path).model
            except InputError as error:
                assert_diagnostic(error, "inconsistent_model_file")
                rejected_count += 1
                continue
            predictions = loaded_model.predict(queries, probabilities=bool(loaded_model.labels)).values
            assert len(predictions) == 20, key_path
            if loaded_model.labels:
                assert set(predictions) <= set(range(len(loaded_model.labels))), key_path
            assert json.dumps(loaded_model.summarize())
    assert rejected_count > 100


@pytest.mark.parametrize("model_name", [*MODEL_NAMES, "knn-tuned"])
def test_version_1_explanations_match_stored_output(run_command, tmp_path, model_name):
    model_path = VERSION_1_DIRECTORY / f"{model_name}.voisin"
    sample_path = tmp_path / "sample.tsv"
    explanation_path = tmp_path / "explanation.tsv"
    sample_lines = (VERSION_1_DIRECTORY / "knn-classifier.tsv").read_text().splitlines(keepends=True)
    sample_path.write_text("".join(sample_lines[:4]))
    run_command("predict", "--model", model_path, "--sample", sample_path, "--explain", explanation_path)
    actual = pd.read_csv(explanation_path, sep="\t")
    expected = pd.read_csv(VERSION_1_DIRECTORY / f"{model_name}-why.tsv", sep="\t")
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)


def test_version_1_tuned_estimator_leaves_tuned_parameters_unset():
    params = load(VERSION_1_DIRECTORY / "knn-tuned.voisin").get_params()
    assert params["tune"] is True
    assert params["n_neighbors"] is None
    assert params["metric"] is None
    assert params["weights"] is None
