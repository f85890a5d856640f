"""Measure the time and peak memory of subprocesses, and define the scikit-learn baseline script."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

VOISIN_COMMAND = (sys.executable, "-m", "voisin")

# A child's peak RSS starts at its parent's RSS, so this small wrapper runs the command and reports it.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
exit_code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(exit_code)
"""

# Arguments: the training path, the sample path and the Voisin command to emulate. The target is the last
# column.
_BASELINE_SCRIPT = """
import sys
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

training_path, sample_path, command_name = sys.argv[1:]
model_path = training_path + ".joblib"
training_frame = pd.read_csv(training_path)
X_test = pd.read_csv(sample_path)
X, y = training_frame.iloc[:, :-1], training_frame.iloc[:, -1]
numeric_columns = list(X.select_dtypes("number"))
nominal_columns = [name for name in X if name not in numeric_columns]
preprocessor = ColumnTransformer(
    [
        ("numeric", make_pipeline(SimpleImputer(), StandardScaler()), numeric_columns),
        ("nominal", OneHotEncoder(handle_unknown="ignore", sparse_output=False), nominal_columns),
    ],
    transformer_weights={"nominal": 0.5},
)
model = make_pipeline(preprocessor, KNeighborsClassifier(metric="manhattan", n_jobs=-1))
if command_name == "evaluate":
    from sklearn.model_selection import cross_val_score
    print(cross_val_score(model, X, y).mean())
elif command_name == "inspect":
    print(training_frame.describe(include="all"))
elif command_name == "fit":
    import joblib
    joblib.dump(model.fit(X, y), model_path)
else:
    if command_name == "knn":
        model.fit(X, y)
    else:
        import joblib
        model = joblib.load(model_path)
    if command_name == "explain":
        print(model[-1].kneighbors(model[0].transform(X_test[:1])))
    else:
        X_test.assign(prediction=model.predict(X_test)).to_csv(sys.stdout, sep="\\t", index=False)
"""


class CommandResult(NamedTuple):
    seconds: float
    stdout: str
    stderr: str


def run_command(*command, extra_environment=None):
    """Run and time `command`. If it fails, exit with its stderr as the message."""
    start_time = time.perf_counter()
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | (extra_environment or {})
    )
    if process.returncode:
        sys.exit(process.stderr)
    return CommandResult(time.perf_counter() - start_time, process.stdout, process.stderr)


def measure_fastest_run(*command, time_budget=4.0):
    """Repeat `command` until the total time reaches `time_budget` seconds, and return the fastest run."""
    results = [run_command(*command)]
    while sum(result.seconds for result in results) < time_budget:
        results.append(run_command(*command))
    return min(results, key=lambda result: result.seconds)


def build_baseline_command(training_path, sample_path, command_name):
    return sys.executable, "-c", _BASELINE_SCRIPT, training_path, sample_path, command_name


def measure_peak_memory(*command):
    """Return the `CommandResult` of `command` and its peak resident memory in bytes. Requires Linux."""
    result = run_command(sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *command)
    peak_kibibytes = int(result.stderr.split()[-1])
    return result, 1024 * peak_kibibytes
