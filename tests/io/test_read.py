"""Property-based tests of the readers, with generated tables and byte strings."""

import csv
import gzip
import io
from contextlib import suppress
from datetime import datetime
from functools import partial

import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from voisin.base.errors import InputError
from voisin.io.reading.sample import open_sample
from voisin.tables.options import ReadOptions

LEVELS = st.text("ab é日,;|\t\n\"'\\%{}", max_size=6).map(lambda text: f"u{text}z")
NUMBERS = st.integers(-9999, 9999).map(float) | st.floats(-1e300, 1e300).map(lambda x: float(f"{x:.15g}"))
TIMES = st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1)).map(lambda time: time.replace(microsecond=0))
STRATEGY_BY_KIND = {"numeric": NUMBERS, "nominal": LEVELS, "time": TIMES}


@st.composite
def generate_columns(draw):
    """Draw table columns. Each row is duplicated, so that no column is inferred to be an identifier."""
    row_count = draw(st.integers(1, 6))
    kinds = draw(st.lists(st.sampled_from(list(STRATEGY_BY_KIND)), min_size=1, max_size=4))
    columns = {}
    for index, kind in enumerate(kinds):
        values = [
            draw(STRATEGY_BY_KIND[kind]),
            *draw(
                st.lists(st.none() | STRATEGY_BY_KIND[kind], min_size=row_count - 1, max_size=row_count - 1)
            ),
        ]
        columns[f"{kind} {index}"] = values * 2
    return columns | {"nominal class": draw(st.lists(LEVELS, min_size=row_count, max_size=row_count)) * 2}


def serialize_delimited(columns, draw, extra_rows=()):
    separator = draw(st.sampled_from(",;\t|"))
    decimal_mark = draw(st.sampled_from(".,"))
    missing_marker = draw(st.sampled_from(["", "?", "NA"]))
    date_format = draw(st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d %b %Y %I:%M:%S %p"]))

    def format_value(value):
        if isinstance(value, float):
            return f"{value:.16e}".replace(".", decimal_mark)
        if isinstance(value, datetime):
            return value.strftime(date_format)
        return missing_marker if value is None else value

    text = io.StringIO()
    line_ending = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    quoting = (
        csv.QUOTE_ALL if line_ending == "\r" else draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    )
    writer = csv.writer(text, delimiter=separator, lineterminator=line_ending, quoting=quoting)
    writer.writerows(
        [columns, *extra_rows, *(map(format_value, row) for row in zip(*columns.values(), strict=True))]
    )
    compress = draw(st.sampled_from([bytes, partial(gzip.compress, mtime=0)]))
    return compress(text.getvalue().encode())


def serialize_orange(columns, draw):
    types = [{"numeric": "c", "nominal": "d", "time": "t"}[name.split()[0]] for name in columns]
    has_escaped_space = any(
        "\\ " in value for values in columns.values() for value in values if isinstance(value, str)
    )
    flags = [""] * (len(types) - 1) + ["class"]
    return serialize_delimited(columns, draw, [] if has_escaped_space else [types, flags])


def serialize_arff(columns, draw):
    def format_value(value):
        if isinstance(value, str):
            return "'" + value.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"
        if isinstance(value, datetime):
            return value.isoformat()
        return "?" if value is None else repr(value)

    lines = ["@relation r"]
    is_sparse = draw(st.booleans())
    for name, values in columns.items():
        levels = "{" + ",".join(format_value(value) for value in dict.fromkeys(values) if value) + "}"
        attribute_type = {"numeric": "real", "time": "date"}.get(name.split()[0], levels)
        lines.append(f"@attribute '{name}' {attribute_type}")
    lines.append("@data")
    for row in zip(*columns.values(), strict=True):
        pairs = ",".join(f"{index} {format_value(value)}" for index, value in enumerate(row) if value != 0)
        lines.append(f"{{{pairs}}}" if is_sparse else ",".join(map(format_value, row)))
    return "\n".join(lines).encode()


def serialize_workbook(columns, _):
    content = io.BytesIO()
    with xlsxwriter.Workbook(
        content, {"in_memory": True, "default_date_format": "yyyy-mm-dd hh:mm"}
    ) as workbook:
        # A fixed creation time makes the bytes deterministic, which seeded tests require.
        workbook.set_properties({"created": datetime(2020, 1, 1)})
        sheet = workbook.add_worksheet()
        for index, (name, values) in enumerate(columns.items()):
            sheet.write_column(0, index, [name, *values])
    return content.getvalue()


def serialize_parquet(columns, _):
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


SERIALIZERS = [serialize_delimited, serialize_orange, serialize_arff, serialize_workbook, serialize_parquet]


@pytest.mark.parametrize("serialize", SERIALIZERS)
@given(columns=generate_columns(), data=st.data())
def test_serialized_table_round_trips(read, read_sample, serialize, columns, data):
    content = serialize(columns, data.draw)
    for result in (
        read(content, target="nominal class"),
        read_sample(content, content, target="nominal class"),
    ):
        assert result.columns | {"nominal class": result.targets} == columns


@given(st.lists(st.lists(st.text('a,"\n\r é', max_size=5), min_size=2, max_size=2), max_size=30))
def test_raw_values_are_independent_of_block_boundaries(read, write_file, small_blocks, rows):
    rows = [["1", *row] for row in rows]
    text = io.StringIO()
    csv.writer(text).writerows([["x", "b", "c"], *rows])
    schema = read("x,y\n1,a\n1,a\n").table.schema
    with open_sample(write_file(text.getvalue()), ReadOptions(separator=",")) as sample:
        actual = [
            list(row.values()) for batch in sample.iter_batches(schema) for row in batch.raw_rows.to_pylist()
        ]
    assert actual == rows


FRAGMENTS = [
    *",;\t|\n\n\n\r\"' .{}%#\\\0\ufeff",
    *(
        "1",
        "2,5",
        "1.234",
        "1e999",
        "x",
        "y",
        "c",
        "d",
        "t",
        "class",
        "meta",
        "w",
        "NA",
        "a b",
        "$",
        "Total",
        "sep=,",
    ),
    *(
        "01/02/2024",
        "0000-00-00",
        "12:30",
        "cD#",
        "@relation r\n",
        "@attribute x real\n",
        "@attribute y {a}\n",
        "@data\n",
    ),
]


def assert_readers_succeed_or_raise_input_error(content, read, read_sample, summarize):
    for read_content in (summarize, read, partial(read_sample, "x,y\n1,a\n1,a\n")):
        with suppress(InputError):
            assert read_content(content)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=300)
@given(st.binary(max_size=40) | st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join))
@example("")
@example(b"PAR1\x15")
@example(b"\xd0\xcf\x11\xe0")
def test_arbitrary_bytes_yield_table_or_input_error(read, read_sample, summarize, content):
    assert_readers_succeed_or_raise_input_error(content, read, read_sample, summarize)


@pytest.mark.parametrize("serialize", SERIALIZERS)
@settings(max_examples=25)
@given(columns=generate_columns(), data=st.data())
def test_corrupt_file_yields_table_or_input_error(read, read_sample, summarize, serialize, columns, data):
    content = bytearray(serialize(columns, data.draw))
    for _ in range(3):
        content[data.draw(st.integers(0, 9999)) % len(content)] = data.draw(st.integers(0, 255))
    assert_readers_succeed_or_raise_input_error(bytes(content), read, read_sample, summarize)
