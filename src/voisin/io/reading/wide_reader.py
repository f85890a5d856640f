"""Parsing of a wide file by the schema of a training table, by blocks of columns."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from voisin.base.threads import count_jobs
from voisin.io.reading.schema_reader import SchemaReader
from voisin.jit.arrays import IndexVector, Matrix
from voisin.tables.arrow import Mask
from voisin.tables.builder import build_table
from voisin.tables.cell_matrix import select_columns
from voisin.tables.parsing.block_dictionaries import encode_block
from voisin.tables.parsing.block_numbers import NumberStyle
from voisin.tables.parsing.column_parser import ColumnParser
from voisin.tables.parsing.column_stack import BlockColumnValues, ColumnStack, ValueBlock
from voisin.tables.parsing.levels import LevelEncoder
from voisin.tables.parsing.packed_block import NumberBlock, gather_text_columns
from voisin.tables.parsing.raw_column import ColumnValues
from voisin.tables.raw_table import Chunk, HeaderField
from voisin.tables.schema import Column
from voisin.tables.table import Table
from voisin.tables.text import normalize_texts


class WideSchemaReader(SchemaReader):
    """A `SchemaReader` for files that parses plain numbers and levels by blocks, with identical results."""

    def read(self, chunks: Iterable[Chunk], *, jobs: int = 1) -> Table:
        """Parse `chunks` into one table."""
        encoders = self._create_level_encoders()
        code_block = ValueBlock([])
        number_block = ValueBlock([])
        line_numbers = []
        for chunk in chunks:
            code_block.chunks.append((self._read_codes(chunk, encoders), np.arange(len(encoders))))
            number_block.chunks.append((self._read_numbers(chunk), np.arange(len(self._numeric_columns))))
            self._notices.report()
            line_numbers.append(chunk.line_numbers)

        values: dict[str, ColumnValues] = {}
        for position, (column, encoder) in enumerate(encoders.items()):
            values[column.name] = BlockColumnValues(code_block, position, encoder.levels)
        for position, column in enumerate(self._numeric_columns):
            values[column.name] = BlockColumnValues(number_block, position)
        for column in self._column_indices:
            if column.role != "feature":
                values[column.name] = values[column.name].copy()
        return build_table(self._raw_table, self._schema, values, line_numbers, jobs=jobs)

    @cached_property
    def _numeric_columns(self) -> list[Column]:
        """The numeric, ordinal and time columns. A position is an index into this list."""
        return [column for column in self._column_indices if column.kind != "nominal"]

    @cached_property
    def _numeric_indices(self) -> IndexVector:
        """The index in the file of each of `_numeric_columns`."""
        return np.array([self._column_indices[column] for column in self._numeric_columns], np.intp)

    @cached_property
    def _numeric_fields(self) -> list[HeaderField]:
        return [self._raw_table.fields[index] for index in self._numeric_indices.tolist()]

    @cached_property
    def _parse_mask(self) -> Mask:
        """The mask of the `_numeric_columns` that may hold plain numbers."""
        special_names = {
            name
            for name, column_format in self._schema.formats.items()
            if column_format.empty or column_format.unit
        }
        return np.array(
            [
                column.kind == "numeric" and column.name not in special_names
                for column in self._numeric_columns
            ],
            bool,
        )

    def _read_codes(self, chunk: Chunk, encoders: dict[Column, LevelEncoder]) -> NDArray[np.integer]:
        """Return the level codes of the nominal columns of `chunk`."""
        jobs = count_jobs(self._options.jobs)
        columns = select_columns(chunk.columns, [self._column_indices[column] for column in encoders])
        _, cells = gather_text_columns(columns, np.ones(len(columns), bool))
        if cells is None:
            values = {column.name: ColumnValues([]) for column in encoders}
            self._read_nominal_columns(chunk, encoders, values, jobs)
            codes = np.empty((len(chunk.line_numbers), len(encoders)), np.int32)
            ColumnStack(list(values.values())).move_chunk(0, codes)
            return codes
        dictionaries = encode_block(cells, jobs)
        text_lists = dictionaries._replace(texts=normalize_texts(dictionaries.texts)).to_lists()
        text_codes = [
            encoder.encode(self._unescape_levels(column, texts), self._notices)
            for (column, encoder), texts in zip(encoders.items(), text_lists, strict=True)
        ]
        return dictionaries.expand_to_cells(np.concatenate(text_codes), jobs)

    def _read_numbers(self, chunk: Chunk) -> Matrix[np.float64]:
        """Return the values of the `_numeric_columns` of `chunk`."""
        columns = self._numeric_columns
        if not columns:
            return np.empty((len(chunk.line_numbers), 0))
        arrays = select_columns(chunk.columns, self._numeric_indices)
        block = NumberBlock(arrays, self._parse_mask, self._missing_markers, count_jobs(self._options.jobs))
        values: dict[str, ColumnValues] = defaultdict(lambda: ColumnValues([]))
        separate_positions = np.flatnonzero(block.styles == NumberStyle.REJECTED).tolist()
        parsers = self._create_parsers(chunk, [columns[position] for position in separate_positions], values)
        groups = self._group_plain_columns(chunk, block)
        plain_groups = self._resolver.select_plain_groups(groups, parsers.values())
        for group, positions in groups.items():
            if group not in plain_groups:
                separate_positions += positions
                parsers |= self._create_parsers(chunk, [columns[position] for position in positions], values)
        # Errors and notices follow the order of the columns.
        position_by_name = {columns[position].name: position for position in sorted(separate_positions)}
        ordered_parsers = [parsers[name] for name in position_by_name if name in parsers]
        self._resolver.record_conventions([*plain_groups, *ordered_parsers])
        for group in plain_groups:
            self._resolver.parse_column(group)
        numbers = block.expand_values()
        for name, position in position_by_name.items():
            column_values = self._resolver.parse_column(parsers[name]) if name in parsers else values[name]
            numbers[:, position] = column_values.to_array()
        return numbers

    def _group_plain_columns(self, chunk: Chunk, block: NumberBlock) -> dict[ColumnParser, list[int]]:
        """Group the positions of the text columns with plain numbers by what decides their conventions."""
        positions_by_key = defaultdict(list)
        styles = block.styles.tolist()
        for position in np.flatnonzero((block.styles != NumberStyle.REJECTED) & ~block.typed_mask).tolist():
            column = self._numeric_columns[position]
            field = self._numeric_fields[position]
            key = (
                styles[position],
                self._schema.get_format(column.name).convention,
                field.is_point_decimal,
                self._resolver.get_column_state(field.name),
            )
            positions_by_key[key].append(position)
        groups = {}
        for positions in positions_by_key.values():
            names = [self._numeric_fields[position].name for position in positions]
            raw_column = self._create_raw_column(
                chunk, int(self._numeric_indices[positions[0]]), parse_as_numbers=True
            )
            column_format = self._schema.get_format(self._numeric_columns[positions[0]].name)
            parser = ColumnParser(raw_column, is_time=False, column_format=column_format, names=names)
            groups[parser] = positions
        return groups
