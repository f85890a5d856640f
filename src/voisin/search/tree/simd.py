"""The processor-specific byte arithmetic of the tree's filter. Every operation has a portable fallback.

A tile holds one byte per value for 64 entries, in groups of 8 columns. A subtile is the `SUBTILE_SIZE`
entries of a tile that are scored together. A word is a query's 8 bytes for one column group.

For absolute differences and mismatches, a group stores 8 consecutive bytes per entry. For dot products it has
two planes with 4 bytes per entry: first the columns 0 to 3 of all entries, then the columns 4 to 7. Either
way, an accumulator has two 32-bit lanes per entry, which wrap on overflow.
"""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from voisin.jit.lane_intrinsics import Lanes, emit_broadcast, emit_call, emit_element_pointer, emit_shuffle
from voisin.jit.lanes import LANE_COUNT, Loader
from voisin.search.filtering.simd import (
    HAS_VNNI,
    I8_VECTOR,
    I16_VECTOR,
    I32,
    I32_VECTOR,
    I64,
    I64_VECTOR,
    REGISTER_BYTES,
    VECTOR_BYTES,
    CodeGenerator,
    IntrinsicDefinition,
    concatenate_vectors,
    emit_x86_intrinsic,
    extract_subvector,
    make_constant_vector,
    multiply_add_byte_pairs,
    multiply_add_pairs,
)
from voisin.search.tree.arrays import TILE_SIZE

# The number of entries whose accumulator fills 8 registers.
SUBTILE_SIZE = REGISTER_BYTES or 16
# The ratio of a Euclidean query's quantization step to the grid's. Without VNNI, products are summed in 16
# bits, which leaves only 7 bits for the query.
QUERY_STEP_FACTOR = 1 if HAS_VNNI else 2

_ACCUMULATOR_TYPE = Lanes(types.int32, 2 * SUBTILE_SIZE)
_TOTALS_TYPE = Lanes(types.int32, SUBTILE_SIZE)

load_scores = Loader(np.float32, SUBTILE_SIZE)
load_squared_norms = Loader(np.int32, SUBTILE_SIZE)


def _unpack_bytes(builder: ir.IRBuilder, vector: ir.Value) -> list[ir.Value]:
    """Return 4 vectors, each with one zero-extended byte of every 32-bit lane of `vector`."""
    lanes = builder.bitcast(vector, I32_VECTOR)
    byte_vectors = []
    for shift in (0, 8, 16, 24):
        shifted_lanes = builder.shl(lanes, make_constant_vector(I32_VECTOR, shift))
        byte_vectors.append(builder.lshr(shifted_lanes, make_constant_vector(I32_VECTOR, 24)))
    return byte_vectors


def _emit_absolute_differences(
    builder: ir.IRBuilder, accumulator: ir.Value, entry_bytes: ir.Value, query_bytes: ir.Value
) -> ir.Value:
    """Add the absolute differences of one register of unsigned bytes to `accumulator`.

    On x86, `psadbw` sums each 8 bytes into an even 32-bit lane. The portable code sums 4 bytes per lane.
    """
    if REGISTER_BYTES:
        sums = emit_x86_intrinsic(builder, "psad.bw", I64_VECTOR, entry_bytes, query_bytes)
        return builder.add(accumulator, builder.bitcast(sums, I32_VECTOR))
    greater_mask = builder.icmp_unsigned(">", entry_bytes, query_bytes)
    differences = builder.select(
        greater_mask, builder.sub(entry_bytes, query_bytes), builder.sub(query_bytes, entry_bytes)
    )
    for byte_vector in _unpack_bytes(builder, differences):
        accumulator = builder.add(accumulator, byte_vector)
    return accumulator


