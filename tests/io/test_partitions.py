import gzip
import pickle
from collections import Counter

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.assertions import raises_input_error
from voisin.io.reading import partitions
from voisin.io.reading.partitions import (
    estimate_text_size,
    infer_schema,
    read_partition,
    split_into_partitions,
)
from voisin.persistence.destinations import check_destinations
from voisin.tables.options import ReadOptions


@pytest.fixture
def write_directory(tmp_path):
    """Return a function that writes text files to one directory, and returns its path."""
    directory = tmp_path / "parts"

    def write_files(**content_by_name):
        directory.mkdir(exist_ok=True)
        for name, content in content_by_name.items():
            (directory / name).write_text(content)
        return directory

    return write_files


def test_directory_or_glob_is_read_as_single_table(write_directory, read, read_sample):
    path = write_directory(
        p2="x,z,y\n1,1,a\n2,u,b\n", p10="Y;Z;X\n\na;v;3,5\na;v;4\nb;w;5\n", p11="", _SUCCESS="done"
    )
    for source in (path, path / "p*"):
        result = read(source)
        assert result.columns == {"x": [1, 2, 3.5, 4, 5], "z": ["1", "u", "v", "v", "w"]}
        assert result.targets == list("abaab")
        assert result.line_numbers == [2, 3, 3, 4, 5]
        assert result.table.metadata["file"].to_pylist() == ["p2"] * 2 + ["p10"] * 3
        sample_result = read_sample(source, source)
        assert sample_result.columns == result.columns
        assert sample_result.line_numbers == result.line_numbers
        with raises_input_error("output_overwrites_input"):
            check_destinations([path / "p10"], input_paths=[source])


def test_existing_path_with_brackets_is_not_expanded_as_glob(write_directory, read):
    path = write_directory(**{"d[1]": "x,y\n1,a\n1,a\n", "d1": "x,y\n2,a\n2,a\n"})
    assert read(path / "d[1]").columns == {"x": [1, 1]}
    with raises_input_error("no_matching_files"):
        read(path / "e*")


@pytest.mark.parametrize(
    ("second_content", "code", "fields"),
    [
        ("x,y\n1,a\noops,a\n", "invalid_number", {"line": 3, "column": "x", "value": "oops"}),
        ("y,z\na,1\n", "file_columns_missing", {"names": ["x"]}),
        ("x,y,z\n1,a,1\n", "file_columns_unexpected", {"names": ["z"]}),
    ],
    ids=["invalid number", "missing column", "unexpected column"],
)
def test_error_reports_source_file_within_directory(write_directory, read, second_content, code, fields):
    directory = write_directory(p1="x,y\n1,a\n2,a\n", p2=second_content)
    with raises_input_error(code, file=str(directory / "p2"), **fields):
        read(directory)


def test_parquet_files_allow_different_column_types(write_directory, read_sample):
    directory = write_directory()
    for name, values in (("a", [1, 2]), ("b", [0.5, None])):
        parquet.write_table(pa.table({"x": values, "y": ["u", "u"]}), directory / name)
    assert read_sample(directory, directory).columns == {"x": [1, 2, 0.5, None]}


def count_row_occurrences(table):
    """Return the multiset of the rows of `table`, as tuples of features, label and weight."""
    labels = [*table.labels, None]
    row_labels = [labels[code] for code in table.target]
    return Counter(zip(*table.X.to_pydict().values(), row_labels, table.weights.tolist(), strict=True))


@pytest.mark.parametrize("partition_count", [1, 2, 3, 7])
@pytest.mark.parametrize("chunk_slicing_threshold", [0, 10**6])
def test_partitions_are_disjoint_and_cover_all_rows(
    write_directory, read, small_blocks, monkeypatch, partition_count, chunk_slicing_threshold
):
    monkeypatch.setattr(partitions, "_MIN_BYTES_FOR_CHUNK_SLICING", chunk_slicing_threshold)
    header = "x,z,w#w,y\n"
    rows = [f"{n},{'uvU'[n % 3]},{n % 4},{['1', '2.0', '2', '', '07'][n % 5]}\n" for n in range(200)]
    path = write_directory(p0=header + "".join(rows[:150]), p1=header + "".join(rows[150:]))
    options = ReadOptions()
    full_table = read(path).table
    schema = infer_schema(path, options)
    tables = [
        read_partition(*pickle.loads(pickle.dumps((partition, schema, options))))
        for partition in split_into_partitions(path, partition_count, ReadOptions())
    ]
    assert schema == full_table.schema
    assert len(tables) == partition_count
    assert all(100 / partition_count <= len(table) <= 330 / partition_count for table in tables)
    assert sum(map(count_row_occurrences, tables), Counter()) == count_row_occurrences(full_table)


@pytest.mark.parametrize(
    ("head_row", "last_row", "code", "fields"),
    [
        (",1", "u,1", "empty_columns_in_first_rows", {"column_names": ["x"]}),
        ("1,1", "1,1.5", "ambiguous_partition_target", {"column": "y"}),
        ("1,1", "u,1", "invalid_number", {"line": 102, "column": "x", "value": "u"}),
        ("1.200,1", '"1.200,5",1', "inconsistent_decimal_mark", {"line": 102}),
    ],
    ids=["empty column", "non-integer target", "invalid number", "decimal mark"],
)
def test_partitioned_read_rejects_row_inconsistent_with_inferred_schema(
    write_file, small_blocks, monkeypatch, head_row, last_row, code, fields
):
    monkeypatch.setattr(partitions, "_MAX_HEAD_ROW_COUNT", 20)
    path = write_file("x,y\n" + f"{head_row}\n" * 100 + f"{last_row}\n")
    with raises_input_error(code, **fields) as exception_info:
        schema = infer_schema(path, ReadOptions())
        for partition in split_into_partitions(path, 2, ReadOptions()):
            read_partition(partition, schema, ReadOptions())
    if code == "inconsistent_decimal_mark":
        assert "`decimal" in str(exception_info.value)


def test_estimate_text_size_returns_uncompressed_size(write_file):
    text = "x,y\n" + "1,a\n" * 1000
    assert estimate_text_size(write_file(text)) == len(text)
    assert estimate_text_size(write_file(gzip.compress(text.encode()))) == len(text)


def test_split_into_partitions_rejects_standard_input():
    with raises_input_error("stream_not_partitionable"):
        split_into_partitions("-", 2, ReadOptions())
