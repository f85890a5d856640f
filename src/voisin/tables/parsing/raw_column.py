"""The unparsed values of one column, packed per chunk so that a large file is never held entirely as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from voisin.tables.arrow import Mask, cast_to_string, from_numpy, get_string_bytes, to_numpy, to_string_array
from voisin.tables.options import ReadOptions
from voisin.tables.parsing.numbers import PlainNumbers, parse_plain_numbers
from voisin.tables.raw_table import HeaderField, RawTable
from voisin.tables.text import (
    DEFAULT_MISSING_MARKERS,
    MissingMarkers,
    get_missing_markers,
    normalize_texts,
    unquote_if_all_quoted,
)

# The number of leading rows that are probed for duplicate values.
PROBE_ROW_COUNT = 512
# A longer column is dictionary-encoded if those rows have fewer distinct texts than this.
LOW_CARDINALITY_LIMIT = PROBE_ROW_COUNT // 2

ValueChunk = tuple[NDArray[Any], NDArray[np.integer] | None]


class PackedChunk(NamedTuple):
    """One column of one chunk, in compact form."""

    texts: pa.Array | None
    """The distinct values if there are `codes`, else one value per row. None if `plain_numbers` suffices."""
    codes: NDArray[np.integer] | None
    """The index into `texts` for each row, or None if `texts` has one value per row."""
    plain_numbers: PlainNumbers | None
    """The parsed `texts`, if `parse_plain_numbers` accepted them."""


class Cell(NamedTuple):
    """The line number and the normalized text of one cell, for messages."""

    line_number: int
    text: str


class _TextDictionary(NamedTuple):
    """The dictionary encoding of the texts of all chunks of a column."""

    unique_texts: pa.Array
    chunk_indices: list[NDArray[np.int32]]
    """For each chunk, the index into `unique_texts` of each item of `PackedChunk.texts`."""


def pack_chunk(
    array: pa.Array, missing_markers: MissingMarkers, *, parse_as_numbers: bool, keep_text: bool
) -> PackedChunk:
    """Pack one column of a chunk, with dictionary encoding if it has few distinct values.

    With `parse_as_numbers`, plain numbers are parsed at once. Their text is then discarded, unless
    `keep_text` is set, or they are dictionary-encoded, zero-padded or all missing.
    """
    if array.type != pa.string() or array.null_count:
        if parse_as_numbers and array.type != pa.string():
            plain_numbers = parse_plain_numbers(array, missing_markers)
            if plain_numbers is not None:
                return PackedChunk(array if keep_text else None, None, plain_numbers)
        array = cast_to_string(array)

    is_short = len(array) <= PROBE_ROW_COUNT
    has_low_cardinality = not is_short and len(array[:PROBE_ROW_COUNT].unique()) < LOW_CARDINALITY_LIMIT
    plain_numbers = None
    if parse_as_numbers and not has_low_cardinality:
        plain_numbers = parse_plain_numbers(array, missing_markers)

    if has_low_cardinality or (plain_numbers is None and is_short):
        encoded_array = array.dictionary_encode()
        texts = encoded_array.dictionary
        codes = to_numpy(encoded_array.indices).astype(np.min_scalar_type(len(texts)))
        if parse_as_numbers and has_low_cardinality:
            plain_numbers = parse_plain_numbers(texts, missing_markers)
        return PackedChunk(texts, codes, plain_numbers)

    needs_text = (
        plain_numbers is None
        or keep_text
        or plain_numbers.is_zero_padded
        or np.isnan(plain_numbers.values).all()
    )
    return PackedChunk(array if needs_text else None, None, plain_numbers)


@dataclass(eq=False)
class ColumnValues:
    """A float64 number or an int32 level code for each row of a column.

    Each chunk is a pair of a lookup table and each row's index into it. The indices are None if the lookup
    table has one value per row.
    """

    chunks: list[ValueChunk]
    levels: tuple[str, ...] = ()

    def get_chunk(self, chunk_index: int) -> NDArray[Any]:
        """Return the value of each row of one chunk."""
        lookup_table, indices = self.chunks[chunk_index]
        return lookup_table if indices is None else lookup_table.take(indices)

    def pop_chunk(self, chunk_index: int) -> NDArray[Any]:
        """Return the result of `get_chunk`, and replace the chunk with an empty one to free its memory."""
        values = self.get_chunk(chunk_index)
        self.chunks[chunk_index] = (np.empty(0), None)
        return values

    def copy(self) -> "ColumnValues":
        """Return a copy that shares no memory with a block of columns, so that it outlives that block."""
        return ColumnValues(
            [(lookup_table.copy(), indices) for lookup_table, indices in self.chunks], self.levels
        )

    def to_array(self) -> NDArray[Any]:
        """Return the values of all rows as one array."""
        return np.concatenate([self.get_chunk(chunk_index) for chunk_index in range(len(self.chunks))])

    def get_first_values(self, row_count: int) -> NDArray[Any]:
        """Return the values of the first `row_count` rows, or of all rows if there are fewer."""
        arrays = []
        remaining_count = row_count
        for lookup_table, indices in self.chunks:
            if indices is None:
                values = lookup_table[:remaining_count]
            else:
                values = lookup_table.take(indices[:remaining_count])
            arrays.append(values)
            remaining_count -= len(values)
            if not remaining_count:
                break
        return np.concatenate(arrays)

    def compute_min_max(self) -> tuple[float, float]:
        """Compute the minimum and the maximum of a numeric column, ignoring NaN."""
        minimum = min(np.fmin.reduce(lookup_table, initial=np.inf) for lookup_table, _ in self.chunks)
        maximum = max(np.fmax.reduce(lookup_table, initial=-np.inf) for lookup_table, _ in self.chunks)
        return minimum, maximum

    def get_unique_values(self) -> NDArray[Any]:
        """Return the distinct values in ascending order, including NaN if it occurs."""
        return np.unique(np.concatenate([lookup_table for lookup_table, _ in self.chunks]))


class RawColumn:
    """The packed chunks of one unparsed column.

    Most operations work on `unique_texts` instead of on rows. A `text_mask` has one element per unique text.
    """

    def __init__(
        self,
        raw_table: RawTable,
        field: HeaderField,
        missing_markers: MissingMarkers,
        chunks: list[PackedChunk],
        line_numbers: Sequence[NDArray[np.int64]],
    ) -> None:
        self.raw_table = raw_table
        self.field = field
        self.missing_markers = missing_markers
        self.chunks = chunks
        self.line_numbers = line_numbers

    @cached_property
    def plain_chunks(self) -> list[PlainNumbers] | None:
        """The plain numbers of every chunk, or None if some chunk has none."""
        plain_chunks = [chunk.plain_numbers for chunk in self.chunks if chunk.plain_numbers]
        return plain_chunks if len(plain_chunks) == len(self.chunks) else None

    @property
    def numeric_only_chunks(self) -> list[PlainNumbers]:
        """The plain numbers of the chunks whose text was discarded, which `unique_texts` does not cover."""
        return [chunk.plain_numbers for chunk in self.chunks if chunk.texts is None and chunk.plain_numbers]

    @property
    def unique_texts(self) -> pa.Array:
        """The distinct normalized texts, in order of first occurrence."""
        return self._dictionary.unique_texts

    @cached_property
    def text_counts(self) -> NDArray[np.int64]:
        """The number of rows that hold each of `unique_texts`."""
        counts = np.zeros(len(self.unique_texts), np.int64)
        for chunk, text_indices in zip(self.chunks, self._dictionary.chunk_indices, strict=True):
            if chunk.texts is not None:
                np.add.at(counts, text_indices, 1 if chunk.codes is None else np.bincount(chunk.codes))
        return counts

    def has_duplicates(self, text_mask: Mask) -> bool:
        """Test whether any text in `text_mask` occurs in several rows."""
        # Most columns have a duplicate in their first rows, which avoids counting all rows.
        probe_indices = self.expand_to_rows(np.arange(len(text_mask))).get_chunk(0)[:PROBE_ROW_COUNT]
        selected_indices = probe_indices[text_mask[probe_indices]].tolist()
        if len(set(selected_indices)) < len(selected_indices):
            return True
        return bool((self.text_counts[text_mask] > 1).any())

    @cached_property
    def _dictionary(self) -> _TextDictionary:
        """The dictionary encoding of the texts, after they are normalized, unescaped and unquoted."""
        chunk_texts = [cast_to_string(chunk.texts) for chunk in self.chunks if chunk.texts is not None]
        texts = normalize_texts(pa.concat_arrays(chunk_texts))
        if self.raw_table.is_orange:
            texts = pc.replace_substring(texts, "\\ ", " ")
        if (
            self.raw_table.separator
            and not self.numeric_only_chunks
            and b"'" in bytes(get_string_bytes(texts)[:4096])
        ):
            texts = to_string_array(unquote_if_all_quoted(texts.to_pylist(), self.missing_markers.marker_set))
        encoded_texts = texts.dictionary_encode()
        chunk_ends = np.cumsum([0 if chunk.texts is None else len(chunk.texts) for chunk in self.chunks])
        chunk_indices = np.split(to_numpy(encoded_texts.indices), chunk_ends[:-1])
        return _TextDictionary(encoded_texts.dictionary, chunk_indices)

    def expand_to_rows(self, text_values: NDArray[np.generic] | None = None) -> ColumnValues:
        """Map each row to its item of `text_values`, which has one value per unique text.

        A chunk without text, or every chunk if `text_values` is None, contributes its plain numbers.
        """
        value_chunks = []
        for chunk_index, chunk in enumerate(self.chunks):
            if text_values is not None and chunk.texts is not None:
                value_chunks.append((text_values[self._dictionary.chunk_indices[chunk_index]], chunk.codes))
            elif chunk.plain_numbers:
                value_chunks.append((chunk.plain_numbers.values, chunk.codes))
        return ColumnValues(value_chunks)

    def materialize_text(self) -> "RawColumn":
        """Return the column with text in every chunk, by formatting the numbers whose text was discarded."""
        if not self.numeric_only_chunks:
            return self
        chunks = []
        for chunk in self.chunks:
            if chunk.texts is None and chunk.plain_numbers:
                values = chunk.plain_numbers.values
                chunks.append(chunk._replace(texts=cast_to_string(from_numpy(values, np.isnan(values)))))
            else:
                chunks.append(chunk)
        return RawColumn(self.raw_table, self.field, self.missing_markers, chunks, self.line_numbers)

    def get_raw_text(self) -> pa.ChunkedArray:
        """Return the text of each row, without normalization."""
        arrays = []
        for chunk in self.materialize_text().chunks:
            texts = cast_to_string(chunk.texts)
            arrays.append(texts if chunk.codes is None else texts.take(from_numpy(chunk.codes)))
        return pa.chunked_array(arrays, pa.string())

    def find_first_match(self, text_mask: Mask) -> Cell:
        """Return the first cell whose text is in `text_mask`. Raise `LookupError` if there is none."""
        for chunk, text_indices, line_numbers in zip(
            self.chunks, self._dictionary.chunk_indices, self.line_numbers, strict=True
        ):
            row_text_indices = text_indices if chunk.codes is None else text_indices[chunk.codes]
            is_match = text_mask[row_text_indices]
            if is_match.any():
                row_index = is_match.argmax()
                text = self.unique_texts[int(row_text_indices[row_index])].as_py()
                return Cell(int(line_numbers[row_index]), text)
        raise LookupError("`text_mask` selects no text that occurs in the column.")

    def get_location(self, line_number: int) -> dict[str, object]:
        """Return the location fields of a `Diagnostic` about this column's cell on `line_number`."""
        return self.raw_table.get_location(line_number, self.field.name)


def resolve_missing_markers(
    raw_table: RawTable, options: ReadOptions, training_markers: tuple[str, ...] | None = None
) -> MissingMarkers:
    """Return the missing-value markers for `raw_table`.

    `options.missing` replaces all others. Without it, they are `training_markers` or else the defaults, plus
    the markers that are specific to the file format.
    """
    if options.missing is not None:
        return get_missing_markers(tuple(marker for item in options.missing for marker in item.split(",")))
    markers = DEFAULT_MISSING_MARKERS if training_markers is None else training_markers
    if raw_table.is_orange:
        markers += ("*",)
    return get_missing_markers(markers + raw_table.extra_missing_markers)