def _emit_dot_products(
    builder: ir.IRBuilder, accumulator: ir.Value, entry_bytes: ir.Value, query_bytes: ir.Value
) -> ir.Value:
    """Add the dot product of 4 unsigned `entry_bytes` and 4 signed `query_bytes` to each accumulator lane."""
    if HAS_VNNI:
        # LLVM changed this intrinsic's operands from integers to bytes, and upgrades the older form itself.
        operands = [builder.bitcast(operand, I32_VECTOR) for operand in (entry_bytes, query_bytes)]
        name = f"llvm.x86.avx512.vpdpbusd.{VECTOR_BYTES * 8}"
        return emit_call(builder, name, I32_VECTOR, accumulator, *operands)
    pair_sums = multiply_add_byte_pairs(builder, entry_bytes, query_bytes)
    dot_products = multiply_add_pairs(builder, pair_sums, make_constant_vector(I16_VECTOR, 1))
    return builder.add(accumulator, dot_products)


def _emit_center_distances(
    builder: ir.IRBuilder, accumulator: ir.Value, entry_bytes: ir.Value, mask_bytes: ir.Value
) -> ir.Value:
    """Add |`entry_bytes` − 128| to `accumulator` where `mask_bytes` is 255."""
    center_bytes = builder.and_(make_constant_vector(I8_VECTOR, -128), mask_bytes)
    return _emit_absolute_differences(
        builder, accumulator, builder.and_(entry_bytes, mask_bytes), center_bytes
    )


def _emit_center_squares(
    builder: ir.IRBuilder, accumulator: ir.Value, entry_bytes: ir.Value, mask_bytes: ir.Value
) -> ir.Value:
    """Add (`entry_bytes` − 128)² to `accumulator` where `mask_bytes` is 255.

    A magnitude is at most 127, so two squares fit in 16 bits.
    """
    offsets = builder.xor(entry_bytes, make_constant_vector(I8_VECTOR, -128))
    is_negative = builder.icmp_signed("<", offsets, I8_VECTOR(None))
    magnitudes = builder.select(is_negative, builder.sub(I8_VECTOR(None), offsets), offsets)
    return _emit_dot_products(builder, accumulator, magnitudes, builder.and_(magnitudes, mask_bytes))


def _emit_mismatch_costs(
    builder: ir.IRBuilder,
    accumulator: ir.Value,
    entry_bytes: ir.Value,
    query_bytes: ir.Value,
    costs: ir.Value,
) -> ir.Value:
    """Add `costs` to the 8-bit lanes of `accumulator` in which `entry_bytes` and `query_bytes` differ."""
    byte_sums = builder.bitcast(accumulator, I8_VECTOR)
    mismatch_mask = builder.icmp_unsigned("!=", entry_bytes, query_bytes)
    return builder.bitcast(
        builder.select(mismatch_mask, builder.add(byte_sums, costs), byte_sums), I32_VECTOR
    )


