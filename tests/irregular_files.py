"""Random files that mix regular and irregular cells, and a comparable record of how they are read."""

import csv
import io
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from voisin.base.errors import InputError
from voisin.base.notices import collect_notices
from voisin.io.reading.sample import open_sample
from voisin.io.reading.summary import summarize_file
from voisin.io.reading.training import read_training_table
from voisin.io.writers.escaping import FormulaEscaper
from voisin.io.writers.text import TextWriter
from voisin.tables.options import ReadOptions

# Each factory maps a random integer and the row index to a cell. "^" stands for the file's decimal mark.
CELL_FACTORIES = {
    "float": lambda n, row: f"{n % 1999 - 900}^{n % 97}",
    "thousandths": lambda n, row: f"{1 + n % 900}^{n % 1000:03}",
    "sparse": lambda n, row: "0" if n % 9 else f"{n % 4}^{25 * (n % 7)}",
    "exponent": lambda n, row: f"{n % 9}^5e-{n % 12}",
    "count": lambda n, row: str(n % 5000),
    "dose": lambda n, row: str(n % 3),
    "range": lambda n, row: str(n % 21),
    "counter": lambda n, row: str(row + 1),
    "padded": lambda n, row: f" {n % 50}^25 ",
    "postcode": lambda n, row: f"{n % 3000:04}",
    "genotype": lambda n, row: ["AA", "AG", "GG"][n % 3],
    "phased": lambda n, row: ["0/0", "0/1", "1/1", "./."][n % 4],
    "similar": lambda n, row: ["Yes", "yes", " no", "é", "e\u0301"][n % 5],
    "quoted": lambda n, row: ["'a'", "'b c'"][n % 2],
    "awkward": lambda n, row: ['5" nail', "a,b;c", "=1+1", "x\ny", "a\\ b"][n % 5],
    "name": lambda n, row: f"row{row}",
    "date": lambda n, row: f"2024-01-{1 + n % 28:02}",
    "percent": lambda n, row: f"{n % 100}%",
    "empty": lambda n, row: "",
}
RARE_CELL_FACTORIES = {
    "pairs": lambda n, row: f"{1 + n % 3},{5 + n % 3}",
    "point": lambda n, row: f"{n % 90}.5",
}
MISSING_CELLS = ["", "NA", "?", "na", ".", " NA ", "NaN", "-999"]
IRREGULAR_CELLS = [
    "x",
    "inf",
    "1e999",
    "1,5",
    "1.5",
    "1,234",
    "1.234,5",
    "\t7",
    "7:",
    "0123",
    "99999",
    ",",
    "+3",
    "1-",
]
OPTIONS = [
    *[{}] * 6,
    {"decimal": "comma"},
    {"decimal": "point"},
    {"missing": ["-999", "NA"]},
    {"nominal": ["c0", "c2"]},
    {"numeric": ["c1"]},
    {"ignore": ["c1"]},
    {"target": "c0"},
    {"group": "c2"},
]


def choose(rng, items):
    return items[rng.integers(len(items))]


