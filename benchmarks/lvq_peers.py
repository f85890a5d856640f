"""Train one LVQ package with several configurations, and print a line of JSON for each.

`benchmarks.lvq` runs this file with the interpreter of that package's environment:
    python lvq_peers.py sklvq|prosemble glvq|gmlvq SPLIT.npz PROTOTYPES_PER_CLASS
"""

import json
import sys
import time
import warnings

import numpy as np


def fit_sklvq_models(algorithm, X, y, prototypes_per_class):
    """Yield the name, the fitted model and the fit time of each sklvq configuration."""
    import sklvq

    model_class = {"glvq": sklvq.GLVQ, "gmlvq": sklvq.GMLVQ}[algorithm]
    shared_parameters = {"prototype_n_per_class": prototypes_per_class, "random_state": 0}
    configurations = {"defaults": {}}
    for activation, beta in [("swish", 2), ("sigmoid", 10)]:
        for iteration_count in (30, 100, 300):
            configurations[f"L-BFGS, {activation}({beta}), {iteration_count} iterations"] = {
                "activation_type": activation,
                "activation_params": {"beta": beta},
                "solver_type": "lbfgs",
                "solver_params": {"options": {"maxiter": iteration_count}},
            }
    for name, parameters in configurations.items():
        start_time = time.perf_counter()
        model = model_class(**shared_parameters, **parameters).fit(X, y)
        yield name, model, time.perf_counter() - start_time


def fit_prosemble_models(algorithm, X, y, prototypes_per_class):
    """Yield the name, the fitted model and the fit time of each prosemble configuration."""
    import jax
    from prosemble.core.activations import sigmoid_beta
    from prosemble.models import GLVQ, GMLVQ

    # prosemble recompiles its mini-batch loop in every fit, so compilation is subtracted from the fit time.
    compile_durations = []

    def record_compile_time(event, seconds, **_):
        if event.startswith("/jax/core/compile"):
            compile_durations.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(record_compile_time)
    model_class = {"glvq": GLVQ, "gmlvq": GMLVQ}[algorithm]
    shared_parameters = {"n_prototypes_per_class": prototypes_per_class, "random_seed": 0, "epsilon": 0.0}
    sigmoid_parameters = {"transfer_fn": sigmoid_beta, "beta": 10.0}
    configurations = {"defaults": {}}
    for iteration_count in (100, 300):
        configurations[f"Adam, sigmoid(10), {iteration_count} iterations"] = {
            **sigmoid_parameters,
            "max_iter": iteration_count,
            "lr": 0.03,
        }
    for epoch_count in (10, 30, 100):
        configurations[f"Adam, sigmoid(10), {epoch_count} epochs in batches of 128"] = {
            **sigmoid_parameters,
            "max_iter": epoch_count,
            "batch_size": 128,
        }
    for name, parameters in configurations.items():
        model = model_class(**shared_parameters, **parameters)
        # The first fit is a warm-up, and only the second is reported.
        for _ in range(2):
            compile_durations.clear()
            start_time = time.perf_counter()
            jax.block_until_ready(model.fit(X, y).prototypes_)
        yield name, model, time.perf_counter() - start_time - sum(compile_durations)


def main(package, algorithm, data_path, prototypes_per_class):
    warnings.simplefilter("ignore")
    split = np.load(data_path)
    fit_models = {"sklvq": fit_sklvq_models, "prosemble": fit_prosemble_models}[package]
    fitted_models = fit_models(algorithm, split["X_train"], split["y_train"], int(prototypes_per_class))
    for name, model, seconds in fitted_models:
        predictions = np.asarray(model.predict(split["X_test"]))
        accuracy = float(np.mean(predictions == split["y_test"]))
        print(json.dumps({"settings": name, "accuracy": accuracy, "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
