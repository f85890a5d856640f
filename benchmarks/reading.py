"""Time reading and encoding a table, against pandas, PyArrow, Polars and Orange.

Usage: python -m benchmarks.reading [peers] [wide] [spaces] [growth] [memory] [--orange PYTHON]

Orange needs a separate environment. Set --orange or ORANGE_PYTHON to its interpreter.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from benchmarks.harness import (
    describe_hardware,
    format_duration,
    format_ratio,
    measure_best_time,
    print_header,
    print_row,
)
from voisin.api.tables import read_table

# Arguments: a warm-up file and the file to time. Prints the time, the row count and the first column's mean.
ORANGE_SCRIPT = """
import json, sys, time
import numpy as np
from Orange.data import Table
Table(sys.argv[1])
start_time = time.perf_counter()
table = Table(sys.argv[2])
print(json.dumps([time.perf_counter() - start_time, len(table), float(np.nanmean(table.X[:, 0]))]))
"""

# Arguments: a training file and optionally a sample file. Prints the row count of the last file, the time
# and the peak resident memory in bytes.
PEAK_MEMORY_SCRIPT = """
import sys, time
from voisin.tables.options import ReadOptions
from voisin.io.reading.sample import open_sample
from voisin.io.reading.training import read_training_table
options = ReadOptions(target="class")
start_time = time.perf_counter()
table = read_training_table(sys.argv[1], options)
row_count = len(table)
if len(sys.argv) > 2:
    with open_sample(sys.argv[2], options) as sample:
        row_count = sum(len(batch.table) for batch in sample.iter_batches(table.schema))
