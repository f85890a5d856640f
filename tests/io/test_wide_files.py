"""Reading and writing by blocks of columns give the results, notices and errors of the per-column code."""

import csv
import io
import re
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.irregular_files import record_reading, write_random_files
from voisin.io.formats import stream
from voisin.io.formats.text import delimited, records, splitting
from voisin.tables import cell_matrix
from voisin.tables.inference import packing
from voisin.tables.parsing import raw_column


@contextmanager
def force_reading_mode(*, use_blocks, block_size):
    """Read every table by blocks of columns, or none, in chunks of `block_size` bytes and small tiles."""
    read_next_block = delimited.read_next_block
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_MIN_BLOCK_COLUMN_COUNT", "_MIN_CHUNKED_BLOCK_COLUMN_COUNT"):
            patch.setattr(cell_matrix, name, 1 if use_blocks else sys.maxsize)
        patch.setattr(cell_matrix, "_MAX_ROWS_PER_BLOCK_COLUMN", sys.maxsize)
        patch.setattr(records, "_MAX_ARROW_COLUMNS", 0 if use_blocks else sys.maxsize)
        patch.setattr(splitting, "_PIECE_BYTES", 5000)
        patch.setattr(packing, "_LEADING_CELL_COUNT", 1)
        patch.setattr("voisin.io.formats.opening._peek_first_lines", peek_short_prefix)
        patch.setattr(
            delimited,
            "read_next_block",
            lambda reader, size, *rest: read_next_block(reader, min(size, block_size), *rest),
        )
        for name, module in list(sys.modules.items()):
            if name.startswith("voisin.") and "TILE_CELL_COUNT" in vars(module):
                patch.setattr(module, "TILE_CELL_COUNT", 2000)
        yield


def peek_short_prefix(reader):
    prefix, _ = reader.read_block(600)
    reader.unread(prefix)
    return prefix


def check_modes_agree(training_path, sample_path, options, chunk_count):
    block_size = 20 + max(training_path.stat().st_size // chunk_count, sample_path.stat().st_size // 6)
    with force_reading_mode(use_blocks=False, block_size=block_size):
        expected_record = record_reading(training_path, sample_path, options)
    with force_reading_mode(use_blocks=True, block_size=block_size):
        assert record_reading(training_path, sample_path, options) == expected_record


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([1, 3]))
def test_blocks_match_columns_in_short_files(tmp_path, seed, chunk_count):
    check_modes_agree(*write_random_files(seed, tmp_path, row_counts=(3, 30, 60)), chunk_count)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_blocks_match_columns_in_dictionary_encoded_chunks(tmp_path, seed):
    row_count = 3 * raw_column.PROBE_ROW_COUNT + 200
    check_modes_agree(*write_random_files(seed, tmp_path, row_counts=(row_count,), max_column_count=7), 3)


@pytest.mark.parametrize(("separator", "decimal_mark"), [",.", "\t.", ";,"])
def test_regular_columns_are_not_parsed_separately(read, read_sample, monkeypatch, separator, decimal_mark):
    rng = np.random.default_rng(0)
    numbers = np.hstack([rng.integers(-999, 999, (40, 300)) / 4, rng.poisson(3, (40, 100))])
    numbers[rng.random(numbers.shape) < 0.03] = np.nan
    genotypes = rng.choice(["AA", "AG", "GG"], (40, 200))
    lines = [["id", *(f'"gene{index}"' for index in range(600)), "y"]]
    for index in range(40):
        texts = [f"{number:g}".replace("nan", "NA").replace(".", decimal_mark) for number in numbers[index]]
        lines.append([f"sample{index}", *texts, *genotypes[index], "pq"[index % 2]])
    content = "".join(separator.join(line) + "\n" for line in lines)
    parsed_arrays = []
    parse_plain_numbers = raw_column.parse_plain_numbers

    def record_call(array, missing_markers):
        parsed_arrays.append(array)
        return parse_plain_numbers(array, missing_markers)

    monkeypatch.setattr(raw_column, "parse_plain_numbers", record_call)
    for table in (read(content).table, read_sample(content, content).table):
        assert_array_equal(table.numbers, numbers)
        for levels, codes, expected_texts in zip(table.levels, table.codes.T, genotypes.T, strict=True):
            assert_array_equal(np.array(levels)[codes], expected_texts)
    assert len(parsed_arrays) < 20


@pytest.mark.parametrize("rows", ["", "\n\n"])
def test_wide_sample_without_rows_gives_empty_table(read_sample, rows):
    header = ",".join(f"x{index}" for index in range(501)) + "\n"
    training_rows = ("1.5,a," * 250 + "p\n") * 3
    table = read_sample(header + training_rows, header + rows).table
    assert table.numbers.shape == table.codes.shape == (0, 250)


@given(
    st.lists(st.lists(st.text('a,"\r\n é', max_size=4), min_size=1, max_size=4), min_size=1, max_size=8),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_split_records_inverts_csv_writer(monkeypatch, rows, quoting, line_ending):
    monkeypatch.setattr(splitting, "_PIECE_BYTES", 16)
    lines = []
    for row in rows:
        buffer = io.StringIO()
        csv.writer(buffer, quoting=quoting).writerow(row)
        lines.append(buffer.getvalue().removesuffix("\r\n") + line_ending)
    result = splitting.split_records("".join(lines).encode(), ",", 1, jobs=2)
    extents = zip(result.first_cell_indices, result.cell_counts, strict=True)
    assert [result.take_cells(start + np.arange(count)).to_pylist() for start, count in extents] == rows


@given(st.lists(st.sampled_from([b"\n", b"\r\n", b"\r", b"a", b"a" * 5000]), max_size=10))
def test_line_ends_match_regular_expression(monkeypatch, parts):
    monkeypatch.setattr(stream, "CACHE_BLOCK_BYTES", 1667)
    data = b"".join(parts)
    expected_offsets = [match.end() - 1 for match in re.finditer(rb"\r\n|\r|\n", data)]
    assert stream.find_line_ends(data).tolist() == expected_offsets
    assert stream.count_lines(data) == len(expected_offsets)
