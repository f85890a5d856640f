"""The SIMD integer arithmetic of the scan.

A word is 32 bits of a quantized row: one 32-bit number, two 16-bit numbers or level codes, or four bytes. A
tile has `ROW_TILE_SIZE` entries, so that one word of each entry fills two registers.

A word operation takes the accumulator, one word of each entry of a tile, the same word of a query, and that
word's mismatch costs. It returns the updated accumulator, which wraps on overflow.
"""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from voisin.jit.arrays import LaneVector
from voisin.jit.lane_intrinsics import Lanes, emit_broadcast, emit_element_pointer, emit_shuffle
from voisin.jit.lanes import Loader
from voisin.search.filtering.simd import (
    I16_VECTOR,
    I32,
    I32_VECTOR,
    I64,
    CodeGenerator,
    IntrinsicDefinition,
    concatenate_vectors,
    extract_subvector,
    make_constant_vector,
    multiply_add_byte_pairs,
    multiply_add_pairs,
)

WordOperation = Callable[[LaneVector, LaneVector, LaneVector, LaneVector], LaneVector]

ROW_TILE_SIZE = 2 * I32_VECTOR.count
_WORDS_TYPE = Lanes(types.int32, ROW_TILE_SIZE)

load_words = Loader(np.int32, ROW_TILE_SIZE)
load_scores = Loader(np.float32, ROW_TILE_SIZE)


@intrinsic
def broadcast_int32(_: object, value: types.Integer) -> IntrinsicDefinition:
    """Return `ROW_TILE_SIZE` int32 lanes that all hold `value`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return emit_broadcast(builder, arguments[0], ROW_TILE_SIZE)

    return _WORDS_TYPE(types.int32), generate_code


@intrinsic
def load_broadcast(_: object, array: types.Array, index: types.Type) -> IntrinsicDefinition:
    """Return `ROW_TILE_SIZE` lanes that all hold `array[index]`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        element_type = context.get_value_type(array.dtype)
        pointer = emit_element_pointer(context, builder, signature.args, arguments, element_type)
        return emit_broadcast(builder, builder.load(pointer), ROW_TILE_SIZE)

    return Lanes(array.dtype, ROW_TILE_SIZE)(array, index), generate_code


@intrinsic
def extract_values(
    _: object, words: Lanes, first_bit: types.Integer, bit_count: types.Integer, zero_point: types.Integer
) -> IntrinsicDefinition:
    """Extract `bit_count` bits from `first_bit` on in each word, minus `zero_point`, as a signed integer."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        first_bits, bit_counts, zero_points = (
            emit_broadcast(builder, argument, ROW_TILE_SIZE) for argument in arguments[1:]
        )
        values = builder.sub(builder.lshr(arguments[0], first_bits), zero_points)
        unused_bit_counts = builder.sub(make_constant_vector(values.type, 32), bit_counts)
        return builder.ashr(builder.shl(values, unused_bit_counts), unused_bit_counts)

    return _WORDS_TYPE(_WORDS_TYPE, types.int32, types.int32, types.int32), generate_code


@intrinsic
def transpose_words(
    _: object, source: types.Array, source_index: types.Type, target: types.Array, target_index: types.Type
) -> IntrinsicDefinition:
    """Transpose the 8 × 8 words at `source_index` into the last two axes of `target`, at `target_index`."""
    row_type = ir.VectorType(I32, 8)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        def emit_row_pointers(first_argument: int) -> list[ir.Value]:
            argument_types = signature.args[first_argument:]
            array, index = arguments[first_argument : first_argument + 2]
            axis = argument_types[0].ndim - 2
            first_row = builder.extract_value(index, axis)
            row_indices = [
                builder.insert_value(index, builder.add(first_row, I64(i)), axis) for i in range(8)
            ]
            return [
                emit_element_pointer(context, builder, argument_types, (array, row_index), row_type)
                for row_index in row_indices
            ]

        rows = [builder.load(pointer, align=1) for pointer in emit_row_pointers(0)]
        # Each stage swaps the off-diagonal squares of every square of twice their size.
        for size in (1, 2, 4):
            upper_lanes = [8 + lane - size if lane & size else lane for lane in range(8)]
            lower_lanes = [lane + size for lane in upper_lanes]
            rows = [
                emit_shuffle(
                    builder, rows[i & ~size], rows[i | size], lower_lanes if i & size else upper_lanes
                )
                for i in range(8)
            ]
        for row, pointer in zip(rows, emit_row_pointers(2), strict=True):
            builder.store(row, pointer, align=1)
        return context.get_dummy_value()

    return types.none(source, source_index, target, target_index), generate_code


def _make_tile_generator(emit_operation: Callable[..., ir.Value]) -> CodeGenerator:
    """Return a code generator that applies `emit_operation` to each of the two registers of its arguments."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        results = []
        for register_index in (0, 1):
            operands = [
                extract_subvector(builder, argument, register_index, I32_VECTOR.count)
                for argument in arguments
            ]
            results.append(emit_operation(builder, *operands))
        return concatenate_vectors(builder, results)

    return generate_code


