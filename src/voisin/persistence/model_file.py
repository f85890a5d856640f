"""Saving and loading models. docs/models.md describes the format."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from voisin.base.json_values import JsonObject, State
from voisin.calibration.conformal import ConformalCalibration
from voisin.calibration.decision import DecisionRule
from voisin.calibration.predictor import CalibratedPredictor
from voisin.families import restore_model
from voisin.io.paths import FilePath
from voisin.persistence.archive import open_archive, write_archive
from voisin.persistence.migration import migrate_v1_to_v2, migrate_v2_to_v3, migrate_v3_to_v4
from voisin.persistence.signature import HEADER_NAME

_DOCUMENT_NAME = "model.json"
_MIGRATIONS = (migrate_v1_to_v2, migrate_v2_to_v3, migrate_v3_to_v4)

# The keys and list indices that lead from the root of a document to a value.
_KeyPath = list[str | int]


class SavedModel(NamedTuple):
    """The contents of a model file: the predictor, and the `extra` argument of `save_model`."""

    predictor: CalibratedPredictor
    extra: State | None


class _ExtractedArray(NamedTuple):
    """An array of a document, and its location in that document."""

    key_path: _KeyPath
    array: NDArray[np.generic]


def save_model(
    predictor: CalibratedPredictor, path: FilePath, *, extra: Mapping[str, object] | None = None
) -> None:
    """Write `predictor` to the model file `path`. Call `release_training_data` first.

    `extra` holds additional JSON values and arrays, which `open_model_file` returns.
    """
    model = predictor.local_model
    document = {
        "family": model.family,
        "state": model.to_state(),
        "extra": extra,
        "decision": predictor.decision.to_state(),
        "conformal": None if predictor.conformal is None else vars(predictor.conformal),
    }
    write_document(path, document)


def load_model(path: FilePath) -> CalibratedPredictor:
    """Load the predictor from the model file `path`."""
    with open_model_file(path) as saved_model:
        return saved_model.predictor


@contextmanager
def open_model_file(path: FilePath) -> Iterator[SavedModel]:
    """Load, migrate and validate the model file `path`, and yield its contents.

    If the block fails on malformed values in `extra`, an InputError reports the file as modified.
    """
    with open_archive(path) as archive:
        document = archive.read_json(_DOCUMENT_NAME)
        for member_name, (*parent_keys, key) in document.pop("arrays").items():
            container = reduce(getitem, parent_keys, document)
            container[key] = archive.read_array(member_name)
        format_version = archive.read_json(HEADER_NAME)["version"]
        for migrate in _MIGRATIONS[format_version - 1 :]:
            migrate(document)
        model = restore_model(document["family"], document["state"])
        # `summarize` reads the settings that prediction does not use, so invalid ones fail at load time.
        model.summarize()
        decision = DecisionRule.from_state(document["decision"])
        decision.validate(model.labels)
        conformal = document["conformal"]
        if conformal:
            conformal = ConformalCalibration.from_state(conformal, len(model.labels))
        yield SavedModel(CalibratedPredictor(model, decision, conformal), document["extra"])


def write_document(path: FilePath, document: Mapping[str, object]) -> None:
    """Write `document` as an archive, with one JSON member and one `.npy` member per array."""
    extracted_arrays: list[_ExtractedArray] = []
    json_document = cast(JsonObject, _extract_arrays(document, [], extracted_arrays))
    json_document["arrays"] = {}
    members: dict[str, object] = {_DOCUMENT_NAME: json_document}
    for index, (key_path, array) in enumerate(extracted_arrays):
        member_name = f"arrays/{index}.npy"
        json_document["arrays"][member_name] = key_path
        members[member_name] = array
    write_archive(path, members)


def _extract_arrays(value: object, key_path: _KeyPath, extracted_arrays: list[_ExtractedArray]) -> object:
    """Return a JSON copy of `value` with None for each array, and append the arrays to `extracted_arrays`."""
    if isinstance(value, np.ndarray):
        extracted_arrays.append(_ExtractedArray(key_path, value))
        return None
    if isinstance(value, Mapping):
        return {key: _extract_arrays(item, [*key_path, key], extracted_arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [
            item if type(item) is str else _extract_arrays(item, [*key_path, index], extracted_arrays)
            for index, item in enumerate(value)
        ]
    return value.item() if isinstance(value, np.generic) else value
