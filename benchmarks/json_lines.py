"""Time reading JSON Lines against pandas, PyArrow and Polars.

Usage: python -m benchmarks.json_lines
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow.json

from benchmarks.harness import describe_hardware, format_duration, measure_best_time, print_header, print_row
from benchmarks.reading import generate_mixed_table
from voisin import read_table

ROW_COUNT = 100_000
READERS = {
    "Voisin": read_table,
    "pandas": partial(pd.read_json, lines=True),
    "PyArrow": pyarrow.json.read_json,
    "Polars": pl.read_ndjson,
}


def main():
    warnings.simplefilter("ignore")
    print(describe_hardware(), end="\n\n")
    frame = generate_mixed_table(ROW_COUNT).to_pandas()
    frames = {"Flat": frame, "With an array": frame.assign(tags=[[1, 2]] * ROW_COUNT)}
    print_header(f"{ROW_COUNT:,} records", *READERS)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.jsonl"
        for title, records in frames.items():
            records.to_json(path, orient="records", lines=True)
            durations = [
                measure_best_time(partial(read, path), max_repeats=2)[0] for read in READERS.values()
            ]
            print_row(title, *map(format_duration, durations))


if __name__ == "__main__":
    main()