def _make_word_operation(emit_operation: Callable[..., ir.Value]) -> WordOperation:
    """Convert a per-register emitter to an intrinsic for a tile, which kernels call without `builder`."""

    def define_operation(
        _: object, accumulator: Lanes, entry_words: Lanes, query_word: Lanes, costs: Lanes
    ) -> IntrinsicDefinition:
        signature = _WORDS_TYPE(_WORDS_TYPE, _WORDS_TYPE, _WORDS_TYPE, _WORDS_TYPE)
        return signature, _make_tile_generator(emit_operation)

    return intrinsic(define_operation)


@_make_word_operation
def add_products(
    builder: ir.IRBuilder, accumulator: ir.Value, entry_words: ir.Value, query_word: ir.Value, _: ir.Value
) -> ir.Value:
    """Add the dot product of the two signed 16-bit numbers of each word to `accumulator`."""
    return builder.add(accumulator, multiply_add_pairs(builder, entry_words, query_word))


@_make_word_operation
def add_byte_products(
    builder: ir.IRBuilder, accumulator: ir.Value, entry_words: ir.Value, query_word: ir.Value, _: ir.Value
) -> ir.Value:
    """Add the products of unsigned entry bytes and signed query bytes to `accumulator`.

    Each lane holds two 16-bit sums: one for the bytes 0 and 1 of a word, and one for the bytes 2 and 3.
    """
    half_sums = builder.bitcast(accumulator, I16_VECTOR)
    half_sums = builder.add(half_sums, multiply_add_byte_pairs(builder, entry_words, query_word))
    return builder.bitcast(half_sums, I32_VECTOR)


@intrinsic
def add_halves(_: object, accumulator: Lanes, half_sums: Lanes) -> IntrinsicDefinition:
    """Add both signed 16-bit halves of each lane of `half_sums` to the 32-bit `accumulator`."""

    def emit_operation(builder: ir.IRBuilder, accumulator: ir.Value, half_sums: ir.Value) -> ir.Value:
        return builder.add(
            accumulator, multiply_add_pairs(builder, half_sums, make_constant_vector(I16_VECTOR, 1))
        )

    return _WORDS_TYPE(_WORDS_TYPE, _WORDS_TYPE), _make_tile_generator(emit_operation)


@_make_word_operation
def add_maxima(
    builder: ir.IRBuilder, accumulator: ir.Value, entry_words: ir.Value, query_word: ir.Value, _: ir.Value
) -> ir.Value:
    """Add the signed maximum of `entry_words` and `query_word` to `accumulator`."""
    maxima = builder.select(builder.icmp_signed(">", entry_words, query_word), entry_words, query_word)
    return builder.add(accumulator, maxima)


@_make_word_operation
def convert_maxima_to_l1(
    builder: ir.IRBuilder, accumulator: ir.Value, entry_sums: ir.Value, query_sum: ir.Value, _: ir.Value
) -> ir.Value:
    """Convert an `accumulator` of Σ max(q, x) to Σ |q − x| = 2 Σ max(q, x) − `entry_sums` − `query_sum`."""
    return builder.sub(builder.add(accumulator, accumulator), builder.add(entry_sums, query_sum))


@_make_word_operation
def subtract_matches(
    builder: ir.IRBuilder, accumulator: ir.Value, entry_words: ir.Value, query_word: ir.Value, costs: ir.Value
) -> ir.Value:
    """Subtract from `accumulator` the cost of each column whose 16-bit level code equals the query's."""
    entry_codes = builder.bitcast(entry_words, I16_VECTOR)
    query_codes = builder.bitcast(query_word, I16_VECTOR)
    # Sign extension turns a match into -1.
    match_mask = builder.sext(builder.icmp_signed("==", entry_codes, query_codes), I16_VECTOR)
    return builder.add(accumulator, multiply_add_pairs(builder, match_mask, costs))
