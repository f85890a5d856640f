"""Migration of model files from earlier format versions to the current one."""

import numpy as np

from voisin.base.json_values import State

_V1_SCORE_NAMES = {"balanced accuracy": "balanced", "AUC": "auc"}
_V1_PARAMETER_DEFAULTS = {"n_neighbors": 5, "metric": "manhattan", "weights": "uniform"}


def migrate_v1_to_v2(document: State) -> None:
    """Convert `document` to format 2, in place. Its stored search index is ignored."""
    state = document["state"]
    document |= {"decision": {}, "conformal": None}
    state["encoder"] = _migrate_v1_encoder(state.pop("space"))
    if document["family"] == "lvq":
        state.setdefault("profiles", [])
        state |= {"distance_factors": None, "remoteness": np.empty(0)}
        return
    settings = state["settings"]
    tuning = state["tuning"] or {}
    training_rows = state["rows"]
    state["adjustment"] = None
    training_rows["missing"] = training_rows.pop("gaps")
    positions = training_rows["positions"]
    training_rows["left_out"] = 0 if positions is None else int(positions[-1]) + 1 - len(positions)
    settings["reduce_hubs"] = tuning.get("hubs_corrected", False)
    state["given"] = _infer_v1_user_params(settings, tuning)
    parameters = (document["extra"] or {}).get("parameters", {})
    for name, default in _V1_PARAMETER_DEFAULTS.items():
        # With `tune`, a default value meant that the parameter was not set.
        if parameters.get("tune") and parameters[name] == default:
            parameters[name] = None


def _migrate_v1_encoder(v1_encoder: State) -> State:
    """Convert the encoder state of format 1 to format 2."""
    encoder: State = {"repeated_only": False, "sparse": False} | v1_encoder
    encoder["scale"] = encoder.pop("scaled")
    schema = encoder["schema"]
    schema["missing"] = schema.pop("gaps")
    schema["formats"] = {}
    for column_format in schema.pop("habits"):
        column_name = column_format.pop("column")
        convention = column_format.pop("way")
        schema["formats"][column_name] = {"convention": convention} | column_format
    return encoder


def _infer_v1_user_params(settings: State, tuning: State) -> State:
    """Infer the parameters that the user set, which format 1 did not record.

    Every setting that tuning could have selected is treated as selected by tuning.
    """
    is_tuned = "vote" in tuning
    user_params = {name: settings[name] for name in ("class_weight", "scale")}
    if not is_tuned:
        user_params |= {name: settings[name] for name in ("metric", "vote", "feature_weights")}
        user_params["k"] = "auto" if "k" in tuning else settings["k"]
    return user_params | {
        "tune": is_tuned,
        "keep": len(tuning.get("kept", ())) or None,
        "score": _V1_SCORE_NAMES.get(tuning.get("score", "")),
    }


def migrate_v2_to_v3(document: State) -> None:
    """Convert `document` to format 3, in place. The predictions of the model do not change."""
    if document["conformal"] is not None:
        document["conformal"] |= {"groups": None, "classes": None}
    state = document["state"]
    if state.get("adjustment") is not None and not state["labels"]:
        state["adjustment"]["sign"] = 0


def migrate_v3_to_v4(document: State) -> None:
    """Convert `document` to format 4, in place. Earlier models have neither kriging nor a learned metric."""
    if document["family"] == "knn":
        document["state"] |= {"covariance": None, "learned_metric": None}