def generate_cells(rng, factory, row_count, *, stray_rate):
    """Generate one column, of which a fraction `stray_rate` gets one cell that may not fit it."""
    cells = [factory(number, row) for row, number in enumerate(rng.integers(10**6, size=row_count).tolist())]
    missing_cell = choose(rng, MISSING_CELLS)
    for row in np.flatnonzero(rng.random(row_count) < choose(rng, [0, 0, 0.05, 0.5])):
        cells[row] = missing_cell
    if rng.random() < 0.05:
        cells[: row_count // 2] = [missing_cell] * (row_count // 2)
    if rng.random() < stray_rate:
        cells[rng.integers(row_count)] = choose(rng, IRREGULAR_CELLS)
    return cells


def convert_to_typed_array(cells):
    for data_type in (pa.int32(), pa.float64()):
        try:
            return pa.array([None if cell in MISSING_CELLS else cell for cell in cells], pa.string()).cast(
                data_type
            )
        except pa.ArrowInvalid:
            continue
    return pa.array([cell or None for cell in cells], pa.string())


def write_delimited(rng, path, names, columns, separator):
    """Write `columns` with random quoting and line endings, and sometimes with rows that are not data."""
    rows = [list(row) for row in zip(*columns, strict=True)]
    if rng.random() < 0.3:
        extra_row = choose(rng, [[], [""] * len(names), names, ["# note"], rows[0][:-1], [*rows[0], " "]])
        rows.insert(rng.integers(len(rows) + 1), extra_row)
    stream = io.StringIO()
    quoting = choose(rng, [csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    line_ending = choose(rng, ["\n", "\r\n"])
    csv.writer(stream, delimiter=separator, quoting=quoting, lineterminator=line_ending).writerows(
        [names, *rows]
    )
    path.write_bytes(stream.getvalue().encode())


def write_random_files(seed, directory, *, row_counts=(3, 30, 60, 1700), max_column_count=12):
    """Write a training file and a sample file with the same columns. Return their paths and read options."""
    rng = np.random.default_rng(seed)
    separator, decimal_mark = choose(rng, [",.", ",.", "\t.", "\t,", ";,", ";."])
    is_parquet = rng.random() < 0.15
    available_factories = CELL_FACTORIES | (RARE_CELL_FACTORIES if rng.random() < 0.3 else {})
    factory_pool = [choose(rng, list(available_factories.values())) for _ in range(rng.integers(1, 7))]
    factories = [choose(rng, factory_pool) for _ in range(rng.integers(3, max_column_count))]
    factories.append(lambda n, row: "pq"[row % 2])
    names = [f"c{index}" for index in range(len(factories))]
    if rng.random() < 0.3:
        names[rng.integers(len(names) - 1)] = choose(rng, ["id", "", "index", "c1"])
    paths = [directory / "training", directory / "sample"]
    for path in paths:
        row_count = choose(rng, row_counts)
        stray_rate = choose(rng, [0, 0, 1.5]) / len(factories)
        columns = [
            [
                cell.replace("^", decimal_mark)
                for cell in generate_cells(rng, factory, row_count, stray_rate=stray_rate)
            ]
            for factory in factories[:-1]
        ]
        columns.append([factories[-1](0, row) for row in range(row_count)])
        if is_parquet:
            pq.write_table(pa.table(list(map(convert_to_typed_array, columns)), names), path)
        else:
            write_delimited(rng, path, names, columns, separator)
        names = [name.upper() if rng.random() < 0.1 else name for name in names]
    return *paths, ReadOptions(jobs=2, **choose(rng, OPTIONS))


def describe_table(table):
    arrays = (table.numbers, table.codes, table.target, table.groups, table.line_numbers)
    return [
        table.schema.to_state(),
        [None if array is None else (array.shape, array.dtype, repr(array.tolist())) for array in arrays],
        table.levels,
        table.labels,
        None if table.metadata is None else table.metadata.to_pydict(),
    ]


def record_reading(training_path, sample_path, options):
    """Return the results, notices and errors of each way to read the files, and of writing the sample."""
    record = []

    @contextmanager
    def record_diagnostics():
        with collect_notices() as notices:
            try:
                yield
            except InputError as error:
                record.append(f"error: {error}")
        record.extend(map(str, notices))

    with record_diagnostics():
        record.append(summarize_file(training_path, options))
    with record_diagnostics():
        table = read_training_table(training_path, options)
        record.append(describe_table(table))
        with record_diagnostics(), open_sample(sample_path, options) as sample:
            record.append(describe_table(sample.read_all(table.schema).table))
        with record_diagnostics(), open_sample(training_path, options) as sample:
            reader = sample.create_reader(table.schema, include_target=True, is_training=True)
            record.append(describe_table(reader.read(sample.iter_chunks())))
        with record_diagnostics(), open_sample(sample_path, options) as sample:
            stream = io.BytesIO()
            escaper = FormulaEscaper()
            writer = TextWriter(stream, None, escaper)
            for batch in sample.iter_batches(table.schema):
                record.append(describe_table(batch.table))
                writer.write(batch.raw_rows)
            escaper.report_escaped_cells("output.csv")
            record.append(stream.getvalue())
    return record