def _make_subtile_generator(emit_operation: Callable[..., ir.Value], plane_count: int = 1) -> CodeGenerator:
    """Return a code generator that applies `emit_operation` to each register of a subtile's column group.

    The intrinsic's arguments are the accumulator, the tiles, the index (tile, column group, first lane), and
    one or more words. For each plane, the corresponding bytes of each word are broadcast to a register.
    """
    word_segment_type = ir.IntType(64 // plane_count)
    registers_per_subtile_plane = SUBTILE_SIZE * LANE_COUNT // VECTOR_BYTES // plane_count
    registers_per_tile_plane = TILE_SIZE * LANE_COUNT // VECTOR_BYTES // plane_count

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        accumulator, tiles, index, *words = arguments
        first_lane = builder.extract_value(index, 2)
        byte_index = builder.insert_value(index, builder.mul(first_lane, I64(LANE_COUNT // plane_count)), 2)
        subtile_pointer = emit_element_pointer(
            context, builder, signature.args[1:3], (tiles, byte_index), I8_VECTOR
        )
        results: list[ir.Value] = []
        for plane_index in range(plane_count):
            word_vectors = []
            for word in words:
                segment = builder.trunc(builder.lshr(word, I64(32 * plane_index)), word_segment_type)
                segments = emit_broadcast(builder, segment, I64_VECTOR.count * plane_count)
                word_vectors.append(builder.bitcast(segments, I8_VECTOR))
            for register_index in range(registers_per_subtile_plane):
                sums = extract_subvector(builder, accumulator, len(results), I32_VECTOR.count)
                register_offset = plane_index * registers_per_tile_plane + register_index
                entry_bytes = builder.load(builder.gep(subtile_pointer, [I32(register_offset)]), align=1)
                results.append(emit_operation(builder, sums, entry_bytes, *word_vectors))
        return concatenate_vectors(builder, results)

    return generate_code


@intrinsic
def make_zero_sums(_: object) -> IntrinsicDefinition:
    """Return a zeroed accumulator for one subtile."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return context.get_value_type(_ACCUMULATOR_TYPE)(None)

    return _ACCUMULATOR_TYPE(), generate_code


@intrinsic
def add_differences(
    _: object, accumulator: Lanes, tiles: types.Array, index: types.BaseTuple, word: types.Integer
) -> IntrinsicDefinition:
    """Add Σ |entry byte − `word` byte| to `accumulator`, for each entry of the subtile at `index`."""
    return accumulator(accumulator, tiles, index, word), _make_subtile_generator(_emit_absolute_differences)


@intrinsic
def add_products(
    _: object, accumulator: Lanes, tiles: types.Array, index: types.BaseTuple, word: types.Integer
) -> IntrinsicDefinition:
    """Add Σ entry byte × signed `word` byte to `accumulator`, for each entry of the subtile at `index`."""
    generate_code = _make_subtile_generator(_emit_dot_products, plane_count=2)
    return accumulator(accumulator, tiles, index, word), generate_code


@intrinsic
def add_center_distances(
    _: object, accumulator: Lanes, tiles: types.Array, index: types.BaseTuple, mask: types.Integer
) -> IntrinsicDefinition:
    """Act as `add_differences` for a query at the grid's center, in the columns whose `mask` byte is 255."""
    return accumulator(accumulator, tiles, index, mask), _make_subtile_generator(_emit_center_distances)


@intrinsic
def add_center_squares(
    _: object, accumulator: Lanes, tiles: types.Array, index: types.BaseTuple, mask: types.Integer
) -> IntrinsicDefinition:
    """Act as `add_center_distances`, but add squares, in the layout of `add_products`."""
    generate_code = _make_subtile_generator(_emit_center_squares, plane_count=2)
    return accumulator(accumulator, tiles, index, mask), generate_code


@intrinsic
def add_mismatches(
    _: object,
    accumulator: Lanes,
    tiles: types.Array,
    index: types.BaseTuple,
    word: types.Integer,
    costs: types.Integer,
) -> IntrinsicDefinition:
    """Add a column's byte of `costs` wherever an entry of the subtile at `index` differs from `word`.

    `accumulator` is treated as 8-bit lanes, one per entry and column. `add_byte_counts` widens it.
    """
    return accumulator(accumulator, tiles, index, word, costs), _make_subtile_generator(_emit_mismatch_costs)


@intrinsic
def add_byte_counts(_: object, accumulator: Lanes, byte_accumulator: Lanes) -> IntrinsicDefinition:
    """Add each entry's 8 bytes of `byte_accumulator` to the 32-bit `accumulator`, as differences from 0."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        results = []
        for register_index in range(_ACCUMULATOR_TYPE.count // I32_VECTOR.count):
            sums = extract_subvector(builder, arguments[0], register_index, I32_VECTOR.count)
            packed_bytes = extract_subvector(builder, arguments[1], register_index, I32_VECTOR.count)
            byte_sums = builder.bitcast(packed_bytes, I8_VECTOR)
            results.append(_emit_absolute_differences(builder, sums, byte_sums, I8_VECTOR(None)))
        return concatenate_vectors(builder, results)

    return accumulator(accumulator, byte_accumulator), generate_code


@intrinsic
def reduce_row_sums(_: object, accumulator: Lanes) -> IntrinsicDefinition:
    """Reduce an `accumulator` of `add_differences` or `add_byte_counts` to one total per entry."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        sums = arguments[0]
        even_lanes = emit_shuffle(builder, sums, sums, range(0, 2 * SUBTILE_SIZE, 2))
        odd_lanes = emit_shuffle(builder, sums, sums, range(1, 2 * SUBTILE_SIZE, 2))
        # `psadbw` leaves the odd lanes at 0.
        return even_lanes if REGISTER_BYTES else builder.add(even_lanes, odd_lanes)

    return _TOTALS_TYPE(accumulator), generate_code


@intrinsic
def reduce_plane_sums(_: object, accumulator: Lanes) -> IntrinsicDefinition:
    """Reduce an `accumulator` of `add_products` or `add_center_squares` to one total per entry."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        first_plane = extract_subvector(builder, arguments[0], 0, SUBTILE_SIZE)
        second_plane = extract_subvector(builder, arguments[0], 1, SUBTILE_SIZE)
        return builder.add(first_plane, second_plane)

    return _TOTALS_TYPE(accumulator), generate_code


@intrinsic
def compute_squared_distances(
    _: object, products: Lanes, squared_norms: Lanes, offset: types.Integer
) -> IntrinsicDefinition:
    """Compute `squared_norms` + `offset` − 2 × `QUERY_STEP_FACTOR` × `products` for each entry.

    Integer arithmetic makes the cancellation exact.
    """

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        offsets = emit_broadcast(builder, builder.trunc(arguments[2], I32), SUBTILE_SIZE)
        norm_sums = builder.add(arguments[1], offsets)
        factors = make_constant_vector(norm_sums.type, 2 * QUERY_STEP_FACTOR)
        return builder.sub(norm_sums, builder.mul(arguments[0], factors))

    return _TOTALS_TYPE(products, squared_norms, types.int64), generate_code


@intrinsic
def add_multiple(_: object, totals: Lanes, addends: Lanes, factor: types.Number) -> IntrinsicDefinition:
    """Return `totals` + `addends` × `factor`, with `factor` truncated to int32."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        factors = emit_broadcast(builder, arguments[2], SUBTILE_SIZE)
        return builder.add(arguments[0], builder.mul(arguments[1], factors))

    return _TOTALS_TYPE(totals, addends, types.int32), generate_code


@intrinsic
def has_less_equal(_: object, totals: Lanes, limit: types.Integer) -> IntrinsicDefinition:
    """Return whether any lane of `totals` is at most `limit`, in a signed comparison."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        minima = extract_subvector(builder, arguments[0], 0, I32_VECTOR.count)
        for register_index in range(1, SUBTILE_SIZE // I32_VECTOR.count):
            register = extract_subvector(builder, arguments[0], register_index, I32_VECTOR.count)
            minima = builder.select(builder.icmp_signed("<", register, minima), register, minima)
        lane_mask = builder.icmp_signed("<=", minima, emit_broadcast(builder, arguments[1], I32_VECTOR.count))
        bit_mask = builder.bitcast(lane_mask, ir.IntType(I32_VECTOR.count))
        return builder.icmp_unsigned("!=", bit_mask, bit_mask.type(0))

    return types.boolean(totals, types.int32), generate_code


@intrinsic
def store_half_word(
    _: object, array: types.Array, index: types.Type, word: types.Integer
) -> IntrinsicDefinition:
    """Store the low 4 bytes of `word`, starting at `array[index]`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        half_word = builder.trunc(arguments[2], I32)
        builder.store(
            half_word, emit_element_pointer(context, builder, signature.args, arguments, I32), align=1
        )
        return context.get_dummy_value()

    return types.none(array, index, word), generate_code
