import json

import pytest


@pytest.fixture
def run_json(run_command, tmp_path):
    """Write a frame to table.csv, run a command on it with `--json`, and return the parsed output."""

    def run_on_frame(frame, *options, command=("evaluate", "knn")):
        table_path = tmp_path / "table.csv"
        frame.to_csv(table_path, index=False)
        target_options = [] if "--target" in options else ["--target", "y"]
        result = run_command(*command, "--training", table_path, *target_options, "--json", *options)
        return json.loads(result.stdout)

    return run_on_frame
