"""Reader for Weka's ARFF format, including sparse rows and row weights."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from voisin.base.errors import InputError
from voisin.io.formats.stream import LineReader, Stream, count_lines
from voisin.io.formats.text.arff_header import read_arff_header, split_tokens, unquote_token
from voisin.io.formats.text.records import Block, BlockParser, iter_block_sizes
from voisin.tables.arrow import from_numpy, to_string_array
from voisin.tables.raw_table import Chunk, ChunkTask, HeaderField, RawTable

_COMMENT_LINE_PATTERN = re.compile(rb"%(?<![^\r\n]%)[^\r\n]*")
_WEIGHTED_ROW_PATTERN = re.compile(rb"[^\r\n]\{[^\s{},]+\}[ \t]*[\r\n%]")
_NON_CSV_SEQUENCES = (b"\\", b'"', b"%", b"''")
_ZERO_BY_KIND = {"numeric": "0", "time": "1970-01-01"}
# The maximum number of cells that the sparse rows of one chunk expand to.
_MAX_SPARSE_CHUNK_CELLS = 20_000_000


def open_arff(stream: Stream, reader: LineReader) -> RawTable:
    """Open an ARFF file. If one of its first rows has a weight, a weight column is appended."""
    fields, is_keel = read_arff_header(reader)
    first_block, _ = reader.read_block(1 << 20)
    reader.unread(first_block)
    has_weights = b"}" in first_block and _WEIGHTED_ROW_PATTERN.search(first_block) is not None
    parser = _RowParser(reader.file, fields, has_weights=has_weights)
    if has_weights:
        fields = [*fields, HeaderField("row weight", "row weight", "numeric", "weight")]
    return RawTable(
        reader.file,
        [field._replace(is_point_decimal=True) for field in fields],
        parser.iter_tasks(reader, in_memory=stream.in_memory),
        stream.get_fraction_read,
        extra_missing_markers=("<null>",) if is_keel else (),
        has_declarations=True,
        needs_cleaning=False,
    )


class _RowParser:
    """A parser for the dense and sparse rows of the @data section."""

    def __init__(self, file: str, fields: list[HeaderField], *, has_weights: bool) -> None:
        self._file = file
        self._attribute_count = len(fields)
        self._has_weights = has_weights
        self._csv_parser = BlockParser(file, ",", self._attribute_count, is_strict=True)
        self._has_question_mark_level = any("?" in field.levels for field in fields)
        # A value that a sparse row omits is 0, which for a nominal attribute means its first level.
        self._default_values = [
            field.levels[0] if field.levels else _ZERO_BY_KIND.get(field.kind or "", "") for field in fields
        ]

    def iter_tasks(self, reader: LineReader, *, in_memory: bool) -> Iterator[ChunkTask]:
        """Read the remaining blocks of `reader`, and yield the tasks that parse them."""
        for block_size in iter_block_sizes(self._attribute_count, in_memory=in_memory):
            data, first_line_number = reader.read_block(block_size)
            if b"{" in data:
                lines = data.splitlines(keepends=True)
                batch_size = max(1, _MAX_SPARSE_CHUNK_CELLS // self._attribute_count)
                for start in range(0, len(lines), batch_size):
                    batch = b"".join(lines[start : start + batch_size])
                    is_last = reader.is_exhausted and start + batch_size >= len(lines)
                    yield partial(self._parse_with_tokenizer, batch, first_line_number + start, is_last)
            else:
                yield partial(self._parse_dense_rows, data, first_line_number, reader.is_exhausted)
            if reader.is_exhausted:
                return

    def _parse_dense_rows(self, data: bytes, first_line_number: int, is_last: bool) -> Chunk:
        """Parse `data` with Arrow if it is CSV except for single quotes, or else with the tokenizer."""
        csv_data = _COMMENT_LINE_PATTERN.sub(b"", data) if b"%" in data else data
        if (
            self._has_weights
            or self._attribute_count == 1
            or self._has_question_mark_level
            or any(sequence in csv_data for sequence in _NON_CSV_SEQUENCES)
        ):
            return self._parse_with_tokenizer(data, first_line_number, is_last)
        if b" '" in csv_data:
            csv_data = csv_data.replace(b", '", b",'")
        byte_values = np.frombuffer(csv_data, np.uint8)
        quote_offsets = np.flatnonzero(byte_values == ord("'"))
        adjacent_bytes = np.append(byte_values[quote_offsets[::2] - 1], byte_values[quote_offsets[1::2] + 1])
        has_valid_quotes = len(quote_offsets) % 2 == 0 and np.isin(adjacent_bytes, list(b",\r\n")).all()
        if has_valid_quotes:
            block = Block(csv_data.replace(b"'", b'"'), first_line_number, count_lines(csv_data), is_last)
            # A row with the wrong number of cells may be valid ARFF whose values are separated by spaces.
            with suppress(InputError):
                return self._csv_parser.parse(block)
        return self._parse_with_tokenizer(data, first_line_number, is_last)

    def _parse_with_tokenizer(self, data: bytes, first_line_number: int, is_last: bool) -> Chunk:
        """Parse `data` line by line. This supports sparse rows, weights, escapes and trailing comments."""
        rows = [
            (line_number, tokens)
            for line_number, line in enumerate(data.splitlines(), first_line_number)
            if (tokens := split_tokens(line.decode()))
        ]
        # Each cell is an index into `texts`, initially that of its column's default. The default weight is 1.
        texts = [*self._default_values, "1"]
        text_indices = np.repeat(np.arange(len(texts), dtype=np.int32)[:, None], len(rows), axis=1)
        for row_index, (line_number, tokens) in enumerate(rows):
            column_indices, values = self._parse_row(tokens, line_number)
            text_indices[column_indices, row_index] = np.arange(len(texts), len(texts) + len(values))
            # An unquoted ? is a missing value, even if a quoted ? is a level.
            texts += (
                "" if value == "?" and self._has_question_mark_level else unquote_token(value)
                for value in values
            )
        text_array = to_string_array(texts)
        if not self._has_weights:
            text_indices = text_indices[:-1]
        columns = [text_array.take(from_numpy(indices)) for indices in text_indices]
        return Chunk(columns, np.array([line_number for line_number, _ in rows], np.int64), is_last)

    def _parse_row(self, tokens: list[str], line_number: int) -> tuple[list[int], list[str]]:
        """Return the column indices and the values in `tokens`. The weight column follows the attributes."""
        weight = None
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            if not self._has_weights:
                raise InputError(
                    "unexpected_arff_row_weight",
                    "This row has a weight, but the first rows have none. Add a weight such as {{1}} to the "
                    "first row.",
                    file=self._file,
                    line=line_number,
                )
            weight = tokens[-2]
            tokens = tokens[:-3]
        if tokens[0] == "{":
            column_indices, values = self._parse_sparse_row(tokens, line_number)
        elif len(tokens) == self._attribute_count:
            column_indices = list(range(self._attribute_count))
            values = tokens
        else:
            raise InputError(
                "arff_row_length_mismatch",
                "The row has {value_count:count:value}, but the header declares "
                "{attribute_count:count:attribute}. Write ? for a missing value, and quote values that "
                "contain spaces.",
                value_count=len(tokens),
                attribute_count=self._attribute_count,
                file=self._file,
                line=line_number,
            )
        if weight is None:
            return column_indices, values
        return [*column_indices, self._attribute_count], [*values, weight]

    def _parse_sparse_row(self, tokens: list[str], line_number: int) -> tuple[list[int], list[str]]:
        """Return the column indices and the values in the `tokens` of a row `{index value, ...}`."""
        # An invalid token is mapped to an index that is out of range.
        column_indices = [
            int(token) if token.isdecimal() and len(token) < 9 else self._attribute_count
            for token in tokens[1:-1:2]
        ]
        values = tokens[2:-1:2]
        if (
            tokens[-1] != "}"
            or len(column_indices) != len(values)
            or max(column_indices, default=0) >= self._attribute_count
        ):
            raise InputError(
                "invalid_arff_sparse_row",
                "A sparse row must consist of pairs of an attribute index below {attribute_count} and a "
                "value.",
                attribute_count=self._attribute_count,
                file=self._file,
                line=line_number,
            )
        return column_indices, values