peak_kibibytes = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(row_count, time.perf_counter() - start_time, int(peak_kibibytes) * 1024)
"""


def generate_mixed_table(row_count, numeric_count=6, nominal_count=8):
    """Generate census-like integer, float and nominal columns. Every third has 2% missing values."""
    rng = np.random.default_rng(0)
    columns = {}
    for index in range(numeric_count + nominal_count):
        missing_mask = rng.random(row_count) < 0.02 if index % 3 == 0 else None
        if index >= numeric_count:
            levels = pa.array([f"level-{code}" for code in range(2 + 5 * (index % 8))])
            codes = rng.integers(len(levels), size=row_count)
            columns[f"kind{index}"] = levels.take(pa.array(codes, mask=missing_mask))
        elif index % 2:
            integers = rng.integers(10 ** (index % 6 + 1), size=row_count)
            columns[f"count{index}"] = pa.array(integers, mask=missing_mask)
        else:
            floats = rng.normal(50, 30, row_count).round(1 + index % 6)
            columns[f"size{index}"] = pa.array(floats, mask=missing_mask)
    return pa.table(columns | {"class": rng.choice(["no", "yes"], row_count)})


def write_table(table, path, *, copy_count=1, should_quote=False):
    """Write a header and `copy_count` copies of the rows of `table`, and return `path`.

    The suffix selects the format: Orange's for .tab, space-separated for .txt, and otherwise CSV.
    """
    separator = {".tab": "\t", ".txt": " "}.get(path.suffix, ",")
    header_rows = [table.column_names]
    if path.suffix == ".tab":
        header_rows.append(
            ["discrete" if field.type == pa.string() else "continuous" for field in table.schema]
        )
        header_rows.append([""] * (table.num_columns - 1) + ["class"])
    write_options = csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if should_quote else "none"
    )
    body_stream = pa.BufferOutputStream()
    csv.write_csv(table, body_stream, write_options)
    body = body_stream.getvalue()
    with path.open("wb") as file:
        file.write("".join(separator.join(row) + "\n" for row in header_rows).encode())
        for _ in range(copy_count):
            file.write(body)
    return path


def compare_with_peers(directory, orange_interpreter):
    table = generate_mixed_table(1_000_000)
    csv_paths = {
        "CSV": write_table(table, directory / "plain.csv"),
        "CSV, text in quotes": write_table(table, directory / "quoted.csv", should_quote=True),
    }
    print_header("A million rows", "Voisin", "Peer", "Its time", "Voisin's time over the peer's")
    for name, path in csv_paths.items():
        voisin_seconds, voisin_table = measure_best_time(partial(read_table, path), time_budget=4)
        arrow_seconds, arrow_table = measure_best_time(partial(csv.read_csv, path), time_budget=4)
        assert np.array_equal(voisin_table.numbers[:, 0], arrow_table[0].to_numpy(), equal_nan=True)
        assert np.array_equal(voisin_table.y, arrow_table["class"].to_numpy())
        print_row(
            name,
            format_duration(voisin_seconds),
            "PyArrow",
            format_duration(arrow_seconds),
            f"{voisin_seconds / arrow_seconds:.2f}",
        )
    if orange_interpreter:
        compare_with_orange(table, directory, orange_interpreter)


def compare_with_orange(table, directory, orange_interpreter):
    warm_up_path = write_table(table[:1000], directory / "small.tab")
    path = write_table(table, directory / "plain.tab")
    voisin_seconds, voisin_table = measure_best_time(partial(read_table, path))
    output = subprocess.check_output([orange_interpreter, "-c", ORANGE_SCRIPT, warm_up_path, path])
    orange_seconds, orange_row_count, orange_mean = json.loads(output)
    expected_mean = np.nanmean(table[0].to_numpy())
    assert orange_row_count == len(voisin_table)
    assert np.allclose([orange_mean, np.nanmean(voisin_table.numbers[:, 0])], expected_mean)
    print_row(
        "Orange's format",
        format_duration(voisin_seconds),
        "Orange",
        format_duration(orange_seconds),
        f"1/{orange_seconds / voisin_seconds:.0f}",
    )


def generate_wide_cells(row_count, column_count):
    """Yield the name, the row-major cells and the file suffix of each kind of wide table."""
    rng = np.random.default_rng(0)
    cell_count = row_count * column_count
    floats = pa.array(rng.normal(5, 3, cell_count).round(4))
    yield "decimals", floats, ".csv"
    yield "decimals, 3% NA, tabs", pc.if_else(rng.random(cell_count) < 0.03, None, floats), ".tsv"
    yield "decimal commas", floats, ".ssv"
    yield "counts", pa.array(rng.poisson(np.tile(rng.lognormal(1, 2, column_count), row_count))), ".csv"
    yield "genotypes", pa.array(["AA", "AG", "GG"]).take(rng.integers(3, size=cell_count)), ".csv"
    yield "decimals, Parquet", floats, ".parquet"


def write_wide_table(cells, row_count, path):
    """Write `cells` between an identifier and a label, and return the separator and the decimal mark."""
    separator, decimal_mark = {".tsv": "\t.", ".ssv": ";,"}.get(path.suffix, ",.")
    column_count = len(cells) // row_count
    names = ["id", *(f"gene{index}" for index in range(column_count)), "class"]
    identifiers = [f"sample{index}" for index in range(row_count)]
    labels = np.random.default_rng(0).choice(["no", "yes"], row_count)
    if path.suffix == ".parquet":
        columns = cells.to_numpy().reshape(row_count, -1).T
        parquet.write_table(pa.table([identifiers, *columns, labels], names), path)
    else:
        texts = pc.replace_substring(cells.cast(pa.string()), ".", decimal_mark).fill_null("NA")
        rows = pc.binary_join(
            pa.ListArray.from_arrays(np.arange(row_count + 1) * column_count, texts), separator
        )
        lines = [[f'"{name}"' for name in names], *zip(identifiers, rows.to_pylist(), labels, strict=True)]
        path.write_text("".join(separator.join(line) + "\n" for line in lines))
    return separator, decimal_mark


def create_wide_peers(path, separator, decimal_mark):
    """Return the reading function of each peer, by name."""
    if path.suffix == ".parquet":
        readers = {"pandas": pd.read_parquet, "PyArrow": parquet.read_table, "Polars": pl.read_parquet}
        return {name: partial(reader, path) for name, reader in readers.items()}
    return {
        "pandas": partial(pd.read_csv, path, sep=separator, decimal=decimal_mark),
        "PyArrow": partial(
            csv.read_csv,
            path,
            # The default of 1 MB makes many short chunks of a wide table, which is slower.
            csv.ReadOptions(block_size=1 << 24),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(decimal_point=decimal_mark),
        ),
        "Polars": partial(
            pl.read_csv, path, separator=separator, decimal_comma=decimal_mark == ",", null_values="NA"
        ),
    }


def check_wide_result(table, peer_table):
    """Assert that the features and the labels of `table` equal those of `peer_table`."""
    frame = peer_table if isinstance(peer_table, pd.DataFrame) else peer_table.to_pandas()
    features = frame.iloc[:, 1:-1].to_numpy()
    if table.levels:
        assert np.array_equal(np.take_along_axis(np.array(table.levels, object).T, table.codes, 0), features)
    else:
        # The default parser of pandas may be wrong in the last digit.
        assert np.allclose(table.numbers, features, rtol=1e-15, atol=0, equal_nan=True)
    assert np.array_equal(table.y, frame["class"])


def compare_wide_table(name, cells, row_count, path):
    """Print the row of one wide table."""
    peers = create_wide_peers(path, *write_wide_table(cells, row_count, path))
    voisin_seconds, table = measure_best_time(partial(read_table, path))
    peer_seconds = {}
    for peer_name, read_file in peers.items():
        peer_seconds[peer_name], peer_table = measure_best_time(read_file)
        check_wide_result(table, peer_table)
        del peer_table
    fastest_peer = min(peer_seconds, key=peer_seconds.get)
    print_row(
        f"{row_count:,} × {len(cells) // row_count:,}",
        name,
        format_duration(voisin_seconds),
        format_ratio(peer_seconds["pandas"] / voisin_seconds),
        fastest_peer,
        format_ratio(peer_seconds[fastest_peer] / voisin_seconds),
    )


def compare_wide_tables(directory):
    print_header(
        "Rows × columns", "Cells", "Voisin", "Speed against pandas", "Fastest peer", "Speed against it"
    )
    for row_count, column_count in ((100, 20_000), (1000, 5000)):
        for name, cells, suffix in generate_wide_cells(row_count, column_count):
            compare_wide_table(name, cells, row_count, directory / f"wide{suffix}")


def measure_space_separated_reading(directory):
    table = generate_mixed_table(1_000_000)
    # A space-separated file cannot have empty fields, so missing values need a marker.
    text_columns = [column.cast(pa.string()).fill_null("NA") for column in table.columns]
    table = pa.table(text_columns, table.column_names)
    # The CSV writer rejects unquoted separators in values, so pad with "^" and replace it afterwards.
    padded_table = pa.table([pc.utf8_lpad(column, 9, "^") for column in text_columns], table.column_names)
    aligned_path = write_table(padded_table, directory / "aligned.txt")
    aligned_path.write_bytes(aligned_path.read_bytes().replace(b"^", b" "))
    paths = {
        "CSV": write_table(table, directory / "plain.csv"),
        "Single spaces": write_table(table, directory / "single.txt"),
        "Aligned by runs of spaces": aligned_path,
    }
    timings = {
        name: measure_best_time(partial(read_table, path), time_budget=4) for name, path in paths.items()
    }
    csv_seconds, csv_table = timings["CSV"]
    print_header("A million rows", "Size", "Time", "Over the time of CSV")
    for name, (seconds, parsed_table) in timings.items():
        assert parsed_table.X.equals(csv_table.X)
        megabytes = paths[name].stat().st_size / 1e6
        print_row(name, f"{megabytes:.0f} MB", format_duration(seconds), f"{seconds / csv_seconds:.2f}")


def measure_scaling(directory):
    """Print how the read time grows with ten times the rows, and with ten times the columns."""

    def time_shape(row_count, numeric_count, nominal_count):
        path = write_table(
            generate_mixed_table(row_count, numeric_count, nominal_count), directory / "scaling.csv"
        )
        seconds, _ = measure_best_time(partial(read_table, path), time_budget=4)
        return f"{row_count:,} × {numeric_count + nominal_count + 1:,}", seconds

    print_header("Rows × columns", "Time", "Ten times as large", "Time", "Growth")
    for small_shape, large_shape in (
        ((200_000, 6, 8), (2_000_000, 6, 8)),
        ((1000, 1000, 1000), (1000, 10_000, 10_000)),
    ):
        small_title, small_seconds = time_shape(*small_shape)
        large_title, large_seconds = time_shape(*large_shape)
        print_row(
            small_title,
            format_duration(small_seconds),
            large_title,
            format_duration(large_seconds),
            format_ratio(large_seconds / small_seconds),
        )


def report_peak_memory(title, *paths, stdin=None):
    output = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *paths], stdin=stdin)
    row_count, seconds, peak_bytes = map(float, output.split())
    print_row(title, f"{row_count:,.0f}", format_duration(seconds), f"{peak_bytes / 1e6:,.0f} MB")


def measure_memory(directory):
    table = generate_mixed_table(1_000_000)
    small_path = write_table(table[:1000], directory / "small.csv")
    large_path = directory / "large.csv"
    gzip_path = directory / "large.gz"
    print_header("File", "Rows", "Time", "Peak memory")
    report_peak_memory("training", write_table(table, large_path, copy_count=10))
    report_peak_memory("sample", small_path, write_table(table, large_path, copy_count=2))
    with large_path.open("rb") as csv_file, gzip.open(gzip_path, "wb", compresslevel=1) as gzip_file:
        shutil.copyfileobj(csv_file, gzip_file)
    with gzip_path.open("rb") as compressed_input:
        report_peak_memory("sample, gzip on standard input", small_path, "-", stdin=compressed_input)
    report_peak_memory("sample", small_path, write_table(table, large_path, copy_count=20))


def main():
    sections = {
        "peers": lambda directory: compare_with_peers(directory, options.orange),
        "wide": compare_wide_tables,
        "spaces": measure_space_separated_reading,
        "growth": measure_scaling,
        "memory": measure_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", default=list(sections), help=f"{', '.join(sections)} (default: all)"
    )
    parser.add_argument("--orange", metavar="PYTHON", default=os.environ.get("ORANGE_PYTHON"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(describe_hardware())
    for section in options.sections:
        print()
        with tempfile.TemporaryDirectory() as directory:
            sections[section](Path(directory))


if __name__ == "__main__":
    main()
