"""Inference and parsing of the regular features of a wide table, by blocks of columns.

A regular column holds only plain numbers, or only a few words. It gets the same result as from `infer_parser`
and the parsers of single columns, which handle all other columns.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from voisin.jit.arrays import IndexVector
from voisin.tables.inference.file_column import FileColumn, create_nominal_format, report_suspicious_levels
from voisin.tables.inference.kinds import has_repeated_levels, is_word
from voisin.tables.inference.packing import PackedTable
from voisin.tables.levels import MISSING
from voisin.tables.parsing.block_dictionaries import BlockDictionaries
from voisin.tables.parsing.block_numbers import NumberStyle
from voisin.tables.parsing.column_notices import ColumnNotices
from voisin.tables.parsing.column_parser import ColumnParser, FormatResolver
from voisin.tables.parsing.column_stack import BlockColumnValues, ValueBlock
from voisin.tables.parsing.levels import LevelEncoder
from voisin.tables.parsing.packed_block import PackedBlock
from voisin.tables.raw_table import HeaderField
from voisin.tables.schema import ColumnFormat
from voisin.tables.text import normalize_texts

# A column with more distinct texts in a chunk is parsed separately.
_MAX_TEXT_COUNT = 256


class NumericGroups:
    """The `columns`, by position in `blocks`, that hold plain numbers, grouped by their notation."""

    def __init__(self, columns: Mapping[int, FileColumn], blocks: Sequence[PackedBlock]) -> None:
        self._columns = columns
        self._values = ValueBlock([(block.numbers.values, block.numbers.value_positions) for block in blocks])
        self.positions_by_parser: dict[ColumnParser, list[int]] = {}
        if not blocks or not all(block.numbers.values.shape[1] for block in blocks):
            return
        style_bits = np.bitwise_or.reduce([1 << block.numbers.styles for block in blocks])
        minima, maxima = self._values.extremes
        is_regular = ((style_bits & (1 << NumberStyle.REJECTED)) == 0) & (minima <= maxima)
        style_sets = np.where(is_regular, style_bits, 0).tolist()
        groups = defaultdict(list)
        for position, column in columns.items():
            if style_sets[position]:
                groups[style_sets[position], column.header.is_point_decimal].append(position)
        for positions in groups.values():
            raw_column = columns[positions[0]].raw_column
            assert raw_column is not None
            names = [columns[position].header.name for position in positions]
            parser = ColumnParser(raw_column, is_time=False, column_format=ColumnFormat(), names=names)
            self.positions_by_parser[parser] = positions

    def parse(self, parser: ColumnParser, resolver: FormatResolver) -> None:
        """Set the kind, values and format of each column in the group of `parser`."""
        resolver.parse_column(parser)
        column_format = resolver.infer_column_format(parser)
        for position in self.positions_by_parser[parser]:
            column = self._columns[position]
            column.kind = "numeric"
            column.values = BlockColumnValues(self._values, position)
            column.column_format = column_format


class _Encoding(NamedTuple):
    """The result that all nominal columns with the same distinct texts share."""

    code_by_text: dict[str, int]
    levels: tuple[str, ...]
    column_format: ColumnFormat
    notices: ColumnNotices


def parse_nominal_columns(
    columns: Mapping[int, FileColumn], packed_table: PackedTable, jobs: int
) -> dict[int, ColumnNotices]:
    """Set the kind, values and format of the regular nominal `columns`, which are by position.

    Return the notices of each of these columns, by position.
    """
    positions, chunks = _select_dictionaries(np.fromiter(columns, np.intp), packed_table.blocks)
    if not chunks:
        return {}
    chunk_texts = [chunk._replace(texts=normalize_texts(chunk.texts)).to_lists() for chunk in chunks]

    encoding_cache: dict[object, _Encoding | None] = {}
    is_cached_word = cache(is_word)
    encodings = []
    for position, *text_lists in zip(positions.tolist(), *chunk_texts, strict=True):
        column = columns[position]
        texts = tuple(dict.fromkeys(chain(*text_lists)))
        key = (texts, column.declared_kind, column.header.levels)
        if key not in encoding_cache:
            is_nominal = column.declared_kind == "nominal" or (
                not column.declared_kind and all(map(is_cached_word, texts))
            )
            encoding_cache[key] = _encode_texts(packed_table, column.header, texts) if is_nominal else None
        encodings.append(encoding_cache[key])

    values = ValueBlock([])
    present_counts = np.zeros(len(positions), np.intp)
    for chunk, text_lists in zip(chunks, chunk_texts, strict=True):
        text_codes = [
            MISSING if encoding is None else encoding.code_by_text[text]
            for encoding, column_texts in zip(encodings, text_lists, strict=True)
            for text in column_texts
        ]
        codes = chunk.expand_to_cells(np.array(text_codes, np.int32), jobs)
        values.chunks.append((codes, np.arange(len(positions))))
        present_counts += np.count_nonzero(codes != MISSING, axis=0)

    notices_by_position = {}
    for index, (position, encoding, present_count) in enumerate(
        zip(positions.tolist(), encodings, present_counts.tolist(), strict=True)
    ):
        column = columns[position]
        if encoding and (column.declared_kind or has_repeated_levels(len(encoding.levels), present_count)):
            column.kind = "nominal"
            column.values = BlockColumnValues(values, index, encoding.levels)
            column.column_format = encoding.column_format
            notices_by_position[position] = encoding.notices
    return notices_by_position


def _select_dictionaries(
    positions: IndexVector, blocks: Sequence[PackedBlock]
) -> tuple[IndexVector, list[BlockDictionaries]]:
    """Return the `positions` that have a small dictionary in all `blocks`, and these dictionaries if any."""
    for block in blocks:
        positions = positions[block.dictionary_positions[positions] >= 0]
        if block.dictionaries is not None:
            text_counts = np.diff(block.dictionaries.offsets)[block.dictionary_positions[positions]]
            positions = positions[text_counts <= _MAX_TEXT_COUNT]
    return positions, [
        block.dictionaries.select_columns(block.dictionary_positions[positions])
        for block in blocks
        if block.dictionaries is not None and len(positions)
    ]


def _encode_texts(packed_table: PackedTable, header: HeaderField, texts: Sequence[str]) -> _Encoding | None:
    """Encode the distinct `texts` of a column. Return None if they need unescaping or may all be missing."""
    markers = packed_table.missing_markers
    needs_unescaping = any(text.startswith("'") or "\\" in text for text in texts)
    if needs_unescaping or markers.lowercase_markers.issuperset(map(str.lower, texts)):
        return None
    notices = ColumnNotices()
    encoder = LevelEncoder(packed_table.raw_table, header.name, markers, header.levels)
    codes = encoder.encode_training_texts(texts, notices)
    report_suspicious_levels(header, encoder.levels, notices)
    column_format = create_nominal_format(header, encoder.levels, markers)
    return _Encoding(dict(zip(texts, codes.tolist(), strict=True)), encoder.levels, column_format, notices)
