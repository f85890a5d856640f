"""The SIMD register types of the compilation target, and the LLVM emitters that both filters use.

An emitter takes an `ir.IRBuilder` and LLVM values, and appends instructions. An `@intrinsic` takes the Numba
types of its arguments, and returns its signature and a code generator. Kernels call it without the first
parameter, and its docstring describes that call.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from voisin.jit.lane_intrinsics import Lanes, emit_broadcast, emit_call, emit_shuffle
from voisin.jit.numba_internals import get_target_features

CodeGenerator = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value]
IntrinsicDefinition = tuple[Signature, CodeGenerator]

_TARGET_FEATURES = get_target_features()
# The width of the x86 registers, or 0 on any other target, such as Arm, which uses portable LLVM code.
if "avx512bw" in _TARGET_FEATURES:
    REGISTER_BYTES = 64
elif "avx2" in _TARGET_FEATURES:
    REGISTER_BYTES = 32
else:
    REGISTER_BYTES = 0
# VNNI provides `vpdpbusd`, a dot product of bytes with a 32-bit accumulator.
HAS_VNNI = ("avx512vnni" if REGISTER_BYTES == 64 else "avxvnni") in _TARGET_FEATURES
VECTOR_BYTES = REGISTER_BYTES or 16

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
I8_VECTOR = ir.VectorType(I8, VECTOR_BYTES)
I16_VECTOR = ir.VectorType(I16, VECTOR_BYTES // 2)
I32_VECTOR = ir.VectorType(I32, VECTOR_BYTES // 4)
I64_VECTOR = ir.VectorType(I64, VECTOR_BYTES // 8)


def emit_x86_intrinsic(
    builder: ir.IRBuilder, instruction: str, result_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    """Emit a call to the AVX-512 or AVX2 form of `instruction`, according to `REGISTER_BYTES`."""
    name = f"avx512.{instruction}.512" if REGISTER_BYTES == 64 else f"avx2.{instruction}"
    return emit_call(builder, f"llvm.x86.{name}", result_type, *arguments)


def make_constant_vector(vector_type: ir.VectorType, value: int) -> ir.Constant:
    """Return a constant of `vector_type` with `value` in every lane."""
    return ir.Constant(vector_type, [value] * vector_type.count)


def concatenate_vectors(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """Concatenate `vectors`, which must have one type. Their number must be a power of 2."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [emit_shuffle(builder, left, right, range(2 * left.type.count)) for left, right in pairs]
    return vectors[0]


def extract_subvector(builder: ir.IRBuilder, vector: ir.Value, index: int, lane_count: int) -> ir.Value:
    """Extract the `lane_count` lanes of `vector` that start at lane `index * lane_count`."""
    return emit_shuffle(builder, vector, vector, range(index * lane_count, (index + 1) * lane_count))


def multiply_add_pairs(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Multiply signed 16-bit lanes, and add adjacent products into 32-bit lanes (`pmaddwd`)."""
    left = builder.bitcast(left, I16_VECTOR)
    right = builder.bitcast(right, I16_VECTOR)
    if REGISTER_BYTES:
        instruction = "pmaddw.d" if REGISTER_BYTES == 64 else "pmadd.wd"
        return emit_x86_intrinsic(builder, instruction, I32_VECTOR, left, right)
    product_type = ir.VectorType(I32, I16_VECTOR.count)
    products = builder.mul(builder.sext(left, product_type), builder.sext(right, product_type))
    return _add_adjacent_lanes(builder, products)


def multiply_add_byte_pairs(
    builder: ir.IRBuilder, unsigned_bytes: ir.Value, signed_bytes: ir.Value
) -> ir.Value:
    """Multiply unsigned by signed bytes, and add adjacent products into 16-bit lanes (`pmaddubsw`).

    Each sum must fit in 16 bits: the x86 instruction saturates, whereas the portable code wraps.
    """
    unsigned_bytes = builder.bitcast(unsigned_bytes, I8_VECTOR)
    signed_bytes = builder.bitcast(signed_bytes, I8_VECTOR)
    if REGISTER_BYTES:
        instruction = "pmaddubs.w" if REGISTER_BYTES == 64 else "pmadd.ub.sw"
        return emit_x86_intrinsic(builder, instruction, I16_VECTOR, unsigned_bytes, signed_bytes)
    product_type = ir.VectorType(I16, I8_VECTOR.count)
    products = builder.mul(
        builder.zext(unsigned_bytes, product_type), builder.sext(signed_bytes, product_type)
    )
    return _add_adjacent_lanes(builder, products)


def _add_adjacent_lanes(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Return a vector of half the length whose lane i is `vector[2 * i] + vector[2 * i + 1]`."""
    even_lanes = emit_shuffle(builder, vector, vector, range(0, vector.type.count, 2))
    odd_lanes = emit_shuffle(builder, vector, vector, range(1, vector.type.count, 2))
    return builder.add(even_lanes, odd_lanes)


@intrinsic
def to_float32(_: object, integers: Lanes) -> IntrinsicDefinition:
    """Convert the signed lanes of `integers` to float32."""
    result_type = Lanes(types.float32, integers.count)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.sitofp(arguments[0], context.get_value_type(result_type))

    return result_type(integers), generate_code


@intrinsic
def mask_less_equal(_: object, scores: Lanes, limit: types.Number) -> IntrinsicDefinition:
    """Return a bit mask whose bit i is set if `scores[i] <= limit`, compared in float32."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        lane_mask = builder.fcmp_ordered(
            "<=", arguments[0], emit_broadcast(builder, arguments[1], scores.count)
        )
        bit_mask = builder.bitcast(lane_mask, ir.IntType(scores.count))
        return bit_mask if scores.count == 64 else builder.zext(bit_mask, I64)

    return types.int64(scores, types.float32), generate_code


@intrinsic
def count_bits(_: object, mask: types.Integer) -> IntrinsicDefinition:
    """Return the number of set bits in `mask`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate_code


@intrinsic
def find_lowest_bit(_: object, mask: types.Integer) -> IntrinsicDefinition:
    """Return the index of the lowest set bit of `mask`, which must not be 0.

    Kernels iterate over a set by calling this function and then clearing that bit with `mask &= mask - 1`.
    """

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        is_zero_poison = ir.IntType(1)(1)
        return builder.cttz(arguments[0], is_zero_poison)

    return types.int64(types.int64), generate_code
